"""The change in a forecast's metrics: how much of it chance can explain, and which way is better."""

import math

import numpy as np
from scipy import special

from prefect_tensorflow.evaluation.dependence import LEAST_GROUPS, MOST_PERIODS, periods_of
from prefect_tensorflow.evaluation.estimates import Estimate, Scores
from prefect_tensorflow.objectives.forecast import ForecastResults
from prefect_tensorflow.objectives.metrics import Metrics
from prefect_tensorflow.schema.arrays import Indices


def over_stretches(scores: Scores, own: ForecastResults, other: ForecastResults, backtests: Indices) -> Scores:
    """The scores of two forecasts, with intervals of the changes that allow for luck on single days.

    A holiday or a storm moves all series at once, and a few backtests do not show how much such days matter. So a
    jackknife leaves out one stretch of the steps' periods at a time. `backtests` has that of each window.
    """
    horizon, stretches = own.truth.shape[1], np.zeros(own.truth.shape, np.intp)
    periods = backtests[:, None] * horizon + np.arange(horizon)
    stretches[own.is_scored] = periods_of(periods[own.is_scored].astype(np.float64), MOST_PERIODS)
    if (count := int(stretches.max()) + 1) <= len(np.unique(backtests)):
        return scores

    def without(stretch: int, results: ForecastResults) -> Metrics:
        return results.only(stretches != stretch).metrics(np.ones(len(backtests)))

    pairs, changes = [(without(n, own), without(n, other)) for n in range(count)], dict(scores.change)
    for name in changes.keys() & pairs[0][0].keys():
        ours, theirs = np.array([[metrics[name] for metrics in pair] for pair in pairs], np.float64).T
        margin = float(np.std(ours - theirs)) * math.sqrt(count - 1) * _student(count)
        if (own_margins := changes[name].margins) and not math.isnan(margin):
            changes[name] = _with_margins(changes[name], *(max(each, margin) for each in own_margins))
    return scores.replace(change=changes)


def over_time(change: Estimate, backtests: list[float | None], origins: int) -> Estimate:
    """A change from a recorded score, with an interval that allows for harder and easier periods.

    How much those differ is measured between the recorded `backtests`, so a single one gives no interval. The present
    score is from so many `origins`.
    """
    values = [value for value in backtests if value is not None]
    if change.margins is None or len(values) < 2:
        return change.replace(low=None, high=None)
    margin = float(np.std(values, ddof=1)) * math.sqrt(1 / len(values) + 1 / origins) * _student(len(values))
    return _with_margins(change, *(math.hypot(own, margin) for own in change.margins))


def around_ideals(scores: Scores, ideals: dict[str, float]) -> Scores:
    """The scores in which the change of a metric with an ideal value is that of its distance from it."""
    changes = dict(scores.change)
    for name, ideal in ideals.items():
        if scores.has_change(name):
            own = scores.compared.get(name, scores.candidate[name])
            changes[name] = _change_of_distance(own, scores.current[name], scores.change[name], ideal)
    aiming = {name: estimate.replace(ideal=ideals.get(name)) for name, estimate in scores.candidate.items()}
    return scores.replace(candidate=aiming, change=changes)


def _change_of_distance(own: Estimate, other: Estimate, change: Estimate, ideal: float) -> Estimate:
    assert own.value is not None
    assert other.value is not None
    now, before = own.value - ideal, other.value - ideal
    distance = change.replace(value=abs(now) - abs(before), low=None, high=None, ideal=ideal)
    if change.margins is None:
        return distance
    margin = max(change.margins)
    if now * before < 0:  # On opposite sides of the ideal, what moves both values alike no longer cancels.
        margin = max(margin, sum(max(each.margins or (0,)) for each in (own, other)))
    return _with_margins(distance, margin, margin)


def _with_margins(estimate: Estimate, below: float, above: float) -> Estimate:
    assert estimate.value is not None
    return estimate.replace(low=estimate.value - below, high=estimate.value + above)


def _student(parts: int) -> float:
    """The standard errors in half a 95% interval. Student's t for two or three parts would hide the largest changes."""
    return float(special.stdtrit(max(parts, LEAST_GROUPS) - 1, 0.975))
