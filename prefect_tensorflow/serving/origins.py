"""The origins of an input's series: the period after which each is continued, and which cannot be."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.series.inference.hold_out import latest_period
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import NEVER, SeriesTable, is_empty
from prefect_tensorflow.series.windows import Windows, runs_from
from prefect_tensorflow.serving.series_input import SeriesInput
from prefect_tensorflow.spec.durations import time_in_words


@dataclass(frozen=True)
class Origins:
    """What is forecast of a table of series.

    A series is continued after its last target, and if gaps are zeros after the latest target of any series. With known
    columns, its rows after that are its future. If these begin after a gap, but no later than just after that latest
    target, so does its forecast.

    Example:
        origins = Origins.of(table, forecaster.plan)
        forecasts = forecaster.forecast(origins.table, origins.windows)
    """

    table: SeriesTable
    """Without the targets that came after the time of the forecast."""
    windows: Windows
    """One for each series that gets a forecast, in the table's order."""
    new_rows: Indices
    """The first rows of each series that has no target, up to a horizon of them."""
    notes: list[str]

    @classmethod
    def of_input(cls, found: SeriesInput, plan: SeriesPlan, as_of: float | None) -> Self:
        """Like `of`. An error also names the input's bad rows, since a row that was left out may be what is lacking."""
        try:
            return cls.of(found.table, plan, as_of)
        except InvalidDataError as error:
            if not found.reports.total.rejected:
                raise
            raise InvalidDataError(" ".join([*found.notes, str(error)])) from None

    @classmethod
    def of(cls, table: SeriesTable, plan: SeriesPlan, as_of: float | None = None) -> Self:
        """Raises if no series has a target up to the time `as_of`, or if a future lacks a known value."""
        latest = _common_end(table)
        if as_of is not None:
            table = replace(table, targets=np.where(table.times <= as_of, table.targets, np.nan))
            # Later targets show that the periods up to `as_of` have passed, and so that those without a row are zeros.
            latest = min(latest, _period_up_to(table, as_of)) if plan.gaps == "zero" else int(table.last.max())
        elif plan.gaps == "zero" and plan.with_role("known"):
            # Series that have sold nothing lately have no rows until their future begins.
            future = table.periods[np.isnan(table.targets) & (table.periods > latest)]
            latest = int(future.min()) - 1 if len(future) else latest
        is_new = table.last == NEVER
        if is_new.all():
            until = "" if as_of is None else f" up to {time_in_words(as_of, plan.frequency.is_of_dates)}"
            raise InvalidDataError(
                f"No row{until} has a value of {quoted(plan.target.name)}, so there is no history to continue. "
                "Give each series' earlier rows with their values."
            )
        origins, has_ended = _origins(table, plan, latest), np.zeros(table.count, bool)
        if plan.with_role("known"):
            has_future = ~is_new & (table.periods[table.starts[1:] - 1] > origins)
            has_ended = ~is_new & ~has_future & (table.last < latest) & has_future.any()
        series = np.flatnonzero(~is_new & ~has_ended)
        windows = Windows(series, origins[series], origins[series] + plan.horizon)
        _require_known_values(table, windows, plan)
        counts = np.minimum(np.diff(table.starts)[is_new], plan.horizon)
        new_rows = runs_from(table.starts[:-1][is_new], counts)
        end = _time_of(table, int(table.last.argmax()), latest)
        outcomes = {
            f"Series that have no value of {quoted(plan.target.name)} yet get an error in place of a forecast": is_new,
            f"Series that end before {end} and have no future rows are left out": has_ended,
            f"Series that end before {end} are continued from their own ends": windows.origins < latest,
            f"Series that go on after {end}, where the others end, are forecast from then too": table.last > origins,
        }
        notes = [f"{what}: {which.sum():,} of {table.count:,}." for what, which in outcomes.items() if which.any()]
        if as_of is not None and _period_up_to(table, as_of) > latest + 1:
            notes.append(f"No row has a target after {end}, so the forecast begins there, and not at as_of.")
        return cls(table, windows, new_rows, [*notes, *_on_unlearned_values(table, windows, plan)])

    def stale_history(self, as_of: float) -> list[str]:
        """Returns a sentence if all forecasts end before the period that precedes `as_of`.

        That one may still be asked for, since a period's value is often reported well after its end.
        """
        last = int(self.windows.ends.argmax())
        series, origin, end = (
            int(each[last]) for each in (self.windows.series, self.windows.origins, self.windows.ends)
        )
        if end >= _period_up_to(self.table, as_of) - 1:
            return []
        origin_text, end_text = (_time_of(self.table, series, period) for period in (origin, end))
        return [f"The history has no value after {origin_text}, so the forecast ends in the past, at {end_text}."]


