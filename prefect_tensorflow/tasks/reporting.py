"""Passes the package's log records on to the Prefect run that they belong to."""

import logging
import time
from contextvars import ContextVar
from dataclasses import dataclass
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.exceptions import MissingContextError
from prefect.logging import get_run_logger

from prefect_tensorflow.execution import progress
from prefect_tensorflow.tasks.artifacts import as_text, optional

_SECONDS_BETWEEN_UPDATES = 5


@dataclass
class _Bar:
    artifact: UUID | None = None
    updated: float = float("-inf")


_bar: ContextVar[_Bar] = ContextVar("prefect_tensorflow_progress")


class _ToRun(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            logger = get_run_logger()
        except MissingContextError:
            if record.levelno >= logging.WARNING and len(logging.getLogger("prefect_tensorflow").handlers) == 1:
                logging.getLogger().handle(record)
            return
        fraction = progress.fraction_in(record)
        if fraction is None or _show_progress(fraction, record.getMessage()):
            logger.log(record.levelno, "%s", record.getMessage())


def start_progress() -> None:
    """The bar appears with the first report, so a step that is reused has none."""
    _bar.set(_Bar())


def finish_progress() -> None:
    if _bar.get().artifact:
        _bar.get().updated = float("-inf")
        _show_progress(1, "Done")


def _show_progress(fraction: float, text: str) -> bool:
    bar = _bar.get(None)
    if bar is None or time.monotonic() - bar.updated < _SECONDS_BETWEEN_UPDATES:
        return False
    bar.updated = time.monotonic()
    with optional("progress"):
        if bar.artifact:
            update_progress_artifact(bar.artifact, 100 * fraction, as_text(text))
        else:
            bar.artifact = create_progress_artifact(100 * fraction, description=as_text(text))  # type: ignore[assignment]
    return True


def _install() -> None:
    log = logging.getLogger("prefect_tensorflow")
    log.addHandler(_ToRun())
    log.setLevel(logging.DEBUG)
    log.propagate = False  # The run's logger prints it.


_install()
