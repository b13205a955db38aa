"""The objective of a classifier, and its head."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.objectives import labels
from prefect_tensorflow.objectives.base import AnswerLevel, Columns, Outputs
from prefect_tensorflow.objectives.charts import Chart, LabelScores, TargetAnswers
from prefect_tensorflow.objectives.classification import rules
from prefect_tensorflow.objectives.classification.charts import charts_of
from prefect_tensorflow.objectives.classification.metrics import ClassificationResults, ManyClassResults
from prefect_tensorflow.objectives.classification.postprocessing import ClassDecision
from prefect_tensorflow.objectives.head import Head, Tensor, precisely, tf
from prefect_tensorflow.objectives.metrics import Directions, RuleResults
from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import TRUTH_OF, folded
from prefect_tensorflow.schema.statistics import Counts, Statistics, StatisticsByPart
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import TOP_METRICS, Evaluate
from prefect_tensorflow.storage.spooling import WIDE

MAX_CLASSES = 10_000
_METRICS = ("accuracy", "log_loss", "auc", "f1")
_METRICS_OF_ONE_LABEL = ("average_precision", "precision", "recall", "f1", *TOP_METRICS)
_METRICS_OF_TWO_CLASSES = ("auc", "accuracy", "log_loss", *_METRICS_OF_ONE_LABEL)


class SoftmaxHead(Head):
    """A logit for each class, trained with cross-entropy."""

    standard_loss = "cross_entropy"

    def __init__(self, target: str, counts: Counts, spec: Spec) -> None:
        self.target, self.labels, self.top_n = target, labels.classes_in(counts), spec.export.top_n
        self.weights = np.array(labels.class_weights(spec, counts), np.float32)
        indices = tf.lookup.KeyValueTensorInitializer(self.labels, tf.range(len(self.labels)))
        self._indices = tf.lookup.StaticHashTable(indices, -1)

    def targets(self, raw: Mapping[str, Tensor]) -> Tensor:
        return self._indices.lookup(raw[self.target])

    def target_weights(self, targets: np.ndarray) -> np.ndarray:
        return np.where(targets >= 0, self.weights[targets], 0)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        # A validation label that training lacks has index -1, and so no loss.
        weighted = tf.one_hot(targets, len(self.labels)) * self.weights
        return -tf.reduce_sum(weighted * tf.nn.log_softmax(logits), axis=1)

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        classes, probabilities = tf.constant(self.labels), precisely(tf.nn.softmax, logits)
        outputs = {
            "prediction": tf.gather(classes, tf.argmax(probabilities, axis=1)),
            "probabilities": probabilities,
            "classes": tf.tile(classes[None], [tf.shape(logits)[0], 1]),
        }
        if self.top_n:
            top, indices = tf.math.top_k(probabilities, min(self.top_n, len(self.labels)))
            outputs |= {"top_classes": tf.gather(classes, indices), "top_probabilities": top}
        return outputs


class Classification(labels.LabelObjective):
    """The objective of a target with one label a row. A prediction has the label and each class's probability."""

    revision = 1
    target_type = "category"
    example_gate = "{metric: accuracy, min: 0.8}"
    guarded_metrics = ("accuracy", "log_loss", "f1")
    judged_outputs = ("probabilities", "prediction")

    def check_targets(self, spec: Spec, statistics: StatisticsByPart) -> list[str]:
        counts = self._counts(statistics["train"])
        are_nearly_unique = spec.task is None and len(counts.top) > max(0.9 * counts.total, 50)
        if counts.rest or len(counts.top) > MAX_CLASSES or are_nearly_unique:
            raise InvalidDataError(
                f"target: {quoted(self.target_name)} has {'over ' if counts.rest else ''}{len(counts.top):,} different "
                f"labels in {counts.total:,} rows. If they are numbers, set task: regression."
            )
        if len(counts.top) < 2:
            advice = "Add rows of another class."
            raise InvalidDataError(f"target: every training row has the label {listed(counts.top)}. {advice}")
        warnings, name = self._label_warnings(statistics), self.target_name
        is_chosen = spec.task or any(field.column == name and field.type for field in spec.data.fields)
        if not is_chosen and (joined := labels.made_of_others(self.classes)):
            key = "give it type: set in data.fields" if len(spec.targets) > 1 else "set task: multilabel"
            warnings.append(
                f"{quoted(name)} has values such as {quoted(joined[0])}, each of which is taken as one class. "
                f"If they are several labels, {key}."
            )
        return warnings

    @property
    def own_settings(self) -> tuple[str, ...]:
        for_two_classes = ("predictions.threshold",) if len(self.classes) == 2 else ()
        return ("train.class_weights", "export.top_n", "evaluate.positive_label", *for_two_classes)

    def head(self, spec: Spec, training: Statistics) -> Head:
        return SoftmaxHead(self.target_name, self._counts(training), spec)

    def postprocessor(self, spec: Spec, training: Statistics) -> ClassDecision | None:
        threshold = spec.predictions.threshold if len(self.classes) == 2 else None
        rare_shares = self._rare_shares(spec, training)
        if not (spec.calibrates or threshold or rare_shares):
            return None
        positive = labels.positive_class(spec.evaluate, self.classes)
        return ClassDecision(self.head(spec, training), spec.calibrates, threshold, positive, rare_shares)

    def logit_signs(self, settings: Evaluate) -> list[int] | None:
        if len(self.classes) != 2:
            return None
        return [-1, 1] if labels.positive_class(settings, self.classes) else [1, -1]

    def has_settled_order(self, settings: Evaluate) -> bool:
        # With several targets, the named label may be another target's.
        is_named = settings.positive_label and labels.find_label(settings.positive_label, self.classes)
        return bool(is_named) or [TRUTH_OF.get(folded(label)) for label in self.classes] == [False, True]

    def rising_answer(self, settings: Evaluate) -> str:
        return f"the probability that {self._positive_case(settings)}"

    def rising_truths(self, truth: pa.Array, settings: Evaluate) -> dict[str, np.ndarray]:
        is_positive = labels.indices_of(truth, self.classes) == labels.positive_class(settings, self.classes)
        return {f"the share of rows in which {self._positive_case(settings)}": is_positive}

    def _positive_case(self, settings: Evaluate) -> str:
        """The clause that the target has its positive label."""
        return f"{quoted(self.target_name)} is {quoted(self.classes[labels.positive_class(settings, self.classes)])}"

    def _rare_shares(self, spec: Spec, training: Statistics) -> dict[int, float]:
        """The share of the training rows that each rare class has, by its index.

        A class is rare if it has under half the rows of the commonest. One to which the spec gives the weight 0 is left
        out, since the model is not meant to answer with it.
        """
        counts = self._counts(training)
        rows, weights = [counts.top[label] for label in self.classes], labels.class_weights(spec, counts)
        limit = max(rows) / 2
        return {index: count / counts.total for index, count in enumerate(rows) if count < limit and weights[index]}

    def metrics(self, settings: Evaluate) -> Directions:
        return {name: name == "log_loss" for name in (_METRICS_OF_TWO_CLASSES if len(self.classes) == 2 else _METRICS)}

    def positive_labels(self, settings: Evaluate) -> dict[str, str]:
        if len(self.classes) != 2:
            return {}
        return dict.fromkeys(_METRICS_OF_ONE_LABEL, self.classes[labels.positive_class(settings, self.classes)])

    def results(self, columns: Columns, outputs: Outputs, settings: Evaluate) -> ClassificationResults:
        truth = labels.indices_of(columns[self.target_name], self.classes)
        positive = labels.positive_class(settings, self.classes)
        kind = ManyClassResults if len(self.classes) > WIDE else ClassificationResults
        return kind(truth, outputs["probabilities"], positive, decisions=self._decisions(outputs))

    def trivial_outputs(self, training: Statistics, outputs: Outputs) -> Outputs:
        counts = self._counts(training)
        shares = np.array([counts.top[label] for label in self.classes]) / counts.total
        commonest = np.array(self.classes[shares.argmax()], object)
        guess = {"probabilities": shares, "prediction": commonest}
        return {name: np.broadcast_to(values, outputs[name].shape) for name, values in guess.items()}

    def obstacle_to_rule(self, rule: Column, statistics: Statistics) -> str | None:
        return rules.obstacle(self, rule, statistics[rule.name])

    def rule_results(self, truth: pa.Array, answers: pa.Array, weights: Floats, settings: Evaluate) -> RuleResults:
        return rules.results(self, truth, answers, weights, labels.positive_class(settings, self.classes))

    def outputs_for_plugins(self, outputs: Outputs) -> Outputs:
        classes, shape = np.array(self.classes, object), outputs["probabilities"].shape
        return outputs | {"prediction": classes[self._decisions(outputs)], "classes": np.broadcast_to(classes, shape)}

    def charts(self, answers: TargetAnswers) -> list[Chart]:
        return charts_of(answers, self.classes)

    def scores_by_label(self, answers: TargetAnswers) -> list[LabelScores]:
        return [] if len(self.classes) == 2 else super().scores_by_label(answers)

    def answer_level(self, training: Statistics, settings: Evaluate) -> AnswerLevel | None:
        """Of two classes the positive one is flagged, and of more all but the commonest in training."""
        counts, target = training[self.target_name].counts, quoted(self.target_name)
        if len(self.classes) == 2:
            flagged = [self.classes[labels.positive_class(settings, self.classes)]]
            meaning = f"the share in which {self._positive_case(settings)}"
        elif counts:
            commonest = max(self.classes, key=counts.count)
            flagged = [label for label in self.classes if label != commonest]
            meaning = f"the share in which {target} is not {quoted(commonest)}"
        else:
            return None
        share = sum(map(counts.count, flagged)) / counts.total if counts else None
        return AnswerLevel("flagged", meaning, lambda answers: labels.indices_of(answers, flagged) >= 0, share)

    def explained_index(self, outputs: Outputs, settings: Evaluate) -> Indices:
        """Of two classes, the positive one, so that a sign means the same in every row."""
        if len(self.classes) == 2:
            return np.full(len(outputs["probabilities"]), labels.positive_class(settings, self.classes))
        return super().explained_index(outputs, settings)

    def _decisions(self, outputs: Outputs) -> np.ndarray:
        """The index of each row's served class."""
        return labels.indices_of(pa.array(outputs["prediction"], pa.binary()), self.classes)
