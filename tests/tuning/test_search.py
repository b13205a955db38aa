import contextlib
import json
import logging
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import families
import pytest
import yaml
from support import (
    COMMAND,
    PowerCut,
    assert_same_weights,
    chain,
    command,
    customers,
    new_run,
    run_steps,
    serving,
    spec_file,
    spec_in,
    wait_for,
    write_csv,
)

from prefect_tensorflow import Spec
from prefect_tensorflow.execution import progress
from prefect_tensorflow.models import fit
from prefect_tensorflow.models.trees.boosting import Boosting
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.train import candidate_training, train
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.tasks import run_page
from prefect_tensorflow.training.checkpoints import Checkpoints

pytestmark = pytest.mark.slow

# The spec's own learning rate is far too small, so that another trial wins.
TREES = {
    "model": {"type": "trees", "learning_rate": 0.001, "max_depth": 2},
    "train": {"max_steps": 50, "checkpoint_every_steps": 25},
}
RATES = {"key": "model.learning_rate", "low": 0.02, "high": 0.3, "log": True}


def outcomes(tuning):
    return [trial.model_dump(exclude={"seconds"}) for trial in tuning.trials]


@pytest.fixture
def stages(monkeypatch):
    """Counts the stages of 25 rounds that are boosted."""
    grown, grow = [], Boosting.grow_stage
    monkeypatch.setattr(Boosting, "grow_stage", lambda *arguments: grown.append(grow(*arguments)))
    return grown


def test_the_best_trial_is_trained_once_published_shown_and_can_be_pasted(folder, stages):
    spec = spec_in(folder, **TREES, tune={"trials": 3, "space": [RATES]})
    run = chain(new_run(spec))
    candidate, version = run.outputs.train, run.outputs.export
    tuning = candidate.tuning
    assert len(stages) == 3 * 2
    assert tuning.trials[0].settings == {}
    assert tuning.best_trial.loss == candidate.training.validation_loss < tuning.trials[0].loss
    assert tuning.best_trial.loss == min(trial.loss for trial in tuning.trials)
    assert version.settings["model"]["learning_rate"] == tuning.best_trial.settings["model.learning_rate"]
    assert len(list(folder.glob("runs/model/steps/checkpoints/*/"))) == 1
    [(_, artifact)] = run_page._artifacts_of(candidate, run.workspace)
    for page in (artifact, (run.workspace / version.report).read().decode()):
        assert all(trial.outcome in page and trial.settings_in_words[-5:] in page for trial in tuning.trials)

    clean(new_run(spec), dry_run=False)
    again = run_steps(spec)
    assert again.status == "unchanged"
    assert set(again.steps.values()) == {"reused"}
    assert again.tuning == tuning
    pasted = run_steps(spec_in(folder, **TREES | yaml.safe_load(tuning.yaml)), "train")
    assert pasted.steps["train"] == "reused"
    assert len(stages) == 3 * 2

    longer = run_steps(spec_in(folder, **TREES, tune={"trials": 4, "space": [RATES]}), "train")
    assert longer.steps["preprocess"] == "reused"
    assert longer.tuning.trials[:3] == tuning.trials
    assert len(stages) == 4 * 2
    hurried = spec_in(folder, **TREES, tune={"max_seconds": 0.001, "space": [RATES]})
    assert len(run_steps(hurried, "train", force="train").tuning.trials) == 1
    assert len(stages) == 5 * 2


@pytest.mark.long
def test_a_search_that_is_cut_off_in_a_trial_and_cleaned_ends_as_an_undisturbed_one(folder, monkeypatch, stages):
    def spec(name):
        return spec_in(folder, name=name, **TREES, tune={"trials": 3, "space": [RATES]})

    def save_and_die(checkpoints, checkpoint, save=Checkpoints.save):
        save(checkpoints, checkpoint)
        if len(stages) == 5:
            raise PowerCut

    with monkeypatch.context() as patch, pytest.raises(PowerCut):  # noqa: PT012
        patch.setattr(Checkpoints, "save", save_and_die)
        chain(new_run(spec("cut")))
    clean(new_run(spec("cut")), dry_run=False)
    resumed = chain(new_run(spec("cut")), "train").outputs.train
    assert len(stages) == 3 * 2
    undisturbed = chain(new_run(spec("whole")), "train").outputs.train
    assert outcomes(resumed.tuning) == outcomes(undisturbed.tuning)
    assert resumed.identity == undisturbed.identity


