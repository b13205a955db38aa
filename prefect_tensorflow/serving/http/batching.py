"""Decides when requests are scored.

Requests that are waiting are scored together, so many callers cost little more than one. Light and heavy requests have
a thread each, so a light one never waits for a heavy one.
"""

import asyncio
import queue
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from fastapi import HTTPException, Request

from prefect_tensorflow.serving.fast_path import MOST_ROWS
from prefect_tensorflow.serving.http.current_model import Served
from prefect_tensorflow.serving.http.served_forecaster import ServedForecaster
from prefect_tensorflow.serving.http.transfers import SMALL_BYTES
from prefect_tensorflow.serving.predictor import Scored

_LIGHT_ROWS = 256
# One photo from a phone is an ordinary request for a model of images.
_LIGHT_BYTES_WITH_IMAGES = 4 << 20
_LIGHT_PIXELS = 16_000_000

OnBatch = Callable[[list[Scored]], None]
"""A function that is told of each group of requests that was scored together."""


@dataclass
class _Request:
    served: Served | ServedForecaster
    rows: list[Any]
    answer: Future[Scored] = field(default_factory=Future)


class Batcher:
    """One thread that scores all that has arrived while it was busy. A lone request waits for nothing."""

    def __init__(self, on_batch: OnBatch) -> None:
        self._on_batch = on_batch
        self._waiting: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="scoring", daemon=True).start()

    def submit(self, served: Served | ServedForecaster, rows: list[Any]) -> Future[Scored]:
        self._waiting.put(request := _Request(served, rows))
        return request.answer

    def _work(self) -> None:
        while True:
            self._answer(self._next_requests())

    def _next_requests(self) -> list[_Request]:
        """Waits for a request, and returns it with those that have come meanwhile."""
        requests = [self._waiting.get()]
        while not self._waiting.empty() and sum(len(request.rows) for request in requests) < MOST_ROWS:
            requests.append(self._waiting.get())
        return [request for request in requests if request.answer.set_running_or_notify_cancel()]

    def _answer(self, requests: list[_Request]) -> None:
        groups = defaultdict(list)
        for request in requests:
            may_share = request.served.may_share(request.rows)
            groups[request.served.version.number, None if may_share else id(request)].append(request)
        for group in groups.values():
            self._score(group)

    def _score(self, group: list[_Request]) -> None:
        try:
            parts = group[0].served.answer([request.rows for request in group])
        except Exception as error:
            if len(group) == 1:
                group[0].answer.set_exception(error)
                return
            for request in group:  # The fault of one request must not fail another.
                self._score([request])
            return
        self._on_batch(parts)
        for request, part in zip(group, parts, strict=True):
            request.answer.set_result(part)


class Lanes:
    """Light requests are scored together as they come. Heavy ones are parsed and scored one at a time."""

    def __init__(self, on_batch: OnBatch) -> None:
        self._light, self._heavy = Batcher(on_batch), Batcher(on_batch)
        self._heavy_turn, self._parsing_turn = asyncio.Lock(), asyncio.Lock()

    async def answer(self, served: Served | ServedForecaster, request: Request, content: bytearray) -> Scored:
        """The answer to a request with this body. Raises `HTTPException` or `InvalidInputError` for a bad one."""
        if (rows := await self._rows_if_light(served, content)) is not None:
            return await asyncio.wrap_future(self._light.submit(served, rows))
        async with self._heavy_turn:
            if await request.is_disconnected():
                raise HTTPException(400, "The connection was closed before the answer.")
            try:
                return await self._heavy_answer(served, content)
            finally:
                await asyncio.to_thread(_release_unused_memory)

    async def _rows_if_light(self, served: Served | ServedForecaster, content: bytearray) -> list[Any] | None:
        """The rows of a light request. A heavy one waits as text, since rows take many times the memory."""
        if len(content) <= SMALL_BYTES:
            body = served.parse(content)
        elif len(content) <= _LIGHT_BYTES_WITH_IMAGES and served.version.card.image_columns:
            async with self._parsing_turn:
                body = await asyncio.to_thread(served.parse, content)
        else:
            return None
        is_small = len(content) - body.image_bytes <= SMALL_BYTES and body.pixels <= _LIGHT_PIXELS
        return body.rows if is_small and len(body.rows) <= _LIGHT_ROWS else None

    async def _heavy_answer(self, served: Served | ServedForecaster, content: bytearray) -> Scored:
        # A method of its own, so that the rows are freed before the memory is given back.
        body = await asyncio.to_thread(served.parse, content)
        return await asyncio.wrap_future(self._heavy.submit(served, body.rows))


def _release_unused_memory() -> None:
    """Gives freed memory back to the system. Each allocator would keep its own peak, and those would add up."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # This is malloc, which TensorFlow and NumPy use too.
