"""A column as its distinct values and a code for each row, so that all work on a value is done once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

_PROBED = 2000

Mask = npt.NDArray[np.bool_]
Indices = npt.NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Cells:
    values: pa.Array
    """Null stands for missing. Two entries may be equal."""
    codes: Indices

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if pa.types.is_null(array.type):
            return cls.constant(None, len(array))
        if pa.types.is_duration(array.type):
            micros = array.cast(pa.duration("us"), safe=False).cast(pa.int64())
            array = pc.divide(micros.cast(pa.float64(), safe=False), 1e6)
        array = array.cast(pa.string()) if is_text(array.type) else array
        if (is_text(array.type) or pa.types.is_integer(array.type)) and not is_mostly_unique(array):
            array = pc.dictionary_encode(array)
        if not pa.types.is_dictionary(array.type):
            return cls(array, np.arange(len(array)))
        values, codes = array.dictionary, array.indices
        values = values.cast(pa.string()) if is_text(values.type) else values
        if codes.null_count:
            codes = codes.cast(pa.int64()).fill_null(len(values))
            values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        return cls(values, codes.to_numpy().astype(np.intp))

    @classmethod
    def constant(cls, value: str | None, rows: int) -> Self:
        return cls(pa.array([value], pa.string()), np.zeros(rows, np.intp))

    def take(self, rows: Indices | slice) -> Self:
        return type(self)(self.values, self.codes[rows])

    def compacted(self) -> Self:
        """The same cells with no more values than rows."""
        return self if len(self.values) <= len(self.codes) else type(self)(self.to_arrow(), np.arange(len(self.codes)))

    def counts(self) -> npt.NDArray[np.int64]:
        """How many rows hold each of `values`."""
        return np.bincount(self.codes, minlength=len(self.values))

    def missing(self) -> Mask:
        return mask(self.values.is_null())[self.codes]

    def to_arrow(self) -> pa.Array:
        return self.values.take(self.codes)


def is_mostly_unique(values: pa.Array) -> bool:
    """Whether, by its first values, finding the distinct ones would cost more than it saves."""
    return len(values) > _PROBED and len(pc.unique(values[:_PROBED])) > 0.98 * _PROBED


def mask(truths: pa.Array) -> Mask:
    """Null counts as False."""
    return (truths.fill_null(False) if truths.null_count else truths).to_numpy(zero_copy_only=False)


def nulled(values: pa.Array, where: Mask) -> pa.Array:
    return values.take(pa.array(np.arange(len(values)), mask=where)) if where.any() else values


def matches(texts: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(texts, pattern))


def offsets_and_bytes(values: pa.Array) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint8]]:
    """A view of strings: value i is `bytes[offsets[i]:offsets[i + 1]]`."""
    _, offsets, data = (values := values.cast(pa.large_binary())).buffers()
    starts = np.frombuffer(offsets, np.int64)[values.offset : values.offset + len(values) + 1]
    return starts - starts[0], np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def list_lengths(lists: pa.Array) -> npt.NDArray[np.int64]:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def regroup(items: pa.Array, lengths: npt.NDArray[np.int64]) -> pa.Array:
    """Lists of these lengths, of which the empty ones are null."""
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), items, mask=pa.array(lengths == 0))
