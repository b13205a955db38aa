"""Generated columns for trees: the differences between numbers that are correlated.

Where two measurements mostly move together, as height and weight do, what tells rows apart is how they differ. Trees
split on one column at a time, and would need many splits to follow that diagonal. No target is used to choose a pair.
"""

from collections import Counter

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.encoders.ranks import softly_clipped
from prefect_tensorflow.models.trees.features import bin_edges, binned, binned_in_graph

_MOST_PAIRS, _PAIRS_OF_A_NARROW_TABLE, _MOST_PAIRS_OF_A_COLUMN = 24, 4, 3
_LEAST_CORRELATION = 0.3
_BINS_OF_A_PAIR = 63
_MOST_CANDIDATES, _ROWS_FOR_CORRELATIONS, _ROWS_AT_ONCE = 300, 10_000, 50_000


class Pairs:
    """Chooses pairs of a training matrix's columns, and gives the bins of their differences."""

    def __init__(self, matrix: np.ndarray, is_candidate: np.ndarray, most: int = _MOST_PAIRS) -> None:
        """`matrix` is what `TreeFeatures` gives for the training rows. There are at most `most` pairs."""
        candidates = np.flatnonzero(is_candidate)[:_MOST_CANDIDATES]
        sample = matrix[:: len(matrix) // _ROWS_FOR_CORRELATIONS + 1, candidates].astype(np.float64)
        centres, scales = np.reshape([_centre_and_scale(column) for column in sample.T], (-1, 2)).T
        clipped = np.nan_to_num(softly_clipped(tf.constant((sample - centres) / scales)).numpy())
        deviations = np.maximum(clipped.std(axis=0), np.finfo(np.float32).tiny)
        standardised = (clipped - clipped.mean(axis=0)) / deviations
        correlations = standardised.T @ standardised / len(sample)
        pairs = _most_correlated(correlations, min(most, _MOST_PAIRS, max(matrix.shape[1], _PAIRS_OF_A_NARROW_TABLE)))

        self.width, self.columns = len(pairs), candidates[pairs]
        """How many pairs there are, and their columns as [pairs, 2]."""
        self._centres, self._scales, self._factors = centres[pairs], scales[pairs], 1 / deviations[pairs]
        self._factors[:, 1] *= np.sign(correlations[pairs[:, 0], pairs[:, 1]])
        self._edges = bin_edges(self._all_differences(matrix), np.zeros(self.width, bool), _BINS_OF_A_PAIR)

    def bins(self, matrix: np.ndarray) -> np.ndarray:
        """Returns the bins of the differences as uint8 [rows, pairs]. One is missing if either of its numbers is."""
        return binned(self._all_differences(matrix), self._edges)

    def bins_in_graph(self, matrix: tf.Tensor) -> tf.Tensor:
        """Returns the same as `bins`, as int32 and by TensorFlow operations, for the exported model."""
        return binned_in_graph(self._differences(matrix), self._edges)

    def _all_differences(self, matrix: np.ndarray) -> np.ndarray:
        parts = np.array_split(matrix, len(matrix) // _ROWS_AT_ONCE + 1)
        return np.concatenate([self._differences(part) for part in parts])

    def _differences(self, matrix: np.ndarray | tf.Tensor) -> tf.Tensor:
        # In 32 bits, a root would be rounded differently by the row's place in its batch.
        numbers = tf.cast(tf.gather(matrix, self.columns, axis=1), tf.float64)
        first, second = tf.unstack(softly_clipped((numbers - self._centres) / self._scales) * self._factors, axis=2)
        return tf.cast(first - second, tf.float32)


def _centre_and_scale(column: np.ndarray) -> tuple[float, float]:
    """Returns about the median and the interquartile range. They are rounded, so that they give no row's value away."""
    values = column[np.isfinite(column)]
    if not len(values) or not np.ptp(values):
        return 0, 1
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    # Where most values are alike, the quartiles say little about the others.
    scale = 2 ** (np.round(4 * np.log2(max(high - low, values.std() / 2))) / 4)
    return np.round(8 * median / scale) * scale / 8, scale


def _most_correlated(correlations: np.ndarray, most: int) -> np.ndarray:
    """Returns the positions of the most correlated columns as [pairs, 2], with no column in too many pairs."""
    strengths = np.abs(np.triu(correlations, 1))
    is_strong = strengths >= _LEAST_CORRELATION
    pairs, uses = list[list[int]](), Counter[int]()
    for pair in np.argwhere(is_strong)[np.argsort(-strengths[is_strong], kind="stable")].tolist():
        if len(pairs) < most and all(uses[column] < _MOST_PAIRS_OF_A_COLUMN for column in pair):
            pairs.append(pair)
            uses.update(pair)
    return np.array(pairs, int).reshape(-1, 2)
