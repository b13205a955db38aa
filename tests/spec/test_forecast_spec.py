"""A spec for a forecast has its roles, and no setting that would be ignored."""

import pytest
from series_data import sales
from support import derive, new_run, output_of, settings_with

from prefect_tensorflow import Spec, spec_for
from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.steps.experiment import experiment


def parsed(**settings):
    data = {"train": "a.csv", "entity": "store", "time": "date"}
    roles = {"data": data, "target": "units", "forecast": {"horizon": 7}, "model": {}, "train": {}}
    return Spec.parse(settings_with(**roles | settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data__time": None}, "data.time: is required for a forecast"),
        ({"target": ["units", "visits"]}, "target: a forecast continues one column"),
        ({"target": None}, "target: is required"),
        ({"task": "classification"}, "task: a forecast continues a number"),
        ({"model": "trees"}, "model: a forecast has a blend of its own"),
        ({"model__folds": 3}, "model.folds: has no effect"),
        ({"key": "id"}, "key: a forecast's rows are named by"),
        ({"data__test": "b.csv"}, "data.test: a forecast is validated and tested on the latest periods"),
        ({"data__split": {"test": 0.2}}, "data.split: .* evaluate.backtests"),
        ({"data__related": [{"name": "b", "files": "b.csv"}]}, "data.related: "),
        ({"data__label_horizon": "7d"}, "data.label_horizon: forecast.horizon"),
        ({"data__as_of": "now"}, "data.as_of: "),
        ({"tune__trials": 3}, "tune: "),
        ({"predictions__interval": 0.9}, "predictions: .* forecast.quantiles"),
        ({"train__weight_column": "w"}, "train.weight_column: has no effect"),
        ({"train__loss": "poisson"}, "train.loss: has no effect"),
        ({"train__epochs": 3}, "train.epochs: has no effect"),
        ({"train__warm_start": True}, "train.warm_start: has no effect"),
        ({"export__top_n": 2}, "export.top_n: has no effect"),
        ({"features": [{"column": "a", "type": "text"}]}, "numbers and categories"),
        ({"features": [{"column": "a", "type": "number", "monotone": "increasing"}]}, r"features\[0\].monotone: "),
        ({"features": [{"column": "store", "type": "category"}]}, "places a row in its series"),
        ({"data__fields": [{"column": "store", "type": "number"}]}, "is read as a category"),
        ({"data__fields": [{"column": "units", "default": 0}]}, "would make up the future"),
        ({"forecast__frequency": "0d"}, "must be longer than 0"),
        ({"forecast__known": ["units"]}, '"units" is the target'),
        ({"forecast__known": ["date"]}, '"date" is the time'),
        ({"forecast__known": ["store"]}, '"store" names the series'),
        ({"forecast__known": ["a", "a"]}, 'lists "a" twice'),
        ({"forecast__known": ["a"], "ignore": ["a"]}, '"a" is listed under ignore'),
        ({"forecast__known": ["b"], "data__derive": derive(a="units * 2", b="a + 1")}, "computed from the target"),
    ],
)
def test_a_setting_that_a_forecast_cannot_follow_is_refused(settings, message):
    with pytest.raises(InvalidSpecError, match=message):
        parsed(**settings)


def test_the_settings_that_apply_are_taken_also_from_a_form_that_sends_all_defaults():
    spec = parsed(task="regression", model__effort="high", train__seed=3, train__refit=False, evaluate__backtests=2)
    assert spec.declared_task == "forecast"
    assert Spec.parse(spec.model_dump(mode="json")) == spec


def test_an_experiment_points_to_a_run(tmp_path):
    with pytest.raises(InvalidSpecError, match=r"forecast: experiments are for tables.* --until evaluate"):
        experiment(new_run(parsed().resolved(tmp_path)))


def test_a_frame_of_monthly_periods_gives_series(tmp_path):
    frame = sales(3, 40, "MS", 12)
    frame["date"] = frame["date"].dt.to_period("M")
    roles = {"data": {"entity": "store", "time": "date"}, "target": "units", "forecast": {"horizon": 3}}
    series = output_of("preprocess", spec_for(frame, name="m", root=str(tmp_path), **roles)).series
    assert series.count == 3
    assert series.plan.frequency.step == "1mo"
