"""Even samples of many series, on which inference and checks take the same time for any number of them."""

import numpy as np

from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.series.table import NEVER, SeriesTable
from prefect_tensorflow.series.windows import runs_from


def some_of(series: Indices, most: int) -> Indices:
    """Returns a seeded sample of at most so many of these series, in order."""
    return series if len(series) <= most else np.sort(np.random.default_rng(0).choice(series, most, replace=False))


def with_targets(table: SeriesTable) -> Indices:
    """Returns the series that have any target."""
    return np.flatnonzero(table.last != NEVER)


def recent_rows(table: SeriesTable, most_series: int = 2000, most_rows: int = 2000) -> Indices:
    """Returns the latest rows of some series, up to the last target of each, in order."""
    series = some_of(with_targets(table), most_series)
    stops = table.rows_up_to(series, table.last[series]) + 1
    counts = np.minimum(stops - table.starts[series], most_rows)
    return runs_from(stops - counts, counts)
