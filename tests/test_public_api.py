"""What the releases promised their users. The expected values come from them: add to these, and change none."""

import inspect
import json
import operator
import subprocess
import sys
from importlib.metadata import entry_points

import pytest
import yaml
from prefect import Task
from prefect.flows import load_flow_from_entrypoint
from support import REPOSITORY

import prefect_tensorflow
from prefect_tensorflow import RunResult, Spec, tasks
from prefect_tensorflow.cli.arguments import build_parser

# Each lambda is there for its signature.
FUNCTIONS = {
    "Spec.load": lambda path, overrides=(): None,
    "Spec.parse": lambda settings, origin="spec": None,
    "spec_for": lambda data, /, *, validation=None, test=None, **settings: None,
    "load_split": lambda spec, split="train", batch_size=256: None,
    "to_feature_spec": lambda spec: None,
    "from_feature_spec": lambda features: None,
    "training_flow": lambda spec, until=None, force=None: None,
    "prediction_flow": lambda spec, input, output: None,
    "training_step_flow": lambda spec, dataset, lease, afresh=False: None,
}
TASKS = {
    "preprocess": lambda spec: None,
    "validate": lambda spec, dataset: None,
    "train": lambda spec, dataset: None,
    "evaluate": lambda spec, dataset, candidate: None,
    "export": lambda spec, candidate, evaluation: None,
    "predict": lambda spec, input, output: None,
}
PLUGIN_METHODS = {
    "CustomModel": ("build", ["features", "images", "outputs"]),
    "CustomReader": ("read", ["url", "file"]),
    "CustomMetric": ("compute", ["truth", "outputs", "weights"]),
    "TrainingHook": ("after_validation", ["step", "loss", "validation_loss"]),
    "EvaluationHook": ("after_evaluation", ["metrics", "model"]),
}
ERRORS = ["InvalidSpecError", "InvalidDataError", "RejectedError", "BusyError", "StepFailedError"]
FLOW_NAMES = {"training_flow": "train-model", "prediction_flow": "predict", "training_step_flow": "train-step"}
ENTRY_POINTS = [
    # In deploy/prefect.yaml.
    "prefect_tensorflow.flows.training:training_flow",
    "prefect_tensorflow.flows.training_step:training_step_flow",
    "prefect_tensorflow.flows.prediction:prediction_flow",
    # Registered by `serve`.
    "prefect_tensorflow.flows.training.training_flow",
    "prefect_tensorflow.flows.prediction.prediction_flow",
]
COMMAND_LINES = {
    "run s.yaml --until train --force validate --json": {"until": "train", "force": "validate", "json": True},
    "run s.yaml": {"spec": "s.yaml", "until": None, "force": None, "json": False},
    "inspect a.csv --rows 3 --json": {"file": "a.csv", "rows": 3, "json": True},
    "inspect a.csv": {"rows": 5},
    "init a.csv --target y": {"file": "a.csv", "target": ["y"]},
    "init a.csv": {"target": None},
    "predict s.yaml a.csv --output b.csv --json": {"input": "a.csv", "output": "b.csv", "json": True},
    "serve s.yaml --cron @daily": {"cron": "@daily"},
    "serve s.yaml": {"cron": None},
    "history s.yaml --runs 3 --json": {"runs": 3, "json": True},
    "history s.yaml": {"runs": 20},
    "rollback s.yaml 2 --json": {"version": 2, "json": True},
    "rollback s.yaml --to 2": {"version": None, "to": 2},
    "clean s.yaml --dry-run --json": {"dry_run": True, "json": True},
    "clean s.yaml": {"dry_run": False},
    # Release 0.2.
    "init a.csv --target y --target z": {"target": ["y", "z"]},
    "predict s.yaml a.csv --output b.csv --version 2 --explain 3": {"version": 2, "explain": 3},
    "predict s.yaml a.csv --output b.csv --keep a,b": {"keep": ["a,b"]},
    "evaluate s.yaml a.csv --version 2 --json": {"input": "a.csv", "version": 2, "json": True},
    "api s.yaml --host 127.0.0.1 --port 9 --token t": {"host": "127.0.0.1", "port": 9, "token": "t"},
    "report s.yaml 2 --json": {"version": 2, "json": True},
}
# The parameter `spec` as `serve` stored it on users' servers, with one line for each model family.
SERVED_SPECS = list(map(json.loads, (REPOSITORY / "tests/fixtures/served-specs-0.1.jsonl").read_text().splitlines()))


