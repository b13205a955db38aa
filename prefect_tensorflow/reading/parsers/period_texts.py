"""The usual spellings of months, quarters and ISO weeks, such as 2024-01, 2024Q1 and 2024-W05."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.reading.parsers.date_texts import ABSENT, MONTHS, Micros
from prefect_tensorflow.schema.arrays import Indices, looked_up, mask
from prefect_tensorflow.sql.calendar import date_from_days, days_from_date

_MICROS_IN_A_DAY = 86_400_000_000
_YEAR, _NUMBER, _NAME = r"(?P<year>\d{4})", r"(?P<number>\d\d?)", r"(?P<number>[a-z]{3,9})\.?"


def _month(years: Indices, numbers: Indices) -> Indices:
    return np.where((numbers >= 1) & (numbers <= 12), days_from_date(years, numbers, 1), ABSENT)


def _quarter(years: Indices, numbers: Indices) -> Indices:
    return _month(years, 3 * numbers - 2)


def _week(years: Indices, numbers: Indices) -> Indices:
    """Week 1 is the one with 4 January, and a week belongs to the year of its Thursday."""
    fourth = days_from_date(years, 1, 4)
    mondays = fourth - (fourth + 3) % 7 + 7 * (numbers - 1)
    return np.where(date_from_days(mondays + 3)["year"] == years, mondays, ABSENT)


_FIRST_DAYS: dict[str, Callable[[Indices, Indices], Indices]] = {
    rf"{_YEAR}(?:[-/]|[- ]?m){_NUMBER}": _month,
    rf"{_NUMBER}[-/]{_YEAR}": _month,
    rf"{_YEAR}[- ]{_NAME}": _month,
    rf"{_NAME}[- ]{_YEAR}": _month,
    rf"{_YEAR}[- ]?q{_NUMBER}": _quarter,
    rf"q{_NUMBER}[-/ ]{_YEAR}": _quarter,
    rf"{_YEAR}[- ]?w{_NUMBER}": _week,
}


def starts_of(texts: pa.Array) -> Micros:
    """Returns when the period starts that each text names, or `ABSENT` if it names none."""
    texts, starts = pc.utf8_lower(pc.utf8_trim_whitespace(texts)), np.full(len(texts), ABSENT)
    for pattern, first_days in _FIRST_DAYS.items():
        found = pc.extract_regex(texts, f"^{pattern}$")
        if len(parts := found.drop_null()):
            written = pc.coalesce(looked_up(parts.field("number"), MONTHS), parts.field("number"))
            numbers = pc.replace_substring_regex(written, r"\D+", "0").cast(pa.int64()).to_numpy()
            days = first_days(parts.field("year").cast(pa.int64()).to_numpy(), numbers)
            starts[mask(found.is_valid())] = np.where(days == ABSENT, ABSENT, days * _MICROS_IN_A_DAY)
    return starts
