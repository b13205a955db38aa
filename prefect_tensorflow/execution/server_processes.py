"""Processes that answer on a socket for as long as the process that started them lives.

These are the fork servers and the temporary Prefect server. The command starts them as forks of itself, so that they
need not repeat its imports. A user's own program may hold anything, so there each is a new interpreter.
"""

import contextlib
import importlib
import locale
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping, Sequence
from typing import BinaryIO, NoReturn

SLEEPING_THREADS = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "16"}
"""Keeps the idle threads of XGBoost and NumPy from spinning, which takes several times as long on a busy machine."""

_is_command = False
_lifelines: set[int] = set()
"""For each server, the writing end of its standard input."""


def allow_forks() -> None:
    """Declares that this process runs only the command. It must not have imported NumPy yet."""
    global _is_command
    _is_command = True
    os.environ.update(SLEEPING_THREADS | dict(os.environ))


def can_fork() -> bool:
    """Whether a fork of this process would do all that a new interpreter does."""
    # On macOS, system libraries do not survive a fork. And the default encoding is settled when Python starts.
    is_utf8 = locale.getpreferredencoding(do_setlocale=False).lower() == "utf-8"
    return _is_command and sys.platform == "linux" and is_utf8 and threading.active_count() == 1


class ServerProcess:
    """A process in a session of its own, so that Ctrl-C does not reach it.

    It calls `main(descriptor, *arguments)` of its module, with the listener's descriptor. It must end when its standard
    input closes, as that does when this process dies.
    """

    def __init__(
        self,
        module: str,
        listener: socket.socket,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        output: BinaryIO | None = None,
        as_fork: bool = False,
    ) -> None:
        """`output` takes what it prints, which otherwise goes to standard error."""
        arguments = [str(listener.fileno()), *arguments]
        printed = output.fileno() if output else 2
        stdin, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        self._interpreter: subprocess.Popen[bytes] | None = None
        if as_fork:
            self._pid = os.fork() or _run_in_fork(module, arguments, environment, stdin, printed)
        else:
            self._interpreter = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                env=environment,
                stdin=stdin,
                stdout=printed,
                stderr=printed,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
            self._pid = self._interpreter.pid
        os.close(stdin)

    def stop(self) -> None:
        """Closes its standard input, and waits until it has ended. In a fork of its owner, this does nothing."""
        if self._lifeline not in _lifelines:
            return
        _lifelines.remove(self._lifeline)
        os.close(self._lifeline)
        if self._interpreter:
            self._interpreter.wait()
        else:
            with contextlib.suppress(ChildProcessError):  # Whoever started the command may have SIGCHLD ignored.
                os.waitpid(self._pid, 0)

    def kill(self) -> None:
        """Ends it at once, even in the middle of an import."""
        if self._interpreter:
            self._interpreter.kill()
        else:
            os.kill(self._pid, signal.SIGKILL)
        self.stop()


def _run_in_fork(
    module: str, arguments: list[str], environment: Mapping[str, str], stdin: int, output: int
) -> NoReturn:
    """Never returns, since the stack and the exit handlers are the command's."""
    try:
        os.setsid()
        for descriptor, source in enumerate([stdin, output, output]):
            os.dup2(source, descriptor)
        os.environ.clear()
        os.environ.update(environment)
        tempfile.tempdir = None
        importlib.import_module(module).main(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _close_lifelines() -> None:
    """Runs in a fork of this process, which must not keep the servers alive."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_close_lifelines)
