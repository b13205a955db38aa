"""What the Keras loop needs of a model family, and the schedule that follows from that and from the spec."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import keras
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.export.fitted_model import OutputTensors
from prefect_tensorflow.features.noise import Noise
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.checkpoints import NamedArrays
from prefect_tensorflow.training.problem import Problem

TrainingBatch = dict[str, Any]
"""Tensors, or nests of them, whose first axis is the rows."""
Axes = dict[str, dict[int, list[str]]]
"""Labels for the positions along the axes of some weights, as in `{"logits/bias": {0: ["no", "yes"]}}`."""

_STEPS_PER_EPOCH = 100
"""The default batch size aims at this many."""
_MIN_VALIDATION_STEPS, _MAX_VALIDATION_STEPS = 25, 2000
_EPOCHS_UNTIL_AN_EARLY_STOP = 12
"""A rough guess."""
_LEARNING_RATES = {"sgd": 0.02, "ftrl": 0.2}
"""Adam's rate comes from the learner. These optimizers need larger steps for the same effect."""


class Trainable(ABC):
    """A network's definition and loss, which is all that its steps and their schedule need."""

    can_compile = True
    """Whether XLA has all operations of `losses` and of its gradients, in a deterministic form if that is asked for."""
    has_fixed_shapes = True
    """Whether all batches have one shape, so that XLA compiles once."""
    learning_rate = 0.001
    """The default for Adam."""
    warmup_steps = 0
    """The steps over which the learning rate rises to its full value."""
    decay_share = 0.0
    """The last part of a limited number of steps, over which the learning rate falls to zero."""
    cools_down = False
    """Whether the rate also falls to zero before a limit on seconds, and in further steps when patience runs out."""
    patience = 5
    smallest_batch, largest_batch = 32, 1024
    """The default batch size grows with the data between these."""

    @abstractmethod
    def build_network(self) -> keras.Model:
        """Returns a new network, which may create its weights on its first call."""

    @abstractmethod
    def losses(self, network: keras.Model, batch: TrainingBatch, noise: Noise | None) -> tf.Tensor:
        """Returns each row's loss, of shape [batch]. `noise` gives all random numbers, and is None in validation."""

    def most_steps(self, steps_per_epoch: int, batch_size: int) -> int:
        """Returns the default limit of a training that stops early."""
        return max(100 * steps_per_epoch, 3000)

    def validation_steps(self, steps_per_epoch: int) -> int:
        """Returns the default number of steps between two validations."""
        return steps_per_epoch * math.ceil(_MIN_VALIDATION_STEPS / steps_per_epoch)

    def suits_xla(self, device_kind: str) -> bool:
        """Whether compiling the whole step is faster on this kind of device."""
        return self.has_fixed_shapes

    def large_tables(self, network: keras.Model) -> list[keras.Variable]:
        """Returns the embedding tables of which a step is to update only the rows that it has looked up."""
        return []


class Learner(Trainable):
    """A network that learns from records, with its outputs and what is fitted first, such as vocabularies.

    It holds no weights. The loop asks it for a network to train, and for another on the CPU to export.
    """

    inputs: list[Column]
    """The columns that the exported model takes, besides the key."""
    resources: list[Any]
    """Tables and variables outside the network, which an export must save."""
    has_lengths = False
    """Whether `prepare` gives each row a "length", by which rows of similar length are batched together."""
    validation_batch = 0
    """The rows that a validation scores at once, if that is more than the batch size."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def prepare(self, raw: Raw) -> TrainingBatch:
        """Returns what `losses` needs of a batch. The result may be cached, so nothing here may be random.

        Ragged tensors reach `losses` padded with zeros.
        """

    @abstractmethod
    def predict(self, network: keras.Model, raw: Raw) -> OutputTensors:
        """Returns the outputs of the exported model's default signature."""

    def signatures(self, network: keras.Model) -> dict[str, Callable[[Raw], OutputTensors]]:
        """Returns further signatures of the exported model, which take the same inputs."""
        return {}

    def assets(self, network: keras.Model) -> dict[str, bytes]:
        """Returns further files of the exported model, by their names in `assets.extra`."""
        return {}

    def chosen_settings(self) -> dict[str, Any]:
        """Returns the values that the family chose for settings outside `train`, nested as in a spec."""
        return {}

    def row_weights(self, raw: Raw) -> TrainingBatch:
        """Returns the batch's `weights`, scaled to a mean of 1, if the spec has a weight column."""
        column = self.problem.schema.weight
        if not column or not (weights := self.problem.data.statistics[column].numbers):
            return {}
        return {"weights": tf.cast(raw[column] / weights.mean, tf.float32)}

    def match(self, earlier: NamedArrays) -> None:
        """Gives `build_network` the sizes of the weights that a warm start begins with, where the spec sets none."""

    def axes(self, network: keras.Model) -> Axes:
        """Returns labels for the positions along the weights' axes, by which a warm start matches them."""
        return {}


