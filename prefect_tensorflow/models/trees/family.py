"""Fits gradient-boosted trees to a problem: reads its rows, bins them, boosts and compiles."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import xgboost
from numpy.typing import ArrayLike

from prefect_tensorflow.errors import InvalidSpecError, listed
from prefect_tensorflow.export.fitted_model import FittedModel, OutputTensors
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.models.base import Family
from prefect_tensorflow.models.folds import FoldedProblem, Folds, RowSample, labels_and_weights, rows_where
from prefect_tensorflow.models.trees.boosting import Boosting, Samples, grow
from prefect_tensorflow.models.trees.compiled import CompiledForest
from prefect_tensorflow.models.trees.features import MISSING_BIN, TreeFeatures, bin_edges, binned, binned_in_graph
from prefect_tensorflow.models.trees.forest import Forest
from prefect_tensorflow.models.trees.pairs import Pairs
from prefect_tensorflow.models.trees.parameters import (
    ALWAYS_OFFERED,
    matrix_of,
    obstacle_to_trees,
    prior_of,
    trees_in_a_round,
)
from prefect_tensorflow.models.trees.target_encoding import TargetEncoding
from prefect_tensorflow.objectives.head import Head
from prefect_tensorflow.preprocessing.shards import record_bytes
from prefect_tensorflow.registry.card import TrainingSummary
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.spec.models import TreeSettings, TreesModel
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.storage.records import without_defaults
from prefect_tensorflow.training.checkpoints import Checkpoints
from prefect_tensorflow.training.problem import Problem

MOST_CELLS = 25_000_000
"""Limits the sample of a wide table, since all of it is held in memory."""
_CELLS_AT_ONCE, _RECORD_BYTES_AT_ONCE = 2_000_000, 16 << 20
"""A table is encoded in whole columns up to this size, and a larger one in parts of it."""
_FEW_BINS, _ROWS_FOR_ALL_BINS = 64, 20_000
"""With fewer rows, a tree's cost follows its bins more than its rows. With a tree for each class, that adds up."""
_EDGES_OF_A_MEASUREMENT = 10
"""A number with fewer edges between its bins is more of a grade or a code, and is put in no pair."""
_SETTINGS_IN_USE = {
    *("max_steps", "max_seconds", "seed", "early_stopping", "weights", "loss", "class_weights", "weight_column"),
    *("checkpoint_every_steps", "checkpoint_every_seconds", "refit"),
}

log = logging.getLogger(__name__)


class BinnedRows(NamedTuple):
    """A batch's bins, of shape [batch, columns], with its large categories' ids and its pairs' bins if it has any."""

    bins: tf.Tensor
    ids: tf.Tensor | None
    pairs: tf.Tensor | None


