"""The families `linear`, `dnn` and `cnn`, and `custom`, which puts the user's own network over the features."""

import functools
from typing import Any

import keras
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.features.encoders import ENCODERS
from prefect_tensorflow.features.encoders.base import MakeEncoder
from prefect_tensorflow.features.encoders.image import Convolutions, FlatPixels, ImageEncoder, ScaledPixels
from prefect_tensorflow.features.encoders.pretrained import BackboneEncoder
from prefect_tensorflow.features.noise import Noise, dropout
from prefect_tensorflow.features.pretrained.vision import load_backbone
from prefect_tensorflow.features.transform import NetworkInputs, Transform
from prefect_tensorflow.models.networks.base import FINE_TUNING_BATCH, FeatureNetwork, Supervised, labels_of
from prefect_tensorflow.models.networks.monotone import MonotoneTerms, Signs
from prefect_tensorflow.plugins import CustomModel
from prefect_tensorflow.spec.models import CnnModel, DenseLayers, PluginModel
from prefect_tensorflow.training.learner import Axes
from prefect_tensorflow.training.problem import Problem

_FINE_TUNING_RATE = 0.0002


class LinearNetwork(FeatureNetwork):
    """One dense layer. A category's weights are looked up, which is much faster than multiplying its one-hot vector."""

    def __init__(self, transform: Transform, outputs: int, signs: Signs) -> None:
        super().__init__("linear", transform, embedding_width=outputs)
        self.logits = keras.layers.Dense(outputs, kernel_initializer="zeros", name="logits")
        self.monotone = MonotoneTerms(transform, signs) if signs else None

    def call(self, inputs: NetworkInputs, noise: Noise | None) -> tf.Tensor:
        no_columns = tf.zeros_like(tf.nest.flatten(inputs)[0][:, :0], self.compute_dtype)
        dense = inputs.get("dense", no_columns)
        dense = tf.concat([dense, *(tf.cast(output, dense.dtype) for output in self.tower_outputs(inputs, noise))], 1)
        logits = self.logits(dense) + sum(tf.reduce_sum(vectors, axis=1) for vectors in self.embeddings(inputs))
        return logits + self.monotone(inputs) if self.monotone else logits


class Linear(Supervised):
    """The family `linear`: linear or logistic regression."""

    learning_rate = 0.01
    encoders = ENCODERS | {"image": functools.partial(ImageEncoder, layer=FlatPixels)}

    def build_network(self) -> keras.Model:
        return LinearNetwork(self.transform, len(self.head.labels), self.problem.monotone_signs)

    def axes(self, network: keras.Model) -> Axes:
        inputs, outputs = [*labels_of(self.transform.layout, "dense"), *network.tower_labels()], self.head.labels
        return {
            **{path: {**axes, 1: outputs} for path, axes in network.embeddings.axes().items()},
            network.logits.kernel.path: {0: inputs, 1: outputs},
            network.logits.bias.path: {0: outputs},
            **(network.monotone.axes(outputs) if network.monotone else {}),
        }


class DenseNetwork(FeatureNetwork):
    """Hidden layers with dropout, over the dense inputs, the embeddings and the towers' outputs."""

    def __init__(self, transform: Transform, settings: DenseLayers, outputs: int, signs: Signs) -> None:
        super().__init__("dnn", transform)
        self.hidden = [
            keras.layers.Dense(units, settings.activation, name=f"hidden_{index}")
            for index, units in enumerate(settings.hidden_units)
        ]
        self.logits = keras.layers.Dense(outputs, name="logits")
        self.monotone = MonotoneTerms(transform, signs, settings.hidden_units[-1]) if signs else None
        self.rate = settings.dropout

    def call(self, inputs: NetworkInputs, noise: Noise | None) -> tf.Tensor:
        from_towers = [dropout(output, self.rate, noise) for output in self.tower_outputs(inputs, noise)]
        values = tf.concat([self.embeddings.joined(inputs), *from_towers], axis=1)
        for layer in self.hidden:
            values = dropout(layer(values), self.rate, noise)
        logits = self.logits(values)
        return logits + self.monotone(inputs, values) if self.monotone else logits


