"""From a classifier's probabilities to its answers: calibration, a chosen threshold, and those of rare classes."""

from collections.abc import Mapping

import numpy as np

from prefect_tensorflow.errors import InvalidSpecError, listed, quoted
from prefect_tensorflow.objectives import thresholds
from prefect_tensorflow.objectives.head import Head, Tensor, precisely, tf
from prefect_tensorflow.objectives.postprocessing import NO_ROWS_ADVICE, Arrays, HeldOutRows, Postprocessor, Tensors
from prefect_tensorflow.objectives.thresholds import LEAST_POSITIVES, OperatingPoint, choose_threshold, logits_of
from prefect_tensorflow.spec.predictions import Threshold

_MOST_NOTED_THRESHOLDS = 5
_NEGLECTED_RECALL = 0.05
"""A class is neglected unless the model clearly finds more than this share of its rows."""
_MOST_LOST_ACCURACY = 0.01
"""What all thresholds together may cost among more than two classes, where accuracy is the main metric."""


class ClassDecision(Postprocessor):
    """Calibrates the probabilities, and decides by thresholds or else by the probabilities times the class weights.

    So class weights still favour their classes in the answers, while calibration takes their bias out of the
    probabilities. `requirement` is the spec's threshold for the class with the index `positive`. Without one, the
    classes in `rare_shares` get a threshold if they need it.
    """

    def __init__(
        self, head: Head, calibrates: bool, requirement: Threshold | None, positive: int, rare_shares: dict[int, float]
    ) -> None:
        self._head, self._classes, self._calibrates = head, head.labels, calibrates
        self._requirement, self._positive, self._rare_shares = requirement, positive, rare_shares
        self._class_weights = np.ones(len(self._classes), np.float32)
        self._thresholds: dict[int, float] = {}
        self.notes: list[str] = []

    def fit(self, rows: HeldOutRows) -> None:
        sample = self._read(rows)
        if self._calibrates:
            self._calibrate(sample)
        if self._requirement:
            self._thresholds = {self._positive: self._threshold_for(self._requirement, sample, self._positive)}
        else:
            self._help_rare_classes(sample, rows)
        self.thresholds = {self._classes[index]: threshold for index, threshold in self._thresholds.items()}

    def __call__(self, raw: Tensors, outputs: Tensors) -> Tensors:
        if not self.variables and not self._thresholds:
            return outputs
        if self.variables:
            outputs = self._head.outputs(self._calibrated(logits_of(outputs["probabilities"])))
        return outputs | {"prediction": tf.gather(self._head.labels, self._decisions(outputs["probabilities"]))}

    def _decisions(self, probabilities: Tensor) -> Tensor:
        """The index of each row's class. Of the thresholds that a row reaches, the one it exceeds most decides."""
        if self._requirement:
            decisions = 1 - self._positive
        else:
            decisions = tf.argmax(probabilities * self._class_weights, axis=1, output_type=tf.int32)
        if not self._thresholds:
            return decisions
        indices, limits = list(self._thresholds), np.array(list(self._thresholds.values()), np.float32)
        scores = tf.gather(probabilities, indices, axis=1)
        leading = tf.argmax(scores / np.maximum(limits, np.finfo(np.float32).tiny), axis=1)
        return tf.where(tf.reduce_any(scores >= limits, axis=1), tf.gather(indices, leading), decisions)

    def _read(self, rows: HeldOutRows) -> Arrays | None:
        def select(raw: Tensors, outputs: Tensors) -> dict[str, Tensor]:
            truth = self._head.targets(raw)
            return {"scores": logits_of(outputs["probabilities"]), "truth": truth, "is_labelled": truth >= 0}

        return rows.read(select, len(self._classes))

    def _calibrate(self, sample: Arrays | None) -> None:
        self._class_weights = self._head.target_weights(np.arange(len(self._classes)))
        # Training with weights multiplies each class's odds by its weight.
        scale, biases = 1.0, -np.log(np.where(self._class_weights > 0, self._class_weights, 1))
        if sample:
            scale, fitted = thresholds.calibrate(sample["scores"] + biases, sample["truth"], sample["weights"])
            biases = scale * biases + fitted
            self.notes.append(f"The probabilities are calibrated on {len(sample['truth']):,} held-out rows.")
        self.variables = [tf.Variable(np.float32(values), trainable=False) for values in (scale, biases)]

    def _calibrated(self, logits: Tensor) -> Tensor:
        if not self.variables:
            return logits
        scale, biases = self.variables
        return scale * logits + biases

    def _probabilities(self, sample: Arrays) -> np.ndarray:
        return precisely(tf.nn.softmax, self._calibrated(sample["scores"])).numpy()

    def _threshold_for(self, requirement: Threshold, sample: Arrays | None, index: int) -> float:
        """The threshold that the spec asks for, for the class with this index."""
        if requirement.value is not None:
            return requirement.value
        label = quoted(self._classes[index])
        if sample is None or not (is_positive := sample["truth"] == index).any():
            problem = f"no held-out row has the label {label}, so none can show what a threshold gives"
            raise InvalidSpecError(f"predictions.threshold: {problem}. {NO_ROWS_ADVICE} A value needs no rows.")
        scores = self._probabilities(sample)[:, index]
        point = choose_threshold(requirement, scores, is_positive, sample["weights"], label)
        performance = _performance(point, is_positive.sum(), "held-out")
        self.notes.append(f"The model answers {label} from a probability of {point.threshold:.3g}. {performance}")
        return point.threshold

    def _help_rare_classes(self, sample: Arrays | None, rows: HeldOutRows) -> None:
        """Gives thresholds to the rare classes that the model would all but never answer with, and says so."""
        shares, source = self._rare_shares, "held-out"
        if shares and sample is None:
            source = "training"
            sample = self._read(rows.from_training())
        if not shares or sample is None:
            return
        probabilities = self._probabilities(sample)
        answers = np.argmax(probabilities * self._class_weights, axis=1)
        chosen = RareClassThresholds(shares, probabilities, answers, sample["truth"], sample["weights"])
        self._thresholds = {index: point.threshold for index, point in chosen.points.items()}
        for index, point in list(chosen.points.items())[:_MOST_NOTED_THRESHOLDS]:
            self.notes.append(self._describe_default(index, point, np.sum(sample["truth"] == index), source))
        if others := [self._classes[index] for index in list(chosen.points)[_MOST_NOTED_THRESHOLDS:]]:
            self.notes.append(f"For the same reason, the model has thresholds for {listed(others)}.")
        if chosen.neglected:
            self.notes.append(
                f"The model hardly ever finds {listed(self._classes[index] for index in chosen.neglected)}, and a "
                "threshold would give too many false alarms. More such rows or better features would help."
            )

    def _describe_default(self, index: int, point: OperatingPoint, positives: int, source: str) -> str:
        """The note on a rare class's default threshold, which was chosen on `source` rows."""
        note = (
            f"The rare class {quoted(self._classes[index])} is seldom the likeliest, so the model answers with it "
            f"from a probability of {point.threshold:.3g}"
        )
        if positives >= LEAST_POSITIVES:
            note += f", the threshold with the best F1. {_performance(point, positives, source)}"
        else:
            note += (
                f", and thus as often as it occurs. Too few {source} rows have it ({positives}) to find the best F1."
            )
        return f"{note} To choose another threshold, set predictions.threshold." if len(self._classes) == 2 else note


