"""The parsed inputs behind some answers. They are only referred to until the log or a sample needs them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.schema.arrays import Indices, is_text, null_if_empty
from prefect_tensorflow.schema.cells import Cells

_NO_ROW = -1


@dataclass(frozen=True)
class ParsedRows:
    """Parsed columns by their stored names, and the row of them that each answer is about."""

    columns: Mapping[str, Any]
    """All are `Cells`, or all are NumPy arrays, in which NaN and the empty string are missing."""
    places: Indices
    """[answers], with -1 for a line that the reader could not make a row of."""

    @classmethod
    def of(cls, rows: ConvertedRows, names: Sequence[str]) -> Self:
        """Returns these columns of a batch, in the order in which `Predictor.score` answers it."""
        columns = {name: rows.cells[name] for name in names}
        if not rows.rejections:
            return cls(columns, np.argsort(rows.lines, kind="stable"))
        good, bad = np.flatnonzero(~rows.rejected), np.flatnonzero(rows.rejected)
        index_of_line = dict(zip(rows.lines[bad].tolist(), bad.tolist(), strict=True))
        bad_lines = [line for line, _ in rows.rejections]
        places = np.append(good, [index_of_line.get(line, _NO_ROW) for line in bad_lines])
        return cls(columns, places[np.argsort(np.append(rows.lines[good], bad_lines), kind="stable")])

    def __len__(self) -> int:
        return len(self.places)

    def take(self, answers: Indices | slice) -> Self:
        return type(self)(self.columns, self.places[answers])


def between(parts: Sequence[ParsedRows], start: int, stop: int) -> list[ParsedRows]:
    """Returns the rows from `start` to `stop` of consecutive parts."""
    found = []
    for part in parts:
        if start < len(part) and stop > 0:
            found.append(part.take(slice(max(start, 0), stop)))
        start, stop = start - len(part), stop - len(part)
    return found


def gathered(parts: Sequence[ParsedRows], types: Mapping[str, pa.DataType]) -> dict[str, pa.Array]:
    """Returns the parts' columns end to end, in these types.

    A part is often one row, for which a call to Arrow would cost more than all else. So the calls are for all parts.
    """
    has_row = np.concatenate([part.places for part in parts]) != _NO_ROW
    if not has_row.all():
        parts = [part.take(np.flatnonzero(part.places != _NO_ROW)) for part in parts]
    columns = {name: _column(parts, name, kind) for name, kind in types.items()}
    if has_row.all():
        return columns
    places = pa.array(np.cumsum(has_row) - 1, mask=~has_row)
    return {name: values.take(places) for name, values in columns.items()}


def _column(parts: Sequence[ParsedRows], name: str, kind: pa.DataType) -> pa.Array:
    chunks = []
    for are_cells, group in itertools.groupby(parts, lambda part: isinstance(part.columns[name], Cells)):
        pairs = [(part.columns[name], part.places) for part in group]
        if not are_cells:
            chunk = pa.array(np.concatenate([values[places] for values, places in pairs]), kind, from_pandas=True)
            chunks.append(null_if_empty(chunk) if is_text(kind) else chunk)
            continue
        values = [cells.values if cells.values.type == kind else cells.values.cast(kind) for cells, _ in pairs]
        offsets = itertools.accumulate(map(len, values), initial=0)
        codes = [cells.codes[places] + offset for (cells, places), offset in zip(pairs, offsets, strict=False)]
        chunks.append(pa.concat_arrays(values).take(np.concatenate(codes)))
    return pa.concat_arrays(chunks)
