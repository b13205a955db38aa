"""What `mlflow.pyfunc.load_model` calls to load a registered version. Those name this module, so it never moves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prefect_tensorflow.loaded_models import LoadedModel, load_model


@dataclass(frozen=True)
class PyfuncModel:
    """A loaded model with the interface of MLflow's `python_function` flavor."""

    model: LoadedModel

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Returns what `LoadedModel.predict` does. `params` may have its `explain` and `as_of`."""
        params = params or {}
        return self.model.predict(model_input, explain=int(params.get("explain", 0)), as_of=params.get("as_of") or None)


def _load_pyfunc(folder: str, model_config: Mapping[str, Any] | None = None) -> PyfuncModel:
    """MLflow looks for this name. `model_config` may have the `tables` of `load_model`."""
    return PyfuncModel(load_model(folder, tables=(model_config or {}).get("tables")))
