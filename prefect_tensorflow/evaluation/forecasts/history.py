"""The history that a version was trained on, and how later rows continue it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.series.inference.hold_out import latest_period
from prefect_tensorflow.series.table import NEVER, SeriesRows, SeriesTable, matching_series
from prefect_tensorflow.series.windows import HoldOut, Windows, rolling_windows
from prefect_tensorflow.spec.durations import time_in_words
from prefect_tensorflow.storage.entries import DamagedFileError
from prefect_tensorflow.storage.workspace import Workspace


class StoredHistory(NamedTuple):
    table: SeriesTable
    hold_out: HoldOut


@dataclass(frozen=True)
class Continuation:
    """Series that go on after a version's history, with as much of that history as there is."""

    table: SeriesTable
    origins: Indices
    """For each series, the last period that the version knew, or its own last one if the version never saw it."""
    ends: Indices
    nothing_to_score: str
    """The message for the case that no window can be scored."""
    notes: list[str]

    @classmethod
    def of(cls, given: SeriesTable, version: Version, workspace: Workspace) -> Self:
        """`given` may hold the whole history or only new values. Raises if the version's end is not known any more."""
        name, stored = version.title, stored_series(version, workspace)
        table, notes = with_history(given, stored.table) if stored else given, []
        end = stored.hold_out.end if stored else version.card.last_period
        if stored and (absent := np.count_nonzero(matching_series(stored.table, table) < 0)):
            note = f"The input lacks {absent:,} of the {stored.table.count:,} series of {name}, which are not scored."
            notes.append(f"{note} If they were zero, give a row with 0 for each." if table.gaps == "zero" else note)
        if end is not None:
            # Where gaps are zeros, a few rows from beyond the others would make up zeros for all other series.
            latest = latest_period(table) if table.gaps == "zero" and table.last.max() > end else table.last.max()
            origins, ends = np.full(table.count, end), np.full(table.count, latest)
            when = f"on {_in_words(end, table)}"
            if stored and table.gaps == "zero":
                _refuse_hole(given, stored.table, end, name)
        elif stored:
            theirs, ends, when = matching_series(table, stored.table), table.last, "at each series' own last value"
            known = np.where(theirs >= 0, stored.table.last[theirs], NEVER)
            origins = np.where(known == NEVER, ends, known)
            if new := np.count_nonzero(known == NEVER):
                notes.append(f"Series that {name} never saw have no origin and are not scored, {new:,} in all.")
        else:
            raise InvalidSpecError(
                f"The series of {name} are gone, and with them where each one ended. Run `prefect-tf run --until "
                "preprocess` with its spec and files, or judge a newer version."
            )
        advice = "Give files with later values" + ("." if stored else ", and with the history before them.")
        problem = f"No value can judge the forecasts of {name}, whose history ends {when}. {advice}"
        return cls(table, origins, ends, problem, notes)

    def windows(self, horizon: int) -> Windows:
        """The forecast from each series' origin, and then one from each horizon later."""
        return rolling_windows(self.table, self.origins, self.ends, horizon)


def _in_words(period: int, table: SeriesTable) -> str:
    time = table.times_of(np.array([table.last.argmax()]), np.array([[period]]))[0, 0]
    return time_in_words(time, table.frequency.is_of_dates)


def _refuse_hole(given: SeriesTable, earlier: SeriesTable, end: int, name: str) -> None:
    """Raises if the input begins later after the end than the history's pauses explain, which would count as zeros."""
    first, longest = int(given.first.min()), np.diff(np.unique(earlier.periods)).max(initial=1)
    if first - end > (2 * longest if longest > 1 else 1):
        ends, begins = _in_words(end, earlier), _in_words(first, given)
        raise InvalidDataError(
            f"The history of {name} ends on {ends}, and the input begins on {begins}. The periods between would count "
            "as zeros. Give their rows too, or a row with 0 for the first of them."
        )


def stored_series(version: Version, workspace: Workspace) -> StoredHistory | None:
    """The series that a version was trained and tested on, unless they are gone."""
    dataset = version.dataset(workspace)
    if dataset is None or dataset.series is None:
        return None
    try:
        return StoredHistory(dataset.series.load(workspace), dataset.series.hold_out)
    except DamagedFileError:
        return None


def with_history(table: SeriesTable, earlier: SeriesTable) -> SeriesTable:
    """The table's series, each with the rows that it has in the earlier table before its first one here."""
    ours = matching_series(earlier, table)
    begins = np.where(ours >= 0, table.first[ours], NEVER)
    if not len(added := np.flatnonzero(earlier.periods < begins[earlier.series])):
        return table
    before = earlier.take(added)
    rows = SeriesRows(
        table.entities,
        np.concatenate([ours[before.series], table.series]),
        np.concatenate([before.times, table.times]),
        np.concatenate([before.targets, table.targets]),
        {name: _joined(before.columns.get(name), len(before), values) for name, values in table.columns.items()},
    )
    return SeriesTable.of(rows.take(np.argsort(rows.series, kind="stable")), table.frequency, table.gaps)


def _joined(before: pa.Array | None, rows: int, values: pa.Array) -> pa.Array:
    """A column's earlier values and then its present ones. One that the history lacks is empty in it."""
    is_text = pa.types.is_dictionary(values.type)
    if before is None or pa.types.is_dictionary(before.type) != is_text:
        before = pa.repeat("", rows).dictionary_encode() if is_text else pa.repeat(np.nan, rows)
    return pa.chunked_array([before.cast(values.type), values]).combine_chunks()
