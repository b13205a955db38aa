"""The models of `evaluate.backtests`, and their way into a run's result."""

import numpy as np
import pytest
from drifting_rows import rows_over_time, spec_over_time
from support import chain, new_run, run_steps, spec_in, write_csv

from prefect_tensorflow.registry import cleaning
from prefect_tensorflow.steps import overview
from prefect_tensorflow.steps.other_machines import find_training
from prefect_tensorflow.steps.refit import refit_training
from prefect_tensorflow.steps.summary import summarise

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_backtests_learn_from_less_history_and_are_reused(tmp_path, messages):
    spec = spec_over_time(tmp_path, evaluate__backtests=2)
    run = chain(new_run(spec))
    result = summarise(run)
    older, newer = result.backtests
    assert older.training_rows < newer.training_rows < result.rows.train
    assert min(older.metrics["auc"], newer.metrics["auc"]) > 0.75
    facts = overview.of_training(result).facts
    assert len(facts["Backtests"]) == 2
    assert "The scores are those of the judged model" in facts["Refit"][0]
    for view, model in run.outputs.backtests.models:
        assert model.card.last_period < min(int(shard.part) for shard in view.shards["test"])

    cleaning.clean(new_run(spec), dry_run=False)
    messages.clear()
    assert run_steps(spec).backtests == result.backtests
    assert [message for message in messages if "running" in message] == []
    assert run_steps(spec.with_overrides(["evaluate.backtests=1"])).backtests == [newer]
    assert "backtest 1 of 1: reused" in messages

    # A machine that only trains finds each training by its fingerprint.
    dataset, candidate = run.outputs.preprocess, run.outputs.train
    refit = refit_training(run, dataset, candidate)
    assert find_training(new_run(spec), dataset, refit.weights.fingerprint).entry.path == refit.entry.path


def test_a_short_history_gives_fewer_backtests_and_says_so(tmp_path):
    spec = spec_over_time(tmp_path, evaluate__backtests=9, data__split={"test": 0.2, "validation": 0.1})
    rows = rows_over_time()
    write_csv(tmp_path / "days" / "0.csv", rows | {"churned": np.where(rows["day"] < 35, "no", rows["churned"])})
    result = run_steps(spec, "evaluate")
    assert result.status == "stopped"
    assert 0 < len(result.backtests) < 4
    assert "evaluate.backtests is 9, and the history is long enough for only" in " ".join(result.notes)
    assert "is left out, as its rows give no model." in " ".join(result.notes)


def test_backtests_need_a_split_by_time(folder):
    result = run_steps(spec_in(folder, evaluate__backtests=2))
    assert result.status == "invalid"
    assert result.steps["train"] == "not_run"
    assert "Name the column of their time in data.time" in result.reason
