"""Joins labels to the log, measures what was served by day and version, and applies the gates to the latest of it."""

from datetime import date

import numpy as np
import pyarrow as pa
import tensorflow as tf

from prefect_tensorflow.errors import InvalidDataError, listed
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.monitoring.forecast_judge import ForecastJudge
from prefect_tensorflow.monitoring.gates import apply_gates
from prefect_tensorflow.monitoring.judges import LABEL, Judge, RowJudge
from prefect_tensorflow.monitoring.label_sources import read_labels, schema_for_labels
from prefect_tensorflow.monitoring.labels import Carried, Labels
from prefect_tensorflow.monitoring.logged import Log, LoggedDay, columns_in, predictions_in
from prefect_tensorflow.monitoring.results import LabelSource
from prefect_tensorflow.monitoring.verdict import Gated, Measured
from prefect_tensorflow.reading.readers.base import NoRowsError
from prefect_tensorflow.registry.card import has_same_targets
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace

_Judges = dict[int, Judge]
_DAY = "\0day"
_LEAST_GATED_ROWS = 1000


@tf.autograph.experimental.do_not_convert
def measure(
    source: LabelSource, log: Log, spec: Spec, current: Version, workspace: Workspace
) -> tuple[Measured, _Judges]:
    """Returns what the labels show, and the judges of their versions."""
    try:
        return _measure(source, log, spec, current, workspace)
    except NoRowsError as error:
        if source.must_match:
            raise InvalidDataError(str(error)) from None
        return Measured(warnings=[f"No label has matched yet, so there are no metrics and no gates. {error}"]), {}


def _measure(
    source: LabelSource, log: Log, spec: Spec, current: Version, workspace: Workspace
) -> tuple[Measured, _Judges]:
    """Raises `NoRowsError` if no label matches an answer."""
    schema = schema_for_labels(spec, current, workspace)
    labels = read_labels(source, schema, log, spec, current, workspace)
    measured = Measured(notes=list(labels.notes))
    if schema.weight and schema.weight not in labels.columns:
        measured.warnings.append(f"The labels lack {listed([schema.weight])}, so the metrics are not weighted.")
    with plugins.explaining_errors():
        judges = _judges(labels, schema, log, spec, workspace, measured.notes)
        if not (matched := _matched_by_version(measured, judges, log)):
            raise NoRowsError(_why_nothing_matches(labels, judges, log, measured.notes))
        measured.by_version = {number: judges[number].scores(rows) for number, rows in matched.items()}
        measured.warnings += _warnings_of_hindsight(measured, log)
        measured.scores = _pooled(measured, judges, matched, log)
        if current.number in matched:
            measured.gated = _gated(judges[current.number], matched[current.number], current, workspace)
        else:
            measured.warnings.append(f"No gate is applied, as no answer of version {current.number} has a label yet.")
    found = np.unique(np.concatenate([rows[LABEL].to_numpy() for rows in matched.values()]))
    measured.counts = labels.counts.replace(matched=len(found))
    return measured, judges


def _judges(labels: Labels, schema: Schema, log: Log, spec: Spec, workspace: Workspace, notes: list[str]) -> _Judges:
    """A judge for each version that these labels can measure. It adds a note on why the others have none."""
    judges: _Judges = {}
    for number, version in log.versions.items():
        card, usual = version.card, log.usual[number]
        if not has_same_targets(card, schema) or [task.name for task in card.tasks] != schema.objectives:
            notes.append(f"Version {number} has no metrics, since it predicts another target.")
        elif not set(labels.joined_on) <= set(Carried.of(card).names):
            notes.append(f"Version {number} has no metrics, since its answers lack {listed(labels.joined_on)}.")
        elif card.forecast:
            judges[number] = ForecastJudge(spec, version, workspace, labels, schema)
        elif usual:
            judges[number] = RowJudge(spec, version, workspace, usual.training, labels, schema)
    return judges


