"""Reads the body of a request, and refuses one that is past a limit before any row is scored."""

import functools
import itertools
import json
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from fastapi import HTTPException, Request

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.reading.parsers.images import pixels_in_base64
from prefect_tensorflow.reading.readers.base import MAX_COLUMNS, MAX_NESTING
from prefect_tensorflow.schema.arrays import utf8_size
from prefect_tensorflow.serving.http.transfers import Transfer, Transfers
from prefect_tensorflow.serving.predictor import Predictor
from prefect_tensorflow.serving.series_predictor import SeriesPredictor

MAX_BYTES = 16 << 20
MAX_VALUE_BYTES = 1 << 20
"""The largest text, list or object that a column may hold. An image is bounded by the body, and by its pixels."""
MAX_ITEMS = 2_000_000
"""The most items in all the lists and objects that the model takes. Each becomes an object of Python."""
MAX_PIXELS = 64_000_000
"""Of all the images of a request. Checking and decoding a pixel takes seven bytes, or about ten with transparency."""
MAX_ROWS = 10_000
MAX_ANSWER_VALUES = 10_000_000
"""The most rows times fields in one answer. A model with very many classes takes fewer rows."""

_FORM = 'Send {"rows": [{"column": value, ...}, ...]}.'
# The depths of the parts of {"rows": [{"column": [...]}]}.
_BODY, _ROWS, _ROW, _CELL = 1, 2, 3, 4
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


class Outline:
    """How deeply each byte of a JSON text in UTF-8 is nested. It does not check that the text is valid.

    In `{"a": [1, 2]}`, the key has depth 1, and the comma has depth 2. Parsing 16 MB of `[]` makes five million
    objects, and holds the interpreter's lock for seconds. The outline takes a few passes of NumPy, so a body can be
    measured, and its unused parts dropped, before `json` sees it.
    """

    def __init__(self, text: bytes | bytearray) -> None:
        # Once the escapes are blanked out, every quote starts or ends a string.
        self._text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        codes = np.frombuffer(self._text, np.uint8)
        self._codes = np.where(np.logical_xor.accumulate(codes == ord('"')), 0, codes)
        # The sum moves in steps of one, so it shows a depth of 127 before it overflows.
        self._depths = np.cumsum(_DEPTH_CHANGE[self._codes], dtype=np.int8)

    @property
    def depth(self) -> int:
        """The greatest depth, up to 127."""
        return int(self._depths.max(initial=0))

    def commas(self, depth: int) -> np.ndarray:
        """The positions of the commas at this depth."""
        return np.flatnonzero((self._codes == ord(",")) & (self._depths == depth))

    def items_in(self, part: slice) -> int:
        """How many items a list or an object has at all its levels. An empty one counts as having one."""
        codes = self._codes[part].tobytes()
        return sum(map(codes.count, b",[{"))

    def members(self, depth: int) -> Iterator[tuple[slice | None, slice]]:
        """For each list or object at this depth: the position of its key, or None, and its own position."""
        is_inside = np.concatenate([[False], self._depths >= depth, [False]])
        edges, previous = np.flatnonzero(is_inside[1:] != is_inside[:-1]), 0
        for start, last in zip(map(int, edges[::2]), map(int, edges[1::2]), strict=True):
            key_last = self._text.rfind(b'"', previous, start)
            key_start = self._text.rfind(b'"', previous, max(key_last, 0))
            yield slice(key_start, key_last + 1) if key_start >= 0 else None, slice(start, last + 1)
            previous = last


class Body(NamedTuple):
    """The rows of a request, with only the columns that the model takes."""

    rows: list[Any]
    pixels: int
    """Of all its images."""
    image_bytes: int
    """How much of the body is images."""


async def receive(request: Request, transfers: Transfers, transfer: Transfer) -> bytearray:
    """The bytes of a request's body. Raises `HTTPException` if it is too large, too slow or cut off."""
    problem = f"The body is larger than the limit of {MAX_BYTES >> 20} MB. Send fewer rows."
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise HTTPException(413, problem)
    content = bytearray()
    try:
        while True:
            message = await transfer.wait_for(request.receive())
            if message["type"] == "http.disconnect":
                raise HTTPException(400, "The connection was closed before the body's end.")
            content += message.get("body", b"")
            if len(content) > MAX_BYTES:
                raise HTTPException(413, problem)
            transfers.hold(transfer, len(content))
            if not message.get("more_body"):
                return content
    except HTTPException:
        content.clear()  # The traceback would keep it until the next garbage collection.
        raise


