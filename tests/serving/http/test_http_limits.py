"""The endpoint's limits and deadlines: no caller can stall another, fill the memory, or keep the server running."""

import asyncio
import base64
import contextlib
import io
import json
import socket
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from endpoint import client_of
from fastapi import HTTPException
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import REPOSITORY, wait_for

from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.serving.http import bodies, server, transfers
from prefect_tensorflow.serving.predictor import Predictor
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.spec.reading import Reading

ROW = {"age": 41.5, "plan": "pro", "visits": 3}
MB = 1 << 20


def parser_for(fields=3):
    columns = [Column(name=name, type="text") for name in ("note", "address.city")]
    columns, card = [*columns, Column(name="photo", type="image")], SimpleNamespace(image_columns=["photo"])
    settings = InputSettings(reading=Reading(), columns=columns, namesakes=[])
    return bodies.BodyParser(SimpleNamespace(card=card, sent_columns=columns, settings=settings, schema=range(fields)))


def body_of(*rows, **options):
    return bytearray(json.dumps({"rows": rows}, **options).encode())


AWKWARD_TEXT = st.text('ab"\\[]{},: é\n', max_size=6)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | AWKWARD_TEXT,
    lambda items: st.lists(items, max_size=3) | st.dictionaries(AWKWARD_TEXT, items, max_size=3),
    max_leaves=8,
)
USED = ["note", " Note", "address", "address.city"]


@given(st.lists(st.dictionaries(st.sampled_from(USED) | AWKWARD_TEXT, JSON_VALUES)), st.booleans())
def test_the_used_columns_arrive_unchanged_and_no_others(rows, is_indented):
    content = body_of(*rows, indent=1 if is_indented else None, ensure_ascii=is_indented)
    assert parser_for()(content).rows == [{name: row[name] for name in row if name in USED} for row in rows]


@pytest.mark.parametrize("item", [b"{}", b"[]", b'""'])
@pytest.mark.parametrize("end", [b"0]}]}", b""])
def test_unused_values_are_never_built_also_in_a_body_that_is_cut_off(item, end):
    content = bytearray(b'{"rows": [{"note": "a", "unused": [' + (item + b",") * 1_000_000 + end)
    tracemalloc.start()
    try:
        with contextlib.nullcontext() if end else pytest.raises(HTTPException, match="is not JSON"):
            assert parser_for()(content).rows == [{"note": "a"}]
        assert tracemalloc.get_traced_memory()[1] < 8 * len(content)
    finally:
        tracemalloc.stop()


def picture(side):
    Image.new("1", (side, side)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("rows_of", "limit", "message"),
    [
        (lambda size: [{"note": "a" * size}], MB, 'column "note" is larger than the limit of 1 MB'),
        (lambda size: [{"NOTE": "é" * size}], MB // 2, "larger than the limit of 1 MB"),
        (lambda size: [{"address": {"city": "a" * size}}], MB - 12, "larger than the limit of 1 MB"),
        (lambda items: [{"note": [0] * items}] * 8, 250_000, "2,000,000 items"),
        (lambda columns: [{}, dict.fromkeys(range(columns)), {}], 20_000, "20,000 columns"),
        (lambda rows: [{}] * rows, 10_000, "10,001 rows"),
        (lambda count: [{"photo": picture(4000)}] * count, 4, "64,000,000 pixels"),
    ],
)
def test_a_body_passes_at_each_limit_and_is_refused_past_it(rows_of, limit, message):
    assert parser_for()(body_of(*rows_of(limit))).rows
    with pytest.raises(HTTPException, match=f"413: .*{message}"):
        parser_for()(body_of(*rows_of(limit + 1)))


def test_an_image_and_an_unused_text_may_be_larger_than_other_values():
    assert parser_for()(body_of({"photo": "a" * 2 * MB, "unused": "a" * 2 * MB})).rows[0].keys() == {"photo"}


def test_only_real_images_count_as_the_images_of_a_body():
    body = parser_for()(body_of({"photo": picture(10)}, {"photo": picture(10)}, {"photo": "no image"}))
    assert body.pixels == 200
    assert body.image_bytes == 2 * len(picture(10))


def test_a_model_with_very_many_classes_takes_fewer_rows():
    with pytest.raises(HTTPException, match="1,001 rows exceed the limit of 1,000"):
        parser_for(fields=10_000)(body_of(*[{}] * 1001))


def test_the_quietest_upload_makes_room_and_a_small_one_needs_none():
    async def scenario():
        held, half = transfers.Transfers(), transfers.MAX_HELD_BYTES // 2
        with held.open() as first, held.open() as second, held.open() as third, held.open() as fourth:
            waits = [asyncio.create_task(each.wait_for(asyncio.Event().wait())) for each in (first, second)]
            await asyncio.sleep(0)
            for each in (first, second, third):
                held.hold(each, half)
            with pytest.raises(HTTPException, match="503"):
                await waits[0]
            assert not waits[1].done()
            waits[1].cancel()
            await asyncio.wait(waits)
            held.hold(fourth, transfers.SMALL_BYTES)
            with pytest.raises(HTTPException, match="503"):  # What waits for the model is not evicted.
                held.hold(fourth, transfers.SMALL_BYTES + 1)

    asyncio.run(scenario())


@contextlib.contextmanager
def connected(client, sent=b""):
    with socket.socket() as connection:
        connection.settimeout(30)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", client.base_url.port))
        connection.sendall(sent)
        yield connection


def head(length):
    return b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % length


def received_until_closed(connection):
    received = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while data := connection.recv(MB):
            received += data
    return bytes(received)


@contextlib.contextmanager
def held_up(client, rows, monkeypatch):
    """Sends a request, on which the model stays until the block ends. Yields the future of its response."""
    began, may_end, score = threading.Event(), threading.Event(), Predictor.together

    def slowly(predictor, requests):
        if requests == [rows]:
            began.set()
            may_end.wait(100)
        return score(predictor, requests)

    monkeypatch.setattr(Predictor, "together", slowly)
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(client.post, "/predict", json={"rows": rows})
        try:
            assert began.wait(30)
            yield response
        finally:
            may_end.set()


def requests_with(status, client):
    return f'requests_total{{status="{status}"}}' in client.get("/metrics").text


@pytest.mark.slow
def test_a_caller_who_goes_silent_is_cut_off_at_every_stage(stored, monkeypatch):
    monkeypatch.setattr(transfers, "SILENCE_SECONDS", 0.5)
    health = b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n"
    stages = {
        b"": b"",
        b"POST /predict HTTP/1.1\r\nHo": b"",
        head(100) + b'{"rows"': b"HTTP/1.1 408",
        head(100 * MB) + b"{": b"HTTP/1.1 413",
        health + b"GET /hea": b"HTTP/1.1 200",
    }
    with client_of(stored) as client, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connected(client, sent)) for sent in stages]
        assert [received_until_closed(each)[:12] for each in connections] == list(stages.values())


