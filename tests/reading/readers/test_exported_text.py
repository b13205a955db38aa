"""Delimited text as pandas, R, Spark and databases write it."""

import bz2
import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import customers, inspect, output_of, run_steps, spec_in, write_csv

from prefect_tensorflow import InvalidDataError
from prefect_tensorflow.reading.readers import base


def read(folder, content, name="data.csv", **data):
    (folder / name).write_bytes(content.encode())
    return inspect(folder / name, **data)


def cells(found):
    assert not found.rejections
    return [list(row.values()) for row in found.head]


@pytest.mark.parametrize(
    "again",
    ["size,kind", "\ufeffsize,kind", '\ufeff"size","kind"', '"size","kind"\r', "SIZE, Kind", "size,kind,"],
)
@pytest.mark.parametrize("block", [20, 1 << 20])
def test_a_repeated_header_is_passed_over(tmp_path, monkeypatch, again, block):
    monkeypatch.setattr(base, "BATCH_BYTES", block)
    found = read(tmp_path, f"size,kind\n1,a\n2,kind\n{again}\n3,b\n")
    assert cells(found) == [[1, "a"], [2, "kind"], [3, "b"]]
    assert "repeat the header" in found.notes[0]


def test_data_that_may_equal_the_header_is_kept(tmp_path):
    assert read(tmp_path, "word\nthe\nword\n").rows == 2
    assert read(tmp_path, "0,1\n5,7\n0,1\n").rows == 2


def test_a_header_in_another_order_is_refused(tmp_path):
    with pytest.raises(InvalidDataError, match="line 3: the header's names stand here in another order"):
        read(tmp_path, "town,kind\nBern,a\nkind,town\nb,Graz\n")


def test_an_encoding_other_than_unicode_is_named(tmp_path):
    (tmp_path / "data.csv").write_bytes("店舗名,売上\n東京駅前店,1\nさいたま店,2\n".encode("cp932"))
    found = inspect(tmp_path / "data.csv")
    assert found.head[0] == {"店舗名": "東京駅前店", "売上": 1}
    assert "read as cp932" in found.notes[0]


ANSWERS = "".join(f"2024-03-{n + 1:02},{20 + n},{'ab'[n % 2]}\n" for n in range(20))


@pytest.mark.parametrize(
    "between",
    [
        'Start,"1. How old\nare you?",Which one?\n"{""Id"":""start""}","{""Id"":""QID1""}","{""Id"":""QID2""}"\n',
        "date,integer,text\n",
        ",years,\n",
        "UTC,years,\n\n",
        ",年齢は?,種類は?\n",
    ],
)
def test_rows_that_describe_the_columns_are_passed_over(tmp_path, between):
    found = read(tmp_path, f"day,age,kind\n{between}{ANSWERS}")
    assert found.rows == 20
    assert cells(found)[0] == ["2024-03-01T00:00:00", 20, "a"]
    assert "passing over the text in line" in found.notes[0]
    assert read(tmp_path, f"day,age,kind\n{between}{ANSWERS}", skip_rows=0).rejected


@pytest.mark.parametrize("first", ["2024-02-01,old,c", "soon,old,a", ",old,b", "NA,N/A,c"])
def test_a_first_row_with_bad_or_missing_values_is_still_a_row(tmp_path, first):
    found = read(tmp_path, f"day,age,kind\n{first}\n{ANSWERS}")
    assert found.rows + found.rejected == 21


@pytest.mark.parametrize("delimiter", "\t,; ")
@pytest.mark.parametrize("names", [(1, 2, 3), (17, 4, 9), ("Mazda RX4", "Fiat", "Volvo")])
@pytest.mark.parametrize("data", [{}, {"skip_rows": 0}, {"header": True}])
def test_row_names_stand_below_a_header_that_is_one_short(tmp_path, delimiter, names, data):
    lines = ['"len"|"kind"', *(f'"{name}"|{n}.5|"a"' for n, name in enumerate(names))]
    found = read(tmp_path, "\n".join(lines).replace("|", delimiter), "data.txt", **data)
    assert found.head == [{"column_1": name, "len": n + 0.5, "kind": "a"} for n, name in enumerate(names)]
    assert "one name short" in found.notes[0]


@pytest.mark.parametrize(
    ("last", "rows", "note"),
    [("Total;4,75", 2, "passing over the totals"), ("Total;9", 3, "may hold totals"), ("Graz;4,75", 3, "")],
)
def test_a_last_row_of_totals_is_left_out_or_told(tmp_path, last, rows, note):
    found = read(tmp_path, f"town;sales\nBern;1,5\nLyon;3,25\n{last}\n")
    assert found.rows == rows
    assert len(found.notes) == bool(note)
    assert note in "".join(found.notes)


