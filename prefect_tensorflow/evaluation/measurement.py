"""Measures a model, the current model and a trivial guess on scored rows, target by target."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from prefect_tensorflow.evaluation.baseline import Baseline, Counterpart
from prefect_tensorflow.evaluation.comparison import LEAST_ROWS_OF_A_SLICE, USEFUL_SKILL, Comparison, evidence_of
from prefect_tensorflow.evaluation.dependence import MOST_PERIODS, periods_of
from prefect_tensorflow.evaluation.estimates import SIDES, Estimate, Scores
from prefect_tensorflow.evaluation.intervals import bootstrap_scores
from prefect_tensorflow.evaluation.judged_rows import JudgedRows
from prefect_tensorflow.evaluation.results import Evidence, Period, RuleComparison
from prefect_tensorflow.evaluation.slicing import slices_of
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.export.scoring import Scorer
from prefect_tensorflow.features import privacy
from prefect_tensorflow.objectives.base import Benchmarks, Objective, Outputs
from prefect_tensorflow.objectives.joint import JointObjective, JointResults, has_value, prefixed, under
from prefect_tensorflow.objectives.metrics import Metrics, Results, range_of, skill_of
from prefect_tensorflow.plugins import CustomMetric
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate

_AnyObjective = Objective | JointObjective
_ROWS_OF_A_PERIOD = 50


@dataclass
class Measurements:
    """What the rows show: the evidence for the verdict, and what the report and the version's record need besides."""

    evidence: Evidence
    skill: float | None = None
    """The share of the trivial guess's loss that the model removes, over all targets."""
    results: list[JointResults] = field(default_factory=list)
    """For the charts: the model's, and then the current model's if it was compared on all rows."""
    weights: Floats = field(default_factory=lambda: np.ones(0))
    is_weighted: bool = False


