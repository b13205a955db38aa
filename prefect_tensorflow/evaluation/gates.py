"""Decides whether a candidate may be published, and says why."""

from collections.abc import Iterable, Iterator

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.evaluation.metrics import shown
from prefect_tensorflow.evaluation.results import GateResult, Scores, Verdict
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.serving.candidates import Card
from prefect_tensorflow.spec.evaluation import Evaluate, Gate

SCORE_TOLERANCE = 0.01
"""Of the default gate, for a main metric between 0 and 1."""
ERROR_TOLERANCE = 0.02
"""Of the default gate, for an error: as a share of the current model's."""


def judge(
    settings: Evaluate,
    overall: Scores,
    slices: dict[str, dict[str, Scores]],
    comparison: str,
    objections: Iterable[str] = (),
) -> Verdict:
    """`objections` are those of hooks."""
    results = [_result(False, objection.rstrip(".")) for objection in objections]
    for gate in settings.gates:
        if gate.slice is None or not slices.get(gate.slice):
            results += _apply(gate, overall, gate.metric)
        for value, scores in slices.get(gate.slice or "", {}).items():
            results += _apply(gate, scores, f"{gate.metric} where {quoted(gate.slice)} is {quoted(value)}")
    has_own = any(gate.max_regression is not None and gate.slice is None for gate in settings.gates)
    if settings.default_gate and not has_own and overall.change:
        results.append(_default_gate(overall))

    failures = [result.message for result in results if result.outcome == "failed"]
    if failures:
        more = f" (and {len(failures) - 3} more)" if len(failures) > 3 else ""
        reason = f"{'; '.join(failures[:3])}{more}."
        if settings.override:
            return Verdict(
                passed=True,
                reason=f"{reason} Overridden: {settings.override}",
                gates=results,
                override=settings.override,
            )
        return Verdict(passed=False, reason=reason, gates=results)
    passed = [result.message for result in results if result.outcome == "passed"]
    summary = (
        "No gate applies."
        if not passed
        else f"{passed[0]}."
        if len(passed) == 1
        else f"All {len(passed)} gates passed."
    )
    return Verdict(passed=True, reason=f"{summary} {comparison}", gates=results)


def obstacle_to_comparing(current: Card, dataset: Dataset) -> str | None:
    """Why the current model cannot be scored on these test rows, or should not be because it may have learned them."""
    if obstacle := obstacle_to_scoring(current, dataset):
        return obstacle
    before, now = current.split, dataset.split
    if any(file.role == "test" for file in dataset.files):
        learned = {file.digest for file in current.files if file.role != "test"}
        is_unseen = not any(file.digest in learned for file in dataset.files if file.role == "test")
    elif now.by == "time":
        periods = (int(shard.part) * now.period for shard in dataset.shards["test"])
        is_unseen = (before.by, before.columns) == ("time", now.columns) and current.last_period is not None
        is_unseen = is_unseen and all(start >= ((current.last_period or 0) + 1) * before.period for start in periods)
    else:
        is_unseen = before.but(validation=0, test=0) == now.but(validation=0, test=0) and now.test <= before.test
    return None if is_unseen else "it may have learned from some of the test rows, as the split has changed"


def obstacle_to_scoring(current: Card, dataset: Dataset) -> str | None:
    layout = dataset.layout
    if (current.task, current.target and current.target.name) != (layout.task, layout.target):
        return "it has another target or task"
    if current.target and current.target.tokens != layout[current.target.name].tokens:
        return "its errors are counted in other tokens"
    for column in (column for column in current.columns if column.name != current.key):
        if column.name not in layout:
            return f"it needs the column {quoted(column.name)}, which this run does not read"
        now = layout[column.name]
        if (column.type, column.repeated, column.length) != (now.type, now.repeated, now.length):
            return f"it reads the column {quoted(column.name)} as another type"
    return None


def _apply(gate: Gate, scores: Scores, subject: str) -> Iterator[GateResult]:
    value = scores.candidate[gate.metric].value
    if value is None:
        yield GateResult(outcome="failed", message=f"{subject} is undefined on its {scores.rows:,} test rows")
        return
    if gate.min is not None:
        yield _result(value >= gate.min, f"{subject} is {shown(value)}, and must be at least {gate.min:g}")
    if gate.max is not None:
        yield _result(value <= gate.max, f"{subject} is {shown(value)}, and must be at most {gate.max:g}")
    if gate.max_regression is not None:
        yield _compare(gate.metric, scores, subject, gate.max_regression)


def _default_gate(scores: Scores) -> GateResult:
    """Fails a loss in the main metric that exceeds the tolerance, unless chance could explain it."""
    defined = (name for name, change in scores.change.items() if change.value is not None)
    metric = next(defined, next(iter(scores.change)))
    is_error = scores.candidate[metric].lower_is_better
    tolerance = ERROR_TOLERANCE * (scores.current[metric].value or 0) if is_error else SCORE_TOLERANCE
    result, change = _compare(metric, scores, metric, tolerance), scores.change[metric]
    if (
        result.outcome == "failed"
        and change.low is not None
        and change.high is not None
        and change.low <= 0 <= change.high
    ):
        return GateResult(outcome="passed", message=f"{result.message}, but on so few rows this may be chance")
    return result


def _compare(metric: str, scores: Scores, subject: str, allowed: float) -> GateResult:
    if metric not in scores.change or (change := scores.change[metric].value) is None:
        return GateResult(outcome="skipped", message=f"{subject} has no current value to be compared with")
    values = (
        f"{shown(scores.candidate[metric].value)} against the current model's {shown(scores.current[metric].value)}"
    )
    worse_by = change if scores.candidate[metric].lower_is_better else -change
    return _result(worse_by <= allowed, f"{subject} is {values}, and is allowed to be worse by {allowed:.3g}")


def _result(passed: bool, message: str) -> GateResult:
    return GateResult(outcome="passed" if passed else "failed", message=message)
