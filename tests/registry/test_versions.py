"""Publishing versions, and rolling back."""

import contextlib
import itertools
import os
import shutil
import uuid
from pathlib import Path

import pytest
from support import PowerCut, chain, files_in, new_run

from prefect_tensorflow.errors import LeaseError
from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.registry.card import obstacle_to_reading
from prefect_tensorflow.schema.statistics import ColumnStatistics, Counts, Statistics
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.workspace import Workspace


def test_a_watcher_never_sees_half_a_version_and_a_retry_adds_none(stored, tmp_path, monkeypatch):
    run, models, write = new_run(stored), tmp_path / "runs" / "model" / "models", Location.write
    whole, writes = files_in(models / "2"), []

    def watched(location, data, **options):
        assert all(files_in(version) == whole for version in models.iterdir())
        writes.append(location.name)
        if len(writes) == 4:
            raise OSError("cut off")
        return write(location, data, **options)

    monkeypatch.setattr(Location, "write", watched)
    with pytest.raises(OSError, match="cut off"):
        publishing.roll_back(run.workspace, 1, "run", keep=5)
    assert versions.current(run.workspace).number == 2
    assert [publishing.roll_back(run.workspace, number, "run", keep=5).number for number in (1, 2)] == [3, 4]
    assert writes[-1] == "saved_model.pb"


@pytest.fixture(params=["disk", "memory", pytest.param("s3", marks=[pytest.mark.slow, pytest.mark.long])])
def new_workspace(request, stored):
    """Makes a fresh copy of the released root, with its versions 1 and 2, on one kind of store."""
    root, options = Path(new_run(stored).workspace.url), {}
    base = {"disk": str(root.parent), "memory": "memory://roots", "s3": "s3://bucket"}[request.param]
    if request.param == "s3":
        options = {"s3": request.getfixturevalue("s3").options}

    def copy():
        workspace = Workspace(url=f"{base}/{uuid.uuid4().hex}", options=options)
        for path in files_in(root):
            if path.startswith(("models", "versions")):
                (workspace / path).write((root / path).read_bytes())
        return workspace

    return copy


def taking_over(workspace):
    """The workspace of a writer that has taken the lease, from whoever held it."""
    with lease.hold(workspace / lease.FOLDER) as number:
        return workspace.replace(lease_number=number)


def roll_back_with_a_break(workspace, before_write, action, keep):
    """Publishes version 1 anew, and calls `action` before one of its writes. Returns whether it made that many."""
    writes = []

    def counted(method):
        def call(location, *arguments, **options):
            writes.append(location)
            if len(writes) == before_write:
                patch.undo()
                action()
            return method(location, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(LeaseError, PowerCut):
        for name in ("write", "create", "move_to"):
            patch.setattr(Location, name, counted(getattr(Location, name)))
        publishing.roll_back(workspace, 1, "first", keep)
    return len(writes) >= before_write


def numbers_in_models(workspace):
    return {int(path.partition("/")[0]) for path in (workspace / "models").files()}


def assert_whole(workspace):
    for number in versions.served_numbers(workspace):
        for file in versions.read(workspace, number).files.values():
            file.read(workspace)


@pytest.mark.slow
def test_a_writer_that_lost_the_lease_at_any_point_changes_and_prunes_no_version(new_workspace):
    for point in itertools.count(1):
        workspace, published = new_workspace(), []
        second = versions.read(workspace, 2).replace(run="second")

        def take_over(workspace=workspace, second=second, published=published):
            published.append(publishing.publish(second, taking_over(workspace), keep=5))

        if not roll_back_with_a_break(taking_over(workspace), point, take_over, keep=1):
            break
        assert versions.current(workspace) == published[0]
        assert versions.served_numbers(workspace)[:2] == [1, 2]
        assert_whole(workspace)
    assert point > 9


def test_a_number_that_a_killed_export_has_shown_is_not_used_again(new_workspace):
    def die():
        raise PowerCut

    for point in itertools.count(1):
        workspace = new_workspace()
        if not roll_back_with_a_break(workspace, point, die, keep=5):
            break
        assert versions.current(workspace).number == 2
        seen = numbers_in_models(workspace)
        number = publishing.roll_back(workspace, 1, "second", keep=5).number
        assert number > max(seen)
        assert numbers_in_models(workspace) == {1, 2, number}
        assert_whole(workspace)
    assert point > 9


def test_a_removed_versions_number_is_not_used_again_and_its_record_stays(stored):
    workspace = new_run(stored).workspace
    first, second = versions.recorded(workspace)
    shutil.rmtree(second.folder(workspace).path)
    third = publishing.publish(first, workspace, keep=5)
    assert third.number == 3
    assert versions.recorded(workspace) == [first, second, third]
    shutil.rmtree(third.folder(workspace).path)
    (workspace / "versions" / "3.json").remove()
    assert publishing.publish(first, workspace, keep=5).number == 4


def test_a_version_and_its_record_are_on_the_disk_before_the_version_appears(stored, monkeypatch):
    workspace, synced, fsync, rename = new_run(stored).workspace, [], os.fsync, os.rename
    root = Path(workspace.url)
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino) or fsync(file))
    monkeypatch.setattr(os, "rename", lambda *paths: synced.append("rename") or rename(*paths))
    publishing.roll_back(workspace, 1, "run", keep=5)
    paths = [root / "versions", root / "versions" / "3.json", root / "models" / "3", *root.glob("models/3/**/*")]
    assert {path.stat().st_ino for path in paths} <= set(synced[: synced.index("rename")])
    assert synced[-1] == (root / "models").stat().st_ino


def test_a_candidates_earlier_version_is_found_without_reading_other_records(stored, monkeypatch):
    workspace = new_run(stored).workspace
    version = versions.current(workspace)
    for candidate in "abacd":  # As the versions 3 to 7.
        publishing.publish(version.replace(candidate=candidate), workspace, keep=9)
    (workspace / versions.CANDIDATES / "a" / "6").write(b"")  # As from an export that was killed.
    names, read = [], Location.read
    monkeypatch.setattr(Location, "read", lambda location: names.append(location.name) or read(location))
    assert versions.last_number_of("a", workspace, below=7) == 5
    assert versions.last_number_of("a", workspace, below=5) == 3
    assert versions.last_number_of("new", workspace, below=7) is None
    assert names == ["6.json", "5.json", "3.json"]


def test_a_model_that_knows_only_decomposed_values_cannot_be_scored_on_composed_records(stored):
    run = chain(new_run(stored), "preprocess")
    card, schema = versions.current(run.workspace).card, run.outputs.preprocess.schema

    def obstacle(value):
        learned = Statistics(columns={"plan": ColumnStatistics(counts=Counts(top={value: 9}, capacity=9))})
        return obstacle_to_reading(card, schema, learned)

    assert obstacle("Qu\u00e9bec") is None
    assert "decomposed" in obstacle("Que\u0301bec")
