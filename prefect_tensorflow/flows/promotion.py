"""The promotion flow."""

from prefect_tensorflow.errors import BusyError, RejectedError, StepFailedError
from prefect_tensorflow.results import RunResult
from prefect_tensorflow.spec.form import SpecForm
from prefect_tensorflow.tasks import session
from prefect_tensorflow.tasks.ending import PROMOTION_FLOW, conclude_promotion
from prefect_tensorflow.tasks.model_flow import model_flow
from prefect_tensorflow.tasks.steps import promote, register_or_warn, with_retries


@model_flow(PROMOTION_FLOW, "Promotion")
def promotion_flow(
    spec: SpecForm, reason: str | None = None, model: str | None = None, overrides: list[str] | None = None
) -> RunResult:
    """Publishes the model that waits for approval. It trains nothing.

    Args:
        spec: The spec whose run staged the model. If its gates or the current version have changed since, the model
            is judged again first.
        reason: Why the model is approved. It is recorded with the version.
        model: The folder of the staged model that you have looked at. If a newer one has replaced it, nothing is
            published. By default whichever model is staged.
        overrides: Settings for this run alone, each as after `--set`, such as `export.keep=10`.
    """
    run = session.new_run(spec.with_overrides(overrides or ()))
    try:
        with session.writing(run):
            with_retries(promote, run.spec)(run.spec, reason, model)
            register_or_warn(run.spec)
    except BusyError as error:  # Unlike a skipped run, a promotion that did not happen is a failure.
        raise StepFailedError(f"{error} Nothing was promoted. Try again when it has ended.") from None
    except RejectedError as rejection:
        return conclude_promotion(run, rejection)
    return conclude_promotion(run, None)
