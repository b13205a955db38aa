"""The encoder of timestamps."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.features.encoders.base import Dense, Encoder, TrainingData
from prefect_tensorflow.features.encoders.number import NO_NUMBERS, edges_of
from prefect_tensorflow.features.records import clean_texts, missing_flag
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Numbers
from prefect_tensorflow.spec.features import NumberFeature, TimestampFeature
from prefect_tensorflow.sql.calendar import date_from_days
from prefect_tensorflow.sql.graph import dates

_CYCLES = {"month": 12, "day": 31, "weekday": 7, "hour": 24, "minute": 60}
_WAVES = 3
_DAY = 86_400
_SECONDS_IN_A_YEAR = 365.2425 * _DAY
_DEFAULT_CYCLES = {"month": _SECONDS_IN_A_YEAR, "day": _SECONDS_IN_A_YEAR / 12, "weekday": 7 * _DAY, "hour": _DAY}
"""The calendar parts that may be defaults, each with the seconds after which it repeats."""
_LEAST_CYCLES = 1.8
"""Two, less what the first and the last time leave uncovered: the dates of two weeks lie only 13 days apart."""
_MARGIN = 0.5
"""For networks, time runs on beyond either end of the training range by this share of it, and then stands still."""


class TimestampEncoder(Encoder):
    """Encodes a timestamp as a number for the running time, and a few sine waves for each calendar part that repeats.

    December is then next to January, even if one of them was never seen.
    """

    def __init__(self, feature: TimestampFeature, column: Column, data: TrainingData) -> None:
        self.seconds = seconds = training_times(column, data)
        super().__init__(with_parts(feature, seconds), column, data)
        self.mean_year = 1970 + seconds.mean / _SECONDS_IN_A_YEAR - 0.5
        self.year_scale = max(seconds.deviation / _SECONDS_IN_A_YEAR, 1.0)
        self.edges = edges_of(NumberFeature(column=column.name), seconds, len(data.statistics.columns))
        widths = {"time": max(len(self.edges), 1), "year": 1} | dict.fromkeys(_CYCLES, 2 * _WAVES)
        labels = (f"{part} {n}" for part in self.feature.parts for n in range(widths[part]))
        self.parts = [Dense(["missing", *labels])]

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        texts = clean_texts(raw, self.column)
        calendar = calendar_parts(texts, self.column.name)
        encoded = []
        for part in self.feature.parts:
            values = tf.cast(calendar[part], tf.float32)[:, None]
            if part == "time":
                encoded.append(self._running_time(tf.cast(calendar[part], tf.float64)[:, None]))
            elif part == "year":
                encoded.append((values - self.mean_year) / self.year_scale)
            else:
                # In 32 bits, a sine's last bit would depend on the row's place in its batch.
                angles = tf.cast(values, tf.float64) * (2 * np.pi * np.arange(1, _WAVES + 1) / _CYCLES[part])
                encoded.append(tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], axis=1), tf.float32))
        flag = missing_flag(texts)
        return [tf.concat([flag, tf.concat(encoded, axis=1) * (1 - flag)], axis=1)]

    def _running_time(self, seconds: tf.Tensor) -> tf.Tensor:
        """Returns the standardised time and, as for a number, a centred ramp for each of its quantiles."""
        usual, edges = self.seconds, self.edges
        margin = _MARGIN * (usual.points[-1] - usual.points[0])
        limited = tf.clip_by_value(seconds, usual.points[0] - margin, usual.points[-1] + margin)
        middles = 1 - usual.share_up_to((edges[:-1] + edges[1:]) / 2)
        ramps = tf.clip_by_value((limited - edges[:-1]) / np.diff(edges), 0, 1) - middles
        return tf.cast(tf.concat([standardised_time(limited, usual), ramps], axis=1), tf.float32)


def training_times(column: Column, data: TrainingData) -> Numbers:
    """Returns the distribution of a timestamp column in seconds, without marks such as 9999-12-31."""
    return (data.statistics[column.name].numbers or NO_NUMBERS).without_outliers()


def standardised_time(seconds: tf.Tensor, training: Numbers) -> tf.Tensor:
    """Returns float64 seconds on the scale of the training times, on which 32 bits keep their differences."""
    return (seconds - training.mean) / max(training.deviation, 60.0)


def with_parts(feature: TimestampFeature, training: Numbers) -> TimestampFeature:
    """Returns the feature with its parts, each once. By default they are the time and each cycle that it covers twice.

    In a single year the month cannot be told from a trend, and the next January would fall back to the first.
    """
    first, last = training.quantiles([0.01, 0.99])
    cycles = [part for part, seconds in _DEFAULT_CYCLES.items() if last - first >= _LEAST_CYCLES * seconds]
    parts = dict.fromkeys(feature.parts) if feature.parts else ["time", *cycles]
    return feature.model_copy(update={"parts": list(parts)})


def calendar_parts(texts: tf.Tensor, column: str) -> dict[str, tf.Tensor]:
    """Returns the time, year, month, day, weekday, hour and minute of ISO 8601 texts, in UTC.

    The time is in seconds since 1970, to the minute. Monday is weekday 0. A missing text gets arbitrary values.
    """
    # Once for each distinct text: regular expressions are slow, and times repeat.
    texts, positions = tf.unique(tf.where(texts == "", "2000-01-01", texts))
    valid = dates.is_iso(texts)
    problem = [f"Column {quoted(column)} takes ISO 8601 timestamps, not:", tf.boolean_mask(texts, ~valid)]
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(valid), problem)]):
        minutes = dates.minutes_from_iso(texts)
    days = minutes // 1440
    parts = {"time": minutes * 60, "weekday": (days + 3) % 7, "hour": minutes // 60 % 24, "minute": minutes % 60}
    return {name: tf.gather(values, positions) for name, values in (date_from_days(days) | parts).items()}
