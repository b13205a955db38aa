"""Divides a search among workers. Each runs the whole search, and does the parts that no other has claimed.

A claim is a lease, so that of a worker that has died falls to the next one that asks for it.
"""

import contextlib
import time
from collections.abc import Iterator

from prefect_tensorflow.errors import BusyError
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.workspace import Workspace

_FOLDER = f"{lease.FOLDER}/searches"
_PAUSE_SECONDS = 0.2


class Claims:
    """The claims on one search's trials, and on the export of the best. A lone worker stores none."""

    def __init__(self, workspace: Workspace, search: str, workers: int) -> None:
        self._folder, self._is_alone = workspace / _FOLDER / search, workers == 1

    def is_free(self, part: str) -> bool:
        """Whether no worker has claimed this part. One that has may have died since."""
        holder = None if self._is_alone else lease.newest(self._folder / part)[1]
        return holder is None or holder.released

    @contextlib.contextmanager
    def trying(self, part: str) -> Iterator[bool]:
        """Yields whether this worker now has the part. If a living one has it, that takes a moment to learn."""
        with contextlib.ExitStack() as stack:
            is_ours = True
            try:
                if not self._is_alone:
                    stack.enter_context(lease.hold(self._folder / part))
            except BusyError:
                is_ours = False
                time.sleep(_PAUSE_SECONDS)
            yield is_ours


def remove_claims(workspace: Workspace) -> None:
    """Removes the claims of all searches. None may be under way."""
    (workspace / _FOLDER).remove()
