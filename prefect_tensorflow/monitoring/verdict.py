"""Decides whether monitoring passes, stops, or cannot tell. It reads nothing and changes nothing."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Literal

from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.report.document import ReportSection
from prefect_tensorflow.evaluation.results import GateResult
from prefect_tensorflow.monitoring.results import LabelCounts
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.validation.results import Finding

if TYPE_CHECKING:
    from prefect_tensorflow.monitoring.traffic import Recent

HEADLINES = {"passed": "Passed", "unjudged": "Not judged", "rejected": "Stopped"}
NEXT_STEPS = {
    "passed": "There is nothing to do. The report has each day's rows, drift and answers.",
    "unjudged": "See that rows are scored with monitor.log on, and run it again.",
    "rejected": "Mend what sends the rows, or train on newer data, or roll back. Monitoring itself changes nothing.",
}
_MESSAGES_IN_A_REASON = 3
_LEAST_SILENT_DAYS = 2
_MOST_ERRORS = 0.5
"""Callers may send some bad rows. With more than this share, the model is hardly serving."""


@dataclass(frozen=True)
class Gated:
    """How the gates came out on the current version's latest answers that have a label."""

    first_day: date
    last_day: date
    rows: int
    gates: list[GateResult]
    sections: list[ReportSection]

    @property
    def in_words(self) -> str:
        days = str(self.last_day) if self.first_day == self.last_day else f"{self.first_day} to {self.last_day}"
        return f"the {self.rows:,} labelled answers of {days}"


@dataclass
class Measured:
    """What labels add to the log."""

    counts: LabelCounts | None = None
    scores: Scores | None = None
    """Those of the latest version that has any, together with the earlier ones that give the same kind of answer."""
    by_day: dict[tuple[date, int], Scores] = field(default_factory=dict)
    by_version: dict[int, Scores] = field(default_factory=dict)
    gated: Gated | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Checked:
    """The verdict, with the checks and gates that led to it."""

    status: Literal["passed", "unjudged", "rejected"]
    reason: str
    warnings: list[str]
    findings: list[Finding]
    gates: list[GateResult]
    sections: list[ReportSection]


def decide(
    spec: Spec, version: int, recent: Sequence["Recent"], gated: Gated | None, logged: Sequence[date], today: date
) -> Checked:
    """The verdict on the current `version`. `logged` are the days on which the log got a served answer, in order."""
    findings = [finding for part in recent for finding in _findings(part, spec)]
    blind_spots, silent_days = list(_blind_spots(spec, version, recent, logged, today)), (today - logged[-1]).days
    if (limit := spec.monitor.max_silence_days) and silent_days > limit:
        message = f"Nothing was served since {logged[-1]}, and monitor.max_silence_days is {limit}."
        findings.insert(0, Finding(check="max_silence_days", action="stop", message=message))
    gates = gated.gates if gated else []
    failed, skipped = (
        [f"On {gated.in_words}: {gate.message}." for gate in gates if gated and gate.outcome == outcome]
        for outcome in ("failed", "skipped")
    )
    stops = [*(finding.message for finding in findings if finding.action == "stop"), *failed]
    unjudged = [text for part in recent for text in part.judgement.unjudged]
    unjudged += [f"In {part.in_words}: {text}" for part in recent for text in part.judgement.remark_on_few_rows]
    warnings = [*dict.fromkeys(unjudged), *skipped, *(each.message for each in findings if each.action == "warn")]
    details = findings, gates, gated.sections if gated else []
    if stops:
        more = len(stops) - _MESSAGES_IN_A_REASON
        reason = " ".join([*stops[:_MESSAGES_IN_A_REASON], *([f"The report has {more:,} more."] if more > 0 else [])])
        return Checked("rejected", reason, [*blind_spots, *warnings], *details)
    if blind_spots:
        return Checked("unjudged", " ".join(blind_spots), warnings, *details)
    reason = f"No check stops {' or '.join(part.in_words for part in recent)}."
    return Checked("passed", f"{reason} No gate fails on {gated.in_words}." if gated else reason, warnings, *details)


def _findings(part: "Recent", spec: Spec) -> Iterator[Finding]:
    place = f"In {part.in_words}:"
    if part.errors > (limit := spec.data.max_bad_fraction) * part.rows:
        message = f"{place} {part.errors:,} got an error in place of a prediction. The log's column error says why."
        is_stop = part.errors > max(limit, _MOST_ERRORS) * part.rows
        yield Finding(check="max_bad_fraction", action="stop" if is_stop else "warn", message=message)
    yield from (finding.replace(message=f"{place} {finding.message}") for finding in part.judgement.findings)


def _blind_spots(
    spec: Spec, version: int, recent: Sequence["Recent"], logged: Sequence[date], today: date
) -> Iterator[str]:
    """Yields each reason why the log does not show how the current version does now."""
    if not spec.monitor.log:
        yield "monitor.log is off, so the log may lack the latest rows."
    if not recent:
        yield f"Version {version} is current, and the log has no row that it served."
    if any(part.rows > part.errors and not part.judgement.rows for part in recent):
        yield f"The training statistics of version {version} are damaged or missing, so its drift is not known."
    if rejected := next((part for part in recent if part.is_rejected), None):
        yield f"The latest scoring, for {rejected.last_day}, was rejected and wrote nothing."
    pauses = ((later - earlier).days for earlier, later in itertools.pairwise(logged))
    if (today - logged[-1]).days > (
        spec.monitor.max_silence_days or max(2 * max(pauses, default=0), _LEAST_SILENT_DAYS)
    ):
        yield f"The log has no recent traffic: its last rows are from {logged[-1]}."
