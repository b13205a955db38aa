"""The record encoder against TensorFlow's own parser."""

import numpy as np
import pyarrow as pa
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from prefect_tensorflow.features import records
from prefect_tensorflow.preprocessing.tfrecord.encoding import Encoded
from prefect_tensorflow.reading.readers.tfrecord import decode, decode_stored
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column

TEXT = st.text(min_size=1, max_size=5) | st.integers(120, 20_000).map("x".__mul__)
NUMBER = st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**53), 2**53).map(float)
ROW = st.tuples(
    NUMBER,
    st.none() | TEXT,
    st.none() | st.lists(st.floats(width=32, allow_nan=False), min_size=3, max_size=3),
    st.none() | st.lists(TEXT, min_size=1, max_size=3),
)


@given(st.lists(ROW, min_size=1, max_size=12), st.text(min_size=1, max_size=200))
def test_tensorflow_reads_exactly_what_was_encoded(tmp_path_factory, rows, name):
    columns = [
        Column(name=f"{name} 0", type="number"),
        Column(name=f"{name} 1", type="category"),
        Column(name=f"{name} 2", type="vector", repeated=True, length=3),
        Column(name=f"{name} 3", type="set", repeated=True),
    ]
    kinds = (pa.float64(), pa.string(), pa.list_(pa.float32()), pa.list_(pa.string()))
    numbers, texts, vectors, sets = by_column = list(zip(*rows, strict=True))
    cells = {
        c.name: Cells.of(pa.array(values, kind)) for c, values, kind in zip(columns, by_column, kinds, strict=True)
    }
    path = tmp_path_factory.mktemp("records") / "shard"
    path.write_bytes(b"".join(chunk.tobytes() for chunk in Encoded(cells).records(np.arange(len(by_column[0])))))

    (serialized,) = tf.data.TFRecordDataset(str(path)).batch(100)
    parsed = [values.numpy() for values in records.parse(serialized, columns).values()]
    np.testing.assert_array_equal(parsed[0], np.array(numbers, float))
    assert [text.decode() or None for text in parsed[1]] == list(texts)
    np.testing.assert_allclose(parsed[2], [vector or [np.nan] * 3 for vector in vectors], rtol=0, atol=1e-37)
    assert [[member.decode() for member in row if member] or None for row in parsed[3]] == list(sets)
    assert decode_stored(serialized.numpy(), columns) == [decode(record) for record in serialized.numpy()]
    for record, row in zip(serialized.numpy(), rows, strict=True):
        features = tf.train.Example.FromString(record).features.feature
        assert [column.name in features for column in columns] == [value is not None for value in row]


@given(st.lists(st.tuples(NUMBER, NUMBER, NUMBER), min_size=1, max_size=8))
def test_neighbouring_numbers_give_the_same_records_whether_or_not_they_repeat(rows):
    def records_of(codes):
        columns = zip(("a", "long name", "c"), zip(*rows, strict=True), strict=True)
        cells = {name: Cells(pa.array(values, pa.float64()), codes) for name, values in columns}
        return b"".join(chunk.tobytes() for chunk in Encoded(cells).records(np.arange(len(rows))))

    assert records_of(np.arange(len(rows))) == records_of(np.tile(np.arange(len(rows)), 3))
