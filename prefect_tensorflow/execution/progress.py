"""Progress travels as a log record, so it reaches the terminal and the Prefect UI by the same way as messages."""

import logging

log = logging.getLogger(__name__)


def report(fraction: float, text: str) -> None:
    log.info("%s", text, extra={"progress": min(fraction, 1.0)})


def fraction_in(record: logging.LogRecord) -> float | None:
    return getattr(record, "progress", None)
