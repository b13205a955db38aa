"""Starts and finds the fork servers: processes that import large libraries once, and fork a child for each job.

There are two, one with TensorFlow and one without. So preprocessing never waits for TensorFlow, and Beam forks its
workers from a process that has none. Each starts on first use, and lasts as long as the process that started it.
`child_main.py` is their program.

`multiprocessing` has a fork server too. But it runs the user's main module again in each child, and a process has only
one, whose environment cannot be chosen.
"""

import atexit
import contextlib
import functools
import hashlib
import json
import os
import shutil
import socket
import sys
import sysconfig
import tempfile
import threading
import time
from multiprocessing.connection import Client, Connection
from pathlib import Path

import psutil

from prefect_tensorflow.execution.server_processes import SLEEPING_THREADS, ServerProcess, can_fork

OUTPUT = "output"
"""The file in a scratch folder that takes a process's standard output and error."""

_PROGRAM = f"{__package__}.child_main"
_SHARED = "PREFECT_TF_FORK_SERVERS"
_ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "2", "MPLBACKEND": "agg", "PYTHONUTF8": "1"}
_SCRATCH_PREFIX = "prefect-tf-"
_ORPHAN_AGE_SECONDS = 7 * 24 * 3600
_LONGEST_SOCKET_PARENT = 60
"""The whole path of a Unix socket may have about 100 bytes."""


class _ForkServer:
    """A fork server that this process has started. It takes connections at once, and answers when it is ready."""

    def __init__(self, key: str, as_fork: bool) -> None:
        self.key = key
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_PARENT
        self.folder = new_scratch(None if is_short else "/tmp")  # Only its owner can enter it, and so connect.
        self.address = str(self.folder / "socket")
        at_start = {name: value for name, value in os.environ.items() if not is_set_per_job(name)}
        environment = {**SLEEPING_THREADS, **at_start, **_ENVIRONMENT, **paths_for(self.folder)}
        with (
            socket.create_server(self.address, family=socket.AF_UNIX) as listener,
            open(self.folder / OUTPUT, "wb") as output,
        ):
            self._process = ServerProcess(_PROGRAM, listener, [str(self.folder)], environment, output, as_fork)

    def stop(self) -> None:
        """Ends the server. The jobs that it has forked go on."""
        self._process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


_servers: dict[bool, _ForkServer] = {}
"""By whether they are for TensorFlow."""
_starting = threading.Lock()


def connect(uses_tensorflow: bool) -> tuple[Connection, Path]:
    """Returns a connection to a server that suits the present environment, and the file with that server's output.

    The server is one that an ancestor shares, or this process's own, which is replaced if it is dead or out of date.
    """
    key = _key(uses_tensorflow)
    with _starting:
        own = {server.key: server.address for server in _servers.values()}
        for addresses in (json.loads(os.environ.get(_SHARED, "{}")), own):
            with contextlib.suppress(KeyError, OSError):
                return Client(addresses[key]), Path(addresses[key]).with_name(OUTPUT)
        server = _restart(uses_tensorflow)
        return Client(server.address), server.folder / OUTPUT


def start_as_forks() -> None:
    """Starts both servers as forks of the command, if it can fork, so that they have all that it has imported.

    A command calls this first of all. Even loading a spec may open DuckDB, whose threads a fork would lack.
    """
    if can_fork():
        for uses_tensorflow in (False, True):
            _restart(uses_tensorflow, as_fork=True)


def share() -> dict[str, str]:
    """Starts both servers for other processes with this one's environment, and returns the variable that they need."""
    with _starting:
        servers = [_restart(uses_tensorflow) for uses_tensorflow in (False, True)]
    return {_SHARED: json.dumps({server.key: server.address for server in servers})}


def is_set_per_job(name: str) -> bool:
    """Whether an environment variable changes from run to run, and is known not to matter to any import.

    A change in any other needs a new server, since TensorFlow, OpenMP, fsspec and others read theirs when imported.
    """
    return name.startswith("PREFECT_") or name in ("PWD", "OLDPWD", "SHLVL", "_")


def paths_for(scratch: Path) -> dict[str, str]:
    """The variables that give another process its temporary folder, and the modules that this process can import."""
    return {"TMPDIR": str(scratch), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def new_scratch(parent: str | None = None) -> Path:
    """Makes a temporary folder, and removes old ones that were left when all processes of a run were killed at once."""
    for folder in Path(parent or tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*-*"):
        owner = folder.name.removeprefix(_SCRATCH_PREFIX).partition("-")[0]
        with contextlib.suppress(OSError):
            # The age protects a process in another container that shares this folder.
            is_old = time.time() - (folder / OUTPUT).stat().st_mtime > _ORPHAN_AGE_SECONDS
            if owner.isdecimal() and is_old and not psutil.pid_exists(int(owner)):
                shutil.rmtree(folder)
    return Path(tempfile.mkdtemp(prefix=f"{_SCRATCH_PREFIX}{os.getpid()}-", dir=parent))


def _key(uses_tensorflow: bool) -> str:
    """A fingerprint of all that a server's imports depend on."""
    variables = sorted(item for item in os.environ.items() if not is_set_per_job(item[0]))
    last_installation = os.stat(sysconfig.get_path("purelib")).st_mtime_ns
    return hashlib.sha256(ascii([uses_tensorflow, variables, _own_code(), last_installation]).encode()).hexdigest()


@functools.cache
def _own_code() -> tuple[Path, int]:
    """This package's folder and the time of its last edit, since a checkout can be updated under a shared server."""
    package = Path(__file__).parents[1]
    return package, max(file.stat().st_mtime_ns for file in package.rglob("*.py"))


def _restart(uses_tensorflow: bool, as_fork: bool = False) -> _ForkServer:
    if earlier := _servers.pop(uses_tensorflow, None):
        earlier.stop()
    _servers[uses_tensorflow] = _ForkServer(_key(uses_tensorflow), as_fork)
    return _servers[uses_tensorflow]


@atexit.register
def _stop_all() -> None:
    while _servers:
        _servers.popitem()[1].stop()


os.register_at_fork(after_in_child=_servers.clear)  # A fork of this process must not end them.
