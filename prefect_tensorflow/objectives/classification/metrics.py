"""The metrics of a classifier."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from prefect_tensorflow.objectives.metrics import Metrics, Results, area_under_roc, ratio, weighted_mean
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.spec.evaluation import TOP_PERCENTS
from prefect_tensorflow.storage.spooling import take_rows

_SMALLEST_PROBABILITY = 1e-15
_BLOCK_VALUES = 8 << 20
_PAIRS_AT_ONCE = 2 << 20


@dataclass
class ClassificationResults(Results):
    """A classifier's probabilities, [rows, classes], and the true classes."""

    truth: Indices
    """Indices of classes; -1 for a label that the model does not know."""
    probabilities: np.ndarray
    positive: int
    """The index of the positive class."""
    decisions: Indices | None = field(default=None, kw_only=True)
    """The index of the class that the model answers with. Without them, it is the likeliest."""
    _ranks: dict[int, np.ndarray] = field(default_factory=dict, init=False)
    """The cache of `by_score`: for each class, the rank of every row's score."""

    def metrics(self, weights: Floats) -> Metrics:
        if self.probabilities.shape[1] != 2:
            return self._metrics(weights, self._mean_auc(weights))
        positives, negatives = self.by_score(self.positive, weights)
        correct, predicted, actual = (total[self.positive] for total in self.totals(weights))
        return {
            "auc": area_under_roc(positives, negatives),
            **self._means(weights),
            "precision": ratio(correct, predicted),
            "recall": ratio(correct, actual),
            "f1": ratio(2 * correct, predicted + actual),
            **_precisions(positives, negatives),
        }

    def _metrics(self, weights: Floats, auc: float | None) -> Metrics:
        """The metrics of more than two classes, given their AUC."""
        correct, predicted, actual = self.totals(weights)
        occurs = predicted + actual > 0
        f1 = float(np.mean(2 * correct[occurs] / (predicted + actual)[occurs]))
        return {**self._means(weights), "auc": auc, "f1": f1}

    def _means(self, weights: Floats) -> Metrics:
        accuracy = weighted_mean(self.predicted == self.truth, weights)
        return {"accuracy": accuracy, "log_loss": weighted_mean(self.losses(), weights)}

    def totals(self, weights: Floats) -> list[np.ndarray]:
        """For each class, the weight of its true positives, of its predictions, and of its true rows."""
        correct = self._by_class(self.truth, weights * (self.predicted == self.truth))
        return [correct, self._by_class(self.predicted, weights), self._by_class(self.truth, weights)]

    def _by_class(self, labels: np.ndarray, weights: Floats) -> np.ndarray:
        """The total weight of the rows with each label. Unknown labels are left out."""
        return np.bincount(labels + 1, weights, self.probabilities.shape[1] + 1)[1:]

    def losses(self) -> Floats:
        return self._losses

    def deciding_rows(self) -> dict[str, Mask]:
        is_rarer = self.truth + 1 != np.bincount(self.truth + 1).argmax()
        names = ("auc", "log_loss", "average_precision", "precision", "recall", "f1")
        deciding = dict.fromkeys(names, is_rarer) if is_rarer.any() else {}
        for percent in TOP_PERCENTS if self.probabilities.shape[1] == 2 else ():
            scores = self.probabilities[:, self.positive]
            is_top = scores >= np.quantile(scores, 1 - percent / 100)
            fewer = min(is_top, is_rarer, key=np.count_nonzero)
            deciding |= {f"precision_top_{percent}": fewer, f"lift_top_{percent}": fewer}
        return deciding

    def positive_rows(self) -> tuple[Mask, Mask] | None:
        if self.probabilities.shape[1] != 2:
            return None
        return self.truth == self.positive, self.predicted == self.positive

    def best_guess(self, weights: Floats) -> Self:
        totals = self._by_class(self.truth, weights)
        shares = np.broadcast_to(totals / (totals.sum() or 1), (len(self.truth), len(totals)))
        return type(self)(self.truth, shares, self.positive, decisions=np.full(len(self.truth), totals.argmax()))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.truth[rows], self.probabilities[rows], self.positive, decisions=self.predicted[rows])

    @cached_property
    def predicted(self) -> Indices:
        return self.probabilities.argmax(axis=1) if self.decisions is None else self.decisions

    def probability_of(self, labels: np.ndarray) -> np.ndarray:
        """The probability that each row gives to its entry of `labels`."""
        return self.probabilities[np.arange(len(labels)), labels]

    def by_score(self, label: int, weights: Floats) -> tuple[Floats, Floats]:
        """For each distinct score of a class, highest first: the weight of that class's rows, and of the others."""
        if label not in self._ranks:
            self._ranks[label] = np.unique(-self.probabilities[:, label], return_inverse=True)[1]
        ranks, is_label = self._ranks[label], self.truth == label
        return np.bincount(ranks, weights * is_label), np.bincount(ranks, weights * ~is_label)  # type: ignore[return-value]

    @cached_property
    def _losses(self) -> Floats:
        given = self.probability_of(self.truth).astype(np.float64) * (self.truth >= 0)
        return -np.log(np.maximum(given, _SMALLEST_PROBABILITY))

    def _mean_auc(self, weights: Floats) -> float | None:
        """The mean AUC of the classes that have one."""
        areas = [area_under_roc(*self.by_score(label, weights)) for label in self._labels]
        defined = [area for area in areas if area is not None]
        return ratio(sum(defined), len(defined))

    @cached_property
    def _labels(self) -> list[int]:
        """The model's classes that some row has."""
        return np.unique(self.truth[self.truth >= 0]).tolist()


