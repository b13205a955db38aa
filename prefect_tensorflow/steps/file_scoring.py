"""The commands `predict` and `evaluate`, which score files with a published or staged model.

They only read the model, so they need no lease and can run beside a training.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.reading import frames
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.cleaning import PREDICTING
from prefect_tensorflow.registry.history import EvaluationRecord
from prefect_tensorflow.registry.versions import Version, VersionChoice
from prefect_tensorflow.results import EvaluationResult, PredictionResult
from prefect_tensorflow.serving.as_of import NOW, AsOf
from prefect_tensorflow.serving.explanations import Extras
from prefect_tensorflow.serving.forecast_rows import ForecastRows, refuse_extras
from prefect_tensorflow.serving.log import batches as logged_batches
from prefect_tensorflow.serving.log.files import remove_old_days
from prefect_tensorflow.serving.log.layout import Status
from prefect_tensorflow.serving.output_files import check_replaceable, writer_for
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.related.sources import SecretsOf, TableSources, no_secrets, plans_of
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.paths import shown
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

log = logging.getLogger(__name__)
_PREDICT_FILES = ChildFunction("prefect_tensorflow.monitoring.checked_scoring:predict_files")
_FORECAST_FILES = ChildFunction("prefect_tensorflow.monitoring.checked_scoring:forecast_files")


@dataclass(frozen=True)
class Scheduled:
    """What makes a scoring one of the spec's `score`, which a stopping check rejects in place of warning."""

    name: str
    """A later scoring with this name takes its place in the log."""
    time: datetime
    """The time that it scores for, with a zone."""
    deliver: Callable[[PredictionResult], object] = lambda result: None
    """Moves the rows from the output to where they belong. They are logged as served only once it has returned."""


def predict(
    run: Run,
    given: Any,
    output: str,
    version: VersionChoice = None,
    keep: Sequence[str] = (),
    explain: int = 0,
    overwrite: bool = False,
    as_of: str | None = None,
    secrets_of: SecretsOf = no_secrets,
    scheduled: Scheduled | None = None,
) -> PredictionResult:
    """Writes a prediction for each row to the file `output`. `given` is patterns, files, or a table in memory.

    If it is None, the rows are the entities that are active at the time `as_of`, or now. Without `overwrite`, it
    replaces no file but an earlier output. A forecaster continues the rows' series instead. If it is `scheduled` and
    meets a stopping check, the result is `rejected` and nothing is written.
    """
    workspace = run.workspace
    writer_for(output)  # Refuses an unknown suffix before any work is done.
    current = versions.kept(workspace, version)
    if current.card.forecast:
        refuse_extras(keep, explain)
        return _forecast(run, current, given, output, overwrite, as_of, secrets_of, scheduled)
    extras = Extras(keep=list(dict.fromkeys(keep)), explain=explain, positive_label=current.spec.positive_label)
    schema = extras.output_schema(current.card)  # Likewise for what the model cannot give.
    target, parts = workspace.locate(output), f"{PREDICTING}/{run.id}"
    settings = InputSettings.of(run.spec, current)
    is_table, card = frames.is_table(given), current.card
    if given is None:
        if not card.subject.cutoffs:
            raise _no_input("the files to score", current)
        settings, as_of = settings.for_memory(card), as_of or NOW
    settings = settings.at(as_of)
    needed = [*(plan.table for plan in card.related), *(card.subject.tables if given is None else ())]
    tables = TableSources.of(run.spec, current).for_tables(needed, card, secrets_of)
    try:
        if is_table:
            settings = settings.for_memory(current.card)
            given = frames.store(given, [""], workspace, parts, [*settings.wanted, *extras.keep])
        files = None if given is None else _files_of(given, workspace)
        _check_output(target, schema, files or [], current, workspace, overwrite)
        outcome = run.call(
            _PREDICT_FILES,
            spec=run.spec,
            workspace=workspace,
            version=current,
            settings=settings,
            extras=extras,
            table_sources=tables,
            scratch=_scratch_of(run),
            files=files,
            parts=parts,
            output=output,
            overwrite=overwrite,
            may_reject=scheduled is not None,
        )
        outcome |= {"input_rows": []} if is_table else {"inputs": [source.name for source in files or ()]}
        outcome["active_at"] = settings.as_of.text if settings.as_of and given is None else None
        outcome["notes"] += extras.notes(card)
        return _conclude(run, current, scheduled, output=target.url, **outcome)
    finally:
        (workspace / parts).remove()


