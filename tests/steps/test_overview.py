"""What a run tells a person: why a step runs, what changed, which label a metric is about, and what to doubt."""

import logging
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from browser import chromium, keep_picture
from support import customers, output_of, run_steps, spec_file, spec_in, write_csv

from prefect_tensorflow import Spec
from prefect_tensorflow.cli import console, main
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.differences import Basis, settings_with_effect, what_changed
from prefect_tensorflow.results import Backtest, EvaluationResult, PredictionResult, Refit, RowCounts, RunResult
from prefect_tensorflow.steps.overview import of_evaluation, of_prediction, of_training
from prefect_tensorflow.tasks import run_page
from prefect_tensorflow.tasks.run_page import state_message

slow = pytest.mark.slow


def test_a_step_says_in_plain_words_why_it_runs():
    before = {
        "train": {"/d/m1.csv": "a", "/d/m2.csv": "b"},
        "data": {"delimiter": ";"},
        "revisions": {"reader csv": 2, "parser set": 1},
    }
    after = {
        "train": {"/d/m2.csv": "c", "/d/m3.csv": "d"},
        "data": {},
        "revisions": {"reader csv": 3, "parser text": 2},
    }
    assert what_changed("preprocess", Basis(before, {"data": {"delimiter": ";"}}), Basis(after, {"data": {}})) == (
        'new file "m3.csv"; changed file "m2.csv"; dropped file "m1.csv"; '
        "changed: this release's reader csv, data.delimiter"
    )
    formats = (Basis({"data": str(n), "revisions": {"stored format": n}}, {}) for n in (1, 2))
    assert what_changed("train", *formats) == "an earlier release stored its result"
    moved = Basis({"train": {"a": "1"}}, {}), Basis({"test": {"a": "1"}}, {})
    assert what_changed("preprocess", *moved) == "changed: the split of the files"
    longer = {"train": {"epochs": 3}}
    assert what_changed("train", Basis({"data": "1"}, {}), Basis({"data": "2", **longer}, longer)) == (
        "changed: the data, train.epochs"
    )


@pytest.mark.parametrize(
    ("settings", "inputs", "named"),
    [
        ({"tune__trials": 3}, {"tune": {"trials": 3, "space": ["the default"]}}, "tune.trials"),
        ({"evaluate__positive_label": "no"}, {"positive_label": "no"}, "evaluate.positive_label"),
        ({"train__epochs": 3, "evaluate__slices": ["plan"]}, {"train": {"epochs": 3}}, "train.epochs"),
    ],
    ids=["follows from a setting", "has another name", "has no effect on the step"],
)
def test_a_step_names_only_settings_that_were_changed(tmp_path, settings, inputs, named):
    before, after = (settings_with_effect(spec_in(tmp_path, **given)) for given in ({}, settings))
    assert what_changed("train", Basis({}, before), Basis(inputs, after)) == f"changed: {named}"


def test_a_prediction_and_an_evaluation_name_their_input():
    scored = PredictionResult(version=1, rows=2, rejected=0, output="/d/out.csv", inputs=["/d/a.csv", "/d/b.csv"])
    judged = EvaluationResult.model_construct(
        status="passed", reason="", version=1, files=["/d/late.csv"], rows=RowCounts(), notes=[], report="/d/r.html"
    )
    for summary, names in ((of_prediction(scored), scored.inputs), (of_evaluation(judged), judged.files)):
        assert all(name in console.overview(summary) for name in names)
        assert f"Input: {names[0]}" in state_message(summary)
        assert "Next: " in state_message(summary)


def test_the_options_that_a_stop_offers_stay_whole_and_on_a_line_of_their_own(monkeypatch):
    options, pages = """--set 'checks.may_drift=["a_b", "c|d"]' --set checks.suspect_labels=warn""", []
    summary = of_training(RunResult(status="rejected", reason=f"{'Much has drifted. ' * 200}\n{options}"))
    monkeypatch.setattr(run_page, "create_markdown_artifact", lambda markdown, *_, **__: pages.append(markdown))
    run_page._send("model", "Verdict", summary, None, ())
    assert options in state_message(summary).splitlines()
    assert f"\n\n    {options}\n\n" in pages[0]


