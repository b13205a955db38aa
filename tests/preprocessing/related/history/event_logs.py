"""Seeded logs of events as lists of dicts, and the Arrow tables and schemas for them."""

import calendar
import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema

DAY = 86_400
START = datetime(2023, 12, 1, tzinfo=UTC).timestamp()
COLUMNS = {"amount": "number", "quantity": "number", "kind": "category"}
_ARROW = {"number": pa.float64(), "category": pa.string(), "text": pa.string(), "timestamp": pa.timestamp("us")}


def schema_of(columns=COLUMNS, time_type="timestamp", **settings):
    own = [
        Column(name=name, type=type) for name, type in {"customer": "category", "time": time_type, **columns}.items()
    ]
    return TableSchema(
        **{"name": "orders", "columns": own, "join": {"customer": "customer"}, "time": "time"} | settings
    )


def table_of(events, columns=COLUMNS):
    types = {KEY: pa.string(), TIME: pa.float64()} | {name: _ARROW[type] for name, type in columns.items()}
    return pa.Table.from_pylist(events, pa.schema(types))


def requests_of(pairs):
    return table_of([{KEY: key, TIME: time} for key, time in pairs], {})


def event(draw, key, time):
    """An event whose values are now and then missing."""
    values = {"amount": draw.gauss(20, 30), "quantity": draw.randrange(6), "kind": draw.choice(["web", "shop", "é'"])}
    return {KEY: key, TIME: time} | {name: None if draw.random() < 0.15 else value for name, value in values.items()}


def random_time(draw, step=DAY):
    """A time within five months, on a grid, so that events tie with each other and with the bounds of windows."""
    return START + draw.randrange(150 * DAY // step) * step


def log(seed, sizes=(1, 2, 15, 16, 17, 40, 300), step=DAY):
    """Events in no order, with an entity of each size."""
    draw = random.Random(seed)
    events = [event(draw, f"c{n}", random_time(draw, step)) for n, size in enumerate(sizes) for _ in range(size)]
    draw.shuffle(events)
    return events


def requests_for(seed, events, each=4, step=DAY):
    draw = random.Random(f"requests {seed}")
    keys = [*sorted({one[KEY] for one in events}), "a", "c0 and more", "z"]
    pairs = [(key, random_time(draw, step)) for key in keys for _ in range(each)]
    draw.shuffle(pairs)
    return pairs


def moved(time, duration, direction):
    """A time after or before a duration such as 3mo, by Python's calendar."""
    if duration is None:
        return time
    moment = datetime.fromtimestamp(time, UTC)
    if not duration.endswith("mo"):
        unit = {"d": "days", "h": "hours"}[duration[-1]]
        return (moment + direction * timedelta(**{unit: int(duration[:-1])})).timestamp()
    year, month = divmod(moment.year * 12 + moment.month - 1 + direction * int(duration[:-2]), 12)
    return moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1])).timestamp()
