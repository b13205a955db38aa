"""Registering published versions in a real MLflow server."""

import json
import os
import subprocess
import sys

import httpx
import pandas as pd
import pytest
from series_data import forecast_spec, sales
from servers import Server, free_ports
from support import command, customers, new_run, published, run_steps, spec_file, spec_in

from prefect_tensorflow import Spec, load_model
from prefect_tensorflow.cli import main
from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.registry import mlflow_server, publishing, versions
from prefect_tensorflow.steps import registration
from prefect_tensorflow.storage.workspace import Workspace

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

OWN_FLOW = """
import sys
from prefect import flow
from prefect_tensorflow import Spec, tasks

@flow
def mine():
    spec = Spec.load(sys.argv[1])
    dataset = tasks.preprocess(spec)
    candidate = tasks.train(spec, dataset)
    tasks.export(spec, candidate, tasks.evaluate(spec, dataset, candidate))

mine()
"""


class MlflowServer(Server):
    def __init__(self, folder):
        (port,) = free_ports(1)
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        self.server_env = OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process_options = {"cwd": folder}
        self.arguments = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port]
        self.arguments += ["--workers", 1, "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]

    def answers(self):
        return httpx.get(f"{self.url}/health").is_success


@pytest.fixture(scope="module", autouse=True)
def environment():
    """None of the developer's own settings for MLflow, and none left behind by a registration in this process."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            patch.delenv(name)
        for name, value in (mlflow_server._ENVIRONMENT | OFFLINE).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MlflowServer(tmp_path_factory.mktemp("mlflow")) as running:
        yield running


@pytest.fixture
def mlflow(server, monkeypatch):
    """The package, as a user sets it up to load a model."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    return __import__("mlflow")


def registered(mlflow, name):
    """Our number of each model version, in MLflow's order."""
    found = sorted(mlflow.MlflowClient().search_model_versions(f"name = '{name}'"), key=lambda each: int(each.version))
    return [int(each.tags["prefect_tensorflow.version"]) for each in found]


@pytest.mark.parametrize("uri", ["http://ada:hunter2@host", "https://host/?token=hunter2", "sqlite:///hunter2.db"])
def test_a_uri_with_a_secret_or_of_no_server_is_refused_and_not_repeated(tmp_path, uri):
    with pytest.raises(InvalidSpecError, match=r"export\.mlflow\.uri") as refusal:
        spec_in(tmp_path, export__mlflow={"uri": uri})
    assert "hunter2" not in str(refusal.value)


def test_a_missing_extra_is_refused_before_any_work(folder, monkeypatch):
    from prefect_tensorflow import tasks

    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InvalidSpecError, match=r"prefect-tensorflow\[mlflow\]"):
        tasks.preprocess.fn(spec_in(folder, export__mlflow={"uri": "http://127.0.0.1:5000"}))
    assert not (folder / "runs").exists()


@pytest.mark.slow
@pytest.mark.long
def test_each_version_is_registered_once_even_if_mlflow_was_down(server, mlflow, prefect_server, tmp_path):
    published(tmp_path)
    settings = {"export__mlflow": {"uri": server.url, "name": "churn"}, "steps__export__retry_delay_seconds": 0}
    path = spec_file(tmp_path, model="linear", train__max_steps=300, **settings)

    def outcome(name, *options):
        finished = command(name, path, "--json", *options, env=prefect_server.env)
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout), finished.stderr

    (closed,) = free_ports(1)
    result, log = outcome("run", "--set", f"export.mlflow.uri=http://127.0.0.1:{closed}")
    assert (result["status"], result["version"]) == ("published", 2)
    assert result["warnings"][0].startswith("MLflow may lack published versions")
    assert "register: attempt 3 failed" in log

    result, _ = outcome("run")
    assert (result["status"], result["warnings"]) == ("unchanged", [])
    assert "Version 2 is registered in MLflow as models:/churn/2." in result["notes"]
    assert outcome("run", "--set", "export.approval=true", "--force", "export")[0]["status"] == "staged"
    assert registered(mlflow, "churn") == [1, 2]
    outcome("promote", "--reason", "Checked")
    assert main(["rollback", str(path), "1"]) == 0
    assert registered(mlflow, "churn") == [1, 2, 3, 4]

    client, spec = mlflow.MlflowClient(), Spec.load(path)
    assert client.get_model_version("churn", 3).tags["prefect_tensorflow.approval_reason"] == "Checked"
    assert client.get_model_version_by_alias("churn", "current").tags["prefect_tensorflow.restores"] == "1"
    run, version = client.get_run(client.get_model_version("churn", 2).run_id), versions.read(Workspace.of(spec), 2)
    assert run.data.metrics == version.metrics
    assert (run.data.params["model.type"], run.data.params["train.max_steps"]) == ("linear", "300")
    report = mlflow.artifacts.load_text(f"{run.info.artifact_uri}/report.html")
    assert report == version.report_in(Workspace.of(spec)).read().decode()

    frame = pd.DataFrame(customers(20, seed=3, churned=None)).astype({"age": str})
    frame.loc[0, "age"] = "old"
    for number in (1, 2):
        model = mlflow.pyfunc.load_model(f"models:/churn/{number}")
        pd.testing.assert_frame_equal(model.predict(frame), load_model(spec, number).predict(frame))
    explained = model.predict(frame, params={"explain": 1})
    pd.testing.assert_frame_equal(explained, load_model(spec, 2).predict(frame, explain=1))


