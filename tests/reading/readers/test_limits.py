"""The stated limits in every format, and the size of batches from files that unpack to much more."""

import gzip
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from support import output_of, spec_in

from prefect_tensorflow import InvalidDataError
from prefect_tensorflow.preprocessing import pieces
from prefect_tensorflow.preprocessing.tfrecord import encoding
from prefect_tensorflow.reading.readers import base, open_reader
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.schema import arrays
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage import framing, sources
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


def batches_in(source, span=None, **reading):
    source = source if isinstance(source, Source) else sources.find([str(source)], {})[0]
    with open_reader(source, {}, Reading(**reading)) as reader:
        return list(reader.batches(span or Span()))


def write_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


def write_records(path, size):
    # An Example with one feature whose name fills the record.
    def field(data):
        return encoding._field_prefix(0x0A, len(data)) + data

    overhead = len(field(field(field(b"x" * size)))) - size
    records = [field(field(field(b"x" * length))) for length in (1, size - overhead)]
    assert len(records[1]) == size
    path.write_bytes(b"".join(framing.header(len(data)) + data + framing.checksum(data) for data in records))


def text_of(size):
    """A text of this many bytes, which are more than its characters."""
    return "é" * 10 + "x" * (size - 20)


# Each writes a small row and then one of the given size.
WRITERS = {
    "a.csv": lambda path, size: path.write_bytes(f"a,b\r\n1,x\r\n2,{text_of(size - 2)}\r\n".encode()),
    "quoted.csv": lambda path, size: path.write_bytes(f'a,b\n1,x\n2,"{text_of(size - 6)}\nx"\n'.encode()),
    "a.csv.gz": lambda path, size: path.write_bytes(gzip.compress(f"a,b\n1,x\n2,{text_of(size - 2)}".encode(), 1)),
    "a.txt": lambda path, size: path.write_bytes(f"x\n{text_of(size)}\n".encode()),
    "a.jsonl": lambda path, size: path.write_bytes(f'{{"a":"x"}}\n{{"a":"{text_of(size - 8)}"}}\n'.encode()),
    "a.json": lambda path, size: path.write_bytes(f'[{{"a":"x"}},\n{{"a":"{text_of(size - 8)}"}}]'.encode()),
    "a.parquet": lambda path, size: parquet.write_table(pa.table({"a": [1, 2], "b": ["x", text_of(size - 8)]}), path),
    "lists.parquet": lambda path, size: parquet.write_table(pa.table({"a": [["x"], ["x", text_of(size - 1)]]}), path),
    "a.tfrecord": write_records,
    "a.xlsx": lambda path, size: write_workbook(path, [["a", "b"], ["x", "y"], ["x", text_of(size - 1)]]),
}


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        *((name, 20_000) for name in WRITERS),
        # A workbook's cell holds at most 32,767 characters.
        *(pytest.param(name, 32 << 20, marks=pytest.mark.slow) for name in WRITERS if name != "a.xlsx"),
    ],
)
def test_a_row_at_the_limit_is_read_and_one_byte_more_is_refused(tmp_path, monkeypatch, name, limit):
    if limit != base.MAX_ROW_BYTES:
        monkeypatch.setattr(base, "MAX_ROW_BYTES", limit)
        monkeypatch.setattr(base, "BATCH_BYTES", limit // 4)
    WRITERS[name](tmp_path / name, limit)
    assert sum(len(batch.lines) for batch in batches_in(tmp_path / name)) == 2
    for size in (limit + 1, limit * 3 // 2):
        WRITERS[name](tmp_path / name, size)
        with pytest.raises(InvalidDataError, match=rf"{name}, (line|row|record) [23]: the row is longer than the"):
            batches_in(tmp_path / name)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_the_limit_on_columns_is_exact(tmp_path, monkeypatch, name):
    monkeypatch.setattr(base, "MAX_COLUMNS", 50)
    monkeypatch.setattr(base, "BATCH_BYTES", 100)

    def read(count):
        names, path = [f"c{number}" for number in range(count)], tmp_path / name
        if name == "a.parquet":
            parquet.write_table(pa.table({name: [1] for name in names}), path)
        elif name == "a.csv":
            path.write_text(",".join(names) + "\n" + ",".join("1" * count))
        else:  # No batch has all of the keys.
            path.write_text("\n".join(json.dumps({name: 1}) for name in names))
        return {name for batch in batches_in(path) for name in batch.table.column_names}

    assert len(read(50)) == 50
    with pytest.raises(InvalidDataError, match="51 columns exceed the limit of 50"):
        read(51)


TEXTS = [None] * 300 + [str(number % 7) * 5000 for number in range(700)]
TABLES = {
    "dictionary": (pa.array(TEXTS), {}),
    "categorical": (pa.array(TEXTS).dictionary_encode(), {}),
    "delta": (pa.array(sorted(TEXTS[300:])), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    "runs": (pa.array([[0.0] * 600] * 1000), {}),
    "lists": (pa.array([text and [text] for text in TEXTS]), {}),
    "structs": (pa.array([{"a": 1, "b": text} for text in TEXTS]), {}),
    "maps": (pa.array([[("key", text)] for text in TEXTS], pa.map_(pa.string(), pa.string())), {}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_parquet_is_decoded_and_given_by_its_unpacked_size(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(base, "MAX_BATCH_BYTES", limit := 200_000)
    values, options = TABLES[kind]
    parquet.write_table(table := pa.table({"x": values}), tmp_path / "a.parquet", row_group_size=600, **options)
    batches = batches_in(tmp_path / "a.parquet")
    assert [row for batch in batches for row in batch.table.to_pylist()] == table.flatten().to_pylist()
    assert np.concatenate([batch.lines for batch in batches]).tolist() == list(range(1, len(table) + 1))
    assert max(len(json.dumps(batch.table.to_pylist())) for batch in batches) < 1.2 * limit
    # A batch that is only a slice of a larger one would keep all of that in memory.
    assert max(batch.table.get_total_buffer_size() for batch in batches) < 2 * limit


def test_one_long_text_does_not_change_the_batches_of_an_ordinary_parquet_file(tmp_path):
    texts = ["x" * 20_000, *(f"kind {number % 9}" for number in range(149_999))]
    parquet.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=50_000)
    assert [len(batch.lines) for batch in batches_in(tmp_path / "a.parquet")] == [65_536, 65_536, 18_928]


def test_shared_strings_parallel_text_and_sparse_keys_come_in_batches_of_limited_size(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MAX_BATCH_BYTES", 20_000)
    write_workbook(tmp_path / "a.xlsx", [["a", "b"], *[["x" * 1000, "y" * 1000]] * 100])
    assert [len(batch.lines) for batch in batches_in(tmp_path / "a.xlsx")] == [10] * 10
    for language in ("en", "fr"):
        (tmp_path / f"a.{language}").write_text(("x" * 1000 + "\n") * 100)
    (pair,) = sources.paired(sources.find([str(tmp_path / "a.en")], {}), ["en", "fr"], {})
    assert [len(batch.lines) for batch in batches_in(pair, parallel=["en", "fr"])] == [10] * 10
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({f"key{number}": 1}) for number in range(500)))
    batches = batches_in(tmp_path / "a.jsonl")
    assert sum(len(batch.lines) for batch in batches) == 500
    assert max(len(batch.lines) * batch.table.num_columns for batch in batches) <= 2500


@given(st.lists(st.integers(0, 30)), st.integers(1, 40))
def test_slices_cover_the_rows_and_are_as_full_as_the_limit_allows(row_sizes, limit):
    parts = list(arrays.slices_within(np.array(row_sizes, np.int64), limit))
    assert [size for part in parts for size in row_sizes[part]] == row_sizes
    assert all(sum(row_sizes[part]) <= limit or len(row_sizes[part]) == 1 for part in parts)
    assert all(sum(row_sizes[part.start : part.stop + 1]) > limit for part in parts[:-1])


def test_large_records_are_encoded_a_few_at_a_time(monkeypatch):
    columns = {"long name " * 100: Cells.of(pa.array(["a", "b" * 900] * 50))}
    (whole,) = encoding.Encoded(columns).records(np.arange(100))
    monkeypatch.setattr(encoding, "_CHUNK_BYTES", 10_000)
    chunks = list(encoding.Encoded(columns).records(np.arange(100)))
    assert max(map(len, chunks)) < 11_000
    assert np.concatenate(chunks).tobytes() == whole.tobytes()


def test_all_bad_rows_are_counted_but_only_so_many_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_LISTED_REJECTIONS", 3)
    (tmp_path / "data.csv").write_text("a,churned\n" + "".join(f"{n},{n % 2}\n" for n in range(90)) + "1,2,3\n" * 10)
    dataset = output_of("preprocess", spec := spec_in(tmp_path, data__max_bad_fraction=1))
    listed = dataset.rejects.read(Workspace.of(spec)).decode().splitlines()[1:]
    assert dataset.rows.rejected == 10
    assert len(listed) == 4
    assert listed[-1].endswith("95,this and the next 6 bad rows are not listed")


def test_the_pieces_of_an_image_folder_hold_each_path_once(tmp_path, monkeypatch):
    from prefect_tensorflow.preprocessing.beam import pipeline

    class PlannedError(Exception):
        pass

    def stop_at_the_job(name, work, elements, *settings):
        planned.extend(piece for (piece,) in elements)
        raise PlannedError

    planned, paths = [], [f"{label}/{number:04}.png" for label in "ab" for number in range(1300)]
    for path in paths:
        (tmp_path / "images" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / path).touch()
    monkeypatch.setattr(pipeline, "run_each", stop_at_the_job)
    with pytest.raises(PlannedError):
        output_of("preprocess", spec_in(tmp_path, data__train="images", target="label"))
    assert [len(piece.source.images) for piece in planned] == [1024, 1024, 552]
    batches = [batch for piece in planned for batch in batches_in(piece.source, piece.span)]
    assert [path for batch in batches for path in batch.table["image"].to_pylist()] == paths
    assert np.concatenate([batch.lines for batch in batches]).tolist() == list(range(1, 2601))
