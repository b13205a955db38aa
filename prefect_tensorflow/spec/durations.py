"""Lengths of time, such as `28d`, and arithmetic with them.

Times are 64-bit floats: seconds since 1970 for timestamps, and the numbers themselves for a column of numbers.
"""

import math
import re
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

Times = npt.NDArray[np.float64]

DAY = 86_400


class _Unit(NamedTuple):
    word: str
    seconds: float
    months: int = 0


_UNITS = {
    "s": _Unit("second", 1),
    "min": _Unit("minute", 60),
    "h": _Unit("hour", 3600),
    "d": _Unit("day", DAY),
    "w": _Unit("week", 7 * DAY),
    "mo": _Unit("month", 365.25 / 12 * DAY, months=1),
    "y": _Unit("year", 365.25 * DAY, months=12),
}
_SPELLINGS = {spelling: short for short, unit in _UNITS.items() for spelling in (short, unit.word, f"{unit.word}s")}
_WRITTEN = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*([a-z]*)")


class Duration(str):
    """A whole number with a unit, such as `28d`, or a plain number where times are numbers.

    Months and years follow the calendar, so `1mo` after January 31 is the last day of February.

    Example:
        window = Duration("4 weeks")
        assert window == "4w"
        starts = window.before(times)
    """

    __slots__ = ()

    def __new__(cls, written: str) -> Self:
        match = _WRITTEN.fullmatch(written.strip().lower())
        if not match or (match[2] and (match[2] not in _SPELLINGS or "." in match[1])):
            raise ValueError(f"should be a whole number with a unit, as in 28d. The units are {', '.join(_UNITS)}.")
        return super().__new__(cls, f"{float(match[1]):.15g}{_SPELLINGS.get(match[2], '')}")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema(coerce_numbers_to_str=True))

    @property
    def unit(self) -> str:
        """The unit's short name, or nothing for a plain number."""
        return self.lstrip("0123456789.")

    @property
    def amount(self) -> float:
        """How many of the unit it is."""
        return float(self.removesuffix(self.unit))

    @property
    def length(self) -> float:
        """Its seconds, or the plain number. Months and years have their mean length."""
        return self.amount * (_UNITS[self.unit].seconds if self.unit else 1)

    @property
    def in_words(self) -> str:
        """The duration as messages and names give it, such as "28 days"."""
        if not self.unit:
            return str(self)
        return f"{self.amount:.0f} {_UNITS[self.unit].word}{'' if self.amount == 1 else 's'}"

    def plus(self, other: "Duration") -> "Duration":
        """The sum of the two, rounded up where a month's length would matter."""
        shorter, longer = sorted([self, other], key=lambda part: part.length / part.amount if part.amount else 0)
        if not shorter.amount:
            return longer
        if not self.unit:
            return Duration(f"{self.amount + other.amount:f}")
        if (months := _UNITS[longer.unit].months) and not _UNITS[shorter.unit].months:
            return Duration(f"{int(longer.amount) * months + math.ceil(shorter.length / (28 * DAY))}mo")
        return Duration(f"{round((self.length + other.length) / _UNITS[shorter.unit].seconds)}{shorter.unit}")

    def after(self, times: Times) -> Times:
        """The times that come this long after these."""
        return self._moved(times, 1)

    def before(self, times: Times) -> Times:
        """The times that come this long before these."""
        return self._moved(times, -1)

    def _moved(self, times: Times, direction: int) -> Times:
        if not (months := self.unit and int(self.amount) * _UNITS[self.unit].months):
            return times + direction * self.length
        days = np.floor(np.nan_to_num(times) / DAY).astype("datetime64[D]")
        month = days.astype("datetime64[M]")
        new_month = month + np.timedelta64(direction * months, "M")
        last_day = new_month + np.timedelta64(1, "M") - np.timedelta64(1, "D")
        new_days = np.minimum(new_month + (days - month), last_day)
        return times + (new_days - days).astype(np.float64) * DAY


def as_moment(time: float, is_timestamp: bool) -> float | datetime:
    """One of `Times` as its column has it: a date with a time of day, or a plain number."""
    return datetime(1970, 1, 1) + timedelta(seconds=time) if is_timestamp else time


def moment_in_words(moment: float | datetime) -> str:
    """A moment as messages give it. One at midnight is a plain date."""
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00") if isinstance(moment, datetime) else f"{moment:.15g}"


def time_in_words(time: float, is_timestamp: bool) -> str:
    return moment_in_words(as_moment(time, is_timestamp))
