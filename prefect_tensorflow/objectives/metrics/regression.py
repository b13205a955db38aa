"""The metrics of a regression."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from prefect_tensorflow.objectives.metrics.base import Floats, Metrics, Results, ratio, weighted_mean

_OUTLIER_SPREADS = 10
"""An outlier lies this many times the spread of the middle 80% of the targets beyond them."""


@dataclass
class RegressionResults(Results):
    """Predicted numbers beside the true ones."""

    truth: Floats
    predicted: Floats
    bounds: Floats | None = None
    """The lower and the upper end of each row's interval."""

    def metrics(self, weights: Floats) -> Metrics:
        squared = weighted_mean(self.losses(), weights)
        varies = np.ptp(self.truth[weights > 0]) > 0
        variance = weighted_mean((self.truth - weighted_mean(self.truth, weights)) ** 2, weights)
        errors, is_nonzero = np.abs(self.predicted - self.truth), self.truth != 0
        relative_errors = errors[is_nonzero] / np.abs(self.truth[is_nonzero])
        metrics = {
            "rmse": squared**0.5,
            "mae": weighted_mean(errors, weights),
            "r2": 1 - squared / variance if varies else None,
            "mape": ratio(relative_errors @ weights[is_nonzero], weights[is_nonzero].sum()),
        }
        if self.bounds is not None:
            lower, upper = self.bounds.T
            metrics["coverage"] = weighted_mean((lower <= self.truth) & (self.truth <= upper), weights)
            metrics["interval_width"] = weighted_mean(upper - lower, weights)
        return metrics

    def losses(self) -> Floats:
        return (self.predicted - self.truth) ** 2

    def outliers(self) -> npt.NDArray[np.intp]:
        low, high = np.quantile(self.truth, 0.1, method="higher"), np.quantile(self.truth, 0.9, method="lower")
        if high <= low:  # Nearly all targets are equal, so the few others are what matters. Leave out the wildest.
            low, high = np.sort(self.truth)[[min(1, len(self.truth) - 1), max(len(self.truth) - 2, 0)]]
        reach = _OUTLIER_SPREADS * (high - low) if high > low else np.inf
        return np.flatnonzero((self.truth < low - reach) | (self.truth > high + reach))

    def best_guess(self, weights: Floats) -> Self:
        is_known = ~np.isnan(self.truth)
        mean = ratio(self.truth[is_known] @ weights[is_known], weights[is_known].sum())
        return type(self)(self.truth, np.full(len(self.truth), mean or 0.0))

    def take(self, rows: npt.NDArray[Any]) -> Self:
        return type(self)(self.truth[rows], self.predicted[rows], None if self.bounds is None else self.bounds[rows])
