"""Finds the files of related tables, and words errors so that they name the table."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from prefect_tensorflow.errors import InvalidDataError, PrefectTensorFlowError, quoted
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.spec.related import Related
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.locations import Location, StorageOptions
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.sources import Source

_TABLE_KEY = re.compile(rf"(?<![\w/.])data\.(?=({'|'.join(['query', 'fields', *Reading.model_fields])})\b)")
"""The start of a key of `data` that a related table has too."""


class TableFiles(Record):
    """The files of one related table, or of its query's snapshot, and how they are parsed."""

    sources: list[Source]
    reading: Reading = Reading()
    reader_source: str | None = None
    """The fingerprint of a custom reader's code."""


def place_of(name: str) -> str:
    """A related table as messages name it."""
    return f"data.related {quoted(name)}"


def is_about_table(message: str) -> bool:
    """Whether a message starts with the `place_of` a table."""
    return message.startswith("data.related ")


def in_terms_of_table(message: str) -> str:
    """A message about the rows' files, with a table's own keys in place of those under `data`."""
    return _TABLE_KEY.sub("", message)


@contextlib.contextmanager
def about_table(name: str) -> Iterator[None]:
    """A context whose errors name this table, and its own keys in place of those under `data`."""
    try:
        yield
    except PrefectTensorFlowError as error:
        if is_about_table(str(error)):
            raise
        raise type(error)(f"{place_of(name)}: {in_terms_of_table(str(error))}") from None


def as_data(related: Related, data: Data) -> Data:
    """The settings of `data` with which a related table would be read as if it held the rows."""
    own = {"train": related.files, "query": related.query, "fields": related.fields, **dict(related.reading)}
    return Data.model_construct(
        exclude=data.exclude if related.files else [], max_bad_fraction=data.max_bad_fraction, **own
    )


def find_table_files(
    related: Related, data: Data, options: StorageOptions, outside: Location | None = None
) -> TableFiles:
    """The files that a table's `files` names, without those of `data.exclude`. They have no digests yet."""
    exclude = sources.exclusions(data.exclude, data.input_patterns, options)
    with about_table(related.name):
        found = sources.find(related.files or (), options, exclude, outside)
        if not found:
            raise InvalidDataError("data.exclude leaves none of its files.")
    return TableFiles(sources=found, reading=related.reading)


@contextlib.contextmanager
def current_files(
    related: Related, data: Data, options: StorageOptions, secrets: Mapping[str, str]
) -> Iterator[TableFiles]:
    """Yields a table's files, or its query's result as a temporary file. It stores nothing under the root.

    `secrets` holds the values of the `Secret` blocks that queries name.
    """
    if not (query := related.query):
        yield find_table_files(related, data, options)
        return
    from prefect_tensorflow.reading.query import snapshot  # SQLAlchemy is slow to import.

    with contextlib.ExitStack() as stack:
        with about_table(related.name):
            login = Login.of(query, secrets.get(query.block or ""))
            source = stack.enter_context(snapshot.temporary(query.sql, login, related.decimal))
        yield TableFiles(sources=[source], reading=related.reading)
