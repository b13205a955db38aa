"""Infers the schemas of related tables from samples of their files."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, quoted, suggestion
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles, about_table, as_data
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.resolution import as_declared, field_of
from prefect_tensorflow.reading.inference.sampling import Sampler
from prefect_tensorflow.reading.parsers import timestamps
from prefect_tensorflow.reading.parsers.date_texts import ABSENT
from prefect_tensorflow.reading.parsers.parsed import Notation
from prefect_tensorflow.schema.arrays import is_text, matches
from prefect_tensorflow.schema.columns import USUAL_MISSING_MARKS, Column, align
from prefect_tensorflow.schema.related import TableSchema
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.durations import DAY
from prefect_tensorflow.spec.related import Related
from prefect_tensorflow.storage.locations import StorageOptions

_TYPES = ("number", "category", "timestamp", "text")
"""The types of column that a related table can give features of."""
_MISSING_NUMBERS = sorted({"NaN", *(case(m) for m in USUAL_MISSING_MARKS for case in (str, str.upper, str.title))})
_SAMPLED_TIMES = 2000
_LEAST_CODES = 10


def infer_tables(
    data: Data,
    files: Mapping[str, TableFiles],
    options: StorageOptions,
    row_time: Column | None,
    known: Mapping[str, TableSchema] | None = None,
    widened: Mapping[str, set[str]] | None = None,
) -> list[TableSchema]:
    """The schema of each table that gives features, in the spec's order. Facts `of` another are part of that one's.

    `row_time` is the rows' column of times. It is None with `data.cutoffs`, whose table then sets the clock. `known`
    schemas are returned as they are. `widened` names, for each table, the columns that turned out to hold no numbers.
    """
    known = known or {}
    inference = _Inference(data, files, options, widened or {})
    if data.cutoffs:
        name = data.cutoffs.table
        table = known.get(name) or inference.schema(name, None)
        row_time = table.time_column
    names = [related.name for related in data.related if related.time or not related.of]
    return [known.get(name) or inference.schema(name, row_time) for name in names]


class _Inference:
    """Puts the tables of one spec together. Each is sampled once."""

    def __init__(
        self, data: Data, files: Mapping[str, TableFiles], options: StorageOptions, widened: Mapping[str, set[str]]
    ) -> None:
        self.data, self.files, self.options, self.widened = data, files, options, widened
        self._samples: dict[str, _Sample] = {}

    def schema(self, name: str, row_time: Column | None) -> TableSchema:
        """The table with the facts that are `of` it, or else with the table that it is `of`."""
        related = self.data.table(name)
        table = self._alone(related, row_time)
        if related.of:
            parent = self._alone(self.data.table(related.of), row_time)
            return table.replace(parent=parent, parent_join=table.join, join=parent.join)
        facts = (other for other in self.data.related if other.of == name and not other.time)
        return table.replace(facts=[self._alone(other, row_time) for other in facts])

    def _alone(self, related: Related, row_time: Column | None) -> TableSchema:
        name = related.name
        with about_table(name):
            if name not in self._samples:
                self._samples[name] = _Sample(related, self.data, self.files[name], self.options)
            sample = self._samples[name]
            columns = sample.columns(self.widened.get(name, set()))
            if row_time:
                columns = [sample.on_clock_of(row_time, c) if c.type == "timestamp" else c for c in columns]
            table = TableSchema(
                name=name,
                columns=columns,
                join=related.join_columns(self.data.entity_columns),
                time=related.time,
                delay=related.delay,
                decimal_marks=sample.inferred.decimal_marks,
                ignored=[column.name for column in columns if column.name in related.ignore],
                zone=row_time and (row_time.timezone or (None if row_time.has_local_times else "UTC")),
            )
            if related.time and (time := table.own_time_column):
                _check_time(time, row_time, related, self.data)
            return table


class _Sample:
    """The first rows of a few of a table's files."""

    def __init__(self, related: Related, data: Data, files: TableFiles, options: StorageOptions) -> None:
        self.related, self.data = related, data
        self.settings = as_data(related, data)
        hops = {o.name: o.join_columns(data.entity_columns) for o in data.related if o.of == related.name}
        self.key_places = {name: f"the join of {quoted(other)}" for other, join in hops.items() for name in join}
        self.key_places |= dict.fromkeys(related.join_columns(data.entity_columns).values(), "join")
        self.places = dict.fromkeys(related.ignore, "ignore") | {field.column: "fields" for field in related.fields}
        self.places |= self.key_places | ({related.time: "time"} if related.time else {})
        self.sampler = Sampler(files.sources, self.settings, options, self.places)
        self.inferred = self.sampler.add_columns(InferredSchema())

    def columns(self, widened: set[str]) -> list[Column]:
        """The columns that are read. Raises if the spec names one that the files lack."""
        widened = widened | {column.name for column in self.inferred.columns if self._holds_codes(column)}
        found = [self.sampler.widened(c) if c.name in widened else c for c in self.inferred.columns]
        renamed = zip(found, align(self.inferred.names, self.places), strict=False)
        inferred = self.inferred.replace(columns=[column.replace(name=name) for column, name in renamed])
        columns = [
            self._as_key(column) if column.name in self.key_places and column.name != self.related.time else column
            for column in as_declared(inferred, self.settings)
            if column.type in _TYPES and not column.repeated and self._is_needed(column.name)
        ]
        self._check_names(inferred.names, [column.name for column in columns])
        return [column.replace(is_composed=column.type in ("category", "text")) for column in columns]

    def on_clock_of(self, row_time: Column, column: Column) -> Column:
        """A column of timestamps, set to be read on the rows' clock. Raises if its events cannot be placed on it."""
        if row_time.type != "timestamp" or column.timezone:
            return column
        if row_time.timezone:
            return column.replace(timezone=row_time.timezone)
        if column.name == self.related.time:
            clocks, offsets = self._written_times(column)
            advice = "Name the zone of the local times, as their column's timezone under `fields`."
            name, of_rows = quoted(column.name), f"the rows' {quoted(row_time.name)}"
            if row_time.has_local_times and offsets[offsets != ABSENT].any():
                raise InvalidDataError(f"{name} has offsets from UTC, and {of_rows} has local times. {advice}")
            if not row_time.has_local_times and (clocks[offsets == ABSENT] % (DAY * 10**6)).any():
                raise InvalidDataError(f"{name} has local times, and {of_rows} has offsets from UTC. {advice}")
        return column

    def _values(self, name: str) -> Iterable[pa.Array]:
        """A column's distinct raw values in each sampled batch."""
        return (rows.raw[name].values for _, rows in self.sampler.samples if name in rows.raw)

    def _holds_codes(self, column: Column) -> bool:
        """Whether a column that was taken for whole numbers has many values such as 85123A, as stock codes do."""
        texts = [values for values in self._values(column.name) if is_text(values.type) and column.type == "number"]
        codes = {code for values in texts for code in values.filter(matches(values, r"^\d{3,}[A-Z]$")).to_pylist()}
        return len(codes) >= _LEAST_CODES and not any(matches(values, r"\d[.,]\d").any() for values in texts)

    def _written_times(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """The clock times and the offsets of some of a column's values."""
        column = column.replace(date_order=column.date_order or "day_first")
        samples = (values[:: len(values) // _SAMPLED_TIMES + 1] for values in self._values(column.name))
        times = [timestamps.as_written(values, column, Notation(is_by_value=True))[0] for values in samples]
        clocks, offsets = np.concatenate(times, axis=1)
        return clocks[clocks != ABSENT], offsets[clocks != ABSENT]

    def _as_key(self, column: Column) -> Column:
        """A column that is joined on. Plain numbers are read as text, since a float would lose digits of a long id."""
        declared = field_of(column.name, self.settings).type
        texts = [values for values in self._values(column.name) if is_text(values.type)]
        has_commas = "," in self.inferred.decimal_marks.values() or any(matches(t, ",").any() for t in texts)
        if column.type == "timestamp" or (column.type == "number" and has_commas):
            return column
        is_as_written = declared == "text" or (not declared and any(map(keys.differ_in_zeros, texts)))
        holds_numbers = column.type == "number" or column.code_width
        return column.replace(
            type="text" if is_as_written else "category",
            spellings=[],
            is_flag=False,
            code_width=None if is_as_written else column.code_width or 0,
            missing=[*column.missing, *(_MISSING_NUMBERS if holds_numbers else ())],
        )

    def _is_needed(self, name: str) -> bool:
        """Whether a column is read. An ignored one is if a join or an expression may need it."""
        if name not in self.related.ignore or name in self.key_places or name == self.related.time:
            return True
        tables = filter(None, [self.related.name, self.related.of])
        return any(name.casefold() in text.casefold() for table in tables for text in self.data.expressions_on(table))

    def _check_names(self, names: list[str], usable: list[str]) -> None:
        related = self.related
        inherits_time = related.of and self.data.table(related.of).time == related.time
        for name, place in self.places.items():
            if name not in names and not (place == "time" and inherits_time):
                advice = suggestion(name, names)
                if place == "join" and not isinstance(related.join, dict):
                    advice += " If its name differs, write join: {ours: theirs}."
                raise InvalidSpecError(f"{place} names the column {quoted(name)}, which the table lacks. {advice}")
            if name in names and name not in usable and place not in ("ignore", "fields"):
                raise InvalidSpecError(f"{place}: {quoted(name)} holds lists, images or bytes. Name another column.")


def _check_time(time: Column, row_time: Column | None, related: Related, data: Data) -> None:
    """Raises unless the table's times are of the same kind as the rows', and its durations fit them."""
    name, kinds = quoted(time.name), {"timestamp": "dates", "number": "numbers"}
    if time.type not in kinds:
        problem = f"{name} holds neither dates nor numbers"
        raise InvalidSpecError(f"time: {problem}. If it holds dates, give their date_format under `fields`.")
    if row_time and row_time.type != time.type:
        problem = f"{name} holds {kinds[time.type]}, and the rows' {quoted(row_time.name)} does not"
        advice = "Write both as dates or both as numbers. Dates such as 20240131 need a date_format under `fields`."
        raise InvalidSpecError(f"time: {problem}. {advice}")
    for place, duration in data.durations_on(related.name).items():
        if bool(duration.unit) != (time.type == "timestamp"):
            advice = "Give it as a plain number." if duration.unit else f"Give it a unit, as in {duration}d."
            raise InvalidSpecError(f"{place} is {duration}, and {name} holds {kinds[time.type]}. {advice}")
