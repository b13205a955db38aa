"""Sends rows down trees in core TensorFlow operations.

Looking up a single value costs TensorFlow as much as combining hundreds of bits. So each condition is first turned into
a *bitset* with one bit for each row. Near the root, where a tree has few nodes, whole bitsets are sent down all its
branches. Only further down, or in a small batch, does each row look up its own nodes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from prefect_tensorflow.models.trees.features import BINS

ZERO_LEAF = -(2**30)
"""The node of a leaf whose value is 0. The other leaves lie on both sides of it, and all below 0."""
CONDITIONS_IN_A_TABLE = 32
_ROWS_AT_ONCE, _BITS_AT_ONCE, _WALKS_AT_ONCE = 2048, 16_000_000, 250_000
"""Bound the memory of a block: its rows, its rows times the conditions, and its rows times the trees."""
_ROWS_FOR_LEVELS = np.array([8, 8, 16, 32, 64, 128, 256, 512], np.int32)
"""From how many rows on it pays to send bitsets down each level, which has twice the nodes of the one before."""
_LOOK_UPS_WORTH_A_TRACE = 1_000_000
"""Rows times trees and tables. Outside a graph, NumPy is done with fewer before the walk would be traced."""
_SPREAD_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).view(np.int64).ravel()
"""For each byte, a word whose eight bytes are its bits."""
_BIT_VALUES = 0x80 >> np.arange(8, dtype=np.uint8)


class PackedTrees(NamedTuple):
    """Trees as the walk takes them, in arrays or tensors."""

    roots: Any
    """The position of each tree's first node, as [rounds, outputs]."""
    depths: Any
    """The depth of each round, falling."""
    nodes: Any
    """A split has the offset of its left child in the high bits, and its condition in the low ones. The right child
    follows the left. A leaf is `ZERO_LEAF` plus its value in fixed point."""
    condition_bits: Any
    """How many bits of a split its condition takes."""
    tables: Any
    """For each table and bin, the packed bits of the table's conditions. Condition 0 never holds."""
    table_columns: Any
    """The column that each table's conditions test."""


def leaf_sums(bins: tf.Tensor, trees: PackedTrees) -> tf.Tensor:
    """Returns the sums of the leaves that the rows reach, in fixed point and as int64 [batch, outputs]."""
    if tf.executing_eagerly():
        look_ups = len(bins) * (trees.roots.shape.num_elements() + len(trees.table_columns))
        if look_ups <= _LOOK_UPS_WORTH_A_TRACE:
            return tf.constant(_sums_in_numpy(np.asarray(bins), PackedTrees(*(field.numpy() for field in trees))))
    return tf.ensure_shape(_traced(trees.nodes.dtype)(bins, *trees), [None, trees.roots.shape[1]])


def _sums_in_numpy(bins: np.ndarray, trees: PackedTrees) -> np.ndarray:
    """Returns the same sums as the graph, by the plainest walk."""
    goes_right = np.unpackbits(trees.tables[bins[:, trees.table_columns] + np.arange(len(trees.table_columns)) * BINS])
    own_bits = np.arange(len(bins))[:, None, None] * len(trees.table_columns) * CONDITIONS_IN_A_TABLE
    positions = np.tile(trees.roots, (len(bins), 1, 1))
    for _ in range(trees.depths[0]):
        splits = np.maximum(trees.nodes.take(positions), 0)
        conditions = splits & ((1 << trees.condition_bits) - 1)
        positions += (splits >> trees.condition_bits) + goes_right.take(own_bits + conditions)
    return trees.nodes.take(positions).sum(axis=1, dtype=np.int64) - len(trees.roots) * ZERO_LEAF


@functools.cache
def _traced(node_type: tf.DType) -> Callable[..., tf.Tensor]:
    """Returns one function for forests of all shapes, so that it is traced, saved and loaded only once."""

    def of_rank(rank: int, dtype: tf.DType = tf.int32) -> tf.TensorSpec:
        return tf.TensorSpec([None] * rank, dtype)

    def walk_trees(bins: tf.Tensor, *fields: tf.Tensor) -> tf.Tensor:
        with tf.device("CPU:0"):  # A GPU lacks some of the operations, and a loop runs whole on one device.
            return _sums_of_batch(bins, PackedTrees(*fields))

    trees = PackedTrees(
        roots=of_rank(2, node_type),
        depths=of_rank(1),
        nodes=of_rank(1, node_type),
        condition_bits=of_rank(0, node_type),
        tables=of_rank(2, tf.uint8),
        table_columns=of_rank(1),
    )
    # Traced for this executor, loops stay calls of functions. Any executor runs those, and prepares a model's first
    # prediction in a third of the time that it takes when they are spliced into the graph.
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        return tf.function(walk_trees, autograph=False).get_concrete_function(of_rank(2), *trees)