def _forecast(
    run: Run,
    version: Version,
    given: Any,
    output: str,
    overwrite: bool,
    as_of: str | None,
    secrets_of: SecretsOf,
    scheduled: Scheduled | None,
) -> PredictionResult:
    """Writes the forecast of the `given` series, or else of those in the spec's files or query as they are now."""
    workspace, data, plan = run.workspace, run.spec.data, version.card.forecast
    assert plan
    target, parts = workspace.locate(output), f"{PREDICTING}/{run.id}"
    settings, login = InputSettings.of(run.spec, version), None
    time = None if as_of is None else AsOf.parse(as_of, plan.time)
    try:
        if frames.is_table(given):
            settings, inputs = settings.for_memory(version.card), []
            files = sources.find(frames.store(given, [""], workspace, parts, settings.wanted), workspace.options)
        elif given is None and data.query:
            files, inputs = [], ["data.query"]
            login = Login.of(data.query, secrets_of(data).get(data.query.block or ""))
        else:
            files = _training_files(data, workspace) if given is None else _files_of(given, workspace)
            inputs = [source.name for source in files]
        _check_output(target, ForecastRows(plan).schema, files, version, workspace, overwrite)
        outcome = run.call(
            _FORECAST_FILES,
            spec=run.spec,
            workspace=workspace,
            version=version,
            settings=settings,
            scratch=_scratch_of(run),
            files=files,
            login=login,
            as_of=time,
            output=output,
            overwrite=overwrite,
            may_reject=scheduled is not None,
        )
        return _conclude(run, version, scheduled, output=target.url, inputs=inputs, **outcome)
    finally:
        (workspace / parts).remove()


def _files_of(given: list[Any], workspace: Workspace) -> list[Source]:
    """Returns the files that the patterns name. A scheduled scoring has found its files already."""
    return given if given and isinstance(given[0], Source) else sources.find(given, workspace.options)


def _training_files(data: Data, workspace: Workspace) -> list[Source]:
    """Returns the files that a training would read now."""
    exclude = sources.exclusions(data.exclude, data.input_patterns, workspace.options)
    files = sources.find(data.train or (), workspace.options, exclude, outside=workspace.home)
    if not files:
        raise InvalidSpecError("input: name the files with the series' history, since data.train gives none.")
    return files[-data.window :] if data.window else files


def _conclude(
    run: Run, version: Version, scheduled: Scheduled | None, log_problem: str | None, **fields: Any
) -> PredictionResult:
    """Has a scheduled scoring's rows delivered, adds the scoring to the log, and warns of the result's notes."""
    result = PredictionResult(version=version.number or None, **fields)
    is_served = result.status == "scored"
    if scheduled and is_served:
        scheduled.deliver(result)
    if run.spec.monitor.log and result.rows:
        problem = log_problem or _add_to_log(run, version, "served" if is_served else "rejected", scheduled)
        lost = [f"The log lacks these {result.rows:,} rows, since it cannot be written: {problem}"] if problem else []
        result = result.model_copy(update={"notes": [*lost, *result.notes]})
    for note in result.notes:
        log.warning("%s", note)
    return result


def _add_to_log(run: Run, version: Version, status: Status, scheduled: Scheduled | None) -> str | None:
    """Commits the entries that the workers have left, and returns the fault of storage that prevented it, if any."""
    try:
        remove_old_days(run.workspace, run.spec.monitor.keep_days)
    except OSError as error:
        log.warning("The log's old days cannot be removed: %s", error)
    name, time = (scheduled.name, scheduled.time) if scheduled else (run.id, None)
    try:
        logged_batches.commit(run.workspace, _scratch_of(run), version, status, name, time)
    except (OSError, pa.ArrowException) as error:
        return str(error)
    return None


