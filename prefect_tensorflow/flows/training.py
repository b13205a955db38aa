"""The training flow."""

from prefect import flow

from prefect_tensorflow.errors import PrefectTensorFlowError
from prefect_tensorflow.flows.ending import conclude, name_of_run
from prefect_tensorflow.flows.plan import plan_for
from prefect_tensorflow.flows.result import RunResult
from prefect_tensorflow.spec import Spec, StepName
from prefect_tensorflow.tasks import session
from prefect_tensorflow.tasks.steps import as_specified, evaluate, export, preprocess, train, validate


@flow(name="train-model", flow_run_name=name_of_run, persist_result=False)
def training_flow(spec: Spec, until: StepName | None = None, force: StepName | None = None) -> RunResult:
    """Turns the spec's files into a published model, and reuses whatever work is stored.

    Args:
        spec: What to learn from, what to learn, and where to keep the result.
        until: Stop after this step.
        force: Do this step and the later ones again, even if their results are stored.
    """
    run = None
    try:
        run = session.new_run(spec, force)
        run.plan = plan_for(spec, until)
        with session.writing(run):
            _chain(run.spec, until)
    except PrefectTensorFlowError as error:
        return conclude(run, error)
    return conclude(run, None)


def _chain(spec: Spec, until: StepName | None) -> None:
    dataset = as_specified(preprocess, spec)(spec)
    if until == "preprocess":
        return
    checks = as_specified(validate, spec)(spec, dataset)
    if until == "validate":
        return
    candidate = as_specified(train, spec)(spec, dataset, wait_for=[checks])
    if until == "train":
        return
    evaluation = as_specified(evaluate, spec)(spec, dataset, candidate)
    evaluation.require_pass()
    if until != "evaluate":
        as_specified(export, spec)(spec, candidate, evaluation)
