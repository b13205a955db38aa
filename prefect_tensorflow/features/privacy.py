"""What may be told about the training rows outside `root`: in a model's folder, a report, a page or a message.

The rule is that nothing is told about fewer than `MIN_ROWS` rows. A rare category appears only as a hash, rare
numbers are pooled with their neighbours, and keys and ids are never shown. The labels of a target are the exception,
since they are what the model answers.
"""

import math
import re
from collections.abc import Container, Iterable

import numpy as np

from prefect_tensorflow.features.plan import is_named_as_id
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import caseless_hash, learned_code_width, usual_spellings
from prefect_tensorflow.schema.statistics import POINTS, ColumnStatistics, Counts, Numbers, Statistics, hash_of
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.definitions import REPLACED

MIN_ROWS = 5
"""A value is rare if fewer rows have it."""
_EMAIL_ADDRESS = re.compile(r"[^\s@]@[^\s@]+\.\w")


def is_id(column: str, spec: Spec) -> bool:
    """Whether a column says whom a row is about.

    That is the key, the entity, the column that groups the split, one that is named like an id, and one that is
    computed from any of these.
    """
    derived = spec.definitions.derived.get(column) if spec.data.derive else None
    names = {column, *(source.removesuffix(REPLACED) for source in (derived.sources if derived else ()))}
    ids = (spec.key, *spec.data.entity_columns, spec.data.group_column)
    return column not in spec.targets and any(name in ids or is_named_as_id(name) for name in names)


def holds_ids(column: Column, spec: Spec) -> bool:
    """Whether a column `is_id` by the spec, or the data has shown it to name the entities."""
    return column.is_found_id or is_id(column.in_file.name, spec)


def may_show(value: str, rows: int) -> bool:
    """Whether a value that so many rows have may be shown, provided that its column is no id."""
    return rows >= MIN_ROWS and not _EMAIL_ADDRESS.search(value)


