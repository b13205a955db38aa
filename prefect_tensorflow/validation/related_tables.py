"""Checks a dataset's related tables: by themselves, against its rows, and against those of the current model's data."""

import time
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.preprocessing.dataset import Dataset, Shard
from prefect_tensorflow.preprocessing.related.tables.activity import stoppage
from prefect_tensorflow.preprocessing.related.tables.files import place_of
from prefect_tensorflow.preprocessing.related.tables.stored import StoredTable, StoredTables
from prefect_tensorflow.preprocessing.related.tables.summary import MatchCount, TableSummary
from prefect_tensorflow.preprocessing.timeline import TimeRange
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.statistics import StatisticsMerger
from prefect_tensorflow.spec.durations import DAY
from prefect_tensorflow.storage.entries import DamagedFileError
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.checks import INFER_ANEW, DataChecker
from prefect_tensorflow.validation.new_events import NewEvents
from prefect_tensorflow.validation.new_rows import LEAST_CHECKED_ROWS

_SAMPLED_EVENTS = 300_000
_LATEST = 0.999
"""The quantile that stands for the latest time, so that one with a mistyped year does not."""


def tables_of(dataset: Dataset, workspace: Workspace) -> dict[str, StoredTable]:
    """A dataset's related tables, by name."""
    return dataset.tables.load(workspace, StoredTables).tables if dataset.tables else {}


