"""The command and the flow, with real processes and a real Prefect server."""

import inspect
import json
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest
from servers import beam_workers, is_gone, running
from support import COMMAND, REPOSITORY, command, customers, run_steps, spec_file, wait_for, write_csv

from prefect_tensorflow import Spec, prediction_flow
from prefect_tensorflow.cli import main

HEAVY = ("tensorflow", "keras", "apache_beam")
ENDLESS = {"epochs": 0, "max_steps": 10**9, "xla": False, "checkpoint_every_seconds": 1000}


def imported_by(finished):
    """With PYTHONPROFILEIMPORTTIME set."""
    return {
        line.rpartition("|")[2].strip().partition(".")[0]
        for line in finished.stderr.splitlines()
        if line.startswith("import time")
    }


def test_a_bad_spec_exits_with_2_and_one_json_object(folder, capsys):
    assert main(["run", str(spec_file(folder)), "--set", "train.epoch=3", "--json"]) == 2
    printed = capsys.readouterr()
    assert json.loads(printed.out)["status"] == "invalid"
    assert json.loads(printed.out)["steps"]["train"] == "not_run"
    assert 'train.epoch: unknown key. Did you mean "epochs"?' in printed.err


def test_keep_may_be_repeated(folder, monkeypatch):
    asked = {}

    def note_arguments(name, given, *_):
        asked.update(inspect.signature(prediction_flow.fn).bind(*given).arguments)
        return {}, ""

    monkeypatch.setattr("prefect_tensorflow.execution.children.warm_up", lambda _: None)
    monkeypatch.setattr("prefect_tensorflow.cli.flow_commands.call_flow", note_arguments)
    main(["predict", str(spec_file(folder)), "in.csv", "--output", "out.csv", "--keep", 'a,"b,c"', "--keep", "d"])
    assert asked["keep"] == ["a", "b,c", "d"]


def test_the_metrics_of_each_target_have_a_line():
    from prefect_tensorflow.steps.overview import metric_lines

    assert metric_lines({"a/auc": 1, "a/f1": None, "a/b/rmse": 2}, {}) == [
        "a/auc 1.000, a/f1 undefined",
        "a/b/rmse 2.000",
    ]


