"""Measures how far apart two rows of one entity must be for their labels not to overlap.

A label such as "churns within 90 days" sums up a window of time. The windows of two rows share less the further apart
the rows are, so the mean squared difference of their labels, the *variogram*, rises with the lag. It stops rising at
the window's length. That knee is the horizon.

    difference |    ______________
               |   /
               |  /
               |_/________________ lag
                    horizon
"""

from typing import Literal, NamedTuple, Self

import numpy as np

from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.spec.durations import Duration, Times

Overlap = Literal["none", "lasting", "unknown"] | int
"""How many steps the labels overlap. `lasting` ones do so for longer than the data shows."""

_MOST_LAGS = 800
_LEAST_PAIRS = 30
_RISE = 4 / 3
"""Labels overlap only if they differ by so many times more at a longer lag than at the shortest."""
_STANDARD_ERRORS = 3
_FLATTER = 3
"""At a knee, the slope falls to less than one part in so many."""
_BEND = 1.5
"""A line is straight if neither end is flatter than the whole by more than this factor."""
_CONSTANT = 0.02
"""Labels are facts about their entities if they differ within one this much less often than between two."""
_ROWS_FOR_A_MEAN = 5
_MONTH = Duration("1mo").length


class Variogram(NamedTuple):
    """For each lag in steps from 1 on: how much an entity's labels differ, and in how many pairs of its rows."""

    differences: Floats
    pairs: Floats
    spread: float
    """The standard deviation of one pair's difference."""

    @classmethod
    def of(cls, entities: Floats, steps: Floats, labels: Floats) -> Self:
        """The rows are sorted by entity and time. `steps` are their times, in units of the usual step."""
        sums, pairs, squares = np.zeros(_MOST_LAGS + 1), np.zeros(_MOST_LAGS + 1), 0.0
        earlier = np.arange(len(entities))
        for offset in range(1, _MOST_LAGS + 1):
            earlier = earlier[earlier + offset < len(entities)]
            earlier = earlier[entities[earlier] == entities[earlier + offset]]
            if not len(earlier):
                break
            elapsed, change = steps[earlier + offset] - steps[earlier], labels[earlier + offset] - labels[earlier]
            is_counted = (elapsed > 0) & (elapsed < _MOST_LAGS)
            lags = np.maximum(np.rint(elapsed[is_counted]), 1).astype(int)
            differences = change[is_counted] ** 2
            sums += np.bincount(lags, differences, len(sums))
            pairs += np.bincount(lags, minlength=len(pairs))
            squares += np.sum(differences**2)
        longest = np.flatnonzero(pairs >= _LEAST_PAIRS).max(initial=0)
        variance = squares / max(pairs.sum(), 1) - (sums.sum() / max(pairs.sum(), 1)) ** 2
        known = slice(1, longest + 1)
        return cls(sums[known] / np.maximum(pairs[known], 1), pairs[known], max(variance, 0) ** 0.5)

    def rises_after(self, lag: int) -> bool:
        """Whether labels differ clearly more from this lag to its double than at the shortest lag."""
        later = slice(lag - 1, 2 * lag)
        first, pairs = self.differences[0], self.pairs[later].sum()
        if not (pairs and self.pairs[0]):
            return False
        level = np.average(self.differences[later], weights=self.pairs[later])
        error = self.spread * (1 / self.pairs[0] + 1 / pairs) ** 0.5
        return bool(level > max(_RISE * first, first + _STANDARD_ERRORS * error))

    def knee(self) -> int | None:
        """The lag at which the best fit of two straight lines bends, if the second is much flatter than the first."""
        lags = np.arange(1, len(self.pairs) + 1)
        # Long lags are many and move together. Unweighted, their chance would decide the fit.
        weights = np.sqrt(self.pairs / lags)
        fits = []
        for lag in range(2, len(lags)):
            lines = np.column_stack([np.ones(len(lags)), np.minimum(lags, lag), np.maximum(lags, lag)])
            fitted = np.linalg.lstsq(lines * weights[:, None], self.differences * weights)[0]
            fits.append((np.sum(((lines @ fitted - self.differences) * weights) ** 2), lag, fitted[1], fitted[2]))
        if not fits:
            return None
        _, lag, before, after = min(fits)
        return lag if before > max(_FLATTER * after, 0) and self.rises_after(lag) else None

    def is_sharp_at(self, lag: int) -> bool:
        """Whether it is straight up to this lag and flat from there, as for a sum over a window.

        That of a level which wanders and returns bends slowly, and that of a season falls again.
        """
        width = min(max(lag // 4, 1), len(self.pairs) - lag)
        first, early, late, at, after = self.differences[[0, width, lag - width - 1, lag - 1, lag + width - 1]]
        least_rise = (at - first) * width / (lag - 1) / _BEND
        is_straight, stays_up = (
            min(early - first, at - late) > least_rise,
            _BEND * self.differences[lag:][:lag].min() > at,
        )
        return bool(is_straight and stays_up and at - late > _FLATTER * abs(after - at))


def usual_step(entities: Floats, times: Times, is_timestamp: bool) -> float:
    """The median time from one row of an entity to its next. Calendar months count with their mean length."""
    elapsed = np.diff(times)[(np.diff(entities) == 0) & (np.diff(times) > 0)]
    step = float(np.quantile(elapsed, 0.5, method="lower"))
    months = round(step / _MONTH) if is_timestamp else 0
    return months * _MONTH if months and abs(step / months - _MONTH) < 0.03 * _MONTH else step


def overlap_of(entities: Floats, steps: Floats, labels: Floats, are_classes: bool) -> Overlap:
    """How far the labels of one entity overlap. The arguments are as for `Variogram.of`, and a label may be NaN."""
    entities, steps, labels = (values[np.isfinite(labels)] for values in (entities, steps, labels))
    values, counts = np.unique(labels, return_counts=True)
    shares = counts / max(len(labels), 1)
    is_pair, differs_between = np.diff(entities) == 0, 1 - np.sum(shares**2)
    if len(shares) < 2 or is_pair.sum() < _LEAST_PAIRS:
        return "none"
    starts = np.flatnonzero(np.concatenate([[True], ~is_pair]))
    firsts = np.repeat(labels[starts], np.diff(starts, append=len(labels)))
    if np.sum(labels != firsts) / is_pair.sum() < _CONSTANT * differs_between:
        return "lasting"
    # Classes become a number, which is 1 for the commonest, so that their seasons can be taken out too.
    numbers = 1.0 * (labels == values[counts.argmax()]) if are_classes else _without_outliers(labels)
    numbers = _without_common_movement(numbers, steps)
    variogram = Variogram.of(entities, steps, numbers)
    if len(variogram.pairs) < 2:
        between_entities = 2 * numbers.var()
        return "unknown" if np.any(_RISE * variogram.differences < between_entities) else "none"
    if (knee := variogram.knee()) and (are_classes or variogram.is_sharp_at(knee)):
        return knee
    # A number that keeps moving away is a level such as a price, and its next value is a fair thing to predict.
    middle = len(variogram.pairs) // 2 + 1
    keeps_rising = (
        variogram.rises_after(middle) and variogram.differences[middle - 1] > _BEND * variogram.differences[0]
    )
    return "lasting" if are_classes and keeps_rising else "none"


def as_duration(length: float, is_timestamp: bool) -> Duration:
    """A length of time in the largest unit in which it is whole, or of which it has at least ten."""
    if not is_timestamp:
        return Duration(f"{length:.9f}")
    months = length / _MONTH
    if abs(months - round(months)) < 1e-6:
        return Duration(f"{round(months)}mo")
    amounts = {unit: length / Duration(f"1{unit}").length for unit in ("d", "h", "min", "s")}
    unit = next((unit for unit, amount in amounts.items() if amount >= 10 or amount.is_integer()), "s")
    return Duration(f"{max(round(amounts[unit]), 1)}{unit}")


def _without_outliers(labels: Floats) -> Floats:
    return np.clip(labels, *np.quantile(labels, [0.01, 0.99]))


def _without_common_movement(labels: Floats, steps: Floats) -> Floats:
    """The labels less the mean of all at their time, which takes out trends and seasons."""
    _, periods, rows = np.unique(np.rint(steps - steps.min()), return_inverse=True, return_counts=True)
    return labels - (np.bincount(periods, labels) / rows)[periods] if np.median(rows) >= _ROWS_FOR_A_MEAN else labels
