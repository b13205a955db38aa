"""The layers of a blend's networks, which compute all of them at once."""

import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.encoders.ranks import softly_clipped
from prefect_tensorflow.features.noise import Noise, dropout
from prefect_tensorflow.features.transform import NetworkInputs, Transform
from prefect_tensorflow.models.networks.base import FeatureNetwork, labels_of
from prefect_tensorflow.models.networks.monotone import MonotoneTerms, Signs
from prefect_tensorflow.spec.models import DenseLayers

_WAVES_OF_ALL_NUMBERS = 128
_MOST_WAVES_OF_A_NUMBER = 16
_FREQUENCY_DEVIATION = 0.3
"""In cycles for each third of the rows. The waves start slow, and training speeds up those that a number needs."""
_GATE_SPEED = 5.0
"""How much faster than other weights the gates learn, so that useless inputs fade before they are memorised."""


def activation_named(name: str) -> Callable[[tf.Tensor], tf.Tensor]:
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
        repeated = tf.gather(numbers, np.arange(numbers.shape[1]).repeat(self.each), axis=1)
        return tf.cos(repeated * (2 * math.pi * self.frequencies) + 2 * math.pi * self.phases)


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
        self.count, self.rate, self.activation = count, settings.dropout, activation_named(settings.activation)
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
            dense = tf.cast(softly_clipped(tf.cast(inputs["dense"], self.variable_dtype)), self.compute_dtype)
            parts.insert(0, tf.tile(dense[None], [self.count, 1, 1]))
            if self.waves:
                parts.append(self.waves(tf.gather(dense, self.numbers, axis=1)))
        # A tower would be shared by all folds, so a blend that has one has a single network.
        parts += [output[None] for output in self.tower_outputs(inputs, noise)]
        values = self.gates(tf.concat(parts, axis=2))
        for layer, mask in zip(self.hidden, self._dropout_masks(values, noise), strict=True):
            values = self.activation(layer(values)) * mask
        logits = self.logits(values)
        return tf.cast(logits + self.monotone(inputs, values) if self.monotone else logits, tf.float32)

    def _dropout_masks(self, values: tf.Tensor, noise: Noise | None) -> list[tf.Tensor | float]:
        """Returns a factor for each hidden layer. All come from one draw and serve all networks, as draws are slow."""
        widths = [layer.kernel.shape[2] for layer in self.hidden]
        if noise is None or not self.rate:
            return [1.0] * len(widths)
        ones = tf.ones([tf.shape(values)[1], sum(widths)], values.dtype)
        return tf.split(dropout(ones, self.rate, noise), widths, axis=1)

    def _by_network(self, vectors: tf.Tensor) -> tf.Tensor:
        """Returns [networks, batch, features * width] for embeddings of [batch, features, networks * width]."""
        features, width = vectors.shape[1], vectors.shape[2] // self.count
        apart = tf.transpose(tf.reshape(vectors, [-1, features, self.count, width]), [2, 0, 1, 3])
        return tf.reshape(apart, [self.count, -1, features * width])
