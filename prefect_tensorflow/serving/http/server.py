"""Runs the endpoint on uvicorn."""

import functools
import logging
import resource
import socket
import sys

import uvicorn
from fastapi import FastAPI

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.serving.http.app import build_app
from prefect_tensorflow.serving.http.connections import Connection
from prefect_tensorflow.serving.http.current_model import CurrentModel
from prefect_tensorflow.storage.workspace import Workspace

MAX_CONNECTIONS = 2000
SHUTDOWN_SECONDS = 15
"""How long the requests that are under way may go on after SIGTERM or Ctrl-C."""
_SWITCH_SECONDS = 0.0002

log = logging.getLogger(__name__)


def serve(name: str, workspace: Workspace, host: str, port: int, token: str | None) -> None:
    """Serves the workspace's current model until the process is interrupted. Port 0 takes a free one."""
    app = build_app(name, CurrentModel(workspace), token)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InvalidSpecError(f"Port {port} of {host} cannot be opened: {error}. Set --host or --port.") from None
    # Accepted sockets inherit it. Without it, an answer's body would wait 40 ms for the client to confirm its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A light request gives up the interpreter's lock hundreds of times, and by default would wait 5 ms for it each time
    # while a heavy one is scored.
    sys.setswitchinterval(_SWITCH_SECONDS)
    server = server_for(app, _connections_allowed())
    address, port = listener.getsockname()[:2]
    log.info("Listening on http://%s:%d, with a page at /docs.", f"[{address}]" if ":" in address else address, port)
    server.run([listener])


def server_for(app: FastAPI, max_connections: int = MAX_CONNECTIONS) -> uvicorn.Server:
    """A server with the endpoint's limits and deadlines."""
    config = uvicorn.Config(
        app,
        http=functools.partial(Connection, max_connections),  # type: ignore[arg-type]
        ws="none",
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def _connections_allowed() -> int:
    """Raises the limit on open files, which is often 1,024, and returns how many connections fit well within it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # A burst of connections is accepted before the idle ones are closed, and loading a model opens files too.
    wanted = 4 * MAX_CONNECTIONS
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return MAX_CONNECTIONS
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return min(MAX_CONNECTIONS, allowed // 2)
