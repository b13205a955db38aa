"""What the reports of whole runs say, read from their records."""

import json
from pathlib import Path

import families
import numpy as np
import pytest
from browser import chromium
from support import SMALL_TREES, customers, new_run, run_steps, spec_file, spec_in, write_csv

from prefect_tensorflow.cli import main
from prefect_tensorflow.evaluation.report.document import Report, ReportTable
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps.file_scoring import evaluate_version
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.tasks import run_page

pytestmark = pytest.mark.slow

SETTINGS = {
    "model": "linear",
    "evaluate__slices": ["plan", "age"],
    "train__weight_column": "trust",
    "predictions": {"threshold": {"recall": 0.8}},
}


def report_at(page):
    return Report.model_validate_json(Path(page).with_suffix(".json").read_text())


def section_of(page, title):
    (section,) = (section for section in report_at(page).sections if section.title == title)
    return section


def tables_in(page, title):
    """Each table of a section, as a dict of cells by their headers for each row."""
    tables = [block for block in section_of(page, title).blocks if isinstance(block, ReportTable)]
    return [[dict(zip(table.header, row, strict=True)) for row in table.rows] for table in tables]


def weighted_customers(rows, seed=0):
    return customers(rows, seed, trust=np.random.default_rng(seed).choice([1, 5], rows))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The spec and the result of a weighted model of two classes, with slices and a threshold."""
    folder = tmp_path_factory.mktemp("report")
    write_csv(folder / "data.csv", weighted_customers(2000))
    spec = spec_in(folder, **SETTINGS)
    return spec, run_steps(spec)


def test_slices_show_the_served_answer(published, tmp_path):
    spec, _ = published
    rows = weighted_customers(600, seed=1)
    rows["churned"] = [
        "no" if plan == "pro" else label for plan, label in zip(rows["plan"], rows["churned"], strict=True)
    ]
    rows["churned"][rows["plan"].index("pro")] = "yes"
    result = evaluate_version(new_run(spec), [str(write_csv(tmp_path / "late.csv", rows))])
    by_plan = tables_in(result.report, "Slices")[0]
    assert [row["plan"].text for row in by_plan] == ["basic", "plus", "pro"]
    for row in by_plan:
        plan = row["plan"].text
        positives = sum(pair == (plan, "yes") for pair in zip(rows["plan"], rows["churned"], strict=True))
        assert row["Positives"].text == str(positives)
        assert row["Flagged"].text.endswith("%")
        for metric in ("precision", "recall"):
            assert float(row[metric].text) == pytest.approx(result.slices["plan"][plan][metric], abs=1e-3)
    assert by_plan[0]["auc"].detail
    assert not by_plan[2]["auc"].detail
    assert by_plan[2]["Change"].tone == "plain"


def test_the_report_says_whether_the_thresholds_aim_held(published, tmp_path):
    spec, _ = published
    rows = weighted_customers(400, seed=1)
    for name, is_yes, words in (
        ("easy", lambda age: age > 52, "held on"),
        ("hard", lambda age: age < 45, "was missed"),
    ):
        labels = ["yes" if is_yes(age) else "no" for age in rows["age"]]
        result = evaluate_version(new_run(spec), [str(write_csv(tmp_path / f"{name}.csv", rows | {"churned": labels}))])
        assert f"a recall of 0.8, {words}" in section_of(result.report, "Metrics").blocks[1].text


def test_an_evaluation_keeps_the_published_ranges_of_a_number(published, tmp_path):
    spec, trained = published
    rows = weighted_customers(600, seed=1)
    rows["age"] = [age + 4 for age in rows["age"]]
    result = evaluate_version(new_run(spec), [str(write_csv(tmp_path / "late.csv", rows))])
    before, now = (tables_in(each.report, "Slices")[1] for each in (trained, result))
    assert [row["age"] for row in now] == [row["age"] for row in before]
    assert [row["auc, when published"].text for row in now] == [row["auc"].text for row in before]


def test_weighted_figures_say_so(published):
    _, result = published
    for title in ("Metrics", "Slices", "Answers"):
        assert f"on {result.rows.test} test rows, weighted" in section_of(result.report, title).subtitle


@pytest.mark.long
def test_a_phone_shows_every_cell_without_scrolling_sideways(published):
    with chromium(390) as page:
        page.goto(Path(published[1].report).as_uri())
        cells = page.locator("td:not(:empty)").evaluate_all(
            "cells => cells.map(cell => [cell.dataset.title, cell.offsetWidth, cell.getBoundingClientRect().right])"
        )
    assert "Trivial guess" in [title for title, _, _ in cells]
    assert all(width > 0 and right <= 390 for _, width, right in cells)


def test_after_a_change_of_split_the_change_is_the_difference_of_the_columns_beside_it(tmp_path):
    write_csv(tmp_path / "data.csv", customers(2000))
    settings = SMALL_TREES | {"evaluate__slices": ["plan"], "data__split": {"validation": 0.1, "test": 0.3}}
    run_steps(spec_in(tmp_path, **settings))
    changes = {"data__split": {"validation": 0.1, "test": 0.45}, "data__where": "visits < 9"}
    result = run_steps(spec_in(tmp_path, **settings | changes))
    own, compared, on_earlier_rows = tables_in(result.report, "Metrics")
    assert "Change" not in own[0]
    assert own[0]["Candidate"].text != compared[0]["Candidate"].text
    assert int(compared[0]["Metric"].detail.split()[1]) < result.rows.test
    for row in [*compared, *on_earlier_rows, *tables_in(result.report, "Slices")[1]]:
        difference = float(row["Candidate"].text) - float(row["Version 1"].text)
        last_digit = 1e-3 if "Metric" in row and row["Metric"].text.startswith("lift") else 1e-4
        assert float(row["Change"].text) == pytest.approx(difference, abs=2 * last_digit)


def test_a_partly_labelled_target_names_its_own_rows(tmp_path):
    rows = customers(900)
    rows["spend"] = [age * 3 + place % 7 if place % 3 == 0 else "" for place, age in enumerate(rows["age"])]
    write_csv(tmp_path / "data.csv", rows)
    settings = {"target": ["churned", "spend"], "evaluate__slices": ["plan"], "checks__leakage": "warn"}
    result = run_steps(spec_in(tmp_path, **SMALL_TREES, **settings))
    labelled = sum(int(row["Rows"].text) for row in tables_in(result.report, "Slices for “spend”")[0])
    assert 0 < labelled < result.rows.test / 2
    details = {row["Metric"].text: row["Metric"].detail for row in tables_in(result.report, "Metrics")[0]}
    assert details["churned/auc"] == ""
    assert details["spend/rmse"] == f"on {labelled} rows"
    assert section_of(result.report, "Answers for “spend”").subtitle == f"on {labelled} test rows"


def test_each_report_names_its_version_or_the_next_step_and_only_todays_drift(tmp_path):
    settings = SMALL_TREES | {"data__train": "*.csv"}
    write_csv(tmp_path / "1.csv", customers(600))
    assert report_at(run_steps(spec_in(tmp_path, **settings)).report).title == "model, version 1"
    write_csv(tmp_path / "2.csv", customers(600, seed=1))
    second = run_steps(spec_in(tmp_path, **settings))
    assert report_at(second.report).banner.headline.endswith("published as version 2")
    assert "Largest drift of new rows" in tables_in(second.report, "Columns")[0][0]
    assert run_steps(spec_in(tmp_path, **settings)).report == second.report
    stricter = run_steps(spec_in(tmp_path, **settings, evaluate__gates=[{"metric": "auc", "min": 0.51}]))
    assert stricter.status == "unchanged"
    assert "must be at least 0.51" in stricter.reason
    assert "must be at least 0.51" in Path(stricter.report).read_text()

    spec = spec_in(tmp_path, **settings, train__seed=5, evaluate__gates=[{"metric": "auc", "min": 0.9999}])
    rejected = run_steps(spec)
    clean(new_run(spec), dry_run=False)
    banner = report_at(rejected.report).banner
    assert banner.tone == "bad"
    assert banner.lines[-1] == "Nothing was published. Version 2 stays current."
    assert "evaluate.override" in banner.next_step
    assert "Largest drift of new rows" not in tables_in(rejected.report, "Columns")[0][0]

    assert main(["rollback", str(spec_file(tmp_path, **settings))]) == 0
    restored = report_at(tmp_path / "runs/model/models/3/assets.extra/report.html")
    assert restored.title == "model, version 3"
    assert "restored the model of version 1" in restored.banner.lines[0]

    write_csv(tmp_path / "3.csv", customers(600, seed=2, age=np.arange(600) + 500))
    banner = report_at(run_steps(spec_in(tmp_path, **settings)).report).banner
    assert banner.headline == "Stopped by a data check"
    assert "Correct the file" in banner.next_step
    assert banner.arguments.startswith("--set 'checks.may_drift=")


def test_the_report_of_an_earlier_release_still_opens(stored, tmp_path, capsys):
    assert main(["report", str(tmp_path / "spec.yaml"), "--json"]) == 0
    page = Path(json.loads(capsys.readouterr().out)["report"])
    assert "<h2>Metrics" in page.read_text()
    (note,), sections = run_page._post_report("model", "Verdict", Location.of(str(page)))
    assert "`prefect-tf report` opens it" in note
    assert sections == []
    assert main(["rollback", str(tmp_path / "spec.yaml")]) == 0
    workspace = new_run(stored).workspace
    assert versions.current(workspace).report_in(workspace).exists()


def test_nearest_words_leave_out_those_of_a_few_rows(tmp_path):
    settings = families.word2vec(tmp_path)
    with open(tmp_path / "corpus.txt", "a") as corpus:
        corpus.write("\n" + "\n".join(f"{word} zebulon " * 200 for word in ("cat", "dog", "red", "cow")))
    result = run_steps(spec_in(tmp_path, **settings))
    assert "zebulon" in Path(result.model, "assets.extra/vectors.txt").read_text()
    assert all(row["Nearest words"].text for row in tables_in(result.report, "Sample outputs")[0])
    assert "zebulon" not in Path(result.report).read_text()


@pytest.mark.long
def test_samples_of_test_rows_stay_out_of_the_models_folder(tmp_path):
    result = run_steps(
        spec_in(tmp_path, **families.seq2seq(tmp_path), train__max_steps=5, evaluate__default_gate=False)
    )
    (pointer,) = section_of(Path(result.model, "assets.extra/report.html"), "Sample outputs").blocks
    assert len(tables_in(pointer.text.rpartition(" ")[2], "Sample outputs")[0]) == 12
