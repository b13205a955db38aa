"""Whatever has changed since the current model was published, a worse one does not take its place."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import (
    SMALL_TREES,
    built_once,
    chain,
    command,
    customers,
    exhaustive,
    long,
    new_run,
    output_of,
    published,
    run_steps,
    spec_file,
    spec_in,
    write_csv,
)

from prefect_tensorflow import RejectedError
from prefect_tensorflow.evaluation.decision import Circumstances, decide
from prefect_tensorflow.evaluation.judged_rows import unseen_test_rows
from prefect_tensorflow.export.scoring import Scorer
from prefect_tensorflow.objectives.metrics import range_of
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.registry import versions
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.steps.evaluate import evaluate
from prefect_tensorflow.steps.export import export
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.train import train

pytestmark = pytest.mark.slow
ROWS = 2000
UNUSED = ["id", "spend", "day"]
GOOD = SMALL_TREES | {"ignore": UNUSED}
RETRAINED = GOOD | {"train__seed": 1}
WEAK = GOOD | {"ignore": [*UNUSED, "age"]}
USELESS = GOOD | {"ignore": [*UNUSED, "age", "plan"]}
OF_SPEND = GOOD | {"target": "spend", "ignore": ["id", "day", "churned"], "checks__leakage": "ignore"}
"""The spend follows from the age almost exactly."""
USELESS_OF_SPEND = OF_SPEND | {"ignore": ["id", "day", "churned", "age"]}
CHANGES = {
    "a key": ({"key": "id"}, "recorded score"),
    "a larger test share": ({"data__split": {"test": 0.11}}, "neither model learned from"),
    "another seed": ({"data__split": {"seed": 1}}, "recorded score"),
    "a retyped column": (
        {"data__schema_revision": 2, "data__fields": [{"column": "visits", "type": "category"}]},
        'reads the column "visits" as another type',
    ),
}


def table(rows=ROWS, seed=0):
    columns = customers(rows, seed, id=[f"c{seed}-{n}" for n in range(rows)], day=np.arange(rows) // 10)
    return columns | {"spend": (np.array(columns["age"]) * 3 + np.random.default_rng(seed).normal(size=rows)).round(2)}


@built_once
def candidates(folder):
    """Nothing is published, and the models that several tests need are trained."""
    write_csv(folder / "data.csv", table())
    for settings in (GOOD, RETRAINED, WEAK, USELESS):
        output_of("train", spec_in(folder, **settings))


@built_once
def first_version(folder):
    candidates(folder)
    assert run_steps(spec_in(folder, **GOOD)).metrics["auc"] > 0.9


@pytest.fixture
def site(tmp_path):
    """A copy of a root with a good version 1."""
    return first_version(tmp_path / "site")


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_of_split_or_schema_a_useless_candidate_is_rejected_and_a_good_one_passes(site, change):
    settings, comparison = CHANGES[change]
    useless = output_of("evaluate", spec_in(site, **USELESS, **settings))
    assert useless.verdict.action == "reject"
    assert useless.verdict.reason.startswith("auc fell from")
    own_gate = Evaluate(default_gate=False, gates=[{"metric": "auc", "max_regression": 0.02}])
    assert decide(own_gate, useless, Circumstances()).action == "reject"
    passed = run_steps(spec_in(site, **GOOD, **settings))
    assert passed.version == 2, passed.reason
    assert comparison in passed.reason


def test_after_a_change_to_a_split_by_time_no_recorded_score_counts_and_a_guess_is_still_rejected(site):
    by_time = {"data__split": {"by": "time", "column": "day"}}
    assert run_steps(spec_in(site, **USELESS, **by_time)).reason.startswith("The model is no better than a guess")
    passed = run_steps(spec_in(site, **GOOD, **by_time))
    assert passed.version == 2
    assert passed.reason.startswith("The model has nothing to be compared with, as version 1 was not split by time")


@pytest.mark.parametrize("split", [{"test": 0.3}, {"seed": 5, "test": 0.5}, {"by": "time", "column": "day"}])
def test_the_unseen_rows_are_just_those_that_both_splits_hold_out(site, split):
    def rows_held_out(spec):
        run = chain(new_run(spec), "preprocess")
        shards = Shards(dataset := run.outputs.preprocess, run.workspace)
        batches = shards.rows(dataset.shards["test"], [dataset.schema[name] for name in ("age", "plan", "visits")])
        return shards, [row for raw in batches for row in zip(*(v.numpy() for v in raw.values()), strict=True)]

    before = set(rows_held_out(spec_in(site, **GOOD))[1])
    shards, now = rows_held_out(spec_in(site, **GOOD, data__split=split))
    unseen = unseen_test_rows(versions.current(shards.workspace).card, shards)
    assert unseen.tolist() == [row in before for row in now]
    assert 0 < unseen.sum() < len(now)


def test_a_damaged_current_model_is_still_a_baseline_by_its_copy_or_its_record(site):
    (site / "runs" / "model" / "models" / "1" / "variables" / "variables.index").write_text("damaged")
    assert "on the same rows" in run_steps(spec_in(site, **USELESS)).reason, "The copy that train stored is intact."
    shutil.rmtree(site / "runs" / "model" / "steps" / "train")
    shutil.rmtree(site / "runs" / "model" / "steps" / "evaluate")
    assert "auc fell from" in run_steps(spec_in(site, **USELESS)).reason
    assert run_steps(spec_in(site, **RETRAINED)).version == 2


def test_with_another_target_the_verdict_says_first_that_nothing_compares_and_a_guess_is_still_rejected(site):
    assert "no better than a guess" in run_steps(spec_in(site, **USELESS_OF_SPEND)).reason
    result = run_steps(spec_in(site, **OF_SPEND))
    assert result.version == 2
    assert result.reason.startswith("The model has nothing to be compared with, as version 1 has another target")


def test_an_untested_candidate_needs_the_override_that_its_rejection_names(site):
    untested = GOOD | {"data__split": {"test": 0}}
    rejected = run_steps(spec_in(site, **untested))
    assert rejected.status == "rejected"
    assert "evaluate.override=" in rejected.reason
    assert run_steps(spec_in(site, **untested, evaluate__override="all rows are needed")).version == 2
    again = run_steps(spec_in(site, **untested))
    assert again.status == "unchanged"
    assert again.version == 2
    assert "all rows are needed" in again.reason


def test_a_model_that_had_no_test_rows_is_not_replaced_by_a_guess(tmp_path):
    candidates(tmp_path)
    assert run_steps(spec_in(tmp_path, **GOOD, data__split={"test": 0})).version == 1
    rejected = run_steps(spec_in(tmp_path, **USELESS))
    assert rejected.status == "rejected"
    assert "no better than a guess" in rejected.reason
    assert run_steps(spec_in(tmp_path, **GOOD)).version == 2


def test_a_renamed_label_does_not_make_the_current_model_look_bad(site):
    renamed = {"data__fields": [{"column": "churned", "labels": {"yes": "left"}}]}
    weak = run_steps(spec_in(site, **WEAK, **renamed))
    assert weak.status == "rejected"
    assert weak.metrics["auc"] > 0.6
    good = run_steps(spec_in(site, **GOOD, **renamed))
    assert good.version == 2
    assert "on the same rows" in good.reason
    shutil.rmtree(site / "runs" / "model" / "steps")
    without_records = run_steps(spec_in(site, **GOOD))
    assert without_records.version == 3
    assert '"yes" in place of its labels "left"' in without_records.reason


def test_a_rejected_candidate_is_judged_as_a_first_one_once_the_model_is_given_up(site):
    assert run_steps(spec_in(site, **WEAK)).status == "rejected"
    shutil.rmtree(site / "runs" / "model" / "models" / "1")
    result = run_steps(spec_in(site, **WEAK))
    assert result.version == 2
    assert "no current model" in result.reason


def test_a_slice_gate_with_nothing_to_compare_with_fails(site):
    gates = [{"metric": "accuracy", "max_regression": 0.5, "slice": "visits"}]
    result = run_steps(spec_in(site, **GOOD, key="id", evaluate__gates=gates))
    assert result.status == "rejected"
    assert "cannot be applied" in result.reason


def test_a_collapse_of_the_decisions_is_rejected_although_the_ranking_holds(site):
    result = run_steps(spec_in(site, **GOOD, train__class_weights={"yes": 200}))
    assert result.status == "rejected"
    assert result.metrics["auc"] > 0.9
    assert re.search(r"accuracy fell from 0\.\d+ to 0\.5", result.reason)


def test_an_outlier_does_not_hide_a_useless_regressor(tmp_path):
    write_csv(tmp_path / "data.csv", table(600))
    held_out = table(200, seed=1)
    held_out["spend"][0] = 99999999
    write_csv(tmp_path / "test.csv", held_out)
    settings = OF_SPEND | {"data__test": "test.csv"}
    assert run_steps(spec_in(tmp_path, **settings)).version == 1
    result = run_steps(spec_in(tmp_path, **USELESS_OF_SPEND, data__test="test.csv"))
    assert result.status == "rejected"
    assert "rmse without the outlier" in result.reason
    coarse = {"model": "linear", "train__max_steps": 150}
    coarse["features"] = [{"column": "age", "type": "number", "encoding": "bins", "boundaries": [25]}]
    result = run_steps(spec_in(tmp_path, **settings | coarse, **CHANGES["a retyped column"][0]))
    assert result.status == "rejected", result.reason
    assert "recorded score" in result.reason
    assert "lost over half of the lead that version 1 had" in result.reason, result.reason


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_output_that_is_not_finite_rejects_the_candidate(site, monkeypatch, bad):
    judged_batches = Scorer.judged_batches

    def spoiled(scorer, raw):
        for outputs in judged_batches(scorer, raw):
            probabilities = outputs["probabilities"].copy()
            probabilities[0, 0] = bad
            yield outputs | {"probabilities": probabilities}

    monkeypatch.setattr(Scorer, "judged_batches", spoiled)
    result = run_steps(spec_in(site, **RETRAINED, evaluate__default_gate=False))
    assert result.status == "rejected"
    assert "NaN or infinite for 1 rows" in result.reason
    assert "Rejected by a gate" in Path(result.report).read_text()


def test_export_judges_again_if_a_model_was_published_since_the_evaluation(tmp_path):
    candidates(tmp_path)
    early = chain(new_run(spec_in(tmp_path, **WEAK)), "evaluate")
    assert early.outputs.evaluate.verdict.passed
    assert run_steps(spec_in(tmp_path, **GOOD)).version == 1
    with (run := new_run(early.spec)).writing(), pytest.raises(RejectedError, match="auc fell from"):
        export(run, early.outputs.train, early.outputs.evaluate)
    assert versions.current(run.workspace).number == 1


def test_a_flow_without_validate_cannot_publish_data_that_was_stopped(site):
    write_csv(site / "new.csv", table(600, seed=1) | {"visits": [0] * 600})
    settings = GOOD | {"data__train": "*.csv"}
    assert run_steps(spec_in(site, **settings)).status == "rejected"

    def without_validate(**changes):
        with (run := new_run(spec_in(site, **settings, **changes))).writing():
            candidate = train(run, dataset := preprocess(run))
            return export(run, candidate, evaluate(run, dataset, candidate))

    for changes in ({}, {"evaluate__slices": ["plan"]}):
        with pytest.raises(RejectedError, match="drift"):
            without_validate(**changes)
    assert without_validate(checks={"may_drift": ["visits"]}).number == 2


def test_a_warm_start_after_a_change_of_split_starts_afresh(tmp_path, messages):
    published(tmp_path)
    spec = spec_in(tmp_path, train__warm_start=True, data__split={"seed": 1})
    assert output_of("train", spec).training.warm_start_version is None
    assert any("as the split has changed, so training starts afresh" in message for message in messages)


def test_a_replaced_model_comes_back_by_itself_only_if_it_is_no_worse(tmp_path):
    write_csv(tmp_path / "data.csv", table())
    short, longer = (OF_SPEND | {"train__max_steps": steps} for steps in (5, 20))
    assert [run_steps(spec_in(tmp_path, **settings)).version for settings in (short, longer)] == [1, 2]
    for gates in ([], [{"metric": "rmse", "max_regression": 1000}]):
        result = run_steps(spec_in(tmp_path, **short, evaluate__gates=gates))
        assert result.status == "unchanged"
        assert result.version == 2
        assert "the model of version 1, which was replaced" in result.reason
    assert run_steps(spec_in(tmp_path, **short, evaluate__override="it is cheaper")).version == 3
    assert run_steps(spec_in(tmp_path, **longer)).version == 4


def test_an_override_is_warned_of_by_every_run_and_by_serve(site, messages):
    settings = GOOD | {"evaluate__override": "once"}
    for _ in range(2):
        messages.clear()
        assert "evaluate.override is set" in run_steps(spec_in(site, **settings)).notes[0]
        assert any("evaluate.override is set" in message for message in messages)
    assert "Warning: evaluate.override is set" in command("serve", spec_file(site, **settings)).stderr


def test_a_slice_of_few_rows_has_no_interval_and_none_leaves_its_metrics_range(site):
    spec = spec_in(site, **GOOD, evaluate__slices=["visits"])
    run = chain(new_run(spec), "evaluate")
    slices = run.outputs.evaluate.slices["visits"].values()
    assert {(scores.rows >= 30, scores.candidate["accuracy"].low is not None) for scores in slices} == {
        (True, True),
        (False, False),
    }
    highs = [e.high for scores in slices for name, e in scores.candidate.items() if e.high and range_of(name)[1] == 1]
    assert max(highs) == 1, "An interval ends where its metric does."


NETWORK = {"train": {"xla": False}}


def small_table(seed):
    return customers(250, seed)


def rare_class_table(seed):
    columns = customers(6000, seed)
    risk = np.array(columns["age"]) + np.random.default_rng([seed, 1]).normal(0, 6, 6000)
    return columns | {"churned": np.where(risk > 67, "yes", "no")}


def table_with_three_targets(seed):
    columns, random = customers(1000, seed), np.random.default_rng([seed, 1])
    spend = np.array(columns["age"]) * 3 + random.normal(0, 20, 1000)
    is_loyal = np.array(columns["visits"]) + random.normal(0, 2, 1000) > 5
    return columns | {"spend": spend.round(2), "loyal": np.where(is_loyal, "yes", "no")}


@pytest.mark.parametrize(
    ("sample", "target", "settings"),
    [
        long(small_table, "churned", SMALL_TREES),
        exhaustive(lambda seed: customers(1500, seed), "churned", NETWORK),
        exhaustive(rare_class_table, "churned", NETWORK),
        exhaustive(table_with_three_targets, ["churned", "spend", "loyal"], NETWORK),
    ],
)
def test_the_default_gates_reject_at_most_one_of_20_retrainings_on_fresh_samples(tmp_path, sample, target, settings):
    results = []
    for seed in range(21):
        write_csv(tmp_path / "samples" / f"{seed}.csv", sample(seed))
        spec = spec_in(tmp_path, data={"train": "samples", "window": 1}, target=target, **settings)
        results.append(run_steps(spec))
    assert results[0].status == "published"
    assert len(refused := [result.reason for result in results if result.status != "published"]) <= 1, refused
