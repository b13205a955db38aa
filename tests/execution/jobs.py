"""Functions for test_children.py to call in child processes."""

import importlib
import logging
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.execution import progress

log = logging.getLogger("prefect_tensorflow.jobs")
AT_IMPORT = os.environ.get("READ_AT_IMPORT")


def surroundings(module: str = ""):
    return {
        "pid": os.getpid(),
        "server": psutil.Process().parent().ppid(),
        "environment": dict(os.environ),
        "at_import": AT_IMPORT,
        "folder": os.getcwd(),
        "temporary": tempfile.gettempdir(),
        "random": np.random.rand(),
        "value": module and importlib.import_module(module).VALUE,
    }


def talk(text: str):
    log.warning("%s", text)
    progress.report(0.5, "halfway")
    return text


def fail(how: str):
    print("last words", flush=True)
    if how == "data":
        raise InvalidDataError("bad rows")
    if how == "bug":
        raise KeyError("column")
    if how == "exit":
        sys.exit(7)
    os.kill(os.getpid(), int(how))


def hang(file: str):
    """Starts a process of its own, and writes down both ids."""
    helper = subprocess.Popen(["sleep", "100"])
    with open(file, "w") as ids:
        print(os.getpid(), helper.pid, file=ids)
    time.sleep(100)


def libraries():
    """What the fork server had done before it forked this process."""
    context = sys.modules.get("tensorflow.python.eager.context")
    state = context and context.context_safe()
    return {
        "has_tensorflow": "tensorflow" in sys.modules,
        "has_seen_devices": bool(state) and state._physical_devices is not None,
    }


def has_imported(module: str):
    return module in sys.modules
