"""The encoder of a number in which the prediction must be monotone."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.encoders.base import Dense, Encoder, Rising, TrainingData
from prefect_tensorflow.features.encoders.number import LARGEST_INPUT, NO_NUMBERS, NumberEncoder, affine_map, edges_of
from prefect_tensorflow.features.records import clean_numbers
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.features import NumberFeature

_MOST_RAMPS = 16
_ROWS_FOR_A_RAMP = 50


def number_encoder(feature: NumberFeature, column: Column, data: TrainingData) -> Encoder:
    """Returns the encoder that suits a number's settings."""
    return (MonotoneEncoder if feature.monotone else NumberEncoder)(feature, column, data)


class MonotoneEncoder(Encoder):
    """Encodes a number as inputs that never fall when it rises. Only the flag for a missing one is an ordinary input.

    Each encoding has a form that keeps the order. `bins` gives a step at each edge in place of one-hot bins. `auto`
    gives the standardised value and ramps, holds an outlier at the fence that it has passed, and embeds nothing.
    """

    def __init__(self, feature: NumberFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        self._numbers = numbers = data.statistics[column.name].numbers or NO_NUMBERS
        self._fences = (-np.inf, np.inf)
        if feature.encoding == "auto":
            self._numbers = numbers = numbers.without_outliers()
            self._fences = numbers.fences
            ramps = int(np.clip(numbers.count // _ROWS_FOR_A_RAMP, 2, _MOST_RAMPS))
            self._edges = edges_of(NumberFeature(column=column.name, encoding="piecewise", bins=ramps), numbers, 1)
        else:
            self._edges = edges_of(feature, numbers, 1)
        self._has_value = feature.encoding not in ("bins", "piecewise")
        bins = len(self._edges) if feature.encoding == "bins" else max(len(self._edges) - 1, 0)
        labels = [f"bin {n}" for n in range(bins)]
        self.parts = [Dense(["missing"]), Rising(["value", *labels] if self._has_value else labels)]

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        values = clean_numbers(raw, self.column)[:, None]
        missing = tf.math.is_nan(values)
        values = tf.clip_by_value(tf.where(missing, np.float64(self._numbers.mean), values), *self._fences)
        rising = [self._steps(values) if self.feature.encoding == "bins" else self._ramps(values)]
        if self._has_value:
            shift, scale = affine_map(self.feature, self._numbers)
            rising.insert(0, tf.clip_by_value((values - shift) / scale, -LARGEST_INPUT, LARGEST_INPUT))
        return [tf.cast(missing, tf.float32), tf.cast(tf.concat(rising, axis=1), tf.float32)]

    def _steps(self, values: tf.Tensor) -> tf.Tensor:
        return self._centred(tf.cast(values >= self._edges, tf.float64), self._edges)

    def _ramps(self, values: tf.Tensor) -> tf.Tensor:
        starts, widths = self._edges[:-1], np.diff(self._edges)
        return self._centred(tf.clip_by_value((values - starts) / widths, 0, 1), starts + widths / 2)

    def _centred(self, inputs: tf.Tensor, middles: np.ndarray) -> tf.Tensor:
        """Returns inputs that rise from 0 to 1 at these values, less about their means in the training rows."""
        return inputs - (1 - self._numbers.share_up_to(middles))
