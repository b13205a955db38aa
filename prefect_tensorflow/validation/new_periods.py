"""Compares the periods that series have gained with their history, in a child process.

Series grow, and have seasons and holidays. So a change counts only if it is sudden, affects most series, and is well
beyond any that the history has.
"""

import math
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.preprocessing.series.covariates import as_numbers
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.series.inference.hold_out import latest_period
from prefect_tensorflow.series.inference.samples import some_of
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.stored import StoredSeries
from prefect_tensorflow.series.table import NEVER, SeriesTable, matching_series
from prefect_tensorflow.spec.durations import DAY, time_in_words
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

_WEEK, _YEAR = 7 * DAY, 365 * DAY
_LEAST_HISTORY, _MOST_PERIODS, _SAMPLED_CELLS, _MOST_SERIES = 800, 10_000, 2_000_000, 2000
_LEAST_WIDTH, _LEAST_VALUES, _LEAST_EVENTS = 4, 5, 20
_JUMP, _JUMP_OF_UNITS, _BEYOND_EARLIER_JUMPS = 5, 50, 2
_DIP, _THIN, _BELOW_EARLIER_DIPS = 0.6, 0.5, 0.8


class Change(Record):
    """A way in which the new periods differ from the history."""

    check: Literal["drift", "missing_values"]
    column: str
    message: str
    is_certain: bool = True
    """False if a holiday or chance may explain it."""
    rise: float = 0
    """That of the column's share of empty values."""


