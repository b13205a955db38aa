"""The step `preprocess` with related tables: the records, what they do not depend on, and what is reused."""

import contextlib
import io
import logging
import re
import sqlite3

import numpy as np
import pandas as pd
import pytest
from isal import igzip
from shop_data import FROM_EVENTS, FROM_LABELS, RELATED, START, shop, write_shop
from support import SHARED, PowerCut, chain, derive, needs_shared, new_run, output_of, run_steps, spec_in

from prefect_tensorflow import InvalidDataError, InvalidSpecError
from prefect_tensorflow.preprocessing import stored_features
from prefect_tensorflow.preprocessing.related.choice import planner
from prefect_tensorflow.preprocessing.related.joins import buckets, row_keys
from prefect_tensorflow.preprocessing.related.tables import stored
from prefect_tensorflow.reading.readers import tfrecord
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.storage.workspace import Workspace

BOUGHT = {"column": "bought", "expression": "count(*)", "where": "cancellation = 0", "within": "30d"}
INVOICES = {**RELATED[1], "aggregates": [BOUGHT]}
JUNE = pd.Timestamp("2023-06-01")


def spec_of(folder, data=FROM_LABELS, related=(INVOICES,), **settings):
    return spec_in(folder, data={**data, "related": list(related)}, **{"target": "buys", **settings})


def rows_of(dataset, spec):
    for shard in dataset.all_shards:
        content = io.BufferedReader(igzip.open(io.BytesIO(shard.file.read(Workspace.of(spec)))))
        for record in tfrecord.records_in(content):
            yield {name: values[0] for name, values in tfrecord.decode(record).items()}


def records_of(spec, dataset=None):
    """All stored rows, by their entity and time."""
    dataset = dataset or output_of("preprocess", spec)
    frame = pd.DataFrame(rows_of(dataset, spec))
    frame = frame.assign(
        who=frame[dataset.schema.entity[0]].astype(int),
        when=pd.to_datetime(frame[dataset.schema.time].str.decode("ascii")),
    )
    return frame.set_index(["who", "when"]).sort_index().sort_index(axis=1)


def bought(invoices, who, when):
    is_recent = invoices.time.between(when - pd.Timedelta(days=30), when, "left")
    return (is_recent & (invoices.customer == who) & (invoices.cancellation == 0)).sum()


def joined_rows(caplog, table="invoices"):
    """How many rows the last run joined, and for how many it reused the features."""
    counts = re.findall(rf"{table}: joined ([\d,]+) rows(?:.* of ([\d,]+))?", caplog.text)[-1]
    return [int(count.replace(",", "") or 0) for count in counts]


@pytest.fixture(autouse=True)
def _logged(caplog):
    caplog.set_level(logging.INFO, "prefect_tensorflow")


def test_each_row_gets_its_own_features_whatever_the_buckets_and_chunks(tmp_path, monkeypatch):
    tables = shop(customers=60)
    write_shop(tmp_path, tables | {"labels": tables["labels"].sample(frac=1, random_state=0)})
    whole = records_of(spec := spec_of(tmp_path, related=[INVOICES, RELATED[0]]))
    assert list(whole.bought) == [bought(tables["invoices"], *row) for row in whole.index]

    chain(new_run(spec), "validate")
    monkeypatch.setattr(stored, "BUCKET_ROWS", 150)
    for module in (stored_features, row_keys, buckets):
        monkeypatch.setattr(module, "CHUNK_ROWS", 100)
    monkeypatch.setattr("prefect_tensorflow.reading.loop._JOINED_CELLS_AT_ONCE", 2500)
    divided = chain(new_run(spec, "preprocess"), "preprocess").outputs.preprocess
    pd.testing.assert_frame_equal(records_of(spec, divided), whole)


