"""The refit and the backtests in real flows."""

import json
import shutil
import subprocess
import sys

import pytest
from drifting_rows import spec_over_time
from support import assert_same_weights, command, run_steps
from test_faults import strike

from prefect_tensorflow.registry.history import RunRecord
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = [pytest.mark.slow, pytest.mark.long]
OWN_FLOW = """
import sys
from prefect import flow
from prefect_tensorflow import Spec, tasks

@flow
def mine(spec):
    dataset = tasks.preprocess(spec)
    candidate = tasks.train(spec, dataset)
    tasks.export(spec, candidate, tasks.evaluate(spec, dataset, candidate))

mine(Spec.load(sys.argv[1]))
"""


@pytest.mark.parametrize("kind", ["kill flow", "kill child"])
def test_a_kill_during_the_refit_changes_no_weight(prefect_server, tmp_path, kind):
    train = {"max_steps": 100, "weights": "latest", "checkpoint_every_steps": 25}
    spec = spec_over_time(tmp_path / "unbroken", train=train, steps={"train": {"retry_delay_seconds": 0}})
    run_steps(spec, "evaluate")
    site = shutil.copytree(tmp_path / "unbroken", tmp_path / "site")
    printed = strike(
        site, prefect_server, "export", operation="write", path="/checkpoints/[^/]+/75/.*/", kind=kind, count=1
    )
    assert (site / "runs/model/models").exists() == (kind == "kill child")  # The task's retry has gone on.
    again = command("run", site / "spec.yaml", "--json", env=prefect_server.env)
    result = json.loads(again.stdout)
    assert result["version"] == 1
    assert result["refit"]["is_published"]
    assert "Resuming from the checkpoint of step 50." in printed + again.stderr
    assert_same_weights(result["model"], run_steps(spec).model)


def test_an_own_flow_gets_the_refit_and_the_backtests(prefect_server, tmp_path, monkeypatch):
    spec = spec_over_time(tmp_path, evaluate__backtests=1)
    monkeypatch.setenv("PREFECT_API_URL", prefect_server.env["PREFECT_API_URL"])
    (tmp_path / "mine.py").write_text(OWN_FLOW)
    subprocess.run([sys.executable, tmp_path / "mine.py", tmp_path / "spec.yaml"], check=True, capture_output=True)
    (record,) = RunRecord.latest(Workspace.of(spec), 10)
    assert record.result.status == "published"
    assert record.result.refit.is_published
    assert len(record.result.backtests) == 1