class TableChecks:
    """The checks of related tables. Each finding goes to the checker."""

    def __init__(self, checker: DataChecker, current: Version | None, workspace: Workspace) -> None:
        self._checker, self._current, self._workspace = checker, current, workspace
        self._dataset = checker.dataset
        self._tables = tables_of(self._dataset, workspace)
        self._earlier = current.dataset(workspace) if current and self._tables else None
        try:
            self._earlier_tables = tables_of(self._earlier, workspace) if self._earlier else {}
        except DamagedFileError:
            self._earlier, self._earlier_tables = None, {}

    def check_columns(self) -> None:
        """Finds columns that a table's file lacks, or whose values no longer have the stored type."""
        for summary in (summary for table in self._tables.values() for summary in table.summaries):
            place = place_of(summary.schema.name)
            for file, names in summary.absent_columns.items():
                self._checker.report("missing_column", f"{place}: {file} lacks {listed(names)}. {INFER_ANEW}")
            for file, names in summary.retyped_columns.items():
                report = summary.files[file]
                for counts in (report.parse_counts[name] for name in names):
                    assert counts.example
                    problem = f"{file}, {report.unit} {counts.example.line}: {counts.example.without_value}"
                    how_many = f"{counts.bad:,} of {counts.present:,} are like it"
                    self._checker.report("retyped_column", f"{place}: {problem} ({how_many}). {INFER_ANEW}")

    def check_times(self) -> None:
        """Finds tables whose times do not fit the rows', and those that have stopped getting events."""
        events = [table for table in self._tables.values() if table.activity.counts]
        if not (events and (name := self._dataset.schema.time)):
            return
        times = StatisticsMerger(self._dataset.load_statistics(self._workspace).parts.values()).total()[name].numbers
        if not times:  # No row is left, which a later check explains.
            return
        for table in events:
            if self._dataset.schema[name].type == "timestamp" and (np.array(times.points) % DAY).any():
                self._check_clock(table)
            self._check_stoppage(table, float(times.quantiles(_LATEST)), [t for t in events if t is not table])

    def check_changes(self) -> None:
        """Compares the tables, and the rows' matches in them, with those of the current model's data."""
        if self._current and self._tables and not self._earlier:
            problem = f"The data of version {self._current.number} is no longer stored"
            self._checker.report("drift", f"{problem}, so new events and matches are not checked.", only_warn=True)
        for name, table in self._tables.items():
            earlier = self._earlier_tables.get(name)
            if not earlier or (earlier.schema.join, earlier.schema.time) != (table.schema.join, table.schema.time):
                continue
            self._check_matches_of_rows(name)
            before = {summary.schema.name: summary for summary in earlier.summaries}
            for summary in (summary for summary in table.summaries if summary.schema.name in before):
                self._check_hop(summary, before[summary.schema.name])
            if earlier.activity.counts and table.digest != earlier.digest:
                self._check_new_events(table, earlier)

    def _check_clock(self, table: StoredTable) -> None:
        """Finds events that could count before they happened, for rows that have times of day."""
        schema, place = self._dataset.schema, place_of(table.schema.name)
        ours, theirs, delay = schema[schema.time or ""], table.schema.time_column, table.schema.delay
        assert theirs
        if ours.has_local_times and not (theirs.has_local_times or ours.timezone or theirs.timezone):
            problem = f"{quoted(theirs.name)} is in UTC, and the rows' {quoted(ours.name)} has local times"
            raise InvalidDataError(f"{place}: {problem}. Name their zone as its timezone in data.fields, even if UTC.")
        has_only_dates = not (np.array([*table.activity.starts, *table.activity.ends]) % DAY).any()
        if has_only_dates and not (delay and delay.length >= DAY):
            problem = "its events have only dates, so a row would see those that come later on its own day"
            self._checker.report("leakage", f"{place}: {problem}. Give the table delay: 1d.")

    def _check_stoppage(self, table: StoredTable, last_row: float, others: list[StoredTable]) -> None:
        """Reports a table that is silent at the last row's time, or at that which the other tables have reached."""
        if problem := stoppage(table.schema, table.activity, last_row):
            self._checker.report("stale_table", f"{problem} The latest rows would look as if nothing had happened.")
            return
        # A table of appointments reaches into the future.
        past = (other for other in others if not table.schema.has_timestamps or other.activity.latest <= time.time())
        ahead = max(past, key=lambda other: other.activity.latest, default=None)
        if ahead and (problem := stoppage(table.schema, table.activity, ahead.activity.latest)):
            before, ahead_before = (self._earlier_tables.get(each.schema.name) for each in (table, ahead))
            reached = ahead_before.activity.latest if ahead_before and ahead_before.activity.counts else None
            is_news = before and reached is not None and not stoppage(before.schema, before.activity, reached)
            problem += f" {quoted(ahead.schema.name)} goes on until then."
            self._checker.report("stale_table", problem, only_warn=not is_news)

    def _check_matches_of_rows(self, name: str) -> None:
        assert self._earlier
        old, shards = self._earlier.all_shards, self._dataset.all_shards
        known, old_times = {shard.digest for shard in old}, TimeRange.around(shard.times for shard in old)
        new = [s for s in shards if (s.times.last > old_times.last if s.times and old_times else s.digest not in known)]
        # A share that has sunk slowly is lower in the latest rows than in all.
        usual = [_matches(of_old, name) for of_old in (old, self._earlier.shards["test"]) if of_old]
        before = min(usual, key=lambda matches: matches.share)
        self._report_fall(name, before, {"new rows": _matches(new, name), "rows": _matches(shards, name)})

    def _check_hop(self, summary: TableSummary, earlier: TableSummary) -> None:
        if (now := summary.matches) and (before := earlier.matches):
            whose = "events" if summary.schema.time else f"rows of {quoted(summary.of)}"
            added = MatchCount(rows=now.rows - before.rows, matched=now.matched - before.matched)
            new = {f"new {whose}": added} if 0 <= added.matched <= added.rows else {}
            self._report_fall(summary.schema.name, before, new | {whose: now})

    def _report_fall(self, name: str, before: MatchCount, now: dict[str, MatchCount]) -> None:
        """Reports the first of some groups of rows in which the share of matches has fallen too far."""
        assert self._current
        limit = self._checker.spec.checks.max_missing_rise
        for rows, matches in now.items():
            if matches.rows >= LEAST_CHECKED_ROWS and before.share - matches.share > limit + matches.rows**-0.5:
                problem = f"{matches.share:.0%} of the {rows} find a match, against {before.share:.0%} for version"
                advice = "See that the table is complete, and that the keys are written as they were."
                self._checker.report("lost_matches", f"{place_of(name)}: {problem} {self._current.number}. {advice}")
                return

    def _check_new_events(self, table: StoredTable, earlier: StoredTable) -> None:
        """Reports each kind of fault once, however many columns have it. A column that nothing uses only warns."""
        name = table.schema.name
        used = {f.column for plan in self._dataset.related if plan.table.name == name for f in plan.features}
        expressions = " ".join(self._checker.spec.data.expressions_on(name)).casefold()
        sample = table.sample(self._workspace, _SAMPLED_EVENTS)
        events = NewEvents(table.schema, sample, earlier.activity.latest, self._checker.spec.checks)
        by_check = defaultdict(list)
        for check, message, column in events.faults():
            matters = column is None or column in used or column.rpartition(".")[2].casefold() in expressions
            by_check[check, matters].append(message)
        for (check, matters), (first, *others) in by_check.items():
            more = f" {len(others)} more of its columns are like it." if others else ""
            self._checker.report(check, f"{place_of(name)}, new events: {first}{more}", only_warn=not matters)


def _matches(shards: Iterable[Shard], table: str) -> MatchCount:
    return sum((MatchCount(rows=shard.rows, matched=shard.matched.get(table, 0)) for shard in shards), MatchCount())
