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
    """A network of your own, under `model`. The features before it and the loss after it are taken care of."""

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
    """A file format of your own, under `data.reader`."""

    @abstractmethod
    def read(self, url: str, file: IO[bytes]) -> Iterable[pa.RecordBatch | pa.Table]:
        """The rows at a URL. `file` is that URL, open with the run's credentials and decompressed."""


class CustomMetric(ABC):
    """A metric of your own, under `evaluate.metrics`. Gates, slices and intervals apply to it as to any other."""

    name: ClassVar[str]
    higher_is_better: ClassVar[bool] = True

    @abstractmethod
    def compute(self, truth: np.ndarray, outputs: dict[str, np.ndarray], weights: np.ndarray) -> float | None:
        """The metric over some test rows, or None if they leave it undefined.

        Args:
            truth: The rows' targets: numbers, or labels as strings. With several targets, it is the first.
            outputs: The model's `prediction`, and in a classification its `probabilities` and `classes`.
            weights: How much each row counts. Intervals are found by varying these.
        """


class TrainingHook(ABC):
    """Watches a training, under `train.hooks`. After a resume it is a new object, and may see a step again."""

    @abstractmethod
    def after_validation(self, step: int, loss: float, validation_loss: float | None) -> bool | None:
        """Return True to end the training here."""


class EvaluationHook(ABC):
    """A check of your own that may reject the candidate, under `evaluate.hooks`."""

    @abstractmethod
    def after_evaluation(self, metrics: dict[str, float | None], model: object) -> str | None:
        """Return a reason to reject the candidate. `model` is what `tf.saved_model.load` gives for it."""