def _precisions(positives: Floats, negatives: Floats) -> Metrics:
    """The average precision, and the precision and the lift in each top share of the rows' weight.

    It takes the weights of the positive and the negative rows at each distinct score, highest first. The rows that
    tie at the end of a share each count in part, which gives the mean over all their orders.
    """
    found, flagged = np.append(0, np.cumsum(positives)), np.append(0, np.cumsum(positives + negatives))
    metrics = {"average_precision": ratio(positives @ (found / np.maximum(flagged, 1e-300))[1:], found[-1])}
    for percent in TOP_PERCENTS:
        top = flagged[-1] * percent / 100
        precision = min(float(np.interp(top, flagged, found) / top), 1.0)
        metrics[f"precision_top_{percent}"] = precision
        metrics[f"lift_top_{percent}"] = ratio(precision * flagged[-1], found[-1])
    return metrics


@dataclass
class ManyClassResults(ClassificationResults):
    """Gives the same metrics as `ClassificationResults`, but never copies or ranks all the probabilities.

    A class's AUC is the share of pairs, of one of its rows and another row, in which its own row gives the class the
    higher probability. A tie counts half.
    """

    rows: Indices | None = None
    """The rows of `probabilities` that `truth` is about, or None for all."""

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, truth=self.truth[rows], rows=self._rows[rows], decisions=self.predicted[rows])

    def probability_of(self, labels: np.ndarray) -> np.ndarray:
        return np.concatenate([block[np.arange(len(block)), labels[part]] for part, block in self._blocks()])

    def resampled_metrics(self, resamples: Floats) -> list[Metrics]:
        """Compares every pair of rows once for all resamples, which suits the few thousand rows of a bootstrap."""
        beaten = np.zeros_like(resamples)  # For each row, the weight of the rows that it wins against.
        for part, block in self._blocks(_PAIRS_AT_ONCE // len(self.truth)):
            rivals = block.take(self.truth, axis=1)
            # A win counts as two halves, and a tie as one.
            halves = (self._own > rivals).astype(np.uint8) + (self._own >= rivals)
            halves *= self.truth[part, None] != self.truth
            beaten += resamples[:, part] @ halves.astype(np.float64) / 2
        return [
            self._metrics(weights, self._mean_share(self._by_class(self.truth, weights * of_rows), weights))
            for weights, of_rows in zip(resamples, beaten, strict=True)
        ]

    def _mean_auc(self, weights: Floats) -> float | None:
        """Counts each class's wins by searching every probability among the sorted ones of the class's own rows."""
        order = np.lexsort((self._own, self.truth))
        starts = np.searchsorted(self.truth[order], np.arange(self.probabilities.shape[1] + 1))
        of_class = {}
        for label in self._labels:
            members = order[starts[label] : starts[label + 1]]
            # The class's probabilities in rising order, and the weight of its rows from each of those on.
            of_class[label] = self._own[members], np.append(np.cumsum(weights[members][::-1])[::-1], 0)
        won = np.zeros(self.probabilities.shape[1])
        for part, block in self._blocks():
            truth, row_weights, by_label = self.truth[part], weights[part], np.ascontiguousarray(block.T)
            by_label[truth[truth >= 0], np.flatnonzero(truth >= 0)] = np.inf  # No row wins against its own class.
            for label, (own, weight_from) in of_class.items():
                at_least, above = own.searchsorted(by_label[label], "left"), own.searchsorted(by_label[label], "right")
                won[label] += (weight_from[at_least] + weight_from[above]) @ row_weights / 2
        return self._mean_share(won, weights)

    def _mean_share(self, won: Floats, weights: Floats) -> float | None:
        """The mean AUC of the classes that have one, given the weight of the pairs that each class wins."""
        totals = np.bincount(self.truth + 1, weights, self.probabilities.shape[1] + 1)  # The unknown labels first.
        pairs = (totals * (totals.sum() - totals))[1:]
        return ratio(np.sum(won[pairs > 0] / pairs[pairs > 0]), np.count_nonzero(pairs > 0))

    def _blocks(self, most_rows: int = _BLOCK_VALUES) -> Iterator[tuple[slice, np.ndarray]]:
        """Consecutive ranges of the rows, each with a copy of its probabilities."""
        step = max(min(_BLOCK_VALUES // self.probabilities.shape[1], most_rows), 1)
        for start in range(0, max(len(self.truth), 1), step):
            part = slice(start, start + step)
            yield part, take_rows(self.probabilities, self._rows[part])

    @cached_property
    def _rows(self) -> Indices:
        return np.arange(len(self.truth)) if self.rows is None else self.rows

    @cached_property
    def _own(self) -> np.ndarray:
        """The probability that each row gives to its true class."""
        return self.probability_of(self.truth)
