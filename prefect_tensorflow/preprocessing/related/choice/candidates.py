"""The features that a related table could give, with their names. Each column is treated as what its values show."""

import contextlib
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.features.plan import is_named_as_id
from prefect_tensorflow.features.privacy import MIN_ROWS, may_show
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, RelatedFeature, Statistic, TableSchema
from prefect_tensorflow.spec.durations import DAY, Duration, Times

_MOST_WINDOWS = 4
_ROUND_WINDOWS = ("1min", "10min", "1h", "3h", "24h", "7d", "28d", "91d", "365d", "3y", "10y")
_MONTHLY_WINDOWS = ("1mo", "3mo", "12mo", "3y", "10y")
_NUMBER_WINDOWS = tuple(f"{digit * 10.0**power:.3f}" for power in range(-3, 9) for digit in (1, 3))
_MOST_SHARES, _LEAST_SHARE = 5, 0.02
"""How many of a column's values get a share, and of how many events each must be the value."""
_FEW_VALUES = 10
"""Whole numbers with no more values may be amounts or codes, so they are tried as both."""
_MANY_VALUES = 50
_OFTEN_MISSING = 0.05
_CODE_NAME = re.compile(r"(^|[\W_])(?i:code|zip|zipcode|postcode|sku)$|[a-z]Code$")
_WINDOW_IN_NAME = re.compile(r", last (?:(\d+(?:\.\d+)?) ?)?([a-z]*)$")
_PHRASES: dict[Statistic, str] = {
    "count": "count",
    "since_latest": "{unit} since the latest",
    "since_first": "{unit} since the first",
    "gap": "mean {unit} apart",
    "active_days": "active days",
    "day_gap": "mean days between active days",
    "latest": "latest {column}",
    "mean": "mean {column}",
    "sum": "total {column}",
    "max": "highest {column}",
    "min": "lowest {column}",
    "trend": "trend of {column}",
    "share": "share with {column} = {value}",
}

_Item = TypeVar("_Item")


