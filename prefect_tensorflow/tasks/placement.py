"""Where and when a training runs: after a wait for a slot, and here or on another work pool."""

import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State, WorkerStatus
from prefect.concurrency.sync import concurrency
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling

from prefect_tensorflow.errors import PrefectTensorFlowError, StepFailedError, error_named, quoted
from prefect_tensorflow.execution.children import OUT_OF_TIME
from prefect_tensorflow.steps.train import PlacementError, Training
from prefect_tensorflow.tasks.outbox import best_effort
from prefect_tensorflow.tuning.claims import remove_claims

_POLL_SECONDS = 1
_SECONDS_TO_CANCEL = 120
_SECONDS_WITHOUT_SERVER = 300
_SLOT_LEASE_SECONDS = 60
"""A slot whose holder has died is free again after this. Prefect allows no less."""

log = logging.getLogger(__name__)


def place_training(training: Training) -> None:
    """Trains here or in the spec's deployment, once the spec's concurrency limit has room."""
    run = training.run
    settings = run.spec.steps.train
    limit, workers = settings.concurrency_limit, _workers_for(training)
    with _concurrency_slots(limit, workers) if limit else contextlib.nullcontext(workers) as admitted:
        run.start_clock("train")  # Anew, so that the wait for a slot does not count towards the timeout.
        if settings.deployment:
            _train_in_deployment(settings.deployment, training, admitted)
        else:
            training.fit()


def _workers_for(training: Training) -> int:
    """Returns how many runs of the deployment are to share the training. Only a search can use several."""
    settings, budget = training.spec.steps.train, training.spec.tune
    if not (training.search and settings.deployment):
        return 1
    workers = settings.parallel_trials or _workers_online(settings.deployment)
    return max(min(workers, budget.trials or workers), 1)


def _workers_online(deployment: str) -> int:
    with _requiring(deployment), get_client(sync_client=True) as client:
        pool = client.read_deployment_by_name(deployment).work_pool_name
        workers = client.read_workers_for_work_pool(pool) if pool else []
    return sum(worker.status == WorkerStatus.ONLINE for worker in workers)


@contextlib.contextmanager
def _requiring(deployment: str) -> Iterator[None]:
    try:
        yield
    except ObjectNotFound:
        advice = "Deploy prefect_tensorflow.flows.training_step:training_step_flow under that name."
        raise PlacementError(f"steps.train.deployment: Prefect has no {quoted(deployment)}. {advice}") from None


@contextlib.contextmanager
def _concurrency_slots(limit: str, wanted: int) -> Iterator[int]:
    """Holds slots of the global concurrency limit with this name, but no more than it has, and yields their number."""
    try:
        with get_client(sync_client=True) as client:
            slots = max(min(wanted, client.read_global_concurrency_limit_by_name(limit).limit), 1)
    except ObjectNotFound:
        problem = f"steps.train.concurrency_limit: Prefect has no limit {quoted(limit)}."
        raise PlacementError(f"{problem} Create it with `prefect gcl create NAME --limit 1`.") from None
    log.info("Waiting for %s of %s.", "a slot" if slots == 1 else f"{slots} slots", quoted(limit))
    # A server that is away for a moment must not cost a training.
    with concurrency(limit, slots, lease_duration=_SLOT_LEASE_SECONDS, raise_on_lease_renewal_failure=False):
        yield slots


def _train_in_deployment(deployment: str, training: Training, workers: int) -> None:
    """Starts runs of the deployment, and waits until one has done the training.

    On a timeout or an interruption they are cancelled. So are those that no worker was free for.
    """
    run, spec = training.run, training.run.spec.model_dump(mode="json")
    spec["steps"]["train"]["parallel_trials"] = workers
    parameters = {
        "spec": spec,
        "dataset": training.dataset.entry,
        "lease": run.workspace.lease_number,
        "fingerprint": training.weights.fingerprint,
    }
    if workers > 1:
        remove_claims(run.workspace)  # Not afterwards, when some workers are still ending.
    states: dict[UUID, State] = {}
    try:
        for _ in range(workers):
            with _requiring(deployment):
                started: Any = run_deployment(deployment, parameters=parameters, flow_run_name=run.name, timeout=0)
            states[started.id] = started.state
        log.info("Training in %s%s.", quoted(deployment), f", in {workers} runs side by side" if workers > 1 else "")
        _follow(states, run.deadline, until=_is_decided)
    finally:
        _cancel(states)
    if any(state.is_completed() for state in states.values()):
        return
    is_late = not _is_decided(states.values())
    _follow(states, time.monotonic() + _SECONDS_TO_CANCEL, until=_have_ended)  # So that no retry trains beside them.
    if is_late:
        raise StepFailedError(OUT_OF_TIME)
    raise _error_in(max(states.values(), key=_is_hopeless))


def _error_in(state: State) -> PrefectTensorFlowError:
    return error_named(state.name or "", state.message or f"Its run in the deployment ended as {state.name}.")


def _is_decided(states: Collection[State]) -> bool:
    """A run that fails by itself decides nothing, since the others take its trial over."""
    return any(state.is_completed() or _is_hopeless(state) for state in states) or _have_ended(states)


def _is_hopeless(state: State) -> bool:
    """Whether a run has ended with an error that any other would meet too."""
    return state.is_failed() and not isinstance(_error_in(state), StepFailedError)


def _have_ended(states: Collection[State]) -> bool:
    return all(state.is_final() for state in states)


def _follow(states: dict[UUID, State], deadline: float | None, until: Callable[[Collection[State]], bool]) -> None:
    """Keeps the states of these runs up to date, until they meet the condition or the deadline has come."""
    answered = time.monotonic()
    with get_client(sync_client=True) as client:
        while not until(states.values()) and (deadline is None or time.monotonic() < deadline):
            time.sleep(_POLL_SECONDS)
            with best_effort("question for the training's state"):
                states |= {run_id: client.read_flow_run(run_id).state or state for run_id, state in states.items()}
                answered = time.monotonic()
            if time.monotonic() - answered > _SECONDS_WITHOUT_SERVER:
                raise StepFailedError("The Prefect server does not answer, so the training's state is not known.")


def _cancel(states: dict[UUID, State]) -> None:
    """Cancels the runs that have not ended. Once the training is done, those that have begun end by themselves."""
    is_done = any(state.is_completed() for state in states.values())
    for run_id in (run_id for run_id, state in states.items() if not state.is_final()):
        with best_effort("cancellation"), get_client(sync_client=True) as client:
            state = client.read_flow_run(run_id).state or states[run_id]
            if state.is_scheduled():
                client.set_flow_run_state(run_id, Cancelled())
            elif not (state.is_final() or (is_done and state.is_running())):
                client.set_flow_run_state(run_id, Cancelling())
