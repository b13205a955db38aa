"""Binds the spec's expressions to typed columns, which gives the derived columns and their formulas."""

from collections.abc import Iterable, Mapping

from prefect_tensorflow.errors import InvalidSpecError, listed, quoted, suggestion
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.schema.columns import Column, Derivation, Formula, Operand, Schema, align, meaning_of
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.definitions import Definition, Definitions, advising_to_ignore
from prefect_tensorflow.spec.reading import ColumnType
from prefect_tensorflow.sql.expressions import SqlType
from prefect_tensorflow.storage.records import fingerprint_of

_FEATURE_TYPES: dict[SqlType, tuple[ColumnType, ...]] = {
    "number": ("number",),
    "text": ("category", "text", "set", "sequence"),
    "timestamp": ("timestamp",),
    "boolean": ("category", "number"),
}
"""The types of column that the exported model can make of an expression's values. The first is the default."""


def bind(definitions: Definitions, inputs: list[Column], inferred: InferredSchema, data: Data) -> Derivation:
    """The derivation from these columns of the files. Raises `InvalidSpecError` if an expression does not fit them.

    A derived column is as `inferred` has it, or else of the default type for its expression.
    """
    read = definitions.file_columns
    names = align(inferred.names, read)
    if unknown := next((name for name in read if name not in names), None):
        raise unknown_column(unknown, read[unknown], names, definitions)
    as_inferred = dict(zip(names, inferred.columns, strict=False))
    declared = {field.column: field.type for field in data.fields}
    types = {
        column.stored_name: operand_type(column, as_inferred[column.name], declared.get(column.name))
        for column in inputs
        if column.name in read and column.name in as_inferred
    }
    formulas: dict[str, Formula] = {}
    for name, definition in definitions.derived.items():
        formulas[name] = _formula(definition, types, formulas)
    where = _formula(definitions.where, types, formulas) if definitions.where else None
    if where and where.type != "boolean":
        raise InvalidSpecError(f"data.where: its result is of type {where.type}. Write a condition, such as x > 0.")
    derived = [
        (inferred.derived.get(formula.lineage) or default_column(formula)).replace(name=name, formula=formula)
        for name, formula in formulas.items()
    ]
    return Derivation(inputs, derived, where)


def default_column(formula: Formula) -> Column:
    """The column that holds a formula's values, as far as its type tells."""
    spellings = ["false", "true"] if formula.type == "boolean" else []
    return Column(name="", type=_FEATURE_TYPES[formula.type][0], spellings=spellings)


def check_features(spec: Spec, schema: Schema) -> None:
    """Raises `InvalidSpecError` for a derived feature that the exported model could not compute."""
    definitions = spec.definitions
    for name in spec.derived_features:
        derivation = Derivation.of(schema).giving([name])
        with advising_to_ignore(name):
            for step, formula in derivation.formulas.items():
                definitions.derived[step].expression.check_servable(formula.types)
        column = schema[name]
        if not derivation.inputs:
            place = definitions.derived[name].expression.place
            raise InvalidSpecError(
                f"{place}: it reads no column, so {quoted(name)} is no feature. List it under ignore."
            )
        if column.formula and column.type not in _FEATURE_TYPES[column.formula.type]:
            problem = f"{quoted(name)} is computed as {column.formula.type}, so it cannot be of type {column.type}"
            raise InvalidSpecError(f"features: {problem}. Cast it in {definitions.derived[name].expression.place}.")


def unknown_column(name: str, place: str, names: list[str], definitions: Definitions) -> InvalidSpecError:
    """The error for a column that the files must have, and that is not among their `names`."""
    if name not in definitions.derived:
        advice = suggestion(name, [*names, *definitions.derived])
        if name in definitions.file_columns:
            advice += " In SQL, a text goes in single quotes."
    elif place == "data.fields":
        advice = "It is derived, so its expression says how it is read. Only a target's type and separator go here."
    else:
        advice = "An expression can use only the derived columns that stand before it."
    return InvalidSpecError(f"{place}: the data has no column {quoted(name)}. {advice}")


def operand_type(column: Column, inferred: Column, declared: ColumnType | None) -> SqlType | None:
    """The type in which expressions see a file's column, or None if they cannot read it.

    A column of numbers is seen as numbers even if its role, such as key or target, makes it a category.
    """
    if column.repeated or column.type in ("vector", "image"):
        return None
    if column.type == "timestamp":
        return "timestamp"
    is_plain_category = column.type == "category" and not column.labels
    if column.type == "number" or (is_plain_category and (declared or inferred.type) == "number"):
        return "number"
    # A lone F need not be a truth value.
    holds_truths = len(inferred.spellings) == 2 or any(len(spelling) > 1 for spelling in inferred.spellings)
    return "boolean" if is_plain_category and holds_truths and not declared else "text"


def _formula(definition: Definition, types: Mapping[str, SqlType | None], earlier: Mapping[str, Formula]) -> Formula:
    """The definition bound to the files' columns, which have these `types`, and to the `earlier` derived ones."""
    expression, operands = definition.expression, {}
    for name, stored in definition.operands.items():
        kind = earlier[stored].type if stored in earlier else types.get(stored)
        if not kind:
            problem = f"column {quoted(name)} holds lists, images or other values that an expression cannot read"
            raise InvalidSpecError(f"{expression.place}: {problem}.")
        operands[name] = Operand(column=stored, type=kind)
    try:
        result = expression.result_type({name: operand.type for name, operand in operands.items()})
    except InvalidSpecError as error:
        raise InvalidSpecError(" ".join([str(error), *_types_in_words(operands)])) from None
    upstream = {name: earlier[stored] for name, stored in definition.operands.items() if stored in earlier}
    return Formula(
        text=expression.text,
        type=result,
        operands=operands,
        sources=definition.sources,
        lineage=fingerprint_of([expression.text.split(), result, {name: f.lineage for name, f in upstream.items()}]),
        meaning=meaning_of(expression.text, result, {name: f.meaning for name, f in upstream.items()}),
    )


def _types_in_words(operands: Mapping[str, Operand]) -> Iterable[str]:
    for kind in dict.fromkeys(operand.type for operand in operands.values()):
        yield f"It reads {listed(name for name, operand in operands.items() if operand.type == kind)} as {kind}."