def test_the_estimate_follows_the_speed_since_the_first_report(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.running("train"):
        now[0] = 30
        assert progress.pace(0.5) == "50% after 30 s"
        now[0] = 90
        assert progress.pace(0.6) == "60% after 1 min 30 s, about 4 min 0 s left"


def test_lines_break_between_words_on_a_terminal_and_nowhere_in_a_pipe(monkeypatch):
    class Terminal:
        def isatty(self):
            return True

    monkeypatch.setenv("COLUMNS", "24")
    text = "auc 0.9274, accuracy 0.8721, log_loss 0.2760"
    assert console.wrapped(text, Terminal()).splitlines() == ["auc 0.9274, accuracy", "  0.8721, log_loss", "  0.2760"]
    assert console.wrapped(text, None) == text


def test_a_bare_name_excludes_the_input_file_of_that_name_in_any_split(folder, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("prefect_tensorflow"), "propagate", True)
    for seed, name in enumerate(["months/m1.csv", "months/m2.csv", "tests/t1.csv", "tests/t2.csv"]):
        write_csv(folder / name, customers(seed=seed))
    data = {"train": "months", "test": "tests", "exclude": ["m2.csv", "t[2].csv", "m9.csv"]}
    files = output_of("preprocess", Spec.load(spec_file(folder, data=data)).resolved()).files
    assert [Path(file.name).name for file in files] == ["m1.csv", "t1.csv"]
    assert {line for line in caplog.messages if "exclude" in line} == {"data.exclude: m9.csv names no file."}


def test_overrides_change_a_spec_as_set_does(folder):
    path = spec_file(
        folder, model={"type": "dnn"}, train__optimizer="sgd", evaluate__gates=[{"metric": "auc", "min": 0.5}]
    )
    overrides = ["model.type=linear", "train.optimizer.type=adam", "evaluate.gates.0.min=0.9"]
    assert Spec.load(path).with_overrides(overrides) == Spec.load(path, overrides)


@slow
def test_a_first_model_that_cannot_be_judged_says_so_first_and_its_majority_label_is_named(folder):
    labels = np.random.default_rng(0).choice(["late", "on_time"], 400, p=[0.2, 0.8]).tolist()
    write_csv(folder / "data.csv", customers(churned=labels))
    train = {"max_steps": 30, "weights": "latest", "optimizer": {"learning_rate": 3}}
    result = run_steps(spec_in(folder, model="linear", train=train, evaluate__gates=[{"metric": "recall", "min": 0}]))
    text, report = console.overview(of_training(result)), Path(result.report).read_text()
    assert result.reason.startswith("The 44 test rows are too few to tell whether the model beats a guess")
    assert 'recall for "on_time" is' in result.reason
    assert 'for the label "on_time": average_precision' in text
    assert 'class="verdict wary"' in report
    assert "but not fully judged" in report
    assert all("set evaluate.positive_label" in page for page in (text, report))


@slow
def test_a_retraining_names_its_changes_and_its_report_fits_a_phone(folder, capsys):
    write_csv(folder / "days/1.csv", customers())
    settings = {"data__train": "days", "model": "linear", "evaluate": {"slices": ["plan"], "default_gate": False}}
    first = run_steps(spec_in(folder, **settings))
    write_csv(folder / "days/2.csv", customers(seed=1))
    path = spec_file(folder, train__seed=5, **settings)
    second = run_steps(Spec.load(path))
    assert second.baseline == 1
    assert second.changes == ['new file "2.csv"', "train.seed is 5, and was the default"]
    assert first.test_set != second.test_set
    main(["history", str(path)])
    assert "only where the test set is the same" in capsys.readouterr().out

    with chromium(width=390) as page:
        page.goto(Path(second.report).as_uri())
        keep_picture(page, "report")
        assert "train.seed is 5" in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        changes = [cell.bounding_box() for cell in page.locator("td[data-title^='Change']:not(:empty)").all()]
        assert changes
        assert all(box["x"] + box["width"] <= 390 for box in changes)


def test_related_features_are_summed_up_by_table():
    of_orders = [f"orders: mean {n}" for n in range(80)]
    features = {"number": ["age", *of_orders], "category": ["people: tier"]}
    related = {"orders": of_orders, "people": ["people: tier"], "visits": []}
    overview = of_training(RunResult(status="published", features=features, related_features=related))
    assert overview.facts["Features"] == [
        'number: "age"',
        'from "orders": "orders: mean 0", "orders: mean 1" and 78 more',
        'from "people": "people: tier"',
        'from "visits": none',
    ]


def test_the_overview_has_the_matches_the_backtests_and_the_refit():
    span = {"start": datetime(2025, 3, 1), "end": datetime(2025, 4, 1), "training_rows": 90, "test_rows": 10}
    result = RunResult(
        status="published",
        matches={"orders": 1.0, "complaints": 0.69247},
        backtests=[Backtest(**span, metrics={"auc": 0.75, "recall": 0.5}, intervals={})],
        positive_labels={"recall": "true"},
        refit=Refit(is_published=True, rows=100, in_words="It was trained again."),
    )
    facts = of_training(result).facts
    assert facts["Matches"] == ['"orders" 100%, "complaints" 69.2%']
    assert facts["Backtests"] == ["2025-03-01 to 2025-04-01: auc 0.7500"]
    assert facts["Refit"] == ["It was trained again."]
