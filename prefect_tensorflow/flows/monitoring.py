"""The monitoring flow."""

from prefect_tensorflow.monitoring.results import MonitoringResult
from prefect_tensorflow.spec.form import SpecForm
from prefect_tensorflow.spec.paths import Patterns
from prefect_tensorflow.tasks.model_flow import model_flow
from prefect_tensorflow.tasks.monitoring import conclude_monitoring, monitor
from prefect_tensorflow.tasks.steps import with_retries


@model_flow("monitor-model", "Monitoring")
def monitoring_flow(
    spec: SpecForm, labels: Patterns | None = None, days: int | None = None, overrides: list[str] | None = None
) -> MonitoringResult:
    """Shows what the log of scored rows holds: drift, unknown values and, with labels, the metrics of what was served.

    Args:
        spec: The spec that the model is served with. Its checks apply, and with labels its gates.
        labels: A file, folder or glob, or a list of them, with the key and the target. By default those of
            `monitor.labels`, or with `data.outcomes` those that the events give.
        days: Look only at so many days, of which today is the last. By default at the whole log.
        overrides: Settings for this run alone, each as after `--set`, such as `checks.max_drift=0.7`.
    """
    spec = spec.with_overrides(overrides or ())
    return conclude_monitoring(spec, with_retries(monitor, spec)(spec, labels, days))
