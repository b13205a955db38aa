"""Chooses the threshold that meets a requirement, on scores of rows that the model did not learn from."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.spec.predictions import Threshold

LEAST_POSITIVES = 5
"""A label that fewer held-out rows have cannot show which threshold suits it."""
_LEAST_POSITIVE_ANSWERS = 5
"""The precision of fewer answers is luck."""
_ROUNDING = 1e-9


class OperatingPoint(NamedTuple):
    """A threshold, and what it gives on the rows that it was chosen on."""

    threshold: float
    precision: float
    recall: float


class _Curve(NamedTuple):
    """What each distinct score gives as a threshold, from the highest down."""

    negated_scores: np.ndarray
    ranks: np.ndarray
    """Each row's place among them."""
    found: np.ndarray
    """The weight of the positive rows that reach it."""
    answers: np.ndarray
    """The weight of all rows that reach it."""
    is_enough: np.ndarray
    """Whether those are enough rows to tell a precision."""


def choose(
    requirement: Threshold, scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray, label: str
) -> OperatingPoint:
    """The point with the required precision or recall, or the best F1. Some row must be positive.

    `label` names the positive class in an error.
    """
    distinct, ranks, found, answers, is_enough = _curve(scores, is_positive, weights)
    precisions, recalls = found / answers, found / found[-1]
    if requirement.recall:
        # The fewest false alarms, and with those all the recall that is to be had.
        alarms = np.cumsum(np.bincount(ranks, ~is_positive))
        chosen = np.argmax(recalls * (alarms == alarms[np.argmax(recalls >= requirement.recall - _ROUNDING)]))
    elif requirement.precision:
        is_met = is_enough & (precisions >= requirement.precision - _ROUNDING)
        if not is_met.any():
            best = np.argmax(precisions * is_enough)
            raise InvalidSpecError(
                f"predictions.threshold: no threshold gives {label} a precision of {requirement.precision:g} on the "
                f"held-out rows. The best is {np.floor(precisions[best] * 1000) / 1000:g}, at a recall of "
                f"{recalls[best]:.3f}. Ask for no more than that, which needs no new training."
            )
        # Among the thresholds that find the most, the highest.
        chosen = np.argmax(recalls * is_met)
    else:
        chosen = np.argmax(found / (answers + found[-1]))
    return OperatingPoint(_threshold_below(-distinct, chosen), precisions[chosen], recalls[chosen])


def threshold_for_share(share: float, scores: np.ndarray) -> float:
    """The highest threshold that at least this share of the scores reach."""
    negated, counts = np.unique(-scores, return_counts=True)
    return _threshold_below(-negated, np.searchsorted(np.cumsum(counts), share * len(scores)))


def choose_each(
    requirement: Threshold, rows: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> dict[str, float]:
    """The threshold of each label, given its scores, truths and weights.

    The hardest label comes first, so that the precision which an error offers is one that all of them reach.
    """

    def best_precision(label: str) -> float:
        curve = _curve(*rows[label])
        return (curve.found / curve.answers * curve.is_enough).max()

    labels = sorted(rows, key=best_precision) if requirement.precision else rows
    return {label: choose(requirement, *rows[label], label).threshold for label in labels}


def _threshold_below(descending_scores: np.ndarray, position: np.intp) -> float:
    """The threshold halfway from the score at this position to the next, so that rounding moves no row across it."""
    lowest_in, highest_out = np.append(descending_scores, 0).astype(np.float32)[position : position + 2]
    middle = (lowest_in + highest_out) / 2
    return float(middle if middle > highest_out else lowest_in)


def _curve(scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> _Curve:
    distinct, ranks = np.unique(-scores, return_inverse=True)
    found, answers = (np.cumsum(np.bincount(ranks, counted)) for counted in (weights * is_positive, weights))
    is_enough = np.cumsum(np.bincount(ranks)) >= min(_LEAST_POSITIVE_ANSWERS, is_positive.sum())
    return _Curve(distinct, ranks, found, answers, is_enough)
