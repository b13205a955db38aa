"""Models of entities over time: leaked scores are not held against them, and their reports show each period."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from shop_data import FROM_LABELS, write_shop
from sklearn.metrics import roc_auc_score
from support import built_once, chain, new_run, output_of, run_steps, spec_in

from prefect_tensorflow.evaluation.report.document import read_beside
from prefect_tensorflow.registry.leaks import leak_of
from prefect_tensorflow.steps.file_scoring import evaluate_version
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = [pytest.mark.slow, pytest.mark.long]

TREES = {"model": {"type": "trees", "learning_rate": 0.3}, "train": {"max_steps": 60, "refit": False}}
BY_ROWS = TREES | {"data__split": {"by": "rows"}, "ignore": ["customer"]}
BY_ENTITY = TREES | {"data__split": {"by": "group", "column": "customer", "test": 0.3}}
BY_TIME = TREES | {"data__entity": "customer", "data__time": "month", "data__split": {"test": 0.2}}
WITH_GAP = BY_TIME | {"data__label_horizon": "3mo"}


def write_panel(folder, months=16):
    """Customers who stay for half a year. `limit` tells them apart, and `calls` tells a little of their fixed label."""
    random = np.random.default_rng(0)
    first, limit, calls = random.integers(-5, 38, 2500), random.uniform(size=2500), random.normal(size=2500)
    churned = random.random(2500) < expit(0.8 * calls)
    customer, age = np.indices((2500, 6)).reshape(2, -1)
    month = first[customer] + age
    table = pd.DataFrame(
        {
            "customer": [f"c{number}" for number in customer],
            "month": np.datetime64("2024-01") + month,
            "limit": (limit[customer] * 200).round(),
            "calls": calls[customer].round(1),
            "visits": random.poisson(5, len(month)),
            "churned": churned[customer] * 1,
        }
    )
    table[(month >= 0) & (month < months)].sort_values("month", kind="stable").to_csv(folder / "data.csv", index=False)


@built_once
def first_version(folder, settings):
    write_panel(folder)
    assert run_steps(spec_in(folder, **settings)).version == 1


@pytest.mark.parametrize(
    ("before", "now", "leak"),
    [
        (BY_ROWS, WITH_GAP, "was not split by time"),
        (BY_ROWS, BY_ENTITY, 'was not split by "customer"'),
        (BY_ROWS, TREES | {"data__split": {"by": "rows"}, "key": "customer"}, 'was not split by "customer"'),
        (
            BY_TIME | {"data__label_horizon": "0d"},
            WITH_GAP | {"data__label_horizon": "4mo"},
            "without a gap of 4 months",
        ),
    ],
    ids=["time", "entity", "key", "gap"],
)
def test_a_leaked_score_is_not_held_against_an_honest_candidate(tmp_path, before, now, leak):
    gates = [{"metric": "auc", "max_regression": 0}]
    run = chain(new_run(spec_in(first_version(tmp_path, before), **now, evaluate__gates=gates)))
    evaluation, current = run.outputs.evaluate, run.outputs.baseline
    assert run.outputs.export.number == 2
    assert evaluation.metrics["auc"] < current.metrics["auc"]
    assert f"{leak}, which flatters its recorded score" in evaluation.verdict.reason
    assert not evaluation.scores.current
    assert not evaluation.other_rows
    shutil.rmtree(tmp_path / "runs" / "model" / current.entries.preprocess)
    assert leak in leak_of(current, run.outputs.preprocess, run.workspace), "Its settings tell it too."


@pytest.mark.parametrize(("months", "is_compared"), [(24, False), (38, True)])
def test_a_model_that_leaked_is_compared_once_the_candidate_has_learned_from_as_late_rows(
    tmp_path, months, is_compared
):
    write_panel(first_version(tmp_path, BY_ROWS), months)
    run = chain(new_run(spec_in(tmp_path, **WITH_GAP)), "evaluate")
    evaluation = run.outputs.evaluate
    assert ("auc" in evaluation.scores.compared) == is_compared
    assert "was not split by time, which flatters" in evaluation.verdict.reason
    assert any("cannot check the new labels" in finding.message for finding in run.outputs.validate.findings)


def test_a_warm_start_is_not_from_a_model_that_has_learned_the_labels_of_the_gap(tmp_path, messages):
    write_panel(tmp_path)
    train = {"max_steps": 20, "xla": False, "refit": False, "warm_start": True}
    settings = BY_TIME | {"model": "linear", "train": train, "data__as_of": "now", "evaluate": {"default_gate": False}}
    assert run_steps(spec_in(tmp_path, **settings, data__label_horizon=0)).version == 1
    candidate = output_of("train", spec_in(tmp_path, **settings, data__label_horizon="3mo"))
    assert candidate.training.warm_start_version is None
    assert "Version 1 was split without a gap of 3 months, so training starts afresh." in messages


def test_validation_files_as_late_as_the_test_rows_do_not_keep_two_models_from_being_compared(tmp_path):
    write_panel(tmp_path)
    pd.read_csv(tmp_path / "data.csv").sample(300, random_state=0).to_csv(tmp_path / "validation.csv", index=False)
    data = {"train": "data.csv", "validation": "validation.csv", "split": {"by": "time", "column": "month"}}
    settings = TREES | {"data": data, "ignore": ["customer"]}
    assert run_steps(spec_in(tmp_path, **settings)).version == 1
    assert "auc" in output_of("evaluate", spec_in(tmp_path, **settings, train__max_steps=5)).scores.compared


def test_an_honest_score_is_held_against_a_worse_candidate(tmp_path):
    result = run_steps(spec_in(first_version(tmp_path, WITH_GAP), **WITH_GAP, ignore=["calls"]))
    assert result.status == "rejected"
    assert "auc fell from" in result.reason


def test_the_report_shows_the_baseline_and_the_score_of_each_period_and_backtest(tmp_path):
    write_panel(tmp_path, months=22)
    settings = {"evaluate": {"baseline": {"column": "visits"}, "backtests": 2}, "ignore": ["visits"]}
    spec = spec_in(tmp_path, **WITH_GAP, **settings)
    evaluation = output_of("evaluate", spec)
    assert 'The model beats the baseline "visits"' in evaluation.verdict.reason
    assert [period.name for period in evaluation.periods] == [f"2025-{month:02}-01" for month in (4, 5, 6, 7)]
    assert sum(period.scores.rows for period in evaluation.periods) == evaluation.scores.rows
    assert [backtest.name for backtest in evaluation.backtests] == [
        "2024-08-01 to 2024-11-01",
        "2024-12-01 to 2025-03-01",
    ]
    sections = {section.title: section for section in read_beside(Workspace.of(spec) / evaluation.report.path).sections}
    tables = [block for block in sections["Score by period"].blocks if block.kind == "table"]
    assert [len(table.rows) for table in tables] == [4, 2]
    texts = [getattr(block, "text", "") for block in sections["Metrics"].blocks]
    assert any(text.startswith('Against the baseline "visits"') for text in texts)
    assert any(text.startswith("Chance is measured over") for text in texts)


def test_later_labels_are_judged_against_an_aggregate_or_a_column_that_the_version_ignored(tmp_path):
    tables = write_shop(tmp_path, months=10, customers=400)
    labels = tables["labels"].assign(tip=lambda rows: rows.buys + np.random.default_rng(0).random(len(rows)) * 1.1)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    aggregates = [{"column": "returns", "expression": "avg(cancellation)"}]
    invoices = {"name": "invoices", "files": "invoices.csv", "time": "time", "aggregates": aggregates}
    settings = TREES | {"data": FROM_LABELS | {"related": [invoices]}, "target": "buys", "ignore": ["tip", "returns"]}

    def against(column):
        return spec_in(tmp_path, **settings, evaluate={"baseline": {"column": column}})

    assert 'the baseline "returns"' in run_steps(against("returns")).reason
    of_aggregate, of_column = (
        evaluate_version(new_run(against(column)), [str(tmp_path / "labels.csv")], 1) for column in ("returns", "tip")
    )
    assert 'The model beats the baseline "returns"' in of_aggregate.reason
    assert "lift_top_10" in of_aggregate.intervals
    assert of_column.status == "rejected"
    assert f"against {roc_auc_score(labels.buys, labels.tip):.4f}" in of_column.reason
