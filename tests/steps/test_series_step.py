"""From the files of a forecast to a dataset with series."""

import numpy as np
import pandas as pd
import pytest
from series_data import forecast_spec, sales, with_future
from support import SHARED, chain, derive, needs_shared, new_run, output_of, run_steps

from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps import overview
from prefect_tensorflow.storage.workspace import Workspace

ALL_COLUMNS = ["region", "price", "deal", "visits"]


def test_shuffled_files_give_the_series_their_plan_and_the_counts_of_the_hold_out(tmp_path):
    frame = with_future(sales(6, 107, columns=ALL_COLUMNS), 7)
    frame.loc[frame.groupby("store").cumcount() >= 72, ["price", "visits"]] *= 100
    shuffled = frame.sample(frac=1, random_state=0)
    for name, rows in shuffled.groupby(shuffled["date"] >= "2023-04-05"):
        rows.to_csv(tmp_path / f"part-{int(name)}.csv", index=False)
    spec = forecast_spec(tmp_path, data__train="part-*.csv", forecast__known=["price", "deal"])
    dataset = output_of("preprocess", spec)
    table, plan = dataset.series.load(Workspace.of(spec)), dataset.series.plan
    np.testing.assert_array_equal(table.targets, frame["units"])
    assert table.columns["deal"].to_pylist() == frame["deal"].tolist()
    assert (plan.frequency.step, plan.seasons, plan.gaps, plan.context) == ("1d", [7], "missing", 100)
    assert plan.is_seldom_negative
    covariates = {each.column.name: each for each in plan.covariates}
    assert [each.role for each in covariates.values()] == ["static", "known", "known", "past"]
    assert covariates["deal"].values == ["none at all", "coupon"]
    # Round numbers near the moments of the training periods alone.
    assert covariates["price"].mean == 2
    assert covariates["visits"].deviation == 8
    assert not covariates["visits"].may_be_empty
    counts = [(file.rows.train, file.rows.validation, file.rows.test, file.rows.unlabelled) for file in dataset.files]
    assert counts == [(432, 84, 42, 0), (0, 0, 42, 42)]


def test_a_run_tells_of_its_series(tmp_path):
    result = run_steps(forecast_spec(tmp_path, sales(6, 100, columns=ALL_COLUMNS)), "validate")
    facts = overview.of_training(result).facts
    assert facts["Series"] == ["6, forecast 7 ahead in periods of 1 day"]
    assert facts["Features"][0] == 'known in advance: "price", "deal"'
    assert facts["Rows"] == ["600 read: 432 train, 84 validation, 84 test"]
    assert facts["Times"][0].endswith("validation 2023-03-15 to 2023-03-28; test 2023-03-29 to 2023-04-11")
    assert facts["Notes"] == [
        "A period is 1 day. To choose otherwise, set forecast.frequency.",
        "The series are taken to repeat after 7 periods. To choose otherwise, set forecast.season.",
        "The test is the last 14 periods, and validation the 14 periods before.",
    ]


def test_another_horizon_reuses_the_records_and_cleaning_keeps_both(tmp_path, messages):
    first = output_of("preprocess", forecast_spec(tmp_path, sales(4, 60)))
    spec = forecast_spec(tmp_path, horizon=3)
    run = chain(new_run(spec), "preprocess")
    assert run.statuses["preprocess"] == "reused"
    assert "series: running (changed: forecast.horizon)" in messages
    assert run.outputs.preprocess.shards == first.shards
    assert run.outputs.preprocess.identity != first.identity
    assert first.series.rows.path in clean(new_run(spec), dry_run=False)
    messages.clear()
    assert output_of("preprocess", spec) == run.outputs.preprocess
    assert {"preprocess: reused", "series: reused"} <= set(messages)


def test_records_that_are_made_again_are_named_by_the_series(tmp_path):
    spec = forecast_spec(tmp_path, sales(4, 60))
    first = output_of("preprocess", spec)
    (Workspace.of(spec) / first.shards["train"][0].file.path).remove()
    again = output_of("preprocess", spec)
    assert again.identity == first.identity
    assert (Workspace.of(spec) / again.shards["train"][0].file.path).exists()


@pytest.mark.parametrize(
    ("frequency", "spell", "date_format", "step"),
    [
        ("MS", lambda dates: dates.dt.strftime("%Y-%m"), None, "1mo"),
        ("MS", lambda dates: dates.dt.strftime("%b %Y"), None, "1mo"),
        ("MS", lambda dates: dates.dt.strftime("%YM%m"), None, "1mo"),
        ("MS", lambda dates: dates.dt.strftime("%m/%Y"), None, "1mo"),
        ("MS", lambda dates: dates.dt.strftime("%Y%m"), "%Y%m", "1mo"),
        ("QS", lambda dates: dates.dt.to_period("Q").astype(str), None, "3mo"),
        ("QS", lambda dates: dates.dt.to_period("Q").dt.strftime("%Y-Q%q"), None, "3mo"),
        ("W-MON", lambda dates: dates.dt.strftime("%G-W%V"), None, "1w"),
        ("W-MON", lambda dates: dates.dt.strftime("%G%V"), "%G%V", "1w"),
        ("D", lambda dates: dates.dt.strftime("%Y%m%d"), "%Y%m%d", "1d"),
    ],
)
def test_periods_are_read_as_people_write_them(tmp_path, frequency, spell, date_format, step):
    frame = sales(1, 60, frequency, start="2020-01-01")
    fields = [{"column": "date", "date_format": date_format}]
    spec = forecast_spec(tmp_path, frame.assign(date=spell(frame["date"])), data__fields=fields)
    table = output_of("preprocess", spec).series.load(Workspace.of(spec))
    assert table.frequency.step == step
    assert pd.to_datetime(table.times, unit="s").tolist() == frame["date"].tolist()


