"""Tells the names of related features from other columns, before the features have been chosen."""

from typing import Any

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.evaluation import Checks, Evaluate
from prefect_tensorflow.spec.related import Related
from prefect_tensorflow.spec.root import Spec

OWN_LABELS = "earlier labels"
"""The name of the table of the rows' own labels. Under `ignore`, it stands for all of that table's features."""


def has_own_labels(spec: Spec) -> bool:
    """Whether an entity's earlier labels are a related table."""
    data = spec.data
    has_horizon = data.label_horizon and data.label_horizon.amount
    return bool(data.related and data.entity and has_horizon and OWN_LABELS not in spec.ignore)


def table_of_feature(name: str, data: Data) -> str | None:
    """The table whose feature a name stands for, or None if it is that of another column."""
    if not data.related or name in (*(d.column for d in data.derive), *(o.column for o in data.outcomes)):
        return None
    for table in data.related:
        if name.startswith(f"{table.name}: ") or any(aggregate.column == name for aggregate in table.aggregates):
            return table.of if table.of and not table.time else table.name
    return OWN_LABELS if name.startswith(f"{OWN_LABELS}: ") else None


def join_columns(data: Data) -> list[str]:
    """The columns of the rows on which related tables are joined."""
    joins = (table.join_columns(data.entity_columns) for table in data.related if not table.of)
    return list(dict.fromkeys(name for join in joins for name in join))


def without_sources(tables: list[Related]) -> list[Related]:
    """The tables' settings, apart from where their rows come from."""
    return [table.model_copy(update={"files": None, "query": None}) for table in tables]


def before_joins(spec: Spec) -> Spec:
    """The spec as far as it can be followed without related features, which is enough to find the rows' keys.

    Raises `InvalidSpecError` if a column that places the rows is computed from such a feature.
    """
    data, definitions = spec.data, spec.definitions

    def is_later(name: str) -> bool:
        return any(table_of_feature(source, data) for source in definitions.with_sources([name]))

    placing = filter(None, [*join_columns(data), *data.entity_columns, data.time_column, data.split.column, spec.key])
    if name := next(filter(is_later, placing), None):
        problem = f"{quoted(name)} comes from a related table, so it cannot join, name or split the rows"
        raise InvalidSpecError(f"data.related: {problem}. For a table that belongs to another, use `of`.")
    settings: dict[str, Any] = {
        "derive": [entry for entry in data.derive if not is_later(entry.column)],
        "fields": [field for field in data.fields if not is_later(field.column)],
        "where": None if definitions.where and any(map(is_later, definitions.where.sources)) else data.where,
    }
    targets, weight = [name for name in spec.targets if not is_later(name)], spec.train.weight_column
    settings = {
        "data": data.model_copy(update=settings),
        "target": spec.target if targets == spec.targets else targets,
        "task": spec.task if targets else None,
        "ignore": [name for name in spec.ignore if not is_later(name)],
        "features": [feature for feature in spec.features if not is_later(feature.column)],
        "train": spec.train.model_copy(update={"weight_column": None if weight and is_later(weight) else weight}),
        "checks": Checks(),
        "evaluate": Evaluate(),
    }
    return spec.model_copy(update=settings)
