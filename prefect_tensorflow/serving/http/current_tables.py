"""The related tables of the model that is served, and how they follow their files and queries."""

import logging
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from prefect_tensorflow.errors import InvalidDataError, quoted
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.serving.related.in_memory import HeldTable, HeldTables, TableReader
from prefect_tensorflow.serving.related.sources import TableSources, names_in, tables_read_for
from prefect_tensorflow.spec.durations import time_in_words
from prefect_tensorflow.storage.locations import StorageOptions

REREAD_SECONDS = 5.0
"""The least time between two reads of a table whose changes do not show, such as a query, or that has failed."""
SHRUNK_SECONDS = 30.0
"""For so long, a table that has lost many rows is taken to be half written."""
_KEPT_SHARE = 0.9
_REST = 10
"""A table is left alone for so many times as long as it took to read it, which spares its source and the server."""

log = logging.getLogger(__name__)

_Stamps = list[tuple[str, str | None]] | None
"""The URL and the stamp of each of a table's files. None if they cannot tell whether it has changed."""


@dataclass
class _Watch:
    """What is known of one table's sources."""

    read: _Stamps
    """As they were for the state that is held."""
    seen: _Stamps
    """As they were at the last look."""
    read_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    next_look: float = 0.0
    shrunk_since: float | None = None
    problem: str | None = None


class CurrentTables:
    """Each table as it last was whole. One thread refreshes them, and any may read `held`."""

    def __init__(self, card: ModelCard, sources: TableSources, options: StorageOptions) -> None:
        """Raises if a table cannot be read."""
        self._card, self._sources, self._options = card, sources, options
        # Before the tables are read, so that a change meanwhile is found.
        stamps, started = {plan.table.name: self._stamps(plan) for plan in card.related}, time.monotonic()
        with TableReader(card, sources, options) as reader:
            self.held = HeldTables.read(card.related, reader)
        self._watches = {name: _Watch(read=own, seen=own) for name, own in stamps.items()}
        for name, watch in self._watches.items():
            watch.next_look = _time_to_reread(started) if watch.read is None else 0
            for note in self.held.tables[name].notes:
                log.warning("%s", note)

    @property
    def notes(self) -> list[str]:
        """A sentence for callers on each table that may be out of date."""
        return [
            f"The table {quoted(name)} is as it was at {watch.read_at:%Y-%m-%d %H:%M:%S} UTC, since it cannot be read "
            "again. The server's log says why."
            for name, watch in self._watches.items()
            if watch.problem
        ]

    def summary(self) -> dict[str, Any]:
        """For each table, what the server's pages tell of it."""
        return {name: self._summary_of(self.held.tables[name], watch) for name, watch in self._watches.items()}

    def refresh(self) -> bool:
        """Reads the tables that have changed, and returns whether `held` is new. On any fault, the old one stays."""
        fresh = {}
        with TableReader(self._card, self._sources, self._options) as reader:
            for name, watch in self._watches.items():
                if (started := time.monotonic()) < watch.next_look:
                    continue
                try:
                    if table := self._read_if_changed(self.held.tables[name], watch, reader):
                        fresh[name] = table
                except Exception as error:
                    watch.next_look = _time_to_reread(started)
                    if str(error) != watch.problem:
                        log.warning("The table %s stays as it was. %s", quoted(name), error)
                    watch.problem = str(error)
        self.held = replace(self.held, tables=self.held.tables | fresh)
        return bool(fresh)

    def _read_if_changed(self, old: HeldTable, watch: _Watch, reader: TableReader) -> HeldTable | None:
        started, earlier = time.monotonic(), watch.seen
        stamps = watch.seen = self._stamps(old.plan)
        watch.next_look = started + _REST * (time.monotonic() - started)
        if stamps is not None and stamps == watch.read:
            watch.problem = watch.shrunk_since = None
            return None
        # Files that have just changed may be half written. They wait for only one look, since a log never rests.
        if stamps is not None and earlier == watch.read:
            return None
        table = reader.held(old.plan)
        _check_size(table, old, watch)
        watch.read, watch.read_at, watch.problem = stamps, datetime.now(UTC), None
        if stamps is None:
            watch.next_look = _time_to_reread(started)
        if table.rows != old.rows:
            log.info("The table %s has %s rows now.", quoted(old.plan.table.name), f"{table.rows:,}")
        return table

    def _stamps(self, plan: TablePlan) -> _Stamps:
        names = names_in(tables_read_for(plan.table, self._card))
        if any(map(self._sources.is_query, names)):
            return None
        stamps = []
        for name in names:
            with self._sources.opened(name, self._options) as files:
                stamps += [(source.url, source.stamp) for source in files.sources]
        return stamps if all(stamp for _, stamp in stamps) else None

    def _summary_of(self, table: HeldTable, watch: _Watch) -> dict[str, Any]:
        schema, latest = table.plan.table, table.activity.last
        return {
            "joined_on": list(schema.join),
            "features": [feature.name for feature in table.plan.features],
            "rows": table.rows,
            "latest_event": None if latest is None else time_in_words(latest, schema.has_timestamps),
            "read": watch.read_at,
            "status": "stale" if watch.problem else "ok",
        }


def _check_size(table: HeldTable, old: HeldTable, watch: _Watch) -> None:
    """Raises if a table has lost many rows, until it has been so for `SHRUNK_SECONDS`."""
    if table.rows < _KEPT_SHARE * old.rows:
        watch.shrunk_since = watch.shrunk_since or time.monotonic()
        if time.monotonic() - watch.shrunk_since < SHRUNK_SECONDS:
            raise InvalidDataError(f"It has {table.rows:,} rows, and had {old.rows:,}, so it may be half written.")
    watch.shrunk_since = None


def _time_to_reread(started: float) -> float:
    now = time.monotonic()
    return now + max(REREAD_SECONDS, _REST * (now - started))
