"""Rows from events: one for each active entity at each cutoff, with its outcomes. Each cutoff is stored as a file."""

import io
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, quoted
from prefect_tensorflow.preprocessing.blocks import Block, writing_blocks
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.history.features import History
from prefect_tensorflow.preprocessing.related.history.outcomes import active_keys, outcomes_of
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.preprocessing.related.tables.stored import StoredTable
from prefect_tensorflow.preprocessing.splits import as_numbers
from prefect_tensorflow.preprocessing.stored_features import CHUNK_ROWS
from prefect_tensorflow.preprocessing.timeline import as_time, is_complete
from prefect_tensorflow.preprocessing.workers import Workers
from prefect_tensorflow.reading.parsers import timestamps
from prefect_tensorflow.reading.query import parts
from prefect_tensorflow.reading.query.parts import SnapshotFile
from prefect_tensorflow.schema.arrays import grouped
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.durations import DAY, Duration, Times, time_in_words
from prefect_tensorflow.spec.related import CUTOFF, Cutoffs, Outcome
from prefect_tensorflow.storage.entries import Entry, Inputs, in_parallel
from prefect_tensorflow.storage.records import Record, digest_of, fingerprint_of
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

_MAX_CUTOFFS = 10_000
_ROWS_AT_ONCE = 1_000_000
_FIRST_MONDAY = 4 * DAY

EventsOf = Callable[[str, pa.Array], pa.Table]
"""Takes a table's name and some keys, and returns at least the events of those keys."""


def boundaries(every: Duration, first: float, last: float) -> Times:
    """The cutoffs from `first` to `last`. Months count from January and weeks from a Monday, so none ever moves."""
    if (last - first) / every.length > _MAX_CUTOFFS:
        span = f"from {_in_words(first, every)} to {_in_words(last, every)}"
        problem = f"{every} gives more than {_MAX_CUTOFFS:,} cutoffs, since the events reach {span}"
        raise InvalidSpecError(f"data.cutoffs.every: {problem}. Make it longer, or leave out the oldest events.")
    origin = _FIRST_MONDAY if every.unit in ("d", "w") else 0
    steps = np.arange(math.floor((first - origin) / every.length) - 1, math.ceil((last - origin) / every.length) + 2)
    if every.unit in ("mo", "y"):
        months = steps * int(every.amount) * (12 if every.unit == "y" else 1)
        times = months.astype("datetime64[M]").astype("datetime64[s]").astype(np.float64)
    else:
        times = origin + steps * every.length
    return times[(times >= first) & (times <= last)].astype(np.float64)


@dataclass(frozen=True)
class CutoffSchedule:
    """The cutoffs of a spec."""

    complete: Times
    """Those whose outcomes are known."""
    incomplete: Times
    known_until: float
    """The time up to which the outcomes' events are all there."""
    expires: float | None
    """When another cutoff will be complete, if it only waits for the clock."""

    @classmethod
    def of(cls, data: Data, activities: Mapping[str, Activity]) -> "CutoffSchedule":
        """`activities` are those of the table of the cutoffs and of the outcomes' tables, by name."""
        settings, horizon = data.cutoffs, data.label_horizon
        assert settings
        names = [settings.table, *(outcome.table for outcome in data.outcomes)]
        if empty := next((name for name in names if not activities[name].counts), None):
            raise InvalidDataError(f"data.cutoffs: the table {quoted(empty)} has no events.")
        first, clock = activities[settings.table].starts[0], as_time("now") if settings.every.unit else math.inf
        last, *ends = (min(activities[n].latest_times.latest(horizon or settings.every), clock) for n in names)
        if data.as_of is None:
            as_of, delay = min(ends, default=last), None
        else:
            as_of = last = clock if data.as_of == "now" else as_time(data.as_of)
            delay = data.outcome_delay
        known_until = float(delay.before(np.array([as_of]))[0]) if delay else as_of
        if within := settings.active_within:
            # A table whose first event is in the morning covers that day.
            start = first // DAY * DAY if within.unit and within.length >= DAY else first
            first = float(within.after(np.array([start]))[0])
        if horizon:  # Before a table begins, its outcomes would all look as if nothing had happened.
            first = max([first, *horizon.before(np.array([activities[name].starts[0] for name in names[1:]]))])
        times = boundaries(settings.every, first, last)
        is_known = is_complete(times, horizon, known_until)
        waiting = np.append(times[~is_known], settings.every.after(times[-1:]))[:1]
        for duration in filter(None, (horizon, delay)):
            waiting = duration.after(waiting)
        expires = waiting[0] if as_of == clock and len(waiting) else None
        return cls(times[is_known], times[~is_known], known_until, expires)


