"""A published model that takes rows as readers give them. Files, Python and HTTP all pass through it."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, listed, quoted, suggestion
from prefect_tensorflow.export.scoring import Scorer
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.reading.loop import Joiner, OpenFile, read_memory
from prefect_tensorflow.reading.parsers.images import BASE64
from prefect_tensorflow.reading.parsers.timestamps import to_iso
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.reading.readers.memory import MemoryReader
from prefect_tensorflow.registry.card import STATISTICS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.arrays import list_lengths, value_sizes
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Derivation
from prefect_tensorflow.schema.related import plans_giving
from prefect_tensorflow.schema.spellings import as_learned
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.as_of import NO_TIME
from prefect_tensorflow.serving.effects.explainer import Explainer
from prefect_tensorflow.serving.explanations import Extras, kept_text, reason_columns
from prefect_tensorflow.serving.fast_path import FastPath
from prefect_tensorflow.serving.log.layout import Layout
from prefect_tensorflow.serving.parsed_rows import ParsedRows, between
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.related.in_memory import HeldTables
from prefect_tensorflow.serving.related.matches import Matches
from prefect_tensorflow.serving.related.sources import names_in, tables_read_for
from prefect_tensorflow.serving.unknown_values import Unusual, UsualValues
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.storage.workspace import Workspace

_SCORED_BYTES = 2 << 20
"""The most raw values that one call of the model takes. Splitting a text into tokens takes 100 times its size."""


@dataclass
class Scored:
    """The predictions for rows from memory, and what there is to tell about them."""

    table: pa.Table
    unknown: dict[str, int] = field(default_factory=dict)
    """For each column that has any, the rows with a value that the model never saw."""
    notes: list[str] = field(default_factory=list)
    as_given: dict[str, list[Any]] = field(default_factory=dict)
    """For dicts: the caller's own values of the entity and the time, which the table has as text."""
    parsed: list[ParsedRows] = field(default_factory=list)
    """The inputs of the table's rows, for the log."""

    def rows(self, start: int = 0, stop: int | None = None) -> list[dict[str, Any]]:
        """The predictions as dicts. An entity or a time that was given as a number or a date is one here too."""
        rows = self.table[start:stop].to_pylist()
        for name, values in self.as_given.items():
            for row, value in zip(rows, values[start:stop], strict=True):
                if isinstance(value, int | float | np.number | date) and value == value:  # NaN differs from itself.
                    row[name] = value
        return rows


