"""Ends a command whose work is done, even if the Prefect server has gone away meanwhile."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from prefect_tensorflow.cli.outcome import Outcome, outcome_of, show

GRACE_SECONDS = 30

log = logging.getLogger(__name__)


def call_flow(flow: Callable[[], Any], describe: Callable[[Any], Outcome], as_json: bool) -> Outcome:
    """Calls the flow and describes its result.

    Prefect's client tries for minutes to deliver a run's last state, logs and events, and nothing can interrupt it. So
    `GRACE_SECONDS` after the work has ended, the outcome is printed and the process exits.
    """
    import httpx
    from prefect.events.worker import EventsWorker
    from prefect.exceptions import CancelledRun
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import get_current_settings

    from prefect_tensorflow.tasks.ending import on_result

    if not (url := get_current_settings().api.url):
        return describe(flow())
    results: list[Any] = []

    def warn() -> None:
        log.warning("The Prefect server at %s does not answer, so it may go on showing this run as Running.", url)

    def outcome() -> Outcome:
        return outcome_of(results[0]) if isinstance(results[0], Exception) else describe(results[0])

    def give_up() -> None:
        warn()
        os._exit(show(outcome(), as_json, sys.__stdout__))

    timer = threading.Timer(GRACE_SECONDS, give_up)
    timer.daemon = True

    def start_timer(result: Any) -> None:
        if not results:
            results.append(result)
            timer.start()

    try:
        with on_result(start_timer):
            return describe(flow())
    except CancelledRun:  # The flow has turned Ctrl-C into its final state.
        raise KeyboardInterrupt from None
    except (httpx.HTTPError, OSError):
        if not results:
            raise
        warn()
        return outcome()
    finally:
        if results:  # Prefect would otherwise do this at exit, with no limit.
            APILogWorker.drain_all()
            EventsWorker.drain_all()
        timer.cancel()
