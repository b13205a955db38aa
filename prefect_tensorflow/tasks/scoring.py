"""Prefect's side of a scoring by the spec's `score`: its time, its task, and how it ends."""

import functools
from typing import Any

from prefect.runtime import flow_run

from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.registry.versions import VersionChoice
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps import scoring
from prefect_tensorflow.steps.scoring import ScoringResult
from prefect_tensorflow.steps.scoring_overview import drift_sections, of_scoring
from prefect_tensorflow.tasks import ending, run_page, session
from prefect_tensorflow.tasks.steps import attempt, step_task, with_retries

_EVENT_KEYS = {"reason", "scoring", "as_of", "version", "rows", "rejected", "output", "drift"}


@functools.partial(step_task, name="predict")
def score(spec: Spec, as_of: str | None, version: VersionChoice = None, overwrite: bool = False) -> ScoringResult:
    """Carries out the spec's `score`. It has the name of its command, and the settings of that step."""
    with attempt("predict", spec, needs_lease=False) as run:
        return scoring.score(run, as_of, version, overwrite, session.query_secrets, session.secret)


def score_and_conclude(spec: Spec, as_of: str | None, version: VersionChoice, overwrite: bool = False) -> Any:
    """Scores as of the given time, or else of the flow run's scheduled time, and returns the flow's final state."""
    result = with_retries(score, spec)(spec, as_of or flow_run.scheduled_start_time.isoformat(), version, overwrite)
    summary = of_scoring(result)
    run_page.show(spec.name, "Scoring", summary, sections=drift_sections(result))
    ending.emit(f"scoring.{result.status}", spec.name, result, _EVENT_KEYS)
    ending.announce(result)
    message = run_page.state_message(summary)
    return ending.final_state(result, message, RejectedError(message) if result.status == "rejected" else None)
