import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.evaluation import Checks
from prefect_tensorflow.validation.new_events import NewEvents

TYPES = {"id": "number", "amount": "number", "discount": "number", "warmth": "number", "channel": "category"}
TYPES |= {"campaign": "category"}
TABLE = TableSchema(name="t", columns=[Column(name=n, type=kind) for n, kind in TYPES.items()], join={}, time="at")


def events_until(day):
    random, days = np.random.default_rng(0), np.arange(0, day, 0.05)
    columns = {
        KEY: random.integers(0, 100 + days).astype(str),
        TIME: days,
        "id": np.arange(len(days)) * 1.0,
        "amount": random.lognormal(3 + days / 1000, 1),
        "discount": random.uniform(1, 9, len(days)) * (random.random(len(days)) < 0.2),
        "warmth": 12 - 12 * np.cos(days / 58) + random.normal(0, 2, len(days)),
        "channel": random.choice(["web", "shop"], len(days)),
        "campaign": (days // 20).astype(str),
    }
    return pd.DataFrame(columns)


def faults(old, new):
    events = pa.Table.from_pandas(pd.concat([old, new]).astype({KEY: object, "channel": object}), preserve_index=False)
    return list(NewEvents(TABLE, events, old[TIME].max(), Checks()).faults())


@pytest.mark.parametrize("month", range(2, 15))
def test_counters_seasons_and_growth_pass(month):
    events = events_until(30 * month)
    assert faults(events[:-600], events[-600:]) == []


@pytest.mark.parametrize(
    ("change", "check", "message"),
    [
        (lambda new: new.assign(amount=new.amount * 100), "drift", '"amount" has a drift'),
        (lambda new: new.assign(discount=new.discount / 100), "drift", "about 0.01 times as large"),
        (lambda new: new.assign(warmth=new.warmth * 100), "drift", '"warmth"'),
        (lambda new: new.assign(channel=new.channel.str.upper()), "drift", '"channel"'),
        (lambda new: new.assign(amount=np.nan), "missing_values", '100% of the values in "amount" are missing'),
        (lambda new: new.assign(**{KEY: "C" + new[KEY]}), "lost_matches", "0% of them have a key that it had before"),
        (lambda new: new[::20], "stale_table", "5% of the usual rate"),
    ],
)
def test_a_fault_in_the_new_events_is_found_once(change, check, message):
    events = events_until(240)
    (problem,) = faults(events[:-600], change(events[-600:]))
    assert problem.check == check
    assert message in problem.message
