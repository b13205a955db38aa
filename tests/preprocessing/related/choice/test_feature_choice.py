import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from prefect_tensorflow.preprocessing.related.choice import chooser
from prefect_tensorflow.preprocessing.related.choice.candidates import event_candidates
from prefect_tensorflow.preprocessing.related.choice.chooser import TableSample, TrainingSample, choose_features
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.related import Related

DAY = 86_400.0
START = pd.Timestamp("2023-01-01").timestamp()
ENTITIES = 400


def table_of(name, rows, columns, types=None, schema=None, named=(), **settings):
    """A sample of a table whose `columns` have `key` and, for events, `time`."""
    frame = pd.DataFrame(columns)
    types = (
        {c: "number" if frame[c].dtype.kind in "if" else "category" for c in frame}
        | {"time": "timestamp"}
        | (types or {})
    )
    content = {
        {"key": KEY, "time": TIME}.get(c, c): as_arrow(frame[c].astype(str) if c == "key" else frame[c]) for c in frame
    }
    schema = TableSchema(
        name=name,
        columns=[Column(name=column, type=types[column]) for column in frame],
        join={"customer": "key"},
        time="time" if "time" in frame else None,
        **(schema or {}),
    )
    entry = Related(name=name, files="table.csv", time=schema.time, **settings)
    return TableSample(schema, pa.table(content), as_arrow(rows.key.astype(str)), entry, named)


def as_arrow(values):
    return pa.array(values, from_pandas=True).cast(pa.float64() if values.dtype.kind in "if" else pa.string())


class World:
    """Entities with a year of events. Their `level` shows in the events' `amount`, and decides the target."""

    def __init__(self, seed=0, entities=ENTITIES):
        self.random = random = np.random.default_rng(seed)
        self.levels = random.normal(size=entities)
        days = 120 + 30 * np.arange(8)
        self.rows = pd.DataFrame({"key": np.tile(np.arange(entities), 8), "time": START + DAY * days.repeat(entities)})
        self.rows["score"] = self.levels[self.rows.key] + random.normal(size=len(self.rows))
        self.events = self.random_events()
        self.events["amount"] = self.levels[self.events.key] + random.normal(size=len(self.events))

    def random_events(self):
        count = 20 * len(self.levels)
        keys, times = self.random.integers(0, len(self.levels), count), self.random.uniform(0, 365, count)
        return pd.DataFrame({"key": keys, "time": START + DAY * np.sort(times)})

    def choose(self, *tables, targets=None, settled=()):
        targets = pa.table({"score": self.rows.score} if targets is None else targets)
        return choose_features(TrainingSample(targets, self.rows.time.to_numpy(), Duration("28d")), tables, settled)

    def table(self, name="orders", columns=None, **settings):
        return table_of(name, self.rows, self.events if columns is None else columns, **settings)


@pytest.fixture
def world():
    return World()


def names(chosen, table=0):
    return [feature.name for feature in chosen.plans[table].features]


def candidates_of(table, windows=()):
    return [feature.name for feature in event_candidates(table.schema, table.content, windows, keys={"shop"})]


def windows_of(rows, events, horizon=None, **settings):
    sample = TrainingSample(pa.table({}), rows.time.to_numpy(), horizon and Duration(horizon))
    (plan,) = choose_features(sample, [table_of("events", rows, events, **settings)]).plans
    return {feature.window for feature in plan.features if feature.window}


def test_names_read_plainly(world):
    events = world.events.assign(channel=world.random.choice(["web", "shop", None], len(world.events)))
    found = candidates_of(world.table(columns=events), [Duration("28d"), Duration("1h")])
    assert len(set(found)) == len(found)
    assert set(found) >= {
        "orders: count, last 28 days",
        "orders: count, all time",
        "orders: days since the latest",
        "orders: mean days apart",
        "orders: active days, last 28 days",
        "orders: mean days between active days",
        "orders: latest amount",
        "orders: total amount, last hour",
        "orders: mean amount, all time",
        "orders: highest amount, last 28 days",
        "orders: lowest amount, last 28 days",
        "orders: trend of amount, last 28 days",
        "orders: latest channel",
        "orders: share with channel = web, last 28 days",
        "orders: share without channel, last 28 days",
    }