def test_numbers_name_series_and_years_are_times(tmp_path):
    frame = sales(3, 30, "YS", start="1990-01-01")
    frame = frame.assign(store=frame["store"].str[-1].astype(int), date=frame["date"].dt.year)
    result = run_steps(forecast_spec(tmp_path, frame, horizon=2), "validate")
    assert (result.series.count, result.series.frequency) == (3, "1")
    assert result.times["test"] == (2014, 2019)


def test_columns_that_cannot_serve_are_left_out_with_a_reason(tmp_path):
    frame = sales(6, 60, columns=["price"])
    frame = frame.assign(
        owner="Owner " + frame["store"],
        currency="EUR",
        exported="2024-05-01",
        day=frame.groupby("store").cumcount(),
        holiday=np.where(frame["date"].dt.day == 6, "Epiphany", ""),
        manager_id=np.where(frame["store"] < "S03", "a", "b"),
    )
    settings = {"data__derive": derive(twice="units * 2", cost="price * 2"), "data__where": "currency = 'EUR'"}
    spec = forecast_spec(tmp_path, frame, evaluate__slices=["owner"], forecast__known=["cost"], **settings)
    run = chain(new_run(spec), "validate")
    series = run.outputs.preprocess.series
    assert {name: why[:24] for name, why in run.outputs.validate.plan.left_out.items()} == {
        "owner": "has no value that severa",
        "currency": "has one value in all the",
        "exported": "is of type timestamp, an",
        "day": "only counts the periods",
        "manager_id": "is an id, whose values a",
        "twice": "is computed from the tar",
    }
    roles = {each.column.name: (each.role, each.may_be_empty) for each in series.plan.covariates}
    assert roles == {"price": ("past", False), "holiday": ("past", True), "cost": ("known", False)}
    assert [column.name for column in series.plan.inputs] == ["store", "date", "units", "price", "currency", "holiday"]
    assert set(series.load(run.workspace).columns) == {"price", "holiday", "cost", "owner"}


def test_a_row_without_a_time_is_bad_and_a_series_without_a_target_is_counted(tmp_path):
    frame = sales(4, 60)
    frame.loc[10, "date"], frame.loc[frame["store"] == "S03", "units"] = pd.NaT, np.nan
    result = run_steps(forecast_spec(tmp_path, frame), "validate")
    assert (result.rows.rejected, result.rows.unlabelled) == (1, 60)
    assert "1 of the 4 series has no target to learn from." in result.notes


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"data__entity": None}, "list the column that tells them apart under data.entity"),
        ({"date": "spring"}, {}, 'give the date_format of "date" in data.fields'),
        ({"units": np.nan}, {}, 'none of the 120 rows gives a number in "units"'),
        ({"units": "many"}, {}, "list such values in data.missing"),
        ({"opened": "2020-01-01"}, {"forecast__known": ["opened"]}, '"opened" is of type timestamp'),
        ({}, {"forecast__known": ["prize"]}, "forecast.known: "),
    ],
)
def test_data_that_gives_no_series_is_refused(tmp_path, change, settings, message):
    result = run_steps(forecast_spec(tmp_path, sales(2, 60).assign(**change), **settings), "validate")
    assert result.status == "invalid"
    assert message in result.reason


def test_known_values_that_exist_only_for_sales_are_refused(tmp_path):
    frame = sales(4, 100, columns=["price"]).assign(units=np.random.default_rng(0).poisson(0.5, 400))
    result = run_steps(forecast_spec(tmp_path, frame[frame["units"] > 0]), "validate")
    assert result.status == "invalid"
    assert 'have no row and count as zeros, so they lack "price"' in result.reason


def test_a_year_that_is_mistyped_into_the_past_is_refused(tmp_path):
    frame = sales(1, 400)
    frame.loc[200, "date"] = pd.Timestamp("2003-07-21")
    result = run_steps(forecast_spec(tmp_path, frame), "validate")
    assert "for 2003-07-21, and nearly all others begin with 2023-01-02" in result.reason


def test_holes_in_a_price_are_no_value_and_the_plan_gives_no_single_number_away(tmp_path):
    frame = sales(4, 100, columns=["price"]).assign(claim=0.0)
    frame.loc[::12, "price"], frame.loc[5, "claim"] = np.nan, 987_654.32
    price, claim = output_of("preprocess", forecast_spec(tmp_path, frame)).series.plan.covariates
    assert not price.may_be_empty
    assert (claim.mean, claim.deviation) == (0, 2**16)


@needs_shared
@pytest.mark.parametrize(
    ("name", "where", "horizon", "seasons", "gaps", "by_calendar"),
    [
        ("m3_monthly", None, 18, [12], "missing", False),
        ("tourism_quarterly", None, 8, [4], "missing", False),
        ("orange_juice", None, 4, [], "missing", True),
        ("car_parts", "value > 0", 12, [12], "zero", True),
    ],
)
def test_public_series_are_inferred_rightly(tmp_path, name, where, horizon, seasons, gaps, by_calendar):
    data = {"train": str(SHARED / "forecast" / f"{name}.csv.gz"), "entity": "series", "time": "time", "where": where}
    series = output_of("preprocess", forecast_spec(tmp_path, horizon=horizon, data=data, target="value")).series
    assert (series.plan.seasons, series.plan.gaps) == (seasons, gaps)
    assert (series.hold_out.end is not None) == by_calendar
