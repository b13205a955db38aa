"""What an encoder is fitted on, and the kinds of input that it can give a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from prefect_tensorflow.features.schema import Column
from prefect_tensorflow.features.statistics import Statistics
from prefect_tensorflow.spec.features import ImageFeature


@dataclass(frozen=True)
class TrainingData:
    """All that may be fitted on. It holds no validation or test row."""

    statistics: Statistics
    scan: Callable[[Column], tf.data.Dataset]
    """Batches of a column's raw values."""


@dataclass(frozen=True)
class Dense:
    """Floats of shape [batch, labels]."""

    labels: list[str]
    """What each position means, by which a warm start finds its weights."""


@dataclass(frozen=True)
class Ids:
    """One id a row, to be embedded."""

    labels: list[str]
    dimension: int


@dataclass(frozen=True)
class Bag:
    """Ragged ids and a weight for each, whose embeddings are summed."""

    labels: list[str]
    dimension: int


@dataclass(frozen=True)
class Pixels:
    """An image as uint8, which takes a quarter of the memory until it is scaled."""

    shape: tuple[int, int, int]
    feature: ImageFeature


Part = Dense | Ids | Bag | Pixels


class Encoder(ABC):
    """Turns one raw column into network inputs, in TensorFlow operations that training and serving both run."""

    def __init__(self, feature: Any, column: Column, data: TrainingData) -> None:
        self.column = column
        self.parts: list[Part] = []
        self.resources: list[Any] = []
        """Tables and variables, which an export must save."""

    @abstractmethod
    def __call__(self, raw: tf.Tensor) -> list[Any]:
        """A value for each of `parts`."""
