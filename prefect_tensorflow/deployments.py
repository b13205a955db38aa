"""Serves the flows from this machine, as deployments."""

import inspect
import itertools
import os
import re
from typing import Any

import prefect
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.execution import fork_servers
from prefect_tensorflow.flows.evaluation import evaluation_flow
from prefect_tensorflow.flows.monitoring import monitoring_flow
from prefect_tensorflow.flows.prediction import prediction_flow
from prefect_tensorflow.flows.promotion import promotion_flow
from prefect_tensorflow.flows.scoring import scoring_flow
from prefect_tensorflow.flows.training import training_flow
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.form import form_values
from prefect_tensorflow.spec.paths import is_url, shown
from prefect_tensorflow.tasks import interruptions

_FLOWS = (training_flow, prediction_flow, evaluation_flow, promotion_flow, scoring_flow, monitoring_flow)
# A training that is under way makes another needless. Each scoring is for a time of its own, so none may be dropped.
_DROPPING = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
_QUEUEING = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.ENQUEUE)


def serve(spec: Spec, cron: str | None, name: str | None = None, replace: bool = False) -> None:
    """Serves the flows that the spec has a use for until it is interrupted, which pauses the schedules.

    The deployments are called `name`, or else after the model. With `replace`, they may be taken from another model.
    """
    if not get_current_settings().api.url:
        raise InvalidSpecError(
            "Schedules and the UI need a Prefect server. Start one with `prefect server start`, "
            "and set PREFECT_API_URL=http://127.0.0.1:4200/api."
        )
    deployments = deployments_of(spec, cron, name)
    with get_client(sync_client=True) as client:
        protect_existing(client, spec, deployments, replace)
        interruptions.install(client)
    os.environ["PREFECT_FLOWS_HEARTBEAT_FREQUENCY"] = str(interruptions.HEARTBEAT_SECONDS)  # The runs inherit it.
    os.environ.update(fork_servers.share())  # Each run is a new process, and would import TensorFlow again.
    prefect.serve(*deployments)


def deployments_of(spec: Spec, cron: str | None, name: str | None = None) -> list[Any]:
    """The deployments for training, prediction and evaluation, with the spec filled in.

    Those for promotion, scoring and monitoring follow if the spec has `export.approval`, `score` and `monitor`.
    """
    if name is not None and not re.fullmatch(r"\w[\w.-]*", name):
        raise InvalidSpecError(f"--name: {quoted(name)} is not valid. Use letters, digits and . _ - only.")
    shared: dict[str, Any] = {
        "parameters": {"spec": form_values(spec)},
        "tags": [interruptions.TAG],
        "entrypoint_type": EntrypointType.MODULE_PATH,
        "name": name or spec.name,
    }

    def deployment(flow: prefect.Flow[..., Any], cron: str | None = None, key: str = "", **options: Any) -> Any:
        try:
            return _spec_last(flow).to_deployment(cron=cron, **shared, **options)
        except ValidationError:
            raise InvalidSpecError(f'{key}: {quoted(cron)} is no cron expression, such as "0 3 * * *".') from None

    deployments = [
        deployment(training_flow, cron, "--cron", concurrency_limit=_DROPPING),
        deployment(prediction_flow),
        deployment(evaluation_flow),
    ]
    if spec.export.approval:
        deployments.append(deployment(promotion_flow))
    if spec.score:
        deployments.append(deployment(scoring_flow, spec.score.cron, "score.cron", concurrency_limit=_QUEUEING))
    if spec.monitor.log or spec.monitor.cron:
        deployments.append(deployment(monitoring_flow, spec.monitor.cron, "monitor.cron"))
    return deployments


def protect_existing(client: SyncPrefectClient, spec: Spec, deployments: list[RunnerDeployment], replace: bool) -> None:
    """Makes sure that applying the deployments loses nothing that is on the server under their names.

    Raises if a name is in other use, unless `replace` is set. A deployment without a schedule gets those that its
    name has on the server, which Prefect would erase.
    """
    for deployment in deployments:
        if not (existing := _read(client, deployment.full_name)):
            continue
        if not replace and (use := _other_use(existing, spec)):
            raise InvalidSpecError(
                f"The deployment {deployment.full_name} exists, and {use}. To serve this spec beside it, add "
                f"--name {_free_name(client, deployment.name)}. To take the deployment over, add --replace."
            )
        if existing.schedules and not deployment.schedules:
            kept = set(DeploymentScheduleCreate.model_fields)
            deployment.schedules = [DeploymentScheduleCreate(**s.model_dump(include=kept)) for s in existing.schedules]
            removal = f"prefect deployment schedule clear {deployment.full_name}"
            print(f"{deployment.full_name} keeps its schedule. `{removal}` removes it.", flush=True)


def _read(client: SyncPrefectClient, full_name: str) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(full_name)
    except ObjectNotFound:
        return None


def _other_use(existing: DeploymentResponse, spec: Spec) -> str | None:
    """Says what else a deployment is used for. Returns None if `serve` made it for this spec's model."""
    if existing.work_pool_name:
        return f"runs on the work pool {quoted(existing.work_pool_name)}"
    settings = existing.parameters.get("spec")
    if not isinstance(settings, dict) or not {"root", "name"} <= set(settings):
        return "was not made by `prefect-tf serve`"
    folder = _folder(str(settings["root"]), str(settings["name"]))
    return None if folder == _folder(spec.root, spec.name) else f"serves the model in {shown(folder)}"


def _folder(root: str, name: str) -> str:
    """A model's folder, in one spelling for all the ways to write it."""
    return f"{root.rstrip('/')}/{name}" if is_url(root) else os.path.realpath(os.path.join(root, name))


def _free_name(client: SyncPrefectClient, taken: str) -> str:
    names = (f"{taken}-{number}" for number in itertools.count(2))
    return next(name for name in names if not any(_read(client, f"{flow.name}/{name}") for flow in _FLOWS))


def _spec_last(flow: prefect.Flow[..., Any]) -> prefect.Flow[..., Any]:
    """A copy of the flow whose form has the spec, which is long and filled in, after the other parameters."""
    spec, *others = inspect.signature(flow.fn).parameters.values()
    copy = flow.with_options()
    copy.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in (*others, spec)])  # type: ignore[attr-defined]
    return copy
