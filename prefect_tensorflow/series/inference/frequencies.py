"""Infers the frequency of series: the longest step of the calendar on which nearly all of their rows lie."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, quoted
from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.table import SeriesRows
from prefect_tensorflow.spec.durations import DAY, Duration

_MINUTE, _HOUR, _WEEK, _YEAR = 60, 3600, 7 * DAY, 365.25 * DAY
_USUAL_STEPS = "1y 6mo 4mo 3mo 2mo 1mo 1w 1d 12h 8h 6h 4h 3h 2h 1h 30min 20min 15min 10min 5min 2min 1min"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SAMPLED_PAIRS = 20_000
_NEARLY_ALL = 0.95
_TOLERANCE = 0.2
"""How far a row may lie from its period's time, as a share of the step. A week may so be dated a day late."""
_TOLERANCE_OF_MONTHS = 7 * DAY + _HOUR
"""So far apart are the first Mondays, or the last working days, within their months."""
_SMALLEST_NUMBER, _LARGEST_NUMBER = 1e-4, 999_999_999
"""The steps that a `Duration` can hold."""
_WRITTEN_DATES = {
    "%Y%m%d%H%M": r"(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d",
    "%Y%m%d%H": r"(0[1-9]|1[0-2])[0-3]\d[0-2]\d",
    "%Y%m%d": r"(0[1-9]|1[0-2])[0-3]\d",
    "%Y%m": r"(0[1-9]|1[0-2])",
    "%G%V": r"(0[1-9]|[1-4]\d|5[0-3])",
    "%Y.%m": r"\.(0[1-9]|1[12]?)",
    "": r"\.?[1-4]",
}
"""What follows the year in numbers that are dates, by their `date_format`. Quarters have none."""
_ADD_UP = "add them up by period first, as with SUM and GROUP BY in data.query"


class _Pairs(NamedTuple):
    """A sample of rows: the time of each, that of the row before, and that of the middle row of its series."""

    times: Floats
    before: Floats
    middles: Floats

    @classmethod
    def of(cls, rows: SeriesRows) -> Self:
        later = 1 + np.flatnonzero((rows.series[1:] == rows.series[:-1]) & (rows.times[1:] > rows.times[:-1]))
        if len(later) > _SAMPLED_PAIRS:
            later = later[np.random.default_rng(0).integers(len(later), size=_SAMPLED_PAIRS)]
        middles = (rows.starts[:-1] + rows.starts[1:]) // 2
        return cls(rows.times[later], rows.times[later - 1], rows.times[middles[rows.series[later]]])

    def steps(self, frequency: Frequency) -> Floats:
        """Returns how many periods each row lies after the one before."""
        return frequency.periods_of(self.times) - frequency.periods_of(self.before)

    def errors(self, frequency: Frequency, others: Floats) -> Floats:
        """Returns how far each row is from where the frequency puts it, counted from another row of its series."""
        steps = frequency.periods_of(self.times) - frequency.periods_of(others)
        return np.abs(frequency.later(others, steps) - self.times)

    def fit(self, frequency: Frequency) -> bool:
        """Whether nearly all rows have a period to themselves, and lie close to its time."""
        tolerance = _TOLERANCE_OF_MONTHS if frequency.months else _TOLERANCE * frequency.step.length
        # From the middle, since a step that is slightly wrong shows only as its errors add up.
        is_close = self.errors(frequency, self.middles) <= tolerance
        return bool(np.mean(is_close & (self.steps(frequency) > 0)) >= _NEARLY_ALL)


def infer_frequency(rows: SeriesRows, time: Column, given: Duration | None = None) -> Frequency:
    """Returns the frequency of the rows, with the `given` step if there is one. Raises if their times are irregular."""
    pairs, are_dates = _Pairs.of(rows), time.type == "timestamp"
    if given:
        _check_given(given, time)
    elif not are_dates:
        _refuse_written_dates(rows.times, time)
    if not len(pairs.times):
        raise InvalidDataError(
            f"No series has rows for two values of {quoted(time.name)}, so there is no history to learn from. "
            "Check that data.time names the time, and data.entity only what tells the series apart."
        )
    if given:
        return _closest(list(_with_step(given, pairs.times)), pairs)
    steps = _steps_of_dates(pairs) if are_dates else _steps_of_numbers(pairs)
    fitting = [frequency for step in steps for frequency in _with_step(step, pairs.times) if pairs.fit(frequency)]
    longest = max((frequency.step.length for frequency in fitting), default=0)
    # Four weeks and a month are about as long, and a short series may fit both.
    rivals = [frequency for frequency in fitting if frequency.step.length > 0.9 * longest]
    frequency = _closest(rivals, pairs) if rivals else None
    if frequency and frequency.step == "1d":
        frequency = _without_idle_weekdays(frequency, rows.times)
    if not frequency or not _has_neighbours(frequency, pairs):
        raise _irregular(time, pairs)
    return frequency


def frequency_in_words(frequency: Frequency) -> str:
    """A period as messages give it, such as "1 day, from Monday to Friday"."""
    if frequency.weekdays < 7:
        last = (frequency.first_weekday + frequency.weekdays - 1) % 7
        return f"{frequency.step.in_words}, from {_WEEKDAYS[frequency.first_weekday]} to {_WEEKDAYS[last]}"
    return frequency.step.in_words + (", dated by the end of a month" if frequency.at_month_end else "")


