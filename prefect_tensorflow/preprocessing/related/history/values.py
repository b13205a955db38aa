"""A column of any type as 64-bit floats, so that one computation serves numbers, times, truth values and texts."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.preprocessing.related.history.wavelets import WaveletMatrix
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask, is_text, mask
from prefect_tensorflow.sql.engine import ARROW_TYPES
from prefect_tensorflow.sql.expressions import SqlType


@dataclass(frozen=True, eq=False)
class Values:
    """A column whose floats have the order of its values. NaN stands for a missing value, and for an infinite one."""

    numbers: Floats
    """A time as its seconds since 1970, a truth value as 0 or 1, and a text as its index in `texts`."""
    type: SqlType = "number"
    texts: pa.Array = None
    """For texts: the distinct ones, sorted."""

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        """The values of an Arrow column. Of lists and images, only whether they are missing is kept."""
        kind = column.type
        if pa.types.is_dictionary(kind):
            return cls.of(column.cast(kind.value_type))
        if is_text(kind):
            texts = pc.unique(column).drop_null().sort()
            return cls(_floats(pc.index_in(column, texts)), "text", texts.cast(pa.string()))
        if pa.types.is_timestamp(kind):
            return cls(_floats(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6, "timestamp")
        if pa.types.is_nested(kind):
            return cls(np.where(mask(column.is_valid()), 1.0, np.nan))
        return cls(_floats(column), "boolean" if pa.types.is_boolean(kind) else "number")

    def take(self, positions: Indices) -> Self:
        return replace(self, numbers=self.numbers[positions])

    def only(self, kept: Mask) -> Self:
        """The same column, in which all other values are missing."""
        return replace(self, numbers=np.where(kept, self.numbers, np.nan))

    def number_of(self, value: str) -> float:
        """The float that stands for a value, which is given as text. No value equals that of an unknown text."""
        return pc.index(self.texts, value).as_py() if self.type == "text" else float(value)

    def decoded(self, numbers: Floats) -> pa.Array:
        """The values that these floats stand for."""
        if self.type == "number":
            return number_array(numbers)
        is_missing = np.isnan(numbers)
        whole = np.round(np.where(is_missing, 0, numbers) * (1e6 if self.type == "timestamp" else 1))
        integers = pa.array(whole.astype(np.int64), mask=is_missing)
        return self.texts.take(integers) if self.type == "text" else integers.cast(ARROW_TYPES[self.type])

    @functools.cached_property
    def ranks(self) -> tuple[Floats, WaveletMatrix]:
        """The distinct floats in order, with NaN last, and each value's index among them."""
        distinct, ranks = np.unique(self.numbers, return_inverse=True)
        return np.append(distinct, np.nan), WaveletMatrix(ranks)

    @functools.cached_property
    def recurrences(self) -> WaveletMatrix:
        """For each value, one more than the last earlier position with the same value, or else 0.

        So a value is the first of its kind from a position on if this is at most that position. A missing one never is.
        """
        order = np.argsort(self.numbers, kind="stable")
        recurs = self.numbers[order[1:]] == self.numbers[order[:-1]]
        previous = np.where(np.isnan(self.numbers), len(order), 0)
        previous[order[1:][recurs]] = order[:-1][recurs] + 1
        return WaveletMatrix(previous)


def number_array(numbers: Floats) -> pa.Array:
    """The floats in Arrow, with null for those that are not finite."""
    # This is several times as quick as `pa.array` for the single row of a request.
    is_valid = np.packbits(np.isfinite(numbers), bitorder="little")
    buffers = [pa.py_buffer(is_valid), pa.py_buffer(np.ascontiguousarray(numbers, np.float64))]
    return pa.Array.from_buffers(ARROW_TYPES["number"], len(numbers), buffers)


def _floats(column: pa.Array | pa.ChunkedArray) -> Floats:
    numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0  # It makes -0 and 0 one value.
    numbers[np.isinf(numbers)] = np.nan
    return numbers
