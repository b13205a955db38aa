"""No change to the spec switches the comparison with the current model off."""

import importlib.metadata
import shutil

import numpy as np
import pytest
from support import SMALL_TREES, built_once, chain, derive, new_run, output_of, run_steps, spec_in, write_csv

from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.steps.train import WeightsInputs

pytestmark = pytest.mark.slow

ROWS = 3000
QUICK = SMALL_TREES | {"train": {"max_steps": 50}}
LATE = QUICK | {"target": "late", "data__derive": derive(late="delay > 15")}
LIMIT = {"evaluate__gates": [{"metric": "auc", "max_regression": 0.01}]}


def flights(seed=0):
    random = np.random.default_rng(seed)
    x, z, w = random.normal(size=(3, ROWS)).round(3)
    return {"x": x, "z": z, "w": w, "delay": (15 + 10 * x + 4 * z + random.normal(size=ROWS)).round(1)}


@built_once
def first_version(folder):
    write_csv(folder / "data.csv", flights())
    assert run_steps(spec_in(folder, **LATE)).metrics["auc"] > 0.98
    output_of("train", spec_in(folder, **LATE, ignore=["x"]))
    output_of("train", spec_in(folder, **LATE, train__seed=1))


@pytest.fixture
def site(tmp_path):
    """A copy of a root whose version 1 predicts whether the delay is above 15."""
    return first_version(tmp_path / "site")


@pytest.mark.parametrize(
    ("name", "expression"),
    [("late", "(delay>15)"), ("tardy", "not 15.0 >= delay"), ("late", "if(delay > 15, 'late', 'on time')")],
)
def test_a_target_with_the_same_labels_is_the_same_target_however_it_is_written(site, name, expression):
    same = QUICK | LIMIT | {"target": name, "data__derive": derive(**{name: expression})}
    worse = run_steps(spec_in(site, **same, ignore=["x"]))
    assert worse.status == "rejected"
    assert worse.reason.startswith("auc fell from")
    assert "on the test rows of version 1" not in worse.reason, "They are the same rows, so once is enough."
    good = run_steps(spec_in(site, **same))
    assert good.version == 2
    assert "on the same rows" in good.reason


def test_labels_that_have_changed_places_are_rejected_although_every_metric_holds(site):
    result = run_steps(spec_in(site, **LATE | {"data__derive": derive(late="delay <= 15")}))
    assert result.status == "rejected"
    assert "a label has changed its meaning" in result.reason


