"""Tells from two datasets' records whether two target columns give the same rows the same labels."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Literal

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.schema import Column
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.serving.scored_rows import to_arrow

Likeness = Literal["same", "renamed", "other", "unknown"]
_LabelsByRow = dict[int, Counter[Hashable]]
"""For the hash of a row's inputs, how often each label comes with it."""

_SAMPLED_ROWS = 20_000


def likeness(before: Shards, old: Column, now: Shards, new: Column) -> Likeness:
    """How the labels of the two targets relate on the rows that both datasets hold. Unknown if they share none.

    Rows are recognised by their other values, so their order, their files and their splits may have changed.
    """
    shared = _shared_columns(before, now, without={old.name, new.name})
    stride = max(before.dataset.rows.read // _SAMPLED_ROWS, 1)
    if not shared or old.type != new.type:
        return "unknown"
    earlier, later = _labels_by_row(before, old, shared, stride), _labels_by_row(now, new, shared, stride)
    if not (pairs := [(labels, later[row]) for row, labels in earlier.items() if row in later]):
        return "unknown"
    if all(then <= labels for then, labels in pairs):
        return "same"
    return "renamed" if old.type == "category" and _are_renamed(pairs) else "other"


def _shared_columns(before: Shards, now: Shards, without: set[str]) -> list[str]:
    """The names of the files' columns that both datasets store as single values of one type."""
    one, other = (
        {(column.name, column.type) for column in shards.dataset.schema.file_columns if not column.repeated}
        for shards in (before, now)
    )
    return sorted(name for name, _ in one & other if name not in without)


def _labels_by_row(shards: Shards, target: Column, shared: list[str], stride: int) -> _LabelsByRow:
    """The labels of about one in `stride` of the rows. Equal rows are chosen alike in any dataset."""
    dataset, labels = shards.dataset, defaultdict[int, Counter[Hashable]](Counter)
    files = [shard for of_split in dataset.shards.values() for shard in of_split]
    for raw in shards.rows(files, dataset.schema.columns):
        sent = dataset.schema.as_sent(raw)
        of_cells = tf.concat([tf.fingerprint(sent[name]) for name in shared], axis=1)
        hashes = tf.fingerprint(of_cells).numpy().view(np.uint64)[:, 0]
        chosen = np.flatnonzero(hashes % np.uint64(stride) == 0)
        for row, label in zip(
            hashes[chosen].tolist(), to_arrow(raw[target.name]).take(chosen).to_pylist(), strict=True
        ):
            if label != "" and label == label:  # A missing number is NaN, which differs from itself.
                labels[row][frozenset(label) if isinstance(label, list) else label] += 1
    return labels


def _are_renamed(pairs: list[tuple[Counter[Hashable], Counter[Hashable]]]) -> bool:
    """Whether each old label has become one new label of its own."""
    votes = defaultdict[Hashable, Counter[Hashable]](Counter)
    for then, now in pairs:
        for old in then:
            votes[old].update({new: min(then[old], count) for new, count in now.items()})
    names = {old: counts.most_common(1)[0][0] for old, counts in votes.items()}
    is_one_to_one = len(set(names.values())) == len(names)
    return is_one_to_one and all(now[names[old]] >= count for then, now in pairs for old, count in then.items())
