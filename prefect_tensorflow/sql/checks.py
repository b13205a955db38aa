"""Refuses what an expression may not call, and says what to write instead.

Every expression must be a deterministic function of one row (`check_functions`). A feature must also stay within the
subset that the exported model can compute (`check_names` and `check_terms`).
"""

import difflib
import functools
import re
from collections import defaultdict
from typing import NamedTuple

from prefect_tensorflow.errors import quoted, suggestion
from prefect_tensorflow.sql import database, subset, syntax
from prefect_tensorflow.sql.binding import Term, shown, usage
from prefect_tensorflow.sql.subset import Constant
from prefect_tensorflow.sql.syntax import Node, SqlError

_READS_THE_SESSION = re.compile(
    r"(current|pg|has|inet|json_serialize)_.*|get(env|variable|_block_size)|version|(session_)?user"
)
"""Functions that depend on the session, although DuckDB's catalog calls them consistent or does not list them."""
_NOT_DETERMINISTIC = (
    "is not deterministic: it depends on chance, the clock, the environment or settings. "
    "Write a constant, or use hash(column) % 100 to draw rows"
)
_READS_A_TABLE = "gives a table or reads a file, and an expression sees only its own row"
_AGGREGATES = (
    "combines several rows, and an expression sees only its own. For several columns, use greatest, least or +"
)


class _Overload(NamedTuple):
    kind: str
    stability: str | None
    definition: str | None


def check_functions(tree: Node) -> None:
    """Raises if the tree calls a function that does not exist, or that needs more than the row's own values."""
    for node in tree.walk():
        if node.name in subset.NAMES or node.name.isupper():  # Upper case is syntax, such as CASE or COLUMN.
            continue
        if node.name == "age" and len(node.arguments) == 1:
            raise SqlError("age with one argument is not deterministic. Give it both timestamps", node.position)
        if problem := _problem(node.name):
            raise SqlError(f"{quoted(node.name)} {problem}", node.position)


def is_aggregate(name: str) -> bool:
    """Whether DuckDB has an aggregate function of this name."""
    return any(overload.kind == "aggregate" for overload in _overloads().get(name, []))


@functools.cache
def _problem(name: str) -> str | None:
    """Why a function may not be called, as the rest of a sentence."""
    if _READS_THE_SESSION.fullmatch(name):
        return _NOT_DETERMINISTIC
    overloads = _overloads().get(name, [])
    kinds = {overload.kind for overload in overloads}
    if "scalar" in kinds:
        # The overloads for time zones are not consistent by themselves, but the connection's zone is fixed.
        is_consistent = any(overload.stability == "CONSISTENT" for overload in overloads)
        return None if is_consistent or name in ("timezone", "make_timestamptz") else _NOT_DETERMINISTIC
    if "macro" in kinds:
        return next(filter(None, (_problem_of_macro(name, overload.definition) for overload in overloads)), None)
    if kinds & {"aggregate", "window"}:
        return _AGGREGATES
    if kinds:
        return _READS_A_TABLE
    known = [other for other, found in _overloads().items() if found[0].kind in ("scalar", "macro")]
    return f"is no function. {suggestion(name, sorted(known, key=lambda other: other not in subset.NAMES))}"


def _problem_of_macro(name: str, definition: str | None) -> str | None:
    try:
        called = {node.name for node in syntax.parse(definition or "null").walk() if not node.name.isupper()}
    except SqlError as error:
        return _NOT_DETERMINISTIC if "deterministic" in str(error) else "is not allowed, since it runs a query"
    return next(filter(None, map(_problem, sorted(called - {name} - subset.NAMES))), None)


@functools.cache
def _overloads() -> dict[str, list[_Overload]]:
    overloads = defaultdict(list)
    listing = "SELECT function_name, function_type, stability, macro_definition FROM duckdb_functions()"
    # The names with spaces are those under which the connection has the shared formulas.
    for name, *overload in database.rows(f"{listing} WHERE function_name NOT LIKE '% %' ORDER BY ALL"):
        overloads[name].append(_Overload(*overload))
    return dict(overloads)


