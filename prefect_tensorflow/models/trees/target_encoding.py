"""Target encoding, through which trees learn from a category that has more values than a column has bins.

Each value gets its *effect*: how far its rows' targets lie, on average, above what the other columns predict. The
trees split on bins of that effect. A row that they learn from gets the effect that other rows show, and never its own.
"""

import dataclasses

import numpy as np
import tensorflow as tf
import xgboost

from prefect_tensorflow.features.encoders.base import TrainingData
from prefect_tensorflow.features.encoders.category import CategoryEncoder
from prefect_tensorflow.features.encoders.groups import Encoders
from prefect_tensorflow.features.encoders.vocabulary import count_rows_with
from prefect_tensorflow.features.privacy import MIN_ROWS
from prefect_tensorflow.features.records import Raw, row_hashes
from prefect_tensorflow.models.folds import FoldedProblem, RowSample, grouping_columns, labels_and_weights
from prefect_tensorflow.models.trees.features import LARGEST_VOCABULARY, TreeFeatures, bin_edges, binned
from prefect_tensorflow.models.trees.parameters import matrix_of, trees_in_a_round
from prefect_tensorflow.objectives.head import Head
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import ColumnStatistics, Counts
from prefect_tensorflow.spec.features import MAX_VOCABULARY, CategoryFeature

_INNER_FOLDS = 5
_MOST_EFFECTS = 4_000_000
"""Limits a category's values times the trees of a round."""
_CHANCE_OF_A_MATCH = 0.1
"""Equal rows are copies of one if chance would give a row such a match less often."""
_ROUGH_TREES = {"objective": "reg:squarederror", "eta": 0.3, "max_depth": 4, "min_child_weight": MIN_ROWS}
_MOST_ROUGH_ROUNDS, _ROUGH_PATIENCE = 50, 3


