"""The data checks of a forecast stop broken deliveries, and let growth, seasons and holidays pass."""

import numpy as np
import pandas as pd
import pytest
from series_data import forecast_spec, sales
from support import SHARED, built_once, chain, needs_shared, new_run, output_of, run_steps

from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.series import examine

COLUMNS, OLD_PERIODS, QUICK = ["price", "visits"], 100, {"train__max_steps": 5, "evaluate__default_gate": False}


def changes(folder, frame, is_new, **settings):
    """What the checks find in the new rows of a frame, against its other rows."""
    spec = forecast_spec(folder, frame[~is_new], **settings)
    earlier = output_of("preprocess", spec).series
    series = output_of("preprocess", forecast_spec(folder, frame, **settings)).series
    return examine(series, earlier, 0.25, Workspace.of(spec)).changes


def delivery(periods=30, old=400, **settings):
    """A frame of sales, and which of its rows are among the latest periods."""
    frame = sales(periods=old + periods, **settings)
    return frame, frame.groupby("store").cumcount() >= old


def scaled(frame, where, factor):
    return frame.assign(units=frame["units"] * np.where(where, factor, 1))


def test_growth_and_a_single_broken_series_pass(tmp_path):
    frame, is_new = delivery(60)
    growing = scaled(frame, is_new, 1.05 ** (frame.groupby("store").cumcount() - 400))
    assert changes(tmp_path, scaled(growing, is_new & (frame["store"] == "S00"), 1000), is_new) == []


@pytest.mark.parametrize(("old", "found"), [(100, [False]), (400, [])])
def test_a_holiday_as_the_last_day_at_most_warns(tmp_path, old, found):
    frame, is_new = delivery(1, old)
    last = frame["date"].max()
    is_holiday = frame["date"].isin([last, last - pd.Timedelta(days=364)])
    assert [each.is_certain for each in changes(tmp_path, scaled(frame, is_holiday, 0.1), is_new)] == found
    closed = is_holiday & (frame["store"] > "S02")
    assert [each.is_certain for each in changes(tmp_path, frame[~closed], is_new[~closed])] == found


@pytest.mark.parametrize(("periods", "factor"), [(30, 10), (30, 0.01), (1, 1000), (1, 0.001)])
def test_another_unit_is_found(tmp_path, periods, factor):
    frame, is_new = delivery(periods)
    (change,) = changes(tmp_path, scaled(frame, is_new, factor), is_new)
    assert change.is_certain
    assert change.message.startswith('From about 2024-02-06 on, "units" is ')
    assert f"times as {'large' if factor > 1 else 'small'}" in change.message


def test_a_month_that_is_not_over_is_found(tmp_path):
    frame, is_new = delivery(1, 48, frequency="MS", season=12)
    (change,) = changes(tmp_path, scaled(frame, is_new, 0.3), is_new, horizon=3)
    assert change.is_certain
    assert "For 2027-02-01, the last period" in change.message


@pytest.mark.parametrize(
    ("days", "stores", "message"),
    [(1, 4, "It seems to be loaded only in part"), (20, 4, "Most series end before 2024-02-16"), (30, 1, "only 8%")],
)
def test_series_that_lack_their_latest_rows_are_found(tmp_path, days, stores, message):
    frame, is_new = delivery()
    is_lost = (frame.groupby("store").cumcount(ascending=False) < days) & (frame["store"] >= f"S{stores:02}")
    (change,) = changes(tmp_path, frame[~is_lost], is_new[~is_lost])
    assert change.is_certain
    assert message in change.message


def test_series_with_ends_of_their_own_are_compared_from_those(tmp_path):
    frame, is_new = delivery(10, 60)
    frame["date"] -= pd.to_timedelta(frame["store"].str[1:].astype(int) * 20, "D")
    assert changes(tmp_path, frame, is_new) == []
    assert [each.check for each in changes(tmp_path, scaled(frame, is_new, 100), is_new)] == ["drift"]


def test_intermittent_counts_pass_day_after_day(tmp_path):
    frame = sales(30, 105).assign(units=np.random.default_rng(0).poisson(0.2, 3150)).query("units > 0")
    for day in sorted(frame["date"].unique())[-5:]:
        so_far = frame[frame["date"] <= day]
        assert not any(each.is_certain for each in changes(tmp_path, so_far, so_far["date"] == day))


