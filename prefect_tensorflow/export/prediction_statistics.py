"""The distribution of a model's predictions. It is stored with the model, and later ones are compared with it."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.reading.summaries import summarise
from prefect_tensorflow.registry.card import ASSETS
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics

PREDICTIONS = f"{ASSETS}/predictions.json"
"""The file in a model's folder. A forecaster has none."""
_COUNTED_VALUES = 20_000
_MOST_PROBABILITIES = 20


def compared_outputs(objective: JointObjective) -> dict[str, list[Column]]:
    """Returns each target's prediction by its name, followed by the probabilities of its labels if those are few.

    A prediction that is a text of the model's own making is compared by its length.
    """
    outputs = {}
    for prefix, part in objective.by_prefix.items():
        fields = {field.name: field.type for field in part.prediction_fields}
        of_strings = "text" if part.source else "category"
        prediction = Column(
            name=f"{prefix}prediction", type=of_strings if fields["prediction"] == pa.string() else "number"
        )
        probabilities = [Column(name=prefix + n, type="number") for n in fields if n.startswith("probability_")]
        outputs[prediction.name] = [prediction, *(probabilities if len(probabilities) <= _MOST_PROBABILITIES else ())]
    return outputs


def summarise_columns(columns: list[Column], values: Mapping[str, pa.Array | pa.ChunkedArray]) -> Statistics:
    """Returns the statistics of Arrow columns, of which there is at least one. NaN and infinities count as missing."""
    cells = {c.name: Cells.of(_finite(values[c.name]) if c.type == "number" else values[c.name]) for c in columns}
    return summarise(columns, cells, _COUNTED_VALUES)


def _finite(numbers: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.if_else(pc.is_finite(numbers), numbers.cast(pa.float64()), None)
