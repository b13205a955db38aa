"""Delimited text as people save and type it."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, inspect, needs_shared

from prefect_tensorflow import InvalidDataError
from prefect_tensorflow.reading.readers import base, open_reader
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage import sources

CLEAN = "city,price,sold,day\nKöln,1234.5,true,2024-01-31\nOslo,7.25,false,2024-02-01\nNA,,true,2024-12-13\n"
ROWS = [
    {"city": "Köln", "price": 1234.5, "sold": "true", "day": "2024-01-31T00:00:00"},
    {"city": "Oslo", "price": 7.25, "sold": "false", "day": "2024-02-01T00:00:00"},
    {"city": "NA", "price": None, "sold": "true", "day": "2024-12-13T00:00:00"},
]


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner/data.csv", data)
    return buffer.getvalue()


def with_dates(*dates):
    return CLEAN.replace("2024-01-31", dates[0]).replace("2024-02-01", dates[1]).replace("2024-12-13", dates[2])


COMPRESSORS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": zipped,
}
VARIANTS = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "tab": CLEAN.replace(",", "\t"),
    "pipe": CLEAN.replace(",", "|"),
    "German": CLEAN.replace(",", ";").replace("1234.5", "1.234,50").replace("7.25", "7,25"),
    "French": CLEAN.replace(",", ";").replace("1234.5", "1\u202f234,5 €").replace("7.25", "7,25 €"),
    "thousands": CLEAN.replace("1234.5", '"$1,234.50"'),
    "full-width digits": CLEAN.replace("7.25", "７．２５"),
    "spreadsheet error": CLEAN.replace("NA,,", "NA,#DIV/0!,"),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", ", ").replace("7.25", '"7.25"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "titles": "Sales report\nExported by the shop, May\n\n" + CLEAN,
    "padded titles": "Sales report,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "capital truth values": CLEAN.replace("true", "TRUE", 1).replace("false", " False "),
    "missing mark": CLEAN.replace("NA,,", "NA,N/A,"),
    "day first": with_dates("31.01.2024", "01.02.2024", "13.12.2024"),
    "month first": with_dates("1/31/24", "2/1/24 12:00 AM", "12/13/24"),
    "named months": with_dates("31-Jan-2024", '"February 1, 2024"', "13 Dec 2024"),
    "points in times": with_dates("31-JAN-24 12.00.00.000000000 AM", "01-FEB-24 00.00.00", "13-DEC-24"),
    "offsets": with_dates("2024-01-30T19:00:00-05:00", "2024-02-01 00:00Z", "2024/12/13"),
    **{name: compress(CLEAN.encode()) for name, compress in COMPRESSORS.items()},
}


def saved(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def raw_rows(path, piece_bytes=1 << 30, **reading):
    """Each row's line and cells, and the rejections, read piece by piece as workers would."""
    (source,) = sources.find([str(path)], {})
    rows, rejections = [], []
    with open_reader(source, {}, Reading(**reading)) as reader:
        spans = reader.spans(piece_bytes)
    for span in spans:
        with open_reader(source, {}, Reading(**reading)) as reader:
            for batch in reader.batches(span):
                rows += [
                    (line, list(row.values())) for line, row in zip(batch.lines, batch.table.to_pylist(), strict=True)
                ]
                rejections += batch.rejections
    return rows, rejections


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_ordinary_file_reads_as_the_clean_one(tmp_path, variant):
    found = inspect(saved(tmp_path, VARIANTS[variant]))
    assert found.head == ROWS
    assert found.rejected == 0


