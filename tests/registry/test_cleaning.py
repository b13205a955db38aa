"""Cleaning removes the stored work that nothing needs."""

import errno
import shutil
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from support import built_once, chain, customers, files_in, new_run, run_steps, spec_file, write_csv

from prefect_tensorflow import BusyError, Spec
from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.storage.entries import Entry, first_damage
from prefect_tensorflow.storage.records import Record


@built_once
def two_versions(folder):
    write_csv(folder / "data.csv", customers())
    for steps in (20, 40):
        chain(new_run(Spec.load(spec_file(folder, model="linear", train__max_steps=steps))))


def clean_after_pruning(spec):
    """Keeps one version, leaves an abandoned attempt and some files of a user's in the root, and cleans it."""
    root = Path(new_run(spec).workspace.url)
    attempt = next(root.glob("steps/pieces/*/*/"))
    abandoned = shutil.copytree(attempt, attempt.parent / ("0" * 12))
    foreign = [root / "notes.txt", root / "steps" / "mine.json", abandoned / "keep-me.txt"]
    for path in foreign:
        path.write_text("mine")
    publishing.prune(new_run(spec).workspace, keep=1)
    before = files_in(root)
    listed = clean(new_run(spec), dry_run=True)
    assert files_in(root) == before
    with new_run(spec).writing(), pytest.raises(BusyError):
        clean(new_run(spec), dry_run=False)
    assert clean(new_run(spec), dry_run=False) == listed
    assert {path for path in before - files_in(root) if not path.startswith("lease")} == set(listed)
    assert files_in(abandoned) == {"keep-me.txt"}
    assert len(list(root.glob("steps/train/*/"))) == 1
    assert all(path.exists() for path in foreign)


@pytest.mark.slow
def test_clean_frees_what_nothing_needs_and_only_that(tmp_path):
    spec = Spec.load(two_versions(tmp_path) / "spec.yaml")
    clean_after_pruning(spec)
    result = run_steps(spec)
    assert result.status == "unchanged"
    assert result.files.processed == 0
    assert result.steps["train"] == "reused"


def test_clean_knows_the_files_of_a_release_that_left_no_marks(stored):
    clean_after_pruning(stored)
    workspace = new_run(stored).workspace
    shards = versions.current(workspace).dataset(workspace).all_shards
    assert first_damage([shard.file for shard in shards], workspace) is None


@pytest.mark.slow
def test_a_kept_versions_report_stays_after_its_step_was_done_again(tmp_path):
    spec = Spec.load(two_versions(tmp_path) / "spec.yaml")
    workspace = new_run(spec).workspace
    assert run_steps(spec, "evaluate", force="evaluate").steps["evaluate"] == "ran"
    clean(new_run(spec), dry_run=False)
    assert [(workspace / version.report).exists() for version in versions.recorded(workspace)] == [True, True]


def test_clean_works_on_a_full_disk_but_not_beside_a_run(stored, tmp_path, monkeypatch):
    def full(fs, path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    root = tmp_path / "runs" / "model"
    publishing.prune(new_run(stored).workspace, keep=1)
    listed = clean(new_run(stored), dry_run=True)
    with new_run(stored).writing():
        before = files_in(root)
        monkeypatch.setattr(LocalFileSystem, "pipe_file", full)
        with pytest.raises(BusyError):
            clean(new_run(stored), dry_run=False)
    assert clean(new_run(stored), dry_run=False) == listed
    assert before - files_in(root) == set(listed) != set()


@pytest.mark.parametrize("is_committed", [True, False])
def test_clean_knows_files_of_any_name_that_an_attempt_wrote(stored, is_committed):
    workspace = new_run(stored).workspace
    attempt = Entry(workspace=workspace, kind="train", inputs={"family": "new"}).attempt()
    ours, theirs = workspace / attempt.write("model/forest.bin", b"trees").path, workspace / attempt.path / "mine.bin"
    theirs.write(b"mine")
    if is_committed:
        attempt.commit(Record())
    clean(new_run(stored), dry_run=False)
    assert not ours.exists()
    assert theirs.exists()
