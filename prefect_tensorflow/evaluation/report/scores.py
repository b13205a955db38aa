"""The tables of a model's metrics, on all rows and on slices."""

from collections.abc import Mapping
from typing import NamedTuple

from prefect_tensorflow.evaluation.report.document import Block, Cell, Section, Table, Tone
from prefect_tensorflow.evaluation.results import Estimate, Scores
from prefect_tensorflow.objectives.metrics.base import Metrics, format_metric, metric_title


class Sides(NamedTuple):
    """What the tables call the model that is judged, and the one that it is compared with."""

    judged: str
    other: str


def metrics_table(scores: Scores, trivial: Metrics, labels: Mapping[str, str], sides: Sides) -> Table:
    """Each metric with its interval, beside the other model's and a trivial guess's."""
    header = ["Metric", sides.judged]
    header += [sides.other, "Change"] if scores.current else []
    header += ["Trivial guess"] if trivial else []
    rows = []
    for name, own in scores.candidate.items():
        row: list[Cell | str] = [metric_title(name, labels), _estimate(own).replace(is_strong=True)]
        if scores.current:
            row += [_estimate(scores.current[name]), _change(scores.change[name])]
        if trivial:
            row.append(format_metric(trivial[name]) if name in trivial else "")
        rows.append(row)
    return Table.of(header, rows)


def slices_sections(slices: Mapping[str, Mapping[str, Scores]], mains: list[str], sides: Sides) -> list[Section]:
    """A section for each target's main metric, with a table for each sliced column."""
    sections = []
    for main in mains if slices else []:
        blocks: list[Block] = []
        for column, by_value in slices.items():
            rows = [
                [value or "missing", f"{scores.rows:,}", _estimate(scores.candidate[main])]
                + ([_estimate(scores.current[main]), _change(scores.change[main])] if scores.current else ["", ""])
                for value, scores in by_value.items()
            ]
            blocks.append(Table.of([column, "Rows", *sides, "Change"], rows))
        sections.append(Section(title="Slices", subtitle=main, blocks=blocks, is_key=True))
    return sections


def _estimate(estimate: Estimate) -> Cell:
    has_interval = estimate.low is not None
    interval = f"{format_metric(estimate.low)} to {format_metric(estimate.high)}" if has_interval else ""
    return Cell(text=format_metric(estimate.value), detail=interval)


def _change(change: Estimate) -> Cell:
    """A change with its sign. It is green or red only if its interval does not hold zero."""
    if change.value is None:
        return _estimate(change)
    tone: Tone = "plain"
    if change.low is not None and change.high is not None and (change.low > 0 or change.high < 0):
        tone = "bad" if change.worsening > 0 else "good"
    cell = _estimate(change)
    return cell.replace(text=f"+{cell.text}" if change.value > 0 else cell.text, tone=tone)
