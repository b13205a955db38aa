"""Infers the columns' types from the first rows of a few files."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.reading.conversion import ConvertedRows, Converter
from prefect_tensorflow.reading.inference import formulas
from prefect_tensorflow.reading.inference.inference import has_spaces, infer, infer_derived, unwrapped
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.resolution import as_declared, field_of, sets_to_infer, with_declarations
from prefect_tensorflow.reading.inference.times import time_settings
from prefect_tensorflow.reading.loop import derive_raw, filtered, read
from prefect_tensorflow.reading.parsers import date_texts, lists
from prefect_tensorflow.reading.parsers.parsed import Notation, null_missing_markers
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.schema.arrays import is_text, mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Derivation, Schema
from prefect_tensorflow.schema.list_rules import SEPARATORS
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.definitions import Definitions
from prefect_tensorflow.storage.locations import StorageOptions
from prefect_tensorflow.storage.sources import Source

_SAMPLED_FILES = 5
_ROWS_PER_FILE = 20_000
_LEAST_PASSING_ROWS = 100
"""If fewer of the sampled rows pass the filter, types are inferred from all of them."""


class Sampler:
    """The first batch of a few evenly spaced files, and what can be inferred from those.

    `wanted` are the names of the columns that the spec or a stored schema knows.
    """

    def __init__(self, sources: list[Source], data: Data, options: StorageOptions, wanted: Iterable[str]) -> None:
        self.sources, self.data, self.options = sources, data, options
        self.wanted = set(wanted)
        self.samples: list[tuple[Converter, ConvertedRows]] = []
        for index in sorted({round(i * (len(sources) - 1) / (_SAMPLED_FILES - 1)) for i in range(_SAMPLED_FILES)}):
            if self.samples and sources.index(self.samples[-1][0].source) >= index:
                continue
            # The next file stands in for one without rows.
            filled = ((c, rows) for c, rows in self.scan(sources[index:]) if len(rows.lines) or rows.rejections)
            for converter, rows in itertools.islice(filled, 1):
                converter.detect_decimal(rows, rows.raw)
                self.samples.append((converter, rows))
                self.wanted.update(rows.raw)
        self.sampled_files = [converter.source for converter, _ in self.samples]
        if self.samples and self.samples[0][0].reader.format in ("json", "jsonl"):
            self._sample_late_columns()
        if not any(len(rows.lines) for _, rows in self.samples):
            rejections = (f" Line {r.line}: {r.without_value}." for _, rows in self.samples for r in rows.rejections)
            raise InvalidDataError(f"{sources[0].name}: it holds no row that can be read.{next(rejections, '')}")

    def _sample_late_columns(self) -> None:
        """Adds batches for the wanted columns that the sample lacks. A JSON key may first appear deep in a file."""
        lacking = self.wanted.difference(*(rows.raw for _, rows in self.samples))
        for converter, rows in self.scan(self.sources) if lacking else ():
            if lacking & rows.raw.keys():
                self.samples.append((converter, rows))
                lacking -= rows.raw.keys()
                if not lacking:
                    return

    def scan(self, sources: list[Source]) -> Iterator[tuple[Converter, ConvertedRows]]:
        """Every raw batch of these files, each with its file's converter."""
        for source in sources:
            with read(source, self.options, self.data.reading, self.wanted) as file:
                for rows in file.converter.raw_batches(Span()):
                    yield file.converter, rows

    def add_columns(self, known: InferredSchema, only: Iterable[str] | None = None) -> InferredSchema:
        """`known` with the sampled columns that it lacks: all of them, or `only` these.

        The rows that `data.where` leaves out count only for the types of the columns that the filter itself reads.
        """
        inferred = self._with_columns(known, only)
        settled = self._filter_samples(inferred)
        if not settled:
            return inferred
        again = {c.name: c for c in self._with_columns(known, only).columns if c.name not in settled}
        return inferred.replace(columns=[again.get(column.name, column) for column in inferred.columns])

    def add_derived(self, known: InferredSchema, derivation: Derivation) -> InferredSchema:
        """`known` with the derived columns that it lacks."""
        sampled = derivation.before_joins
        for name, formula in derivation.formulas.items():
            if formula.lineage not in known.derived:
                sample = pa.nulls(0)
                if name in sampled.formulas:
                    batches = (_derived(name, sampled, converter, rows) for converter, rows in self.samples)
                    sample = pa.concat_arrays([rows.computed[name].to_arrow()[:_ROWS_PER_FILE] for rows in batches])
                column = infer_derived(formulas.default_column(formula).replace(name=name), sample)
                spaced = [*known.spaced, formula.lineage] if has_spaces(sample) else known.spaced
                known = known.replace(derived={**known.derived, formula.lineage: column}, spaced=spaced)
        return known

    def add_separators(self, known: InferredSchema, schema: Schema) -> InferredSchema:
        """`known` with the separators of the schema's sets. For a target all files count, until one has a bar."""
        for column in sets_to_infer(schema, known):
            as_text = column.replace(type="text", repeated=False, length=None, labels={})
            columns = [as_text if other.name == column.name else other for other in schema.columns]
            derivation = Derivation.of(schema.replace(columns=columns))
            found: set[str] = set()
            is_target = column.name in schema.targets
            for converter, rows in self.scan(self.sources) if is_target else self.samples:
                found |= lists.separators_in(
                    _derived(column.name, derivation, converter, rows).cells[column.name].values
                )
                if is_target and SEPARATORS[0] in found:
                    break
            in_order = "".join(mark for mark in SEPARATORS if mark in found)
            known = known.replace(separators={**known.separators, column.lineage or column.name: in_order})
        return known

    def _filter_samples(self, inferred: InferredSchema) -> set[str]:
        """Drops the sampled rows that `data.where` leaves out. Returns the columns that it read, if it did so."""
        definitions = Definitions.of(self.data)
        if not definitions.where:
            return set()
        definitions = definitions.only(definitions.where.sources)
        # The spec's features may yet give a column the type that the filter needs. If not, the run says so later.
        with contextlib.suppress(InvalidSpecError):
            derivation = formulas.bind(definitions, as_declared(inferred, self.data), inferred, self.data)
            samples = [(converter, filtered(converter, rows, derivation)) for converter, rows in self.samples]
            if sum(len(rows.lines) for _, rows in samples) >= _LEAST_PASSING_ROWS:
                self.samples = [(converter, rows) for converter, rows in samples if len(rows.lines)]
                return set(definitions.file_columns)
        return set()

    def _with_columns(self, known: InferredSchema, only: Iterable[str] | None) -> InferredSchema:
        values = defaultdict(list)
        for converter, rows in self.samples:
            for name, cells in rows.raw.items():
                sample = cells.take(slice(_ROWS_PER_FILE)).to_arrow()
                values[name].append(unwrapped(sample) if converter.reader.wraps_values else sample)
        decimal_marks = {c.delimiter: c.notation.decimal for c, _ in self.samples if c.notation.decimal}
        encodings = (str(converter.reader.dialect.get("encoding", "utf-8")) for converter, _ in self.samples)
        legacy_encoding = next((name for name in encodings if not name.startswith("utf-")), None)
        notation = Notation(next(iter(decimal_marks.values()), None), is_declared=bool(self.data.decimal))
        new = [name for name in (values if only is None else only) if name in values and name not in known.names]
        inferred = {name: self._infer(name, values[name], notation) for name in new}
        return known.replace(
            columns=[*known.columns, *filter(None, inferred.values())],
            unusable=[*known.unusable, *(name for name, column in inferred.items() if not column)],
            spaced=[*known.spaced, *(name for name in new if has_spaces(values[name][0]))],
            decimal_marks=decimal_marks | known.decimal_marks,
            legacy_encoding=known.legacy_encoding or legacy_encoding,
        )

    def widened(self, column: Column) -> Column:
        """A column of numbers that the whole data has contradicted, with its wider type.

        That is a category, unless the sample was blank. Then the first values after the blanks decide.
        """
        name, marks = column.name, with_declarations(column, self.data).missing

        def present_in(batches: Iterable[tuple[Converter, ConvertedRows]], limit: int | None) -> Iterator[pa.Array]:
            for converter, rows in batches:
                if name in rows.raw:
                    values = rows.raw[name].take(slice(limit)).to_arrow()
                    values = unwrapped(values) if converter.reader.wraps_values else values
                    present = null_missing_markers(values, marks) if is_text(values.type) else values
                    if present.null_count < len(values):
                        yield values.filter(mask(present.is_valid()))[:_ROWS_PER_FILE]

        later = None
        if next(present_in(self.samples, _ROWS_PER_FILE), None) is None:
            first = list(itertools.islice(present_in(self.scan(self.sources), None), 1))
            later = self._infer(name, first, Notation()) if first else None
        return later if later and later.type != "number" else column.replace(type="category", spellings=[])

    def largest_sample(self, columns: list[Column]) -> tuple[dict[str, Cells], int]:
        """These columns of the largest sampled batch, in their types, and its number of rows."""
        converter, rows = max(self.samples, key=lambda sample: len(sample[1].lines))
        return {column.name: converter.cells(rows, column) for column in columns}, len(rows.lines)

    def values_in(self, source: Source, name: str, derivation: Derivation) -> Iterator[pa.Array]:
        """A column's typed values in each batch of a whole file, without missing ones and those filtered out."""
        for converter, rows in self.scan([source]):
            yield _derived(name, derivation, converter, rows).cells[name].to_arrow().drop_null()

    def _as_numbers(self, template: Column, raws: list[Cells], notation: Notation) -> Column | None:
        """The column as one of numbers, or None if these raw cells suggest another type."""
        samples = [raw.for_numbers().take(raw.codes[:_ROWS_PER_FILE]) for raw in raws]
        column = infer(template, samples, notation, self.data.max_bad_fraction)
        return column if column and column.type == "number" else None

    def _infer(self, name: str, samples: list[pa.Array], notation: Notation) -> Column | None:
        """The column with its inferred type, or None if no type can hold its values."""
        declared = with_declarations(Column(name=name, type="category"), self.data)
        template = Column(name=name, type="category", missing=declared.missing, date_order=declared.date_order)
        files = [(converter, rows.raw[name]) for converter, rows in self.samples if name in rows.raw]
        field = field_of(name, self.data)
        if any(c.images.are_named_in(raw) for c, raw in files) or field.type == "image":
            return Column(name=name, type="image")
        # A workbook or JSON may mix typed fractions with text.
        is_mixed = any(raw.mixes_floats_with_text for _, raw in files)
        column = self._as_numbers(template, [raw for _, raw in files], notation) if is_mixed else None
        column = column or infer(template, samples, notation, self.data.max_bad_fraction)
        # Files that differ in their decimal mark may each hold numbers by their own.
        marks_differ = len({converter.notation.decimal == "," for converter, _ in files}) > 1
        is_plain_category = column and column.type == "category" and not column.spellings
        by_own_mark = (self._as_numbers(template, [raw], converter.notation) for converter, raw in files)
        if column and is_plain_category and marks_differ and all(by_own_mark):
            column = column.replace(type="number")
        if column and (column.type == "timestamp" or declared.date_format or field.type == "timestamp"):
            column = self._with_time_settings(column, samples)
        return column.replace(missing=[]) if column else None

    def _with_time_settings(self, column: Column, samples: list[pa.Array]) -> Column:
        """The column with all that its dates leave open: the order of day and month, the centuries and the zone."""

        def all_batches() -> Iterator[pa.Array]:
            return (raw.values for _, rows in self.scan(self.sources) if (raw := rows.raw.get(column.name)))

        if column.type == "timestamp" and not column.date_order and any(map(date_texts.depends_on_order, samples)):
            # In data that is sorted by date, the first day above 12 may come late.
            column = column.replace(date_order=next(filter(None, map(date_texts.detect_order, all_batches())), None))
        return column.replace(**time_settings(with_declarations(column, self.data), samples, all_batches()))


def _derived(name: str, derivation: Derivation, converter: Converter, rows: ConvertedRows) -> ConvertedRows:
    """The rows of a raw batch that pass the filter, with the cells of one column and of its sources."""
    rows = filtered(converter, rows, derivation)
    rows.cells = derive_raw(converter, rows, derivation.giving([name]))
    return rows
