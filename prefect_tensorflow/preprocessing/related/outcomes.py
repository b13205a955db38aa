"""The entities that are active at a cutoff, and what their events sum up to in the time after it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.related.aggregates import Aggregator
from prefect_tensorflow.preprocessing.related.events import DAY, Events
from prefect_tensorflow.preprocessing.related.spans import Window
from prefect_tensorflow.preprocessing.related.timeline import Search, in_batches, keys_of, locate, times_of
from prefect_tensorflow.preprocessing.related.values import Values, number_array
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.durations import Duration, Times
from prefect_tensorflow.spec.related import Cutoffs, Outcome
from prefect_tensorflow.sql.expressions import Expression


def active_keys(schema: TableSchema, table: pa.Table, settings: Cutoffs, cutoffs: Times) -> pa.Table:
    """The `KEY` and `TIME` of each entity with an event that counts at a cutoff, by cutoff and then by key."""
    events = Events(schema, table)
    conditions = [Expression.parse(settings.where, "data.cutoffs.where")] if settings.where else []
    counting = np.flatnonzero(events.meeting(conditions))
    counting = counting[np.argsort(events.timeline.times[counting])]
    times, known = events.timeline.times[counting], events.known.times[counting]
    entities, within = events.timeline.entities_at(counting), settings.active_within
    starts = np.searchsorted(times, events.start(cutoffs, within)) if within else np.zeros(len(cutoffs), np.int64)
    active = [
        np.flatnonzero(np.bincount(entities[start:stop][known[start:stop] < cutoff]))
        for start, stop, cutoff in zip(starts, np.searchsorted(times, cutoffs), cutoffs, strict=True)
    ]
    keys = events.timeline.keys.take(np.concatenate([entities[:0], *active]))
    return pa.table({KEY: keys, TIME: np.repeat(cutoffs, [len(some) for some in active])})


def outcomes_of(
    schema: TableSchema, table: pa.Table, outcomes: Sequence[Outcome], horizon: Duration, requests: pa.Table
) -> pa.Table:
    """Those of `data.outcomes` that are about this table, from each request's time until its horizon has passed.

    The columns are numbers, texts or booleans. A time is given as the days from the cutoff to it.
    """
    events = Events(schema.replace(delay=None), table)
    aggregators = {
        outcome.column: Aggregator(events, outcome.expression, outcome.where, f"data.outcomes[{index}]")
        for index, outcome in enumerate(outcomes)
        if outcome.table == schema.name
    }

    def of_batch(batch: pa.Table) -> pa.Table:
        times = times_of(batch)
        [(starts, stops)] = locate([Search(events.timeline, keys_of(batch), np.stack([times, horizon.after(times)]))])
        [window] = events.windows(times, starts[None], stops)
        return pa.table({name: _outcome(aggregator, window) for name, aggregator in aggregators.items()})

    batches, places = in_batches(requests)
    with np.errstate(all="ignore"):
        return pa.concat_tables(map(of_batch, batches)).take(places) if aggregators else pa.table({})


def _outcome(aggregator: Aggregator, window: Window) -> pa.Array:
    result = aggregator(window)
    return number_array((Values.of(result).numbers - window.times) / DAY) if aggregator.type == "timestamp" else result
