"""A model that has passed is trained again on all rows, and the judged one stays what candidates are compared with."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from drifting_rows import rows_over_time, spec_over_time
from support import PowerCut, assert_same_weights, built_once, chain, new_run, run_steps, serving, write_csv

from prefect_tensorflow import Spec
from prefect_tensorflow.registry import cleaning, publishing, versions
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import Checkpoints

pytestmark = [pytest.mark.slow, pytest.mark.long]


@built_once
def _refitted(folder):
    assert run_steps(spec_over_time(folder)).status == "published"


@pytest.fixture
def spec(tmp_path):
    """That of a root with one version, which is refitted."""
    return Spec.load(_refitted(tmp_path) / "spec.yaml")


def current(spec):
    return versions.current(Workspace.of(spec))


def folder_of(files, spec):
    return Path((Workspace.of(spec) / files["saved_model.pb"].path).parent.path)


def risk_of_the_new_plan(folder):
    return serving(folder)(age=[25.0], plan=["new"], day=[99.0])["probabilities"][0][1]


def add_days(folder, first_day):
    write_csv(folder / "days" / f"{first_day}.csv", rows_over_time(4, first_day=first_day, seed=first_day))


def test_the_published_model_has_learned_from_the_latest_rows(spec, messages):
    messages.clear()
    version, again = current(spec), run_steps(spec)
    assert version.refit.is_published
    assert version.refit.rows == 1500
    assert version.refit.metrics == {}
    assert risk_of_the_new_plan(folder_of(version.judged.files, spec)) < 0.3
    assert risk_of_the_new_plan(folder_of(version.files, spec)) > 0.5
    assert version.card.last_period > version.judged.card.last_period
    assert "the judged model, on 150 test rows" in version.report_in(Workspace.of(spec)).read().decode()

    assert again.status == "unchanged"
    assert again.refit == version.refit
    assert again.steps["train"] == again.steps["evaluate"] == "reused"
    assert [message for message in messages if "refit" in message] == []


def test_a_refit_has_the_rounds_of_the_judged_model_and_waits_for_its_verdict(tmp_path):
    spec = spec_over_time(tmp_path)
    assert run_steps(spec, "evaluate").status == "stopped"
    assert run_steps(spec.with_overrides(["evaluate.gates=[{metric: auc, min: 1}]"])).status == "rejected"
    assert not (tmp_path / "runs/model/steps/refit").exists()
    outputs = chain(new_run(spec)).outputs
    judged, refitted = outputs.train.training, outputs.evaluate.refit.model.training
    assert refitted.steps == judged.exported_step < judged.steps
    assert refitted.batch_size == 1500


def test_the_files_of_the_test_are_never_learned_and_score_both_models(tmp_path):
    write_csv(tmp_path / "test.csv", rows_over_time(20, first_day=100, seed=1))
    result = run_steps(spec_over_time(tmp_path, data__test="test.csv"))
    assert result.refit.rows == 1500
    assert result.metrics["auc"] < result.refit.metrics["auc"] < 0.97


def test_a_candidate_is_compared_with_the_judged_model(spec, tmp_path):
    before = current(spec)
    add_days(tmp_path, 100)
    cleaning.clean(new_run(spec), dry_run=False)
    outputs = chain(new_run(spec)).outputs
    scores = outputs.evaluate.scores
    assert outputs.export.number == 2
    assert "Compared with version 1 before its refit on the same rows." in outputs.export.verdict
    assert scores.compared["auc"].rows == scores.rows  # The refitted model has learned from most of them.
    assert scores.current["auc"].value == pytest.approx(before.metrics["auc"], abs=0.06)


def test_without_the_judged_model_its_recorded_score_stands_in(spec, tmp_path):
    shutil.rmtree(folder_of(current(spec).judged.files, spec))
    add_days(tmp_path, 100)
    result = run_steps(spec)
    assert result.status == "published"
    assert "recorded score of version 1" in result.reason


def test_turning_the_refit_off_publishes_the_judged_model_and_a_rollback_holds(spec, messages):
    first, without = current(spec), spec.with_overrides(["train.refit=false"])
    result = run_steps(without)
    assert result.version == 2
    assert result.refit is None
    assert any(message.startswith("Resuming from the checkpoint") for message in messages)
    assert_same_weights(result.model, folder_of(first.judged.files, spec))

    with (run := new_run(spec)).writing():
        restored = publishing.roll_back(run.workspace, None, run.id, keep=5)
    assert restored.judged == first.judged
    assert [run_steps(each).status for each in (without, spec)] == ["unchanged", "unchanged"]
    assert current(spec).number == 3


@pytest.mark.parametrize(("force", "line"), [("train", "refit: running (forced)"), ("export", "refit: reused")])
def test_only_a_forced_training_refits_anew(spec, messages, force, line):
    first, result = current(spec), run_steps(spec, force=force)
    assert result.version == 2
    assert line in messages
    assert_same_weights(result.model, folder_of(first.files, spec))
    cleaning.clean(new_run(spec), dry_run=False)
    assert folder_of(first.judged.files, spec).exists()


def test_a_damaged_file_is_published_anew_from_the_stored_refit(spec, messages):
    (folder_of(current(spec).files, spec) / "variables" / "variables.index").write_bytes(b"")
    assert current(spec).with_intact_files(Workspace.of(spec))
    assert run_steps(spec).version == 2
    assert "refit: reused" in messages


def test_a_refit_that_went_wrong_is_not_published(tmp_path, monkeypatch):
    from prefect_tensorflow.models.trees import family

    def upside_down(table, part):
        labels, weights = labels_and_weights(table, part)
        return 1 - labels, weights

    spec, labels_and_weights = spec_over_time(tmp_path), family.labels_and_weights
    judged = chain(new_run(spec), "evaluate").outputs.train
    monkeypatch.setattr(family, "labels_and_weights", upside_down)
    result = run_steps(spec)
    assert result.status == "published"
    assert not result.refit.is_published
    assert result.warnings == [result.refit.in_words]
    assert current(spec).judged is None
    assert_same_weights(result.model, folder_of(judged.files, spec))
    assert "Passed, but not refitted" in Path(result.report).read_text()
    assert run_steps(spec).warnings == result.warnings


def test_a_warm_start_is_from_the_judged_model_and_an_interrupted_refit_resumes(tmp_path, monkeypatch, messages):
    train = {"epochs": 4, "weights": "latest", "warm_start": True, "checkpoint_every_steps": 50, "xla": False}
    spec = spec_over_time(tmp_path, model="dnn", train=train)
    run_steps(spec)
    add_days(tmp_path, 100)
    run_steps(spec, "evaluate")
    save = Checkpoints.save

    def save_and_die(checkpoints, checkpoint):
        save(checkpoints, checkpoint)
        raise PowerCut

    with monkeypatch.context() as patch, pytest.raises(PowerCut):  # noqa: PT012
        patch.setattr(Checkpoints, "save", save_and_die)
        chain(new_run(spec))
    cleaning.clean(new_run(spec), dry_run=False)
    outputs = chain(new_run(spec)).outputs
    assert "Resuming from the checkpoint of step 50." in messages
    assert outputs.train.training.warm_start_version == 1
    assert outputs.evaluate.refit.model.training.warm_start_version == 1


def test_a_refit_has_the_best_settings_of_a_search(tmp_path):
    tune = {"trials": 2, "space": [{"key": "model.learning_rate", "values": [0.3]}]}
    spec = spec_over_time(tmp_path, model={"type": "trees", "learning_rate": 0.001}, train__max_steps=20, tune=tune)
    outputs = chain(new_run(spec)).outputs
    assert outputs.train.tuning.best == 2
    assert outputs.evaluate.refit.model.training.learning_rate == 0.3


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({}, None),
        ({"predictions__threshold": {"recall": 0.8}}, "predictions.threshold is for"),
        ({"evaluate__gates": [{"metric": "recall", "min": 0.1}]}, "no recall for your gate"),
    ],
)
def test_a_label_of_the_latest_rows_is_learned_unless_the_spec_needs_two_classes(tmp_path, settings, fault):
    spec, rows = spec_over_time(tmp_path, **settings), rows_over_time()
    write_csv(tmp_path / "days" / "0.csv", rows | {"churned": np.where(rows["plan"] == "new", "left", rows["churned"])})
    result = run_steps(spec)
    assert result.refit.is_published == (fault is None), result.reason
    assert current(spec).card.objective.classes == (["no", "yes"] if fault else ["left", "no", "yes"])
    assert fault is None or fault in result.warnings[0]


def test_new_labels_are_checked_by_the_skill_on_rows_that_were_not_learned(tmp_path):
    def with_noise(rows):
        return rows | {"noise": np.random.default_rng(len(rows["day"])).normal(size=len(rows["day"])).round(3)}

    model = {"type": "trees", "learning_rate": 1, "max_depth": 8, "min_child_weight": 0}
    spec = spec_over_time(tmp_path, target=["churned", "noise"], model=model, evaluate__default_gate=False)
    spec = spec.with_overrides(["train={max_steps: 30, weights: latest}"])
    write_csv(tmp_path / "days" / "0.csv", with_noise(rows_over_time()))
    assert run_steps(spec).refit.is_published  # It knows the noise of its own rows by heart.
    write_csv(tmp_path / "days" / "1.csv", with_noise(rows_over_time(10, first_day=100, seed=1)))
    assert run_steps(spec, "validate").status == "stopped"
