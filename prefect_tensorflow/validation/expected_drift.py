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
_SURE_UNIT_FACTOR = 25
"""Beyond this, neither a season nor growth explains it."""
_QUARTILES = [0.25, 0.5, 0.75]


def is_time_or_id(column: Column, card: ModelCard, before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether the column says when a row is or whom it is about, so that new rows are meant to differ in it."""
    name, split_by = column.name, [each.name for each in card.split.columns if card.split.by == "time"]
    if column.type == "timestamp" or name in (card.subject.time, *split_by, *card.subject.entity):
        return True
    if column.is_found_id or is_named_as_id(name):
        return True
    sources = column.formula.sources if column.formula else ()
    if [source.type for source in card.columns if source.stored_name in sources] == ["timestamp"]:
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
    """Whether the numbers have gone on beyond their training range without spreading out, as another unit would."""
    old, new = before.numbers, now.numbers
    if not (old and new) or before.counts or new.minimum < old.points[-1]:
        return False
    if new.maximum <= old.points[-1]:  # It is stuck at its highest value, as a flag that is always set is.
        return False
    width, is_whole = old.maximum - old.minimum, old.whole and new.whole
    # A count of rows spreads over as many values as there are rows.
    if new.maximum - new.minimum > max(width, 2 * new.distinct if is_whole else 0):
        return False
    # It also gets far. Other numbers out there are more likely a mark for "no data", or years of birth for ages.
    counts_rows = 2 * old.distinct >= old.count and new.distinct > 1
    is_in_reach = counts_rows or moves_with_files or new.minimum - old.maximum <= width
    return (is_whole and is_in_reach) or drift.counts_on(before, now)


def is_like_one_season(before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether the numbers are a part of the training range, as one day's temperatures are, and in the same unit.

    A single value in most rows is not, since that is more likely a default.
    """
    if not (before.numbers and now.numbers) or change_of_unit(before, now):
        return False
    old = before.numbers.without_outliers()
    low, first, third, high = now.numbers.quantiles([0.05, 0.25, 0.75, 0.95])
    # A range that includes zero also includes its own numbers in any larger unit.
    has_shrunk = _SURE_UNIT_FACTOR * max(abs(first), abs(third)) <= abs(old.quantiles(_QUARTILES)).max()
    return bool(old.points[0] <= low and high <= old.points[-1] and first < third and not has_shrunk)


def keeps_growing(before: ColumnStatistics, latest: ColumnStatistics, now: ColumnStatistics, limit: float) -> bool:
    """Whether the numbers had grown by more than the limit from the training rows to the latest, and have gone on."""
    if not (before.numbers and latest.numbers and now.numbers) or drift.distance(before, latest) <= limit:
        return False
    return _median(before.numbers) < _median(latest.numbers) <= _median(now.numbers)


def is_within_range(before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether the typical value is one that training had. That is taken for granted of anything but numbers."""
    old, new = before.numbers, now.numbers
    return not (old and new) or old.minimum <= _median(new) <= old.maximum


def is_part_of_training(before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether some of the training rows, such as those of one branch, may have had these values."""
    if before.counts and now.counts:
        known = sum(count for value, count in now.counts.top.items() if before.counts.count(value))
        # Where some values were not counted, any value may be among those.
        return bool(before.counts.rest) or 2 * known >= sum(now.counts.top.values())
    if not (before.numbers and now.numbers):
        return True
    # A model's statistics hide their extremes behind round bounds, which can lie well beyond the last point.
    points = before.numbers.points
    return points[0] <= _median(now.numbers) <= points[-1] and not is_on_another_scale(before, now)


def is_on_another_scale(before: ColumnStatistics, now: ColumnStatistics) -> bool:
    """Whether the typical number is many times beyond the training range, or the unit has surely changed."""
    if not (before.numbers and now.numbers):
        return False
    # The range of a long tail is so wide that it hides even a hundredfold change.
    if (factor := change_of_unit(before, now)) and max(factor, 1 / factor) >= _SURE_UNIT_FACTOR:
        return True
    low, high, median = before.numbers.points[0], before.numbers.points[-1], _median(now.numbers)
    return abs(median) > _UNIT_FACTOR * max(abs(low), abs(high)) > 0 or 0 < _UNIT_FACTOR * median < low


def change_of_unit(before: ColumnStatistics, now: ColumnStatistics) -> float | None:
    """Returns the large factor by which all quartiles of the numbers have grown or shrunk, if there is one."""
    if not (before.numbers and now.numbers) or before.counts:
        return None
    old, new = (numbers.quantiles(_QUARTILES) for numbers in (before.numbers, now.numbers))
    if old[0] == new[0] == 0:  # Zero is the same in any unit.
        old, new = old[1:], new[1:]
    if not (old * new > 0).all():
        return None
    factors = new / old
    is_large = factors.min() >= _UNIT_FACTOR or factors.max() <= 1 / _UNIT_FACTOR
    return float(factors[-2]) if is_large and factors.max() <= 2 * factors.min() else None


def _median(numbers: Numbers) -> float:
    return float(numbers.quantiles(0.5))
