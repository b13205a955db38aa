"""Finds the columns of a forecast that are said to be known in advance, and that give the target away."""

import numpy as np

from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.series.inference.samples import recent_rows
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesTable, is_empty

_GIVEAWAY = 0.99
"""The correlation between a column's changes and the target's from which it is as good as the target."""
_EMPTY_AT_ZEROS = 0.9
_LEAST_CHANGES, _LEAST_VALUES = 10, 3


def leaking_columns(table: SeriesTable, plan: SeriesPlan) -> list[str]:
    """Returns the known columns that are empty just where the target is 0, and the numbers that move as it does.

    Changes are compared, since a column that only grows as the target does, such as a count of weeks, is honest.
    """
    sample = recent_rows(table, most_series=500, most_rows=500)
    leaking = [
        each.column.name for each in plan.with_role("known") if _is_empty_at_zeros(table, each.column.name, sample)
    ]
    for name in (each.column.name for each in plan.with_role("known") if each.column.type == "number"):
        values = table.columns[name].to_numpy()
        rows = sample[~np.isnan(values[sample] + table.targets[sample])]
        series, pair = table.series[rows], (values[rows], table.targets[rows])
        # A flag explains all changes of a series that has no noise, and is still a cause.
        is_flag = len(np.unique(pair[0])) < _LEAST_VALUES and not np.array_equal(*pair)
        ranks = (np.searchsorted(np.sort(each), each).astype(float) for each in pair)
        if not is_flag and max(_correlation(series, *pair), _correlation(series, *ranks)) >= _GIVEAWAY:
            leaking.append(name)
    return list(dict.fromkeys(leaking))


def _is_empty_at_zeros(table: SeriesTable, column: str, rows: Indices) -> bool:
    """Whether a column is empty where the target is 0 and seldom elsewhere, as a price computed from sales is."""
    rows = rows[~np.isnan(table.targets[rows])]
    is_zero, is_blank = table.targets[rows] == 0, is_empty(table.columns[column].take(rows))
    if np.count_nonzero(is_zero & is_blank) < _LEAST_CHANGES or is_zero.all() or is_blank.all():
        return False
    return bool(np.corrcoef(is_zero, is_blank)[0, 1] >= _EMPTY_AT_ZEROS)


def _correlation(series: Indices, one: Floats, other: Floats) -> float:
    """Returns the size of the correlation between the changes of two columns, with each series on its own scale."""
    follows = series[1:] == series[:-1]
    owners = series[1:][follows]
    counts = np.maximum(np.bincount(owners), 1)

    def standardised(values: Floats) -> Floats:
        changes = np.diff(values)[follows]
        centred = changes - (np.bincount(owners, changes) / counts)[owners]
        deviations = np.sqrt(np.bincount(owners, centred**2) / counts)[owners]
        # The changes of a straight line differ only by rounding.
        return np.divide(centred, deviations, out=np.zeros_like(centred), where=deviations > 1e-9 * np.abs(changes))

    if len(owners) < _LEAST_CHANGES:
        return 0
    first, second = standardised(one), standardised(other)
    return abs(float(first @ second)) / max(float(np.sqrt((first @ first) * (second @ second))), 1)
