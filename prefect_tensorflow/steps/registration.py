"""Registers the published versions in the MLflow server of `export.mlflow`. MLflow tells what is left to do."""

import importlib.util
import logging

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.registry import versions
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.runs import Run

_REGISTER = ChildFunction("prefect_tensorflow.registry.mlflow_server:register", uses_tensorflow=False)

log = logging.getLogger(__name__)


def require_mlflow(spec: Spec) -> None:
    """Raises `InvalidSpecError` if the spec asks for MLflow, and its client is not installed."""
    if spec.export.mlflow and not all(map(importlib.util.find_spec, ("mlflow", "pandas"))):
        raise InvalidSpecError("export.mlflow: MLflow needs prefect-tensorflow[mlflow]. Install it.")


def register(run: Run) -> None:
    """Registers each kept version that MLflow lacks. The run must hold the lease, so that no other does the same."""
    require_mlflow(run.spec)
    settings, workspace = run.spec.export.mlflow, run.workspace
    served = versions.served_numbers(workspace)
    if settings is None or not served:
        return
    # An earlier version whose record is damaged must not keep the alias from the current one, as after a rollback.
    earlier = [version for version in versions.recorded(workspace) if version.number in served[:-1]]
    kept, name = [*earlier, versions.read(workspace, served[-1])], settings.name or run.spec.name
    run.start_clock("export")
    for number, uri in run.call(_REGISTER, uri=settings.uri, name=name, kept=kept, workspace=workspace):
        note = f"Version {number} is registered in MLflow as {uri}."
        log.info("%s", note)
        run.notes.append(note)


def warning_after(error: Exception) -> str:
    """Returns what a user is told when `register` has failed."""
    return f"MLflow may lack published versions, which the next run registers. {error}"
