"""Helpers for Arrow and NumPy arrays: masks, type tests, lists, and the size of values in memory."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Mask = npt.NDArray[np.bool_]
Floats = npt.NDArray[np.float64]
Indices = npt.NDArray[np.integer[Any]]
Sizes = npt.NDArray[np.int64]
"""A number of bytes for each value or row."""


def mask(truths: pa.Array) -> Mask:
    """Arrow booleans as a NumPy mask, in which null counts as False."""
    return (truths.fill_null(False) if truths.null_count else truths).to_numpy(zero_copy_only=False)


def nulled(values: pa.Array, where: Mask) -> pa.Array:
    """The values, with null wherever the mask is true."""
    return values.take(pa.array(np.arange(len(values)), mask=where)) if where.any() else values


def null_if_empty(texts: pa.Array) -> pa.Array:
    return nulled(texts, mask(pc.equal(texts, "")))


def looked_up(keys: pa.Array, table: Mapping[Any, Any]) -> pa.Array:
    """What the table has for each key, or null."""
    return pa.array(list(table.values())).take(pc.index_in(keys, pa.array(list(table))))


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Whether each text holds a match of an RE2 pattern."""
    return mask(pc.match_substring_regex(texts, pattern))


def offsets_and_bytes(values: pa.Array) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint8]]:
    """A view of strings: value i is `bytes[offsets[i]:offsets[i + 1]]`."""
    values = values.cast(pa.large_binary())
    _, offsets, data = values.buffers()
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
    """The length of each list, and 0 for null."""
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def regroup(items: pa.Array, lengths: npt.NDArray[np.int64]) -> pa.Array:
    """The items, grouped into lists of these lengths. An empty list becomes null."""
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), items, mask=pa.array(lengths == 0))


def row_sizes(table: pa.Table) -> Sizes:
    """The size of each row once it is unpacked, which may be far more than it takes in its file."""
    sizes = np.zeros(len(table), np.int64)
    if len(table):
        for column in table.columns:
            sizes += np.concatenate([value_sizes(chunk) for chunk in column.chunks])
    return sizes


def value_sizes(values: pa.Array) -> Sizes:
    """The size of each value. A value that a dictionary stores once for many rows counts in each of them."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return value_sizes(values.storage)
    if pa.types.is_dictionary(kind):
        sizes = np.append(value_sizes(values.dictionary), 0)
        return sizes[values.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    if is_text(kind) or is_bytes(kind):
        return pc.binary_length(values.cast(pa.large_binary())).fill_null(0).to_numpy()
    if pa.types.is_map(kind):
        return value_sizes(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_list(kind):
        lengths = list_lengths(values)
        if pa.types.is_primitive(kind.value_type):
            return lengths * _width(kind.value_type)
        running, ends = np.append(0, np.cumsum(value_sizes(values.flatten()))), np.cumsum(lengths)
        return running[ends] - running[ends - lengths]
    if pa.types.is_struct(kind):
        return sum(map(value_sizes, values.flatten()), np.zeros(len(values), np.int64))
    return np.full(len(values), _width(kind))


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def utf8_size(text: str) -> int:
    """The size of a text in UTF-8. A byte that could not be decoded counts as one."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def slices_within(sizes: Sizes, limit: int) -> Iterator[slice]:
    """Divides rows of these sizes into runs of at most `limit` bytes. A larger row is a run by itself."""
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right")), start + 1)
        yield slice(start, stop)
        start = stop


def _width(kind: pa.DataType) -> int:
    """The bytes of a value of this type, or 1 for a type that has no fixed width of whole bytes."""
    has_width = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind)
    return max(kind.bit_width // 8, 1) if has_width and not pa.types.is_null(kind) else 1


def grouped(labels: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Each distinct label in order, with the indices at which it stands."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    bounds = itertools.pairwise([*starts, len(order)])
    return ((label, order[start:stop]) for label, (start, stop) in zip(distinct.tolist(), bounds, strict=True))
