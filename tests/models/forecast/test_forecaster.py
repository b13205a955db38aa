"""What a trained forecaster promises, through the SavedModel that a run publishes."""

import numpy as np
import pandas as pd
import pytest
from series_data import forecast_spec, sales, with_future
from support import assert_same_weights, built_once, interrupt, run_steps, serving

from prefect_tensorflow import Spec, load_model

HORIZON = 7
COLUMNS = ["region", "price", "deal", "visits"]
OUTPUTS = ["quantile_0.05", "quantile_0.1", "prediction", "quantile_0.9", "quantile_0.95"]
pytestmark = pytest.mark.slow


@built_once
def _root(folder):
    spec = forecast_spec(folder, sales(24, 150, columns=COLUMNS), forecast__quantiles=[0.05, 0.1, 0.9, 0.95])
    result = run_steps(spec)
    assert result.status == "published", result.reason


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return _root(tmp_path_factory.mktemp("forecaster"))


@pytest.fixture(scope="module")
def model(folder):
    return load_model(Spec.load(folder / "spec.yaml"))


def unseen(seed, series=6, periods=80):
    """Series that the model never saw, of different lengths and with gaps before their last horizon."""
    rows, random = sales(series, periods, seed=100 + seed, columns=COLUMNS), np.random.default_rng(seed)
    age = rows.groupby("store").cumcount(ascending=False)
    length = random.integers(HORIZON + 2, periods, series).repeat(periods)
    return rows[(age < length) & ((age <= HORIZON + 1) | (random.random(len(rows)) < 0.9))]


@pytest.mark.parametrize("seed", range(4))
def test_no_value_after_the_origin_changes_a_forecast(model, seed):
    rows, random = unseen(seed), np.random.default_rng(seed)
    origin = rows["date"].max() - pd.Timedelta(days=HORIZON)
    changed = rows.copy()
    later = changed["date"] > origin
    changed.loc[later, ["units", "visits"]] = random.normal(0, 1e4, (later.sum(), 2))
    expected = model.predict(with_future(rows, HORIZON))
    pd.testing.assert_frame_equal(model.predict(changed, as_of=origin.date()), expected, check_exact=True)
    pd.testing.assert_frame_equal(model.predict(changed.assign(units=changed["units"].mask(later))), expected)


@pytest.mark.parametrize("seed", range(4))
def test_shifting_and_scaling_a_series_does_the_same_to_its_forecast(model, seed):
    rows, random = with_future(unseen(seed), HORIZON), np.random.default_rng(seed)
    rows = rows.assign(units=rows["units"] + 5000)  # Away from zero, which no forecast of such series goes below.
    stores = rows["store"].unique()
    scales = pd.Series(10 ** random.uniform(-6, 9, len(stores)), stores)
    shifts = scales * random.choice([-1e4, 0, 1e6], len(stores))
    moved = model.predict(rows.assign(units=rows["units"] * rows["store"].map(scales) + rows["store"].map(shifts)))
    for name in [*OUTPUTS, "mean"]:
        back = (moved[name] - moved["store"].map(shifts)) / moved["store"].map(scales)
        np.testing.assert_allclose(back, model.predict(rows)[name], atol=0.05)


def test_a_forecast_does_not_depend_on_the_other_series(model):
    rows = with_future(unseen(0), HORIZON)
    together, alone = model.predict(rows), model.predict(rows[rows["store"] == "S03"])
    np.testing.assert_allclose(together[together["store"] == "S03"][OUTPUTS], alone[OUTPUTS], rtol=1e-5)


def test_new_series_are_forecast_well_within_quantiles_that_never_cross(model):
    rows = sales(150, 100, seed=7, columns=COLUMNS)
    scored = model.predict(with_future(rows, HORIZON)).merge(rows, on=["store", "date"])
    assert (np.diff(scored[OUTPUTS], axis=1) >= 0).all()
    # The noise is 5% and the visits, which are known for the first step only, move 10%. Prices and deals move 25%.
    assert (abs(scored["prediction"] / scored["units"] - 1)).median() < 0.1
    assert 0.72 < scored["units"].between(scored["quantile_0.1"], scored["quantile_0.9"]).mean() < 0.88
    assert abs(scored["mean"].sum() / scored["units"].sum() - 1) < 0.03


