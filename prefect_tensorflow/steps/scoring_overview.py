"""What a person needs to know of a scoring by the spec's `score`."""

from dataclasses import replace

from prefect_tensorflow.evaluation.report.document import Paragraph, ReportSection, ReportTable
from prefect_tensorflow.steps import overview
from prefect_tensorflow.steps.overview import Overview
from prefect_tensorflow.steps.scoring import ScoringResult


def of_scoring(result: ScoringResult) -> Overview:
    summary = overview.of_prediction(result)
    facts = {"Scoring": [f"{result.scoring}, as of {result.as_of}"], **summary.facts}
    if result.status == "scored":
        return replace(summary, facts=facts)
    if result.status == "unchanged":
        next_step = "There is nothing to do. If you expected new files, check what delivers them."
        facts = {label: facts[label] for label in ("Scoring", "Notes")}
        return Overview("Unchanged: there is nothing new to score.", result.reason or "", [], facts, next_step)
    next_step = f"Mend the rows, or change the check. Then repeat this scoring with `--as-of {result.as_of}`."
    facts = {label: lines for label, lines in facts.items() if label not in ("Output", "Periods")}
    headline = f"Rejected. Version {result.version} wrote nothing to {result.output}."
    return Overview(headline, result.reason or "", [], facts, next_step)


def drift_sections(result: ScoringResult) -> list[ReportSection]:
    """Returns the table of each column's drift, if that was measured."""
    if not result.drift:
        return []
    meaning = Paragraph(text="How far these rows are from those of training, from 0 (alike) to 1 (nothing in common).")
    rows = ([name, f"{drift:.3f}", f"{result.unknown.get(name, 0):,}"] for name, drift in result.drift.items())
    table = ReportTable.of(["Column", "Drift", "Rows with an unknown value"], rows)
    return [ReportSection(title="Drift", blocks=[meaning, table])]
