"""The Gregorian calendar in plain arithmetic, which serves NumPy's arrays and TensorFlow's tensors alike."""

from typing import Any

Numbers = Any
"""Whole numbers in an array or a tensor, whose type may be a 64-bit float."""


# Both count years from March, which puts the leap day last. 1970 starts 719,468 days after 1 March of the year 0.
def days_from_date(year: Numbers, month: Numbers, day: Numbers) -> Numbers:
    """The days from 1 January 1970 to a date."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 1 - 719_468


def date_from_days(days: Numbers) -> dict[str, Numbers]:
    """The date that lies so many days after 1 January 1970."""
    quarters = 4 * (days + 719_468) + 3
    century, quarters = quarters // 146_097, quarters % 146_097 // 4 * 4 + 3
    year, day_of_year = 100 * century + quarters // 1461, quarters % 1461 // 4
    month = (5 * day_of_year + 2) // 153
    return {
        "year": year + (month + 2) // 12,
        "month": (month + 2) % 12 + 1,
        "day": day_of_year - (153 * month + 2) // 5 + 1,
    }