def _steps_of_dates(pairs: _Pairs) -> list[Duration]:
    """Returns the calendar's usual steps, and those by which the rows most often follow each other."""
    steps = _USUAL_STEPS.split()
    for seconds in _commonest(np.round((pairs.times - pairs.before) / _MINUTE) * _MINUTE):
        if seconds > 1.5 * _YEAR:
            steps.append(f"{seconds / _YEAR:.0f}y")
        units = (("w", _WEEK), ("d", DAY), ("h", _HOUR), ("min", _MINUTE))
        steps += [f"{seconds / length:.0f}{unit}" for unit, length in units if seconds and not seconds % length][:1]
    return list(map(Duration, dict.fromkeys(steps)))


def _steps_of_numbers(pairs: _Pairs) -> list[Duration]:
    """Returns the steps by which the rows most often follow each other, and for whole numbers their common divisor."""
    distances = pairs.times - pairs.before
    # Months as fractions of a year are written with a few digits, and so lie 0.083 or 0.084 apart.
    steps = [
        1 / round(1 / step) if step < 1 and abs(round(1 / step) * step - 1) < 0.01 else float(f"{step:.9g}")
        for step in _commonest(distances)
    ]
    if (distances % 1 == 0).all() and distances.max() < 2**53:
        steps.append(float(np.gcd.reduce(distances.astype(np.int64))))
    return [Duration(f"{step:.15f}") for step in dict.fromkeys(steps) if _SMALLEST_NUMBER <= step <= _LARGEST_NUMBER]


def _commonest(values: Floats, count: int = 3) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:count]].tolist()


def _with_step(step: Duration, times: Floats) -> Iterator[Frequency]:
    """Yields each way in which periods of this length may be dated."""
    is_of_months = Frequency(step=step).months > 0
    cycle = DAY if is_of_months else step.length
    remainders = times % cycle
    # Times that are spread over their period, such as the hours of a day, are held together by its middle.
    have_phase = abs(np.exp(2j * np.pi * remainders / cycle).mean()) >= 0.5
    frequency = Frequency(step=step, offset=_commonest(remainders)[0] if have_phase else cycle / 2)
    if is_of_months:
        yield frequency.replace(at_month_end=True)
    yield frequency


def _closest(frequencies: list[Frequency], pairs: _Pairs) -> Frequency:
    """Returns the frequency from whose times the rows stray least. Of equal ones it is the first."""
    return min(frequencies, key=lambda each: round(pairs.errors(each, pairs.before).mean() / each.step.length, 6))


def _without_idle_weekdays(daily: Frequency, times: Floats) -> Frequency:
    """Returns the frequency without the longest run of weekdays that have no row at all, unless that may be chance."""
    distinct = pc.unique(times).to_numpy()
    used = np.unique(daily.weekdays_of(distinct)).astype(int)
    to_next = np.diff(used, append=used[0] + 7)
    weekdays = 8 - int(to_next.max())
    if (weekdays / 7) ** len(np.unique(daily.days_of(distinct))) > 0.01:
        return daily
    return daily.replace(first_weekday=int(np.roll(used, -1)[to_next.argmax()]), weekdays=weekdays)


def _has_neighbours(frequency: Frequency, pairs: _Pairs) -> bool:
    """Whether rows lie in neighbouring periods about as often as in a series with so many gaps.

    Any dates lie on days, so that alone shows no frequency. And any events lie in minutes, however rare they are.
    """
    steps = pairs.steps(frequency)
    neighbours, expected = np.sum(steps == 1), len(steps) / steps.mean()
    if frequency.step == "1min":
        return bool(neighbours >= len(steps) / 4)
    return bool(expected < 5 or neighbours >= expected / 4)


def _irregular(time: Column, pairs: _Pairs) -> InvalidDataError:
    name = quoted(time.name)
    if time.type == "timestamp" and np.median(pairs.times - pairs.before) < _MINUTE * (1 - _TOLERANCE):
        problem = f"data.time: the values of {name} are seconds apart, and a period is at least a minute"
        return InvalidDataError(f"{problem}. To forecast them, {_ADD_UP}.")
    return InvalidDataError(
        f"data.time: the values of {name} follow no regular step, and a forecast needs one row for each series and "
        f"period. If the rows are single events, {_ADD_UP}. If each has a period to itself, set forecast.frequency."
    )


def _check_given(step: Duration, time: Column) -> None:
    name = quoted(time.name)
    if time.type == "timestamp" and not step.unit:
        raise InvalidSpecError(f"forecast.frequency: {name} holds dates, so give a unit, as in {step.amount:.0f}d.")
    if time.type != "timestamp" and step.unit:
        raise InvalidSpecError(
            f"forecast.frequency: {step} is for dates, and {name} holds numbers. Give a plain number in the column's "
            "own unit. If it holds dates, give their date_format in data.fields."
        )
    if step.unit and step.length < _MINUTE:
        raise InvalidSpecError(f"forecast.frequency: a period is at least a minute. For shorter ones, {_ADD_UP}.")


def _refuse_written_dates(times: Floats, time: Column) -> None:
    """Raises if the numbers are dates such as 202412, which would be continued with 202413."""
    distinct = pc.unique(times)
    if len(distinct) < 2:
        return
    texts = distinct.cast("int64" if (distinct.to_numpy() % 1 == 0).all() else "double", safe=False).cast("string")
    for date_format, rest in _WRITTEN_DATES.items():
        if pc.all(pc.match_substring_regex(texts, rf"^(19|20)\d\d{rest}$")).as_py():
            setting = f"data.fields: [{{column: {quoted(time.name)}, date_format: {quoted(date_format)}}}]"
            advice = f"Set {setting}" if date_format else "No date_format reads quarters, so write them as in 2024Q1"
            raise InvalidDataError(
                f"data.time: {quoted(time.name)} holds numbers such as {texts[0]}, which look like dates. {advice}. "
                "If they are plain numbers, set forecast.frequency to their step."
            )
