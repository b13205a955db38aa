"""Measures a forecaster on its windows, beside seasonal naive, the current model and a forecast of the user's own."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from prefect_tensorflow.evaluation.comparison import LEAST_ROWS_OF_A_SLICE
from prefect_tensorflow.evaluation.estimates import SIDES, Scores
from prefect_tensorflow.evaluation.forecast_gates import deciding_metric
from prefect_tensorflow.evaluation.forecasts.changes import around_ideals, over_stretches
from prefect_tensorflow.evaluation.forecasts.current_model import CurrentModel
from prefect_tensorflow.evaluation.forecasts.judged_windows import JudgedWindows
from prefect_tensorflow.evaluation.intervals import bootstrap_scores
from prefect_tensorflow.evaluation.measurement import if_finite, presentable
from prefect_tensorflow.evaluation.results import Backtest, Evidence, RuleComparison, TargetEvidence
from prefect_tensorflow.evaluation.slicing import slices_of
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.features import privacy
from prefect_tensorflow.objectives.forecast import DIRECTIONS, QUANTILE_METRICS, Forecast, ForecastResults
from prefect_tensorflow.objectives.metrics import Directions, Metrics, Results
from prefect_tensorflow.plugins import CustomMetric
from prefect_tensorflow.schema.arrays import Floats, Mask
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec import Spec

_POINT_METRICS = {name: is_lower for name, is_lower in DIRECTIONS.items() if name not in QUANTILE_METRICS}


@dataclass(frozen=True)
class ForecastMeasurer:
    """Measures one model's `results` on the `judged` windows. The rows of its `Scores` count the steps.

    Example:
        measurer = ForecastMeasurer(judged, judged.results_of(forecaster), spec)
        mase = measurer.evidence(sliced=[]).metrics["mase"]
    """

    judged: JudgedWindows
    results: ForecastResults
    spec: Spec
    current: CurrentModel | None = None

    def evidence(self, sliced: Sequence[Column]) -> Evidence:
        """All that the gates need. `sliced` has the columns of the spec's slices."""
        everywhere = self.judged.is_scored
        naive, current = self.against_naive(everywhere), self.current
        evidence = self.against_the_current_model()
        return evidence.replace(
            slices={column.name: self._slices(column) for column in sliced},
            rule=self._against_the_rule(),
            naive=naive,
            leads=self._leads(deciding_metric(naive)),
            trivial={name: estimate.value for name, estimate in naive.current.items()},
            dependence=self._dependence_in_words(),
            baseline=current.number if current else None,
            comparison=" ".join(filter(None, [self._comparison_in_words(evidence.scores), *self.judged.notes])),
        )

    def against_the_current_model(self) -> Evidence:
        """The evidence on all steps together, without that on any other forecast."""
        target = TargetEvidence(
            name=None,
            metrics=list(self._metrics),
            guarded_metrics=list(Forecast.guarded_metrics),
            lead=None,
            obstacle=self.current.obstacle if self.current else None,
            is_forecast=True,
        )
        count = np.count_nonzero(self.judged.is_scored & ~self.results.is_scored)
        objections = [f"The model's forecast is NaN or infinite for {count:,} steps"] if count else []
        return Evidence(scores=self._scores(self.judged.is_scored), targets=[target], objections=objections)

    def own_scores(self, steps: Mask, other: ForecastResults | None = None) -> Scores:
        """The model's scores in the built-in metrics, and the change from any other forecast of the same windows."""
        return self._bootstrap(DIRECTIONS, steps, other)

    def against_naive(self, steps: Mask) -> Scores:
        return self._bootstrap(_POINT_METRICS, steps, self.judged.naive)

    def backtests(self, training_rows: int) -> list[Backtest]:
        """The scores from each origin, oldest first."""
        judged, backtests = self.judged, []
        for number in np.unique(judged.backtests):
            steps = judged.is_scored & (judged.backtests == number)[:, None]
            (start, end), scores, naive = judged.span_of(steps), self._scores(steps), self.against_naive(steps)
            backtests.append(Backtest(start=start, end=end, scores=scores, naive=naive, training_rows=training_rows))
        return backtests

    def slices(self, column: Column) -> Iterator[tuple[str, Mask]]:
        """Yields the name and the steps of each slice of a column."""
        judged, is_gated = self.judged, any(gate.slice == column.name for gate in self.spec.evaluate.gates)
        if not len(judged):
            return
        places, is_id = np.flatnonzero(judged.is_scored), privacy.holds_ids(column, self.spec)
        for name, members in slices_of(column, judged.values_of(column), is_gated, is_id).items():
            steps = np.zeros(judged.truth.shape, bool)
            steps.flat[places[members]] = True
            yield name, steps

    @functools.cached_property
    def _custom(self) -> list[CustomMetric]:
        return [plugins.load(metric, CustomMetric, "evaluate.metrics") for metric in self.spec.evaluate.metrics]

    @property
    def _metrics(self) -> Directions:
        return DIRECTIONS | {metric.name: not metric.higher_is_better for metric in self._custom}

    def _slices(self, column: Column) -> dict[str, Scores]:
        return {name: presentable(self._scores(steps), LEAST_ROWS_OF_A_SLICE) for name, steps in self.slices(column)}

    def _scores(self, steps: Mask) -> Scores:
        """The model's scores on these steps, beside the current model's on those that it can be judged on."""
        own = self._bootstrap(self._metrics, steps, None)
        if self.current is None or (theirs := self.current.results) is None:
            return own
        names = self._metrics if theirs.levels == self.results.levels else _POINT_METRICS
        return self._bootstrap(names, steps, theirs).replace(rows=own.rows, candidate=own.candidate)

    def _leads(self, metric: str) -> list[bool]:
        """For each backtest that has the metric, whether the model is ahead of seasonal naive."""
        backtests, naive = self.judged.backtests, self.judged.naive
        weightings = (backtests == np.unique(backtests)[:, None]).astype(np.float64)
        ours, theirs = ([each[metric] for each in side.resampled_metrics(weightings)] for side in (self.results, naive))
        return [own < other for own, other in zip(ours, theirs, strict=True) if own is not None and other is not None]

    def _against_the_rule(self) -> RuleComparison | None:
        if (rule := self.spec.evaluate.baseline) is None:
            return None
        theirs = self.judged.results_of_points(self.judged.own_numbers_of(rule.column))
        scores = self._bootstrap(_POINT_METRICS, self.judged.is_scored, theirs)
        unanswered = int(self.results.is_scored.sum()) - scores.rows
        return RuleComparison(column=rule.column, metric=deciding_metric(scores), scores=scores, unanswered=unanswered)

    def _bootstrap(self, names: Directions, steps: Mask, other: ForecastResults | None) -> Scores:
        """The scores on those of the steps that the model and any other forecast have."""
        steps = steps & self.results.is_scored & (other.is_scored if other else True)
        windows, count = np.flatnonzero(steps.any(axis=1)), int(steps.sum())
        if not count:
            return bootstrap_scores(names, None, None, np.zeros(0))
        own = self.results.take(windows).only(steps[windows])
        theirs = other.take(windows).only(steps[windows]) if other else None
        weights, dependence = np.ones(len(windows)), self.judged.dependence.take(windows)
        if custom := [metric for metric in self._custom if metric.name in names]:
            rival = _WithCustomMetrics(theirs, custom) if theirs else None
            scores = bootstrap_scores(names, _WithCustomMetrics(own, custom), rival, weights, dependence)
        else:
            scores = bootstrap_scores(names, own, theirs, weights, dependence)
        if theirs:
            scores = over_stretches(scores, own, theirs, self.judged.backtests[windows])
        sides = {side: {n: e.replace(rows=count) for n, e in getattr(scores, side).items()} for side in SIDES}
        return presentable(around_ideals(scores.replace(rows=count, **sides), self.results.ideals))

    def _comparison_in_words(self, scores: Scores) -> str:
        if (current := self.current) is None:
            return "There is no current model to compare with."
        if current.results is None or not scores.compared:
            return ""
        if (rows := scores.compared["mae"].rows) == scores.rows:
            sentence = f"Compared with {current.name} on the same windows."
        else:
            sentence = f"Compared with {current.name} on {rows:,} steps that both forecast and neither learned from."
        if current.results.levels != self.results.levels:
            sentence += " It has other quantiles, so only the medians and the means are compared."
        return sentence

    def _dependence_in_words(self) -> str:
        judged = self.judged
        if not len(judged):
            return ""
        groups, origins = int(judged.dependence.groups.max()) + 1, int(judged.backtests.max()) + 1
        units = f"{groups:,} {'series' if groups == len(np.unique(judged.windows.series)) else 'windows'}"
        if judged.dependence.periods is not None:
            return f"Chance is measured over {units} and {origins} origins."
        return f"Chance is measured over {units}, and for a difference also over the periods."


@dataclass(frozen=True)
class _WithCustomMetrics(Results):
    """Forecast results with the user's metrics, which are given a row for each scored step."""

    results: ForecastResults
    custom: list[CustomMetric]

    def metrics(self, weights: Floats) -> Metrics:
        truth, outputs = self._steps
        of_steps = np.repeat(weights, self.results.is_scored.sum(axis=1))
        custom = {metric.name: if_finite(metric.compute(truth, outputs, of_steps)) for metric in self.custom}
        return self.results.metrics(weights) | custom

    def losses(self) -> Floats:
        return self.results.losses()

    def deciding_rows(self) -> dict[str, Mask]:
        return self.results.deciding_rows()

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.results.take(rows), self.custom)

    @functools.cached_property
    def _steps(self) -> tuple[Floats, dict[str, Floats]]:
        results = self.results
        outputs = {"prediction": results.prediction, "mean": results.mean, "quantiles": results.quantiles}
        return results.truth[results.is_scored], {name: values[results.is_scored] for name, values in outputs.items()}
