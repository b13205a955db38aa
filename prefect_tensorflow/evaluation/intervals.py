"""Measures metrics with 95% intervals, for one model or for two on the same rows.

A Poisson bootstrap draws the rows of an entity together. Periods are too few to be drawn, so a jackknife leaves out
one at a time, and widens the interval by what they add. The folds of a cross-validation widen that of a change alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from prefect_tensorflow.evaluation.dependence import LEAST_GROUPS, Dependence, added_by_periods
from prefect_tensorflow.evaluation.estimates import Estimate, Scores
from prefect_tensorflow.objectives.metrics import Directions, Metrics, Results, skill_of
from prefect_tensorflow.schema.arrays import Floats, Indices

_RESAMPLES = 200
_MAX_ROWS = 5_000
"""Above this many rows, the spread is measured on a sample of them and scaled down by the square root of its share."""
_LEAST_SAMPLED_GROUPS = 100
_MAX_ROWS_OF_GROUPS = 20_000
"""A sample of large groups is thinned to this many rows, which can only widen the intervals."""


def bootstrap_scores(
    names: Directions,
    candidate: Results | None,
    current: Results | None,
    weights: Floats,
    dependence: Dependence | None = None,
) -> Scores:
    """The named metrics of the candidate, with their intervals.

    With a current model, it also gives that model's metrics and the change from them. An interval has no width if no
    resample changes the value, and a metric that rests on too few independent rows has none.
    """
    rows = len(weights)
    if candidate is None or not weights.sum():
        undefined = {name: Estimate(value=None, lower_is_better=names[name], rows=rows) for name in names}
        return Scores(rows=rows, candidate=undefined)
    dependence = dependence or Dependence.none(rows)
    table = _MetricTable(list(names), [candidate, current] if current else [candidate], weights)
    exact, errors = table.values(weights), table.bootstrap_errors(dependence.groups)
    margins = _margins_of_periods(table, dependence, errors)
    if current and dependence.folds is not None:
        margins[-1] = np.maximum(margins[-1], _margins_of_folds(table, dependence.folds, errors)[-1])
    deciding = candidate.deciding_rows()
    support = [int(np.count_nonzero(np.bincount(dependence.groups, weights * deciding.get(n, 1)))) for n in names]

    def estimates(side: int) -> dict[str, Estimate]:
        found = map(_estimate, exact[side], errors[:, side].T, margins[side], support)
        return {n: e.replace(lower_is_better=names[n], rows=rows) for n, e in zip(names, found, strict=True)}

    own = estimates(0)
    if not current:
        return Scores(rows=rows, candidate=own)
    return Scores(rows=rows, candidate=own, compared=own, current=estimates(1), change=estimates(2))


def skill_with_error(
    model: Results, trivial: Results, weights: Floats, dependence: Dependence
) -> tuple[float, float] | None:
    """What `skill_of` gives, with a standard error that allows for both entities and periods."""
    measured, periods = skill_of(model, trivial, weights, dependence.groups), dependence.periods
    if measured is None or periods is None:
        return measured
    over_periods, over_cells = (skill_of(model, trivial, weights, groups) for groups in (periods, dependence.cells))
    assert over_periods
    assert over_cells
    added = added_by_periods(over_periods[1] * _widening(int(periods.max()) + 1), over_cells[1])
    return measured[0], math.hypot(measured[1], added)


@dataclass(frozen=True)
class _MetricTable:
    """The metrics of one or two models in arrays of shape [sides, metrics], with NaN where one is undefined.

    The sides are the models, and then the first model less the last.
    """

    names: list[str]
    models: list[Results]
    weights: Floats

    def values(self, weights: Floats) -> Floats:
        return self._as_array([model.metrics(weights) if weights.any() else {} for model in self.models])

    def bootstrap_errors(self, groups: Indices) -> Floats:
        """How far each resample of the groups moves the values, in the shape [resamples, sides, metrics]."""
        sample, draws, share = _resamples(groups)
        # The sample itself comes first. A resample that has no weight has no metrics.
        weightings = np.vstack([self.weights[sample], self.weights[sample] * draws])
        has_weight, shape = weightings.any(axis=1), (len(self.models) + 1, len(self.names))
        measured = np.full((len(weightings), *shape), np.nan)
        by_model = (model.take(sample).resampled_metrics(weightings[has_weight]) for model in self.models)
        measured[has_weight] = np.reshape(list(map(self._as_array, zip(*by_model, strict=True))), (-1, *shape))
        return (measured[1:] - measured[0]) * share**0.5

    def jackknife_errors(self, periods: Indices) -> Floats:
        """The standard errors that leaving out one period at a time gives."""
        left_out = [self.values(self.weights * (periods != period)) for period in range(periods.max() + 1)]
        return np.std(left_out, axis=0) * (len(left_out) - 1) ** 0.5

    def _as_array(self, by_model: Sequence[Metrics]) -> Floats:
        values = np.array([[metrics.get(name) for name in self.names] for metrics in by_model], np.float64)
        return np.vstack([values, values[0] - values[-1]])


def _margins_of_periods(table: _MetricTable, dependence: Dependence, errors: Floats) -> Floats:
    """What the periods add to each interval, given the `errors` of the bootstrap over groups."""
    if (periods := dependence.periods) is None:
        return np.zeros(errors.shape[1:])
    if dependence.cells.max() > dependence.groups.max():  # Otherwise no group spans two periods, and is a cell itself.
        errors = table.bootstrap_errors(dependence.cells)
    over_periods = table.jackknife_errors(periods) * special.stdtrit(periods.max(), 0.975)
    return np.vectorize(added_by_periods)(over_periods, _margins_of_resamples(errors))


def _margins_of_folds(table: _MetricTable, folds: Indices, errors: Floats) -> Floats:
    """What the luck of each fold's training adds. Without it, another seed alone often looks like a clear change."""
    folds = np.unique(folds, return_inverse=True)[1]
    # Student's t for two or three folds would hide even the largest changes.
    over_folds = table.jackknife_errors(folds) * special.stdtrit(max(folds.max(), LEAST_GROUPS - 1), 0.975)
    return np.vectorize(added_by_periods)(over_folds, _margins_of_resamples(errors))


