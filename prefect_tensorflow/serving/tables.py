"""Writes predictions as CSV, JSON Lines or Parquet, a batch at a time, and reads the start of such a file."""

import gzip
import itertools
import json
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.preprocessing.readers.base import MAX_ROW_BYTES
from prefect_tensorflow.preprocessing.readers.compression import suffix_of
from prefect_tensorflow.storage.locations import Location

Writer = Callable[[Iterable[pa.RecordBatch], pa.Schema, pa.NativeFile], None]

_ROW_GROUP_BYTES = 64 << 20
"""Parquet's writer keeps a record of each column of each row group until the end, so the groups must be few."""
_JSON_VALUES = 100_000
"""How many values are Python objects at once."""
_FIRST_ROWS = 20
_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_NUMBER = r"^[-+]?\d+(\.\d+)?$"


def writer_for(url: str) -> Callable[[Iterable[pa.RecordBatch], pa.Schema, Path], None]:
    """The function that writes batches to a local file, in the format that the URL's suffix names."""
    writers: dict[str, Writer] = {".csv": _csv, ".jsonl": _json_lines, ".ndjson": _json_lines, ".parquet": _parquet}
    suffix = suffix_of(url)
    if suffix not in writers or not url.lower().endswith((suffix, f"{suffix}.gz")):
        raise InvalidSpecError(f"output: {url} must end in .csv, .jsonl or .parquet, which .gz may follow.")

    def write(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path) -> None:
        with pa.output_stream(str(path), compression="gzip" if url.lower().endswith(".gz") else None) as file:
            writers[suffix](batches, schema, file)

    return write


def first_rows(location: Location) -> tuple[list[str], list[dict[str, Any]]] | None:
    """The column names and the first rows of a file. None if it is not in the form that `writer_for` gives it."""
    suffix = suffix_of(location.url)
    with location.fs.open(location.path) as stored:
        file = gzip.GzipFile(fileobj=stored) if location.url.lower().endswith(".gz") else stored
        try:
            if suffix == ".csv":
                reading, parsing = csv.ReadOptions(block_size=MAX_ROW_BYTES), csv.ParseOptions(newlines_in_values=True)
                reader = csv.open_csv(file, reading, parsing)
                names, batches = reader.schema.names, iter(reader)
            elif suffix == ".parquet":
                table = parquet.ParquetFile(file)
                names, batches = table.schema_arrow.names, table.iter_batches(_FIRST_ROWS)
            else:
                lines = itertools.islice(iter(lambda: file.readline(MAX_ROW_BYTES), b""), _FIRST_ROWS)
                rows = [dict(json.loads(line)) for line in lines]
                return list(rows[0]) if rows else [], rows
            batch = next(batches, None)
            return names, batch[:_FIRST_ROWS].to_pylist() if batch else []
        except (ValueError, TypeError, EOFError, gzip.BadGzipFile, zlib.error):
            return None


def _csv(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: pa.NativeFile) -> None:
    names = _escape_formulas(
        pa.array(schema.names)
    ).to_pylist()  # With several targets, they start with the user's text.
    schema = pa.schema(zip(names, schema.types, strict=True))
    with csv.CSVWriter(file, schema) as writer:
        for batch in batches:
            writer.write(pa.record_batch([_escape_formulas(column) for column in batch.columns], schema))


def _escape_formulas(column: pa.Array) -> pa.Array:
    """The column with an apostrophe before text that a spreadsheet would run. A number such as -1 needs none."""
    if not pa.types.is_string(column.type):
        return column
    risky = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def _json_lines(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: pa.NativeFile) -> None:
    step = max(_JSON_VALUES // len(schema), 64)
    for part in (batch.slice(start, step) for batch in batches for start in range(0, len(batch), step)):
        file.write("".join(f"{json.dumps(row)}\n" for row in part.to_pylist()).encode())


def _parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: pa.NativeFile) -> None:
    texts = [field.name for field in schema if pa.types.is_string(field.type)]
    with parquet.ParquetWriter(file, schema, use_dictionary=texts) as writer:
        held, size = [], 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
                writer.write(pa.Table.from_batches(held))
                held, size = [], 0
        if held:
            writer.write(pa.Table.from_batches(held))
