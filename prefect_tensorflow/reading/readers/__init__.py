"""Opens a source with the reader for its format. `base.Reader` shows how to add a format."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import IO

from prefect_tensorflow.errors import InvalidDataError, PrefectTensorFlowError
from prefect_tensorflow.reading.readers import compression
from prefect_tensorflow.reading.readers.base import EmptyReader, NoRowsError, Purpose, Reader, Request
from prefect_tensorflow.reading.readers.delimited import HEAD_BYTES, DelimitedReader, looks_like_table
from prefect_tensorflow.reading.readers.image_folder import ImageFolderReader
from prefect_tensorflow.reading.readers.json_records import JsonLinesReader, JsonReader
from prefect_tensorflow.reading.readers.memory import PluginReader
from prefect_tensorflow.reading.readers.parquet import ParquetReader
from prefect_tensorflow.reading.readers.text import LinesReader, ParallelReader
from prefect_tensorflow.reading.readers.tfrecord import TfRecordReader, looks_like_tfrecord
from prefect_tensorflow.reading.readers.workbook import WorkbookReader
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.locations import StorageOptions
from prefect_tensorflow.storage.sources import Source, open_source

_READERS: tuple[type[Reader], ...] = (
    DelimitedReader,
    ParquetReader,
    JsonLinesReader,
    JsonReader,
    WorkbookReader,
    LinesReader,
    TfRecordReader,
)
ALL_READERS: tuple[type[Reader], ...] = (*_READERS, ImageFolderReader, PluginReader)
_BLANK = re.compile(rb"(\xef\xbb\xbf)?\s*|(\xff\xfe|\xfe\xff)[\s\0]*")
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"


def reader_revisions() -> dict[str, int]:
    """Returns the revision of every reader. All count in a fingerprint, as only a file's content tells its format."""
    return {f"reader {reader.format}": reader.revision for reader in ALL_READERS}


@contextlib.contextmanager
def open_reader(
    source: Source,
    options: StorageOptions,
    reading: Reading,
    wanted: Iterable[str] = (),
    purpose: Purpose = "training",
) -> Iterator[Reader]:
    """Yields a reader of the source's decompressed content. `Request` explains the last two arguments."""
    if source.images:
        request = Request(source.name, "", False, reading, frozenset(wanted))
        yield ImageFolderReader(source.images, source.first_image, request)
        return
    if source.partner:
        as_lines = reading.model_copy(update={"format": "lines"})
        with (
            open_reader(source.replace(partner=None), options, as_lines) as first,
            open_reader(source.partner, options, as_lines) as second,
        ):
            yield ParallelReader(first, second)  # type: ignore[arg-type]
        return
    if source.is_snapshot:
        reading = reading.model_copy(update={"format": None, "reader": None, "encoding": "utf-8"})
    with open_source(source, options) as file:
        with explaining_errors(source):
            content, suffix = compression.unpack(file, source.name)
            request = Request(source.name, suffix, content is not file, reading, frozenset(wanted), purpose)
            try:
                reader = _reader_class(content, request)(content, request)
            except NoRowsError:
                if not source.is_part:
                    raise
                reader = EmptyReader(content, request)
        yield reader


@contextlib.contextmanager
def explaining_errors(source: Source) -> Iterator[None]:
    """Turns whatever a format's library raises into an `InvalidDataError` that names the file.

    Faults of storage already are errors of the package, so any other error is the file's.
    """
    try:
        yield
    except (PrefectTensorFlowError, MemoryError):
        raise
    except Exception as error:
        raise InvalidDataError(
            f"{source.name}: the file is cut off or corrupt ({str(error)[:200].strip() or type(error).__name__}). "
            "Replace it, or list it under data.exclude."
        ) from None


def _reader_class(content: IO[bytes], request: Request) -> type[Reader]:
    """Chooses the reader: by the spec, else by magic bytes, else by the suffix, else by what the content looks like."""
    if request.reading.reader:
        return PluginReader
    head = content.read(HEAD_BYTES)
    content.seek(0)
    if len(head) < HEAD_BYTES and _BLANK.fullmatch(head):
        raise NoRowsError(f"{request.name}: the file is empty. Replace it, or list it under data.exclude.")
    if head.startswith(_XLS_MAGIC):
        raise request.refuse("this is an .xls workbook, or one with a password. Save it as a plain .xlsx or as CSV.")
    if request.reading.format:
        return next(reader for reader in _READERS if reader.format == request.reading.format)
    by_content = (reader for reader in _READERS if head.startswith(reader.magic))
    by_name = (reader for reader in _READERS if request.suffix in reader.suffixes)
    if reader := next(by_content, None) or next(by_name, None):
        return reader
    if request.reading.parallel:
        return LinesReader
    if looks_like_tfrecord(head):
        return TfRecordReader
    if head.lstrip().startswith((b'{"', b"[{", b"[\n", b"[\r")):
        return JsonReader
    return DelimitedReader if looks_like_table(head, request) else LinesReader
