"""The heads of a regression, and the rule that chooses among them."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Literal

import numpy as np

from prefect_tensorflow.features.privacy import pooled
from prefect_tensorflow.features.statistics import Numbers
from prefect_tensorflow.objectives.head import Head, Tensor, tf

Loss = Literal["squared_error", "poisson", "tweedie"]

TWEEDIE_POWER = 1.5
"""The variance grows with this power of the mean: halfway between counts and errors that are a share of the value."""
_LONG_TAIL = 5
"""A tail is long if it reaches so many times as far above the median as below it, about as an exponential one does."""
_LARGEST_MEAN_COUNT = 10
"""Above it, counts that have no long tail are nearly symmetric, and the squared error suits them."""
_LARGEST_LOGIT = 30


def fitting_loss(targets: Numbers) -> Loss:
    """The loss that suits targets of this distribution."""
    low, median, high = targets.quantiles([0.01, 0.5, 0.99])
    if targets.minimum < 0 or targets.mean <= 0:
        return "squared_error"
    is_small_count = targets.whole and targets.minimum == 0 and targets.mean <= _LARGEST_MEAN_COUNT
    # Counts of events lean to the right, and vary about as much as they are large. Ratings and other scales do not.
    if is_small_count and high - median > 1.5 * (median - low) and targets.deviation**2 >= 0.8 * targets.mean:
        return "poisson"
    return "tweedie" if high - median > _LONG_TAIL * (median - low) else "squared_error"


class NumberHead(Head):
    """One logit for a number. A row without the number has NaN as its target, and no loss."""

    def target_weights(self, targets: np.ndarray) -> np.ndarray:
        return np.isfinite(targets).astype(np.float64)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        # A NaN would spoil the gradients even in the branch that is not taken.
        is_known = ~tf.math.is_nan(targets)
        return tf.where(is_known, self._known_losses(logits[:, 0], tf.where(is_known, targets, 0)), 0)

    @abstractmethod
    def _known_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss of each row, given its one logit."""


class SquaredErrorHead(NumberHead):
    """The logit is the standardised target, so that one learning rate suits every unit."""

    labels = ["value"]
    standard_loss = "squared_error"

    def __init__(self, target: str, numbers: Numbers, is_never_negative: bool = False) -> None:
        self.target, self.mean, self.scale = target, np.float64(numbers.mean), np.float64(numbers.deviation or 1.0)
        self.is_never_negative = is_never_negative

    def targets(self, raw: Mapping[str, Tensor]) -> Tensor:
        return tf.cast((raw[self.target] - self.mean) / self.scale, tf.float32)

    def _known_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return tf.square(logits - targets)

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        values = tf.cast(logits[:, 0], tf.float64) * self.scale + self.mean
        return {"prediction": at_least_zero(values) if self.is_never_negative else values}


class DevianceHead(NumberHead):
    """The logit is the logarithm of the target's expected value, in units of its overall mean.

    Unlike the squared error of the target's logarithm, a deviance takes zeros, and its predictions add up to the total.
    """

    labels = ["log of value"]

    def __init__(self, target: str, numbers: Numbers, loss: Literal["poisson", "tweedie"]) -> None:
        numbers = pooled(numbers)  # The ceiling would otherwise give the largest target away.
        self.target, self.mean, self.standard_loss = target, np.float64(numbers.mean), loss
        # An exponential would turn a row unlike all others into an absurd number.
        self._ceiling = float(np.log(2 * numbers.maximum / numbers.mean))

    def targets(self, raw: Mapping[str, Tensor]) -> Tensor:
        return tf.cast(at_least_zero(raw[self.target]) / self.mean, tf.float32)

    def _known_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = tf.clip_by_value(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)
        if self.standard_loss == "poisson":
            return 2 * (tf.math.xlogy(targets, targets) - targets * logits - targets + tf.exp(logits))
        root_of_mean = tf.exp(logits / 2)  # The deviance has this short form at a `TWEEDIE_POWER` of 1.5.
        return 4 * tf.square(tf.sqrt(targets) - root_of_mean) / root_of_mean

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        logits = tf.where(logits > self._ceiling, self._ceiling, logits)
        return {"prediction": tf.exp(tf.cast(logits[:, 0], tf.float64)) * self.mean}


def at_least_zero(values: Tensor) -> Tensor:
    """The values with 0 for the negative ones. Unlike `tf.maximum`, it keeps a NaN on every device."""
    return tf.where(values < 0, tf.zeros_like(values), values)
