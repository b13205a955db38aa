import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import TableSchema


def keys_of(*columns, kind="category"):
    names = [f"c{number}" for number in range(len(columns))]
    table = TableSchema(name="t", columns=[Column(name=n, type=kind) for n in names], join={n: n for n in names})
    return keys.of_rows(table, {n: Cells.of(pa.array(c)) for n, c in zip(names, columns, strict=True)}).to_pylist()


ONE_VALUE_EACH = [
    [17850, "17850", 17850.0, "17850.0", " 17850\u00a0", "017850", "+17850", Decimal("17850.000"), b"17850"],
    [100000, "1e+05", "1.0E+05"],
    [0, "0", "000", 0.0, "0.0"],
    [-7, "-007", -7.0],
    [7, "007"],
    [1.5, "1.50", "01.5", Decimal("1.500")],
    [0.5, "0.50", "00.5"],
    [2**53 + 1, str(2**53 + 1), f"{2**53 + 1}.0", Decimal(2**53 + 1)],
    [2**53],
    ["12E3"],
    [dt.date(2024, 1, 31), dt.datetime(2024, 1, 31), "2024-01-31", "2024-01-31T00:00:00", "2024-01-31 00:00"],
    [dt.datetime(2024, 1, 31, 6, 30), "2024-01-31T06:30:00Z", dt.datetime(2024, 1, 31, 6, 30, tzinfo=dt.UTC)],
    [dt.datetime(2024, 1, 31, 6, 30, 0, 500_000), "2024-01-31 06:30:00.5"],
    ["Zoë", "Zoe\u0308"],
    ["zoë"],
    ["A007"],
    ["A7"],
    [True, "True", "TRUE"],
    ["6F9619FF-8B86-D011-B42D-00C04FC964FF", "6f9619ff-8b86-d011-b42d-00c04fc964ff"],
]


def test_all_spellings_of_a_value_are_one_key_and_no_two_values_share_one():
    found = [{keys_of([spelling])[0] for spelling in spellings} for spellings in ONE_VALUE_EACH]
    assert [of_value for of_value in found if len(of_value) > 1] == []
    assert len(set().union(*found) - {None}) == len(ONE_VALUE_EACH)


def test_a_key_does_not_depend_on_its_neighbours():
    texts = [spelling for spellings in ONE_VALUE_EACH for spelling in spellings if isinstance(spelling, str)]
    assert keys_of(texts) == [keys_of([text])[0] for text in texts]


def test_a_column_of_type_text_keeps_its_zeros():
    assert keys_of(["007", " 7"], kind="text") == ["007", "7"]


def test_a_row_that_lacks_a_value_has_no_key():
    assert keys_of(["a", None, " ", "b"], [1.0, 2.0, 3.0, float("nan")]) == ["a|1", None, None, None]


def test_values_of_several_columns_never_run_together():
    random = np.random.default_rng(0)
    rows = {tuple("".join(random.choice(list("a|\\"), random.integers(1, 4))) for _ in "abc") for _ in range(3000)}
    assert len(set(keys_of(*map(list, zip(*rows, strict=True))))) == len(rows)


@pytest.mark.parametrize("count", [1, 3, 8])
def test_buckets_are_even_and_are_runs_of_slots(count):
    texts = pa.array(map(str, range(20_000)))
    buckets, slots = keys.bucket_of(texts, count), keys.slot_of(texts)
    assert np.bincount(buckets) == pytest.approx([20_000 / count] * count, rel=0.1)
    assert all(int(slot) in keys.slots_in(int(bucket), count) for slot, bucket in zip(slots, buckets, strict=True))
    assert (keys.bucket_of(texts, 2 * count) // 2 == buckets).all()