class Predictor:
    """Reads values as they were read in training, and gives each row a prediction or an error.

    It does not change after it is made, so threads may share it.
    """

    def __init__(
        self,
        scorer: Scorer,
        training: Statistics,
        settings: InputSettings,
        extras: Extras,
        tables: HeldTables | None = None,
        explainer: Explainer | None = None,
    ) -> None:
        """Rows from memory are joined to the `tables`, which are those that the settings name."""
        self.scorer, self.card, self.training, self._extras = scorer, scorer.card, training, extras
        self.settings, self.tables = settings, tables
        self._explainer = explainer or Explainer(scorer, training)
        self.schema, self.carried = extras.output_schema(self.card), extras.carried(self.card)
        joined = set(settings.joined_names)
        is_sent = set(self.card.input_names) - joined
        self.columns = [self.as_learned(c) if c.name in is_sent else c for c in settings.columns]
        self.sent_columns = [column for column in self.columns if column.name not in joined]
        """The columns that are read from the input."""
        self.wanted = [*settings.wanted, *extras.keep]
        """The names that must be told apart in the input."""
        self._derived = list({c.name: c for c in (*self.card.subject.derived, *self.card.derived)}.values())
        self.usual = UsualValues(self.card, training)
        self._logged_names = Layout(self.card).parsed_names
        has_fast_path = not (self._derived or self.card.subject.inputs or extras.keep or extras.explain)
        self._fast_path = FastPath(self.columns, self.usual, training) if has_fast_path else None

    @classmethod
    def of(cls, version: Version, workspace: Workspace, settings: InputSettings, extras: Extras) -> Self:
        training = version.files[STATISTICS].load(workspace, Statistics)
        return cls(Scorer(version.card, version.files, workspace), training, settings, extras)

    def with_settings(self, settings: InputSettings, extras: Extras) -> Self:
        """The same loaded model, with other settings and extras."""
        return type(self)(self.scorer, self.training, settings, extras, self.tables, self._explainer)

    def with_tables(self, tables: HeldTables) -> Self:
        """The same loaded model, with another state of its related tables."""
        return type(self)(self.scorer, self.training, self.settings, self._extras, tables, self._explainer)

    def as_learned(self, column: Column) -> Column:
        """The column, set to read other spellings and widths of a training value as that value. A key stays as is."""
        if column.name == self.card.key:
            return column
        training = self.training[column.stored_name]
        if column.type in ("number", "vector") and (numbers := training.numbers):
            # Its files may have had true and false, which any other column of numbers refuses.
            is_flag = column.is_flag or (numbers.whole and {numbers.minimum, numbers.maximum} <= {0, 1})
            column = column.replace(is_flag=is_flag)
        return as_learned(column, training)

    def batches(
        self, file: OpenFile, span: Span | None, settings: InputSettings, join: Joiner | None
    ) -> Iterator[ConvertedRows]:
        """The file's rows with the model's columns. Raises at the end if a column was in none of them.

        `settings` are the predictor's own, `at` the time of rows that have none.
        """
        as_of, time_column, has_rows = settings.as_of, settings.time_column, False
        columns = as_of.applied_to(self.columns) if as_of else self.columns
        for rows in file.batches(Derivation(columns, self._derived), span, join):
            has_rows = has_rows or len(rows.lines) > 0
            if as_of and time_column:
                as_of.show_in(rows, file, time_column)
            elif settings.joined and (time := settings.subject.time):
                rows.reject(rows.cells[time].missing(), time, NO_TIME)
            yield rows
        if not has_rows and isinstance(file.reader, MemoryReader):
            return  # No row was read far enough to show its columns, and each has its own error.
        self._require(file, columns)
        names = file.converter.names
        if names and (absent := [name for name in self._extras.keep if name not in names]):
            advice = suggestion(absent[0], names)
            raise InvalidDataError(f"keep: {file.reader.request.name} has no column {listed(absent)}. {advice}")

    def _require(self, file: OpenFile, columns: list[Column]) -> None:
        """Raises if the file lacks a column, with the advice that suits its role."""
        lacking, name = file.lacking(columns), file.reader.request.name
        if not lacking or file.converter.is_empty_part:
            return
        if plans := plans_giving(lacking, self.card.related):
            features = listed((feature.name for plan in plans for feature in plan.features), limit=2)
            tables = names_in(part for plan in plans for part in tables_read_for(plan.table, self.card))
            raise InvalidDataError(
                f"{name} lacks {features}, which the model takes from the related tables {listed(tables)}. "
                f"Say where they are, as in load_model(..., tables={{{quoted(tables[0])}: path or table}}), "
                "or send those features as columns."
            )
        if keys := [column.name for column in self.settings.keys.inputs if column.name in lacking]:
            advice = "Add it, or name one time for all with as_of." if keys == [self.card.subject.time] else "Add it."
            raise InvalidDataError(f"{name} lacks {listed(keys)}, by which its related tables are joined. {advice}")
        file.require(columns, "the model takes")

    def in_memory(self, data: Sequence[Any] | pa.Table, opens_paths: bool = True, as_of: str | None = None) -> Scored:
        """The predictions for dicts or a table. The paths of images start at the working directory."""
        (scored,), _ = self._in_parts(data, [len(data)], opens_paths, as_of)
        return scored

    def together(self, requests: Sequence[Sequence[Any]]) -> list[Scored]:
        """The predictions for the rows of several callers, from one pass. No caller is told of another's rows."""
        rows = [row for request in requests for row in request]
        parts, has_reading_notes = self._in_parts(rows, list(map(len, requests)), opens_paths=False)
        if has_reading_notes and len(requests) > 1:  # Such a note does not say whose rows it is about.
            return [self.in_memory(request, opens_paths=False) for request in requests]
        return parts

    def _in_parts(
        self, data: Sequence[Any] | pa.Table, lengths: list[int], opens_paths: bool, as_of: str | None = None
    ) -> tuple[list[Scored], bool]:
        """The predictions for consecutive parts of these lengths, and whether the reader had anything to note."""
        starts, is_table = np.cumsum([0, *lengths]), isinstance(data, pa.Table)
        findings, reading_notes, parsed = [Unusual() for _ in lengths], [], []
        # A dict stands alone, so one without a time is of now. A table's empty cell is more likely a fault.
        settings = self.settings.at(as_of, fills_cells=not is_table)

        def part_of(lines: Any) -> Any:
            return np.searchsorted(starts, lines) - 1

        def place(line: int) -> str:
            return f"row {line - starts[part_of(line)]}"

        if not len(data):
            table = self.schema.empty_table()
        elif self._fast_path and (inputs := self._fast_path.inputs(data)):
            key = {"key": [value or None for value in inputs[self.card.key]]} if self.card.key else {}
            table = self._table(len(data), key | self.scorer.objective.prediction_columns(self.scorer.predict(inputs)))
            parsed.append(ParsedRows(inputs, np.arange(len(data))))
        else:
            file = read_memory(data, settings.reading, self.wanted, self.card.decimal_marks, opens_paths)
            tables: list[pa.Table] = []
            joiner = self.tables.joiner(settings.keys) if self.tables and settings.joined else None
            for rows in self.batches(file, None, settings, joiner):
                good = np.flatnonzero(~rows.rejected)
                parts = part_of(rows.lines[good])
                found = self.unusual(rows, good)
                for part in np.unique(parts) if found else ():
                    findings[part] += found if len(lengths) == 1 else self.unusual(rows, good[parts == part])
                tables += self.score(rows, place)
                parsed.append(ParsedRows.of(rows, self._logged_names))
            table, reading_notes = pa.concat_tables(tables), file.reader.notes
        scored = []
        for (start, stop), found in zip(itertools.pairwise(starts.tolist()), findings, strict=True):
            notes = []
            if self.tables:
                notes += [*found.matches.notes(settings.joined), *found.matches.stale_tables(self.tables.stoppages)]
            notes += found.notes(self.training, for_sender=True)
            as_given = {} if is_table else self._as_given(data[start:stop])
            if settings.as_of and as_of is None and not is_table:
                notes[:0] = settings.as_of.notes_on(data[start:stop], self.wanted)
            notes[:0] = reading_notes
            scored.append(Scored(table[start:stop], found.unknown_rows, notes, as_given, between(parsed, start, stop)))
        return scored, bool(reading_notes)

    def _as_given(self, rows: Sequence[Any]) -> dict[str, list[Any]]:
        records = [row if isinstance(row, Mapping) else {} for row in rows] if self.carried else []
        return {shown: [record.get(name) for record in records] for name, shown in self.carried.items()}

    def unusual(self, rows: ConvertedRows, indices: np.ndarray) -> Unusual:
        """What is unusual in a batch's rows at these indices, and how they fared in their joins."""
        matches = Matches.of(self.settings.joined, self.card.subject.time, rows, indices)
        return self.usual.compare(rows.cells, indices).replace(matches=matches)

    def score(self, rows: ConvertedRows, place: Callable[[int], str]) -> Iterator[pa.Table]:
        """A prediction or an error for each row of a batch, in order. `place` words a line's number for its error."""
        good = np.flatnonzero(~rows.rejected)
        index_of_line = dict(zip(rows.lines[rows.rejected].tolist(), np.flatnonzero(rows.rejected), strict=True))
        # The items are the good rows, followed by the rejections.
        lines = np.concatenate([rows.lines[good], np.array([line for line, _ in rows.rejections], np.int64)])
        sizes = np.append(row_sizes(self._as_sent(rows), good), np.zeros(len(rows.rejections), np.int64))
        for items in scoring_batches(np.argsort(lines, kind="stable"), sizes, self.scorer.batch_rows):
            is_good, tables = items < len(good), []
            if len(indices := good[items[is_good]]):
                tables.append(self._table(len(indices), self._copied(rows, indices) | self._predicted(rows, indices)))
            if bad := [rows.rejections[index] for index in items[~is_good] - len(good)]:
                # A line that the reader could not make a row of has nothing to copy.
                indices = np.array([index_of_line[line] for line, _ in bad if line in index_of_line], np.intp)
                has_row = np.array([line in index_of_line for line, _ in bad])
                places = pa.array(np.cumsum(has_row) - 1, mask=~has_row)
                copied = {name: values.take(places) for name, values in self._copied(rows, indices).items()}
                tables.append(self._table(len(bad), copied | {"error": [f"{place(n)}: {why}" for n, why in bad]}))
            order = np.concatenate([np.flatnonzero(is_good), np.flatnonzero(~is_good)])
            yield pa.concat_tables(tables).take(np.argsort(order)) if len(tables) > 1 else tables[0]

    def score_with_inputs(
        self, rows: ConvertedRows, place: Callable[[int], str]
    ) -> Iterator[tuple[pa.Table, ParsedRows]]:
        """Like `score`, with the inputs of each table's rows."""
        parsed, start = ParsedRows.of(rows, self._logged_names), 0
        for table in self.score(rows, place):
            yield table, parsed.take(slice(start, start := start + len(table)))

    def _as_sent(self, rows: ConvertedRows) -> dict[str, Cells]:
        """The columns that the model takes, under the names that they have in the input."""
        return {column.name: rows.cells[column.stored_name] for column in self.columns}

    def _predicted(self, rows: ConvertedRows, indices: np.ndarray) -> dict[str, Any]:
        inputs = {c.name: as_input(rows.cells[c.stored_name].take(indices), c) for c in self.card.columns}
        outputs = self.scorer.predict(inputs)
        columns: dict[str, Any] = self.scorer.objective.prediction_columns(outputs)
        if count := self._extras.explain:
            settings = Evaluate(positive_label=self._extras.positive_label)
            effects = self._explainer.effects(inputs, outputs, count, settings)
            columns |= reason_columns(self.card, inputs, effects, count)
        return columns

    def _copied(self, rows: ConvertedRows, indices: np.ndarray) -> dict[str, pa.Array]:
        """The entity, time, kept columns and key of these rows. Without a key, an image's path serves as one."""
        copied = {name: kept_text(rows.raw[name].take(indices)) for name in self._extras.keep if name in rows.raw}
        for name, shown in self.carried.items():
            copied[shown] = kept_text((rows.raw.get(name) or rows.cells[name]).take(indices))
        if self.card.key:
            copied["key"] = self._as_sent(rows)[self.card.key].take(indices).to_arrow()
        elif images := self.card.image_columns:
            cells = rows.raw[images[0]].take(indices).to_arrow().to_pylist()
            paths = [cell if isinstance(cell, str) and not BASE64.match(cell) else None for cell in cells]
            copied["key"] = pa.array(paths, pa.string())
        return copied

    def _table(self, rows: int, columns: dict[str, Any]) -> pa.Table:
        """A table of the predictions' schema with these columns, and nulls in the others."""
        arrays = [
            pa.array(columns[f.name], f.type) if f.name in columns else pa.nulls(rows, f.type) for f in self.schema
        ]
        return pa.Table.from_arrays(arrays, schema=self.schema)


