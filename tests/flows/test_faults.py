"""Kills and storage faults in real runs. Afterwards there is one version, with the weights of an unbroken run."""

import json
import random
import shutil

import pytest
from support import (
    REPOSITORY,
    assert_same_weights,
    built_once,
    command,
    customers,
    exhaustive,
    long,
    output_of,
    run_steps,
    serving,
    spec_file,
    write_csv,
)

from prefect_tensorflow import Spec
from prefect_tensorflow.spec import STEPS

SETTINGS = {
    "data__train": "days",
    "beam": {"workers": 1},  # So few rows would otherwise be read without Beam.
    "train": {"max_steps": 1200, "checkpoint_every_steps": 150, "steps_per_execution": 20},
    "steps": {step: {"retry_delay_seconds": 0} for step in STEPS},
}
# Each step's paths, and how many writes and reads it makes to them at least.
PLACES = {
    "preprocess": ("/steps/(pieces|preprocess/.*/)", 17, 6),
    "validate": ("/steps/(validate|preprocess/.*/.*/)", 2, 1),
    "train": ("/steps/(checkpoints|train/.*/)|tfrecord", 40, 6),
    "evaluate": ("/steps/evaluate/.*/|/model/variables/", 2, 2),
    "export": ("/(steps/export|versions)/|/model/variables/", 9, 0),
}


def faults():
    """Seeded. A kill comes in the middle of a write or, in training, some time after one."""
    chance = random.Random(0)
    kills = [("preprocess", 8), ("validate", 2), ("train", 14), ("evaluate", 2), ("export", 6)]
    for step, times in kills:
        for turn, count in enumerate(sorted(chance.sample(range(1, PLACES[step][1] + 1), times))):
            kind = "kill flow" if turn % 2 or step in ("validate", "export") else "kill child"
            delay = round(chance.uniform(0.01, 0.1), 3) if step == "train" and count < 25 and turn % 3 else 0
            yield step, "write", kind, count, delay
    for step in ("preprocess", "train", "export"):
        for kind in ("fail", "cut short", "full disk"):
            yield step, "write", kind, chance.randint(1, PLACES[step][1]), 0
    for step in ("preprocess", "train", "evaluate"):
        for kind in ("fail", "cut short"):
            yield step, "read", kind, chance.randint(1, PLACES[step][2]), 0


FAULTS = list(faults())
IN_EVERY_TEST_RUN = (15,)
IN_CI = (2, 5, 8, 11, 18, 21, 24, 27, 29, 31, 34, 36, 38, 42, 45)
"""With those, each step and each kind of fault."""


def strike(site, server, step, **fault):
    """Runs the command until a step, with a fault that ends the flow or costs one attempt. Returns what it printed."""
    folder = server.folder / "fault"  # The same for all tests, so that their commands share a warm process.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "fault.json").write_text(json.dumps({"delay": 0, **fault}))
    injection = {"FAULT": str(folder), "PYTHONPATH": f"{REPOSITORY / 'tests' / 'injection'}:{REPOSITORY}"}
    struck = command("run", site / "spec.yaml", "--until", step, env=server.env | injection)
    assert (folder / "counter").stat().st_size >= fault["count"]
    assert struck.returncode == (-9 if fault["kind"] == "kill flow" else 0), struck.stderr
    assert fault["kind"] == "kill flow" or "attempt 1 failed" in struck.stderr
    return struck.stderr