def test_a_target_without_test_rows_blocks_no_retraining_if_it_never_had_any(tmp_path):
    table = flights() | {"day": np.arange(ROWS) // 10}
    write_csv(tmp_path / "data.csv", table | {"z": [*table["z"][:2000], *[""] * (ROWS - 2000)]})
    settings = QUICK | {"target": ["delay", "z"], "data__split": {"by": "time", "column": "day"}}
    results = [run_steps(spec_in(tmp_path, **settings, train__seed=seed)) for seed in range(2)]
    assert [result.version for result in results] == [1, 2]
    assert 'No test row shows that the model of "z" beats a guess' in results[1].reason


def test_a_target_that_is_renamed_in_the_file_is_the_same_target(tmp_path):
    table = flights()
    labels = np.where(table.pop("delay") > 15, "yes", "no")
    write_csv(tmp_path / "data.csv", table | {"late": labels})
    assert run_steps(spec_in(tmp_path, **QUICK, target="late")).version == 1
    write_csv(tmp_path / "data.csv", table | {"tardy": labels})
    result = run_steps(spec_in(tmp_path, **QUICK, target="tardy", data__schema_revision=2, ignore=["x"]))
    assert result.status == "rejected"
    assert result.reason.startswith("auc fell from")


def test_a_slightly_different_target_fails_max_regression_and_still_meets_the_default_gate(site):
    other = QUICK | {"target": "late", "data__derive": derive(late="delay > 15.5")}
    assert run_steps(spec_in(site, **other, ignore=["x"])).reason.startswith("auc fell from")
    limited = run_steps(spec_in(site, **other, **LIMIT))
    assert limited.status == "rejected"
    assert limited.reason.startswith("max_regression of auc cannot be applied, as version 1 has another target")
    assert "evaluate.override=" in limited.reason
    published = run_steps(spec_in(site, **other))
    assert published.version == 2
    assert published.reason.startswith("Version 1 has another target or task")


def test_each_target_that_both_models_have_is_compared(site):
    two = LATE | {"target": ["late", "z"]}
    added = run_steps(spec_in(site, **LATE | {"target": ["late", "x"]}))
    assert added.status == "rejected"
    assert added.reason.startswith("late/auc fell from")
    assert 'The model of "x" is no better than a guess' in added.reason
    assert run_steps(spec_in(site, **two, evaluate__override="z is needed")).version == 2
    dropped = run_steps(spec_in(site, **LATE, ignore=["x"]))
    assert dropped.status == "rejected"
    assert dropped.reason.startswith("auc fell from")
    assert run_steps(spec_in(site, **LATE, train__seed=1)).reason.startswith('The model does not predict "z"')


HIDING = {
    "a filter": {"data__where": "amount > 75"},
    "a weight": {"data__derive": derive(trust="if(amount > 75, 1, 0)")},
    "a window": {"data__window": 1},
    "fewer files": {"data__train": "2-large.csv"},
}


@pytest.fixture(scope="module")
def with_two_kinds_of_rows(tmp_path_factory):
    """A root, and the settings of its version 1. On the rows with a large amount, `x` acts the other way round."""
    folder, random = tmp_path_factory.mktemp("two kinds"), np.random.default_rng(0)
    x, amount = random.normal(size=ROWS).round(3), random.uniform(0, 100, ROWS).round(1)
    labels = np.where(np.where(amount > 75, x, -x) + random.normal(0, 0.2, ROWS) > 0, "yes", "no")
    for name, rows in {"1-small.csv": amount <= 75, "2-large.csv": amount > 75}.items():
        write_csv(folder / name, {"x": x[rows], "amount": amount[rows], "churned": labels[rows]})
    settings = SMALL_TREES | {"train__weight_column": "trust", "checks__drift": "ignore"}
    settings |= {"data__train": "*.csv", "data__derive": derive(trust="if(amount > 0, 1, 1)")}
    assert run_steps(spec_in(folder, **settings)).metrics["auc"] > 0.95
    return folder, settings


@pytest.mark.parametrize("hiding", HIDING)
def test_the_candidate_is_also_judged_on_the_rows_that_a_setting_now_hides(with_two_kinds_of_rows, hiding):
    folder, settings = with_two_kinds_of_rows
    result = run_steps(spec_in(folder, **settings | HIDING[hiding]))
    assert result.status == "rejected"
    assert result.metrics["auc"] > 0.95
    assert "auc on the test rows of version 1 fell from" in result.reason


def test_test_files_that_repeat_training_rows_stop_the_run_unless_any_rows_would(tmp_path):
    def checked(training, test):
        write_csv(tmp_path / "data.csv", training)
        write_csv(tmp_path / "test.csv", test)
        return run_steps(spec_in(tmp_path, **LATE, data__test="test.csv"), "validate")

    copied = checked(
        flights(), {name: np.r_[values[:200], flights(1)[name][:400]] for name, values in flights().items()}
    )
    assert copied.status == "rejected"
    assert copied.reason.startswith("33% of the rows of data.test are also rows that the model learns from")
    coarse = [{name: values.round() for name, values in flights(seed).items()} for seed in range(2)]
    assert checked(*coarse).status == "stopped"


def test_a_harmless_filter_passes_unless_the_rows_that_it_hides_cannot_be_judged(site):
    filtered = LATE | {"data__where": "w < 2"}
    assert chain(new_run(spec_in(site, **filtered)), "evaluate").outputs.evaluate.verdict.passed
    shutil.rmtree(site / "runs" / "model" / "steps")
    result = run_steps(spec_in(site, **filtered))
    assert result.status == "rejected"
    assert result.reason.startswith("data.where has changed")


def test_a_tiny_test_share_hides_no_loss(site):
    result = run_steps(spec_in(site, **LATE, ignore=["z"], data__split={"test": 0.003}))
    assert result.status == "rejected"
    assert "auc on the test rows of version 1 fell from" in result.reason


def test_small_losses_add_up_although_the_best_version_is_gone_and_a_rollback_starts_the_count_anew(tmp_path):
    random = np.random.default_rng(2)
    table = {f"x{n}": random.normal(0, scale, 12_000).round(2) for n, scale in enumerate([1, 1, 1, 27**0.5])}
    write_csv(tmp_path / "data.csv", table | {"churned": (sum(table.values()) + random.normal(0, 3, 12_000) > 0) * 1})
    settings = QUICK | {"data__split": {"test": 0.5}, "export__keep": 2, "model__max_depth": 1, "train__max_steps": 100}
    gates = [{"metric": "auc", "max_regression": 0.018}]

    def run(ignored):
        return run_steps(spec_in(tmp_path, **settings, evaluate__gates=gates, ignore=list(table)[:ignored]))

    results = [run(ignored) for ignored in range(4)]
    steps = -np.diff([result.metrics["auc"] for result in results])
    assert steps.max() < 0.018 < steps.sum()
    assert results[-1].status == "rejected"
    assert "in version 1 to" in results[-1].reason
    workspace = new_run(spec_in(tmp_path)).workspace
    assert versions.current(workspace).shortfalls["auc"].version == 1
    assert versions.read(workspace, 2).shortfalls
    assert publishing.roll_back(workspace, 2, "a rollback", keep=2).shortfalls == {}


def test_an_override_that_stays_in_the_spec_publishes_one_model(site):
    stale = LATE | {"evaluate__override": "x is too costly"}
    assert run_steps(spec_in(site, **stale, ignore=["x"])).version == 2
    assert run_steps(spec_in(site, **stale, ignore=["x"])).status == "unchanged"
    later = run_steps(spec_in(site, **stale, ignore=["x", "z"]))
    assert later.status == "rejected"
    assert 'The override "x is too costly" was used up by version 2.' in later.reason


def test_a_rollback_holds_although_an_upgrade_trains_another_model_from_the_same_files(site, monkeypatch):
    spec = spec_in(site, **LATE, train__seed=1)
    assert run_steps(spec).version == 2
    publishing.roll_back(new_run(spec).workspace, 1, "a rollback", keep=5)
    monkeypatch.setattr(WeightsInputs, "revision", WeightsInputs.revision + 1)
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "99")
    result = run_steps(spec)
    assert result.status == "unchanged"
    assert result.version == 3
    assert result.steps["train"] == "ran"
    assert "rolled back" in result.reason


