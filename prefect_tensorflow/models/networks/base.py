"""The bases of the families that the Keras loop fits, and the first layers that their networks share."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from prefect_tensorflow.export.fitted_model import FittedModel, OutputTensors
from prefect_tensorflow.features.encoders import ENCODERS
from prefect_tensorflow.features.encoders.base import Bag, Ids, MakeEncoder
from prefect_tensorflow.features.noise import Noise
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.features.transform import Layout, NetworkInputs, Transform, padded
from prefect_tensorflow.models.base import Family
from prefect_tensorflow.spec.features import LARGE_VOCABULARY
from prefect_tensorflow.training.cluster import Job
from prefect_tensorflow.training.fitting import assist_network, fit_network
from prefect_tensorflow.training.learner import Axes, Learner, TrainingBatch
from prefect_tensorflow.training.problem import Problem
from prefect_tensorflow.training.row_updates import look_up

FINE_TUNING_BATCH = 32
_FINE_TUNING_WARMUP, _FINE_TUNING_PATIENCE = 100, 2
_LARGEST_BATCH_WITH_TOWERS = 128


class NetworkFamily(Family, Learner):
    """A family that the Keras loop fits, and that encodes its inputs and computes its loss itself.

    The loop gives it exact resume, early stopping, GPUs and clusters. A subclass sets `inputs` and `resources` in its
    constructor, and writes four methods. `sequences/ctc.py` is a short example.

        build_network()                -> keras.Model
        prepare(raw)                   -> {"pixels": [batch, ...], "label": [batch, ...], ...}
        losses(network, batch, noise)  -> [batch]
        predict(network, raw)          -> {"prediction": [batch], ...}
    """

    @classmethod
    def fit(cls, problem: Problem) -> FittedModel:
        return fit_network(cls, problem)

    @classmethod
    def assist(cls, problem: Problem, job: Job) -> None:
        assist_network(cls, problem, job)


class FeatureNetwork(keras.Model):
    """A network whose first layers are those that its features need: embedding tables, and each encoder's tower."""

    def __init__(self, name: str, transform: Transform, embedding_width: int | None = None, copies: int = 1) -> None:
        super().__init__(name=name)
        self.embeddings = Embeddings(transform.layout, embedding_width, copies)
        self.towers = {name: tower.build_layer(name) for name, tower in transform.towers.items()}

    def tower_outputs(self, inputs: NetworkInputs, noise: Noise | None) -> list[tf.Tensor]:
        """Returns each tower's output, of shape [batch, tower.width]."""
        return [tower(inputs[name], noise=noise) for name, tower in self.towers.items()]

    def tower_labels(self) -> list[str]:
        """Returns what each position of the towers' joined outputs stands for."""
        return [label for tower in self.towers.values() for label in tower.labels]