def round_windows(times: Times, are_timestamps: bool) -> list[Duration]:
    """The windows to choose from, for events at these times.

    Events that come once a month get whole months, since 28 days would hold the last one only in March.
    """
    if not are_timestamps:
        return list(map(Duration, _NUMBER_WINDOWS))
    days = np.unique(times // DAY).astype("datetime64[D]")
    is_monthly = len(days) > 1 and len(np.unique(days.astype("datetime64[M]"))) == len(days)
    return list(map(Duration, _MONTHLY_WINDOWS if is_monthly else _ROUND_WINDOWS))


def choose_windows(
    windows: list[Duration], since_latest: Times, since_first: Times, horizon: Duration | None
) -> list[Duration]:
    """The windows that suit a table, the best first.

    `since_latest` and `since_first` are the times from the latest and the first event to each row that has any. A
    window must hold an event for a tenth of those rows, and less than all events for a quarter of them. Of such
    windows, those are best that are nearest to three times the horizon, or to three times the usual wait for an event
    if that is longer.
    """
    if not len(since_latest):
        return []
    shortest, longest = np.quantile(since_latest, 0.1), np.quantile(since_first, 0.75)
    usual_wait = float(np.median(since_latest))
    best = 3 * max(usual_wait, horizon.length if horizon else 0) or windows[0].length
    usable = [window for window in windows if shortest <= window.length <= longest]
    return sorted(usable, key=lambda window: abs(np.log(window.length / best)))[:_MOST_WINDOWS]


def in_turns(lists: Iterable[Iterable[_Item]]) -> list[_Item]:
    """The first item of each list, then the second of each, and so on."""
    return [item for turn in itertools.zip_longest(*lists) for item in turn if item is not None]


def event_feature(
    table: TableSchema,
    statistic: Statistic,
    column: str | None = None,
    window: Duration | None = None,
    value: str | None = None,
) -> RelatedFeature:
    """A feature of events under its name, such as "invoices: count, last 28 days"."""
    phrase = "share without {column}" if statistic == "share" and value is None else _PHRASES[statistic]
    phrase = phrase.format(column=column, value=value, unit="days" if table.has_timestamps else "time")
    if window:
        phrase += f", last {window.in_words.removeprefix('1 ')}"
    elif statistic not in ("since_latest", "since_first", "gap", "day_gap", "latest"):
        phrase += ", all time"
    name = f"{table.name}: {phrase}"
    return RelatedFeature(name=name, statistic=statistic, column=column, window=window, value=value)


def windows_in(names: Iterable[str]) -> list[Duration]:
    """The windows with which these names of features end."""
    windows = set()
    for match in filter(None, map(_WINDOW_IN_NAME.search, names)):
        with contextlib.suppress(ValueError):
            windows.add(Duration(f"{match[1] or 1}{match[2]}"))
    return sorted(windows)


def event_candidates(
    table: TableSchema, events: pa.Table, windows: Sequence[Duration], keys: Container[str]
) -> list[RelatedFeature]:
    """The candidates of a table of events, the plainest first. Tables are joined on the `keys`."""
    reaches = [*windows, None]
    counts = [event_feature(table, "count", window=window) for window in reaches]
    timing = [event_feature(table, statistic) for statistic in ("since_latest", "gap", "since_first")]
    if table.has_timestamps:
        # Events come in bursts, such as the parts of one order. Days count each burst once.
        timing += [event_feature(table, "active_days", window=w) for w in reaches if not w or w.length > DAY]
        timing.append(event_feature(table, "day_gap"))
    columns = (_Profile(column, events, keys) for column in _plain_columns(table))
    by_column = in_turns(_column_candidates(table, values, reaches) for values in columns if values.present)
    return [*counts, *timing, *by_column]


def age_candidates(table: TableSchema) -> list[RelatedFeature]:
    """The days since each date in a table of facts. Unlike the date, they mean the same for later rows."""
    dates = (column.name for column in table.feature_columns if column.type == "timestamp")
    return [RelatedFeature(name=f"{table.name}: days since {date}", statistic="fact", column=date) for date in dates]


def fact_candidates(
    table: TableSchema, facts: pa.Table, keys: Container[str]
) -> tuple[list[RelatedFeature], list[str]]:
    """The numbers and categories of a table of facts, and the columns that would identify an entity."""
    features, identifying = [], []
    for column in _plain_columns(table):
        values = _Profile(column, facts, keys)
        feature = RelatedFeature(name=f"{table.name}: {column.name}", statistic="fact", column=column.name)
        if values.are_amounts:
            features.append(feature)
        elif sum(values.common.values()) >= values.present / 2:
            features.append(feature.replace(type="category"))
        else:
            identifying.append(column.name)
    return features, identifying


class _Profile:
    """What the values of one column of numbers or texts are like."""

    def __init__(self, column: Column, table: pa.Table, keys: Container[str]) -> None:
        self.name = column.name
        known = table.filter(table[column.name].is_valid())
        self.present, self.missing_share = len(known), 1 - len(known) / max(len(table), 1)
        self.distinct = pc.count_distinct(known[column.name]).as_py()
        numbers = known[column.name].to_numpy() if column.type == "number" else None
        are_whole = numbers is not None and bool(np.all(numbers % 1 == 0))
        are_codes = are_whole and (_is_named_as_code(column.name, keys) or self._number_the_events(known))
        self.are_amounts = numbers is not None and not are_codes
        self.are_flags = numbers is not None and self.are_amounts and bool(np.isin(numbers, (0, 1)).all())
        may_be_codes = are_whole and self.distinct <= _FEW_VALUES and not self.are_flags
        self.common = _common_values(known, column.name) if may_be_codes or not self.are_amounts else {}
        """The rows of each value that many entities have, if the values may be categories. The commonest are first."""

    def _number_the_events(self, known: pa.Table) -> bool:
        """Whether the values rise with time across all entities, as the numbers of invoices do."""
        if TIME not in known.column_names or self.distinct < _MANY_VALUES or len(pc.unique(known[TIME])) < 2:
            return False
        ranks = [pc.rank_quantile(known[name]).to_numpy() for name in (self.name, TIME)]
        return bool(np.corrcoef(ranks)[0, 1] > 0.98)


def _plain_columns(table: TableSchema) -> list[Column]:
    return [c for c in table.feature_columns if c.type in ("number", "category", "text") and not c.repeated]


def _is_named_as_code(name: str, keys: Container[str]) -> bool:
    return name in keys or is_named_as_id(name) or bool(_CODE_NAME.search(name))


def _common_values(known: pa.Table, column: str) -> dict[str, int]:
    """Counts the rows of each value that `MIN_ROWS` entities have. Among few entities, two are enough."""
    entities = pc.count_distinct(known[KEY]).as_py()
    least = min(MIN_ROWS, max(2, entities // 10), entities)
    pairs = pa.table({"value": known[column], "key": known[KEY]})
    counts = pairs.group_by("value").aggregate([("key", "count"), ("key", "count_distinct")])
    counts = counts.filter(pc.field("key_count_distinct") >= least)
    counts = counts.sort_by([("key_count", "descending"), ("value", "ascending")])
    texts = (value if isinstance(value, str) else f"{value:.0f}" for value in counts["value"].to_pylist())
    return dict(zip(texts, counts["key_count"].to_pylist(), strict=True))


def _column_candidates(
    table: TableSchema, values: _Profile, reaches: list[Duration | None]
) -> Iterator[RelatedFeature]:
    """Yields the candidates of one column of events, the plainest first."""
    statistics: tuple[Statistic, ...] = ()
    if values.distinct == 1:
        pass  # Only whether it is missing can say anything.
    elif values.are_amounts:
        statistics = ("mean", "sum", "trend") if values.are_flags else ("mean", "sum", "max", "min", "trend")
        yield event_feature(table, "latest", values.name)
    elif sum(itertools.islice(values.common.values(), _MANY_VALUES)) >= values.present / 2:
        yield event_feature(table, "latest", values.name).replace(type="category")
    shared = _values_for_shares(values)
    for window in reaches:
        yield from (event_feature(table, statistic, values.name, window) for statistic in statistics)
        yield from (event_feature(table, "share", values.name, window, value) for value in shared)


def _values_for_shares(values: _Profile) -> list[str | None]:
    """The values whose shares are candidates, with None for the missing ones."""
    least = _LEAST_SHARE * values.present
    common = [value for value, events in values.common.items() if events >= least and may_show(value, events)]
    if values.distinct == len(common) <= 2:
        common = sorted(common)[1:]  # The first one's share is the rest. The second is "yes", "true" or "1".
    is_often_missing = values.missing_share >= _OFTEN_MISSING
    return [*common[:_MOST_SHARES], *([None] if is_often_missing else [])]
