"""The opening of a report: the verdict, what to do next, and the gates and checks that led to it.

It needs neither TensorFlow nor matplotlib, so the flow's process can put a new verdict before a stored body.
"""

from collections.abc import Sequence

from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.evaluation.results import GateResult, Verdict
from prefect_tensorflow.objectives.metrics import format_metric
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import Refit
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.validation import advice
from prefect_tensorflow.validation.results import Finding

_SHOWN_PASSES = 20
_TONES: dict[str, doc.Tone] = {"passed": "good", "failed": "bad", "stop": "bad", "warn": "wary", "skipped": "wary"}


def of_training(
    body: doc.Report, verdict: Verdict, findings: Sequence[Finding], current: Version | None, changes: list[str]
) -> doc.Report:
    """The report of a run whose candidate was judged. `changes` are those since the `current` version."""
    lines = verdict.reason.splitlines()
    if verdict.keeps_current:
        banner = doc.Banner(headline="Not published", tone="wary", lines=[*lines, _nothing_published(current)])
    elif verdict.passed:
        banner = _banner_of_pass(verdict)
    else:
        next_step = f"See below what failed. Correct the data or the settings, and run again. {verdict.advice}"
        lines.append(_nothing_published(current))
        banner = doc.Banner(headline="Rejected by a gate", tone="bad", lines=lines, next_step=next_step.strip())
    if verdict.refit and verdict.refit.is_published:
        banner, body = banner.replace(lines=[*banner.lines, verdict.refit.in_words]), _with_refit(body, verdict.refit)
    return _opened(body, banner, [*_changes(current, changes), *_checks(verdict.gates, findings)])


def of_data_stop(
    body: doc.Report, spec: Spec, findings: Sequence[Finding], current: Version | None, changes: list[str]
) -> doc.Report:
    """The report of a run that a data check stopped before any training."""
    stops = [finding for finding in findings if finding.action == "stop"]
    more = [f"The table below has {len(stops) - 1:,} more."] if len(stops) > 1 else []
    banner = doc.Banner(
        headline="Stopped by a data check",
        tone="bad",
        lines=[*stops[0].message.splitlines(), *more, _nothing_published(current)],
        next_step=advice.next_step(stops, spec),
        arguments=advice.arguments(stops, spec),
    )
    return _opened(body, banner, [*_changes(current, changes), *_checks([], findings)])


def of_evaluation(body: doc.Report, verdict: Verdict, notes: Sequence[str]) -> doc.Report:
    """The report of a published version's scores on labelled files. `notes` say what weakens those scores."""
    lines = verdict.reason.splitlines()
    if verdict.passed:
        banner = _banner_of_pass(verdict)
    else:
        next_step = "Nothing was changed. To replace this model, train on newer data, or run prefect-tf rollback."
        banner = doc.Banner(headline="Rejected", tone="bad", lines=lines, next_step=next_step)
    sections = _checks(verdict.gates, [])
    if notes:
        blocks = [doc.Paragraph(text=note, tone="wary") for note in notes]
        sections.append(doc.ReportSection(title="Notes", blocks=blocks))
    return _opened(body, banner, sections)


def as_published(report: doc.Report, name: str, version: Version) -> doc.Report:
    """The report of a training as it goes into the folder of a published or staged version of the model `name`."""
    assert report.banner
    if version.staging:
        next_step = "It is not served yet. To publish it, run prefect-tf promote."
        banner = report.banner.replace(headline=f"{report.banner.headline}: staged for approval", next_step=next_step)
        return report.replace(title=f"{name}, staged", banner=banner)
    lines = [*report.banner.lines, *([version.approval.in_words] if version.approval else [])]
    if version.restores:
        lines = [f"A rollback restored the model of version {version.restores}. This is its report from then.", *lines]
    banner = report.banner.replace(
        headline=f"{report.banner.headline}: published as version {version.number}",
        lines=lines,
        next_step="Score files with prefect-tf predict, or serve the model with prefect-tf api.",
    )
    return report.replace(title=f"{name}, version {version.number}", banner=banner)


