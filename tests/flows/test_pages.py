"""What a person sees in the Prefect UI: the forms, and the page of each kind of run."""

from typing import get_args

import pytest
from browser import Ui, chromium, keep_picture
from prefect.settings import PREFECT_API_URL, temporary_settings
from servers import running
from support import COMMAND, customers, run_steps, spec_file, write_csv

from prefect_tensorflow import Spec
from prefect_tensorflow.deployments import deployments_of
from prefect_tensorflow.spec.models import Model

pytestmark = [pytest.mark.slow, pytest.mark.long]

FAMILIES = {
    "auto": {
        "model": {"folds": 2, "networks": {"hidden_units": [8]}},
        "predictions": {"threshold": {"recall": 0.8}},
        "tune": {"trials": 2, "space": [{"key": "model.networks.dropout", "low": 0, "high": 0.5}]},
    },
    "dnn": {
        "model": {"hidden_units": [16, 8]},
        "train": {"optimizer": {"type": "sgd", "momentum": 0.5}},
        "features": [{"column": "age", "type": "number", "encoding": "bins", "bins": 4}],
        "tune": {
            "trials": 2,
            "space": [
                {"key": "model.hidden_units", "values": [[4], [8, 4]]},
                {"key": "model.activation", "values": ["relu", "gelu"]},
                {"key": "model.dropout", "low": 0, "high": 0.5},
            ],
        },
    },
    "linear": {"model": "linear", "target": ["age", "visits"], "predictions": {"interval": 0.9}},
    "trees": {"model": "trees"},
    "cnn": {"model": "cnn"},
    "word2vec": {"model": "word2vec", "target": None},
    "seq2seq": {"model": "seq2seq"},
    "ctc": {"model": "ctc"},
    "custom": {"model": {"type": "custom", "class": "networks:Wide"}},
}


def test_the_forms_below_are_those_of_all_families():
    assert set(FAMILIES) == {kind.model_fields["type"].default for kind in get_args(get_args(Model)[0])}


def test_each_familys_form_submits_its_spec_unedited(prefect_server, folder):
    specs = {name: Spec.load(spec_file(folder, name=f"form-{name}", **keys)) for name, keys in FAMILIES.items()}
    with temporary_settings({PREFECT_API_URL: prefect_server.env["PREFECT_API_URL"]}):
        deployments = {name: {"id": deployments_of(spec, None)[0].apply()} for name, spec in specs.items()}
    with chromium() as page:
        ui = Ui(page, prefect_server)
        for family, spec in specs.items():
            ui.open_form(deployments[family])
            keep_picture(page, f"form-{family}")
            assert page.get_by_text("Settings for this run alone").bounding_box()["y"] < 900
            assert Spec.parse(ui.submit()["parameters"]["spec"]) == spec, family


def test_a_form_takes_an_edit_and_keeps_the_other_values(prefect_server, folder):
    untuned = FAMILIES["dnn"] | {"tune": {}}
    path = spec_file(folder, name="edited", evaluate__gates=[{"metric": "auc", "min": 0.6}], **untuned)
    with temporary_settings({PREFECT_API_URL: prefect_server.env["PREFECT_API_URL"]}):
        deployment = {"id": deployments_of(Spec.load(path), None)[0].apply()}
    with chromium() as page:
        ui = Ui(page, prefect_server)
        ui.open_form(deployment)
        page.locator("input[value='0.6']").fill("1")
        page.get_by_role("tab", name="trees", exact=True).click()
        edited = Spec.load(path, ["evaluate.gates.0.min=1", "model=trees"])
        assert Spec.parse(ui.submit()["parameters"]["spec"]) == edited


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_each_runs_page_leads_to_the_metrics_the_model_and_the_report(prefect_server, folder, store, request):
    server, name, env = prefect_server, f"pages-{store}", {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    root = "s3://bucket/pages" if store == "s3" else str(folder / "runs")
    env |= request.getfixturevalue("s3").env if store == "s3" else {}
    path = spec_file(folder, name=name, root=root, model="linear", evaluate__slices=["plan"])
    with running([*COMMAND, "serve", path], folder / "log", server.env | env), chromium() as page:
        deployment, ui = server.deployment("train-model", name), Ui(page, server)
        for state, overrides in [
            ("Published", []),
            ("Unchanged", []),
            ("Rejected", ["evaluate.gates=[{metric: recall, min: 1.5}]", "train.seed=7"]),
        ]:
            body = {"name": f"my {state} run", "parameters": {"overrides": overrides}}
            run = server.finished(server.api(f"deployments/{deployment['id']}/create_flow_run", **body))
            assert run["state_name"] == state, run["state"]["message"]
            assert run["name"] == body["name"], run["state"]["message"]
            assert (run["state_type"] == "FAILED") == (state == "Rejected")
            assert f"Model: {root}/{name}/models/1" in run["state"]["message"]
            summary = ui.open_summary(run, "Verdict")
            keep_picture(page, f"{store}-{state}")
            for words in (state, f"{root}/{name}/models/1", "auc", 'recall for "', "Slices", "Next:"):
                assert words in summary
            assert ("train.seed is 7" in summary) == (state == "Rejected")
            author = "Rejected" if state == "Rejected" else "Published"
            assert f"written by the run “my {author} run”" in ui.open_report()
            keep_picture(page, f"{store}-{state}-report")
            page.locator("img[src^='data:']").nth(3).wait_for()
    assert "Traceback" not in (folder / "log").read_text()


def test_the_pages_of_predictions_and_evaluations_say_what_was_done_and_where_it_is(prefect_server, folder):
    server, path = prefect_server, spec_file(folder, name="scoring", model="linear")
    run_steps(Spec.load(path))
    write_csv(folder / "new.csv", customers(500, seed=1, age=["old" if row < 4 else 40 for row in range(500)]))
    write_csv(folder / "late.csv", customers(seed=2))
    env = server.env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}

    def run_of(flow, **parameters):
        address = f"deployments/{server.deployment(flow, 'scoring')['id']}/create_flow_run"
        return server.finished(server.api(address, parameters=parameters))

    # Started elsewhere, so that the relative paths are found only from the spec's folder.
    with running([*COMMAND, "serve", path], folder / "log", env, cwd=folder.parent), chromium() as page:
        scored, judged = (
            run_of("predict", input="new.csv", output="out.csv"),
            run_of("evaluate-model", input="late.csv"),
        )
        ui = Ui(page, server)
        refused = run_of("predict", input="new.csv", output="out.csv", keep=["nothing"])
        summary = ui.open_summary(scored, "Prediction")
        keep_picture(page, "predict")
        for words in ("Version 1 scored 496 of 500 rows", str(folder / "new.csv"), str(folder / "out.csv")):
            assert words in summary
            assert words in scored["state"]["message"]
        summary = ui.open_summary(judged, "Evaluation")
        assert "Version 1 on 400 labelled rows: passed" in summary
        assert str(folder / "late.csv") in summary
        keep_picture(page, "evaluation")
        assert "Drift" in ui.open_report()
        ui.open_form(server.deployment("predict", "scoring"))
        assert page.get_by_text("A .csv, .jsonl or .parquet file.").bounding_box()["y"] < 900
    assert refused["state_type"] == "FAILED"
    assert "nothing" in refused["state"]["message"]
    assert "Traceback" not in (folder / "log").read_text()
