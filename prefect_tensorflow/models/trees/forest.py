"""Trees as flat arrays, read from XGBoost's models."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import xgboost

from prefect_tensorflow.models.trees.features import BINS, MISSING_BIN

_BINS_FROM = np.packbits(np.triu(np.ones((BINS, BINS), bool)) & (np.arange(BINS) != MISSING_BIN), axis=1)
"""Row n has the bits of all bins from n on, without `MISSING_BIN`."""
_UBJSON_TYPES = {b"U": "u1", b"i": "i1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}


class Forest(NamedTuple):
    """The nodes of all trees, one after another, and a table of the conditions on which they split."""

    roots: np.ndarray
    """The first node of each tree, as [rounds, outputs]."""
    offsets: np.ndarray
    """How far each node's left child lies behind it, or 0 for a leaf. The right child follows the left."""
    conditions: np.ndarray
    """The position of each node's condition in the table. A leaf's means nothing."""
    values: np.ndarray
    """What each leaf adds to its output."""
    columns: np.ndarray
    """The column that each condition tests."""
    goes_right: np.ndarray
    """Each condition's packed bit for each bin. It serves numbers, categories and missing values alike."""

    @classmethod
    def of_booster(cls, booster: xgboost.Booster, outputs: int) -> Self:
        """Returns the trees of an XGBoost model that was trained on bins."""
        return cls.of_models([booster.save_raw("ubj")], outputs)

    @classmethod
    def of_models(cls, models: Sequence[bytearray], outputs: int) -> Self:
        """Returns the rounds of all these XGBoost models, which were trained on bins and saved as UBJSON."""
        saved = b"".join(models)

        def values_of(key: str) -> np.ndarray:
            return _arrays_named(key, saved)[0]

        left_children, sizes = _arrays_named("left_children", saved)
        thresholds, columns = values_of("split_conditions"), values_of("split_indices")
        is_on_category, default_left = values_of("split_type") > 0, values_of("default_left")
        roots, positions, is_leaf = np.cumsum(sizes) - sizes, np.arange(sizes.sum()), left_children < 0
        offsets = np.where(is_leaf, 0, left_children + np.repeat(roots, sizes) - positions)
        values = np.where(is_leaf, thresholds, 0)  # XGBoost keeps a leaf's value in place of a threshold.

        # Splits on numbers repeat, and share a condition. Each split on a category gets its own.
        on_category = np.flatnonzero(is_on_category)
        first_bins = np.where(is_leaf | is_on_category, MISSING_BIN, np.ceil(thresholds).clip(0, MISSING_BIN)).astype(
            int
        )
        keys = (columns.astype(int) * BINS + first_bins) * 2 + default_left
        keys[on_category] = -1 - on_category
        _, examples, conditions = np.unique(keys, return_index=True, return_inverse=True)
        goes_right = _BINS_FROM[first_bins[examples]]
        _set_bits(
            goes_right, np.repeat(conditions[on_category], values_of("categories_sizes")), values_of("categories")
        )
        _set_bits(goes_right, np.flatnonzero(default_left[examples] == 0), np.array(MISSING_BIN))
        return cls(
            roots=roots.reshape(-1, outputs).astype(np.int32),
            offsets=offsets.astype(np.int32),
            conditions=conditions.astype(np.int32),
            values=values.astype(np.float32),
            columns=columns[examples].astype(np.int32),
            goes_right=goes_right,
        )

    @classmethod
    def joined(cls, forests: Sequence[Self]) -> Self:
        """Returns one forest with the rounds of all, in order."""
        moved, nodes, conditions = [], 0, 0
        for forest in forests:
            moved.append(forest._replace(roots=forest.roots + nodes, conditions=forest.conditions + conditions))
            nodes, conditions = nodes + len(forest.values), conditions + len(forest.columns)
        return cls(*map(np.concatenate, zip(*moved, strict=True)))

    def first(self, rounds: int) -> Self:
        """Returns the forest without its later rounds."""
        end = self.roots[rounds, 0] if rounds < len(self.roots) else len(self.values)
        return self._replace(
            roots=self.roots[:rounds],
            offsets=self.offsets[:end],
            conditions=self.conditions[:end],
            values=self.values[:end],
        )

    @property
    def depths(self) -> np.ndarray:
        """For each round, the most splits on the way to a leaf of its trees."""
        depths, nodes = np.zeros(len(self.roots), np.int32), self.roots.ravel()
        rounds = np.arange(len(nodes)) // self.roots.shape[1]
        while (is_split := self.offsets[nodes] > 0).any():
            nodes, rounds = nodes[is_split], rounds[is_split]
            depths[rounds] += 1
            left = nodes + self.offsets[nodes]
            nodes, rounds = np.concatenate([left, left + 1]), np.tile(rounds, 2)
        return depths


def _arrays_named(key: str, saved: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values of all arrays under a key in UBJSON, one after another, and the length of each array.

    XGBoost writes an array as its type, its length and its raw values. Cutting those out is far faster than JSON.
    """
    header = re.escape(bytes([len(key)]) + key.encode() + b"[$") + b"(.)#L(.{8})"
    matches = list(re.finditer(header, saved, re.DOTALL))
    dtype, lengths = np.dtype(_UBJSON_TYPES[matches[0][1]]), [int.from_bytes(match[2]) for match in matches]
    parts = (saved[match.end() : match.end() + n * dtype.itemsize] for match, n in zip(matches, lengths, strict=True))
    return np.frombuffer(b"".join(parts), dtype), np.array(lengths)


def _set_bits(packed: np.ndarray, rows: np.ndarray, bits: np.ndarray) -> None:
    """Sets a bit in each of these rows, numbered as by `np.packbits`."""
    np.bitwise_or.at(packed.ravel(), rows * packed.shape[1] + bits // 8, np.uint8(0x80 >> bits % 8))
