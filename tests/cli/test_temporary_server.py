"""The Prefect server that lasts as long as a command."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys

import pytest
from support import command, published, spec_file

START = """
from prefect_tensorflow.execution import server_processes
server_processes.allow_forks()
from prefect_tensorflow.cli import startup
startup.start_prefect()
from prefect import automations, events, get_client
from prefect.blocks.system import Secret
client = get_client(sync_client=True)
"""
FIRST_COMMAND = """
trigger = automations.EventTrigger(expect={"rang"})
client.create_automation(automations.AutomationCore(name="bell", trigger=trigger, actions=[automations.DoNothing()]))
Secret(value="sesame").save("door")
"""
SECOND_COMMAND = """
import time
assert Secret.load("door").get() == "sesame"
events.emit_event("rang", {"prefect.resource.id": "bell"})
executed = {"filter": {"event": {"name": ["prefect.automation.action.executed"]}}}
while not client.request("POST", "/events/filter", json=executed).json()["events"]:
    time.sleep(0.2)
"""
WATCH = """
import glob, sys, time
def watch(event, arguments):
    if event == "import" and arguments[0] in ("tensorflow", "prefect.server.api.server"):
        while arguments[0] != "tensorflow" and not glob.glob({folder!r} + "/runs/*/steps/preprocess/latest.json"):
            time.sleep(0.05)
        with open({folder!r} + "/imported", "a") as file:
            print(arguments[0], file=file)
sys.addaudithook(watch)
"""
WAIT_FOR_SCORES = """
import os, sys, time
def wait(event, arguments):
    while event == "import" and arguments[0] == "prefect.server.api.server" and not os.path.exists({scores!r}):
        time.sleep(0.05)
sys.addaudithook(wait)
"""


@pytest.mark.slow
@pytest.mark.long
def test_it_builds_a_new_database_and_serves_its_blocks_and_automations(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= {"PREFECT_HOME": str(tmp_path), "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.2"}
    for script in (FIRST_COMMAND, SECOND_COMMAND):
        finished = subprocess.run(
            [sys.executable, "-c", START + script], env=environment, capture_output=True, text=True, timeout=120
        )
        assert finished.returncode == 0, finished.stderr


@pytest.mark.slow
@pytest.mark.long
def test_a_run_begins_before_it_answers_and_an_unchanged_one_imports_no_tensorflow(folder):
    # A process that imports one of the two libraries writes that down. The server first waits for the records.
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(WATCH.format(folder=str(folder)))
    path, home = spec_file(folder), folder / "prefect"
    environment = {"PREFECT_HOME": str(home), "PYTHONPATH": os.pathsep.join([str(folder / "site"), *sys.path])}

    def run():
        (folder / "imported").write_text("")
        finished = command("run", path, "--json", env=environment, cold=True)
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout), set((folder / "imported").read_text().split())

    result, imported = run()
    assert result["status"] == "published"
    assert result["steps"]["preprocess"] == "ran"
    assert imported == {"tensorflow", "prefect.server.api.server"}
    with contextlib.closing(sqlite3.connect(home / "prefect.db")) as database:
        logged = [message for (message,) in database.execute("select message from log where task_run_id is not null")]
    assert logged.count("preprocess: running (first run)") == 1
    assert logged.count("validate: running (first run)") == 1
    assert result["steps"]["validate"] == "ran"

    result, imported = run()
    assert result["status"] == "unchanged"
    assert imported == {"prefect.server.api.server"}


@pytest.mark.slow
@pytest.mark.long
def test_a_prediction_begins_before_it_answers_and_is_recorded_also_if_it_fails(folder):
    published(folder)
    path, home = folder / "spec.yaml", folder / "prefect"
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(WAIT_FOR_SCORES.format(scores=str(folder / "scores.csv")))
    environment = {"PREFECT_HOME": str(home), "PYTHONPATH": os.pathsep.join([str(folder / "site"), *sys.path])}
    for file, status in (("data.csv", 0), ("absent.csv", 2)):
        finished = command("predict", path, file, "--output", "scores.csv", env=environment, cwd=folder, cold=True)
        assert finished.returncode == status, finished.stderr
    with contextlib.closing(sqlite3.connect(home / "prefect.db")) as database:
        states = [state for (state,) in database.execute("select state_type from flow_run order by created")]
    assert states == ["COMPLETED", "FAILED"]
    assert len((folder / "scores.csv").read_text().splitlines()) == 401