@pytest.mark.parametrize(
    ("content", "expected", "setting", "value"),
    [
        (
            "d,x\n01/02/2024,a\n03/04/2024,b\n",
            'line 2: the value in column "d".*data.date_order',
            {"date_order": "day_first"},
            "2024-02-01T00:00:00",
        ),
        ("d;x\n1.234;a\n12;b\n", 'line 2: the value in column "d".*data.decimal', {"decimal": ","}, 1234),
        ('d,x\n"1,234",a\n12,b\n', 'line 2: the value in column "d".*data.decimal', {"decimal": "."}, 1234),
        ("d\n1,5\n2,5\n3,5\n", "no header fits.*data.delimiter", {"delimiter": ";"}, 1.5),
        (
            'd,x\n48.001,"2,6"\n47.125,"1,2"\n',
            'line 2: the value in column "d".*data.decimal',
            {"decimal": "."},
            48.001,
        ),
        (
            "d,x\n24-01-05,a\n24-01-15,b\n",
            "several dates.*date_format",
            {"fields": [{"column": "d", "date_format": "%y-%m-%d"}]},
            "2024-01-05T00:00:00",
        ),
        ("d,d\n1,2\n", '"d" more than once', {"columns": ["d", "e"], "header": True}, 1),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(tmp_path, content, expected, setting, value):
    with pytest.raises(InvalidDataError, match=expected):
        inspect(saved(tmp_path, content))
    assert inspect(tmp_path / "data.csv", **setting).head[0]["d"] == value


def test_the_order_of_day_and_month_may_show_only_late(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 200)
    path = saved(tmp_path, "d,x\n" + "01/02/2024,a\n" * 100 + "01/13/2024,b\n")
    assert inspect(path).head[0]["d"] == "2024-01-02T00:00:00"


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["02134", "10001", "94110"], "category"),
        (["12345678901234567890", "12345678901234567891"], "category"),
        (["008.45", "038.9", "250.1"], "category"),
        (["+4930123456", "+4940123456"], "category"),
        (["1", "NA", "3"], "number"),
        (["0", "0.5", "1e3"], "number"),
        (["1", "2", "3+"] * 5, "category"),
        ([*map(str, range(20)), *(f"PC {n}" for n in range(8))], "category"),
        ([*map(str, range(20)), "12 kg"], "number"),
        (["1.2.10", "1.3.11"], "category"),
        ([f"this is sentence {n}" for n in range(9)], "text"),
    ],
)
def test_types_are_inferred(tmp_path, values, kind):
    assert inspect(saved(tmp_path, "v,x\n" + "".join(f"{value},a\n" for value in values))).columns[0].type == kind


def test_a_last_row_without_a_line_end_counts_in_inference(tmp_path):
    assert inspect(saved(tmp_path, "v,x\n1,a\n007,b")).head[1]["v"] == "007"


def test_signs_and_percentages(tmp_path):
    found = inspect(saved(tmp_path, "v,x\n(12),a\n3.5-,a\n\u22124,a\n12%,a\n"))
    assert [row["v"] for row in found.head] == [-12, -3.5, -4, 0.12]


def test_a_file_without_a_header_loses_no_row(tmp_path):
    path = saved(tmp_path, "5.1,3,setosa\n4.9,7,setosa\n6.2,1,virginica\n")
    assert inspect(path).rows == 3
    assert inspect(path).columns[0].name == "column_1"
    assert inspect(path, columns=["a", "b", "c"]).head[0] == {"a": 5.1, "b": 3, "c": "setosa"}


def test_bad_rows_are_named_by_line_and_spare_their_neighbours(tmp_path):
    content = b'a,b\n"two\nlines",1\ncaf\xc3\xa9\nok,2\n"open,3\nok,4\ntoo,many,cells\ncut\xc3,5\nok,6\n'
    rows, rejections = raw_rows(saved(tmp_path, content))
    assert rows == [(2, ["two\nlines", "1"]), (5, ["ok", "2"]), (7, ["ok", "4"]), (10, ["ok", "6"])]
    assert [rejection.line for rejection in rejections] == [4, 6, 8, 9]
    assert "data.encoding" in rejections[-1].reason


def test_the_encoding_can_be_given(tmp_path):
    assert inspect(saved(tmp_path, "a,b\nМосква,1\n".encode("koi8-r")), encoding="koi8-r").head[0]["a"] == "Москва"


def test_quotes_in_tsv_are_ordinary_unless_they_quote(tmp_path):
    plain = saved(tmp_path, 'a\tb\nx\t"Hi" he said\ny\t"open\nz\tclosed"\n', "plain.tsv")
    quoting = saved(tmp_path, 'a\tb\nx\t"say ""hi"""\ny\t"two\nlines"\n', "quoting.tsv")
    assert [row["b"] for row in inspect(plain).head] == ['"Hi" he said', '"open', 'closed"']
    assert [row["b"] for row in inspect(quoting).head] == ['say "hi"', "two\nlines"]


def test_stray_quotes_do_not_join_rows_in_silence(tmp_path):
    assert inspect(saved(tmp_path, 'a\tb\nx\t"hello\ny\tmid\nz\tbye"\n', "stray.tsv")).rows == 3
    path = saved(tmp_path, 'n,v,y\n1,u,a\n2,",b\n3,",a\n')
    with pytest.raises(InvalidDataError, match=r"line 3: quotes join lines.*data\.quote"):
        inspect(path)
    assert inspect(path, quote="none").rows == 3
    assert inspect(path, quote='"').rows == 2


@pytest.mark.parametrize("top", ["Exported:,2024-05-01,by,us\ni,j,score,label", ",,score,label"])
def test_the_header_is_found_below_a_full_title_or_with_unnamed_columns(tmp_path, top):
    found = inspect(saved(tmp_path, f"{top}\n0,1,2.5,a\n0,2,3.5,b\n"))
    assert found.rows == 2
    assert [column.name for column in found.columns][2:] == ["score", "label"]


