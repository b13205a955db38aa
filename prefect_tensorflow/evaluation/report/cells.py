"""The cells in which a report's tables show estimates."""

from prefect_tensorflow.evaluation.estimates import Estimate
from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.objectives.metrics import format_metric


def estimate_cell(estimate: Estimate | None) -> doc.Cell:
    if estimate is None:
        return doc.Cell(text="")
    if estimate.low is None or estimate.high is None:
        return doc.Cell(text=format_metric(estimate.value), tone="muted" if estimate.value is None else "plain")
    # Beside a larger end, one that is almost zero would only be harder to read with an exponent.
    ends = (estimate.low, estimate.high)
    is_tiny = max(map(abs, ends)) < 1e-3
    low, high = (format_metric(end if is_tiny else round(end, 4) + 0.0) for end in ends)
    return doc.Cell(text=format_metric(estimate.value), detail=f"{low} to {high}")


def change_cell(change: Estimate | None) -> doc.Cell:
    """A change with its sign. It is green or red only if its interval does not hold zero."""
    cell = estimate_cell(change)
    if change is None or change.value is None:
        return cell
    tone: doc.Tone = "plain"
    if change.is_clear:
        tone = "bad" if change.worsening > 0 else "good"
    return cell.replace(text=f"+{cell.text}" if change.value > 0 else cell.text, tone=tone)
