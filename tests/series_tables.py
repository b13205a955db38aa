"""Series in memory, from plain times and values."""

import numpy as np
import pandas as pd
import pyarrow as pa

from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.table import SeriesRows, SeriesTable
from prefect_tensorflow.spec.durations import Duration

COUNTING = Frequency(step=Duration("1"))


def seconds(dates):
    """The dates as the product has them. One with a zone is taken in UTC."""
    return pd.DatetimeIndex(dates).as_unit("s").asi8.astype(float)


def rows_of(times, values=None):
    """Rows from a list with the times of each series, which are named 0000, 0001 and so on."""
    names = np.repeat([f"{number:04}" for number in range(len(times))], [len(own) for own in times])
    targets = np.ones(len(names)) if values is None else np.concatenate(values)
    columns = {"id": names, "time": np.concatenate(times).astype(float), "value": targets.astype(float)}
    return SeriesRows.collect(
        [{name: Cells.of(pa.array(own)) for name, own in columns.items()}], ["id"], "time", "value"
    )


def table_of(values, frequency=COUNTING, gaps="missing", starts=None):
    """A table from a list with the values of each series, in which NaN stands for a period without a row."""
    places = [np.flatnonzero(~np.isnan(own)) for own in values]
    starts = np.zeros(len(values)) if starts is None else starts
    times = [frequency.later(np.zeros(len(own)), own + start) for own, start in zip(places, starts, strict=True)]
    present = [np.asarray(own)[kept] for own, kept in zip(values, places, strict=True)]
    return SeriesTable.of(rows_of(times, present), frequency, gaps)
