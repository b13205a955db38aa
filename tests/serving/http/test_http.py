"""The HTTP endpoint, on a stored root."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from endpoint import client_of
from support import customers, run_steps, spec_in, wait_for, write_csv

from prefect_tensorflow import load_model
from prefect_tensorflow.cli import main
from prefect_tensorflow.registry import publishing
from prefect_tensorflow.serving.http import bodies, current_model
from prefect_tensorflow.serving.http.batching import Batcher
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
            assert response.status_code == status, response.text
            assert message in response.json()["detail"], response.text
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


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0"])
def test_it_refuses_other_machines_without_a_token_unless_that_is_meant(stored, tmp_path, monkeypatch, capsys, host):
    served = []
    monkeypatch.setattr("prefect_tensorflow.serving.http.server.serve", lambda *given: served.append(given[-1]))
    monkeypatch.setattr("prefect_tensorflow.cli.console.show_messages", lambda: None)
    monkeypatch.setattr("prefect_tensorflow.cli.api.quick_imports", contextlib.nullcontext)
    monkeypatch.setattr(os, "environ", {**os.environ, "PREFECT_TF_API_TOKEN": " "})
    command = ["api", str(tmp_path / "spec.yaml")]
    assert main([*command, "--host", host]) == 2
    printed = capsys.readouterr()
    assert "--allow-anonymous" in printed.out + printed.err
    assert served == []
    for options in (["--host", host, "--allow-anonymous"], ["--host", host, "--token", "a"], ["--host", "localhost"]):
        assert main([*command, *options]) == 0
    assert served == [None, "a", None]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "-1"


def test_an_answer_tells_of_unknown_values_and_of_numbers_far_outside_the_training_range(stored):
    with client_of(stored) as client:

        def answer_to(*changes):
            return client.post("/predict", json={"rows": [ROW | change for change in changes]}).json()

        usual = answer_to({}, {"age": 75}, {"age": None, "plan": None})
        assert usual["unknown"] == {}
        assert usual["notes"] == []
        unknown = answer_to({"plan": "gold"}, {}, {"plan": "gold"})
        assert unknown["unknown"] == {"plan": 2}
        assert 'such as "gold"' in unknown["notes"][0]
        for age in (4150, -300.5, "4150"):
            (note,) = answer_to({"age": age})["notes"]
            assert note.startswith('Column "age": 1 row has a value far outside')


def test_a_large_answer_is_whole_and_in_order(stored):
    rows = [ROW | {"age": 20 + n / 100} for n in range(4000)] + [ROW | {"plan": "gold"}]
    with client_of(stored) as client:
        answer = client.post("/predict", json={"rows": rows}).json()
    assert answer["predictions"] == [pytest.approx(row, abs=1e-6) for row in load_model(stored).predict(rows)]
    assert answer["version"] == 2
    assert answer["unknown"] == {"plan": 1}


def test_waiting_requests_are_scored_together_and_none_changes_anothers_answer_or_notes(stored, monkeypatch):
    model = current_model.CurrentModel(Workspace.of(stored))
    batcher, busy, calls, score = Batcher(lambda _: None), threading.Event(), [], Predictor.together
    requests = [[ROW | {"age": 20.5 + n}, ROW] for n in range(2)]
    requests += [[ROW, ROW | change] for change in ({"plan": "gold"}, {"plan": "silver"}, {"age": 4150.0})]
    requests += [[ROW | {"age": age}] for age in ("1.234,5", "1.234", [1, 2], [3, 4], [[1]])] + [[{"age": 1}], []]

    def outcome(answer):
        if answer.exception():
            return str(answer.exception())
        scored = answer.result()
        return [*scored.table.to_pylist(), scored.unknown, {"notes": " ".join(scored.notes)}]

    alone = [outcome(batcher.submit(model.served, rows)) for rows in requests]

    def held_up(predictor, requests):
        calls.append(sum(map(len, requests)))
        busy.wait(30)
        return score(predictor, requests)

    monkeypatch.setattr(Predictor, "together", held_up)
    batcher.submit(model.served, [ROW])
    wait_for(lambda: calls)
    answers = [batcher.submit(model.served, rows) for rows in requests]
    busy.set()
    for together, expected in zip(map(outcome, answers), alone, strict=True):
        assert together == (expected if isinstance(expected, str) else [pytest.approx(r, abs=1e-6) for r in expected])
    assert calls[:2] == [1, 15]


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
            publishing.roll_back(workspace, 1, "run", keep=5)
            reaches(status="ok", version=3)
            monkeypatch.setattr(current_model, "POLL_SECONDS", 0.5)
            with monkeypatch.context() as patch:
                patch.setattr(publishing, "prune", lambda *_: (workspace / "models/4/saved_model.pb").write(b"torn"))
                patch.setattr(current_model.CurrentModel, "refresh", lambda _: None)
                publishing.roll_back(workspace, 2, "run", keep=5)
            reaches(status="stale", version=3)
            publishing.roll_back(workspace, 2, "run", keep=5)
            reaches(status="ok", version=5)
            last = client.post("/predict", json={"rows": [ROW]}).json()["predictions"][0]["probability_yes"]
        finally:
            done.set()
        answers = dict(set().union(*(asker.result() for asker in askers)))
    assert answers[2] == pytest.approx(last, abs=1e-4) != answers[3]


def test_dates_and_vectors_far_outside_the_training_range_are_noted_too(tmp_path):
    table = customers(since=[f"2024-03-{n % 28 + 1:02}" for n in range(400)], place=[[n % 7, 1.5] for n in range(400)])
    write_csv(tmp_path / "data.csv", table)
    spec = spec_in(tmp_path, model="linear", train__max_steps=1, evaluate__default_gate=False)
    assert run_steps(spec).version == 1
    usual = ROW | {"since": "2024-04-02", "place": [3, 1.5]}
    with client_of(spec) as client:
        notes = [
            client.post("/predict", json={"rows": [usual, usual | change]}).json()["notes"]
            for change in ({}, {"since": "1924-03-02"}, {"place": [900, 900]}, {"since": None, "place": None})
        ]
    assert [[note.partition(" has a value far")[0] for note in each] for each in notes] == [
        [],
        ['Column "since": 1 row'],
        ['Column "place": 1 row'],
        [],
    ]
