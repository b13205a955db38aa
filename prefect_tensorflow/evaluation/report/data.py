"""The part of a report that is about the data: what each column is used for, its distribution and its drift.

It is the whole report if a data check stops the run.
"""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from matplotlib.ticker import PercentFormatter

from prefect_tensorflow.evaluation.changes import changes_since
from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.evaluation.report import opening, series, tables
from prefect_tensorflow.features import privacy
from prefect_tensorflow.features.plan import with_family
from prefect_tensorflow.objectives import charts
from prefect_tensorflow.objectives.charts import NEW, OLD, Chart, as_chart, new_axes
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import STATISTICS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Counts, Numbers, Statistics
from prefect_tensorflow.schema.tokens import GLUE
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.entries import DamagedFileError
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.results import Drift, ValidationResult

_CHARTED_COLUMNS = 16
_SHOWN_VALUES = 5
_SMALL_WIDTH = 3.2


@dataclass(frozen=True)
class RunData:
    """What a run knows before it trains."""

    spec: Spec
    dataset: Dataset
    workspace: Workspace
    validation: ValidationResult | None
    current: Version | None
    author: str
    """What the report calls the run."""

    def body(self, *about_model: doc.ReportSection) -> doc.Report:
        """The body of the run's report: these sections on its model, and then those on its data."""
        schema = self.dataset.schema
        spec = with_family(self.spec, schema)
        tasks = [task.name.capitalize() + (f" of “{task.target}”" if task.target else "") for task in schema.tasks]
        written = [f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC", f"written by the run {self.author}"]
        return doc.Report(
            title=spec.name,
            subtitle=" · ".join([*tasks, f"{spec.model.type} model", *written]),
            sections=[
                *about_model,
                *([series.plan_section(self.dataset.series)] if self.dataset.series else []),
                _columns_section(spec, self.dataset, self.workspace, self.validation, self.current),
                tables.files_section(self.dataset),
                *tables.bad_rows_sections(self.dataset, self.workspace),
            ],
        )


def report_of_stop(
    spec: Spec,
    dataset: Dataset,
    workspace: Workspace,
    validation: ValidationResult,
    current: Version | None,
    author: str,
) -> doc.Report:
    """The report of a run that a data check stopped."""
    body = RunData(spec, dataset, workspace, validation, current, author).body()
    changes = changes_since(current, spec, dataset) if current else []
    return opening.of_data_stop(body, spec, validation.findings, current, changes)


def _columns_section(
    spec: Spec, dataset: Dataset, workspace: Workspace, validation: ValidationResult | None, current: Version | None
) -> doc.ReportSection:
    """The columns of a run's data, the furthest drifted first, and charts of the first few."""
    schema, training = dataset.schema, dataset.load_statistics(workspace)["train"]
    drifts, uses = _largest_drifts(validation, current), _uses(spec, dataset, validation)
    directions = {f.column: f", monotone {f.monotone}" for f in spec.features if f.type == "number" and f.monotone}
    distances = {name: drift.distance for name, drift in drifts.items()}
    columns = sorted(schema.columns, key=lambda c: (-distances.get(c.name, 0), c.name not in schema.targets))
    rows = []
    for column in columns:
        name = doc.Cell(text=column.name, detail=f"= {column.formula.text}" if column.formula else "")
        use = uses[column.name] + directions.get(column.name, "")
        row: list[doc.Cell | str] = [name, column.type, use, f"{training.missing_share(column.name):.1%}"]
        if drifts:
            row.append(_drift_cell(distances[column.name], spec) if column.name in drifts else "")
        rows.append(row)
    # A forecast's statistics are those of all its rows, whatever is held out.
    missing, counted = ("Missing", "all rows") if dataset.series else ("Missing in training", "the training rows")
    header = ["Column", "Type", "Use", missing, *(["Largest drift of new rows"] if drifts else [])]

    chartable = [c for c in columns if uses[c.name].startswith(("feature", "target")) and _can_be_charted(spec, c)]
    charted, before = chartable[:_CHARTED_COLUMNS], Statistics()
    legend = f"The charts show {counted}."
    if current and drifts:
        legend = f"Blue is the new rows that drifted furthest, and grey the training rows of version {current.number}."
        with contextlib.suppress(DamagedFileError):
            before = current.files[STATISTICS].load(workspace, Statistics)
    of_file = functools.cache(lambda index: dataset.files[index].load_statistics(workspace))
    figures = []
    for column in charted:
        if drift := drifts.get(column.name):
            figures.append(_distribution(spec, column, drift.rows or of_file(drift.file), before))
            continue
        figure = _distribution(spec, column, training, Statistics())
        if figure and drifts:
            figure = figure.replace(note=f"This is all training rows, as the column was not compared. {figure.note}")
        figures.append(figure)
    blocks = [doc.ReportTable.of(header, rows), *_distributions(figures, len(chartable), legend)]
    return doc.ReportSection(title="Columns", blocks=blocks)


def drift_section(
    spec: Spec, version: Version, drifts: Mapping[str, float], training: Statistics, now: Statistics
) -> doc.ReportSection:
    """How far each column of some labelled files is from a version's training rows, in the order of `drifts`."""
    rows = (
        (name, _drift_cell(distance, spec), f"{training.missing_share(name):.1%}", f"{now.missing_share(name):.1%}")
        for name, distance in drifts.items()
    )
    table = doc.ReportTable.of(["Column", "Drift", "Missing in training", "Missing now"], rows)
    columns = {c.stored_name: c for c in (*version.card.learned_columns, *version.card.objective.targets)}
    chartable = [columns[name] for name in drifts if _can_be_charted(spec, columns[name])]
    figures = [_distribution(spec, column, now, training) for column in chartable[:_CHARTED_COLUMNS]]
    blocks = [table, *_distributions(figures, len(chartable), "Blue is these files, and grey the training rows.")]
    return doc.ReportSection(title="Drift", subtitle="from the training rows, from 0 to 1", blocks=blocks)


def _largest_drifts(validation: ValidationResult | None, current: Version | None) -> dict[str, Drift]:
    """The largest drift of each column. Drift from another model than the current one is history, and is left out."""
    if validation is None or current is None or validation.baseline_candidate != current.candidate:
        return {}
    return {drift.column: drift for drift in sorted(validation.drifts, key=lambda drift: drift.distance)}


def _uses(spec: Spec, dataset: Dataset, validation: ValidationResult | None) -> dict[str, str]:
    """What the run does with each column."""
    schema = dataset.schema
    plan = dataset.series_summary.features if dataset.series_summary else validation.plan if validation else None
    features, left_out = (plan.columns, plan.left_out) if plan else ([], {})
    # Without a plan, as when a file lacks columns, every column may yet become a feature.
    is_open = not features and not dataset.series
    uses = {c.name: "feature" if c.name in features or is_open else "not a feature" for c in schema.columns}
    uses |= dict.fromkeys(spec.ignore, "ignored")
    uses |= {column.name: "replaced" for column in schema.columns if column.is_replaced}
    uses |= {name: "baseline" for name in spec.evaluate.columns if name not in features}
    uses |= {name: "slice" for name in spec.evaluate.sliced_columns if name not in features}
    uses |= {name: use for name, use in ((schema.key, "key"), (schema.weight, "weight")) if name}
    uses |= series.roles_of(dataset.series.plan) if dataset.series else {}
    uses |= dict.fromkeys(schema.targets, "target")
    return uses | {name: f"left out: it {why}" for name, why in left_out.items()}


def _drift_cell(distance: float, spec: Spec) -> doc.Cell:
    return doc.Cell(text=f"{distance:.2f}", tone="wary" if distance > spec.checks.warn_drift else "plain")


def _distribution(spec: Spec, column: Column, now: Statistics, before: Statistics) -> Chart | None:
    """A chart of the column's values, as far as they may be shown."""
    own, earlier = (privacy.shareable(side, [column], spec)[column.stored_name] for side in (now, before))
    caption = column.name + {"set": " (members)", "sequence": " (tokens)"}.get(column.type, "")
    if own.counts and (figure := _shares_of_values(caption, own.counts, earlier.counts)):
        return figure
    if column.type in ("category", "set"):
        return None
    caption = f"{column.name} (length)" if column.type in ("text", "sequence") else column.name
    return _spread_of_numbers(caption, own.numbers, earlier.numbers)


def _can_be_charted(spec: Spec, column: Column) -> bool:
    return column.type not in ("timestamp", "image") and not privacy.holds_ids(column, spec)


def _distributions(figures: list[Chart | None], columns: int, legend: str) -> list[doc.ReportBlock]:
    """The charts under their heading. `columns` is how many columns could have had one."""
    if not (drawn := [figure for figure in figures if figure]):
        return []
    cut = f" Only the first {len(figures)} of {columns:,} columns have a chart." if len(figures) < columns else ""
    return [
        doc.Heading(text="Distributions"),
        doc.Paragraph(text=legend + cut, tone="muted"),
        doc.Figures(figures=drawn, are_small=True),
    ]


def _shares_of_values(caption: str, now: Counts, before: Counts | None) -> Chart | None:
    """The shares of a column's commonest values, under those that they had before. None if no value may be shown.

    Both counts must be `shareable`.
    """
    sides = [(counts, color) for counts, color in ((before, OLD), (now, NEW)) if counts]
    largest = {
        value: max(c.count(value) / max(c.total, 1) for c, _ in sides) for counts, _ in sides for value in counts.top
    }
    if not (values := sorted(largest, key=lambda value: -largest[value])[:_SHOWN_VALUES]):
        return None
    height = 0.35 + charts.INCHES_OF_A_BAR * len(values)
    axes = new_axes("", "", (_SMALL_WIDTH, height), left=0.05, bottom=0.28 / height)
    thickness = 0.4 / len(sides)
    for place, (counts, color) in enumerate(sides):
        shares = [counts.count(value) / max(counts.total, 1) for value in values]
        axes.barh(np.arange(len(values)) + place * thickness, shares, thickness, align="edge", color=color)
    charts.named_bars(axes, charts.short_labels([value.lstrip(GLUE).strip(" ") or "(space)" for value in values], 30))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0 if largest[values[0]] > 0.04 else None))
    axes.locator_params("x", nbins=4, steps=[1, 2, 5, 10])
    distinct = max(counts.distinct for counts, _ in sides)
    more_than = "over " if any(counts.rest for counts, _ in sides) else ""
    is_whole = not more_than and len(values) >= distinct
    note = "" if is_whole else f"The chart has {len(values)} of {more_than}{distinct:,} values."
    return as_chart(axes, caption, note)


def _spread_of_numbers(caption: str, now: Numbers | None, before: Numbers | None) -> Chart | None:
    """A histogram of a column's numbers, over the one that they had before. Both must be `pooled`."""
    if not (sides := [(numbers, color) for numbers, color in ((before, OLD), (now, NEW)) if numbers]):
        return None
    axes = new_axes("", "", size=(_SMALL_WIDTH, 1.7), left=0.07, bottom=0.26)
    ends = np.concatenate([numbers.quantiles([0.005, 0.995]) for numbers, _ in sides])
    low, high = ends.min(), ends.max()
    # Each bin should hold several points, or the gaps between pooled values would look like gaps in the data.
    bins = int(np.clip(min(len(numbers.points) for numbers, _ in sides) // 4, 8, 24))
    if all(numbers.whole for numbers, _ in sides) and high - low < 30:
        low, high = np.floor(low) - 0.5, np.ceil(high) + 0.5
        bins = int(high - low) or 1
    for numbers, color in sides:
        shares = np.array(numbers.weights) / sum(numbers.weights)
        heights, edges = charts.histogram(np.array(numbers.points), shares, low, high, bins)
        axes.stairs(heights, edges, fill=True, color=color, alpha=0.7)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=3)
    return as_chart(axes, caption)
