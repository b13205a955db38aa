"""The interface of a postprocessor, which adjusts a trained model's outputs and is exported as a part of it.

Calibration, thresholds and intervals are postprocessors. `models/postprocessing.py` fits them after any training.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from prefect_tensorflow.objectives.head import Tensor

Tensors = dict[str, Tensor]
"""A batch's raw columns or a model's outputs, by name. Each has the shape [batch, ...]."""
Arrays = dict[str, np.ndarray]
"""Arrays by name, each of shape [rows, ...]."""

NO_ROWS_ADVICE = "Add rows, or raise data.split.validation."


class SpreadModel(Protocol):
    """Learns how large a row's error tends to be, which is called its spread."""

    width: int
    """The number of its `inputs`."""
    variables: Sequence[Any]
    resources: Sequence[Any]

    def inputs(self, raw: Tensors, prediction: Tensor) -> Tensor:
        """What spreads are learned from, of shape [batch, width]. It starts with the standardised `prediction`."""

    def fit(self, inputs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Learns the sizes of the errors, whose mean is 1. Returns each row's out-of-fold spread."""

    def log_spreads(self, inputs: Tensor) -> Tensor:
        """The logarithm of each row's spread, of shape [batch, 1]."""


class HeldOutRows(Protocol):
    """The rows that a postprocessor is fitted on. The model has learned from none of them."""

    def read(self, select: Callable[[Tensors, Tensors], Tensors], width: int) -> Arrays | None:
        """What `select` gives for a sample of the rows, with their `weights` at a mean of 1. None if there is no row.

        `select` is given a batch's raw columns and the model's outputs for this target. It returns about `width`
        numbers for each row, and under `is_labelled` whether the row is to be kept. All that it takes from the outputs
        goes under `scores`, with a column for each class or one for a number, since a refit rearranges those.
        """

    def from_training(self) -> Self:
        """The training rows, as a last resort where none are held out."""

    def spread_model(self) -> SpreadModel:
        """A new model of the spread, on the features that the trained model takes, except the monotone ones."""


class Postprocessor(ABC):
    """Adjusts one target's outputs, in TensorFlow operations. An objective names it in `Objective.postprocessor`.

    Raise `Predictions.revision` when the same rows give other outputs from any postprocessor.

    Example:
        class Debias(Postprocessor):
            def fit(self, rows):
                def select(raw, outputs):
                    price, scores = raw["price"], outputs["prediction"][:, None]
                    return {"price": price, "scores": scores, "is_labelled": tf.math.is_finite(price)}

                sample = rows.read(select, width=2)
                errors = sample["price"] - sample["scores"][:, 0]
                self.variables = [tf.Variable(np.average(errors, weights=sample["weights"]))]

            def __call__(self, raw, outputs):
                return outputs | {"prediction": outputs["prediction"] + self.variables[0]}
    """

    variables: Sequence[Any] = ()
    """What `fit` has learned."""
    resources: Sequence[Any] = ()
    """The lookup tables that it uses."""
    notes: Sequence[str] = ()
    """What the user is told of the fit."""
    thresholds: Mapping[str, float] = {}
    """For each label that has one, the probability from which it is predicted."""

    @abstractmethod
    def fit(self, rows: HeldOutRows) -> None:
        """Learns the adjustment. Raises `InvalidSpecError` if the rows cannot give what the spec asks for."""

    @abstractmethod
    def __call__(self, raw: Tensors, outputs: Tensors) -> Tensors:
        """The outputs that are served in place of the model's."""
