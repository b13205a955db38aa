"""Which features each related table gives. A model's card holds this, so that every entrance computes the same.

A table in memory is an Arrow table with the columns `KEY` and, for events, `TIME`, followed by its `value_columns`.
"""

from collections.abc import Container
from typing import Literal

from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.spec.durations import Duration, Times
from prefect_tensorflow.spec.reading import ColumnType, DecimalMark
from prefect_tensorflow.storage.records import Record

KEY = "#key"
"""The values of the join's columns as one text, which is the same whatever types the files give them."""
TIME = "#time"
"""An event's or a row's time, as `durations.Times`."""

Statistic = Literal[
    "count",
    "since_latest",
    "since_first",
    "gap",
    "active_days",
    "day_gap",
    "latest",
    "sum",
    "mean",
    "min",
    "max",
    "trend",
    "share",
    "fact",
    "custom",
]


class TableSchema(Record):
    """A related table's columns, and how it is joined to the rows."""

    name: str
    columns: list[Column]
    """As they are read from its files, with those of its key and its time."""
    join: dict[str, str]
    """Its column for each column of the rows, or of the table that it is `of`."""
    time: str | None = None
    """None for a table of facts."""
    delay: Duration | None = None
    """An event counts for a row if its time plus the delay is before the row's time."""
    holds_labels: bool = False
    """Whether its events are the rows' own labels. Such a label counts from the moment at which `delay` has passed."""
    rows: Schema | None = None
    """If it `holds_labels`: how the rows' files give them."""
    facts: list["TableSchema"] = []
    """The tables of facts that are `of` this one."""
    parent: "TableSchema | None" = None
    """For events that are `of` another table: that one. They take its keys, so `join` is then the parent's."""
    parent_join: dict[str, str] = {}
    """Its column for each column of the `parent`."""
    ignored: list[str] = []
    """The columns that give no features. They are read for a join or for the user's expressions."""
    zone: str | None = None
    """The time zone of the rows' clock, to which a column with another `timezone` is moved."""
    decimal_marks: dict[str, DecimalMark] = {}

    @property
    def alone(self) -> "TableSchema":
        """The table as its own files give it, without the second hop."""
        return self.replace(facts=[], parent=None, parent_join={}, join=self.parent_join or self.join)

    @property
    def members(self) -> list["TableSchema"]:
        """The tables of the spec that it is made of, each `alone`: itself, and its parent or its facts."""
        return [self.alone, *([self.parent] if self.parent else self.facts)]

    @property
    def own_time_column(self) -> Column | None:
        """The column of its events' times. Facts have none, and neither have events that take their parent's."""
        return next((column for column in self.columns if column.name == self.time), None)

    @property
    def time_column(self) -> Column | None:
        return self.own_time_column or (self.parent.own_time_column if self.parent else None)

    @property
    def has_timestamps(self) -> bool:
        """Whether its events have dates as their times, and not plain numbers."""
        return self.time_column is not None and self.time_column.type == "timestamp"

    def known_at(self, times: Times) -> Times:
        """When events at these times become known."""
        return self.delay.after(times) if self.delay else times

    def known_until(self, times: Times) -> Times:
        """How far its events are known at each of these times."""
        return self.delay.before(times) if self.delay else times

    def matches_as_written(self, name: str) -> bool:
        """Whether 007 and 7 are two keys in this column of its `join`, which they are in a column of type text."""
        return any(column.name == name and column.type == "text" for column in (self.parent or self).columns)

    @property
    def feature_columns(self) -> list[Column]:
        """The `value_columns` that the spec does not ignore."""
        ignored = {*self.ignored, *(f"{table.name}.{name}" for table in self.facts for name in table.ignored)}
        return [column for column in self.value_columns if column.name not in ignored]

    @property
    def value_columns(self) -> list[Column]:
        """Its columns other than the key and the time, and those of its `facts` under names such as `products.size`."""
        own = [column for column in self.columns if column.name not in (*self.join.values(), self.time)]
        return own + [c.replace(name=f"{table.name}.{c.name}") for table in self.facts for c in table.value_columns]


class RelatedFeature(Record):
    """One column that a related table gives each row."""

    name: str
    """As users read it, such as "invoices: count, last 28 days"."""
    statistic: Statistic
    type: ColumnType = "number"
    column: str | None = None
    """One of the table's `value_columns`."""
    window: Duration | None = None
    """How far back its events reach. With None they reach to the first."""
    value: str | None = None
    """For a share: the category that is counted, or None for the events that have no value."""
    expression: str | None = None
    """For an aggregate of the user's own."""
    where: str | None = None


class TablePlan(Record):
    """A related table, and the features that are computed from it."""

    table: TableSchema
    features: list[RelatedFeature]
    sampled_rows: int = 0
    """On how many training rows the features were chosen."""


def plans_giving(names: Container[str], plans: list[TablePlan]) -> list[TablePlan]:
    """The plans with only the features of these names, and without those that then have none."""
    narrowed = (plan.replace(features=[f for f in plan.features if f.name in names]) for plan in plans)
    return [plan for plan in narrowed if plan.features]
