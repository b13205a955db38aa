"""The interface of an encoder: what it is fitted on, and the parts that it can give a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.storage.workspace import Workspace


@dataclass(frozen=True)
class FrozenNetwork:
    """A pretrained network that is not trained, so that it always gives a value the same vector."""

    identity: Mapping[str, Any]
    """All that its vectors depend on."""
    encode: Callable[[tf.Tensor], tf.Tensor]
    """From a batch of cleaned values to their vectors."""
    width: int
    chunk_size: int
    """How many values are encoded and stored together."""
    clean: Callable[[tf.Tensor], tf.Tensor] = tf.identity


class Encodings:
    """Gives the vectors of frozen networks. This class computes them each time, and a subclass stores them."""

    def of(self, frozen: FrozenNetwork, column: Column) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns the function from the column's raw values to their vectors, of shape [batch, width]."""
        return lambda raw: frozen.encode(frozen.clean(raw))

    def close(self) -> list[str]:
        """Makes all functions compute their vectors from now on, as an export needs. Returns the entries used."""
        return []


@dataclass(frozen=True)
class TrainingData:
    """What an encoder is fitted on: the training rows, and never a validation or test row."""

    statistics: Statistics
    """Rare numbers are pooled. The counts name every value, so a model may keep them only through a `Vocabulary`."""
    scan: Callable[[Column], tf.data.Dataset]
    """Returns batches of a column's raw values."""
    workspace: Workspace | None = None
    """Gives access to the files of pretrained models."""
    encodings: Encodings = field(default_factory=Encodings)


@dataclass(frozen=True)
class Dense:
    """A part of floats, of shape [batch, len(labels)], which a network takes as they are."""

    labels: list[str]
    """What each position means, by which a warm start finds its weights."""


@dataclass(frozen=True)
class Rising(Dense):
    """A part of floats that never fall when a monotone number rises. A network must keep them from its other layers."""


@dataclass(frozen=True)
class Ids:
    """A part of ids to embed, of shape [batch]. `labels` says what each id stands for."""

    labels: list[str]
    dimension: int


@dataclass(frozen=True)
class Bag:
    """A part that is a pair of ragged [batch, None] tensors, ids and weights. Their weighted embeddings are summed."""

    labels: list[str]
    dimension: int


class TowerLayer(keras.layers.Layer):
    """The layer of a `Tower`. It is called with the part's value and `noise`, and gives [batch, width]."""

    width: int

    @property
    def labels(self) -> list[str]:
        """What each output means, by which a warm start finds the weights that follow it."""
        return [f"{self.name} {self.width} {n}" for n in range(self.width)]


@dataclass(frozen=True)
class Tower:
    """A part that needs a network of its own, such as an image. The encoder brings that network as a layer."""

    kind: str
    """A word for the value, after which the input and its layer are named."""
    build_layer: Callable[[str], TowerLayer]
    """Makes a new layer of the given name."""


Part = Dense | Ids | Bag | Tower


class Encoder(ABC):
    """Turns raw columns into network inputs, in TensorFlow operations that training and serving both run.

    The constructor fits it and declares its `parts`. For example:

        class LogEncoder(Encoder):
            def __init__(self, feature, column, data):
                super().__init__(feature, column, data)
                self.parts = [Dense(["missing", "log"])]

            def __call__(self, raw):  # [batch] -> [[batch, 2]]
                values = tf.cast(clean_numbers(raw, self.column), tf.float32)
                missing = tf.math.is_nan(values)
                logs = tf.where(missing, 0.0, tf.math.log1p(tf.abs(values)))
                return [tf.stack([tf.cast(missing, tf.float32), logs], axis=1)]

    A `GroupedEncoder` also shares its operations with the other columns of its kind.
    """

    def __init__(self, feature: Any, column: Column, data: TrainingData) -> None:
        self.feature, self.column = feature, column
        self.columns = [column]
        """The columns that it is called with, and that the exported model therefore takes."""
        self.parts: list[Part] = []
        self.resources: list[Any] = []
        """Tables and variables, which an export must save."""

    @abstractmethod
    def __call__(self, *raw: Any, **_: Any) -> list[Any]:
        """Returns a value for each of `parts`, from a batch of each of `columns`.

        The signature is open so that a subclass may name just the columns that it takes.
        """


MakeEncoder = Callable[[Any, Column, TrainingData], Encoder]
"""An encoder's class, perhaps with further arguments bound."""
