"""What is inferred about series, and what a forecaster learns, change only together with their revisions."""

import pytest
from recording import check
from series_data import forecast_spec, sales, with_future
from support import output_of, run_steps

from prefect_tensorflow import load_model

CASES = {
    "daily": lambda: sales(8, 100, columns=["region", "price", "deal", "visits"]),
    "weekly": lambda: sales(8, 160, "W-THU", 52).sample(frac=0.9, random_state=0),
    "sparse": lambda: sales(8, 60, "ME", 12).sample(frac=0.5, random_state=0).assign(units=2),
}


@pytest.mark.parametrize("case", CASES)
def test_the_plan_and_the_hold_out_are_as_recorded(tmp_path, case):
    series = output_of("preprocess", forecast_spec(tmp_path, CASES[case](), horizon=4)).series
    plan = series.plan.model_dump(
        mode="json", include={"frequency", "seasons", "gaps", "context", "is_seldom_negative"}
    )
    covariates = {each.column.name: each.model_dump(exclude={"column"}) for each in series.plan.covariates}
    check(f"series-{case}", ["series"], plan | {"covariates": covariates, "hold_out": dict(series.hold_out)})


@pytest.mark.slow
def test_a_forecaster_gives_the_recorded_forecasts(tmp_path):
    rows = with_future(CASES["daily"](), 4)
    spec = forecast_spec(tmp_path, rows, horizon=4, train={"refit": False, "max_steps": 12})
    assert run_steps(spec).status == "published"
    forecasts = load_model(spec).predict(rows)[["prediction", "mean", "quantile_0.1", "quantile_0.9"]]
    # Another CPU's rounding moves a few values into other bins, and the trees then differ a little.
    check("model-forecaster", ["series", "forecaster"], forecasts[:12].to_dict("list"), 0.02)
