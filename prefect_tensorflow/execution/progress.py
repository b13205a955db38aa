"""Progress travels as a log record, so it reaches the terminal and the Prefect UI by the same way as messages."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass

log = logging.getLogger(__name__)
_Scale = Callable[[float], float]
"""Turns a fraction of the current part into one of the whole step."""
_scale: ContextVar[_Scale] = ContextVar("prefect_tensorflow_progress_scale", default=float)
_title: ContextVar[str] = ContextVar("prefect_tensorflow_progress_title", default="")
_clock: ContextVar["_Clock | None"] = ContextVar("prefect_tensorflow_step_clock", default=None)
_LEAST_FRACTION_FOR_ESTIMATE = 0.05


@dataclass
class _Clock:
    """When the running step began, and the time and the fraction of its first report."""

    start: float
    first: tuple[float, float] | None = None


def send_logs_to(handler: logging.Handler) -> None:
    """Gives the handler all of the package's log records, which then no longer reach the root logger."""
    package = logging.getLogger("prefect_tensorflow")
    package.addHandler(handler)
    package.setLevel(logging.DEBUG)
    package.propagate = False


@contextlib.contextmanager
def running(step: str, reason: str | None = None) -> Iterator[None]:
    """Announces the step and, if it succeeds, its end. Progress inside is timed from here."""
    log.info("%s: running%s", step, f" ({reason})" if reason else "")
    start = time.monotonic()
    token = _clock.set(_Clock(start))
    try:
        yield
    finally:
        _clock.reset(token)
    log.info("%s: done in %s", step, duration(time.monotonic() - start))


def report(fraction: float, text: str) -> None:
    """Tells how far the current step is, as a fraction from 0 to 1 and in words."""
    log.info("%s%s", _title.get(), text, extra={"progress": _scale.get()(min(fraction, 1.0))})


def part(start: float, end: float, title: str = "") -> AbstractContextManager[None]:
    """A context for the part of the work between two fractions.

    Inside it, fractions are of that part, and the text of each report starts with the title.
    """
    return _scaled(lambda fraction: start + (end - start) * fraction, title)


def side_by_side(count: int) -> list[AbstractContextManager[None]]:
    """Contexts for equal parts of the work that are done at the same time, each in a thread of its own."""
    fractions = [0.0] * count

    def mean_with(index: int, fraction: float) -> float:
        fractions[index] = fraction
        return sum(fractions) / count

    return [_scaled(functools.partial(mean_with, index), "") for index in range(count)]


@contextlib.contextmanager
def _scaled(scale: _Scale, title: str) -> Iterator[None]:
    of_whole = _scale.get()
    outer_scale = _scale.set(lambda fraction: of_whole(scale(fraction)))
    outer_title = _title.set(f"{_title.get()}{title}, " if title else _title.get())
    try:
        yield
    finally:
        _scale.reset(outer_scale)
        _title.reset(outer_title)


def fraction_in(record: logging.LogRecord) -> float | None:
    """The fraction that a progress report carries, or None for an ordinary message."""
    return getattr(record, "progress", None)


def pace(fraction: float) -> str:
    """Says how far the running step is, for how long it has run, and how long the rest would take at the same speed."""
    if (clock := _clock.get()) is None:
        return f"{fraction:.0%}"
    now = time.monotonic()
    text = f"{fraction:.0%} after {duration(now - clock.start)}"
    # From the first report on, since a step takes time to start and may resume in the middle.
    if clock.first is None:
        clock.first = (now, fraction)
    since, done_then = clock.first
    if done_then + _LEAST_FRACTION_FOR_ESTIMATE <= fraction < 1:
        text += f", about {duration((now - since) * (1 - fraction) / (fraction - done_then))} left"
    return text


def duration(seconds: float) -> str:
    """A length of time in its two largest units."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{max(rest, 1)} s"
