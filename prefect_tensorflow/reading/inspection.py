"""Shows how a file is read, with the reader and the inference of a run."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.reading.inference import formulas
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.resolution import as_declared
from prefect_tensorflow.reading.inference.sampling import Sampler
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.parsers.timestamps import to_iso
from prefect_tensorflow.reading.report import FIRST_REJECTIONS, ParseCounts, ReportsByFile
from prefect_tensorflow.schema.arrays import is_bytes
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Derivation
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.definitions import Definitions
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.sources import Source


class InspectedColumn(Record):
    """A column's type, and the number of rows in which it is missing."""

    name: str
    type: str
    missing: int
    length: int | None = None


class Inspection(Record):
    """What `inspect` found: the counts of rows, the columns, the first rows and the detected dialect."""

    rows: int = 0
    """The number of rows that were neither rejected nor filtered out."""
    rejected: int = 0
    filtered: int = 0
    columns: list[InspectedColumn] = []
    head: list[dict[str, Any]] = []
    dialect: dict[str, str | int | bool] = {}
    rejections: list[str] = []
    notes: list[str] = []


def inspect(data: Data, head_rows: int = 5, snapshot: Source | None = None) -> tuple[Inspection, InferredSchema]:
    """Reads all of `data.train`, a list of resolved patterns, or else the `snapshot` of `data.query`.

    Returns what it found, and the inferred types. As in a run, the files are read again if they contradict a type.
    """
    files = [snapshot] if snapshot else training_files(data)
    definitions = Definitions.of(data)
    sampler = Sampler(files, data, {}, [*(field.column for field in data.fields), *definitions.file_columns])
    inferred = sampler.add_columns(InferredSchema())
    declared = {field.column: field.type for field in data.fields if field.type}
    while True:
        columns = as_declared(inferred, data)
        inferred = sampler.add_derived(inferred, formulas.bind(definitions, columns, inferred, data))
        derivation = formulas.bind(definitions, columns, inferred, data)
        inspection, parse_counts = _read(files, data, inferred, derivation, head_rows)
        undeclared = (column.name for column in columns if column.type == "number" and column.name not in declared)
        counted = (name for name in undeclared if name in parse_counts)
        widened = {name for name in counted if not parse_counts[name].suits_numbers(data.max_bad_fraction)}
        if not widened:
            return inspection, inferred
        inferred = inferred.replace(columns=[sampler.widened(c) if c.name in widened else c for c in inferred.columns])


def training_files(data: Data) -> list[Source]:
    """The files of `data.train`, a list of resolved patterns."""
    patterns = list(data.train or [])
    files = sources.find(patterns, {}, sources.exclusions(data.exclude, patterns, {}))
    return sources.paired(files, data.parallel, {}) if data.parallel else files


def _read(
    files: list[Source], data: Data, inferred: InferredSchema, derivation: Derivation, head_rows: int
) -> tuple[Inspection, dict[str, ParseCounts]]:
    """Reads all files with these columns, and counts how well the values suit their types."""
    missing: Counter[str] = Counter()
    head: list[dict[str, Any]] = []
    parts = []
    for source in files:
        with read(source, {}, data.reading, inferred.names, inferred.decimal_marks) as file:
            for rows in file.batches(derivation):
                good = np.flatnonzero(~rows.rejected)
                missing.update({name: int(cells.missing()[good].sum()) for name, cells in rows.cells.items()})
                first = good[: head_rows - len(head)]
                shown = {name: _display_values(cells.take(first)) for name, cells in rows.cells.items()}
                head += [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]
        parts.append((source.name, file.report()))
    reports = ReportsByFile(parts)
    of_files = reports.notes(derivation.inputs)
    left_out = [f"Column {quoted(name)} is left out: no type can hold its values." for name in inferred.unusable]
    inspection = Inspection(
        rows=reports.total.accepted,
        rejected=reports.total.rejected,
        filtered=reports.total.filtered,
        columns=[
            InspectedColumn(name=c.stored_name, type=c.type, missing=missing[c.stored_name], length=c.length)
            for c in (*derivation.inputs, *derivation.derived)
        ],
        head=head,
        dialect=reports.total.dialect,
        rejections=reports.examples(FIRST_REJECTIONS, with_values=True),
        notes=[*left_out, *of_files],
    )
    return inspection, reports.total.parse_counts


def _display_values(cells: Cells) -> list[Any]:
    """The cells as values for JSON. Bytes are shown by their size, and timestamps in ISO 8601."""
    values = cells.to_arrow()
    if is_bytes(values.type):
        return [value and f"<{len(value):,} bytes>" for value in values.to_pylist()]
    if pa.types.is_timestamp(values.type):
        values = to_iso(values)
    return [_json_value(value) for value in values.to_pylist()]


def _json_value(value: Any) -> Any:
    """The value with whole floats as integers, and None for those that are not finite."""
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