@pytest.mark.slow
def test_inspect_is_light_and_keeps_control_characters_off_the_terminal(tmp_path):
    path = write_csv(tmp_path / "data.csv", customers(plan=["\x1b[2Jx"] * 400))
    finished = command("inspect", path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "400 rows, 0 rejected" in finished.stdout
    assert "\x1b" not in finished.stdout
    assert "pyarrow" in imported_by(finished)
    assert not imported_by(finished) & {"prefect", *HEAVY}


@pytest.mark.slow
@pytest.mark.long
def test_make_run_trains_the_example_without_a_server_quietly_and_on_loopback_only(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def note(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo'):\n"
        "        address = arguments[1] if event == 'socket.connect' else arguments\n"
        "        if isinstance(address, str): return  # A Unix socket, which is a file.\n"
        f"        with open({str(tmp_path / 'hosts')!r}, 'a') as file: print(address[0], file=file)\n"
        "sys.addaudithook(note)\n"
    )
    (recipe,) = re.findall(r"^run:.*\n\t\$\(BIN\)/prefect-tf (.*)\n\n", (REPOSITORY / "Makefile").read_text(), re.M)
    env = {"PYTHONPATH": f"{tmp_path}:{REPOSITORY}", "PREFECT_HOME": str(tmp_path / "home")}
    finished = command(*recipe.split(), "--set", f"root={tmp_path}", env=env, cwd=REPOSITORY, cold=True)
    assert finished.returncode == 0, finished.stderr
    assert all(
        part in finished.stdout
        for part in ("Published version 1", "344 read", "accuracy", f"{tmp_path}/penguins/models/1")
    )
    step_or_progress = r"(preprocess|validate|train|evaluate|export): (running|done)| +\d+% after"
    assert all(re.match(step_or_progress, line) for line in finished.stderr.splitlines()), finished.stderr
    assert set((tmp_path / "hosts").read_text().split()) == {"127.0.0.1"}


@pytest.mark.slow
def test_telemetry_is_off_unless_the_user_turns_it_on():
    code = "import prefect_tensorflow, os; print(*map(os.getenv, ['DO_NOT_TRACK', 'PREFECT_SERVER_ANALYTICS_ENABLED']))"
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True) == "1 false\n"
    assert (
        subprocess.check_output(
            [sys.executable, "-c", code], env={"PREFECT_SERVER_ANALYTICS_ENABLED": "true"}, text=True
        )
        == "None true\n"
    )


@pytest.mark.slow
def test_a_failed_export_is_all_that_a_later_run_repeats_and_nothing_heavy_is_imported(folder, prefect_server):
    spec = spec_file(folder, name="stuck", model="trees", steps__export={"retries": 1, "retry_delay_seconds": 0})
    run_steps(Spec.load(spec), "evaluate")
    (blocker := folder / "runs" / "stuck" / "versions").touch()
    failed = command("run", spec, "--json", env=prefect_server.env)
    assert failed.returncode == 1
    assert json.loads(failed.stdout)["steps"]["export"] == "failed"
    assert "attempt 2 failed" in failed.stderr
    assert "Traceback" not in failed.stderr
    blocker.unlink()
    for status, export in (("published", "ran"), ("unchanged", "reused")):
        env = prefect_server.env | {"PYTHONPROFILEIMPORTTIME": "1", "PREFECT_HOME": str(folder / status)}
        finished = command("run", spec, "--json", env=env)
        result = json.loads(finished.stdout)
        assert result["status"] == status
        assert result["version"] == 1
        assert list(result["steps"].values()) == ["reused"] * 4 + [export]
        assert "prefect" in imported_by(finished)
        assert not imported_by(finished) & set(HEAVY)
    assert [run["state_name"] for run in prefect_server.runs_named("stuck")] == ["Failed", "Published", "Unchanged"]
    events = {"event": {"prefix": ["prefect-tensorflow."]}, "resource": {"id": ["prefect-tensorflow.model.stuck"]}}
    (event,) = wait_for(lambda: prefect_server.api("events/filter", filter=events)["events"], pause=0.5)
    assert event["event"] == "prefect-tensorflow.model.published"
    assert event["payload"]["version"] == 1


@pytest.mark.slow
def test_bad_data_is_not_retried_and_its_message_is_short_in_the_ui(tmp_path, prefect_server):
    write_csv(tmp_path / "data.csv", customers(age=["[x](y) " + "x" * 2_000_000, *range(399)]))
    finished = command("run", spec_file(tmp_path, name="huge", data__max_bad_fraction=0), env=prefect_server.env)
    assert finished.returncode == 2
    assert finished.stderr.count("preprocess: running") == 1
    assert "Traceback" not in finished.stderr
    (run,) = prefect_server.runs_named("huge")
    assert "data.csv, line 2" in run["state"]["message"]
    assert len(run["state"]["message"]) < 1000
    artifacts = {artifact["key"]: artifact["data"] for artifact in prefect_server.of_run("artifacts", run["id"])}
    assert "line 2" in artifacts["huge-rejected-rows"]
    assert "[x](y)" not in artifacts["huge-rejected-rows"]


@pytest.mark.slow
@pytest.mark.long
def test_users_flows_can_call_the_tasks_and_a_rejection_is_a_result(folder, prefect_server):
    spec = spec_file(folder, name="own")
    run_steps(Spec.load(spec), "evaluate")
    (folder / "mine.py").write_text(
        "import sys\nfrom prefect import flow\n"
        "from prefect_tensorflow import Spec, prediction_flow, tasks, training_flow\n"
        "@flow\ndef mine(spec):\n"
        "    dataset = tasks.preprocess(spec)\n"
        "    candidate = tasks.train(spec, dataset, wait_for=[tasks.validate.submit(spec, dataset)])\n"
        "    return tasks.export(spec, candidate, tasks.evaluate(spec, dataset, candidate)).number\n"
        "spec = Spec.load('spec.yaml')\n"
        "print(mine(spec), prediction_flow(spec, 'data.csv', 'out.csv').rows)\n"
        "print(training_flow(Spec.load('spec.yaml', ['evaluate.gates=[{metric: auc, min: 1}]'])).status)\n"
    )
    with running([sys.executable, "mine.py"], folder / "log", prefect_server.env, cwd=folder) as process:
        assert process.wait(200) == 0, (folder / "log").read_text()
    assert {"1 400", "rejected"} <= set((folder / "log").read_text().splitlines())
    assert prefect_server.runs_named("own")[-1]["state_name"] == "Rejected"


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
@pytest.mark.long
def test_ending_the_flow_ends_the_training_which_saves_if_it_can(folder, prefect_server, ending):
    spec, log = spec_file(folder, train=ENDLESS), folder / "log"
    run_steps(Spec.load(spec), "validate")
    with running([*COMMAND, "run", spec], log, prefect_server.env) as flow:
        wait_for(lambda: "step 1 of" in log.read_text(), 120)
        children = psutil.Process(flow.pid).children(recursive=True)
        flow.send_signal(ending)
        wait_for(lambda: children and all(map(is_gone, children)), 8)
        flow.wait(30)
    assert bool(list(folder.glob("runs/model/steps/checkpoints/*/*/manifest.json"))) == (ending != signal.SIGKILL)
    assert "Traceback" not in log.read_text()


@pytest.mark.slow
def test_a_timeout_ends_the_step(folder, prefect_server):
    spec = spec_file(folder, train=ENDLESS, steps__train={"timeout_seconds": 2, "retries": 0})
    run_steps(Spec.load(spec), "validate")
    started = time.monotonic()
    finished = command("run", spec, env=prefect_server.env)
    assert finished.returncode == 1
    assert "ran out of time" in finished.stderr
    assert time.monotonic() - started < 40


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["worker", "flow", "flow and child"])
@pytest.mark.long
def test_a_killed_beam_worker_is_a_retry_and_a_cancelled_flow_leaves_none(folder, prefect_server, victim):
    write_csv(folder / "more.csv", customers(seed=1))
    spec = spec_file(folder, data__train="*.csv", beam__workers=2, steps__preprocess__retry_delay_seconds=0)
    with running([*COMMAND, "run", spec, "--until", "preprocess"], folder / "log", prefect_server.env) as flow:
        started = wait_for(lambda: beam_workers(flow), 120)
        if victim == "flow and child":
            flow.send_signal(signal.SIGSTOP)  # Else one would clean up after the other.
            started[0].parent().kill()
        {"worker": started[0].kill, "flow": flow.terminate, "flow and child": flow.kill}[victim]()
        wait_for(lambda: all(map(is_gone, started)), 8)
        assert (flow.wait(120) == 0) == (victim == "worker")
    assert ("attempt 1 failed" in (folder / "log").read_text()) == (victim == "worker")
