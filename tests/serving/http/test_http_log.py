"""The endpoint logs its answers and those of the staged model, and no fault in that reaches a caller."""

import contextlib
import re
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from endpoint import client_of
from logged_rows import logged
from support import COMMAND, SMALL_TREES, command, customers, files_in, published, run_steps, wait_for, write_csv

from prefect_tensorflow import load_model
from prefect_tensorflow.registry import versions
from prefect_tensorflow.serving.http import current_model
from prefect_tensorflow.serving.log import writer
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow

ROW = {"age": 41.5, "plan": "pro", "visits": 3}


@pytest.fixture
def spec(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "WRITE_SECONDS", 0)
    monkeypatch.setattr(current_model, "POLL_SECONDS", 0.05)
    return published(tmp_path, **SMALL_TREES).with_overrides(["monitor.log=true"])


def stage(spec, folder, *settings, **columns):
    write_csv(folder / "data.csv", customers(600, **columns))
    result = run_steps(spec.with_overrides(["export.approval=true", "evaluate.override=wanted", *settings]))
    assert result.status == "staged", result.reason
    return versions.staged(Workspace.of(spec))


def ask(client, *rows):
    return client.post("/predict", json={"rows": rows}).raise_for_status().json()["predictions"]


@contextlib.contextmanager
def real_server(folder, *options):
    """The command's process, and a client. It gets SIGTERM at the end."""
    arguments = [*COMMAND, "api", folder / "spec.yaml", "--port", "0", "--set", "monitor.log=true", *options]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://127.0.0.1:\d+", line)))
            with httpx.Client(base_url=url, timeout=60) as client:
                yield process, client
        finally:
            process.terminate()
            process.said = process.communicate(timeout=60)[1]


@pytest.mark.long
def test_a_full_disk_fails_no_request_and_a_shutdown_loses_no_entry_of_either_model(spec, tmp_path):
    stage(spec, tmp_path)
    with real_server(tmp_path, "--shadow") as (process, client):
        _, most = limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, most))  # No file can take another byte.
        ask(client, ROW | {"age": 0})
        wait_for(lambda: client.get("/health").json()["log"]["status"] == "failing", pause=0.2)
        ask(client, ROW | {"age": 1})
        assert logged(spec) == []
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda age: ask(client, ROW | {"age": age}), range(2, 200)))
    assert process.said.count("The log cannot be written") == 1
    for status in ("served", "shadow"):
        assert sorted(entry["input/age"] for entry in logged(spec, status)) == list(range(200))
    assert len(files_in(tmp_path / "runs/model/scored")) == 2


def test_two_servers_log_each_row_with_the_answer_that_it_got(spec, tmp_path):
    rows = [ROW, ROW | {"age": "52", "plan": "gold"}, ROW | {"age": "old"}, "no row", ROW | {"age": None}]
    with client_of(spec) as one, client_of(spec) as other:
        answers = [*ask(one, rows[0]), *ask(one), *ask(one, *rows[1:4]), *ask(other, rows[4])]
        wait_for(lambda: one.get("/health").json()["log"] == {"status": "ok", "written_rows": 4, "lost_rows": 0})
    entries = logged(spec)
    inputs = [(entry["row"], entry["input/age"], entry["input/plan"]) for entry in entries]
    assert inputs == [(0, 41.5, "pro"), (0, 52, "gold"), (1, None, "pro"), (2, None, None), (0, None, "pro")]
    assert [entry["output/probability_yes"] for entry in entries] == [each["probability_yes"] for each in answers]
    assert [entry["error"] for entry in entries] == [each["error"] for each in answers]
    assert len({entry["request"] for entry in entries}) == 3
    assert len(files_in(tmp_path / "runs/model/scored")) == 2


def test_what_a_dead_store_leaves_no_room_for_is_counted(spec, tmp_path, monkeypatch, messages):
    monkeypatch.setattr(writer, "MAX_BYTES", 1)
    (tmp_path / "runs/model/scored").write_text("not a folder")
    with client_of(spec) as client:
        ask(client, ROW)
        wait_for(lambda: client.get("/health").json()["log"]["status"] == "failing")
        ask(client, ROW, ROW)
        wait_for(lambda: client.get("/health").json()["log"]["lost_rows"] == 2)
        assert "prefect_tf_log_lost_rows 2" in client.get("/metrics").text
    assert messages[-1] == "The log lacks 3 of this server's rows."


@pytest.mark.long
def test_the_shadow_follows_the_staged_model_and_its_faults_touch_no_answer(spec, tmp_path):
    with client_of(spec, shadow=True) as client:

        def shadow():
            return client.get("/health").json()["shadow"]

        answer = ask(client, ROW)
        assert shadow() == {"status": "idle", "missed_requests": 0}
        first = stage(spec, tmp_path)
        wait_for(lambda: shadow()["status"] == "ok")
        assert ask(client, ROW) == answer
        (entry,) = wait_for(lambda: logged(spec, "shadow"))
        assert entry["request"] == logged(spec, "served")[1]["request"]
        assert entry["version"] is None
        assert entry["candidate"] == first.candidate
        assert entry["output/probability_yes"] == load_model(spec, "staged").predict(ROW)["probability_yes"]

        features = "features=[{column: tags, type: set}]"
        stage(spec, tmp_path, features, tags=["red|tall", "blue"] * 300)
        wait_for(lambda: ask(client, ROW) == answer and shadow()["missed_requests"])
        assert ask(client, ROW | {"tags": ["blue"]}) == answer
        wait_for(lambda: "blue" in str(logged(spec, "shadow")[-1].get("input/tags")))

        (tmp_path / "runs/model" / versions.STAGED_RECORD).write_text("{")
        wait_for(lambda: shadow()["status"] == "failing")
        assert ask(client, ROW) == answer


def test_the_shadow_needs_the_log(spec, tmp_path):
    done = command("api", tmp_path / "spec.yaml", "--shadow")
    assert done.returncode == 2
    assert "monitor.log is off" in done.stdout + done.stderr
