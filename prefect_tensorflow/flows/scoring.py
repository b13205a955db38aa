"""The scoring flow."""

from prefect_tensorflow.flows.prediction import Time
from prefect_tensorflow.spec.form import SpecForm
from prefect_tensorflow.steps.scoring import ScoringResult
from prefect_tensorflow.tasks.model_flow import model_flow
from prefect_tensorflow.tasks.scoring import score_and_conclude


@model_flow("score", "Scoring")
def scoring_flow(
    spec: SpecForm, as_of: Time | None = None, version: int | None = None, overrides: list[str] | None = None
) -> ScoringResult:
    """Scores the rows that the spec's `score` names, into its table or its dated file.

    A second run for the same day replaces that day's rows. A run that meets a stopping check writes nothing.

    Args:
        spec: The spec that the model was trained with, with its `score`.
        as_of: The time to score at, such as 2024-06-01. By default it is the time that the run was scheduled for.
        version: The version to use. By default the one that was current at that time.
        overrides: Settings for this run alone, each as after `--set`, such as `score.into.table=trial`.
    """
    return score_and_conclude(spec.with_overrides(overrides or ()), as_of, version)
