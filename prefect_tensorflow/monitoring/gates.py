"""The gates of `evaluate`, as they apply to the answers that a published version gives day after day."""

from prefect_tensorflow.errors import InvalidSpecError, listed
from prefect_tensorflow.evaluation.forecast_gates import is_far_worse
from prefect_tensorflow.evaluation.gates import Gates, _GatedMetric
from prefect_tensorflow.evaluation.results import Evidence, GateResult
from prefect_tensorflow.spec.evaluation import Evaluate


def apply_gates(settings: Evaluate, evidence: Evidence) -> list[GateResult]:
    """The outcome of each gate, given a version's scores on later rows beside those that it was published with."""
    if absent := [gate.metric for gate in settings.gates if gate.metric not in evidence.metrics]:
        raise InvalidSpecError(
            f"evaluate.gates: version {evidence.baseline} has no metric {listed(absent)}. "
            f"Its metrics are {listed(evidence.metrics)}. Pass --set evaluate.gates=... to monitor it."
        )
    return _GatesInService(settings, evidence.replace(is_of_baseline=True), earlier_shortfalls={}).results()


class _GatesInService(Gates):
    """The default gate's narrow tolerance chooses between two models on the same rows.

    One model's score moves by far more from season to season, with nothing at fault. So a worse main metric only warns
    until its error has doubled, unless the spec has a `max_regression` for it.
    """

    def _regression(self, gated: _GatedMetric, allowed: float, allows_chance: bool) -> GateResult:
        result, metric = super()._regression(gated, allowed, allows_chance), gated.metric
        is_limited = any(gate.metric == metric and gate.max_regression is not None for gate in self.settings.gates)
        is_main = any(target.main_metric(gated.scores) == metric for target in self.evidence.targets)
        if result.outcome != "failed" or is_limited or not (is_main or self._is_of_forecasts):
            return result
        loss = self._loss(gated)
        error = loss.before if gated.scores.candidate[metric].lower_is_better else 1 - loss.before
        change = self._change_in_words(gated, loss)
        if is_far_worse(loss.amount, error, gated.scores.rows):
            return GateResult.of(False, f"{change}, so the error has more than doubled")
        return GateResult.skipped(f"{change}. To stop on so much, give it a gate with max_regression")
