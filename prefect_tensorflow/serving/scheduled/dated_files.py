"""A file of scores. It is written anew in one step, with the earlier rows that the new ones do not replace."""

import contextlib
import gzip
import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, json, parquet

from prefect_tensorflow.errors import InvalidSpecError, printable
from prefect_tensorflow.reading.readers.compression import suffix_of
from prefect_tensorflow.serving.output_files import check_replaceable, first_rows, write_output, writer_for
from prefect_tensorflow.serving.scheduled.scores import STAMP, Scores
from prefect_tensorflow.spec.paths import shown
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace


class DatedFile(Record):
    """The file that `score.output` names for one scoring."""

    url: str
    workspace: Workspace
    """It has the credentials."""
    overwrite: bool = False

    @property
    def name(self) -> str:
        return shown(self.url)

    def check(self) -> None:
        """Raises if something is in the way that the product did not write."""
        writer_for(self.url)
        if (info := self._file.info()) and info["type"] == "directory":
            raise InvalidSpecError(f"score.output: {self.name} is a folder. Name a file.")
        if not self.overwrite and not self._columns():
            check_replaceable(self._file, STAMP)

    def holds(self, model: str, scoring: str, digests: list[str]) -> bool:
        """Whether the scoring has written rows of an input with one of these digests."""
        if "input_digest" not in self._columns():
            return False
        rows = _of_scoring(model, scoring) & pc.field("input_digest").isin(digests)
        return any(len(table.filter(rows)) for table in self._read(STAMP.append(pa.field("input_digest", pa.string()))))

    def write(self, scores: Scores) -> list[str]:
        """Writes the scores, and returns notes on that."""
        self.check()
        schema, rows = scores.arrow_schema(), scores.batches()
        if (first := next(self._kept(scores), None)) is not None:  # It may have no rows.
            *leading, error = schema
            schema = pa.schema([*leading, *(field for field in first.schema if field.name not in schema.names), error])
            rows = (_with_columns(batch, schema) for batch in itertools.chain(self._kept(scores), rows))
        write_output(rows, schema, self._file, overwrite=True)
        return []

    @property
    def _file(self) -> Location:
        return self.workspace.locate(self.url)

    def _columns(self) -> list[str]:
        """Returns the names of the file's columns if a scoring wrote it, and else none."""
        info = self._file.info()
        names, _ = (first_rows(self._file) if info and info["size"] else None) or ([], [])
        return names if names[: len(STAMP)] == STAMP.names and names[-1] == "error" else []

    def _kept(self, scores: Scores) -> Iterator[pa.RecordBatch]:
        """Yields the earlier rows that these scores do not replace."""
        if not (names := self._columns()):
            return
        replaced = _of_scoring(scores.model, scores.scoring)
        if scores.inputs:
            replaced &= pc.field("input").isin(scores.input_names) if "input" in names else pc.scalar(False)
        schema = scores.arrow_schema()
        for table in self._read(schema):
            if len(kept := table.filter(~replaced)):
                types = [schema.field(field.name) if field.name in schema.names else field for field in kept.schema]
                with self._explaining_errors():
                    yield from kept.cast(pa.schema(types)).to_batches()

    def _read(self, known: pa.Schema) -> Iterator[pa.Table]:
        """Yields the file's rows. A format without types gets those of the `known` columns."""
        suffix, names = suffix_of(self.url), self._columns()
        with self._file.fs.open(self._file.path) as stored, self._explaining_errors():
            file = gzip.GzipFile(fileobj=stored) if self.url.lower().endswith(".gz") else stored
            if suffix == ".parquet":
                batches = parquet.ParquetFile(file, pre_buffer=False).iter_batches()
            elif suffix == ".csv":
                # A name that a spreadsheet would run was written behind an apostrophe.
                names = [name[1:] if name[:1] == "'" and name[1:] in known.names else name for name in names]
                types = dict.fromkeys(names, pa.string()) | dict(zip(known.names, known.types, strict=True))
                nulls = {"null_values": [""], "strings_can_be_null": True, "quoted_strings_can_be_null": False}
                reading = csv.ReadOptions(column_names=names, skip_rows_after_names=1, use_threads=False)
                parsing = csv.ParseOptions(newlines_in_values=True)
                batches = csv.open_csv(file, reading, parsing, csv.ConvertOptions(column_types=types, **nulls))
            else:  # At once, since a column that is not known may be null in the first rows.
                # Arrow takes a date that is written as text only for a timestamp.
                fields = [f.with_type(pa.timestamp("s")) if pa.types.is_date(f.type) else f for f in known]
                parsing = json.ParseOptions(explicit_schema=pa.schema(fields))
                batches = json.read_json(file, parse_options=parsing).to_batches()
            yield from map(pa.table, batches)

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            problem = f"the rows in {self.name} do not fit the new ones ({printable(str(error)[:200])})"
            raise InvalidSpecError(f"score.output: {problem}. Move that file away, and run again.") from None


def _of_scoring(model: str, scoring: str) -> pc.Expression:
    return (pc.field("model") == model) & (pc.field("scoring") == scoring)


def _with_columns(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Returns the batch with the schema's columns. Those that it lacks are null."""
    present = set(batch.schema.names)
    return pa.record_batch(
        [batch[f.name] if f.name in present else pa.nulls(len(batch), f.type) for f in schema], schema
    )