def _margins_of_resamples(errors: Floats) -> Floats:
    return np.ma.masked_invalid(errors).std(axis=0).filled(np.nan) * special.ndtri(0.975)


def _resamples(groups: Indices) -> tuple[Indices, Indices, float]:
    """A sample of the rows, how often each is drawn in each resample, and the share of the groups that it holds."""
    random, sizes = np.random.default_rng(0), np.bincount(groups)
    order = random.permutation(len(sizes))
    fitting = int(np.searchsorted(np.cumsum(sizes[order]), _MAX_ROWS, "right"))
    chosen = order[: max(fitting, _LEAST_SAMPLED_GROUPS)]
    sample = np.flatnonzero(np.isin(groups, chosen))
    if len(sample) > _MAX_ROWS_OF_GROUPS:
        sample = np.sort(random.choice(sample, _MAX_ROWS_OF_GROUPS, replace=False))
    drawn, places = np.unique(groups[sample], return_inverse=True)
    return sample, random.poisson(1.0, (_RESAMPLES, len(drawn)))[:, places], len(chosen) / len(sizes)


def _estimate(value: float, errors: Floats, margin_of_periods: float, support: int) -> Estimate:
    """The value with the interval that the resamples' errors give, if it rests on enough independent rows."""
    errors = errors[np.isfinite(errors)]
    if not np.isfinite(value) or len(errors) < _RESAMPLES / 2 or support < LEAST_GROUPS:
        return Estimate(value=value if np.isfinite(value) else None)
    below, above = _widening(support) * np.quantile(errors, [0.025, 0.975])
    below, above = math.hypot(min(below, 0), margin_of_periods), math.hypot(max(above, 0), margin_of_periods)
    return Estimate(value=value, low=value - below, high=value + above)


def _widening(groups: int) -> float:
    """How much wider an interval must be that rests on so few groups. It is about what Student's t allows for."""
    return special.stdtrit(groups - 1, 0.975) / special.ndtri(0.975) * (groups / (groups - 1)) ** 0.5
