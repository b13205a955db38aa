"""Keeps Prefect from logging bad input, rejections and cancellations as crashes, with tracebacks."""

import logging

from prefect_tensorflow.errors import PrefectTensorFlowError, StepFailedError
from prefect_tensorflow.tasks import cancellation
from prefect_tensorflow.tasks.crash_detection import advise_after_crash, note_end_of_run

_NOISE = (
    *(repr(hook.__name__) for hook in (note_end_of_run, advise_after_crash)),  # Prefect announces each hook twice.
    "Finished in state Running()",  # It says so of a cancelled run, whose final state the runner sets afterwards.
)


def install() -> None:
    for name in ("prefect.engine", "prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_needless_traceback)
    logging.getLogger("prefect.task_runs").addFilter(cancellation.without_false_crash)
    logging.getLogger("prefect.flow_runs").addFilter(_without_noise)


def _without_noise(record: logging.LogRecord) -> bool:
    """A log filter for the lines that would hide a run's outcome at the end of its log."""
    return record.levelno > logging.INFO or not any(words in record.getMessage() for words in _NOISE)


def _without_needless_traceback(record: logging.LogRecord) -> bool:
    """A log filter. The final state, which Prefect logs too, has the message of each error that it drops."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, PrefectTensorFlowError) or isinstance(error, StepFailedError)
