"""Multilabel classification: each row has any number of a set of labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, listed, quoted
from prefect_tensorflow.objectives.base import AnswerLevel, Columns, Outputs
from prefect_tensorflow.objectives.head import Head, Tensor, precisely, tf
from prefect_tensorflow.objectives.labels import LabelObjective, indices_of
from prefect_tensorflow.objectives.metrics import Directions, Metrics, Results, area_under_roc, ratio, weighted_mean
from prefect_tensorflow.objectives.postprocessing import NO_ROWS_ADVICE, Arrays, HeldOutRows, Postprocessor, Tensors
from prefect_tensorflow.objectives.thresholds import LEAST_POSITIVES, calibrate, choose_thresholds, logits_of
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask, list_lengths
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.schema.spellings import TRUTH_OF, folded
from prefect_tensorflow.schema.statistics import Statistics, StatisticsByPart
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.spec.predictions import Threshold
from prefect_tensorflow.storage.spooling import take_rows

MAX_LABELS = 1000
_SMALLEST_PROBABILITY = 1e-7
"""A 32-bit probability cannot come closer to 1."""
_TOGETHER = "all labels together"


class Multilabel(LabelObjective):
    """The objective of a target that is a set. A prediction has the labels that apply, and each one's probability."""

    revision = 1
    target_type = "set"
    example_gate = "{metric: f1, min: 0.5}"
    own_settings = ("predictions.threshold",)
    guarded_metrics = ("f1_micro", "auc")
    judged_outputs = ("probabilities", "is_predicted")

    @classmethod
    def for_data(cls, target: Column | None, spec: Spec, schema: Schema, training: Statistics) -> Self:
        assert target
        counts = training[target.name].counts
        if not counts or not counts.top:
            raise InvalidDataError(f"target: no training row has a label in {quoted(target.name)}. Add rows that do.")
        return super().for_data(target, spec, schema, training)

    def check_targets(self, spec: Spec, statistics: StatisticsByPart) -> list[str]:
        name, training = quoted(self.target_name), statistics["train"]
        if self._counts(training).rest or len(self.classes) > MAX_LABELS:
            raise InvalidDataError(
                f"target: {name} has over {MAX_LABELS:,} different labels. "
                "If those are several labels each, give their separator in data.fields."
            )
        if all(folded(label) in TRUTH_OF for label in self.classes):
            raise InvalidDataError(
                f"target: {name} holds only {listed(self.classes)}, where multilabel takes the names of the labels "
                "that apply. For a column of flags for each label, list those columns as the target, without the task."
            )
        warnings = self._label_warnings(statistics)
        if empty := training[self.target_name].missing:
            advice = "If they have not been labelled yet, leave them out with data.where."
            warnings.append(f"{empty:,} training rows have nothing in {name}, so no label applies to them. {advice}")
        if (lengths := training[self.target_name].numbers) and lengths.maximum == 1:
            advice = "If some have several, give their separator in data.fields."
            warnings.append(f"No training row has more than one label in {name}. {advice}")
        return warnings

    def head(self, spec: Spec, training: Statistics) -> "SigmoidHead":
        assert self.target
        declared = {field.column: field.separator for field in spec.data.fields}
        return SigmoidHead(self.target, self.classes, declared.get(self.target.name) or "|")

    def postprocessor(self, spec: Spec, training: Statistics) -> Postprocessor:
        return LabelDecisions(self.head(spec, training), spec.calibrates, spec.predictions.threshold)

    def logit_signs(self, settings: Evaluate) -> list[int]:
        return [1] * len(self.classes)

    def rising_answer(self, settings: Evaluate) -> str:
        return f"the probability of each label of {quoted(self.target_name)}"

    def rising_truths(self, truth: pa.Array, settings: Evaluate) -> dict[str, np.ndarray]:
        names = (f"the share of rows in which {quoted(self.target_name)} has {quoted(each)}" for each in self.classes)
        return dict(zip(names, self._indicators(truth).T, strict=True))

    def metrics(self, settings: Evaluate) -> Directions:
        return {"f1": False, "f1_micro": False, "auc": False, "log_loss": True}

    def results(self, columns: Columns, outputs: Outputs, settings: Evaluate) -> "MultilabelResults":
        truth = self._indicators(columns[self.target_name])
        return MultilabelResults(truth, outputs["probabilities"], outputs["is_predicted"])

    def _indicators(self, lists: pa.Array) -> Mask:
        """Which labels each row has, in the shape [rows, labels]."""
        rows, indices = np.repeat(np.arange(len(lists)), list_lengths(lists)), indices_of(lists.flatten(), self.classes)
        truth = np.zeros((len(lists), len(self.classes)), bool)
        truth[rows[indices >= 0], indices[indices >= 0]] = True
        return truth

    def trivial_outputs(self, training: Statistics, outputs: Outputs) -> Outputs:
        counts, shape = self._counts(training), outputs["probabilities"].shape
        shares = np.minimum([counts.top[label] / training.rows for label in self.classes], 1)
        return {"probabilities": np.broadcast_to(shares, shape), "is_predicted": np.broadcast_to(shares >= 0.5, shape)}

    def outputs_for_plugins(self, outputs: Outputs) -> Outputs:
        return outputs | {"classes": np.broadcast_to(np.array(self.classes, object), outputs["probabilities"].shape)}

    def outputs_in(self, predictions: Columns) -> Outputs:
        assert self.target
        answers, own = predictions["prediction"], self.target.separator
        # A prediction has the target's own separator only if the spec named it.
        has_own = own and pc.any(pc.match_substring(answers, own)).as_py()
        predicted = pc.split_pattern(answers, own if has_own else "|")
        probabilities = super().outputs_in(predictions)["probabilities"]
        return {"probabilities": probabilities, "is_predicted": self._indicators(predicted)}

    def answer_level(self, training: Statistics, settings: Evaluate) -> AnswerLevel:
        share = 1 - training.missing_share(self.target_name) if training.rows else None
        meaning = f"the share in which {quoted(self.target_name)} has any label"
        return AnswerLevel("flagged", meaning, lambda answers: np.asarray(answers) != "", share)