@pytest.mark.parametrize("seed", [0, 1])
def test_events_at_or_after_a_rows_time_change_none_of_its_features(tmp_path, seed):
    tables, random = write_shop(tmp_path, customers=60, seed=seed), np.random.default_rng(seed)
    spec = spec_of(tmp_path, related=[INVOICES, *RELATED[2:]], data__as_of="2024-01-01T00:00:00")
    before = records_of(spec, chain(new_run(spec), "validate").outputs.preprocess)

    for name, column in (("invoices", "cancellation"), ("lines", "price")):
        early, late = (tables[name][(tables[name].time < JUNE) == is_early] for is_early in (True, False))
        changed = late.sample(frac=0.7, random_state=seed)
        changed[column] = random.permutation(changed[column])
        tables[name] = pd.concat([early, changed, late.assign(time=JUNE)]).sample(frac=1, random_state=seed)
    labels = tables["labels"]
    labels.loc[labels.date > JUNE - pd.Timedelta(days=28), "buys"] ^= 1
    write_shop(tmp_path, tables)
    # Forced, since stored features would be equal whatever the joins do.
    after = records_of(spec, chain(new_run(spec, "preprocess"), "preprocess").outputs.preprocess)

    is_early = before.index.get_level_values("when") <= JUNE
    before, after = before.drop(columns="buys"), after.drop(columns="buys")
    assert any(name.startswith("earlier labels: ") for name in before)
    pd.testing.assert_frame_equal(after[is_early].dropna(axis=1, how="all"), before[is_early].dropna(axis=1, how="all"))
    assert (after.bought != before.bought)[~is_early].any()


def test_a_new_month_joins_only_its_rows_and_a_late_event_only_those_it_touches(tmp_path, caplog, monkeypatch):
    old = write_shop(tmp_path, months=8, customers=60)["labels"]
    run = chain(new_run(spec := spec_of(tmp_path)), "validate")
    assert joined_rows(caplog) == [len(old), 0]
    assert not [path for path in clean(run, dry_run=False) if "/joins/" in path]

    monkeypatch.setattr(stored, "BUCKET_ROWS", 300)
    tables = write_shop(tmp_path, months=9, customers=60)
    output_of("preprocess", spec)
    labels, invoices = tables["labels"], tables["invoices"]
    assert joined_rows(caplog) == [len(labels) - len(old), len(old)]
    assert joined_rows(caplog, "earlier labels") == [len(labels) - len(old), len(old)]

    late = invoices[:1].assign(customer=labels.customer.iloc[-1], time=JUNE, cancellation=0)
    write_shop(tmp_path, {"invoices": (invoices := pd.concat([invoices, late]))})
    records = records_of(spec)
    touched = ((labels.customer == late.customer.iloc[0]) & (labels.date > JUNE)).sum()
    assert joined_rows(caplog) == [touched, len(labels) - touched]
    assert list(records.bought) == [bought(invoices, *row) for row in records.index]


def test_a_moved_table_costs_nothing_and_damaged_features_only_their_work(tmp_path, caplog):
    invoices = write_shop(tmp_path, customers=40)["invoices"]
    first = output_of("preprocess", spec_of(tmp_path))
    (tmp_path / "invoices.csv").rename(tmp_path / "moved.csv")
    moved = spec_of(tmp_path, related=[{**INVOICES, "files": "moved.csv"}])
    assert run_steps(moved, "preprocess").steps["preprocess"] == "reused"

    write_shop(tmp_path, {"moved": invoices[::-1]})
    for file in tmp_path.glob("runs/model/steps/joins/*/*/blocks.arrows"):
        file.write_bytes(file.read_bytes()[::-1])
    again = output_of("preprocess", moved)
    assert "is damaged" in caplog.text
    assert again.identity == first.identity
    assert again.files_processed == 0


