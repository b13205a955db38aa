"""What the parsers of all types take and give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.schema.arrays import Mask, mask, nulled
from prefect_tensorflow.schema.columns import USUAL_MISSING_MARKS
from prefect_tensorflow.spec.reading import DecimalMark


class AmbiguousValueError(Exception):
    """Some values have two readings, and nothing says which is meant. `advice` names the setting that would."""

    def __init__(self, which: Mask, problem: str, advice: str) -> None:
        super().__init__(f"{problem}. {advice}")
        self.which, self.problem = which, problem


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers and dates."""

    decimal: DecimalMark | None = None
    is_declared: bool = False
    """Whether the spec gives `decimal`, so that no column's own values can overrule it."""
    point_may_group: bool = False
    """Whether 1.234 may mean 1234 even if no value says so, as in a file with semicolons as delimiters."""
    takes_either_mark: bool = False
    """Whether a number that fits only the other decimal mark is read by that one, as it would be alone."""
    is_by_value: bool = False
    """Whether the rows may come from anywhere, as those in memory do, so that no value says how to read another."""


DECIMAL_POINT = Notation(".", is_declared=True)
"""The notation of numbers that programs write, such as those in a list or from an expression."""


@dataclass(frozen=True)
class Parsed:
    """The result of parsing an array: its typed values, and which of them are bad."""

    values: pa.Array
    """[values], with null where a value is missing or bad."""
    bad: Mask
    """[values]: true where a value is present and cannot be parsed."""
    problem: str
    """What is wrong with the bad values, as in "is not a number"."""
    problems: Sequence[str] = ()
    """[values]: what is wrong with each, if that differs between them."""

    @classmethod
    def good(cls, values: pa.Array) -> Self:
        """A result in which no value is bad."""
        return cls(values, np.zeros(len(values), bool), "")

    @classmethod
    def all_bad(cls, given: pa.Array, kind: pa.DataType, problem: str) -> Self:
        """A result in which every value that is present is bad, for an array of another type altogether."""
        return cls(pa.nulls(len(given), kind), mask(given.is_valid()), problem)

    def also_bad(self, bad: Mask, problem: str) -> Self:
        """A copy in which these values are bad too."""
        if not bad.any():
            return self
        problems = np.where(bad, np.array(problem, object), np.array(self.problems or self.problem, object))
        return type(self)(nulled(self.values, bad), self.bad | bad, problem, problems.tolist())

    def problem_of(self, index: int) -> str:
        """What is wrong with one bad value."""
        return self.problems[index] if self.problems else self.problem

    def with_default(self, default: float | str) -> Self:
        """A copy with `default` in place of the nulls."""
        return replace(self, values=self.values.fill_null(pa.scalar(default).cast(self.values.type)))


def null_missing_markers(texts: pa.Array, markers: list[str]) -> pa.Array:
    """The trimmed texts, with null in place of the usual markers of a missing value and of `markers`."""
    texts = pc.utf8_trim_whitespace(texts)
    missing = pa.array([*USUAL_MISSING_MARKS, *(marker.lower() for marker in markers)])
    return nulled(texts, mask(pc.is_in(pc.utf8_lower(texts), missing)))
