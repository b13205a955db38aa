"""The heavy part of `monitor`. Without labels it needs no TensorFlow."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date

from prefect_tensorflow.evaluation.report import document
from prefect_tensorflow.monitoring import shadows
from prefect_tensorflow.monitoring.logged import Log, files_since
from prefect_tensorflow.monitoring.report import report_of
from prefect_tensorflow.monitoring.results import LabelSource, MonitoringResult, Served
from prefect_tensorflow.monitoring.traffic import Traffic, survey
from prefect_tensorflow.monitoring.verdict import Measured, decide
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace


def watch(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    labels: LabelSource | None,
    days: int | None,
    today: date,
    report: str,
) -> MonitoringResult:
    """Judges the current `version` by the log's last `days`, and writes the report into the folder `report`."""
    log, measured, judges = Log.of(files_since(spec, workspace, days, today), workspace), Measured(), {}
    traffic = survey(log, version.number, spec)
    if labels:
        from prefect_tensorflow.monitoring.measuring import measure

        measured, judges = measure(labels, log, spec, version, workspace)
    if version.card.forecast and not measured.gated:
        measured.warnings.append("The forecasts themselves are not judged, which takes their periods' actual values.")
    logged = sorted({file.day for day in log.days for file in day.files})
    checked = decide(spec, version.number, traffic.recent, measured.gated, logged, today)
    result = MonitoringResult(
        **dict(_totals(traffic).with_scores(measured.scores)),
        status=checked.status,
        reason=checked.reason,
        version=version.number,
        labels=measured.counts,
        positive_labels=version.card.objective.positive_labels(spec.evaluate),
        days=[day.with_scores(measured.by_day.get((day.day, day.version))) for day in traffic.days],
        versions=[each.with_scores(measured.by_version.get(each.version)) for each in traffic.versions],
        shadows=shadows.compare(log, versions.staged(workspace), judges, spec),
        warnings=[*log.warnings, *measured.warnings, *checked.warnings],
        notes=[*log.notes, *measured.notes],
        expected_to_drift=traffic.expected_to_drift,
        report=(workspace / report / document.PAGE).url,
    )
    document.write_files(report_of(spec, result, checked), workspace / report)
    return result


def _totals(traffic: Traffic) -> Served:
    """All versions together, with the drift of the latest traffic."""
    parts, answers = traffic.versions, {}
    for name in parts[-1].answers:
        alike = [part for part in parts if name in part.answers and part.meanings[name] == parts[-1].meanings[name]]
        counts = [part.rows - part.errors for part in alike]
        answers[name] = sum(part.answers[name] * count for part, count in zip(alike, counts, strict=True)) / sum(counts)
    return Served(
        rows=sum(part.rows for part in parts),
        errors=sum(part.errors for part in parts),
        drift=_largest([part.judgement.drift for part in traffic.recent] or [traffic.days[-1].drift]),
        unknown=dict(sum((Counter(part.unknown) for part in parts), Counter()).most_common()),
        answers=answers,
    )


def _largest(drifts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each column's largest drift, the furthest first."""
    rising = sorted((item for drift in drifts for item in drift.items()), key=lambda item: item[1])
    return dict(sorted(dict(rising).items(), key=lambda item: -item[1]))