@pytest.mark.slow
def test_a_body_that_drips_is_cut_off_at_the_deadline_of_the_whole(stored, monkeypatch):
    monkeypatch.setattr(transfers, "TRANSFER_SECONDS", 0.5)
    with client_of(stored) as client, connected(client, head(MB)) as connection:

        def drip():
            with contextlib.suppress(OSError):
                connection.sendall(b" ")
            return requests_with(408, client)

        wait_for(drip, 30)


@pytest.mark.slow
def test_a_caller_who_does_not_read_its_answer_is_cut_off(stored, monkeypatch):
    monkeypatch.setattr(transfers, "SILENCE_SECONDS", 1)
    # Long notes make an answer that is larger than the system's buffers.
    monkeypatch.setattr("prefect_tensorflow.serving.unknown_values.Unusual.notes", lambda *_, **__: ["a" * 32 * MB])
    closed = []
    monkeypatch.setattr(server.Connection, "_close_if_stalled", watching(server.Connection._close_if_stalled, closed))
    content = body_of(ROW)
    with client_of(stored) as client, connected(client, head(len(content)) + content) as connection:
        wait_for(lambda: any(closed), 30)
        assert 0 < len(received_until_closed(connection)) < 32 * MB


def watching(close_if_stalled, closed):
    def watched(connection):
        close_if_stalled(connection)
        closed.append(connection.transport.is_closing())

    return watched


@pytest.mark.slow
def test_a_caller_who_hangs_up_is_no_fault_of_the_server(stored):
    with client_of(stored) as client:
        with connected(client, head(100) + b"{"):
            pass
        wait_for(lambda: requests_with(400, client))
        assert not requests_with(500, client)


@pytest.mark.slow
@pytest.mark.parametrize("sent", [b"", head(100) + b"{"], ids=["idle", "stalled"])
def test_at_the_limit_of_connections_a_silent_one_gives_way(stored, monkeypatch, sent):
    monkeypatch.setattr(transfers, "SILENCE_SECONDS", 100)
    with client_of(stored, max_connections=8) as client, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connected(client, sent)) for _ in range(30)]
        assert received_until_closed(connections[0]) == b""
        assert client.get("/health").status_code == 200
        assert client.post("/predict", json={"rows": [ROW]}).status_code == 200


@pytest.mark.slow
def test_a_caller_who_waits_for_the_model_does_not_give_way(stored, monkeypatch):
    with client_of(stored, max_connections=1) as client, held_up(client, [ROW], monkeypatch) as waiting:
        assert client.get("/health").status_code == 503
    assert waiting.result().status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize("heavy", [[ROW] * 300, [ROW | {"plan": "a" * 100_000}]], ids=["many rows", "many bytes"])
def test_a_light_request_does_not_wait_for_a_heavy_one(stored, monkeypatch, heavy):
    with client_of(stored) as client, held_up(client, heavy, monkeypatch) as waiting:
        assert client.post("/predict", json={"rows": [ROW]}, timeout=30).status_code == 200
        assert not waiting.done()
    assert len(waiting.result().json()["predictions"]) == len(heavy)


@pytest.mark.slow
@pytest.mark.long
def test_the_command_answers_under_load_within_2_gb_and_stops_on_sigterm():
    command = [sys.executable, REPOSITORY / "benchmarks" / "endpoint_load.py", "--json"]
    figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=900).stdout)
    statuses = {name: status for name, (status, *_) in figures["limits"].items()}
    assert statuses == {name: 413 if "refused" in name else 200 for name in statuses}
    for caller in figures["callers"].values():
        assert caller["failed"] == 0
        # Not the longest wait, which on a busy machine measures the other processes.
        assert caller["median"] < 1
    assert figures["peak_mb"] < 2000
    assert figures["seconds_to_stop"] < 30
    assert figures["log"].startswith("Serving version 1.\nListening on ")
    assert "Traceback" not in figures["log"]
