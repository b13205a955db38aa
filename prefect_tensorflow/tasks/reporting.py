"""What a run's log and progress bar show in Prefect.

The package's log records go to the run that they belong to. Filters keep Prefect from logging bad input, rejections
and cancellations as crashes, with tracebacks.
"""

import contextlib
import logging
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.exceptions import MissingContextError
from prefect.logging import get_run_logger

from prefect_tensorflow.errors import PrefectTensorFlowError, StepFailedError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.tasks import interruptions, outbox
from prefect_tensorflow.tasks.interruptions import advise_after_crash, note_end_of_run
from prefect_tensorflow.tasks.markdown import as_text

_SECONDS_BETWEEN_UPDATES = 5
_NOISE = (
    *(repr(hook.__name__) for hook in (note_end_of_run, advise_after_crash)),  # Prefect announces each hook twice.
    "Finished in state Running()",  # It says so of a cancelled run, whose final state the runner sets afterwards.
)


@dataclass
class _ProgressArtifact:
    """The current task's progress bar in the UI, and when it was last updated by `time.monotonic`."""

    artifact: UUID | None = None
    updated: float = float("-inf")
    latest: tuple[float, str] | None = None
    sent: tuple[float, str] | None = None

    def show(self, fraction: float, text: str) -> None:
        self.updated, self.latest = time.monotonic(), (100 * fraction, as_text(text))
        outbox.post("progress", self._send)

    def _send(self) -> None:
        """Sends the latest percentage and text, so that a slow server skips those that are out of date."""
        if (latest := self.latest) is None or latest == self.sent:
            return
        if self.artifact:
            update_progress_artifact(self.artifact, *latest)
        else:
            self.artifact = create_progress_artifact(latest[0], description=latest[1])  # type: ignore[assignment]
        self.sent = latest


_bar: ContextVar[_ProgressArtifact] = ContextVar("prefect_tensorflow_progress")


class _RunLogHandler(logging.Handler):
    """Writes each record to the current Prefect run's log, and progress also to its bar."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            logger = get_run_logger()
        except MissingContextError:
            # Outside a run, a warning that no other handler shows goes to the root logger.
            is_only_handler = len(logging.getLogger("prefect_tensorflow").handlers) == 1
            if record.levelno >= logging.WARNING and is_only_handler:
                logging.getLogger().handle(record)
            return
        fraction, text, bar = progress.fraction_in(record), record.getMessage(), _bar.get(None)
        if fraction is None:
            logger.log(record.levelno, "%s", text)
        elif bar and time.monotonic() - bar.updated >= _SECONDS_BETWEEN_UPDATES:
            bar.show(fraction, text)
            logger.info("%s: %s", progress.pace(fraction), text)


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """Gives the current task a bar, which success fills. It appears with the first report, so reuse shows none."""
    bar = _ProgressArtifact()
    _bar.set(bar)
    yield
    if bar.latest:
        bar.show(1, "Done")


def _without_noise(record: logging.LogRecord) -> bool:
    """A log filter for the lines that would hide a run's outcome at the end of its log."""
    return record.levelno > logging.INFO or not any(words in record.getMessage() for words in _NOISE)


def _without_needless_traceback(record: logging.LogRecord) -> bool:
    """A log filter. The final state, which Prefect logs too, has the message of each error that it drops."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, PrefectTensorFlowError) or isinstance(error, StepFailedError)


RUN_LOG = _RunLogHandler()
progress.send_logs_to(RUN_LOG)
for _name in ("prefect.engine", "prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_without_needless_traceback)
logging.getLogger("prefect.task_runs").addFilter(interruptions.without_false_crash)
logging.getLogger("prefect.flow_runs").addFilter(_without_noise)
