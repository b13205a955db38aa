"""Chooses the features of related tables, once, on a sample of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from prefect_tensorflow.schema.related import RelatedFeature, TablePlan, TableSchema
from prefect_tensorflow.spec.durations import Duration, Times
from prefect_tensorflow.spec.related import Related

SAMPLED_ROWS = 20_000
"""How many training rows the choice needs at most."""


@dataclass(frozen=True)
class RowSample:
    """Training rows, drawn from all of their times."""

    targets: pa.Table
    """A column for each target: floats for a regression, texts for classes, and lists of texts for labels. Leave out
    targets of other kinds."""
    times: Times | None = None
    label_horizon: Duration | None = None


@dataclass(frozen=True)
class TableSample:
    """What a related table holds about the sampled rows."""

    schema: TableSchema
    content: pa.Table
    """All its events or facts for `keys`, as `History` takes them. Later events than the rows' do no harm."""
    keys: pa.Array
    """For each sampled row, its `KEY` for this table."""
    settings: Related | None = None
    """Its entry in the spec. The table of the rows' own labels has none."""


@dataclass(frozen=True)
class Choice:
    """A plan for each table, in their order, and what users are told about it. A plan may have no features."""

    plans: list[TablePlan]
    notes: list[str] = field(default_factory=list)


def choose_features(rows: RowSample, tables: Sequence[TableSample], settled: Sequence[TablePlan] = ()) -> Choice:
    """Chooses the features of the `tables`. Those that other tables have `settled` on count towards the limit."""
    return Choice([TablePlan(table=table.schema, features=_candidates(table)) for table in tables])


def _candidates(table: TableSample) -> list[RelatedFeature]:
    name, columns = table.schema.name, table.schema.value_columns
    if not table.schema.time:
        usable = (column for column in columns if column.type in ("number", "category"))
        return [RelatedFeature(name=f"{name}: {c.name}", statistic="fact", column=c.name, type=c.type) for c in usable]
    numbers = [column.name for column in columns if column.type == "number"]
    return [
        RelatedFeature(name=f"{name}: count", statistic="count"),
        RelatedFeature(name=f"{name}: days since the latest", statistic="since_latest"),
        *(RelatedFeature(name=f"{name}: mean {number}", statistic="mean", column=number) for number in numbers),
        *(
            RelatedFeature(name=a.column, statistic="custom", expression=a.expression, where=a.where, window=a.within)
            for a in (table.settings.aggregates if table.settings else ())
        ),
    ]