def test_cutoffs_give_the_rows_and_labels_and_an_old_cutoff_is_an_old_file(tmp_path):
    write_shop(tmp_path, months=8, customers=60)
    outcomes = [*FROM_EVENTS["outcomes"], {"column": "visits", "table": "invoices", "expression": "count(*)"}]
    spec = spec_of(tmp_path, {**FROM_EVENTS, "outcomes": outcomes, "derive": derive(busy="visits > 2")})
    first = chain(new_run(spec), "validate").outputs
    assert {"visits", "busy"}.isdisjoint([*first.validate.plan.columns, *first.validate.plan.left_out])

    tables = shop(months=10, customers=60)
    invoices = tables["invoices"][tables["invoices"].time < "2023-10-10"]
    write_shop(tmp_path, {"invoices": invoices})
    dataset = output_of("preprocess", spec)
    labels = tables["labels"].set_index(["customer", "date"]).buys.sort_index()
    is_complete = labels.index.get_level_values("date") < "2023-10-01"
    assert (records_of(spec, dataset).buys == b"true").to_dict() == labels[is_complete].to_dict()
    assert dataset.rows.incomplete == (~is_complete).sum()
    assert [file.digest for file in dataset.files[:-1]] == [file.digest for file in first.preprocess.files]
    assert dataset.files_processed == 1
    assert dataset.files[-1].name == "cutoff 2023-09-01"


def test_a_table_of_outcomes_may_begin_late_and_have_no_earlier_event(tmp_path):
    invoices = shop(months=12, customers=40)["invoices"]
    last = invoices.groupby("customer", as_index=False).time.max()
    write_shop(tmp_path, {"invoices": invoices, "left": last[last.time > "2023-06-10"]})
    outcomes = [{"column": "leaves", "table": "left", "expression": "count(*) > 0"}]
    data = {
        **FROM_EVENTS,
        "outcomes": outcomes,
        "cutoffs": {"table": "invoices", "every": "1mo", "active_within": "20d"},
    }
    related = [INVOICES, {"name": "left", "files": "left.csv", "time": "time", "delay": "21d"}]
    dataset = output_of("preprocess", spec_of(tmp_path, data, related, target="leaves"))
    assert dataset.matches["left"] == 0
    assert dataset.times("train").first > pd.Timestamp("2023-05-01").timestamp()


def test_a_mistyped_year_does_not_make_outcomes_complete(tmp_path):
    invoices = shop(customers=40)["invoices"]
    write_shop(tmp_path, {"invoices": pd.concat([invoices, invoices[:1].assign(time=pd.Timestamp("2024-09-09"))])})
    assert records_of(spec_of(tmp_path, FROM_EVENTS)).index.get_level_values("when").max() == pd.Timestamp("2023-09-01")


def test_expressions_can_read_related_features_and_give_the_key_and_the_target(tmp_path):
    tables = shop(customers=60)
    labels = tables["labels"].assign(code=lambda rows: "C" + rows.customer.astype(str)).drop(columns="customer")
    write_shop(tmp_path, tables | {"labels": labels})
    derived = derive(
        customer="substr(code, 2)", twice="2 * bought", more='bought + buys > "invoices: count, last 91 days"'
    )
    data = {**FROM_LABELS, "derive": derived, "where": "twice > 0"}
    records = records_of(spec_of(tmp_path, data, target="more", ignore=["code"]))
    counts = {row: bought(tables["invoices"], *row) for row in zip(tables["labels"].customer, labels.date, strict=True)}
    assert records.twice.to_dict() == {row: 2 * count for row, count in counts.items() if count}
    assert set(records.more) == {b"true", b"false"}


def test_a_feature_that_the_spec_names_later_is_added_to_the_stored_choice(tmp_path):
    write_shop(tmp_path, customers=40)
    customers = shop(customers=40)["customers"].assign(constant=1)
    write_shop(tmp_path, {"customers": customers})
    related = [RELATED[0], INVOICES]
    first = chain(new_run(spec_of(tmp_path, related=related)), "validate").outputs.preprocess.schema
    assert "customers: constant" not in first
    named = {"features": [{"column": "customers: constant", "type": "number"}], "ignore": ["bought"]}
    second = chain(new_run(spec_of(tmp_path, related=related, **named)), "validate").outputs
    assert {c.name for c in second.preprocess.schema.columns} == {
        "customers: constant",
        *(c.name for c in first.columns),
    }
    assert "bought" not in second.validate.plan.columns


