"""A user's SQL expression, and all that can be known about it without data."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.sql import binding, checks, subset, syntax

SqlType = Literal["number", "text", "timestamp", "boolean"]


@dataclass(frozen=True)
class Expression:
    """A deterministic expression on the values of one row. Its methods raise `InvalidSpecError` for a faulty one."""

    text: str
    place: str
    """Where the spec has it, such as `data.where`."""
    tree: syntax.Node = field(repr=False, hash=False)
    """That of the whole text, or of a part of an `Aggregation`."""

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(text: str, place: str) -> Expression:
        """Parses the text, and checks that it needs nothing but the values of one row."""
        with located(text, place):
            tree = syntax.parse(text)
            checks.check_functions(tree)
            return Expression(text, place, subset.canonical(tree))

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that it reads, each once. Letter case counts, as it does in the rest of a spec."""
        references = sorted((node for node in self.tree.walk() if node.name == "COLUMN"), key=lambda one: one.position)
        return tuple(dict.fromkeys(node.value for node in references))

    @functools.cached_property
    def structure(self) -> list[Any]:
        """Its parse tree as plain data, in which spaces, comments and spare brackets leave no trace."""
        return [[node.name, node.value, len(node.arguments)] for node in self.tree.walk()]

    def result_type(self, types: Mapping[str, SqlType]) -> SqlType:
        """The type of its result on columns of these types. A date is a timestamp."""
        return cast(SqlType, self.bind(types).type)

    def check_servable(self, types: Mapping[str, SqlType] | None = None) -> None:
        """Raises if the exported model cannot compute it. Without types, that is checked as far as it can be."""
        with located(self.text, self.place):
            checks.check_names(self.tree)
            if types is not None:
                checks.check_terms(self.bind(types))

    def bind(self, types: Mapping[str, SqlType]) -> binding.Term:
        """Its typed tree, whose SQL calls its `columns` c0, c1 and so on."""
        # If a column is unknown, the binder gets all columns, so that its error can suggest the nearest name.
        names = self.columns if types.keys() >= set(self.columns) else types
        return _bind(self, tuple((name, types[name]) for name in names))


@functools.lru_cache(maxsize=1024)
def _bind(expression: Expression, types: tuple[tuple[str, SqlType], ...]) -> binding.Term:
    with located(expression.text, expression.place):
        return binding.bind(expression.tree, dict(types))


@contextlib.contextmanager
def located(text: str, place: str) -> Iterator[None]:
    """Turns a fault at a position into an error that says where in the spec it is."""
    try:
        yield
    except syntax.SqlError as error:
        start = len(text.encode(errors="surrogatepass")[: error.position].decode(errors="ignore"))
        near = f" ({quoted(text[start:], 30)})" if text[start:].strip() else ""
        problem = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise InvalidSpecError(f"{place}, at character {start + 1}{near}: {problem}") from None
