"""What an experiment stores."""

import pytest
import recording
from support import SMALL_TREES, new_run, spec_in
from test_golden_models import TOLERANCE

from prefect_tensorflow.steps.experiment import experiment


@pytest.mark.slow
def test_two_experiments_give_the_recorded_scores(folder):
    experiment(new_run(spec_in(folder, **SMALL_TREES)), folds=2)
    result = experiment(new_run(spec_in(folder, ignore=["plan"], **SMALL_TREES)), folds=2).record.result
    results = {
        "folds": [[fold.rows, fold.training_rows] for fold in result.folds],
        "auc": [result.metrics["auc"], *result.intervals["auc"]],
        "change": [result.change["auc"].value, *result.change["auc"].interval],
        "importances": result.importances,
    }
    parts = {"cross-validation", "experiment", "step preprocess", "records", "statistics", "step evaluate"}
    parts |= {"step train", "family trees", "objective classification", "encoder number", "postprocessing"}
    parts |= {"held-out rows"}
    recording.check("experiments", parts, results, TOLERANCE)
