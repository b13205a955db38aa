"""Combines the inferred schema with what the spec declares, into a dataset's schema."""

import unicodedata
from collections.abc import Sequence
from datetime import datetime

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.objectives import declared_objective, infer_task
from prefect_tensorflow.reading.inference import formulas, sequences
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.joined_columns import with_joined_columns
from prefect_tensorflow.reading.inference.roles import Roles, check_time
from prefect_tensorflow.schema.columns import Column, Schema, Task, align, exact_key
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.definitions import REPLACED, Definitions
from prefect_tensorflow.spec.reading import ColumnType, DataField
from prefect_tensorflow.spec.related import CUTOFF
from prefect_tensorflow.spec.related_features import OWN_LABELS, join_columns

# When two features share a column, it is read as the earlier type, from which the other can be had.
_PRECEDENCE: tuple[ColumnType, ...] = ("number", "category", "timestamp", "text", "set", "vector", "image", "sequence")


def named_columns(spec: Spec) -> dict[str, str]:
    """Every column that the spec names, with the key that names it."""
    places: dict[str, Sequence[str | None]] = {
        "ignore": [name for name in spec.ignore if name != OWN_LABELS or not spec.data.related],
        "data.derive": [entry.column for entry in spec.data.derive],
        "an expression": list(spec.definitions.file_columns),
        "data.fields": [name for f in spec.data.fields for name in (f.column, f.height_column, f.width_column)],
        "checks.may_drift": [name for name in spec.checks.may_drift if name.rpartition("/")[2] != "prediction"],
        "evaluate": spec.evaluate.columns,
        "features": [feature.column for feature in spec.features],
        "forecast.known": spec.forecast.known if spec.forecast else [],
        "the join of a related table": join_columns(spec.data),
        "data.split.column": [spec.data.split.column],
        "data.entity": spec.data.entity_columns if spec.data.entity else [],
        "data.time": [spec.data.time_column] if spec.data.time or spec.data.cutoffs else [],
        "train.weight_column": [spec.train.weight_column],
        "key": [spec.key],
        "target": spec.targets,
    }
    return {name: place for place, names in places.items() for name in names if name is not None}


def named_file_columns(spec: Spec) -> dict[str, str]:
    """Those of the `named_columns` that the files must have."""
    definitions = spec.definitions
    named = {name: place for name, place in named_columns(spec).items() if name not in definitions.derived}
    of_files = (field for field in spec.data.fields if not _is_for_derived_target(field, spec))
    replaced = {field.column: "data.fields" for field in of_files if field.column in definitions.derived}
    return named | replaced | definitions.file_columns


def with_declarations(column: Column, data: Data) -> Column:
    """The column with the settings that `data` gives its values. A derived column is returned as it is."""
    if column.formula:
        return column
    field = field_of(column.in_file.name, data)
    column = column.replace(
        missing=[*(() if column.related else data.missing), *field.missing],
        date_order=data.date_order or column.date_order,
        date_format=field.date_format,
        first_year=field.first_year or column.first_year,
        timezone=field.timezone or (_zone_of_cutoffs(data) if column.name == CUTOFF else None),
        default=field.default,
        labels=field.labels,
        folder=field.folder,
        shape=field.shape,
        size_columns=list(filter(None, [field.height_column, field.width_column])),
    )
    if field.length:
        if not column.repeated:
            column = column.replace(type="set" if field.length == "variable" else "vector")
        column = column.replace(repeated=True, length=None if field.length == "variable" else field.length)
    return column.replace(type="timestamp") if field.date_format else column


def _zone_of_cutoffs(data: Data) -> str | None:
    """The zone that the spec gives the times of the events from which `cutoffs` makes the rows."""
    if not data.cutoffs:
        return None
    table = data.table(data.cutoffs.table)
    return next((field.timezone for field in table.fields if field.column == table.time), None)


