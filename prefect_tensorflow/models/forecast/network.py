"""The forecaster's network: one for all series, which gives a median, the spread of the quantiles, and a mean."""

import dataclasses
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.noise import Noise, dropout
from prefect_tensorflow.models.blend.ensemble import activation_named
from prefect_tensorflow.models.forecast import masked
from prefect_tensorflow.models.forecast.examples import Examples
from prefect_tensorflow.models.forecast.features import Features
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.checkpoints import Checkpoints, Progress, by_name, in_order
from prefect_tensorflow.training.devices import Devices
from prefect_tensorflow.training.learner import Schedule, Trainable, TrainingBatch
from prefect_tensorflow.training.loop import Loop
from prefect_tensorflow.training.problem import Problem
from prefect_tensorflow.training.trainer import Trainer, build_network

_SILU = activation_named("silu")
_WINDOW_UNITS, _STEP_UNITS, _DROPOUT = 128, 64, 0.1
_WINDOW_DROPOUT = 0.2
"""Windows overlap, and a network that can tell which one it has would learn its future by heart."""
_LEAST_SHARE = 0.02
"""Added to each statistical method's share at the start, so that training can still raise it."""
_MOST_SPREAD, _LARGEST_ERROR = 4.0, 50.0
"""The limits of the logarithm of a spread's factor, and of the errors from which the mean is learned."""


class Mixture(NamedTuple):
    """What the untrained network gives: a mixture of the statistical methods, with the usual spread of its errors."""

    shares: np.ndarray
    """[methods]"""
    levels: np.ndarray
    """[levels]: those of the quantiles besides the median, rising."""
    spreads: np.ndarray
    """[horizon, levels]: how far each quantile lies above the median. It is negative for the lower ones."""
    trust: float
    """How far the network's mean and its spreads can be believed, from 0 for few windows to 1."""


class Answers(NamedTuple):
    """The network's answers for [windows, steps], scaled as the features are."""

    median: tf.Tensor
    spreads: tf.Tensor
    """With a last axis for the levels."""
    skew: tf.Tensor
    """The mean less the median."""