def active_rows(table: TableSchema, events: pa.Table, settings: Cutoffs, cutoffs: Times) -> pa.Table:
    """A row for each entity that is active at each of these times: its columns as the table writes them, and `CUTOFF`.

    `events` has the join's columns too, which `with_keys` gives. The rows are in the order of time and entity.
    """
    active = active_keys(table, events, settings, cutoffs)
    theirs = list(table.join.values())
    written = events.select([KEY, *theirs]).group_by(KEY, use_threads=False).aggregate([(n, "min") for n in theirs])
    written = written.take(pc.index_in(active[KEY], written[KEY].combine_chunks()))
    times = active[TIME].to_numpy()
    cutoff = pa.array(np.round(times * 1e6).astype(np.int64), timestamps.TYPE) if settings.every.unit else times
    return _in_order(pa.table({ours: written[f"{name}_min"] for ours, name in table.join.items()} | {CUTOFF: cutoff}))


def with_outcomes(
    rows: pa.Table, outcomes: list[Outcome], horizon: Duration, tables: Mapping[str, TableSchema], events_of: EventsOf
) -> pa.Table:
    """The `active_rows` with a column for each outcome."""
    cells = {name: Cells.of(rows[name]) for name in rows.column_names}
    times = _times_of(rows)
    computed: dict[str, pa.ChunkedArray] = {}
    for name in dict.fromkeys(outcome.table for outcome in outcomes):
        requests = pa.table({KEY: (own_keys := keys.of_rows(tables[name], cells)), TIME: times})
        columns = outcomes_of(tables[name], events_of(name, own_keys), outcomes, horizon, requests)
        computed |= dict(zip(columns.column_names, columns.columns, strict=True))
    for outcome in outcomes:
        rows = rows.append_column(outcome.column, computed[outcome.column])
    return rows


class CutoffInputs(Inputs):
    """All that decides the rows that one bucket of entities gives."""

    part = "cutoffs"
    revision = 1

    work: str


class CutoffRows(Record):
    """The rows of one bucket of entities."""

    blocks: list[tuple[float, Block]]
    """Those of each complete cutoff."""
    incomplete: int
    """How many the other cutoffs have."""


class MakeRows(Record):
    """The unit of work that gives `CutoffRows`."""

    settings: Cutoffs
    outcomes: list[Outcome]
    horizon: Duration | None
    tables: dict[str, StoredTable]
    complete: list[float]
    incomplete: list[float]
    bucket: int
    buckets: int

    @property
    def size(self) -> int:
        return sum(part.unpacked_bytes for table in self.tables.values() for part in table.parts) // self.buckets

    def entry(self, workspace: Workspace) -> Entry:
        digests = {name: table.digest for name, table in self.tables.items()}
        work = fingerprint_of([self.replace(tables={}), digests])
        return CutoffInputs(work=work, revisions={"history": History.revision}).entry(workspace, "cutoffs")

    def process(self, workspace: Workspace) -> None:
        attempt, table = self.entry(workspace).attempt(), self.tables[self.settings.table]
        events = table.load(workspace, self.bucket, self.buckets, with_keys=True)
        schemas = {name: stored.schema for name, stored in self.tables.items()}
        step = _ROWS_AT_ONCE // (len(pc.unique(events[KEY])) + 1) + 1

        def events_of(name: str, wanted: pa.Array) -> pa.Table:
            return events if name == self.settings.table else self.tables[name].of_keys(workspace, wanted, True)

        def active_at(cutoffs: list[float]) -> Iterator[pa.Table]:
            runs = (np.array(cutoffs[start : start + step]) for start in range(0, len(cutoffs), step))
            return (active_rows(table.schema, events, self.settings, run) for run in runs)

        blocks = []
        with writing_blocks(attempt) as writer:
            for rows in filter(len, active_at(self.complete)):
                if self.horizon:
                    rows = with_outcomes(rows, self.outcomes, self.horizon, schemas, events_of)
                blocks += [(time, writer.add(rows.take(members))) for time, members in grouped(_times_of(rows))]
        attempt.commit(CutoffRows(blocks=blocks, incomplete=sum(map(len, active_at(self.incomplete)))))


