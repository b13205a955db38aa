"""Permutation importance: how much a model's loss rises when the values of a column are shuffled among the rows."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from prefect_tensorflow.export.scoring import to_arrow
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.evaluation import Evaluate

_LEAST_ROWS, _MOST_ROWS, _SHUFFLED_CELLS = 300, 2000, 15_000
"""The sample is scored up to once for each column, so a wide table gets a smaller one."""
_CELLS_WITH_RELATED = 60_000
"""The features of related tables are alike, so each matters less, and takes more rows to measure."""
_MAX_SHUFFLED_COLUMNS = 100
"""Without the features of related tables, which have a limit of their own."""
_ROWS_AT_ONCE = 4096
"""A small sample is scored with several columns' shuffles in one call, since each call has a fixed cost."""


def sample_size(columns: Sequence[Column]) -> int:
    """On how many rows to measure the importance of these columns. It is 0 if they are too few or too many."""
    if len(columns) < 2 or sum(not column.related for column in columns) > _MAX_SHUFFLED_COLUMNS:
        return 0
    if any(column.related for column in columns):
        return min(_CELLS_WITH_RELATED // len(columns), _MOST_ROWS)
    return min(max(_SHUFFLED_CELLS // len(columns), _LEAST_ROWS), _MOST_ROWS)


def shuffled_losses(
    score: Callable[[Raw], Outputs],
    inputs: Raw,
    columns: Sequence[Column],
    objective: JointObjective,
    stored: Raw,
    weight: str | None,
) -> Floats:
    """The total loss of some rows as they are, and then with each of the columns shuffled.

    `inputs` are the rows as `score` takes them, and `stored` as the records have them, with their targets and weights.
    """
    truth = {name: to_arrow(stored[name]) for name in objective.judged_columns}
    rows = len(next(iter(truth.values())))
    weights = stored[weight].numpy() if weight else np.ones(rows)
    order = np.random.default_rng(0).permutation(rows)
    # Only the rows that get another value are scored again. In a column of flags or categories, they are few.
    changed = {column.name: _changed_rows(inputs[column.name].numpy(), order) for column in columns}
    at_once = rows if any(column.type == "image" for column in columns) else max(_ROWS_AT_ONCE, rows)

    def loss_of(outputs: Outputs) -> float:
        return float(objective.results(truth, outputs, Evaluate()).losses() @ weights)

    unshuffled = score(inputs)
    unshuffled_loss = loss_of(unshuffled)
    losses = dict.fromkeys(changed, unshuffled_loss)
    for batch in _batches(changed, at_once):
        places = np.concatenate([changed[name] for name in batch])
        shuffled = np.repeat(batch, [len(changed[name]) for name in batch])
        outputs = score({n: tf.gather(inputs[n], np.where(shuffled == n, order[places], places)) for n in inputs})
        for name in batch:
            own = {key: values.copy() for key, values in unshuffled.items()}
            for key, values in own.items():
                values[changed[name]] = outputs[key][shuffled == name]
            losses[name] = loss_of(own)
    return np.array([unshuffled_loss, *losses.values()])


def _changed_rows(values: np.ndarray, order: Indices) -> Indices:
    """The rows that have another value when the values are put in this order."""
    differs = values != values[order]
    if values.dtype.kind == "f":
        differs &= ~(np.isnan(values) & np.isnan(values[order]))
    return np.flatnonzero(differs.any(axis=tuple(range(1, differs.ndim))))


def _batches(changed: Mapping[str, Indices], most_rows: int) -> list[list[str]]:
    """Groups the columns that have changed rows, so that no group has more of those than `most_rows`."""
    batches: list[list[str]] = []
    room = 0
    for name in (name for name in changed if len(changed[name])):
        if len(changed[name]) > room:
            batches.append([])
            room = most_rows
        batches[-1].append(name)
        room -= len(changed[name])
    return batches


def rises(columns: Sequence[Column], losses: Floats) -> dict[str, float]:
    """For each column, the share by which it raises the loss, given the `shuffled_losses`. The largest comes first."""
    shares = (losses[1:] / max(losses[0], 1e-12) - 1).tolist()
    return dict(sorted(zip((column.name for column in columns), shares, strict=True), key=lambda item: -item[1]))
