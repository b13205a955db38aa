"""What the default gate asks of a forecast in place of beating a guess."""

import math
from collections.abc import Iterator

from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.results import Evidence, GateResult
from prefect_tensorflow.objectives.metrics import format_metric

_RISK_OF_A_LEAD = 0.025
"""How often an equally good model may be said to lead, as by one end of a 95% interval."""
_STEPS_FOR_A_DOUBLING = 6
"""The error of fewer steps often doubles by chance."""
_POOR_COVERAGE = 0.2
"""A range that holds so much less than it should is mentioned in the verdict."""


def deciding_metric(scores: Scores) -> str:
    """The metric by which a forecast is compared with one without quantiles. Series that never change have no MASE."""
    return "mase" if scores.has_change("mase") else "mae"


def is_far_worse(loss: float, error: float, steps: int) -> bool:
    """Whether an error has more than doubled, which is not put down to chance even if one window shows it."""
    return loss > error and steps >= _STEPS_FOR_A_DOUBLING


def against_seasonal_naive(evidence: Evidence, tolerance: float) -> Iterator[GateResult]:
    """The model must not be clearly worse than seasonal naive, and passes only with a clear lead.

    In between it is undecided, since nothing beats seasonal naive on a random walk. An error that is higher by the
    share `tolerance` counts as equal.
    """
    if (scores := evidence.naive) is None:
        return
    if not scores.has_change(metric := deciding_metric(scores)):
        yield GateResult.skipped("No value of the test periods shows whether the model beats seasonal naive")
        return
    own, naive, change = scores.candidate[metric].value, scores.current[metric].value or 0, scores.change[metric]
    figures, loss = f"{metric} is {format_metric(own)} against {format_metric(naive)}", change.worsening
    if not own and not naive:
        yield GateResult.of(True, "The model makes no error on these series, and nor does seasonal naive")
    elif loss < 0 and (change.is_clear or _leads_too_often_for_chance(evidence.leads)):
        yield GateResult.of(True, f"The model beats seasonal naive: {figures}")
    elif abs(loss) <= tolerance * naive:
        yield GateResult.skipped(f"The model is as good as seasonal naive, and no better: {figures}")
    elif loss > 0 and (change.is_clear or is_far_worse(loss, naive, scores.rows)):
        yield GateResult.of(False, f"The model is worse than seasonal naive: {figures}")
    else:
        doubt = "It is undecided whether the model beats seasonal naive, as chance can explain the difference"
        yield GateResult.skipped(f"{doubt}: {figures}")


def of_the_range(scores: Scores) -> Iterator[GateResult]:
    """A range that holds far too few values rejects no model, whose median may be good. But it does not pass either."""
    coverage = scores.candidate.get("coverage")
    if coverage and coverage.ideal and coverage.value is not None and coverage.value < coverage.ideal - _POOR_COVERAGE:
        share = f"{coverage.value:.0%} of {coverage.rows:,} values, and should hold {coverage.ideal:.0%}"
        yield GateResult.skipped(f"The range between the quantiles is in doubt: it holds {share}")


def _leads_too_often_for_chance(leads: list[bool]) -> bool:
    """A sign test. One holiday that throws seasonal naive far off widens the interval of a lead, however steady."""
    count = len(leads)
    return sum(math.comb(count, wins) for wins in range(sum(leads), count + 1)) / 2**count <= _RISK_OF_A_LEAD
