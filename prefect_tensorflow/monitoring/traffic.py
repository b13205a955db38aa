"""Sums up the log's rows and answers by day and version. It holds summaries, and no more than a batch of rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.monitoring.logged import Log, columns_in, day_of, without_errors
from prefect_tensorflow.monitoring.results import ServedDay, ServedVersion
from prefect_tensorflow.objectives.base import AnswerLevel
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.statistics import Statistics, StatisticsMerger
from prefect_tensorflow.serving.drift import compared_inputs, summarise_entries
from prefect_tensorflow.serving.log.files import LogFile
from prefect_tensorflow.serving.log.layout import INPUT, OUTPUT
from prefect_tensorflow.serving.unknown_values import count_unknown, known_values
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.validation.expected_drift import is_time_or_id
from prefect_tensorflow.validation.scored_rows import Judgement, Usual, judge

ENOUGH_ROWS = 100
"""The latest traffic has at least so many rows, if there are that many. They show any drift that stops a run."""
_REQUESTS, _SCORING, _REJECTED = "the requests", "the scoring", "the rejected scoring"


@dataclass
class Tally:
    """What some entries of one version add up to."""

    rows: int = 0
    errors: int = 0
    unknown: Counter[str] = field(default_factory=Counter)
    totals: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The sum of each `AnswerLevel`."""
    statistics: StatisticsMerger = field(default_factory=StatisticsMerger)

    def add(self, other: Self) -> None:
        self.rows += other.rows
        self.errors += other.errors
        self.unknown += other.unknown
        for name, total in other.totals.items():
            self.totals[name] += total
        self.statistics.add(other.statistics.total())


class Levels:
    """The `AnswerLevel` of each of a version's targets, by its name in a result."""

    def __init__(self, version: Version, usual: Usual | None, spec: Spec) -> None:
        by_prefix = version.card.objective.answer_levels(usual.training if usual else Statistics(), spec.evaluate)
        self.by_name: dict[str, AnswerLevel] = {prefix + level.name: level for prefix, level in by_prefix.items()}
        self._columns = [f"{OUTPUT}{prefix}prediction" for prefix in by_prefix]

    def totals(self, answered: pa.Table) -> dict[str, float]:
        pairs = zip(self.by_name.items(), self._columns, strict=True)
        return {name: float(level.of(answered[column].combine_chunks()).sum()) for (name, level), column in pairs}


class _Surveyor:
    """Tallies the files of one version, and compares them with its training."""

    def __init__(self, version: Version, usual: Usual | None, spec: Spec) -> None:
        self._card, self._usual, self._spec, self.levels = version.card, usual, spec, Levels(version, usual, spec)
        self._known = known_values(version.card, usual.training) if usual else {}

    def tally(self, file: LogFile) -> Tally:
        tally = Tally()
        for batch in file.batches():
            answered = without_errors(pa.table(batch))
            part = Tally(rows=len(batch), errors=len(batch) - len(answered))
            if len(answered):
                cells = columns_in(answered, self._card)
                known = {name: values for name, values in self._known.items() if name in cells}
                unknown = count_unknown(cells, np.arange(len(answered)), self._card, known)
                part.unknown.update({name: found.rows for name, found in unknown.items()})
                part.totals |= self.levels.totals(answered)
                part.statistics.add(summarise_entries(self._card, answered))
            tally.add(part)
        return tally

    def judge(self, tally: Tally) -> Judgement:
        return judge(self._usual, tally.statistics.total(), self._spec) if self._usual else Judgement()

    def times_and_ids(self, tally: Tally) -> list[str]:
        """The columns in which these rows are meant to differ from those of training."""
        now, training = tally.statistics.total(), self._usual.training if self._usual else Statistics()
        inputs = compared_inputs(self._card)
        return [c.name for c in inputs if is_time_or_id(c, self._card, training[c.name], now[INPUT + c.name])]

    def fields(self, tally: Tally) -> dict[str, Any]:
        """The tally as fields of `Served`."""
        return {
            "rows": tally.rows,
            "errors": tally.errors,
            "drift": self.judge(tally).drift,
            "unknown": dict(tally.unknown.most_common()),
            "answers": {name: total / (tally.rows - tally.errors) for name, total in tally.totals.items()},
        }


@dataclass(frozen=True)
class Recent:
    """A part of a version's latest traffic, which is judged by itself."""

    kind: str
    first_day: date
    last_day: date
    rows: int
    errors: int
    judgement: Judgement

    @property
    def is_rejected(self) -> bool:
        return self.kind == _REJECTED

    @property
    def in_words(self) -> str:
        days = str(self.last_day) if self.first_day == self.last_day else f"{self.first_day} to {self.last_day}"
        return f"{self.kind} of {days} ({self.rows:,} {'row' if self.rows == 1 else 'rows'})"


@dataclass(frozen=True)
class Traffic:
    """What the log shows without labels."""

    days: list[ServedDay]
    versions: list[ServedVersion]
    recent: list[Recent]
    """The latest traffic of the current version. It is empty if that has served nothing."""
    expected_to_drift: list[str]


def survey(log: Log, current: int, spec: Spec) -> Traffic:
    days, versions, recent, expected = [], [], [], []
    for number, version in log.versions.items():
        surveyor, whole, latest = _Surveyor(version, log.usual[number], spec), Tally(), _Latest()
        for logged in reversed([each for each in log.days if each.version.number == number]):
            of_day, is_recent = Tally(), whole.rows < ENOUGH_ROWS
            for file in reversed(logged.files):
                of_day.add(tally := surveyor.tally(file))
                if is_recent:
                    latest.offer(file, logged.day, tally)
            whole.add(of_day)
            days.append(ServedDay(day=logged.day, version=number, **surveyor.fields(of_day)))
        versions.append(_served_version(version, surveyor, whole))
        expected += surveyor.times_and_ids(whole)
        if number == current:
            if log.rejected and log.rejected.stamp.version == number:
                latest.offer(log.rejected, day_of(log.rejected), surveyor.tally(log.rejected))
            recent = latest.judged(surveyor)
    return Traffic(sorted(days, key=lambda day: (day.day, day.version)), versions, recent, sorted(set(expected)))


class _Latest:
    """Collects the latest traffic from the files of the last days, which come newest first.

    Requests and scorings stay apart, and only the last scorings count, so that sound rows cannot hide faulty ones.
    """

    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._days: dict[str, list[date]] = defaultdict(list)

    def offer(self, file: LogFile, day: date, tally: Tally) -> None:
        is_scoring = file.stamp.source == "batch"
        kind = _REJECTED if file.stamp.status == "rejected" else _SCORING if is_scoring else _REQUESTS
        if tally.rows and not (is_scoring and self._tallies[kind].rows >= ENOUGH_ROWS):
            self._tallies[kind].add(tally)
            self._days[kind].append(day)

    def judged(self, surveyor: _Surveyor) -> list[Recent]:
        tallies = ((kind, days, self._tallies[kind]) for kind, days in self._days.items())
        return [Recent(kind, min(d), max(d), t.rows, t.errors, surveyor.judge(t)) for kind, d, t in tallies]


def _served_version(version: Version, surveyor: _Surveyor, tally: Tally) -> ServedVersion:
    levels = surveyor.levels.by_name
    return ServedVersion(
        version=version.number,
        meanings={name: level.meaning for name, level in levels.items()},
        in_training={name: level.in_training for name, level in levels.items() if level.in_training is not None},
        published_metrics=version.metrics,
        **surveyor.fields(tally),
    )