def _check_output(
    output: Location, schema: pa.Schema, files: list[Source], version: Version, workspace: Workspace, overwrite: bool
) -> None:
    """Raises if the output is one of the input's files or a folder, or else a file that may not be replaced."""
    if any(workspace.locate(source.url).identity == output.identity for source in files):
        raise InvalidDataError(f"output: {output.url} is among the input files. Write it somewhere else.")
    if (info := output.info()) and info["type"] == "directory":
        raise InvalidSpecError(f"output: {shown(output.url)} is a folder. Name a file.")
    if not overwrite:
        _refuse_training_file(output, version)
        check_replaceable(output, schema)


def _refuse_training_file(output: Location, version: Version) -> None:
    """Raises if the version learned from this file, which it may have even if that is an earlier output."""
    if shown(output.url) in (file.name for file in version.card.files) and output.exists():
        raise InvalidSpecError(
            f"output: {shown(output.url)} is a training file of {version.title}. Choose another name."
        )


_EVALUATE_FILES = ChildFunction("prefect_tensorflow.evaluation.monitoring:evaluate_files")
_EVALUATE_FORECASTS = ChildFunction("prefect_tensorflow.evaluation.forecasts.monitoring:evaluate_forecasts")


def evaluate_version(
    run: Run, patterns: list[str] | None, number: VersionChoice = None, secrets_of: SecretsOf = no_secrets
) -> EvaluationResult:
    """Returns the scores of a version, by default the current one, on the files that the patterns name.

    Without patterns, it is judged on the cutoffs that have become complete since it was trained, and a forecaster on
    the spec's files or query as they are now.
    """
    version = versions.kept(run.workspace, number)
    judge = _evaluate_forecasts if version.card.forecast else _evaluate_files
    result = EvaluationResult.model_validate(judge(run, version, patterns, secrets_of))
    EvaluationRecord.add(run, result)
    for note in result.notes:
        log.warning("%s", note)
    return result


def _evaluate_forecasts(run: Run, version: Version, patterns: list[str] | None, secrets_of: SecretsOf) -> Any:
    workspace, data, login = run.workspace, run.spec.data, None
    if patterns is not None:
        files = sources.find(patterns, workspace.options, outside=workspace.folder)
    elif data.query:
        files, login = [], Login.of(data.query, secrets_of(data).get(data.query.block or ""))
    else:
        files = _training_files(data, workspace)
    arguments = {"version": version, "settings": InputSettings.of(run.spec, version), "files": files, "login": login}
    return run.call(_EVALUATE_FORECASTS, spec=run.spec, workspace=workspace, run_id=run.id, **arguments)


def _evaluate_files(run: Run, version: Version, patterns: list[str] | None, secrets_of: SecretsOf) -> Any:
    workspace = run.workspace
    if patterns is None and not version.card.subject.cutoffs:
        raise _no_input("the labelled files", version)
    needed = [*(plan.table for plan in plans_of(version, workspace)), *version.card.subject.tables]
    arguments = {
        "version": version,
        "settings": InputSettings.of(run.spec, version),
        "table_sources": TableSources.of(run.spec, version).for_tables(needed, version.card, secrets_of),
        "files": patterns and sources.find(patterns, workspace.options, outside=workspace.folder),
        "scratch": _scratch_of(run),
        "benchmarks": version.card.objective.read_benchmarks(run.spec.evaluate, workspace.options),
    }
    try:
        return run.call(_EVALUATE_FILES, spec=run.spec, workspace=workspace, run_id=run.id, **arguments)
    finally:
        if needed:
            (workspace / PREDICTING / run.id).remove()


def _no_input(what: str, version: Version) -> InvalidSpecError:
    problem = f"{version.title.capitalize()} was trained without data.cutoffs, so it cannot make rows from events."
    return InvalidSpecError(f"input: name {what}. {problem}")


def _scratch_of(run: Run) -> Workspace:
    """The workspace for this run's joins, samples and entries for the log, which no other run touches."""
    return run.workspace.replace(url=(run.workspace / PREDICTING / run.id / "tables").url)
