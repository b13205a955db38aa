"""The settings with which a model's input is read: those on its card, unless the user overrides them."""

from typing import Any, Self

from prefect_tensorflow.errors import InvalidInputError, StepFailedError
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.registry.card import ModelCard, namesakes_of
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.reading import DataField, Reading
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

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
            f"data.{name} differs in the spec, and version {version.number} reads with its own. "
            f"To override that, pass data.{name}=... to --set, or in a flow's overrides."
            for name, value in spec.data.reading
            if value not in (getattr(trained, name), Reading.model_fields[name].default)
        ]
        columns = [_overridden(column, overrides) for column in card.columns]
        namesakes = _namesakes(card, version)
        settings = cls(reading=reading, layouts=layouts, columns=columns, namesakes=namesakes, notes=passed_over)
        return settings.replace(legacy_encoding=card.legacy_encoding)

    @classmethod
    def of_model(cls, card: ModelCard, version: Version | None) -> Self:
        """A model's own settings, for rows from memory. A copied folder has no version."""
        own = cls(reading=_trained_reading(card, version), columns=card.columns, namesakes=_namesakes(card, version))
        return own.for_memory(card)

    def for_memory(self, card: ModelCard) -> Self:
        """The settings for rows from memory, which have no layout, and no file to settle a disputed order of dates."""
        reading = Reading(**{name: getattr(self.reading, name) for name in _VALUE_SETTINGS})
        disputed = () if reading.date_order else card.disputed_dates
        columns = [c.replace(date_order=None) if c.name in disputed else c for c in self.columns]
        return self.replace(reading=reading, layouts=[], columns=columns, is_from_memory=True)

    @property
    def wanted(self) -> list[str]:
        """The names that must be told apart in the input."""
        return [*(name for column in self.columns for name in (column.name, *column.size_columns)), *self.namesakes]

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
        return all(column.name in rows.raw for column in self.columns if column.is_required)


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
