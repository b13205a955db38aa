"""Seasonal naive: its forecasts, and its past error, by which MASE scales the errors of others."""

from typing import NamedTuple

import numpy as np

from prefect_tensorflow.schema.arrays import Floats, Indices, slices_within
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.series.windows import Windows, places_within

_PERIODS_AT_ONCE = 2_000_000
_ROUNDING = 1e-9
"""A mean change that is a smaller share of a series' values comes from rounding, as in a computed sine."""


class SeasonalNaive(NamedTuple):
    """What seasonal naive gives for some windows."""

    forecasts: Floats
    """As [windows, horizon]: the last value at the same place in the season, or else the last value."""
    scales: Floats
    """The mean absolute change over a season up to each origin, or NaN if there is none.

    It is the change over one period for a series that has no two values a season apart.
    """
    sizes: Floats
    """The mean absolute value up to each origin."""


def seasonal_naive(table: SeriesTable, windows: Windows, season: int, horizon: int) -> SeasonalNaive:
    """Returns seasonal naive for windows whose series each have a value at or before the origin."""
    count, lengths = len(windows.series), windows.origins + 1 - table.first[windows.series]
    naive = SeasonalNaive(np.empty((count, horizon)), np.empty(count), np.empty(count))
    for part in slices_within(lengths, _PERIODS_AT_ONCE):
        histories = _Histories(table, windows.take(part))
        naive.forecasts[part] = histories.repeated(season, horizon)
        naive.scales[part], naive.sizes[part] = histories.scales(season), histories.sizes
    return naive


class _Histories:
    """Each period of some series up to its last origin, one series after another in a flat array."""

    def __init__(self, table: SeriesTable, windows: Windows) -> None:
        series, of_window = np.unique(windows.series, return_inverse=True)
        ages = windows.origins - table.first[windows.series]
        lengths = np.zeros(len(series), np.int64)
        np.maximum.at(lengths, of_window, ages + 1)
        owners, self._ages = np.repeat(series, lengths), places_within(lengths)
        self._values = table.values(owners, (table.first[owners] + self._ages)[:, None])[:, 0]
        self._starts = (np.cumsum(lengths) - lengths)[of_window]
        self._origins = self._starts + ages
        self.sizes = self._mean(np.abs(self._values))

    def repeated(self, season: int, horizon: int) -> Floats:
        places = self._origins[:, None] + np.arange(horizon) % season + 1 - season
        in_season = np.where(places >= 0, self._latest(season)[np.maximum(places, 0)], -1)
        last = self._latest(1)[self._origins]
        return self._values[np.where(in_season >= self._starts[:, None], in_season, last[:, None])]

    def scales(self, season: int) -> Floats:
        changes = self._mean_change(season)
        if np.isnan(changes).any():
            changes = np.where(np.isnan(changes), self._mean_change(1), changes)
        return np.where(changes > _ROUNDING * self.sizes, changes, np.nan)

    def _latest(self, lag: int) -> Indices:
        """For each place, the last one with a value that lies a whole number of lags back, or -1."""
        places = np.where(np.isnan(self._values), -1, np.arange(len(self._values)))
        by_lag = np.pad(places, (0, -len(places) % lag)).reshape(-1, lag)
        return np.maximum.accumulate(by_lag).ravel()

    def _mean_change(self, lag: int) -> Floats:
        return self._mean(np.where(self._ages >= lag, np.abs(self._values - np.roll(self._values, lag)), np.nan))

    def _mean(self, values: Floats) -> Floats:
        """The mean over each window's history of those values that are not NaN."""
        # Differences of a running sum would lose a small series that follows a large one.
        bounds, is_known = np.stack([self._starts, self._origins + 1], axis=1).ravel(), ~np.isnan(values)
        parts = (np.where(is_known, values, 0), is_known)
        total, count = (np.add.reduceat(np.append(part, 0.0), bounds)[::2] for part in parts)
        return total / np.where(count, count, np.nan)
