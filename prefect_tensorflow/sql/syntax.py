"""An expression's tree: reading it with DuckDB's parser, and writing it as SQL again.

DuckDB never runs a user's text, only what is written from the tree, so a construct that is not named here cannot run.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from prefect_tensorflow.errors import printable, quoted
from prefect_tensorflow.sql import database

MAX_DEPTH = 150

_PREFIX = "select "
_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
    "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
    "COMPARE_IN": "IN",
    "CONJUNCTION_AND": "AND",
    "CONJUNCTION_OR": "OR",
    "OPERATOR_NOT": "NOT",
    "OPERATOR_IS_NULL": "IS NULL",
    "OPERATOR_IS_NOT_NULL": "IS NOT NULL",
    "OPERATOR_COALESCE": "COALESCE",
    "OPERATOR_TRY": "TRY",
    "ARRAY_EXTRACT": "array_extract",
    "ARRAY_SLICE": "array_slice",
    "ARRAY_CONSTRUCTOR": "list_value",
    "STRUCT_EXTRACT": "struct_extract",
}
_INFIX = {"=", "<>", "<", ">", "<=", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM", "AND", "OR"}
_REFUSED = {
    "SUBQUERY": "a subquery is not allowed, since an expression sees no other table or file",
    "WINDOW": "a window function is not allowed, since an expression gives one value and sees no other rows",
    "STAR": "* and columns(...) are not allowed. Name each column",
    "POSITIONAL_REFERENCE": "a column is given by its name, not by its position",
    "PARAMETER": "a parameter is not allowed. Write its value",
    "COLLATE": "a collation is not allowed. Compare lower(...) of both sides",
}
_SESSION_KEYWORD = re.compile(r"current_(date|time|timestamp|user|role|catalog|schema)|localtime(stamp)?|session_user")


class SqlError(Exception):
    """A fault at a position in an expression, in bytes from its start."""

    def __init__(self, problem: str, position: int) -> None:
        super().__init__(problem)
        self.position = position


@dataclass(frozen=True)
class Node:
    """A function or an operator with its arguments. The names of functions are in lower case.

    These have a `value`: COLUMN and PARAMETER their name, LITERAL its SQL, CAST its type, LAMBDA its parameters, and
    KEYWORD, a named argument, its name. The arguments of CASE are the default, and then each condition and its result.
    Those of an aggregate may end with DISTINCT, with FILTER, and with an ASCENDING or DESCENDING for each sort key.
    """

    name: str
    arguments: tuple[Node, ...]
    position: int
    value: Any = None

    def walk(self) -> Iterator[Node]:
        """This node and all below it."""
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    @property
    def is_constant(self) -> bool:
        """Whether it has the same value in every row."""
        return not any(node.name in ("COLUMN", "PARAMETER") for node in self.walk())

    def sql(self, arguments: Sequence[str]) -> str:
        """The node as SQL, given that of its arguments."""
        if self.name in _INFIX:
            return "(" + f" {self.name} ".join(arguments) + ")"
        match self.name, arguments:
            case "NOT", [operand]:
                return f"(NOT {operand})"
            case "IS NULL" | "IS NOT NULL", [operand]:
                return f"({operand} {self.name})"
            case "IN", [operand, *choices]:
                return f"({operand} IN ({', '.join(choices)}))"
            case "CASE", [default, *rest]:
                branches = (f"WHEN {when} THEN {then}" for when, then in zip(rest[::2], rest[1::2], strict=True))
                return f"(CASE {' '.join(branches)} ELSE {default} END)"
            case "CAST", [operand]:
                return f"TRY_CAST({operand} AS {self.value})"
            case "LAMBDA", [body]:
                return f"lambda {', '.join(map(parameter_sql, self.value))}: {body}"
            case "KEYWORD", [value]:
                return f"{database.identifier(self.value)} := {value}"
            case "COALESCE" | "TRY", _:
                return f"{self.name}({', '.join(arguments)})"
        return f"{database.identifier(self.name)}({', '.join(arguments)})"


def parameter_sql(name: str) -> str:
    """A lambda's parameter as SQL, under a name that no column has."""
    return database.identifier(f"parameter {name}")


