"""What any run needs in order to do work: its spec and workspace, the lease, and child processes."""

import contextlib
import pkgutil
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python

from prefect_tensorflow.execution import children
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage import entries, lease
from prefect_tensorflow.storage.records import CacheDocument
from prefect_tensorflow.storage.workspace import Workspace


class LatestEntry(CacheDocument):
    """The entry that a step used last, against which the next run explains why it cannot reuse it."""

    entry: str
    settings: dict[str, Any] = {}
    """The spec's settings in that run, against which the next run names those that were changed."""


def latest_path(step: str) -> str:
    """Returns the path of the step's `LatestEntry` in the workspace."""
    return f"{entries.FOLDER}/{step}/latest.json"


@dataclass
class RunContext:
    """A run's spec and workspace, and the means to work in them. `steps.runs.Run` adds what each step has done."""

    spec: Spec
    workspace: Workspace
    _: KW_ONLY
    in_process: bool = False
    """For tests and profiles: no child processes."""
    warms_up: ChildFunction | None = None
    """A function that the run is likely to call later. Its module is imported as soon as any work has to be done."""
    id: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:4]}")
    name: str | None = None
    """The name of its flow run in Prefect."""
    deadline: float | None = None
    """When the current attempt times out, by `time.monotonic`."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Setting it ends a call that another thread waits for."""

    @property
    def title(self) -> str:
        """What a report calls the run."""
        return f"“{self.name}” ({self.id})" if self.name else self.id

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the workspace's lease."""
        with lease.hold(self.workspace / lease.FOLDER) as number:
            self.workspace = self.workspace.replace(lease_number=number)
            yield

    def start_clock(self, step: str) -> None:
        """Sets the deadline to the step's timeout from now."""
        timeout = self.spec.steps.of(step).timeout_seconds
        self.deadline = time.monotonic() + timeout if timeout else None

    def call(self, function: ChildFunction, **arguments: Any) -> Any:
        """Calls the function in a child process, and returns its result as JSON data."""
        if self.in_process:
            return to_jsonable_python(pkgutil.resolve_name(function.function)(**arguments))
        if self.warms_up and not function.uses_tensorflow:
            children.warm_up(self.warms_up)
        return children.call(function, arguments, self.deadline, self.cancelled)
