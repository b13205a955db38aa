"""Infers what a period without a row stands for: a zero that was not written down, or a missing value."""

from typing import NamedTuple

import numpy as np

from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.series.inference.samples import recent_rows
from prefect_tensorflow.series.plan import SHARE_OF_RETURNS
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.spec.forecast import Gaps

_SMALL_COUNT, _COMMON = 3, 0.1
_STRAY_ZEROS = 0.02
"""For each gap, so many rows may have a zero, as when a sale and a return cancel out."""
_LARGE_SHARE = 0.3
"""More than the weekends of a daily series."""
_LEAST_GAPS_TO_COMPARE, _MUCH_SMALLER = 20, 0.5
_LEAST_VARIATION = 0.25
"""Amounts that may be zero vary by more than this share of their mean. Prices, stocks and readings mostly do not."""


class GapRule(NamedTuple):
    """What the gaps of some series are taken for."""

    gaps: Gaps
    share: float
    """That of the periods between a series' first row and its last target which have no row."""
    reason: str
    """It completes the sentence "They are taken for zeros, since ..."."""


def infer_gaps(table: SeriesTable) -> GapRule:
    """Takes the gaps for zeros if the rows look like records of what happened, such as sales, and else for missing."""
    rows = recent_rows(table)
    series, targets = table.series[rows], table.targets[rows]
    lacking = np.where(series[1:] == series[:-1], np.diff(table.periods[rows]) - 1, 0)
    share = float(lacking.sum() / (lacking.sum() + len(rows)))
    if not share:
        return GapRule("missing", 0, "no series has a gap")
    if np.count_nonzero(targets == 0) > _STRAY_ZEROS * lacking.sum():
        return GapRule("missing", share, "the rows hold zeros too")
    if np.mean(targets < 0) > SHARE_OF_RETURNS:
        return GapRule("missing", share, "many values are negative")
    is_at_gap = np.append(lacking > 0, False) | np.append(False, lacking > 0)
    is_positive = targets > 0
    series, targets, is_at_gap = series[is_positive], targets[is_positive], is_at_gap[is_positive]
    if (targets % 1 == 0).all() and np.mean(targets <= _SMALL_COUNT) >= _COMMON:
        return GapRule("zero", share, "the values are small counts, and zeros are not written down")
    if _typical_variation(series, targets) >= _LEAST_VARIATION:
        if share >= _LARGE_SHARE:
            return GapRule("zero", share, "they are so many, and zeros are not written down")
        if np.count_nonzero(lacking) >= _LEAST_GAPS_TO_COMPARE and _are_smaller(targets, is_at_gap):
            return GapRule("zero", share, "they lie among small values, and zeros are not written down")
    return GapRule("missing", share, "the values around them are far from zero")


def _typical_variation(series: Indices, targets: Floats) -> float:
    """Returns the median, over all rows, of their series' deviation as a share of its mean."""
    counts = np.maximum(np.bincount(series), 1)
    shares = targets / (np.bincount(series, targets) / counts)[series]
    return float(np.median(np.sqrt(np.bincount(series, (shares - 1) ** 2) / counts)[series]))


def _are_smaller(targets: Floats, chosen: np.ndarray) -> bool:
    """Whether the chosen targets are much smaller than the others, by their geometric means."""
    logs = np.log(targets)
    return bool(
        chosen.any() and not chosen.all() and logs[chosen].mean() - logs[~chosen].mean() < np.log(_MUCH_SMALLER)
    )