def checks_table(gates: Sequence[GateResult], findings: Sequence[Finding]) -> doc.ReportTable:
    """How each gate came out and what the data checks found, with all that stopped the run first."""
    rows = [(gate.outcome, gate.message) for gate in gates] + [(each.action, each.message) for each in findings]
    rows.sort(key=lambda row: _TONES[row[0]] != "bad")
    cells = ((doc.Cell(text=outcome, tone=_TONES[outcome], is_strong=True), why) for outcome, why in rows)
    return doc.ReportTable.of(["Outcome", "Finding"], cells)


def _opened(body: doc.Report, banner: doc.Banner, sections: list[doc.ReportSection]) -> doc.Report:
    return body.replace(banner=banner, sections=[*sections, *body.sections])


def _banner_of_pass(verdict: Verdict) -> doc.Banner:
    """Only a model that was fully judged, and passed every gate, gets a green banner."""
    lines = verdict.reason.splitlines()
    if verdict.override:
        return doc.Banner(headline="Passed by override", tone="wary", lines=lines)
    if verdict.refit and not verdict.refit.is_published:
        return doc.Banner(headline="Passed, but not refitted", tone="wary", lines=lines)
    if verdict.unjudged:
        return doc.Banner(headline="Passed, but not fully judged", tone="wary", lines=lines)
    return doc.Banner(headline="Passed", tone="good", lines=lines)


def _with_refit(body: doc.Report, refit: Refit) -> doc.Report:
    """The body with a section on the refitted model before those on the judged one, whose main ones say so."""
    checks = "It was checked against the judged model on the test rows."
    blocks: list[doc.ReportBlock] = [doc.Paragraph(text=f"It learned from {refit.rows:,} rows. {checks}")]
    if refit.metrics:
        scores = ((name, format_metric(value)) for name, value in refit.metrics.items())
        blocks.append(doc.ReportTable.of(["Metric", "On the files of data.test"], scores))
    else:
        blocks.append(doc.Paragraph(text="It has learned from those rows too, so it has no scores of its own."))
    if refit.thresholds:
        limits = ((label, f"{threshold:.3g}") for label, threshold in refit.thresholds.items())
        blocks.append(doc.ReportTable.of(["Label", "Threshold"], limits))
    blocks.append(doc.Paragraph(text="All that follows is about the judged model and its rows.", tone="muted"))
    published = doc.ReportSection(title="Published model", subtitle="refitted on all rows", blocks=blocks, is_key=True)
    return body.replace(sections=[published, *map(_naming_the_judged_model, body.sections)])


def _naming_the_judged_model(section: doc.ReportSection) -> doc.ReportSection:
    if section.title == "Model":
        return section.replace(subtitle="as it was judged")
    return section.replace(subtitle=f"the judged model, {section.subtitle}".rstrip(", ")) if section.is_key else section


def _nothing_published(current: Version | None) -> str:
    return f"Nothing was published. Version {current.number} stays current." if current else "Nothing was published."


def _changes(current: Version | None, changes: list[str]) -> list[doc.ReportSection]:
    if current is None:
        return []
    block = doc.Bullets(items=changes) if changes else doc.Paragraph(text="The files and the settings are the same.")
    return [doc.ReportSection(title="Changes", subtitle=f"since version {current.number}", blocks=[block])]


def _checks(gates: Sequence[GateResult], findings: Sequence[Finding]) -> list[doc.ReportSection]:
    if not gates and not findings:
        return []
    title = "Gates" if gates else "Data checks"
    if gates and findings:
        title = "Gates and data checks"
    passed = [gate for gate in gates if gate.outcome == "passed"]
    shown = [gate for gate in gates if gate.outcome != "passed"] + passed[:_SHOWN_PASSES]
    blocks: list[doc.ReportBlock] = [checks_table(shown, findings)]
    if len(passed) > _SHOWN_PASSES:
        cut = f"Only the first {_SHOWN_PASSES} of the {len(passed):,} gates that passed are shown."
        blocks.append(doc.Paragraph(text=cut, tone="muted"))
    return [doc.ReportSection(title=title, blocks=blocks, is_key=True)]
