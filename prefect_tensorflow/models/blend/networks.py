"""The networks of a blend: one for each fold, trained side by side by the Keras loop on the same batches."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from prefect_tensorflow.export.fitted_model import OutputTensors
from prefect_tensorflow.features.encoders import ENCODERS
from prefect_tensorflow.features.encoders.base import Dense, Encoder, TrainingData
from prefect_tensorflow.features.encoders.groups import Group
from prefect_tensorflow.features.encoders.monotone import MonotoneEncoder
from prefect_tensorflow.features.encoders.number import NumberEncoder, NumberGroup
from prefect_tensorflow.features.encoders.vocabulary import places_among
from prefect_tensorflow.features.noise import Noise, dropout
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.features.transform import NetworkInputs, Transform, padded
from prefect_tensorflow.models.blend.member import FittedMembers, MemberFitter
from prefect_tensorflow.models.folds import Folds
from prefect_tensorflow.models.networks.base import FeatureNetwork, Supervised, labels_of
from prefect_tensorflow.models.networks.monotone import MonotoneTerms, Signs
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.features import NumberFeature
from prefect_tensorflow.spec.models import AutoModel, DenseLayers
from prefect_tensorflow.training.cluster import Job, Machine
from prefect_tensorflow.training.devices import choose_devices
from prefect_tensorflow.training.fitting import FittedNetwork, NetworkStart, assist_network, fit_network
from prefect_tensorflow.training.learner import Axes, TrainingBatch
from prefect_tensorflow.training.problem import Problem

_WAVES_OF_ALL_NUMBERS = 128
_MOST_WAVES_OF_A_NUMBER = 16
_KNOTS = 33
"""A rank is interpolated between so many quantiles."""
_RANGE_OF_RANKS = 3.0
_ROWS_FOR_EXACT_VALUES = 10_000
"""With fewer, an embedding of each exact value would mostly learn noise."""
_SOFT_LIMIT = 3.0
"""Dense inputs approach this and never pass it, so that an outlier cannot throw a network off."""
_FREQUENCY_DEVIATION = 0.3
"""In cycles for each third of the rows. The waves start slow, and training speeds up those that a number needs."""
_GATE_SPEED = 5.0
"""How much faster than other weights the gates learn, so that useless inputs fade before they are memorised."""

log = logging.getLogger(__name__)


class _RobustNumberEncoder(NumberEncoder):
    """With `encoding: auto`, gives a number's distance from the median in interquartile ranges, and its rank.

    The rank spreads out the small values of a long-tailed column, which any scale would leave in a heap.
    """

    def __init__(self, feature: NumberFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        self.is_auto = feature.encoding == "auto"
        if self.is_auto:
            self.edges, self.exact = np.zeros(0), None
            low, self.shift, high = self.numbers.quantiles([0.25, 0.5, 0.75])
            # Where most values are alike, the quartiles say little about the others.
            self.scale = np.maximum(high - low, self.scale / 2)
            self.parts = [Dense([*self.flags, "value", "rank"])]
            points = self.numbers.quantiles(np.linspace(0, 1, _KNOTS))
            self.knots, first = np.unique(np.float32((points - self.shift) / self.scale), return_index=True)
            # Rows with equal values share the middle one of their ranks.
            below = self.numbers.share_up_to(np.nextafter(points[first], -np.inf))
            up_to = self.numbers.share_up_to(points[first])
            self.ranks = (((below + up_to) / 2 - 0.5) * _RANGE_OF_RANKS).astype(np.float32)
            if self.numbers.count >= _ROWS_FOR_EXACT_VALUES:
                self.embed_exact_values()

    @property
    def kind(self) -> Hashable:
        return super().kind, self.is_auto

    @classmethod
    def group(cls, encoders: Sequence[Any]) -> Group:
        return _RankedNumbers(encoders) if encoders[0].is_auto else NumberGroup(encoders)


class _RankedNumbers(NumberGroup):
    encoders: Sequence[_RobustNumberEncoder]

    def from_scaled(self, scaled: tf.Tensor) -> list[tf.Tensor]:
        """Returns the values and their ranks, which are interpolated linearly between the knots."""

        def table(rows: Iterable[np.ndarray], filler: float) -> np.ndarray:
            return np.array([np.pad(row, (0, _KNOTS - len(row)), constant_values=filler) for row in rows], np.float32)

        knots, ranks = table((e.knots for e in self.encoders), np.inf), table((e.ranks for e in self.encoders), 0)
        widths = table((np.diff(e.knots) for e in self.encoders), 1)
        rises = table((np.diff(e.ranks) for e in self.encoders), 0)
        places = places_among(knots, tf.maximum(scaled, knots[:, 0]), "right") - 1
        knot, rank, width, rise = (tf.gather(values.ravel(), places) for values in (knots, ranks, widths, rises))
        return [scaled, rank + rise * tf.clip_by_value((scaled - knot) / width, 0, 1)]


def _number_encoder(feature: NumberFeature, column: Column, data: TrainingData) -> Encoder:
    return (MonotoneEncoder if feature.monotone else _RobustNumberEncoder)(feature, column, data)


def _activation_named(name: str) -> Callable[[tf.Tensor], tf.Tensor]:
    # TensorFlow's own silu has a custom gradient, of which every loading of the model would warn.
    return (lambda values: values * tf.sigmoid(values)) if name == "silu" else keras.activations.get(name)


class SideBySideDense(keras.layers.Layer):
    """A dense layer for each network, computed as one batched product. Its values are [networks, batch, width]."""

    def __init__(self, networks: int, inputs: int, units: int, name: str) -> None:
        super().__init__(name=name)
        start = keras.initializers.RandomNormal(stddev=inputs**-0.5)
        self.kernel = self.add_weight(shape=(networks, inputs, units), initializer=start, name="kernel")
        self.bias = self.add_weight(shape=(networks, 1, units), initializer="zeros", name="bias")
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return tf.matmul(values, self.kernel) + self.bias


class Waves(keras.layers.Layer):
    """A periodic embedding: cosines of each number, with learned frequencies and phases."""

    def __init__(self, networks: int, numbers: int, each: int) -> None:
        super().__init__(name="waves")
        self.each, shape = each, (networks, 1, numbers * each)
        frequencies = keras.initializers.RandomNormal(stddev=_FREQUENCY_DEVIATION)
        self.frequencies = self.add_weight(shape=shape, initializer=frequencies, name="frequencies")
        self.phases = self.add_weight(shape=shape, initializer=keras.initializers.RandomUniform(0, 1), name="phases")
        self.built = True

    def call(self, numbers: tf.Tensor) -> tf.Tensor:
        """Returns [networks, batch, numbers * each] for numbers of shape [batch, numbers]."""
        return tf.cos(2 * math.pi * (tf.repeat(numbers, self.each, axis=1) * self.frequencies + self.phases))


class FeatureGates(keras.layers.Layer):
    """A learned factor for each input."""

    def __init__(self, networks: int, inputs: int) -> None:
        super().__init__(name="gates")
        self.offsets = self.add_weight(shape=(networks, 1, inputs), initializer="zeros", name="offsets")
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return values * (1 + _GATE_SPEED * self.offsets)


class Ensemble(FeatureNetwork):
    """Networks that share no weight, with logits of shape [networks, batch, outputs]."""

    def __init__(self, transform: Transform, settings: DenseLayers, count: int, outputs: int, signs: Signs) -> None:
        super().__init__("ensemble", transform, copies=count)
        self.count, self.rate, self.activation = count, settings.dropout, _activation_named(settings.activation)
        dense = labels_of(transform.layout, "dense")
        own_labels = (label for _, part in transform.layout.get("dense", []) for label in getattr(part, "labels", ()))
        self.numbers = tuple(position for position, label in enumerate(own_labels) if label == "rank")
        each = min(math.ceil(_WAVES_OF_ALL_NUMBERS / max(len(self.numbers), 1)), _MOST_WAVES_OF_A_NUMBER)
        self.waves = Waves(count, len(self.numbers), each) if self.numbers else None
        self.wave_labels = [f"{dense[position]} wave {n}" for position in self.numbers for n in range(each)]
        self.input_labels = [*dense, *self.embeddings.output_labels(), *self.wave_labels, *self.tower_labels()]
        self.gates = FeatureGates(count, len(self.input_labels))
        widths = [len(self.input_labels), *settings.hidden_units]
        self.hidden = [SideBySideDense(count, widths[n], units, f"hidden_{n}") for n, units in enumerate(widths[1:])]
        self.logits = SideBySideDense(count, widths[-1], outputs, "logits")
        self.monotone = MonotoneTerms(transform, signs, widths[-1], count) if signs else None

    def call(self, inputs: NetworkInputs, noise: Noise | None) -> tf.Tensor:
        parts = [self._by_network(vectors) for vectors in self.embeddings(inputs)]
        if "dense" in inputs:
            dense = tf.cast(inputs["dense"], self.variable_dtype)
            dense = tf.cast(dense * tf.math.rsqrt(1 + tf.square(dense / _SOFT_LIMIT)), self.compute_dtype)
            parts.insert(0, tf.tile(dense[None], [self.count, 1, 1]))
            if self.waves:
                parts.append(self.waves(tf.gather(dense, self.numbers, axis=1)))
        # A tower would be shared by all folds, so a blend that has one has a single network.
        parts += [output[None] for output in self.tower_outputs(inputs, noise)]
        values = self.gates(tf.concat(parts, axis=2))
        for layer in self.hidden:
            values = self.activation(layer(values))
            # One mask serves all networks, since drawing it is a large part of a step.
            values *= dropout(tf.ones_like(values[0]), self.rate, noise)
        logits = self.logits(values)
        return tf.cast(logits + self.monotone(inputs, values) if self.monotone else logits, tf.float32)

    def _by_network(self, vectors: tf.Tensor) -> tf.Tensor:
        """Returns [networks, batch, features * width] for embeddings of [batch, features, networks * width]."""
        features, width = vectors.shape[1], vectors.shape[2] // self.count
        apart = tf.transpose(tf.reshape(vectors, [-1, features, self.count, width]), [2, 0, 1, 3])
        return tf.reshape(apart, [self.count, -1, features * width])


class Networks(Supervised):
    """Trains an `Ensemble`. A row teaches all networks but that of its fold, and validates that one alone."""

    learning_rate = 0.004
    patience = 8
    smallest_batch = 128
    encoders = ENCODERS | {"number": _number_encoder}

    def __init__(self, folds: Folds, problem: Problem) -> None:
        super().__init__(problem)
        self.folds = folds
        self.inputs = list({column.name: column for column in (*self.transform.columns, *folds.columns)}.values())

    def build_network(self) -> keras.Model:
        settings = self.problem.model_settings(AutoModel).networks
        return Ensemble(self.transform, settings, self.folds.count, len(self.head.labels), self.problem.monotone_signs)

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
        return self.head.outputs(tf.reduce_mean(network(padded(self.transform(raw)), noise=None), axis=0))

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
        return tf.reduce_mean(by_network[:, :, self.part], axis=0)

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
