"""The step and the command `evaluate` for a forecaster, on one small trained root."""

import re
import shutil

import numpy as np
import pytest
from series_data import forecast_spec, sales
from support import built_once, chain, new_run, run_steps

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.evaluation.report.document import read_beside
from prefect_tensorflow.registry import versions
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.file_scoring import evaluate_version, predict
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow

SALES = sales(periods=134, columns=["region", "price"])
HISTORY, LATER = SALES[SALES.date < "2023-05-02"], SALES[SALES.date >= "2023-05-02"]
SLICES = {"evaluate__slices": ["region", "store"]}
PLUGINS = """
import numpy as np
from prefect_tensorflow.plugins import CustomMetric, EvaluationHook

class Absolute(CustomMetric):
    name, higher_is_better = "absolute", False

    def compute(self, truth, outputs, weights):
        assert outputs["quantiles"].shape == (len(truth), 3)
        return np.average(abs(outputs["prediction"] - truth), weights=weights)

class Never(EvaluationHook):
    def after_evaluation(self, metrics, model):
        return f"The hook saw {len(metrics)} metrics and {'serving_default' in model.signatures}"
"""


@built_once
def trained(folder):
    chain(new_run(forecast_spec(folder, HISTORY, **SLICES)))


@pytest.fixture
def spec(tmp_path):
    return Spec.load(trained(tmp_path) / "spec.yaml")


def judged_on(frame, spec, folder):
    frame.to_csv(folder / "actual.csv", index=False)
    return evaluate_version(new_run(spec), [str(folder / "actual.csv")])


def test_a_forecaster_is_tested_from_each_origin_and_its_refit_is_published(spec):
    result = run_steps(spec)
    version = versions.current(Workspace.of(spec))
    assert "The model beats seasonal naive: mase is 0." in version.verdict
    assert list(result.metrics) == ["mase", "wql", "mae", "rmse", "bias", "coverage"]
    assert [(f"{each.start:%m-%d}", f"{each.end:%m-%d}", each.test_rows) for each in result.backtests] == [
        ("04-11", "04-17", 84),
        ("04-18", "04-24", 84),
        ("04-25", "05-01", 84),
    ]
    assert result.metrics["mase"] == pytest.approx(np.mean([each.metrics["mase"] for each in result.backtests]))
    assert all(each.metrics["mase"] < each.seasonal_naive["mase"] for each in result.backtests)
    assert version.refit.is_published
    assert version.refit.rows == len(HISTORY)


def test_the_report_in_the_models_folder_has_the_plan_and_names_no_series(spec):
    workspace = Workspace.of(spec)
    version = versions.current(workspace)
    whole, shared = read_beside(workspace / version.report), read_beside(version.report_in(workspace))
    assert re.search(r'[ "]S\d\d"', whole.model_dump_json())
    assert not re.search(r'[ "]S\d\d"', shared.model_dump_json())
    sections = {section.title: section.blocks for section in shared.sections}
    assert [block.kind for block in sections["Forecasts"]] == ["paragraph"]
    facts, uses = (
        {row[0].text: row[n].text for row in sections[title][0].rows} for title, n in (("Series", 1), ("Columns", 2))
    )
    assert facts["Seasons"] == "7 periods"
    assert uses == {
        "units": "target",
        "store": "names the series",
        "date": "time",
        "region": "feature, constant for a series",
        "price": "feature, known in advance",
    }


def test_custom_metrics_and_hooks_judge_a_forecaster(spec, tmp_path):
    (tmp_path / "own_checks.py").write_text(PLUGINS)
    own = {
        f"evaluate__{key}": [{"type": "custom", "class": f"own_checks:{name}"}]
        for key, name in (("metrics", "Absolute"), ("hooks", "Never"))
    }
    result = run_steps(forecast_spec(tmp_path, HISTORY, **SLICES, **own))
    assert result.steps["train"] == "reused"
    assert result.metrics["absolute"] == pytest.approx(result.metrics["mae"])
    assert result.status == "rejected"
    assert result.reason.startswith("The hook saw 7 metrics and True.")


def test_a_retraining_is_compared_on_the_periods_that_neither_model_learned_from(spec, tmp_path):
    # Its test is longer, and begins before the current model's validation ends.
    settings = {"horizon": 10, "evaluate__backtests": 2, "train__refit": False}
    run = chain(new_run(forecast_spec(tmp_path, SALES[SALES.date < "2023-04-27"], **settings)), "evaluate")
    evaluation = run.outputs.evaluate
    assert evaluation.scores.rows == 12 * 20
    assert evaluation.scores.compared["mase"].rows == 12 * 7
    assert evaluation.comparison.startswith("Compared with version 1 before its refit on 84 steps")


def test_evaluate_scores_the_forecasts_that_predict_gave(spec, tmp_path):
    week = LATER[LATER.date < "2023-05-09"]
    SALES[SALES.date < "2023-05-09"].assign(units=HISTORY.units).to_csv(tmp_path / "future.csv", index=False)
    predict(new_run(spec), [str(tmp_path / "future.csv")], str(tmp_path / "forecast.csv"))
    medians = np.genfromtxt(tmp_path / "forecast.csv", delimiter=",", names=True)["prediction"].reshape(12, 7)
    history, truth = (frame.units.to_numpy().reshape(12, -1) for frame in (HISTORY, week))
    scales = abs(history[:, 7:] - history[:, :-7]).mean(axis=1)

    result = judged_on(week, spec, tmp_path)
    assert result.metrics["mase"] == pytest.approx(np.mean(abs(medians - truth).mean(axis=1) / scales), rel=1e-4)
    assert result.status == "passed"
    assert "The model beats seasonal naive" in result.reason
    assert result.rows.test == 84
    assert set(result.slices["region"]) == {"north", "south"}


def test_evaluate_takes_new_values_or_the_whole_history_or_the_specs_files(spec, tmp_path):
    of_new_values, of_all = judged_on(LATER, spec, tmp_path), judged_on(SALES, spec, tmp_path)
    assert of_all.metrics == pytest.approx(of_new_values.metrics)
    assert (of_all.rows.train, of_all.rows.test) == (len(HISTORY), len(LATER))
    SALES.to_csv(tmp_path / "data.csv", index=False)
    assert evaluate_version(new_run(spec), None).metrics == of_all.metrics
    shutil.rmtree(tmp_path / "runs/model" / versions.current(Workspace.of(spec)).entries.preprocess)
    assert evaluate_version(new_run(spec), None).metrics == of_all.metrics


def test_evaluate_rejects_forecasts_that_have_missed_a_break(spec, tmp_path):
    result = judged_on(LATER.assign(units=2 * LATER.units), spec, tmp_path)
    assert result.status == "rejected"
    assert result.reason.startswith("mase rose from 0.")


def test_evaluate_says_when_there_is_no_later_value(spec):
    with pytest.raises(
        InvalidDataError, match="No value can judge the forecasts of version 1, whose history ends on 2023-05-01"
    ):
        evaluate_version(new_run(spec), None)
