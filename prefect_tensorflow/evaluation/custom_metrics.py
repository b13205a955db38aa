"""Adds the user's own metrics to a task's."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from prefect_tensorflow.evaluation.metrics import Floats, Metrics, Outcomes
from prefect_tensorflow.plugins import CustomMetric
from prefect_tensorflow.serving.candidates import Card
from prefect_tensorflow.serving.scoring import Outputs


@dataclass
class WithCustomMetrics(Outcomes):
    outcomes: Outcomes
    plugins: list[CustomMetric]
    truth: np.ndarray
    outputs: Outputs

    @classmethod
    def of(
        cls, outcomes: Outcomes, plugins: list[CustomMetric], card: Card, truth: pa.Array, outputs: Outputs
    ) -> Outcomes:
        if not plugins:
            return outcomes
        if card.classes:
            classes, probabilities = np.array(card.classes, object), outputs["probabilities"]
            outputs = outputs | {
                "prediction": classes[probabilities.argmax(axis=1)],
                "classes": np.broadcast_to(classes, probabilities.shape),
            }
        elif card.target and card.target.tokens:
            outputs = {"prediction": np.array([text.decode() for text in outputs["prediction"]], object)}
        return cls(outcomes, plugins, truth.to_numpy(zero_copy_only=False), outputs)

    def metrics(self, weights: Floats) -> Metrics:
        own = {plugin.name: plugin.compute(self.truth, self.outputs, weights) for plugin in self.plugins}
        defined = {
            name: float(value) if value is not None and math.isfinite(value) else None for name, value in own.items()
        }
        return self.outcomes.metrics(weights) | defined

    def losses(self) -> Floats:
        return self.outcomes.losses()

    def take(self, rows: npt.NDArray[Any]) -> Self:
        outputs = {name: values[rows] for name, values in self.outputs.items()}
        return type(self)(self.outcomes.take(rows), self.plugins, self.truth[rows], outputs)
