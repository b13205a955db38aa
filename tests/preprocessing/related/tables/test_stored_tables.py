import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from related_tables import LOCAL_DATES, rows_of, store_in
from shop_data import RELATED, shop, write_shop

from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.tables import parts, storing
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.preprocessing.related.tables.reading import read_table
from prefect_tensorflow.preprocessing.related.tables.units import ReadTable
from prefect_tensorflow.schema.related import KEY, TIME
from prefect_tensorflow.storage.workspace import Workspace

INVOICES = {"name": "invoices", "files": "invoices.csv", "time": "time"}
LINES_OF_INVOICES = {"name": "lines", "files": "lines.csv", "of": "invoices", "join": "invoice", "time": "time"}


def seconds(times):
    return (times - pd.Timestamp(0)).dt.total_seconds()


@pytest.fixture(params=["in one bucket", "in many buckets"])
def sizes(request, monkeypatch):
    if request.param == "in many buckets":
        monkeypatch.setattr(parts, "_GROUP_ROWS", 64)
        monkeypatch.setattr(parts, "_READ_WHOLE_BYTES", 0)
        monkeypatch.setattr(storing, "buckets_for", lambda *_: 4)


def test_events_get_the_columns_of_their_facts_whether_stored_or_in_memory(tmp_path, sizes):
    tables = shop(months=3)
    tables["products"] = tables["products"][1:]
    write_shop(tmp_path, tables)
    store = store_in(tmp_path, *RELATED)
    stored = store.prepare(LOCAL_DATES)
    lines = stored.tables["lines"]
    joined = tables["lines"].merge(tables["products"], how="left")
    expected = {KEY: joined.customer.astype(str), TIME: seconds(joined.time), "invoice": joined.invoice * 1.0}
    expected |= {"product": joined["product"], "quantity": joined.quantity * 1.0, "price": joined.price}
    expected = rows_of(pa.table(expected | {"products.group": pa.array(joined.group, from_pandas=True)}))
    assert list(stored.tables) == ["customers", "invoices", "lines"]
    assert rows_of(lines.load(store.workspace)) == expected
    assert rows_of(read_table(lines.schema, store.files, {}, 0).rows.drop_columns("customer")) == expected
    assert lines.summaries[1].matches.matched == joined.group.notna().sum()
    assert '% of the rows of "lines" found a match in it.' in stored.notes[-1]


@pytest.mark.parametrize("has_own_time", [True, False])
def test_events_of_another_table_take_its_key_and_count_no_earlier(tmp_path, sizes, has_own_time):
    tables = shop(months=3)
    true_lines = tables["lines"].reset_index(drop=True)
    shift = pd.to_timedelta(np.where(true_lines.index % 2, 5, -5) * has_own_time, "h")
    tables["lines"] = true_lines.drop(columns=["customer", "time"])
    if has_own_time:
        tables["lines"]["time"] = true_lines.time + shift
    tables["lines"].loc[0, "invoice"] = 1
    write_shop(tmp_path, tables)
    store = store_in(tmp_path, INVOICES | {"delay": "1h"}, LINES_OF_INVOICES)
    lines = store.prepare(LOCAL_DATES).tables["lines"]
    known = seconds(true_lines.time + np.maximum(shift, pd.Timedelta(hours=1)))
    expected = rows_of(pa.table({KEY: true_lines.customer.astype(str), TIME: known, "price": true_lines.price})[1:])
    assert rows_of(lines.load(store.workspace).select([KEY, TIME, "price"])) == expected
    assert rows_of(read_table(lines.schema, store.files, {}, 0).rows.select([KEY, TIME, "price"])) == expected
    assert lines.summaries[0].matches.rows - lines.summaries[0].matches.matched == 1


@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_any_bucket_or_set_of_keys_can_be_read_alone(tmp_path, sizes, protocol):
    write_shop(tmp_path, months=3)
    store = store_in(tmp_path, INVOICES)
    store.workers.workspace = Workspace(url=f"{protocol}://{tmp_path}/root")
    invoices = store.prepare(LOCAL_DATES).tables["invoices"]
    whole = invoices.load(store.workspace)
    for bucket in range(5):
        expected = whole.filter(keys.bucket_of(whole[KEY], 5) == bucket)
        assert rows_of(invoices.load(store.workspace, bucket, 5)) == rows_of(expected)
    sample = invoices.sample(store.workspace, rows=100)
    assert 0 < len(sample) < 200
    assert rows_of(invoices.of_keys(store.workspace, sample[KEY].combine_chunks())) == rows_of(sample)
    assert rows_of(sample) == [row for row in rows_of(whole) if row[KEY] in sample[KEY].to_pylist()]


def test_a_new_file_is_the_only_one_read(tmp_path, monkeypatch):
    invoices = shop(months=3)["invoices"]
    march = pd.Timestamp("2023-03-01")
    invoices[invoices.time < march].to_csv(tmp_path / "invoices-1.csv", index=False)
    table = INVOICES | {"files": "invoices-*"}
    store = store_in(tmp_path, table)
    before = store.prepare(LOCAL_DATES).tables["invoices"]
    invoices[invoices.time >= march].to_parquet(tmp_path / "invoices-2.parquet")
    read, process = [], ReadTable.process
    monkeypatch.setattr(ReadTable, "process", lambda piece, space: (read.append(piece.source), process(piece, space)))
    after = store_in(tmp_path, table).prepare(LOCAL_DATES, {"invoices": before.schema}).tables["invoices"]
    assert [source.url for source in read] == [str(tmp_path / "invoices-2.parquet")]
    assert after.rows == len(invoices)


def test_the_activity_is_bounded_and_keeps_the_ends_and_the_long_gaps():
    random = np.random.default_rng(0)
    times = np.concatenate([random.uniform(0, 1000, 50_000), random.uniform(1100, 2000, 50_000), [1e12]])
    activity = Activity.merge([Activity.of(part) for part in np.array_split(random.permutation(times), 7)])
    assert len(activity.counts) <= 2048
    assert sum(activity.counts) == len(times)
    assert (activity.starts[0], activity.last) == (times.min(), 1e12)
    assert np.sort(np.subtract(activity.starts[1:], activity.ends[:-1]))[-2] == pytest.approx(100, abs=1)