class SigmoidHead(Head):
    """A logit for each label, trained with the binary cross-entropy."""

    standard_loss = "binary_cross_entropy"

    def __init__(self, target: Column, labels: list[str], separator: str) -> None:
        self.target, self.labels, self.separator = target.name, labels, separator
        indices = tf.lookup.KeyValueTensorInitializer(labels, tf.range(len(labels)))
        self._indices = tf.lookup.StaticHashTable(indices, -1)

    def targets(self, raw: Mapping[str, Tensor]) -> Tensor:
        indices = self._indices.lookup(raw[self.target])
        places = tf.where(indices >= 0)
        columns = tf.cast(tf.gather_nd(indices, places), tf.int64)
        shape = tf.stack([tf.shape(indices, tf.int64)[0], len(self.labels)])
        counts = tf.scatter_nd(tf.stack([places[:, 0], columns], axis=1), tf.ones_like(columns, tf.float32), shape)
        return tf.ensure_shape(tf.minimum(counts, 1), [None, len(self.labels)])

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return tf.reduce_sum(tf.nn.softplus(logits) - targets * logits, axis=1)

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return self.decided(precisely(tf.sigmoid, logits), 0.5)

    def decided(self, probabilities: Tensor, thresholds: Tensor) -> dict[str, Tensor]:
        """The outputs, in which a label is predicted if its probability reaches its threshold."""
        classes = tf.tile(tf.constant(self.labels)[None], [tf.shape(probabilities)[0], 1])
        is_predicted = probabilities >= thresholds
        predicted = tf.ragged.boolean_mask(classes, is_predicted)
        return {
            "prediction": tf.strings.reduce_join(predicted, axis=1, separator=self.separator),
            "is_predicted": is_predicted,
            "probabilities": probabilities,
            "classes": classes,
        }


@dataclass
class MultilabelResults(Results):
    """A model's probabilities and decisions, and the true labels. Each has the shape [rows, labels]."""

    truth: Mask
    probabilities: np.ndarray
    predicted: Mask

    def metrics(self, weights: Floats) -> Metrics:
        correct, predicted, actual = self.totals(weights)
        occurs = predicted + actual > 0
        areas = [area for label in range(self.truth.shape[1]) if (area := self._auc(label, weights)) is not None]
        return {
            "f1": ratio(np.sum(2 * correct[occurs] / (predicted + actual)[occurs]), occurs.sum()),
            "f1_micro": ratio(2 * correct.sum(), predicted.sum() + actual.sum()),
            "auc": ratio(sum(areas), len(areas)),
            "log_loss": weighted_mean(self.losses(), weights),
        }

    def totals(self, weights: Floats) -> list[np.ndarray]:
        """For each label, the weight of its true positives, of its predictions, and of its true rows."""
        return [np.bincount(labels, weights[rows], self.truth.shape[1]) for rows, labels in self._places]

    def losses(self) -> Floats:
        return self._losses

    def best_guess(self, weights: Floats) -> Self:
        shares, shape = self.totals(weights)[2] / weights.sum(), self.truth.shape
        return type(self)(self.truth, np.broadcast_to(shares, shape), np.broadcast_to(shares >= 0.5, shape))

    def take(self, rows: np.ndarray) -> Self:
        rows = np.arange(len(self.truth))[rows]
        return type(self)(*(take_rows(array, rows) for array in (self.truth, self.probabilities, self.predicted)))

    def _auc(self, label: int, weights: Floats) -> float | None:
        ranks, has_label = self._ranks[label], self.truth[:, label]
        return area_under_roc(np.bincount(ranks, weights * has_label), np.bincount(ranks, weights * ~has_label))

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        """For each label, the rank of every row's probability."""
        return [np.unique(-column, return_inverse=True)[1].astype(np.int32) for column in self.probabilities.T]

    @cached_property
    def _places(self) -> list[tuple[Indices, ...]]:
        """The coordinates of the true positives, of the predictions, and of the true labels."""
        return [np.nonzero(matrix) for matrix in (self.truth & self.predicted, self.predicted, self.truth)]

    @cached_property
    def _losses(self) -> Floats:
        """The mean over the labels of each row's binary cross-entropy."""
        total = np.zeros(len(self.truth))
        for has_label, probability in zip(self.truth.T, self.probabilities.T, strict=True):
            total -= np.log(np.maximum(np.where(has_label, probability, 1 - probability), _SMALLEST_PROBABILITY))
        return total / self.truth.shape[1]


