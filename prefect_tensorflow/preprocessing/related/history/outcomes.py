"""The entities that are active at a cutoff, and what their events sum up to in the time after it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.related.history.aggregates import Aggregator
from prefect_tensorflow.preprocessing.related.history.events import Events
from prefect_tensorflow.preprocessing.related.history.index import (
    Lookup,
    in_batches,
    locate,
    request_keys,
    request_times,
)
from prefect_tensorflow.preprocessing.related.history.segments import Window
from prefect_tensorflow.preprocessing.related.history.values import Values, number_array
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.durations import DAY, Duration, Times
from prefect_tensorflow.spec.related import Cutoffs, Outcome
from prefect_tensorflow.sql.expressions import Expression


def active_keys(schema: TableSchema, table: pa.Table, settings: Cutoffs, cutoffs: Times) -> pa.Table:
    """The `KEY` and `TIME` of each entity with an event that counts at a cutoff, by cutoff and then by key."""
    events = Events(schema, table)
    conditions = [Expression.parse(settings.where, "data.cutoffs.where")] if settings.where else []
    counting = np.flatnonzero(events.meeting(conditions))
    counting = counting[np.argsort(events.index.times[counting])]
    times, known = events.index.times[counting], events.known.times[counting]
    entities, within = events.index.entities_at(counting), settings.active_within
    starts = np.searchsorted(times, events.start(cutoffs, within)) if within else np.zeros(len(cutoffs), np.int64)
    active = [
        np.flatnonzero(np.bincount(entities[start:stop][known[start:stop] < cutoff]))
        for start, stop, cutoff in zip(starts, np.searchsorted(times, cutoffs), cutoffs, strict=True)
    ]
    keys = events.index.keys.take(np.concatenate([entities[:0], *active]))
    return pa.table({KEY: keys, TIME: np.repeat(cutoffs, [len(some) for some in active])})


def outcomes_of(
    schema: TableSchema, table: pa.Table, outcomes: Sequence[Outcome], horizon: Duration, requests: pa.Table
) -> pa.Table:
    """Those of `data.outcomes` that are about this table, from each request's time until its horizon has passed.

    The columns are numbers, texts or booleans. A time is given as the days from the cutoff to it.
    """
    events = Events(schema.replace(delay=None), table)
    aggregators = {
        outcome.column: Aggregator(events, outcome.expression, outcome.where, f"data.outcomes[{number}]")
        for number, outcome in enumerate(outcomes)
        if outcome.table == schema.name
    }

    def of_batch(batch: pa.Table) -> pa.Table:
        times = request_times(batch)
        [(starts, stops)] = locate([Lookup(events.index, request_keys(batch), np.stack([times, horizon.after(times)]))])
        [window] = events.windows(times, starts[None], stops)
        return pa.table({name: _outcome(aggregator, window) for name, aggregator in aggregators.items()})

    batches, places = in_batches(requests)
    with np.errstate(all="ignore"):
        return pa.concat_tables(map(of_batch, batches)).take(places) if aggregators else pa.table({})


def _outcome(aggregator: Aggregator, window: Window) -> pa.Array:
    result = aggregator(window)
    return number_array((Values.of(result).numbers - window.times) / DAY) if aggregator.type == "timestamp" else result
