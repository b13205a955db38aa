"""Finds the rows of delimited text. Arrow parses cells, but it cannot say where a row is or what is wrong with it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from prefect_tensorflow.preprocessing.readers.text import end_of_lines

_LINE_END = rb"(?:\r\n|\n|\r)"
_LINE = re.compile(rb"[^\r\n]*+" + _LINE_END)


class Row(NamedTuple):
    data: bytes
    """With its line end."""
    is_well_quoted: bool


class Grammar:
    """RFC 4180, which here also allows spaces around a quoted cell, and quotes inside one that is not quoted.

    A line on which no well-quoted row starts is a bad row by itself, so a stray quote never swallows good rows.
    """

    def __init__(self, delimiter: str, quote: str | None) -> None:
        self.delimiter = delimiter.encode()
        self.quote = quote.encode() if quote else None
        between, spaces = re.escape(self.delimiter), b"" if delimiter == " " else rb" *+"
        self._quote = mark = self.quote or b"\n"  # Without quoting, a mark with which no cell can start.
        opened = rb"%b(?:[^%b]++|%b%b)*+" % (mark, mark, mark, mark) if quote else rb"(?!)"
        bare = rb"(?!%b%b)[^%b\r\n]*+" % (spaces, mark, between) if quote else rb"[^%b\r\n]*+" % between
        cell = rb"(?:%b%b%b%b|%b)" % (spaces, opened, mark, spaces, bare)
        tight = rb"(?:%b%b|%b)" % (opened, mark, bare)
        self._cell = re.compile(rb"(%b)(?:%b|%b)" % (cell, between, _LINE_END))
        self._row = re.compile(rb"%b(?:%b%b)*+%b" % (cell, between, cell, _LINE_END))
        self._rows = re.compile(rb"(?:%b)*+" % self._row.pattern)
        self._tight_rows = re.compile(rb"(?:%b(?:%b%b)*+%b)*+" % (tight, between, tight, _LINE_END))
        self._open_row = re.compile(rb"(?:%b%b)*+%b%b\Z" % (cell, between, spaces, opened))

    def has_quotes(self, data: bytes) -> bool:
        return self.quote is not None and self.quote in data

    def is_strict(self, data: bytes) -> bool:
        """Whether Arrow reads these rows as this grammar does."""
        return not self.has_quotes(data) or self._tight_rows.fullmatch(data) is not None

    def end_of_rows(self, data: bytes) -> int:
        stop = end_of_lines(data)
        if not self.has_quotes(data):
            return stop
        position = 0
        while True:
            position = _end(self._rows, data, position, stop)
            if position == stop or self._open_row.match(data, position, stop):
                return position
            position = _end(_LINE, data, position, stop)

    def rows(self, data: bytes) -> Iterator[Row]:
        """`data` ends with a line end."""
        if not self.has_quotes(data):
            yield from (Row(line[0], True) for line in _LINE.finditer(data))
            return
        position = 0
        while position < len(data):
            row = self._row.match(data, position)
            end = row.end() if row else _end(_LINE, data, position, len(data))
            yield Row(data[position:end], row is not None)
            position = end

    def cells(self, row: bytes) -> list[bytes]:
        """The cells of a well-quoted row as they are written, but without spaces around quotes."""
        if not self.has_quotes(row):
            return row.rstrip(b"\r\n").split(self.delimiter)
        cells = self._cell.findall(row)
        return [cell.strip(b" ") if cell.lstrip(b" ").startswith(self._quote) else cell for cell in cells]

    def texts(self, row: bytes) -> list[str]:
        if not self.has_quotes(row):
            return list(map(str.strip, row.decode(errors="replace").split(self.delimiter.decode())))
        mark = self._quote
        unquoted = (c[1:-1].replace(mark * 2, mark) if c.startswith(mark) else c for c in self.cells(row))
        return [cell.decode(errors="replace").strip() for cell in unquoted]


def _end(pattern: re.Pattern[bytes], data: bytes, start: int, stop: int) -> int:
    match = pattern.match(data, start, stop)
    assert match, "every line before `stop` has its line end"
    return match.end()
