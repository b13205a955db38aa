"""Runs the endpoint on uvicorn, with deadlines that keep stalled callers from locking others out."""

import asyncio
import functools
import logging
import resource
import socket
import sys
import time
from typing import Any, cast

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.serving.http import transfers
from prefect_tensorflow.serving.http.app import build_app
from prefect_tensorflow.serving.http.current_model import CurrentModel
from prefect_tensorflow.serving.http.recording import Recorder
from prefect_tensorflow.serving.related.sources import SecretsOf
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace

MAX_CONNECTIONS = 2000
SHUTDOWN_SECONDS = 15
"""How long the requests that are under way may go on after SIGTERM or Ctrl-C."""
_SWITCH_SECONDS = 0.0002

log = logging.getLogger(__name__)


def serve(
    spec: Spec, workspace: Workspace, secrets_of: SecretsOf, has_shadow: bool, host: str, port: int, token: str | None
) -> None:
    """Serves the workspace's current model until the process is interrupted. Port 0 takes a free one."""
    model = CurrentModel(workspace, spec, secrets_of)
    app = build_app(spec.name, model, token, Recorder.of(spec, workspace, model, has_shadow))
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


class Connection(H11Protocol):
    """uvicorn's HTTP/1.1 connection, with deadlines for which uvicorn has no setting.

    uvicorn waits for ever for a request's headers, and for a caller to read its answer. At `limit_concurrency` it
    refuses new callers, also if all the others are idle. Here, a silent connection gives way to a new one.
    """

    def __init__(self, max_connections: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._max_connections = max_connections
        self._timer: asyncio.TimerHandle | None = None
        self._last_activity = time.monotonic()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_timer()
        if len(self.connections) > self._max_connections:
            self._make_room()

    def data_received(self, data: bytes) -> None:
        self._last_activity = time.monotonic()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.cycle.body.clear()  # What a refused request has left unread.
        self._restart_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    @property
    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(transfers.SILENCE_SECONDS, self._close_if_stalled)

    def _close_if_stalled(self) -> None:
        # A body that stalls is left to the application, which can answer with the reason.
        if self._is_between_requests or self.flow.write_paused:
            self.transport.abort()

    def _make_room(self) -> None:
        """Closes the connection that has been silent longest, of those for which no row is being scored."""
        others = cast(set[Connection], self.connections - {self})
        if waiting := [other for other in others if other._is_between_requests or other.cycle.more_body]:
            quietest = min(waiting, key=lambda other: other._last_activity)
            quietest.transport.abort()
            self.connections.discard(quietest)
        else:
            self.limit_concurrency = 0  # uvicorn then answers this connection's request with 503.
