"""What is known of a related table without its rows: its counts, its bad rows and its matches."""

from prefect_tensorflow.errors import quoted, share_in_words
from prefect_tensorflow.preprocessing.related.tables.files import about_table, in_terms_of_table, place_of
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.schema.related import TableSchema
from prefect_tensorflow.storage.records import Record


class MatchCount(Record):
    """How many of the rows of one table found their row in another."""

    rows: int = 0
    matched: int = 0

    def __add__(self, other: "MatchCount") -> "MatchCount":
        return MatchCount(rows=self.rows + other.rows, matched=self.matched + other.matched)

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
    matches: MatchCount | None = None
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
        """What was guessed or left out in reading it."""
        name, total = self.schema.name, self.reports.total
        with about_table(name):
            notes = list(map(in_terms_of_table, self.reports.notes(self.schema.columns)))
        if total.rejected:
            notes.append(f"{total.rejected:,} of {total.rows:,} rows are bad, and are left out.")
        if self.without_key:
            notes.append(f"{self.without_key:,} of {total.rows:,} rows have no key, and so match nothing.")
        return [f"{place_of(name)}: {note}" for note in notes]

    @property
    def match_notes(self) -> list[str]:
        """A note on its share of matches, if it is `of` another."""
        if not (self.matches and self.of):
            return []
        other = quoted(self.of)
        whose, where = ("its events", other) if self.schema.time else (f"the rows of {other}", "it")
        share = share_in_words(self.matches.share)
        return [f"{place_of(self.schema.name)}: {share} of {whose} found a match in {where}."]
