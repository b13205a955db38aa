"""Staging a model that has passed, and promoting it."""

import itertools
import json
import uuid
from pathlib import Path

import pytest
from drifting_rows import spec_over_time
from series_data import forecast_spec, sales
from support import PowerCut, built_once, customers, files_in, new_run, published, run_steps, spec_file, write_csv

from prefect_tensorflow import Spec, load_model
from prefect_tensorflow.cli import main
from prefect_tensorflow.errors import InvalidSpecError, RejectedError, UnreadableRecordError
from prefect_tensorflow.registry import cleaning, publishing, staging, versions
from prefect_tensorflow.registry.card import GRAPH
from prefect_tensorflow.steps.export import report_writer
from prefect_tensorflow.steps.file_scoring import evaluate_version, predict
from prefect_tensorflow.steps.promote import promote
from prefect_tensorflow.steps.summary import summarise_promotion
from prefect_tensorflow.steps.train import Training
from prefect_tensorflow.storage.entries import first_damage
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow

APPROVAL = "export.approval=true"
UNREACHABLE = "evaluate.gates=[{metric: auc, min: 2}]"
ROW = {"age": 55, "plan": "basic", "visits": 3}


@built_once
def _waiting(folder):
    published(folder)
    spec = Spec.load(spec_file(folder, model="linear", train__max_steps=300, export__approval=True))
    assert run_steps(spec).status == "staged"


@pytest.fixture
def spec(tmp_path):
    """That of a root with version 1 of a network, and a linear model that is staged."""
    return Spec.load(_waiting(tmp_path) / "spec.yaml")


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Training, "fit", lambda training: pytest.fail("It has trained."))


def staged_in(spec):
    return versions.staged(Workspace.of(spec))


def served_in(spec):
    return versions.served_numbers(Workspace.of(spec))


def promoted(spec, *arguments):
    run = new_run(spec)
    try:
        with run.writing():
            promote(run, *arguments)
    except RejectedError as rejection:
        return summarise_promotion(run, rejection)
    return summarise_promotion(run)


def with_first_settings(spec):
    return spec.with_overrides(["model=dnn", "train.max_steps=60"])


