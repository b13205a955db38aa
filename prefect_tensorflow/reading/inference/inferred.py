"""The column types that the first run infers. They are stored, so that later runs read and split the data alike."""

from collections.abc import Iterable
from typing import Self

from prefect_tensorflow.errors import UnreadableRecordError
from prefect_tensorflow.schema.columns import Column, folded_name
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.reading import DecimalMark
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import Document, Record, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace


class PossibleId(Record):
    """The columns that may name an entity."""

    names: list[str]
    is_certain: bool = False
    """Whether the spec says so, by naming them as the entity or as the key."""
    looks_like_id: bool = False
    """Whether its name is that of an id, or its values are codes such as C123."""


class Panel(Record):
    """What the data has shown of entities that recur over time."""

    entity: list[str]
    time: str
    horizon: Duration | None = None
    """How far apart two rows of an entity must be for their labels not to overlap. None if they never do."""
    has_lasting_labels: bool = False
    """Whether the overlap has no end, or none that leaves room for a gap. Only a split by entity is then honest."""


class InferredSchema(Document):
    """All that was inferred from a sample of the data: types, notation, and what the split depends on."""

    columns: list[Column] = []
    """The columns as inferred, before the spec's declarations are applied."""
    unusable: list[str] = []
    """Columns that no type can hold, such as lists of records."""
    spaced: list[str] = []
    """Columns in which most values hold a space. A derived one is named by its lineage."""
    added: list[str] = []
    """Columns that the spec named and the first files did not have."""
    decimal_marks: dict[str, DecimalMark] = {}
    legacy_encoding: str | None = None
    """The encoding of the first sampled file that is not in Unicode."""
    identifying: list[Column] | None = None
    """The columns whose values decide a row's split."""
    has_few_distinct_rows: bool = False
    """Whether so few different rows are possible that a row's position must join its hash."""
    periods: dict[str, float] = {}
    """The length of a period, for each column by which the data has been split by time."""
    derived: dict[str, Column] = {}
    """The derived columns as inferred, by their lineage, so that another expression is inferred anew."""
    separators: dict[str, str] = {}
    """For each set that is written as text, the separators that occur in it, with the one that wins first. A derived
    column is named by its lineage."""
    related: dict[str, TablePlan] = {}
    """The types and the features of each related table, by a fingerprint of its settings."""
    possible_ids: list[PossibleId] | None = None
    """What may name entities over time, the likeliest first."""
    panels: dict[str, Panel] = {}
    """The findings that the split follows, by a fingerprint of the targets and of the roles that the spec gives."""

    @classmethod
    def stored(cls, spec: Spec, workspace: Workspace, *, must_exist: bool = False) -> Self | None:
        """The one that is stored for the spec's `data.schema_revision`, if any.

        Raises `UnreadableRecordError` if it cannot be read, or is missing although it `must_exist` or has a copy.
        """
        file, copy = workspace / _path(spec), workspace.copy_of(_path(spec))
        try:
            schema = cls._read_complete(file)
            if schema is None and (must_exist or copy.exists()):
                raise UnreadableRecordError(f"{file.url} is missing, although an earlier run stored it.")
        except UnreadableRecordError as error:
            restore = f"copy {copy.url} in its place" if cls._is_intact(copy) else "take it from a backup"
            raise UnreadableRecordError(
                f"{error} To restore it, {restore}. To infer the types and the split anew, raise data.schema_revision."
            ) from None
        return schema

    @classmethod
    def _read_complete(cls, file: Location) -> Self | None:
        schema = cls.read(file)
        # Every field has a default, so a file that has lost them would pass for the schema of no data.
        if schema and not schema.model_fields_set >= {"columns", "identifying"}:
            raise UnreadableRecordError(f"{file.url} is damaged.")
        return schema

    @classmethod
    def _is_intact(cls, file: Location) -> bool:
        try:
            return cls._read_complete(file) is not None
        except UnreadableRecordError:
            return False

    def store(self, spec: Spec, workspace: Workspace) -> None:
        workspace.commit(_path(spec), self)
        workspace.copy_of(_path(spec)).write(self.encoded())

    def panel_for(self, spec: Spec) -> Panel | None:
        """The finding that fills in the roles which the spec leaves open, if there is one."""
        return self.panels.get(_panel_key(spec)) if self.panels and not spec.forecast else None

    def with_panel(self, spec: Spec, panel: Panel) -> Self:
        return self.replace(panels={**self.panels, _panel_key(spec): panel})

    def first_to_split_like(self, others: Iterable[Self]) -> Self | None:
        """The first of the others whose split needs no column that this one lacks, or has in an unfit type."""
        own = {folded_name(column.name): column.type for column in self.columns}

        def suits(other: Self) -> bool:
            theirs = {folded_name(column.name): column.type for column in other.columns}
            roles = (name for panel in other.panels.values() for name in (*panel.entity, panel.time))
            needed = theirs.keys() & map(folded_name, [*roles, *(column.name for column in other.identifying or ())])
            return all(name in own and theirs[name] in (own[name], "category", "text") for name in needed)

        return next(filter(suits, others), None)

    def split_like(self, other: Self) -> Self:
        """This schema, with the split of the other one."""
        return self.replace(
            identifying=other.identifying,
            has_few_distinct_rows=other.has_few_distinct_rows,
            periods=self.periods | other.periods,
            panels=other.panels | self.panels,
        )

    @property
    def names(self) -> list[str]:
        """The names of all columns that were seen, usable or not."""
        return [*(column.name for column in self.columns), *self.unusable]


def _panel_key(spec: Spec) -> str:
    """Another target may have another horizon, and a role that the spec gives overrules one that was found."""
    data, needed = spec.data, spec.definitions.with_sources(spec.targets)
    expressions = [entry for entry in data.derive if entry.column in needed]
    roles = [data.entity_columns, data.time_column, data.split.by == "rows"]
    return fingerprint_of([sorted(spec.targets), expressions, roles])


def _path(spec: Spec) -> str:
    return f"schemas/{spec.data.schema_revision}.json"
