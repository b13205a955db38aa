"""A root that a release wrote opens whole. tests/fixtures/write_root.py wrote each, and says what it holds."""

import contextlib
import json
import sqlite3
import tarfile
from pathlib import Path

import pytest
from stored import differences
from support import REPOSITORY, built_once, files_in, long, new_run, run_steps

from prefect_tensorflow import Spec, load_model, load_split
from prefect_tensorflow.cli import main
from prefect_tensorflow.execution.runs import LatestEntry, latest_path
from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps.evaluate import evaluate
from prefect_tensorflow.steps.file_scoring import evaluate_version, predict
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.train import train

FIXTURES = REPOSITORY / "tests" / "fixtures"
RELEASES = sorted(path.name.removeprefix("root-").removesuffix(".tar.xz") for path in FIXTURES.glob("root-*.tar.xz"))
TOLERANCE = 1e-5
"""The release's predictions may come from another processor."""
RECORDS = ("versions/", "copies/", "schemas/", "models/", "runs/", "evaluations/")

pytestmark = pytest.mark.parametrize("release", [each if each in ("0.1", "0.2") else long(each) for each in RELEASES])


def unpack(folder, release):
    with tarfile.open(FIXTURES / f"root-{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def churn_in(folder, *overrides):
    return Spec.load(folder / "churn.yaml", list(overrides))


def expected(folder, name):
    return json.loads((folder / "expected" / name).read_text())


def rows_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def remove_batch(folder, batch):
    if (folder / "batches").exists():
        (folder / "batches" / f"{batch}.csv").unlink()
        return
    with contextlib.closing(sqlite3.connect(folder / "app.db")) as database, database:
        database.execute("delete from customers where batch = ?", [batch])


def split_ids(spec):
    return {
        split: sorted(key.decode() for rows in load_split(spec, split) for key in rows["id"].numpy())
        for split in ("validation", "test")
    }


def assert_holds(released, now):
    """All that the release showed is still shown, apart from the places of files, which have moved."""
    if isinstance(released, dict):
        for key in released.keys() - {"model", "report"}:
            assert_holds(released[key], now[key])
    elif isinstance(released, list):
        for pair in zip(released, now, strict=True):
            assert_holds(*pair)
    else:
        assert now == released


@pytest.fixture
def site(tmp_path, release):
    return unpack(tmp_path, release)


@built_once
def _after_the_first_run(folder, release):
    """The root after a run on the rows of version 2, which is the one that was rolled back."""
    remove_batch(unpack(folder, release), 3)
    (folder / "result.json").write_text(run_steps(churn_in(folder)).model_dump_json())


@pytest.fixture
def upgraded(tmp_path, release):
    return _after_the_first_run(tmp_path / "upgraded", release)


def test_the_history_is_the_one_that_the_release_showed(site, capsys):
    assert main(["history", str(site / "churn.yaml"), "--json"]) == 0
    history = json.loads(capsys.readouterr().out)
    assert [version["restores"] for version in history["versions"]] == [None, None, 1]
    assert [run["status"] for run in history["runs"]] == ["published", "published", "rejected"]
    assert_holds(expected(site, "history.json"), history)


@pytest.mark.slow
def test_each_version_predicts_what_it_did(site):
    cases = [(*path.stem.split("-"), path) for path in sorted(site.glob("expected/*.jsonl"))]
    for name, number, path in [*cases, ("churn", "3", site / "expected" / "churn-1.jsonl")]:
        run = new_run(Spec.load(site / f"{name}.yaml"))
        predict(run, [str(site / "new.csv")], str(site / f"{name}-{number}.jsonl"), int(number))
        assert differences(rows_in(path), rows_in(site / f"{name}-{number}.jsonl"), TOLERANCE) == []


@pytest.mark.slow
def test_a_models_folder_loads_outside_its_root(site):
    folder = (site / "runs/churn/models/2").rename(site / "handed-on")
    assert list(load_model(folder).columns) == ["age", "plan", "visits", "id"]


@pytest.mark.slow
def test_a_version_is_judged_on_new_labels(site):
    result = evaluate_version(new_run(churn_in(site)), [str(site / "new.csv")])
    assert result.status == "passed", result.reason
    assert result.published_metrics == expected(site, "history.json")["versions"][2]["metrics"]


@pytest.mark.slow
def test_data_that_the_release_stopped_is_still_stopped(site):
    result = run_steps(churn_in(site))
    assert result.status == "rejected"
    assert result.steps["train"] == "not_run"
    assert 'column "plan": drift' in result.reason


@pytest.mark.slow
def test_a_stored_stop_holds_in_a_flow_that_leaves_out_validate(site):
    run = new_run(churn_in(site, "model={type: linear}", "train.max_steps=1"))
    with run.writing():
        dataset = preprocess(run)
        verdict = evaluate(run, dataset, train(run, dataset)).verdict
    assert not verdict.passed
    assert 'column "plan": drift' in verdict.reason


@pytest.mark.slow
def test_a_rollback_holds_although_the_same_rows_give_another_model(upgraded):
    first = json.loads((upgraded / "result.json").read_text())
    again = run_steps(churn_in(upgraded))
    for result in (first, again.model_dump()):
        assert result["status"] == "unchanged", result["reason"]
        assert result["version"] == 3
        assert "rolled back" in result["reason"]
    assert again.steps["train"] == "reused"
    assert run_steps(churn_in(upgraded), force="export").version == 4


@pytest.mark.slow
def test_the_split_stays_the_same(upgraded):
    assert split_ids(churn_in(upgraded)) == expected(upgraded, "splits.json")


@pytest.mark.slow
def test_a_run_rewrites_none_of_the_records(site, upgraded):
    before, after = site / "runs/churn", upgraded / "runs/churn"
    records = [path for path in files_in(before) if path.startswith(RECORDS)]
    assert "versions/3.json" in records
    assert [path for path in records if (before / path).read_bytes() != (after / path).read_bytes()] == []


@pytest.mark.slow
def test_clean_frees_the_releases_work_but_what_its_versions_need(upgraded):
    spec, root = churn_in(upgraded), upgraded / "runs/churn"
    workspace = new_run(spec).workspace
    second = versions.read(workspace, 2)
    publishing.prune(workspace, keep=1)
    clean(new_run(spec), dry_run=False)
    for step in ("preprocess", "train", "evaluate"):
        entry = getattr(second.entries, step)
        is_reused = entry == LatestEntry.read(workspace / latest_path(step)).entry  # If no revision has risen since.
        assert (root / entry).exists() == is_reused

    current = versions.current(workspace)
    for shard in current.dataset(workspace).all_shards:
        shard.file.read(workspace)
    (root / "models/3/saved_model.pb").write_bytes(b"damaged")
    assert Path(current.with_intact_files(workspace).files["saved_model.pb"].path).is_relative_to(current.entries.train)
    assert current.report_in(workspace).exists()


def test_a_rollback_to_a_version_of_the_release_can_be_read_back(site):
    workspace = new_run(churn_in(site)).workspace
    restored = publishing.roll_back(workspace, 2, "a rollback", keep=5)
    assert versions.current(workspace) == restored
    assert restored.card == versions.read(workspace, 2).card
