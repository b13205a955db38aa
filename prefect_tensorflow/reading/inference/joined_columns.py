"""Finds a spec's plans for related tables in the inferred schema, and turns their features into columns."""

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.schema.columns import Column, folded_name
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.related_features import OWN_LABELS, has_own_labels, without_sources
from prefect_tensorflow.storage.records import fingerprint_of


def plan_keys(spec: Spec) -> dict[str, str]:
    """For each table that gives features, the key of its plan in `InferredSchema.related`.

    It covers what the table's types and the choice of its features depend on, and not where its rows come from.
    """
    data, learned = spec.data, spec.definitions.with_sources(spec.targets)
    settings = {table.name: table for table in without_sources(data.related)}
    of_rows = [
        [data.entity_columns, data.time_column, data.label_horizon, spec.targets, spec.task],
        [entry for entry in data.derive if entry.column in learned],
        [outcome for outcome in data.outcomes if outcome.column in learned],
        [field for field in data.fields if field.column in (*learned, data.time_column)],
    ]
    keys = {}
    for table in (table for table in data.related if table.time or not table.of):
        hops = [
            other.name
            for other in data.related
            if other.name == table.of or (other.of == table.name and not other.time)
        ]
        keys[table.name] = fingerprint_of([of_rows, [settings[name] for name in (table.name, *hops)]])
    if OWN_LABELS in settings:
        raise InvalidSpecError(f"data.related: the name {quoted(OWN_LABELS)} is reserved. Give the table another.")
    return keys | ({OWN_LABELS: fingerprint_of([of_rows, OWN_LABELS])} if has_own_labels(spec) else {})


def plans_for(spec: Spec, inferred: InferredSchema) -> list[TablePlan]:
    """Those of the spec's plans that have been made, in its order."""
    return [inferred.related[key] for key in plan_keys(spec).values() if key in inferred.related]


def with_joined_columns(spec: Spec, inferred: InferredSchema) -> InferredSchema:
    """`inferred` as if the files had the related features too. Raises `InvalidSpecError` if a name is taken."""
    if not spec.data.related:
        return inferred
    owners = {folded_name(name): "a column of the rows" for name in inferred.names}
    owners |= {folded_name(entry.column): "a derived column" for entry in spec.data.derive}
    columns = []
    for plan in plans_for(spec, inferred):
        for feature in plan.features:
            if owner := owners.get(folded_name(feature.name)):
                renamed = "the aggregate" if feature.statistic == "custom" else "the table"
                problem = f"its feature {quoted(feature.name)} has the name of {owner}"
                raise InvalidSpecError(f"data.related {quoted(plan.table.name)}: {problem}. Rename that, or {renamed}.")
            owners[folded_name(feature.name)] = f"a feature of {quoted(plan.table.name)}"
            columns.append(Column(name=feature.name, type=feature.type, related=plan.table.name))
    return inferred.replace(columns=[*inferred.columns, *columns])
