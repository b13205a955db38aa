"""The training flow."""

from prefect_tensorflow.errors import PrefectTensorFlowError, RejectedError
from prefect_tensorflow.results import RunResult
from prefect_tensorflow.spec import Spec, StepName
from prefect_tensorflow.spec.form import SpecForm
from prefect_tensorflow.steps.train import warm_up_for
from prefect_tensorflow.tasks import head_start, session
from prefect_tensorflow.tasks.ending import conclude_training
from prefect_tensorflow.tasks.model_flow import model_flow
from prefect_tensorflow.tasks.steps import (
    backtests,
    evaluate,
    export,
    preprocess,
    refit,
    register_or_warn,
    train,
    validate,
    with_retries,
)


@model_flow("train-model", "Verdict")
def training_flow(
    spec: SpecForm, until: StepName | None = None, force: StepName | None = None, overrides: list[str] | None = None
) -> RunResult:
    """Turns the spec's files into a published or staged model, and reuses whatever work is stored.

    Args:
        spec: What to learn from, what to learn, and where to keep the result.
        until: Stop after this step.
        force: Do this step and the later ones again, even if their results are stored.
        overrides: Settings for this run alone, each as after `--set`, such as `train.epochs=3`.
    """
    run = None
    try:
        begun = head_start.of_step("preprocess")
        run = begun.hand_over() if begun else session.new_run(spec.with_overrides(overrides or ()), force)
        run.warms_up = warm_up_for(run.spec, until)
        with session.writing(run):
            _run_and_register(run.spec, until)
    except PrefectTensorFlowError as error:
        return conclude_training(spec.name, run, error)
    return conclude_training(spec.name, run, None)


def _run_and_register(spec: Spec, until: StepName | None) -> None:
    """Runs the steps. Whatever their verdict, MLflow then gets the versions that it lacks."""
    try:
        _run_steps(spec, until)
    except RejectedError:
        register_or_warn(spec)
        raise
    if until in (None, "export"):
        register_or_warn(spec)


def _run_steps(spec: Spec, until: StepName | None) -> None:
    dataset = with_retries(preprocess, spec)(spec)
    if until == "preprocess":
        return
    checks = with_retries(validate, spec)(spec, dataset)
    if until == "validate":
        return
    candidate = with_retries(train, spec)(spec, dataset, wait_for=[checks])
    if until == "train":
        return
    if spec.evaluate.backtests:
        with_retries(backtests, spec)(spec, dataset, candidate)
    evaluation = with_retries(evaluate, spec)(spec, dataset, candidate)
    evaluation.require_pass()
    if until == "evaluate":
        return
    if candidate.choices and evaluation.verdict.action == "publish":
        evaluation = with_retries(refit, spec)(spec, candidate, evaluation)
    with_retries(export, spec)(spec, candidate, evaluation)