def test_the_days_since_a_date_among_facts_are_each_rows_own(tmp_path):
    customers = write_shop(tmp_path, customers=30)["customers"]
    write_shop(tmp_path, {"customers": customers.assign(signup=START)})
    age = "customers: days since signup"
    records = records_of(spec_of(tmp_path, related=RELATED[:1], features=[{"column": age, "type": "number"}]))
    days = (records.index.get_level_values("when") - START).days
    assert list(records[age]) == list(days)


def test_another_order_of_a_joins_columns_gives_the_same_features(tmp_path):
    pairs = pd.DataFrame({"a": [1, 1, 2, 2], "b": [1, 2, 1, 2]})
    rows = pd.concat([pairs] * 20).assign(x=range(80), buys=[0, 1] * 40)
    write_shop(tmp_path, {"rows": rows, "pairs": pairs.assign(size=[11, 12, 21, 22])})
    for join in (["a", "b"], ["b", "a"]):
        related = [{"name": "pairs", "files": "pairs.csv", "join": join}]
        spec = spec_of(tmp_path, {"train": "rows.csv"}, related, features=[{"column": "pairs: size", "type": "number"}])
        records = pd.DataFrame(rows_of(output_of("preprocess", spec), spec))
        assert list(records["pairs: size"]) == list(10 * records.a + records.b)


def test_a_sum_beyond_32_bits_is_kept(tmp_path):
    lines = write_shop(tmp_path, customers=30)["lines"]
    write_shop(tmp_path, {"lines": lines.assign(price=2.0**127)})
    sums = [{"column": "spent", "expression": "sum(price)"}, {"column": "items", "expression": "count(*)"}]
    records = records_of(spec_of(tmp_path, related=[RELATED[2] | {"aggregates": sums}]))
    assert list(records.spent) == list(records["items"] * 2.0**127)
    assert records["items"].max() > 2


def test_the_run_tells_each_tables_share_of_matches(tmp_path):
    tables = shop(customers=40)
    write_shop(tmp_path, tables | {"customers": tables["customers"][:20], "products": tables["products"][:6]})
    result = run_steps(spec_of(tmp_path, related=RELATED, ignore=["earlier labels"]), "preprocess")
    of_lines = tables["lines"]["product"].isin(tables["products"]["product"][:6]).mean()
    expected = {"customers": (tables["labels"].customer < 1020).mean(), "invoices": 1, "lines": 1, "products": of_lines}
    assert result.matches == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: {"customer": "C" + rows.customer.astype(str)}, r'keys such as "10\d\d".* such as "C10\d\d"'),
        (lambda rows: {"time": rows.time + pd.DateOffset(years=2)}, "times from 2023-04-01 to .* times from 2025-01"),
    ],
)
def test_a_join_without_a_match_stops_with_examples(tmp_path, change, message):
    tables = shop(customers=30)
    write_shop(tmp_path, tables | {"invoices": tables["invoices"].assign(**change(tables["invoices"]))})
    with pytest.raises(InvalidDataError, match=f'"invoices": no row has a match.*{message}'):
        output_of("preprocess", spec_of(tmp_path))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"related": [{**INVOICES, "aggregates": [{**BOUGHT, "column": "Note"}]}]}, '"Note" has the name of a column'),
        ({"ignore": ["invoices: cuont"]}, 'no column "invoices: cuont"'),
        ({"related": [INVOICES, {**RELATED[0], "join": {"bought": "customer"}}]}, "cannot join, name or split"),
    ],
)
def test_a_wrong_name_is_an_error(tmp_path, settings, message):
    tables = shop(customers=30)
    write_shop(tmp_path, tables | {"labels": tables["labels"].assign(note=1)})
    with pytest.raises(InvalidSpecError, match=message):
        output_of("preprocess", spec_of(tmp_path, **settings))


