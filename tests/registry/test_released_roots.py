"""What the first release stored, for each model family, opens whole and gives the predictions that the release gave.

A folder of the fixture holds a spec, its data and two roots: `runs` with a published version, and `interrupted` with
the same training as it was after the checkpoint of step 20. predictions.json is what the finished model predicted.
To keep the fixture small, the checkpoint of step 20 is the only one in it.
The last tests use the smaller root of the fixture `stored`.
"""

import json
import logging
import shutil
import tarfile
from pathlib import Path

import fsspec
import pytest
import tensorflow as tf
from stored import as_lists, candidate_of, differences, predictions_of, records_in
from support import REPOSITORY, chain, customers, exhaustive, new_run, run_steps, serving, write_csv

from prefect_tensorflow import Spec
from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.steps.file_scoring import predict

pytestmark = pytest.mark.slow

CASES = ("linear", "dnn", "regression", "cnn", "backbone", "custom", "word2vec", "seq2seq", "ctc")
TOLERANCE = 2e-3
"""The release's predictions may come from another processor."""


def cases(usual):
    """Runs a test on every case. All but the `usual` one are left to `make exhaustive`."""
    return pytest.mark.parametrize(
        "site", [name if name == usual else exhaustive(name) for name in CASES], indirect=True
    )


@pytest.fixture
def site(request, tmp_path, monkeypatch):
    """A case's folder. Its spec names the files in fsspec's memory, so they are copied there."""
    with tarfile.open(REPOSITORY / "tests" / "fixtures" / "format-1-families.tar.gz") as archive:
        archive.extractall(tmp_path, [m for m in archive if m.name.startswith(f"{request.param}/")], filter="data")
    folder = tmp_path / request.param
    if request.param == "custom":
        monkeypatch.syspath_prepend(folder / "plugins")
    for file in filter(Path.is_file, folder.iterdir()):
        fsspec.filesystem("memory").pipe(f"released/{file.name}", file.read_bytes())
    return folder


def differences_from_release(predictions, site, tolerance=TOLERANCE):
    return differences(json.loads((site / "predictions.json").read_text()), predictions, tolerance)


@pytest.mark.parametrize("site", CASES, indirect=True)
def test_a_published_model_gives_the_answers_that_it_gave(site):
    run = chain(new_run(Spec.load(site / "spec.yaml")), "validate")
    assert run.outputs.validate.stops == []
    model = tf.saved_model.load(str(Path(run.workspace.url, "models", "1")))
    answers = model.signatures["examples"](examples_bytes=tf.constant(records_in(run, "test")[:4]))
    assert differences_from_release(as_lists(answers), site) == []


@cases("regression")
@pytest.mark.long
def test_a_published_root_trains_once_more_and_compares_with_its_version(site):
    # The release took the rows in another order. After so few steps, chance decides which model is the better.
    spec = Spec.load(site / "spec.yaml", ["evaluate.override=an upgrade"])
    result = run_steps(spec)
    assert result.status == "published", result.reason
    assert result.version == 2
    assert result.baseline == 1
    assert "Compared with version 1" in result.reason
    assert result.steps["train"] == "ran"
    again = run_steps(spec)
    assert again.status == "unchanged"
    assert set(again.steps.values()) == {"reused"}


@pytest.mark.parametrize("site", ["dnn"], indirect=True)
@pytest.mark.long
def test_a_spec_without_a_model_trains_a_blend_once_which_must_pass_the_gates(site, messages):
    settings = json.loads((site / "spec.yaml").read_text())
    del settings["model"]
    settings["train"]["warm_start"] = True
    (site / "plain.yaml").write_text(json.dumps(settings))
    demanding = run_steps(Spec.load(site / "plain.yaml", ["evaluate.gates=[{metric: log_loss, max: 0}]"]))
    assert demanding.status == "rejected"
    assert demanding.steps["train"] == "ran"
    assert "Version 1 is of another model family, so training starts afresh." in messages

    result = run_steps(Spec.load(site / "plain.yaml"))
    assert result.status == "published", result.reason
    assert result.version == 2
    assert result.steps["train"] == "reused"
    assert "Compared with version 1" in result.reason
    assert any("networks (weight" in note and "trees (weight" in note for note in result.notes)
    again = run_steps(Spec.load(site / "plain.yaml"))
    assert again.status == "unchanged"
    assert set(again.steps.values()) == {"reused"}


