"""Copies published versions to an MLflow server: a run with the settings, metrics and files, and a model version.

MLflow's client is set up by environment variables and starts threads, so this runs in a process of its own, and
imports the client only there. The model version is created last, and its tag says that the copy is complete.
"""

import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.execution.differences import SECTIONS_WITHOUT_EFFECT
from prefect_tensorflow.registry.card import REPORT, is_report_file
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.storage.entries import first_damage
from prefect_tensorflow.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

ALIAS = "current"
_LOADER = "prefect_tensorflow.mlflow_model"
_PUBLICATION = "prefect_tensorflow.publication"
"""The tag by which a version is found. Unlike its number, it does not repeat in a root that was started afresh."""
_ENVIRONMENT = {
    # The task is retried as a whole, and first looks at what has arrived. A repeated request could register twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # It would copy the files of whatever project lies in the working folder into the model.
    "MLFLOW_UV_AUTO_DETECT": "false",
}
_MAX_KEY_LENGTH = 250
_MAX_VALUE_LENGTH = 6000
_MAX_MESSAGE_LENGTH = 300


def register(uri: str, name: str, kept: list[Version], workspace: Workspace) -> list[tuple[int, str]]:
    """Registers those of the versions that MLflow lacks, oldest first, and gives the last one the alias `current`.

    Returns the number of each version that it has registered, with the URI of its model.
    """
    os.environ.update(_ENVIRONMENT | dict(os.environ))
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    client, added = MlflowClient(uri, registry_uri=uri), []
    try:
        for version in kept:
            query = f"name = '{name}' and {_filter_for(version)}"
            found = client.search_model_versions(query, max_results=1)
            registered = found[0] if found else _add(client, name, version, workspace)
            if not found:
                added.append((version.number, f"models:/{name}/{registered.version}"))
        client.set_registered_model_alias(name, ALIAS, registered.version)
    except MlflowException as error:
        problem = " ".join(error.message.split())[:_MAX_MESSAGE_LENGTH]
        raise StepFailedError(f"MLflow at {uri}: {problem}") from None
    return added


def _add(client: "MlflowClient", name: str, version: Version, workspace: Workspace) -> Any:
    """Logs the version as a run, and returns the new model version that points at it."""
    from mlflow.entities import Metric, Param

    assert version.published
    run, time = _run_of(client, name, version), round(version.published.timestamp() * 1000)
    settings = {key: values for key, values in version.settings.items() if key not in SECTIONS_WITHOUT_EFFECT}
    params = {_as_key(path): text[:_MAX_VALUE_LENGTH] for path, text in _flattened(settings)}
    metrics = [Metric(_as_key(key), value, time, 0) for key, value in version.metrics.items() if value is not None]
    client.log_batch(run.run_id, metrics, [Param(*param) for param in params.items()], synchronous=True)
    with tempfile.TemporaryDirectory() as folder:
        client.log_artifacts(run.run_id, str(_artifacts(version, workspace, Path(folder))))
    client.set_terminated(run.run_id)
    workspace.check_lease()
    if not client.search_registered_models(f"name = '{name}'", max_results=1):
        client.create_registered_model(name)
    source = f"{run.artifact_uri}/model"
    return client.create_model_version(name, source, run.run_id, _tags(version), description=version.verdict)


def _run_of(client: "MlflowClient", name: str, version: Version) -> Any:
    """Returns the details of the version's run, which an attempt that was cut off may have begun."""
    experiment = client.get_experiment_by_name(name)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
    if begun := client.search_runs([experiment_id], _filter_for(version), max_results=1):
        return begun[0].info
    return client.create_run(experiment_id, tags=_tags(version), run_name=version.title).info


def _artifacts(version: Version, workspace: Workspace, scratch: Path) -> Path:
    """Returns a new folder under `scratch` with the version's report, and with its model in MLflow's format."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec

    saved_model, artifacts = scratch / "saved_model", scratch / "artifacts"
    for name, file in version.with_intact_files(workspace).files.items():
        if not (is_report_file(name) and first_damage([file], workspace)):
            (saved_model / name).parent.mkdir(parents=True, exist_ok=True)
            (saved_model / name).write_bytes(file.read(workspace))
    release = version.packages.get("prefect-tensorflow")
    # An example would be a user's row, which a model's folder never holds.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    mlflow.pyfunc.save_model(
        artifacts / "model",
        loader_module=_LOADER,
        data_path=saved_model,
        # It names no inputs, since MLflow would then refuse values that the model reads, such as numbers as text.
        signature=ModelSignature(
            params=ParamSchema([ParamSpec("explain", "long", 0), ParamSpec("as_of", "string", "")])
        ),
        model_config={"tables": {}},
        pip_requirements=[f"prefect-tensorflow[mlflow]>={release}" if release else "prefect-tensorflow[mlflow]"],
    )
    if (saved_model / REPORT).exists():
        (artifacts / "report.html").write_bytes((saved_model / REPORT).read_bytes())
    return artifacts


def _tags(version: Version) -> dict[str, str]:
    facts = {
        "version": version.number,
        "restores": version.restores,
        "override": version.override,
        "approved": version.approval.time.isoformat() if version.approval else None,
        "approval_reason": version.approval.reason if version.approval else None,
    }
    tags = {f"prefect_tensorflow.{key}": str(value)[:_MAX_VALUE_LENGTH] for key, value in facts.items() if value}
    return tags | {_PUBLICATION: _publication(version)}


def _publication(version: Version) -> str:
    return f"{version.number}-{version.run}"


def _filter_for(version: Version) -> str:
    return f"tags.`{_PUBLICATION}` = '{_publication(version)}'"


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yields the dotted path and the text of each setting that has a value."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_key(name: str) -> str:
    """Returns a name with users' text as MLflow takes it: of few kinds of characters, and valid as a relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name[-_MAX_KEY_LENGTH:]).split("/")
    return "/".join(part.lstrip(".") or "_" for part in parts)
