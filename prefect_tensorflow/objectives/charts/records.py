"""What an objective is given to draw from, and what it gives to the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from prefect_tensorflow.objectives.metrics.base import Floats, ratio
from prefect_tensorflow.objectives.metrics.multi_target import MultiTargetResults


@dataclass(frozen=True)
class Answers:
    """The answers of one or two models on the rows that the metrics were measured on."""

    by_model: Mapping[str, Any]
    """Each model's `Results` under its name. The model that is judged comes first."""
    weights: Floats
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """For each label that has one, the probability from which the judged model answers with it."""
    has_class_weights: bool = False
    """Whether weights of classes move that model's answers away from the likeliest class."""

    @property
    def results(self) -> Any:
        """The `Results` of the model that is judged."""
        return next(iter(self.by_model.values()))

    def of_target(self, prefix: str) -> Self:
        """The rows that have the target with this prefix, with the answers of the models that predict it."""
        if not isinstance(self.results, MultiTargetResults):
            return self
        parts = {name: results.parts[prefix] for name, results in self.by_model.items() if prefix in results.parts}
        own = {key.removeprefix(prefix): value for key, value in self.thresholds.items() if key.startswith(prefix)}
        weights = self.weights[self.results.parts[prefix].has_target]
        return replace(
            self, by_model={name: part.results for name, part in parts.items()}, weights=weights, thresholds=own
        )


class Chart(NamedTuple):
    """An image as a data URL, with its caption and a note on how to read it and on what it leaves out."""

    caption: str
    image: str
    note: str = ""


class LabelScores(NamedTuple):
    """How well a model's served answers find one label."""

    label: str
    rows: int
    """How many rows have the label."""
    precision: float | None
    recall: float | None


def scores_by_label(
    labels: Sequence[str], rows: np.ndarray, correct: Floats, answered: Floats, actual: Floats
) -> list[LabelScores]:
    """The scores of each label, from the weight of the rows that rightly got it, that got it, and that have it."""
    return [
        LabelScores(
            label, int(rows[index]), ratio(correct[index], answered[index]), ratio(correct[index], actual[index])
        )
        for index, label in enumerate(labels)
    ]
