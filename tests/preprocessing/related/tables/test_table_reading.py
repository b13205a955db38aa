import sqlite3

import pandas as pd
import pyarrow as pa
import pytest
from related_tables import LOCAL_DATES, rows_of, store_in
from support import spec_in

from prefect_tensorflow.errors import InvalidDataError, InvalidInputError
from prefect_tensorflow.preprocessing.related.tables.reading import read_table
from prefect_tensorflow.reading.inference import sampling
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.sources import find_tables
from prefect_tensorflow.storage.workspace import Workspace

FACTS = {"name": "customers", "files": "customers.csv"}
EVENTS = {"name": "orders", "files": "orders.csv", "time": "at"}
WITH_OFFSETS = Column(name="date", type="timestamp")


def loaded(folder, table, text, row_time=LOCAL_DATES, with_keys=False, **data):
    (folder / table["files"]).write_text(text)
    store = store_in(folder, table, **data)
    return store.prepare(row_time).tables[table["name"]].load(store.workspace, with_keys=with_keys)


def test_a_repeated_key_of_facts_is_named_with_its_lines(tmp_path):
    expected = r'"customers": the key "7" of "customer" is repeated: \S+, line 2 and \S+customers.csv, line 4\. .* time'
    with pytest.raises(InvalidDataError, match=expected):
        loaded(tmp_path, FACTS, "customer,age\n7,30\n8,40\n7.0,50\n")


def test_long_ids_keep_their_digits_and_missing_keys_match_nothing(tmp_path):
    rows = loaded(tmp_path, FACTS, f"customer,age\n{2**53},1\n{2**53 + 1},2\n,3\n,4\n")
    assert sorted(rows[KEY].to_pylist()) == [str(2**53), str(2**53 + 1)]
    assert loaded(tmp_path, FACTS, "customer,age\n1,1\nNULL,2\nNULL,3\n2,4\n").num_rows == 2


def test_ids_that_a_float_has_rounded_are_bad_rows(tmp_path):
    pd.DataFrame({"customer": [2.0**60, 5.0], "age": [1, 2]}).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(InvalidDataError, match=r"row 1: .* lost the last digits"):
        store_in(tmp_path, FACTS | {"files": "c.parquet"}).prepare(None)


def test_padded_codes_match_by_value_unless_the_table_tells_them_apart(tmp_path):
    padded = loaded(tmp_path, FACTS, "customer,age\n007,1\n120,2\n", with_keys=True)
    assert [(row[KEY], row["customer"]) for row in rows_of(padded)] == [("120", "120"), ("7", "007")]
    assert sorted(loaded(tmp_path, FACTS, "customer,age\n007,1\n7,2\n")[KEY].to_pylist()) == ["007", "7"]


def test_an_event_without_a_time_is_a_bad_row(tmp_path):
    text = "customer,at\n" + "1,2024-01-05\n" * 9 + "2,\n"
    with pytest.raises(InvalidDataError, match=r"(?s)1 of 10 rows are bad.*line 11: .* has no time") as raised:
        loaded(tmp_path, EVENTS, text)
    assert pd.read_csv(str(raised.value).rpartition("All bad rows: ")[2]).line.tolist() == [11]
    store = store_in(tmp_path, EVENTS, max_bad_fraction=0.1)
    tables = store.prepare(LOCAL_DATES)
    assert tables.tables["orders"].rows == 9
    assert [line for _, line, _ in tables.rejections(store.workspace)] == [11]


@pytest.mark.parametrize(
    ("written", "zone", "row_time", "expected"),
    [
        ("2024-07-01T12:00+02:00", None, WITH_OFFSETS, "10:00"),
        ("2024-07-01T12:00+02:00", None, LOCAL_DATES.replace(timezone="America/New_York"), "06:00"),
        ("2024-07-01 12:00", None, LOCAL_DATES, "12:00"),
        ("2024-07-01 12:00", "Europe/Berlin", WITH_OFFSETS, "10:00"),
        ("2024-07-01 12:00", "Europe/Berlin", LOCAL_DATES.replace(timezone="America/New_York"), "06:00"),
        ("2024-07-01T10:00Z", "Europe/Berlin", LOCAL_DATES, "12:00"),
    ],
)
def test_events_are_put_on_the_clock_of_the_rows(tmp_path, written, zone, row_time, expected):
    table = EVENTS | {"fields": [{"column": "at", "timezone": zone}]}
    rows = loaded(tmp_path, table, f"customer,at\n1,{written}\n", row_time)
    assert rows[TIME].to_pylist() == [pd.Timestamp(f"2024-07-01 {expected}").timestamp()]


@pytest.mark.parametrize(
    ("settings", "written", "row_time", "message"),
    [
        ({}, "2024-07-01T12:00+02:00", LOCAL_DATES, '"at" has offsets from UTC, and the rows\' "date" has local'),
        ({}, "2024-07-01 12:00", WITH_OFFSETS, '"at" has local times'),
        ({}, "1719835200", LOCAL_DATES, '"at" holds numbers, and the rows\' "date" does not'),
        ({}, "soon", LOCAL_DATES, "neither dates nor numbers"),
        ({}, "01/02/2024", LOCAL_DATES, "Set date_order to"),
        ({"windows": [28]}, "2024-07-01", LOCAL_DATES, r"windows\[0\] is 28, .* as in 28d"),
        ({"delay": "1d"}, "5", Column(name="date", type="number"), "delay is 1d, .* plain number"),
        ({"time": "att"}, "2024-07-01", LOCAL_DATES, 'time names the column "att", .* Did you mean "at"'),
        ({"join": "client"}, "2024-07-01", LOCAL_DATES, "write join: {ours: theirs}"),
        ({"ignore": ["note"]}, "2024-07-01", LOCAL_DATES, 'ignore names the column "note"'),
        ({"files": "other.csv"}, "2024-07-01", LOCAL_DATES, "no such file"),
    ],
)
def test_what_cannot_be_right_stops_and_names_the_table(tmp_path, settings, written, row_time, message):
    (tmp_path / "orders.csv").write_text(f"customer,at\n1,{written}\n")
    with pytest.raises(InvalidInputError, match=f'^data.related "orders": .*{message}'):
        store_in(tmp_path, EVENTS | settings).prepare(row_time)