def assert_takes_the_calls_of(released, function):
    """The released parameters keep their names, kinds, positions and any defaults, and new ones are optional."""
    before, now = inspect.signature(released).parameters, inspect.signature(function).parameters
    positional = [name for name, parameter in before.items() if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    assert list(now)[: len(positional)] == positional
    for name, parameter in before.items():
        assert now[name].kind == parameter.kind, name
        if parameter.default is not inspect.Parameter.empty:
            assert now[name].default == parameter.default
    for name in now.keys() - before.keys():
        assert now[name].default is not inspect.Parameter.empty, name


def without_new_keys(now, released):
    """JSON data with only the keys that the released data has, at every depth."""
    if isinstance(now, dict) and isinstance(released, dict):
        return {key: without_new_keys(now[key], released[key]) for key in now if key in released}
    if isinstance(now, list) and isinstance(released, list):
        return [without_new_keys(*pair) for pair in zip(now, released, strict=True)]
    return now


def test_every_released_name_is_exported_and_every_export_loads():
    released = {name.partition(".")[0] for name in [*FUNCTIONS, *PLUGIN_METHODS, *ERRORS]}
    assert released | {"RunResult", "StorageCredentials", "PrefectTensorFlowError"} <= set(prefect_tensorflow.__all__)
    assert all(callable(getattr(prefect_tensorflow, name)) for name in prefect_tensorflow.__all__)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_takes_the_released_calls(name):
    assert_takes_the_calls_of(FUNCTIONS[name], operator.attrgetter(name)(prefect_tensorflow))


@pytest.mark.parametrize("name", TASKS)
def test_a_task_takes_the_released_calls(name):
    task = getattr(tasks, name)
    assert isinstance(task, Task)
    assert_takes_the_calls_of(TASKS[name], task.fn)


@pytest.mark.parametrize("name", PLUGIN_METHODS)
def test_a_plugin_needs_only_its_released_method(name):
    base, (method, parameters) = getattr(prefect_tensorflow, name), PLUGIN_METHODS[name]
    assert base.__abstractmethods__ == {method}
    assert list(inspect.signature(getattr(base, method)).parameters) == ["self", *parameters]


@pytest.mark.parametrize("name", ERRORS)
def test_the_base_error_catches_each_error(name):
    assert issubclass(getattr(prefect_tensorflow, name), prefect_tensorflow.PrefectTensorFlowError)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_prefect_loads_a_deployed_flow_with_its_name_and_parameters(entry_point):
    flow = load_flow_from_entrypoint(entry_point, use_placeholder_flow=False)
    function = entry_point.replace(":", ".").rpartition(".")[2]
    assert flow.name == FLOW_NAMES[function]
    assert_takes_the_calls_of(FUNCTIONS[function], flow.fn)


def test_prefect_loads_every_flow_of_the_deployment_file():
    deployments = yaml.safe_load((REPOSITORY / "deploy/prefect.yaml").read_text())["deployments"]
    flows = [load_flow_from_entrypoint(each["entrypoint"], use_placeholder_flow=False) for each in deployments]
    assert {flow.name for flow in flows} >= set(FLOW_NAMES.values())


@pytest.mark.parametrize("stored", SERVED_SPECS, ids=lambda stored: stored["model"]["type"])
def test_a_deployments_stored_spec_keeps_every_value(stored):
    spec = prefect_tensorflow.training_flow.validate_parameters({"spec": stored})["spec"]
    assert spec == Spec.parse(stored) == Spec(**stored)
    assert without_new_keys(spec.model_dump(mode="json"), stored) == stored


def test_the_collection_gives_prefect_the_released_block():
    (collection,) = entry_points(group="prefect.collections", name="prefect_tensorflow")
    block = collection.load().StorageCredentials
    assert block is prefect_tensorflow.StorageCredentials
    assert block.get_block_type_slug() == "tensorflow-storage-credentials"
    credentials = block(protocol="s3", options={"anon": False}, secrets={"key": "k"})
    assert credentials.storage_options() == {"anon": False, "key": "k"}


def test_installed_scripts_still_find_the_command():
    (script,) = entry_points(group="console_scripts", name="prefect-tf")
    assert script.value == "prefect_tensorflow.cli:main"
    assert callable(script.load())


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_a_released_command_line_parses(line):
    expected = COMMAND_LINES[line] | {"command": line.split()[0], "set": ["a=1", "b=2"]}
    parsed = vars(build_parser().parse_args([*line.split(), "--set", "a=1", "--set", "b=2"]))
    assert without_new_keys(parsed, expected) == expected


def test_the_released_options_of_check_gpu_parse():
    parsed = build_parser().parse_args(["check-gpu", "--only", "dnn", "--device", "cpu", "--json"])
    assert parsed.only == ["dnn"]
    assert parsed.device == "cpu"
    assert parsed.json


def test_a_runs_result_has_the_released_keys():
    released = {
        "status": "failed",
        "steps": dict.fromkeys(["preprocess", "validate", "train", "evaluate", "export"], "not_run"),
        "files": {"processed": 0, "reused": 0},
        "rows": dict.fromkeys(["read", "rejected", "filtered", "unlabelled", "train", "validation", "test"], 0),
        "metrics": {},
        "features": {},
        "notes": [],
    } | dict.fromkeys(["reason", "version", "model", "report", "rejects", "task"])
    assert without_new_keys(RunResult(status="failed").model_dump(mode="json"), released) == released


@pytest.mark.slow
@pytest.mark.long
def test_a_program_that_was_written_against_release_0_2_runs(prefect_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", prefect_server.env["PREFECT_API_URL"])
    program = REPOSITORY / "tests" / "fixtures" / "program-0.2.py"
    ended = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stderr[-3000:]
    assert ended.stdout.endswith("The program has ended.\n")
