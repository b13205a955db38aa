"""Each row from memory is read as it would be alone, in whatever form it comes."""

import datetime as dt

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from mixed_rows import IN_PYTHON, IN_REQUESTS, mixed_rows
from pyarrow import parquet
from support import inspect

from prefect_tensorflow import InvalidDataError, spec_for
from prefect_tensorflow.reading import frames
from prefect_tensorflow.reading.loop import read, read_memory
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.schema.columns import Column, Derivation
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.sources import find

AGE, AT = Column(name="age", type="number"), Column(name="at", type="timestamp", date_order="day_first")
TAGS, SHOP = Column(name="tags", type="set", repeated=True), Column(name="shop", type="category", code_width=0)
COLUMNS = [
    *(AGE, AT, TAGS, SHOP),
    *(Column(name=name, type="category") for name in ("id", "home.city")),
    Column(name="member", type="number", is_flag=True),
    Column(name="place", type="vector", repeated=True, length=2),
]
TEN = dt.datetime(2024, 6, 3, 10)


def values_in(file, columns):
    """For each column, its values, with "bad" in place of a bad one."""
    found = {column.name: [] for column in columns}
    for rows in file.converter.raw_batches(Span()):
        for column in columns:
            parsed, codes = file.converter.parse(rows, column), rows.raw[column.name].codes
            values = parsed.values.to_pylist()
            found[column.name] += ["bad" if parsed.bad[code] else values[code] for code in codes]
    return found


def values_of(data, *columns, namesakes=()):
    wanted = [*(column.name for column in columns), *namesakes]
    data = frames.as_table(data, wanted) if frames.is_table(data) else data
    return values_in(read_memory(data, Reading(), wanted, {}, False), columns)


def errors_of(rows, column):
    (batch,) = read_memory(rows, Reading(), [column.name], {}, False).batches(Derivation([column]))
    return [rejection.reason for rejection in sorted(batch.rejections)]


def test_a_value_is_read_alike_alone_in_a_list_and_in_a_frame():
    rows = mixed_rows(0, 60, IN_REQUESTS, IN_PYTHON)
    alone = [values_of([row], *COLUMNS) for row in rows]
    expected = {column.name: [repr(values[column.name][0]) for values in alone] for column in COLUMNS}
    for data in (rows, pd.DataFrame(rows, dtype=object)):
        assert {name: list(map(repr, values)) for name, values in values_of(data, *COLUMNS).items()} == expected


def test_a_date_does_not_strip_the_time_of_the_rows_below_it():
    days = [dt.date(2024, 6, 2), TEN]
    for data in ({"at": days}, pd.DataFrame({"at": days}), pd.DataFrame({"at": pd.Categorical(days)})):
        assert values_of(data, AT) == {"at": [dt.datetime(2024, 6, 2), TEN]}


def test_keys_match_in_any_case_row_by_row_unless_they_name_another_column():
    rows = [{"age": 1}, {"Age": 2}, {" AGE": 3, "age": None}, {"age": 4, "Age": 0}, {"Age": 5, "AGE": 0}]
    for data in (rows, pd.DataFrame(rows)):
        assert values_of(data, AGE) == {"age": [1, 2, 3, 4, "bad"]}
        assert values_of(data, AGE, namesakes=["Age"])["age"][:2] == [1, None]


def test_an_object_or_a_truth_value_in_place_of_a_number_is_its_rows_error():
    assert errors_of([{"age": {"$numberInt": "40"}}, {"age": 40}, {"age": True}], AGE) == [
        r'"{\"$numberInt\": \"40\"}" in column "age" is an object, where a value is expected',
        '"True" in column "age" is not a number',
    ]
    assert values_of({"age": np.array([True])}, AGE) == {"age": ["bad"]}
    assert values_of(pl.DataFrame({"age": [{"n": 40}]}), AGE) == {"age": ["bad"]}
    assert values_of([{"age": True}], AGE.replace(is_flag=True)) == {"age": [1]}
    assert '"Oslo" in column "home.city"' in errors_of([{"home": "Oslo"}], Column(name="home.city", type="text"))[0]


def test_the_records_of_an_array_on_one_line_keep_their_order(tmp_path):
    (tmp_path / "rows.json").write_text('[{"age": "old"}, 5, {"age": 40}]')
    with read(*find([str(tmp_path)], {}), {}, Reading(), ["age"], purpose="prediction") as file:
        (rows,) = file.batches(Derivation([AGE]))
    assert rows.lines.tolist() == [1, 3]
    assert sorted(line for line, _ in rows.rejections) == [1, 2]
    assert file.place(2).endswith("rows.json, record 2")


def test_a_date_in_the_other_order_than_the_models_is_its_rows_error():
    rows = [{"at": "03/06/2024 10:00"}, {"at": "06/25/2024"}]
    assert values_of(rows, AT) == {"at": [TEN, "bad"]}
    assert "has the month first" in errors_of(rows, AT)[0]
    assert values_of(rows, AT.replace(date_order=None)) == {"at": ["bad", dt.datetime(2024, 6, 25)]}


