"""Writes a request's predictions as JSON. A large answer is sent in slices, so that it is never whole in memory."""

import contextlib
from collections.abc import Iterator

from fastapi import HTTPException, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from prefect_tensorflow.serving.http.batching import Answer
from prefect_tensorflow.serving.http.transfers import SMALL_BYTES, Transfers

_VALUES_PER_SLICE = 5_000


def response_for(answer: Answer, transfers: Transfers) -> Response:
    table = answer.scored.table
    if len(table) * table.num_columns <= _VALUES_PER_SLICE and table.get_total_buffer_size() <= SMALL_BYTES:
        return Response(b"".join(_slices(answer)), media_type="application/json")
    return _LargeAnswer(answer, transfers)


class _LargeAnswer(StreamingResponse):
    """An answer that counts towards the limit on all transfers, and is given up if its caller does not read it."""

    def __init__(self, answer: Answer, transfers: Transfers) -> None:
        super().__init__(_slices(answer), media_type="application/json")
        self._transfers, self._size = transfers, answer.scored.table.get_total_buffer_size()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # It is too late for another status. The caller sees an answer that breaks off.
        with self._transfers.open() as transfer, contextlib.suppress(HTTPException):
            with contextlib.suppress(HTTPException):  # Work that is done is not thrown away for lack of room.
                self._transfers.hold(transfer, self._size)
            await super().__call__(scope, receive, lambda message: transfer.wait_for(send(message)))


def _slices(answer: Answer) -> Iterator[bytes]:
    scored = answer.scored
    yield b'{"version":%d,"predictions":[' % answer.version
    step = max(_VALUES_PER_SLICE // scored.table.num_columns, 1)
    for start in range(0, len(scored.table), step):
        rows = to_json(scored.table[start : start + step].to_pylist(), inf_nan_mode="null")[1:-1]
        yield b"," + rows if start else rows
    yield b'],"unknown":%s,"notes":%s}' % (to_json(scored.unknown), to_json(scored.notes))