@needs_shared
def test_a_year_of_monthly_deliveries_of_ridership_passes(tmp_path):
    frame = pd.read_csv(SHARED / "forecast" / "chicago_rail.csv.gz", names=["store", "date", "units"], header=0)
    frame, months = frame[frame["date"] > "2013"], frame["date"].str[:7]
    for month in sorted(months.unique())[-12:]:
        so_far = frame[frame["date"].str[:7] <= month]
        assert changes(tmp_path, so_far, so_far["date"].str[:7] == month, horizon=14) == []


@pytest.mark.parametrize(
    ("known", "leaks"),
    [
        (lambda frame: frame["units"], True),
        (lambda frame: np.log(frame["units"]), True),
        (lambda frame: frame["units"] * (1 + frame["store"].str[1:].astype(int)), True),
        (lambda frame: frame.groupby("store")["units"].shift(7), False),
        (lambda frame: frame.groupby("store").cumcount(), False),
    ],
)
def test_a_known_column_that_is_the_target_stops_the_run(tmp_path, known, leaks):
    frame = sales(4, 100).assign(plan=known)
    result = run_steps(forecast_spec(tmp_path, frame, forecast__known=["plan"]), "validate")
    assert result.status == ("rejected" if leaks else "stopped")
    if leaks:
        assert result.reason.startswith('"plan" alone gives the target away')
        listed = forecast_spec(tmp_path, forecast__known=["plan"], features=[{"column": "plan", "type": "number"}])
        assert any("the scores mean nothing" in note for note in run_steps(listed, "validate").notes)


@pytest.mark.parametrize(("is_empty_at_zeros", "status"), [(True, "rejected"), (False, "stopped")])
def test_a_price_that_is_empty_just_where_nothing_was_sold_stops_the_run(tmp_path, is_empty_at_zeros, status):
    random = np.random.default_rng(0)
    frame = sales(4, 100, columns=["price"]).assign(units=random.poisson(0.5, 400))
    frame["price"] = frame["price"].mask(frame["units"] == 0 if is_empty_at_zeros else random.random(400) < 0.6)
    assert run_steps(forecast_spec(tmp_path, frame), "validate").status == status


@built_once
def with_a_version(folder):
    chain(new_run(forecast_spec(folder, sales(periods=OLD_PERIODS, columns=COLUMNS), **QUICK)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message", "remedy"),
    [
        (lambda frame, new: frame, None, None),
        (lambda frame, new: scaled(frame, new, 100), "Its unit may have changed", 'checks.may_drift=["units"]'),
        (
            lambda frame, new: frame.assign(visits=frame["visits"].mask(new)),
            "is empty in 100%",
            "checks.max_missing_rise=1.0",
        ),
        (lambda frame, new: frame.drop(columns="visits"), 'lacks the column "visits"', 'ignore=["visits"]'),
        (lambda frame, new: frame[frame["date"].dt.day_of_week == 0], "A period is now 1 week", "checks.drift=warn"),
        (
            lambda frame, new: frame.assign(units=1).sample(frac=0.5, random_state=0),
            "now taken for zeros",
            "checks.drift=warn",
        ),
    ],
)
def test_a_grown_file_is_checked_against_the_current_version(tmp_path, change, message, remedy):
    frame, is_new = delivery(20, OLD_PERIODS, columns=COLUMNS)
    # With a known column, gaps that are zeros are refused before any check.
    known = [] if message == "now taken for zeros" else ["price"]
    spec = forecast_spec(with_a_version(tmp_path), change(frame, is_new), forecast__known=known, **QUICK)
    result = run_steps(spec, "validate")
    assert result.status == ("rejected" if message else "stopped")
    if message:
        assert message in result.reason
        assert remedy in result.reason
        assert result.report
        assert run_steps(spec.with_overrides([remedy]), "validate").status == "stopped"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"units": 1e6}, "Its unit may have changed"),
        ({"visits": "many"}, 'line 2: the value in column "visits" is not a number'),
    ],
)
def test_a_further_file_is_checked_against_the_current_version(tmp_path, change, message):
    frame, is_new = delivery(20, OLD_PERIODS, columns=COLUMNS)
    frame[is_new].assign(**change).to_csv(with_a_version(tmp_path) / "later.csv", index=False)
    result = run_steps(forecast_spec(tmp_path, data__train="*.csv", forecast__known=["price"], **QUICK), "validate")
    assert result.status == ("rejected" if message else "stopped")
    assert message is None or message in result.reason


@pytest.mark.slow
def test_the_data_of_the_current_version_is_not_checked_again(tmp_path):
    spec = forecast_spec(tmp_path, sales(4, 60, columns=["price"]), train__refit=False, **QUICK)
    assert run_steps(spec).status == "published"
    assert run_steps(spec, "validate").steps["validate"] == "reused"