FRAME = pl.DataFrame(
    {"age": [40, None], "at": [TEN, None], "tags": [["a", "b"], None], "shop": ["north", None], "spare": [b"1", b"2"]}
)


@pytest.mark.parametrize(
    "form",
    [
        lambda: FRAME,
        FRAME.lazy,
        lambda: FRAME.with_columns(pl.col("shop").cast(pl.Categorical)),
        lambda: FRAME.with_columns(pl.col("shop").cast(pl.Enum(["north"])), pl.col("tags").cast(pl.Array(str, 2))),
        lambda: FRAME.with_columns(pl.col("tags").cast(pl.List(pl.Categorical))),
        lambda: FRAME.to_arrow().to_reader(),
        lambda: FRAME.to_arrow().to_batches()[0],
        lambda: duckdb.from_arrow(FRAME.to_arrow()),
        FRAME.to_dict,
    ],
)
def test_whatever_offers_an_arrow_stream_is_scored_and_stored(form, tmp_path):
    expected = {"age": [40, None], "at": [TEN, None], "tags": [["a", "b"], None], "shop": ["north", None]}
    assert values_of(form(), AGE, AT, TAGS, SHOP) == expected
    (stored,) = spec_for(form(), name="model", target="age", root=tmp_path).data.train
    assert parquet.read_table(stored, columns=list(expected)).to_pydict() == expected


def test_a_pair_may_be_of_polars_and_a_frame_may_mix_types(tmp_path):
    spec = spec_for((FRAME["age"], FRAME["shop"]), name="model", root=tmp_path)
    assert parquet.read_table(spec.data.train).to_pydict() == {"age": [40, None], "y": ["north", None]}
    mixed = pd.DataFrame({"at": [dt.date(2024, 6, 2), TEN], "y": [2.125, "NA"]})
    spec_for(mixed, name="mixed", root=tmp_path)
    head = inspect(next(tmp_path.glob("mixed/inputs/*")), decimal=",").head
    assert head == [{"at": "2024-06-02T00:00:00", "y": 2.125}, {"at": TEN.isoformat(), "y": None}]


def test_a_stream_can_be_read_again_by_a_second_attempt():
    kept = frames.rereadable(FRAME.to_arrow().to_reader())
    assert [len(frames.as_table(kept)) for _ in range(2)] == [2, 2]


def test_a_series_is_a_row_if_its_labels_are_columns_and_else_a_column():
    assert values_of(pd.Series({"Age": 40, "at": TEN, "other": "x"}), AGE, AT) == {"age": [40], "at": [TEN]}
    assert values_of(pd.Series([40, 41], ["ann", "bob"], name="age"), AGE) == {"age": [40, 41]}


def test_two_columns_may_share_a_name_unless_the_model_takes_it(tmp_path):
    table = pa.table([[1], [40], ["a"]], names=["id", "age", "id"])
    frame = pd.DataFrame([[1, 40, "a"]], columns=table.column_names)
    parquet.write_table(table, tmp_path / "twins.parquet")
    frame.to_csv(tmp_path / "twins.csv", index=False)
    frame.to_json(tmp_path / "twins.json", orient="split")
    for data in (table, frame):
        assert values_of(data, AGE) == {"age": [40]}
        with pytest.raises(InvalidDataError, match='"id" more than once'):
            frames.as_table(data, ["id"])
    for source in find([str(tmp_path)], {}):
        with read(source, {}, Reading(), ["age"], purpose="prediction") as file:
            assert values_in(file, [AGE]) == {"age": [40]}


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-JAN", "M", "3M", "W", "W-FRI", "D", "h", "15min", "s", "ms", "us", "ns"]
)
def test_periods_are_the_times_at_which_they_start(frequency):
    months = pd.Series([pd.Period(start, frequency) for start in ("1961-03-09 07:15", "2024-06-03 10:00")] + [None])
    expected = {"at": [*months[:2].dt.start_time, None]}
    assert values_of({"at": months}, AT) == expected
    assert values_of([{"at": month} for month in months], AT) == expected


def test_a_files_periods_are_dates_and_stay_ordinals_for_a_model_that_learned_those(tmp_path):
    pd.DataFrame({"age": pd.period_range("2020-01", periods=2, freq="M")}).to_parquet(tmp_path / "months.parquet")
    found = inspect(tmp_path / "months.parquet")
    assert found.head == [{"age": "2020-01-01T00:00:00"}, {"age": "2020-02-01T00:00:00"}]
    assert values_of(parquet.read_table(tmp_path / "months.parquet"), AGE) == {"age": [600, 601]}
    # As Arrow gives them to a process without pandas.
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "B"}'}
    table = pa.table([[2]], pa.schema([pa.field("at", pa.int64(), metadata=metadata)]))
    assert values_of(table, AT) == {"at": [dt.datetime(1970, 1, 5)]}
