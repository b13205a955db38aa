"""The loss of skip-gram with sampled negatives, over whole lines.

A line is cut into stretches. Each is scored against its context and a few negatives by one matrix product, which is
many times faster than looking vectors up pair by pair.
"""

import math

import keras
import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.encoders.vocabulary import RESERVED
from prefect_tensorflow.models.noise import Noise
from prefect_tensorflow.spec.models import Word2VecModel

_STRETCH = 32
_DRAWS_FOR_A_NEGATIVE = 3
"""A stretch's words share their negatives, so more are drawn, and each counts less."""


class Vectors(keras.Model):
    def __init__(self, ids: int, dimension: int) -> None:
        super().__init__(name="word2vec")
        first = keras.initializers.RandomUniform(-0.5 / dimension, 0.5 / dimension)
        self.words = self.add_weight(shape=(ids, dimension), initializer=first, name="words")
        self.contexts = self.add_weight(shape=(ids, dimension), initializer="zeros", name="contexts")


class SkipGram:
    def __init__(self, settings: Word2VecModel, counts: list[int]) -> None:
        """`counts` are those of the words that have ids."""
        self.settings = settings
        self.negatives = min(settings.negatives, len(counts) - 1)
        shares = np.maximum(counts, 1) / max(sum(counts), 1)
        rarity = settings.subsample / shares if settings.subsample else np.ones(len(shares))
        kept = np.minimum(rarity**0.5 + rarity, 1)
        self.kept_words = float(kept @ counts)
        self._kept = np.pad(kept, (RESERVED, 0)).astype(np.float32)
        drawn = np.cumsum(shares**0.75)
        self._drawn_below = (drawn[:-1] / drawn[-1]).astype(np.float32)

    def losses(self, network: Vectors, ids: tf.Tensor, noise: Noise, negatives: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Each line's summed loss, and the number of its pairs.

        Scores are shifted by the odds against a true pair, so a product of vectors estimates the pair's pointwise
        mutual information whatever the number of negatives.
        """
        window = self.settings.skip_window
        words, contexts = self._stretches(self._subsampled(ids, noise))
        rows, stretches, size = tf.unstack(tf.shape(words))
        draws = noise.along_rows([rows, stretches, _DRAWS_FOR_A_NEGATIVE * self.negatives])
        sampled = RESERVED + tf.reshape(tf.searchsorted(self._drawn_below, tf.reshape(draws, [-1])), tf.shape(draws))
        scores = tf.matmul(
            tf.cast(tf.gather(tf.convert_to_tensor(network.words), words), network.compute_dtype),
            tf.cast(
                tf.gather(tf.convert_to_tensor(network.contexts), tf.concat([contexts, sampled], 2)),
                network.compute_dtype,
            ),
            transpose_b=True,
        )
        near, far = tf.split(tf.cast(scores, tf.float32) - math.log(negatives), [size + 2 * window, -1], 3)
        neighbours = tf.gather(contexts, tf.range(size)[:, None] + tf.range(2 * window + 1), axis=2)
        weights = self._pair_weights((words != 0)[..., None] & (neighbours != 0), noise)
        # A draw is no negative for a pair whose true word it is.
        is_miss = tf.cast(neighbours[..., None, :] != sampled[:, :, None, :, None], tf.float32)
        against = tf.reduce_sum(is_miss * weights[..., None, :], 4) * (
            negatives / (_DRAWS_FOR_A_NEGATIVE * self.negatives)
        )
        losses = [weights * tf.nn.softplus(-_band(near, 2 * window + 1)), against * tf.nn.softplus(far)]
        return sum(tf.reduce_sum(part, [1, 2, 3]) for part in losses), tf.reduce_sum(weights, [1, 2, 3])

    def _subsampled(self, ids: tf.Tensor, noise: Noise) -> tf.Tensor:
        """Without unknown words and some of the common ones. Those that remain move together."""
        is_dropped = noise.along_rows(tf.unstack(tf.shape(ids))) >= tf.gather(self._kept, ids)
        order = tf.argsort(tf.cast(is_dropped, tf.int32) * tf.shape(ids)[1] + tf.range(tf.shape(ids)[1]))
        return tf.gather(tf.where(is_dropped, 0, ids), order, batch_dims=1)

    def _stretches(self, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """As [lines, stretches, words], and the same with a window more on each side."""
        length, window = tf.shape(ids)[1], self.settings.skip_window
        size = tf.clip_by_value(length, 1, _STRETCH)
        ids = tf.pad(ids, [[0, 0], [window, window + size]])
        contexts = tf.gather(
            ids, tf.range(0, tf.maximum(length, 1), size)[:, None] + tf.range(size + 2 * window), axis=1
        )
        return contexts[:, :, window:-window], contexts

    def _pair_weights(self, is_pair: tf.Tensor, noise: Noise) -> tf.Tensor:
        window, skips = self.settings.skip_window, self.settings.num_skips
        distances = np.abs(np.arange(-window, window + 1, dtype=np.float32))
        is_pair &= distances > 0
        if skips is None:
            return tf.cast(is_pair, tf.float32) * ((window + 1 - distances) / window)
        lots = tf.where(is_pair, noise.along_rows(tf.unstack(tf.shape(is_pair))), -1)
        return tf.cast(is_pair & (lots >= tf.math.top_k(lots, skips).values[..., -1:]), tf.float32)


def _band(scores: tf.Tensor, width: int) -> tf.Tensor:
    """From row i the columns i to i + width. Reading the matrix with rows one longer moves each into place."""
    lines, stretches, rows, columns = tf.unstack(tf.shape(scores))
    flat = tf.pad(tf.reshape(scores, [lines, stretches, rows * columns]), [[0, 0], [0, 0], [0, rows]])
    return tf.reshape(flat, [lines, stretches, rows, columns + 1])[..., :width]
