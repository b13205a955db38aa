"""Compiles forests for the exported model: their nodes into one integer each, and their conditions into tables."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.models.trees.features import BINS
from prefect_tensorflow.models.trees.forest import Forest
from prefect_tensorflow.models.trees.walk import CONDITIONS_IN_A_TABLE, ZERO_LEAF, PackedTrees, leaf_sums


class CompiledForest:
    """Sums the leaves that rows reach in one or more forests. The rows are int32 bins of shape [batch, columns].

    Leaves are summed in fixed point, which is exact. So a row's answer owes nothing to its batch, and a monotone forest
    stays so.
    """

    def __init__(self, *forests: Forest) -> None:
        whole = Forest.joined(forests)
        is_split = whole.offsets > 0
        conditions, tables, table_columns = _condition_tables(whole, whole.conditions[is_split])
        condition_bits = int(conditions.max(initial=0)).bit_length()
        unit = np.abs(whole.values).max(initial=np.finfo(np.float32).tiny).astype(np.float64) / (-ZERO_LEAF - 1)
        nodes = np.round(whole.values / unit).astype(np.int64) + ZERO_LEAF
        nodes[is_split] = whole.offsets[is_split].astype(np.int64) << condition_bits | conditions
        node_type = np.int32 if nodes.max() < 2**31 else np.int64

        depths = whole.depths
        deepest_first = np.argsort(-depths, kind="stable")
        owners = np.repeat(np.arange(len(forests)), [len(forest.roots) for forest in forests])[deepest_first]
        self._rounds_by_forest = [np.flatnonzero(owners == forest) for forest in range(len(forests))]
        trees = PackedTrees(
            roots=whole.roots[deepest_first].astype(node_type),
            depths=depths[deepest_first],
            nodes=nodes.astype(node_type),
            condition_bits=node_type(condition_bits),
            tables=tables,
            table_columns=table_columns,
        )
        self.variables = [tf.Variable(array, trainable=False) for array in (unit, *trees)]

    def __call__(self, bins: tf.Tensor) -> tf.Tensor:
        """Returns the mean of the forests' sums, as [batch, outputs]."""
        return self._as_margins(leaf_sums(bins, self._trees())) / len(self._rounds_by_forest)

    def of_chosen_forests(self, bins: tf.Tensor, choices: tf.Tensor) -> tf.Tensor:
        """Returns each row's sums over just one forest, whose position `choices` has."""
        trees, sums = self._trees(), []
        rows_by_forest = tf.dynamic_partition(tf.range(tf.size(choices)), choices, len(self._rounds_by_forest))
        for rows, rounds in zip(rows_by_forest, self._rounds_by_forest, strict=True):
            own = trees._replace(roots=tf.gather(trees.roots, rounds), depths=tf.gather(trees.depths, rounds))
            sums.append(leaf_sums(tf.gather(bins, rows), own))
        return self._as_margins(tf.dynamic_stitch(rows_by_forest, sums))

    def _trees(self) -> PackedTrees:
        return PackedTrees(*map(tf.convert_to_tensor, self.variables[1:]))

    def _as_margins(self, sums: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.cast(sums, tf.float64) * self.variables[0], tf.float32)


def _condition_tables(forest: Forest, used: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Puts the distinct ones of the `used` conditions into tables, each of which has 32 conditions of one column.

    Returns the place of each used condition among those of all tables; the tables as [tables * BINS, 4], with the
    packed bits of their conditions for each bin; and each table's column. Place 0 has a condition that never holds.
    """
    kept, used = np.unique(used, return_inverse=True)
    columns = np.append(0, forest.columns[kept])
    goes_right = np.pad(forest.goes_right[kept], [(1, 0), (0, 0)])
    # As texts that start with the column, the conditions sort by it, and the one that never holds comes first.
    keys = np.hstack([columns.astype(">u4")[:, None].view(np.uint8), goes_right])
    _, examples, distinct = np.unique(keys.view(f"S{keys.shape[1]}").ravel(), return_index=True, return_inverse=True)
    columns, counts = np.unique(columns[examples], return_counts=True)
    gaps = -counts % CONDITIONS_IN_A_TABLE
    places = np.arange(len(examples)) + np.repeat(np.cumsum(gaps) - gaps, counts)
    bits = np.zeros((np.sum(counts + gaps), BINS), np.uint8)
    bits[places] = np.unpackbits(goes_right[examples], axis=1)
    tables = np.packbits(bits.reshape(-1, CONDITIONS_IN_A_TABLE, BINS).swapaxes(1, 2), axis=2)
    table_columns = np.repeat(columns, (counts + gaps) // CONDITIONS_IN_A_TABLE).astype(np.int32)
    return places[distinct[1:]][used], tables.reshape(-1, tables.shape[2]), table_columns