def as_declared(inferred: InferredSchema, data: Data) -> list[Column]:
    """The files' columns with the types that `data` declares, whatever their roles. Truth values are in lower case."""
    definitions, columns = Definitions.of(data), []
    for name, found in zip(align(inferred.names, definitions.file_columns), inferred.columns, strict=False):
        column, declared = with_declarations(found.replace(name=name), data), field_of(name, data).type
        kind = column.type if declared in (None, "sequence") else declared
        spellings = [spelling.lower() for spelling in column.spellings] if kind == column.type == "category" else []
        code_width = column.code_width if kind == "category" else None
        is_replaced = name in definitions.derived
        columns.append(column.replace(type=kind, spellings=spellings, code_width=code_width, is_replaced=is_replaced))
    return columns


def declared_type(name: str, spec: Spec) -> ColumnType | None:
    """The type that the spec gives a column, explicitly or by its role, such as key or weight."""
    types: list[ColumnType] = [feature.type for feature in spec.features if feature.column == name]
    field = _stored_field(name, spec)
    if field.type and types and field.type not in types and {field.type, *types} - {"number", "category"}:
        raise InvalidSpecError(f"column {quoted(name)} is {field.type} in data.fields and {types[0]} in features.")
    by_use: dict[str | None, ColumnType | None] = {spec.key: "category", spec.train.weight_column: "number"}
    by_use |= dict.fromkeys(spec.targets, declared_objective(spec).target_type)
    if name == spec.data.group_column and name in spec.ignore:
        by_use.setdefault(name, "category")
    if spec.data.entity and name in spec.data.entity_columns and not field.type:
        by_use.setdefault(name, "category")
    if types and not (field.type == "number" and types == ["category"]):
        return min(types, key=_PRECEDENCE.index)
    return by_use.get(name) or field.type


def resolve_schema(spec: Spec, inferred: InferredSchema) -> Schema:
    """The columns that the records hold, and the task. Raises if the spec names a column that the data lacks."""
    named, definitions = named_columns(spec), spec.definitions
    inferred = with_joined_columns(spec, inferred)
    names = align(inferred.names, named)
    roles = Roles.of(spec, inferred, names)
    _check_named_columns(spec, names, unusable=names[len(inferred.columns) :])
    needed = {spec.key, spec.train.weight_column, *roles.columns, *spec.evaluate.columns}
    needed.update(join_columns(spec.data))
    kept = (name for name in definitions.derived if name not in spec.ignore or name in needed)
    in_expressions = definitions.needed_for(kept)
    needed |= in_expressions
    renamed = (column.replace(name=name) for column, name in zip(inferred.columns, names, strict=False))
    stored = [_as_replaced(c, in_expressions) if c.name in definitions.derived else c for c in renamed]
    spaced = align(inferred.spaced, named)
    columns = [
        _resolve_column(c, spec, c.name in spaced) for c in stored if c.name not in spec.ignore or c.name in needed
    ]
    derivation = formulas.bind(definitions.only(in_expressions), [c.in_file for c in columns], inferred, spec.data)
    columns += [_resolve_column(column, spec, column.lineage in spaced) for column in derivation.derived]
    columns = [_with_separator(column, spec, inferred) for column in columns]
    if spec.model.traits.learns_from_one_column:
        source = sequences.source_column(spec, columns)
        columns = [
            sequences.as_source(c, spec, source in spaced)
            if c.name == source and not c.tokens
            else c.replace(is_unused=c.name not in (source, *spec.targets, *needed))
            for c in columns
        ]
    # The split was chosen on the first run, and still hashes the columns that have been ignored since.
    ignored_split_columns = (
        column
        for column in inferred.identifying or ()
        if column.name in spec.ignore and column.name not in (*needed, *definitions.derived)
    )
    columns += [column.replace(is_unused=True) for column in ignored_split_columns if column.type != "image"]
    # An ignored feature is computed all the same, and the current model may need it.
    ignored_features = (c for c in stored if c.related and c.name in spec.ignore and c.name not in needed)
    columns += [_resolve_column(column, spec, False).replace(is_unused=True) for column in ignored_features]
    for column in columns:
        if column.type == "number" and exact_key(column.name) in names:
            raise InvalidSpecError(f"The column name {quoted(exact_key(column.name))} is reserved. Rename the column.")
    if not spec.data.entity_columns:
        columns = [column.replace(is_found_id=_comes_from(roles.entity, column)) for column in columns]
    by_name = {column.name: column for column in columns}
    tasks = [Task(name=spec.declared_task or infer_task(by_name[name]), target=name) for name in spec.targets]
    if spec.declared_task and not tasks:
        tasks = [Task(name=spec.declared_task, target=None)]
    schema = Schema(columns=columns, tasks=tasks, key=spec.key, weight=spec.train.weight_column, **roles._asdict())
    if schema.time:
        check_time(schema[schema.time], spec.data)
    formulas.check_features(spec, schema)
    return schema.replace(where=derivation.where)


