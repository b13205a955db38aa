"""What a member of a blend provides, and how it is fitted."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import tensorflow as tf

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.models.folds import FoldedProblem
from prefect_tensorflow.registry.card import TrainingSummary
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.training.cluster import Job
from prefect_tensorflow.training.loop import noting_termination


class MemberFeatures(Protocol):
    """Computes what members predict from, as a `Transform` does. A blend calls it once for all that share it."""

    columns: list[Column]
    resources: list[Any]
    """Its lookup tables and variables, which an export must save."""

    def __call__(self, raw: Raw) -> Any: ...


class Member(Protocol):
    """One kind of model in a blend, for one target: a model for each fold, which has not learned from that fold.

    Both methods take what `features` gives for a batch, use core TensorFlow operations, and return float32 logits of
    shape [batch, len(head.labels)]. For example:

        class Linear:
            def __init__(self, transform, kernels):  # [folds, inputs, logits]
                self.features, self.weights = transform, [tf.Variable(kernels)]

            def logits(self, inputs):
                return inputs["dense"] @ tf.reduce_mean(self.weights[0], axis=0)

            def held_out_logits(self, inputs, folds):
                return tf.einsum("bi,bil->bl", inputs["dense"], tf.gather(self.weights[0], folds))
    """

    weights: list[tf.Variable]
    """What was learned. It is exported, so it must hold nothing of a single row."""

    @property
    def features(self) -> MemberFeatures: ...

    def logits(self, inputs: Any, /) -> tf.Tensor:
        """Returns the mean of all folds' logits. The exported model serves these."""

    def held_out_logits(self, inputs: Any, folds: tf.Tensor, /) -> tf.Tensor:
        """Returns each row's logits by the model that did not learn from its fold. `folds` is int32 [batch]."""


@dataclass
class FittedMembers:
    """The result of a `MemberFitter`. The fields from `training` on are passed on to the blend's `FittedModel`."""

    members: Mapping[str, Sequence[Member]]
    """By name, and then one for each target in the order of `head.parts`."""
    always_kept: Sequence[str] = ()
    """The names of those that are exported however little they weigh."""
    training: TrainingSummary | None = None
    """The first one that a blend's fitters give becomes its own, with the members' shares and losses added."""
    logs: str | None = None
    stored_work: Sequence[str] = ()
    notes: Sequence[str] = ()
    chosen_settings: Mapping[str, Any] = field(default_factory=dict)
    assets: Mapping[str, bytes] = field(default_factory=dict)


@dataclass
class Lane:
    """A thread in which fitters follow each other, perhaps beside another such thread."""

    cores: int
    """How many it may use just now."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Is set when the first lane has failed. That one always goes on, as its checkpoints serve the next attempt."""

    def alarm(self, seconds: float | None) -> Callable[[], bool]:
        """Returns a function that tells whether so many seconds have passed. It raises if the training must stop."""
        deadline = time.monotonic() + (seconds or math.inf)

        def is_late() -> bool:
            with noting_termination() as terminated:
                if terminated.is_set() or self.stop.is_set():
                    raise StepFailedError("Training was told to stop.")
            return time.monotonic() > deadline

        return is_late


class MemberFitter(ABC):
    """Fits the members that `MEMBERS` registers it for. tests/extensions/ridge.py is a whole example."""

    time_share = 0.5
    """Its share of what those before it in its lane have left of `train.max_seconds`. The last takes all."""
    lane: Lane
    """Where `fit` runs."""

    def __init__(self, folded: FoldedProblem, names: list[str]) -> None:
        self.folded, self.problem, self.names = folded, folded.problem, names

    def applies(self) -> bool:
        """Whether the problem has anything for it to learn from. This must run no TensorFlow operation."""
        return True

    def prepare(self) -> None:  # noqa: B027
        """Does what must be done before any member is fitted."""

    @abstractmethod
    def fit(self, seconds: float | None) -> FittedMembers:
        """Fits the members within the time, if that is limited. After an interruption it must end with the same."""

    def assist(self, job: Job) -> None:  # noqa: B027
        """Takes part in the job that `fit` has posted to a cluster, if it posts one."""
