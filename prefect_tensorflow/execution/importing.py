"""Makes large imports quicker and quieter."""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator

_OPTIONAL = {"keras", "matplotlib", "pandas", "scipy", "sklearn"}
_STDERR = 2


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """Pauses the garbage collector, and afterwards exempts all objects so far from collection."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Discards the process's standard error while TensorFlow is imported, and turns its later log lines off.

    It prints some lines as it loads, whatever `TF_CPP_MIN_LOG_LEVEL` says. Real faults still raise.
    """
    # At the usual levels 1 and 2, a machine without a GPU still gets an error from CUDA. Level 0 asks for every line.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    original = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


def import_alone(library: str) -> None:
    """Imports TensorFlow or Keras without the libraries that they load wherever those are installed.

    They can do without them, and take two seconds less. The others can still be imported afterwards.
    """
    hidden = _OPTIONAL - {library} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(library)
    finally:
        for name in hidden:
            del sys.modules[name]
