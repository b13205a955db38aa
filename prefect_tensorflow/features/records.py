"""Raw values as tensors: what the exported model takes, and what parsing a record gives."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.schema import Column, exact_key

Raw = dict[str, tf.Tensor]
"""A batch of raw values, by column name."""

_NO_EXACT_VALUE = np.array(np.nan, "<f8").tobytes()


def raw_spec(column: Column, name: str | None = None) -> tf.TensorSpec:
    """Lists of any length are padded with missing values."""
    dtype = tf.float64 if column.type in ("number", "vector") else tf.string
    return tf.TensorSpec([None, column.length] if column.repeated else [None], dtype, name)


def feature_spec(columns: Iterable[Column]) -> dict[str, tf.io.FixedLenFeature | tf.io.VarLenFeature]:
    """How `tf.io.parse_example` reads these columns from the records. Missing is NaN or the empty string."""
    features = {}
    for column in columns:
        dtype, missing = (tf.float32, np.nan) if raw_spec(column).dtype == tf.float64 else (tf.string, "")
        if not column.repeated:
            features[column.name] = tf.io.FixedLenFeature([], dtype, missing)
        elif column.length and column.type == "vector":
            features[column.name] = tf.io.FixedLenFeature([column.length], dtype, [missing] * column.length)
        else:
            features[column.name] = tf.io.VarLenFeature(dtype)
    return features


def parse(records: tf.Tensor, columns: list[Column]) -> Raw:
    exact_keys = [exact_key(column.name) for column in columns if column.type == "number"]
    exact_features = dict.fromkeys(exact_keys, tf.io.FixedLenFeature([], tf.string, _NO_EXACT_VALUE))
    parsed = tf.io.parse_example(records, feature_spec(columns) | exact_features)
    raw = {}
    for column in columns:
        values = parsed[column.name]
        if isinstance(values, tf.SparseTensor):
            missing = "" if values.dtype == tf.string else np.nan
            values = tf.RaggedTensor.from_sparse(values).to_tensor(missing, raw_spec(column).shape)
        values = tf.cast(values, raw_spec(column).dtype)
        if column.type == "number":
            exact = tf.reshape(tf.io.decode_raw(parsed[exact_key(column.name)], tf.float64), [-1])
            values = tf.where(tf.math.is_nan(exact), values, exact)
        raw[column.name] = values
    return raw
