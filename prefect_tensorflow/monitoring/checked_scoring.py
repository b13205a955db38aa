"""The heavy part of `predict`: it scores the input, judges its drift, and writes the output unless a check stops it."""

from typing import Any

from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.serving.as_of import AsOf
from prefect_tensorflow.serving.batch_forecasting import forecast_series
from prefect_tensorflow.serving.batch_scoring import ScoredFiles, score_files
from prefect_tensorflow.serving.explanations import Extras
from prefect_tensorflow.serving.output_files import write_output
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.related.sources import TableSources
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation import advice
from prefect_tensorflow.validation.results import Finding, Remedy
from prefect_tensorflow.validation.scored_rows import Judgement, Usual, finding_of, judge, with_faulty_files
from prefect_tensorflow.validation.scored_series import with_latest_periods


def predict_files(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    settings: InputSettings,
    extras: Extras,
    table_sources: TableSources,
    scratch: Workspace,
    files: list[Source] | None,
    parts: str,
    output: str,
    overwrite: bool,
    may_reject: bool,
) -> dict[str, Any]:
    """Writes the predictions for the files to `output`. If it raises or rejects them, `output` is left as it is.

    Returns fields of a `PredictionResult`, and under `log_problem` why the entries for the log are not all there.
    """
    scored = score_files(spec, workspace, version, settings, extras, table_sources, scratch, files, parts)
    usual = Usual.of(version, workspace)
    judgement = with_faulty_files(judge(usual, scored.statistics, spec), usual, scored.by_file, spec)
    return _conclude(scored, judgement, spec, workspace.locate(output), overwrite, may_reject)


def forecast_files(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    settings: InputSettings,
    scratch: Workspace,
    files: list[Source],
    login: Login | None,
    as_of: AsOf | None,
    output: str,
    overwrite: bool,
    may_reject: bool,
) -> dict[str, Any]:
    """Like `predict_files`, for the forecast of the files' series. With a `login`, the spec's query is read too."""
    assert version.card.forecast
    scored, origins = forecast_series(spec, workspace, version, settings, scratch, files, login, as_of)
    judgement = judge(Usual.of(version, workspace), scored.statistics, spec)
    judgement = with_latest_periods(judgement, origins, version.card.forecast, spec.checks)
    return _conclude(scored, judgement, spec, workspace.locate(output), overwrite, may_reject)


def _conclude(
    scored: ScoredFiles, judgement: Judgement, spec: Spec, output: Location, overwrite: bool, may_reject: bool
) -> dict[str, Any]:
    remedy = Remedy(relax=["stale_table"])
    stale = [each for fact in scored.stale for each in finding_of(spec.checks, "stale_table", fact, remedy, False)]
    judgement = judgement.replace(findings=[*stale, *judgement.findings])
    notes = [*(judgement.remark_on_few_rows if may_reject else ()), *judgement.notes, *scored.notes]
    outcome = {**scored.counts, "drift": judgement.drift, "notes": notes, "log_problem": scored.log_problem}
    if may_reject and judgement.stops:
        return outcome | {"status": "rejected", "reason": _reason(judgement.stops, spec)}
    write_output(scored.predictions, scored.schema, output, overwrite)
    return outcome


def _reason(stops: list[Finding], spec: Spec) -> str:
    """The first stop, and the settings under which the same rows pass."""
    more = f" The notes have {len(stops) - 1:,} more." if stops[1:] else ""
    accepting = "Correct the input or, to score it as it is, add this to the command:"
    return f"{stops[0].message}{more}\nNothing was written. {accepting}\n{advice.arguments(stops, spec)}"
