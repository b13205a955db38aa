"""Permutation importance: how much a model's loss rises when the values of a column are shuffled among the rows."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from prefect_tensorflow.export.scoring import to_arrow
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.evaluation import Evaluate

_SHUFFLED_ROWS, _SHUFFLED_CELLS = 2000, 30_000
"""The sample is scored once for each column, so a wide table gets a smaller one."""
_MAX_SHUFFLED_COLUMNS = 100
"""Without the features of related tables, which have a limit of their own."""
_ROWS_AT_ONCE = 4096
"""A small sample is scored with several columns' shuffles in one call, since each call has a fixed cost."""


def sample_size(columns: Sequence[Column]) -> int:
    """On how many rows to measure the importance of these columns. It is 0 if they are too few or too many."""
    if len(columns) < 2 or sum(not column.related for column in columns) > _MAX_SHUFFLED_COLUMNS:
        return 0
    # Related features are alike, so each matters less.
    cells = _SHUFFLED_CELLS * (2 if any(column.related for column in columns) else 1)
    return min(_SHUFFLED_ROWS, cells // len(columns))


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
    versions = [inputs, *(inputs | {column.name: tf.gather(inputs[column.name], order)} for column in columns)]
    at_once = 1 if any(column.type == "image" for column in columns) else max(_ROWS_AT_ONCE // rows, 1)
    losses = []
    for first in range(0, len(versions), at_once):
        batch = versions[first : first + at_once]
        outputs = score({name: tf.concat([version[name] for version in batch], 0) for name in inputs})
        for start in range(0, len(batch) * rows, rows):
            own = {name: values[start : start + rows] for name, values in outputs.items()}
            losses.append(objective.results(truth, own, Evaluate()).losses() @ weights)
    return np.array(losses)


def rises(columns: Sequence[Column], losses: Floats) -> dict[str, float]:
    """For each column, the share by which it raises the loss, given the `shuffled_losses`. The largest comes first."""
    shares = (losses[1:] / max(losses[0], 1e-12) - 1).tolist()
    return dict(sorted(zip((column.name for column in columns), shares, strict=True), key=lambda item: -item[1]))
