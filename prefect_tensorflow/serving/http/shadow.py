"""Scores the requests once more with the staged model, after they have been answered and into the log only."""

import gc
import logging
import threading
import time
from collections.abc import Callable

from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.serving.http import current_model
from prefect_tensorflow.serving.http.batching import Batcher
from prefect_tensorflow.serving.http.current_model import Served
from prefect_tensorflow.serving.http.served_forecaster import ServedForecaster
from prefect_tensorflow.serving.log.layout import Request
from prefect_tensorflow.serving.log.writer import Answer, BoundedQueue, LogWriter
from prefect_tensorflow.storage.workspace import Workspace

_BYTES_PER_REQUEST = 1000
_PARSED_BYTES = 1 << 20
"""So much of the waiting requests is parsed and scored together. Rows take many times the memory of their text."""
_CLOSING_SECONDS = 10

log = logging.getLogger(__name__)


class Shadow:
    """The staged model beside the served one. Whatever goes wrong here is counted, and touches no answer."""

    def __init__(
        self, workspace: Workspace, load: Callable[[Version], Served | ServedForecaster], writer: LogWriter
    ) -> None:
        self._workspace, self._load, self._writer = workspace, load, writer
        self._waiting, self._batcher = BoundedQueue[tuple[Request, bytearray]](), Batcher(lambda batch: None)
        self._closing, self._counting = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._work, name="shadow", daemon=True)
        self._failed: str | None = None
        self._retry_at = 0.0
        self.staged: Served | ServedForecaster | None = None
        self.missed_requests = 0
        """Those that came while there was a staged model, and did not get its answer."""
        self.problem: str | None = None
        """Why the staged model does not load."""
        self._follow()
        if not (self.staged or self.problem):
            log.warning("No model is staged, so there are no shadow answers until one is.")

    def start(self) -> None:
        self._thread.start()

    def add(self, request: Request, content: bytearray) -> None:
        """Queues a request that has been answered, with its body."""
        if self.staged and not self._waiting.offer((request, content), len(content) + _BYTES_PER_REQUEST):
            self._miss("the requests come faster than it scores them")

    def close(self) -> None:
        """Scores the requests that are waiting."""
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)
        if self._thread.is_alive():
            log.warning("The staged model has not answered the last requests in time, so the log lacks those answers.")

    def _work(self) -> None:
        while not self._closing.wait(current_model.POLL_SECONDS):
            self._answer_waiting()
            self._follow()
        self._answer_waiting()

    def _follow(self) -> None:
        """Loads a model that has been newly staged, and drops one that is no longer."""
        staged_id = None
        try:
            version = versions.staged(self._workspace)
            staged_id = version.staging.id if version and version.staging else None
            if self.staged and version and self.staged.version.staging == version.staging:
                self.staged.refresh_tables()
            elif self.staged:
                self.staged = None
                gc.collect()  # A loaded model is full of reference cycles.
            if version and not self.staged:
                if staged_id == self._failed and time.monotonic() < self._retry_at:
                    return
                self.staged = self._load(version)
                log.info("The staged model scores each request too, for the log.")
            self.problem = None
        except Exception as error:
            self._failed, self._retry_at = staged_id, time.monotonic() + current_model.RETRY_SECONDS
            problem = f"The staged model does not load: {error}"
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem

    def _answer_waiting(self) -> None:
        group, size = [], 0
        for request, content in self._waiting.take_all():
            group.append((request, content))
            if (size := size + len(content)) >= _PARSED_BYTES:
                self._answer(group)
                group, size = [], 0
        self._answer(group)

    def _answer(self, requests: list[tuple[Request, bytearray]]) -> None:
        if not (staged := self.staged):
            return
        parsed = []
        for request, content in requests:
            try:
                parsed.append((request, len(content), staged.parse(content).rows))
            except Exception as error:
                self._miss(f"it cannot read one ({type(error).__name__})")
        futures = [self._batcher.submit(staged, rows) for _, _, rows in parsed]
        for (request, size, _), future in zip(parsed, futures, strict=True):
            if error_in_scoring := future.exception():
                self._miss(f"it has refused one: {error_in_scoring}")
            elif len((scored := future.result()).table):
                own = request._replace(rows=len(scored.table))
                self._writer.add(Answer(staged.version, "shadow", own, scored.table, scored.parsed), size)

    def _miss(self, cause: str) -> None:
        with self._counting:
            if not self.missed_requests:
                log.warning("GET /health counts the requests that the staged model misses. For the first, %s", cause)
            self.missed_requests += 1
