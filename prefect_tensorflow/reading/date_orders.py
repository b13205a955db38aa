"""Decides for each file whether the day or the month comes first in its dates."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.reading.parsers import date_texts
from prefect_tensorflow.reading.parsers.lists import any_in_list
from prefect_tensorflow.reading.parsers.parsed import Parsed
from prefect_tensorflow.reading.readers.base import Reader
from prefect_tensorflow.schema.arrays import is_list, list_lengths
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.reading import DateOrder
from prefect_tensorflow.storage.sources import Source

Departure = Literal["opposite", "assumed"]
"""Why a file is not known to have the schema's order: its dates prove the opposite one, or they prove neither."""
Proofs = dict[str, dict[DateOrder, int]]
"""For each column and order, the first line with a date that exists in that order only."""
RawBatch = tuple[np.ndarray, Mapping[str, Cells]]
"""The lines of some rows, and their columns."""

_IN_WORDS = {"day_first": "day first", "month_first": "month first"}

_last_proofs: dict[str, Proofs] = {}
"""Those of the file that this worker read through last, so that its further pieces need not do so again."""


class DateOrders:
    """The order of day and month in the columns of one file.

    A column's own dates decide, wherever in the file they stand. Next come the file's other dates, and last the schema.
    A file in which a column proves both orders is refused.
    """

    def __init__(self, source: Source, reader: Reader, whole_file: Callable[[], Iterator[RawBatch]]) -> None:
        self._source, self._reader, self._whole_file = source, reader, whole_file
        self._schema_orders: dict[str, DateOrder | None] = {}
        self._decided: dict[str, DateOrder | None] = {}
        self.departures: dict[str, Departure] = {}

    def expect(self, columns: Iterable[Column]) -> None:
        """Registers the timestamp columns, so that the dates of one can settle the order of another."""
        self._schema_orders |= {c.name: c.date_order for c in columns if c.type == "timestamp" and not c.date_format}

    def applied_to(self, column: Column, values: pa.Array) -> Column:
        """The column with the order in which this file has it. `values` are those of the batch at hand."""
        if column.date_format or self._reader.request.reading.date_order:
            return column
        if column.name not in self._decided:
            if not date_texts.depends_on_order(values):
                return column
            self.expect([column])
            self._decide(column, values)
        return column.replace(date_order=self._decided.get(column.name) or column.date_order)

    def check_bad_values(self, column: Column, values: pa.Array, parsed: Parsed) -> None:
        """Refuses the file if values are bad only by the column's order. If the spec gives that, it adds a note."""
        if not column.date_order or column.date_format or not parsed.bad.any():
            return
        if not date_texts.order_proofs(values.filter(parsed.bad)).keys() - {column.date_order}:
            return
        if self._reader.request.reading.date_order:
            order = _IN_WORDS[column.date_order]
            self._note(f"data.date_order puts the {order}, so dates in {quoted(column.name)} with the other are bad.")
        else:
            self._own_order(column.name, self._proofs())

    def _decide(self, column: Column, values: pa.Array) -> None:
        """Settles the column's order for the whole file, unless this batch reads the same in both orders."""
        name, expected = column.name, column.date_order
        if expected and date_texts.detect_order(values) == expected:
            self._decided[name] = expected
            return
        if not date_texts.order_matters(values):
            return
        proofs = self._proofs()
        alike = (lines for other, lines in proofs.items() if self._schema_orders[other] == expected)
        of_others = {order for lines in alike for order in lines}
        order = self._decided[name] = self._own_order(name, proofs) or (
            of_others.pop() if len(of_others) == 1 else None
        )
        if expected and not order:
            self.departures[name] = "assumed"
        elif expected and order and order != expected:
            self.departures[name] = "opposite"
            self._note(f"its dates prove that column {quoted(name)} has the {_IN_WORDS[order]}, unlike other files.")

    def _own_order(self, name: str, proofs: Proofs) -> DateOrder | None:
        """The order that a column's dates prove, if any. Refuses the file if they prove both."""
        lines = proofs[name]
        if len(lines) > 1:
            day, month = (f"{self._reader.unit} {lines[order]}" for order in ("day_first", "month_first"))
            raise self._reader.request.refuse(
                f"column {quoted(name)} has the day first in {day} and the month first in {month}, so a date such as "
                "01/02/2024 could be either. Write the dates as 2024-01-31. If one order is right and the other dates "
                "are errors, set data.date_order."
            )
        return next(iter(lines), None)

    def _proofs(self) -> Proofs:
        """The proofs in the whole file, for which it is read once more."""
        key = repr((self._source, self._reader.request, sorted(self._schema_orders)))
        if self._source.stamp and key in _last_proofs:
            return _last_proofs[key]
        proofs: Proofs = {name: {} for name in self._schema_orders}
        for lines, raw in self._whole_file():
            for name in proofs.keys() & raw.keys():
                values, codes = raw[name].values, raw[name].codes
                for order, proves in date_texts.order_proofs(values).items():
                    rows = (any_in_list(proves, list_lengths(values)) if is_list(values.type) else proves)[codes]
                    if rows.any():
                        proofs[name].setdefault(order, int(lines[rows.argmax()]))
        _last_proofs.clear()
        _last_proofs[key] = proofs
        return proofs

    def _note(self, note: str) -> None:
        if note not in self._reader.notes:
            self._reader.notes.append(note)
