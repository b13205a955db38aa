"""An expression on many rows, divided into its aggregates and the expressions inside and around them."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.sql import checks, subset, syntax
from prefect_tensorflow.sql.expressions import Expression, located
from prefect_tensorflow.sql.syntax import Node, SqlError

_MODIFIERS = ("DISTINCT", "FILTER", "ASCENDING", "DESCENDING")
_ALIASES = {
    "any_value, arbitrary": "first",
    "argmax, max_by": "arg_max",
    "argmin, min_by": "arg_min",
    "countif": "count_if",
    "favg, mean": "avg",
    "fsum, kahan_sum, sumkahan": "sum",
    "approx_quantile, reservoir_quantile": "quantile_cont",
    "quantile": "quantile_disc",
    "stddev": "stddev_samp",
    "variance": "var_samp",
}
_USUAL_NAMES = {alias: name for aliases, name in _ALIASES.items() for alias in aliases.split(", ")}


@dataclass(frozen=True)
class Call:
    """One aggregate, such as `sum(distinct price) filter (where price > 0)`, under the usual one of its names."""

    name: str
    position: int
    arguments: tuple[Expression, ...]
    is_distinct: bool
    filter: Expression | None
    order: tuple[tuple[Expression, bool], ...]
    """Each sort key, and whether it descends."""


@dataclass(frozen=True)
class Aggregation:
    """A deterministic expression that gives one value for a group of rows.

    Example:
        spread = Aggregation.parse("max(price * quantity) - min(price)", "data.outcomes[0].expression")
        assert [call.name for call in spread.calls.values()] == ["max", "min"]
        assert spread.result.columns == tuple(spread.calls)
    """

    calls: dict[str, Call]
    result: Expression
    """Its columns are the keys of `calls`."""

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(text: str, place: str) -> Aggregation:
        """Parses and checks the text. Raises `InvalidSpecError` for a faulty one."""
        with located(text, place):
            divider = _Divider(text, place)
            result = divider.expression(divider.around_aggregates(syntax.parse(text, has_aggregates=True)))
            if not divider.calls:
                raise SqlError("it has no aggregate. Write one such as count(*), sum(price) or max(price)", 0)
            return Aggregation(divider.calls, result)


class _Divider:
    """Takes the aggregates out of a tree."""

    def __init__(self, text: str, place: str) -> None:
        self.text = text
        self.place = place
        self.calls: dict[str, Call] = {}

    def around_aggregates(self, node: Node) -> Node:
        """The tree with a column in place of each aggregate."""
        node = _written_out(node)
        if node.name == "COLUMN":
            problem = f"{quoted(node.value)} has a value in each event, so it must stand inside an aggregate"
            raise SqlError(f"{problem}, such as sum(...) or last(...)", node.position)
        if not checks.is_aggregate(node.name):
            return replace(node, arguments=tuple(map(self.around_aggregates, node.arguments)))
        column = f"aggregate {len(self.calls) + 1}"
        self.calls[column] = self._call(node)
        return Node("COLUMN", (), node.position, column)

    def expression(self, tree: Node) -> Expression:
        """A part of the tree that holds no aggregate."""
        for node in tree.walk():
            if checks.is_aggregate(node.name):
                raise SqlError("an aggregate cannot stand inside another", node.position)
            if node.name in _MODIFIERS:
                raise SqlError("only an aggregate can have distinct, filter or order by", node.position)
        checks.check_functions(tree)
        return Expression(self.text, self.place, subset.canonical(tree))

    def _call(self, node: Node) -> Call:
        name = _USUAL_NAMES.get(node.name, node.name)
        arguments = [self.expression(part) for part in node.arguments if part.name not in _MODIFIERS]
        is_distinct, condition, order = False, None, []
        for part in node.arguments:
            if part.name == "DISTINCT":
                is_distinct = True
            elif part.name == "FILTER":
                condition = self.expression(*part.arguments)
            elif part.name in _MODIFIERS:
                order.append((self.expression(*part.arguments), part.name == "DESCENDING"))
        if name == "approx_count_distinct":
            name, is_distinct = "count", True
        elif name == "count_star" or (name == "count" and not arguments):
            name, arguments = "count", [self.expression(Node("LITERAL", (), node.position, "1"))]
        elif (
            name in ("quantile_cont", "quantile_disc", "mode")
            and len(order) == 1
            and len(arguments) == (name != "mode")
        ):
            # The standard's `within group (order by x)` names its values in the sort key.
            values, descends = order.pop()
            if descends:
                raise SqlError("within group cannot descend here. Order by the negative of the value", node.position)
            arguments.insert(0, values)
        if not arguments:
            raise SqlError(f"{name} needs an argument, such as a column", node.position)
        return Call(name, node.position, tuple(arguments), is_distinct, condition, tuple(order))


def _written_out(node: Node) -> Node:
    """The node, or what it stands for if it is one of DuckDB's macros with aggregates."""

    def call(name: str, *arguments: Node) -> Node:
        return Node(name, arguments, node.position)

    match node.name, node.arguments:
        case "geomean" | "geometric_mean", [value]:
            return call("exp", call("avg", call("ln", value)))
        case "wavg" | "weighted_avg", [value, weight]:
            weights = call("sum", weight, call("FILTER", call("IS NOT NULL", value)))
            return call("/", call("sum", call("*", value, weight)), weights)
    return node
