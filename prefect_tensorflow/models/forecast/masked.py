"""Sums, means and the like along the periods of [windows, periods, ...] tensors in which NaN marks a missing value."""

import numpy as np
import tensorflow as tf


def present(values: tf.Tensor) -> tf.Tensor:
    """Returns 1 for each value and 0 for each NaN."""
    return tf.cast(tf.math.is_finite(values), values.dtype)


def filled(values: tf.Tensor, stand_in: tf.Tensor | float = 0) -> tf.Tensor:
    return tf.where(tf.math.is_finite(values), values, tf.cast(stand_in, values.dtype))


def count(values: tf.Tensor) -> tf.Tensor:
    """Returns how many values are present. Like the next three, it keeps the periods' axis with a length of 1."""
    return tf.reduce_sum(present(values), axis=1, keepdims=True)


def total(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(filled(values), axis=1, keepdims=True)


def mean(values: tf.Tensor) -> tf.Tensor:
    return total(values) / count(values)


def median(values: tf.Tensor) -> tf.Tensor:
    """Returns the median along the last axis, which it drops."""
    counts = tf.cast(tf.reduce_sum(present(values), axis=-1, keepdims=True), tf.int32)
    falling = tf.math.top_k(filled(values, -np.inf), values.shape[-1]).values
    middle = tf.gather(
        falling, tf.concat([tf.maximum(counts - 1, 0), counts], -1) // 2, batch_dims=counts.shape.rank - 1
    )
    return filled(tf.reduce_mean(middle, axis=-1), np.nan)


def carried_forward(values: tf.Tensor) -> tf.Tensor:
    """Returns [windows, periods] values with the latest earlier one in place of each that is missing."""
    is_present = tf.math.is_finite(values)
    flags = tf.cast(is_present, tf.int32)
    kept = tf.concat([tf.constant([np.nan], values.dtype), values[is_present]], axis=0)
    own, sizes = tf.cumsum(flags, axis=1), tf.reduce_sum(flags, axis=1, keepdims=True)
    return tf.gather(kept, tf.where(own > 0, own + tf.cumsum(sizes, exclusive=True), 0))


def channels_carried_forward(values: tf.Tensor) -> tf.Tensor:
    """The same for [windows, periods, channels]."""
    _, periods, channels = values.shape
    by_channel = carried_forward(tf.reshape(tf.transpose(values, [0, 2, 1]), [-1, periods]))
    return tf.transpose(tf.reshape(by_channel, [tf.shape(values)[0], channels, periods]), [0, 2, 1])


def latest(values: tf.Tensor, periods: int) -> tf.Tensor:
    """Returns the last so many periods, with missing ones in front if there are fewer."""
    lacking = [[0, 0], [max(periods - values.shape[1], 0), 0], *[[0, 0]] * (values.shape.rank - 2)]
    return tf.pad(values, lacking, constant_values=np.nan)[:, -periods:]


def changes(values: tf.Tensor, lag: int) -> tf.Tensor:
    """Returns each value less the one that lies `lag` periods before it."""
    return latest(values[:, lag:] - values[:, :-lag], values.shape[1])


def by_cycle(values: tf.Tensor, season: int, cycles: int) -> tf.Tensor:
    """Returns the last cycles of a season as [windows, cycles, season]. Step 1 would have place 0 in the next."""
    return tf.reshape(latest(values, cycles * season), [-1, cycles, season])


def moving_average(values: tf.Tensor, width: int, first: tf.Tensor) -> tf.Tensor:
    """Returns the centred mean over `width` periods. Near the `first` period and the last, it keeps its width."""
    periods = values.shape[1]
    ends = tf.minimum(tf.maximum(tf.range(periods) + (width + 1) // 2, first + width), periods)
    starts = tf.maximum(ends - width, 0)

    def sums(addends: tf.Tensor) -> tf.Tensor:
        running = tf.cumsum(tf.concat([tf.zeros_like(addends[:, :1]), addends], axis=1), axis=1)
        return tf.gather(running, ends, batch_dims=1) - tf.gather(running, starts, batch_dims=1)

    return sums(filled(values)) / sums(present(values))
