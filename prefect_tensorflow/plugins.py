"""Base classes for your own code. A spec names a subclass as `{type: custom, class: module:Name, params: {...}}`.

`params` become the keyword arguments of its constructor. Plug-ins run in child processes, never in the flow's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    import keras
    import numpy as np
    import pyarrow as pa


class CustomModel(ABC):
    """A network of your own, under `model`. The features before it and the loss after it are taken care of.

    Example:
        class Shallow(CustomModel):
            def build(self, features, images, outputs):
                return keras.layers.Dense(outputs)(keras.layers.Dense(32, "relu")(features))
    """

    @abstractmethod
    def build(
        self, features: keras.KerasTensor, images: dict[str, keras.KerasTensor], outputs: int
    ) -> keras.KerasTensor:
        """Applies Keras layers or models, and returns a tensor of shape [batch, outputs] with no activation.

        Args:
            features: Every feature but the images, encoded and embedded, as [batch, width].
            images: The scaled pixels of each image column, as [batch, height, width, channels].
            outputs: The number of classes or labels, or 1 for a regression. With several targets, the sum of those.
        """


class CustomReader(ABC):
    """A file format of your own, under `data.reader`.

    Example:
        class ArrowStream(CustomReader):
            def read(self, url, file):
                yield from pyarrow.ipc.open_stream(file)
    """

    @abstractmethod
    def read(self, url: str, file: IO[bytes]) -> Iterable[pa.RecordBatch | pa.Table]:
        """Yields the rows at a URL. `file` is that URL, opened with the run's credentials and decompressed."""


class CustomMetric(ABC):
    """A metric of your own, under `evaluate.metrics`. Gates, slices and intervals apply to it as to any other.

    Example:
        class Misses(CustomMetric):
            name, higher_is_better = "misses", False

            def compute(self, truth, outputs, weights):
                return np.average(outputs["prediction"] != truth, weights=weights)
    """

    name: ClassVar[str]
    higher_is_better: ClassVar[bool] = True

    @abstractmethod
    def compute(self, truth: np.ndarray, outputs: dict[str, np.ndarray], weights: np.ndarray) -> float | None:
        """Returns the metric over some test rows, or None if they leave it undefined.

        Args:
            truth: The targets as [rows]: numbers, or labels as strings. With several targets, it is the first.
            outputs: `prediction` as [rows], and in a classification `probabilities` as [rows, classes] and `classes`.
                A forecast has a row for each step of each window, with `mean` and `quantiles` as [rows, quantiles].
            weights: How much each row counts, as [rows]. Intervals are found by varying these.
        """


class TrainingHook(ABC):
    """Watches a training, under `train.hooks`. After a resume it is a new object, and may see a step again.

    Example:
        class GoodEnough(TrainingHook):
            def after_validation(self, step, loss, validation_loss):
                return validation_loss is not None and validation_loss < 0.1
    """

    @abstractmethod
    def after_validation(self, step: int, loss: float, validation_loss: float | None) -> bool | None:
        """Returns True to end the training here. `loss` is the mean training loss since the last call."""


class EvaluationHook(ABC):
    """A check of your own that may reject the candidate, under `evaluate.hooks`.

    Example:
        class Balanced(EvaluationHook):
            def after_evaluation(self, metrics, model):
                return "recall is far below precision" if metrics["recall"] < metrics["precision"] / 2 else None
    """

    @abstractmethod
    def after_evaluation(self, metrics: dict[str, float | None], model: object) -> str | None:
        """Returns a reason to reject the candidate, or None. `model` is what `tf.saved_model.load` gives for it."""
