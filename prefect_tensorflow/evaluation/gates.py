"""The gates: the limits that the spec sets on a model's metrics, and the default gate, which needs no setting."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.evaluation import forecast_gates
from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.period_gate import in_each_period
from prefect_tensorflow.evaluation.results import Evidence, GateResult, TargetEvidence
from prefect_tensorflow.objectives.metrics import format_metric, metric_title
from prefect_tensorflow.registry.versions import Shortfall
from prefect_tensorflow.spec.evaluation import Evaluate, Gate

SCORE_TOLERANCE = 0.01
"""How much worse a main metric between 0 and 1 may become."""
ERROR_TOLERANCE = 0.02
"""How much worse an error may become, as a share of the current model's."""
_COLLAPSE_TOLERANCES = 5
"""A guarded metric has collapsed if it loses this many tolerances, and also half its lead over a trivial guess."""
_RISK = 0.01
"""How often chance may make an equally good model look clearly worse. All targets share it. At this rate, two
false alarms in twenty retrainings are rare."""
_RISK_AGAINST_A_RECORD = 0.005
"""The same against a recorded score. That score was lucky more often than not, since it got its model published."""


@dataclass(frozen=True)
class _GatedMetric:
    """One metric on one set of rows."""

    metric: str
    scores: Scores
    rows_in_words: str = ""
    """The words that name the rows, such as a slice. Empty for all test rows."""

    @property
    def key(self) -> str:
        return f"{self.metric} {self.rows_in_words}".strip()

    @property
    def is_paired(self) -> bool:
        """Whether both models were scored on the same rows."""
        return self.metric in self.scores.compared


@dataclass(frozen=True)
class _Loss:
    """How much worse a model is than the one that it is measured against. A gain is a negative loss."""

    before: float
    now: float
    amount: float
    chance: float | None
    """How much of it chance can explain, or None if the rows are too few to say."""
    best_version: int | None = None
    """The version that it is measured against, if that is an earlier and better one than the current."""


