"""Compares one target's results for the candidate, the current model and a trivial guess, with bootstrap intervals."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from prefect_tensorflow.errors import listed
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.dependence import Dependence
from prefect_tensorflow.evaluation.estimates import SIDES, AnswerCounts, Estimate, Scores
from prefect_tensorflow.evaluation.intervals import bootstrap_scores, skill_with_error
from prefect_tensorflow.evaluation.results import Evidence, Lead, TargetEvidence
from prefect_tensorflow.objectives.joint import JointObjective, prefixed
from prefect_tensorflow.objectives.metrics import Directions, Metrics, Results, format_metric
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.spec.evaluation import Evaluate

LEAST_ROWS_OF_A_SLICE = 30
"""A slice with fewer rows gets no interval."""
_ENOUGH_PAIRED_ROWS = 1000
"""Scoring both models on this many unseen test rows, or on half of all, tells more than a recorded score does."""
USEFUL_SKILL = 0.1
"""A model is useful if it removes this share of a guess's loss."""
USEFUL_RANKING = 0.3
"""The same for the AUC, as a share of the way from 0.5 to 1. It is the AUC 0.65, which explains about as much."""
_LEAST_ROWS_FOR_A_LEAD = 10


@dataclass(frozen=True)
class Comparison:
    """The results of one target on all rows. Its methods take the numbers of the rows that they are to look at."""

    prefix: str
    """What the names of the target's metrics start with."""
    metrics: Directions
    weights: Floats
    dependence: Dependence
    has_target: Mask
    candidate: Results
    trivial: Results
    current: Results | None = None
    is_fair: Mask = field(default_factory=lambda: np.zeros(0, bool))
    """For each row, whether the current model can be judged on it, since it has not learned from it."""

    @property
    def labelled_rows(self) -> Indices:
        return np.flatnonzero(self.has_target)

    @property
    def usual_rows(self) -> Indices:
        """The labelled rows without those whose target is an outlier, which would make any two models look alike."""
        rows = self.labelled_rows
        return np.delete(rows, self.candidate.take(rows).outliers()) if len(rows) else rows

    def scores(self, rows: Indices, recorded: Mapping[str, Estimate]) -> Scores:
        """The candidate's scores, beside the current model's on the fair rows, or else beside its `recorded` ones."""
        rows = rows[self.has_target[rows]]
        fair = rows[self.is_fair[rows]] if self.current else rows[:0]
        if len(fair) == len(rows) > 0:
            scores = self._bootstrap(rows, self.current)
        else:
            scores = self._bootstrap(rows, None).against_recorded(recorded)
            is_enough = len(fair) >= max(min(len(rows) / 2, _ENOUGH_PAIRED_ROWS), LEAST_ROWS_OF_A_SLICE)
            if is_enough or (len(fair) and not scores.change):
                scores = self._bootstrap(fair, self.current).replace(rows=scores.rows, candidate=scores.candidate)
        sides = {side: prefixed(self.prefix, getattr(scores, side)) for side in SIDES}
        return scores.replace(**sides, counts=self._counts(rows))

    def trivial_metrics(self) -> Metrics:
        rows = self.labelled_rows
        metrics = self.trivial.take(rows).metrics(self.weights[rows]) if self.weights[rows].any() else {}
        return {self.prefix + name: value for name, value in metrics.items() if name in self.metrics}

    def lead(self, scores: Scores) -> Lead | None:
        """The candidate's lead over the trivial guess, given its scores on all rows. None if no row can show it.

        Where there is an AUC it measures the lead, since a model can rank well and still have poor probabilities.
        """
        rows = self.usual_rows
        if not (measured := self.skill(self.candidate, rows)):
            return None
        skill, error = measured
        is_clear = len(rows) >= _LEAST_ROWS_FOR_A_LEAD and skill > 2 * error
        auc = scores.candidate.get(f"{self.prefix}auc")
        if auc is None or auc.value is None:
            words = f"its loss is {abs(skill):.0%} {'below' if skill > 0 else 'above'} that of a guess"
            return Lead(
                value=skill, margin=2 * error, useful=USEFUL_SKILL, is_clear=is_clear, rows=len(rows), in_words=words
            )
        words = f"auc is {format_metric(auc.value)}, where a guess has 0.5"
        return Lead(
            value=2 * auc.value - 1,
            margin=auc.margins and 2 * auc.margins[1],
            useful=USEFUL_RANKING,
            is_clear=is_clear or (auc.low is not None and auc.low > 0.5),
            rows=len(rows),
            in_words=f"{words}, but hardly any rows have the rarer class" if auc.margins is None else words,
        )

    def skill(self, model: Results, rows: Indices) -> tuple[float, float] | None:
        """The share of the trivial guess's loss that a model removes, and its standard error."""
        if not len(rows):
            return None
        weights, dependence = self.weights[rows], self.dependence.take(rows)
        return skill_with_error(model.take(rows), self.trivial.take(rows), weights, dependence)

    def current_skill(self) -> float | None:
        """The current model's `skill`, on the usual rows on which it can be judged."""
        rows = self.usual_rows
        measured = self.skill(self.current, rows[self.is_fair[rows]]) if self.current else None
        return measured[0] if measured else None

    def _bootstrap(self, rows: Indices, current: Results | None) -> Scores:
        candidate = self.candidate.take(rows) if len(rows) else None
        paired = current.take(rows) if current else None
        return bootstrap_scores(self.metrics, candidate, paired, self.weights[rows], self.dependence.take(rows))

    def _counts(self, rows: Indices) -> dict[str, AnswerCounts]:
        weights = self.weights[rows]
        if not weights.any() or (answers := self.candidate.take(rows).positive_rows()) is None:
            return {}
        is_positive, is_flagged = answers
        flagged = float(np.average(is_flagged, weights=weights))
        return {self.prefix: AnswerCounts(positives=int(is_positive.sum()), flagged=flagged)}