@pytest.mark.parametrize(
    ("delimiter", "amounts"),
    [
        (",", ['"$1,200"', "$950", '"$2,150"']),
        (",", ['"$1,200.00"', "($200.00)", '"$1,000.00"']),
        (",", ["¥100", "¥200", "¥300"]),
        (";", ["1.200 €", "950 €", "2.150 €"]),
        (";", ["1 200,50", "950,00", "2 150,50"]),
        (";", ["1.5", "3.25", "4.75"]),
    ],
)
def test_totals_are_found_in_any_notation_of_numbers(tmp_path, delimiter, amounts):
    rows = zip(["town", "Bern", "Lyon", "Total"], ["sales", *amounts], strict=True)
    found = read(tmp_path, "".join(delimiter.join(row) + "\n" for row in rows))
    assert [row["town"] for row in found.head] == ["Bern", "Lyon"]
    assert "passing over the totals" in found.notes[0]


@pytest.mark.parametrize(("total", "rows", "note"), [(3, 3, "passing over the totals"), (9, 4, "may hold totals")])
def test_totals_are_found_above_a_footnote(tmp_path, total, rows, note):
    found = read(tmp_path, f"town,sales\nBern,1\nLyon,2\nTotal,{total}\n,\nSource: the tills,\n")
    assert found.rows == rows
    assert note in found.notes[0]


SHOPS = "shop,sales,price\n" + "".join(f"s{n},{n}.4,2\n" for n in range(100))


@pytest.mark.parametrize("last", ["Total,4990,200", "Total,4994,2", "総計,4990,"], ids=["sums", "rounded", "Japanese"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_totals_are_found_below_many_blocks(tmp_path, monkeypatch, last, pack):
    monkeypatch.setattr(base, "BATCH_BYTES", 300)
    (tmp_path / "data.csv").write_bytes(pack(f"{SHOPS}{last}\n".encode()))
    found = inspect(tmp_path / "data.csv")
    assert found.rows == 100
    assert "passing over the totals in row 102" in found.notes[0]


def test_a_total_that_is_neither_the_sum_nor_a_likely_value_is_refused(tmp_path):
    assert read(tmp_path, f"{SHOPS}Total,120,2\n").rows == 101
    with pytest.raises(InvalidDataError, match="line 102: the last row looks like totals"):
        read(tmp_path, f"{SHOPS}Total,7000,2\n")


def test_totals_are_found_after_a_missing_mark(tmp_path):
    assert cells(read(tmp_path, "id,town,sales\n7,Bern,1\n8,Lyon,2\nNA,Total,3\n")) == [[7, "Bern", 1], [8, "Lyon", 2]]


@pytest.mark.parametrize(("zero", "other"), [(" $-   ", " $12.00 "), (" $ -   ", " $ 12.00 "), (" -   € ", "12,00 €")])
def test_the_dash_of_the_accounting_format_is_zero(tmp_path, zero, other):
    assert cells(read(tmp_path, f"town;sales\nBern;{zero}\nLyon;{other}\n")) == [["Bern", 0], ["Lyon", 12]]


def test_a_short_title_is_no_header(tmp_path):
    assert read(tmp_path, "Sales,May\nid,size,kind\n1,2,a\n2,3,b\n").head[0] == {"id": 1, "size": 2, "kind": "a"}


@pytest.mark.parametrize(
    ("content", "town"),
    [
        ("'age','town'\n'31','Bern'\n'45','Graz'\n", "Bern"),
        ("age;town\n31;'Bern'\n45;'Graz'\n", "Bern"),
        ("'age'\t'town'\n31\t'L''Aquila'\n45\t'Graz'\n", "L'Aquila"),
        ("age, town\n31, 'L\\'Aquila'\n45, 'Graz'\n", "L'Aquila"),
        ("age,town\n31,'Bern, BE'\n45,Graz\n52,Lyon\n", "Bern, BE"),
        ("age,town\n31,'s-Hertogenbosch\n45,'t Zand\n", "'s-Hertogenbosch"),
        ("age,town\n31,'Bern'\n45,Graz\n52,Lyon\n", "'Bern'"),
        ("age,town\n31,\"'Bern'\"\n45,\"'Graz'\"\n", "'Bern'"),
    ],
)
def test_single_quotes_are_told_from_apostrophes(tmp_path, content, town):
    found = read(tmp_path, content)
    assert found.head[0] == {"age": 31, "town": town}
    assert found.rejected == 0


@given(st.lists(st.text('a,"\\\n', min_size=1, max_size=6).map("<{}>".format), max_size=8), st.sampled_from(",;\t"))
@pytest.mark.slow
def test_quotes_escaped_with_a_backslash_are_read_back(tmp_path_factory, items, delimiter):
    rows = [[item, n] for n, item in enumerate(['12" pipe', 'say "hi", then "go"', *items])]
    options = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_NONNUMERIC}
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows([["item", "n"], *rows])
    found = read(tmp_path_factory.mktemp("escapes"), text.getvalue())
    assert cells(found) == rows
    assert found.dialect["escape"] == "backslash"


def test_other_backslashes_stay(tmp_path):
    assert cells(read(tmp_path, 'path,n\n"C:\\dir\\",1\n"\\\\host\\",2\n')) == [["C:\\dir\\", 1], ["\\\\host\\", 2]]
    assert cells(read(tmp_path, 'path,n\n"a\\"b\\n",1\nC:\\dir,2\n')) == [['a"b\\n', 1], ["C:\\dir", 2]]


def test_the_escape_can_be_given_and_the_rejection_names_it(tmp_path):
    content = 'item,n\nvalve,1\n"12\\" pipe",2\n'
    assert "data.escape: backslash" in read(tmp_path, content, escape="none").rejections[0]
    assert cells(read(tmp_path, 'item,n\n12\\" pipe,2\n', escape="backslash")) == [['12" pipe', 2]]


def empty_parquet():
    pq.write_table(pa.table({"age": pa.nulls(0)}), file := io.BytesIO())
    return file.getvalue()


EMPTY_PARTS = {
    "a.csv": b"",
    "b.csv": b"age,plan,visits,churned\n",
    "c.csv": b'""\n',
    "d.csv.gz": gzip.compress(b""),
    "e.csv.bz2": bz2.compress(b""),
    "f.jsonl": "\n".encode("utf-16"),
    "g.json": b"[]",
    "h.parquet": empty_parquet(),
    "z.parquet": b"",
}


def test_empty_parts_are_passed_over_with_a_note(tmp_path):
    write_csv(tmp_path / "out" / "b2.csv", customers(200))
    for name, content in EMPTY_PARTS.items():
        (tmp_path / "out" / name).write_bytes(content)
    found = inspect(tmp_path / "out")
    assert found.rows == 200
    assert found.notes == [f"{tmp_path}/out/a.csv (and 8 more): it holds no rows, and is passed over."]
    assert found.dialect["format"] == "csv"
    result = run_steps(spec_in(tmp_path, data__train="out"), until="validate")
    assert result.rows.read == 200
    assert result.notes == found.notes


@pytest.mark.parametrize("names", [*([name] for name in EMPTY_PARTS), ["a.csv", "z.parquet"], ["a.csv", "b.csv"]])
def test_nothing_but_empty_files_is_an_error(tmp_path, names):
    for name in names:
        (tmp_path / name).write_bytes(EMPTY_PARTS[name])
    with pytest.raises(InvalidDataError, match=r"is empty|no row"):
        inspect(tmp_path)


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        (["$512", "$23,705", "$4,832"], [512, 23705, 4832]),
        (["£1,200", "-£3,000", "(£4,500)", "£ (1,000)"], [1200, -3000, -4500, -1000]),
        (["₹12,000", "₹ 700"], [12000, 700]),
        (["512 €", "23.705 €"], [512, 23705]),
        (["$1,5", "$2,125"], [1.5, 2.125]),
    ],
)
def test_money_has_thousands_and_not_three_decimals(tmp_path, amounts, expected):
    found = read(tmp_path, "payee;amount\n" + "".join(f"a;{amount}\n" for amount in amounts))
    assert [row["amount"] for row in found.head] == expected