def test_workers_share_a_search_and_neither_their_pace_nor_a_loss_changes_it(folder, monkeypatch):
    class Lost(BaseException):
        pass

    tried = []

    def try_out(spec, dataset, workspace, fingerprint, finished):
        rate = spec.model.learning_rate
        tried.append((spec.name, threading.current_thread().name, rate))
        if threading.current_thread().name == "unlucky":
            raise Lost
        time.sleep(0.05 if threading.current_thread().name == "slow" else 0.005)
        return {"state": "finished", "loss": abs(rate - 0.1)}

    def tunings(name, workers):
        steps = {"train": {"deployment": "train-step/pool", "parallel_trials": 3}}
        spec = spec_in(folder, name=name, **TREES, steps=steps, tune={"trials": 16, "space": [RATES]})
        dataset, found = chain(new_run(spec), "preprocess").outputs.preprocess, []

        def work():
            with contextlib.suppress(Lost):
                found.append(outcomes(candidate_training(new_run(spec), dataset).search.run()))

        threads = [threading.Thread(target=work, name=worker) for worker in workers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return found

    monkeypatch.setattr(fit, "try_out", try_out)
    (alone,) = tunings("alone", ["quick"])
    assert tunings("shared", ["unlucky", "slow", "quick"]) == [alone, alone]
    done = [(worker, rate) for name, worker, rate in tried if name == "shared" and worker != "unlucky"]
    assert {worker for worker, _ in done} == {"slow", "quick"}
    assert len(done) == len({rate for _, rate in done}) == 16


def test_a_trial_that_diverges_is_only_a_bad_trial(folder):
    def spec(rate):
        space = [{"key": "train.optimizer.learning_rate", "values": [rate]}]
        settings = {"train__optimizer": {"type": "sgd", "learning_rate": 1e30}, "train__max_steps": 10}
        return spec_in(folder, **settings, model="linear", target="age", tune={"trials": 5, "space": space})

    result = run_steps(spec(0.01), "train")
    assert [trial.state for trial in result.tuning.trials] == ["failed", "finished"]
    assert result.tuning.best == 2
    assert "diverged" in result.tuning.trials[0].reason
    hopeless = run_steps(spec(1e30), "train")
    assert hopeless.status == "invalid"
    assert "no trial gave a model" in hopeless.reason


@pytest.mark.long
def test_progress_covers_the_whole_search_across_its_processes(folder, caplog, monkeypatch):
    spec = spec_in(folder, **TREES, tune={"trials": 2, "space": [RATES]})
    dataset = chain(new_run(spec), "validate").outputs.preprocess
    monkeypatch.setattr(logging.getLogger("prefect_tensorflow"), "propagate", True)
    caplog.set_level(logging.INFO, "prefect_tensorflow")
    caplog.clear()
    train(Run(spec, Workspace.of(spec)), dataset)
    reports = [(progress.fraction_in(record), record.getMessage()) for record in caplog.records]
    fractions = [fraction for fraction, _ in reports if fraction is not None]
    assert fractions == sorted(fractions)
    assert max(fraction for fraction, text in reports if text.startswith("trial 1, ")) <= 0.5
    assert min(fraction for fraction, text in reports if text.startswith("trial 2, ")) > 0.4


def test_a_search_needs_validation_rows(folder):
    result = run_steps(spec_in(folder, data__split={"validation": 0}, tune={"trials": 2}))
    assert result.status == "invalid"
    assert "validation rows, and there are none" in result.reason


@pytest.mark.long
def test_a_sequence_family_is_tuned_in_its_default_space(tmp_path):
    spec = spec_in(tmp_path, **families.word2vec(tmp_path), train__max_steps=3, tune={"trials": 2})
    result = run_steps(spec, "train")
    own, other = result.tuning.trials
    assert own.state == other.state == "finished"
    assert own.loss != other.loss


@pytest.mark.long
def test_hopeless_trials_are_pruned_and_test_rows_decide_nothing(tmp_path):
    def tuning(name, test_rows):
        write_csv(tmp_path / f"{name}.csv", test_rows)
        space = [{"key": "model.learning_rate", "low": 1e-5, "high": 0.3, "log": True}]
        settings = {
            "model": {"type": "trees", "max_depth": 2},
            "train": {"max_steps": 150},
            "tune": {"trials": 8, "space": space},
        }
        return run_steps(spec_in(tmp_path, name=name, data__test=f"{name}.csv", **settings), "train").tuning

    write_csv(tmp_path / "data.csv", customers())
    one, other = tuning("one", customers(seed=1)), tuning("other", customers(seed=2, churned=["yes", "no"] * 200))
    assert outcomes(one) == outcomes(other)
    pruned = [trial for trial in one.trials if trial.state == "pruned"]
    assert pruned
    assert all(len(trial.curve) < 6 and trial.settings["model.learning_rate"] < 0.01 for trial in pruned)


@pytest.mark.long
def test_a_blend_that_is_killed_in_a_trial_ends_with_the_same_trials_and_predictions(folder, prefect_server):
    trees = {"learning_rate": 0.3, "max_depth": 2}
    model = {"type": "auto", "folds": 2, "networks": {"hidden_units": [16]}, "trees": trees, "deep_trees": trees}
    space = [{"key": "model.networks.dropout", "low": 0, "high": 0.5}, RATES | {"key": "model.trees.learning_rate"}]
    path = spec_file(folder, model=model, train__checkpoint_every_steps=20, tune={"trials": 3, "space": space})
    undisturbed = run_steps(Spec.load(path, ["name=whole"]))
    assert {"networks", "trees", "deep_trees"} <= set(undisturbed.tuning.trials[0].member_losses)
    steps = folder / "runs/model/steps"
    with subprocess.Popen([*COMMAND, "run", path], env=os.environ | prefect_server.env) as process:
        try:
            wait_for(lambda: list(steps.glob("trials/*/1/manifest.json")), 200)
            first = set(steps.glob("checkpoints/*/"))
            wait_for(lambda: {m.parents[1] for m in steps.glob("checkpoints/*/*/manifest.json")} - first, 200, 0.01)
        finally:
            process.send_signal(signal.SIGKILL)
    assert len(list(steps.glob("trials/*/*/manifest.json"))) == 1
    finished = command("run", path, "--json", env=prefect_server.env)
    result = json.loads(finished.stdout)
    assert result["status"] == "published", finished.stderr
    assert "Trial 1 of 3" not in finished.stderr
    assert [{k: v for k, v in t.items() if k != "seconds"} for t in result["tuning"]["trials"]] == outcomes(
        undisturbed.tuning
    )
    assert_same_weights(result["model"], undisturbed.model)
    rows = {"age": [25.0, 60.0], "plan": ["pro", "basic"], "visits": [1.0, 9.0]}
    assert serving(Path(result["model"]))(**rows) == serving(undisturbed.model)(**rows)
