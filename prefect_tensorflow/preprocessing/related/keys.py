"""The keys on which tables are joined: one text for a row's values in the join's columns, whatever their types.

Example:
    theirs = keys.of_table(table, {"customer": Cells.of(pa.array(["017850", "12346.0"]))})
    ours = keys.of_rows(table, {"customer": Cells.of(pa.array([17850, 12346]))})
    assert ours == theirs
    buckets = keys.bucket_of(ours, 8)
"""

from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.preprocessing.splits import hash_rows
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.schema.arrays import Mask, is_text, mask, matches, null_if_empty
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.related import TableSchema
from prefect_tensorflow.schema.spellings import composed
from prefect_tensorflow.schema.tokens import rewritten

SLOTS = 1 << 16
"""Keys are hashed to so many slots. A bucket is a run of slots, so data in their order serves any number of buckets."""

_DATE = r"\d{4}-\d\d-\d\d"
_ZERO_FRACTION = (r"^(-?\d+)\.0*$", r"\1")
_PADDING = [(r"^(?:(-)0+|\+0*|0+)(\d+(\.\d*)?)$", r"\1\2"), (r"^(-?\d+\.\d*[1-9])0+$", r"\1")]
_TIMES = [
    (rf"^({_DATE})[T ](\d\d:\d\d)$", r"\1 \2:00"),
    (rf"^({_DATE})[T ](\d\d:\d\d:\d\d)(?:\.0*|(\.\d*[1-9])0*)?(?:Z|\+00:?00)?$", r"\1 \2\3"),
    (rf"^({_DATE}) 00:00:00$", r"\1"),
]
_REWRITES = [*_PADDING, _ZERO_FRACTION, *_TIMES]
_EXPONENT = r"^-?\d(\.\d+)?[eE][-+]\d\d?$"
"""As R writes 100000, and Excel a long number."""
_CASELESS = r"(?i)^(true|false|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$"
_MAY_CHANGE = r"(?i)^([-+\d]|true$|false$|[0-9a-f]{8}-)"


def of_rows(table: TableSchema, columns: Mapping[str, Cells]) -> pa.Array:
    """The key of each row that the table is joined to. `columns` holds the rows' side of the join, in any types.

    A row that lacks one of the values has a null key, which matches nothing.
    """
    return _joined(table, {theirs: columns[ours] for ours, theirs in table.join.items()})


def of_table(table: TableSchema, columns: Mapping[str, Cells]) -> pa.Array:
    """`of_rows` for the table's own rows."""
    return _joined(table, columns)


def of_columns(columns: Sequence[Cells], as_written: Sequence[bool]) -> pa.Array:
    """The key of each row. In a column that is taken `as_written`, other spellings of a value are other keys."""
    parts = []
    for cells, is_literal in zip(columns, as_written, strict=True):
        texts = _as_written(cells.values) if is_literal else _by_value(cells.values)
        if len(columns) > 1:  # So that no value can pass for two.
            texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), "|", "\\|")
        parts.append(texts.take(cells.codes))
    return pc.binary_join_element_wise(*parts, "|") if len(parts) > 1 else parts[0]


def slot_of(keys: pa.Array | pa.ChunkedArray) -> npt.NDArray[np.uint16]:
    """The slot of each key. It is the same on every machine."""
    encoded = pc.dictionary_encode(keys)
    return (hash_rows({"key": Cells.of(encoded)}, len(keys)) % np.uint64(SLOTS)).astype(np.uint16)


def bucket_of(keys: pa.Array | pa.ChunkedArray, count: int) -> npt.NDArray[np.int64]:
    """The bucket of each key, among `count` buckets. With twice as many, bucket b becomes 2b and 2b + 1."""
    return slot_of(keys).astype(np.int64) * count // SLOTS


def slots_in(bucket: int, count: int) -> range:
    """The slots of one of `count` buckets."""
    return range(-(-bucket * SLOTS // count), -(-(bucket + 1) * SLOTS // count))


def differ_in_zeros(values: pa.Array) -> bool:
    """Whether some of the values differ only in their padding, as 007 and 7 do, so that they would be one key."""
    texts = pc.unique(rewritten(pc.unique(_as_written(values)), [_ZERO_FRACTION]))
    return len(pc.unique(rewritten(texts, _PADDING))) < len(texts)


def have_lost_digits(values: pa.Array) -> Mask:
    """For each value, whether it is a float that is too large to tell one whole number from the next."""
    if pa.types.is_floating(values.type):
        exact_bits = np.finfo(values.type.to_pandas_dtype()).nmant + 1
        return mask(pc.and_(pc.is_finite(values), pc.greater_equal(pc.abs(values.cast(pa.float64())), 2.0**exact_bits)))
    if not is_text(values.type):
        return np.zeros(len(values), bool)
    return matches(values, r"^-?\d(\.\d+)?[eE]\+(1[6-9]|[2-9]\d)$")


def _joined(table: TableSchema, columns: Mapping[str, Cells]) -> pa.Array:
    """`columns` has the values under the table's own names."""
    # In a fixed order, since the fingerprints of stored work do not tell one order of a join's columns from another.
    names = [table.join[ours] for ours in sorted(table.join)]
    return of_columns([columns[name] for name in names], [table.matches_as_written(name) for name in names])


def _as_written(values: pa.Array) -> pa.Array:
    """The values as texts without spaces around them."""
    return null_if_empty(composed(pc.utf8_trim_whitespace(as_text(values).values)))


def _by_value(values: pa.Array) -> pa.Array:
    """The values as texts that are equal for all spellings of one number, date, truth value or UUID."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"), safe=False)
    texts = _as_written(values)
    is_plain_number = mask(pc.ascii_is_decimal(texts)) & ~mask(pc.starts_with(texts, "0"))
    if is_plain_number.all() or not (may_change := ~is_plain_number & matches(texts, _MAY_CHANGE)).any():
        return texts
    return pc.replace_with_mask(texts, may_change, _respelled(texts.filter(may_change)))


def _respelled(texts: pa.Array) -> pa.Array:
    if (has_exponent := matches(texts, _EXPONENT)).any():
        numbers = texts.filter(has_exponent).cast(pa.float64())
        texts = pc.replace_with_mask(texts, has_exponent, as_text(numbers).values)
    for pattern, replacement in _REWRITES:
        if matches(texts, pattern).any():  # Which takes a fraction of the time of a replacement.
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return pc.if_else(matches(texts, _CASELESS), pc.ascii_lower(texts), texts)
