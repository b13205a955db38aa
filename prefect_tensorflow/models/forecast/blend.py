"""The fitted forecaster, from raw rows to forecasts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from prefect_tensorflow.export.fitted_model import FittedModel, OutputTensors
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.models.forecast import masked
from prefect_tensorflow.models.forecast.features import Features, features_of
from prefect_tensorflow.models.forecast.grid import Grid
from prefect_tensorflow.models.forecast.network import Answers, Mixture, Network
from prefect_tensorflow.models.forecast.trees import ForecastTrees
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.spec.durations import DAY
from prefect_tensorflow.sql.graph.dates import iso_from_seconds


@dataclass(frozen=True)
class Members:
    """The mixture of the statistical methods, the trees and the network."""

    mixture: Mixture
    trees: ForecastTrees
    network: Network

    def __call__(self, features: Features) -> tuple[tf.Tensor, Answers]:
        """Returns the medians of the three as [windows, steps, 3], and all of the network's answers."""
        base, answers = tf.reduce_sum(features.methods * self.mixture.shares, axis=2), self.network(features)
        return tf.stack([base, self.trees(features, base), answers.median], axis=2), answers


class Weighing(NamedTuple):
    """What backtests have decided."""

    shares: np.ndarray
    """[3]: that of each member in the median."""
    factors: np.ndarray
    """[horizon, levels]: those by which the network's spreads are calibrated."""


class ForecastModel(FittedModel):
    """A forecaster. Its signature takes a row for each series and period, and gives one for each series and step."""

    def __init__(self, plan: SeriesPlan, members: Members, weighing: Weighing) -> None:
        self.inputs, self._plan, self._members = plan.columns, plan, members
        self._shares, self._factors = (tf.Variable(each, trainable=False) for each in weighing)
        self.weights = [*members.trees.weights, *members.network.weights, self._shares, self._factors]
        self.stored_work = [*members.trees.stored_work, *members.network.stored_work]
        self.logs = members.network.logs

    def predict(self, raw: Raw) -> OutputTensors:
        plan, grid = self._plan, Grid(raw, self._plan)
        contexts = grid.contexts(tf.range(grid.count), grid.origins)
        steps = tf.tile(tf.range(1, plan.horizon + 1)[None], [grid.count, 1])
        features, _ = features_of(contexts, steps, plan)
        scaled = tf.cast(self._scaled(features), tf.float64)
        centre, scale, floor = (each[..., None] for each in (features.centre, features.scale, features.floor))
        values = tf.maximum(centre + scale * scaled, floor)
        # A series whose values all lie before the context has no other forecast than their mean.
        values = tf.where(tf.math.is_nan(centre), grid.mean_targets[:, None, None], values)
        lacks_known = tf.reduce_any(tf.math.is_nan(contexts.known[:, plan.context :]), axis=2, keepdims=True)
        values = tf.reshape(tf.where(lacks_known, np.float64(np.nan), values), [-1, 2 + len(plan.quantiles)])

        names = [tf.gather(raw[column.name], grid.first_rows)[:, None] for column in plan.entity]
        return {
            "entity": tf.repeat(tf.concat([tf.fill([grid.count, 0], ""), *names], axis=1), plan.horizon, axis=0),
            "time": self._as_sent(plan.frequency.later(contexts.times[:, None], tf.cast(steps, tf.float64))),
            "prediction": values[:, 0],
            "mean": values[:, 1],
            "quantiles": values[:, 2:],
        }

    def _scaled(self, features: Features) -> tf.Tensor:
        """Returns the median, the mean and the plan's quantiles, along the last axis of [windows, horizon, n]."""
        medians, answers = self._members(features)
        median = tf.reduce_sum(medians * self._shares, axis=2, keepdims=True)
        # The lower spreads are negative and the upper ones positive, so sorting keeps the median in its place.
        spreads = tf.sort(tf.concat([answers.spreads * self._factors, tf.zeros_like(median)], axis=2))
        levels = np.sort(np.append(self._members.mixture.levels, np.float32(0.5)))
        places = np.searchsorted(levels, np.array(self._plan.quantiles, np.float32))
        mean = median + answers.skew[..., None]
        return tf.concat([median, mean, median + tf.gather(spreads, places, axis=2)], axis=2)

    def _as_sent(self, times: tf.Tensor) -> tf.Tensor:
        """Returns times as the signature takes them: numbers, or texts by ISO 8601."""
        frequency, times = self._plan.frequency, tf.reshape(times, [-1])
        if not frequency.is_of_dates:
            return times
        seconds, codes = tf.unique(tf.cast(masked.filled(times), tf.int64))
        with_time = frequency.is_within_days or bool(frequency.offset % DAY)
        return tf.gather(iso_from_seconds(seconds, with_time), codes)
