"""The routes of the endpoint, and the answers and metrics that they give."""

import asyncio
import contextlib
import hmac
import importlib.resources
import threading
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import prometheus_client
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse, StreamingResponse
from prometheus_client import Counter, Gauge, Histogram
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from prefect_tensorflow.errors import InvalidInputError
from prefect_tensorflow.serving.http.batching import Lanes
from prefect_tensorflow.serving.http.bodies import receive
from prefect_tensorflow.serving.http.current_model import CurrentModel
from prefect_tensorflow.serving.http.recording import Recorder
from prefect_tensorflow.serving.http.transfers import SMALL_BYTES, Transfers
from prefect_tensorflow.serving.predictor import Scored

_VALUES_PER_SLICE = 5_000
_PREFIX = "prefect_tf_"
_PAGE_POLICY = "default-src 'none'; connect-src 'self'; script-src 'unsafe-inline'; style-src 'unsafe-inline'"


def build_app(name: str, model: CurrentModel, token: str | None, recorder: Recorder | None = None) -> FastAPI:
    """The application that serves a model. With a token, every route that reveals the model requires it."""
    metrics = EndpointMetrics(model, recorder)
    lanes, transfers = Lanes(metrics.count), Transfers()

    @contextlib.asynccontextmanager
    async def following(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        for follow in (model.follow, model.follow_tables):
            threading.Thread(target=follow, args=[stop], daemon=True).start()
        if recorder:
            recorder.start()
        yield
        stop.set()
        if recorder:  # By now, no request is under way.
            await asyncio.to_thread(recorder.close)

    async def authorise(request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise HTTPException(401, "Send the header Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"})
        if not hmac.compare_digest(given.encode("latin-1"), str(token).encode()):
            raise HTTPException(401, "The token is wrong.", {"WWW-Authenticate": 'Bearer error="invalid_token"'})

    # FastAPI's own pages load their scripts from the internet, and its schema would not follow the version.
    app = FastAPI(openapi_url=None, lifespan=following)
    guard = [Depends(authorise)] if token else []

    @app.post("/predict", dependencies=guard)
    async def predict(request: Request) -> Response:
        """A prediction or an error for each row, in order."""
        started, status = time.perf_counter(), 500
        try:
            with transfers.open() as transfer:
                content = await receive(request, transfers, transfer)
                # Parsing blanks out lists that the served model does not take, and the staged one may.
                as_sent = content.copy() if recorder and recorder.shadow else content
                served = model.served
                scored = await lanes.answer(served, request, content)
            if recorder:
                recorder.add(served.version, scored, as_sent)
            scored.notes[:0] = served.notes
            status = 200
            return _response_for(served.version.number, scored, transfers)
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        except InvalidInputError as error:
            status = 400
            raise HTTPException(status, str(error)) from None
        except asyncio.CancelledError:  # Only the deadline of a shutdown does this.
            status = 503
            raise HTTPException(status, "The server is stopping. Send the request again.") from None
        finally:
            metrics.requests.labels(status).inc()
            metrics.seconds.observe(time.perf_counter() - started)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The version that is served. The status is "stale" while the current one, or a table, does not load."""
        of_model = {"status": "stale" if model.is_stale else "ok", "version": model.served.version.number}
        return of_model | (recorder.health() if recorder else {})

    @app.get("/model", dependencies=guard)
    async def card() -> dict[str, Any]:
        """What the model takes and gives, and how it scored when it was published."""
        return {"name": name, **model.served.card()}

    @app.get("/metrics", dependencies=guard)
    async def prometheus() -> Response:
        """Counts of requests, rows and unknown values, for Prometheus."""
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.get("/openapi.json", dependencies=guard, include_in_schema=False)
    async def openapi() -> dict[str, Any]:
        served = model.served
        schema = get_openapi(title=name, version=str(served.version.number), routes=app.routes)
        schema["paths"]["/predict"]["post"] |= served.predict_operation()
        if token:
            schema["components"] = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
            schema["security"] = [{"token": []}]
        return schema

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    async def page() -> HTMLResponse:
        text = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
        return HTMLResponse(text, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app


def _response_for(version: int, scored: Scored, transfers: Transfers) -> Response:
    """The answer as JSON. A large one is sent in slices, so that its text is never whole in memory."""
    table, slices = scored.table, _slices(version, scored)
    if len(table) * table.num_columns <= _VALUES_PER_SLICE and table.get_total_buffer_size() <= SMALL_BYTES:
        return Response(b"".join(slices), media_type="application/json")
    return _LargeAnswer(slices, table.get_total_buffer_size(), transfers)


class _LargeAnswer(StreamingResponse):
    """An answer that counts towards the limit on all transfers, and is given up if its caller does not read it."""

    def __init__(self, slices: Iterator[bytes], size: int, transfers: Transfers) -> None:
        super().__init__(slices, media_type="application/json")
        self._transfers, self._size = transfers, size

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # It is too late for another status. The caller sees an answer that breaks off.
        with self._transfers.open() as transfer, contextlib.suppress(HTTPException):
            with contextlib.suppress(HTTPException):  # Work that is done is not thrown away for lack of room.
                self._transfers.hold(transfer, self._size)
            await super().__call__(scope, receive, lambda message: transfer.wait_for(send(message)))


def _slices(version: int, scored: Scored) -> Iterator[bytes]:
    yield b'{"version":%d,"predictions":[' % version
    step = max(_VALUES_PER_SLICE // scored.table.num_columns, 1)
    for start in range(0, len(scored.table), step):
        rows = to_json(scored.rows(start, start + step), inf_nan_mode="null")[1:-1]
        yield b"," + rows if start else rows
    yield b'],"unknown":%s,"notes":%s}' % (to_json(scored.unknown), to_json(scored.notes))


class EndpointMetrics:
    """The endpoint's counters. No label holds a value that a caller has sent."""

    def __init__(self, model: CurrentModel, recorder: Recorder | None) -> None:
        self.registry = registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)
        self.requests = Counter(f"{_PREFIX}requests", "Requests for predictions", ["status"], registry=registry)
        self.seconds = Histogram(f"{_PREFIX}request_seconds", "The time to answer one", registry=registry)
        self._batches = Counter(f"{_PREFIX}batches", "Groups of requests that were scored together", registry=registry)
        self._rows = Counter(f"{_PREFIX}rows", "Rows that were answered", registry=registry)
        self._bad_rows = Counter(f"{_PREFIX}bad_rows", "Rows that got an error", registry=registry)
        self._unknown = Counter(
            f"{_PREFIX}unknown_values", "Rows with a value that the model never saw", ["column"], registry=registry
        )
        version = Gauge(f"{_PREFIX}model_version", "The version that is served", registry=registry)
        version.set_function(lambda: model.served.version.number)
        is_stale = Gauge(f"{_PREFIX}model_is_stale", "1 if the current version does not load", registry=registry)
        is_stale.set_function(lambda: model.problem is not None)
        tables = Gauge(f"{_PREFIX}stale_tables", "Related tables that cannot be read again", registry=registry)
        tables.set_function(lambda: len(model.served.notes))
        if recorder:
            lost = Gauge(f"{_PREFIX}log_lost_rows", "Rows that the log lacks", registry=registry)
            lost.set_function(lambda: recorder.writer.lost_rows)
            is_failing = Gauge(f"{_PREFIX}log_is_failing", "1 if the log's latest write failed", registry=registry)
            is_failing.set_function(lambda: recorder.writer.problem is not None)

    def count(self, batch: list[Scored]) -> None:
        """Counts the requests that were scored together."""
        self._batches.inc()
        for scored in batch:
            self._rows.inc(len(scored.table))
            self._bad_rows.inc(len(scored.table) - scored.table["error"].null_count)
            for column, rows in scored.unknown.items():
                self._unknown.labels(column).inc(rows)