class Dnn(Supervised):
    """The family `dnn`: a stack of dense layers."""

    learning_rate = 0.002

    def build_network(self) -> keras.Model:
        settings = self.problem.model_settings(DenseLayers)
        return DenseNetwork(self.transform, settings, len(self.head.labels), self.problem.monotone_signs)

    def axes(self, network: keras.Model) -> Axes:
        dense = labels_of(self.transform.layout, "dense")
        inputs = [*dense, *network.embeddings.output_labels(), *network.tower_labels()]
        axes = {**network.embeddings.axes(), network.logits.bias.path: {0: self.head.labels}}
        axes[network.logits.kernel.path] = {1: self.head.labels}
        first_layer = [*network.hidden, network.logits][0]
        axes.setdefault(first_layer.kernel.path, {})[0] = inputs
        return axes | (network.monotone.axes(self.head.labels) if network.monotone else {})


class Cnn(Dnn):
    """The family `cnn`: a `dnn` whose images pass through the spec's convolutions or backbone."""

    learning_rate = 0.001

    def __init__(self, problem: Problem) -> None:
        self.settings = problem.model_settings(CnnModel)
        layer = functools.partial(Convolutions, filters=self.settings.filters)
        encoder: MakeEncoder = functools.partial(ImageEncoder, layer=layer)
        if backbone := self.settings.backbone:
            load = functools.partial(load_backbone, backbone, problem.workspace)
            encoder = functools.partial(BackboneEncoder, settings=backbone, backbone=load(), load_copy=load)
        self.encoders = ENCODERS | {"image": encoder}
        super().__init__(problem)
        if backbone and backbone.trainable:
            self.learning_rate, self.largest_batch = _FINE_TUNING_RATE, FINE_TUNING_BATCH

    def chosen_settings(self) -> dict[str, Any]:
        chosen = super().chosen_settings()
        if backbone := self.settings.backbone:
            chosen["model"] = {"backbone": {"revision": backbone.revision}}
        return chosen


class CustomNetwork(FeatureNetwork):
    """The network that a plug-in builds. It gets each image by itself, and all other features side by side."""

    def __init__(self, transform: Transform, plugin: CustomModel, outputs: int) -> None:
        super().__init__("custom", transform)
        images = {name: tower.part for name, tower in self.towers.items() if isinstance(tower, ScaledPixels)}
        self.image_inputs = tuple(images)
        width = len(labels_of(transform.layout, "dense")) + len(self.embeddings.output_labels())
        features = keras.Input([width + sum(tower.width for name, tower in self.towers.items() if name not in images)])
        pixels = [keras.Input(part.shape) for part in images.values()]
        by_column = {part.feature.column: image for part, image in zip(images.values(), pixels, strict=True)}
        logits = plugin.build(features, by_column, outputs)
        if not isinstance(logits, keras.KerasTensor) or logits.shape != (None, outputs):
            given = logits.shape if isinstance(logits, keras.KerasTensor) else f"a {type(logits).__name__}"
            raise InvalidSpecError(f"model: build must return a tensor of shape (None, {outputs}), and gave {given}.")
        # The inputs are outputs too, since Keras refuses a model that leaves one unused.
        unchanged = [keras.layers.Identity()(tensor) for tensor in (features, *pixels)]
        self.body = keras.Model([features, *pixels], [logits, *unchanged])

    def call(self, inputs: NetworkInputs, noise: Noise | None) -> tf.Tensor:
        from_towers = dict(zip(self.towers, self.tower_outputs(inputs, noise), strict=True))
        pixels = [from_towers.pop(name) for name in self.image_inputs]
        features = tf.concat([self.embeddings.joined(inputs), *from_towers.values()], axis=1)
        return self.body([features, *pixels], training=noise is not None)[0]


class CustomFamily(Supervised):
    """The family of a spec whose model names a `CustomModel`."""

    encoders = ENCODERS | {"image": functools.partial(ImageEncoder, layer=ScaledPixels)}

    def build_network(self) -> keras.Model:
        plugin = plugins.load(self.problem.model_settings(PluginModel), CustomModel, "model")
        tf.random.set_seed(self.problem.spec.train.seed)  # The plug-in may draw its first weights with TensorFlow.
        try:
            return CustomNetwork(self.transform, plugin, len(self.head.labels))
        finally:
            tf.random.set_seed(None)  # A global seed would mix into the seeds of the input pipeline.

    def suits_xla(self, device_kind: str) -> bool:
        return False  # Not every layer compiles. `train.xla` turns it on.

    def axes(self, network: keras.Model) -> Axes:
        return network.embeddings.axes()
