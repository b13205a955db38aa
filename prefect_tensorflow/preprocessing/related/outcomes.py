"""The entities that are active at a cutoff, and what their events sum up to in the time after it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.related.aggregates import Aggregator
from prefect_tensorflow.preprocessing.related.events import DAY, Events
from prefect_tensorflow.preprocessing.related.history import keys_of, times_of
from prefect_tensorflow.preprocessing.related.timeline import Search, locate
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
    known, entities = events.timeline.times[counting], events.timeline.entities_at(counting)
    within = settings.active_within
    starts = np.searchsorted(known, events.start(cutoffs, within)) if within else np.zeros(len(cutoffs), np.int64)
    stops = np.searchsorted(known, events.end(cutoffs))
    active = [np.flatnonzero(np.bincount(entities[start:stop])) for start, stop in zip(starts, stops, strict=True)]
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
    times = times_of(requests)
    [(starts, stops)] = locate([Search(events.timeline, keys_of(requests), np.stack([times, horizon.after(times)]))])
    with np.errstate(all="ignore"):
        batches = [
            pa.table({name: aggregator(window) for name, aggregator in aggregators.items()})
            for [window] in events.windows(times, starts[None], stops)
        ]
    columns = pa.concat_tables(batches)
    for index, (name, aggregator) in enumerate(aggregators.items()):
        if aggregator.type == "timestamp":
            columns = columns.set_column(index, name, number_array((Values.of(columns[name]).numbers - times) / DAY))
    return columns