@dataclass(frozen=True)
class CutoffFiles:
    """The stored rows of all complete cutoffs."""

    sources: list[Source]
    """A file for each, named by its content, so that an unchanged cutoff is an old file for every later step."""
    incomplete_rows: int
    schedule: CutoffSchedule


def store_cutoffs(data: Data, tables: Mapping[str, StoredTable], workers: Workers) -> CutoffFiles:
    """Makes the rows of `data.cutoffs`, bucket by bucket, and stores them. Raises if there are none."""
    settings, workspace = data.cutoffs, workers.workspace
    assert settings
    used = {name: tables[name] for name in (settings.table, *(outcome.table for outcome in data.outcomes))}
    schedule = CutoffSchedule.of(data, {name: table.activity for name, table in used.items()})
    first = MakeRows(
        settings=settings,
        outcomes=data.outcomes,
        horizon=data.label_horizon,
        tables={name: table.replace(summaries=[], activity=Activity()) for name, table in used.items()},
        complete=schedule.complete.tolist(),
        incomplete=schedule.incomplete.tolist(),
        bucket=0,
        buckets=max(table.buckets for table in used.values()),
    )
    results = workers.results("Make rows", [first.replace(bucket=n) for n in range(first.buckets)], CutoffRows)
    blocks = sorted((block for result in results for block in result.blocks), key=lambda block: block[0])
    if not blocks:
        raise InvalidDataError(_why_no_rows(data, used[settings.table].activity, schedule))
    by_cutoff = [[block for _, block in group] for _, group in itertools.groupby(blocks, lambda block: block[0])]
    time = used[settings.table].schema.time_column
    assert time
    sources = in_parallel(workspace.folder, lambda group: _stored(group, time, settings.every, workspace), by_cutoff)
    return CutoffFiles(sources, sum(result.incomplete for result in results), schedule)


def _in_words(time: float, every: Duration) -> str:
    return time_in_words(time, is_timestamp=bool(every.unit))


def _stored(blocks: list[Block], time: Column, every: Duration, workspace: Workspace) -> Source:
    """The file with one cutoff's rows, which is written unless it is stored. `time` is the column of their events."""
    from pyarrow import parquet  # Slow to import, and most runs do without it.

    rows = _in_order(pa.concat_tables(block.read(workspace) for block in blocks))
    if time.type == "timestamp" and not (time.has_local_times or time.timezone):
        rows = rows.set_column(rows.column_names.index(CUTOFF), CUTOFF, pc.assume_timezone(rows[CUTOFF], "UTC"))
    # As text, since another release of Arrow writes other Parquet for the same rows.
    csv.write_csv(rows, text := io.BytesIO())
    entry = parts.entry_of(digest := digest_of(text.getvalue()), workspace)
    if (stored := entry.load(SnapshotFile)) is None:
        parquet.write_table(rows, content := io.BytesIO(), CHUNK_ROWS)
        attempt = entry.attempt()
        file = attempt.write("rows.parquet", content.getvalue())
        stored = attempt.commit(SnapshotFile(digest=digest, rows=len(rows), file=file))
    return stored.as_source(workspace).replace(title=f"cutoff {_in_words(_times_of(rows)[0], every)}")


def _why_no_rows(data: Data, activity: Activity, schedule: CutoffSchedule) -> str:
    settings = data.cutoffs
    assert settings
    if len(schedule.complete):
        problem = f"no entity is active in {quoted(settings.table)} at any of the {len(schedule.complete):,} cutoffs"
        return f"data.cutoffs: {problem}. Check its where and active_within."
    first, last = (_in_words(time, settings.every) for time in (activity.starts[0], schedule.known_until))
    return (
        f"data.cutoffs: the events reach from {first} to {last}, which leaves no cutoff with active_within before it "
        "and data.label_horizon after it. Shorten those two or `every`, or add events."
    )


def _in_order(rows: pa.Table) -> pa.Table:
    """The rows by their cutoff, and then by the columns before it, which are the entity's."""
    entity = range(rows.column_names.index(CUTOFF))
    return rows.sort_by([(index, "ascending") for index in (len(entity), *entity)])


def _times_of(rows: pa.Table) -> Times:
    return as_numbers(rows[CUTOFF].combine_chunks())
