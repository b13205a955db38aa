"""The calendar of periods. Its arithmetic serves NumPy's arrays and the exported model's tensors alike."""

from prefect_tensorflow.spec.durations import DAY, Duration
from prefect_tensorflow.sql.calendar import Numbers, date_from_days, days_from_date
from prefect_tensorflow.storage.records import Record

_HOUR = 3600
_THURSDAY = 3
"""The weekday of 1 January 1970. Monday is 0."""


class Frequency(Record):
    """How times fall into periods. Times and periods are 64-bit floats, and a timestamp counts seconds since 1970.

    A time belongs to the nearest period, so an hour of daylight saving moves no day, week or month.

    Example:
        month_ends = Frequency(step=Duration("1mo"), at_month_end=True)
        february_29 = month_ends.later(january_31, 1)
        assert month_ends.periods_of(february_29) == month_ends.periods_of(january_31) + 1
    """

    step: Duration
    offset: float = 0
    """The usual remainder of a time when it is divided by the step. For months and working days, by a day."""
    at_month_end: bool = False
    """Whether each period is dated by the last day of a month."""
    first_weekday: int = 0
    weekdays: int = 7
    """For a step of one day: so many days of each week are periods, from the `first_weekday` on. Monday is 0."""

    @property
    def is_of_dates(self) -> bool:
        return bool(self.step.unit)

    @property
    def months(self) -> int:
        """How many months a period has, or 0 if it has a fixed length."""
        return int(self.step.amount) * {"mo": 1, "y": 12}.get(self.step.unit, 0)

    @property
    def is_within_days(self) -> bool:
        """Whether a day has several periods."""
        return self.is_of_dates and self.step.length < DAY

    def periods_of(self, times: Numbers) -> Numbers:
        if self.months:
            return self._month_of(self.days_of(times)) // self.months
        if self.weekdays < 7:
            days = self.days_of(times) + _THURSDAY - self.first_weekday
            return days // 7 * self.weekdays + days % 7
        return ((times - self.offset) / self.step.length + 0.5) // 1

    def later(self, times: Numbers, steps: Numbers) -> Numbers:
        """Returns the times that lie so many periods after these. Each keeps its own place within its period."""
        if not self.months and self.weekdays == 7:
            return times + steps * self.step.length
        days = self.days_of(times)
        if self.months:
            month = self._month_of(days) + steps * self.months
            first, last = self._first_day_of(month), self._first_day_of(month + 1) - 1
            same = first + date_from_days(days)["day"] - 1
            moved = last if self.at_month_end else (same + last - abs(same - last)) / 2  # The earlier of the two.
        else:
            periods = self.periods_of(times) + steps
            moved = periods // self.weekdays * 7 + periods % self.weekdays - _THURSDAY + self.first_weekday
        return times + (moved - days) * DAY

    def days_of(self, times: Numbers) -> Numbers:
        """Returns the days since 1970 by which these times are dated."""
        return times // DAY if self.is_within_days else ((times - self.offset % DAY) / DAY + 0.5) // 1

    def weekdays_of(self, times: Numbers) -> Numbers:
        return (self.days_of(times) + _THURSDAY) % 7

    def is_on_calendar(self, times: Numbers) -> Numbers:
        """For each time, whether it has a period, which a Sunday among working days has not."""
        return (self.weekdays_of(times) - self.first_weekday) % 7 < self.weekdays

    def may_be_skipped(self, times: Numbers) -> Numbers:
        """For each time, whether clocks may leave it out, as daylight saving begins."""
        date = date_from_days(times // DAY)
        month, day = date["month"], date["day"]
        is_in_march = (month == 3) & ((day >= 25) | ((day >= 8) & (day <= 14)))
        return (is_in_march | ((month == 10) & (day <= 7))) & self._is_early_on_a_sunday(times)

    def may_repeat(self, times: Numbers) -> Numbers:
        """For each time, whether clocks may show it twice, as daylight saving ends in Europe, America or Australia."""
        date = date_from_days(times // DAY)
        is_late_october = (date["month"] == 10) & (date["day"] >= 25)
        is_in_first_week = ((date["month"] == 11) | (date["month"] == 4)) & (date["day"] <= 7)
        return (is_late_october | is_in_first_week) & self._is_early_on_a_sunday(times)

    def _is_early_on_a_sunday(self, times: Numbers) -> Numbers:
        """For each time, whether clocks are changed then, and its period is short enough for that to matter."""
        is_short = self.is_of_dates and self.step.length <= _HOUR
        return (self.weekdays_of(times) == 6) & (times % DAY < 4 * _HOUR) & is_short

    @staticmethod
    def _month_of(days: Numbers) -> Numbers:
        date = date_from_days(days)
        return date["year"] * 12 + date["month"] - 1

    @staticmethod
    def _first_day_of(months: Numbers) -> Numbers:
        return days_from_date(months // 12, months % 12 + 1, 1)