@pytest.mark.slow
@pytest.mark.long
def test_a_rollback_from_a_version_with_a_damaged_record_moves_the_alias(server, mlflow, tmp_path):
    published(tmp_path)
    path = spec_file(tmp_path, export__mlflow={"uri": server.url, "name": "restored"})
    run = new_run(Spec.load(path))
    publishing.publish(versions.current(run.workspace).replace(run="second"), run.workspace, keep=5)
    registration.register(run)
    (run.workspace / versions.record_path(2)).write(b"{")
    assert main(["rollback", str(path)]) == 0
    current = mlflow.MlflowClient().get_model_version_by_alias("restored", "current")
    assert current.tags["prefect_tensorflow.version"] == "3"


@pytest.mark.slow
@pytest.mark.long
def test_the_export_task_registers_in_a_users_own_flow(server, mlflow, prefect_server, tmp_path):
    published(tmp_path)
    path = spec_file(tmp_path, export__mlflow={"uri": server.url})
    (tmp_path / "mine.py").write_text(OWN_FLOW)
    subprocess.run([sys.executable, tmp_path / "mine.py", path], env=os.environ | prefect_server.env, check=True)
    assert registered(mlflow, "model") == [1]


@pytest.mark.slow
@pytest.mark.long
def test_a_forecaster_is_registered_by_an_attempt_that_follows_one_cut_off(server, mlflow, tmp_path, monkeypatch):
    history = sales(series=4, periods=84)
    spec = forecast_spec(tmp_path, history, horizon=3, name="demand", export__mlflow={"uri": server.url})
    run_steps(spec)
    with monkeypatch.context() as patch:
        patch.setattr(mlflow.MlflowClient, "create_model_version", None)
        with pytest.raises(TypeError):
            registration.register(new_run(spec))
    for _ in range(2):
        registration.register(new_run(spec))
    assert registered(mlflow, "demand") == [1]
    assert len(mlflow.search_runs(experiment_names=["demand"])) == 1
    forecast = mlflow.pyfunc.load_model("models:/demand@current").predict(history, params={"as_of": "2023-03-01"})
    pd.testing.assert_frame_equal(forecast, load_model(spec).predict(history, as_of="2023-03-01"))


@pytest.mark.slow
@pytest.mark.long
def test_a_model_with_related_tables_is_given_them_when_it_is_loaded(server, mlflow, tmp_path):
    table = pd.DataFrame(customers()).rename_axis("customer").reset_index()
    table[["customer", "age"]].to_csv(facts := tmp_path / "people.csv", index=False)
    (rows := table.drop(columns="age")).to_csv(tmp_path / "data.csv", index=False)
    data = {"train": "data.csv", "entity": "customer", "related": [{"name": "people", "files": "people.csv"}]}
    spec = spec_in(tmp_path, name="related", data=data, model="linear", export__mlflow={"uri": server.url})
    assert run_steps(spec).status == "published"
    registration.register(new_run(spec))
    model = mlflow.pyfunc.load_model("models:/related/1", model_config={"tables": {"people": str(facts)}})
    pd.testing.assert_frame_equal(model.predict(rows), load_model(spec).predict(rows))


@pytest.mark.parametrize(
    ("name", "key"), [("price (€)/rmse", "price ___/rmse"), ("../auc", "_/auc"), ("/a//f1", "_/a/_/f1")]
)
def test_a_targets_name_becomes_a_key_that_mlflow_takes(name, key):
    assert mlflow_server._as_key(name) == key
