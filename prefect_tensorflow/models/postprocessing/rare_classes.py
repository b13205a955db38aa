"""The default thresholds of rare classes that a classifier would otherwise all but never answer with."""

from collections.abc import Mapping

import numpy as np

from prefect_tensorflow.models.postprocessing.thresholds import (
    LEAST_POSITIVES,
    OperatingPoint,
    choose,
    threshold_for_share,
)
from prefect_tensorflow.spec.predictions import Threshold

_NEGLECTED_RECALL = 0.05
"""A class is neglected unless the model clearly finds more than this share of its rows."""
_MOST_LOST_ACCURACY = 0.01
"""What all thresholds together may cost among more than two classes, where accuracy is the main metric."""


class RareClassThresholds:
    """Gives each neglected class the threshold with its best F1, on rows whose classes are known.

    `probabilities` has a column for each class, and `answers` and `truth` hold the indices of classes. `shares` has
    the rare classes' shares of the training rows, by index.
    """

    def __init__(
        self,
        shares: Mapping[int, float],
        probabilities: np.ndarray,
        answers: np.ndarray,
        truth: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self._probabilities, self._truth, self._weights = probabilities, truth, weights
        self._default_answers = self._answers = answers
        self._leads = np.zeros(len(truth))
        self.points: dict[int, OperatingPoint] = {}
        """The chosen thresholds, by the index of their class."""
        self.neglected: list[int] = []
        """The classes that stay neglected, because a threshold would do more harm than good."""
        for index in sorted(shares, key=shares.__getitem__, reverse=True):
            self._consider(index, shares[index])

    def _consider(self, index: int, share: float) -> None:
        """Gives the class a threshold if it is neglected, and if the threshold is worth its price."""
        scores, is_positive, weights = self._probabilities[:, index], self._truth == index, self._weights
        is_given, has_many_classes = self._default_answers == index, self._probabilities.shape[1] > 2
        if _is_clearly_found(is_given[is_positive], weights[is_positive]):
            return
        if has_many_classes and not is_positive.any():
            return
        if is_positive.sum() >= LEAST_POSITIVES:
            point = choose(Threshold(maximize="f1"), scores, is_positive, weights, label="")
        else:
            point = OperatingPoint(threshold_for_share(share, scores), precision=np.nan, recall=np.nan)
        # A row that reaches several thresholds goes to the class whose threshold it exceeds by the largest factor.
        leads = np.where(scores >= point.threshold, scores / max(point.threshold, np.finfo(np.float32).tiny), 0)
        answers = np.where(leads > self._leads, index, self._answers)
        if np.array_equal(answers, self._answers):
            return
        if self._is_worthwhile(index, answers, has_many_classes):
            self.points[index], self._answers, self._leads = point, answers, np.maximum(leads, self._leads)
        else:
            self.neglected.append(index)

    def _is_worthwhile(self, index: int, answers: np.ndarray, has_many_classes: bool) -> bool:
        """Whether these answers, which a threshold for this class gives, serve better than the present ones."""
        if not has_many_classes:
            # A model that cannot tell the classes apart has its best F1 when it gives the rare class to every row.
            return self._share(answers == index) <= 0.5
        is_right = answers == self._truth
        lost_accuracy = self._share(self._default_answers == self._truth) - self._share(is_right)
        return bool(is_right[self._truth == index].any()) and lost_accuracy <= _MOST_LOST_ACCURACY

    def _share(self, is_counted: np.ndarray) -> float:
        return float(np.average(is_counted, weights=self._weights))


def _is_clearly_found(is_found: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the recall on a class's rows lies two standard errors above neglect. One hit in four may be luck."""
    if not len(is_found):
        return False
    error = np.sqrt(_NEGLECTED_RECALL * (1 - _NEGLECTED_RECALL) / len(is_found))
    return bool(np.average(is_found, weights=weights) > _NEGLECTED_RECALL + 2 * error)
