"""The layer through which monotone numbers reach a network's logits, past all its other layers."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.encoders.base import Rising
from prefect_tensorflow.features.transform import NetworkInputs, Transform
from prefect_tensorflow.models.networks.base import labels_of
from prefect_tensorflow.training.learner import Axes

Signs = Mapping[str, Sequence[int]]
"""`Problem.monotone_signs`: for each monotone column, the direction in which it may move each logit."""

_FIRST_SLOPE = 0.01
"""An absolute value has no gradient at 0."""


class MonotoneTerms(keras.layers.Layer):
    """What the monotone numbers add to the logits: each `Rising` input times its sign and a slope of at least 0.

    The slopes may depend on a `context`, such as the last hidden layer, which knows only the other features. So a
    number can matter more in one row than in another, and has the same direction in all, whatever the weights are.

        self.monotone = MonotoneTerms(transform, signs, width) if signs else None
        ...
        logits = self.logits(hidden)
        return logits + self.monotone(inputs, hidden) if self.monotone else logits

    A slope is an absolute value. Unlike a softplus, that reaches 0 in a few steps where the data runs the other way.
    """

    def __init__(self, transform: Transform, signs: Signs, width: int = 0, networks: int | None = None) -> None:
        """`width` is that of the context. With `networks`, the context and the result have a first axis for them."""
        super().__init__(name="monotone")
        parts = ((e.column.name, part) for e in transform.encoders for part in e.parts if isinstance(part, Rising))
        rows = [signs[column] for column, part in parts for _ in part.labels]
        self._signs = np.reshape(rows, (len(rows), len(next(iter(signs.values())))))
        self._labels, self._width = labels_of(transform.layout, "rising"), width
        own = (networks,) if networks else ()
        start = keras.initializers.Constant(_FIRST_SLOPE)
        self.bias = self.add_weight(shape=(*own, 1, self._signs.size), initializer=start, name="bias")
        if width:
            self.kernel = self.add_weight(shape=(*own, width, self._signs.size), initializer="zeros", name="kernel")
        self.built = True

    def call(self, inputs: NetworkInputs, context: tf.Tensor | None = None) -> tf.Tensor:
        """Returns [batch, logits] for a context of [batch, width]."""
        slopes = tf.convert_to_tensor(self.bias)
        if context is not None:
            # Adam moves every weight by about the same step, which would add up over a wide context.
            slopes += tf.matmul(context, self.kernel) * self._width**-0.5
        slopes = tf.reshape(tf.abs(slopes), tf.concat([tf.shape(slopes)[:-1], self._signs.shape], axis=0))
        return tf.reduce_sum(inputs["rising"][:, :, None] * self._signs * slopes, axis=-2)

    def axes(self, outputs: Sequence[str]) -> Axes:
        """Returns the labels by which a warm start matches the slopes, given those of the logits."""
        labels = [f"{label} for {output}" for label in self._labels for output in outputs]
        return {weight.path: {len(weight.shape) - 1: labels} for weight in self.weights}
