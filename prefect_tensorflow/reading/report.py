"""What a read tells besides the rows: counts, bad rows and notes on what was guessed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.reading.date_orders import Departure
from prefect_tensorflow.reading.parsers.numbers import look_like_codes
from prefect_tensorflow.reading.parsers.parsed import Parsed
from prefect_tensorflow.reading.readers.base import Rejection
from prefect_tensorflow.schema.arrays import is_text, mask, matches
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.storage.records import Record

FIRST_REJECTIONS = 10
COMMONEST_REASONS = 10
_MEASUREMENT = r"^\s*[<>~≈]?\s*[-+]?\d[\d.,]*\s*[^\d\s]{0,12}\s*$"
_ESTIMATE = r"^\s*(\p{Ll}+[.\s]|\p{Lo}+\s*\d+\s*\p{Lo}*$|\d{1,3}\s*[-–]\s*\d{1,3}\s*$)|\s\p{Ll}\p{Ll}"
"""A number among words or in a range, as in "about 3", "3 or 4" and "10-12"."""
_STRAY_CELLS = 2
"""Up to this many cells are errors, whatever they hold and however short their column is."""
_DATE_WORDS = {
    *("date", "day", "time", "datetime", "timestamp", "ts", "dt", "at", "on", "when", "since", "until", "due"),
    *("dob", "born", "birthday", "created", "updated", "modified", "joined", "signup", "start", "end"),
    *("datum", "fecha", "data"),
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class ParseCounts(Record):
    """Counts of a column's rows, by how well their values suit its type."""

    present: int = 0
    """Values that are not missing, good or bad."""
    bad: int = 0
    bad_codes: int = 0
    """Bad values like "A17", which suggest a column of codes, as opposed to typing errors like "12 kg"."""
    padded: int = 0
    """Numbers that a float would spoil, like 02134."""
    fractional: int = 0
    example: Rejection | None = None
    """The first bad value."""

    @classmethod
    def of(cls, raw: Cells, parsed: Parsed) -> Self:
        counts = raw.counts()
        rows = {"present": parsed.bad | mask(parsed.values.is_valid()), "bad": parsed.bad}
        if pa.types.is_floating(parsed.values.type):
            rows["fractional"] = mask(pc.not_equal(pc.floor(parsed.values), parsed.values))
            if is_text(raw.values.type) or pa.types.is_integer(raw.values.type):
                texts = raw.values.cast(pa.string())
                rows["padded"] = look_like_codes(pc.ascii_trim_whitespace(texts)) & rows["present"]
                # Compiling the patterns of amounts takes longer than all else, for each column of categories.
                if parsed.bad.any() and (has_digit := parsed.bad & matches(texts, r"\d")).any():
                    rows["bad_codes"] = has_digit & ~matches(texts, _MEASUREMENT) & ~matches(texts, _ESTIMATE)
        return cls.model_validate({name: int(counts[which].sum()) for name, which in rows.items()})

    def __add__(self, other: "ParseCounts") -> "ParseCounts":
        counts = {name: count + getattr(other, name) for name, count in self if name != "example"}
        return ParseCounts(**counts, example=self.example or other.example)

    def suits_numbers(self, max_bad_fraction: float) -> bool:
        """Whether a column with no declared type holds numbers, perhaps with some errors, and not categories."""
        has_codes = self.bad > max(max_bad_fraction * self.present, _STRAY_CELLS) and self.bad_codes * 2 > self.bad
        # Among fractions, it takes more than a stray leading zero.
        is_padded = self.padded > (0.02 * self.present if self.fractional else 0)
        return self.bad * 2 <= self.present and not is_padded and (self.fractional > 0 or not has_codes)


class BadRows(NamedTuple):
    """The rows that were rejected for one reason."""

    rows: int
    first_line: int