class LabelDecisions(Postprocessor):
    """Gives each label a threshold of its own, and calibrates its probability if the spec asks for that."""

    def __init__(self, head: SigmoidHead, calibrates: bool, requirement: Threshold | None) -> None:
        self._head, self._calibrates, self._requirement = head, calibrates, requirement
        self.notes: list[str] = []

    def fit(self, rows: HeldOutRows) -> None:
        def select(raw: Tensors, outputs: Tensors) -> Tensors:
            truth = self._head.targets(raw) > 0
            return {"scores": _log_odds(outputs), "truth": truth, "is_labelled": tf.ones_like(truth[:, 0])}

        labels = self._head.labels
        sample = rows.read(select, len(labels))
        scales, biases = np.ones(len(labels)), np.zeros(len(labels))
        if sample and self._calibrates:
            for index, (odds, truth) in enumerate(zip(sample["scores"].T, sample["truth"].T, strict=True)):
                logits = np.stack([np.zeros_like(odds), odds], axis=1)
                scales[index], (bias_of_no, bias_of_yes) = calibrate(logits, truth.astype(int), sample["weights"])
                biases[index] = bias_of_yes - bias_of_no
        self._scales, self._biases = (tf.Variable(np.float32(values), trainable=False) for values in (scales, biases))
        thresholds = self._choose_thresholds(sample)
        self._thresholds = tf.Variable(thresholds, trainable=False, dtype=tf.float32)
        self.variables = [self._scales, self._biases, self._thresholds]
        self.thresholds = dict(zip(labels, thresholds, strict=True))

    def __call__(self, raw: Tensors, outputs: Tensors) -> Tensors:
        return self._head.decided(self._probabilities(_log_odds(outputs)), self._thresholds)

    def _probabilities(self, odds: Tensor) -> Tensor:
        return precisely(tf.sigmoid, self._scales * odds + self._biases)

    def _choose_thresholds(self, sample: Arrays | None) -> list[float]:
        requirement, labels = self._requirement, self._head.labels
        if requirement and requirement.value is not None:
            return [requirement.value] * len(labels)
        if sample is None or not sample["truth"].any():
            if requirement:
                raise InvalidSpecError(f"predictions.threshold: no held-out row has a label. {NO_ROWS_ADVICE}")
            self.notes.append("No held-out row has a label, so every label has the threshold 0.5.")
            return [0.5] * len(labels)
        scores, truth, weights = self._probabilities(sample["scores"]).numpy(), sample["truth"], sample["weights"]
        is_common = truth.sum(axis=0) >= LEAST_POSITIVES
        # The names are never shortened, so that no two labels share one.
        names = [quoted(label, len(label)) if is_common[n] else _TOGETHER for n, label in enumerate(labels)]
        rows = {names[n]: (scores[:, n], truth[:, n], weights) for n in np.flatnonzero(is_common)}
        if rare := [labels[n] for n in np.flatnonzero(~is_common)]:
            rows[_TOGETHER] = (scores.ravel(), truth.ravel(), weights.repeat(len(labels)))
            self.notes.append(f"Too few held-out rows have {listed(rare)}, which take the threshold of {_TOGETHER}.")
        chosen = choose_thresholds(requirement or Threshold(maximize="f1"), rows)
        low, high = min(chosen.values()), max(chosen.values())
        summary = f"The labels' thresholds run from {low:.3g} to {high:.3g}, by {len(truth):,} held-out rows."
        self.notes.insert(0, summary)
        return [chosen[name] for name in names]


def _log_odds(outputs: Tensors) -> Tensor:
    # In 32 bits a probability reaches 1, whose odds would be infinite.
    return logits_of(outputs["probabilities"]) - precisely(tf.math.log, 1 - outputs["probabilities"] + 1e-7)