def parse(text: str, has_aggregates: bool = False) -> Node:
    """The tree of a single expression. Only with `has_aggregates` may a call have distinct, filter or order by."""
    if not text.strip():
        raise SqlError("it is empty. Write an expression, such as price > 0", 0)
    if unwritable := re.search("[\0\ud800-\udfff]", text):
        raise SqlError("this character is not allowed", len(text[: unwritable.start()].encode()))
    try:
        return _TreeBuilder(text, has_aggregates).read(_only_expression(text), 0, frozenset(), 0)
    except RecursionError:
        raise _too_deep(0) from None


def _only_expression(text: str) -> dict[str, Any]:
    """DuckDB's tree of the expression, if the text holds nothing else."""
    parsed = _serialized(text)
    if parsed["error"] and parsed["error_type"] == "parser":
        position = int(parsed.get("position", 0)) - len(_PREFIX)
        raise SqlError(printable(parsed["error_message"].partition("\n")[0]), max(position, 0))
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise SqlError("it holds several statements. Write one expression", max(text.encode().find(b";"), 0))
    select = parsed["statements"][0]["node"]
    bare = _serialized("1")["statements"][0]["node"]
    if select | {"select_list": bare["select_list"]} != bare or len(select["select_list"]) != 1:
        raise SqlError("it is more than one expression. Leave out from, where, commas and other parts of a query", 0)
    if alias := select["select_list"][0]["alias"]:
        problem = f"{quoted(alias)} follows a whole expression. A name with spaces goes in double quotes"
        raise SqlError(problem, max(text.encode().rfind(alias.encode()), 0))
    return select["select_list"][0]


def _serialized(text: str) -> dict[str, Any]:
    return json.loads(database.rows(f"SELECT json_serialize_sql({database.text_literal(_PREFIX + text)})")[0][0])


def _deserialized(expression: dict[str, Any]) -> str:
    """The SQL of one of DuckDB's trees."""
    statement = _serialized("1")
    statement["statements"][0]["node"]["select_list"] = [expression | {"alias": ""}]
    sql = database.rows(f"SELECT json_deserialize_sql({database.text_literal(json.dumps(statement))})")[0][0]
    return sql.removeprefix("SELECT ")


def _too_deep(position: int) -> SqlError:
    return SqlError(f"it is nested more than {MAX_DEPTH} deep. Derive a part of it as a column of its own", position)


