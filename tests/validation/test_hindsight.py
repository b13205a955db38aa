import numpy as np
import pyarrow as pa
import pytest

from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.validation.hindsight import knowing_columns

ORDERS = TableSchema(name="orders", columns=[Column(name="amount", type="number")], join={}, time="at")


@pytest.mark.parametrize("entities", [120, 500])
@pytest.mark.parametrize("mean_orders", [4, 40, 400])
@pytest.mark.parametrize("seed", range(3))
def test_numbers_computed_from_later_events_are_told_from_those_that_foretell_them(seed, mean_orders, entities):
    random = np.random.default_rng(seed)
    rate, basket = random.gamma(3, mean_orders / 3, entities), random.lognormal(3, 0.5, entities)
    start = random.uniform(0, 200, entities)
    who = np.repeat(np.arange(entities), random.poisson(rate))
    times, amounts = random.uniform(start[who], 700), basket[who] * random.lognormal(0, 0.7, len(who))
    row_times = random.choice([250.0, 300.0, 350.0], entities)
    last = np.full(entities, np.nan)
    np.fmax.at(last, who, times)

    def total(values):
        return np.bincount(who, values * 1.0, entities)

    honest = {"rate": rate, "basket": basket, "budget": rate * basket, "signup": start, "tenure": row_times - start}
    honest |= {"so far": total(times < row_times[who]), "noise": random.random(entities), "busy": rate > mean_orders}
    knowing = {"orders": total(times > 0), "log spent": np.log1p(total(amounts)), "idle days": 700 - last}
    knowing["next month"] = total((times >= row_times[who]) & (times < row_times[who] + 30))
    events = pa.table({KEY: who.astype(str), TIME: times, "amount": amounts})
    requests = pa.table({KEY: np.arange(entities).astype(str), TIME: row_times})
    columns = {name: values * 1.0 for name, values in (honest | knowing).items()}
    found = knowing_columns(columns, requests, ORDERS, events, Duration("30"))
    assert found.keys() == knowing.keys()
    assert found["orders"] == "the number of all events"


def test_what_fixes_a_regular_series_of_events_is_no_hindsight():
    random = np.random.default_rng(0)
    start, fee = random.integers(0, 12, 300), random.uniform(5, 50, 300)
    who, month = np.nonzero(np.arange(24) >= start[:, None])
    events = pa.table({KEY: who.astype(str), TIME: month * 1.0, "amount": fee[who]})
    requests = pa.table({KEY: np.arange(300).astype(str), TIME: random.integers(6, 18, 300) * 1.0})
    assert knowing_columns({"signup": start * 1.0, "fee": fee}, requests, ORDERS, events, Duration("1")) == {}
    pace = random.choice([1, 2, 4], 300)
    who, week = np.nonzero(np.arange(100) % pace[:, None] == 0)
    events = pa.table({KEY: who.astype(str), TIME: week / 4, "amount": fee[who]})
    assert knowing_columns({"pace": pace * 1.0, "fee": fee}, requests, ORDERS, events, Duration("1")) == {}
