"""Computes derived columns inside the exported model, as `preprocessing.derived_rows` does for the records."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.derivation import PLAIN_NUMBER, Derivation
from prefect_tensorflow.features.encoders.cleaning import clean_numbers, clean_texts
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.features.spellings import TRUTH_OF, ZERO_FRACTION, as_learned
from prefect_tensorflow.features.statistics import Numbers, Statistics
from prefect_tensorflow.sql import graph
from prefect_tensorflow.sql.expressions import Expression, SqlType

_LARGEST_ROUNDING = 1e-3


def with_derived_columns(sent: Raw, derivation: Derivation, training: Statistics, key: str | None) -> Raw:
    """The columns as the records hold them, from those that a caller has sent."""
    inputs = {column.stored_name: column for column in derivation.inputs}
    raw = {stored_name: sent[column.name] for stored_name, column in inputs.items()}
    computed: Raw = {}

    def operand(stored_name: str, kind: SqlType) -> tf.Tensor:
        if stored_name in computed:
            return computed[stored_name]
        column, statistics = inputs[stored_name], training[stored_name]
        if column.type == "number":
            return _snapped(clean_numbers(raw[stored_name], column), statistics.numbers)
        column = column if column.name == key else as_learned(column, statistics)
        return _seen_as(kind, clean_texts(raw[stored_name], column))

    for column in derivation.derived:
        formula = derivation.formulas[column.name]
        operands = {name: operand(source.column, source.type) for name, source in formula.operands.items()}
        values = graph.compute(Expression.parse(formula.text, "data.derive"), operands or sent, formula.types)
        computed[column.name] = values = tf.strings.strip(values) if formula.type == "text" else values
        if column.type == "number":
            values = _snapped(values, training[column.name].numbers)
        elif formula.type == "boolean":
            values = tf.where(tf.math.is_nan(values), "", tf.where(values == 1, "true", "false"))
        raw[column.name] = values
    return raw


def _seen_as(kind: SqlType, texts: tf.Tensor) -> tf.Tensor:
    """A column of texts as an expression sees it. Categories may stand for numbers or truth values."""
    missing = tf.constant(np.nan, tf.float64)
    if kind == "number":
        is_plain = tf.strings.regex_full_match(texts, PLAIN_NUMBER)
        digits = tf.strings.regex_replace(tf.where(is_plain, texts, "0"), r"^\+", "")
        return tf.where(is_plain, tf.strings.to_number(digits, tf.float64), missing)
    if kind == "boolean":
        is_word = tf.strings.regex_replace(tf.strings.lower(texts), ZERO_FRACTION, r"\1")[:, None] == list(TRUTH_OF)
        is_true = tf.reduce_any(is_word & list(TRUTH_OF.values()), axis=1)
        return tf.where(tf.reduce_any(is_word, axis=1), tf.cast(is_true, tf.float64), missing)
    return texts


def _snapped(values: tf.Tensor, training: Numbers | None) -> tf.Tensor:
    """The numbers, with each that differs only by rounding from one of a few known ones replaced by that.

    A caller's 32 bits, or the last bit of a logarithm, would otherwise fail a comparison or miss an embedding.
    """
    if training is None or not training.values:
        return values
    points = np.array(list(training.values))
    margins = np.minimum(np.abs(points) * np.where(points % 1 > 0, 2.0**-23, 2.0**-50), _LARGEST_ROUNDING)
    # The ends of the span in which each point is the nearest. NaN may fall into any.
    nearest = tf.searchsorted(np.append(points[:-1] / 2 + points[1:] / 2, np.inf), values, side="left")
    nearest = tf.minimum(nearest, len(points) - 1)
    known = tf.gather(points, nearest)
    return tf.where(tf.abs(values - known) <= tf.gather(margins, nearest), known, values)