class _TreeBuilder:
    """Turns DuckDB's trees into nodes."""

    def __init__(self, text: str, has_aggregates: bool) -> None:
        self.source = text.encode()
        self.has_aggregates = has_aggregates

    def read(self, tree: dict[str, Any], position: int, parameters: frozenset[str], depth: int) -> Node:
        """The node for a tree. It takes its parent's position if it has none, and may use the lambdas' parameters."""
        if 0 <= (own := tree["query_location"] - len(_PREFIX)) <= len(self.source):
            position = own
        if depth > MAX_DEPTH:
            raise _too_deep(position)

        def node(name: str, *trees: dict[str, Any], value: Any = None) -> Node:
            return Node(name, tuple(self.read(one, position, parameters, depth + 1) for one in trees), position, value)

        match tree["class"]:
            case "COLUMN_REF":
                return self._name(tree["column_names"], position, parameters)
            case "CONSTANT":
                return node("LITERAL", value=_literal_sql(tree))
            case "FUNCTION":
                call = node(tree["function_name"].lower(), *(one["expression"] for one in tree.get("arguments", [])))
                modifiers = [node(name, *trees) for name, trees in _modifiers(tree, position)]
                return self._call(call, tree, parameters, modifiers)
            case "CAST":
                return node("CAST", tree["child"], value=_type_sql(tree["type_expr"], position))
            case "CASE":
                branches = [check[part] for check in tree["case_checks"] for part in ("when_expr", "then_expr")]
                return node("CASE", tree["else_expr"], *branches)
            case "BETWEEN":
                bounds = node(">=", tree["input"], tree["lower"]), node("<=", tree["input"], tree["upper"])
                return Node("AND", bounds, position)
            case "LAMBDA" if tree["syntax_type"] == "SINGLE_ARROW" and tree["expr"]["class"] == "CONSTANT":
                return node("json_extract", tree["lhs"], tree["expr"])
            case "LAMBDA":
                names = tuple(one.value.lower() for one in node("", tree["lhs"]).walk() if isinstance(one.value, str))
                body = self.read(tree["expr"], position, parameters.union(names), depth + 1)
                return Node("LAMBDA", (body,), position, names)
            case "OPERATOR" if tree["type"] == "COMPARE_NOT_IN":
                return Node("NOT", (node("IN", *tree["children"]),), position)
            case "COMPARISON" if tree["type"] in _OPERATORS:
                return node(_OPERATORS[tree["type"]], tree["left"], tree["right"])
            case "OPERATOR" | "CONJUNCTION" if tree["type"] in _OPERATORS:
                return node(_OPERATORS[tree["type"]], *tree["children"])
        raise SqlError(_REFUSED.get(tree["class"], "this is not allowed in an expression"), position)

    def _name(self, parts: list[str], position: int, parameters: frozenset[str]) -> Node:
        """The node for a name. Outside a lambda, its points are part of a column's name."""
        if parts[0].lower() in parameters:
            node = Node("PARAMETER", (), position, parts[0].lower())
            for field in parts[1:]:
                key = Node("LITERAL", (), position, database.text_literal(field))
                node = Node("struct_extract", (node, key), position)
            return node
        name = ".".join(parts)
        if _SESSION_KEYWORD.fullmatch(name.lower()) and not self.source.startswith(b'"', position):
            advice = "Write a constant, or put the name in double quotes if it is a column's"
            raise SqlError(f"{name} is not deterministic: it depends on when and where it runs. {advice}", position)
        return Node("COLUMN", (), position, name)

    def _call(self, call: Node, tree: dict[str, Any], parameters: frozenset[str], modifiers: list[Node]) -> Node:
        """The call with the names of its arguments, and with `a.f(b)` as `f(a, b)`."""
        if modifiers and not self.has_aggregates:
            raise SqlError("an aggregate is not allowed, since an expression sees one row", call.position)
        arguments = [
            Node("KEYWORD", (argument,), argument.position, given["name"]) if given.get("name") else argument
            for argument, given in zip(call.arguments, tree.get("arguments", []), strict=True)
        ]
        if (receiver := tree["qualified_name"]["path"][:-1]) and receiver != ["main"]:
            arguments.insert(0, self._name(receiver, call.position, parameters))
        return replace(call, arguments=(*arguments, *modifiers))


def _modifiers(call: dict[str, Any], position: int) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """The name and the operands of each part of a call that only an aggregate can have."""
    if call["distinct"]:
        yield "DISTINCT", []
    if call.get("filter"):
        yield "FILTER", [call["filter"]]
    for key in call["order_bys"].get("orders", []):
        if "FIRST" in key["null_order"]:
            raise SqlError("nulls first is not allowed. Give them a value with coalesce(...)", position)
        yield "DESCENDING" if key["type"] == "DESCENDING" else "ASCENDING", [key["expression"]]


def _literal_sql(tree: dict[str, Any]) -> str:
    kind, text = tree["literal"]["kind"], tree["literal"].get("text", "")
    if kind == "STRING":
        return database.text_literal(text)
    if kind in ("INTEGER", "NUMERIC", "BOOLEAN"):
        return text.replace("_", "")
    return "NULL" if kind == "NULL_LITERAL" else _deserialized(tree)


def _type_sql(tree: dict[str, Any], position: int) -> str:
    """A type as SQL, such as DECIMAL(5, 2) or VARCHAR[]."""
    if tree["class"] == "CONSTANT":
        return _literal_sql(tree)
    name = tree.get("type_name", "").upper()
    if not re.fullmatch(r"[A-Z][A-Z0-9_ ]*", name) or name in ("STRUCT", "UNION", "ARRAY"):
        raise SqlError("a cast to this type is not allowed", position)
    parts = [_type_sql(child, position) for child in tree.get("children", [])]
    if name == "LIST" and len(parts) == 1:
        return f"{parts[0]}[]"
    return f"{name}({', '.join(parts)})" if parts else name
