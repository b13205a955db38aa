"""The tables from which rows get features, and the rows and labels that come from events."""

from typing import Annotated

from pydantic import Field

from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.paths import Patterns
from prefect_tensorflow.spec.query import Query
from prefect_tensorflow.spec.reading import DataField, Reading
from prefect_tensorflow.spec.section import Section

CUTOFF = "cutoff"
"""The name of the time column of the rows that `data.cutoffs` makes."""


class Aggregate(Section):
    """A feature of your own, from the events before a row's time."""

    column: str = Field(min_length=1)
    """The feature's name."""
    expression: str
    """An SQL expression with an aggregate, as in `sum(quantity * price)`."""
    where: str | None = None
    """An SQL condition for the events that count."""
    within: Duration | None = None
    """How far back the events count. By default all do."""


class RelatedSource(Section):
    """Where a related table is, and how it is joined. It is a class of its own so that these keys come first."""

    name: str = Field(min_length=1)
    """The table's name, with which the names of its features start."""
    files: Patterns | None = None
    """A file, folder or glob, or several, as for `data.train`."""
    query: Query | None = None
    """In place of `files`: rows from a database."""
    time: str | None = None
    """The column that says when an event happened. A table without one holds facts, one row for each key."""
    join: str | Annotated[list[str], Field(min_length=1)] | Annotated[dict[str, str], Field(min_length=1)] | None = None
    """The columns to join on, by default those of `data.entity`. If their names differ, write `{ours: theirs}`."""
    of: str | None = None
    """The related table that this one is joined to, in place of the rows."""


class Related(Reading, RelatedSource):
    """A table of events or of facts."""

    delay: Duration | None = None
    """How long after its time an event becomes known."""
    windows: list[Duration] | None = None
    """How far back the features look, besides all history. By default they are chosen from the data."""
    aggregates: list[Aggregate] = []
    """Features of your own, besides the usual ones."""
    ignore: list[str] = []
    """Columns that give no features."""
    fields: list[DataField] = []
    """Types and missing marks of single columns."""

    @property
    def reading(self) -> Reading:
        """Only the settings that say how files are parsed."""
        return Reading(**{name: getattr(self, name) for name in Reading.model_fields})

    def join_columns(self, entity: list[str]) -> dict[str, str]:
        """The table's column for each column that it is joined on."""
        join = [self.join] if isinstance(self.join, str) else self.join or entity
        return join if isinstance(join, dict) else {name: name for name in join}


class Cutoffs(Section):
    """The times at which predictions are made, and for which entities."""

    table: str
    """The related table whose events make an entity active."""
    every: Duration
    """The time from one cutoff to the next. With `1mo` they are the first of each month."""
    active_within: Duration | None = None
    """How recent an entity's last event must be. By default any earlier event will do."""
    where: str | None = None
    """An SQL condition for the events that count."""


class Outcome(Section):
    """A column that sums up an entity's events from a cutoff until its `label_horizon` has passed."""

    column: str = Field(min_length=1)
    """The column's name. It is never a feature."""
    table: str
    """The related table with the events."""
    expression: str
    """An SQL expression with an aggregate, as in `count(*) > 0`."""
    where: str | None = None
    """An SQL condition for the events that count."""
