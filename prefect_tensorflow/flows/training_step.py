"""The step `train` as a flow of its own, so that it can run on another work pool than the rest."""

from typing import Any

from prefect import flow
from prefect.states import Failed

from prefect_tensorflow.errors import PrefectTensorFlowError, StepFailedError
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.other_machines import find_training
from prefect_tensorflow.steps.train import candidate_training
from prefect_tensorflow.tasks import outbox, reporting, session
from prefect_tensorflow.tasks.model_flow import flow_run_name


@flow(name="train-step", flow_run_name=flow_run_name, persist_result=False)
def training_step_flow(
    spec: Spec, dataset: str, lease: int, afresh: bool = False, fingerprint: str | None = None
) -> Any:
    """Trains for a run of `training_flow` whose spec sets `steps.train.deployment`. That run gives the parameters.

    Args:
        spec: That run's spec.
        dataset: Where its records are, under the root.
        lease: Its right to write.
        afresh: Whether to drop earlier checkpoints.
        fingerprint: Which of its trainings to do, such as the refit. By default that of the candidate.
    """
    try:
        run = session.new_run(spec, "train" if afresh else None)
        run.workspace = run.workspace.replace(lease_number=lease)
        run.workspace.check_lease()
        records = Dataset.stored_in(dataset, run.workspace)
        if not records:
            raise StepFailedError(f"{run.workspace.url} has no records at {dataset}.")
        training = find_training(run, records, fingerprint) if fingerprint else candidate_training(run, records)
        with reporting.progress_bar():
            run.reuse_or_run(training)
    except PrefectTensorFlowError as error:
        # The name tells the waiting run whether a retry can help.
        return Failed(name=type(error).__name__, message=str(error), data=error)
    finally:
        outbox.flush()
