"""From a target column to a loss, and from a network's last layer to the exported outputs."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.labels import class_weights, classes_in
from prefect_tensorflow.features.statistics import ColumnStatistics
from prefect_tensorflow.spec import Spec


class Classification:
    def __init__(self, target: ColumnStatistics, spec: Spec) -> None:
        assert target.counts
        self.labels = classes_in(target.counts)
        self.top_n = spec.export.top_n
        self.weights = np.array(class_weights(spec, target.counts), np.float32)
        indices = tf.lookup.KeyValueTensorInitializer(self.labels, tf.range(len(self.labels)))
        self._indices = tf.lookup.StaticHashTable(indices, -1)

    def targets(self, raw: tf.Tensor) -> tf.Tensor:
        return self._indices.lookup(raw)

    def losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        # A validation label that training lacks has index -1, and so no loss.
        weighted = tf.one_hot(targets, len(self.labels)) * self.weights
        return -tf.reduce_sum(weighted * tf.nn.log_softmax(logits), axis=1)

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        classes, probabilities = tf.constant(self.labels), tf.nn.softmax(logits)
        outputs = {
            "prediction": tf.gather(classes, tf.argmax(probabilities, axis=1)),
            "probabilities": probabilities,
            "classes": tf.tile(classes[None], [tf.shape(logits)[0], 1]),
        }
        if self.top_n:
            top, indices = tf.math.top_k(probabilities, min(self.top_n, len(self.labels)))
            outputs |= {"top_classes": tf.gather(classes, indices), "top_probabilities": top}
        return outputs


class Regression:
    """The network learns the standardised target, so that one learning rate suits every unit."""

    labels = ["value"]

    def __init__(self, target: ColumnStatistics, spec: Spec) -> None:
        assert target.numbers
        self.mean, self.scale = np.float64(target.numbers.mean), np.float64(target.numbers.deviation or 1.0)

    def targets(self, raw: tf.Tensor) -> tf.Tensor:
        return tf.cast((raw - self.mean) / self.scale, tf.float32)

    def losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.square(logits[:, 0] - targets)

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"prediction": tf.cast(logits[:, 0], tf.float64) * self.scale + self.mean}
