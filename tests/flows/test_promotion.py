"""Approval as the command line, the Prefect server and a user's own flow see it."""

import json
import subprocess
import sys

import pytest
from support import command, spec_file, wait_for

from prefect_tensorflow import Spec
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = [pytest.mark.slow, pytest.mark.long]
OWN_FLOW = """
import sys
from prefect import flow
from prefect_tensorflow import Spec, tasks

@flow
def mine():
    spec = Spec.load(sys.argv[1])
    dataset = tasks.preprocess(spec)
    tasks.validate(spec, dataset)
    candidate = tasks.train(spec, dataset)
    assert tasks.export(spec, candidate, tasks.evaluate(spec, dataset, candidate)).staging

mine()
"""


def test_a_model_is_staged_once_and_promoted_once(prefect_server, folder, monkeypatch):
    server, path = prefect_server, spec_file(folder, name="approved", model="linear", export__approval=True)
    monkeypatch.setenv("PREFECT_API_URL", server.env["PREFECT_API_URL"])

    def outcome(name, *options):
        finished = command(name, path, "--json", *options)
        return finished.returncode, json.loads(finished.stdout)

    def pages(title):
        return [a["data"] for a in server.api("artifacts/filter", artifacts={"key": {"any_": [f"approved-{title}"]}})]

    def events():
        found = server.api("events/filter", filter={"event": {"prefix": ["prefect-tensorflow."]}, "order": "ASC"})
        own = [event for event in found["events"] if event["resource"]["prefect.resource.name"] == "approved"]
        return len(own) > 2 and own

    (folder / "mine.py").write_text(OWN_FLOW)
    subprocess.run([sys.executable, folder / "mine.py", path], check=True)
    status, staged = outcome("run")
    assert (status, staged["status"], set(staged["steps"].values())) == (0, "staged", {"reused"})
    assert not (folder / "runs" / "approved" / "models").exists()
    of_own_flow, of_command = pages("verdict")
    for page in (of_own_flow, of_command):
        assert "prefect-tf promote" in page
        assert "promote-model/approved" in page

    with lease.hold(Workspace.of(Spec.load(path)) / lease.FOLDER):
        assert outcome("promote")[0] == 1
    assert outcome("promote", "--set", "evaluate.gates=[{metric: auc, min: 2}]")[0] == 3
    status, promoted = outcome("promote", "--reason", "Looks right", "--model", staged["model"])
    assert (status, promoted["status"], promoted["version"]) == (0, "published", 1)
    assert any("Published version 1" in page and "Looks right" in page for page in pages("promotion"))
    status, again = outcome("promote")
    assert (status, again["reason"][:17]) == (2, "Nothing is staged")

    told = wait_for(events, pause=1)
    assert [event["event"].rpartition(".")[2] for event in told] == ["staged", "rejected", "published"]
    assert [told[0]["payload"]["model"], told[2]["payload"]["model"]] == [staged["model"], promoted["model"]]
