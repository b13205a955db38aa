"""The part of the default gate that looks at single periods of the test rows."""

from collections.abc import Iterator
from statistics import NormalDist, median

from prefect_tensorflow.evaluation.results import Evidence, GateResult, TargetEvidence
from prefect_tensorflow.objectives.metrics import format_metric

_MARGINS_OF_A_USUAL_LEAD = 2.5
"""A period is judged if the others' lead is this many margins of its interval. Chance seldom hides so much."""
_MARGIN_PER_MEDIAN_DEVIATION = NormalDist().inv_cdf(0.975) / NormalDist().inv_cdf(0.75)
_LARGE_PERIOD = 0.2
"""A period with this share of the rows is judged by itself, as the latest always is."""


def in_each_period(evidence: Evidence, target: TargetEvidence) -> Iterator[GateResult]:
    """The latest period and each large one must be ranked better than by a guess, if the others clearly are.

    Wrong labels in one period hardly move the score on all rows, and yet a refit would learn them.
    """
    auc = next((metric for metric in target.metrics if metric.rpartition("/")[2] == "auc"), "")
    periods = [period for period in evidence.periods if period.metrics.get(auc) is not None]
    for period in periods if len(periods) > 1 else []:
        own = period.scores.candidate[auc]
        is_judged = period is periods[-1] or own.rows >= _LARGE_PERIOD * evidence.scores.rows_of(auc)
        if not (is_judged and own.margins and own.low is not None and own.low <= 0.5):
            continue
        others = [other.metrics[auc] or 0 for other in periods if other is not period]
        usual = median(others)
        # Sound periods can differ by more than their rows explain, as those of storms and of calm weather do.
        spread = _MARGIN_PER_MEDIAN_DEVIATION * median(abs(value - usual) for value in others)
        if usual - 0.5 > _MARGINS_OF_A_USUAL_LEAD * max(*own.margins, spread):
            problem = f"The model{target.of_name} is no better than a guess on the rows of {period.name}"
            figures = f"auc is {format_metric(own.value)} there, and {format_metric(usual)} in the other periods"
            yield GateResult.of(False, f"{problem}: {figures}. See that their labels are right and complete")
