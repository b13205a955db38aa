"""The program of a fork server, and of the children that it forks. `children.py` describes what they are told.

For each job, the server forks a supervisor, which forks the child and reports how that ended. The server only imports.
It runs no TensorFlow operation, so it has neither TensorFlow's threads nor CUDA, and each child picks its own devices.
"""

import contextlib
import importlib
import logging
import multiprocessing
import os
import pkgutil
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from pydantic import validate_call
from pydantic_core import to_jsonable_python

from prefect_tensorflow.errors import PrefectTensorFlowError, StepFailedError, error_named
from prefect_tensorflow.execution import progress, shutdown_hooks
from prefect_tensorflow.execution.children import Ended, Logged, Request, Returned, Started
from prefect_tensorflow.execution.fork_servers import OUTPUT
from prefect_tensorflow.execution.importing import deferred_imports, quick_imports

_Fork = multiprocessing.get_context("fork").Process
log = logging.getLogger("prefect_tensorflow")


def main(descriptor: str, folder: str) -> NoReturn:
    """Answers connections until standard input closes, which means that the process that started it has died."""
    listener = socket.socket(fileno=int(descriptor))

    def exit_with_owner() -> None:
        os.read(0, 1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    threading.Thread(target=exit_with_owner, daemon=True).start()
    signal.signal(signal.SIGCHLD, lambda *_: multiprocessing.active_children())  # That reaps finished supervisors.
    while True:
        with Connection(listener.accept()[0].detach()) as caller:
            try:
                module, wants_child = caller.recv()
            except (EOFError, OSError):
                continue
            # On macOS, system libraries do not survive a fork. There, each child imports for itself.
            if sys.platform == "linux":
                _import_or_exit(module, listener)
            if wants_child:
                _Fork(target=_supervise, args=[caller, listener]).start()


def _import_or_exit(module: str, listener: socket.socket) -> None:
    """Imports the module. A server with a half-imported library is of no use, and the caller shows its output."""
    try:
        with quick_imports(), deferred_imports():
            importlib.import_module(module)
    except Exception:
        traceback.print_exc()
        listener.close()  # First, so that the caller's retry does not reach this server.
        os._exit(1)


def _supervise(caller: Connection, listener: socket.socket) -> None:
    """Forks the child and waits for it. Then it kills whatever the child has left running, and tells the caller."""
    listener.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = _Fork(target=_run_child, args=[caller])
    child.start()
    child.join()
    assert child.pid
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    with contextlib.suppress(ConnectionError):
        caller.send(Ended(child.exitcode or 0))


def _run_child(caller: Connection) -> None:
    """Calls the function that the caller asks for, and sends back its log records and its outcome."""
    os.setsid()
    try:
        caller.send(Started(os.getpid()))
        request: Request = caller.recv()
    except (EOFError, OSError):  # The caller gave up while the server was importing.
        return
    _adopt_surroundings(request)
    threading.Thread(target=_die_with_caller, args=[caller, request.scratch], daemon=True).start()
    forwarder = _LogForwarder(caller)
    progress.send_logs_to(forwarder)
    # Beam's workers are forks of this process, and their writes would cut into its messages.
    os.register_at_fork(after_in_child=lambda: log.removeHandler(forwarder))
    outcome = _outcome_of(request)
    forwarder.acquire()  # Never released, so that no other thread writes after the outcome.
    caller.send(outcome)
    os._exit(0)  # All is committed, and TensorFlow takes a second to shut down.


def _adopt_surroundings(request: Request) -> None:
    """Makes this fork like a process that the caller has just started."""
    os.environ.update(request.environment)
    os.chdir(request.working_folder)
    sys.path[:] = os.environ["PYTHONPATH"].split(os.pathsep)
    importlib.invalidate_caches()
    tempfile.tempdir = None
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # Unlike Python's own generator, it would give each fork the same numbers.
    with open(os.devnull, "rb") as nothing, open(request.scratch / OUTPUT, "wb") as output:
        os.dup2(nothing.fileno(), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


def _outcome_of(request: Request) -> Returned | PrefectTensorFlowError:
    try:
        function = validate_call(pkgutil.resolve_name(request.function))
        return Returned(to_jsonable_python(function(**request.arguments)))
    except PrefectTensorFlowError as error:
        # The caller may be unable to import its class, so it gets the nearest one of the package's own.
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == PrefectTensorFlowError.__module__)
        return error_named(kind.__name__, str(error))
    except Exception as error:
        log.debug("%s", traceback.format_exc())
        return StepFailedError(f"{type(error).__name__}: {str(error)[:2000]}")


def _die_with_caller(caller: Connection, scratch: Path) -> None:
    """Kills this process group when the connection closes, which means that the caller has died."""
    caller.poll(None)
    shutdown_hooks.run_all()
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


class _LogForwarder(logging.Handler):
    def __init__(self, caller: Connection) -> None:
        super().__init__()
        self._caller = caller

    def emit(self, record: logging.LogRecord) -> None:
        self._caller.send(Logged(record.name, record.levelno, record.getMessage(), progress.fraction_in(record)))


if __name__ == "__main__":
    main(*sys.argv[1:])
