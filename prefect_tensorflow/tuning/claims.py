"""Divides a search among workers. Each runs the whole search, and does the parts that no other has claimed.

A claim is a lease. One that has fallen silent goes to the next worker that asks for it.
"""

import contextlib
import time
from collections.abc import Iterable, Iterator

from prefect_tensorflow.errors import BusyError, LeaseError
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.lease import Holder
from prefect_tensorflow.storage.workspace import Workspace

_FOLDER = f"{lease.FOLDER}/searches"
_PAUSE_SECONDS = 0.5


class Claims:
    """One worker's view of the claims on a search's trials and on its export. A lone worker stores none."""

    def __init__(self, workspace: Workspace, search: str, workers: int) -> None:
        self._folder, self._is_alone = workspace / _FOLDER / search, workers == 1
        self._heard: dict[str, tuple[Holder, float]] = {}
        """The latest state of each other worker's claim, and when this one first saw it."""
        self._own_number = 0

    @contextlib.contextmanager
    def first_free(self, parts: Iterable[str]) -> Iterator[str | None]:
        """Holds the first of the parts that no living worker has, and yields it. Or pauses, and yields None."""
        with contextlib.ExitStack() as stack:
            claimed = next((part for part in parts if self._is_alone or self._claim(part, stack)), None)
            if claimed is None:
                time.sleep(_PAUSE_SECONDS)
            yield claimed

    def still_holds(self, part: str) -> bool:
        """Whether the part that this worker has claimed is still its own. It is not after a long silence."""
        return self._is_alone or lease.latest_number(self._folder / part) == self._own_number

    def _claim(self, part: str, stack: contextlib.ExitStack) -> bool:
        _, holder = lease.newest(self._folder / part)
        if holder and not holder.released:
            if part not in self._heard or self._heard[part][0] != holder:
                self._heard[part] = holder, time.monotonic()
            if time.monotonic() - self._heard[part][1] < lease.SILENCE_SECONDS:
                return False
        try:
            self._own_number = stack.enter_context(lease.hold(self._folder / part, given_up=holder))
        except (BusyError, LeaseError):  # Another worker was quicker.
            return False
        return True


def remove_claims(workspace: Workspace) -> None:
    """Removes the claims of all searches. None may be under way."""
    (workspace / _FOLDER).remove()