def test_ids_codes_and_other_times_are_not_summed(world):
    count = len(world.events)
    events = world.events.drop(columns="amount").assign(
        invoice=5000 + np.arange(count),
        statusId=world.random.choice([1, 4, 11], count),
        shop=world.random.integers(0, 500, count),
        delivered=world.events.time + DAY,
    )
    found = candidates_of(world.table(columns=events, types={"delivered": "timestamp"}))
    shares = {f"orders: share with statusId = {code}, all time" for code in (1, 4, 11)}
    assert set(found[6:]) == {"orders: latest statusId", *shares}


def test_the_frequent_value_of_one_entity_is_in_no_name(world):
    events = pd.concat([world.events.assign(payee="grocer"), world.events.assign(key=7, payee="my landlord")])
    found = " ".join(candidates_of(world.table(columns=events)))
    assert "grocer" in found
    assert "landlord" not in found


def test_a_named_feature_is_given_although_no_training_row_has_an_event_yet(world):
    later, name = world.events.assign(time=world.events.time + 400 * DAY), "orders: mean amount, all time"
    assert names(world.choose(world.table(columns=later, named=[name]))) == [name]


def test_windows_follow_the_events_and_the_history(world):
    assert windows_of(world.rows, world.events, "28d") == {"7d", "28d", "91d"}
    assert windows_of(world.rows, world.events, "28d", windows=["2w"]) == {"2w"}

    hours = pd.DataFrame({"key": 0, "time": START + 3600 * np.arange(2000), "wind": world.random.random(2000)})
    assert windows_of(hours[100:], hours) >= {"3h", "24h"}

    firsts = [moment.timestamp() for moment in pd.date_range("2020-01-01", periods=30, freq="MS")]
    months = pd.DataFrame({"key": np.arange(20).repeat(30), "time": firsts * 20, "bill": world.random.random(600)})
    assert windows_of(months, months, "1mo") == {"1mo", "3mo", "12mo"}


def test_numbers_as_times_get_numbers_as_windows(world):
    rows, events = (frame.assign(time=(frame.time - START) / DAY) for frame in (world.rows, world.events))
    assert windows_of(rows, events, "30", types={"time": "number"}) == {"3", "10", "30", "100"}


@pytest.mark.parametrize("kind", ["number", "two classes", "many classes", "labels", "several"])
def test_signal_is_kept_and_noise_is_dropped_for_every_kind_of_target(world, kind):
    score = world.rows.score
    targets = {
        "number": {"y": np.exp(3 * score).where(score.index % 9 > 0)},
        "two classes": {"y": as_arrow((score > 1).astype(str))},
        "many classes": {"y": as_arrow(pd.qcut(score, 8).astype(str))},
        "labels": {"y": [["any", "high"] if value > 0 else [] for value in score]},
        "several": {"x": world.random.random(len(score)), "y": score},
    }[kind]
    events = world.events.assign(
        noise=world.random.random(len(world.events)), constant=1.5, copy=2 * world.events.amount
    )
    found = names(world.choose(world.table(columns=events), targets=targets))
    assert "orders: mean amount, all time" in found
    assert "orders: count, last 28 days" in found
    assert sum("noise" in name for name in found) <= 5  # Of 21.
    assert not [name for name in found if "copy" in name or "constant" in name]


def test_tables_that_only_tell_entities_apart_give_nothing_and_are_told():
    dropped = 0
    for seed in range(5):
        world = World(seed)
        visits = world.random_events()
        visits["length"] = world.random.normal(size=ENTITIES)[visits.key]
        chosen = world.choose(world.table("visits", visits))
        dropped += not names(chosen) and 'The related table "visits" gives no features' in chosen.notes[0]
    assert dropped == 5


