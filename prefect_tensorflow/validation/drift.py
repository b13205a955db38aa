"""How far a column's distribution is from another's, and whether that is only time going by."""

import itertools
import re
import statistics

import numpy as np

from prefect_tensorflow.features.privacy import MIN_ROWS
from prefect_tensorflow.schema.statistics import ColumnStatistics, Counts, Numbers, Statistics

_COMPARED_CATEGORIES = 20
"""How many of the commonest values are compared. The others are pooled, or many rare values would look like drift."""
_CALENDAR_NAME = re.compile(
    r"(?!(.*_)?(per|a|by)_)(.*_)??(?P<unit>year|quarter|month|week|weekday|day|date|hour|season)"
    r"(_of_(?P<within>[a-z]+))?(_(number|num|no|name))?"
)
"""A name that ends in a unit, as `order_month` and `day_of_week` do, and is not that of a rate."""
_CYCLES = {
    "quarter": [range(1, 5)],
    "season": [range(1, 5), range(4)],
    "month": [range(1, 13)],
    "week": [range(1, 53), range(1, 54), range(53)],
    "weekday": [range(1, 8), range(7)],
    "day": [range(1, 32), range(1, 8)],
    "day of week": [range(1, 8), range(7)],
    "day of year": [range(1, 366), range(1, 367)],
    "hour": [range(24)],
}
_POSITIONS = {
    word: position
    for words in (
        ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
        ("mon", "tue", "wed", "thu", "fri", "sat", "sun"),
        ("win", "spr", "sum", "aut"),
    )
    for position, word in enumerate(words, 1)
} | {"fal": 4}
_STARTS_WITH_YEAR = re.compile(r"(19|20|21)\d\d\d{0,4}")
_NEARLY_WHOLE_CYCLE = 2 / 3
"""Values that cover this much of a cycle, as working days do, do not tell which of them came last."""


def of_column(column: str, one: Statistics, other: Statistics) -> float:
    """A column's drift from 0 to 1: the distance of its values, or the change in its missing share if that is larger.

    So a column that was full and has become empty has a drift of nearly 1.
    """
    if not (one.rows and other.rows):
        return 0.0
    missing = (one[column].missing + other[column].missing) / (one.rows + other.rows)
    chance = 1.96 * (missing * (1 - missing) * (1 / one.rows + 1 / other.rows)) ** 0.5
    change = abs(one.missing_share(column) - other.missing_share(column)) - chance
    return max(distance(one[column], other[column]), change)


def distance(one: ColumnStatistics, other: ColumnStatistics, tolerance: float = 0) -> float:
    """The distance of the values that are present, from 0 to 1, less what chance gives 19 times out of 20.

    Numbers count as equal if they differ by no more than the share `tolerance` of their size.
    """
    if one.counts and other.counts and one.counts.total and other.counts.total:
        return _total_variation(one.counts, other.counts)
    if one.numbers and other.numbers:
        return _kolmogorov_smirnov(one.numbers, other.numbers, tolerance)
    return 0.0


def moves_with_files(files: list[ColumnStatistics], limit: float) -> bool:
    """Whether a column differs from each file to the next, as `month` does in monthly files."""
    steps = [distance(one, other) for one, other in itertools.pairwise(files)]
    return all(map(_is_constant, files)) or (bool(steps) and statistics.median_low(steps) > limit)


def has_collapsed(before: ColumnStatistics, now: ColumnStatistics, earlier_files: int) -> bool:
    """Whether a column is constant now, and had more than one value for each earlier file."""
    return _is_constant(now) and _distinct(before) > earlier_files


