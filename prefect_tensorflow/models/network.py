"""The base of the families that the Keras loop fits."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import keras

from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.models.base import Family
from prefect_tensorflow.serving.fitted_model import FittedModel, Outputs
from prefect_tensorflow.training.cluster import Job
from prefect_tensorflow.training.fitting import TrainedNetwork, assist_network, fit_network
from prefect_tensorflow.training.learner import Learner
from prefect_tensorflow.training.problem import Problem
from prefect_tensorflow.training.warm_start import WEIGHT_LABELS, WeightLabels


class NetworkFamily(Family, Learner):
    """A `Learner` that also says how its trained network predicts."""

    resources: list[Any]
    """Tables and variables outside the network, which an export must save."""

    @classmethod
    def fit(cls, problem: Problem) -> FittedModel:
        return FittedNetwork(fit_network(cls, problem))

    @classmethod
    def assist(cls, problem: Problem, job: Job) -> None:
        assist_network(cls, problem, job)

    @abstractmethod
    def predict(self, network: keras.Model, raw: Raw) -> Outputs:
        """The outputs of the exported model."""

    def signatures(self, network: keras.Model) -> dict[str, Callable[[Raw], Outputs]]:
        """Further signatures of the exported model, which take the same inputs."""
        return {}

    def assets(self, network: keras.Model) -> dict[str, bytes]:
        """Further files of the exported model, by their names in `assets.extra`."""
        return {}

    def chosen_settings(self) -> dict[str, Any]:
        """The values that the family chose for settings outside `train`, nested as in a spec."""
        return {}


N = TypeVar("N", bound=NetworkFamily)


class FittedNetwork(FittedModel):
    """A trained network, with the family that knows how to call it."""

    def __init__(self, trained: TrainedNetwork[N]) -> None:
        self._family, self._network = family, network = trained.learner, trained.network
        self.inputs = family.inputs
        # The bare variables: tracking the Keras objects would save much that serving never uses.
        self.weights = [variable.value for variable in network.weights]
        others = [variable.value for variable in network.variables if not any(variable is w for w in network.weights)]
        self.resources = [*family.resources, *others]
        self.chosen_settings = {"train": trained.chosen_settings, **family.chosen_settings()}
        self.training, self.logs = trained.summary, trained.logs
        # With the last checkpoint kept, other export settings need no new training.
        self.stored_work = [trained.last_checkpoint, trained.logs]

    def predict(self, raw: Raw) -> Outputs:
        return self._family.predict(self._network, raw)

    def signatures(self) -> dict[str, Callable[[Raw], Outputs]]:
        return self._family.signatures(self._network)

    def assets(self) -> dict[str, bytes]:
        family, network = self._family, self._network
        labels = WeightLabels.of(network, family.axes(network), family.problem)
        return family.assets(network) | {WEIGHT_LABELS: labels.model_dump_json().encode()}
