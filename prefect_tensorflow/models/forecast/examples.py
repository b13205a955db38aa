"""The windows that a forecaster learns from or is weighed on, with their features and true values."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from prefect_tensorflow.execution.cores import usable_cores
from prefect_tensorflow.features.records import Raw, raw_spec
from prefect_tensorflow.models.forecast.features import Features, features_of
from prefect_tensorflow.models.forecast.grid import Grid
from prefect_tensorflow.schema.arrays import Indices, slices_within
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.series.windows import Windows, places_within, request_of_rows, runs_from

_PERIODS_AT_ONCE, _MOST_THREADS = 200_000, 8
_LEAST_WINDOWS_OF_A_SERIES = 4
_LEAST_HISTORY = 3


class Examples(NamedTuple):
    """Windows with some of their steps."""

    features: Features
    truths: np.ndarray
    """[windows, steps], scaled as the features are, and NaN where there is nothing to learn."""

    @property
    def windows(self) -> int:
        return len(self.truths)

    def take(self, windows: np.ndarray | slice) -> Self:
        return tf.nest.map_structure(lambda field: field[windows], self)


class ExampleMaker:
    """Makes examples from a table, by the very operations with which the exported model reads its rows."""

    def __init__(self, table: SeriesTable, plan: SeriesPlan) -> None:
        self._table, self._plan = table, plan
        self.method_names: list[str] = []
        """Those of the statistical methods."""
        self._traced = self._trace()

    def examples(self, windows: Windows, steps: Indices | None = None) -> Examples:
        """Returns the windows, which are sorted by series, with these [windows, n] steps or else with all.

        Those without a true value or with a constant history are left out, as they can teach nothing.
        """
        table, plan = self._table, self._plan
        if steps is None:
            steps = np.tile(np.arange(1, plan.horizon + 1), (len(windows.series), 1))
        truths = windows.truths_of(table, windows.origins[:, None] + steps)
        cost = np.full(len(steps), (plan.context + plan.horizon) * plan.breadth, np.int64)
        batches = list(slices_within(cost, _PERIODS_AT_ONCE)) or [slice(0)]
        with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool:
            parts = list(pool.map(lambda batch: self._features(windows.take(batch), steps[batch]), batches))
        features = tf.nest.map_structure(lambda *fields: np.concatenate(fields), *parts)
        with np.errstate(invalid="ignore", divide="ignore"):
            scaled = np.where(features.scale > 0, (truths - features.centre) / features.scale, np.nan)
        return Examples(features, scaled.astype(np.float32)).take(np.flatnonzero(np.isfinite(scaled).any(axis=1)))

    def _features(self, windows: Windows, steps: Indices) -> Features:
        table, plan = self._table, self._plan
        series, firsts, places = np.unique(windows.series, return_index=True, return_inverse=True)
        earliest, latest = (each.reduceat(windows.origins, firsts) for each in (np.minimum, np.maximum))
        starts = np.maximum(table.rows_up_to(series, earliest - plan.context), table.starts[series])
        counts = table.rows_up_to(series, latest + plan.horizon) + 1 - starts
        rows = runs_from(starts, counts)
        raw = request_of_rows(table, rows, table.times[rows], plan)
        with tf.device("CPU"):
            sent = {column.name: tf.constant(raw[column.name], raw_spec(column).dtype) for column in plan.columns}
            chosen = map(tf.constant, (places.astype(np.int32), windows.origins, steps.astype(np.int32)))
            features = self._traced(sent, *chosen)
        return tf.nest.map_structure(np.asarray, features)

    def _trace(self) -> Any:
        def cut(raw: Raw, series: tf.Tensor, origins: tf.Tensor, steps: tf.Tensor) -> Features:
            contexts = Grid(raw, self._plan, is_whole=True).contexts(series, origins)
            features, self.method_names = features_of(contexts, steps, self._plan)
            return features

        raw = {column.name: raw_spec(column) for column in self._plan.columns}
        windows = [
            tf.TensorSpec([None], tf.int32),
            tf.TensorSpec([None], tf.int64),
            tf.TensorSpec([None] * 2, tf.int32),
        ]
        with tf.device("CPU"):
            return tf.function(cut, autograph=False).get_concrete_function(raw, *windows)


def training_windows(table: SeriesTable, ends: Indices, most: int, random: np.random.Generator) -> Windows:
    """Returns about `most` windows at most, whose steps are learned up to each series' end.

    Each series gives as many as any other, if it is long enough, and its recent origins are likelier.
    """
    last = ends if table.gaps == "zero" else np.minimum(ends, table.last)
    lengths = last - table.first + 1
    # Early origins teach how to continue a new series.
    choices = np.maximum(lengths - np.clip(lengths // 4, 1, _LEAST_HISTORY), 0)
    series = np.flatnonzero(choices)
    if len(series) > most // _LEAST_WINDOWS_OF_A_SERIES:
        series = np.sort(random.choice(series, most // _LEAST_WINDOWS_OF_A_SERIES, replace=False))
    choices = choices[series]
    counts = np.minimum(choices, _even_share(choices, most))
    places, (count, room) = places_within(counts), (np.repeat(each, counts) for each in (counts, choices - counts))
    ages = places + (room * ((places + random.random(len(places))) / count) ** 2).astype(np.int64)
    series = np.repeat(series, counts)
    return Windows(series, last[series] - 1 - ages, last[series])


def _even_share(wishes: Indices, total: int) -> int:
    """Returns the most that each can get, if those who wish for less leave the rest to the others."""
    rising = np.sort(wishes)
    shares = (total - (np.cumsum(rising) - rising)) / np.arange(len(rising), 0, -1)
    return math.ceil(shares.max(initial=0))


def some_steps(windows: Windows, horizon: int, count: int, random: np.random.Generator) -> Indices:
    """Returns `count` steps for each window, spread over those that lie before its end. Spare ones lie after it."""
    reach = np.clip(windows.ends - windows.origins, count, horizon)[:, None]
    return 1 + ((np.arange(count) + random.random((len(reach), 1))) * reach / count).astype(np.int64)
