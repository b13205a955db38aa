"""The golden tests' own rules."""

import json
import typing

import pytest
import recording
from parts import OWNERS, revision_of, set_revision

from prefect_tensorflow.spec.features import Feature
from prefect_tensorflow.spec.models import Model
from prefect_tensorflow.spec.reading import ColumnType, Reading

OWN_CASES = {"reader": "reader-{}", "parser": "parser-{}", "statistics": "statistics", "objective": "evaluation-*"}
"""The cases that must hold each kind of part, since many others merely depend on it."""


@pytest.mark.parametrize("part", OWNERS)
def test_every_part_has_a_golden_case(part):
    kind, _, name = part.partition(" ")
    pattern = OWN_CASES.get(kind, "*").format(name)
    cases = [path for path in recording.FOLDER.glob(f"{pattern}.json") if not path.name.startswith("defaults-")]
    assert any(json.loads(path.read_text())["revisions"].get(part) == revision_of(part) for path in cases)


def test_all_that_a_spec_can_name_has_a_revision():
    def types_in(union):
        return [section.model_fields["type"].default for section in typing.get_args(typing.get_args(union)[0])]

    formats = typing.get_args(typing.get_args(Reading.model_fields["format"].annotation)[0])
    named = {
        "reader": [*formats, "images", "custom"],
        "parser": typing.get_args(ColumnType),
        "encoder": types_in(Feature),
        "family": types_in(Model),
    }
    for kind, names in named.items():
        assert {part for part in OWNERS if part.startswith(f"{kind} ")} == {f"{kind} {name}" for name in names}


def test_a_result_is_recorded_anew_only_under_a_higher_revision(tmp_path, monkeypatch):
    def check(results, revision, records):
        set_revision(monkeypatch, "statistics", revision)
        monkeypatch.setenv("RECORD_GOLDEN", str(int(records)))
        try:
            recording.check("case", ["statistics"], results, tolerance=0.01)
        except pytest.fail.Exception as failure:
            return str(failure)
        return "passed"

    monkeypatch.setattr(recording, "FOLDER", tmp_path)
    assert "Run `make golden`" in check({"mean": 1.0}, 1, records=False)
    assert check({"mean": 1.0}, 1, records=True) == check({"mean": 1.005}, 1, records=False) == "passed"
    assert "mean: was 1.0, is 2.0" in check({"mean": 2.0}, 1, records=True)
    assert "mean: was 1.0, is 'absent'" in check({"count": 3}, 1, records=True)
    assert check({"mean": 1.0, "count": 3}, 1, records=True) == "passed"
    assert "count: was 3, is 4" in check({"mean": 1.0, "count": 4}, 1, records=False)
    assert "Run `make golden`" in check({"mean": 2.0}, 2, records=False)
    assert check({"mean": 2.0}, 2, records=True) == check({"mean": 2.0}, 2, records=False) == "passed"
    assert "must never fall" in check({"mean": 1.0}, 1, records=True)
