"""Makes large imports quicker and quieter."""

import contextlib
import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_STDERR = 2
_SELDOM_USED = {"scipy.signal": [], "scipy.stats": [], "sklearn.model_selection": ["StratifiedKFold"]}
"""Slow modules that Keras and XGBoost import but a run seldom needs, each with the names that they take from it."""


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
def uninterrupted() -> Iterator[None]:
    """Puts a first Ctrl-C off until the end. In an import, Python may swallow it and never release its import lock."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def note(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        if signal.signal(signal.SIGINT, signal.default_int_handler) is not note:
            raise KeyboardInterrupt


@contextlib.contextmanager
def deferred_imports() -> Iterator[None]:
    """Inside, importing one of a few slow modules gives a stand-in, which imports the module when it is first used."""
    stand_ins = [_StandIn(name) for name in _SELDOM_USED if name not in sys.modules]
    sys.modules.update({stand_in.__name__: stand_in for stand_in in stand_ins})
    try:
        yield
    finally:
        for stand_in in stand_ins:
            stand_in._withdraw()


class _StandIn(ModuleType):
    """A module that is not imported yet. One from `LazyLoader` would not stay so, as `inspect` touches all modules."""

    def __getattr__(self, name: str) -> Any:
        if name in _SELDOM_USED[self.__name__]:
            return lambda *arguments, **options: self._real(name)(*arguments, **options)
        if name == "__file__" or (name == "__path__" and _SELDOM_USED[self.__name__]):
            raise AttributeError(name)  # `inspect.getmodule` asks for the one, and `from ... import` for the other.
        return self._real(name)

    def _real(self, name: str) -> Any:
        self._withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def _withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextlib.contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Discards the process's standard error while TensorFlow is imported, and turns its later log lines off.

    TensorFlow prints some lines as it loads, whatever `TF_CPP_MIN_LOG_LEVEL` says. Real faults still raise.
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