def _check_named_columns(spec: Spec, names: list[str], unusable: list[str]) -> None:
    """Raises `InvalidSpecError` if the spec names a column that the files lack, or that no type can hold."""
    for name, place in named_file_columns(spec).items():
        if name not in names:
            raise formulas.unknown_column(name, place, names, spec.definitions)
        if name in unusable and place != "ignore":
            problem = "holds nested lists, maps, or bytes that are neither text nor an image of known shape"
            raise InvalidSpecError(f"{place}: column {quoted(name)} {problem}. Convert it, or leave it out.")


def _as_replaced(column: Column, needed: set[str]) -> Column:
    """A file's column whose name a derived one takes. If no expression reads it, an earlier model still may."""
    name = column.name + REPLACED
    return column.replace(name=name, is_replaced=True, is_unused=name not in needed)


def _resolve_column(inferred: Column, spec: Spec, has_spaces: bool) -> Column:
    """An inferred column with the type and settings that the spec gives it."""
    column = with_declarations(inferred, spec.data)
    if spec.forecast and column.name == spec.data.time:
        column = _as_time_of_series(column)
    is_target, field = column.name in spec.targets, _stored_field(column.name, spec)
    is_written_list = column.type in ("set", "vector") and not column.repeated
    holds_labels = is_target and (column.spellings or column.labels or is_written_list)
    kind = declared_type(column.name, spec) or ("category" if holds_labels else column.type)
    is_computed_number = column.formula is not None and column.formula.type == "number"
    if is_computed_number and kind == "category" and column.name in spec.derived_features:
        kind = "number"  # The encoder makes categories of them, so the exported model need not write them as text.
    is_multilabel = is_target and kind == "set"
    if field.separator and not is_multilabel:
        advice = "Give it type: set." if is_target else "A set feature takes its separator under features."
        raise InvalidSpecError(f"data.fields: separator is for the target of task: multilabel. {advice}")
    if column.labels and not (is_target and kind in ("category", "set")):
        raise InvalidSpecError(f"data.fields: labels is for a target of classes, which {quoted(column.name)} is not.")
    if (field.timezone or field.first_year) and kind != "timestamp":
        problem = f"timezone and first_year are for timestamps, and {quoted(column.name)} is of type {kind}"
        raise InvalidSpecError(f"data.fields: {problem}. If it holds dates, give their date_format.")
    if kind == "sequence":
        column = sequences.as_sequence(column, spec, has_spaces)
    if column.repeated and kind not in ("vector", "set"):
        raise InvalidSpecError(f"column {quoted(column.name)} holds lists, so it cannot be read as {kind}.")
    as_sets = (feature for feature in spec.features if feature.column == column.name and feature.type == "set")
    keeps_spellings = kind == "category" and column.name != spec.key and (is_target or inferred.type == "category")
    column = column.replace(
        type="category" if is_target and kind == "text" else kind,
        repeated=column.repeated or kind == "vector" or is_multilabel,
        length=column.length if kind == "vector" or field.length else None,
        separator=next((f.separator for f in as_sets), field.separator),
        spellings=column.spellings if keeps_spellings else [],
        code_width=_code_width(column, kind, spec),
        is_flag=column.is_flag and kind == "number",
        date_order=column.date_order if kind == "timestamp" else None,
    )
    return _with_composed_texts(column.replace(default=_typed_default(column)), spec)


def _as_time_of_series(column: Column) -> Column:
    """The time of a forecast. Texts are dates there, also those that a table takes for categories, such as 2024Q1."""
    return column.replace(type="timestamp", names_periods=True) if column.type in ("timestamp", "category") else column