def test_a_hop_that_matches_nothing_or_several_rows_stops(tmp_path):
    (tmp_path / "orders.csv").write_text("customer,at,item\n1,2024-01-01,A\n2,2024-01-02,A\n")
    (tmp_path / "items.csv").write_text("item,at\nB,2024-01-01\n")
    items = {"name": "items", "files": "items.csv", "of": "orders", "join": "item"}
    with pytest.raises(InvalidDataError, match='"items": nothing matches'):
        store_in(tmp_path, EVENTS, items).prepare(LOCAL_DATES)
    with pytest.raises(InvalidDataError, match=r'one row of "orders", .* "A" .* line 2 and .* line 3'):
        store_in(tmp_path, EVENTS, items | {"time": "at"}).prepare(LOCAL_DATES)


def test_a_delay_in_months_lets_no_event_count_before_its_parent(tmp_path):
    (tmp_path / "orders.csv").write_text("customer,at,item\n1,2023-03-31,A\n")
    items = {"name": "items", "files": "items.csv", "of": "orders", "join": "item", "time": "at", "delay": "1mo"}
    (tmp_path / "items.csv").write_text("item,at\nA,2023-01-01\n")
    store = store_in(tmp_path, EVENTS, items)
    stored = store.prepare(LOCAL_DATES).tables["items"]
    [known] = stored.schema.known_at(stored.load(store.workspace)[TIME].to_numpy())
    assert known == pd.Timestamp("2023-04-01").timestamp()


def test_a_mostly_bad_file_among_good_ones_stops_a_table_in_memory_too(tmp_path):
    (tmp_path / "orders-1.csv").write_text("customer,at\n" + "1,2024-01-01\n" * 2000)
    events = EVENTS | {"files": "orders-*.csv"}
    schema = store_in(tmp_path, events).prepare(LOCAL_DATES).tables["orders"].schema
    (tmp_path / "orders-2.csv").write_text("customer,at\n1,\n2,\n")
    store = store_in(tmp_path, events)
    with pytest.raises(InvalidDataError, match=r"orders-2\.csv"):
        store.store([schema])
    with pytest.raises(InvalidDataError, match=r"orders-2\.csv"):
        read_table(schema, store.files, {}, store.data.max_bad_fraction)


def test_only_the_columns_that_can_be_used_are_read(tmp_path):
    columns = {"customer": [1], "at": ["2024-01-01"], "a.b": [1.5], "note": ["x"], "fee": [2], "tags": [[[1]]]}
    pd.DataFrame(columns).to_parquet(tmp_path / "orders.parquet")
    aggregates = [{"column": "fees", "expression": "sum(fee)"}]
    store = store_in(tmp_path, EVENTS | {"files": "*.parquet", "ignore": ["note", "fee"], "aggregates": aggregates})
    orders = store.prepare(LOCAL_DATES).tables["orders"]
    assert orders.load(store.workspace).column_names == [KEY, TIME, "a.b", "fee"]
    assert [column.name for column in orders.schema.feature_columns] == ["a.b"]


def test_a_type_that_the_whole_table_contradicts_is_widened(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_ROWS_PER_FILE", 20)
    text = "customer,code\n" + "".join(f"{n},{n if n < 30 else f'A{n}'}\n" for n in range(50))
    assert "A49" in loaded(tmp_path, FACTS, text)["code"].to_pylist()


def test_stock_codes_with_a_letter_are_no_bad_numbers(tmp_path):
    text = "customer,product\n" + "".join(f"{n},{85000 + n}{'' if n % 10 else 'A'}\n" for n in range(200))
    assert "85010A" in loaded(tmp_path, FACTS, text)["product"].to_pylist()


def test_a_model_needs_its_columns_also_from_a_table_in_memory(tmp_path):
    (tmp_path / "customers.csv").write_text("customer,age\n7,30\n")
    schema = store_in(tmp_path, FACTS).prepare(None).tables["customers"].schema
    rows = read_table(schema, {"customers": pa.table({"customer": [7.0], "age": [31]})}, {}, 0).rows
    assert rows.to_pylist() == [{KEY: "7", "age": 31, "customer": "7"}]
    with pytest.raises(InvalidDataError, match='"customers": The input lacks "age"'):
        read_table(schema, {"customers": pa.table({"customer": [7]})}, {}, 0)


def test_a_query_that_has_grown_keeps_its_earlier_part_and_its_errors_name_the_table(tmp_path):
    def files_of(sql):
        table = {"name": "orders", "query": {"database": "sqlite:///shop.db", "sql": sql}, "join": "customer"}
        spec = spec_in(tmp_path, data={"train": "rows.csv", "related": [table]})
        run = Run(spec, Workspace.of(spec), in_process=True)
        return find_tables(run, {}, run.id)["orders"].sources

    sqlite3.connect(tmp_path / "shop.db").executescript("create table t as select 1 as customer union select 2").close()
    first = files_of("select * from t where customer = 1")
    assert files_of("select * from t")[:-1] == first
    with pytest.raises(InvalidInputError, match=r'^data.related "orders": query.sql: no such table: u'):
        files_of("select * from u")
