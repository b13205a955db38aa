"""Divides an experiment's rows into folds, by the rule that sets its test rows apart.

Each fold's model has training rows and validation rows of its own, so the rows that it scores decide nothing.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.evaluation.dependence import periods_of
from prefect_tensorflow.preprocessing.splits import SplitRule, hash_rows
from prefect_tensorflow.preprocessing.timeline import Part, Timeline, TimeRange, is_complete
from prefect_tensorflow.schema.arrays import Indices, Mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.spec.durations import Duration, Times

NO_FOLD = -1
_SCORED_SHARE = 0.5
"""In a split by time: the latest share of the rows, which is scored. Earlier rows would have too little history."""


class Fold(NamedTuple):
    """The numbers of the rows that one model learns from, is validated on, and scores."""

    train: Indices
    validation: Indices
    scored: Indices


def shuffled_folds(table: pa.Table, schema: Schema, rule: SplitRule, count: int, earlier: Indices) -> list[Fold]:
    """Folds in which the rows stay together that the rule keeps together, such as copies or those of one entity.

    They are stratified by the first target. A row keeps the fold that it has in `earlier`, unless that is `NO_FOLD`.
    """
    wanted = {(column.name, bool(column.formula)) for column in rule.columns}
    columns = [column for column in schema.columns if (column.in_file.name, bool(column.formula)) in wanted]
    rule = rule.replace(columns=columns, test=0.0, counts_rows=rule.counts_rows or not columns)
    cells, positions = [Cells.of(table[column.name]) for column in columns], np.arange(len(table))
    hashes = rule.hashes(cells, positions)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    if len(firsts) < max(count, 3):
        raise InvalidDataError(
            f"folds: without the test rows there are only {len(firsts)} different rows or groups, which is too few for "
            f"{count} folds. Add data, or ask for fewer folds."
        )
    dealt = np.empty(len(firsts), np.int64)
    dealt[np.argsort(_strata(table[schema.targets[0]])[firsts], kind="stable")] = np.arange(len(firsts)) % count
    kept = dealt.copy()
    kept[groups[earlier != NO_FOLD]] = earlier[earlier != NO_FOLD]
    places = (kept if len(np.unique(kept)) == count else dealt)[groups]
    folds = []
    for place in range(count):
        parts = rule.replace(seed=rule.seed + 1 + place).parts(cells, positions)
        folds.append(_fold(places != place, parts == SPLITS.index("validation"), places == place))
    return folds


def rolling_starts(times: Times, count: int, earlier: list[float]) -> list[float]:
    """The first time of each of up to `count` folds. They are the `earlier` ones, unless the data has moved on."""
    dated = times[np.isfinite(times)]
    later = dated[dated >= np.quantile(dated, 1 - _SCORED_SHARE, method="higher")]
    if earlier:
        sizes, usual = np.histogram(dated, [*earlier, np.inf])[0], len(later) / len(earlier)
        if usual / 2 <= sizes.min() and sizes.max() <= 2 * usual:
            return earlier
    places = periods_of(later, count)
    return [float(later[places == place].min()) for place in range(places.max() + 1)]


def rolling_folds(times: Times, starts: list[float], horizon: Duration | None, rule: SplitRule) -> list[Fold]:
    """A fold from each start to the next, whose model learns only from the labels that are complete by its start.

    There is none for a start before which no label is complete.
    """
    parts, rule, folds = _parts_of(times, rule.period), rule.replace(test=0.0), []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        timeline = Timeline(horizon, starts={"test": start}).split([p for p in parts if _starts_before(p, start)], rule)
        validation_start = timeline.starts.get("validation", start)
        is_validation = is_complete(times, horizon, start) & (times >= validation_start)
        is_learned = is_complete(times, horizon, validation_start) | is_validation
        if is_learned.any():
            folds.append(_fold(is_learned, is_validation, (times >= start) & (times < end)))
    if not folds:
        raise InvalidDataError(
            "Without the test rows, the history is too short for a model that learns from earlier rows than it scores. "
            "Add earlier rows, or check data.label_horizon."
        )
    return folds


def _fold(is_learned: Mask, is_validation: Mask, is_scored: Mask) -> Fold:
    if not (is_learned & ~is_validation).any():
        is_validation = np.zeros_like(is_validation)
    return Fold(*map(np.flatnonzero, (is_learned & ~is_validation, is_learned & is_validation, is_scored)))


def _strata(target: pa.ChunkedArray) -> np.ndarray:
    """A number for each row that sorts it next to those with the same label, or a similar value."""
    return target.to_numpy() if pa.types.is_floating(target.type) else hash_rows({"": Cells.of(target)}, len(target))


def _parts_of(times: Times, period: float) -> list[Part]:
    """The rows by period, as a `Timeline` takes them."""
    ordered = np.sort(times[np.isfinite(times)])
    numbers, firsts = np.unique(ordered // period, return_index=True)
    return [
        Part("train", str(int(number)), len(own), TimeRange(own[0], own[-1]))
        for number, own in zip(numbers, np.split(ordered, firsts[1:]), strict=True)
    ]


def _starts_before(part: Part, time: float) -> bool:
    return part.times is not None and part.times.first < time
