"""Divides the test rows into slices by the values of a column.

The names of slices go into reports and messages, so they tell no id and no value that only a few rows have.
"""

import itertools
import math
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.features.privacy import may_show, pooled
from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Numbers, hash_of

SHOWN_SLICES = 20
MOST_GATED_SLICES = 500
MISSING = ""
"""The name of the slice whose rows have no value."""
_RANGES = 5
_NAME_OF_RANGE = re.compile(r"(?:(\S+) to )?under (\S+)|(\S+) and over")

Slices = dict[str, Indices]


def slices_of(
    column: Column, values: pa.Array, is_gated: bool, is_id: bool = False, earlier: Collection[str] = ()
) -> Slices:
    """The row numbers of each slice, in the natural order of the values. Every row is in one slice.

    Timestamps go by month, and many numbers by range. Unless a gate needs each value on its own, only the
    `SHOWN_SLICES` commonest get a slice, and the others share the last one.

    `earlier` has the names of the slices that these are to be compared with. Their ranges and values are kept.
    """
    if column.type == "number":
        numbers = values.to_numpy()
        if not is_id and (edges := _edges_in(earlier) if earlier else _edges_for(numbers)):
            return _by_range(numbers, edges)
        distinct, places = np.unique(numbers, return_inverse=True)
        values = pa.array([MISSING if math.isnan(number) else _spelled(number) for number in distinct]).take(places)
    elif column.type == "timestamp":
        values = pc.utf8_slice_codeunits(values, 0, 7)
    encoded = pc.dictionary_encode(values)
    names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    if is_gated and len(names) > MOST_GATED_SLICES:
        raise InvalidSpecError(
            f"evaluate.gates: {quoted(column.name)} has over {MOST_GATED_SLICES} values to slice by."
        )

    sizes = np.bincount(codes).tolist()
    own = list(range(len(names)))  # The values that get a slice of their own.
    if not is_gated:
        own = [code for code in own if names[code] == MISSING or may_show(names[code], sizes[code])]
        own = sorted(own, key=lambda code: (names[code] not in earlier, -sizes[code], names[code]))[:SHOWN_SLICES]
    slices: Slices = {}
    for code in own:
        is_named = names[code] == MISSING or (not is_id and may_show(names[code], sizes[code]))
        name = names[code] if is_named else unnamed(names[code])
        slices[name] = np.flatnonzero(codes == code)
    slices = dict(sorted(slices.items(), key=lambda item: _natural_order(item[0])))
    if others := len(names) - len(own):
        slices[f"({others:,} other value{'s' if others > 1 else ''})"] = np.flatnonzero(~np.isin(codes, own))
    return slices


def unnamed(value: str) -> str:
    """The name of the slice of an id, or of another value that may not be shown."""
    return f"(unnamed value {hash_of(value)[:8]})"


def _edges_for(numbers: Floats) -> list[float]:
    """Round numbers that divide these into ranges with about equally many. Empty if each can have its own slice."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(distinct) <= SHOWN_SLICES or (summary := Numbers.of(distinct, counts)) is None:
        return []
    summary = pooled(summary)
    # If many rows have the least value, such as zero, the first range holds them alone.
    quantiles = np.unique(summary.quantiles(np.arange(1, _RANGES) / _RANGES).clip(min=summary.points[1]))
    narrowest = np.diff([summary.points[0], *quantiles]).min()
    digits = -math.floor(math.log10(narrowest / 4))
    rounded = np.round(np.ceil(quantiles) if summary.whole else quantiles, digits)
    return sorted({float(_spelled(edge)) for edge in rounded})


def _edges_in(names: Collection[str]) -> list[float]:
    """The edges of the ranges among these names of slices."""
    ranges = filter(None, map(_NAME_OF_RANGE.fullmatch, names))
    return sorted({float(edge) for match in ranges for edge in match.groups() if edge and _is_number(edge)})


def _by_range(numbers: Floats, edges: list[float]) -> Slices:
    spelled = [_spelled(edge) for edge in edges]
    between = [f"{low} to under {high}" for low, high in itertools.pairwise(spelled)]
    names = [f"under {spelled[0]}", *between, f"{spelled[-1]} and over", MISSING]
    places = np.where(np.isnan(numbers), len(names) - 1, np.searchsorted(edges, numbers, "right"))
    return {names[place]: np.flatnonzero(places == place) for place in np.unique(places).tolist()}


def _natural_order(name: str) -> tuple[int, list[str | float]]:
    """A key that sorts numbers by size, then texts with "9" before "10", and last what has no name."""
    if name == MISSING or name.startswith("(unnamed value "):
        return 2, [name]
    if _is_number(name):
        return 0, [float(name)]
    parts = re.split(r"(\d+)", name.casefold())
    return 1, [float(part) if place % 2 else part for place, part in enumerate(parts)]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?", text))


def _spelled(number: float) -> str:
    return f"{number + 0.0:.15g}"  # The sum turns -0 into 0.
