"""When a table has events, and whether it has stopped getting them or is only in a usual break."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import numpy.typing as npt

from prefect_tensorflow.preprocessing.related.tables.files import place_of
from prefect_tensorflow.preprocessing.timeline import LatestTimes
from prefect_tensorflow.schema.arrays import Mask
from prefect_tensorflow.schema.related import TableSchema
from prefect_tensorflow.spec.durations import DAY, Times, time_in_words
from prefect_tensorflow.storage.records import Record

_MAX_PERIODS = 2048
_STRAY_SHARE, _STRAY_BREAKS = 0.001, 3
"""So few events are strays, if they come after a break of so many times the longest among the others."""
_HOUR, _YEAR = 3600, 365.25 * DAY
_SEASON = 45 * DAY
"""Breaks that began within so long of the same day of an earlier year are of the same season."""
_YEARS_COMPARED = 3
_LOADING_LAG = 3 * DAY
"""However dense its events are, a table may be this far behind, as after a weekend without a load."""
_STARTING_SHARE = 0.02
"""The breaks among a table's first events tell nothing of its rhythm."""


class Activity(Record):
    """The events of a table by period. The periods are as short as their limit allows, and empty ones are left out."""

    starts: list[float] = []
    """The time of each period's first event, in order."""
    ends: list[float] = []
    """The time of each period's last event."""
    counts: list[int] = []

    @classmethod
    def of(cls, times: Times) -> Self:
        distinct, counts = np.unique(times, return_counts=True)
        return cls._grouped(distinct, distinct, counts)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        starts = np.array([start for part in parts for start in part.starts])
        ends = np.array([end for part in parts for end in part.ends])
        counts = np.array([count for part in parts for count in part.counts], np.int64)
        order = np.argsort(starts, kind="stable")
        return cls._grouped(starts[order], ends[order], counts[order])

    @classmethod
    def _grouped(cls, starts: Times, ends: Times, counts: npt.NDArray[np.int64]) -> Self:
        """Joins periods, which are in the order of their starts, until there are few enough and none overlap."""
        if not len(starts):
            return cls()
        ends = np.maximum.accumulate(ends)
        is_first = np.append(True, starts[1:] > ends[:-1])
        # Not from the very ends, where one mistyped year would make all periods far too long.
        extent = np.ptp(starts[[len(starts) // 100, -1 - len(starts) // 100]]) or 1.0
        width = 2.0 ** math.floor(math.log2(extent / _MAX_PERIODS))
        while is_first.sum() > _MAX_PERIODS:
            is_first[1:] &= np.diff(np.floor(starts / width)) > 0
            width *= 2
        first = np.flatnonzero(is_first)
        last = np.append(first[1:], len(starts)) - 1
        return cls(
            starts=starts[first].tolist(), ends=ends[last].tolist(), counts=np.add.reduceat(counts, first).tolist()
        )

    @property
    def last(self) -> float | None:
        return self.ends[-1] if self.ends else None

    @property
    def latest(self) -> float:
        """`last` without a few strays far beyond all other events, whose years are mistyped. It needs events."""
        running = np.cumsum(self.counts)
        strays = max(_STRAY_SHARE * running[-1], min(3, running[-1] // 10))
        low, high = np.searchsorted(running, [strays + 1, running[-1] - strays])
        breaks = np.subtract(self.starts[1:], self.ends[:-1])
        far = np.flatnonzero(breaks[high:] > _STRAY_BREAKS * breaks[low:high].max(initial=0))
        return self.ends[high + far[0]] if len(far) and low < high else self.ends[-1]

    @property
    def latest_times(self) -> LatestTimes:
        """The ends of its latest periods, in the form in which the split takes the times of rows."""
        periods = LatestTimes(rows=sum(self.counts), counts=list(zip(self.ends, self.counts, strict=True)))
        return LatestTimes.merge([periods])


def stoppage(table: TableSchema, activity: Activity, at: float) -> str | None:
    """A sentence that says that a table has stopped getting events by the time `at`, or None if it has not.

    It has if it has been silent for over twice its longest earlier break. With more than a year of history, only the
    breaks of the same season count, so that a winter's rest does not excuse a silent summer.
    """
    if not table.time_column or table.holds_labels:
        return None
    are_dates, known_by = table.has_timestamps, float(table.known_until(np.array([at]))[0])
    starts, ends, counts = (np.array(values) for values in (activity.starts, activity.ends, activity.counts))
    if len(starts) < 2 or activity.latest >= known_by or (is_past := starts <= activity.latest).sum() < 2:
        return None
    first = min(int(np.searchsorted(counts.cumsum(), _STARTING_SHARE * counts.sum())), is_past.sum() - 2)
    starts, ends = starts[is_past][first:], ends[is_past][first:]
    last, history, breaks = ends[-1], ends[-1] - starts[0], starts[1:] - ends[:-1]
    # A period may hide a break of its own length.
    breaks = np.maximum(breaks, (ends - starts).max())
    compared = min(breaks, breaks[_is_in_season(last - ends[:-1])] if are_dates else breaks, key=_longest_plausible)
    lag = min(_LOADING_LAG, history / 10) if are_dates else history / 50
    if known_by - last <= max(_longest_plausible(compared), lag):
        return None
    return (
        f"{place_of(table.name)} has stopped getting events. Its last is from {time_in_words(last, are_dates)}, which "
        f"is {_length_in_words(at - last, are_dates)} before {time_in_words(at, are_dates)}, and its usual breaks last "
        f"at most {_length_in_words(compared.max(), are_dates)}."
    )


def _is_in_season(ages: Times) -> Mask:
    """Which of the breaks that began so long ago are of the present season. All are, without a year of history."""
    years = np.round(ages / _YEAR)
    is_in_season = (np.abs(ages - years * _YEAR) <= _SEASON) & (years <= _YEARS_COMPARED)
    has_earlier_season = ages.max() >= _YEAR + _SEASON and (is_in_season & (years > 0)).any()
    return is_in_season | (not has_earlier_season)


def _longest_plausible(breaks: Times) -> float:
    """How long a further break may last. If events come by chance, about one in a hundred is longer."""
    return float(breaks.max()) * max(2, 20 / len(breaks))


def _length_in_words(length: float, is_seconds: bool) -> str:
    if not is_seconds:
        return f"{length:.4g}"
    units = ((DAY, "days"), (_HOUR, "hours"), (60, "minutes"))
    size, word = next((unit for unit in units if length >= 2 * unit[0]), (1, "seconds"))
    return f"{length / size:,.0f} {word}"
