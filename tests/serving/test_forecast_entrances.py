"""A trained forecaster through files, Python, HTTP and TensorFlow alone."""

import contextlib
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from endpoint import client_of
from pyarrow import parquet
from support import SMALL_TREES, built_once, command, derive, new_run, published, run_steps, serving, wait_for

from prefect_tensorflow import load_model, prediction_flow
from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.results import ForecastExtent
from prefect_tensorflow.series.windows import Windows
from prefect_tensorflow.serving.http import current_model, served_forecaster
from prefect_tensorflow.serving.series_input import read_series_in_memory
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.file_scoring import predict

pytestmark = pytest.mark.slow

HORIZON, DAYS = 3, 84
NUMBERS = ["prediction", "mean", "quantile_0.1", "quantile_0.5", "quantile_0.9"]
SETTINGS = {
    "name": "model",
    "data": {"train": "sales.csv", "entity": "shop", "time": "day"},
    "target": "units",
    "forecast": {"horizon": HORIZON, "known": ["price"]},
    "model": {"type": "auto", "effort": "low"},
}


def sales(shops=range(1, 9), days=DAYS):
    """Each shop's days from 2024-01-01 on, and then a future. Shop n sells about 100 n."""
    frames = []
    for shop in shops:
        random, day = np.random.default_rng(shop), np.arange(days + HORIZON)
        price = random.choice([2.0, 3.0], len(day))
        units = shop * (100 + 10 * np.sin(day * 2 * np.pi / 7) + 20 * (2.5 - price) + random.normal(0, 1, len(day)))
        times = pd.date_range("2024-01-01", periods=len(day))
        units = np.where(day < days, units.round(1), np.nan)
        frames.append(pd.DataFrame({"shop": shop, "day": times, "price": price, "units": units}))
    return pd.concat(frames, ignore_index=True)


def as_dicts(frame):
    return json.loads(frame.assign(day=frame["day"].dt.strftime("%Y-%m-%d")).to_json(orient="records"))


def numbers_of(rows):
    return pd.DataFrame(rows)[NUMBERS].to_numpy()


def write_spec(folder):
    sales().to_csv(folder / "sales.csv", index=False)
    (folder / "sales.yaml").write_text(json.dumps(SETTINGS))
    return Spec.load(folder / "sales.yaml")


@built_once
def _root(folder):
    result = run_steps(write_spec(folder))
    assert result.status == "published", result.reason


@pytest.fixture
def spec(tmp_path):
    return Spec.load(_root(tmp_path) / "sales.yaml")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_model(_root(tmp_path_factory.mktemp("forecaster")) / "sales.yaml")


def test_without_an_input_the_present_training_files_are_continued(spec, model, tmp_path):
    sales(days=DAYS + 7).to_csv(tmp_path / "sales.csv", index=False)
    result = predict(new_run(spec), None, str(tmp_path / "out.csv"))
    assert result.forecast == ForecastExtent(series=8, horizon=3, first="2024-04-01", last="2024-04-03")
    assert result.rows == 24
    assert result.inputs == [str(tmp_path / "sales.csv")]
    assert result.notes == []
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["shop", "day", *NUMBERS, "error"]
    assert written["day"][:3].tolist() == ["2024-04-01", "2024-04-02", "2024-04-03"]
    np.testing.assert_allclose(numbers_of(written), numbers_of(model.predict(sales(days=DAYS + 7))), 1e-6)


