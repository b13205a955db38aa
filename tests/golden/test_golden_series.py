"""What is inferred about series changes only together with its revision."""

import pytest
from recording import check
from series_data import forecast_spec, sales
from support import output_of

CASES = {
    "daily": lambda: sales(8, 100, columns=["region", "price", "deal", "visits"]),
    "weekly": lambda: sales(8, 160, "W-THU", 52).sample(frac=0.9, random_state=0),
    "sparse": lambda: sales(8, 60, "ME", 12).sample(frac=0.5, random_state=0).assign(units=2),
}


@pytest.mark.parametrize("case", CASES)
def test_the_plan_and_the_hold_out_are_as_recorded(tmp_path, case):
    series = output_of("preprocess", forecast_spec(tmp_path, CASES[case](), horizon=4)).series
    plan = series.plan.model_dump(mode="json", include={"frequency", "seasons", "gaps", "context", "is_never_negative"})
    covariates = {each.column.name: each.model_dump(exclude={"column"}) for each in series.plan.covariates}
    check(f"series-{case}", ["series"], plan | {"covariates": covariates, "hold_out": dict(series.hold_out)})
