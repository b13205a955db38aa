"""Fits the postprocessors that a model's objectives name, and makes one model of them and the trained one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf
import xgboost

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.execution import progress
from prefect_tensorflow.export.fitted_model import FittedModel, OutputTensors
from prefect_tensorflow.features import records
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.models.folds import RowSample, as_arrays, joined, rows_where, sampled_records
from prefect_tensorflow.models.trees.compiled import CompiledForest
from prefect_tensorflow.models.trees.features import BINS, TreeFeatures, bin_edges, binned, binned_in_graph, tabular
from prefect_tensorflow.models.trees.forest import Forest
from prefect_tensorflow.models.trees.parameters import matrix_of
from prefect_tensorflow.objectives.joint import prefixed, under
from prefect_tensorflow.objectives.postprocessing import Postprocessor, SpreadModel
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.training.problem import Problem

_MOST_ROWS, _MOST_CELLS = 200_000, 10_000_000
_Select = Callable[[Raw, OutputTensors], dict[str, tf.Tensor]]


def postprocessed(model: FittedModel, problem: Problem) -> FittedModel:
    """Returns the model with the fitted postprocessors of its targets, or as it is if they have none."""
    parts = problem.objective.by_prefix
    postprocessors = {
        prefix: postprocessor
        for prefix, part in parts.items()
        if (postprocessor := part.postprocessor(problem.spec, problem.data.statistics))
    }
    if not postprocessors:
        return model
    progress.report(1, "adjusting on held-out rows")
    for prefix, postprocessor in postprocessors.items():
        try:
            postprocessor.fit(_HeldOutRows(problem, model.held_out_splits, model.predict_held_out, prefix))
        except InvalidSpecError as error:
            if not prefix:
                raise
            raise InvalidSpecError(f"For the target {quoted(parts[prefix].target_name)}, {error}") from None
    return Postprocessed(model, postprocessors)


class Postprocessed(FittedModel):
    """A model with postprocessors, by the prefix of the outputs that each adjusts."""

    def __init__(self, model: FittedModel, postprocessors: dict[str, Postprocessor]) -> None:
        self._model, self._postprocessors = model, postprocessors
        self.inputs, self.chosen_settings = model.inputs, model.chosen_settings
        self.signatures, self.assets = model.signatures, model.assets
        self.training, self.logs, self.stored_work = model.training, model.logs, model.stored_work
        self.weights, self.resources, self.notes = list(model.weights), list(model.resources), list(model.notes)
        for prefix, postprocessor in postprocessors.items():
            self.weights += postprocessor.variables
            self.resources += postprocessor.resources
            self.notes += [f"{prefix[:-1]}: {note}" if prefix else note for note in postprocessor.notes]
            self.thresholds = {**self.thresholds, **prefixed(prefix, postprocessor.thresholds)}

    def predict(self, raw: Raw) -> OutputTensors:
        outputs = self._model.predict(raw)
        for prefix, postprocessor in self._postprocessors.items():
            outputs |= prefixed(prefix, postprocessor(raw, under(prefix, outputs)))
        return outputs


@dataclass(frozen=True)
class _HeldOutRows:
    """The `HeldOutRows` of the target whose outputs have this prefix."""

    problem: Problem
    splits: tuple[SplitName, ...]
    predict: Callable[[Raw], OutputTensors]
    prefix: str

    def read(self, select: _Select, width: int) -> RowSample | None:
        choices, most_rows = self.problem.choices, min(_MOST_ROWS, _MOST_CELLS // width)
        if any(map(self.problem.dataset.rows_in, self.splits)):
            table = self._sample(self.problem, select, most_rows)
            if self.splits == ("validation",):
                choices.note(f"sample size/{self.prefix}", most_rows)
                choices.note(f"labels/{self.prefix}", self._labels)
                choices.note(f"scores/{self.prefix}", table["scores"])
        elif stand_in := self._as_if_held_out(select):
            table = stand_in
        else:
            return None
        table = rows_where(table, table["weights"] > 0)
        return table | {"weights": table["weights"] / table["weights"].mean()} if len(table["weights"]) else None

    def _as_if_held_out(self, select: _Select) -> RowSample | None:
        """In a refit, returns the judged model's validation rows, as the model would score them had it not seen them.

        Its own scores would make it look surer than it is. The judged model's thresholds would not suit it either,
        since the latest rows can move all scores up or down. So it keeps its own scores, and hands them out to the
        rows in the order in which the judged model ranked these.
        """
        choices, shards = self.problem.choices, self.problem.judged_shards
        most_rows, labels, scores = (choices.recall(f"{n}/{self.prefix}") for n in ("sample size", "labels", "scores"))
        if shards is None or most_rows is None or labels is None or scores is None:
            return None
        table = self._sample(replace(self.problem, shards=shards), select, int(most_rows))
        judged = dict(zip(labels.tolist(), scores.T, strict=True))
        for own, label in zip(table["scores"].T, self._labels, strict=True):
            own[:] = in_order_of(own, judged.get(label, own))
        return table

    @property
    def _labels(self) -> list[str]:
        """What each column of the `scores` stands for. The latest rows may bring a class that is new."""
        return list(self.problem.objective.by_prefix[self.prefix].classes) or ["value"]

    def _sample(self, problem: Problem, select: _Select, most_rows: int) -> RowSample:
        schema = problem.schema
        sizes = {split: rows for split in self.splits if (rows := problem.dataset.rows_in(split))}

        # Not traced: that takes longer than all the batches do.
        def prepare(batch: tf.Tensor) -> dict[str, tf.Tensor]:
            raw = records.parse(batch, [column for column in schema.columns if not column.is_unused])
            selected = select(raw, under(self.prefix, self.predict(raw)))
            weights = raw[schema.weight] if schema.weight else tf.constant(1, tf.float64)
            return selected | {"weights": weights * tf.cast(selected["is_labelled"], tf.float64)}

        share = most_rows / sum(sizes.values())
        batches = (batch for split in sizes for batch in sampled_records(problem, split, 1 + int(share * sizes[split])))
        return joined([as_arrays(prepare(batch)) for batch in batches])

    def from_training(self) -> Self:
        return replace(self, splits=("train",))

    def spread_model(self) -> SpreadModel:
        from prefect_tensorflow.models.postprocessing import TreeSpreads  # XGBoost is slow to import.

        return TreeSpreads(self.problem)


def in_order_of(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns the values, rearranged to rank the rows as the scores do. Equal scores share their middle value."""
    ordered = np.sort(scores)
    first, after_last = (np.searchsorted(ordered, scores, side) for side in ("left", "right"))
    return np.sort(values)[(first + after_last - 1) // 2]


_FOLDS = 5
_MOST_ROUNDS, _PATIENCE_ROUNDS = 200, 10
_PARAMETERS = {
    "objective": "reg:gamma",  # It learns the logarithm of a mean, and counts errors as shares of that.
    "eta": 0.1,
    "max_depth": 3,
    "min_child_weight": 20,
    "max_delta_step": 1,
    "max_bin": BINS,
    "base_score": 1,  # So that the margins start at 0.
    "nthread": 1,
}
_SMALLEST_ERROR = 1e-3
"""As a share of the mean error. The gamma loss takes no zeros."""


class TreeSpreads:
    """A `SpreadModel` of trees on a row's prediction and its features. Monotone ones would lose their order in it."""

    def __init__(self, problem: Problem) -> None:
        monotone = problem.plan.monotone
        usable = tabular(feature for feature in problem.plan.features if feature.column not in monotone)
        self._features = TreeFeatures(usable, problem.schema, problem.data) if usable else None
        self._is_category = np.append(False, self._features.is_category if self._features else []).astype(bool)
        self._seed, self.width = problem.spec.train.seed, len(self._is_category)
        self.variables: Sequence[Any] = ()
        self.resources: Sequence[Any] = self._features.resources if self._features else ()

    def inputs(self, raw: Raw, prediction: tf.Tensor) -> tf.Tensor:
        features = [self._features(raw)] if self._features else []
        return tf.concat([tf.cast(prediction, tf.float32)[:, None], *features], axis=1)

    def fit(self, inputs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Returns each row's spread by the fold's trees that did without it. The errors' `sizes` have a mean of 1."""
        edges = bin_edges(inputs, self._is_category)
        bins, sizes = binned(inputs, edges), np.maximum(sizes, _SMALLEST_ERROR)
        folds = np.random.default_rng(self._seed).permutation(len(sizes)) % _FOLDS
        spreads, forests = np.ones(len(sizes)), []
        for fold in np.unique(folds):
            others = matrix_of(bins[folds != fold], self._is_category, label=sizes[folds != fold])
            own = matrix_of(bins[folds == fold], self._is_category, label=sizes[folds == fold])
            stopping = xgboost.callback.EarlyStopping(rounds=_PATIENCE_ROUNDS, save_best=True)
            booster = xgboost.train(
                _PARAMETERS, others, _MOST_ROUNDS, evals=[(own, "own")], callbacks=[stopping], verbose_eval=False
            )
            spreads[folds == fold] = booster.predict(own)
            forests.append(Forest.of_booster(booster, 1))
        self._forests, self._edges = CompiledForest(*forests), tf.Variable(edges, trainable=False)
        self.variables = [self._edges, *self._forests.variables]
        return spreads

    def log_spreads(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._forests(binned_in_graph(inputs, self._edges))
