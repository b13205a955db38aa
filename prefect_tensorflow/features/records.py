"""Raw values as tensors: their shapes, how records are parsed into them, and how they are cleaned.

Cleaning repeats in TensorFlow what the readers do to a value, for callers who reach the exported model directly.
It cannot compose letters with their accents, so those callers must send texts in that form (NFC).
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.features import list_texts
from prefect_tensorflow.schema.columns import USUAL_MISSING_MARKS, Column, exact_key
from prefect_tensorflow.schema.spellings import ZERO_FRACTION, code_rewrites, spelling_table

Raw = dict[str, tf.Tensor]
"""A batch by column name: float64 or string tensors of shape [batch], or [batch, length] for lists."""

_PLAIN_FEATURES = (tf.io.FixedLenFeature, tf.io.VarLenFeature, tf.io.FixedLenSequenceFeature, tf.io.RaggedFeature)
_NO_EXACT_VALUE = np.array(np.nan, "<f8").tobytes()


def raw_spec(column: Column, name: str | None = None) -> tf.TensorSpec:
    """Returns the shape and type of a batch of a column. Lists of any length are padded with missing values."""
    dtype = tf.float64 if column.type in ("number", "vector") else tf.string
    length = column.length if column.type == "vector" else None
    return tf.TensorSpec([None, length] if column.repeated else [None], dtype, name)


def feature_spec(columns: Iterable[Column]) -> dict[str, tf.io.FixedLenFeature | tf.io.VarLenFeature]:
    """Returns how `tf.io.parse_example` reads these columns. Missing is NaN or the empty string."""
    features = {}
    for column in columns:
        dtype, missing = (tf.float32, np.nan) if column.type in ("number", "vector") else (tf.string, "")
        if not column.repeated:
            features[column.name] = tf.io.FixedLenFeature([], dtype, missing)
        elif column.length and column.type == "vector":
            features[column.name] = tf.io.FixedLenFeature([column.length], dtype, [missing] * column.length)
        else:
            features[column.name] = tf.io.VarLenFeature(dtype)
    return features


def row_hashes(columns: Iterable[tf.Tensor]) -> tf.Tensor:
    """Returns a 64-bit hash of each row of a batch, from its raw values in these columns."""
    by_column = []
    for values in columns:
        # A list of texts is padded to the longest in its batch, and joining it drops the padding.
        is_padded = values.dtype == tf.string and values.shape.rank == 2
        by_column.append(tf.fingerprint(tf.strings.reduce_join(values, axis=1) if is_padded else values))
    return tf.bitcast(tf.fingerprint(tf.concat(by_column, axis=1)), tf.int64)


def fields_of(features: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the spec's `data.fields` for parsing features: the reverse of `feature_spec`. Shapes are flattened."""
    fields = []
    for name, feature in features.items():
        if not isinstance(feature, _PLAIN_FEATURES):
            raise InvalidSpecError(f"Feature {quoted(name)}: a {type(feature).__name__} has no counterpart as a field.")
        is_text = feature.dtype == tf.string
        field: dict[str, Any] = {"column": name}
        if not isinstance(feature, tf.io.FixedLenFeature):
            field |= {"type": "vector" if feature.dtype.is_floating else "set", "length": "variable"}
        elif (length := math.prod(feature.shape)) > 1:
            field |= {"type": "set" if is_text else "vector", "length": length}
        else:
            field["type"] = "category" if is_text else "number"
            default = np.ravel(feature.default_value).tolist()[0]
            if default not in (None, "", b"") and default == default:  # NaN differs from itself.
                field["default"] = default.decode() if isinstance(default, bytes) else default
        fields.append(field)
    return fields


def parse(records: tf.Tensor, columns: list[Column]) -> Raw:
    """Returns the raw values of these columns in a batch of serialized `tf.Example`s, with numbers in 64 bits."""
    numbers = [column.name for column in columns if column.type == "number"]
    exact_keys = [exact_key(name) for name in numbers]
    # One tensor is the default of all columns of a kind. From a plain value, each would get operations of its own.
    features = feature_spec(columns)
    features |= dict.fromkeys(exact_keys, tf.io.FixedLenFeature([], tf.string, tf.constant(_NO_EXACT_VALUE)))
    features |= dict.fromkeys(numbers, tf.io.FixedLenFeature([], tf.float32, tf.constant(np.nan)))
    texts = [column.name for column in columns if column.type != "number" and not column.repeated]
    features |= dict.fromkeys(texts, tf.io.FixedLenFeature([], tf.string, tf.constant("")))
    # A client may give a set's members one by one, also if the model learned it from text.
    sets = {column.name: tf.io.VarLenFeature(tf.string) for column in columns if column.type == "set"}
    parsed = tf.io.parse_example(records, features | sets)
    raw = {}
    for column in columns:
        values = parsed[column.name]
        if isinstance(values, tf.SparseTensor):
            missing = "" if values.dtype == tf.string else np.nan
            lists = tf.RaggedTensor.from_sparse(values)
            if not column.repeated:
                values = list_texts.join(lists)
            else:
                values = lists.to_tensor(missing, shape=raw_spec(column).shape)
        raw[column.name] = tf.cast(values, tf.float64) if column.type == "vector" else values
    if numbers:  # A float list has 32 bits, so the records also hold the 64 of each number that needs them.
        rounded = tf.cast(tf.stack([raw[name] for name in numbers]), tf.float64)
        exact = tf.io.decode_raw(tf.stack([parsed[key] for key in exact_keys]), tf.float64)
        exact = tf.reshape(exact, [len(numbers), -1])
        raw |= zip(numbers, tf.unstack(tf.where(tf.math.is_nan(exact), rounded, exact), len(numbers)), strict=True)
    return raw