class NewPeriods:
    """Some series that the current model's data had too, as a matrix whose last columns are the new periods.

    `origins` are the periods up to which that data had each series, and `ends` those up to which the table has it.
    """

    def __init__(self, table: SeriesTable, plan: SeriesPlan, series: Indices, origins: Indices, ends: Indices) -> None:
        self.table, self.plan, step = table, plan, plan.frequency.step.length
        self.week = math.ceil(_WEEK / step) if plan.frequency.is_of_dates else 1
        self.year = math.ceil(_YEAR / step) if plan.frequency.is_of_dates else 1
        self.width = max(self.week, _LEAST_WIDTH)
        """A level is measured over so many periods."""
        self.new = int(np.clip(np.quantile(ends - origins, 0.75, method="higher"), 0, _MOST_PERIODS))
        wanted = min(max(self.year + 2 * self.width, _LEAST_HISTORY), _MOST_PERIODS)
        self.history = min(wanted, int((origins - table.first[series]).max()) + 1)
        chosen = some_of(np.arange(len(series)), min(_SAMPLED_CELLS // (self.history + self.new), _MOST_SERIES))
        self.series = series[chosen]
        self.periods = origins[chosen, None] + np.arange(1 - self.history, self.new + 1)
        self.values = table.values(self.series, self.periods)

    @classmethod
    def since(
        cls, earlier: StoredSeries, table: SeriesTable, plan: SeriesPlan, workspace: Workspace
    ) -> "NewPeriods | None":
        """Returns the periods that the earlier series lacked, or None if the two have no history in common."""
        lasts, end, latest = _earlier_ends(earlier, table, workspace)
        series = np.flatnonzero((lasts != NEVER) & (table.first <= (lasts if end is None else end)))
        if not len(series):
            return None
        if end is None:
            return cls(table, plan, series, lasts[series], np.maximum(table.last, lasts)[series])
        # If only stragglers have gone on, all others have stopped.
        now = latest_period(table)
        now = int(table.last.max()) if now <= end and table.last.max() > latest else now
        return cls(table, plan, series, np.full(len(series), end), np.full(len(series), now))

    def changes(self, max_missing_rise: float) -> list[Change]:
        if not self.new:
            return []
        empty = list(self._empty_values(max_missing_rise))
        has_empty_targets = any(change.column == self.plan.target.name for change in empty)
        change = (None if has_empty_targets else self._lost_series()) or self._level_jump() or self._low_last_period()
        return [*empty, *filter(None, [change])]

    def _empty_values(self, limit: float) -> Iterator[Change]:
        """Yields the columns that are empty in far more of the new rows than in any stretch of the history as long."""
        rows = self.table.rows_up_to(self.series[:, None], self.periods)
        has_row = (rows >= self.table.starts[self.series, None]) & (self.table.periods[rows] == self.periods)
        span = min(self.new, self.history)
        columns = {self.plan.target.name: self.table.targets[rows]}
        for name in (covariate.column.name for covariate in self.plan.covariates):
            columns[name] = as_numbers(self.table.columns[name].take(np.maximum(rows, 0).ravel())).reshape(rows.shape)
        for name, values in columns.items():
            empty, counts = (has_row & np.isnan(values)).sum(axis=0), has_row.sum(axis=0)
            earlier = _sums(empty[: self.history], span) / np.maximum(_sums(counts[: self.history], span), 1)
            now, count = empty[self.history :].sum(), max(counts[self.history :].sum(), 1)
            if (rise := now / count - earlier.max()) > limit:
                message = (
                    f"{quoted(name)} is empty in {now / count:.0%} of the rows from {self._time(self.history)} on, and "
                    f"was in at most {earlier.max():.0%} before."
                )
                is_certain = bool(now >= _LEAST_VALUES)
                yield Change(check="missing_values", column=name, message=message, is_certain=is_certain, rise=rise)

    def _lost_series(self) -> Change | None:
        """Returns the change if far fewer series than usual have a value in the last period."""
        counts = self._has_value.sum(axis=0)
        if self.history <= self.width:
            return None
        usual = _sums(counts[: self.history], self.width) / self.width
        earlier = counts[self.width : self.history] / np.maximum(usual[:-1], 1)
        is_thin = counts[self.history :] < min(_THIN, _BELOW_EARLIER_DIPS * earlier.min()) * usual[-1]
        if not is_thin[-1] or usual[-1] < (_LEAST_EVENTS if self.plan.gaps == "zero" else 2):
            return None
        length = int(np.append(is_thin[::-1], False).argmin())
        problem = f"{counts[-1] / usual[-1]:.0%} of the usual number of series have a value in {self._target}"
        if length == 1:
            message = f"Only {problem} for {self._time(-1)}, the last period. It seems to be loaded only in part."
        else:
            message = f"Most series end before {self._time(-length)}: by {self._time(-1)}, only {problem}."
        may_be_holiday = length < self.week and self.history < self.year
        return self._change("missing_values", message, not may_be_holiday and usual[-1] >= _LEAST_VALUES)

    def _level_jump(self) -> Change | None:
        """Returns the change if the level of most series jumps at once, as it does when their unit changes."""
        span = min(self.width, self.new)
        jumps = self._jumps(span)
        earlier, new = jumps[: max(self.history - span + 1, 0)], jumps[self.history :]
        if np.isnan(new).all():
            return None
        place = int(np.nanargmax(np.abs(new)))
        factor, most = np.exp(abs(new[place])), np.exp(np.nanmax(earlier * np.sign(new[place]), initial=0))
        if factor < max(_JUMP, _BEYOND_EARLIER_JUMPS * most):
            return None
        start = self.history + place
        size = f"{float(f'{factor:.2g}'):,.0f} times as {'large' if new[place] > 0 else 'small'}"
        message = (
            f"From about {self._time(start)} on, {self._target} is {size} as before in most series, which their "
            "history has nothing like. Its unit may have changed."
        )
        is_lasting = span >= self.week and self._has_value[:, start : start + span].sum() >= _LEAST_VALUES
        return self._change("drift", message, is_lasting or factor >= _JUMP_OF_UNITS)

    def _low_last_period(self) -> Change | None:
        """Returns the change if most series are unusually low in the last period, as totals are until it is over."""
        ratios = np.exp(self._jumps(1))
        if not ratios[-1] < min(_DIP, _BELOW_EARLIER_DIPS * np.nanmin(ratios[: self.history], initial=1)):
            return None
        message = (
            f"For {self._time(-1)}, the last period, {self._target} is only {ratios[-1]:.0%} of what it was before in "
            "most series, which their history has nothing like. That period may be loaded only in part."
        )
        is_no_holiday = self.week == 1 and self.history > self.year
        return self._change("drift", message, is_no_holiday and self._has_value[:, -1].sum() >= _LEAST_VALUES)

    def _jumps(self, span: int) -> Floats:
        """Returns for each period the logarithm of a typical series' level from then on, over that before it.

        The level is the geometric mean of the values other than zero, so it does not depend on how often they occur.
        """
        is_sized = np.abs(self.values) > 0
        logs = np.log(np.abs(np.where(is_sized, self.values, 1)))
        padding = [(0, 0), (self.width, 0)]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A period may have no value at all.
            after = _sums(logs, span) / _sums(is_sized, span)
            before = _sums(np.pad(logs, padding), self.width) / _sums(np.pad(is_sized, padding), self.width)
            return np.nanmedian(after - before[:, : after.shape[1]], axis=0)

    @cached_property
    def _has_value(self) -> Mask:
        """Where a series has a row with a target."""
        return np.abs(self.values) > 0 if self.plan.gaps == "zero" else ~np.isnan(self.values)

    @property
    def _target(self) -> str:
        return quoted(self.plan.target.name)

    def _change(self, check: Literal["drift", "missing_values"], message: str, is_certain: object) -> Change:
        return Change(check=check, column=self.plan.target.name, message=message, is_certain=bool(is_certain))

    def _time(self, column: int) -> str:
        """The time of a column of the matrix, which is that of the latest series if they differ."""
        latest = self.periods[:, column].argmax(axis=0, keepdims=True)
        times = self.table.times_of(self.series[latest], self.periods[latest, column][:, None])
        return time_in_words(times.item(), self.plan.frequency.is_of_dates)


def _earlier_ends(earlier: StoredSeries, table: SeriesTable, workspace: Workspace) -> tuple[Indices, int | None, int]:
    """Returns the earlier data's last period for each of the table's series, its common end, and its latest period."""
    old = earlier.load(workspace)
    dated = np.flatnonzero(old.last != NEVER)

    def as_now(series: Indices, periods: Indices) -> Indices:
        return table.frequency.periods_of(old.times_of(series, periods[:, None])[:, 0]).astype(np.int64)

    lasts = np.full(table.count, NEVER)
    own = as_now(dated, old.last[dated])
    now = matching_series(old, table)[dated]
    lasts[now[now >= 0]] = own[now >= 0]
    end = earlier.hold_out.end
    return lasts, None if end is None else int(as_now(dated[:1], np.array([end]))[0]), int(own.max())


def _sums(values: np.ndarray, width: int) -> np.ndarray:
    """Returns the sum of each run of so many values along the last axis."""
    totals = np.cumsum(values, axis=-1)
    totals = np.concatenate([np.zeros_like(totals[..., :1]), totals], axis=-1)
    return totals[..., width:] - totals[..., :-width]
