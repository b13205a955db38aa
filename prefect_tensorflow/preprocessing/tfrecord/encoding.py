"""Writes `tf.Example` records by column, assembling the protobuf wire format with Arrow kernels.

A missing value is an absent feature. A number is a float, with its 64 bits beside it when 32 do not hold it exactly.
Timestamps are ISO 8601 text.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby, pairwise

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.reading.parsers.timestamps import to_iso
from prefect_tensorflow.schema import arrays
from prefect_tensorflow.schema.arrays import Indices, is_list, list_lengths, offsets_and_bytes
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import exact_key
from prefect_tensorflow.storage import framing

_BYTES = pa.large_binary()
_CHUNK_CELLS = 100_000
"""Few enough that a chunk stays in the processor's cache while it is copied, summed and compressed."""
_CHUNK_BYTES = 16 << 20
_EMPTY = pa.scalar(b"", _BYTES)
_FIRST_FIELD, _SECOND_FIELD = 0x0A, 0x12
_BYTES_LIST, _FLOAT_LIST = _FIRST_FIELD, _SECOND_FIELD

Lengths = npt.NDArray[np.int64]


class Encoded:
    """A batch in which each distinct value is encoded once, whichever splits its rows go to."""

    def __init__(self, columns: Mapping[str, Cells]) -> None:
        encoded: list[Cells] = []
        for are_decimals, named in groupby(columns.items(), lambda item: _seldom_repeats_numbers(item[1])):
            if are_decimals:  # Such neighbours are encoded as one column, since few entries would serve two rows.
                numbers = {name: cells.values.to_numpy(zero_copy_only=False)[cells.codes] for name, cells in named}
                entries = _encode_numbers(numbers)
                encoded.append(Cells(entries, np.arange(len(entries))))
            else:
                encoded += [_encode_column(name, cells.compacted()) for name, cells in named]
        self._pool = pa.concat_arrays([entries.values for entries in encoded])
        starts = np.cumsum([0, *(len(entries.values) for entries in encoded)])
        self._pool_indices = np.stack([entries.codes + start for entries, start in zip(encoded, starts, strict=False)])
        self._entry_sizes, self._columns = _lengths(self._pool), len(columns)
        self._longest_record = sum(self._entry_sizes[start:stop].max(initial=0) for start, stop in pairwise(starts))

    def records(
        self, rows: Indices, on_checksums: Callable[[bytes], None] | None = None
    ) -> Iterator[npt.NDArray[np.uint8]]:
        """The bytes of a TFRecord file with one record for each of these rows, in chunks.

        `on_checksums` is given the checksums of each chunk's records.
        """
        width = len(self._pool_indices)
        for chunk in self._chunks(rows):
            # Picking each row's entries from one pool lays them end to end, which is all that joining them takes.
            offsets, data = offsets_and_bytes(self._pool.take(self._pool_indices.T[chunk].ravel()))
            examples = _length_prefixed(_from_buffer(offsets[::width], data))
            checksums = framing.checksums(examples.to_numpy(zero_copy_only=False).tolist())
            if on_checksums:
                on_checksums(checksums.tobytes())
            trailers = _from_buffer(np.arange(len(examples) + 1) * 4, checksums)
            yield offsets_and_bytes(_join(_by_length(_lengths(examples), framing.header), examples, trailers))[1]

    def _chunks(self, rows: Indices) -> Iterator[Indices]:
        """The rows in runs of limited cells and bytes. A record repeats its columns' names, and so outgrows its row."""
        step = max(_CHUNK_CELLS // self._columns, 1)
        for chunk in (rows[start : start + step] for start in range(0, len(rows), step)):
            if len(chunk) * self._longest_record <= _CHUNK_BYTES:
                yield chunk
            else:
                row_sizes = self._entry_sizes[self._pool_indices[:, chunk]].sum(axis=0)
                yield from (chunk[part] for part in arrays.slices_within(row_sizes, _CHUNK_BYTES))


def _seldom_repeats_numbers(cells: Cells) -> bool:
    return pa.types.is_floating(cells.values.type) and 2 * len(cells.values) > len(cells.codes)


def _encode_column(name: str, cells: Cells) -> Cells:
    """The column as the bytes of each row's entry in the map of features. A missing value has none."""
    values = to_iso(cells.values) if pa.types.is_timestamp(cells.values.type) else cells.values
    if pa.types.is_floating(values.type):
        return Cells(_encode_numbers({name: values.to_numpy(zero_copy_only=False)}), cells.codes)
    if not is_list(values.type):
        kind, content = _BYTES_LIST, _length_prefixed(values)
    elif pa.types.is_floating(values.type.value_type):
        offsets = np.concatenate([[0], np.cumsum(list_lengths(values))]) * 4
        kind, content = _FLOAT_LIST, _length_prefixed(_from_buffer(offsets, values.flatten().to_numpy()))
    else:
        offsets, data = offsets_and_bytes(_length_prefixed(values.flatten()))
        kind, content = _BYTES_LIST, _from_buffer(offsets[np.concatenate([[0], np.cumsum(list_lengths(values))])], data)
    entries = _join(_by_length(_lengths(content), functools.partial(_entry_prefix, name, kind)), content)
    return Cells(pc.if_else(values.is_valid(), entries, _EMPTY) if values.null_count else entries, cells.codes)


def _encode_numbers(columns: Mapping[str, npt.NDArray[np.float64]]) -> pa.Array:
    """Each row's entries for these columns, end to end. A number that needs 64 bits gets a second one with those."""
    numbers = np.stack(list(columns.values()), axis=1)
    with np.errstate(over="ignore"):
        rounded = numbers.astype("<f4")
    # TensorFlow takes a subnormal float for zero.
    is_exact = (rounded == numbers) & ((numbers == 0) | (np.abs(numbers) >= np.finfo(np.float32).tiny))
    is_present = ~np.isnan(numbers)
    is_used = np.stack([is_present, is_present & ~is_exact], axis=2).reshape(len(numbers), 2 * len(columns))

    # Both entries of each number are written into a row of fixed layout. Those that are not used are then cut out.
    entries: list[tuple[bytes, np.ndarray]] = []
    for name, short, whole in zip(columns, rounded.T, numbers.T, strict=True):
        entries.append((_entry_prefix(name, _FLOAT_LIST, 6) + _field_prefix(_FIRST_FIELD, 4), short))
        entries.append((_entry_prefix(exact_key(name), _BYTES_LIST, 10) + _field_prefix(_FIRST_FIELD, 8), whole))
    needed = np.flatnonzero(is_used.any(axis=0))
    entries, is_used = [entries[index] for index in needed], is_used[:, needed]
    sizes = np.array([len(prefix) + values.itemsize for prefix, values in entries], np.int64)
    rows = np.empty((len(numbers), sizes.sum()), np.uint8)
    rows[:] = np.frombuffer(b"".join(prefix + bytes(values.itemsize) for prefix, values in entries), np.uint8)
    for (_, values), end in zip(entries, np.cumsum(sizes), strict=True):
        rows[:, end - values.itemsize : end].view(values.dtype)[:, 0] = values
    data = rows.ravel()
    if not is_used.all():
        all_entries = _from_buffer(np.append(0, np.cumsum(np.tile(sizes, len(rows)))), data)
        _, data = offsets_and_bytes(all_entries.filter(is_used.ravel()))
    return _from_buffer(np.append(0, np.cumsum(is_used @ sizes)), data)


@functools.lru_cache(maxsize=1 << 16)
def _entry_prefix(name: str, kind: int, length: int) -> bytes:
    """The bytes of an entry in the map of features, up to the content of its list, which has this length."""
    feature = _field_prefix(kind, length)
    key = name.encode()
    entry = _field_prefix(_FIRST_FIELD, len(key)) + key + _field_prefix(_SECOND_FIELD, len(feature) + length) + feature
    return _field_prefix(_FIRST_FIELD, len(entry) + length) + entry


def _field_prefix(tag: int, length: int) -> bytes:
    """A field's tag, and its length as a varint."""
    prefix = bytearray([tag])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length])


def _length_prefixed(values: pa.Array) -> pa.Array:
    """Each value as the first field of a message: its tag, its length and its bytes."""
    values = values.cast(_BYTES).fill_null(_EMPTY)
    return _join(_by_length(_lengths(values), functools.partial(_field_prefix, _FIRST_FIELD)), values)


def _by_length(lengths: Lengths, make: Callable[[int], bytes]) -> pa.Array:
    """`make(length)` for each length. There are few distinct ones, so Python is fast enough for those."""
    distinct = pc.dictionary_encode(pa.array(lengths))
    return pa.array(map(make, distinct.dictionary.to_pylist()), _BYTES).take(distinct.indices)


def _lengths(values: pa.Array) -> Lengths:
    return pc.binary_length(values).to_numpy()


def _join(*parts: pa.Array) -> pa.Array:
    """The arrays' values, concatenated row by row."""
    return pc.binary_join_element_wise(*parts, _EMPTY)


def _from_buffer(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """A binary array whose values are the bytes of `data` between these offsets. The bytes are not copied."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(data.view(np.uint8))]
    return pa.Array.from_buffers(_BYTES, len(offsets) - 1, buffers)