def printed(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_a_repeated_run_leaves_the_staged_model_where_no_server_looks(spec, no_training):
    before, result = staged_in(spec), run_steps(spec.with_overrides(["export.mlflow={uri: 'http://127.0.0.1:1'}"]))
    assert (result.status, result.version, result.baseline) == ("staged", None, 1)
    assert result.steps["train"] == result.steps["evaluate"] == result.steps["export"] == "reused"
    assert not any("export" in change for change in result.changes)
    assert staged_in(spec) == before
    assert served_in(spec) == [1]
    assert Path(result.model).parent.name == "staged"
    assert Path(result.report) == Path(result.model, "assets.extra", "report.html")
    assert "staged for approval" in Path(result.report).read_text()


def test_the_staged_model_can_be_loaded_scored_with_and_reported_on(spec, tmp_path, capsys):
    staged, data = staged_in(spec), [str(tmp_path / "data.csv")]
    folder = staged.folder(Workspace.of(spec)).url
    answer = load_model(spec, "staged").predict(ROW)
    assert answer == load_model(folder).predict(ROW)
    assert answer != load_model(spec).predict(ROW)
    scored = predict(new_run(spec), data, str(tmp_path / "out.csv"), "staged")
    assert (scored.version, scored.rows) == (None, 400)
    evaluation = evaluate_version(new_run(spec), data, "staged")
    assert (evaluation.version, evaluation.published_metrics) == (None, staged.metrics)

    assert f"the staged model: {folder}/" in printed(capsys, "report", tmp_path / "spec.yaml", "staged")
    assert "Waiting since" in printed(capsys, "history", tmp_path / "spec.yaml")
    listed = json.loads(printed(capsys, "history", tmp_path / "spec.yaml", "--json"))["staged"]
    assert (listed["state"], listed["model"], len(listed["evaluations"])) == ("staged", folder, 1)


def test_promoting_publishes_the_staged_files_whatever_has_changed_since(spec, tmp_path, no_training, capsys):
    staged = staged_in(spec)
    (tmp_path / "data.csv").unlink()
    result = promoted(spec.with_overrides(["model=trees"]), "Checked by <Ada>")
    version = versions.current(Workspace.of(spec))
    assert (result.status, result.version, result.metrics) == ("published", 2, staged.metrics)
    assert version.files[GRAPH].digest == staged.files[GRAPH].digest
    assert (version.approval.reason, version.approval.staged_by) == ("Checked by <Ada>", staged.run)
    assert not version.approval.was_judged_again
    assert "Checked by &lt;Ada&gt;" in Path(result.report).read_text()
    assert "UTC: Checked by <Ada>" in printed(capsys, "history", tmp_path / "spec.yaml")
    assert files_in(tmp_path / "runs" / "model" / "staged") == set()
    with pytest.raises(InvalidSpecError, match=r"Nothing is staged .* Version 2 was promoted at"):
        promoted(spec)

    write_csv(tmp_path / "data.csv", customers())
    assert run_steps(spec).status == "unchanged"


def test_a_newer_model_replaces_the_staged_one_and_a_rejected_one_does_not(spec):
    older = staged_in(spec)
    assert run_steps(spec.with_overrides([UNREACHABLE])).status == "rejected"
    assert staged_in(spec) == older

    result = run_steps(spec.with_overrides(["train.max_steps=250"]))
    assert result.notes[0].startswith("It replaces the model that was staged at")
    assert list(Path(result.model).parent.iterdir()) == [Path(result.model)]
    with pytest.raises(InvalidSpecError, match="A newer one may have replaced that"):
        promoted(spec, None, older.folder(Workspace.of(spec)).url)
    assert promoted(spec, None, result.model).version == 2


def test_a_run_that_finds_the_current_model_withdraws_the_staged_one(spec, no_training):
    result = run_steps(with_first_settings(spec))
    assert (result.status, result.version) == ("unchanged", 1)
    assert result.notes[0].endswith("so it is withdrawn.")
    assert staged_in(spec) is None
    assert run_steps(spec).status == "staged"


def test_without_approval_the_same_model_is_published_at_once(spec, no_training):
    staged, result = staged_in(spec), run_steps(spec.with_overrides(["export.approval=false"]))
    assert (result.status, result.version, result.metrics) == ("published", 2, staged.metrics)
    assert versions.current(Workspace.of(spec)).approval is None
    assert staged_in(spec) is None


def test_changed_gates_judge_it_again_on_what_cleaning_has_kept(spec, tmp_path, monkeypatch):
    write_csv(tmp_path / "data.csv", customers(seed=1))
    assert run_steps(spec.with_overrides([UNREACHABLE])).status == "rejected"
    assert cleaning.clean(new_run(spec), dry_run=False)
    monkeypatch.setattr(Training, "fit", None)
    staged, strict = staged_in(spec), spec.with_overrides([UNREACHABLE, "model=trees"])

    result = promoted(strict)
    assert (result.status, result.metrics) == ("rejected", staged.metrics)
    assert "must be at least 2" in result.reason
    assert staged_in(spec) == staged
    with pytest.raises(InvalidSpecError, match="region"):
        promoted(spec.with_overrides(["evaluate.slices=[region]"]))

    assert promoted(strict.with_overrides(["evaluate.override=Known"])).version == 2
    version = versions.current(Workspace.of(spec))
    assert (version.override, version.spec.model) == ("Known", staged.spec.model)
    assert version.approval.was_judged_again


def test_after_a_rollback_it_must_hold_against_the_restored_model(spec):
    workspace, weak = Workspace.of(spec), spec.with_overrides(["ignore=[age]"])
    assert run_steps(weak.with_overrides(["evaluate.override=Weak", "export.approval=false"])).version == 2
    assert run_steps(weak.with_overrides(["train.max_steps=250"])).status == "staged"
    publishing.roll_back(workspace, 1, "rollback", keep=5)
    result = promoted(spec)
    assert (result.status, result.baseline) == ("rejected", 3)
    assert result.notes == ["It was judged again, since the current version has changed."]
    assert served_in(spec) == [1, 2, 3]


def test_a_promotion_that_is_cut_off_after_publishing_publishes_once(spec, monkeypatch):
    run = new_run(spec)
    with monkeypatch.context() as patch:
        patch.setattr(staging, "withdraw", None)
        with pytest.raises(TypeError), run.writing():
            promote(run)
    assert staged_in(spec) is None
    with pytest.raises(InvalidSpecError, match="Nothing is staged"):
        promoted(spec)
    with run.writing():
        assert promote(run).number == 2
    assert summarise_promotion(run).status == "published"
    assert served_in(spec) == [1, 2]


def test_a_damaged_staged_model_is_staged_anew(spec, no_training):
    workspace = Workspace.of(spec)
    (workspace / staged_in(spec).files[GRAPH].path).write(b"damaged")
    assert run_steps(spec).steps["export"] == "ran"
    (workspace / versions.STAGED_RECORD).write(b"{")
    with pytest.raises(UnreadableRecordError, match="The next run that passes replaces it"):
        promoted(spec)
    assert run_steps(spec).steps["export"] == "ran"
    assert promoted(spec).version == 2


@pytest.mark.parametrize("store", ["disk", "memory", pytest.param("s3", marks=pytest.mark.long)])
def test_a_kill_at_any_write_leaves_the_older_staged_model_whole(spec, store, request, monkeypatch):
    root = Path(Workspace.of(spec).url)
    base = {"disk": str(root.parent), "memory": "memory://roots", "s3": "s3://bucket"}[store]
    options = {"s3": request.getfixturevalue("s3").options} if store == "s3" else {}
    workspace = Workspace(url=f"{base}/{uuid.uuid4().hex}", options=options)
    for path in files_in(root):
        if path.startswith(("models", "versions", "staged", "steps/report", "steps/staging")):
            (workspace / path).write((root / path).read_bytes())
    older, current, write = versions.staged(workspace), versions.current(workspace), Location.write

    def stage_with_a_cut(allowed):
        writes = itertools.count()

        def cut(location, data, **options):
            if next(writes) == allowed:
                raise PowerCut
            return write(location, data, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Location, "write", cut)
            return staging.stage(older, staging.new_staging(current), workspace, report_writer("model", workspace))

    for allowed in range(len(older.files) + 1):
        with pytest.raises(PowerCut):
            stage_with_a_cut(allowed)
        assert versions.staged(workspace) == older
        assert first_damage(older.files.values(), workspace) is None
    newer = stage_with_a_cut(None)
    assert {path.partition("/")[0] for path in (workspace / "staged").files()} == {newer.staging.id}
    run = new_run(spec)
    run.workspace = workspace
    assert promote(run).files[GRAPH].digest == older.files[GRAPH].digest
    assert not (newer.folder(workspace) / GRAPH).exists()
    assert versions.staged(workspace) is None


@pytest.mark.long
def test_the_refitted_model_is_staged_and_is_judged_again_without_training(tmp_path, monkeypatch):
    spec = spec_over_time(tmp_path).with_overrides([APPROVAL, "evaluate.backtests=1"])
    result, staged = run_steps(spec), staged_in(spec)
    assert (result.status, result.refit.rows) == ("staged", 1500)
    with pytest.raises(InvalidSpecError, match="no published model, and one that is staged"):
        load_model(spec)
    cleaning.clean(new_run(spec), dry_run=False)
    monkeypatch.setattr(Training, "fit", None)
    assert run_steps(spec).steps["export"] == "reused"

    changed = spec.with_overrides(["evaluate.gates=[{metric: auc, min: 0.5}]", "evaluate.backtests=2"])
    assert promoted(changed).version == 1
    version = versions.current(Workspace.of(spec))
    assert version.approval.was_judged_again
    assert (version.refit, version.judged) == (staged.refit, staged.judged)
    assert version.files[GRAPH].digest == staged.files[GRAPH].digest


@pytest.mark.long
def test_a_forecaster_is_staged_and_is_judged_again_without_training(tmp_path, monkeypatch):
    history = sales(series=4, periods=84, columns=["region"]).assign(note="same")
    spec = forecast_spec(tmp_path, history, horizon=3, export__approval=True)
    expected = load_model(run_steps(spec).model).predict(history)
    cleaning.clean(new_run(spec), dry_run=False)
    monkeypatch.setattr(Training, "fit", None)
    with pytest.raises(InvalidSpecError, match='have no column "note"'):
        promoted(spec.with_overrides(["evaluate.slices=[note]"]))
    assert promoted(spec.with_overrides(["evaluate.gates=[{metric: mase, max: 0}]"])).status == "rejected"
    assert promoted(spec.with_overrides(["evaluate.slices=[store, region]"])).version == 1
    assert load_model(spec).predict(history).equals(expected)