class BodyParser:
    """Turns bodies into rows for one model."""

    def __init__(self, predictor: Predictor | SeriesPredictor, max_rows: int = MAX_ROWS) -> None:
        columns = predictor.sent_columns
        self.max_rows = min(max_rows, MAX_ANSWER_VALUES // len(predictor.schema))
        self._used = {key for column in columns for name in (column.name, *column.size_columns) for key in _keys(name)}
        self._time = as_of.column if (as_of := predictor.settings.at(None).as_of) else None
        self._images = {key for name in predictor.card.image_columns for key in _keys(name)}

    def __call__(self, content: bytearray) -> Body:
        """Raises `HTTPException` with what is wrong. The unused lists and objects in `content` are blanked out."""
        try:
            outline = Outline(content)
            self._check_counts(outline)
            self._blank_unused(outline, content)
            del outline
            parsed = json.loads(content.decode("utf-8-sig"), object_pairs_hook=_without_repeated_keys)
        except ValueError as error:
            raise HTTPException(400, f"The body is not JSON ({error}). {_FORM}") from None
        if not isinstance(parsed, dict) or not isinstance(rows := parsed.get("rows"), list):
            raise _wrong_form()
        return self._used_part(rows)

    def _check_counts(self, outline: Outline) -> None:
        if outline.depth > _ROWS + MAX_NESTING:
            raise HTTPException(400, f"A row is nested deeper than the limit of {MAX_NESTING} levels. Flatten it.")
        if len(outline.commas(_BODY)):
            raise _wrong_form()
        between_rows = outline.commas(_ROWS)
        if (rows := len(between_rows) + 1) > self.max_rows:
            advice = "Send them in several requests."
            raise HTTPException(413, f"{rows:,} rows exceed the limit of {self.max_rows:,}. {advice}")
        between_cells = outline.commas(_ROW)
        commas_by_row = np.diff(np.searchsorted(between_cells, between_rows), prepend=0, append=len(between_cells))
        if commas_by_row.max() >= MAX_COLUMNS:
            raise HTTPException(413, f"A row has more than the limit of {MAX_COLUMNS:,} columns. Leave some out.")

    def _blank_unused(self, outline: Outline, content: bytearray) -> None:
        """Puts a 0 in place of each list or object that the model does not take. Spaces keep all else in its place."""
        items = 0
        for key, value in outline.members(_CELL):
            name = json.loads(content[key].decode()) if key else ""
            size = value.stop - value.start
            if _folded(name) not in self._used:
                content[value] = b"0".ljust(size)
                continue
            if size > MAX_VALUE_BYTES:
                raise _too_large(name)
            items += outline.items_in(value)
            if items > MAX_ITEMS:
                raise HTTPException(413, f"The lists have more than the limit of {MAX_ITEMS:,} items. Send fewer rows.")

    def _used_part(self, rows: list[Any]) -> Body:
        fold = functools.lru_cache(MAX_COLUMNS)(_folded)
        images: list[str] = []
        time = self._time
        for index, row in enumerate(rows):
            if not isinstance(row, dict):
                rows[index] = str(row)[:100]  # It is only quoted in that row's error.
                continue
            rows[index] = used = {name: value for name, value in row.items() if fold(name) in self._used}
            if time and time not in row:  # One other key stays, for the note on a time that may be misnamed.
                used.update((name, None) for name in itertools.islice((key for key in row if key not in used), 1))
                time = None
            for name, value in used.items():
                if fold(name) in self._images:
                    images += _texts_in(value)
                elif isinstance(value, str) and utf8_size(value) > MAX_VALUE_BYTES:
                    raise _too_large(name)
        # An object that holds an image may hold other texts too.
        pixels = {text: pixels_in_base64(text) for text in set(images)}
        if (total := sum(pixels[text] for text in images)) > MAX_PIXELS:
            advice = "Send fewer or smaller ones."
            raise HTTPException(413, f"The images have more than the limit of {MAX_PIXELS:,} pixels. {advice}")
        return Body(rows, total, sum(len(text) for text in images if pixels[text]))


def _keys(column: str) -> list[str]:
    """The folded keys of a row under which a column can come: `address.city` also comes within `address`."""
    parts = column.split(".")
    return [_folded(".".join(parts[:count])) for count in range(1, len(parts) + 1)]


def _folded(name: str) -> str:
    """The name without what the readers overlook in matching columns: its letter case and its spaces."""
    return "".join(unicodedata.normalize("NFC", name).casefold().split())


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("an object has one key twice")
    return record


def _wrong_form() -> HTTPException:
    return HTTPException(400, f"The body must hold a list of rows, and nothing else. {_FORM}")


def _too_large(column: str) -> HTTPException:
    problem = f"A value in column {quoted(column)} is larger than the limit of {MAX_VALUE_BYTES >> 20} MB."
    return HTTPException(413, f"{problem} Shorten it, or score it from a file.")