@cases("dnn")
@pytest.mark.long
def test_an_interrupted_training_starts_again_and_ends_as_on_a_new_root(site, messages):
    shutil.rmtree(site / "runs")
    (site / "interrupted").rename(site / "runs")
    run = chain(new_run(Spec.load(site / "spec.yaml")))
    assert "Resuming from the checkpoint of step 20." not in messages
    assert run.statuses["train"] == "ran"
    assert run.outputs.export.number == 1
    new = chain(new_run(Spec.load(site / "spec.yaml", ["root=new"])), "train")
    assert predictions_of(run, candidate_of(run)) == predictions_of(new, candidate_of(new))


@cases("linear")
def test_a_warm_start_finds_every_weight(site, caplog):
    without_learning = ["train.max_steps=1", "train.optimizer.learning_rate=0.000000001"]
    run = chain(new_run(Spec.load(site / "spec.yaml", ["train.warm_start=true", *without_learning])), "train")
    assert run.outputs.train.training.warm_start_version == 1
    warnings = (r for r in caplog.records if r.name.startswith("prefect_tensorflow") and r.levelno >= logging.WARNING)
    warned = [record.getMessage() for record in warnings]
    if site.name == "seq2seq":  # The release had no convolution over the source.
        assert [message.split()[0] for message in warned] == ["2"]
        assert "have no match in it, and start afresh" in warned[0]
        return
    assert warned == []
    # One step moves the statistics of a batch normalisation a little, whatever the learning rate.
    assert differences_from_release(predictions_of(run, candidate_of(run)), site, tolerance=0.03) == []


def test_a_root_of_format_1_opens_whole(stored, tmp_path):
    assert [version.number for version in versions.recorded(new_run(stored).workspace)] == [1, 2]
    assert serving(tmp_path / "runs/model/models/2")(age=[70], plan=["basic"], visits=[5])["prediction"] == ["yes"]
    assert predict(new_run(stored), stored.data.train, str(tmp_path / "out.csv")).rejected == 0
    result = run_steps(stored)
    assert result.status == "published", result.reason
    assert result.version == 3
    assert result.steps["train"] == "ran"
    assert "Compared with version 2" in result.reason
    assert run_steps(stored).status == "unchanged"


def test_a_version_of_format_1_is_the_baseline_of_the_data_checks(stored, tmp_path):
    write_csv(tmp_path / "new.csv", customers(seed=1, plan=["gold"] * 400))
    result = run_steps(Spec.load(tmp_path / "spec.yaml", ["data.train=[data.csv, new.csv]"]), "validate")
    assert result.status == "rejected"
    assert 'column "plan": drift' in result.reason


def test_the_training_after_an_upgrade_does_not_undo_a_rollback(stored):
    publishing.roll_back(new_run(stored).workspace, 1, "a rollback", keep=5)
    result = run_steps(stored)
    assert result.status == "unchanged", result.reason
    assert result.version == 3
    assert result.steps["train"] == "ran"


def test_a_rollback_holds_if_the_spec_names_the_model_that_was_the_releases_default(tmp_path):
    with tarfile.open(REPOSITORY / "tests" / "fixtures" / "root-0.1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "batches" / "3.csv").unlink()
    file = tmp_path / "runs/churn/versions/2.json"
    undone = json.loads(file.read_text())
    del undone["spec"]["model"]  # As the release recorded `model: dnn`.
    file.write_text(json.dumps(undone))
    result = run_steps(Spec.load(tmp_path / "churn.yaml", ["model={type: dnn}"]))
    assert result.status == "unchanged", result.reason
    assert "rolled back" in result.reason
