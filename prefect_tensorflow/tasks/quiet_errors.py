"""Keeps Prefect from logging bad input, rejections and cancellations as crashes, with tracebacks."""

import logging

from prefect_tensorflow.errors import PrefectTensorFlowError, StepFailedError
from prefect_tensorflow.tasks import cancellation


def install() -> None:
    for name in ("prefect.engine", "prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_needless_traceback)
    logging.getLogger("prefect.task_runs").addFilter(cancellation.without_false_crash)


def _without_needless_traceback(record: logging.LogRecord) -> bool:
    """A log filter. The final state, which Prefect logs too, has the message of each error that it drops."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, PrefectTensorFlowError) or isinstance(error, StepFailedError)
