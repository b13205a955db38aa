"""The interface between an objective and the last layer of a model."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

Tensor = Any
StandardLoss = Literal["cross_entropy", "binary_cross_entropy", "squared_error", "poisson", "tweedie"]


class _TensorFlow:
    """TensorFlow, imported on first use. The flow's process loads objectives too, and never calls their heads."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("tensorflow"), name)


tf: Any = _TensorFlow()


def precisely(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """A function such as `tf.exp` of 32-bit values, computed in 64 bits and rounded back.

    TensorFlow's approximations differ in the last bit by a row's place in its batch, and are not monotone in that
    bit. The rounding hides both.
    """
    return tf.cast(function(tf.cast(values, tf.float64)), tf.float32)


def at_least_zero(values: Tensor) -> Tensor:
    """The values with 0 for the negative ones. Unlike `tf.maximum`, it keeps a NaN on every device."""
    return tf.where(values < 0, tf.zeros_like(values), values)


class Head(ABC):
    """Turns a model's logits, of shape [batch, len(labels)], into losses and into the exported outputs.

    Example:
        class AbsoluteErrorHead(Head):
            labels = ["median"]

            def __init__(self, target):
                self.target = target

            def targets(self, raw):
                return tf.cast(raw[self.target], tf.float32)

            def losses(self, logits, targets):
                return tf.abs(logits[:, 0] - targets)

            def outputs(self, logits):
                return {"prediction": tf.cast(logits[:, 0], tf.float64)}
    """

    labels: list[str]
    """What each logit stands for."""
    standard_loss: StandardLoss | None = None
    """The name of `losses`, if it is one that a library without TensorFlow's gradients can minimise."""

    @property
    def parts(self) -> list["HeadPart"]:
        """The head of each target."""
        return [HeadPart("", self, slice(None))]

    def target_weights(self, targets: np.ndarray) -> np.ndarray:
        """The weight that `losses` gives each row because of its target."""
        return np.ones(len(targets))

    @abstractmethod
    def targets(self, raw: Mapping[str, Tensor]) -> Tensor:
        """A batch's targets, in the form that `losses` takes."""

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss of each row, of shape [batch]."""

    @abstractmethod
    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        """The outputs of the exported model, each of shape [batch, ...]. One is named `prediction`."""


class HeadPart(NamedTuple):
    """One target's head, and the columns of the model's logits that belong to it."""

    prefix: str
    """What the names of its outputs start with."""
    head: Head
    logits: slice
