"""Places the stored parts of a dataset in its splits, so that no row is learned from before its label is complete.

    | train | gap | validation | gap | test | incomplete |
                                                         as_of

A label at the time t is complete at t + horizon. The rows of a gap are those whose labels are not complete when the
next split begins, and the incomplete ones those whose labels were not complete when the data was taken.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

import numpy as np

from prefect_tensorflow.preprocessing.splits import SplitRule
from prefect_tensorflow.schema.arrays import Indices, Mask
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec.data import SPLITS, Data, SplitName
from prefect_tensorflow.spec.durations import DAY, Duration, Times
from prefect_tensorflow.storage.records import Record

Place = Literal["train", "validation", "test", "gap", "incomplete"]

_KEPT_TIMES = 64
_CLOCK_UNITS = (DAY, 3600, 60)
_LEAST_COARSE_TIMES = 5
_STRAY_ROWS, _STRAY_SHARE = 2, 0.001
"""So few rows, far beyond all others, are taken for typing errors."""


class TimeRange(NamedTuple):
    """The first and the last time of some rows."""

    first: float
    last: float

    @classmethod
    def around(cls, ranges: Iterable[Self | None]) -> Self | None:
        """The shortest range that holds all of these, or None if there are none."""
        known = [times for times in ranges if times]
        return cls(min(times.first for times in known), max(times.last for times in known)) if known else None


class Part(NamedTuple):
    """Rows that are stored together, and so share their place."""

    role: SplitName
    """The key under `data` that names their file."""
    name: str
    """The name of a split, or the number of a period."""
    rows: int
    times: TimeRange | None


class Deadlines(Record):
    """Times by which only some labels of a part are complete. Its rows are stored apart by how many they miss."""

    horizon: Duration | None
    times: list[float]

    def missed(self, times: Times) -> Indices:
        return np.sum([~is_complete(times, self.horizon, deadline) for deadline in self.times], axis=0)


class LatestTimes(Record):
    """The latest few times of some rows, from which the latest of all can be told without a mistyped year."""

    rows: int = 0
    counts: list[tuple[float, int]] = []
    """Each time with its number of rows, the latest first."""

    @classmethod
    def of(cls, times: Times) -> Self:
        distinct, counts = np.unique(times[np.isfinite(times)], return_counts=True)
        latest = zip(distinct[::-1][:_KEPT_TIMES].tolist(), counts[::-1].tolist(), strict=False)
        return cls(rows=int(counts.sum()), counts=list(latest))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        counts: Counter[float] = Counter()
        for part in parts:
            counts.update(dict(part.counts))
        return cls(rows=sum(part.rows for part in parts), counts=sorted(counts.items(), reverse=True)[:_KEPT_TIMES])

    def latest(self, horizon: Duration) -> float:
        """The latest time, apart from a few stray rows that lie more than the horizon beyond all others."""
        latest, later_rows = self.counts[0][0] if self.counts else -math.inf, 0
        for (later, rows), (earlier, _) in zip(self.counts, self.counts[1:], strict=False):
            later_rows += rows
            if later_rows > max(_STRAY_ROWS, _STRAY_SHARE * self.rows):
                break
            if later - earlier > horizon.length:
                latest = earlier
        return latest


def coarse(times: Times) -> Times:
    """Timestamps as whole days, hours or minutes, whichever is the longest that leaves enough of them to tell apart.

    A period then holds whole days, and not the mornings of one and the evenings of another.
    """
    distinct = np.unique(times)
    for unit in _CLOCK_UNITS:
        if len(np.unique(distinct // unit)) >= min(len(distinct), _LEAST_COARSE_TIMES):
            return times // unit * unit
    return times


def is_complete(times: Times, horizon: Duration | None, deadline: float) -> Mask:
    """For each time, whether it is before the deadline, and a label at that time is complete by then."""
    return (times < deadline) & ((horizon.after(times) if horizon else times) <= deadline)


def as_time(moment: float | datetime | Literal["now"]) -> float:
    """A value of `data.as_of` as one of `Times`. A moment without a zone is in UTC, as those of the records are."""
    if isinstance(moment, str):
        return datetime.now(UTC).timestamp()
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if isinstance(moment, datetime) else moment


class _Period(NamedTuple):
    rows: float
    first: float


@dataclass(frozen=True)
class Timeline:
    """The times that decide the place of each part. Without any, a part is in the split that it is named for.

    Example:
        timeline = Timeline.of(schema, spec.data, [LatestTimes.of(times)]).split(parts, rule)
        training = [part for part in parts if timeline.place(part) == "train"]
    """

    horizon: Duration | None = None
    as_of: float = math.inf
    """The labels of the training files must be complete by then."""
    named_as_of: float = math.inf
    """The same for the files under `data.validation` and `data.test`."""
    clock: float = math.inf
    """The present time, if that is what limits the two."""
    starts: dict[SplitName, float] = field(default_factory=dict)
    """The first time of the validation rows and of the test rows. All that is learned before must be complete then."""
    named: frozenset[SplitName] = frozenset()
    """The splits among `starts` that have files of their own."""
    test_end: float = math.inf
    """When the last label of the test rows is complete."""

    @classmethod
    def of(cls, schema: Schema, data: Data, latest: Sequence[LatestTimes]) -> Self:
        """The timeline before it is split. `latest` has the times of the rows, and of each related table's events."""
        horizon = schema.label_horizon
        if data.as_of is not None:
            as_of = as_time(data.as_of)
            return cls(horizon, as_of, as_of, clock=as_of if data.as_of == "now" else math.inf)
        if not (schema.time and horizon and horizon.amount):
            return cls(horizon)
        clock = as_time("now") if schema[schema.time].type == "timestamp" else math.inf
        as_of = max((times.latest(horizon) for times in latest), default=-math.inf)
        return cls(horizon, min(as_of, clock), clock, clock)

    def split(self, parts: Sequence[Part], rule: SplitRule, orders_named_files: bool = True) -> Self:
        """The timeline with the starts of its splits. The test gets the latest periods, and validation earlier ones.

        With `orders_named_files`, the files that are named for those splits must be later than the training rows too.
        """
        if rule.by != "time":
            return self
        roles: tuple[SplitName, ...] = ("validation", "test") if orders_named_files else ()
        ranges = {role: TimeRange.around(part.times for part in parts if part.role == role) for role in roles}
        named = {role: times.first for role, times in ranges.items() if times}
        timeline = replace(self, starts=self.starts | named, named=frozenset(named))
        own = [part for part in parts if part.role == "train"]
        total = sum(period.rows for period in self._periods(own, self.as_of))
        timeline = timeline._holding_out("test", rule.test * total, own, self.as_of)
        deadline = min(self.as_of, timeline.starts.get("test", math.inf))
        timeline = timeline._holding_out("validation", rule.validation * total, own, deadline)
        test = ranges.get("test") or TimeRange.around(part.times for part in own)
        return replace(timeline, test_end=self.completion(test.last)) if test else timeline

    def place(self, part: Part) -> Place:
        """Where a part belongs. One that has a deadline in its midst gets the place of its last row."""
        if part.times and not self.is_complete(part.times.last, self._as_of(part)):
            return "incomplete"
        if not part.times or part.name in SPLITS:
            return next(split for split in SPLITS if split == part.name)
        first, last = part.times
        if self._is_held_out(part, "test"):
            return "test"
        if self._is_held_out(part, "validation"):
            is_after_the_test = part.role == "validation" and first >= self.test_end
            is_before = self.is_complete(last, self.starts.get("test", math.inf))
            is_exempt = part.role == "validation" and "validation" not in self.named
            return "validation" if is_before or is_after_the_test or is_exempt else "gap"
        return "train" if self.is_complete(last, min(self.starts.values(), default=math.inf)) else "gap"

    def deadlines_in(self, parts: Iterable[Part]) -> Deadlines | None:
        """The deadlines that some labels of one of these parts meet and others miss, or None if there are none."""
        times = {
            deadline
            for part in parts
            for deadline in (self._as_of(part), *self.starts.values())
            if part.times
            and self.is_complete(part.times.first, deadline)
            and not self.is_complete(part.times.last, deadline)
        }
        return Deadlines(horizon=self.horizon, times=sorted(times)) if times else None

    def completion(self, time: float) -> float:
        """When a label at this time is complete."""
        return float(self.horizon.after(np.array([time]))[0]) if self.horizon else time

    def is_complete(self, time: float, deadline: float) -> bool:
        return time < deadline and self.completion(time) <= deadline

    def _as_of(self, part: Part) -> float:
        return self.as_of if part.role == "train" else self.named_as_of

    def _is_held_out(self, part: Part, split: SplitName) -> bool:
        if part.role != "train" or split in self.named:
            return part.role == split
        return part.times is not None and part.times.first >= self.starts.get(split, math.inf)

    def _holding_out(self, split: SplitName, wanted: float, parts: Sequence[Part], deadline: float) -> Self:
        """The timeline with a split of about `wanted` rows that are complete by the deadline, if it has room."""
        periods = self._periods(parts, deadline)
        taken, start = 0.0, None
        # A split takes at least one period, and then each that brings it closer to its share.
        for period in reversed(periods if wanted else []):
            if (taken and taken + period.rows / 2 >= wanted) or not self.is_complete(periods[0].first, period.first):
                break
            taken, start = taken + period.rows, period.first
        if start is None:
            return self
        # A second gap must not cost nearly all of the training rows. The test is as honest without validation.
        if split == "validation" and self.horizon and 2 * sum(p.rows for p in self._periods(parts, start)) < taken:
            return self
        return replace(self, starts=self.starts | {split: start})

    def _periods(self, parts: Sequence[Part], deadline: float) -> list[_Period]:
        """The periods that have labels which are complete by the deadline, in order and with about how many."""
        found = defaultdict(list)
        for part in parts:
            if part.times and self.is_complete(part.times.first, deadline):
                first, last = part.times
                share = 1.0
                if not self.is_complete(last, deadline):
                    share = (deadline - self.completion(first)) / (last - first)
                found[part.name].append(_Period(max(min(share, 1) * part.rows, 1), first))
        periods = (_Period(sum(p.rows for p in shares), min(p.first for p in shares)) for shares in found.values())
        return sorted(periods, key=lambda period: period.first)
