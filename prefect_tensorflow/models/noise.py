"""Random numbers that follow from the seed, the step and a row's place in the batch, on any number of devices.

They are hashes of those. TensorFlow's own generators, once XLA compiles them, cost more than a small network's step.
"""

import tensorflow as tf


class Noise:
    def __init__(self, seed: int, step: tf.Tensor, replica: tf.Tensor | int = 0) -> None:
        self._key = _mix(_mix(tf.constant(seed, tf.uint32)) + tf.cast(step, tf.uint32))
        self._replica = replica
        self._draws = 0

    def uniform(self, shape: tf.Tensor | list[tf.Tensor | int], shared: bool = False) -> tf.Tensor:
        """From 0 up to 1. `shape` starts with this device's rows, unless all devices are to share the draw."""
        self._draws += 1
        size = tf.reduce_prod(shape)
        positions = tf.cast(tf.range(size) + (0 if shared else self._replica * size), tf.uint32)
        bits = _mix(positions * 0x9E3779B1 + _mix(self._key + self._draws))
        return tf.reshape(tf.cast(tf.bitwise.right_shift(bits, 8), tf.float32) / 2**24, shape)


def dropout(values: tf.Tensor, rate: float, noise: Noise | None) -> tf.Tensor:
    if noise is None or not rate:
        return values
    return values * (tf.cast(noise.uniform(tf.shape(values)) >= rate, values.dtype) / (1 - rate))


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """The finaliser of MurmurHash3."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, 16))
