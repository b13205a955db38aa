"""Refuses a spec in which a monotone number could also reach the prediction by a way that has no constraint."""

from collections.abc import Collection, Iterator, Sequence

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.definitions import REPLACED, Definitions
from prefect_tensorflow.spec.features import Feature


def check_monotone(column: str, features: Sequence[Feature], derived_features: Collection[str], data: Data) -> None:
    """Raises `ValueError` unless the column's one feature is all that changes when its value does."""
    if obstacle := next(_obstacles(column, features, derived_features, data), None):
        raise ValueError(f"features: {quoted(column)} cannot be monotone, since {obstacle}")


def _obstacles(column: str, features: Sequence[Feature], derived: Collection[str], data: Data) -> Iterator[str]:
    if sum(feature.column == column for feature in features) > 1:
        yield "another feature uses the column too. List it once."
    if any(field.column == column and field.type not in (None, "number") for field in data.fields):
        yield "data.fields says that it is no number. Take out its type there, or monotone."
    # No expression is taken as safe: even `2 * debt` overflows in the end, and is then missing.
    definitions = Definitions.of(data).derived
    from_it = {name for name, each in definitions.items() if not {column, column + REPLACED}.isdisjoint(each.sources)}
    for name in derived:
        if name != column and name in from_it:
            yield (
                f"the feature {quoted(name)} is derived from it and could undo that. List {quoted(name)} under ignore, "
                f"or make that one monotone and ignore {quoted(column)}."
            )
    for table in data.related:
        keys = [] if table.of else list(table.join_columns(data.entity_columns))
        if table.time and data.time_column:  # The row's time decides which events count.
            keys.append(data.time_column)
        for key in keys:
            if key == column or key in from_it:
                joined = "joined on it" if key == column else f"joined on {quoted(key)}, which is derived from it"
                yield f"the table {quoted(table.name)} is {joined}, and its features could undo that. Leave one out."