def test_times_may_be_numbers_and_outcomes_may_come_from_another_tables_query(tmp_path):
    random = np.random.default_rng(0)
    visits = pd.DataFrame({"who": random.choice(["007", "012", "300"], 90), "week": random.integers(0, 30, 90)})
    orders = pd.DataFrame(
        {"buyer": random.choice([7, 12, 300], 60), "week": np.arange(60) // 2, "sum": np.arange(60.5, 120)}
    )
    write_shop(tmp_path, {"visits": visits})
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        orders.to_sql("orders", database, index=False)
    query = {"database": "sqlite:///shop.db", "sql": "select * from orders"}
    related = [
        {"name": "visits", "files": "visits.csv", "time": "week"},
        {"name": "orders", "query": query, "time": "week", "join": {"who": "buyer"}},
    ]
    outcomes = [{"column": "spent", "table": "orders", "expression": 'sum("sum")'}]
    data = {"entity": "who", "label_horizon": 4, "cutoffs": {"table": "visits", "every": 5}, "outcomes": outcomes}
    dataset = output_of("preprocess", spec := spec_of(tmp_path, data, related, target="spent", task="regression"))
    expected = {
        (who.encode(), week): orders["sum"][(orders.buyer == int(who)) & orders.week.between(week, week + 3)].sum()
        for week in range(5, 26, 5)
        for who in set(visits.who[visits.week < week])
    }
    assert {(row["who"], row["cutoff"]): row["spent"] for row in rows_of(dataset, spec)} == expected


def test_facts_need_no_roles_and_bad_rows_get_no_features_of_others(tmp_path):
    rows = pd.DataFrame({"store": [3, 1, None, 2, 9, 1] * 30, "x": [*range(179), "?!"], "buys": [0, 1, None] * 60})
    write_shop(tmp_path, {"rows": rows, "stores": pd.DataFrame({"id": ["1", "2", "3"], "size": [10, 20, 30]})})
    related = [{"name": "stores", "files": "stores.csv", "join": {"store": "id"}}]
    named = {"ignore": ["store"], "features": [{"column": "stores: size", "type": "number"}]}
    dataset = output_of("preprocess", spec := spec_of(tmp_path, {"train": "rows.csv"}, related, **named))
    sizes = {(row["store"], row.get("stores: size")) for row in rows_of(dataset, spec)}
    assert sizes == {(1, 10), (2, 20), (3, 30), (9, None)}
    assert (dataset.rows.rejected, dataset.rows.unlabelled, dataset.files[0].absent) == (1, 59, [])


def test_the_features_are_chosen_on_training_rows_alone(tmp_path, monkeypatch):
    samples, choose = [], planner.choose_features
    monkeypatch.setattr(planner, "choose_features", lambda *given: samples.append(given[0]) or choose(*given))
    write_shop(tmp_path, months=12, customers=40)
    dataset = output_of("preprocess", spec_of(tmp_path, data__label_horizon="45d"))
    assert dataset.rows.gap > 0
    assert len(samples[0].times) == dataset.rows.train
    assert samples[0].times.max() == dataset.times("train").last


def test_an_interrupted_run_goes_on_with_the_stored_features(tmp_path, caplog, monkeypatch):
    def cut_power(*arguments, **options):
        raise PowerCut

    labels = write_shop(tmp_path, customers=40)["labels"]
    with monkeypatch.context() as patch:
        patch.setattr("prefect_tensorflow.preprocessing.beam.pipeline.run_each", cut_power)
        with pytest.raises(PowerCut):
            output_of("preprocess", spec_of(tmp_path))
    output_of("preprocess", spec_of(tmp_path))
    assert joined_rows(caplog) == [0, len(labels)]
    chain(new_run(spec_of(tmp_path), "preprocess"), "preprocess")
    assert joined_rows(caplog) == [len(labels), 0]


@needs_shared
@pytest.mark.slow
@pytest.mark.long
def test_cutoffs_reproduce_the_repeat_purchase_task(tmp_path):
    folder = SHARED / "related" / "online_retail"
    records = records_of(spec_of(tmp_path, FROM_EVENTS, [{**RELATED[1], "files": str(folder / "invoices.csv")}]))
    task = pd.read_csv(folder / "task_repeat_purchase.csv", parse_dates=["date"]).set_index(["customer", "date"])
    assert len(records) == len(task)
    assert (records.buys == b"true").to_dict() == task.buys_in_28_days.to_dict()
