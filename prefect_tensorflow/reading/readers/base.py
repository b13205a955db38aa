"""The interface that all readers implement, and the limits that they enforce."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, ClassVar, Literal, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.schema.columns import align
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.records import Record

BATCH_BYTES = 8 << 20
"""How many bytes of a file are read for one batch."""
MAX_BATCH_BYTES = 32 << 20
"""The most that a batch of several rows holds once it is unpacked. A worker needs several times as much for it."""
MAX_ROW_BYTES = 32 << 20
MAX_COLUMNS = 20_000
MAX_NESTING = 16
_LEADING_QUOTATION = re.compile(r'^"(\\.|[^"\\])*"')

Purpose = Literal["training", "evaluation", "prediction", "memory"]
"""Why rows are read. `memory` is a prediction for rows that a program supplies, which share no file's notation."""


class NoRowsError(InvalidDataError):
    """A file holds nothing, not even a header."""


class Span(Record):
    """A part of a file that one worker reads. The default is the whole file.

    Each reader chooses the unit of `start` and `stop`, such as bytes or row groups.
    """

    start: int = 0
    stop: int | None = None
    first_line: int = 1


class Rejection(NamedTuple):
    """A row that cannot be used: where it starts, and why."""

    line: int
    reason: str
    """Any text from the row must come first, as `quoted` gives it, so that `without_value` can remove it."""

    @property
    def without_value(self) -> str:
        """The reason without the row's content, for reports, logs and error messages."""
        rest = _LEADING_QUOTATION.sub("", self.reason)
        if rest == self.reason:
            return rest
        return f"the value{rest}" if rest.startswith(" in column ") else f"it{rest}"


@dataclass(frozen=True)
class Batch:
    """Some rows of a file, with the values as its format gives them."""

    table: pa.Table
    """[rows, columns], in any Arrow types. The parsers convert them, so text may stay text."""
    lines: npt.NDArray[np.int64]
    """[rows]: where each row starts in its file, counted from 1 in the reader's `unit`."""
    rejections: list[Rejection] = field(default_factory=list)
    """Rows that could not be made part of the table."""
    by_kind: dict[str, pa.StructArray] = field(default_factory=dict)
    """For columns that mix kinds of value, such as numbers and text: `Cells.by_kind`, by name."""


@dataclass(frozen=True)
class Request:
    """What a reader is told about its file, and how to read it."""

    name: str
    """The file, as messages call it."""
    suffix: str
    """The suffix of the content, which for `a.csv.gz` is `.csv`."""
    is_compressed: bool
    reading: Reading
    wanted: frozenset[str]
    """Column names that the spec or the schema knows, which help to find the header."""
    purpose: Purpose = "training"

    @property
    def is_scored(self) -> bool:
        """Whether a trained model takes the rows. `wanted` then has every column that matters."""
        return self.purpose != "training"

    @property
    def keeps_empty_rows(self) -> bool:
        """Whether rows of empty cells are kept, as they must be when each input row needs a prediction."""
        return self.purpose in ("prediction", "memory")

    def distinct_names(self, names: list[str]) -> list[str]:
        """The columns' names, with another for each repeat of one that the model does not take."""
        if not self.is_scored or len(set(names)) == len(names):
            return names
        distinct: list[str] = []
        seen: set[str] = set()
        for number, name in enumerate(names, 1):
            is_spare = name and name in seen and self.wanted.isdisjoint(align([name], self.wanted))
            distinct.append(f"{name} (column {number})" if is_spare else name)
            seen.add(name)
        return distinct

    def refuse(self, problem: str, line: int | None = None) -> InvalidDataError:
        """The error to raise when the whole file cannot be read. It names the file and the line."""
        where = f"{self.name}, line {line}" if line else self.name
        return InvalidDataError(f"{where}: {problem}")

    def refuse_long_row(self, number: int, unit: str = "line") -> InvalidDataError:
        """The error for a row of more than `MAX_ROW_BYTES`. `unit` is what its number counts."""
        advice = "Look for a quote that is never closed, or keep" if unit == "line" else "Keep"
        return InvalidDataError(
            f"{self.name}, {unit} {number}: the row is longer than the limit of {MAX_ROW_BYTES >> 20} MB. "
            f"{advice} such large values in files of their own."
        )

    def check_columns(self, count: int, line: int | None = None) -> None:
        """Raises if a file with this many columns has too many."""
        if count > MAX_COLUMNS:
            raise self.refuse(f"{count:,} columns exceed the limit of {MAX_COLUMNS:,}. Use a vector column.", line)


class Reader(ABC):
    """Reads the rows of one file format, as batches of Arrow columns. `file` is already decompressed.

    A row that cannot be read becomes a `Rejection`. For a file that cannot be read, raise `request.refuse(...)`.
    To add a format, list its reader in `readers._READERS`, and its name under `format` in `spec/data.py`.

    Example:
        class ArrowReader(Reader):
            format = "arrow"
            revision = 1
            suffixes = (".arrows",)
            unit = "row"

            def batches(self, span: Span) -> Iterator[Batch]:
                tables = map(pa.table, pa.ipc.open_stream(self.file))
                return batches_of_tables(tables, self.request, self.notes)
    """

    format: ClassVar[str]
    """The value of `data.format` that chooses this reader."""
    revision: ClassVar[int]
    """Raise it when a file gives other rows than before, so that stored records are made again."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    magic: ClassVar[tuple[bytes, ...]] = ()
    """The bytes with which files of this format can start."""
    unit: str = "line"
    """What `Batch.lines` counts."""
    wraps_values: ClassVar[bool] = False
    """Whether single values come as lists of one."""

    def __init__(self, file: IO[bytes], request: Request) -> None:
        self.file = file
        self.request = request
        self.dialect: dict[str, str | int | bool] = {"format": self.format}
        """What was detected, under the keys with which a spec can overrule it."""
        self.notes: list[str] = []
        """Guesses that the user should know of."""

    def spans(self, size: int) -> list[Span]:
        """Divides the file into parts of about `size` bytes, if its format allows."""
        return [Span()]

    @abstractmethod
    def batches(self, span: Span) -> Iterator[Batch]:
        """The rows of one part of the file, in order."""


class EmptyReader(Reader):
    """Reads a file with nothing in it, which Spark and similar tools write for a part that got no rows."""

    format = "empty"

    def batches(self, span: Span) -> Iterator[Batch]:
        return iter(())