def _with_composed_texts(column: Column, spec: Spec) -> Column:
    """The column, set to have its texts composed, and with those that the spec gives for it in the same form.

    A key is given back as written, and a vocabulary file may list accents as tokens. A derived column is computed from
    composed texts, and the exported model could not compose it again.
    """
    stays_as_written = column.name == spec.key or column.formula or spec.sequence(column.name).vocabulary
    if column.type not in ("category", "text", "set", "sequence") or stays_as_written:
        return column

    def composed(text: str) -> str:
        return unicodedata.normalize("NFC", text)

    return column.replace(
        is_composed=True,
        missing=list(map(composed, column.missing)),
        labels={composed(written): composed(label) for written, label in column.labels.items()},
        default=composed(column.default) if isinstance(column.default, str) else column.default,
    )


def _with_separator(column: Column, spec: Spec, inferred: InferredSchema) -> Column:
    """A set with the one separator that its values have shown, unless the spec gives one.

    A feature whose texts have only one kind needs none: no member holds a separator, so callers may use any.
    """
    found = inferred.separators.get(column.lineage or column.name, "")
    is_needed = len(found) > 1 or (found and column.name in spec.targets)
    return column.replace(separator=column.separator or found[0]) if column.type == "set" and is_needed else column


def sets_to_infer(schema: Schema, inferred: InferredSchema) -> list[Column]:
    """The sets that are written as text, and whose separator is neither declared nor inferred yet."""
    names = align(inferred.names, (column.name for column in schema.columns))
    of_lists = {name for name, column in zip(names, inferred.columns, strict=False) if column.repeated}
    sets = (c for c in schema.columns if c.type == "set" and not (c.separator or c.is_replaced or c.is_unused))
    return [
        c for c in sets if (c.lineage or c.name) not in inferred.separators and (c.formula or c.name not in of_lists)
    ]


def _code_width(column: Column, kind: ColumnType, spec: Spec) -> int | None:
    """The column's `code_width` when it is read as `kind`. Keys and labels are given back as written."""
    if column.code_width is None or column.name in (spec.key, *spec.targets):
        return None
    return {"category": column.code_width, "set": 0}.get(kind)


def field_of(name: str, data: Data) -> DataField:
    """A column's entry in `data.fields`, or one with the defaults if it has none."""
    return next((field for field in data.fields if field.column == name), None) or DataField(column=name)


def _stored_field(name: str, spec: Spec) -> DataField:
    """`field_of` by a stored name. `data.fields` says how files are read, so a derived feature has no entry."""
    derived = {entry.column for entry in spec.data.derive}
    if name in derived:
        field = field_of(name, spec.data)
        return field if _is_for_derived_target(field, spec) else DataField(column=name)
    return field_of(name.removesuffix(REPLACED) if derived else name, spec.data)


def _is_for_derived_target(field: DataField, spec: Spec) -> bool:
    """Whether the entry gives only a derived target's type and separator, and no expression reads a column so named."""
    name = field.column
    if name not in spec.targets or field != DataField(column=name, type=field.type, separator=field.separator):
        return False
    return name in spec.definitions.derived and name not in spec.definitions.file_columns


def _typed_default(column: Column) -> float | str | None:
    """The column's default as a value of its type. Raises if it cannot be one."""
    default = column.default
    if default is None:
        return None
    try:
        if column.repeated or column.type == "image":
            raise ValueError
        if column.type == "timestamp":
            return datetime.fromisoformat(str(default)).replace(tzinfo=None).isoformat()
        if column.type == "number":
            return float(default)
        return str(default).removesuffix(".0") if isinstance(default, float) else str(default)
    except ValueError:
        problem = f"{quoted(default)} cannot be the default of the {column.type} column {quoted(column.name)}"
        raise InvalidSpecError(f"data.fields: {problem}.") from None


def _comes_from(names: list[str], column: Column) -> bool:
    """Whether the column is one of these, or is derived from one."""
    return any(name in names for name in (column.name, *(column.formula.sources if column.formula else ())))