def test_without_an_input_a_query_is_run_anew(spec, model, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        sales([3]).to_sql("sales", database, index=False)
    query = {"database": f"sqlite:///{tmp_path}/shop.db", "sql": "select * from sales"}
    spec = Spec.parse(SETTINGS | {"data": {"query": query, "entity": "shop", "time": "day"}}).resolved(tmp_path)
    assert predict(new_run(spec), None, str(tmp_path / "out.csv")).inputs == ["data.query"]
    written = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(numbers_of(written), numbers_of(model.predict(sales([3]))), 1e-6)


def test_all_entrances_give_the_same_numbers_for_shuffled_rows_of_series_that_are_new(spec, model, tmp_path):
    history = sales([2, 40, 50])
    expected = model.predict(history)
    assert expected["shop"].tolist() == [2, 2, 2, 40, 40, 40, 50, 50, 50]
    np.testing.assert_allclose(expected["prediction"], 100 * expected["shop"], rtol=0.3)
    shuffled = history.sample(frac=1, random_state=0)
    predict(new_run(spec), shuffled, str(tmp_path / "out.parquet"))
    shuffled.to_csv(tmp_path / "new.csv", index=False)
    predict(new_run(spec), [str(tmp_path / "new.csv")], str(tmp_path / "out.jsonl"))
    copied = load_model(shutil.copytree(tmp_path / "runs/model/models/1", tmp_path / "copy"))
    with client_of(spec) as client:
        over_http = client.post("/predict", json={"rows": as_dicts(shuffled)}).json()["predictions"]
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    stored = parquet.read_table(tmp_path / "out.parquet")
    of_polars = model.predict(pl.from_pandas(shuffled))
    for rows in (over_http, lines, stored.to_pylist(), of_polars.to_dicts(), copied.predict(as_dicts(shuffled))):
        np.testing.assert_allclose(numbers_of(rows), numbers_of(expected), 1e-6)
    assert over_http[0]["shop"] == 2
    assert over_http[0]["day"] == lines[0]["day"] == "2024-03-25"
    assert stored["day"][0] == pa.scalar(date(2024, 3, 25))


def test_tensorflow_alone_gives_those_numbers_too(spec, model, tmp_path):
    history = sales([40, 50])
    sent = history.sample(frac=1, random_state=0).astype({"shop": str, "day": str})
    outputs = serving(tmp_path / "runs/model/models/1")(**sent.to_dict("list"))
    order = np.argsort(np.ravel(outputs["entity"]), kind="stable")
    numbers = np.column_stack([outputs["prediction"], outputs["mean"], outputs["quantiles"]])[order]
    np.testing.assert_allclose(numbers, numbers_of(model.predict(history)), 1e-5)


def test_a_forecast_as_of_a_time_is_that_of_the_history_up_to_it(spec, model, tmp_path):
    result = predict(new_run(spec), None, str(tmp_path / "out.csv"), as_of="2024-02-29")
    assert result.forecast.first == "2024-03-01"
    earlier = sales().query("day <= '2024-03-03'")
    earlier = earlier.assign(units=earlier["units"].where(earlier["day"] <= "2024-02-29"))
    expected = numbers_of(model.predict(earlier))
    np.testing.assert_allclose(numbers_of(pd.read_csv(tmp_path / "out.csv")), expected, 1e-6)
    np.testing.assert_allclose(numbers_of(model.predict(sales(), as_of=date(2024, 2, 29))), expected, 1e-6)


def test_one_value_is_enough_and_a_future_may_begin_after_a_gap(model):
    history = sales([1, 2, 3])
    is_kept = (history["shop"] == 1) | history["units"].isna() | (history["day"] == "2024-03-20")
    forecast = model.predict(history[is_kept])
    assert forecast["day"].dt.day.tolist() == [25, 26, 27] * 3
    np.testing.assert_allclose(forecast["prediction"], 100 * forecast["shop"], rtol=0.5)


def test_a_known_value_far_outside_the_training_range_gets_a_note_and_a_large_target_none(spec, tmp_path):
    history = sales([500])
    history.loc[DAYS, "price"] = 200
    (note,) = predict(new_run(spec), history, str(tmp_path / "out.csv")).notes
    assert note.startswith('Column "price": 1 row has a value far outside the range')


def test_empty_targets_before_the_origin_do_not_move_the_steps(model):
    history, predictor = sales([1]), model._predictor
    history.loc[DAYS - 2 :, "units"] = np.nan
    steps = history[DAYS:].assign(price=[2.0, 3.0, 2.0])
    rows = as_dicts(pd.concat([history[:DAYS], steps]))
    table = read_series_in_memory(rows, predictor.card, predictor.settings, 0).table
    windows = Windows(np.array([0]), table.last + 2, table.last + 2 + HORIZON)
    expected = model.predict(pd.concat([history[: DAYS - 2], steps, sales([2])]))["prediction"][:HORIZON]
    np.testing.assert_allclose(predictor.forecaster.forecast(table, windows).prediction[0], expected, 1e-6)


@pytest.mark.long
def test_the_input_is_filtered_and_derived_as_in_training(tmp_path):
    raw = sales().rename(columns={"price": "cents"}).assign(cents=lambda frame: 100 * frame["cents"], kind="real")
    raw["region"] = np.where(raw["shop"] % 2, "north", "south")
    raw = pd.concat([raw, raw.assign(kind="trial", units=0)])
    raw.to_csv(tmp_path / "sales.csv", index=False)
    data = SETTINGS["data"] | {"where": "kind = 'real'", "derive": derive(price="cents / 100", units="2 * units")}
    spec = Spec.parse(SETTINGS | {"data": data, "ignore": ["cents"]}).resolved(tmp_path)
    result = run_steps(spec)
    assert result.status == "published", result.reason
    assert predict(new_run(spec), None, str(tmp_path / "out.csv")).rows == 24
    written = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(written["prediction"], 200 * written["shop"], rtol=0.3)
    with client_of(spec) as client:
        rows = as_dicts(raw.assign(region="east"))
        answer = client.post("/predict", json={"rows": rows}).json()
    assert len(answer["predictions"]) == 24
    assert answer["unknown"] == {"region": 32}


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.gz", "out.parquet"])
def test_an_earlier_forecast_is_replaced_also_if_it_has_errors(spec, tmp_path, name):
    history = pd.concat([sales([1]), sales([9]).tail(HORIZON)])
    for _ in range(2):
        result = predict(new_run(spec), history, str(tmp_path / name))
        assert result.rows == 6
        assert result.rejected == 3


def test_what_cannot_be_written_is_refused_before_any_work(spec, tmp_path):
    (tmp_path / "own.csv").write_text("day,prediction,mean,error\n2024-01-01,3,3,0.5\n")
    refused = [
        ("own.csv", {}, "is not an earlier output"),
        ("out.csv", {"explain": 2}, "a forecast has no reasons"),
        ("out.csv", {"keep": ["price"]}, "join the output"),
    ]
    for name, options, message in refused:
        with pytest.raises(InvalidSpecError, match=message):
            predict(new_run(spec), None, str(tmp_path / name), **options)
    with pytest.raises(InvalidDataError, match="among the input files"):
        predict(new_run(spec), None, str(tmp_path / "sales.csv"), overwrite=True)
    assert not (tmp_path / "out.csv").exists()


def test_the_command_says_what_was_forecast(spec, tmp_path):
    done = command("predict", tmp_path / "sales.yaml", "--output", tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
    assert "Version 1 forecast 3 periods of 8 series." in done.stdout
    assert "2024-03-25 to 2024-03-27" in done.stdout


def test_the_flow_needs_no_input(spec, tmp_path):
    assert prediction_flow(spec, output=str(tmp_path / "out.csv")).forecast.series == 8


def test_requests_for_one_series_are_never_merged(spec, model):
    histories = [sales([shop], days=21).assign(shop=1) for shop in range(1, 9)]
    with client_of(spec) as client, ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda rows: client.post("/predict", json={"rows": as_dicts(rows)}), histories))
    for history, answer in zip(histories, answers, strict=True):
        np.testing.assert_allclose(numbers_of(answer.json()["predictions"]), numbers_of(model.predict(history)), 1e-6)


