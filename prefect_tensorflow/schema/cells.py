"""A column as its distinct values and a code for each row, so that all work on a value is done once."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.schema.arrays import Indices, Mask, is_text, mask

_SAMPLED_VALUES = 2000
_FLOAT = pa.float64()


@dataclass(frozen=True)
class Cells:
    """One column of a batch, dictionary-encoded: row i holds `values[codes[i]]`."""

    values: pa.Array
    """[values], with null for a missing one. They are usually distinct, but need not be."""
    codes: Indices
    """[rows]: the index of each row's value in `values`."""
    by_kind: pa.StructArray | None = None
    """[values], if a column mixes kinds of value: each in its own type, where `values` has them all as text."""

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        """The cells of an Arrow column. Durations become seconds, and all kinds of text plain strings."""
        array = column
        if isinstance(column, pa.ChunkedArray):
            array = column.chunk(0) if column.num_chunks == 1 and column.type == _FLOAT else column.combine_chunks()
        if array.type == _FLOAT:
            return cls(array, np.arange(len(array)))
        if pa.types.is_null(array.type):
            return cls.constant(None, len(array))
        if pa.types.is_duration(array.type):
            micros = array.cast(pa.duration("us"), safe=False).cast(pa.int64())
            array = pc.divide(micros.cast(pa.float64(), safe=False), 1e6)
        array = array.cast(pa.string()) if is_text(array.type) else array
        if (is_text(array.type) or pa.types.is_integer(array.type)) and not _is_mostly_unique(array):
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
        """A column that has the same value in every row."""
        return cls(pa.array([value], pa.string()), np.zeros(rows, np.intp))

    def take(self, rows: Indices | slice) -> Self:
        return type(self)(self.values, self.codes[rows], self.by_kind)

    def compacted(self) -> Self:
        """The same cells with no more values than rows."""
        if len(self.values) <= len(self.codes):
            return self
        by_kind = None if self.by_kind is None else self.by_kind.take(self.codes)
        return type(self)(self.to_arrow(), np.arange(len(self.codes)), by_kind)

    def pruned(self) -> Self:
        """The same cells without the values that no row holds."""
        held, codes = np.unique(self.codes, return_inverse=True)
        by_kind = None if self.by_kind is None else self.by_kind.take(held)
        return type(self)(self.values.take(held), codes, by_kind)

    def cell(self, row: int | np.integer) -> pa.Scalar:
        """One row's value, in its own type."""
        code = int(self.codes[row])
        of_kinds = () if self.by_kind is None else self.by_kind[code].values()
        return next((value for value in of_kinds if value.is_valid), self.values[code])

    @property
    def mixes_floats_with_text(self) -> bool:
        kinds = () if self.by_kind is None else self.by_kind.type
        return is_text(self.values.type) and any(pa.types.is_floating(kind.type) for kind in kinds)

    def for_numbers(self) -> pa.Array:
        """The values, with the float 2.125 among text as 2125e-3, which is the same number in every notation."""
        if self.by_kind is None or not self.mixes_floats_with_text:
            return self.values
        floats = next(values for values in self.by_kind.flatten() if pa.types.is_floating(values.type))
        return pc.coalesce(pa.array(map(_without_decimal_mark, floats.to_pylist()), pa.string()), self.values)

    def counts(self) -> npt.NDArray[np.int64]:
        """How many rows hold each of `values`."""
        return np.bincount(self.codes, minlength=len(self.values))

    def missing(self) -> Mask:
        """For each row, whether its value is missing."""
        return mask(self.values.is_null())[self.codes]

    def to_arrow(self) -> pa.Array:
        """A plain Arrow array with one value for each row."""
        return self.values.take(self.codes)


def _without_decimal_mark(number: float | None) -> str | None:
    if number is None or "." not in (text := repr(number).removesuffix(".0")):
        return None
    is_negative, digits, exponent = Decimal(text).as_tuple()
    return f"{'-' if is_negative else ''}{''.join(map(str, digits))}e{exponent}"


def _is_mostly_unique(values: pa.Array) -> bool:
    """Whether nearly all of the first values differ, so that a dictionary would cost more than it saves."""
    return len(values) > _SAMPLED_VALUES and len(pc.unique(values[:_SAMPLED_VALUES])) > 0.98 * _SAMPLED_VALUES