@built_once
def copies_before_each_step(folder):
    for day in range(3):
        write_csv(folder / "site" / "days" / f"{day}.csv", customers(seed=day))
    spec = Spec.load(spec_file(folder / "site", **SETTINGS))
    for step in STEPS:
        shutil.copytree(folder / "site", folder / step)
        run_steps(spec, step)


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    """Copies of a root as it is before each step, and the unbroken run's model."""
    folder = copies_before_each_step(tmp_path_factory.mktemp("stages"))
    return folder, folder / "site" / "runs" / "model" / "models" / "1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "operation", "kind", "count", "delay"),
    [
        fault if n in IN_EVERY_TEST_RUN else (long if n in IN_CI else exhaustive)(*fault)
        for n, fault in enumerate(FAULTS)
    ],
)
def test_a_fault_costs_nothing(stages, prefect_server, tmp_path, step, operation, kind, count, delay):
    site = shutil.copytree(stages[0] / step, tmp_path / "site")
    if step != "preprocess":
        run_steps(Spec.load(site / "spec.yaml"), "preprocess")
    strike(site, prefect_server, step, operation=operation, kind=kind, count=count, delay=delay, path=PLACES[step][0])

    result = run_steps(Spec.load(site / "spec.yaml"))
    assert [path.name for path in (site / "runs" / "model" / "models").iterdir()] == [str(result.version)]
    # An export that was cut off after it had claimed its number leaves that number unused.
    assert result.version in ((1, 2) if step == "export" else (1,)), result.reason
    assert_same_weights(result.model, stages[1])


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("beam", [SETTINGS["beam"], {}], ids=["in Beam", "without Beam"])
def test_a_kill_in_a_piece_changes_no_record(stages, prefect_server, tmp_path, beam):
    site = shutil.copytree(stages[0] / "preprocess", tmp_path / "site")
    spec = Spec.load(spec_file(site, **SETTINGS | {"beam": beam}))
    strike(site, prefect_server, "preprocess", operation="write", kind="kill child", count=2, path="/steps/pieces/")
    assert ("apache_beam" in (prefect_server.folder / "fault" / "stack").read_text()) == bool(beam)
    unbroken = output_of("preprocess", Spec.load(stages[0] / "site" / "spec.yaml"))
    assert output_of("preprocess", spec).identity == unbroken.identity


@pytest.fixture(scope="module")
def undisturbed(request, tmp_path_factory):
    """A family's site as it is before `train`, and the unbroken run's model."""
    folder = tmp_path_factory.mktemp(request.param)
    write_csv(folder / "site" / "data.csv", customers(900))
    blend = {"folds": 3, "networks": {"hidden_units": [32]}}
    settings = {"model": blend if request.param == "auto" else request.param, "steps": SETTINGS["steps"]}
    train = {"max_steps": 100, "checkpoint_every_steps": 25, "xla": False}
    spec = Spec.load(spec_file(folder / "site", **settings, train=train))
    run_steps(spec, "validate")
    shutil.copytree(folder / "site", folder / "train")
    return folder / "train", run_steps(spec).model


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("undisturbed", "operation", "path", "kind", "resumed_step"),
    [
        pytest.param("auto", "write", "/checkpoints/[^/]+/75/.*/", "kill flow", 50, id="networks"),
        pytest.param("auto", "write", "/trees-50/.*/", "kill flow", 50, id="trees"),
        pytest.param("auto", "log", "^blending$", "kill child", 100, id="blending"),
        pytest.param("trees", "write", "/checkpoints/[^/]+/75/.*/", "kill flow", 50, id="trees alone"),
    ],
    indirect=["undisturbed"],
    scope="module",
)
def test_a_kill_in_any_phase_changes_no_prediction(
    undisturbed, prefect_server, tmp_path, messages, operation, path, kind, resumed_step
):
    site = shutil.copytree(undisturbed[0], tmp_path / "site")
    printed = strike(site, prefect_server, "train", operation=operation, path=path, kind=kind, count=1)
    result = run_steps(Spec.load(site / "spec.yaml"))
    assert result.version == 1, result.reason
    assert f"Resuming from the checkpoint of step {resumed_step}." in " ".join([printed, *messages])
    assert_same_weights(result.model, undisturbed[1])
    rows = customers(50, seed=1, churned=None)
    assert serving(result.model)(**rows) == serving(undisturbed[1])(**rows)
