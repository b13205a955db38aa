"""What stops a new file, what only warns, and where the advice of a stop leads."""

import shutil

import numpy as np
import pytest
from pasting import pasted
from support import SMALL_TREES, built_once, customers, output_of, run_steps, spec_in, write_csv

pytestmark = pytest.mark.slow

RATES = ("cost", "cost_per_hour", "hours_per_week", "day_rate")


def table(seed, rows=600, **changes):
    random = np.random.default_rng(seed + 100)
    usual = {name: random.integers(1, 24, rows) for name in RATES} | {"month": [1] * rows}
    return customers(rows, seed, **usual | {"at": ["2025-01-05"] * rows} | changes)


def spec_of(site, **settings):
    return spec_in(site, data__train="files", **SMALL_TREES, **settings)


def attempt(site, until="export", **settings):
    return run_steps(spec_of(site, **settings), until)


@built_once
def first_version(folder):
    dates = {"month": [10, 11, 12] * 200, "at": ["2024-10-05", "2024-11-05", "2024-12-05"] * 200}
    write_csv(folder / "files" / "1.csv", table(1, **dates))
    assert attempt(folder).version == 1


@pytest.fixture
def site(tmp_path):
    """A copy of a root whose version 1 learned from one file, of October to December."""
    return first_version(tmp_path / "site")


def add(site, columns, name="2.csv"):
    write_csv(site / "files" / name, columns)


@pytest.mark.parametrize(("name", "value"), [*((name, 0) for name in RATES), ("month", 0), ("at", "1970-01-01")])
def test_a_collapse_stops_whatever_the_column_is_called(site, name, value):
    add(site, table(2, **{name: [value] * 600}))
    result = attempt(site, "validate")
    assert result.status == "rejected"
    assert result.reason.splitlines()[-1].startswith(f"""--set 'checks.may_drift=["{name}"]'""")


def test_january_after_december_only_warns(site):
    add(site, table(2))
    result = attempt(site, "validate")
    assert result.status == "stopped"
    assert [note.split("column ")[1].split(":")[0] for note in result.notes] == ['"month"', '"at"']


def test_the_advice_for_drift_admits_those_columns_and_no_others(site):
    add(site, table(2, cost=[0] * 600, day_rate=[0] * 600))
    spec = spec_of(site, checks={"may_drift": ["visits"]})
    advised = pasted(spec, run_steps(spec).reason)
    assert advised.checks == spec.checks.model_copy(update={"may_drift": ["visits", "cost", "day_rate"]})
    add(site, table(3, age=[0] * 600), "3.csv")
    assert 'column "age"' in run_steps(advised).reason


def relabelled(columns, **names):
    return columns | {"churned": [names[label] for label in columns["churned"]]}