def test_facts_give_no_names_and_no_dates_from_the_future(world):
    facts = {
        "key": np.arange(ENTITIES),
        "tier": np.where(world.levels > 0, "gold", "plain"),
        "name": [f"name {n // 2}" for n in np.argsort(np.argsort(world.levels))],
        "born": START - DAY * (15_000 + 2000 * world.levels),
        "last_login": START + DAY * (300 + 20 * world.levels),
    }
    chosen = world.choose(world.table("people", facts, types={"born": "timestamp", "last_login": "timestamp"}))
    assert names(chosen) == ["people: tier", "people: days since born"]
    assert chosen.notes[0].endswith('names, ids or free texts: "name".')
    assert chosen.notes[1].endswith('not known then: "last_login".')


def test_a_total_that_counts_up_with_the_calendar_is_dropped(world):
    found = names(world.choose(world.table()))
    assert "orders: count, last 91 days" in found
    assert "orders: count, all time" not in found


def test_later_events_do_not_sway_the_choice(world):
    is_known = world.events.time < world.rows.time.max()
    later = world.random_events().assign(time=world.rows.time.max(), amount=np.nan, channel="new")
    events = world.events.assign(channel=np.where(world.events.amount > 0, "web", "shop"))
    before, after = (world.choose(world.table(columns=e)) for e in (events[is_known], pd.concat([events, later])))
    assert before == after


def test_what_the_spec_asks_for_is_always_kept(world):
    named = ["visits: count, last 2 weeks", "visits: days since the first", "visits: no such thing, last orders"]
    aggregates = [{"column": "one", "expression": "max(1)", "within": "3d"}]
    chosen = world.choose(world.table("visits", world.random_events(), named=named, aggregates=aggregates))
    assert names(chosen) == ["one", *named[:2]]
    assert [feature.window for feature in chosen.plans[0].features] == ["3d", "2w", None]


def test_with_few_rows_nothing_counts_as_noise_and_the_tables_share_the_limit():
    world = World(entities=10)
    tables = []
    for name in ("a", "b"):
        events = world.random_events()
        tables.append(world.table(name, events.assign(**{c: world.random.random(len(events)) for c in "uvwxyz"})))
    chosen = world.choose(*tables)
    assert len(names(chosen, 0)) == len(names(chosen, 1)) == chooser.MOST_FEATURES // 2
    assert "Raise data.schema_revision" in chosen.notes[0]
    assert len(names(world.choose(world.table(), settled=chosen.plans))) == 10


def test_a_table_that_repeats_another_adds_nothing(world):
    chosen = world.choose(world.table(), world.table("copy"))
    assert names(chosen, 0)
    assert not names(chosen, 1)


def test_tables_without_a_match_give_nothing(world):
    facts = pd.DataFrame({"key": [1], "tier": ["gold"], "size": [1.5]})
    chosen = world.choose(world.table(columns=world.events[:0]), world.table("people", facts[:0]))
    assert [plan.features for plan in chosen.plans] == [[], []]


def test_a_recency_that_is_only_the_step_between_the_rows_is_dropped(world):
    labels = world.table("earlier labels", world.rows, schema={"holds_labels": True, "delay": Duration("28d")})
    chosen = names(world.choose(labels))
    assert "earlier labels: mean score, all time" in chosen
    assert "earlier labels: days since the latest" not in chosen


def test_earlier_labels_are_kept_only_if_the_other_tables_do_not_say_as_much(world):
    labels = world.table("earlier labels", world.rows, schema={"holds_labels": True, "delay": Duration("28d")})
    assert "earlier labels: mean score, all time" in names(world.choose(labels))

    levels = world.table("people", {"key": np.arange(ENTITIES), "level": world.levels})
    chosen = world.choose(labels, levels)
    assert not names(chosen)
    assert chosen.notes == ["An entity's earlier labels give no features, as they added nothing on the training rows."]


def test_a_weak_fact_is_kept_beside_facts_that_invite_overfitting():
    world = World(entities=2000)
    is_old = world.random.random(2000) < 0.5
    facts = {"key": np.arange(2000), "model": np.where(is_old, "old", "new")}
    facts |= {f"part {n}": world.random.choice(list("abcdefghijklmnopqrstuvwxyz"), 2000) for n in range(3)}
    late = world.random.random(len(world.rows)) < np.where(is_old, 0.27, 0.2)[world.rows.key]
    chosen = world.choose(world.table("planes", facts), targets={"late": pa.array(late.astype(str))})
    assert "planes: model" in names(chosen)
