"""The networks of a blend: one for each fold, trained side by side by the Keras loop on the same batches."""

import dataclasses
import functools
import logging
import math
import re
from typing import NamedTuple

import keras
import tensorflow as tf

from prefect_tensorflow.export.fitted_model import OutputTensors
from prefect_tensorflow.features.encoders import ENCODERS
from prefect_tensorflow.features.encoders.base import Encoder, TrainingData
from prefect_tensorflow.features.encoders.monotone import MonotoneEncoder
from prefect_tensorflow.features.encoders.ranks import RankedNumberEncoder
from prefect_tensorflow.features.noise import Noise
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.features.transform import padded
from prefect_tensorflow.models.blend.ensemble import Ensemble
from prefect_tensorflow.models.blend.member import FittedMembers, MemberFitter
from prefect_tensorflow.models.folds import Folds
from prefect_tensorflow.models.networks.base import Supervised
from prefect_tensorflow.objectives.head import precisely
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.features import NumberFeature
from prefect_tensorflow.spec.models import AutoModel, DenseLayers
from prefect_tensorflow.training.checkpoints import NamedArrays
from prefect_tensorflow.training.cluster import Job, Machine
from prefect_tensorflow.training.devices import choose_devices, keep_operations_whole
from prefect_tensorflow.training.fitting import FittedNetwork, NetworkStart, assist_network, fit_network
from prefect_tensorflow.training.learner import Axes, TrainingBatch
from prefect_tensorflow.training.problem import Problem


class _Sizes(NamedTuple):
    """The defaults of the networks at one effort."""

    narrow: int
    wide: int
    """The width of the hidden layers for many rows, many logits or text."""
    rows_seen: int
    """All steps together see at most this many rows, times the square root of the rows in a fold."""
    least_steps: int
    """The limit on steps is never lower."""
    patience: int


_SIZES = {
    "medium": _Sizes(narrow=64, wide=128, rows_seen=6_500, least_steps=1200, patience=8),
    "high": _Sizes(narrow=96, wide=192, rows_seen=15_000, least_steps=3000, patience=24),
}
_MANY_ROWS, _MANY_LOGITS = 15_000, 16
_HIDDEN_LAYERS = 3
_LEAST_EPOCHS = 4
_LEAST_VALIDATION_STEPS = 12
_VALIDATION_BATCH = 1024
_ROWS_FOR_SEVERAL_THREADS = 100_000
"""Counted once for each fold. With fewer, a step is so small that a second thread adds more work than speed."""

log = logging.getLogger(__name__)


def _number_encoder(feature: NumberFeature, column: Column, data: TrainingData) -> Encoder:
    return (MonotoneEncoder if feature.monotone else RankedNumberEncoder)(feature, column, data)


def _has_text(problem: Problem) -> bool:
    return any(feature.type == "text" for feature in problem.plan.features)


def _mean_of_networks(logits: tf.Tensor) -> tf.Tensor:
    return precisely(functools.partial(tf.reduce_mean, axis=0), logits)