BAD_FILES = {
    "missing_column": table(2, age=None, plan=None),
    "retyped_column": table(2, age=["old"] * 600, plan=["pro", "basic", "plus"] * 200),
    "missing_values": table(2, visits=["", 5] * 300, cost=[""] * 600),
    "drift": table(2, age=np.linspace(3000, 6000, 600)),
    "suspect_labels": relabelled(table(2), yes="no", no="yes"),
    "renamed_label": table(2, churned=["paused"] * 600),
    "unseen_label": table(2, churned=["maybe", *table(2)["churned"][1:]]),
    "several at once": relabelled(table(2, cost=None, visits=[""] * 600, day_rate=[0] * 600), yes="no", no="yes"),
    "names and drift": relabelled(table(2, age=np.linspace(3000, 6000, 600)), yes="YES", no="NO"),
    "names without meaning": table(2, churned=["a", "b"] * 300),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_the_first_stop_names_all_that_must_be_set_in_a_form_that_can_be_pasted(site, name):
    add(site, BAD_FILES[name])
    stopped = run_steps(spec := spec_of(site, checks={"unseen_label": "stop"}))
    assert stopped.status == "rejected"
    accepted = run_steps(pasted(spec, stopped.reason), "validate")
    assert accepted.status == "stopped", accepted.reason


def test_the_advice_relaxes_no_more_than_it_must(site):
    add(site, table(2, visits=["", 5] * 300, cost=None))
    advice = """--set 'ignore=["cost"]' --set 'checks.may_drift=["visits"]' --set checks.max_missing_rise=0.51"""
    assert attempt(site, checks={"max_drift": 0.3}).reason.splitlines()[-1] == advice


def test_advice_keeps_odd_names_as_text(tmp_path):
    names = ["it's $(touch x)", 'no, "yes": [1]', "né\\e\u200b", "007"]
    write_csv(tmp_path / "files/1.csv", table(1) | dict.fromkeys(names, table(1)["churned"]))
    assert pasted(spec_of(tmp_path), attempt(tmp_path).reason).ignore == names


@pytest.mark.parametrize(
    "fields", [[], [{"column": "age", "missing": ["-1"]}], [{"column": "churned", "labels": {"y": "yes"}}]], ids=str
)
def test_renamed_labels_are_mapped_back_by_what_the_current_model_makes_of_them(site, fields):
    add(site, relabelled(table(2), yes="churned", no="stayed"))
    reason = run_steps(spec := spec_of(site, data__fields=fields)).reason
    assert 'in place of "no", "yes"' in reason
    assert "checks." not in reason
    advised = pasted(spec, reason)
    assert advised.data.fields[-1].labels.items() >= {"churned": "yes", "stayed": "no"}.items()
    assert output_of("validate", advised).classes == ["no", "yes"]
    assert [field.missing for field in advised.data.fields[: len(fields)]] == [f.missing for f in spec.data.fields]


def test_labels_that_are_mapped_the_wrong_way_round_are_stopped(site):
    add(site, relabelled(table(2), yes="churned", no="stayed"))
    fields = [{"column": "churned", "labels": {"churned": "no", "stayed": "yes"}}]
    assert "the right way round" in attempt(site, data__fields=fields).reason


def test_small_files_are_judged_together_and_too_few_rows_are_told_of(site):
    add(site, table(2, rows=12))
    assert "too few usable rows (12)" in attempt(site, "validate").notes[-1]
    add(site, table(2, rows=12, visits=[""] * 12))
    assert "100% of the values are missing" in attempt(site).reason
    for number in range(2, 10):
        columns = table(number, rows=20)
        add(site, columns | {"churned": ["no" if c == "yes" else "yes" for c in columns["churned"]]}, f"{number}.csv")
    assert "2.csv (with 7 more small): its labels are suspect" in attempt(site).reason


def test_sound_small_files_do_not_hide_one_in_other_units(site):
    for number in range(3, 13):
        add(site, table(number, rows=20), f"{number}.csv")
    columns = table(2, rows=20)
    add(site, columns | {"cost": [1000 * cost for cost in columns["cost"]]}, "cents.csv")
    assert 'cents.csv, column "cost": drift' in attempt(site, "validate").reason


def test_a_column_that_has_become_empty_has_drifted_but_only_its_own_check_stops_it(site):
    add(site, table(2, cost=[""] * 600))
    validation = output_of("validate", spec_of(site, checks={"missing_values": "warn"}))
    assert next(drift.distance for drift in validation.drifts if drift.column == "cost") > 0.9


def test_findings_against_an_earlier_model_are_not_repeated(site):
    add(site, table(2))
    assert any("drift" in note for note in attempt(site).notes)
    again = attempt(site, "validate", train__seed=1)
    assert again.steps["validate"] == "reused"
    assert not [note for note in again.notes if "drift" in note]
    assert not output_of("validate", spec_of(site)).drifts


@pytest.mark.parametrize("name", ["assets.extra/statistics.json", "variables/variables.index"])
def test_a_damaged_model_checks_new_files_by_its_stored_copy_and_is_repaired(site, name):
    (site / "runs/model/models/1" / name).write_text("damaged")
    add(site, table(2, churned=["no", "yes"] * 300))
    assert "labels are suspect" in attempt(site).reason
    assert attempt(site, data__exclude=["files/2.csv"]).version == 2


def test_a_damaged_model_without_a_copy_stops_new_files_until_the_advice_is_followed(site):
    files = [path for path in (site / "runs").rglob("statistics.json") if path.parent.name == "assets.extra"]
    intact = files[0].read_bytes()
    for path in files:
        path.write_text("damaged")
    add(site, table(2))
    assert attempt(site).reason.endswith("\n--set checks.damaged_model=warn")
    restored = shutil.copytree(site, site.parent / "restored")
    assert attempt(site, checks={"damaged_model": "warn"}).version == 2
    shutil.rmtree(site)
    restored.rename(site)
    (site / "runs/model/models/1/assets.extra/statistics.json").write_bytes(intact)
    assert attempt(site, "validate").status == "stopped"


def test_a_stop_ends_once_a_published_model_has_learned_from_the_file(site):
    add(site, table(2, cost=[0] * 600))
    assert attempt(site).status == "rejected"
    assert attempt(site, checks={"may_drift": ["cost"]}).version == 2
    assert attempt(site).status == "unchanged"
