"""The command `monitor`. It changes no model, so it needs no lease and can run beside a training."""

import itertools
import re
from collections.abc import Callable
from datetime import UTC, date, datetime

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.monitoring import tables
from prefect_tensorflow.monitoring.results import LabelSource, MonitoringResult
from prefect_tensorflow.monitoring.verdict import HEADLINES, NEXT_STEPS
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.cleaning import PREDICTING
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.serving.log import files
from prefect_tensorflow.serving.related.sources import SecretsOf, TableSources, no_secrets
from prefect_tensorflow.steps.overview import Overview
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.workspace import Workspace

REPORTS = "monitoring"
_QUERY = "monitor.labels.query"
_SHOWN_COLUMNS, _SHOWN_LINES = 5, 10

Secret = Callable[[str, str], str | None]
"""Takes the name of a Prefect block and the spec's key that names it, and gives the block's value."""


def heavy_half(has_labels: bool) -> ChildFunction:
    return ChildFunction("prefect_tensorflow.monitoring.job:watch", uses_tensorflow=has_labels)


def monitor(
    run: Run,
    labels: list[str] | None = None,
    days: int | None = None,
    secrets_of: SecretsOf = no_secrets,
    secret: Secret = lambda name, key: None,
) -> MonitoringResult:
    """Judges the current version by the log, or by its last `days`. `labels` are patterns that replace the spec's."""
    if days is not None and days < 1:
        raise InvalidSpecError(f"days: {days} is no number of days. Give 1 or more, or leave it out for the whole log.")
    workspace, version, today = run.workspace, versions.kept(run.workspace), datetime.now(UTC).date()
    files.remove_old_days(workspace, run.spec.monitor.keep_days)  # Its writers may have stopped.
    source = _label_source(run, version, labels, secrets_of, secret)
    arguments = {"version": version, "labels": source, "days": days, "today": today, "report": f"{REPORTS}/{run.id}"}
    try:
        result = run.call(heavy_half(source is not None), spec=run.spec, workspace=workspace, **arguments)
    finally:
        if source and source.scratch:
            (workspace / PREDICTING / run.id).remove()
    _remove_old_reports(workspace, run.spec.monitor.keep_days, today)
    return MonitoringResult.model_validate(result)


def _label_source(
    run: Run, version: Version, patterns: list[str] | None, secrets_of: SecretsOf, secret: Secret
) -> LabelSource | None:
    card, workspace, named = version.card, run.workspace, run.spec.monitor.labels
    if patterns is None and named is None:
        if not card.subject.outcomes:
            return None
        needed = TableSources.of(run.spec, version).for_tables(card.subject.tables, card, secrets_of)
        return LabelSource(
            tables=needed, scratch=workspace.replace(url=(workspace / PREDICTING / run.id / "tables").url)
        )
    if not card.objective.targets:
        raise InvalidSpecError(f"labels: version {version.number} has no target. Monitor it without labels.")
    if not (card.key or card.subject.entity or card.forecast):
        advice = "Name the column of ids under key, and train again."
        if card.image_columns:
            advice = "An image's path is no key for labels. List the images in a table with ids, and name those as key."
        raise InvalidSpecError(
            f"labels: version {version.number} has neither a key nor an entity, so no label can be joined to its "
            f"answers. {advice} `prefect-tf evaluate` needs no key."
        )
    if patterns is None and named and (query := named.query):
        return LabelSource(sql=query.sql, login=Login.of(query, query.block and secret(query.block, _QUERY), _QUERY))
    given = named.input if patterns is None and named else patterns
    found = sources.find(given or [], workspace.options, outside=workspace.folder)
    return LabelSource(files=found, must_match=patterns is not None)


def _remove_old_reports(workspace: Workspace, keep_days: int, today: date) -> None:
    for folder in (workspace / REPORTS).children():
        run = re.fullmatch(r"(\d{8})T\d{12}-[0-9a-f]{4}", folder.name)
        if run and (today - date.fromisoformat(run[1])).days > keep_days:
            folder.remove()


def overview_of(result: MonitoringResult) -> Overview:
    first, last = result.days[0].day, result.days[-1].day
    errors = f", of which {result.errors:,} got an error" if result.errors else ""
    drift = itertools.islice(result.drift_without(result.expected_to_drift).items(), _SHOWN_COLUMNS)
    unknown = itertools.islice(result.unknown.items(), _SHOWN_COLUMNS)
    facts = {
        "Rows": [f"{result.rows:,} served {f'on {last}' if first == last else f'from {first} to {last}'}{errors}"],
        "Drift": [", ".join(f"{quoted(name)} {distance:.2f}" for name, distance in drift)],
        "Unknown": [", ".join(f"{quoted(name)} in {rows:,} rows" for name, rows in unknown)],
        "Labels": [_labels_in_words(result)],
        "Shadow": list(map(tables.shadow_in_words, result.shadows)),
        "Notes": result.notes[:_SHOWN_LINES],
        "Report": [result.report],
    }
    warnings, next_step = result.warnings[:_SHOWN_LINES], NEXT_STEPS[result.status]
    if more := result.warnings[_SHOWN_LINES:]:
        warnings.append(f"There are {len(more):,} more, which the report lists.")
    if result.status == "passed" and warnings:
        next_step = "Read the warnings. The report has each day's rows, drift and answers."
    headline = f"Monitoring of version {result.version}: {HEADLINES[result.status].lower()}."
    shown = {label: list(filter(None, lines)) for label, lines in facts.items()}
    return Overview(headline, result.reason, warnings, shown, next_step)


def _labels_in_words(result: MonitoringResult) -> str:
    if (counts := result.labels) is None:
        return ""
    left_out = {"bad": counts.rejected, "filtered": counts.filtered, "disputed": counts.disputed}
    parts = [f"{counts.matched:,} matched an answer", f"{counts.usable - counts.matched:,} matched none"]
    return f"{counts.read:,} read: {', '.join([*parts, *(f'{n:,} {name}' for name, n in left_out.items() if n)])}"
