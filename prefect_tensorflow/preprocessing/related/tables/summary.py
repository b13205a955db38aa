"""What is known of a related table without its rows: its counts, its bad rows, and when it has events."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import numpy.typing as npt

from prefect_tensorflow.errors import quoted, share_in_words
from prefect_tensorflow.preprocessing.related.tables.files import about_table, in_terms_of_table, place_of
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.schema.related import TableSchema
from prefect_tensorflow.spec.durations import Times
from prefect_tensorflow.storage.records import Record

_MAX_PERIODS = 2048
_STRAY_SHARE, _STRAY_BREAKS = 0.001, 3
"""So few events are strays, if they come after a break of so many times the longest among the others."""


class Timeline(Record):
    """The events of a table by period. The periods are as short as their limit allows, and empty ones are left out."""

    starts: list[float] = []
    """The time of each period's first event, in order."""
    ends: list[float] = []
    """The time of each period's last event."""
    counts: list[int] = []

    @classmethod
    def of(cls, times: Times) -> Self:
        distinct, counts = np.unique(times, return_counts=True)
        return cls._grouped(distinct, distinct, counts)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        starts, ends, counts = (np.concatenate([[], *(dict(p)[name] for p in parts)]) for name in cls.model_fields)
        order = np.argsort(starts, kind="stable")
        return cls._grouped(starts[order], ends[order], counts[order].astype(np.int64))

    @classmethod
    def _grouped(cls, starts: Times, ends: Times, counts: npt.NDArray[np.int64]) -> Self:
        """Joins periods, which are in the order of their starts, until there are few enough and none overlap."""
        if not len(starts):
            return cls()
        ends = np.maximum.accumulate(ends)
        is_first = np.append(True, starts[1:] > ends[:-1])
        # Not from the very ends, where one mistyped year would make all periods far too long.
        extent = np.ptp(starts[[len(starts) // 100, -1 - len(starts) // 100]]) or 1.0
        width = 2.0 ** math.floor(math.log2(extent / _MAX_PERIODS))
        while is_first.sum() > _MAX_PERIODS:
            is_first[1:] &= np.diff(np.floor(starts / width)) > 0
            width *= 2
        first = np.flatnonzero(is_first)
        last = np.append(first[1:], len(starts)) - 1
        return cls(
            starts=starts[first].tolist(), ends=ends[last].tolist(), counts=np.add.reduceat(counts, first).tolist()
        )

    @property
    def first(self) -> float | None:
        return self.starts[0] if self.starts else None

    @property
    def last(self) -> float | None:
        return self.ends[-1] if self.ends else None

    @property
    def latest(self) -> float:
        """`last` without a few strays far beyond all other events, whose years are mistyped. It needs events."""
        running = np.cumsum(self.counts)
        strays = max(_STRAY_SHARE * running[-1], min(3, running[-1] // 10))
        low, high = np.searchsorted(running, [strays + 1, running[-1] - strays])
        breaks = np.subtract(self.starts[1:], self.ends[:-1])
        far = np.flatnonzero(breaks[high:] > _STRAY_BREAKS * breaks[low:high].max(initial=0))
        return self.ends[high + far[0]] if len(far) and low < high else self.ends[-1]


class Matches(Record):
    """How many of the rows of one table found their row in another."""

    rows: int = 0
    matched: int = 0

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(rows=self.rows + other.rows, matched=self.matched + other.matched)

    @property
    def share(self) -> float:
        return self.matched / max(self.rows, 1)


class TableSummary(Record):
    """What was found in reading one table of the spec."""

    schema: TableSchema  # type: ignore[assignment]
    """The table by itself, as its files are read."""
    files: dict[str, ReadReport]
    """By their names."""
    without_key: int = 0
    """How many of the accepted rows were left out because they can match nothing."""
    of: str | None = None
    """The table that it is joined to, in place of the rows."""
    matches: Matches | None = None
    """If it is `of` another: for facts, the rows of that one which found theirs, and for events its own."""

    @property
    def reports(self) -> ReportsByFile:
        return ReportsByFile(self.files.items())

    @property
    def absent_columns(self) -> dict[str, list[str]]:
        """The schema's columns that a file lacks, for each such file."""
        required = [column.name for column in self.schema.columns if column.is_required]
        absent = {file: [n for n in required if n not in report.columns] for file, report in self.files.items()}
        return {file: names for file, names in absent.items() if names and self.files[file].rows}

    @property
    def retyped_columns(self) -> dict[str, list[str]]:
        """The columns in which most of a file's values do not suit their type, for each such file."""
        retyped = {
            file: [name for name, counts in report.parse_counts.items() if counts.bad * 2 > counts.present]
            for file, report in self.files.items()
        }
        return {file: names for file, names in retyped.items() if names}

    @property
    def notes(self) -> list[str]:
        """What was guessed or left out in reading it, and its share of matches if it is `of` another."""
        name, total = self.schema.name, self.reports.total
        with about_table(name):
            notes = list(map(in_terms_of_table, self.reports.notes(self.schema.columns)))
        if total.rejected:
            notes.append(f"{total.rejected:,} of {total.rows:,} rows are bad, and are left out.")
        if self.without_key:
            notes.append(f"{self.without_key:,} of {total.rows:,} rows have no key, and so match nothing.")
        if self.matches and self.of:
            whose, where = (
                ("its events", quoted(self.of)) if self.schema.time else (f"the rows of {quoted(self.of)}", "it")
            )
            notes.append(f"{share_in_words(self.matches.share)} of {whose} found a match in {where}.")
        return [f"{place_of(name)}: {note}" for note in notes]