def test_the_endpoint_describes_a_forecaster_and_refuses_bad_histories(spec, model, monkeypatch):
    without_future = sales([1]).dropna()
    with pytest.raises(InvalidDataError, match='shop "1" lacks "price" for 2024-03-25') as caught:
        model.predict(without_future)
    with client_of(spec) as client:
        refusal = client.post("/predict", json={"rows": as_dicts(without_future)})
        assert refusal.status_code == 400
        assert refusal.json()["detail"] == str(caught.value)
        assert client.post("/predict", json={"rows": []}).json()["predictions"] == []
        card = client.get("/model").json()
        assert card["fields"] == ["shop", "day", *NUMBERS, "error"]
        assert card["forecast"].items() >= {"horizon": 3, "frequency": "1d", "known": ["price"]}.items()
        operation = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
        assert operation["description"].startswith("Continues each series by 3 periods of 1 day.")
        example = operation["requestBody"]["content"]["application/json"]["example"]
        rows = client.post("/predict", json=example).json()["predictions"]
        assert [(row["day"], row["error"]) for row in rows] == [(f"2024-01-0{day}", None) for day in (7, 8, 9)]
        monkeypatch.setattr(served_forecaster, "MAX_ANSWER_VALUES", 16)
        assert "has 3 rows, and the limit is 2" in client.post("/predict", json=example).json()["detail"]


@pytest.mark.long
def test_the_endpoint_follows_from_a_model_of_tables_to_a_forecaster(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(current_model, "POLL_SECONDS", 0.05)
    of_tables = published(tmp_path / "tables", **SMALL_TREES)
    with client_of(of_tables) as client:
        assert "forecast" not in client.get("/model").json()
        result = run_steps(write_spec(tmp_path / "tables").with_overrides(["data.schema_revision=2"]))
        assert result.version == 2, result.reason
        wait_for(lambda: client.get("/health").json()["version"] == 2)
        assert len(client.post("/predict", json={"rows": as_dicts(sales([1]))}).json()["predictions"]) == HORIZON
