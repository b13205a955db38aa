"""Runs commands, and measures what they cost with all the processes that they start. It needs Linux.

As a script, it runs the command in its arguments and ends its output with a line that has the wall and CPU seconds.
"""

import contextlib
import ctypes
import os
import resource
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "prefect_tensorflow"]
_PR_SET_CHILD_SUBREAPER = 36


class CommandError(Exception):
    """A command has failed. The message is the end of its standard error."""


class Finished(NamedTuple):
    """A command that has ended."""

    seconds: float
    cpu_seconds: float
    output: str
    log: list[tuple[float, str]]
    """Each line of its standard error, after the second in which it came."""


def measured(*command, statuses=(0,), **options) -> Finished:
    """Runs a command, which must exit with one of the statuses. The options are those of `subprocess.Popen`."""
    with tempfile.TemporaryFile("w+") as file:
        started, wrapped = time.perf_counter(), [sys.executable, __file__, *command]
        with subprocess.Popen(wrapped, stdout=file, stderr=subprocess.PIPE, text=True, **options) as process:
            log = [(time.perf_counter() - started, line) for line in process.stderr]
        if process.returncode not in statuses:
            raise CommandError("".join(line for _, line in log)[-3000:])
        file.seek(0)
        output, _, times = file.read().rpartition("\n")
    return Finished(*map(float, times.split()), output, log)


def timed(*command, **options) -> tuple[float, str]:
    """Returns a command's wall time and its output."""
    finished = measured(*command, **options)
    return finished.seconds, finished.output


def timed_with_memory(*command, **options) -> tuple[float, int]:
    """Returns a command's wall time, and the most bytes that all its processes held. A shared library counts once."""
    import psutil  # Not above, where every measured command would pay for it.

    started, peak = time.perf_counter(), 0
    run = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (run, *run.children(recursive=True))))
        time.sleep(0.25)
    if run.returncode:
        raise CommandError(f"{command} ended with the status {run.returncode}.")
    return time.perf_counter() - started, peak


def without_server(root):
    """Returns an environment in which Prefect has no server, and keeps its database in this folder."""
    return {k: v for k, v in os.environ.items() if k != "PREFECT_API_URL"} | {"PREFECT_HOME": str(root / "prefect")}


def _run_and_report(command):
    # A process that outlives its parent then becomes our child, so that its CPU time counts too.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started = time.perf_counter()
    status = subprocess.call(command)
    seconds = time.perf_counter() - started
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"\n{seconds} {usage.ru_utime + usage.ru_stime}", end="")
    return status


if __name__ == "__main__":
    sys.exit(_run_and_report(sys.argv[1:]))
