"""Finds the columns of a forecast that are said to be known in advance, and that give the target away."""

import numpy as np

from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.series.inference.samples import recent_rows
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesTable

_GIVEAWAY = 0.99
"""The correlation between a column's changes and the target's from which it is as good as the target."""
_LEAST_CHANGES, _LEAST_VALUES = 10, 3


def leaking_columns(table: SeriesTable, plan: SeriesPlan) -> list[str]:
    """Returns the known numbers that move as the target does, in any unit and on any scale.

    Changes are compared, since a column that only grows as the target does, such as a count of weeks, is honest.
    """
    sample, leaking = recent_rows(table, most_series=500, most_rows=500), []
    for name in (each.column.name for each in plan.with_role("known") if each.column.type == "number"):
        values = table.columns[name].to_numpy()
        rows = sample[~np.isnan(values[sample] + table.targets[sample])]
        series, pair = table.series[rows], (values[rows], table.targets[rows])
        # A flag explains all changes of a series that has no noise, and is still a cause.
        is_flag = len(np.unique(pair[0])) < _LEAST_VALUES and not np.array_equal(*pair)
        ranks = (np.searchsorted(np.sort(each), each).astype(float) for each in pair)
        if not is_flag and max(_correlation(series, *pair), _correlation(series, *ranks)) >= _GIVEAWAY:
            leaking.append(name)
    return leaking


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
