"""What the refit, its check and the backtests store."""

import pytest
import recording
import tensorflow as tf
from drifting_rows import spec_over_time
from stored import predictions_of
from support import chain, new_run
from test_golden_models import TOLERANCE, parts_behind


@pytest.mark.slow
@pytest.mark.long
def test_a_refit_and_a_backtest_give_the_recorded_models(tmp_path):
    run = chain(new_run(spec_over_time(tmp_path, evaluate__backtests=1, predictions__threshold={"recall": 0.8})))
    check, (backtest,) = run.outputs.evaluate.refit, run.outputs.evaluate.backtests
    results = {
        "rounds": check.model.training.steps,
        "thresholds": check.model.card.thresholds,
        "predictions": predictions_of(run, tf.saved_model.load(run.outputs.export.folder(run.workspace).path)),
        "check": [check.evidence.scores.change["auc"].value, *check.agreements],
        "backtest": [backtest.start, backtest.end, backtest.training_rows, backtest.metrics["auc"]],
    }
    parts = {*parts_behind(run), "signatures", "step evaluate", "refit", "refit check", "backtests"}
    recording.check("refit", parts, results, TOLERANCE)
