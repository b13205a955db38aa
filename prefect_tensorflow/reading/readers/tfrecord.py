"""TFRecord files of `Example` or `SequenceExample` records, read without TensorFlow."""

import functools
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.reading.readers import base
from prefect_tensorflow.reading.readers.base import Batch, Reader, Rejection, Span
from prefect_tensorflow.reading.readers.objects import ObjectRow, batches_of_rows
from prefect_tensorflow.schema.columns import Column, exact_key
from prefect_tensorflow.storage.framing import HEADER_BYTES, checksum

_EXACT_SUFFIX = exact_key("")
# The messages of TensorFlow's example.proto as (name, type, repeated), numbered from 1. On the wire, a map is a
# repeated pair, and an Example is a SequenceExample with a context only.
_MESSAGES = {
    "BytesList": [("value", "bytes", True)],
    "FloatList": [("value", "float", True)],
    "Int64List": [("value", "int64", True)],
    "Feature": [("bytes", "BytesList", False), ("floats", "FloatList", False), ("integers", "Int64List", False)],
    "NamedFeature": [("name", "string", False), ("feature", "Feature", False)],
    "Features": [("pairs", "NamedFeature", True)],
    "Steps": [("features", "Feature", True)],
    "NamedSteps": [("name", "string", False), ("steps", "Steps", False)],
    "FeatureLists": [("pairs", "NamedSteps", True)],
    "Record": [("context", "Features", False), ("lists", "FeatureLists", False)],
    # An Example again, with its pairs left as bytes.
    "EncodedFeatures": [("pairs", "bytes", True)],
    "EncodedRecord": [("context", "EncodedFeatures", False)],
}


class TfRecordReader(Reader):
    """Reads each record as a row. Its spans count bytes, and a compressed file is one span."""

    format = "tfrecord"
    revision = 1
    suffixes = (".tfrecord", ".tfrecords", ".tfrec")
    unit = "record"
    wraps_values = True

    def spans(self, size: int) -> list[Span]:
        spans, position = [Span()], 0
        if self.request.is_compressed:
            return spans
        for number, record in enumerate(self._records(Span()), 1):
            if position - spans[-1].start >= size:
                spans[-1:] = [spans[-1].replace(stop=position), Span(start=position, first_line=number)]
            position += HEADER_BYTES + len(record) + 4
        return spans

    def batches(self, span: Span) -> Iterator[Batch]:
        return batches_of_rows(itertools.starmap(_row, enumerate(self._records(span), span.first_line)), self.request)

    def _records(self, span: Span) -> Iterator[bytes]:
        """The records of a span. One that is too long is refused before it is read."""
        numbers = itertools.count(span.first_line)

        def check_length(length: int) -> None:
            number = next(numbers)
            if length > base.MAX_ROW_BYTES:
                raise self.request.refuse_long_row(number, self.unit)

        self.file.seek(span.start)
        return records_in(self.file, span.stop, check_length)


def records_in(
    file: IO[bytes], stop: int | None = None, check_length: Callable[[int], None] | None = None
) -> Iterator[bytes]:
    """The records from the file's position up to the offset `stop`. Raises `ValueError` at a damaged one."""
    while (stop is None or file.tell() < stop) and (header := file.read(HEADER_BYTES)):
        length = int.from_bytes(header[:8], "little")
        if check_length and looks_like_tfrecord(header):
            check_length(length)
        if not looks_like_tfrecord(header) or checksum(record := file.read(length)) != file.read(4):
            raise ValueError(f"the record that ends near byte {file.tell():,} does not match its checksum")
        yield record


def looks_like_tfrecord(head: bytes) -> bool:
    """Whether the bytes start with a record's length and the right checksum for it."""
    return checksum(head[:8]) == head[8:HEADER_BYTES]


def decode(data: bytes) -> dict[str, list[Any]]:
    """The values of each feature. The steps of a feature list are joined."""
    from google.protobuf.message import DecodeError

    try:
        record = _message_class("Record").FromString(data)
    except DecodeError:
        raise ValueError("it is neither an Example nor a SequenceExample") from None
    cells = {pair.name: _values(pair.feature) for pair in record.context.pairs}
    # In the package's own records, a number's 64 bits stand under a second key.
    for name in [name for name in cells if name.endswith(_EXACT_SUFFIX) and name.removesuffix(_EXACT_SUFFIX) in cells]:
        cells[name.removesuffix(_EXACT_SUFFIX)] = list(struct.unpack("<d", cells.pop(name)[0]))
    for pair in record.lists.pairs:
        steps = [_values(feature) for feature in pair.steps.features]
        if len(set(map(len, steps))) > 1:
            raise ValueError(f"the steps of {quoted(pair.name)} differ in length, so they make no flat list")
        cells[f"{pair.name}.steps" if pair.name in cells else pair.name] = [value for step in steps for value in step]
    return cells


def decode_stored(records: Iterable[bytes], columns: Iterable[Column]) -> list[dict[str, list[Any]]]:
    """What `decode` gives for each of the package's own records. Equal cells are decoded once, and share their list."""
    named_feature, encoded_record = _message_class("NamedFeature"), _message_class("EncodedRecord")
    numbers = {exact_key(column.name): column.name for column in columns if column.type == "number"}

    @functools.cache
    def cell(encoded: bytes) -> tuple[str, list[Any]]:
        pair = named_feature.FromString(encoded)
        name, values = pair.name, _values(pair.feature)
        if name in numbers:  # It follows the rounded number, and so replaces that.
            return numbers[name], list(struct.unpack("<d", values[0]))
        return name, values

    return [dict(map(cell, encoded_record.FromString(record).context.pairs[:])) for record in records]


def _row(number: int, data: bytes) -> ObjectRow | Rejection:
    try:
        return ObjectRow(number, decode(data), len(data) * 4)
    except ValueError as error:
        return Rejection(number, str(error))


def _values(feature: Any) -> list[Any]:
    return feature.bytes.value[:] or feature.floats.value[:] or feature.integers.value[:]


@functools.cache
def _message_class(wanted: str) -> Any:
    """The protobuf class of one of `_MESSAGES`."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind, repeated) in enumerate(fields, 1):
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            message.field.add(name=field_name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(wanted))
