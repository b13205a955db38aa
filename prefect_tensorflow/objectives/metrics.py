"""What the metrics of all objectives share. Each takes row weights, for the weight column and for the bootstrap."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.spec.evaluation import TOP_METRICS

Metrics = dict[str, float | None]
"""None for a metric that these rows leave undefined, such as the AUC of one class."""
Directions = dict[str, bool]
"""For each metric, whether lower is better."""

_SHARES = ("auc", "accuracy", "average_precision", "precision", "recall", "f1", "f1_micro", "coverage", "exact_match")
_ERRORS = ("log_loss", "loss", "rmse", "mae", "mape", "interval_width", "token_error_rate", "cer", "wer")
_RANGES = {
    **dict.fromkeys(_SHARES, (0, 1)),
    **dict.fromkeys((*_ERRORS, "mase", "wql"), (0, np.inf)),
    **{name: (0, np.inf if name.startswith("lift") else 1) for name in TOP_METRICS},
    "r2": (-np.inf, 1),
    "bleu": (0, 100),
}


class Results(ABC):
    """A model's predictions for some rows, paired with the truth. Weights, losses and masks have the shape [rows].

    Example:
        @dataclass
        class AbsoluteErrors(Results):
            errors: np.ndarray

            def metrics(self, weights):
                return {"mae": weighted_mean(self.errors, weights)}

            def losses(self):
                return self.errors

            def take(self, rows):
                return AbsoluteErrors(self.errors[rows])
    """

    @abstractmethod
    def metrics(self, weights: Floats) -> Metrics:
        """The metrics of these rows, given a weight for each. The weights' sum must be above zero."""

    def resampled_metrics(self, resamples: Floats) -> list[Metrics]:
        """The `metrics` for weights of shape [resamples, rows]. Override it if many cost little more than one."""
        return [self.metrics(weights) for weights in resamples]

    @abstractmethod
    def losses(self) -> Floats:
        """The loss of each row."""

    def outliers(self) -> Indices:
        """The rows whose target is so extreme that their losses would outweigh those of all others."""
        return np.zeros(0, np.intp)

    def deciding_rows(self) -> dict[str, Mask]:
        """For each metric that depends on few of the rows, such as those of a rare class, a mask of those rows."""
        return {}

    def positive_rows(self) -> tuple[Mask, Mask] | None:
        """For two classes: which rows have the positive one, and for which it is predicted."""
        return None

    def best_guess(self, weights: Floats) -> "Results":
        """The results of the best constant prediction. The default, for metrics without one, is these results."""
        return self

    @abstractmethod
    def take(self, rows: np.ndarray) -> Self:
        """The results of the rows that these indices or this mask select."""


class RuleResults(NamedTuple):
    """The results of a rule of the user's own, which a model must beat."""

    results: Results
    metrics: tuple[str, ...]
    """Those that suit its kind of answer. The first decides."""
    reading: str = ""
    """How its values were taken, if that is not evident."""


def weighted_mean(values: np.ndarray, weights: Floats) -> float:
    return float(np.sum(values * weights) / weights.sum())


def ratio(numerator: Any, denominator: Any) -> float | None:
    """The quotient, or None if the denominator is zero."""
    return float(numerator / denominator) if denominator else None


def area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float | None:
    """The AUC, from the weights of the positive and the negative rows at each distinct score, highest first."""
    return ratio(np.sum(negatives * (np.cumsum(positives) - positives / 2)), positives.sum() * negatives.sum())


def skill_of(
    model: Results, trivial: Results, weights: Floats, groups: Indices | None = None
) -> tuple[float, float] | None:
    """The share of a trivial guess's loss that the model removes, with its standard error. None if there is no loss.

    `groups` has a number for each row. Rows with the same number depend on each other, which widens the error.
    """
    if not (scale := np.average(trivial.losses(), weights=weights) if weights.sum() else 0):
        return None
    gains, shares = (trivial.losses() - model.losses()) / scale, weights / weights.sum()
    skill = float(gains @ shares)
    deviations = (gains - skill) * shares
    if groups is not None:
        deviations = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    return skill, float(np.linalg.norm(deviations))


def range_of(metric: str) -> tuple[float, float]:
    """The least and the most that a metric can be. Its name may have a target's prefix."""
    return _RANGES.get(metric.rpartition("/")[2], (-np.inf, np.inf))


def format_metric(value: float | None) -> str:
    """A metric's value for people to read, with about four digits."""
    if value is None:
        return "undefined"
    if 1e-4 <= abs(value) < 1:
        return f"{value:.4f}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}"


def metric_title(name: str, labels: Mapping[str, str]) -> str:
    """The metric's name, with the label that it is about if `labels` has one for it."""
    return f"{name} for {quoted(labels[name])}" if name in labels else name