def _common_end(table: SeriesTable) -> int:
    """Returns the latest period with a target. If gaps are zeros, a stray row must not move all series there."""
    if table.gaps != "zero" or np.count_nonzero(table.last != NEVER) < 2:
        return int(table.last.max())
    return latest_period(table)


def _origins(table: SeriesTable, plan: SeriesPlan, latest: int) -> Indices:
    """Returns each series' origin. That of a series without a target means nothing."""
    if plan.gaps == "zero":
        return np.full(table.count, latest)
    if not plan.with_role("known"):
        return table.last
    next_rows = table.rows_up_to(np.arange(table.count), table.last) + 1
    begins = table.periods[np.minimum(next_rows, len(table) - 1)]
    return np.where((next_rows < table.starts[1:]) & (begins <= latest + 1), begins - 1, table.last)


def _period_up_to(table: SeriesTable, time: float) -> int:
    """Returns the last period that is dated no later than this time."""
    nearest = int(table.frequency.periods_of(np.array([time]))[0])
    periods = nearest + np.arange(-7, 1)  # A day off may count as one of the next week's working days.
    return int(periods[table.times_of(np.array([0]), periods[None])[0] <= time].max())


def _require_known_values(table: SeriesTable, windows: Windows, plan: SeriesPlan) -> None:
    """Raises unless each step has a row, with a value in each known column that may not be empty."""
    if not (known := plan.with_role("known")):
        return
    steps = windows.steps(plan.horizon)
    rows = table.rows_up_to(windows.series[:, None], steps)
    has_row = table.periods[rows] == steps
    required = [covariate.column.name for covariate in known if not covariate.may_be_empty]
    empty = {name: is_empty(table.columns[name].take(rows.ravel())).reshape(rows.shape) for name in required}
    is_lacking = ~has_row | np.any([np.zeros_like(has_row), *empty.values()], axis=0)
    if plan.frequency.is_within_days and is_lacking.any():
        is_lacking &= has_row | ~plan.frequency.may_be_skipped(table.times_of(windows.series, steps))
    if not is_lacking.any():
        return
    place, lacking = tuple(np.argwhere(is_lacking)[0]), is_lacking.sum(axis=1)
    series, period, steps = int(windows.series[place[0]]), int(steps[place]), steps[place[0]]
    names = [covariate.column.name for covariate in known]
    columns = [name for name in required if empty[name][place]] if has_row[place] else names
    cause = "its cell is empty" if has_row[place] else "there is no row"
    total = int(lacking.sum())
    others = f" In all, {total:,} periods of {np.count_nonzero(lacking):,} series lack a value." if total > 1 else ""
    of_default = " If an empty cell means a value, give that as its default in data.fields." if has_row[place] else ""
    of_filter = " The model's data.where must let those rows pass." if plan.where else ""
    raise InvalidDataError(
        f"The future of {table.name_of(series)} lacks {listed(columns)} for {_time_of(table, series, period)}: "
        f"{cause}.{others} Give each series a row for each of the {plan.horizon:,} periods after its history, with "
        f"{listed(names)} filled in and {quoted(plan.target.name)} empty. For this series they run from "
        f"{_time_of(table, series, steps[0])} to {_time_of(table, series, steps[-1])}.{of_default}{of_filter}"
    )


def _on_unlearned_values(table: SeriesTable, windows: Windows, plan: SeriesPlan) -> Iterator[str]:
    """Yields a note on each known category whose future has values that the model cannot tell from other rare ones."""
    for covariate in (each for each in plan.with_role("known") if each.column.type == "category"):
        rows = table.rows_up_to(windows.series[:, None], windows.steps(plan.horizon)).ravel()
        planned = table.columns[covariate.column.name].take(rows).unique().to_pylist()
        if unlearned := sorted(set(planned) - {"", *covariate.values}):
            yield (
                f"The model has not learned what {listed(unlearned, 5)} in {quoted(covariate.column.name)} does to the "
                "target, since few or no training rows with a target have that. Check the forecasts of those periods."
            )


def _time_of(table: SeriesTable, series: int, period: int) -> str:
    return time_in_words(table.times_of(np.array([series]), np.array([[period]]))[0, 0], table.frequency.is_of_dates)