def as_input(cells: Cells, column: Column) -> np.ndarray:
    """A column's values as the signature takes them: timestamps as ISO text, and lists padded to one length."""
    if not column.repeated:
        cells = cells.compacted()
        values = to_iso(cells.values) if column.type == "timestamp" else cells.values
        values = values if column.type == "number" else values.fill_null("")
        return values.to_numpy(zero_copy_only=False)[cells.codes]
    values = cells.to_arrow()
    lengths = list_lengths(values)
    shape = (len(values), column.length or lengths.max())
    padded = np.full(shape, np.nan) if column.type == "vector" else np.full(shape, "", object)
    padded[np.arange(shape[1]) < lengths[:, None]] = values.flatten().to_numpy(zero_copy_only=False)
    return padded


def row_sizes(cells: Mapping[str, Cells], rows: np.ndarray) -> np.ndarray:
    """The bytes of each of the rows at these indices."""
    if len(rows) < 2:  # A lone row is a batch whatever its size, and its caller is waiting.
        return np.zeros(len(rows), np.int64)
    return np.sum([value_sizes(column.values)[column.codes[rows]] for column in cells.values()], axis=0)


def scoring_batches(items: np.ndarray, sizes: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """The items in runs of at most `most`, and of fewer if they are large. Each counts as its run's largest."""
    while len(items):
        padded = np.maximum.accumulate(sizes[items[:most]]) * np.arange(1, min(most, len(items)) + 1)
        count = max(int(np.count_nonzero(padded <= _SCORED_BYTES)), 1)
        yield items[:count]
        items = items[count:]
