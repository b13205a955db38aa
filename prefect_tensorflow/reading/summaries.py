"""Statistics of one batch of rows."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.reading.parsers.lists import members
from prefect_tensorflow.reading.parsers.timestamps import to_seconds
from prefect_tensorflow.schema import tokens
from prefect_tensorflow.schema.arrays import is_list, list_lengths, mask, regroup
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import ColumnStatistics, Counts, Numbers, Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.features import SequenceFeature, VocabularySpec

_SAMPLED_ELEMENTS = 100_000
_MIN_CAPACITY = 20_000
_FEW_VALUES = 100
"""Up to this many values, counting in Python costs less than a call to Arrow."""


def summarise(columns: list[Column], rows: Mapping[str, Cells], capacity: int) -> Statistics:
    """The statistics of a batch. `capacity` is the number of distinct values that a column's counts may hold."""
    summaries = {column.name: _summarise_column(column, rows[column.name], capacity) for column in columns}
    return Statistics(rows=len(rows[columns[0].name].codes), columns=summaries)


def _summarise_column(column: Column, cells: Cells, capacity: int) -> ColumnStatistics:
    """The statistics of one column. For a sequence, a set or an image, `numbers` describes the lengths."""
    cells = cells.compacted() if column.type == "number" else cells  # A split's rows are a part of the batch's.
    counts, values = cells.counts(), cells.values
    if values.null_count or not counts.all():
        present = (counts > 0) & mask(values.is_valid())
        values, counts = values.filter(present), counts[present]
    missing = len(cells.codes) - int(counts.sum())
    if column.type == "category":
        return ColumnStatistics(missing=missing, counts=_count(values, counts, capacity))
    if column.type in ("number", "timestamp"):
        numbers = to_seconds(values) if column.type == "timestamp" else values
        return ColumnStatistics(missing=missing, numbers=Numbers.of(numbers.to_numpy(), counts))
    if column.tokens:
        values = tokens.split(values, column.tokens)
    lengths = list_lengths(values) if is_list(values.type) else pc.binary_length(values).to_numpy()
    if column.type == "vector":
        return ColumnStatistics(missing=missing, numbers=_summarise_elements(values, np.repeat(counts, lengths)))
    lists = _without_repeats(members(values, column)) if column.type == "set" else values
    counted = _count(lists.flatten(), np.repeat(counts, list_lengths(lists)), capacity) if is_list(lists.type) else None
    return ColumnStatistics(missing=missing, numbers=Numbers.of(lengths.astype(np.float64), counts), counts=counted)


def _without_repeats(lists: pa.Array) -> pa.Array:
    """The lists with each member once, so that a member's count is that of its rows."""
    items = lists.flatten()
    owners = np.repeat(np.arange(len(lists)), list_lengths(lists))
    codes = pc.dictionary_encode(items, null_encoding="encode").indices.to_numpy()
    firsts = np.sort(np.unique(owners * len(items) + codes, return_index=True)[1])
    return regroup(items.take(firsts), np.bincount(owners[firsts], minlength=len(lists)))


def _count(values: pa.Array, counts: np.ndarray, capacity: int) -> Counts:
    """The totals of the `capacity` commonest values, where each of `values` occurs `counts` times."""
    if len(values) > _FEW_VALUES:
        distinct = pc.dictionary_encode(values)
        totals = np.bincount(distinct.indices.to_numpy(), counts, len(distinct.dictionary)).astype(np.int64)
        table = pa.table({"value": distinct.dictionary, "count": totals})
        if len(table) > capacity:
            table = table.take(pc.select_k_unstable(table, capacity, [("count", "descending"), ("value", "ascending")]))
        return Counts.of(dict(zip(*table.to_pydict().values(), strict=True)), int(counts.sum()), capacity)
    top: Counter[str] = Counter()
    for value, count in zip(values.to_pylist(), counts.tolist(), strict=True):
        top[value] += count
    return Counts.of(top, top.total(), capacity)


def _summarise_elements(vectors: pa.Array, counts: np.ndarray) -> Numbers | None:
    """The distribution of the vectors' elements, from a sample if there are many.

    The sample's stride is prime, so that it does not keep hitting one position of the vectors.
    """
    elements = vectors.flatten().to_numpy()
    stride = 1 if len(elements) <= _SAMPLED_ELEMENTS else 11
    elements, counts = elements[::stride].astype(np.float64), counts[::stride] * stride
    return Numbers.of(elements[np.isfinite(elements)], counts[np.isfinite(elements)])


def counting_capacity(spec: Spec) -> int:
    """How many of a column's commonest values are counted.

    It is twice the largest vocabulary, so that a value near its limit is not lost when counts are merged.
    """
    limits = [f.max_vocabulary for f in spec.features if isinstance(f, VocabularySpec | SequenceFeature)]
    for dimension in spec.tune.space:
        if dimension.key.startswith("features.") and dimension.key.endswith(".max_vocabulary"):
            limits += map(int, dimension.extremes)
    if spec.model.traits.learns_from_one_column:
        limits.append(spec.model.traits.vocabulary_size or SequenceFeature(column="").max_vocabulary)
    return max([_MIN_CAPACITY, *(2 * limit for limit in limits)])
