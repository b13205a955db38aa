"""Has units of stored work done, unless their results are stored already."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.storage.entries import Entry, in_parallel
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

R = TypeVar("R", bound=Record)
RunEach = Callable[[str, Callable[[Any], None], Sequence[Any], int], None]
"""Takes a name for the work, a function, its elements and their bytes, and calls the function with each element."""

LEAST_SHARED_BYTES = 8 << 20
"""Less work than this is done on the spot. Even if it is compressed, starting workers would cost what they save."""


class Unit(Protocol):
    """Work that one worker does. It commits an entry of its own, and does no harm if it is done twice."""

    @property
    def size(self) -> int:
        """About how many bytes it reads and produces."""

    def entry(self, workspace: Workspace) -> Entry: ...

    def process(self, workspace: Workspace) -> None: ...


@dataclass
class Workers:
    """Those who do a run's units of work, such as Beam's.

    Example:
        workers = Workers(workspace, run_each)
        results = workers.results("Read keys", units, PieceKeys)
        attempt.commit(result, uses=workers.entries)
    """

    workspace: Workspace
    run_each: RunEach
    afresh: bool = False
    """Whether to discard what earlier runs have stored."""
    entries: set[str] = field(default_factory=set, init=False)
    """The paths of the entries of all units so far."""
    processed: set[str] = field(default_factory=set, init=False)
    """Those of the `entries` that were not stored yet."""

    def results(self, name: str, units: Sequence[Unit], kind: type[R]) -> list[R]:
        """Returns the result of each unit."""
        folder, entries = self.workspace.folder, [unit.entry(self.workspace) for unit in units]
        if self.afresh:
            in_parallel(folder, Entry.discard, [entry for entry in entries if entry.path not in self.entries])
        self.entries.update(entry.path for entry in entries)
        results = in_parallel(folder, lambda entry: entry.load(kind), entries)
        # By entry, so that two files with the same content are worked on once.
        pending = {entries[n].path: units[n] for n, result in enumerate(results) if result is None}
        self.processed.update(pending)
        if (size := sum(unit.size for unit in pending.values())) >= LEAST_SHARED_BYTES:
            self.run_each(name, functools.partial(_process, workspace=self.workspace), list(pending.values()), size)
        else:
            for unit in pending.values():
                unit.process(self.workspace)
        results = in_parallel(folder, lambda n: results[n] or entries[n].load(kind), range(len(entries)))
        if undone := results.count(None):
            raise StepFailedError(f"The Beam job ended with {undone} of {len(units)} pieces undone.")
        return list(filter(None, results))


def _process(unit: Unit, workspace: Workspace) -> None:
    unit.process(workspace)