@dataclass(frozen=True)
class Gates:
    """Applies the spec's gates and the default gate to the evidence on one model."""

    settings: Evaluate
    evidence: Evidence
    earlier_shortfalls: Mapping[str, Shortfall]
    """How far the current version is behind the best one on its test rows."""
    compares: bool = True
    """False for the current model itself, which only has to keep the limits."""

    def results(self) -> list[GateResult]:
        results = [GateResult.of(False, objection.rstrip(".")) for objection in self.evidence.objections]
        if self.compares:
            results += map(GateResult.skipped, self.evidence.gaps)
        for gate in self.settings.gates:
            results += self._limits(gate)
            results += self._max_regression(gate)
        results += self._against_the_rule()
        if not self.settings.default_gate:
            return [*results, *self._without_the_default_gate()]
        for target in self.evidence.targets:
            comparisons = list(self._against_the_current_model(target)) if self.compares else []
            results += comparisons
            if target.is_forecast:
                results += forecast_gates.against_seasonal_naive(self.evidence, ERROR_TOLERANCE)
                results += forecast_gates.of_the_range(self.evidence.scores)
                continue
            against_a_guess = self._against_a_guess(target)
            # A guess is the weaker baseline, so it is mentioned only where it adds something.
            is_a_guess = target.lead is not None and target.lead.is_a_guess
            outcomes = {result.outcome for result in comparisons if result.outcome != "skipped"}
            if is_a_guess or against_a_guess.outcome not in outcomes:
                results.append(against_a_guess)
            if self.compares:
                results += in_each_period(self.evidence, target)
        return results

    def any_loss(self) -> str | None:
        """A sentence on why the model may be worse than the current one, however slightly. None if it is no worse."""
        for target in self.evidence.targets:
            if not (main := target.main_metric(self.evidence.scores)):
                if target.current_has_leaked:
                    continue
                return "It cannot be compared with the current model."
            gated = _GatedMetric(main, self.evidence.scores)
            if (loss := _loss_since_current(gated)).amount > 0:
                return f"{self._change_in_words(gated, loss)}."
        return None

    def shortfalls(self) -> dict[str, Shortfall]:
        """For each metric in which the model is behind the best version on these test rows, how far."""
        scores, shortfalls = self.evidence.scores, {}
        all_gated = [_GatedMetric(metric, scores) for metric in scores.change]
        all_gated += [gated for gate in self.settings.gates if gate.slice for gated in self._gated_metrics(gate)]
        for gated in all_gated:
            if gated.is_paired and gated.scores.has_change(gated.metric):
                loss = self._loss(gated)
                if loss.amount > 0 and (version := loss.best_version or self.evidence.baseline):
                    shortfall = Shortfall(value=loss.now, best=loss.before, version=version, chance=loss.chance)
                    shortfalls[gated.key] = shortfall
        return shortfalls

    # The spec's gates

    def _gated_metrics(self, gate: Gate) -> list[_GatedMetric]:
        """The gate's metric on each slice that has rows of its target, or else on all rows."""
        slices = [
            _GatedMetric(gate.metric, scores, f"where {quoted(gate.slice)} is {quoted(value)}")
            for value, scores in self.evidence.slices.get(gate.slice or "", {}).items()
            if scores.rows_of(gate.metric)
        ]
        return slices or [_GatedMetric(gate.metric, self.evidence.scores)]

    def _limits(self, gate: Gate) -> Iterator[GateResult]:
        for gated in self._gated_metrics(gate):
            title, estimate = self._title(gated), gated.scores.candidate[gate.metric]
            if estimate.value is None:
                yield GateResult.of(False, f"{title} is undefined on its {estimate.rows:,} rows")
                continue
            stated = f"{title} is {format_metric(estimate.value)}"
            if gate.min is not None:
                yield GateResult.of(estimate.value >= gate.min, f"{stated}, and must be at least {gate.min:g}")
            if gate.max is not None:
                yield GateResult.of(estimate.value <= gate.max, f"{stated}, and must be at most {gate.max:g}")

    def _max_regression(self, gate: Gate) -> Iterator[GateResult]:
        """A limit that the user has set must be shown to hold, so it fails where it cannot be applied."""
        evidence = self.evidence
        if gate.max_regression is None or not self.compares:
            return
        if evidence.baseline is None:
            yield GateResult.skipped(f"max_regression of {gate.metric} does not apply to a first model")
            return
        targets = [target for target in evidence.targets if gate.metric in target.metrics]
        obstacle = targets[0].obstacle if targets else None
        has_leaked = any(target.current_has_leaked for target in targets or evidence.targets)
        for gated in self._gated_metrics(gate):
            if gated.scores.has_change(gate.metric) and not obstacle:
                # Between scores on other rows, chance alone would fail a tight limit half of the time.
                allows_chance = not gated.is_paired and gated.scores.change[gate.metric].chance is not None
                yield self._regression(gated, gate.max_regression, allows_chance)
            elif gated.scores.candidate[gate.metric].value is not None:
                cause = obstacle or f"version {evidence.baseline} has no value for it"
                problem = f"max_regression of {self._title(gated)} cannot be applied, as {cause}"
                # A published model has no override, so a slice that it has no record of would fail it for good.
                is_excused = has_leaked or (gate.slice and evidence.is_of_baseline)
                yield GateResult.skipped(problem) if is_excused else GateResult.of(False, problem)
        for words, scores in evidence.other_rows.items():
            if scores.has_change(gate.metric) and not gate.slice:
                gated = _GatedMetric(gate.metric, scores, words)
                yield self._regression(gated, gate.max_regression, allows_chance=False)

    def _against_the_rule(self) -> Iterator[GateResult]:
        """The model must score better than the user's rule. If chance may explain its lead, that stays undecided."""
        if (rule := self.evidence.rule) is None:
            return
        scores, title = rule.scores, metric_title(rule.metric, self.evidence.positive_labels)
        if not scores.has_change(rule.metric):
            cause = f"{title} is undefined on the {scores.rows:,} rows that have a value in it"
            yield GateResult.of(False, f"The model cannot be compared with {rule.name}, as {cause}")
            return
        own, theirs = (format_metric(side[rule.metric].value) for side in (scores.candidate, scores.current))
        figures, change = f"{title} is {own} against {theirs} {rule.rows_in_words}".strip(), scores.change[rule.metric]
        if change.worsening >= 0:
            yield GateResult.of(False, f"The model does not beat {rule.name}: {figures}")
        elif change.is_clear:
            yield GateResult.of(True, f"The model beats {rule.name}: {figures}")
        else:
            yield GateResult.skipped(
                f"The test rows are too few to tell whether the model beats {rule.name}: {figures}"
            )

    # The default gate

    def _without_the_default_gate(self) -> Iterator[GateResult]:
        """Says so if no gate of the spec's takes the default gate's place for some target."""
        with_a_gate = {gate.metric for gate in self.settings.gates}
        with_a_gate.update([self.evidence.rule.metric] if self.evidence.rule else [])
        for target in self.evidence.targets:
            if with_a_gate.isdisjoint(target.metrics):
                yield GateResult.skipped(f"No gate judges the model{target.of_name}, as evaluate.default_gate is false")

    def _against_a_guess(self, target: TargetEvidence) -> GateResult:
        """The model must beat a trivial guess, and must not lose half of the current model's lead over it."""
        lead, model = target.lead, f"model{target.of_name}"
        if lead is None:
            untested = f"No test row shows that the {model} beats a guess"
            is_step_back = self.compares and target.current_was_tested
            return GateResult.of(False, untested) if is_step_back else GateResult.skipped(untested)
        if lead.is_a_guess:
            return GateResult.of(False, f"The {model} is no better than a guess: {lead.in_words}")
        half = (target.current_lead or 0) / 2 if self.compares else 0
        is_clear_loss = lead.is_clearly_below(half) and not self._is_left_to_the_spec(target, self.evidence.scores)
        if half and lead.value < half and (is_clear_loss or not lead.is_clear):
            problem = f"The {model} has lost over half of the lead that version {self.evidence.baseline} had"
            return GateResult.of(False, f"{problem} over a guess: {lead.in_words}")
        if not lead.is_clear:
            doubt = f"The {lead.rows:,} test rows are too few to tell whether the {model} beats a guess"
            return GateResult.skipped(f"{doubt}: {lead.in_words}")
        return GateResult.of(True, f"The {model} beats a guess: {lead.in_words}")

    def _against_the_current_model(self, target: TargetEvidence) -> Iterator[GateResult]:
        """The main metric must not be clearly worse, and no guarded metric may collapse."""
        limited, of_target = self._limited_metrics, target.of_name
        if target.obstacle and target.main_metric(self.evidence.scores):
            yield GateResult.skipped(
                f"{target.obstacle.capitalize()}, so both models were scored on the new labels{of_target}"
            )
        elif target.obstacle:
            yield GateResult.skipped(f"The model{of_target} has nothing to be compared with, as {target.obstacle}")
        for words, scores in {"": self.evidence.scores, **self.evidence.other_rows}.items():
            if not (main := target.main_metric(scores)) or self._is_left_to_the_spec(target, scores):
                continue
            if main not in limited:
                yield self._regression(_GatedMetric(main, scores, words), _tolerance(main, scores), allows_chance=True)
            guarded = (m for m in _guarded(target, scores) if m != main and m not in limited and scores.has_change(m))
            collapses = (result for metric in guarded for result in self._collapse(_GatedMetric(metric, scores, words)))
            yield from itertools.islice(collapses, 1)  # They tend to collapse together, and one says it all.

    def _collapse(self, gated: _GatedMetric) -> Iterator[GateResult]:
        """A model can rank as well as ever and yet decide badly, so each guarded metric gets a wide limit."""
        current, guess = gated.scores.current[gated.metric], self.evidence.trivial.get(gated.metric)
        lead = 0 if current.value is None or guess is None else current.value - guess
        lead = -lead if current.lower_is_better else lead
        least = _COLLAPSE_TOLERANCES * _tolerance(gated.metric, gated.scores)
        if lead < least and not current.lower_is_better:
            return  # There is no lead to lose. With a rare class, accuracy is often given up in order to find it.
        result = self._regression(gated, max(lead / 2, least), allows_chance=True)
        if result.outcome == "failed":
            yield result

    @property
    def _limited_metrics(self) -> set[str]:
        """The metrics for which the spec has a `max_regression` on all rows."""
        return {gate.metric for gate in self.settings.gates if gate.max_regression is not None and not gate.slice}

    @property
    def _is_of_forecasts(self) -> bool:
        return any(target.is_forecast for target in self.evidence.targets)

    def _is_left_to_the_spec(self, target: TargetEvidence, scores: Scores) -> bool:
        """Whether the main metric itself has collapsed, and the spec has a limit that says if that is acceptable."""
        main = target.main_metric(scores)
        if main is None or main not in self._limited_metrics:
            return False
        return scores.change[main].worsening > _COLLAPSE_TOLERANCES * _tolerance(main, scores)

    # Comparing one metric

    def _regression(self, gated: _GatedMetric, allowed: float, allows_chance: bool) -> GateResult:
        """Fails if the loss is above `allowed`. With `allows_chance`, one that chance can explain is left undecided."""
        loss = self._loss(gated)
        change = self._change_in_words(gated, loss)
        if loss.amount <= 0:
            return GateResult.of(True, change)
        if loss.amount <= allowed:
            return GateResult.of(True, f"{change}, which is within the {allowed:.3g} that is allowed")
        risk = (_RISK if gated.is_paired else _RISK_AGAINST_A_RECORD) / len(self.evidence.targets)
        widening = NormalDist().inv_cdf(risk) / NormalDist().inv_cdf(0.025)  # From a 95% interval to one at this risk.
        may_be_chance = loss.chance is None or loss.amount <= loss.chance * widening
        if self._is_of_forecasts and (gated.is_paired or loss.chance is None):
            may_be_chance &= not forecast_gates.is_far_worse(loss.amount, loss.before, gated.scores.rows)
        if allows_chance and may_be_chance:
            return GateResult.skipped(f"{change}, and the test rows are too few to tell that from chance")
        return GateResult.of(False, f"{change}, which is more than the {allowed:.3g} that is allowed")

    def _loss(self, gated: _GatedMetric) -> _Loss:
        """The loss since the current version or, if the test rows are unchanged, since the best version on them."""
        loss, earlier = _loss_since_current(gated), self.earlier_shortfalls.get(gated.key)
        # That the current model scores just what it did shows that the rows and their labels are the same.
        if not (earlier and gated.is_paired and math.isclose(earlier.value, loss.before, rel_tol=1e-5)):
            return loss
        chance = None if loss.chance is None or earlier.chance is None else math.hypot(loss.chance, earlier.chance)
        ideal = gated.scores.change[gated.metric].ideal
        origin = earlier.best if ideal is None else ideal
        behind = abs(earlier.value - origin) - abs(earlier.best - origin)
        return _Loss(earlier.best, loss.now, loss.amount + behind, chance, earlier.version)

    def _title(self, gated: _GatedMetric) -> str:
        return f"{metric_title(gated.metric, self.evidence.positive_labels)} {gated.rows_in_words}".strip()

    def _change_in_words(self, gated: _GatedMetric, loss: _Loss) -> str:
        before, now = format_metric(loss.before), format_metric(loss.now)
        if before == now:
            return f"{self._title(gated)} stays at {now}"
        origin = f"{before} in version {loss.best_version}" if loss.best_version else before
        return f"{self._title(gated)} {'rose' if loss.now > loss.before else 'fell'} from {origin} to {now}"


def _guarded(target: TargetEvidence, scores: Scores) -> list[str]:
    """The metrics that must not collapse. Against a record, recall stands in for F1, which moves with the rows."""

    def stand_in(metric: str) -> str:
        prefix, slash, name = metric.rpartition("/")
        recall = f"{prefix}{slash}recall"
        return recall if name == "f1" and recall in target.metrics and metric not in scores.compared else metric

    return [stand_in(metric) for metric in target.guarded_metrics]


def _loss_since_current(gated: _GatedMetric) -> _Loss:
    before, change = gated.scores.current[gated.metric].value, gated.scores.change[gated.metric]
    assert before is not None
    assert change.value is not None
    own = gated.scores.compared.get(gated.metric, gated.scores.candidate[gated.metric]).value
    now = before + change.value if change.ideal is None or own is None else own
    return _Loss(before, now, change.worsening, change.chance)


def _tolerance(metric: str, scores: Scores) -> float:
    if scores.candidate[metric].lower_is_better:
        return ERROR_TOLERANCE * (scores.current[metric].value or 0)
    return SCORE_TOLERANCE
