"""The work of machines that train for a run without running its flow: in a cluster, or on another work pool."""

import logging
import time
from collections.abc import Iterator

from prefect_tensorflow.errors import InvalidSpecError, PrefectTensorFlowError, StepFailedError
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.steps.backtests import backtest_trainings
from prefect_tensorflow.steps.refit import refit_training
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.train import Training, candidate_training, heavy_half
from prefect_tensorflow.storage import lease
from prefect_tensorflow.training import cluster
from prefect_tensorflow.training.cluster import Job, Machine

log = logging.getLogger(__name__)


def find_training(run: Run, dataset: Dataset, fingerprint: str) -> Training:
    """Returns the one of the run's trainings whose weights have this fingerprint, as the run's own machine has it."""
    for training in _trainings(run, dataset):
        if training.weights.fingerprint == fingerprint:
            return training
    problem = "This machine's spec or plug-ins are not the chief's, which runs the flow."
    raise InvalidSpecError(f"{problem} Give all machines the same, and the same release.")


def _trainings(run: Run, dataset: Dataset) -> Iterator[Training]:
    """Yields the candidate's training and, once that has ended, those that follow from it."""
    yield (first := candidate_training(run, dataset))
    if candidate := first.entry.load(Candidate):
        if refit := refit_training(run, dataset, candidate):
            yield refit
        yield from backtest_trainings(run, dataset, candidate)


def follow(run: Run, machine: Machine) -> bool:
    """Does the work of a cluster's machine that is not the chief, and returns whether there was any.

    The machine joins each of the chief's attempts at training, until the chief's run gives up its lease.
    """
    log.info("Machine %d of %d is waiting for the chief.", machine.rank, machine.size)
    workspace = run.workspace
    tried: set[str] = set()
    failure: StepFailedError | None = None
    seen, last_heard = lease.newest(workspace / lease.FOLDER), time.monotonic()
    while time.monotonic() - last_heard < cluster.PATIENCE_SECONDS:
        time.sleep(cluster.POLL_SECONDS)
        number, holder = newest = lease.newest(workspace / lease.FOLDER)
        # A running chief renews its lease, so one that does not change may be left from an earlier run.
        if newest == seen or holder is None:
            continue
        if holder.released:
            if failure:
                raise failure
            return bool(tried)
        if (job := Job.posted(workspace)) and job.lease == number and job.token not in tried:
            tried.add(job.token)
            try:
                _join(run, machine, job)
                # This machine keeps waiting: should the chief fail to save the model, its retry needs all machines.
                failure = None
            except PrefectTensorFlowError as error:
                job.call_off(machine, workspace)
                if not isinstance(error, StepFailedError):
                    raise
                failure = error
                log.warning("The attempt failed, so this machine waits for the next. %s", error)
        seen, last_heard = newest, time.monotonic()
    raise StepFailedError(f"No chief showed in {workspace.url}. All machines of a cluster must reach the same root.")


def _join(run: Run, machine: Machine, job: Job) -> None:
    """Takes part in one attempt at training, if this machine has the same spec and plug-ins as the chief."""
    if (dataset := Dataset.stored_in(job.dataset, run.workspace)) is None:
        raise InvalidSpecError(f"{run.workspace.url} lacks the chief's records. Give all machines the same root.")
    training = find_training(run, dataset, job.fingerprint)
    if not job.join(machine, run.workspace):
        raise StepFailedError("This machine was restarted in the middle of it.")
    assist = ChildFunction("prefect_tensorflow.models.fit:assist", heavy_half(run.spec).uses_gpu)
    arguments = {"spec": training.spec, "dataset": training.dataset, "judged": training.judged}
    run.call(assist, workspace=run.workspace, job=job, **arguments)
