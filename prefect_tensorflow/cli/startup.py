"""What commands do first: load Prefect and check its server, or open the spec's storage."""

import argparse
import importlib
import logging
import os
from collections.abc import Callable

from prefect_tensorflow.cli import console, temporary_server
from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.tasks.session import new_run


def open_run(arguments: argparse.Namespace) -> Run:
    """Returns a run of the spec that the command line names, and shows its messages."""
    console.show_messages()
    return new_run(Spec.load(arguments.spec, arguments.set))


def start_prefect(meanwhile: Callable[[], None] | None = None) -> None:
    """Imports Prefect and checks its server. Its logs reach the terminal only if the user has set a level.

    If a temporary server has to come up, `meanwhile` is called as soon as that has been started.
    """
    is_quiet = "PREFECT_LOGGING_LEVEL" not in os.environ
    if is_quiet:
        os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    is_temporary = not os.environ.get("PREFECT_API_URL") and temporary_server.start_if_needed()
    if is_quiet:
        console.show_messages()
    if is_temporary and meanwhile:
        meanwhile()
    importlib.import_module("prefect.main")  # This sets Prefect's logging up.
    if is_quiet:
        for name in ("", "prefect._internal"):
            logging.getLogger(name).handlers = [logging.NullHandler()]
    if not is_temporary:
        require_server()


def require_server() -> None:
    """Raises if `PREFECT_API_URL` names a server that does not answer."""
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    if not (url := get_current_settings().api.url):
        return
    with get_client(sync_client=True) as client:
        if client.api_healthcheck():  # It returns the error, if there is one.
            advice = "Start it, or unset PREFECT_API_URL to run without one."
            raise StepFailedError(f"The Prefect server at {url} does not answer. {advice}")
