"""Exact metrics over every row. Each takes weights, which serves the weight column and the bootstrap alike."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from prefect_tensorflow.spec.evaluation import Evaluate

Floats = npt.NDArray[np.float64]
Metrics = dict[str, float | None]
"""None for a metric that these rows leave undefined, such as the AUC of one class."""

Directions = dict[str, bool]
"""For each metric, whether lower is better."""

_LOSSES = {"log_loss", "rmse", "mae", "token_error_rate", "cer", "wer", "loss"}
_METRICS = {
    "classification": ["accuracy", "log_loss", "auc", "f1"],
    "regression": ["rmse", "mae", "r2"],
    "translation": ["token_error_rate", "exact_match", "bleu"],
    "transcription": ["cer", "wer", "exact_match"],
    "embedding": ["loss"],
}
_METRICS_OF_TWO_CLASSES = ["auc", "accuracy", "log_loss", "average_precision", "precision", "recall", "f1"]
_SMALLEST_PROBABILITY = 1e-15


class Outcomes(ABC):
    """What a model said of some rows, beside the truth."""

    @abstractmethod
    def metrics(self, weights: Floats) -> Metrics:
        """The weights' sum is above zero."""

    @abstractmethod
    def losses(self) -> Floats: ...

    @abstractmethod
    def take(self, rows: npt.NDArray[Any]) -> Self: ...


@dataclass
class Classified(Outcomes):
    truth: npt.NDArray[np.int64]
    """Indices of classes; -1 for a label that the model does not know."""
    probabilities: npt.NDArray[np.floating[Any]]
    positive: int

    def metrics(self, weights: Floats) -> Metrics:
        metrics: Metrics = {
            "accuracy": _mean(self.predicted == self.truth, weights),
            "log_loss": _mean(self.losses(), weights),
        }
        classes = self.probabilities.shape[1]
        hits, said, actual = (
            np.bincount(labels + 1, weights * counted, classes + 1)[1:]
            for labels, counted in ((self.truth, self.predicted == self.truth), (self.predicted, 1), (self.truth, 1))
        )
        if classes == 2:
            hit, says, has = hits[self.positive], said[self.positive], actual[self.positive]
            return {
                "auc": self._auc(self.positive, weights),
                **metrics,
                "average_precision": self._average_precision(weights),
                "precision": ratio(hit, says),
                "recall": ratio(hit, has),
                "f1": ratio(2 * hit, says + has),
            }
        areas = [area for label in np.flatnonzero(actual) if (area := self._auc(label, weights)) is not None]
        met = said + actual > 0
        return {
            **metrics,
            "auc": ratio(sum(areas), len(areas)),
            "f1": float(np.mean(2 * hits[met] / (said + actual)[met])),
        }

    def losses(self) -> Floats:
        return self._losses

    def take(self, rows: npt.NDArray[Any]) -> Self:
        return type(self)(self.truth[rows], self.probabilities[rows], self.positive)

    @cached_property
    def predicted(self) -> npt.NDArray[np.intp]:
        return self.probabilities.argmax(axis=1)

    def by_score(self, label: int, weights: Floats) -> tuple[Floats, Floats]:
        """For each distinct score of a class, highest first: the weight of that class's rows, and of the others."""
        if label not in self._ranks:
            self._ranks[label] = np.unique(-self.probabilities[:, label], return_inverse=True)[1]
        ranks, is_label = self._ranks[label], self.truth == label
        return np.bincount(ranks, weights * is_label), np.bincount(ranks, weights * ~is_label)  # type: ignore[return-value]

    @cached_property
    def _ranks(self) -> dict[int, npt.NDArray[np.intp]]:
        return {}

    @cached_property
    def _losses(self) -> Floats:
        given = self.probabilities[np.arange(len(self.truth)), self.truth].astype(np.float64) * (self.truth >= 0)
        return -np.log(np.maximum(given, _SMALLEST_PROBABILITY))

    def _auc(self, label: Any, weights: Floats) -> float | None:
        positives, negatives = self.by_score(label, weights)
        return ratio(np.sum(negatives * (np.cumsum(positives) - positives / 2)), positives.sum() * negatives.sum())

    def _average_precision(self, weights: Floats) -> float | None:
        positives, negatives = self.by_score(self.positive, weights)
        precisions = np.cumsum(positives) / np.maximum(np.cumsum(positives + negatives), 1e-300)
        return ratio(np.sum(positives * precisions), positives.sum())


@dataclass
class Regressed(Outcomes):
    truth: Floats
    predicted: Floats

    def metrics(self, weights: Floats) -> Metrics:
        squared = _mean(self.losses(), weights)
        varies = np.ptp(self.truth[weights > 0]) > 0
        variance = _mean((self.truth - _mean(self.truth, weights)) ** 2, weights)
        return {
            "rmse": squared**0.5,
            "mae": _mean(np.abs(self.predicted - self.truth), weights),
            "r2": 1 - squared / variance if varies else None,
        }

    def losses(self) -> Floats:
        return (self.predicted - self.truth) ** 2

    def take(self, rows: npt.NDArray[Any]) -> Self:
        return type(self)(self.truth[rows], self.predicted[rows])


def metrics_of(task: str, classes: int, settings: Evaluate) -> Directions:
    """The first is the task's main metric."""
    names = _METRICS_OF_TWO_CLASSES if classes == 2 else _METRICS[task]
    of_files = (name for name in ("similarity", "analogies") if getattr(settings, name))
    return {name: name in _LOSSES for name in (*names, *of_files)}


def shown(value: float | None) -> str:
    if value is None:
        return "undefined"
    if 1e-4 <= abs(value) < 1:
        return f"{value:.4f}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}"


def _mean(values: npt.NDArray[Any], weights: Floats) -> float:
    return float(np.sum(values * weights) / weights.sum())


def ratio(numerator: Any, denominator: Any) -> float | None:
    return float(numerator / denominator) if denominator else None
