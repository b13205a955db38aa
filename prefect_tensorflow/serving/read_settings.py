"""The settings with which a model's input is read: those on its card, unless the user overrides them."""

from typing import Any, Self

from prefect_tensorflow.errors import InvalidInputError, InvalidSpecError, StepFailedError, listed, quoted
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.readers.base import Purpose, Span
from prefect_tensorflow.registry.card import ModelCard, namesakes_of
from prefect_tensorflow.registry.subject import Subject
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column, Derivation
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.serving.as_of import AsOf
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.reading import DataField, Reading
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

TOLERATED_BAD_ROWS = 5
"""Up to this many bad rows never fail a prediction, however small its input is."""
_VALUE_SETTINGS = ("decimal", "date_order", "missing")
"""The settings that say what a value means. The others say how a file is laid out."""
_FIELD_SETTINGS = {"date_format", "missing", "folder", "timezone", "first_year"}
_LATIN_ENCODINGS = ("cp1250", "cp1252", "cp1254", "cp1257", "iso8859-2")
"""A few accents cannot tell these apart."""


class InputSettings(Record):
    """How the rows that are to be scored are read."""

    reading: Reading
    """The settings for any input: what values mean, and the overrides."""
    layouts: list[Reading] = []
    """`reading` with the layout that was declared for the training files. Without a header, also less the targets."""
    columns: list[Column]
    """The model's, and those of its `subject`. Of these, the ones that no join needs are unused."""
    subject: Subject = Subject()
    joined: list[TablePlan] = []
    """The tables whose features are computed for each row. The caller sends those of any other."""
    as_of: AsOf | None = None
    namesakes: list[str]
    legacy_encoding: str | None = None
    is_from_memory: bool = False
    notes: list[str] = []

    @classmethod
    def of(cls, spec: Spec, version: Version) -> Self:
        """The settings for files that a version scores, with the spec's overrides."""
        card, overrides = version.card, {name: getattr(spec.data, name) for name in spec.data_overrides}
        trained = _trained_reading(card, version).model_copy(
            update={name: value for name, value in overrides.items() if name in Reading.model_fields}
        )
        reading = Reading(**{name: value for name, value in trained if name in _VALUE_SETTINGS or name in overrides})
        layouts = [trained] if trained != reading else []
        if trained.columns and "columns" not in overrides:
            targets = [target.name for target in card.objective.targets]
            layouts.append(trained.model_copy(update={"columns": [c for c in trained.columns if c not in targets]}))
        passed_over = [
            f"data.{name} differs in the spec, and {version.title} reads with its own. "
            f"To override that, pass data.{name}=... to --set, or in a flow's overrides."
            for name, value in spec.data.reading
            if value not in (getattr(trained, name), Reading.model_fields[name].default)
        ]
        own = cls._of_card(card, version, card.related)
        joined = set(own.joined_names)
        return own.replace(
            reading=reading,
            layouts=layouts,
            columns=[c if c.name in joined else _overridden(c, overrides) for c in own.columns],
            legacy_encoding=card.legacy_encoding,
            notes=passed_over,
        )

    @classmethod
    def of_model(cls, card: ModelCard, version: Version | None, joined: list[TablePlan] | None = None) -> Self:
        """A model's own settings, for rows from memory. A copied folder has no version. All tables are `joined`."""
        return cls._of_card(card, version, card.related if joined is None else joined).for_memory(card)

    @classmethod
    def _of_card(cls, card: ModelCard, version: Version | None, joined: list[TablePlan]) -> Self:
        if plan := card.forecast:
            namesakes = namesakes_of([column.name for column in plan.inputs], card.namesakes)
            return cls(reading=_trained_reading(card, version), columns=plan.inputs, namesakes=namesakes)
        needed = {column.name for column in card.subject.keys_of(joined).inputs}
        others = (column for column in card.subject.inputs if column.name not in card.input_names)
        return cls(
            reading=_trained_reading(card, version),
            columns=[*card.columns, *(column.replace(is_unused=column.name not in needed) for column in others)],
            subject=card.subject,
            joined=joined,
            namesakes=_namesakes(card, version),
        )

    def at(self, written: str | None, fills_cells: bool = False) -> Self:
        """The settings with the time that a user has named, or else with the present if rows need a time."""
        column = self.time_column
        if written is None:
            has_present = column and column.type == "timestamp" and not column.is_unused
            return self.replace(as_of=AsOf.now(column, fills_cells)) if column and has_present else self
        if not (time := self.subject.time):
            raise InvalidSpecError("as_of: the model's rows have no time. Leave it out, or train with data.time.")
        if not column:
            sources = listed(source.name for source in self.subject.derivation.giving([time]).inputs)
            raise InvalidSpecError(f"as_of: the time {quoted(time)} is derived. Give each row its {sources}.")
        return self.replace(as_of=AsOf.parse(written, column))

    @property
    def purpose(self) -> Purpose:
        return "memory" if self.is_from_memory else "prediction"

    @property
    def time_column(self) -> Column | None:
        """The input's column of times. There is none if the time is derived."""
        if not self.subject.time:
            return None
        return next((column for column in self.columns if column.stored_name == self.subject.time), None)

    @property
    def joined_names(self) -> list[str]:
        """The model's columns that come from related tables."""
        return [feature.name for plan in self.joined for feature in plan.features]

    @property
    def sent_columns(self) -> list[Column]:
        """The columns that are read from the input."""
        joined = set(self.joined_names)
        return [column for column in self.columns if column.name not in joined]

    @property
    def keys(self) -> Derivation:
        """How a row's time, and the columns on which it is joined, are read."""
        keys = self.subject.keys_of(self.joined)
        names = {column.name for column in keys.inputs}
        inputs = [column for column in self.columns if column.name in names]
        return Derivation(self.as_of.applied_to(inputs) if self.as_of else inputs, keys.derived)

    def for_memory(self, card: ModelCard) -> Self:
        """The settings for rows from memory, which have no layout, and no file to settle a disputed order of dates."""
        reading = Reading(**{name: getattr(self.reading, name) for name in _VALUE_SETTINGS})
        disputed = () if reading.date_order else card.disputed_dates
        columns = [c.replace(date_order=None) if c.name in disputed else c for c in self.columns]
        return self.replace(reading=reading, layouts=[], columns=columns, is_from_memory=True)

    @property
    def wanted(self) -> list[str]:
        """The names that must be told apart in the input."""
        return [*(name for c in self.sent_columns for name in (c.name, *c.size_columns)), *self.namesakes]

    def reading_for(self, source: Source, workspace: Workspace) -> Reading:
        """The training files' layout if this file has it. Otherwise `reading`, with which its own is detected."""
        reading = next((layout for layout in self.layouts if self._has(layout, source, workspace)), self.reading)
        if self.legacy_encoding in _LATIN_ENCODINGS and not reading.encoding and not reading.reader:
            with read(source, workspace.options, reading, self.wanted, purpose="evaluation") as file:
                detected = file.reader.dialect.get("encoding")
            if detected in _LATIN_ENCODINGS and detected != self.legacy_encoding:
                return reading.model_copy(update={"encoding": self.legacy_encoding})
        return reading

    def _has(self, layout: Reading, source: Source, workspace: Workspace, is_retry: bool = False) -> bool:
        """Whether the file's first batch, read in this way, is mostly good rows with all required columns."""
        try:
            with read(source, workspace.options, layout, self.wanted, purpose="evaluation") as file:
                rows = next(file.converter.raw_batches(Span()), None)
        except InvalidInputError:
            return False
        except StepFailedError:
            # Arrow gives a user's reader an OSError for a file of another format. Unlike a fault of storage, it recurs.
            return not is_retry and self._has(layout, source, workspace, is_retry=True)
        if rows is None or len(rows.rejections) > len(rows.lines):
            return False
        columns = self.as_of.applied_to(self.sent_columns) if self.as_of else self.sent_columns
        return all(column.name in rows.raw for column in columns if column.is_required)


def _trained_reading(card: ModelCard, version: Version | None) -> Reading:
    """The settings with which the model's files were read. Only its version names a plug-in."""
    recorded = version.spec.reading if version else Reading()
    return card.reading.model_copy(update={"reader": recorded.reader}) if card.reading else recorded


def _namesakes(card: ModelCard, version: Version | None) -> list[str]:
    others = [*card.namesakes, *(target.name for target in card.objective.targets)]
    return namesakes_of(card.input_names, [*others, *(version.spec.ignored if version else ())])


def _overridden(column: Column, overrides: dict[str, Any]) -> Column:
    """The column with what the overrides say about its values. Their missing marks join the version's own."""
    fields: list[DataField] = overrides.get("fields", [])
    field = next((field for field in fields if field.column == column.name), DataField(column=column.name))
    changes = field.model_dump(include=_FIELD_SETTINGS & field.model_fields_set)
    changes["missing"] = [*column.missing, *overrides.get("missing", []), *field.missing]
    if column.type == "timestamp" and overrides.get("date_order"):
        changes["date_order"] = overrides["date_order"]
    return column.replace(**changes)
