"""The prediction flow."""

from typing import Annotated, Any

from prefect import Flow
from pydantic import BeforeValidator, WrapValidator

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.reading.frames import is_table, rereadable
from prefect_tensorflow.registry.versions import VersionChoice
from prefect_tensorflow.results import PredictionResult
from prefect_tensorflow.spec.form import SpecForm
from prefect_tensorflow.spec.paths import Patterns, Url
from prefect_tensorflow.tasks.ending import conclude_prediction
from prefect_tensorflow.tasks.model_flow import model_flow
from prefect_tensorflow.tasks.scoring import score_and_conclude
from prefect_tensorflow.tasks.steps import predict, with_retries

# The form asks for paths. A table passes by the check, which would take its column names for those.
_Input = Annotated[Patterns, WrapValidator(lambda given, check: rereadable(given) if is_table(given) else check(given))]
Time = Annotated[str, BeforeValidator(str)]


class _FlowOfTables(Flow[..., PredictionResult]):
    """A flow that keeps the rows of a table from Prefect's server, which stores parameters and limits their size."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return super().serialize_parameters(
            {name: f"<{type(v).__name__}>" if name == "input" and is_table(v) else v for name, v in parameters.items()}
        )


@model_flow("predict", "Prediction", _FlowOfTables)
def prediction_flow(
    spec: SpecForm,
    input: _Input | None = None,
    output: Url | None = None,
    version: VersionChoice = None,
    keep: list[str] | None = None,
    explain: int = 0,
    overwrite: bool = False,
    overrides: list[str] | None = None,
    as_of: Time | None = None,
) -> PredictionResult:
    """Scores files with a published model: one output row for each input row, in order.

    A forecaster continues the input's series, and gives a row for each series and period. With neither an input
    nor an output, it does what `scoring_flow` does.

    Args:
        spec: The spec that the model was trained with.
        input: A file, folder or glob, or a list of them; in Python also a table. The target column may be absent.
            With `data.cutoffs`, leave it out to score every active entity. A forecaster needs the target's
            history, and without an input reads the spec's files or query.
        output: A .csv, .jsonl or .parquet file.
        version: The version to use, or `staged`. By default the current one.
        keep: Columns of the input to copy into the output.
        explain: How many reasons to give for each prediction.
        overwrite: Replace the output even if it is not an earlier file of predictions.
        overrides: Settings for this run alone, each as after `--set`, such as `data.decimal=,`.
        as_of: The time of the rows that have none, such as 2024-06-01. By default it is now. A forecast is made
            from the history up to this time.
    """
    spec = spec.with_overrides(overrides or ())
    if spec.score and input is None and output is None:
        score = spec.score.model_copy(
            update={"keep": keep or spec.score.keep, "explain": explain or spec.score.explain}
        )
        return score_and_conclude(spec.model_copy(update={"score": score}), as_of, version, overwrite)
    if output is None:
        problem = "name the file for the predictions, such as scored.csv (--output on the command line)"
        hint = "The spec's score applies only without an input." if spec.score else "Or give the spec a score."
        raise InvalidSpecError(f"output: {problem}. {hint}")
    result = with_retries(predict, spec)(spec, input, output, version, keep, explain, overwrite, as_of)
    return conclude_prediction(spec.name, result)