def _matched_by_version(measured: Measured, judges: _Judges, log: Log) -> dict[int, pa.Table]:
    """Each version's last answer to each question that has a label, oldest first. It adds the scores of each day."""
    by_version: dict[int, pa.Table] = {}
    for day in log.days:
        number = day.version.number
        if (judge := judges.get(number)) and (rows := _matched_on(day, judge)) is not None:
            measured.by_day[day.day, number] = judge.scores(rows)
            earlier = [by_version[number]] if number in by_version else []
            by_version[number] = judge.latest(pa.concat_tables([*earlier, rows]))
    return dict(sorted(by_version.items()))


def _warnings_of_hindsight(measured: Measured, log: Log) -> list[str]:
    """A sentence if some metrics are those of backfills for days before their version was published."""
    days = [
        str(day.day)
        for day in log.days
        if (day.day, day.version.number) in measured.by_day
        and day.version.published
        and day.day < min(day.version.published.date(), day.files[-1].day)
    ]
    if not days:
        return []
    cause = "A backfill scored them with a later version, which may have learned from their labels."
    return [f"The metrics of these days may be too good: {listed(dict.fromkeys(days), 3)}. {cause}"]


def _matched_on(day: LoggedDay, judge: Judge) -> pa.Table | None:
    parts = []
    for entries in day.answered():
        matched = judge.matched(columns_in(entries, day.version.card), predictions_in(entries))
        parts.append(matched.filter(judge.has_label(matched)))
    if not any(map(len, parts)):
        return None
    rows = judge.latest(pa.concat_tables(parts))
    return rows.append_column(_DAY, pa.array(np.full(len(rows), day.day.toordinal())))


def _pooled(measured: Measured, judges: _Judges, matched: dict[int, pa.Table], log: Log) -> Scores:
    """The scores of the last answer to each question, whichever version gave it."""

    def kind_of(number: int) -> object:
        plan = log.versions[number].card.forecast
        return matched[number].schema, plan and (plan.frequency, plan.horizon)

    latest = max(matched)
    alike = [number for number in matched if kind_of(number) == kind_of(latest)]
    if others := [str(number) for number in matched if number not in alike]:
        measured.notes.append(f"The metrics of all days leave out versions with other outputs: {', '.join(others)}.")
    if alike == [latest]:
        return measured.by_version[latest]
    judge, rows = judges[latest], pa.concat_tables(matched[number] for number in alike)
    return judge.scores(judge.latest(rows.take(np.argsort(rows[_DAY].to_numpy(), kind="stable"))))


def _gated(judge: Judge, matched: pa.Table, version: Version, workspace: Workspace) -> Gated:
    """Applies the gates to the last days that have as many labels as the version's test had, and so tell as much."""
    enough = max(Baseline.for_itself(version, workspace).recorded.scores.rows, _LEAST_GATED_ROWS)
    days = matched[_DAY].to_numpy()
    first_day = days[-enough:][0]
    evidence, sections = judge.assess(rows := matched.filter(days >= first_day))
    gates = apply_gates(judge.spec.evaluate, evidence)
    return Gated(date.fromordinal(first_day), date.fromordinal(days[-1]), len(rows), gates, sections)


def _why_nothing_matches(labels: Labels, judges: _Judges, log: Log, notes: list[str]) -> str:
    problem = (
        f"labels: none of the {labels.counts.read:,} rows matches an answer in the log on {listed(labels.joined_on)}."
    )
    days = [day for day in log.days if day.version.number in judges]
    if not len(labels) or not days:
        return " ".join([problem, *notes, *log.notes])
    first, *others = labels.joined_on
    seen = False
    for day in days:
        for entries in day.answered():
            seen = True
            if others and labels.shares_values(first, columns_in(entries, day.version.card)[first]):
                cause = f"Values of {listed([first])} are in both, but not with the same {listed(others)}."
                return f"{problem} {cause} A label needs the values that its row was scored with."
    if not seen:
        return f"{problem} Every row in the log has an error in place of a prediction."
    return (
        f"{problem} No value of {listed([first])} is in both. See that they are written alike, and that the labels are "
        f"for rows that were scored from {days[0].day} to {days[-1].day}."
    )