def test_plain_text_gives_a_row_for_each_line(tmp_path):
    path = saved(tmp_path, "One, and two.\n\nThree\nFour it is\n", "notes.txt")
    assert [row["text"] for row in inspect(path).head] == ["One, and two.", "Three", "Four it is"]


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_cut_off_archive_is_named(tmp_path, kind):
    whole = COMPRESSORS[kind]("".join(f"{n},{n * n}\n" for n in range(5000)).encode())
    with pytest.raises(InvalidDataError, match=r"data\.csv: the file is cut off or corrupt"):
        inspect(saved(tmp_path, whole[:-30]))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        ("a,b\n", "no row"),
        (",".join(f"c{n}" for n in range(20_001)) + "\n", "limit of 20,000"),
        (bytes(range(256)) * 9, "not text"),
    ],
    ids=["empty", "header only", "wide", "binary"],
)
def test_an_unusable_file_is_named(tmp_path, content, expected):
    with pytest.raises(InvalidDataError, match=f"data.csv.*{expected}"):
        inspect(saved(tmp_path, content))


def test_a_huge_cell_gives_a_short_message(tmp_path, monkeypatch):
    path = saved(tmp_path, "a,b\n" + "".join(f"{n}.5,x\n" for n in range(30)) + "z" * 2_000_000 + ",x\n")
    (rejection,) = inspect(path).rejections
    assert "line 32" in rejection
    assert len(rejection) < 300
    monkeypatch.setattr(base, "BATCH_BYTES", 1 << 19)
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(InvalidDataError, match="line 32: the row is longer than the limit"):
        inspect(path)


@given(
    rows=st.lists(st.lists(st.text('a ,;"\t\r\né', max_size=6), min_size=2, max_size=2), min_size=1, max_size=25),
    delimiter=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    storage=st.sampled_from(
        [str.encode, lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
    ),
    block=st.integers(5, 80),
    has_bad_row=st.booleans(),
)
def test_any_division_gives_the_rows_that_were_written(
    tmp_path_factory, rows, delimiter, line_end, storage, block, has_bad_row
):
    def written(row):
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerow(row)
        return text.getvalue().removesuffix("\r\n") + line_end

    text, expected = written(["n", "x", "y"]), []
    for row in ([f"r{n}", *row] for n, row in enumerate(rows)):
        expected.append((len(text.encode().splitlines()) + 1, row))
        text += written(row)
    path = saved(tmp_path_factory.mktemp("rows"), storage(text + written(["short"]) * has_bad_row))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "BATCH_BYTES", block)
        found, rejections = raw_rows(path, 2 * block, delimiter=delimiter, quote='"', header=True, skip_rows=0)
    assert found == expected
    assert len(rejections) == has_bad_row


@needs_shared
def test_the_public_dialect_cases():
    cases = list((SHARED / "csv-dialects" / "csvs").iterdir())
    assert len(cases) == 11
    for path in cases:
        expected = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_text())
        assert [cells for _, cells in raw_rows(path)[0]] == [list(row.values()) for row in expected], path.name
        assert inspect(path).rows == len(expected)
        assert [column.name for column in inspect(path).columns] == list(expected[0])


@needs_shared
def test_the_public_tsv_files():
    assert inspect(SHARED / "sms-spam" / "sms.tsv").rows == 5574
    words = inspect(SHARED / "cmudict" / "train.tsv")
    assert words.rows == 108_952
    assert words.columns[0].missing == 0


@pytest.mark.parametrize(
    "content",
    [
        'text,y\nplain,0\n"Dear Bob,\nthanks",1\nmore,1\n',
        'id,at,y\n1,"1 Main St\nTown",0\n2,"Hill\nTown",1\n3,"A\nB",1\n',
    ],
)
def test_a_cell_of_two_lines_is_read_although_each_line_has_as_many_commas(tmp_path, content):
    assert inspect(saved(tmp_path, content)).rows == 3


def test_stray_quotes_around_lines_that_fit_the_columns_are_refused(tmp_path):
    with pytest.raises(InvalidDataError, match="line 3: quotes join lines"):
        inspect(saved(tmp_path, 'n,v,y\n1,u,0\n2,"oh,1\n3,no",0\n'))


def test_a_first_row_with_one_bad_value_is_not_passed_over_where_each_row_needs_an_answer(tmp_path):
    path = saved(tmp_path, "city,plan,x\nBergen,basic,unknown\n" + "".join(f"Oslo,pro,{n}\n" for n in range(30)))
    (source,) = sources.find([str(path)], {})
    with open_reader(source, {}, Reading(), [], "prediction") as reader:
        assert sum(len(batch.table) for batch in reader.batches(base.Span())) == 31