def test_a_price_that_may_have_three_decimals_is_not_guessed(tmp_path):
    assert read(tmp_path, "fuel,price\na,$3.459\n").head[0]["price"] == 3.459
    with pytest.raises(InvalidDataError, match=r"data\.decimal"):
        read(tmp_path, "fuel;price\na;1,459 €\n")


FILTERED = np.random.default_rng(0).permutation(5000)[:200].tolist()


@pytest.mark.parametrize(
    ("name", "index"),
    [("", FILTERED), ("Unnamed: 0", [*range(50)] * 4), ("...1", FILTERED), ("", [f"r{n % 150}" for n in range(200)])],
)
def test_an_index_is_no_feature_and_no_part_of_the_split(tmp_path, name, index):
    write_csv(tmp_path / "data.csv", {name: index, **customers(200)})
    spec = spec_in(tmp_path)
    plan = output_of("validate", spec).plan
    assert plan.columns == ["age", "plan", "visits"]
    assert "index" in plan.left_out[name or "column_1"]
    assert [column.name for column in output_of("preprocess", spec).split.columns] == plan.columns


def test_the_first_column_of_a_file_without_a_header_is_a_feature(tmp_path):
    (tmp_path / "data.csv").write_text("".join(f"{n},{'ab'[n % 2]}\n" for n in FILTERED))
    assert output_of("validate", spec_in(tmp_path, target="column_2")).plan.columns == ["column_1"]