class Measurer:
    """Measures one model. `training` has the statistics of its training rows, from which a trivial guess is made.

    Of a model that was never exported, only the objective is given. Without a `baseline`, any second outputs that the
    rows have are those of another model with the same objective.
    """

    def __init__(
        self,
        model: Scorer | JointObjective,
        baseline: Baseline | None,
        spec: Spec,
        benchmarks: Benchmarks,
        training: Statistics,
    ) -> None:
        self._scorer = None if isinstance(model, JointObjective) else model
        self._objective = model if isinstance(model, JointObjective) else model.objective
        self._baseline, self._spec, self._settings = baseline, spec, spec.evaluate
        self._benchmarks, self._training = benchmarks, training
        self._parts = self._objective.by_prefix
        self._custom = [plugins.load(metric, CustomMetric, "evaluate.metrics") for metric in spec.evaluate.metrics]
        self._recorded_scores = baseline.recorded.scores if baseline else None
        self._custom_names = {metric.name: not metric.higher_is_better for metric in self._custom}

    def measure(self, rows: JudgedRows | None) -> Measurements:
        """The metrics on all the rows, and on each slice and period of them."""
        if rows is None or not rows.scored.weights.sum():
            return self._without_rows(0, [])
        if count := rows.rows_not_finite:
            return self._without_rows(len(rows), [f"The model's output is NaN or infinite for {count:,} rows"])
        comparisons = {prefix: self._compare(rows, prefix) for prefix in self._parts}
        everything = [*comparisons.values(), *self._compare_custom_metrics(rows)]
        scores = self._scores(everything, np.arange(len(rows)), self._recorded_scores)
        evidence = self._evidence(scores, comparisons).replace(
            slices={name: self._slices(everything, rows, name) for name in self._settings.sliced_columns},
            periods=_by_period(list(comparisons.values()), rows),
            rule=self.against_the_rule(rows),
            dependence=rows.dependence.in_words,
            other_rows=_without_outliers(list(comparisons.values())),
            trivial={name: value for each in everything for name, value in each.trivial_metrics().items()},
        )
        models = [self._objective, *(self._current_objective_if_alike(rows) if rows.is_fair.all() else [])]
        pairs, weights = zip(models, rows.scored.outputs, strict=False), rows.scored.weights
        results = [objective.results(rows.scored.columns, outputs, self._settings) for objective, outputs in pairs]
        usual = np.delete(np.arange(len(weights)), results[0].outliers())
        skill = skill_of(results[0].take(usual), self._guess(self._objective, rows, "").take(usual), weights[usual])
        return Measurements(evidence, skill and skill[0], results, weights, is_weighted=bool(rows.schema.weight))

    def own_scores(self, rows: JudgedRows) -> Scores:
        """Only the model's own scores on all the rows."""
        comparisons = [*(self._compare(rows, prefix) for prefix in self._parts), *self._compare_custom_metrics(rows)]
        return presentable(self._scores(comparisons, np.arange(len(rows)), None))

    def against_the_rule(self, rows: JudgedRows) -> RuleComparison | None:
        """The model beside the rule in `evaluate.baseline`, if there is one, on the rows that have its answer."""
        if (rule := self._settings.baseline) is None:
            return None
        part, columns = self._objective.part_for_rule(rule), rows.scored.columns
        prefix, truth, answers = self._objective.prefix_of(part), columns[part.target_name], columns[rule.column]
        answered = np.flatnonzero(has_value(truth) & has_value(answers))
        weights, directions = rows.scored.weights[answered], part.metrics(self._settings)
        scores, reading = bootstrap_scores(directions, None, None, weights), ""
        if weights.any():
            theirs, names, reading = part.rule_results(
                truth.take(answered), answers.take(answered), weights, self._settings
            )
            own = part.results(columns, under(prefix, rows.scored.outputs[0]), self._settings).take(answered)
            directions = {name: directions[name] for name in names}
            scores = bootstrap_scores(directions, own, theirs, weights, rows.dependence.take(answered))
        return RuleComparison(
            column=rule.column,
            metric=prefix + next(iter(directions)),
            scores=presentable(scores.replace(**{side: prefixed(prefix, getattr(scores, side)) for side in SIDES})),
            unanswered=int(has_value(truth).sum()) - len(answered),
            reading=reading,
        )

    def on_rows_of_baseline(self, rows: JudgedRows) -> Scores:
        """Both models' scores on rows from the current model's records, by the labels that those have."""
        assert self._baseline
        comparisons = []
        for prefix, counterpart in self._baseline.counterparts.items():
            if counterpart.is_same and not counterpart.renaming:
                own, theirs = self._parts[prefix].target, counterpart.objective.target
                new_names = {old: new for new, old in counterpart.old_names.items()}
                labelled = rows.relabelled(theirs.name, own.name, new_names) if own and theirs else rows
                comparisons.append(self._compare(labelled, prefix))
        return presentable(self._scores(comparisons, np.arange(len(rows)), None))

    # Results

    def _compare(self, rows: JudgedRows, prefix: str) -> Comparison:
        """The comparison for the target whose metrics have this prefix."""
        part, scored, is_alone = self._parts[prefix], rows.scored, len(self._parts) == 1
        outputs = under(prefix, scored.outputs[0])
        has_target = has_value(scored.columns[part.target.name]) if part.target else np.ones(len(scored.weights), bool)
        comparison = Comparison(
            prefix=prefix,
            metrics=part.metrics(self._settings) | (self._custom_names if is_alone else {}),
            weights=scored.weights,
            dependence=rows.dependence,
            has_target=has_target,
            candidate=self._results(part, rows, outputs, self._scorer, self._settings),
            trivial=self._guess(part, rows, prefix),
        )
        if rows.unseen is None:
            return comparison
        if not self._baseline:
            other = self._results(part, rows, under(prefix, scored.outputs[1]), None, self._settings)
            return dataclasses.replace(comparison, current=other, is_fair=rows.is_fair)
        counterpart = self._baseline.counterparts.get(prefix)
        if not counterpart or counterpart.renaming:
            return comparison
        current, is_fair = self._results_of_counterpart(part, counterpart, rows), rows.is_fair
        if not counterpart.is_same:
            # A model of another target is a baseline only if it would serve for this one.
            skill = comparison.skill(current, np.flatnonzero(is_fair & comparison.has_target))
            if not skill or skill[0] < USEFUL_SKILL:
                return comparison
        return dataclasses.replace(comparison, current=current, is_fair=is_fair)

    def _results_of_counterpart(self, part: Objective, counterpart: Counterpart, rows: JudgedRows) -> Results:
        """The current model's results on the judged model's target, whose labels get the names that it knows."""
        assert self._baseline
        settings, old_names = self._settings, counterpart.old_names
        if old_names:
            rows = rows.relabelled(part.target_name, part.target_name, old_names)
            positive = next(iter(part.positive_labels(settings).values()), "")
            settings = settings.model_copy(update={"positive_label": old_names.get(positive)})
        objective = dataclasses.replace(counterpart.objective, target=part.target)
        outputs = under(counterpart.prefix, rows.scored.outputs[1])
        return self._results(objective, rows, outputs, self._baseline.scorer, settings)

    def _compare_custom_metrics(self, rows: JudgedRows) -> list[Comparison]:
        """With several targets, a custom metric is given the outputs of all, and so needs a comparison of its own."""
        if len(self._parts) == 1 or not self._custom:
            return []
        scored, models = rows.scored, [self._objective, *self._current_objective_if_alike(rows)]
        candidate, *current = (
            self._results(objective, rows, outputs, None, self._settings)
            for objective, outputs in zip(models, scored.outputs, strict=False)
        )
        every_row, trivial = np.ones(len(scored.weights), bool), self._guess(self._objective, rows, "")
        comparison = Comparison("", self._custom_names, scored.weights, rows.dependence, every_row, candidate, trivial)
        return [dataclasses.replace(comparison, current=current[0], is_fair=rows.is_fair) if current else comparison]

    def _results(
        self, objective: _AnyObjective, rows: JudgedRows, outputs: Outputs, scorer: Scorer | None, settings: Evaluate
    ) -> Results:
        """A model's results on the rows. Those of a whole model have the custom metrics and the scorer's benchmarks."""
        results = objective.results(rows.scored.columns, outputs, settings)
        if len(self._parts) > 1 and not isinstance(objective, JointObjective):
            return results
        constant = objective.benchmark_metrics(self._benchmarks, scorer.read_asset) if scorer else {}
        if not constant and not self._custom:
            return results
        truth = rows.scored.columns[objective.judged_columns[0]].to_numpy(zero_copy_only=False)
        return _WithExtraMetrics(results, constant, self._custom, truth, objective.outputs_for_plugins(outputs))

    def _guess(self, objective: _AnyObjective, rows: JudgedRows, prefix: str) -> Results:
        """The results of a trivial guess. For weighted rows it is fitted to them, as statistics have no weights."""
        outputs = objective.trivial_outputs(self._training, under(prefix, rows.scored.outputs[0]))
        if rows.schema.weight:
            return objective.results(rows.scored.columns, outputs, self._settings).best_guess(rows.scored.weights)
        return self._results(objective, rows, outputs, None, self._settings)

    def _current_objective_if_alike(self, rows: JudgedRows) -> list[JointObjective]:
        """The current model's objective, if it was scored and has just the model's targets under the same names."""
        if rows.unseen is None:
            return []
        if not self._baseline:
            return [self._objective]
        objective, counterparts = self._baseline.version.card.objective, self._baseline.counterparts
        has_same_names = [target.name for target in objective.targets] == [t.name for t in self._objective.targets]
        alike = [each for each in counterparts.values() if each.is_same and not each.renaming and not each.old_names]
        return [objective] if has_same_names and len(alike) == len(self._parts) else []

    # Scores

    def _scores(self, comparisons: Sequence[Comparison], rows: Indices, recorded: Scores | None) -> Scores:
        parts = [comparison.scores(rows, self._recorded(comparison.prefix, recorded)) for comparison in comparisons]
        return Scores.merged(parts, len(rows))

    def _recorded(self, prefix: str, scores: Scores | None) -> dict[str, Estimate]:
        """What the current model had for the metrics with this prefix, among its recorded `scores`."""
        if not self._baseline or not scores:
            return {}
        if prefix in self._parts:
            return self._baseline.recorded_for(self._parts[prefix], prefix, self._settings, scores)
        return {} if self._baseline.dropped_targets else scores.candidate  # For the custom metrics of several targets.

    def _slices(self, comparisons: Sequence[Comparison], rows: JudgedRows, name: str) -> dict[str, Scores]:
        is_gated = any(gate.slice == name for gate in self._settings.gates)
        recorded = self._baseline.recorded.slices.get(name, {}) if self._baseline else {}
        earlier = () if rows.is_fair.all() else recorded  # Recorded scores need the slices to stay the same.
        is_id = privacy.holds_ids(rows.schema[name], self._spec)
        slices = slices_of(rows.schema[name], rows.scored.columns[name], is_gated, is_id, earlier)
        return {
            value: presentable(self._scores(comparisons, members, recorded.get(value)), LEAST_ROWS_OF_A_SLICE)
            for value, members in slices.items()
        }

    def _without_rows(self, rows: int, objections: list[str]) -> Measurements:
        """The measurements if no row can be judged. Only benchmarks have values then."""
        names = self._objective.metrics(self._settings) | self._custom_names
        scores = bootstrap_scores(names, None, None, np.zeros(rows))
        constant = self._objective.benchmark_metrics(self._benchmarks, self._scorer.read_asset) if self._scorer else {}
        for name, value in constant.items():
            scores.candidate[name] = scores.candidate[name].replace(value=value, low=value, high=value)
        if len(self._parts) == 1:
            scores = scores.against_recorded(self._recorded("", self._recorded_scores))
        evidence = self._evidence(scores, {})
        return Measurements(evidence.replace(objections=[*objections, *evidence.objections]))

    def _evidence(self, scores: Scores, comparisons: dict[str, Comparison]) -> Evidence:
        evidence = evidence_of(self._objective, self._settings, scores, comparisons, self._baseline)
        return evidence.replace(scores=presentable(scores))