def evidence_of(
    objective: JointObjective,
    settings: Evaluate,
    scores: Scores,
    comparisons: Mapping[str, Comparison],
    baseline: Baseline | None,
) -> Evidence:
    """The evidence from the scores on all rows. `comparisons` has each target's by its prefix, if there are rows."""
    targets = {}
    for prefix, part in objective.by_prefix.items():
        comparison = comparisons.get(prefix)
        targets[prefix] = TargetEvidence(
            name=part.target_name if prefix else None,
            metrics=[prefix + name for name in part.metrics(settings)] if prefix else list(scores.candidate),
            guarded_metrics=[prefix + name for name in part.guarded_metrics],
            lead=comparison.lead(scores) if comparison else None,
            current_lead=_current_lead(comparison, scores, baseline) if baseline and comparison else None,
            current_was_tested=baseline is not None and baseline.was_tested(prefix),
            current_has_leaked=bool(baseline and baseline.leak and baseline.has_target(prefix)),
        )
        if baseline:
            targets[prefix] = targets[prefix].replace(obstacle=_obstacle(targets[prefix], prefix, scores, baseline))
    evidence = Evidence(
        scores=scores, targets=list(targets.values()), positive_labels=objective.positive_labels(settings)
    )
    if not baseline:
        return evidence.replace(comparison="There is no current model to compare with.")
    gaps = []
    if baseline.dropped_targets and not any(target.obstacle for target in targets.values()):
        gaps.append(f"The model does not predict {listed(baseline.dropped_targets)}, which {baseline.name} does")
    objections = []
    # New names for labels are worth a remark. Labels that have changed places would mislead the model's callers.
    for counterpart in baseline.counterparts.values():
        if renamed := {new: old for new, old in counterpart.old_names.items() if new != old}:
            answers = f"The model answers {listed(renamed)} where {baseline.name} answers {listed(renamed.values())}"
            if settings.default_gate and not renamed.keys().isdisjoint(counterpart.old_names.values()):
                objections.append(f"{answers}, so a label has changed its meaning for those who call it")
            else:
                gaps.append(answers)
    return evidence.replace(
        objections=objections,
        baseline=baseline.version.number,
        comparison=_comparison_in_words(targets, scores, baseline),
        gaps=gaps,
    )


def _obstacle(target: TargetEvidence, prefix: str, scores: Scores, baseline: Baseline) -> str | None:
    """Why the current model cannot be compared with on this target, or None if it can."""
    if not baseline.has_target(prefix):
        return baseline.mismatch or f"{baseline.name} has another target or task"
    if target.main_metric(scores):
        return None
    if baseline.leak:
        rows = baseline.obstacle or "it may have learned from rows that give the test rows away"
        return f"{baseline.name} {baseline.leak}, which flatters its recorded score, and {rows}"
    return f"{baseline.name} has no recorded score" if scores.rows else "there are no test rows"


def _current_lead(comparison: Comparison, scores: Scores, baseline: Baseline) -> float | None:
    """The current model's lead over a guess, if it is useful: the lesser of its recorded lead and its lead here."""
    if not baseline.has_target(comparison.prefix):
        return None
    their_prefix = baseline.counterparts[comparison.prefix].prefix
    metrics, skill = ({}, None) if baseline.leak else (baseline.version.metrics, baseline.version.skill)
    auc = f"{comparison.prefix}auc"
    if auc in scores.candidate and scores.candidate[auc].value is not None:
        then, now = metrics.get(f"{their_prefix}auc"), scores.current.get(auc, Estimate(value=None)).value
        leads, useful = [2 * area - 1 for area in (then, now) if area is not None], USEFUL_RANKING
    else:
        then = metrics.get(f"{their_prefix}r2") if their_prefix else skill
        leads, useful = [lead for lead in (then, comparison.current_skill()) if lead is not None], USEFUL_SKILL
    if not leads and not baseline.was_tested(comparison.prefix):
        return useful  # A model that had no test rows may be a good one.
    return min(leads) if leads and min(leads) >= useful else None


def _comparison_in_words(targets: Mapping[str, TargetEvidence], scores: Scores, baseline: Baseline) -> str:
    """A sentence for each way in which some of the targets were compared."""
    ways = defaultdict(list)
    for prefix, target in targets.items():
        if not (metric := target.main_metric(scores)):
            continue
        if metric not in scores.compared:
            cause = baseline.counterparts[prefix].renaming or baseline.obstacle
            cause = cause or "it may have learned from some of the test rows, as the split has changed"
            way = f"the recorded score of {baseline.name}, since {cause}"
        elif (rows := scores.compared[metric].rows) == scores.rows_of(metric):
            way = f"{baseline.name} on the same rows"
        else:
            way = f"{baseline.name} on {rows:,} test rows that neither model learned from"
        ways[way].append(target.name)
    sentences = [
        f"Compared with {way}." if len(names) == len(targets) else f"Compared with {way}, for {listed(names)}."
        for way, names in ways.items()
    ]
    if sentences and baseline.leak:
        sentences.append(f"Its recorded score is not compared, as it {baseline.leak}, which flatters that score.")
    return " ".join(sentences)
