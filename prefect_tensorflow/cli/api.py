"""`prefect-tf api`: serves the current model over HTTP."""

import argparse
import ipaddress
import os
import socket

from prefect_tensorflow.cli import startup
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.execution.importing import deferred_imports, quick_imports, quiet_tensorflow
from prefect_tensorflow.registry import versions
from prefect_tensorflow.tasks.session import query_secrets


def api(arguments: argparse.Namespace) -> Outcome:
    token = (arguments.token or os.environ.get("PREFECT_TF_API_TOKEN", "")).strip() or None
    address = _address_of(arguments.host)
    if not (token or arguments.allow_anonymous or ipaddress.ip_address(address).is_loopback):
        raise InvalidSpecError(
            f"--host {address} opens the model to other machines, and no token is set. Set PREFECT_TF_API_TOKEN, "
            "or pass --allow-anonymous if anyone who reaches this machine may use the model."
        )
    run = startup.open_run(arguments)
    if arguments.shadow and not run.spec.monitor.log:
        raise InvalidSpecError(
            "--shadow puts the staged model's answers only into the log, and monitor.log is off. "
            "Set it to true in the spec, or pass --set monitor.log=true."
        )
    versions.kept(run.workspace)  # So that a missing model is told before the slow imports.
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    with quick_imports(), deferred_imports(), quiet_tensorflow():
        from prefect_tensorflow.serving.http.server import serve

    serve(run.spec, run.workspace, query_secrets, arguments.shadow, address, arguments.port, token)
    return {}, ""


def _address_of(host: str) -> str:
    """The IP address that a host's name stands for. An empty name stands for all of this machine's."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return str(socket.getaddrinfo(host or None, 0, family, flags=socket.AI_PASSIVE)[0][4][0])
    except (OSError, UnicodeError) as error:
        raise InvalidSpecError(f"--host {quoted(host)} is no address: {error}.") from None