@pytest.mark.parametrize("task", ["multilabel", "a second target"])
def test_a_first_model_that_is_a_guess_for_any_target_is_rejected(tmp_path, task):
    table, random = flights(), np.random.default_rng(1)
    table["tags"] = ["|".join(tag for tag in "abc" if random.random() < 0.4) for _ in range(ROWS)]
    write_csv(tmp_path / "data.csv", table)
    settings = {"target": "tags", "task": task} if task == "multilabel" else {"target": ["delay", "w"]}
    result = run_steps(spec_in(tmp_path, **QUICK, **settings))
    assert result.status == "rejected"
    assert "is no better than a guess" in result.reason.partition(":")[0]


def test_with_a_split_by_group_the_intervals_draw_groups(tmp_path):
    table = {name: np.repeat(values[:300], 20) for name, values in flights().items()}
    table |= {
        "plane": np.repeat([f"p{n}" for n in range(300)], 20),
        "noise": np.random.default_rng(0).normal(size=6000),
    }
    write_csv(tmp_path / "data.csv", table)
    split = {"by": "group", "column": "plane", "test": 0.3}
    run = chain(
        new_run(spec_in(tmp_path, **LATE, ignore=["z", "plane"], data__split=split, checks__leakage="ignore")),
        "evaluate",
    )
    accuracy = run.outputs.evaluate.scores.candidate["accuracy"]
    expected = 3.92 * (accuracy.value * (1 - accuracy.value) / (accuracy.rows / 20)) ** 0.5
    assert accuracy.high - accuracy.low == pytest.approx(expected, rel=0.3)


def test_a_partly_labelled_target_counts_its_own_rows_and_the_guess_is_weighted(tmp_path):
    table = flights()
    table["late"] = [("yes" if delay > 15 else "no") if n % 2 else "" for n, delay in enumerate(table["delay"])]
    table["trust"] = np.where(table["delay"] > 15, 9, 1)
    write_csv(tmp_path / "data.csv", table)
    spec = spec_in(tmp_path, **QUICK, target=["delay", "late"], train__weight_column="trust")
    evaluation = chain(new_run(spec), "evaluate").outputs.evaluate
    assert evaluation.scores.rows_of("late/auc") == pytest.approx(evaluation.scores.rows_of("delay/rmse") / 2, rel=0.2)
    assert evaluation.trivial["delay/r2"] == pytest.approx(0)
    assert evaluation.trivial["late/accuracy"] == pytest.approx(0.9, abs=0.04)
