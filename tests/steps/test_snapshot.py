"""Snapshots of a query, from run to run."""

import gzip
import uuid
from pathlib import Path

import pytest
from databases import execute, insert, query_spec
from prefect import flow
from prefect.settings import PREFECT_API_URL, temporary_settings
from stored import records_in
from support import chain, customers, new_run, run_steps, spec_file, write_csv

from prefect_tensorflow import StepFailedError, tasks
from prefect_tensorflow.cli import main
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.registry import publishing
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps import preprocess as preprocess_step
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.sources import take_snapshot
from prefect_tensorflow.storage import entries
from prefect_tensorflow.storage.workspace import Workspace

LINEAR = {"model__type": "linear", "train__optimizer__learning_rate": 0.1}


@pytest.fixture
def shop(tmp_path):
    insert(tmp_path / "shop.db", customers())
    return tmp_path / "shop.db"


def snapshot_in(run):
    with run.writing():
        return take_snapshot(run, run.spec.data.query, Login.of(run.spec.data.query), run.id)


def stored_rows(folder):
    """The number of rows in each stored part."""
    files = folder.glob("runs/model/steps/snapshots/*/*/rows.jsonl.gz")
    return sorted(gzip.decompress(file.read_bytes()).count(b"\n") for file in files)


def test_the_same_rows_in_any_order_are_one_snapshot(shop, tmp_path):
    first = snapshot_in(new_run(query_spec(tmp_path)))
    reordered = query_spec(tmp_path, "select * from customers order by age")
    assert snapshot_in(new_run(reordered)) == first
    assert stored_rows(tmp_path) == [400]
    (elsewhere,) = snapshot_in(new_run(reordered.model_copy(update={"name": "other"})))
    assert gzip.decompress(Path(elsewhere.url).read_bytes()) == gzip.decompress(Path(first[0].url).read_bytes())


def test_a_retry_sees_the_rows_of_its_first_attempt_and_the_next_run_does_not(shop, tmp_path):
    first = snapshot_in(run := new_run(query_spec(tmp_path)))
    insert(shop, customers(5, seed=1))
    assert snapshot_in(run) == first
    assert snapshot_in(new_run(run.spec)) != first
    assert stored_rows(tmp_path) == [400, 405]


@pytest.mark.parametrize("limit", [100, 1 << 20])
def test_a_part_is_stored_anew_if_it_is_damaged_and_not_if_it_is_touched(shop, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(entries, "_MAX_BYTES_AT_ONCE", limit)
    (first,) = snapshot_in(new_run(spec := query_spec(tmp_path)))
    content = Path(first.url).read_bytes()
    Path(first.url).write_bytes(content)
    assert snapshot_in(new_run(spec)) == [first]
    Path(first.url).write_bytes(content[::-1])
    (second,) = snapshot_in(new_run(spec))
    assert second.digest == first.digest
    assert second.url != first.url


@pytest.mark.slow
def test_a_growing_table_from_its_first_model_to_cleaning(shop, tmp_path, capsys):
    spec = query_spec(tmp_path, evaluate__gates=[{"metric": "auc", "min": 0.7}], **LINEAR)
    first = chain(new_run(spec))
    assert first.outputs.export.number == 1
    assert first.outputs.preprocess.rows.read == 400
    same = run_steps(query_spec(tmp_path, "select * from customers order by age", **LINEAR), "preprocess")
    assert same.steps["preprocess"] == "reused"
    assert run_steps(spec).status == "unchanged"
    scored = predict(first, [str(write_csv(tmp_path / "new.csv", customers(20, seed=9)))], str(tmp_path / "out.csv"))
    assert scored.rows == 20
    assert scored.rejected == 0
    assert scored.unknown == {}

    # Among all rows, these would pass for a slight drift.
    insert(shop, customers(60, seed=1, age=[400.0 + number for number in range(60)]))
    stopped = run_steps(spec)
    assert stopped.status == "rejected"
    assert stopped.files.processed == 1
    assert stopped.files.reused == 1
    assert 'column "age": drift' in stopped.reason
    assert "leave them out of data.query" in stopped.reason

    execute(shop, "delete from customers where age >= 400")
    insert(shop, customers(300, seed=2))
    grown = chain(new_run(spec))
    assert grown.outputs.export.number == 2
    assert grown.outputs.preprocess.rows.read == 700
    assert "on the same rows" in grown.outputs.evaluate.model_dump_json()
    assert run_steps(spec).status == "unchanged"
    assert main(["history", str(spec_file(tmp_path, data=spec.data.model_dump(include={"query"})))]) == 0
    names = [f"snapshot {file.digest[:8]}" for file in grown.outputs.preprocess.files]
    assert ", ".join(names) in capsys.readouterr().out

    with (undoing := new_run(spec)).writing():
        publishing.roll_back(undoing.workspace, 1, undoing.id, spec.export.keep)
    assert run_steps(spec).status == "unchanged"
    assert stored_rows(tmp_path) == [60, 300, 400]

    execute(shop, "delete from customers where rowid = 1")
    changed = chain(new_run(spec), "validate")
    assert not changed.outputs.validate.findings
    for split in ("train", "validation", "test"):
        assert set(records_in(changed, split)) <= set(records_in(grown, split))
        assert len(set(records_in(first, split)) - set(records_in(changed, split))) <= 1
    clean(new_run(spec), dry_run=False)
    assert stored_rows(tmp_path) == [300, 399, 400]
    assert len(list(tmp_path.glob("runs/model/steps/snapshots/*/manifest.json"))) == 3


@pytest.mark.slow
@pytest.mark.long
def test_a_task_in_a_flow_of_ones_own_retries_with_the_same_rows(shop, tmp_path, prefect_server, monkeypatch):
    attempts = []

    def fail_once(*arguments):
        insert(shop, customers(5, seed=1))
        attempts.append(arguments)
        if len(attempts) == 1:
            raise StepFailedError("A fault after the snapshot.")

    monkeypatch.setattr(preprocess_step, "_stored_schema", fail_once)
    spec = query_spec(tmp_path, data__test=str(write_csv(tmp_path / "test.csv", customers(50, seed=3))))
    with temporary_settings({PREFECT_API_URL: prefect_server.env["PREFECT_API_URL"]}):
        dataset = flow(lambda: tasks.preprocess.with_options(retry_delay_seconds=0)(spec), name="own")()
    assert len(attempts) == 2
    assert [(file.role, file.rows.read) for file in dataset.files] == [("train", 400), ("test", 50)]


@pytest.mark.slow
@pytest.mark.long
def test_a_snapshot_lies_on_s3(shop, tmp_path, s3):
    spec = query_spec(tmp_path, root=f"s3://bucket/{uuid.uuid4().hex}", **LINEAR)

    def files_of(until):
        run = chain(Run(spec, Workspace.of(spec, {"s3": s3.options}), in_process=True), until)
        return run.statuses["preprocess"], [file.rows.read for file in run.outputs.preprocess.files]

    assert [files_of("export"), files_of("preprocess")] == [("ran", [400]), ("reused", [400])]
    insert(shop, customers(50, seed=1))
    assert files_of("preprocess") == ("ran", [400, 50])
