"""The schema: the columns that the records hold, how each is read or derived, and the role that it plays."""

import contextlib
import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self, TypeVar

import numpy as np
from pydantic import Field

from prefect_tensorflow.schema.tokens import Tokens
from prefect_tensorflow.spec.definitions import REPLACED
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.reading import ColumnType, DateOrder
from prefect_tensorflow.sql.expressions import Expression, SqlType
from prefect_tensorflow.storage.records import Record, fingerprint_of

USUAL_MISSING_MARKS = (
    *("", "na", "n/a", "n.a.", "nan", "nat", "null", "none"),
    *("?", "-", "--", "–", "—", ".", "#n/a", "#na", "<na>", "\\n"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
"""Texts that mean a missing value, in lower case. They apply only among numbers, dates and truth values."""
PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
"""The texts that an expression reads as numbers, in a column of numbers that the model takes as categories."""

_Values = TypeVar("_Values")


class Operand(Record):
    """A column that an expression reads: its stored name, and the type in which the expression sees it."""

    column: str
    type: SqlType


class Formula(Record):
    """An SQL expression that is bound to typed columns."""

    revision: ClassVar[int] = 2
    """Raise it when an expression gives another value for a row than before."""
    text: str
    type: SqlType
    operands: dict[str, Operand]
    """The columns that it reads directly, by their names in the text."""
    sources: list[str]
    """The stored names of all columns that it is computed from, also by way of others."""
    lineage: str
    """A fingerprint of its text and type, and of the lineages of the derived columns that it reads. The stored schema
    keeps the column's inferred type and a split's period under this key, so the way it is made must never change.
    It ignores spaces, also inside quotes, so `means_the_same_as` is what compares two formulas."""
    meaning: str
    """Like `lineage`, but of the parse tree, so that spaces, comments and spare brackets do not change it."""

    def means_the_same_as(self, other: "Formula | None") -> bool:
        """Whether the two are the same expression, however each is written."""
        if other is None:
            return False
        if self.meaning == other.meaning:
            return True
        # An upgraded record's `meaning` leaves out the derived columns that it reads. Only then must `lineage` do.
        one, two = (meaning_of(formula.text, formula.type, {}) for formula in (self, other))
        is_upgraded = one == self.meaning or two == other.meaning
        return is_upgraded and one == two and self.lineage == other.lineage

    @property
    def types(self) -> dict[str, SqlType]:
        return {name: operand.type for name, operand in self.operands.items()}


class Column(Record):
    """A column's type, and all that is needed to read its values."""

    name: str
    type: ColumnType
    repeated: bool = False
    """Whether a cell is a list."""
    length: int | None = None
    """How many values each list holds, if that is fixed."""
    separator: str | None = None
    """For a set: what stands between its members in text. With none, a comma, a semicolon and a bar all do."""
    spellings: list[str] = []
    """For truth values and whole-number labels: the spelling that stands for all of a value's spellings."""
    is_composed: bool = False
    """Whether the readers bring its texts into Unicode's composed form (NFC), which TensorFlow cannot do."""
    code_width: int | None = None
    """For categories that are whole numbers: the digits to which they are padded, or 0 for none. 12.0 is read as 12."""
    is_flag: bool = False
    """For numbers that are all 0 or 1: whether truth values such as `true` and `no` are read as those."""
    known_numbers: list[float] = Field([], exclude=True)
    """For a trained model's numbers: its few values, if they can arrive in another width. See `as_known_numbers`."""
    labels: dict[str, str] = {}
    """For a target: the labels that are read as other labels."""
    default: float | str | None = None
    missing: list[str] = []
    date_order: DateOrder | None = None
    date_format: str | None = None
    first_year: int = 1969
    """The first of the hundred years that a year of two digits can mean."""
    has_local_times: bool = False
    """Whether the training data's times have no offset, so that one with an offset needs a `timezone` to be read."""
    names_periods: bool = False
    """For the time of a forecast: whether a month, a quarter or a week, such as 2024Q1, stands for its first day."""
    timezone: str | None = None
    """The zone to whose clocks a time with an offset is moved, if that is not UTC."""
    folder: str | None = None
    shape: list[int] | None = None
    size_columns: list[str] = []
    """For raw images: the columns with their height and width."""
    line_height: int | None = None
    """For images of a line of text: the height that they are scaled to."""
    tokens: Tokens | None = None
    max_length: int | None = None
    vocabulary: list[str] = []
    """For a sequence: the tokens of its vocabulary file, if it has one."""
    is_unused: bool = False
    """Whether the spec does not use it. It is stored so that earlier models can be scored, and it rejects no row."""
    formula: Formula | None = None
    """For a derived column: how it is computed."""
    is_replaced: bool = False
    """For a file's column: whether a derived one has taken its name, so that the records hold it under another."""
    is_found_id: bool = False
    """Whether the data has shown that it or its source names the entities, although the spec does not say so."""
    related: str | None = None
    """For a feature from a related table: the table's name. The files do not have such a column."""

    @property
    def in_file(self) -> Self:
        """The column under the name that it has in files and for callers of the model."""
        return self.replace(name=self.name.removesuffix(REPLACED)) if self.is_replaced else self

    @property
    def stored_name(self) -> str:
        """Its name in the records and their statistics."""
        return self.in_file.name + REPLACED if self.is_replaced else self.name

    @property
    def lineage(self) -> str | None:
        """The `lineage` of a derived column's formula. None for a column of the files."""
        return self.formula.lineage if self.formula else None

    def is_defined_like(self, other: "Column") -> bool:
        """Whether both are columns of the files, or both are derived by the same expression. Names play no part."""
        return self.formula.means_the_same_as(other.formula) if self.formula else other.formula is None

    @property
    def missing_numbers(self) -> list[float]:
        """The `missing` values that are numbers. Each fraction is also listed as it is rounded to 32 bits."""
        numbers = []
        for mark in self.missing:
            with contextlib.suppress(ValueError):
                numbers.append(float(mark))
        return [*numbers, *(float(np.float32(number)) for number in numbers if number % 1 > 0)]

    @property
    def is_required(self) -> bool:
        """Whether the data must have this column."""
        return self.default is None and not self.is_unused


class Task(Record):
    """One thing that a model learns: the name of an objective, and its target's column if it has one."""

    name: str
    target: str | None


def name_of_tasks(names: list[str]) -> str:
    """What users are told that a model with these tasks does."""
    return names[0] if len(names) == 1 else "multi_target"


class Schema(Record):
    """The stored columns, with the names of those that have a role, such as the targets, the entity and the time."""

    columns: list[Column]
    tasks: list[Task]
    """One for each target. A model of word vectors has one without a target."""
    key: str | None = None
    weight: str | None = None
    where: Formula | None = None
    """The condition that the rows have met."""
    entity: list[str] = []
    """The columns that say what a row is about. Like the next two, they are from the spec or found in the data."""
    time: str | None = None
    """The column that says when a row's prediction is made."""
    label_horizon: Duration | None = None
    """How long after its time a row's label is complete."""
    group: str | None = None
    """The column by which the split keeps rows together, if that is not the entity."""

    def __getitem__(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    @property
    def targets(self) -> list[str]:
        return [task.target for task in self.tasks if task.target]

    @property
    def groups(self) -> list[str]:
        """The columns whose equal values make rows depend on each other. With none, all rows are independent."""
        return [self.group] if self.group else self.entity or ([self.key] if self.key else [])

    @property
    def objectives(self) -> list[str]:
        """The name of each task's objective."""
        return [task.name for task in self.tasks]

    @property
    def task(self) -> str:
        return name_of_tasks(self.objectives)

    @property
    def is_of_series(self) -> bool:
        """Whether the rows are periods of series. They are then not split, and one without a target is kept."""
        return self.objectives == ["forecast"]

    @property
    def source(self) -> Column:
        """The input of a model that learns from a single sequence, or from a single line of text in an image."""
        inputs = (column for column in self.columns if column.name not in self.targets and not column.is_unused)
        return next(column for column in inputs if column.tokens or column.line_height)

    def __contains__(self, name: str) -> bool:
        return any(column.name == name for column in self.columns)

    @property
    def file_columns(self) -> list[Column]:
        """The columns that are not derived, under the names that they have in the files."""
        return [column.in_file for column in self.columns if not column.formula]

    def as_sent(self, stored: Mapping[str, _Values]) -> dict[str, _Values]:
        """Stored columns as callers send them to a model, which computes the derived ones by itself."""
        return {column.name: stored[column.stored_name] for column in self.file_columns if column.stored_name in stored}


@dataclass(frozen=True)
class Derivation:
    """The columns that are read from a file, those that are computed from them, and the condition on its rows."""

    inputs: list[Column]
    """Under the names that they have in the file."""
    derived: list[Column] = field(default_factory=list)
    """In the order in which they are computed."""
    where: Formula | None = None

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return cls(schema.file_columns, [column for column in schema.columns if column.formula], schema.where)

    @property
    def formulas(self) -> dict[str, Formula]:
        """The formula of each derived column, by its name."""
        return {column.name: column.formula for column in self.derived if column.formula}

    @property
    def sources(self) -> set[str]:
        """The stored names of the columns from which others are computed."""
        return {source for formula in self.formulas.values() for source in formula.sources}

    @property
    def before_joins(self) -> Self:
        """The part of this derivation that needs no related feature."""
        joined = {column.name for column in self.inputs if column.related}
        derived = [column for column in self.derived if column.formula and joined.isdisjoint(column.formula.sources)]
        where = self.where if self.where and joined.isdisjoint(self.where.sources) else None
        return type(self)([column for column in self.inputs if not column.related], derived, where)

    def giving(self, names: Iterable[str]) -> Self:
        """The part of this derivation that the columns with these stored names need, without the condition on rows."""
        needed = set(names)
        needed.update(*(formula.sources for name, formula in self.formulas.items() if name in needed))
        inputs = [column for column in self.inputs if column.stored_name in needed]
        return type(self)(inputs, [column for column in self.derived if column.name in needed])


def meaning_of(text: str, result: SqlType, upstream: Mapping[str, str]) -> str:
    """A formula's `meaning`, given that of each derived column that it reads."""
    return fingerprint_of([Expression.parse(text, "an expression").structure, result, dict(upstream)])


def exact_key(name: str) -> str:
    """The record's key for the 64 bits of a number that a 32-bit float cannot hold."""
    return f"{name}:float64"


def folded_name(name: str) -> str:
    """A column's name without its letter case and stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def align(found: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """The found names, each replaced by the wanted name from which it alone differs only in letter case or spaces."""
    found = list(found)
    wanted = set(wanted)
    if wanted.issubset(found):
        return found
    unmatched = _unique_by_folded(name for name in found if name not in wanted)
    lacking = _unique_by_folded(wanted.difference(found))
    renamed = {unmatched[folded]: name for folded, name in lacking.items() if folded in unmatched}
    return [renamed.get(name, name) for name in found]


def input_names(columns: Iterable[str], as_bytes: Iterable[str] = ()) -> dict[str, str]:
    """The name of the model's input for each column: a valid identifier, and unique whatever the letter case.

    TensorFlow Serving decodes base64 only for inputs whose names end in `_bytes`, so `as_bytes` get that ending.
    """
    as_bytes = set(as_bytes)
    forms = {column: _safe_form(column, column in as_bytes) for column in columns}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for column in sorted(forms, key=lambda column: forms[column] != column):
        name, number = forms[column], 1
        while name.lower() in taken:
            number += 1
            name = _safe_form(f"{forms[column]}_{number}", column in as_bytes)
        names[column] = name
        taken.add(name.lower())
    return {column: names[column] for column in forms}


def _safe_form(name: str, as_bytes: bool) -> str:
    """The name as an ASCII identifier that TensorFlow takes for an input."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        unaccented = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
        name = re.sub(r"[^A-Za-z0-9]+", "_", unaccented).strip("_")
        name = name if name[:1].isalpha() else f"column_{name}".rstrip("_")
    # TensorFlow makes a Python parameter of each input.
    if keyword.iskeyword(name) or name == "self":
        name += "_"
    return f"{name}_bytes" if as_bytes and not name.endswith("_bytes") else name


def _unique_by_folded(names: Iterable[str]) -> dict[str, str]:
    """The names by their `folded_name`, leaving out those that share one."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(folded_name(name), []).append(name)
    return {folded: group[0] for folded, group in groups.items() if len(group) == 1}