def _by_period(comparisons: list[Comparison], rows: JudgedRows) -> list[Period]:
    """The model's own scores in each period of the rows. One of very few rows would tell of single ones."""
    if (times := rows.dependence.times) is None:
        return []
    places, periods = periods_of(times, int(np.clip(len(rows) // _ROWS_OF_A_PERIOD, 1, MOST_PERIODS))), []
    alone = [dataclasses.replace(comparison, current=None) for comparison in comparisons]
    for place in range(places.max() + 1):
        if len(members := np.flatnonzero(places == place)) >= privacy.MIN_ROWS:
            scores = Scores.merged([comparison.scores(members, {}) for comparison in alone], len(members))
            start, end = rows.span_of(members)
            periods.append(Period(start=start, end=end, scores=presentable(scores, LEAST_ROWS_OF_A_SLICE)))
    return periods


def _without_outliers(comparisons: list[Comparison]) -> dict[str, Scores]:
    """For each target that has outliers, both models' scores without them, by the words that name those rows."""
    by_words = defaultdict(list)
    for comparison in comparisons:
        usual = comparison.usual_rows
        if comparison.current and (outliers := len(comparison.labelled_rows) - len(usual)):
            words = "without the outlier" if outliers == 1 else f"without the {outliers:,} outliers"
            by_words[words].append(comparison.scores(usual, {}))
    return {words: presentable(Scores.merged(parts, parts[0].rows)) for words, parts in by_words.items()}


def presentable(scores: Scores, least_rows: int = 0) -> Scores:
    """The scores as people are shown them.

    An interval is clipped to its metric's range. It is left out if it rests on fewer than `least_rows`, or if it has
    no width and is not that of a change.
    """

    def shown(metric: str, estimate: Estimate, is_change: bool) -> Estimate:
        if estimate.low is None or estimate.high is None:
            return estimate
        if estimate.rows < least_rows or (estimate.low == estimate.high and not is_change):
            return estimate.replace(low=None, high=None)
        least, most = range_of(metric)
        return estimate if is_change else estimate.replace(low=max(estimate.low, least), high=min(estimate.high, most))

    sides = {
        side: {metric: shown(metric, estimate, side == "change") for metric, estimate in getattr(scores, side).items()}
        for side in SIDES
    }
    return scores.replace(**sides)


@dataclass
class _WithExtraMetrics(Results):
    """An objective's results, with the user's custom metrics and the `constant` ones of benchmarks added."""

    results: Results
    constant: Metrics
    custom: list[CustomMetric]
    truth: np.ndarray
    outputs: Outputs

    def metrics(self, weights: Floats) -> Metrics:
        return self.results.metrics(weights) | self._extra(weights)

    def resampled_metrics(self, resamples: Floats) -> list[Metrics]:
        built_in = self.results.resampled_metrics(resamples)
        return [metrics | self._extra(weights) for metrics, weights in zip(built_in, resamples, strict=True)]

    def _extra(self, weights: Floats) -> Metrics:
        custom = {metric.name: if_finite(metric.compute(self.truth, self.outputs, weights)) for metric in self.custom}
        return self.constant | custom

    def losses(self) -> Floats:
        return self.results.losses()

    def outliers(self) -> Indices:
        return self.results.outliers()

    def deciding_rows(self) -> dict[str, Mask]:
        return self.results.deciding_rows()

    def positive_rows(self) -> tuple[Mask, Mask] | None:
        return self.results.positive_rows()

    def take(self, rows: np.ndarray) -> Self:
        outputs = {name: values[rows] for name, values in self.outputs.items()}
        return type(self)(self.results.take(rows), self.constant, self.custom, self.truth[rows], outputs)


def if_finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
