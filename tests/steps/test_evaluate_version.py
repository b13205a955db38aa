"""Published versions against labels that arrive later, and the recipe that tells others of a run."""

import contextlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import REPOSITORY, command, customers, derive, new_run, run_steps, spec_in, wait_for, write_csv

from prefect_tensorflow import InvalidDataError, Spec
from prefect_tensorflow.cli import main
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps.file_scoring import evaluate_version, predict

pytestmark = pytest.mark.slow

RECIPES = REPOSITORY / "examples" / "recipes"


@contextlib.contextmanager
def listening():
    """A server that records what is posted to it, by its path."""
    posted = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted[self.path] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", posted
        finally:
            server.shutdown()


def printed(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_the_scores_are_scikit_learns_on_the_output_of_predict(stored, tmp_path, capsys):
    table = customers(600, seed=5)
    table["age"] = [age + 8 for age in table["age"]]
    table["churned"][:3], table["visits"][3] = [""] * 3, "many"
    late = str(write_csv(tmp_path / "late.csv", table | {"<shop>": ["north", "south"] * 300}))
    spec = Spec.load(tmp_path / "spec.yaml", ["evaluate.slices=[<shop>]", "evaluate.gates=[{metric: auc, min: 0.999}]"])
    result = evaluate_version(new_run(spec), [late], 1)
    predict(new_run(spec), [late], str(tmp_path / "out.csv"), version=1, keep=["churned", "<shop>"])
    scored = pd.read_csv(tmp_path / "out.csv").dropna(subset=["churned", "prediction"])
    truth, north = scored["churned"] == "yes", scored["<shop>"] == "north"
    expected = {
        "auc": metrics.roc_auc_score(truth, scored["probability_yes"]),
        "accuracy": metrics.accuracy_score(scored["churned"], scored["prediction"]),
        "log_loss": metrics.log_loss(truth, scored["probability_yes"]),
        "average_precision": metrics.average_precision_score(truth, scored["probability_yes"]),
        "f1": metrics.f1_score(truth, scored["prediction"] == "yes"),
    }
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    of_north = metrics.roc_auc_score(truth[north], scored["probability_yes"][north])
    assert result.slices["<shop>"]["north"]["auc"] == pytest.approx(of_north)
    assert result.intervals["auc"][0] < expected["auc"] < result.intervals["auc"][1]
    assert result.status == "rejected"
    assert result.rows.unlabelled == 3
    assert result.rows.rejected == 1
    assert result.rows.test == 596
    assert [name for name, distance in result.drift.items() if distance > 0.1] == ["age"]
    assert all(part in Path(result.report).read_text() for part in ("Rejected", "When published", "&lt;shop&gt;"))

    shutil.rmtree(tmp_path / "runs/model/steps/preprocess")
    assert evaluate_version(new_run(stored), [late], 1).metrics == result.metrics
    clean(new_run(stored), dry_run=False)
    first, second = json.loads(printed(capsys, "history", tmp_path / "spec.yaml", "--json"))["versions"]
    assert [each["status"] for each in first["evaluations"]] == ["rejected", "passed"]
    assert second["evaluations"] == []
    assert "late.csv" in printed(capsys, "history", tmp_path / "spec.yaml")
    assert Path(json.loads(printed(capsys, "report", tmp_path / "spec.yaml", 1, "--json"))["report"]).exists()
    for changes, message in [({"churned": None}, 'lacks "churned"'), ({"churned": [""] * 9}, "None of the 9 rows")]:
        with pytest.raises(InvalidDataError, match=message):
            evaluate_version(new_run(stored), [str(write_csv(tmp_path / "none.csv", customers(9, **changes)))])


def test_a_model_that_has_clearly_become_worse_is_rejected_with_no_setting(stored, tmp_path):
    def judged(table, *overrides):
        spec = Spec.load(tmp_path / "spec.yaml", ["evaluate.default_gate=true", *overrides])
        return evaluate_version(new_run(spec), [str(write_csv(tmp_path / "late.csv", table))])

    usual = customers(2000, seed=5)
    assert judged(usual).status == "passed"
    few_positives = pd.DataFrame(usual).query("churned == 'no' or index % 20 == 0").to_dict("list")
    assert judged(few_positives).status == "passed"
    by_plan = judged(usual, "evaluate.gates=[{metric: auc, max_regression: 0.1, slice: plan}]")
    assert by_plan.status == "passed"
    assert by_plan.reason.startswith('max_regression of auc where "plan" is "basic" cannot be applied')
    mirrored = usual | {"age": [100 - age for age in usual["age"]], "plan": ["plus"] * 2000}
    for result in (judged(mirrored), judged(mirrored, "evaluate.override=for training")):
        assert result.status == "rejected"
        assert result.reason.startswith("auc fell from")
        assert 'Drifted from the training rows: "plan", "age".' in result.reason
    without_a_record = judged(mirrored, "evaluate.gates=[{metric: auc, max_regression: 1}]")
    assert without_a_record.reason.startswith("The model is no better than a guess")
    limited = judged(mirrored, "evaluate.default_gate=false", "evaluate.gates=[{metric: auc, max_regression: 0.1}]")
    assert limited.status == "rejected"
    assert "more than the 0.1 that is allowed" in limited.reason


def test_the_versions_filter_target_and_weights_hold(tmp_path):
    def write(name, seed):
        table = pd.DataFrame(customers(500, seed, churned=None))
        table = table.assign(
            paid=table["age"] * 2 + np.random.default_rng(seed).normal(size=500), trust=table.index % 3
        )
        table.to_csv(tmp_path / name, index=False)
        return table[table["visits"] > 2]

    write("data.csv", 0)
    data = {"train": "data.csv", "where": "visits > 2", "derive": derive(yearly="paid * 12")}
    features = [{"column": "age", "type": "number"}]  # Alone, it all but gives the target.
    settings = {"model": "linear", "features": features, "train__weight_column": "trust"}
    trained = run_steps(spec_in(tmp_path, target="yearly", data=data, **settings))
    assert Path(trained.model, "assets.extra/report.html").read_text() == Path(trained.report).read_text()

    rows, spec = write("late.csv", 1), spec_in(tmp_path, target="yearly")  # Today's spec says none of that.
    result = evaluate_version(new_run(spec), [str(tmp_path / "late.csv")])
    predict(new_run(spec), [str(tmp_path / "late.csv")], str(tmp_path / "out.csv"))
    predictions = pd.read_csv(tmp_path / "out.csv")["prediction"][rows.index]
    expected = metrics.root_mean_squared_error(rows["paid"] * 12, predictions, sample_weight=rows["trust"])
    assert result.metrics["rmse"] == pytest.approx(expected)
    assert result.rows.filtered == 500 - len(rows)
    assert "was trained on" in evaluate_version(new_run(spec), [str(tmp_path / "data.csv")]).notes[0]


@pytest.mark.long
def test_a_failed_gate_is_exit_status_3_and_an_automation_tells_of_it(stored, tmp_path, prefect_server):
    with listening() as (url, posted):
        environment = prefect_server.env | {
            "WEBHOOK_URL": f"{url}/chat",
            "DO_NOT_TRACK": "1",
            "PREFECT_HOME": str(tmp_path),
        }
        subprocess.run([sys.executable, RECIPES / "notify.py"], env=environment, check=True)
        gate = ["--set", "evaluate.gates=[{metric: auc, min: 0.999}]"]
        finished = command(
            "evaluate", tmp_path / "spec.yaml", tmp_path / "data.csv", "--json", *gate, env=prefect_server.env
        )
        assert finished.returncode == 3, finished.stderr
        assert json.loads(finished.stdout)["status"] == "rejected"
        told = wait_for(lambda: posted.get("/chat"), 90)["text"]
    (automation,) = (a for a in prefect_server.api("automations/filter") if a["name"] == "Tell of rejected models")
    prefect_server.api(f"automations/{automation['id']}", "DELETE")
    assert told.startswith("model was rejected: auc is 0.9")
    assert told.endswith(json.loads(finished.stdout)["report"])