class Supervised(NetworkFamily):
    """A network over the spec's features, for any kind of target. A subclass need only write `build_network`.

    That `FeatureNetwork` takes the transform's inputs and `noise`, and returns logits [batch, len(head.labels)]:

        class Shallow(FeatureNetwork):
            def __init__(self, transform, outputs):
                super().__init__("shallow", transform)
                self.logits = keras.layers.Dense(outputs, name="logits")

            def call(self, inputs, noise):
                features = tf.concat([self.embeddings.joined(inputs), *self.tower_outputs(inputs, noise)], axis=1)
                return self.logits(dropout(features, 0.1, noise))

        class ShallowFamily(Supervised):
            def build_network(self):
                return Shallow(self.transform, len(self.head.labels))
    """

    encoders: Mapping[str, MakeEncoder] = ENCODERS
    """The encoder for each type of feature."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.transform = Transform(problem.plan.features, problem.schema, problem.data, self.encoders)
        self.head = problem.objective.head(problem.spec, problem.data.statistics)
        self.inputs, self.resources = self.transform.columns, self.transform.resources
        self.has_fixed_shapes = not any(isinstance(parts[0][1], Bag) for parts in self.transform.layout.values())
        if self.transform.towers:
            self.largest_batch = _LARGEST_BATCH_WITH_TOWERS
        if problem.spec.train.deterministic and any(feature.type == "image" for feature in problem.plan.features):
            self.can_compile = False  # XLA has no deterministic gradient of max pooling, and TensorFlow itself has.
        if problem.spec.fine_tunes_text:
            self.has_lengths, self.has_fixed_shapes = True, False
            self.largest_batch = FINE_TUNING_BATCH
            self.warmup_steps, self.patience = _FINE_TUNING_WARMUP, _FINE_TUNING_PATIENCE

    def suits_xla(self, device_kind: str) -> bool:
        # On a CPU, TensorFlow's own convolutions are faster.
        return self.has_fixed_shapes and (device_kind == "GPU" or not self.transform.towers)

    def prepare(self, raw: Raw) -> TrainingBatch:
        batch = {"inputs": self.transform(raw), "targets": self.head.targets(raw)}
        if self.has_lengths:
            texts = (batch["inputs"][name] for name, tower in self.transform.towers.items() if tower.kind == "text")
            batch["length"] = sum(ids.row_lengths() for ids in texts)
        return batch

    def losses(self, network: keras.Model, batch: TrainingBatch, noise: Noise | None) -> tf.Tensor:
        logits = tf.cast(network(batch["inputs"], noise=noise), tf.float32)
        return self.head.losses(logits, batch["targets"])

    def predict(self, network: keras.Model, raw: Raw) -> OutputTensors:
        return self.head.outputs(tf.cast(network(padded(self.transform(raw)), noise=None), tf.float32))

    def large_tables(self, network: keras.Model) -> list[keras.Variable]:
        return [network.embeddings.tables[name] for name in network.embeddings.large]

    def chosen_settings(self) -> dict[str, Any]:
        return {"features": [encoder.feature.model_dump(mode="json") for encoder in self.transform.encoders]}


class Embeddings(keras.layers.Layer):
    """An embedding table for each of the transform's inputs that holds ids."""

    def __init__(self, layout: Layout, dimension: int | None = None, copies: int = 1) -> None:
        """With `dimension`, every embedding has that width and starts at zero: a linear model's own weights.

        `copies` multiplies each width, for networks that are trained side by side.
        """
        super().__init__(name="embeddings")
        parts = {name: [part for _, part in own if isinstance(part, Ids | Bag)] for name, own in layout.items()}
        self.rows = {name: labels_of(layout, name) for name in layout if parts[name]}
        """For each table, what its rows stand for."""
        self.features = {name: [feature for feature, _ in layout[name]] for name in self.rows}
        self.tables = {
            name: self.add_weight(
                shape=(len(rows), copies * (dimension or parts[name][0].dimension)),
                initializer="zeros" if dimension else keras.initializers.RandomUniform(-0.02, 0.02),
                name=name,
                autocast=False,  # Only the rows that are looked up are cast.
            )
            for name, rows in self.rows.items()
        }
        self.large = [name for name, own in parts.items() if any(len(part.labels) > LARGE_VOCABULARY for part in own)]
        self.copies, self.built = copies, True

    def call(self, inputs: NetworkInputs) -> list[tf.Tensor]:
        """Returns for each table a tensor of shape [batch, features, dimension]."""
        embedded = []
        for name in self.rows:
            ids, weights = inputs[name] if isinstance(inputs[name], tuple) else (inputs[name], None)
            vectors = tf.cast(look_up(self.tables[name], ids, name in self.large), self.compute_dtype)
            if weights is not None:  # A bag's vectors are summed into one.
                vectors = tf.matmul(tf.cast(weights, vectors.dtype)[:, None], vectors)
            embedded.append(vectors)
        return embedded

    def joined(self, inputs: NetworkInputs) -> tf.Tensor:
        """Returns the dense inputs and all embeddings side by side, as [batch, width]."""
        embedded = [tf.reshape(vectors, [-1, vectors.shape[1] * vectors.shape[2]]) for vectors in self(inputs)]
        dense = [inputs["dense"]] if "dense" in inputs else []
        return tf.concat([*dense, *embedded], axis=1)

    def output_labels(self) -> list[str]:
        """Returns what each position means when one copy's outputs are flattened and joined."""
        return [
            f"{feature} embedding {n}"
            for name, features in self.features.items()
            for feature in features
            for n in range(self.tables[name].shape[1] // self.copies)
        ]

    def axes(self) -> Axes:
        return {self.tables[name].path: {0: list(rows)} for name, rows in self.rows.items()}


def labels_of(layout: Layout, name: str) -> list[str]:
    """Returns what each position or id of the named input stands for: a feature's name, and its part's label."""
    return [f"{feature} {label}" for feature, part in layout.get(name, []) for label in getattr(part, "labels", ())]