def counts_on(before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether a column goes on from where it ended, as a counter does. This needs only one earlier file."""
    if not (before.numbers and now.numbers) or _is_constant(now):
        return False
    # A model's statistics hide their extremes, so their last point can lie a few rows below the true maximum.
    first, last = before.numbers.points[0], before.numbers.points[-1]
    return 0 <= now.numbers.minimum - last <= (0.05 + 2 * MIN_ROWS / before.numbers.count) * (last - first)


def lies_below(one: ColumnStatistics, other: ColumnStatistics) -> bool:
    """Whether all numbers of one column are less than all of the other."""
    return bool(one.numbers and other.numbers and one.numbers.maximum < other.numbers.points[0])


def _shares(counts: Counts, values: list[str]) -> np.ndarray:
    """The share of each of the values, and last that of all others together."""
    named = np.array([counts.top.get(value, 0) for value in values]) / max(counts.total, 1)
    return np.append(named, max(1 - named.sum(), 0))


def _is_constant(column: ColumnStatistics) -> bool:
    return _distinct(column) <= 1


def _distinct(column: ColumnStatistics) -> int:
    if column.counts:
        return column.counts.distinct
    return column.numbers.distinct if column.numbers else 0


def _kolmogorov_smirnov(one: Numbers, other: Numbers, tolerance: float) -> float:
    """The largest gap between the cumulative distributions, less its critical value at 5%."""
    points = np.union1d(one.points, other.points)
    reach = points + tolerance * np.abs(points)
    gap = max((a.share_up_to(points) - b.share_up_to(reach)).max() for a, b in ((one, other), (other, one)))
    return max(float(gap) - 1.36 * (1 / one.count + 1 / other.count) ** 0.5, 0.0)


def _total_variation(one: Counts, other: Counts) -> float:
    """The total variation distance over the commonest values, less an allowance for chance."""
    one, other = one.by_hash(), other.by_hash()
    commonest = (value for side in (one, other) for value in itertools.islice(side.top, _COMPARED_CATEGORIES))
    values = list(dict.fromkeys(commonest))
    gap = np.abs(_shares(one, values) - _shares(other, values)).sum() / 2
    chance = (0.4 * len(values) ** 0.5 + 0.5) * (1 / one.total + 1 / other.total) ** 0.5
    return max(float(gap) - chance, 0.0)


def has_advanced(name: str, before: ColumnStatistics, now: ColumnStatistics, new_files: int) -> bool:
    """Whether the column is named as a calendar field, holds such a field's values, and goes on from where it was."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
    earlier, later = _positions(before), _positions(now)
    if not (match := _CALENDAR_NAME.fullmatch(words)) or not earlier or not later:
        return False
    if all(_STARTS_WITH_YEAR.fullmatch(str(value)) for value in earlier | later):
        return min(later) >= max(earlier)
    cycles = _CYCLES.get(f"{match['unit']} of {match['within']}") or _CYCLES.get(match["unit"], [])
    # The steps allow for a period without data after each file.
    return any(_continues(earlier, later, cycle, steps=new_files + len(later)) for cycle in cycles)


def _continues(earlier: set[int], later: set[int], cycle: range, steps: int) -> bool:
    """Whether all values lie in the cycle, and the later ones at most `steps` after the end of the earlier ones."""
    if not (earlier | later).issubset(cycle):
        return False
    if len(earlier) >= _NEARLY_WHOLE_CYCLE * len(cycle) and later <= earlier:
        return True
    # The earlier values end where the longest gap in the cycle starts.
    end = max(earlier, key=lambda value: min((other - value - 1) % len(cycle) for other in earlier))
    return all((value - end) % len(cycle) <= steps for value in later)


def _positions(column: ColumnStatistics) -> set[int]:
    """The column's values as whole numbers, such as 2 for "Feb" or "Q2". Empty if one of them is no such value."""
    if column.counts:
        positions = [_position(value) for value in column.counts.top]
        return set() if None in positions else {position for position in positions if position is not None}
    if column.numbers and column.numbers.whole:
        # Where rare values were pooled, the maximum is a round bound and no value of the column.
        last = [column.numbers.maximum] if column.numbers.stand_ins is None else []
        return {int(value) for value in (*column.numbers.points, *last)}
    return set()


def _position(value: str) -> int | None:
    digits = re.sub(r"[-/QWqw ]", "", value)
    return int(digits) if re.fullmatch(r"[0-9]{1,8}", digits) else _POSITIONS.get(value[:3].lower())
