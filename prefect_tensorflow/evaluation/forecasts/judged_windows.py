"""The windows on which a forecaster is judged, with their true values and what seasonal naive gives for them."""

import functools
import math
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.evaluation.dependence import LEAST_GROUPS, Dependence
from prefect_tensorflow.evaluation.forecasts.naive import seasonal_naive
from prefect_tensorflow.export.forecasting import Forecaster, Forecasts
from prefect_tensorflow.objectives.forecast import ForecastResults
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesTable, is_empty
from prefect_tensorflow.series.windows import Windows
from prefect_tensorflow.spec.durations import as_moment

MOST_WINDOWS = 20_000
_MOST_VALUES = 6_000_000
"""The most numbers that the forecasts of all windows are to have, which a long horizon or many quantiles reach."""
_MOST_ORIGINS = 100
"""Each origin takes a call of the model, however few the series are."""
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_ERROR = 1e-3, 1e-6


@dataclass(frozen=True)
class JudgedWindows:
    """Windows of a table, in the order of their series and origins. Each has a step that can be scored.

    Example:
        judged = JudgedWindows.of(table, plan, hold_out.test_windows(table, plan.horizon))
        results = judged.results_of(forecaster)
    """

    table: SeriesTable
    plan: SeriesPlan
    windows: Windows
    truth: Floats
    """As [windows, horizon]. NaN for a step that has no true value, or whose row lacks a known value."""
    scales: Floats
    sizes: Floats
    naive_forecasts: Floats
    """With `scales` and `sizes`, the fields of `SeasonalNaive`."""
    notes: list[str]
    """What is left out."""

    @classmethod
    def of(cls, table: SeriesTable, plan: SeriesPlan, all_windows: Windows) -> Self:
        """These windows or, if they are very many, a seeded sample of them."""
        most = min(MOST_WINDOWS, _MOST_VALUES // (plan.horizon * (len(plan.quantiles) + 2)))
        windows, notes = _sample(all_windows, plan.horizon, most), []
        if (count := len(windows.series)) < (total := len(all_windows.series)):
            series = len(np.unique(windows.series))
            notes.append(f"The scores are those of a sample: {count:,} of {total:,} windows, from {series:,} series.")
        truth = windows.truths(table, plan.horizon)
        is_unknown = _lacks_known_value(table, plan, windows) & ~np.isnan(truth)
        if unknown := np.count_nonzero(is_unknown):
            notes.append(f"Steps whose row lacks a known value are not scored, {unknown:,} in all.")
        truth[is_unknown] = np.nan
        kept = np.flatnonzero(~np.isnan(truth).all(axis=1))
        windows = windows.take(kept)
        naive = seasonal_naive(table, windows, plan.season, plan.horizon)
        return cls(table, plan, windows, truth[kept], naive.scales, naive.sizes, naive.forecasts, notes)

    def __len__(self) -> int:
        return len(self.truth)

    @functools.cached_property
    def is_scored(self) -> Mask:
        return ~np.isnan(self.truth)

    @functools.cached_property
    def backtests(self) -> Indices:
        """Each window's backtest, counted from 0 for the earliest. Those of one lie equally far from their ends."""
        return np.unique(-_later_windows(self.windows, self.plan.horizon), return_inverse=True)[1]

    @functools.cached_property
    def dependence(self) -> Dependence:
        """The windows of a series share its traits, and those of a backtest share what happened in its periods."""
        # Two to four backtests are too few for the interval of a score. As folds, they still widen that of a change.
        is_few = 1 < self.backtests.max(initial=0) + 1 < LEAST_GROUPS
        times = self.backtests.astype(np.float64)
        return Dependence(self.windows.series, times, is_split_by_time=True, folds=self.backtests if is_few else None)

    @functools.cached_property
    def times(self) -> Floats:
        """The time of each step, as [windows, horizon]."""
        return self.table.times_of(self.windows.series, self.windows.steps(self.plan.horizon))

    @functools.cached_property
    def naive(self) -> ForecastResults:
        return self.results_of_points(self.naive_forecasts)

    def results_of(self, forecaster: Forecaster) -> ForecastResults:
        """Forecasts the windows with a model. One with another horizon is scored on the steps that both have."""
        forecasts, horizon = forecaster.forecast(self.table, self.windows), self.plan.horizon
        padding = [(0, 0), (0, max(horizon - forecaster.plan.horizon, 0)), (0, 0)]
        fields = (np.pad(field[:, :horizon], padding[: field.ndim], constant_values=np.nan) for field in forecasts)
        return self.results(Forecasts(*fields), forecaster.plan.quantiles)

    def results(self, forecasts: Forecasts, levels: list[float]) -> ForecastResults:
        """Pairs a model's forecasts with the truth. A step for which a number is not finite is not scored."""
        is_finite = np.isfinite(forecasts.prediction) & np.isfinite(forecasts.mean)
        is_finite &= np.isfinite(forecasts.quantiles).all(axis=2)
        values = (np.nan_to_num(self._without_tiny_errors(field), posinf=0, neginf=0) for field in forecasts)
        prediction, mean, quantiles = values
        truth = np.where(is_finite, self.truth, np.nan)
        return ForecastResults(truth, self.scales, prediction, mean, quantiles, tuple(levels))

    def results_of_points(self, points: Floats) -> ForecastResults:
        return ForecastResults.of_points(self.truth, self.scales, self._without_tiny_errors(points))

    def span_of(self, steps: Mask) -> tuple[float | datetime, float | datetime]:
        """The first and the last time of these steps."""
        times, is_of_dates = self.times[steps], self.plan.frequency.is_of_dates
        return as_moment(times.min(), is_of_dates), as_moment(times.max(), is_of_dates)

    def values_of(self, column: Column) -> pa.Array:
        """A column's value at each scored step, in the order of the windows. A gap has that of the row before."""
        table, rows = self.table, self._rows[self.is_scored]
        if column.name in table.entities:
            return table.entities[column.name].take(table.series[rows])
        own = {self.plan.target.name: self.truth, self.plan.time.name: self.times}
        values = (
            pa.array(own[column.name][self.is_scored]) if column.name in own else table.columns[column.name].take(rows)
        )
        if column.type == "timestamp":
            return pa.array(values.to_numpy().astype("datetime64[s]")).cast(pa.string()).fill_null("")
        return _decoded(values)

    def own_numbers_of(self, column: str) -> Floats:
        """A column of numbers as [windows, horizon], with NaN for a step that has no row."""
        has_row = self.table.periods[self._rows] == self.windows.steps(self.plan.horizon)
        return np.where(has_row, self.table.columns[column].to_numpy()[self._rows], np.nan)

    @functools.cached_property
    def _rows(self) -> Indices:
        return self.table.rows_up_to(self.windows.series[:, None], self.windows.steps(self.plan.horizon))

    def _without_tiny_errors(self, forecasts: Floats) -> Floats:
        """The forecasts, with the truth in place of those that all but hit it in a series without change.

        Seasonal naive is exact on such a series, so rounding alone would make one model many times worse than another.
        """
        tiny = _NEGLIGIBLE_SHARE * np.maximum(np.abs(self.truth), self.sizes[:, None]) + _NEGLIGIBLE_ERROR
        truth, allowed = self.truth, np.where(np.isnan(self.scales)[:, None], tiny, 0)
        if forecasts.ndim > truth.ndim:
            truth, allowed = truth[..., None], allowed[..., None]
        return np.where(np.abs(forecasts - truth) <= allowed, truth, forecasts)


def _later_windows(windows: Windows, horizon: int) -> Indices:
    """For each window, how many more follow it before its series' end."""
    return (windows.ends - windows.origins - 1) // horizon


def _sample(windows: Windows, horizon: int, most: int) -> Windows:
    """About `most` of the windows: those of some whole series, at evenly spread origins."""
    later = _later_windows(windows, horizon)
    windows = windows.take(later % math.ceil((later.max(initial=0) + 1) / _MOST_ORIGINS) == 0)
    series, counts = np.unique(windows.series, return_counts=True)
    order = np.random.default_rng(0).permutation(len(series))
    fitting = max(int(np.searchsorted(np.cumsum(counts[order]), most, "right")), 1)
    return windows.take(np.isin(windows.series, series[order[:fitting]]))


def _lacks_known_value(table: SeriesTable, plan: SeriesPlan, windows: Windows) -> Mask:
    """For each step, whether the model is sent no value of a known column that it needs."""
    rows = table.rows_up_to(windows.series[:, None], windows.steps(plan.horizon))
    is_lacking = np.zeros(rows.shape, bool)
    for covariate in plan.with_role("known"):
        if not covariate.may_be_empty:
            is_lacking |= is_empty(table.columns[covariate.column.name].take(rows.ravel())).reshape(rows.shape)
    return is_lacking


def _decoded(values: pa.Array) -> pa.Array:
    return pc.cast(values, pa.string()) if pa.types.is_dictionary(values.type) else values
