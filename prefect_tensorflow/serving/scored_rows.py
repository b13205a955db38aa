"""Runs exported models over stored rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.features.schema import Schema
from prefect_tensorflow.features.spooling import Spool
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.objectives.metrics.base import Floats
from prefect_tensorflow.serving.scoring import Scorer


@dataclass
class ScoredRows:
    """All rows' outputs, and the few columns that judging them needs."""

    columns: dict[str, pa.Array]
    outputs: list[Outputs]
    """The outputs of each scorer, in their order. A wide one lies in a file: see `features.spooling`."""
    weights: Floats

    @classmethod
    def of(cls, batches: Iterable[Raw], scorers: list[Scorer], schema: Schema, extra_columns: list[str]) -> Self | None:
        """Runs each scorer over the batches, and keeps `extra_columns` too. None if there are no rows."""
        judged = (name for scorer in scorers for name in scorer.objective.judged_columns if name in schema)
        kept: dict[str, list[pa.Array]] = {name: [] for name in (*judged, schema.weight, *extra_columns) if name}
        outputs = [{name: Spool() for name in scorer.objective.judged_outputs} for scorer in scorers]
        rows = 0
        for raw in batches:
            for name, chunks in kept.items():
                chunks.append(to_arrow(raw[name]))
            for scorer, spools in zip(scorers, outputs, strict=True):
                for batch in scorer.judged_batches(schema.as_sent(raw)):
                    for name, values in batch.items():
                        spools[name].append(values)
            rows += len(next(iter(raw.values())))
        if not rows:
            return None
        columns = {name: pa.concat_arrays(chunks) for name, chunks in kept.items()}
        joined = [{name: spool.joined() for name, spool in spools.items()} for spools in outputs]
        return cls(columns, joined, columns[schema.weight].to_numpy() if schema.weight else np.ones(rows))


def to_arrow(values: Any) -> pa.Array:
    """A tensor with a value for each row, or a padded list of texts, as an Arrow array."""
    if values.shape.rank == 2:
        lists = tf.ragged.boolean_mask(values, values != "")
        return pa.LargeListArray.from_arrays(lists.row_splits.numpy(), to_arrow(lists.values))
    if values.dtype == tf.string:
        return pa.array(values.numpy(), pa.binary()).cast(pa.large_string())
    return pa.array(values.numpy())
