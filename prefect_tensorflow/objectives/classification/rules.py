"""Reads a rule of the user's own as a classifier. Its answers are labels or, for two classes, scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import listed
from prefect_tensorflow.objectives.classification.metrics import ClassificationResults
from prefect_tensorflow.objectives.labels import LabelObjective, indices_of
from prefect_tensorflow.objectives.metrics import RuleResults
from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import TRUTH_OF, folded
from prefect_tensorflow.schema.statistics import ColumnStatistics
from prefect_tensorflow.spec.evaluation import TOP_METRICS


def obstacle(objective: LabelObjective, rule: Column, statistics: ColumnStatistics) -> str | None:
    """Why the column cannot answer for the objective's target, or None if it can. Most values must be labels."""
    has_two_classes = len(objective.classes) == 2
    if rule.type == "number" and has_two_classes:
        return None
    rows_by_value: Mapping[Any, float] = {}
    if rule.type == "number" and statistics.numbers:
        rows_by_value = statistics.numbers.values
    elif rule.type == "category" and statistics.counts:
        rows_by_value = statistics.counts.top
    rows = np.array(list(rows_by_value.values()))
    if len(rows) and 2 * rows[_classes_of(pa.array(list(rows_by_value)), objective) >= 0].sum() > rows.sum():
        return None
    return f"its values are not {'numbers, nor ' if has_two_classes else ''}the labels {listed(objective.classes)}"


def results(
    objective: LabelObjective, targets: pa.Array, answers: pa.Array, weights: Floats, positive: int
) -> RuleResults:
    """The rule's results. An answer that is no label counts as wrong, unless the answers are scores."""
    truth, decisions = indices_of(targets, objective.classes), _classes_of(answers, objective)
    if len(objective.classes) > 2:
        no_ranking = np.broadcast_to(np.float32(0), (len(truth), len(objective.classes)))
        return RuleResults(ClassificationResults(truth, no_ranking, positive, decisions=decisions), ("accuracy", "f1"))

    def ranked_by(scores: np.ndarray) -> ClassificationResults:
        return ClassificationResults(truth, np.stack([scores, scores], axis=1), positive, decisions=decisions)

    if (decisions >= 0).all() or not pa.types.is_floating(answers.type):
        return RuleResults(ranked_by(1.0 * (decisions == positive)), ("auc", "accuracy", "precision", "recall", "f1"))
    scores, metrics = answers.to_numpy(), ("auc", "average_precision", *TOP_METRICS)
    # Any model beats a rule that is read the wrong way round, as the days since a purchase would be for buying.
    if (auc := ranked_by(scores).metrics(weights)["auc"]) is not None and auc < 0.5:
        return RuleResults(ranked_by(-scores), metrics, "lowest values first")
    return RuleResults(ranked_by(scores), metrics)


def _classes_of(answers: pa.Array, objective: LabelObjective) -> Indices:
    """The index of the class that each answer names, in any spelling, or -1."""
    assert objective.target
    by_label = {label: index for index, label in enumerate(objective.classes)}
    by_label |= {old: by_label[new] for old, new in objective.target.labels.items() if new in by_label}
    by_meaning = {_meaning(label): index for label, index in by_label.items()}
    encoded = pc.dictionary_encode(answers)
    texts = encoded.dictionary.cast(pa.string()).to_pylist()
    indices = [by_label.get(text, by_meaning.get(_meaning(text), -1)) for text in texts]
    return np.array(indices, np.int64)[encoded.indices.to_numpy()]


def _meaning(label: str) -> str | bool:
    """What is equal for 12 and 12.0, and for TRUE, yes and 1."""
    return TRUTH_OF.get(folded(label), folded(label))