def _performance(point: OperatingPoint, positives: int, source: str) -> str:
    return (
        f"On {source} rows, of which {positives:,} have that label, its precision is {point.precision:.3f} and its "
        f"recall {point.recall:.3f}."
    )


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
        self._excess = np.zeros(len(truth))  # By which factor each row exceeds the threshold that decides it.
        self.points: dict[int, OperatingPoint] = {}
        """The chosen thresholds, by the index of their class."""
        self.neglected: list[int] = []
        """The classes that stay neglected, because a threshold would do more harm than good."""
        for index in sorted(shares, key=shares.__getitem__, reverse=True):
            self._consider(index, shares[index])

    def _consider(self, index: int, share: float) -> None:
        """Gives the class a threshold if it is neglected, and if that does more good than harm."""
        scores, is_positive, weights = self._probabilities[:, index], self._truth == index, self._weights
        is_answered, has_many_classes = self._default_answers == index, self._probabilities.shape[1] > 2
        if _is_clearly_found(is_answered[is_positive], weights[is_positive]):
            return
        if has_many_classes and not is_positive.any():
            return
        if is_positive.sum() >= LEAST_POSITIVES:
            point = choose_threshold(Threshold(maximize="f1"), scores, is_positive, weights, label="")
        else:
            point = OperatingPoint(thresholds.threshold_for_share(share, scores), precision=np.nan, recall=np.nan)
        # A row that reaches several thresholds goes to the class whose threshold it exceeds by the largest factor.
        excess = np.where(scores >= point.threshold, scores / max(point.threshold, np.finfo(np.float32).tiny), 0)
        answers = np.where(excess > self._excess, index, self._answers)
        if np.array_equal(answers, self._answers):
            return
        if self._is_worthwhile(index, answers, has_many_classes):
            self.points[index], self._answers, self._excess = point, answers, np.maximum(excess, self._excess)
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
