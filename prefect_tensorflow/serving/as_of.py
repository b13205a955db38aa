"""The time at which rows are scored if they have none of their own."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.reading import parsers
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.reading.loop import OpenFile
from prefect_tensorflow.reading.parsers.parsed import AmbiguousValueError, Notation
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.reading.parsers.timestamps import to_iso
from prefect_tensorflow.reading.readers.objects import ModelColumns
from prefect_tensorflow.schema.arrays import mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import PLAIN_NUMBER, Column
from prefect_tensorflow.serving.explanations import kept_text
from prefect_tensorflow.storage.records import Record

NOW = "now"
NO_TIME = "is missing, so the row has no time"


class AsOf(Record):
    """The time of an input that has no column of times."""

    column: str
    text: str
    """In ISO 8601 on the column's own clock, or a plain number."""
    fills_cells: bool
    """Whether it also stands in for a column's empty cells. Otherwise their rows are bad."""

    @classmethod
    def now(cls, column: Column, fills_cells: bool) -> Self:
        """The present, for a column of timestamps. Local times of no known zone go by this machine's clock."""
        zone = ZoneInfo(column.timezone) if column.timezone else None if column.has_local_times else UTC
        return cls(column=column.name, text=f"{datetime.now(zone):%Y-%m-%dT%H:%M:%S}", fills_cells=fills_cells)

    @classmethod
    def parse(cls, written: str, column: Column) -> Self:
        """The time that a user has named. Raises unless it is of the kind that the column holds."""
        if written == NOW and column.type == "timestamp":
            return cls.now(column, fills_cells=True)
        example = "2024-06-01 or 2024-06-01T08:00" if column.type == "timestamp" else f"those in {quoted(column.name)}"
        advice = f"Give a time such as {example}."
        if written == NOW:
            raise InvalidSpecError(f"as_of: the model's times are numbers, so there is no now. {advice}")
        for form in (column.replace(date_format=None), column):
            try:
                times = parsers.parse(pa.array([written]), form.replace(default=None), Notation(is_by_value=True))
            except AmbiguousValueError as error:
                problem = error.problem
                continue
            if not times.values.null_count:
                texts = to_iso(times.values) if column.type == "timestamp" else as_text(times.values).values
                return cls(column=column.name, text=texts[0].as_py().removesuffix("T00:00:00"), fills_cells=True)
            problem = times.problem_of(0) if times.bad[0] else "is no time"
        raise InvalidSpecError(f"as_of: {quoted(written)} {problem}. {advice}")

    @property
    def time(self) -> float:
        """As one of `durations.Times`."""
        is_number = re.match(PLAIN_NUMBER, self.text)
        return float(self.text) if is_number else datetime.fromisoformat(self.text).replace(tzinfo=UTC).timestamp()

    def applied_to(self, columns: list[Column]) -> list[Column]:
        """The columns, with this time as the default of the one that holds the times."""
        return [column.replace(default=self.text) if column.name == self.column else column for column in columns]

    def notes_on(self, rows: Sequence[Any], wanted: list[str]) -> list[str]:
        """A note if the first dict without a time has a key that is not `wanted`, which may be a misnamed time."""
        row = next((row for row in rows if isinstance(row, Mapping) and self.column not in row), {})
        keys, columns = list(map(str, row)), ModelColumns(wanted)
        others = [key for key in keys if not columns.uses(key)]
        if not others or self.column in map(columns.name_for, keys):
            return []
        return [f"A row has no {quoted(self.column)}, so it is scored as of now. Its {quoted(others[0])} is not read."]

    def show_in(self, rows: ConvertedRows, file: OpenFile, column: Column) -> None:
        """Writes this time into the raw cells that it stood in for, or rejects their rows if it may not."""
        converter, name = file.converter, self.column
        if name not in converter.names:
            rows.raw[name] = Cells.constant(self.text, len(rows.lines))
            note = f"it has no column {quoted(name)}, so its rows are scored as of now, {self.text}."
            if not self.fills_cells and note not in file.reader.notes:
                file.reader.notes.append(note)
            return
        written = converter.parse(rows, column.replace(default=None))
        is_empty = (mask(written.values.is_null()) & ~written.bad)[rows.raw[name].codes]
        if not self.fills_cells:
            rows.reject(is_empty, name, NO_TIME)
        elif is_empty.any():
            rows.raw[name] = Cells.of(pc.if_else(is_empty, self.text, kept_text(rows.raw[name])))
