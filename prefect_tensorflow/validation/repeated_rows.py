"""Finds test files that repeat the rows which the model learns from, and so would flatter it."""

import numpy as np

from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.row_matching import hashes_of

_TOLERATED_SHARE = 0.05


def repeated_share(dataset: Dataset, columns: list[str], workspace: Workspace) -> float | None:
    """The share of the test rows that equal a learned row in these columns, or None if that is as it should be.

    Where few different rows are possible, fresh ones repeat earlier ones too. They do so about as often as the learned
    rows repeat each other.
    """
    source, compared = Shards(dataset, workspace), [[dataset.schema[name] for name in columns]]
    (learned,) = hashes_of(source, [*dataset.shards["train"], *dataset.shards["validation"]], compared)
    (tested,) = hashes_of(source, dataset.shards["test"], compared)
    distinct, copies = np.unique(learned, return_counts=True)
    usual, share = copies[copies > 1].sum() / len(learned), float(np.isin(tested, distinct).mean())
    chance = 3 * (usual * (1 - usual) * (1 / len(tested) + 1 / len(learned))) ** 0.5
    return share if share > usual + chance + _TOLERATED_SHARE else None