def test_a_known_deal_raises_the_forecast_of_its_own_period(model):
    rows = with_future(sales(20, 100, seed=8, columns=COLUMNS), HORIZON)
    day = rows["date"].max() - pd.Timedelta(days=2)
    plain, dealt = (
        model.predict(rows.assign(deal=rows["deal"].mask(rows["date"] == day, deal)))
        for deal in ("none at all", "coupon")
    )
    lifts = (dealt["prediction"] / plain["prediction"]).groupby(plain["date"]).median()
    assert lifts[day] == pytest.approx(1.5, abs=0.15)
    np.testing.assert_allclose(lifts.drop(day), 1, atol=0.05)


def test_the_signature_takes_raw_rows_and_refuses_two_for_one_period(folder):
    call = serving(next(folder.glob("runs/*/models/1")))
    dates = [f"2024-02-{day}" for day in range(24, 30)] + [f"2024-03-0{day}" for day in range(1, 6)]
    units = [3.0] * 4 + [np.nan] * HORIZON
    rows = {"date": dates, "units": units, "price": [2.0] * 10 + [np.nan], "visits": units}
    rows |= {name: [value] * 11 for name, value in {"store": "new", "deal": "coupon", "region": "north"}.items()}
    outputs = call(**rows)
    assert outputs["entity"] == [["new"]] * HORIZON
    assert outputs["time"] == dates[4:]
    np.testing.assert_array_equal(outputs["prediction"], [3.0] * 6 + [np.nan])
    assert call(**{name: [] for name in rows})["prediction"] == []
    with pytest.raises(Exception, match="two rows for one period"):
        call(**rows | {"date": [dates[1], *dates[1:]]})


def test_a_killed_training_resumes_to_the_same_weights(tmp_path):
    settings = {"train": {"checkpoint_every_steps": 20, "refit": False}, "evaluate__default_gate": False}
    whole, broken = (forecast_spec(tmp_path / name, sales(), **settings) for name in ("whole", "broken"))
    interrupt(broken, 40)
    assert_same_weights(run_steps(broken).model, run_steps(whole).model)


@pytest.mark.long
def test_the_judged_model_learns_nothing_from_the_test_periods(tmp_path):
    rows = sales(columns=["visits"])
    changed = rows.copy()
    changed.loc[changed["date"] > rows["date"].max() - pd.Timedelta(days=HORIZON), ["units", "visits"]] *= 1.5
    settings = {"train": {"refit": False}, "evaluate__default_gate": False}
    specs = (forecast_spec(tmp_path / name, frame, **settings) for name, frame in (("a", rows), ("b", changed)))
    assert_same_weights(*(run_steps(spec).model for spec in specs))


def monthly(values):
    """Rows from [series, months] values."""
    dates = pd.date_range("2015-01-31", periods=values.shape[1], freq="ME")
    stores = np.repeat([f"S{number:03}" for number in range(len(values))], len(dates))
    return pd.DataFrame({"store": stores, "date": np.tile(dates, len(values)), "units": values.ravel()})


def forecast_of(folder, rows, horizon, **settings):
    spec = forecast_spec(folder, rows, horizon, **settings)
    result = run_steps(spec)
    assert result.status == "published", result.reason
    return load_model(spec).predict(rows)


def test_growing_and_falling_series_are_not_held_within_their_past(tmp_path):
    random = np.random.default_rng(0)
    slopes = random.uniform(1, 5, (20, 1)) * random.choice([-1, 1], (20, 1))
    forecast = forecast_of(tmp_path, monthly(slopes * np.arange(60) + random.normal(0, 1, (20, 60))), 12)
    assert forecast["date"].iloc[1] == pd.Timestamp("2020-02-29")
    np.testing.assert_allclose(forecast["prediction"].to_numpy().reshape(20, 12), slopes * np.arange(60, 72), rtol=0.04)


@pytest.mark.long
def test_intermittent_counts_get_a_median_of_zero_and_their_mean(tmp_path):
    counts = np.random.default_rng(0).poisson(0.25, (200, 60))
    rows = monthly(counts)
    forecast = forecast_of(tmp_path, rows[rows["units"] > 0], 6)
    assert len(forecast) == 200 * 6
    assert forecast["date"].min() == pd.Timestamp("2020-01-31")
    assert forecast["quantile_0.1"].min() == 0
    assert forecast["prediction"].mean() < 0.05
    assert forecast["mean"].mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["constant", "periodic"])
def test_series_without_noise_are_continued_as_they_are(tmp_path, kind):
    values = np.full((3, 54), 7.3) + (np.arange(54) % 12 if kind == "periodic" else 0)
    forecast = forecast_of(tmp_path, monthly(values[:, :48]), 6)
    np.testing.assert_allclose(forecast["prediction"], values[:, 48:].ravel(), rtol=0.005)
