"""The forecaster's trees: one forest for all series and steps, which corrects the statistical forecast."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.models.blend.member import Lane
from prefect_tensorflow.models.forecast.examples import Examples
from prefect_tensorflow.models.forecast.features import Features
from prefect_tensorflow.models.trees.boosting import Boosting, grow
from prefect_tensorflow.models.trees.compiled import CompiledForest
from prefect_tensorflow.models.trees.features import bin_edges, binned, binned_in_graph
from prefect_tensorflow.models.trees.parameters import matrix_of
from prefect_tensorflow.spec.models import TreeSettings
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.checkpoints import Checkpoints

_BINS, _ROWS_FOR_EDGES = 64, 20_000


class _Median:
    """The `Learned` whose loss is the absolute error."""

    labels = ["median"]
    standard_loss = "absolute_error"


class ForecastTrees:
    """A fitted forest."""

    def __init__(self, edges: np.ndarray, boosting: Boosting) -> None:
        self._edges, self._forest = tf.Variable(edges, trainable=False), CompiledForest(*boosting.forests)
        self.weights = [self._edges, *self._forest.variables]
        self.stored_work = [boosting.last_checkpoint]

    def __call__(self, features: Features, base: tf.Tensor) -> tf.Tensor:
        """Returns the medians of [windows, steps], whose statistical forecast is `base`."""
        corrections = self._forest(binned_in_graph(_table(features, base), self._edges))
        return base + tf.reshape(corrections, tf.shape(base))


def fit_trees(
    examples: Examples, base: np.ndarray, settings: TreeSettings, train: Train, checkpoints: Checkpoints, lane: Lane
) -> ForecastTrees:
    """Grows as many rounds as `train` has steps, or goes on from a checkpoint."""
    errors = (examples.truths - base).ravel()
    with tf.device("CPU"):
        table, errors = _table(examples.features, base).numpy()[np.isfinite(errors)], errors[np.isfinite(errors)]
    is_category = np.zeros(table.shape[1], bool)
    edges = bin_edges(table[np.random.default_rng(0).permutation(len(table))[:_ROWS_FOR_EDGES]], is_category, _BINS)
    rows = matrix_of(binned(table, edges), is_category, label=errors, base_margin=np.zeros(len(errors)))
    del table
    boosting = Boosting(settings, train, _Median(), [{"train": rows}], checkpoints)
    grow([boosting], stop=lane.stop, free_cores=lambda: lane.cores)
    return ForecastTrees(edges, boosting)


def _table(features: Features, base: tf.Tensor) -> tf.Tensor:
    """Returns a row for each step of each window."""
    of_window = tf.repeat(features.of_window[:, None], tf.shape(base)[1], axis=1)
    columns = tf.concat([base[..., None], features.methods - base[..., None], features.of_steps, of_window], axis=2)
    return tf.reshape(columns, [-1, columns.shape[2]])
