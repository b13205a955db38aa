"""Where and when a training runs: after a wait for a slot, and here or on another work pool."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

from prefect.client.orchestration import get_client
from prefect.concurrency.sync import concurrency
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling

from prefect_tensorflow.errors import StepFailedError, error_named, quoted
from prefect_tensorflow.execution.children import OUT_OF_TIME
from prefect_tensorflow.steps.train import PlacementError, Training
from prefect_tensorflow.tasks.outbox import best_effort

_POLL_SECONDS = 2
_SECONDS_TO_CANCEL = 120
_SECONDS_WITHOUT_SERVER = 300
_SLOT_LEASE_SECONDS = 60
"""A slot whose holder has died is free again after this. Prefect allows no less."""

log = logging.getLogger(__name__)


def place_training(training: Training) -> None:
    """Trains here or in the spec's deployment, once the spec's concurrency limit has a free slot."""
    run = training.run
    settings = run.spec.steps.train
    limit = settings.concurrency_limit
    with _concurrency_slot(limit) if limit else contextlib.nullcontext():
        run.start_clock("train")  # Anew, so that the wait for a slot does not count towards the timeout.
        if settings.deployment:
            _train_in_deployment(settings.deployment, training)
        else:
            training.fit()


@contextlib.contextmanager
def _concurrency_slot(limit: str) -> Iterator[None]:
    """Holds a slot of the global concurrency limit with this name."""
    try:
        with get_client(sync_client=True) as client:
            client.read_global_concurrency_limit_by_name(limit)
    except ObjectNotFound:
        problem = f"steps.train.concurrency_limit: Prefect has no limit {quoted(limit)}."
        raise PlacementError(f"{problem} Create it with `prefect gcl create NAME --limit 1`.") from None
    log.info("Waiting for a slot of %s.", quoted(limit))
    # A server that is away for a moment must not cost a training.
    with concurrency(limit, lease_duration=_SLOT_LEASE_SECONDS, raise_on_lease_renewal_failure=False):
        yield


def _train_in_deployment(deployment: str, training: Training) -> None:
    """Starts a run of the deployment and waits for it. On a timeout or an interruption that run is cancelled."""
    run = training.run
    parameters = {
        "spec": run.spec.model_dump(mode="json"),
        "dataset": training.dataset.entry,
        "lease": run.workspace.lease_number,
        "fingerprint": training.weights.fingerprint,
    }
    try:
        started: Any = run_deployment(deployment, parameters=parameters, flow_run_name=run.name, timeout=0)
    except ObjectNotFound:
        advice = "Deploy prefect_tensorflow.flows.training_step:training_step_flow under that name."
        raise PlacementError(f"steps.train.deployment: Prefect has no {quoted(deployment)}. {advice}") from None
    log.info("Training in %s.", quoted(deployment))
    state = started.state
    try:
        state = _wait_for_state(run.deadline, started)
    finally:
        if not state.is_final():
            with best_effort("cancellation"), get_client(sync_client=True) as client:
                is_waiting = client.read_flow_run(started.id).state.is_scheduled()  # type: ignore[union-attr]
                client.set_flow_run_state(started.id, Cancelled() if is_waiting else Cancelling())
    if not state.is_final():
        _wait_for_state(time.monotonic() + _SECONDS_TO_CANCEL, started)  # So that a retry does not train beside it.
        raise StepFailedError(OUT_OF_TIME)
    if not state.is_completed():
        raise error_named(state.name, state.message or f"Its run in {deployment} ended as {state.name}.")


def _wait_for_state(deadline: float | None, flow_run: Any) -> Any:
    """The run's final state, or the one that it has at the deadline."""
    state, answered = flow_run.state, time.monotonic()
    with get_client(sync_client=True) as client:
        while not state.is_final() and (deadline is None or time.monotonic() < deadline):
            time.sleep(_POLL_SECONDS)
            with best_effort("question for the training's state"):
                state, answered = client.read_flow_run(flow_run.id).state, time.monotonic()
            if time.monotonic() - answered > _SECONDS_WITHOUT_SERVER:
                raise StepFailedError("The Prefect server does not answer, so the training's state is not known.")
    return state
