"""Calibrates probabilities and chooses thresholds for them, on rows that the model did not learn from."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.objectives.head import Tensor, precisely, tf
from prefect_tensorflow.spec.predictions import Threshold

LEAST_POSITIVES = 5
"""A label that fewer held-out rows have cannot show which threshold suits it."""
_LEAST_POSITIVE_ANSWERS = 5
"""The precision of fewer positive answers is mostly chance."""
_ROUNDING = 1e-9
_SMALLEST_PROBABILITY = 1e-30
_PRIOR_DEVIATION_OF_LOG_SCALE, _PRIOR_DEVIATION_OF_BIASES = 0.5, 1.0
"""The priors keep a fit on few rows, or on rows without a mistake, near the model's own probabilities."""


def logits_of(probabilities: Tensor) -> Tensor:
    """Logits whose softmax are these probabilities. A NaN stays a NaN."""
    return precisely(tf.math.log, probabilities + _SMALLEST_PROBABILITY)


def calibrate(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """One factor for all logits and a bias for each class, under which the true classes are likeliest.

    For two classes this is Platt scaling. `logits` has the shape [rows, classes], `truth` holds the index of each
    row's class, and the weights have a mean of 1.
    """
    from scipy import optimize, special  # SciPy is slow to import.

    rows, logits = np.arange(len(truth)), logits.astype(np.float64)
    penalties = np.append(_PRIOR_DEVIATION_OF_LOG_SCALE, np.full(logits.shape[1], _PRIOR_DEVIATION_OF_BIASES)) ** -2

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * logits
        log_probabilities = special.log_softmax(scaled + parameters[1:], axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, truth] -= 1
        loss = penalties @ parameters**2 / 2 - weights @ log_probabilities[rows, truth]
        return loss, penalties * parameters + np.append(weights @ (errors * scaled).sum(axis=1), weights @ errors)

    best = optimize.minimize(loss_and_gradient, np.zeros(len(penalties)), jac=True, method="L-BFGS-B").x
    return float(np.exp(best[0])), best[1:]


class OperatingPoint(NamedTuple):
    """A threshold, and what it gives on the rows that it was chosen on."""

    threshold: float
    precision: float
    recall: float


class _Curve:
    """What each distinct score gives as a threshold, from the highest score down."""

    def __init__(self, scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> None:
        negated, ranks = np.unique(-scores, return_inverse=True)

        def reaching(values: np.ndarray | None) -> np.ndarray:
            return np.cumsum(np.bincount(ranks, values))

        found, answered = reaching(weights * is_positive), reaching(weights)
        self.scores, self.precisions, self.recalls = -negated, found / answered, found / found[-1]
        self.f1s = 2 * found / (answered + found[-1])
        self.false_alarms = reaching(~is_positive)
        """The number of negative rows that reach the score."""
        self.has_enough_rows = reaching(None) >= min(_LEAST_POSITIVE_ANSWERS, is_positive.sum())
        """Whether enough rows reach the score to tell its precision."""
        self.most_precise = np.argmax(np.where(self.has_enough_rows, self.precisions, 0))
        """The position of the best precision that rests on enough rows."""


def choose_threshold(
    requirement: Threshold, scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray, label: str
) -> OperatingPoint:
    """The point with the required precision or recall, or else with the best F1.

    The arrays have the shape [rows], and some row must be positive. `label` names the positive class in an error.
    """
    curve = _Curve(scores, is_positive, weights)
    if requirement.recall:
        # The fewest false alarms that give the recall, and then all the recall that these allow.
        first = np.argmax(curve.recalls >= requirement.recall - _ROUNDING)
        chosen = np.argmax(np.where(curve.false_alarms == curve.false_alarms[first], curve.recalls, 0))
    elif requirement.precision:
        is_met = curve.has_enough_rows & (curve.precisions >= requirement.precision - _ROUNDING)
        if not is_met.any():
            precision, recall = curve.precisions[curve.most_precise], curve.recalls[curve.most_precise]
            raise InvalidSpecError(
                f"predictions.threshold: no threshold gives {label} a precision of {requirement.precision:g} on the "
                f"held-out rows. The best is {np.floor(precision * 1000) / 1000:g}, at a recall of "
                f"{recall:.3f}. Ask for no more than that, which needs no new training."
            )
        chosen = np.argmax(np.where(is_met, curve.recalls, 0))  # Among those that find the most, the highest.
    else:
        chosen = np.argmax(curve.f1s)
    return OperatingPoint(_threshold_below(curve.scores, chosen), curve.precisions[chosen], curve.recalls[chosen])


def choose_thresholds(
    requirement: Threshold, rows: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> dict[str, float]:
    """The threshold of each label, given its scores, truths and weights.

    The hardest label comes first, so that the precision which an error offers is one that all of them reach.
    """

    def best_precision(label: str) -> float:
        curve = _Curve(*rows[label])
        return curve.precisions[curve.most_precise]

    labels = sorted(rows, key=best_precision) if requirement.precision else rows
    return {label: choose_threshold(requirement, *rows[label], label).threshold for label in labels}


def threshold_for_share(share: float, scores: np.ndarray) -> float:
    """The highest threshold that at least this share of the scores reach."""
    negated, counts = np.unique(-scores, return_counts=True)
    return _threshold_below(-negated, np.searchsorted(np.cumsum(counts), share * len(scores)))


def _threshold_below(descending_scores: np.ndarray, position: np.intp) -> float:
    """The threshold halfway from the score at this position to the next, so that rounding moves no row across it."""
    lowest_in, highest_out = np.append(descending_scores, 0).astype(np.float32)[position : position + 2]
    middle = (lowest_in + highest_out) / 2
    return float(middle if middle > highest_out else lowest_in)
