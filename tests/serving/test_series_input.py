"""How the input of a forecaster is read, and which types its forecast has."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from series_rows import PRICE, card_with, predictor_with, rows_of
from support import write_csv

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.loaded_models import _forecast
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.serving.forecast_rows import ForecastRows
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.series_input import read_series, read_series_in_memory
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.workspace import Workspace

MONTHS = [f"2024-0{month}-01" for month in range(1, 7)]
DAYS = [f"2024-05-0{day}" for day in range(1, 7)]


def read_files(folder, card, extra=()):
    settings = InputSettings.of_model(card, None).replace(is_from_memory=False)
    files = sources.find([str(folder / "*.csv")], {})
    return read_series(files, card, settings, Workspace(url=str(folder / "root")), 0.01, extra)


def test_files_become_one_sorted_table_with_the_extra_columns_that_they_have(tmp_path):
    write_csv(tmp_path / "1.csv", {"shop": "ba", "day": [2, 2], "units": [4, ""], "region": ["north", "south"]})
    write_csv(tmp_path / "2.csv", {"Shop": "ba", "day": [1, 1], "units": [3, 1]})
    found = read_files(tmp_path, card_with(), [Column(name="region", type="category")])
    assert found.table.entities["shop"].to_pylist() == ["a", "b"]
    np.testing.assert_array_equal(found.table.targets, [1, np.nan, 3, 4])
    assert found.table.columns["region"].to_pylist() == ["", "south", "", "north"]
    assert found.notes == [f'{tmp_path}/2.csv: it lacks "region", which its rows then have empty.']


def test_a_few_bad_rows_are_left_out_with_a_note_and_many_stop(tmp_path):
    write_csv(tmp_path / "1.csv", {"shop": "aaaa", "day": [1, 2, "", 4], "units": [1, "many", 3, 4]})
    found = read_files(tmp_path, card_with())
    assert found.table.times.tolist() == [1, 4]
    assert found.notes[-1].startswith("Bad rows are left out, so their periods count as missing. There are 2: ")
    assert "1.csv, line 3" in found.notes[-1]
    write_csv(tmp_path / "2.csv", {"shop": "bbbb", "day": range(4), "units": ["many"] * 4})
    with pytest.raises(InvalidDataError, match="6 of 8 rows are bad"):
        read_files(tmp_path, card_with())


@pytest.mark.parametrize("role", ["static", "past", "known"])
def test_a_column_that_the_input_lacks_is_an_error(role):
    with pytest.raises(InvalidDataError, match='The input lacks "price", which the model takes'):
        predictor_with(covariates=[PRICE.replace(role=role)]).in_memory(rows_of("a", range(3)))


@pytest.mark.parametrize(
    ("step", "days", "message"),
    [
        ("1d", MONTHS, 'about 31 days apart in "day", and the model\'s periods are 1 day apart. Give a row for each'),
        ("1mo", DAYS, "about 1 day apart .* 1 month apart. Add them up"),
        ("1", [0, 7, 14, 28, 35], "about 7 apart"),
    ],
)
def test_rows_of_another_frequency_stop(step, days, message):
    with pytest.raises(InvalidDataError, match=message):
        predictor_with(step=step).in_memory(rows_of("a", days))


def test_sparse_rows_do_not_pass_for_another_frequency():
    assert len(predictor_with(step="1d", gaps="zero").in_memory(rows_of("a", MONTHS)).table) == 2
    assert len(predictor_with().in_memory(rows_of("a", [0, 2, 7, 10, 19])).table) == 2


@pytest.mark.parametrize(
    ("settings", "days", "kind"),
    [
        ({"step": "1d"}, DAYS, pa.date32()),
        ({"step": "1d"}, ["2024-05-01 08:00"], pa.timestamp("s")),
        ({"step": "1h"}, ["2024-05-01"], pa.timestamp("s")),
        ({"step": "1h", "time": {"has_local_times": False}}, ["2024-05-01T08:00+02:00"], pa.timestamp("s", "UTC")),
        ({"step": "1"}, [1.0, 2.0], pa.int64()),
        ({"step": "0.5"}, [1.0], pa.float64()),
    ],
)
def test_the_times_of_a_file_get_the_plainest_type(settings, days, kind):
    card = card_with(**settings)
    table = read_series_in_memory(rows_of("a", days), card, InputSettings.of_model(card, None), 0).table
    assert ForecastRows(card.forecast, table).schema.field("day").type == kind


@pytest.mark.parametrize(
    ("settings", "given", "following"),
    [
        ({"step": "1d"}, date(2024, 2, 28), date(2024, 2, 29)),
        ({"step": "1d"}, datetime(2024, 2, 28), datetime(2024, 2, 29)),
        ({"step": "1d"}, "2024-02-28", "2024-02-29"),
        ({"step": "1mo", "time": {"date_format": "%Y-%m"}}, "2024-12", "2025-01"),
        ({"step": "1h"}, "2024-02-28T23:00", "2024-02-29T00:00"),
        ({"step": "1h"}, "2024-02-28", "2024-02-28 01:00:00"),
        ({"step": "1d", "time": {"date_order": "day_first"}}, "28/02/2024", "29/02/2024"),
        ({"step": "1d", "time": {"date_format": "%Y%m%d"}}, 20240229, 20240301),
        ({"step": "1"}, "7", "8"),
        ({"step": "0.1"}, 0.2, 0.3),
        ({"step": "0.5"}, 1, 1.5),
    ],
)
def test_dicts_get_the_entity_and_the_time_as_they_gave_them(settings, given, following):
    first = predictor_with(**settings).in_memory(rows_of(7, [given])).rows()[0]
    assert first["shop"] == 7
    assert first["day"] == following
    assert type(first["day"]) is type(following)


@pytest.mark.parametrize(
    ("step", "days"),
    [
        ("1d", pd.date_range("2024-05-01", periods=6, unit="ns")),
        ("1d", pd.date_range("2024-03-27", periods=6, tz="Europe/Berlin")),
        ("1h", pd.date_range("2024-03-30 22:00", periods=6, freq="h", tz="Europe/Berlin")),
        ("1mo", pd.period_range("2024-01", periods=6, freq="M")),
        ("1d", DAYS),
        ("1", np.arange(6, dtype=np.int16)),
    ],
)
def test_a_forecast_in_pandas_can_be_joined_to_the_rows_that_came_true(step, days):
    frame = pd.DataFrame({"shop": pd.Categorical([3] * 6), "day": days, "units": range(6)})
    predictor = predictor_with(step=step, time={"has_local_times": False})
    forecast = _forecast(predictor, frame[:4], None)
    assert forecast["day"].dtype == frame["day"].dtype
    assert forecast.merge(frame, on=["shop", "day"])["units"].tolist() == [4, 5]
    assert _forecast(predictor, frame[:4].set_index(["shop", "day"]), None).equals(forecast)


def test_a_forecast_in_polars_can_be_joined_too():
    frame = pl.DataFrame({"shop": [3] * 6, "day": map(date.fromisoformat, DAYS), "units": range(6)})
    forecast = _forecast(predictor_with(step="1d"), frame[:4], None)
    assert forecast.join(frame, on=["shop", "day"])["units"].to_list() == [4, 5]


def test_a_name_that_the_forecast_has_itself_is_marked_and_one_series_needs_none():
    named = predictor_with(entity="mean").in_memory([{"mean": "a", "day": 1, "units": 5}]).rows()[0]
    numbers = {"prediction": 5, "mean": 5.5, "quantile_0.1": 4, "quantile_0.9": 6, "error": None}
    assert named == {"mean (input)": "a", "day": 2, **numbers}
    assert predictor_with(entity=None).in_memory([{"day": 1, "units": 5}]).rows()[0] == {"day": 2, **numbers}
