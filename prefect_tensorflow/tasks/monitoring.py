"""The task of `monitor`, and how its run ends."""

from pathlib import Path
from typing import Any

from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.monitoring.results import MonitoringResult
from prefect_tensorflow.spec import Spec, paths
from prefect_tensorflow.steps import monitor as monitor_step
from prefect_tensorflow.tasks import ending, run_page, session
from prefect_tensorflow.tasks.steps import attempt, step_task

_EVENT_KEYS = {"reason", "version", "rows", "drift", "metrics", "warnings", "report"}


@step_task
def monitor(spec: Spec, labels: str | list[str] | None = None, days: int | None = None) -> MonitoringResult:
    """Judges the log of what was served, and joins labels to it if there are any."""
    with attempt("monitor", spec, needs_lease=False) as run:
        patterns = None if labels is None else paths.resolve_patterns(labels, Path.cwd())
        return monitor_step.monitor(run, patterns, days, session.query_secrets, session.secret)


def conclude_monitoring(spec: Spec, result: MonitoringResult) -> Any:
    """Tells Prefect what the log shows, and returns the flow's final state."""
    summary = monitor_step.overview_of(result)
    run_page.show(spec.name, "Monitoring", summary, session.new_run(spec).workspace.locate(result.report))
    ending.emit(f"monitoring.{result.status}", spec.name, result, _EVENT_KEYS)
    ending.announce(result)
    message = run_page.state_message(summary)
    return ending.final_state(result, message, RejectedError(message) if result.status == "rejected" else None)
