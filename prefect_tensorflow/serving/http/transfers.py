"""Bounds the time and the memory that request bodies and answers may take while they travel."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Iterator
from typing import TypeVar

from fastapi import HTTPException

SILENCE_SECONDS = 10.0
"""How long the server waits for a caller that neither sends nor reads."""
TRANSFER_SECONDS = 60.0
"""How long a whole body, or a whole answer, may take."""
MAX_HELD_BYTES = 256 << 20
"""The most that all large bodies and answers may hold together."""
SMALL_BYTES = 64 << 10
"""A transfer of up to this size is never refused for lack of room. The limit on connections bounds their sum."""

T = TypeVar("T")


class Transfer:
    """One body or answer that is held in memory."""

    def __init__(self) -> None:
        self.size = 0
        self.last_progress = time.monotonic()
        self._ends = self.last_progress + TRANSFER_SECONDS
        self._waiting: asyncio.Timeout | None = None
        self._is_evicted = False

    @property
    def is_waiting(self) -> bool:
        """Whether it waits for its caller, and not for the model."""
        return self._waiting is not None and not self._waiting.expired()

    async def wait_for(self, step: Awaitable[T]) -> T:
        """Awaits a step that is up to the caller. Raises `HTTPException` at a deadline, or if it is evicted."""
        try:
            async with asyncio.timeout(min(SILENCE_SECONDS, self._ends - time.monotonic())) as self._waiting:
                result = await step
        except TimeoutError:
            raise (_no_room() if self._is_evicted else _too_slow()) from None
        finally:
            self._waiting = None
        if self._is_evicted:
            raise _no_room()
        self.last_progress = time.monotonic()
        return result

    def evict(self) -> None:
        """Ends its wait at once, so that its memory is freed."""
        assert self._waiting
        self._is_evicted = True
        self._waiting.reschedule(0)


class Transfers:
    """All transfers of a server. When they hold too much, those that have been silent longest make room."""

    def __init__(self) -> None:
        self._large: set[Transfer] = set()

    @contextlib.contextmanager
    def open(self) -> Iterator[Transfer]:
        transfer = Transfer()
        try:
            yield transfer
        finally:
            self._large.discard(transfer)

    def hold(self, transfer: Transfer, size: int) -> None:
        """Lets a transfer hold `size` bytes. Raises `HTTPException` if nothing can make room for them."""
        transfer.size = size
        if size <= SMALL_BYTES:
            return
        self._large.add(transfer)
        while sum(each.size for each in self._large) > MAX_HELD_BYTES:
            if not (waiting := [each for each in self._large if each.is_waiting]):
                raise _no_room()
            quietest = min(waiting, key=lambda each: each.last_progress)
            self._large.remove(quietest)
            quietest.evict()


def _no_room() -> HTTPException:
    problem = f"Large requests already hold the limit of {MAX_HELD_BYTES >> 20} MB. Try again, or send fewer rows."
    return HTTPException(503, problem, {"Retry-After": "1"})


def _too_slow() -> HTTPException:
    problem = f"The body paused for {SILENCE_SECONDS:g} seconds, or took more than {TRANSFER_SECONDS:g}. Send it again."
    return HTTPException(408, problem, {"Connection": "close"})