def serialized(columns: Mapping[str, np.ndarray]) -> list[bytes]:
    """Returns a few rows of 64-bit floats and texts as the `tf.Example`s from which `parse` gives them back."""
    examples = [tf.train.Example() for _ in next(iter(columns.values()))]
    for name, values in columns.items():
        for example, value in zip(examples, values, strict=True):
            key, data = (name, value or b"") if values.dtype == object else (exact_key(name), value.tobytes())
            example.features.feature[key].bytes_list.value.append(data)
    return [example.SerializeToString(deterministic=True) for example in examples]


def clean_numbers(values: tf.Tensor, column: Column) -> tf.Tensor:
    """Returns the numbers, with the column's default or else NaN for each that is missing or not finite."""
    present = tf.math.is_finite(values)
    for mark in column.missing_numbers:
        present &= values != mark
    stand_in = np.nan if column.default is None else column.default
    return tf.where(present, values, tf.constant(stand_in, values.dtype))


def clean_texts(values: tf.Tensor, column: Column) -> tf.Tensor:
    """Returns the texts stripped and in their stored spelling, with the column's default or else "" where missing."""
    values = tf.strings.strip(values)
    if column.missing:
        values = tf.where(_is_in(values, column.missing), "", values)
    if column.type == "timestamp":
        marks = [*USUAL_MISSING_MARKS, *(mark.lower() for mark in column.missing)]
        values = tf.where(_is_in(tf.strings.lower(values), marks), "", values)
    if column.spellings:
        folded = tf.strings.regex_replace(tf.strings.lower(values), ZERO_FRACTION, r"\1")
        values, table = tf.where(_is_in(folded, list(USUAL_MISSING_MARKS)), "", values), spelling_table(column)
        for spelling in column.spellings:
            values = tf.where(_is_in(folded, [text for text in table if table[text] == spelling]), spelling, values)
    for pattern, replacement in code_rewrites(column.code_width):
        values = tf.strings.regex_replace(values, pattern, replacement)
    return values if column.default is None else tf.where(values == "", column.default, values)


def caseless(texts: tf.Tensor) -> tf.Tensor:
    """Returns each text in the form that `schema.spellings.caseless` gives it."""
    texts = tf.strings.regex_replace(capitals(texts), r"[\s\v\p{Z}\x1c-\x1f\x85]+", " ")
    return tf.strings.strip(texts)


def capitals(texts: tf.Tensor) -> tf.Tensor:
    """Returns the texts in upper case, with the dotted I of Turkish as a plain one."""
    return tf.strings.regex_replace(tf.strings.upper(texts, encoding="utf-8"), "İ|I\u0307", "I")


def missing_flag(texts: tf.Tensor) -> tf.Tensor:
    """Returns 1 for each empty string and 0 for any other, as floats of shape [batch, 1]."""
    return tf.cast(texts == "", tf.float32)[:, None]


def rules_of(column: Column) -> Hashable:
    """Returns all that cleaning depends on. Columns with the same rules can be cleaned as one matrix."""
    return column.type, column.default, tuple(column.missing), tuple(column.spellings), column.code_width


def _is_in(values: tf.Tensor, choices: list[str]) -> tf.Tensor:
    return tf.reduce_any(values[..., None] == tf.constant(choices, tf.string), axis=-1)


def in_chunks(
    function: Callable[[tf.Tensor], dict[str, tf.Tensor]], values: tf.Tensor, most_rows: int
) -> dict[str, tf.Tensor]:
    """Applies a function to at most `most_rows` strings at a time, and returns the outputs in their order.

    Strings of similar length go together, which saves padding.
    """
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))
    rows = tf.size(values)
    chunks = tf.maximum((rows + most_rows - 1) // most_rows, 1)
    chunk_rows = tf.maximum((rows + chunks - 1) // chunks, 1)
    order = tf.argsort(tf.strings.length(values), stable=True)
    filler = tf.fill([chunks * chunk_rows - rows], "")
    ordered = tf.reshape(tf.concat([tf.gather(values, order), filler], 0), [chunks, -1])
    examples = traced.structured_outputs
    dtypes = {name: example.dtype for name, example in examples.items()}
    outputs = tf.map_fn(traced, ordered, fn_output_signature=dtypes, parallel_iterations=1)
    return {
        name: tf.gather(tf.reshape(outputs[name], [-1, *example.shape[1:]]), tf.math.invert_permutation(order))
        for name, example in examples.items()
    }
