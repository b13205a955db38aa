"""Where the data is, what its rows are about, and how they are split."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.paths import Patterns, Url
from prefect_tensorflow.spec.query import Query
from prefect_tensorflow.spec.reading import DataField, Reading
from prefect_tensorflow.spec.related import CUTOFF, Aggregate, Cutoffs, Outcome, Related
from prefect_tensorflow.spec.section import Section

SplitName = Literal["train", "validation", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")


class Split(Section):
    """How the training files give the splits that have no files of their own."""

    by: Literal["rows", "group", "time"] | None = None
    """`rows` splits by the key or else the row's values; `group` keeps the rows of an entity together; `time` holds
    back the latest rows. By default it is `time` if the rows have a time, and otherwise `group` if they have an
    entity."""
    column: str | None = None
    """The column for `group` and `time`, in place of `data.entity` or `data.time`."""
    validation: float = Field(0.1, ge=0, lt=1)
    """The share of rows for validation."""
    test: float = Field(0.1, ge=0, lt=1)
    """The share of rows for the test."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Another seed gives another split, on which earlier models cannot be compared."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.by in (None, "rows") and self.column is not None:
            raise ValueError("column has no effect on a split by rows. Set by to group or time.")
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no rows for training. Together they must be below 1.")
        return self


class DerivedColumn(Section):
    """A column that is computed from others."""

    column: str = Field(min_length=1)
    """The column's name. If the files have a column of that name, this one takes its place."""
    expression: str
    """An SQL expression, as in `arr_delay > 15`. It may use the derived columns before it."""


class Files(Section):
    """Which files hold each split. It is a class of its own so that these keys come first in Prefect's form."""

    train: Patterns | None = None
    """A file, folder or glob; several, separated by commas; or a list. Any fsspec URL will do. It is required unless
    there is a `query` or `cutoffs`."""
    validation: Patterns | None = None
    """Files for validation; split off the training files when absent."""
    test: Patterns | None = None
    """Files for the test; split off the training files when absent."""
    split: Split = Split()
    window: int | None = Field(None, ge=1)
    """Use only the last N training files, in name order."""
    exclude: list[Url] = []
    """Files, folders or globs to leave out. A bare name that the spec's folder lacks stands for the input files
    of that name."""
    query: Query | None = None
    """In place of `train`: rows from a database."""
    entity: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The column, or the columns, that say what a row is about, such as a customer. They are no features."""
    time: str | None = None
    """The column that says when a row's prediction is made. The latest rows are then the test rows."""
    label_horizon: Duration | None = None
    """How long after its time a row's label is complete, such as `28d`."""
    as_of: float | datetime | Literal["now"] | None = None
    """When the data was taken. Rows whose labels were not complete by then are left out. By default it is the latest
    time in the data."""
    related: list[Related] = []
    """Further tables, from which each row gets features."""
    cutoffs: Cutoffs | None = None
    """In place of `train`: a row for each active entity at regular times, from a related table of events."""
    outcomes: list[Outcome] = []
    """With `cutoffs`: columns that sum up the events in each row's `label_horizon`, such as the target."""


class Data(Reading, Files):
    """The files to learn from."""

    where: str | None = None
    """An SQL condition for the rows to learn and test on. It may use derived columns. `predict` never applies it."""
    derive: list[DerivedColumn] = []
    """Columns to compute, in order. The exported model computes those that are features."""
    fields: list[DataField] = []
    """Types, lengths, defaults and missing marks of single columns."""
    max_bad_fraction: float = Field(0.01, ge=0, le=1)
    """The share of rows that may be unreadable. Rows without a target are "unlabelled", not bad."""
    schema_revision: int = Field(1, ge=1)
    """Column types are kept from the first run. Raise this to infer them anew."""
    record_compression: Literal["gzip", "none"] = "gzip"
    """How the TFRecords are compressed."""

    @field_validator(*SPLITS, mode="before")
    @classmethod
    def _refuse_tables(cls, given: Any) -> Any:
        if hasattr(given, "shape"):
            raise ValueError("takes paths. For data in memory, call prefect_tensorflow.spec_for(data, ...).")
        return given

    @field_validator("derive")
    @classmethod
    def _refuse_repeated_names(cls, derive: list[DerivedColumn]) -> list[DerivedColumn]:
        names = [entry.column for entry in derive]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"{quoted(twice)} is derived twice. Give one of the two another name.")
        return derive

    @property
    def reading(self) -> Reading:
        """Only the settings that say how files are parsed."""
        return Reading(**{name: getattr(self, name) for name in Reading.model_fields})

    @property
    def entity_columns(self) -> list[str]:
        """The columns of `entity`, or else the one that groups the split."""
        entity = self.entity or self.group_column
        return [entity] if isinstance(entity, str) else entity or []

    @property
    def group_column(self) -> str | None:
        """The column that `split` names to keep rows together."""
        return self.split.column if self.split.by == "group" else None

    @property
    def time_column(self) -> str | None:
        """The column of `time`, or else the one that `cutoffs` makes or that orders the split."""
        if self.cutoffs:
            return CUTOFF
        return self.time or (self.split.column if self.split.by == "time" else None)

    @property
    def outcome_delay(self) -> Duration | None:
        """The longest `delay` among the tables of `outcomes`. A label is known that long after its horizon."""
        names = {outcome.table for outcome in self.outcomes}
        delays = (table.delay for table in self.related if table.name in names and table.delay)
        return max(delays, key=lambda delay: delay.length, default=None)

    @property
    def input_patterns(self) -> list[str]:
        """What names the files of the splits and of the related tables."""
        named = [*(getattr(self, split) for split in SPLITS), *(table.files for table in self.related)]
        return [pattern for patterns in named for pattern in patterns or ()]

    @property
    def names_secrets(self) -> bool:
        """Whether a query takes its password or its URL from a Prefect block."""
        return any(query and query.block for query in (self.query, *(table.query for table in self.related)))

    def table(self, name: str) -> Related:
        """Returns the related table with this name."""
        return next(table for table in self.related if table.name == name)

    def expressions_on(self, name: str) -> list[str]:
        """Returns the SQL texts that read the columns of a related table."""
        sums: list[Aggregate | Outcome] = [*self.table(name).aggregates, *(o for o in self.outcomes if o.table == name)]
        texts = [text for each in sums for text in (each.expression, each.where)]
        return list(filter(None, [*texts, self.cutoffs.where if self.cutoffs and self.cutoffs.table == name else None]))

    def durations_on(self, name: str) -> dict[str, Duration]:
        """Returns the durations that are measured on a related table's times, by their keys."""
        table = self.table(name)
        durations = {"delay": table.delay} | {f"windows[{n}]": window for n, window in enumerate(table.windows or ())}
        durations |= {f"aggregates[{n}].within": aggregate.within for n, aggregate in enumerate(table.aggregates)}
        if self.cutoffs and self.cutoffs.table == name:
            durations |= {"data.cutoffs.every": self.cutoffs.every, "data.label_horizon": self.label_horizon}
            durations |= {"data.cutoffs.active_within": self.cutoffs.active_within}
        return {key: duration for key, duration in durations.items() if duration}

    def share(self, split: Literal["validation", "test"]) -> float:
        """Returns the share of the training files' rows that goes to a split."""
        return 0.0 if getattr(self, split) else getattr(self.split, split)
