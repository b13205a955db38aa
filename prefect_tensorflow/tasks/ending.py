"""How a run ends: its record, its event, and its state in Prefect."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.logging import get_run_logger
from prefect.runtime import deployment
from prefect.states import Cancelled, Completed, Failed
from pydantic import BaseModel

from prefect_tensorflow.errors import PrefectTensorFlowError, RejectedError
from prefect_tensorflow.registry.history import RunRecord
from prefect_tensorflow.results import EvaluationResult, PredictionResult, RunResult
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps import overview
from prefect_tensorflow.steps.overview import Overview
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.summary import summarise, summarise_promotion
from prefect_tensorflow.tasks import outbox, run_page, session
from prefect_tensorflow.tasks.markdown import as_text

PROMOTION_FLOW = "promote-model"

log = logging.getLogger(__name__)

_listener: ContextVar[Callable[[Any], None] | None] = ContextVar("prefect_tensorflow_listener", default=None)


@contextlib.contextmanager
def on_result(listener: Callable[[Any], None]) -> Iterator[None]:
    """Has a flow inside give its result to `listener` before Prefect is told, which can take minutes or fail."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(result: object) -> None:
    """Gives the flow's result, or the error that ends it, to the listener, and lets waiting reports go out."""
    if listener := _listener.get():
        listener(result)
    outbox.flush()


def conclude_training(name: str, run: Run | None, error: PrefectTensorFlowError | None) -> Any:
    """Records the run of the model `name`, and returns the flow's final state, named after the result's status.

    After a failure or bad input, the caller gets the error with the result attached. `run` is None if it could not
    be opened.
    """
    result = summarise(run, error)
    if run:
        add_to_history(run, result)
    post_verdict(name, run, result)
    announce(result)
    message = run_page.state_message(overview.of_training(result))
    if error and result.status in ("failed", "invalid"):
        error.result = result
        return _failure(message, error)
    return final_state(result, message, error if result.status == "rejected" else None)


def add_to_history(run: Run, result: RunResult) -> None:
    """Records the run. A failure to do so is only a warning, since the run's work is done."""
    try:
        RunRecord.add(run, result)
    except Exception as error:
        log.warning("The run could not be added to the history: %s", error)


def post_verdict(name: str, run: Run | None, result: RunResult) -> None:
    """Posts the run's page, and emits an event if a model was published, staged or rejected."""
    summary = overview.of_training(result)
    if result.status == "staged":
        advice = f"If the spec is served, you can also run the deployment {as_text(_promotion_deployment(name))}."
        summary = dataclasses.replace(summary, next_step=f"{summary.next_step} {advice}")
    _post(name, "Verdict", summary, run, result)


def conclude_promotion(run: Run, rejection: RejectedError | None) -> Any:
    """Records a promotion, tells Prefect how it ended, and returns the flow's final state."""
    result = summarise_promotion(run, rejection)
    summary = overview.of_promotion(result)
    add_to_history(run, result)
    _post(run.spec.name, "Promotion", summary, run, result)
    announce(result)
    return final_state(result, run_page.state_message(summary), rejection)


def _post(name: str, title: str, summary: Overview, run: Run | None, result: RunResult) -> None:
    report = run.workspace.locate(result.report) if run and result.report else None
    run_page.show(name, title, summary, report)
    is_newly_staged = result.status == "staged" and result.steps["export"] == "ran"
    if is_newly_staged or result.status in ("published", "rejected"):
        emit(f"model.{result.status}", name, result, {"reason", "metrics", "version", "model", "report"})


def _promotion_deployment(name: str) -> str:
    """The deployment that promotes the model `name`. `serve` names it like the one that this run belongs to, if any."""
    with outbox.best_effort("request for the deployment's name"):
        name = deployment.name or name
    return f"{PROMOTION_FLOW}/{name}"


def conclude_prediction(name: str, result: PredictionResult) -> Any:
    """Tells Prefect what was scored, and returns the flow's final state."""
    summary = overview.of_prediction(result)
    run_page.show(name, "Prediction", summary)
    announce(result)
    return Completed(message=run_page.state_message(summary), data=result)


def conclude_evaluation(spec: Spec, result: EvaluationResult) -> Any:
    """Tells Prefect how a published model did, and returns the flow's final state."""
    summary, keys = overview.of_evaluation(result), {"reason", "metrics", "published_metrics", "version", "report"}
    run_page.show(spec.name, "Evaluation", summary, session.new_run(spec).workspace.locate(result.report))
    emit(f"evaluation.{result.status}", spec.name, result, keys)
    announce(result)
    message = run_page.state_message(summary)
    return final_state(result, message, RejectedError(message) if result.status == "rejected" else None)


def conclude_with_error(name: str, title: str, summary: Overview, error: PrefectTensorFlowError) -> Any:
    """Tells Prefect why a run has no result, and returns the flow's final state, from which callers get the error."""
    run_page.show(name, title, summary)
    announce(error)
    return _failure(run_page.state_message(summary), error)


def conclude_cancellation(name: str, title: str, summary: Overview, signal: BaseException) -> Any:
    """Tells Prefect how to go on after a cancelled run, and passes the signal on."""
    get_run_logger().warning("%s", run_page.state_message(summary))
    run_page.show(name, title, summary)
    outbox.flush()
    if isinstance(signal, KeyboardInterrupt) and _listener.get():
        # Prefect would call Ctrl-C a crash. Only the command line, which listens, expects a state in its place.
        return Cancelled(message=run_page.state_message(summary))
    raise signal


def final_state(result: Any, message: str, rejection: Exception | None) -> Any:
    """A deployment's rejected run fails, so that it is red in the UI. A caller in Python gets a result instead."""
    context = FlowRunContext.get()
    if rejection and context and context.flow_run and context.flow_run.deployment_id:
        return _failure(message, rejection, name="Rejected")
    return Completed(name=result.status.capitalize(), message=message, data=result)


def _failure(message: str, error: Exception, name: str = "Failed") -> Any:
    """A failed state. Its message is also logged as an error, since the log is what a run's page shows first."""
    get_run_logger().error("%s", message)
    return Failed(name=name, message=message, data=error)


def emit(event: str, name: str, result: BaseModel, keys: set[str]) -> None:
    """Tells Prefect what has happened to the model of this name, for users' automations."""
    with outbox.best_effort("event"):
        emit_event(
            f"prefect-tensorflow.{event}",
            {"prefect.resource.id": f"prefect-tensorflow.model.{name}", "prefect.resource.name": name},
            payload=result.model_dump(mode="json", include=keys),
        )
