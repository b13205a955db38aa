"""The HTTP endpoint, on the root of the first release."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from endpoint import client_of
from fastapi import HTTPException, Request
from servers import program, running
from support import COMMAND, wait_for

from prefect_tensorflow.serving import versions
from prefect_tensorflow.serving.http import bodies, current_model
from prefect_tensorflow.serving.http.batching import Batcher
from prefect_tensorflow.serving.http.metrics import Metrics
from prefect_tensorflow.serving.http.server import exposure_warning
from prefect_tensorflow.serving.predictor import Predictor
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow

ROW = {"age": 41.5, "plan": "pro", "visits": 3}


def test_bad_bodies_are_refused_and_a_token_guards_all_but_health(stored):
    deep = {"rows": [ROW | {"x": (nested := [])}]}
    for _ in range(20):
        nested.append(nested := [])
    refused = [
        (400, "is not JSON", {"content": b"{rows"}),
        (400, "one key twice", {"content": b'{"rows": [{"age": 1, "age": 2}]}'}),
        (400, "must hold a list of rows", {"json": [ROW]}),
        (400, 'lacks "plan"', {"json": {"rows": [{"age": 1, "visits": 1}]}}),
        (400, "nested deeper", {"json": deep}),
        (400, "nested deeper", {"content": b"[" * 100_000}),
        (413, "10,001 rows", {"json": {"rows": [{}] * 10_001}}),
        (413, "16 MB", {"content": b" " * (bodies.MAX_BYTES + 1)}),
        (413, "16 MB", {"content": iter([b" " * (1 << 20)] * 17)}),
    ]
    with client_of(stored, token="sesame") as client:
        closed = [client.get(route).status_code for route in ("/model", "/metrics", "/openapi.json", "/health")]
        wrong = client.post("/predict", json={"rows": [ROW]}, headers={"Authorization": "Bearer sesam"})
        assert [*closed, wrong.status_code] == [401, 401, 401, 200, 401]
        client.headers["Authorization"] = "Bearer sesame"
        for status, message, body in refused:
            response = client.post("/predict", **body)
            assert (response.status_code, message in response.json()["detail"]) == (status, True), response.text
        assert client.post("/predict", json={"rows": []}).json() == {
            "version": 2,
            "predictions": [],
            "unknown": {},
            "notes": [],
        }
        client.post("/predict", json={"rows": [ROW | {"plan": "gold"}, ROW | {"age": "old"}]})
        assert client.get("/model").json()["columns"] == {"age": "number", "plan": "category", "visits": "number"}
        counts = ['requests_total{status="413"} 3', 'unknown_values_total{column="plan"} 1', "bad_rows_total 1"]
        assert all(f"prefect_tf_{count}" in client.get("/metrics").text for count in counts)
    warned = [exposure_warning(*case) for case in [("0.0.0.0", None), ("0.0.0.0", "sesame"), ("::1", None)]]
    assert list(map(bool, warned)) == [True, False, False]


def test_a_caller_who_hangs_up_is_no_fault_of_the_server():
    async def hang_up():
        return {"type": "http.disconnect"}

    with pytest.raises(HTTPException, match="400: The connection was closed"):
        asyncio.run(bodies.rows_of(Request({"type": "http", "headers": []}, hang_up)))


def test_waiting_requests_are_scored_together_and_none_changes_anothers_answer(stored, monkeypatch):
    model = current_model.CurrentModel(Workspace.of(stored))
    batcher, busy, calls, score = Batcher(model, Metrics(model)), threading.Event(), [], Predictor.together
    requests = [[ROW | {"age": 20.5 + n}, ROW] for n in range(5)]
    requests += [[ROW | {"age": age}] for age in ("1.234,5", "1.234", [1, 2], [3, 4], [[1]])] + [[{"age": 1}], []]

    def outcome(answer):
        return str(answer.exception() or "") or answer.result().predictions

    alone = [outcome(batcher.submit(rows)) for rows in requests]

    def held_up(predictor, requests):
        calls.append(sum(map(len, requests)))
        busy.wait(30)
        return score(predictor, requests)

    monkeypatch.setattr(Predictor, "together", held_up)
    batcher.submit([ROW])
    wait_for(lambda: calls)
    answers = list(map(batcher.submit, requests))
    busy.set()
    for together, expected in zip(map(outcome, answers), alone, strict=True):
        assert together == (expected if isinstance(expected, str) else [pytest.approx(r, abs=1e-6) for r in expected])
    assert calls[:2] == [1, 10]


def test_it_follows_rollbacks_with_no_failed_request_and_outlasts_a_damaged_version(stored, monkeypatch):
    monkeypatch.setattr(current_model, "POLL_SECONDS", 0.02)
    workspace, done = Workspace.of(stored), threading.Event()
    with client_of(stored) as client, ThreadPoolExecutor(3) as pool:

        def ask():
            answers = set()
            while not done.is_set():
                answer = client.post("/predict", json={"rows": [ROW]}).raise_for_status().json()
                answers.add((answer["version"], round(answer["predictions"][0]["probability_yes"], 5)))
            return answers

        def reaches(**health):
            wait_for(lambda: client.get("/health").json() == health)

        askers = [pool.submit(ask) for _ in range(3)]
        try:
            versions.roll_back(workspace, 1, "run", keep=5)
            reaches(status="ok", version=3)
            monkeypatch.setattr(current_model, "POLL_SECONDS", 0.5)
            with monkeypatch.context() as patch:
                patch.setattr(versions, "prune", lambda *_: (workspace / "models/4/saved_model.pb").write(b"torn"))
                patch.setattr(current_model.CurrentModel, "refresh", lambda _: None)
                versions.roll_back(workspace, 2, "run", keep=5)
            reaches(status="stale", version=3)
            versions.roll_back(workspace, 2, "run", keep=5)
            reaches(status="ok", version=5)
            last = client.post("/predict", json={"rows": [ROW]}).json()["predictions"][0]["probability_yes"]
        finally:
            done.set()
        answers = dict(set().union(*(asker.result() for asker in askers)))
    assert answers[2] == pytest.approx(last, abs=1e-4) != answers[3]


@pytest.mark.long
def test_the_command_serves_a_page_whose_example_works_in_a_browser(stored, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    arguments, log = [*COMMAND, "api", tmp_path / "spec.yaml", "--port", 0], tmp_path / "log"
    with running(arguments, log, {"PREFECT_TF_API_TOKEN": "sesame"}), sync_playwright() as playwright:
        url = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()), 120)[0]
        assert httpx.get(f"{url}/health", timeout=30).json() == {"status": "ok", "version": 2}
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.route(lambda other: not other.startswith(url), lambda route: route.abort())
        page.goto(f"{url}/docs")
        page.get_by_label("Token").fill("sesame")
        page.get_by_role("button", name="Open").click()
        expect(page.locator("#columns")).to_contain_text("plan")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#answer")).to_contain_text(re.compile(r'200.*"probability_yes": 0', re.DOTALL))
