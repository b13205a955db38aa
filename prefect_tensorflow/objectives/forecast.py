"""Forecasts: the next values of many series, and the metrics of their windows."""

import functools
from dataclasses import dataclass, replace
from typing import NoReturn, Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.objectives.base import AnswerLevel, Columns, Objective, Outputs
from prefect_tensorflow.objectives.metrics import Directions, Metrics, Results, ratio
from prefect_tensorflow.schema.arrays import Floats, Mask
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec.evaluation import Evaluate

DIRECTIONS: Directions = dict.fromkeys(("mase", "wql", "mae", "rmse", "bias", "coverage"), True)
"""For `bias` and `coverage`, it is the distance from their `ideals` that is better when it is lower."""
QUANTILE_METRICS = ("wql", "coverage")

_JUDGED_ON_WINDOWS = "A forecast is judged on windows of series, and not on single rows. See `ForecastResults`."


@dataclass(frozen=True)
class Forecast(Objective):
    """The objective of a number that is continued over time. Its family has losses and a calibration of its own."""

    revision = 1
    target_type = "number"
    example_gate = "{metric: mase, max: 1}"
    guarded_metrics = ("wql",)  # MASE sees neither the quantiles, nor that a few large series matter most.

    def metrics(self, settings: Evaluate) -> Directions:
        return dict(DIRECTIONS)

    def results(self, columns: Columns, outputs: Outputs, settings: Evaluate) -> NoReturn:
        raise NotImplementedError(_JUDGED_ON_WINDOWS)

    def trivial_outputs(self, training: Statistics, outputs: Outputs) -> NoReturn:
        raise NotImplementedError(_JUDGED_ON_WINDOWS)

    def obstacle_to_rule(self, rule: Column, statistics: Statistics) -> str | None:
        return None if rule.type == "number" else f"it is of type {rule.type}, and the target is a number"

    @property
    def prediction_fields(self) -> list[pa.Field]:
        """Without the quantiles, which the model's `SeriesPlan` lists."""
        return [pa.field("prediction", pa.float64()), pa.field("mean", pa.float64())]

    def answer_level(self, training: Statistics, settings: Evaluate) -> AnswerLevel:
        return AnswerLevel.of_numbers(self.target_name, training)


@dataclass(frozen=True)
class ForecastResults(Results):
    """Forecasts and true values, as [windows, steps]. What other `Results` call a row is a window here.

    Example:
        results = ForecastResults.of_points(truth=np.array([[3.0, 5.0]]), scales=np.array([2.0]), points=guesses)
        mase = results.metrics(np.ones(1))["mase"]
    """

    truth: Floats
    """NaN for a step that is not scored."""
    scales: Floats
    """For each window, what MASE divides its errors by. NaN for one that MASE leaves out."""
    prediction: Floats
    mean: Floats
    quantiles: Floats
    """With a last axis for the `levels`."""
    levels: tuple[float, ...]

    @classmethod
    def of_points(cls, truth: Floats, scales: Floats, points: Floats) -> Self:
        """The results of a forecast without quantiles. A step for which it has no value is not scored."""
        return cls(np.where(np.isnan(points), np.nan, truth), scales, points, points, np.zeros((*truth.shape, 0)), ())

    @functools.cached_property
    def is_scored(self) -> Mask:
        return ~np.isnan(self.truth)

    @property
    def ideals(self) -> dict[str, float]:
        """The best value of each metric that can be too high as well as too low."""
        return {"bias": 0.0, "coverage": self.levels[-1] - self.levels[0]} if len(self.levels) > 1 else {"bias": 0.0}

    @property
    def errors(self) -> Floats:
        """The absolute error of each step's median, or NaN."""
        return np.abs(self.prediction - self.truth)

    @property
    def is_covered(self) -> Mask:
        """For each step, whether its truth lies between the lowest and the highest quantile, or on one of them."""
        if len(self.levels) < 2:
            return np.zeros(self.truth.shape, bool)
        return (self.quantiles[..., 0] <= self.truth) & (self.truth <= self.quantiles[..., -1])

    def metrics(self, weights: Floats) -> Metrics:
        return self._metrics_of(self._sums @ weights)

    def resampled_metrics(self, resamples: Floats) -> list[Metrics]:
        return [self._metrics_of(totals) for totals in resamples @ self._sums.T]

    def losses(self) -> Floats:
        """Each window's MASE, or NaN if it has none."""
        steps = self.is_scored.sum(axis=1)
        return self._total(self.errors) / np.where(steps, steps, np.nan) / self.scales

    def deciding_rows(self) -> dict[str, Mask]:
        return {"mase": ~np.isnan(self.losses())}

    def take(self, rows: np.ndarray) -> Self:
        fields = ("truth", "scales", "prediction", "mean", "quantiles")
        return replace(self, **{name: getattr(self, name)[rows] for name in fields})

    def only(self, steps: Mask) -> Self:
        """The results in which no other steps than these are scored."""
        return replace(self, truth=np.where(steps, self.truth, np.nan))

    @functools.cached_property
    def _sums(self) -> Floats:
        """Each window's part in the totals that `_metrics_of` takes, as [totals, windows]."""
        mase, pinball = self.losses(), np.zeros(self.truth.shape)
        for place, level in enumerate(self.levels):
            shortfall = self.truth - self.quantiles[..., place]
            pinball += np.maximum(level * shortfall, (level - 1) * shortfall)
        excess = self.mean - self.truth
        of_steps = (self.is_scored, np.abs(self.truth), self.errors, excess**2, excess, pinball, self.is_covered)
        return np.stack([~np.isnan(mase), np.where(np.isnan(mase), 0, mase), *map(self._total, of_steps)])

    def _total(self, values: np.ndarray) -> Floats:
        return np.sum(values, axis=1, where=self.is_scored, dtype=np.float64)

    def _metrics_of(self, totals: Floats) -> Metrics:
        windows, scaled, steps, size, absolute, squared, excess, pinball, covered = totals
        return {
            "mase": ratio(scaled, windows),
            "wql": ratio(2 * pinball, size * len(self.levels)),
            "mae": ratio(absolute, steps),
            "rmse": ratio(squared**0.5, steps**0.5),
            "bias": ratio(excess, size),
            "coverage": ratio(covered, steps) if len(self.levels) > 1 else None,
        }