@dataclass(frozen=True)
class Schedule:
    """The batch size, length, validation interval and learning rate of one training.

    Its defaults suit a hundred rows as well as ten million.
    """

    rows: int
    batch_size: int
    steps_per_epoch: int
    last_step: int | None
    validation_steps: int
    stops_early: bool
    patience: int
    learning_rate: float
    warmup_steps: int
    decay: range
    """The steps over which the learning rate falls to zero, unless a cool-down brings that forward."""
    decay_share: float
    cools_down: bool

    @classmethod
    def of(cls, settings: Train, rows: int, validates: bool, learner: Trainable) -> Self:
        """Returns the schedule for so many training rows. `validates` says whether there are validation rows."""
        power_of_two = int(2 ** round(math.log2(rows / _STEPS_PER_EPOCH)))
        default_size = min(max(power_of_two, learner.smallest_batch), learner.largest_batch)
        batch_size = min(settings.batch_size or default_size, rows)
        per_epoch = rows // batch_size if settings.input.drop_remainder else math.ceil(rows / batch_size)
        stops_early = settings.stops_early and validates
        limits = [limit for limit in ((settings.epochs or 0) * per_epoch, settings.max_steps) if limit]
        if not limits and settings.epochs is None and not settings.max_seconds:
            limits = [learner.most_steps(per_epoch, batch_size) if stops_early else max(10 * per_epoch, 500)]
        if not (limits or stops_early or settings.max_seconds):
            raise InvalidSpecError("train.epochs: 0 never ends without validation rows. Set train.max_steps.")
        default_interval = min(learner.validation_steps(per_epoch), _MAX_VALIDATION_STEPS)
        default_rate = _LEARNING_RATES.get(settings.optimizer.type, learner.learning_rate)
        return cls(
            rows=rows,
            batch_size=batch_size,
            steps_per_epoch=per_epoch,
            last_step=min(limits, default=None),
            validation_steps=settings.validation.every_steps or default_interval,
            stops_early=stops_early,
            patience=settings.patience or learner.patience,
            learning_rate=settings.optimizer.learning_rate or default_rate,
            warmup_steps=learner.warmup_steps,
            decay=range(round(min(limits) * (1 - learner.decay_share)), min(limits)) if limits else range(0),
            decay_share=learner.decay_share,
            cools_down=learner.cools_down,
        )

    @property
    def likely_steps(self) -> float:
        """About how many steps the training will take."""
        until_stop = _EPOCHS_UNTIL_AN_EARLY_STOP * self.steps_per_epoch if self.stops_early else math.inf
        return min(until_stop, self.last_step or math.inf)

    def as_settings(self) -> dict[str, Any]:
        """Returns the keys of a spec's `train` that give this schedule."""
        return {
            "batch_size": self.batch_size,
            "max_steps": self.last_step,
            "early_stopping": self.stops_early,
            "patience": self.patience,
            "optimizer": {"learning_rate": self.learning_rate},
            "validation": {"every_steps": self.validation_steps},
        }
