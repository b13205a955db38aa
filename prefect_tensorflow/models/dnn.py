"""A stack of dense layers."""

import keras
import tensorflow as tf

from prefect_tensorflow.features.transform import Inputs, Layout
from prefect_tensorflow.models.base import Axes
from prefect_tensorflow.models.noise import Noise, dropout
from prefect_tensorflow.models.embedding import Embeddings, labels_of
from prefect_tensorflow.models.supervised import Supervised
from prefect_tensorflow.spec.models import DnnModel


class DenseNetwork(keras.Model):
    def __init__(self, layout: Layout, settings: DnnModel, outputs: int) -> None:
        super().__init__(name="dnn")
        self.embeddings = Embeddings(layout)
        self.hidden = [
            keras.layers.Dense(units, settings.activation, name=f"hidden_{index}")
            for index, units in enumerate(settings.hidden_units)
        ]
        self.logits = keras.layers.Dense(outputs, name="logits")
        self.rate = settings.dropout

    def call(self, inputs: Inputs, noise: Noise | None) -> tf.Tensor:
        embedded = [
            tf.reshape(vectors, [-1, vectors.shape[1] * vectors.shape[2]]) for vectors in self.embeddings(inputs)
        ]
        values = tf.concat([*([inputs["dense"]] if "dense" in inputs else []), *embedded], axis=1)
        for layer in self.hidden:
            values = dropout(layer(values), self.rate, noise)
        return self.logits(values)


class Dnn(Supervised):
    learning_rate = 0.002

    def build_network(self) -> keras.Model:
        assert isinstance(self.problem.spec.model, DnnModel)
        return DenseNetwork(self.transform.layout, self.problem.spec.model, len(self.head.labels))

    def axes(self, network: keras.Model) -> Axes:
        inputs = [*labels_of(self.transform.layout, "dense"), *network.embeddings.output_labels()]
        return {
            **network.embeddings.axes(),
            network.hidden[0].kernel.path: {0: inputs},
            network.logits.kernel.path: {1: self.head.labels},
            network.logits.bias.path: {0: self.head.labels},
        }
