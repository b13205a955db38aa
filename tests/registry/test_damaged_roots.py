"""A released root with a damaged, missing or newer record stops the run, and the advice that it gives works."""

import json
import re
import shutil

import pytest
from support import new_run, run_steps

from prefect_tensorflow import InvalidSpecError, Spec
from prefect_tensorflow.cli import main
from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.storage.records import FORMAT

USELESS = ["ignore=[age, plan]", "evaluate.default_gate=true", "train.max_steps=20"]


def edited(change):
    def edit(file):
        content = json.loads(file.read_text())
        change(content, content.get("card", content)["columns"][0])
        file.write_text(json.dumps(content))

    return edit


DAMAGES = {
    "empty": (lambda file: file.write_text(""), "is damaged"),
    "cut short": (lambda file: file.write_bytes(file.read_bytes()[:200]), "is damaged"),
    "hollow": (lambda file: file.write_text('{"format": 1}'), "is damaged"),
    "missing": (lambda file: file.unlink(), "is missing"),
    "newer format": (edited(lambda content, column: content.update(format=FORMAT + 1)), "Upgrade"),
    "newer key": (edited(lambda content, column: content.update(withdrawn=True)), "upgrade"),
    "newer inner key": (edited(lambda content, column: column.update(unit="cents")), "upgrade"),
    "newer value": (edited(lambda content, column: column.update(type="audio")), "upgrade"),
}


@pytest.fixture
def root(stored, tmp_path):
    return tmp_path / "runs" / "model"


def spec_with(root, *settings):
    return Spec.load(root.parent.parent / "spec.yaml", list(settings))


def say(root, capsys, name):
    capsys.readouterr()
    status = main([name, str(root.parent.parent / "spec.yaml"), "--json"])
    return status, json.loads(capsys.readouterr().out)


def assert_a_useless_candidate_is_rejected(root, *settings):
    before = versions.current(new_run(spec_with(root)).workspace)
    result = run_steps(spec_with(root, *settings, *USELESS))
    assert result.status == "rejected", result.reason
    assert result.steps["evaluate"] == "ran"
    assert versions.current(new_run(spec_with(root)).workspace) == before


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("path", ["versions/2.json", "schemas/1.json"])
def test_an_unreadable_record_stops_the_run_and_is_named(stored, root, path, damage):
    spoil, diagnosis = DAMAGES[damage]
    spoil(root / path)
    result = run_steps(stored)
    assert result.status == "invalid"
    assert result.steps["train"] == "not_run"
    assert result.reason.startswith(str(root / path))
    assert diagnosis in result.reason


@pytest.mark.parametrize("damage", DAMAGES)
def test_no_command_passes_over_an_unreadable_current_version(stored, root, capsys, damage):
    DAMAGES[damage][0](root / "versions" / "2.json")
    with pytest.raises(InvalidSpecError, match=r"2\.json"):
        predict(new_run(stored), stored.data.train, str(root / "out.csv"))
    with pytest.raises(InvalidSpecError, match=r"2\.json"):
        clean(new_run(stored), dry_run=False)
    status, history = say(root, capsys, "history")
    assert status == 0
    assert [(v["version"], v["state"]) for v in history["versions"]] == [(1, "kept")]
    assert [(v["version"], v["state"]) for v in history["unreadable"]] == [(2, "current")]


@pytest.mark.slow
def test_an_old_versions_damaged_record_only_warns(stored, root, messages):
    (root / "versions" / "1.json").write_text("")
    assert [version.number for version in versions.recorded(new_run(stored).workspace)] == [2]
    assert any("1.json is damaged" in message for message in messages)
    assert run_steps(stored).status == "published"  # A root from an earlier release trains once more.


def test_a_highest_folder_that_no_run_wrote_stops_the_run_until_it_is_passed(stored, root, capsys):
    shutil.copytree(root / "models" / "1", root / "models" / "7")
    assert "7.json is missing" in run_steps(stored).reason
    assert say(root, capsys, "rollback")[1] | {"model": ""} == {"version": 8, "restores": 2, "model": ""}
    assert run_steps(spec_with(root, "export.keep=1")).version == 9
    assert sorted(folder.name for folder in (root / "models").iterdir()) == ["7", "9"]


@pytest.mark.slow
def test_a_rollback_gets_past_a_damaged_record_and_a_copy_restores_a_later_one(stored, root, capsys):
    (root / "versions" / "2.json").write_text("")
    assert "`prefect-tf rollback`" in run_steps(stored).reason
    assert say(root, capsys, "rollback")[1]["version"] == 3
    (root / "versions" / "3.json").write_text("")
    shutil.copy(re.search(r"copy (\S+) in its place", run_steps(stored).reason)[1], root / "versions" / "3.json")
    assert_a_useless_candidate_is_rejected(root)
    assert run_steps(stored, force="export").version == 4


@pytest.mark.slow
def test_the_only_version_can_be_given_up(stored, root):
    publishing.prune(new_run(stored).workspace, keep=1)
    (root / "versions" / "2.json").write_text("")
    shutil.move(re.search(r"moving (\S+) out", run_steps(stored).reason)[1], root / "aside")
    assert run_steps(stored).version == 3
    assert_a_useless_candidate_is_rejected(root)


@pytest.mark.slow
def test_a_damaged_schema_is_inferred_anew_only_on_request_and_a_copy_restores_a_later_one(stored, root):
    (root / "schemas" / "1.json").write_text("")
    assert "raise data.schema_revision" in run_steps(stored).reason
    revised = spec_with(root, "data.schema_revision=2")
    assert run_steps(revised, force="export").version == 3
    (root / "schemas" / "2.json").unlink()
    shutil.copy(re.search(r"copy (\S+) in its place", run_steps(revised).reason)[1], root / "schemas" / "2.json")
    assert_a_useless_candidate_is_rejected(root, "data.schema_revision=2")
