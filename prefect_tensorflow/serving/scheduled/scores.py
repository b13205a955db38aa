"""The rows that a scoring writes: its predictions, behind columns that say where each came from."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from prefect_tensorflow.execution import progress
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

STAMP = pa.schema(
    {"model": pa.string(), "version": pa.int32(), "scoring": pa.string(), "as_of": pa.timestamp("s", "UTC")}
)
"""The first columns of every table and dated file."""
_ORIGIN = pa.schema({"input": pa.string(), "input_digest": pa.string()})
"""The next ones, if the rows come from `score.input`."""
_BATCH_CELLS = 200_000


class InputFile(Record):
    """A file of `score.input`. In a folder of images, each image is one."""

    name: str
    digest: str
    rows: int = 0


class Scores(Record):
    """The predictions of one run.

    They replace the rows of the same model and scoring. With `inputs`, they replace only those from files of the same
    names, so that a further file adds its rows.
    """

    model: str
    version: int
    scoring: str
    as_of: datetime
    inputs: list[InputFile] = []
    """In the order of their rows."""
    workspace: Workspace
    path: str
    """Of the Parquet file that `predict` wrote, in the workspace."""

    @property
    def input_names(self) -> list[str]:
        return [file.name for file in self.inputs]

    def arrow_schema(self) -> pa.Schema:
        """Returns the columns of the rows. A column of the user's that has the name of one of ours gets a suffix."""
        file = self.workspace / self.path
        with file.fs.open(file.path) as stored:
            predicted = parquet.read_schema(stored)
        fields = [*STAMP, *(_ORIGIN if self.inputs else ())]
        taken = {*STAMP.names, *_ORIGIN.names}
        for field in predicted:
            name = field.name
            while name in taken:
                name = f"{name} (input)"
            taken.add(name)
            is_in_seconds = pa.types.is_timestamp(field.type) and field.type.unit == "ms"  # Parquet has no seconds.
            fields.append(pa.field(name, pa.timestamp("s", field.type.tz) if is_in_seconds else field.type))
        return pa.schema(fields)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yields the rows. Only one batch is in memory at a time."""
        schema, file = self.arrow_schema(), self.workspace / self.path
        stamp = [self.model, self.version, self.scoring, self.as_of.replace(microsecond=0)]
        origins = [pa.array(self.input_names), pa.array([each.digest for each in self.inputs])] if self.inputs else []
        ends, start = np.cumsum([each.rows for each in self.inputs]), 0
        with file.fs.open(file.path) as stored:
            predictions = parquet.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False)
            for batch in predictions.iter_batches(_BATCH_CELLS // len(schema) + 1):
                input_of_row = np.searchsorted(ends, np.arange(start, start + len(batch)), "right")
                columns = [
                    *(pa.repeat(value, len(batch)) for value in stamp),
                    *(values.take(input_of_row) for values in origins),
                    *batch.columns,
                ]
                yield pa.record_batch(columns, schema.names).cast(schema)
                start += len(batch)
                progress.report(start / predictions.metadata.num_rows, f"{start:,} rows sent")
