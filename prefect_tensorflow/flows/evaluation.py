"""The evaluation flow."""

from prefect_tensorflow.registry.versions import VersionChoice
from prefect_tensorflow.results import EvaluationResult
from prefect_tensorflow.spec.form import SpecForm
from prefect_tensorflow.spec.paths import Patterns
from prefect_tensorflow.tasks.ending import conclude_evaluation
from prefect_tensorflow.tasks.model_flow import model_flow
from prefect_tensorflow.tasks.steps import evaluate_version, with_retries


@model_flow("evaluate-model", "Evaluation")
def evaluation_flow(
    spec: SpecForm, input: Patterns | None = None, version: VersionChoice = None, overrides: list[str] | None = None
) -> EvaluationResult:
    """Judges a published model on labelled files, such as those whose labels have arrived since.

    Args:
        spec: The spec that the model was trained with. Its slices, metrics and `min` and `max` gates apply.
        input: A file, folder or glob, or a list of them, with the model's columns and the target. With
            `data.cutoffs`, leave it out to use the cutoffs that have become complete since the model was trained.
            For a forecast, the files have actual values, and are by default the spec's own as they are now.
        version: The version to judge, or `staged`. By default the current one.
        overrides: Settings for this run alone, each as after `--set`, such as `data.decimal=,`.
    """
    spec = spec.with_overrides(overrides or ())
    result = with_retries(evaluate_version, spec)(spec, input, version)
    return conclude_evaluation(spec, result)