class _Layers(keras.Model):
    """Dense layers that read a window once, and smaller ones that read that beside each step."""

    def __init__(self, methods: int, levels: int) -> None:
        super().__init__(name="forecaster")
        self.of_window = [keras.layers.Dense(_WINDOW_UNITS) for _ in range(2)]
        self.to_steps = keras.layers.Dense(_STEP_UNITS, use_bias=False)
        self.of_steps = [keras.layers.Dense(_STEP_UNITS) for _ in range(3)]
        self.last = keras.layers.Dense(methods + 2 + levels, kernel_initializer="zeros", dtype="float32")
        self.skew = keras.layers.Dense(1, kernel_initializer="zeros", dtype="float32")

    def call(self, window: tf.Tensor, steps: tf.Tensor, noise: Noise | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        window, steps = dropout(window, _WINDOW_DROPOUT, noise), dropout(steps, _DROPOUT, noise)
        for layer in self.of_window:
            window = dropout(_SILU(layer(window)), _DROPOUT, noise)
        # As one matrix, whose products are far quicker than those of a batch of small ones.
        shared = tf.repeat(self.to_steps(window), tf.shape(steps)[1], axis=0)
        hidden = _SILU(self.of_steps[0](tf.reshape(steps, [-1, steps.shape[2]])) + shared)
        for layer in self.of_steps[1:]:
            hidden += _SILU(layer(hidden))
        # Squared errors have outliers, which must not move what the median is made from.
        return self.last(hidden), self.skew(tf.stop_gradient(hidden))


def _answers(layers: _Layers, features: Features, mixture: Mixture, noise: Noise | None = None) -> Answers:
    def squashed(*parts: tf.Tensor) -> tf.Tensor:
        values = masked.filled(tf.concat(parts, axis=-1))
        return tf.sign(values) * tf.math.log1p(tf.abs(values))

    methods, shape = features.methods, tf.shape(features.steps)
    base = tf.reduce_sum(methods * mixture.shares, axis=2, keepdims=True)
    window, steps = squashed(features.of_window), squashed(base, methods - base, features.of_steps)
    outputs, skew = (
        tf.reshape(each, [shape[0], shape[1], each.shape[1]]) for each in layers(window, steps, noise=noise)
    )
    gates, correction, size, factors = tf.split(outputs, [len(mixture.shares), 1, 1, len(mixture.levels)], axis=2)
    shares = tf.nn.softmax(gates + np.log(mixture.shares + _LEAST_SHARE))
    median = tf.reduce_sum(shares * methods, axis=2) + correction[..., 0]
    factors = tf.exp(tf.clip_by_value(size + factors, -_MOST_SPREAD, _MOST_SPREAD))
    return Answers(median, tf.gather(mixture.spreads, features.steps - 1) * factors, skew[..., 0])


class _Definition(Trainable):
    """The network and its loss. The examples stay on the device, and a batch only names some of them."""

    learning_rate, warmup_steps, decay_share = 0.004, 20, 0.7

    def __init__(self, examples: Examples, mixture: Mixture) -> None:
        self._examples, self._mixture = tf.nest.map_structure(tf.constant, examples), mixture

    def build_network(self) -> keras.Model:
        return _Layers(len(self._mixture.shares), len(self._mixture.levels))

    def losses(self, network: keras.Model, batch: TrainingBatch, noise: Noise | None) -> tf.Tensor:
        """Returns each window's sum of the median's error, the quantiles' pinball loss and the mean's squared error."""
        features, truths = tf.nest.map_structure(lambda field: tf.gather(field, batch["windows"]), self._examples)
        answers, levels = _answers(network, features, self._mixture, noise), self._mixture.levels
        errors = masked.filled(truths) - answers.median
        misses = tf.stop_gradient(errors)[..., None] - answers.spreads
        pinball = tf.reduce_mean(tf.maximum(levels * misses, (levels - 1) * misses), axis=2)
        from_mean = tf.stop_gradient(tf.clip_by_value(errors, -_LARGEST_ERROR, _LARGEST_ERROR)) - answers.skew
        return tf.reduce_mean((tf.abs(errors) + pinball + 0.01 * from_mean**2) * masked.present(truths), axis=1)


class Network:
    """A trained network, in full precision and on no GPU."""

    def __init__(self, layers: keras.Model, mixture: Mixture, loop: Loop, devices: Devices) -> None:
        self._layers, self._mixture = layers, mixture
        self.weights = [variable.value for variable in layers.weights]
        self.training = loop.summary(loop.progress.step, str(devices))
        self.logs = loop.checkpoints.logs
        self.stored_work = [loop.checkpoints.entry(loop.progress.step).path, self.logs]

    def __call__(self, features: Features) -> Answers:
        answers, trust = _answers(self._layers, features, self._mixture), self._mixture.trust
        usual = tf.gather(self._mixture.spreads, features.steps - 1)
        return Answers(answers.median, trust * answers.spreads + (1 - trust) * usual, trust * answers.skew)


def fit_network(examples: Examples, mixture: Mixture, settings: Train, problem: Problem, devices: Devices) -> Network:
    """Takes as many steps as `settings` has, or goes on from a checkpoint."""
    definition = _Definition(examples, mixture)
    schedule = Schedule.of(settings, examples.windows, False, definition)
    example = {"windows": tf.zeros([1], tf.int32)}
    trainer = Trainer(definition, settings, schedule, devices, example)
    checkpoints, progress = Checkpoints(problem.workspace, problem.fingerprint), Progress()
    if checkpoint := checkpoints.newest():
        trainer.restore(checkpoint.state)
        progress = checkpoint.progress
    problem = dataclasses.replace(problem, spec=problem.spec.model_copy(update={"train": settings}))
    loop = Loop(trainer, problem, schedule, None, checkpoints, progress, {})
    loop.run(devices.feed(lambda own: _batches(schedule, settings.seed, progress.step, own, devices.count)))
    with tf.device("CPU"):
        layers = build_network(_Definition(examples.take(slice(1)), mixture), example, settings.seed, tf.device("CPU"))
        layers.set_weights(in_order(trainer.exported_weights(), by_name(layers.weights)))
    return Network(layers, mixture, loop, devices)


def _batches(schedule: Schedule, seed: int, first_step: int, own: range, devices: int) -> tf.data.Dataset:
    """Returns each step's batch for each of the `own` devices. A step's windows follow from the seed and its number."""
    size = -(-schedule.batch_size // devices)

    def batch(number: tf.Tensor) -> TrainingBatch:
        windows = tf.random.stateless_uniform([size], tf.stack([np.int64(seed), number]), 0, schedule.rows, tf.int32)
        return {"windows": windows, "counts": tf.ones([size])}

    return tf.data.Dataset.counter(first_step * len(own)).map(batch)
