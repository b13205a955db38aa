"""Chooses the features: the spec's own, and one for every other column that can teach something."""

import re

from pydantic import ConfigDict, TypeAdapter

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, quoted
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.features import Feature
from prefect_tensorflow.storage.records import Record

FIXED_BY_FILTER = "has one value in all the training rows that data.where keeps"
"""A reason to leave a column out. It teaches nothing, and its other values would meet untrained weights later."""
_LEAST_ROWS_TO_JUDGE = 20
_TYPES_OF_FORECASTS = ("number", "category")
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid|guid|key|index)$|[a-z](Id|ID)$")
# What pandas, readr, this package and Spark call a nameless first column.
_INDEX_NAME = re.compile(r"(?i:unnamed: 0)(\.\d+)*|\.\.\.1|column_1|_c0")
_NUMBERED_NAME = re.compile(r"(column_|_c)\d+")
_FEATURE: TypeAdapter[Feature] = TypeAdapter(Feature, config=ConfigDict(defer_build=True))


class FeaturePlan(Record):
    """The features that a model learns from, and the columns that were left out."""

    features: list[Feature]
    left_out: dict[str, str]
    """Columns that are not features although the spec does not ignore them, each with the reason."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in self.features))

    @property
    def monotone(self) -> dict[str, int]:
        """The columns in which the prediction is monotone, with 1 where it increases and -1 where it decreases."""
        numbers = (feature for feature in self.features if feature.type == "number" and feature.monotone)
        return {feature.column: 1 if feature.monotone == "increasing" else -1 for feature in numbers}


def plan_features(spec: Spec, schema: Schema, training: Statistics, all_rows: int) -> FeaturePlan:
    """Chooses the features. `all_rows` counts the rows of every split.

    Raises if no column is usable, except for a forecast, which learns from the target's own past.
    """
    features: list[Feature] = []
    left_out = {}
    has_role = _not_features(spec, schema)
    has_role.update(name for column in schema.columns for name in column.size_columns)
    has_role.update(column.name for column in schema.columns if column.is_replaced)
    giveaways = spec.definitions.giveaways(schema.targets)
    if spec.model.traits.learns_from_one_column:
        sliced = (schema[name] for name in spec.evaluate.sliced_columns)
        has_role.update(column.name for column in sliced if not (column.tokens or column.line_height))
    for column in (column for column in schema.columns if column.name not in has_role):
        if chosen := [feature for feature in spec.features_without_paths if feature.column == column.name]:
            if column.type == "vector" and column.length is None:
                raise InvalidSpecError(f"features: give the length of vector {quoted(column.name)} in data.fields.")
            features += chosen
        elif spec.forecast and column.name in spec.forecast.known:
            features.append(_known_feature(column))
        elif not spec.model.traits.learns_from_one_column and _is_index(column, schema.columns, spec, training):
            left_out[column.name] = "has no name in the file, and looks like a data frame's index"
        elif reason := giveaways.get(column.name) or _reason_to_leave_out(column, spec, schema, training, all_rows):
            left_out[column.name] = reason
        else:
            features.append(_FEATURE.validate_python({"column": column.name, "type": column.type}))
    if not features and not spec.forecast:
        reasons = "".join(f" {quoted(name)} {reason}." for name, reason in list(left_out.items())[:5])
        raise InvalidDataError(f"No column is left to learn from.{reasons} List a column under features to use it.")
    required = spec.model.traits.required_feature
    if required and not any(feature.type == required for feature in features):
        advice = "Declare one, or use type: dnn."
        raise InvalidSpecError(f"model: {spec.model.type} needs an {required} feature, and there is none. {advice}")
    return FeaturePlan(features=features, left_out=left_out)


def feature_types(spec: Spec, schema: Schema) -> set[str]:
    """Returns the types of the listed features, and of the columns that may become features."""
    not_features = _not_features(spec, schema)
    # A target that is a sequence passes through an encoder, as a feature does.
    columns = (c for c in schema.columns if not c.is_unused and (c.name not in not_features or c.type == "sequence"))
    return {column.type for column in columns} | {feature.type for feature in spec.features}


def with_family(spec: Spec, schema: Schema) -> Spec:
    """Returns the spec with the model family that is trained on data of this schema."""
    return spec if spec.forecast else spec.for_features(feature_types(spec, schema))


def left_out_of(columns: list[Column], spec: Spec, statistics: Statistics, all_rows: int) -> set[str]:
    """Returns the columns that the spec does not list as features, and whose values would leave them out."""
    listed = {feature.column for feature in spec.features}
    unlisted = (column for column in columns if column.name not in listed)
    return {
        column.name
        for column in unlisted
        if _is_index(column, columns, spec, statistics) or _reason_in_values(column, statistics, all_rows)
    }


def is_named_as_id(name: str) -> bool:
    """Whether a column has a name such as `id`, `customer_id` or `orderId`."""
    return bool(_ID_NAME.search(name))


def _not_features(spec: Spec, schema: Schema) -> set[str | None]:
    """Returns the columns that the spec gives another role. An entity is a feature only if it is listed as one."""
    entity = set(schema.entity if spec.data.entity else ()).difference(feature.column for feature in spec.features)
    time = schema.time if spec.forecast else None
    return {*schema.targets, schema.key, schema.weight, time, *spec.ignore, *entity, *spec.outcome_columns}


def _known_feature(column: Column) -> Feature:
    """Returns the feature of a column under `forecast.known`. Raises if a forecast cannot learn from its type."""
    if column.type not in _TYPES_OF_FORECASTS:
        raise InvalidSpecError(
            f"forecast.known: {quoted(column.name)} is of type {column.type}, and a forecast learns from numbers and "
            "categories. Give it one of those types in data.fields, or derive such a column from it."
        )
    return _FEATURE.validate_python({"column": column.name, "type": column.type})


def _is_index(column: Column, columns: list[Column], spec: Spec, statistics: Statistics) -> bool:
    """Whether this is a nameless first column of row labels, which may have been shuffled, filtered or repeated."""
    if not _INDEX_NAME.fullmatch(column.name):
        return False
    if _NUMBERED_NAME.fullmatch(column.name):
        # In a file without a header, the other columns are numbered too.
        others = {*spec.targets, *spec.ignore, *(other.name for other in columns)} - {column.name, ""}
        if not others or any(map(_NUMBERED_NAME.fullmatch, others)):
            return False
    values = statistics[column.name]
    present = statistics.rows - values.missing
    if column.type == "number" and values.numbers and values.numbers.whole:
        return values.numbers.distinct >= min(0.9 * present, _LEAST_ROWS_TO_JUDGE)
    if column.type == "category" and values.counts:
        return (len(values.counts.top) + values.counts.rest) * 2 > present
    return False


def _reason_to_leave_out(column: Column, spec: Spec, schema: Schema, training: Statistics, all_rows: int) -> str | None:
    """Returns why a column that the spec does not list is left out, or None if it is a feature."""
    if spec.model.traits.learns_from_one_column:
        is_source = column.type == "sequence" or column.line_height
        return None if is_source else f"is of no use to {spec.model.type}, which learns from one column"
    if spec.forecast and column.type not in _TYPES_OF_FORECASTS:
        return f"is of type {column.type}, and a forecast learns from numbers and categories"
    if column.name in schema.groups and (spec.data.group_column or not schema.time):
        return "groups the split, so no test row has a value that was trained on"
    if column.name in schema.entity and schema.label_horizon and schema.label_horizon.amount:
        return "names the entities, whose overlapping labels a model would learn by heart"
    if (where := spec.definitions.where) and column.name in where.sources and _is_constant(column, training):
        return FIXED_BY_FILTER
    return _reason_in_values(column, training, all_rows)


def _is_constant(column: Column, training: Statistics) -> bool:
    """Whether all rows have the same number or category, or all have none."""
    values = training[column.name]
    if values.missing:
        return values.missing == training.rows
    if column.type == "number" and values.numbers:
        return values.numbers.minimum == values.numbers.maximum
    return column.type == "category" and values.counts is not None and len(values.counts.top) == 1


def _reason_in_values(column: Column, training: Statistics, all_rows: int) -> str | None:
    """Returns why a column's values can teach a model nothing, or None if they may."""
    if column.type == "vector" and column.length is None:
        return "holds lists of numbers that differ in length"
    statistics = training[column.name]
    present = training.rows - statistics.missing
    if present < _LEAST_ROWS_TO_JUDGE:
        return None
    if column.type == "category" and (counts := statistics.counts):
        # A value that was too rare to be counted is as good as unique.
        if (len(counts.top) + counts.rest) / present > (0.5 if is_named_as_id(column.name) else 0.9):
            return "looks like an id: few of its values repeat"
    elif column.type == "number" and (numbers := statistics.numbers) and numbers.whole:
        extent = numbers.maximum - numbers.minimum + 1
        is_unique = min(numbers.distinct, extent) >= 0.99 * present
        if is_unique and (is_named_as_id(column.name) or extent <= 1.2 * all_rows):
            return "looks like an id: it numbers the rows"
    return None