class TargetEncoding:
    """The columns that trees get for large categories: one for each such category and each tree of a round."""

    def __init__(self, folded: FoldedProblem) -> None:
        self._folded, problem = folded, folded.problem
        outputs = sum(trees_in_a_round(part.head) for part in folded.head.parts)
        self.features = [f for f in problem.plan.features if f.type == "category" and _is_large(f, problem.data)]
        most_values = _MOST_EFFECTS // outputs
        self._encoders = [_encoder(f, problem.schema[f.column], problem.data, most_values) for f in self.features]
        self._encode, self._names = Encoders(self._encoders), [feature.column for feature in self.features]
        self.width, self.resources = len(self.features) * outputs, self._encode.resources
        self.tables: list[tf.Variable] = []
        """For each category, the bins of its values as [values, outputs]. Only these are exported."""
        self._tables_by_fold: list[np.ndarray] = []

    def ids(self, raw: Raw) -> tf.Tensor:
        """Returns the id of each row's value in each category, as int32 [batch, categories]."""
        return self._encode.joined(self._encode(raw))

    def sampled(self, raw: Raw) -> dict[str, tf.Tensor]:
        """Returns what `fit` needs of a batch, besides its bins and labels."""
        problem = self._folded.problem
        others = (raw[column.name] for column in problem.learned_columns if column.name not in self._names)
        arrays = {"ids": self.ids(raw), "other values": row_hashes(others)}
        if groups := grouping_columns(problem):
            arrays["groups"] = row_hashes(raw[column.name] for column in groups)
        return arrays

    def fit(self, training: RowSample, features: TreeFeatures) -> np.ndarray:
        """Fits the tables, and returns the rows' bins for each of the problem's folds, as [folds, rows, width].

        Those of a fold owe nothing to the effects in that fold's rows.
        """
        random, folds = np.random.default_rng(self._folded.problem.spec.train.seed), self._folded.folds.count
        draws = random.integers(_INNER_FOLDS, size=len(training["ids"]))
        inner = training["groups"] % _INNER_FOLDS if "groups" in training else draws
        is_other = ~np.isin(features.sources, self._names)
        residuals, weights = _residuals(training, self._folded.head, is_other, features.is_category, inner == 0)
        by_category = []
        for encoder, ids in zip(self._encoders, training["ids"].T, strict=True):
            originals = _originals(ids, training["other values"])
            is_original = originals == np.arange(len(ids))
            rows = _Rows(ids, residuals, weights * is_original[:, None], len(encoder.vocabulary.labels))
            effects = rows.effects(is_original)
            edges = bin_edges(effects[ids[is_original]], np.zeros(effects.shape[1], bool))
            # With one fold, the validation split is held out, and all of these rows are learned from.
            learned = [(training["folds"] != fold) | (folds == 1) for fold in range(folds)]
            self.tables.append(tf.Variable(binned(effects, edges), trainable=False))
            self._tables_by_fold.append(np.stack([binned(rows.effects(chosen), edges) for chosen in learned]))
            by_category.append([binned(rows.cross_fitted(chosen, inner[originals]), edges) for chosen in learned])
        return np.concatenate(by_category, axis=2)

    def bins(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns the bins that the exported model takes for these `ids`, as int32 [batch, width]."""
        found = [tf.gather(table, ids[:, n]) for n, table in enumerate(self.tables)]
        return tf.cast(tf.concat(found, axis=1), tf.int32)

    def held_out_bins(self, ids: tf.Tensor, folds: tf.Tensor) -> tf.Tensor:
        """Returns each row's `bins` by the tables that were fitted without its fold."""
        found = [tf.gather_nd(t, tf.stack([folds, ids[:, n]], axis=1)) for n, t in enumerate(self._tables_by_fold)]
        return tf.cast(tf.concat(found, axis=1), tf.int32)


def _is_large(feature: CategoryFeature, data: TrainingData) -> bool:
    """Whether the column has more values than its ids can tell apart in bins, and the feature allows for more."""
    statistics = data.statistics[feature.column]
    values = statistics.counts.distinct if statistics.counts else 0
    if statistics.numbers:
        values = statistics.numbers.distinct
    return min(values, feature.hash_buckets or feature.max_vocabulary) > LARGEST_VOCABULARY


def _encoder(feature: CategoryFeature, column: Column, data: TrainingData, most_values: int) -> CategoryEncoder:
    """Returns an encoder that has an id for every value, unless the feature sets limits of its own."""
    settings: dict[str, object] = {"min_count": feature.min_count or 1}
    if feature.encoding != "hashed":
        settings["encoding"] = "embedding"
        if feature.max_vocabulary == CategoryFeature(column=column.name).max_vocabulary:
            settings["max_vocabulary"] = min(MAX_VOCABULARY, most_values)
    feature, counts = feature.model_copy(update=settings), data.statistics[column.name].counts
    if counts and counts.rest:  # The statistics have only the commonest values.
        batches = (tf.RaggedTensor.from_tensor(raw[:, None], padding="") for raw in data.scan(column))
        top = count_rows_with(batches, feature)
        counted = ColumnStatistics(counts=Counts.of(top, counts.total, len(top)))
        data = dataclasses.replace(data, statistics=data.statistics.replace(columns={column.name: counted}))
    return CategoryEncoder(feature, column, data)


def _residuals(
    training: RowSample, head: Head, is_used: np.ndarray, is_category: np.ndarray, is_held_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns what a few trees on the used columns leave of the targets, and the weights, each as [rows, outputs].

    The other columns' part in the targets would otherwise blur the effects of values that have few rows.
    """
    residuals, all_weights, bins = [], [], training["bins"][:, is_used]
    for part in head.parts:
        labels, weights = labels_and_weights(training, part)
        if part.head.standard_loss == "cross_entropy":
            labels = labels[:, None] == np.arange(len(part.head.labels))[-trees_in_a_round(part.head) :]
        targets = labels.reshape(len(labels), -1).astype(np.float32)
        if is_used.any() and weights[is_held_out].any() and weights[~is_held_out].any():
            learned, held_out = (
                matrix_of(bins[rows], is_category[is_used], label=targets[rows], weight=weights[rows])
                for rows in (~is_held_out, is_held_out)
            )
            stopping = [xgboost.callback.EarlyStopping(rounds=_ROUGH_PATIENCE, save_best=True)]
            watching = {"evals": [(held_out, "held_out")], "callbacks": stopping, "verbose_eval": False}
            booster = xgboost.train(_ROUGH_TREES | {"nthread": 1}, learned, _MOST_ROUGH_ROUNDS, **watching)
            targets -= booster.predict(matrix_of(bins, is_category[is_used])).reshape(targets.shape)
        residuals.append(targets)
        all_weights.append(np.broadcast_to(weights[:, None].astype(np.float32), targets.shape))
    return np.hstack(residuals), np.hstack(all_weights)


def _originals(ids: np.ndarray, other_values: np.ndarray) -> np.ndarray:
    """Returns each row's own position or, if it is a copy, that of the first such row. Copies are no further evidence.

    `other_values` has a hash of the targets and the other features. If those take few values, equal rows are no copies.
    """
    _, others, rows_with_others = np.unique(other_values, return_inverse=True, return_counts=True)
    pairs = ids.astype(np.int64) * len(ids) + others
    _, firsts, pair, equal_rows = np.unique(pairs, return_index=True, return_inverse=True, return_counts=True)
    share_elsewhere = (rows_with_others[others] - equal_rows[pair]) / len(ids)
    is_unlikely = np.bincount(ids)[ids] * share_elsewhere < _CHANCE_OF_A_MATCH
    return np.where(is_unlikely, firsts[pair], np.arange(len(ids)))


@dataclasses.dataclass(frozen=True)
class _Rows:
    """The rows that one category's effects are fitted on. `residuals` and `weights` are [rows, outputs]."""

    ids: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray
    values: int

    def effects(self, chosen: np.ndarray) -> np.ndarray:
        """Returns the effects that the chosen rows show, as [values, outputs]."""
        ids, by_output = self.ids[chosen], zip(self.residuals[chosen].T, self.weights[chosen].T, strict=True)
        return np.stack([effects_of(ids, *output, self.values) for output in by_output], axis=1, dtype=np.float32)

    def cross_fitted(self, chosen: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Returns each row's effects as the chosen rows show them. A chosen row gets those of the other `folds`."""
        found = self.effects(chosen)[self.ids]
        for fold in range(_INNER_FOLDS):
            own = chosen & (folds == fold)
            found[own] = self.effects(chosen & ~own)[self.ids[own]]
        return found


def effects_of(ids: np.ndarray, targets: np.ndarray, weights: np.ndarray, values: int) -> np.ndarray:
    """Returns how far each value's mean target lies above that of all, as a model with random effects estimates it.

    The means are shrunk towards 0 by as much as noise accounts for their differences. A rare value's effect is also
    rounded to a multiple of the noise, so that it tells the level of the value and not the target of one of its rows.
    """
    rows, totals = np.bincount(ids[weights > 0], minlength=values), np.bincount(ids, weights, values)
    seen = np.count_nonzero(rows)
    if not 1 < seen < rows.sum():
        return np.zeros(values)
    centred = targets - np.average(targets.astype(np.float64), weights=weights)
    means = np.bincount(ids, weights * centred, values) / np.where(rows, totals, 1)
    # The variances within values and between them, by a one-way analysis of variance.
    within = weights @ np.square(centred - means[ids]) / (rows.sum() - seen)
    between = (totals @ np.square(means) - (seen - 1) * within) / (totals.sum() - totals @ totals / totals.sum())
    if between <= 0:
        return np.zeros(values)
    effects, noise = means * between / (between + within / np.where(rows, totals, 1)), np.sqrt(within)
    return np.where(rows < MIN_ROWS, noise * np.round(effects / noise), effects) if noise else effects
