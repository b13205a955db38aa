"""Ends the task of a cancelled run as Cancelled.

Prefect cancels a run with a signal, and takes a signal that leaves a task for a crash. So in the package's own flows a
task returns the signal inside a state, and the flow raises it again.
"""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled

P = ParamSpec("P")
R = TypeVar("R")

SIGNALS = (TerminationSignal, KeyboardInterrupt)

_caught: ContextVar[list[BaseException] | None] = ContextVar("prefect_tensorflow_signals", default=None)
"""The signals that this flow's tasks have caught. It is None in a user's own flow, where tasks catch none."""


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """The context of a flow that calls all its tasks through `raising_signal`."""
    token = _caught.set([])
    try:
        yield
    finally:
        _caught.reset(token)


def catching_signal(function: Callable[P, R]) -> Callable[P, R]:
    """Wraps the function of a task, so that a signal ends the task as Cancelled."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> Any:
        try:
            return function(*arguments, **options)
        except SIGNALS as signal:
            if (caught := _caught.get()) is None:
                raise
            caught.append(signal)
            return Cancelled(message="The run was cancelled.")

    return call


def raising_signal(task: Callable[P, R]) -> Callable[P, R]:
    """Wraps a task, so that the signal that it has caught goes on to end the flow."""

    def call(*arguments: P.args, **options: P.kwargs) -> R:
        result = task(*arguments, **options)
        if caught := _caught.get():
            raise caught[0]
        return result

    return call


def without_false_crash(record: logging.LogRecord) -> bool:
    """A log filter for a task that is cancelled while it waits for a retry, when its function cannot catch that."""
    is_cancelled = _caught.get() is not None and isinstance(sys.exception(), SIGNALS)
    return not (is_cancelled and record.getMessage().startswith(("Crash detected", "Finished in state Crashed")))