def _sums_of_batch(bins: tf.Tensor, trees: PackedTrees) -> tf.Tensor:
    conditions = tf.size(trees.table_columns) * CONDITIONS_IN_A_TABLE
    rows_at_once = tf.minimum(_BITS_AT_ONCE // conditions + 1, _ROWS_AT_ONCE)

    def append_block(start: tf.Tensor, sums: tf.Tensor) -> tf.Tensor:
        return tf.concat([sums, _sums_of_block(bins[start : start + rows_at_once], trees)], axis=0)

    no_rows = tf.zeros([0, tf.shape(trees.roots)[1]], tf.int64)
    return _loop(0, tf.shape(bins)[0], rows_at_once, append_block, no_rows)


def _sums_of_block(bins: tf.Tensor, trees: PackedTrees) -> tf.Tensor:
    rows, (rounds, outputs) = tf.shape(bins)[0], tf.unstack(tf.shape(trees.roots))
    rounds_at_once = _WALKS_AT_ONCE // (rows * outputs) + 1
    bitsets, shared_levels = _bitsets(bins, trees), tf.reduce_sum(tf.cast(rows >= _ROWS_FOR_LEVELS, tf.int32))

    def values_at(positions: tf.Tensor) -> tf.Tensor:
        return tf.cast(_take(trees.nodes, positions), tf.float64)

    def add_rounds(start: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
        roots, depth = tf.reshape(trees.roots[start : start + rounds_at_once], [-1]), trees.depths[start]
        branches, taken = _descend_together(roots, rows, tf.minimum(depth, shared_levels), bitsets, trees)
        leaves = tf.cond(
            depth > shared_levels,
            lambda: values_at(_descend_apart(_take(branches, taken), depth - shared_levels, bitsets, trees)),
            lambda: _take(values_at(branches), taken),
        )
        leaves = tf.reshape(leaves, [-1, outputs * rows])
        # A product adds up several times faster than `reduce_sum`, and is exact for whole numbers of this size.
        return total + tf.matmul(tf.ones([1, tf.shape(leaves)[0]], tf.float64), leaves)

    total = tf.cast(_loop(0, rounds, rounds_at_once, add_rounds, tf.zeros([1, outputs * rows], tf.float64)), tf.int64)
    return tf.transpose(tf.reshape(total, [outputs, rows])) - tf.cast(rounds, tf.int64) * ZERO_LEAF


def _bitsets(bins: tf.Tensor, trees: PackedTrees) -> tf.Tensor:
    """Returns which rows each condition sends to the right, as int64 [conditions, words]."""
    tables = tf.size(trees.table_columns)
    places = tf.gather(_padded(bins, 0), trees.table_columns, axis=1) + tf.range(tables) * BINS
    # A byte of eight conditions for one row becomes a byte of eight rows for each condition.
    by_row = tf.reshape(_spread(tf.gather(trees.tables, places)), [-1, 8, tables * (CONDITIONS_IN_A_TABLE // 8)])
    by_eight_rows = _as_bytes(tf.reduce_sum(by_row * _BIT_VALUES.astype(np.int64)[:, None], axis=1))
    by_condition = _padded(tf.transpose(by_eight_rows), 1)
    return tf.bitcast(tf.reshape(by_condition, [tables * CONDITIONS_IN_A_TABLE, -1, 8]), tf.int64)


def _descend_together(
    roots: tf.Tensor, rows: tf.Tensor, levels: tf.Tensor, bitsets: tf.Tensor, trees: PackedTrees
) -> tuple[tf.Tensor, tf.Tensor]:
    """Sends bitsets down all branches for at most eight levels.

    Returns the positions at which the branches end, and which of them each row has taken, as [trees, rows].
    """
    count, words = tf.size(roots), tf.shape(bitsets)[1]

    def descend(level: tf.Tensor, branches: tf.Tensor, arrived: tf.Tensor, paths: tf.Tensor) -> tuple[tf.Tensor, ...]:
        offsets, conditions = _splits_at(branches, trees)
        right = tf.bitwise.bitwise_and(arrived, tf.reshape(tf.gather(bitsets, conditions), tf.shape(arrived)))
        turns = _as_bytes(tf.reduce_sum(right, axis=0, keepdims=True))  # A row is in one branch of a tree.
        return (
            tf.concat([branches + offsets, branches + offsets + tf.sign(offsets)], axis=0),
            tf.concat([arrived - right, right], axis=0),
            paths + _spread(turns, tf.bitwise.left_shift(1, level)),
        )

    # `branches` has each tree's node in each branch, `arrived` its rows, and `paths` each row's branch in a byte.
    all_rows, no_turns = tf.fill([1, count * words], np.int64(-1)), tf.zeros([1, count * words * 8], tf.int64)
    branches, _, paths = _loop(0, levels, 1, descend, roots, all_rows, no_turns)
    paths = tf.cast(tf.reshape(_as_bytes(paths), [count, -1])[:, :rows], tf.int32)
    return branches, paths * count + tf.range(count)[:, None]


def _descend_apart(positions: tf.Tensor, levels: tf.Tensor, bitsets: tf.Tensor, trees: PackedTrees) -> tf.Tensor:
    """Takes each row so many levels further down from its positions, which are [trees, rows]."""
    rows, bitsets = tf.range(tf.shape(positions)[1]), _as_bytes(bitsets)
    own_bytes, own_bits = tf.cast(rows // 8, positions.dtype), tf.gather(_BIT_VALUES.astype(np.int32), rows % 8)
    width, bitsets = tf.shape(bitsets, positions.dtype)[1], tf.reshape(bitsets, [-1])

    def descend(_: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        offsets, conditions = _splits_at(positions, trees)
        found = tf.cast(_take(bitsets, conditions * width + own_bytes), tf.int32)
        return positions + offsets + tf.cast(tf.minimum(tf.bitwise.bitwise_and(found, own_bits), 1), positions.dtype)

    return _loop(0, levels, 1, descend, positions)


def _splits_at(positions: tf.Tensor, trees: PackedTrees) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the offsets and conditions of these nodes. Both are 0 for a leaf, so a walk may go on past it."""
    splits = tf.maximum(_take(trees.nodes, positions), 0)
    offsets = tf.bitwise.right_shift(splits, trees.condition_bits)
    return offsets, splits - offsets * tf.bitwise.left_shift(tf.ones([], splits.dtype), trees.condition_bits)


def _loop(start: Any, end: tf.Tensor, step: Any, body: Callable[..., Any], *state: tf.Tensor) -> Any:
    """Applies `body` to each number of a range and the state, which may change its shapes. Returns the last state."""
    shapes = [tf.TensorShape([]), *(tf.TensorShape([None] * tensor.shape.rank) for tensor in state)]
    _, *last = tf.while_loop(
        lambda number, *_: number < end,
        lambda number, *tensors: [number + step, *tf.nest.flatten(body(number, *tensors))],
        [start, *state],
        shapes,
        parallel_iterations=1,
    )
    return last if len(last) > 1 else last[0]


def _padded(matrix: tf.Tensor, axis: int) -> tf.Tensor:
    """Returns the matrix with zeros up to a multiple of eight along an axis."""
    return tf.pad(matrix, [[0, -tf.shape(matrix)[axis] % 8 if own == axis else 0] for own in range(2)])


def _spread(packed: tf.Tensor, bit_value: tf.Tensor | int = 1) -> tf.Tensor:
    """Returns an int64 for each byte, whose eight bytes are its bits times `bit_value`."""
    return _take(tf.cast(bit_value, tf.int64) * _SPREAD_BYTES, tf.cast(packed, tf.int32))


def _as_bytes(words: tf.Tensor) -> tf.Tensor:
    """Returns an int64 matrix as one of uint8 that is eight times as wide."""
    return tf.reshape(tf.bitcast(words, tf.uint8), tf.shape(words) * [1, 8])


def _take(values: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """`tf.gather`, by the operation that is faster for single values."""
    return tf.gather_nd(values, tf.expand_dims(positions, -1))
