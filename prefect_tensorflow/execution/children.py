"""Calls a function in a child process, so that a kill is only a failed attempt and GPU memory comes back.

The child is forked from one of the `fork_servers`. All that it is told, credentials included, goes over a
`multiprocessing` connection:

    to the server   the name of the function's module, and whether to fork a child after importing it
    from the child  Started
    to the child    Request
    from the child  any number of Logged, and then Returned or an error
    from its parent Ended

What libraries print goes to a file, which is shown only after a crash.
"""

import contextlib
import logging
import os
import shutil
import signal
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from prefect_tensorflow.errors import PrefectTensorFlowError, StepFailedError
from prefect_tensorflow.execution import fork_servers, progress

GRACE_SECONDS = 10
"""How long a child that is told to stop may take to save a checkpoint."""
OUT_OF_TIME = "It ran out of time. If it needs longer, raise its timeout_seconds under steps."


@dataclass(frozen=True)
class ChildFunction:
    """A function that is named and not imported, so that this process stays free of TensorFlow and Beam.

    Importing its module must run no TensorFlow operation and start no thread, since the importer is forked afterwards.
    """

    function: str
    """As `module:name`."""
    uses_gpu: bool = False
    uses_tensorflow: bool = True
    """False if its module does not import TensorFlow. It then never waits for that import."""

    @property
    def module(self) -> str:
        return self.function.partition(":")[0]


class Request(NamedTuple):
    function: str
    arguments: dict[str, Any]
    working_folder: str
    scratch: Path
    environment: dict[str, str]
    """The variables in which the child differs from its server."""


class Started(NamedTuple):
    pid: int


class Logged(NamedTuple):
    logger: str
    level: int
    message: str
    progress: float | None


class Returned(NamedTuple):
    result: Any


class Ended(NamedTuple):
    status: int
    """The child's exit status, or the negative number of the signal that ended it."""


def warm_up(function: ChildFunction) -> None:
    """Has a fork server import the function's module, while this process goes on."""
    connection, _ = fork_servers.connect(function.uses_tensorflow)
    with connection, contextlib.suppress(ConnectionError):
        connection.send((function.module, False))


def call(
    function: ChildFunction,
    arguments: Mapping[str, Any],
    deadline: float | None,
    cancelled: threading.Event | None = None,
) -> Any:
    """Returns the function's result as JSON data. Its process, and all that it started, are gone by then.

    Raises `StepFailedError` if the process dies, or at the deadline, which is by `time.monotonic`. Another thread
    can end the call in the same way, by setting `cancelled`.
    """
    with contextlib.closing(_Child(function, cancelled)) as child:
        return child.call(to_jsonable_python(arguments), deadline)


class _Child:
    """The caller's side of one child process."""

    def __init__(self, function: ChildFunction, cancelled: threading.Event | None) -> None:
        self._function, self._cancelled = function, cancelled
        self._connection, self._output = fork_servers.connect(function.uses_tensorflow)
        self._scratch: Path | None = None
        self._running_pid: int | None = None

    def call(self, arguments: dict[str, Any], deadline: float | None) -> Any:
        self._send((self._function.module, True))
        outcome: Returned | PrefectTensorFlowError | None = None
        while True:
            match message := self._receive(deadline):
                case Started(pid):
                    # Only now, since it is the child that removes the folder if this process is killed.
                    self._running_pid, self._scratch = pid, fork_servers.new_scratch()
                    self._output = self._scratch / fork_servers.OUTPUT
                    self._send(self._request(arguments, self._scratch))
                case Logged(logger, level, text, None):
                    logging.getLogger(logger).log(level, "%s", text)
                case Logged(_, _, text, fraction) if fraction is not None:
                    progress.report(fraction, text)  # The child's work may be only a part of the step's.
                case Returned() | PrefectTensorFlowError():
                    outcome, deadline = message, None
                case Ended():
                    self._running_pid = None
                    break
                case None:
                    break
        if isinstance(outcome, Returned):
            return outcome.result
        raise outcome or StepFailedError(self._describe_death(message))

    def close(self) -> None:
        """Asks a running child to stop, kills its process group after `GRACE_SECONDS`, and removes its files."""
        try:
            if self._running_pid:
                self._stop(self._running_pid)
        finally:
            self._connection.close()
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def _request(self, arguments: dict[str, Any], scratch: Path) -> Request:
        environment = {name: value for name, value in os.environ.items() if fork_servers.is_set_per_job(name)}
        environment |= fork_servers.paths_for(scratch)
        if not self._function.uses_gpu:
            environment["CUDA_VISIBLE_DEVICES"] = "-1"
        return Request(self._function.function, arguments, os.getcwd(), scratch, environment)

    def _send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # The missing answer tells of the death.
            self._connection.send(message)

    def _receive(self, deadline: float | None) -> Any:
        """Returns the next message, or None if the other end has closed."""
        while deadline is None or time.monotonic() < deadline:
            if self._cancelled and self._cancelled.is_set():
                raise StepFailedError("It was cancelled.")
            # In short waits, since Prefect can cancel a task's thread only while that runs Python.
            if self._connection.poll(0.2):
                try:
                    return self._connection.recv()
                except (EOFError, OSError):
                    return None
        raise StepFailedError(OUT_OF_TIME)

    def _stop(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            try:
                os.kill(pid, signal.SIGTERM)
                self._await_close()
            finally:
                os.killpg(pid, signal.SIGKILL)
                self._await_close()

    def _await_close(self) -> None:
        """Discards all bytes until the end, for `GRACE_SECONDS` at most. An interrupt may have cut a message."""
        end = time.monotonic() + GRACE_SECONDS
        with contextlib.suppress(ConnectionError):
            while (left := end - time.monotonic()) > 0 and self._connection.poll(left):
                if not os.read(self._connection.fileno(), 1 << 16):
                    return

    def _describe_death(self, ended: Ended | None) -> str:
        """Says why the child gave no outcome. Without `ended`, its server died or failed to import the module."""
        if ended is None:
            cause = "ended unexpectedly"
        elif ended.status == -signal.SIGKILL:
            return "Its process was killed, perhaps for lack of memory."
        elif ended.status < 0:
            cause = f"ended with signal {signal.Signals(-ended.status).name}"
        else:
            cause = f"ended with exit status {ended.status}"
        printed = self._output.read_text(errors="replace") if self._output.exists() else ""
        return f"Its process {cause}.\n{printed[-1500:].strip()}".strip()