class ReadReport(Record):
    """What was found in reading a file, or a span of one.

    It does not name the file, so a stored report also holds for a copy. `ReportsByFile` adds the names.
    """

    unit: str = "line"
    """What positions in the file count, such as "line" or "record"."""
    dialect: dict[str, str | int | bool] = {}
    """The detected format and its settings. Empty for a file without rows that is one of several."""
    columns: list[str] = []
    """All that the file has, wanted or not."""
    accepted: int = 0
    rejected: int = 0
    filtered: int = 0
    first_rejections: list[Rejection] = []
    reasons: dict[str, BadRows] = {}
    """The commonest reasons for rejections. They quote no value, so they may be logged."""
    parse_counts: dict[str, ParseCounts] = {}
    notes: list[str] = []
    date_orders: dict[str, Departure] = {}
    images: dict[str, str | None] = {}
    """The stamps of the image files that the rows name."""

    @property
    def rows(self) -> int:
        return self.accepted + self.rejected + self.filtered

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The report of all these reads together. Their order is kept."""
        if len(parts) < 2:
            return parts[0] if parts else cls()
        parse_counts: dict[str, ParseCounts] = defaultdict(ParseCounts)
        reasons: dict[str, BadRows] = {}
        for part in parts:
            for name, counts in part.parse_counts.items():
                parse_counts[name] += counts
            for reason, bad in part.reasons.items():
                earlier = reasons.get(reason, BadRows(0, bad.first_line))
                reasons[reason] = BadRows(earlier.rows + bad.rows, earlier.first_line)
        return cls(
            unit=parts[0].unit,
            dialect=next((part.dialect for part in parts if part.dialect), {}),
            columns=list(dict.fromkeys(name for part in parts for name in part.columns)),
            accepted=sum(part.accepted for part in parts),
            rejected=sum(part.rejected for part in parts),
            filtered=sum(part.filtered for part in parts),
            first_rejections=[row for part in parts for row in part.first_rejections][:FIRST_REJECTIONS],
            reasons=reasons,
            parse_counts=parse_counts,
            notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
            date_orders={name: departure for part in parts for name, departure in part.date_orders.items()},
            images={url: stamp for part in parts for url, stamp in part.images.items()},
        )


class ReportsByFile:
    """The reports of several files, and the messages that are made of them."""

    def __init__(self, parts: Iterable[tuple[str, ReadReport]]) -> None:
        """`parts` has a file's name and a report for each span that was read, in order."""
        parts_by_file = defaultdict(list)
        for name, report in parts:
            parts_by_file[name].append(report)
        self.files = {name: ReadReport.merge(reports) for name, reports in parts_by_file.items()}
        self.total = ReadReport.merge(list(self.files.values()))

    def examples(self, limit: int, *, with_values: bool = False) -> list[str]:
        """The first bad rows, each with its place and its reason."""
        return [
            f"{name}, {report.unit} {row.line}: {row.reason if with_values else row.without_value}"
            for name, report in self.files.items()
            for row in report.first_rejections
        ][:limit]

    def disputed_dates(self) -> list[str]:
        """The columns in which some file has day and month in the opposite order to the schema."""
        departures = (item for report in self.files.values() for item in report.date_orders.items())
        return sorted({column for column, departure in departures if departure == "opposite"})

    def notes(self, columns: Iterable[Column], disputed_in_training: Iterable[str] = ()) -> list[str]:
        """What was guessed in reading these columns. A note that several files share is given once.

        Raises as `check_date_orders` does.
        """
        self.check_date_orders(columns, disputed_in_training)
        files_by_note = defaultdict(list)
        for name, report in self.files.items():
            for note in dict.fromkeys(report.notes):
                files_by_note[note].append(name)
        return [
            f"{first} (and {len(others)} more): {note}" if others else f"{first}: {note}"
            for note, (first, *others) in files_by_note.items()
        ]

    def check_date_orders(self, columns: Iterable[Column], disputed_in_training: Iterable[str] = ()) -> None:
        """Raises `InvalidDataError` if files differ in the order of day and month, and some do not prove their own."""
        disputed = {*disputed_in_training, *self.disputed_dates()}
        for column in (column for column in columns if column.name in disputed):
            unproven = [name for name, report in self.files.items() if report.date_orders.get(column.name) == "assumed"]
            if unproven:
                raise InvalidDataError(
                    f"Column {quoted(column.name)} has the day first in some files and the month first in others, and "
                    f"the dates in {listed(unproven, limit=3, width=300)} fit both orders. Write them as 2024-01-31, "
                    "or set data.date_order if all the files at hand have one order."
                )

    def check_bad_rows(self, max_fraction: float, advice: str, tolerated: int = 0) -> None:
        """Raises `InvalidDataError`, with the commonest reasons, if more than this share of the rows is bad.

        Rows that were filtered out do not count. Up to `tolerated` bad rows pass, however few rows there are.
        """
        rejected, rows = self.total.rejected, self.total.accepted + self.total.rejected
        if rejected <= max(max_fraction * rows, tolerated):
            return
        lines = [f"{rejected:,} of {rows:,} rows are bad, and data.max_bad_fraction is {max_fraction:g}."]
        for reason, bad in sorted(self.total.reasons.items(), key=lambda item: -item[1].rows)[:3]:
            name = next(name for name, report in self.files.items() if reason in report.reasons)
            others = f" (and {bad.rows - 1:,} more)" if bad.rows > 1 else ""
            lines.append(f"{name}, {self.files[name].unit} {bad.first_line}{others}: {reason}")
        raise InvalidDataError("\n".join([*lines, advice]))


def type_warning(name: str, raw: pa.Array, parsed: pa.Array, file_format: str) -> str | None:
    """A note on a column that is read as numbers, if some of its values suggest that dates or text were meant."""
    if parsed.null_count == len(parsed):
        return None
    if file_format == "custom" and is_text(raw.type):
        return (
            f"data.reader gives {quoted(name)} as text, which is read as numbers. If they are codes, give the column "
            "type: category in data.fields, and otherwise let the reader give numbers."
        )
    words = [word.lower() for word in _WORD.findall(name)]
    is_date_name = any(word in _DATE_WORDS or word.endswith(("date", "datum")) for word in words)
    if not is_date_name and file_format not in ("xlsx", "json", "jsonl"):
        return None
    numbers = parsed.drop_null().to_numpy()
    low, high = numbers.min(), numbers.max()
    # The years 1927 to 2064. Under any other name, only 2009 to 2036, and not round like prices.
    is_recent = file_format == "xlsx" and low >= 40_000 and high < 50_000 and (numbers % 10).any()
    if (is_date_name and low >= 10_000 and high < 60_000) or is_recent:
        return (
            f"{quoted(name)} is read as numbers, but may hold Excel's date serials, in which 45292 is "
            "2024-01-01. If so, give those cells a date format and save the file again."
        )
    # Up to the year 2100, and mostly more than three years from 1970.
    is_epoch = max(-low, high) < 4.1e12 and np.median(np.abs(numbers)) > 1e11
    if file_format in ("json", "jsonl") and is_epoch and (is_date_name or not (numbers % 1000).any()):
        return (
            f"{quoted(name)} is read as numbers, but may hold dates as milliseconds since 1970. "
            'If so, write them as text, as pandas does with date_format="iso".'
        )
    return None
