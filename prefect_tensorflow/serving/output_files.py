"""Files of predictions: how they are written and read back, and what they may replace.

`predict` replaces only an earlier output. That is recognised by its content, whichever model wrote it.
"""

import gzip
import itertools
import json
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.reading.readers.base import MAX_ROW_BYTES
from prefect_tensorflow.reading.readers.compression import suffix_of
from prefect_tensorflow.spec.paths import shown
from prefect_tensorflow.storage.locations import Location

Writer = Callable[[Iterable[pa.RecordBatch], pa.Schema, pa.NativeFile], None]

NO_FORECAST = "No forecast: "
"""How an error in a forecast begins. One in the prediction of a row names its place in the input."""
_ROW_GROUP_BYTES = 64 << 20
"""Parquet's writer keeps a record of each column of each row group until the end, so the groups must be few."""
_JSON_VALUES = 100_000
"""How many values are Python objects at once."""
_FIRST_ROWS = 20
_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_NUMBER = r"^[-+]?\d+(\.\d+)?$"
_PREDICTION = re.compile(r"(.+/)?prediction", re.DOTALL)
_BESIDE_PREDICTION = re.compile(
    r".+/.+|(probability|quantile)_.*|mean|lower|upper|known_words|(vector|reason|value|effect)_\d+", re.DOTALL
)
_OWN_ERROR = re.compile(rf", \w+ \d+: |^{NO_FORECAST}")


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


def write_output(batches: Iterable[pa.RecordBatch], schema: pa.Schema, output: Location, overwrite: bool) -> None:
    """Writes the predictions to a local file, which takes the place of `output` once it is whole."""
    with tempfile.TemporaryDirectory() as folder:
        writer_for(output.url)(batches, schema, Path(folder, "output"))
        if not overwrite:  # Once more, since a file may have come there while the rows were scored.
            check_replaceable(output, schema)
        output.upload(Path(folder, "output"))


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
    # With several targets, the columns' names start with the user's text.
    names = _escape_formulas(pa.array(schema.names)).to_pylist()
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
    encoder = json.JSONEncoder(default=_in_iso)
    for part in (batch.slice(start, step) for batch in batches for start in range(0, len(batch), step)):
        file.write("".join(f"{encoder.encode(row)}\n" for row in part.to_pylist()).encode())


def _in_iso(moment: date) -> str:
    return moment.isoformat()


def _parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: pa.NativeFile) -> None:
    texts = [field.name for field in schema if pa.types.is_string(field.type)]
    with parquet.ParquetWriter(file, schema, use_dictionary=texts) as writer:
        held, size = [], 0
        for batch in batches:
            held.append(batch)
            size += batch.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write(pa.Table.from_batches(held))
                held, size = [], 0
        if held:
            writer.write(pa.Table.from_batches(held))


def check_replaceable(output: Location, schema: pa.Schema) -> None:
    """Raises if there is a file at `output` that is neither empty nor an earlier output.

    `schema` is that of the predictions that are to be written.
    """
    info = output.info()
    if info and info["size"] and not _holds_predictions(output, schema):
        raise InvalidSpecError(
            f"output: {shown(output.url)} exists, and is not an earlier output of predict. "
            "Choose another name, or replace it with --overwrite (overwrite=True in a flow)."
        )


def _holds_predictions(file: Location, schema: pa.Schema) -> bool:
    """Whether the file has the columns of predictions, after any kept ones, and errors as `predict` words them."""
    if not (start := first_rows(file)):
        return False
    names, rows = start
    if not names:  # Compressed JSON Lines without a row.
        return not rows
    first = next((index for index, name in enumerate(names) if _PREDICTION.fullmatch(name)), None)
    if first is None or names[-1] != "error":
        return False
    # A kept column may itself be named like a prediction, so all that this run keeps is allowed too.
    if not all(name in schema.names or _BESIDE_PREDICTION.fullmatch(name) for name in names[first + 1 : -1]):
        return False
    # In a user's own table, "error" is more likely a difference from the truth.
    return all(_OWN_ERROR.search(str(row["error"])) for row in rows if row.get("error") not in (None, ""))