_ALTERNATIVES = {
    "strftime": "year(...), month(...), hour(...) or date_trunc(...), joined with ||",
    "strptime, try_strptime": "a date_format for the column in data.fields",
    "dayname": "dayofweek(...)",
    "monthname": "month(...)",
    "age, date_sub, datesub": "date_diff('day', start, end)",
    "time_bucket, last_day, days_in_month": "date_trunc(...)",
    "timezone": "a fixed offset, such as ... + interval 2 hour",
    "to_timestamp, epoch_ms": "timestamp '1970-01-01' + to_seconds(...)",
    "date_part": "one of the parts " + ", ".join(subset.PARTS),
    "string_split, str_split, split, string_to_array": "split_part(text, ',', 1)",
    "array_extract, array_slice": "substring(text, start, length) or split_part(text, ',', 1)",
    "list_value": "in (...), greatest(...) or least(...)",
    "printf, format": "concat(...), round(...) and lpad(...)",
    "hash, md5, sha1, sha256": "the column itself, as a category",
    "like_escape, ilike_escape, not_like_escape, not_ilike_escape, ~~~": "contains(...) or regexp_matches(...)",
    "translate, strip_accents": "replace(...)",
    "cbrt": "pow(x, 1 / 3)",
    "cot": "1 / tan(x)",
    "round_even, roundbankers": "round(...), or cast(... as integer), which rounds a half to the even number",
    "fdiv": "floor(a / b)",
    "fmod": "a - b * floor(a / b)",
}
_ALTERNATIVE_TO = {name: advice for names, advice in _ALTERNATIVES.items() for name in names.split(", ")}


def check_names(node: Node) -> None:
    """Raises for what is outside the subset whatever the types of the columns are."""
    if node.name == "COLUMN" or node.is_constant:
        return
    if not _could_fit(node):
        raise _refusal(node)
    for argument in node.arguments:
        check_names(argument)


def check_terms(tree: Term) -> None:
    """Raises for the innermost term that is outside the subset."""
    for term in tree.walk():
        if term.operation is None:
            raise _refusal(term.node)


def _could_fit(node: Node) -> bool:
    """Whether the node is in the subset for some types of its arguments."""
    if node.name == "CAST":
        return node.value in subset.CAST_TYPES
    for signature in subset.SIGNATURES.get(node.name, []):
        if (parameters := signature.parameters_for(len(node.arguments))) is not None:
            pairs = zip(node.arguments, parameters, strict=True)
            if all(argument.is_constant for argument, parameter in pairs if isinstance(parameter, Constant)):
                return True
    return False


def _refusal(node: Node) -> SqlError:
    what = "this constant" if node.name == "LITERAL" else shown(node)
    problem = f"a feature is computed inside the exported model, which cannot compute {what}"
    if node.name in subset.SIGNATURES:
        return SqlError(f"{problem} on these arguments. There it takes {usage(node.name)}", node.position)
    return SqlError(f"{problem}. {_nearest(node)}", node.position)


def _nearest(node: Node) -> str:
    """Advice on what to write in place of a node that is outside the subset."""
    if node.name == "CAST":
        if subset.CAST_TYPES.get(node.value) in ("date", "timestamp"):
            return "Declare the column as a timestamp in data.fields, or use make_date(year, month, day)"
        if node.value == "INTERVAL":
            return "Add each unit by itself, as in ... + interval 1 month + interval (days) day"
        return "Use round(x, digits), or cast to double, integer, text, boolean, date or timestamp"
    if node.name in _ALTERNATIVE_TO:
        return f"Use {_ALTERNATIVE_TO[node.name]}"
    functions = sorted(name for name in subset.SIGNATURES if name.isidentifier() and name.islower())
    if nearest := difflib.get_close_matches(node.name, functions, n=1):
        return f"The nearest function that it has is {nearest[0]}{usage(nearest[0])}"
    return f"It has operators, case, coalesce, casts, {', '.join(functions)}"
