"""What a refitted model must show before it is published in place of the judged one."""

from collections.abc import Iterator

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.evaluation.gates import Gates
from prefect_tensorflow.evaluation.results import Evidence, GateResult, RefitCheck, Verdict
from prefect_tensorflow.results import Refit
from prefect_tensorflow.spec.evaluation import Evaluate

LEAST_AGREEMENT = 0.3
"""The rank correlation between two models' outputs below which they have learned different things. It is low, since
the latest rows may rightly change much."""


def with_refit(verdict: Verdict, settings: Evaluate, judged: Evidence, check: RefitCheck) -> Verdict:
    """The verdict that publishes the judged model, extended by whether the refitted one takes its place.

    If not, the judged model is published: it has passed, and is newer than the current one.
    """
    faults = [*_failed_gates(settings, check, is_overridden=bool(verdict.override)), *_disagreements(judged, check)]
    metrics = check.evidence.metrics if check.has_unseen_test_rows else {}
    figures = {"rows": check.rows, "metrics": metrics, "thresholds": check.model.card.thresholds}
    if not faults:
        words = (
            f"The published model was trained again on all {check.rows:,} rows, the latest included. "
            f"The scores are those of the judged model, which learned from {check.judged_rows:,} of them."
        )
        return verdict.replace(refit=Refit(is_published=True, in_words=words, **figures))
    words = (
        f"The refitted model failed its check against the judged one: {faults[0]}. So the judged model is published, "
        f"which learned from only {check.judged_rows:,} of the {check.rows:,} rows."
    )
    return verdict.replace(
        reason=f"{words} {verdict.reason}",
        gates=[*verdict.gates, *(GateResult.of(False, f"Refit: {fault}") for fault in faults)],
        refit=Refit(is_published=False, in_words=words, **figures),
    )


def _failed_gates(settings: Evaluate, check: RefitCheck, is_overridden: bool) -> list[str]:
    """It must not be clearly worse than the judged model. On rows that it never saw, it must keep the limits too."""
    if objections := check.evidence.objections:
        return [objection.rstrip(".") for objection in objections]
    limits = [
        gate.model_copy(update={"max_regression": None})
        for gate in settings.gates
        if check.has_unseen_test_rows and not is_overridden and (gate.min is not None or gate.max is not None)
    ]
    results = Gates(Evaluate().model_copy(update={"gates": limits}), check.evidence, {}).results()
    return [result.message for result in results if result.outcome == "failed"]


def _disagreements(judged: Evidence, check: RefitCheck) -> Iterator[str]:
    """Rows that it has learned flatter its scores, so it must also rank them broadly as a useful judged model does."""
    for target, agreement in zip(judged.targets, check.agreements, strict=False):
        is_useful = target.lead is not None and target.lead.is_clear and target.lead.value >= target.lead.useful
        if is_useful and agreement is not None and agreement < LEAST_AGREEMENT:
            outputs = f"outputs for {quoted(target.name)}" if target.name else "outputs"
            yield f"the rank correlation of their {outputs} is {agreement:.2f}, and must be at least {LEAST_AGREEMENT}"
