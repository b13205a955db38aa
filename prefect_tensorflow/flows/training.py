"""The training flow."""

from prefect_tensorflow.results import RunResult
from prefect_tensorflow.spec import Spec, StepName
from prefect_tensorflow.spec.form import SpecForm
from prefect_tensorflow.tasks.model_flow import model_flow
from prefect_tensorflow.tasks.pipeline import Tasks, run_chain


@model_flow("train-model", "Verdict")
def training_flow(
    spec: SpecForm, until: StepName | None = None, force: StepName | None = None, overrides: list[str] | None = None
) -> RunResult:
    """Turns the spec's files into a published model, and reuses whatever work is stored.

    Args:
        spec: What to learn from, what to learn, and where to keep the result.
        until: Stop after this step.
        force: Do this step and the later ones again, even if their results are stored.
        overrides: Settings for this run alone, each as after `--set`, such as `train.epochs=3`.
    """
    return run_chain(_chain, spec, until, force, overrides or ())


def _chain(spec: Spec, tasks: Tasks) -> None:
    dataset = tasks.preprocess(spec)
    checks = tasks.validate(spec, dataset)
    candidate = tasks.train(spec, dataset, wait_for=[checks])
    evaluation = tasks.evaluate(spec, dataset, candidate)
    evaluation.require_pass()
    tasks.export(spec, candidate, evaluation)
