"""Raw files to an evaluated, servable TensorFlow model, as a Prefect flow.

The names below and those in `prefect_tensorflow.tasks` are the public API. They load on first use, because Prefect
servers and every child process import this package.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Prefect reports usage unless told otherwise. Its settings are read when it is imported, so this comes first.
if "PREFECT_SERVER_ANALYTICS_ENABLED" not in os.environ:
    os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
    os.environ.setdefault("DO_NOT_TRACK", "1")
# Prefect's temporary server needs more than its default 20 seconds to build its database on a slow machine.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")

if TYPE_CHECKING:
    from prefect_tensorflow.blocks import StorageCredentials as StorageCredentials
    from prefect_tensorflow.datasets import from_feature_spec as from_feature_spec
    from prefect_tensorflow.datasets import load_split as load_split
    from prefect_tensorflow.datasets import spec_for as spec_for
    from prefect_tensorflow.datasets import to_feature_spec as to_feature_spec
    from prefect_tensorflow.errors import BusyError as BusyError
    from prefect_tensorflow.errors import InvalidDataError as InvalidDataError
    from prefect_tensorflow.errors import InvalidSpecError as InvalidSpecError
    from prefect_tensorflow.errors import PrefectTensorFlowError as PrefectTensorFlowError
    from prefect_tensorflow.errors import RejectedError as RejectedError
    from prefect_tensorflow.errors import StepFailedError as StepFailedError
    from prefect_tensorflow.exploration import ExperimentResult as ExperimentResult
    from prefect_tensorflow.exploration import experiment as experiment
    from prefect_tensorflow.flows.evaluation import evaluation_flow as evaluation_flow
    from prefect_tensorflow.flows.monitoring import monitoring_flow as monitoring_flow
    from prefect_tensorflow.flows.prediction import prediction_flow as prediction_flow
    from prefect_tensorflow.flows.promotion import promotion_flow as promotion_flow
    from prefect_tensorflow.flows.scoring import scoring_flow as scoring_flow
    from prefect_tensorflow.flows.training import training_flow as training_flow
    from prefect_tensorflow.flows.training_step import training_step_flow as training_step_flow
    from prefect_tensorflow.loaded_models import load_model as load_model
    from prefect_tensorflow.plugins import CustomMetric as CustomMetric
    from prefect_tensorflow.plugins import CustomModel as CustomModel
    from prefect_tensorflow.plugins import CustomReader as CustomReader
    from prefect_tensorflow.plugins import EvaluationHook as EvaluationHook
    from prefect_tensorflow.plugins import TrainingHook as TrainingHook
    from prefect_tensorflow.results import EvaluationResult as EvaluationResult
    from prefect_tensorflow.results import RunResult as RunResult
    from prefect_tensorflow.spec import Spec as Spec

_EXPORTS = {
    "Spec": "spec",
    "training_flow": "flows.training",
    "training_step_flow": "flows.training_step",
    "prediction_flow": "flows.prediction",
    "evaluation_flow": "flows.evaluation",
    "promotion_flow": "flows.promotion",
    "scoring_flow": "flows.scoring",
    "monitoring_flow": "flows.monitoring",
    "RunResult": "results",
    "EvaluationResult": "results",
    "experiment": "exploration",
    "ExperimentResult": "exploration",
    "load_model": "loaded_models",
    "from_feature_spec": "datasets",
    "load_split": "datasets",
    "spec_for": "datasets",
    "to_feature_spec": "datasets",
    "StorageCredentials": "blocks",
    "CustomModel": "plugins",
    "CustomReader": "plugins",
    "CustomMetric": "plugins",
    "TrainingHook": "plugins",
    "EvaluationHook": "plugins",
    "PrefectTensorFlowError": "errors",
    "InvalidSpecError": "errors",
    "InvalidDataError": "errors",
    "RejectedError": "errors",
    "BusyError": "errors",
    "StepFailedError": "errors",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)