class BinnedFeatures:
    """Turns raw values into bins in the exported model."""

    def __init__(self, features: TreeFeatures, edges: np.ndarray, encoding: TargetEncoding, pairs: Pairs) -> None:
        self._features, self._encoding, self._pairs = features, encoding, pairs
        self._edges = tf.Variable(edges, trainable=False)
        self.columns, self.resources = features.columns, [*features.resources, *encoding.resources]
        self.weights = [self._edges, *encoding.tables]

    def __call__(self, raw: Raw) -> BinnedRows:
        matrix = self._features(raw)
        ids = self._encoding.ids(raw) if self._encoding.width else None
        pairs = self._pairs.bins_in_graph(matrix) if self._pairs.width else None
        return BinnedRows(binned_in_graph(matrix, self._edges), ids, pairs)

    def all_bins(self, rows: BinnedRows, folds: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the bins, then the target encoding's, then the pairs'. With `folds`, rows are taken as held out."""
        encoded = None
        if rows.ids is not None:
            encoded = self._encoding.bins(rows.ids) if folds is None else self._encoding.held_out_bins(rows.ids, folds)
        return tf.concat([bins for bins in (rows.bins, encoded, rows.pairs) if bins is not None], axis=1)


class CompiledTrees:
    """One target's trees in TensorFlow, with a forest for each fold. It can be a `Member` of a blend."""

    def __init__(self, features: BinnedFeatures, forests: Sequence[Forest], prior: np.ndarray, head: Head) -> None:
        self.features, self._head = features, head
        self._forests, self._prior = CompiledForest(*forests), tf.Variable(prior, trainable=False)
        self.weights = [*features.weights, self._prior, *self._forests.variables]

    def logits(self, rows: BinnedRows) -> tf.Tensor:
        return self._as_logits(self._forests(self.features.all_bins(rows)))

    def held_out_logits(self, rows: BinnedRows, folds: tf.Tensor) -> tf.Tensor:
        return self._as_logits(self._forests.of_chosen_forests(self.features.all_bins(rows, folds), folds))

    def _as_logits(self, leaves: tf.Tensor) -> tf.Tensor:
        # Two classes share one margin, which is the logit of the second against 0 for the first.
        return tf.pad(self._prior + leaves, [[0, 0], [len(self._head.labels) - self._prior.shape[0], 0]])


class Grower:
    """Holds a sample of a problem's rows as bins, and sets up forests for all its targets and folds on them."""

    def __init__(
        self,
        folded: FoldedProblem,
        features: TreeFeatures,
        encoding: TargetEncoding,
        most_rows: int,
        with_pairs: bool = True,
    ) -> None:
        self._folded, self._features, self._encoding, self._parts = folded, features, encoding, folded.head.parts
        cells_in_a_row = len(features.is_category) + encoding.width + len(folded.head.labels)
        most_rows = min(most_rows, MOST_CELLS // cells_in_a_row)
        training = self._read("train", most_rows)
        has_many_trees = any(trees_in_a_round(part.head) > 2 for part in self._parts)
        most_bins = _FEW_BINS if has_many_trees and len(training["features"]) < _ROWS_FOR_ALL_BINS else MISSING_BIN
        self._edges = bin_edges(training["features"], features.is_category, most_bins)
        # A difference with a monotone column in it would let the trees move against that column.
        is_free = ~np.isin(features.sources, list(folded.problem.plan.monotone))
        is_continuous = features.is_measured & (np.isfinite(self._edges).sum(axis=1) >= _EDGES_OF_A_MEASUREMENT)
        room = MOST_CELLS // len(training["features"]) - cells_in_a_row
        self._pairs = Pairs(training["features"], is_continuous & is_free & with_pairs, room)
        self._training, self._validation = self._with_bins(training), None
        self._encoded_by_fold = encoding.fit(self._training, features) if encoding.width else None
        if folded.folds.count == 1 and folded.problem.dataset.rows_in("validation"):
            self._validation = self._with_bins(self._read("validation", most_rows // 4 + 1))
            if encoding.width:
                encoded = encoding.bins(self._validation["ids"]).numpy().astype(np.uint8)
                self._validation["bins"] = np.hstack([self._validation["bins"], encoded])
        self._binned_features = BinnedFeatures(features, self._edges, encoding, self._pairs)
        self._priors = [prior_of(part.head, *labels_and_weights(self._training, part)) for part in self._parts]

    def boostings(self, model: TreeSettings, settings: Train, member: str = "") -> list[Boosting]:
        """Returns each target's training, at its newest checkpoint. `member` names their checkpoints."""
        problem, boostings = self._folded.problem, []
        for target, part in enumerate(self._parts):
            folds = [self._samples(target, fold, model.pairs) for fold in range(self._folded.folds.count)]
            own, signs = settings, self._padded(self._signs(target), model.pairs).tolist()
            if "validation" not in folds[0] and (rounds := problem.choices.recall(f"rounds/{member}/{target}")):
                own = settings.model_copy(update={"max_steps": int(rounds)})
            checkpoints = Checkpoints(problem.workspace, problem.fingerprint, f"{member}{target or ''}")
            boostings.append(Boosting(model, own, part.head, folds, checkpoints, signs))
        return boostings

    def compiled(self, boostings: list[Boosting], member: str = "") -> list[CompiledTrees]:
        """Returns each target's trees, once the trainings that `boostings` gave for this member are grown."""
        for target, boosting in enumerate(boostings):
            self._folded.problem.choices.note(f"rounds/{member}/{target}", boosting.exported_round)
        return [
            CompiledTrees(self._binned_features, boosting.forests, prior, part.head)
            for boosting, prior, part in zip(boostings, self._priors, self._parts, strict=True)
        ]

    def _read(self, split: SplitName, most_rows: int) -> RowSample:
        dataset, width = self._folded.problem.dataset, len(self._features.is_category)
        if most_rows < (rows := dataset.rows_in(split)):
            log.info("Trees take a sample of about %s of the %s rows for %s.", f"{most_rows:,}", f"{rows:,}", split)
        at_once = min(_CELLS_AT_ONCE // width, _RECORD_BYTES_AT_ONCE // record_bytes(dataset.shards[split]))
        return self._folded.read(split, self._prepare, most_rows, at_once)

    def _prepare(self, raw: Raw) -> dict[str, tf.Tensor]:
        return {"features": self._features(raw), **(self._encoding.sampled(raw) if self._encoding.width else {})}

    def _with_bins(self, table: RowSample) -> RowSample:
        """Replaces a sample's features by their bins and those of their pairs, and returns it."""
        matrix = table.pop("features")
        return table | {"bins": binned(matrix, self._edges), "pairs": self._pairs.bins(matrix)}

    def _padded(self, by_feature: ArrayLike, with_pairs: bool) -> np.ndarray:
        """Returns a value for each column of the features, followed by a zero for each generated column."""
        return np.pad(by_feature, (0, self._encoding.width + (self._pairs.width if with_pairs else 0)))

    def _signs(self, target: int) -> list[int]:
        """Returns the direction in which a target's margins must follow each column of the features, or 0 for none."""
        logits = self._parts[target].logits
        by_name = {name: signs[logits][-1] for name, signs in self._folded.problem.monotone_signs.items()}
        return [by_name.get(name, 0) for name in self._features.sources]

    def _samples(self, target: int, fold: int, with_pairs: bool) -> Samples:
        """Returns the rows that one forest learns from and, if any have weight, those that it is validated on."""
        training, validation = self._training, self._validation
        if self._encoded_by_fold is not None:
            training = training | {"bins": np.hstack([training["bins"], self._encoded_by_fold[fold]])}
        if self._folded.folds.count > 1:
            is_held_out = training["folds"] == fold
            training, validation = rows_where(training, ~is_held_out), rows_where(training, is_held_out)
        is_category = self._padded(self._features.is_category, with_pairs)
        # A split without the running time would take the day or the month for it, which start again after the last row.
        is_time = self._padded(self._features.is_time, with_pairs)
        column_weights = np.where(is_time, ALWAYS_OFFERED, 1) if is_time.any() else None

        def matrix(table: RowSample) -> xgboost.DMatrix:
            labels, weights = labels_and_weights(table, self._parts[target])
            prior = np.tile(self._priors[target], (len(labels), 1))
            rows = {"label": labels, "weight": weights, "base_margin": prior}
            bins = np.hstack([table["bins"], table["pairs"]]) if with_pairs else table["bins"]
            return matrix_of(bins, is_category, feature_weights=column_weights, **rows)

        if validation and labels_and_weights(validation, self._parts[target])[1].any():
            return {"train": matrix(training), "validation": matrix(validation)}
        return {"train": matrix(training)}


class FittedTrees(FittedModel):
    """Bins raw values, and has each target's trees give its logits."""

    def __init__(self, head: Head, by_target: list[CompiledTrees]) -> None:
        self._features, self._head, self._by_target = by_target[0].features, head, by_target
        self.inputs, self.resources = self._features.columns, self._features.resources
        self.weights = [variable for trees in by_target for variable in trees.weights]

    def predict(self, raw: Raw) -> OutputTensors:
        rows = self._features(raw)
        return self._head.outputs(tf.concat([trees.logits(rows) for trees in self._by_target], axis=1))


class Trees(Family):
    """The family `trees`."""

    @classmethod
    def fit(cls, problem: Problem) -> FittedModel:
        spec, settings, folded = problem.spec, problem.model_settings(TreesModel), FoldedProblem(problem, Folds())
        if unused := [f"train.{key}" for key in without_defaults(spec.train) if key not in _SETTINGS_IN_USE]:
            log.warning("Trees start afresh on the CPU, and do without %s.", listed(unused))
        if obstacle := obstacle_to_trees(folded.head):
            raise InvalidSpecError(f"model: {obstacle}. Use type: dnn.")
        features = TreeFeatures(problem.plan.features, problem.schema, problem.data)
        encoding = TargetEncoding(folded)
        grower = Grower(folded, features, encoding, settings.max_rows // len(folded.head.parts), settings.pairs)
        boostings = grower.boostings(settings, spec.train)
        grow(boostings, problem.watch if len(boostings) == 1 else None)
        model = FittedTrees(folded.head, grower.compiled(boostings))
        model.training = summary_of(boostings)
        # A large category keeps its settings, since the limit on its ids is not that on its values.
        encoded = zip(problem.plan.features, features.encoders, strict=True)
        chosen = [given if given in encoding.features else encoder.feature for given, encoder in encoded]
        model.chosen_settings = {
            "features": [feature.model_dump(mode="json") for feature in chosen],
            "train": {"max_steps": boostings[0].last_round, "early_stopping": boostings[0].stops_early},
        }
        model.stored_work = [boosting.last_checkpoint for boosting in boostings]
        return model


def summary_of(by_target: list[Boosting]) -> TrainingSummary:
    """Returns the first target's training, with the validation losses of all targets added up."""
    first = by_target[0]
    losses = [boosting.progress.validation_loss_at(boosting.exported_round) for boosting in by_target]
    known = [loss for loss in losses if loss is not None]
    return TrainingSummary(
        steps=first.progress.step,
        steps_per_epoch=1,
        batch_size=first.folds[0].training.num_row(),
        learning_rate=first.model.learning_rate,
        exported_step=first.exported_round,
        validation_loss=sum(known) if known else None,
        stopped_early=first.has_stopped_early,
        history=first.progress.history,
        devices="CPU",
    )