def shown_range(lows: np.ndarray, highs: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Returns the range of some groups of rows, given that of each. Groups of a few rows at either end are left out."""

    def lowest(values: np.ndarray) -> float:
        order = np.argsort(values)
        return float(values[order][np.searchsorted(np.cumsum(rows[order]), min(MIN_ROWS, rows.sum() / 2))])

    return lowest(lows), -lowest(-highs)


def shareable(statistics: Statistics, columns: Iterable[Column], spec: Spec) -> Statistics:
    """Returns the statistics of these columns in the form that may leave `root`.

    In it, all of `Counts.top` and `Numbers.points` may be shown. Of the key, and of an entity that is no feature,
    only the missing values are counted.
    """
    shared = {column.stored_name: _shareable_column(statistics[column.stored_name], column, spec) for column in columns}
    return statistics.replace(columns=shared)


def without_hashes(statistics: ColumnStatistics) -> ColumnStatistics:
    """Returns a column's shareable statistics with one total in place of the hashes of its hidden values."""
    if not (counts := statistics.counts):
        return statistics
    rest = counts.rest + sum(counts.hashed.values())
    return statistics.replace(counts=counts.replace(hashed={}, caseless=[], rest=rest))


def with_pooled_numbers(statistics: Statistics, ids: Container[str] = ()) -> Statistics:
    """Returns the statistics with `pooled` numbers. Scales and bins fitted on these give no row's value away.

    In the columns that `ids` names, no value counts as common.
    """
    columns = {
        name: own.replace(numbers=own.numbers and pooled(own.numbers, hides_all=name in ids))
        for name, own in statistics.columns.items()
    }
    return statistics.replace(columns=columns)


def pooled(numbers: Numbers, hides_all: bool = False) -> Numbers:
    """Returns the distribution without its rare values.

    Neighbouring rare values become one point, which lies between two of them and stands for at least `MIN_ROWS` rows.
    A rare extreme becomes a round number beyond it. For example, 31, 34, 35, 39, 47 and six times 50 become the
    points 34.5 and 50, with a minimum of 30. With `hides_all`, every value counts as rare.
    """
    points, weights = np.array(numbers.points), np.array(numbers.weights)
    # A quantile is one row's value, whatever share it stands for. Only its repeats show that more rows have it.
    is_common = weights - (0 if numbers.is_exact else numbers.count / POINTS) >= MIN_ROWS
    is_common &= not hides_all
    is_pooled = numbers.stand_ins is not None and (not hides_all or numbers.stand_ins == numbers.points)
    if is_pooled or (is_common.all() and numbers.is_exact):
        return numbers
    if weights[~is_common].sum() < MIN_ROWS:
        # With all other rows known, the exact moments would give these few away.
        unit = _round_unit((numbers.deviation or abs(numbers.mean)) / 4)
        mean = unit * round(numbers.mean / unit) or _rounded(numbers.mean)
        numbers = numbers.replace(mean=mean, deviation=_rounded(numbers.deviation))
    pools = _pools(points, weights, is_common) or {numbers.mean: float(weights.sum())}
    common = set(points[is_common].tolist())
    low, high = _round_bounds(numbers)
    return numbers.replace(
        minimum=numbers.minimum if numbers.minimum in common else low,
        maximum=numbers.maximum if numbers.maximum in common else high,
        points=list(pools),
        weights=list(pools.values()),
        stand_ins=[point for point in pools if point not in common],
    )


def _shareable_column(statistics: ColumnStatistics, column: Column, spec: Spec) -> ColumnStatistics:
    name = column.in_file.name
    is_feature = any(feature.column == name for feature in spec.features)
    if name == spec.key or (spec.data.entity and name in spec.data.entity_columns and not is_feature):
        return ColumnStatistics(missing=statistics.missing)
    numbers, counts, hides_all = statistics.numbers, statistics.counts, holds_ids(column, spec)
    is_label = column.stored_name in spec.targets and column.type != "sequence"
    if counts and not (is_label or counts.is_shareable):
        # A sequence's tokens are counted each time that they occur, and one row can have many of them.
        most_in_a_row = numbers.maximum if numbers and column.type == "sequence" else 1
        if column.type in ("category", "set"):
            counts = counts.replace(caseless=sorted(map(caseless_hash, usual_spellings(counts.top).values())))
        counts = _with_hashes(counts, most_in_a_row, hides_all)
    hides_numbers = column.type == "number" and hides_all
    return statistics.replace(numbers=numbers and pooled(numbers, hides_numbers), counts=counts)


def _with_hashes(counts: Counts, most_in_a_row: float, hides_all: bool) -> Counts:
    """Returns the counts with a hash in place of each value that may not be shown."""
    shown, hashed = {}, {}
    for value, count in counts.top.items():
        if not hides_all and may_show(value, math.ceil(count / max(most_in_a_row, 1))):
            shown[value] = count
        else:
            hashed[hash_of(value)] = count
    # In the order of the values, the hashes would hint at what they stand for.
    hashed = dict(sorted(hashed.items()))
    return counts.replace(top=shown, is_shareable=True, hashed=hashed, code_width=learned_code_width(counts))


def _pools(points: np.ndarray, weights: np.ndarray, is_common: np.ndarray) -> dict[float, float]:
    """Returns the weight of each common point and each pool of rare ones, in order. Too few rows give none."""
    pools: dict[float, float] = {}
    rare: list[float] = []
    pending_rows = 0.0
    for point, weight, common in zip(points.tolist(), weights.tolist(), is_common.tolist(), strict=True):
        pending_rows += weight
        if common:
            pools[point], rare, pending_rows = pending_rows, [], 0.0
            continue
        rare.append(point)
        if pending_rows >= MIN_ROWS and len(rare) > 1:
            middle = len(rare) // 2
            pools[rare[middle - 1] / 2 + rare[middle] / 2], rare, pending_rows = pending_rows, [], 0.0
    if pools:
        pools[next(reversed(pools))] += pending_rows
    return pools


def _round_bounds(numbers: Numbers) -> tuple[float, float]:
    """Rounds the minimum down and the maximum up, by at most a quarter of the range and never across zero."""
    unit = _round_unit(numbers.maximum / 4 - numbers.minimum / 4 or abs(numbers.maximum) / 4)
    low, high = unit * (math.ceil(numbers.minimum / unit) - 1), unit * (math.floor(numbers.maximum / unit) + 1)
    low, high = np.nan_to_num([low, high]).tolist()
    if numbers.whole:
        low, high = float(math.ceil(low)), float(math.floor(high))
    return max(low, 0.0) if numbers.minimum >= 0 else low, min(high, 0.0) if numbers.maximum <= 0 else high


def _round_unit(limit: float) -> float:
    """Returns the largest of 1, 2 and 5 times a power of ten that is within the limit, or 1 for a limit of 0."""
    digits, _, exponent = f"{limit or 1:e}".partition("e")
    return float(f"{max(n for n in (1, 2, 5) if n <= float(digits))}e{exponent}")


def _rounded(value: float) -> float:
    """Rounds the value to one significant digit."""
    return float(f"{value:.0e}")
