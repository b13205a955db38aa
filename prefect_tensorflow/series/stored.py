"""A dataset's series as they are stored."""

from typing import Self

import pyarrow as pa

from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesRows, SeriesTable
from prefect_tensorflow.series.windows import HoldOut
from prefect_tensorflow.storage.entries import Attempt, StoredFile
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace


class StoredSeries(Record):
    """The series of a dataset, their plan, and the periods that are held out of them."""

    plan: SeriesPlan
    hold_out: HoldOut
    count: int
    entities: StoredFile
    rows: StoredFile

    @classmethod
    def write(cls, attempt: Attempt, table: SeriesTable, plan: SeriesPlan, hold_out: HoldOut) -> Self:
        arrays = [table.series, table.times, table.targets, *table.columns.values()]
        rows = pa.Table.from_arrays(arrays, ["series", "time", "target", *table.columns])
        return cls(
            plan=plan,
            hold_out=hold_out,
            count=table.count,
            entities=attempt.write("entities.arrow", _encoded(pa.table(table.entities))),
            rows=attempt.write("series.arrow", _encoded(rows)),
        )

    def load(self, workspace: Workspace) -> SeriesTable:
        entities, rows = (pa.ipc.open_file(file.read(workspace)).read_all() for file in (self.entities, self.rows))
        series, times, targets, *others = (column.chunk(0) for column in rows.columns)
        names = {name: entities[name].combine_chunks() for name in entities.column_names}
        columns = dict(zip(rows.column_names[3:], others, strict=True))
        stored = SeriesRows(names, series.to_numpy(), times.to_numpy(), targets.to_numpy(), columns)
        return SeriesTable.of(stored, self.plan.frequency, self.plan.gaps)


def _encoded(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()