class Networks(Supervised):
    """Trains an `Ensemble`. A row teaches all networks but that of its fold, and validates that one alone."""

    learning_rate = 0.005
    decay_share = 0.5
    smallest_batch = 128
    encoders = ENCODERS | {"number": _number_encoder}

    def __init__(self, folds: Folds, problem: Problem) -> None:
        super().__init__(problem)
        self.folds = folds
        self.inputs = list({column.name: column for column in (*self.transform.columns, *folds.columns)}.values())
        self._settings, rows = problem.model_settings(AutoModel), problem.dataset.rows_in("train")
        self._sizes = sizes = _SIZES[self._settings.effort]
        self.patience = sizes.patience
        is_large = rows >= _MANY_ROWS or len(self.head.labels) >= _MANY_LOGITS or _has_text(problem)
        by_size = [sizes.wide if is_large else sizes.narrow] * _HIDDEN_LAYERS
        of_judged = problem.choices.recall("hidden units")
        self._default_units = by_size if of_judged is None else of_judged.tolist()
        if not self.transform.towers:
            self.validation_batch = _VALIDATION_BATCH

    def match(self, earlier: NamedArrays) -> None:
        self._default_units = [
            kernel.shape[2] for path, kernel in earlier.items() if re.fullmatch(r"hidden_\d+/kernel", path)
        ]

    def most_steps(self, steps_per_epoch: int, batch_size: int) -> int:
        if self.transform.towers:
            return super().most_steps(steps_per_epoch, batch_size)
        rows_seen = self._sizes.rows_seen * math.sqrt(steps_per_epoch * batch_size / self.folds.count)
        return max(round(rows_seen / batch_size), self._sizes.least_steps, _LEAST_EPOCHS * steps_per_epoch)

    def validation_steps(self, steps_per_epoch: int) -> int:
        # With folds a validation scores all rows, which is too costly to do twice in an epoch.
        is_cheap = self.folds.count == 1 and not self.transform.towers
        return max(steps_per_epoch // 2 if is_cheap else steps_per_epoch, _LEAST_VALIDATION_STEPS)

    def build_network(self) -> keras.Model:
        units = self._settings.networks.hidden_units or self._default_units
        self.problem.choices.note("hidden units", units)
        layers = DenseLayers(**self._settings.networks.model_dump() | {"hidden_units": units})
        return Ensemble(self.transform, layers, self.folds.count, len(self.head.labels), self.problem.monotone_signs)

    def prepare(self, raw: Raw) -> TrainingBatch:
        return super().prepare(raw) | {"folds": self.folds(raw)}

    def losses(self, network: keras.Model, batch: TrainingBatch, noise: Noise | None) -> tf.Tensor:
        count, logits = self.folds.count, network(batch["inputs"], noise=noise)
        targets = tf.nest.map_structure(lambda values: tf.concat([values] * count, axis=0), batch["targets"])
        flat = self.head.losses(tf.reshape(logits, [-1, logits.shape[2]]), targets)
        is_held_out = tf.one_hot(batch["folds"], count, axis=0)
        is_validation = noise is None
        shares = is_held_out if is_validation or count == 1 else (1 - is_held_out) / (count - 1)
        return tf.reduce_sum(tf.reshape(flat, [count, -1]) * shares, axis=0)

    def predict(self, network: keras.Model, raw: Raw) -> OutputTensors:
        return self.head.outputs(_mean_of_networks(network(padded(self.transform(raw)), noise=None)))

    def axes(self, network: keras.Model) -> Axes:
        inputs, outputs = list(network.input_labels), self.head.labels
        waves = network.waves.weights if network.waves else []
        return {
            **network.embeddings.axes(),
            **{weight.path: {2: list(network.wave_labels)} for weight in waves},
            network.gates.offsets.path: {2: inputs},
            network.hidden[0].kernel.path: {1: inputs},
            network.logits.kernel.path: {2: outputs},
            network.logits.bias.path: {2: outputs},
            **(network.monotone.axes(outputs) if network.monotone else {}),
        }


class _EnsembleLogits:
    """Runs the trained ensemble, once for all targets. Its result has the shape [networks, batch, logits]."""

    def __init__(self, model: FittedNetwork[Networks]) -> None:
        self._network, self._transform = model.network, model.learner.transform
        self.columns, self.resources = self._transform.columns, list(model.resources)

    def __call__(self, raw: Raw) -> tf.Tensor:
        return self._network(padded(self._transform(raw)), noise=None)


@dataclasses.dataclass
class _NetworksMember:
    """One target's part of the ensemble's logits."""

    features: _EnsembleLogits
    weights: list[tf.Variable]
    part: slice

    def logits(self, by_network: tf.Tensor) -> tf.Tensor:
        return _mean_of_networks(by_network[:, :, self.part])

    def held_out_logits(self, by_network: tf.Tensor, folds: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.transpose(by_network[:, :, self.part], [1, 0, 2]), folds, batch_dims=1)


class NetworksFitter(MemberFitter):
    """Trains the networks with the Keras loop, which gives them checkpoints, GPUs, clusters and warm starts."""

    time_share = 0.6

    @functools.cached_property
    def _start(self) -> NetworkStart:
        return NetworkStart.of(self.problem)

    def prepare(self) -> None:
        """Chooses the devices, and gives the other members the head. In a cluster both wait for the job of `fit`."""
        if Machine.here():
            return
        is_small = self.problem.dataset.rows_in("train") * self.folded.folds.count < _ROWS_FOR_SEVERAL_THREADS
        if is_small and not _has_text(self.problem):
            keep_operations_whole()
        choose_devices(self.problem.spec.train)
        # After a warm start the head has the earlier model's scale, which the other members must then learn too.
        self.folded.head = self.problem.objective.head(self.problem.spec, self._start.data.statistics)

    def fit(self, seconds: float | None) -> FittedMembers:
        self.prepare()
        spec = self.problem.spec
        timed = spec.model_copy(update={"train": spec.train.model_copy(update={"max_seconds": seconds})})
        learner = functools.partial(Networks, self.folded.folds)
        model = fit_network(learner, dataclasses.replace(self.problem, spec=timed), self._start)
        if version := model.training.warm_start_version:
            log.info("Only the networks start from version %d. The other members start afresh.", version)
        head = model.learner.head
        if Machine.here():
            self.folded.head = head
        logits = _EnsembleLogits(model)
        return FittedMembers(
            {self.names[0]: [_NetworksMember(logits, model.weights, part.logits) for part in head.parts]},
            always_kept=self.names,  # The next warm start takes their weights from the exported model.
            training=model.training,
            logs=model.logs,
            stored_work=model.stored_work,
            chosen_settings=model.chosen_settings,
            assets=model.assets,
        )

    def assist(self, job: Job) -> None:
        assist_network(functools.partial(Networks, self.folded.folds), self.problem, job)
