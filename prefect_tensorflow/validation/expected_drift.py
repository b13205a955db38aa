"""Tells the drift that time brings to scored rows from a fault in them.

Unlike new training files, they may be from any time, and are often all of one day.
"""

from prefect_tensorflow.features.plan import is_named_as_id
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import ColumnStatistics, Numbers
from prefect_tensorflow.validation import drift

_LONGEST_CYCLE = 366
_UNIT_FACTOR = 5
"""Numbers that are so many times as large or as small are more likely in another unit than from another season."""


def is_time_or_id(column: Column, card: ModelCard, before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether the column says when a row is or whom it is about, so that new rows are meant to differ in it."""
    name, split_by = column.name, [each.name for each in card.split.columns if card.split.by == "time"]
    if column.type == "timestamp" or name in (card.subject.time, *split_by, *card.subject.entity):
        return True
    if column.is_found_id or is_named_as_id(name):
        return True
    # A backfill goes back in time, so it is enough that the values suit a calendar field by themselves.
    return any(drift.has_advanced(name, earlier, now, _LONGEST_CYCLE) for earlier in (before, now))


def follows_events(column: Column, card: ModelCard) -> bool:
    """Whether the column is computed from a table's events, or is the time since a date among its facts."""
    names = {column.name, *(column.formula.sources if column.formula else ())}
    for plan in card.related:
        dates = {source.name for source in plan.table.value_columns if source.type == "timestamp"}
        if any(plan.table.time or feature.column in dates for feature in plan.features if feature.name in names):
            return True
    return False


def is_counter(before: ColumnStatistics, now: ColumnStatistics, moves_with_files: bool) -> bool:
    """Whether whole numbers have moved beyond their training range without spreading out, as another unit would."""
    if drift.counts_on(before, now):
        return True
    old, new = before.numbers, now.numbers
    if not (old and new and old.whole and new.whole) or before.counts or new.minimum < old.points[-1]:
        return False
    width = old.maximum - old.minimum
    if new.distinct == 1:  # Far out, one value for all rows is more likely a mark for "no data".
        return moves_with_files or new.minimum - old.maximum <= width
    # A count of rows spreads over as many values as there are rows.
    return new.maximum - new.minimum <= max(width, 2 * new.distinct)


def keeps_growing(before: ColumnStatistics, latest: ColumnStatistics, now: ColumnStatistics, limit: float) -> bool:
    """Whether the numbers had grown by more than the limit from the training rows to the latest, and have gone on."""
    if not (before.numbers and latest.numbers and now.numbers) or drift.distance(before, latest) <= limit:
        return False
    return _median(before.numbers) < _median(latest.numbers) <= _median(now.numbers)


def is_within_range(before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether the typical value is one that training had. That is taken for granted of anything but numbers."""
    old, new = before.numbers, now.numbers
    return not (old and new) or old.minimum <= _median(new) <= old.maximum


def is_on_another_scale(before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether the typical number is many times as large as the largest in training, or as small as the smallest."""
    if not (before.numbers and now.numbers):
        return False
    low, high, median = before.numbers.points[0], before.numbers.points[-1], _median(now.numbers)
    return abs(median) > _UNIT_FACTOR * max(abs(low), abs(high)) > 0 or 0 < _UNIT_FACTOR * median < low


def change_of_unit(before: ColumnStatistics, now: ColumnStatistics) -> float | None:
    """Returns the large factor by which both quartiles of the numbers have grown or shrunk, if there is one."""
    if not (before.numbers and now.numbers) or before.counts:
        return None
    old, new = (numbers.quantiles([0.25, 0.5, 0.75]) for numbers in (before.numbers, now.numbers))
    if not (old * new > 0).all():
        return None
    factors = new / old
    is_large = factors.min() >= _UNIT_FACTOR or factors.max() <= 1 / _UNIT_FACTOR
    return float(factors[1]) if is_large and factors.max() <= 2 * factors.min() else None


def _median(numbers: Numbers) -> float:
    return float(numbers.quantiles(0.5))
