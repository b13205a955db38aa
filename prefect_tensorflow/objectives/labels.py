"""What the objectives share whose targets are labels: the order of the classes, their weights and their warnings."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import listed
from prefect_tensorflow.objectives.base import Columns, Objective, Outputs
from prefect_tensorflow.objectives.charts import LabelScores, TargetAnswers
from prefect_tensorflow.objectives.metrics import ratio
from prefect_tensorflow.schema import list_rules
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.schema.columns import USUAL_MISSING_MARKS, Column, Schema
from prefect_tensorflow.schema.spellings import TRUTH_OF, folded
from prefect_tensorflow.schema.statistics import Counts, Statistics, StatisticsByPart
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate


class LabelObjective(Objective):
    """An objective whose classes are the labels of the training rows, and whose models give each a probability."""

    explained_output = "probabilities"

    @classmethod
    def for_data(cls, target: Column | None, spec: Spec, schema: Schema, training: Statistics) -> Self:
        return cls(target, classes=classes_in(cls(target)._counts(training)))

    def unseen_labels(self, statistics: Statistics) -> list[str]:
        counts, known = statistics[self.target_name].counts, set(self.classes)
        return [label for label in counts.top if label not in known] if counts else []

    def scores_by_label(self, answers: TargetAnswers) -> list[LabelScores]:
        correct, predicted, actual = answers.results.totals(answers.weights)
        _, _, rows = answers.results.totals(np.ones(len(answers.weights)))
        return [
            LabelScores(label, int(rows[n]), ratio(correct[n], predicted[n]), ratio(correct[n], actual[n]))
            for n, label in enumerate(self.classes)
        ]

    @property
    def prediction_fields(self) -> list[pa.Field]:
        return [*super().prediction_fields, *(pa.field(f"probability_{label}", pa.float32()) for label in self.classes)]

    def prediction_columns(self, outputs: Outputs) -> Outputs:
        names = (f"probability_{label}" for label in self.classes)
        return super().prediction_columns(outputs) | dict(zip(names, outputs["probabilities"].T, strict=True))

    def outputs_in(self, predictions: Columns) -> Outputs:
        probabilities = np.stack([predictions[f"probability_{label}"].to_numpy() for label in self.classes], axis=1)
        return {"probabilities": probabilities, "prediction": np.asarray(predictions["prediction"].cast(pa.binary()))}

    def explained_index(self, outputs: Outputs, settings: Evaluate) -> Indices:
        """Each row's likeliest label."""
        return outputs["probabilities"].argmax(axis=1)

    def _label_warnings(self, statistics: StatisticsByPart) -> list[str]:
        """Warnings about labels that training lacks, and about labels that may not be meant as classes."""
        warnings = []
        if unseen := sorted({*self.unseen_labels(statistics["validation"]), *self.unseen_labels(statistics["test"])}):
            warnings.append(f"No training row has the labels {listed(unseen)}, so the model never predicts them.")
        if alike := labels_spelled_alike(self.classes):
            advice = "If they are one label, map one to the other with labels in data.fields."
            warnings.append(f"The labels {listed(alike)} are taken as different classes. {advice}")
        if marks := [label for label in self.classes if label.lower() in USUAL_MISSING_MARKS]:
            advice = 'If it means "no label", put it in data.missing.'
            warnings.append(f"The label {listed(marks)} is taken as a class. {advice}")
        return warnings

    def _counts(self, statistics: Statistics) -> Counts:
        counts = statistics[self.target_name].counts
        assert counts
        return counts


def classes_in(counts: Counts) -> list[str]:
    """The counted labels, in numeric order if all are numbers, else in alphabetical order."""
    try:
        return sorted(counts.top, key=lambda label: (float(label), label))
    except ValueError:
        return sorted(counts.top)


def find_label(wanted: str, classes: list[str]) -> str | None:
    """The class that a spec's label names, or None. YAML's `true` and `1` also name `True` and `1.0`."""
    if wanted in classes:
        return wanted
    return next((label for label in classes if folded(label) == folded(wanted)), None)


def positive_class(settings: Evaluate, classes: list[str]) -> int:
    """The index of the class that precision, recall and a threshold are about."""
    named = find_label(settings.positive_label, classes) if settings.positive_label else None
    return classes.index(named or classes[-1])


def indices_of(labels: pa.Array, classes: list[str]) -> np.ndarray:
    """Each label's place among the classes, or -1."""
    return pc.index_in(labels, pa.array(classes, labels.type)).fill_null(-1).to_numpy().astype(np.int64)


def labels_spelled_alike(classes: list[str]) -> list[str]:
    """The first few classes that may be spellings of one label, such as 12 and 12.0, or True and 1."""
    are_truths = all(folded(label) in TRUTH_OF for label in classes)
    groups = defaultdict(list)
    for label in classes:
        groups[TRUTH_OF[folded(label)] if are_truths else folded(label)].append(label)
    return next((group for group in groups.values() if len(group) > 1), [])


def made_of_others(labels: Collection[str]) -> list[str]:
    """The labels that may be lists of other labels, such as "a|b" where "a" is a label too."""
    known, pattern = set(labels), list_rules.separator_pattern(None)
    parts = {label: [part.strip() for part in re.split(pattern, label)] for label in labels}
    return [label for label in labels if len(parts[label]) > 1 and not known.isdisjoint(parts[label])]


def class_weights(spec: Spec, counts: Counts) -> list[float]:
    """The weight of each class in the loss, scaled so that the mean over the rows is 1."""
    classes, wanted = classes_in(counts), spec.train.class_weights or {}
    if isinstance(wanted, dict):
        given = {find_label(label, classes): weight for label, weight in wanted.items()}
        weights = [given.get(label, 1.0) for label in classes]
    else:
        weights = [1 / counts.top[label] for label in classes]
    mean = sum(weight * counts.top[label] for weight, label in zip(weights, classes, strict=True)) / counts.total
    return [weight / (mean or 1) for weight in weights]
