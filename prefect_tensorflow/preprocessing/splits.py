"""Assigns rows to splits, in a way that no dialect, number of workers or later data changes."""

import hashlib
from collections.abc import Mapping
from typing import Literal

import google_crc32c
import numpy as np
import numpy.typing as npt
import pyarrow as pa

from prefect_tensorflow.reading.parsers.timestamps import to_seconds
from prefect_tensorflow.schema.arrays import is_list, list_lengths, mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.storage.records import Record

Hashes = npt.NDArray[np.uint64]

_HOUR, _DAY = 3600, 86_400
_TIME_WIDTHS = (1, 10, 60, 600, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 28 * _DAY, 91 * _DAY, 364 * _DAY)
_NUMBER_WIDTHS = tuple(2.0**power for power in range(-30, 63))
_MIN_PERIODS = 25


class SplitRule(Record):
    """How rows are assigned to splits: by a hash of their values in `columns`, or by time.

    Stored splits depend on the hashes below, so a change to them needs a new `by`.
    """

    by: Literal["hash", "time"]
    columns: list[Column]
    validation: float
    test: float
    seed: int = 0
    counts_rows: bool = False
    """Whether a row's position joins the hash, for a table with too few distinct rows to split by value."""
    period: float = 1.0
    """For splits by time: rows are stored by periods this long, which a `Timeline` places in the splits."""

    def parts(self, columns: list[Cells], rows: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
        """For each row, its index in `SPLITS` or its period. `rows` holds their positions."""
        if self.by == "time":
            times = np.nan_to_num(as_numbers(columns[0].values))
            return np.floor(times / self.period).astype(np.int64)[columns[0].codes]
        shares = as_shares(self.hashes(columns, rows))
        # The test split takes the lowest hashes, so its rows stay test rows when the other shares change.
        splits = np.full(len(rows), SPLITS.index("train"), np.int64)
        splits[shares < self.test + self.validation] = SPLITS.index("validation")
        splits[shares < self.test] = SPLITS.index("test")
        return splits

    def hashes(self, columns: list[Cells], rows: npt.NDArray[np.int64]) -> Hashes:
        """For each row, the hash that decides its split. Rows with the same one stay together."""
        hashes = hash_rows({column.name: cells for column, cells in zip(self.columns, columns, strict=True)}, len(rows))
        if self.counts_rows:
            hashes += _mix(rows.astype(np.uint64))
        return _mix(hashes ^ _hash_text(f"seed {self.seed}"))

    def label(self, part: int) -> str:
        """The name under which a part is stored: that of its split, or the number of its period."""
        return str(part) if self.by == "time" else SPLITS[part]


def split_by(spec: Spec, schema: Schema) -> Literal["rows", "group", "time"]:
    """How the training files are split: as the spec says, or else by the time, or else by the entity."""
    return spec.data.split.by or ("time" if schema.time else "group" if schema.entity else "rows")


def period_for(column: Column, extent: float) -> float:
    """The longest round period that divides the extent finely enough for shares such as 0.1."""
    widths = _TIME_WIDTHS if column.type == "timestamp" else _NUMBER_WIDTHS
    return max((width for width in widths if extent / width >= _MIN_PERIODS), default=1)


def as_numbers(values: pa.Array) -> npt.NDArray[np.float64]:
    """Numbers as they are and timestamps as seconds, with NaN for a missing value."""
    return (to_seconds(values) if pa.types.is_timestamp(values.type) else values).to_numpy(zero_copy_only=False)


def hash_rows(columns: Mapping[str, Cells], rows: int) -> Hashes:
    """A hash of each row. It is a sum over the values present, so order and absent columns do not matter."""
    hashes = np.zeros(rows, np.uint64)
    for name, cells in columns.items():
        by_value = _mix(_hash_values(cells.values) ^ _hash_text(name.casefold()))
        hashes += np.where(mask(cells.values.is_valid()), by_value, np.uint64(0))[cells.codes]
    return hashes


def as_shares(hashes: Hashes) -> npt.NDArray[np.float64]:
    """The hashes as numbers from 0 to 1."""
    return (hashes >> np.uint64(11)) / 2.0**53


def _hash_values(values: pa.Array) -> Hashes:
    if is_list(values.type):
        return _hash_lists(_hash_values(values.flatten()), list_lengths(values))
    if pa.types.is_floating(values.type) or pa.types.is_timestamp(values.type):
        return as_numbers(values).astype(np.float64).view(np.uint64)
    # One call for each distinct text is faster than any arithmetic on their bytes in NumPy.
    texts = values.cast(pa.large_binary()).fill_null(b"").to_pylist()
    return np.fromiter(map(google_crc32c.value, texts), np.uint64, len(texts))


def _hash_lists(items: Hashes, lengths: npt.NDArray[np.int64]) -> Hashes:
    """A hash of each list, from the hashes of all lists' items laid end to end. Their order matters."""
    ends = np.cumsum(lengths)
    positions = (np.arange(len(items)) - np.repeat(ends - lengths, lengths)).astype(np.uint64)
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(_mix(items ^ _mix(positions)))])
    return running[ends] - running[ends - lengths]


def _hash_text(text: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little"))


def _mix(values: Hashes) -> Hashes:
    """The output function of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
