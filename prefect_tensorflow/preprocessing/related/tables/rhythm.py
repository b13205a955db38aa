"""Tells a table that has stopped getting events from one that is in a usual break."""

from datetime import datetime, timedelta

import numpy as np

from prefect_tensorflow.preprocessing.related.tables.files import place_of
from prefect_tensorflow.preprocessing.related.tables.summary import Timeline
from prefect_tensorflow.schema.arrays import Mask
from prefect_tensorflow.schema.related import TableSchema
from prefect_tensorflow.spec.durations import Times

_HOUR, _DAY, _YEAR = 3600, 86_400, 365.25 * 86_400
_SEASON = 45 * _DAY
"""Breaks that began within so long of the same day of an earlier year are of the same season."""
_YEARS_COMPARED = 3
_LOADING_LAG = 3 * _DAY
"""However dense its events are, a table may be this far behind, as after a weekend without a load."""
_STARTING_SHARE = 0.02
"""The breaks among a table's first events tell nothing of its rhythm."""


def stoppage(table: TableSchema, timeline: Timeline, at: float) -> str | None:
    """A sentence that says that a table has stopped getting events by the time `at`, or None if it has not.

    It has if it has been silent for over twice its longest earlier break. With more than a year of history, only the
    breaks of the same season count, so that a winter's rest does not excuse a silent summer.
    """
    if not table.time_column or table.holds_labels:
        return None
    are_dates = table.time_column.type == "timestamp"
    known_by = float(table.delay.before(np.array([at]))[0]) if table.delay else at
    starts, ends, counts = (np.array(values) for values in (timeline.starts, timeline.ends, timeline.counts))
    if len(starts) < 2 or timeline.latest >= known_by or (is_past := starts <= timeline.latest).sum() < 2:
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


def time_in_words(time: float, is_date: bool) -> str:
    """A time as messages give it."""
    if not is_date:
        return f"{time:.15g}"
    return (datetime(1970, 1, 1) + timedelta(seconds=time)).isoformat(" ", "minutes").removesuffix(" 00:00")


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
    units = ((_DAY, "days"), (_HOUR, "hours"), (60, "minutes"))
    size, word = next((unit for unit in units if length >= 2 * unit[0]), (1, "seconds"))
    return f"{length / size:,.0f} {word}"
