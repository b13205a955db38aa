"""Chooses the periods that are held out for validation and the test."""

import math

import numpy as np
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.series.inference.samples import with_targets
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.series.windows import HoldOut
from prefect_tensorflow.spec.durations import time_in_words

_LEAST_PERIODS = 8
_LEAST_HORIZONS, _MOST_HORIZONS, _WANTED_WINDOWS = 3, 12, 200
_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.15
_RUNNING_SHARE, _PUNCTUAL_SHARE = 0.2, 2 / 3
_SHARE_OF_STRAGGLERS, _THIN, _COMPARED_PERIODS = 0.02, 0.1, 10
_STRAY_ROWS, _STRAY_SHARE = 2, 0.001


def choose_hold_out(table: SeriesTable, horizon: int, backtests: int = 0) -> HoldOut:
    """Returns the periods to hold out: `backtests` horizons for the test, or as many as give enough windows.

    They are the same for all series, unless those end at different times. Raises if the history is too short.
    """
    end = latest_period(table)
    common_end = end if table.gaps == "zero" or _end_together(table, end, horizon) else None
    lengths = lengths_of(table, common_end, horizon)
    length = int(np.median(lengths))
    if length < _LEAST_PERIODS:
        raise InvalidDataError(
            f"A typical series has {length} of the {_LEAST_PERIODS} periods that are needed to learn and test a "
            "forecast. Add history, or check that data.entity names only what tells the series apart."
        )
    horizons = int(np.clip(math.ceil(_WANTED_WINDOWS / len(lengths)), _LEAST_HORIZONS, _MOST_HORIZONS))
    test = _within(backtests or horizons, horizon, int(_TEST_SHARE * length))
    validation = _within(horizons, horizon, int(_VALIDATION_SHARE * length))
    return HoldOut(end=common_end, validation=max(validation, 1), test=max(test, min(horizon, length // 3)))


def lengths_of(table: SeriesTable, end: int | None, horizon: int) -> np.ndarray:
    """Returns how many periods each series has up to the common end or its own. Those that ended early are left out."""
    series = with_targets(table)
    first, last = table.first[series], table.last[series]
    if end is None:
        return last - first + 1
    if table.gaps == "zero":
        return (end - first + 1)[first <= end]
    return (np.minimum(last, end) - first + 1)[(first <= end) & (last >= end - horizon)]


def latest_period(table: SeriesTable) -> int:
    """Returns the latest period with a target, apart from those that only a few stragglers reach.

    Raises if a few rows lie far beyond the others, as with a mistyped year.
    """
    periods, counts = _targets_by_period(table)
    _refuse_strays(table, periods, counts, "end by")
    lasts = np.sort(table.last[with_targets(table)])
    stragglers = math.ceil(_SHARE_OF_STRAGGLERS * len(lasts)) if len(lasts) > 1 / _THIN else 0
    reached = int(np.searchsorted(periods, lasts[-1 - stragglers]))
    usual = np.median(counts[max(reached + 1 - _COMPARED_PERIODS, 0) : reached + 1])
    return int(periods[reached:][counts[reached:] > _THIN * usual].max(initial=periods[reached]))


def _end_together(table: SeriesTable, end: int, horizon: int) -> bool:
    """Whether enough series still run within a horizon of the end, and most of those reach it."""
    lasts = table.last[with_targets(table)]
    running = lasts[lasts >= end - horizon]
    return len(running) >= _RUNNING_SHARE * len(lasts) and bool(np.mean(running >= end) >= _PUNCTUAL_SHARE)


def _within(horizons: int, horizon: int, limit: int) -> int:
    """Returns the periods of so many horizons, or of as many whole ones as fit in the limit, or else the limit."""
    return min(horizons, limit // horizon) * horizon or limit


def refuse_early_strays(table: SeriesTable) -> None:
    """Raises if a few rows lie far before the others. The periods between would pass for gaps."""
    periods, counts = _targets_by_period(table)
    _refuse_strays(table, periods[::-1], counts[::-1], "begin with")


def _refuse_strays(table: SeriesTable, periods: np.ndarray, counts: np.ndarray, others: str) -> None:
    """Raises if the last few of these periods lie further from the others than all of those span."""
    beyond, span = counts.sum() - np.cumsum(counts)[:-1], np.abs(periods[:-1] - periods[0]) + 1
    are_few = (beyond <= max(_STRAY_ROWS, _STRAY_SHARE * counts.sum())) & (10 * beyond < counts.sum())
    if not len(before_leap := np.flatnonzero(are_few & (np.abs(np.diff(periods)) > span))):
        return
    usual, stray = (int(np.argmax(table.periods == period)) for period in periods[before_leap[0] :][:2])
    first, second = (time_in_words(table.times[row], table.frequency.is_of_dates) for row in (stray, usual))
    raise InvalidDataError(
        f"There is a row of {table.name_of(int(table.series[stray]))} for {first}, and nearly all others {others} "
        f"{second}. Correct its time, or leave it out with data.where."
    )


def _targets_by_period(table: SeriesTable) -> tuple[np.ndarray, np.ndarray]:
    """Returns the periods that have targets, in order, and how many each has."""
    found = pc.value_counts(table.periods[~np.isnan(table.targets)]).sort(by="values")
    return found.field("values").to_numpy(), found.field("counts").to_numpy()
