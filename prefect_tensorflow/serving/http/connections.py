"""Closes the connections of callers that do not go on, so that they cannot keep others out."""

import asyncio
import time
from typing import Any, cast

from uvicorn.protocols.http.h11_impl import H11Protocol

from prefect_tensorflow.serving.http import transfers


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
