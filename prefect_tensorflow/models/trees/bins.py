"""Divides each column into at most 256 bins. The trees see only bins, in training and in the exported model alike."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.privacy import MIN_ROWS

BINS = 256
MISSING_BIN = BINS - 1


def bin_edges(matrix: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """The edges between each column's bins, of shape [columns, MISSING_BIN - 1] and padded with infinity.

    A category's bin is its id.
    """
    edges = np.full((matrix.shape[1], MISSING_BIN - 1), np.inf, np.float32)
    for index, column in enumerate(matrix.T):
        own = np.arange(MISSING_BIN - 1) + 0.5 if is_category[index] else _edges_of_numbers(column)
        edges[index, : len(own)] = own
    return edges


def _edges_of_numbers(column: np.ndarray) -> np.ndarray:
    """Edges that leave at least `MIN_ROWS` rows in each bin, and from which no row's value can be worked out."""
    values, counts = np.unique(column[np.isfinite(column)].astype(np.float64), return_counts=True)
    rows_up_to, rows = np.cumsum(counts), counts.sum()
    places = np.arange(len(values))
    if len(values) > MISSING_BIN:
        places = np.searchsorted(rows_up_to, np.arange(1, MISSING_BIN) / MISSING_BIN * rows).clip(max=len(values) - 2)
    ends, rows_before = [], 0
    for place, up_to in zip(places.tolist(), rows_up_to[places].tolist(), strict=True):
        if rows_before + MIN_ROWS <= up_to <= rows - MIN_ROWS:
            ends.append(place)
            rows_before = up_to
    # An edge lies well between two values, so that rounding moves neither across it. Exactly halfway, it would give
    # away the one to whoever knows the other.
    below, above = values[ends], values[1:][ends]
    unit = 2.0 ** np.floor(np.log2((above - below) / 2))
    return np.round((below + above) / 2 / unit) * unit


def binned(matrix: tf.Tensor, edges: tf.Tensor) -> tf.Tensor:
    """The bin of each value, and `MISSING_BIN` for NaN."""
    bins = tf.transpose(tf.searchsorted(edges, tf.transpose(matrix), side="left"))
    return tf.where(tf.math.is_nan(matrix), MISSING_BIN, bins)
