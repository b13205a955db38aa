"""Judges the history from which a forecast is made: whether its latest periods are like the earlier ones."""

import numpy as np

from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.schema.statistics import ColumnStatistics, Numbers
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.serving.origins import Origins
from prefect_tensorflow.spec.evaluation import Checks
from prefect_tensorflow.validation import drift
from prefect_tensorflow.validation.new_periods import NewPeriods
from prefect_tensorflow.validation.results import Remedy
from prefect_tensorflow.validation.scored_rows import Judgement, finding_of

_LEAST_PERIODS = 8
_LEAST_LATEST_PERIODS = 4


def with_latest_periods(judgement: Judgement, origins: Origins, plan: SeriesPlan, checks: Checks) -> Judgement:
    """Returns the judgement of the covariates, with the target's drift from its own history and the findings on that.

    Series grow and have seasons, so only the sudden changes of `NewPeriods` are findings, however far that drift is.
    """
    table, series, ends = origins.table, origins.windows.series, origins.windows.origins
    longest = int((ends - table.first[series]).max()) + 1
    if longest < _LEAST_PERIODS:
        return judgement.replace(rows=min(judgement.rows, longest))
    count = min(max(plan.horizon, _LEAST_LATEST_PERIODS), longest // 2)
    latest = NewPeriods(table, plan, series, ends - count, ends)
    # Among several periods, a jump in the very last would be averaged away.
    changes = latest.changes(checks.max_missing_rise)
    changes = changes or NewPeriods(table, plan, series, ends - 1, ends).changes(checks.max_missing_rise)
    findings = list(judgement.findings)
    for change in changes:
        is_drift = change.check == "drift"
        remedy = Remedy(may_drift=[change.column]) if is_drift else Remedy(relax=[change.check])
        only_warn = not change.is_certain or (is_drift and change.column in checks.may_drift)
        findings += finding_of(checks, change.check, change.message, remedy, only_warn)
    before, now = np.split(latest.values, [latest.history], axis=1)
    distances = judgement.drift | {plan.target.name: drift.distance(_summary_of(before), _summary_of(now))}
    return judgement.replace(drift=dict(sorted(distances.items(), key=lambda item: -item[1])), findings=findings)


def _summary_of(values: Floats) -> ColumnStatistics:
    present = values[np.isfinite(values)]
    return ColumnStatistics(numbers=Numbers.of(present, np.ones(len(present), np.int64)))
