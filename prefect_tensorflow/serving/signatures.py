"""Writes a SavedModel that takes raw values and needs TensorFlow alone."""

from pathlib import Path

import keras
import tensorflow as tf

from prefect_tensorflow.features import records
from prefect_tensorflow.models.base import Learner
from prefect_tensorflow.serving.candidates import Card


def save_model(learner: Learner, network: keras.Model, card: Card, folder: Path) -> None:
    def outputs(raw: records.Raw) -> dict[str, tf.Tensor]:
        return learner.predict(network, raw) | ({"key": raw[card.key]} if card.key else {})

    def from_columns(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        return outputs({column.name: values for column, values in zip(card.columns, inputs, strict=True)})

    def from_examples(examples_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        return outputs(records.parse(examples_bytes, card.columns))

    specs = [records.raw_spec(column, card.input_names[column.name]) for column in card.columns]
    examples = tf.TensorSpec([None], tf.string, "examples_bytes")
    module = tf.Module()
    # The bare variables: tracking the Keras objects would save much that serving never uses.
    module.weights = [variable.value for variable in network.weights]
    module.state = [variable.value for variable in network.variables if not any(variable is w for w in network.weights)]
    module.resources = list(learner.resources)
    signatures = {
        "serving_default": tf.function(from_columns, autograph=False).get_concrete_function(specs),
        "examples": tf.function(from_examples, autograph=False).get_concrete_function(examples),
    }
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)
