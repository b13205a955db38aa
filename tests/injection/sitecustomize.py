"""Injects one fault into whichever process of a run meets it first. The fault suite puts this folder on PYTHONPATH.

The folder that FAULT names has the fault, in fault.json. Each process reads it anew, since it may be a fork of one that
has served earlier tests. The file `stack` there tells where it struck.
"""

import contextlib
import errno
import functools
import json
import logging
import os
import re
import signal
import threading
import traceback
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

FOLDER = Path(os.environ["FAULT"])
write, read, handle = LocalFileSystem.pipe_file, LocalFileSystem.cat_file, logging.Logger.handle


@functools.cache
def fault():
    with contextlib.suppress(FileExistsError), open(FOLDER / "flow", "x") as file:
        file.write(str(os.getpid()))  # The flow's process is the first that reads, writes or logs.
    return json.loads((FOLDER / "fault.json").read_text())


os.register_at_fork(after_in_child=fault.cache_clear)


def strikes(operation, path):
    """True once in all processes: at the chosen operation on a path, or a logged message, that matches."""
    if operation != fault()["operation"] or not re.search(fault()["path"], path):
        return False
    with open(FOLDER / "counter", "ab", buffering=0) as counter:
        counter.write(b".")
        if counter.tell() != fault()["count"]:
            return False
    (FOLDER / "stack").write_text("".join(traceback.format_stack()))
    return True


def victim():
    return int((FOLDER / "flow").read_text()) if fault()["kind"] == "kill flow" else os.getpid()


def faulty_write(fs, path, data, **options):
    if not strikes("write", path):
        return write(fs, path, data, **options)
    if fault()["kind"] == "fail":
        raise OSError(errno.EIO, "injected")
    if fault()["delay"]:
        threading.Timer(fault()["delay"], os.kill, [victim(), signal.SIGKILL]).start()
        return write(fs, path, data, **options)
    write(fs, path, data[: len(data) // 2], **options)
    if fault()["kind"] == "full disk":
        raise OSError(errno.ENOSPC, "No space left on device")
    if fault()["kind"].startswith("kill"):
        os.kill(victim(), signal.SIGKILL)
        threading.Event().wait()
    return None


def faulty_read(fs, path, *arguments, **options):
    data = read(fs, path, *arguments, **options)
    if not strikes("read", path):
        return data
    if fault()["kind"] == "fail":
        raise OSError(errno.EIO, "injected")
    return data[: len(data) // 2]


def fatal_message(logger, record):
    """Kills in work that neither reads nor writes."""
    if logger.name.startswith("prefect_tensorflow") and strikes("log", record.getMessage()):
        os.kill(victim(), signal.SIGKILL)
        threading.Event().wait()
    handle(logger, record)


LocalFileSystem.pipe_file, LocalFileSystem.cat_file, logging.Logger.handle = faulty_write, faulty_read, fatal_message
