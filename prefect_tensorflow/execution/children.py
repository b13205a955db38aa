"""Calls a function in a child process, so that a kill is only a failed attempt and GPU memory comes back.

The request goes to the child's standard input, which keeps credentials off the command line. Log records and the
outcome come back as JSON lines on a pipe. What libraries print goes to a file, and is shown only after a crash.
"""

import contextlib
import json
import logging
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil
from pydantic_core import to_jsonable_python

from prefect_tensorflow.errors import StepFailedError, error_named
from prefect_tensorflow.execution import progress

GRACE_SECONDS = 10
"""How long a child that is told to stop may take to save a checkpoint."""
OUT_OF_TIME = "It ran out of time. If it needs longer, raise its timeout_seconds under steps."

_MAIN = "prefect_tensorflow.execution.child_main"
_SCRATCH_PREFIX = "prefect-tf-"
_ORPHAN_AGE_SECONDS = 7 * 24 * 3600
# XGBoost's threads otherwise spin while they wait for each other, which takes several times as long on a busy machine.
_DEFAULT_ENVIRONMENT = {"OMP_WAIT_POLICY": "passive"}
_ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "2", "MPLBACKEND": "agg", "PYTHONUTF8": "1"}


@dataclass(frozen=True)
class ChildFunction:
    """A function that is named and not imported, so that this process stays free of TensorFlow and Beam."""

    function: str
    """As `module:name`."""
    uses_gpu: bool = False
    library: Literal["tensorflow", "keras", ""] = ""
    """The large library that its module needs, if any, which the child imports first."""


_waiting: dict[ChildFunction, "Child"] = {}
"""Children that were started ahead, and have not been called yet."""


def start_ahead(*functions: ChildFunction) -> None:
    """Starts a child for each function, so that its slow imports pass while this process does something else."""
    for function in functions:
        if function not in _waiting:
            _waiting[function] = Child(function)


def child_for(function: ChildFunction) -> "Child":
    """The child that was started ahead for the function, or else a new one."""
    return _waiting.pop(function, None) or Child(function)


def dismiss_waiting() -> None:
    """Ends the children that were started ahead and never called."""
    with contextlib.suppress(KeyError):
        while True:
            _waiting.popitem()[1].end()


class Child:
    """A process that imports its function at once, and calls it when asked."""

    def __init__(self, function: ChildFunction) -> None:
        _remove_orphaned_scratch()
        self._scratch = Path(tempfile.mkdtemp(prefix=f"{_SCRATCH_PREFIX}{os.getpid()}-"))
        self._events, writing_end = os.pipe()
        # The child must find the user's modules wherever this process does.
        import_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
        environment = {
            **_DEFAULT_ENVIRONMENT,
            **os.environ,
            **_ENVIRONMENT,
            "TMPDIR": str(self._scratch),
            "PYTHONPATH": import_path,
        }
        if not function.uses_gpu:
            environment["CUDA_VISIBLE_DEVICES"] = "-1"
        with open(self._scratch / "output", "wb") as output:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    _MAIN,
                    function.function,
                    str(writing_end),
                    self._scratch,
                    function.library,
                ],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                pass_fds=[writing_end],
                start_new_session=True,
            )
        os.close(writing_end)

    def call(self, arguments: Mapping[str, Any], deadline: float | None) -> Any:
        """The function's result as JSON data. The process and all that it started are gone afterwards."""
        try:
            self._send(json.dumps(to_jsonable_python(arguments)).encode() + b"\n")
            for event in self._read_events(deadline):
                if "result" in event:
                    return event["result"]
                if "error" in event:
                    raise error_named(event["error"], event["message"])
                if event["progress"] is None:
                    logging.getLogger(event["logger"]).log(event["level"], "%s", event["message"])
                else:  # The child's work may be only a part of the step's.
                    progress.report(event["progress"], event["message"])
            raise StepFailedError(self._describe_death())
        finally:
            self.end()

    def end(self) -> None:
        """Asks the child to stop, kills its process group after `GRACE_SECONDS` at most, and removes its files."""
        try:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            os.close(self._events)
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _send(self, request: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # The missing outcome tells of the child's death.
            while request:
                request = request[self._process.stdin.write(request) :]

    def _read_events(self, deadline: float | None) -> Iterator[dict[str, Any]]:
        """The child's events until it closes the pipe. Raises at the deadline, which is by `time.monotonic`."""
        unfinished = b""
        while deadline is None or time.monotonic() < deadline:
            if select.select([self._events], [], [], 0.2)[0]:
                if not (data := os.read(self._events, 1 << 16)):
                    return
                *lines, unfinished = (unfinished + data).split(b"\n")
                yield from map(json.loads, lines)
        raise StepFailedError(OUT_OF_TIME)

    def _describe_death(self) -> str:
        """Why the child ended without an outcome, for the user."""
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return "Its process was killed, perhaps for lack of memory."
        cause = f"signal {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
        last_lines = (self._scratch / "output").read_text(errors="replace")[-1500:].strip()
        return f"Its process ended with {cause}.\n{last_lines}".strip()


def _remove_orphaned_scratch() -> None:
    """Removes the temporary folders that are left when a flow and its child were killed together."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*-*"):
        owner = folder.name.removeprefix(_SCRATCH_PREFIX).partition("-")[0]
        with contextlib.suppress(OSError):
            # The age protects a process in another container that shares this folder.
            is_old = time.time() - (folder / "output").stat().st_mtime > _ORPHAN_AGE_SECONDS
            if owner.isdecimal() and is_old and not psutil.pid_exists(int(owner)):
                shutil.rmtree(folder)
