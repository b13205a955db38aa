"""What a model family hands over to be exported."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.registry.card import TrainingSummary
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.data import SplitName

OutputTensors = dict[str, tf.Tensor]
"""A signature's outputs by name, such as `prediction` of shape [batch] and `probabilities` of [batch, classes]."""


class FittedModel(ABC):
    """A model that predicts from raw values in core TensorFlow operations, however it was fitted.

    For example, a model that gives every row the same logits:

        class ConstantModel(FittedModel):
            def __init__(self, column, head):
                self.inputs, self.head = [column], head
                self.weights = [tf.Variable(tf.zeros([1, len(head.labels)]))]

            def predict(self, raw):
                rows = tf.shape(raw[self.inputs[0].name])[0]
                return self.head.outputs(tf.tile(self.weights[0], [rows, 1]))
    """

    inputs: list[Column]
    """The columns that it takes, besides the key."""
    weights: list[tf.Variable]
    """What was learned. Two models from the same data and settings are the same model if these are equal."""
    resources: Sequence[Any] = ()
    """The lookup tables and other variables that `predict` uses."""
    chosen_settings: Mapping[str, Any] = {}
    """The values that the family chose for settings which the spec left open, nested as in a spec."""
    training: TrainingSummary | None = None
    logs: str | None = None
    """The folder of TensorBoard's logs, relative to the workspace."""
    stored_work: Sequence[str] = ()
    """Entries and folders that `clean` keeps for as long as it keeps the model, such as its last checkpoint."""
    notes: Sequence[str] = ()
    """Sentences for the run's result, about choices that were made in fitting."""
    thresholds: Mapping[str, float] = {}
    """For each label that has one, the probability from which it is predicted."""
    signatures: Mapping[str, Callable[[Raw], OutputTensors]] = {}
    """Further signatures, which take the same inputs."""
    assets: Mapping[str, bytes] = {}
    """Further files, by their names in `assets.extra`."""
    probed_records: Sequence[bytes] = ()
    """Serialized `tf.Example`s on which the export is checked, if some stored records would not do."""
    held_out_splits: tuple[SplitName, ...] = ("validation",)
    """The splits that postprocessing may be fitted on."""

    @abstractmethod
    def predict(self, raw: Raw) -> OutputTensors:
        """Returns the outputs of the default signature for a batch of `inputs`, which may have no rows."""

    def predict_held_out(self, raw: Raw) -> OutputTensors:
        """Returns the outputs for rows of `held_out_splits`, from weights that have not learned from those rows."""
        return self.predict(raw)
