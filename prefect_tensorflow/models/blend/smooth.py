"""The smooth members of a blend: a linear model of the table, and a kernel machine in the form of random features.

Both are fitted until they settle, in a fraction of a second on a small table. There, trees and networks have too few
rows to find what many columns tell together.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from prefect_tensorflow.execution import progress
from prefect_tensorflow.features.encoders import ENCODERS
from prefect_tensorflow.features.encoders.ranks import RankedNumberEncoder, softly_clipped
from prefect_tensorflow.features.privacy import MIN_ROWS
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.features.transform import Transform
from prefect_tensorflow.models.blend.member import FittedMembers, MemberFitter
from prefect_tensorflow.models.blend.penalised import Sample, best_penalty
from prefect_tensorflow.models.folds import RowSample, targets_in
from prefect_tensorflow.models.networks.base import labels_of
from prefect_tensorflow.objectives.head import HeadPart
from prefect_tensorflow.spec.features import Feature
from prefect_tensorflow.spec.models import AutoModel
from prefect_tensorflow.training.problem import Problem

_INDICATORS = {"category": "one_hot", "set": "multi_hot"}
_MOST_VALUES = 64
"""Only so many of a category's commonest values get an input."""
_MOST_INPUTS = 3000
"""The time grows with the cube of the inputs."""
_MOST_PRODUCTS = 2_000_000_000
"""Limits the time of one pass over the sample: its rows times the columns times the logits times the folds."""
_PENALTIES = {
    "linear": [4.0**power for power in range(4, -4, -1)],
    "kernel": [4.0**power for power in range(1, -6, -1)],
}
_DEGREES_OF_FREEDOM = 3
"""Frequencies from Student's t with so many give the Matérn kernel of smoothness 3/2."""
_CURVATURE_OF_CLASSES, _CURVATURE_OF_NUMBERS = 0.1, 2.0
"""About the second derivative of a row's loss. It only speeds the search up."""


class DenseInputs:
    """Turns raw values into one matrix: numbers with their ranks, calendar waves, and a 0 or 1 for common values."""

    def __init__(self, features: list[Feature], problem: Problem) -> None:
        encoders = ENCODERS | {"number": RankedNumberEncoder}
        self._transform = Transform(features, problem.schema, problem.data, encoders)
        self.columns, self.resources = self._transform.columns, self._transform.resources
        self.width = len(labels_of(self._transform.layout, "dense"))

    def __call__(self, raw: Raw) -> tf.Tensor:
        return softly_clipped(self._transform(raw)["dense"])


def _dense_features(features: list[Feature]) -> list[Feature]:
    """Returns the features that can be a few inputs each, with the settings that make them so."""
    chosen: list[Feature] = []
    for feature in features:
        if feature.type in ("number", "timestamp", "vector"):
            chosen.append(feature)
        elif (feature.type == "category" or feature.type == "set") and feature.encoding != "hashed":
            # The coefficient of a rare value would tell the target of its row.
            limits = {
                "max_vocabulary": min(feature.max_vocabulary, _MOST_VALUES),
                "min_count": max(feature.min_count or 1, MIN_ROWS),
                "hash_buckets": None,
            }
            chosen.append(feature.model_copy(update={"encoding": _INDICATORS[feature.type], **limits}))
    return chosen


class RandomFeatures:
    """Cosines of random projections of the inputs, after Rahimi and Recht, followed by the inputs themselves.

    A linear model of these approaches a kernel machine, and unlike one it keeps no training row.
    """

    def __init__(self, inputs: np.ndarray, count: int, seed: int) -> None:
        """Sets the kernel's width to the spread of the training rows' `inputs`."""
        random, variances = np.random.default_rng(seed), inputs.var(axis=0, dtype=np.float64)
        self._scale, self._amplitude = 1 / (math.sqrt(variances.sum()) or 1), math.sqrt(2 / count)
        tails = np.sqrt(random.chisquare(_DEGREES_OF_FREEDOM, count) / _DEGREES_OF_FREEDOM)
        # An input that never varied, such as a flag for missing values, would scramble the cosines when it does.
        frequencies = random.normal(size=(len(variances), count)) / tails * (variances > 0)[:, None]
        phases = random.uniform(0, 2 * math.pi, count)
        self.weights = [tf.Variable(values.astype(np.float32), trainable=False) for values in (frequencies, phases)]

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        (frequencies, phases), scaled = self.weights, inputs * self._scale
        return tf.concat([self._amplitude * tf.cos(tf.matmul(scaled, frequencies) + phases), scaled], axis=1)


class SmoothModel:
    """The `Member`: one target's linear models, of the inputs or of their random features."""

    def __init__(self, features: DenseInputs, expansion: RandomFeatures | None, by_fold: np.ndarray) -> None:
        """`by_fold` has the coefficients as [columns + 1, folds, logits], with the bias last."""
        self.features, self._expansion, self._by_fold = features, expansion, by_fold
        self._mean = tf.Variable(by_fold.mean(axis=1), trainable=False)
        self.weights = [self._mean, *(expansion.weights if expansion else ())]

    def logits(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._apply(self._mean, inputs)

    def held_out_logits(self, inputs: tf.Tensor, folds: tf.Tensor) -> tf.Tensor:
        flat = self._apply(self._by_fold.reshape(len(self._by_fold), -1), inputs)
        return tf.gather(tf.reshape(flat, [-1, *self._by_fold.shape[1:]]), folds, batch_dims=1)

    def _apply(self, coefficients: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        return tf.matmul(self._expansion(inputs) if self._expansion else inputs, coefficients[:-1]) + coefficients[-1]


class _PrincipalAxes:
    """The axes along which a matrix's columns are uncorrelated. A search along them takes a tenth of the steps."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._mean = matrix.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = matrix - self._mean
        squares, axes = np.linalg.eigh(centred.T @ centred)
        self.squares, self._axes = np.maximum(squares, 0), axes
        """The sum of the rows' squares along each axis."""

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        return (matrix - self._mean) @ self._axes

    def undone(self, coefficients: np.ndarray) -> np.ndarray:
        """Returns the coefficients for the matrix's own columns, given those for the axes."""
        slopes = np.tensordot(self._axes, coefficients[:-1], 1)
        return np.concatenate([slopes, coefficients[-1:] - np.tensordot(self._mean, slopes, 1)])


class SmoothFitter(MemberFitter):
    """Fits `linear` and `kernel` on one sample. It keeps no checkpoint, so a resumed run fits them again."""

    time_share = 0.2

    def applies(self) -> bool:
        problem, dataset = self.problem, self.problem.dataset
        # They can be far worse than the others, so they need rows to be weighed on, or the judged model's shares.
        if not dataset.rows_in("validation"):
            return problem.choices.recall("smooth") is not None
        is_small = dataset.rows_in("train") <= problem.model_settings(AutoModel).budget.smooth_rows
        # Neither could hold a number's direction, and without that number they would add little.
        return is_small and bool(_dense_features(problem.plan.features)) and not problem.plan.monotone

    def fit(self, seconds: float | None) -> FittedMembers:
        problem, head = self.problem, self.folded.head
        inputs = DenseInputs(_dense_features(problem.plan.features), problem)
        if inputs.width > _MOST_INPUTS:
            return FittedMembers(
                {}, notes=[f"The blend has no linear model, as the table makes {inputs.width:,} inputs."]
            )
        count = min(problem.model_settings(AutoModel).budget.random_features, problem.dataset.rows_in("train"))
        products = (inputs.width + count) * len(head.labels) * self.folded.folds.count
        tables = self._read(inputs, _MOST_PRODUCTS // products)
        members, alarms = {}, [self.lane.alarm(seconds and seconds / parts) for parts in range(len(self.names), 0, -1)]
        for number, (name, is_late) in enumerate(zip(self.names, alarms, strict=True)):
            progress.report(number / len(self.names), f"{name} model")
            expansion = (
                RandomFeatures(tables[0]["inputs"], count, problem.spec.train.seed) if name == "kernel" else None
            )
            matrices = [expansion(table["inputs"]).numpy() if expansion else table["inputs"] for table in tables]
            axes = _PrincipalAxes(matrices[0])
            rotated = [table | {"inputs": axes(matrix)} for table, matrix in zip(tables, matrices, strict=True)]
            fitted = (self._coefficients(name, part, rotated, axes.squares, is_late) for part in head.parts)
            members[name] = [SmoothModel(inputs, expansion, axes.undone(coefficients)) for coefficients in fitted]
        problem.choices.note("smooth", True)
        return FittedMembers(members)

    def _read(self, inputs: DenseInputs, most_rows: int) -> list[RowSample]:
        """Returns a sample of the training rows and, if there is one fold, one of any validation rows."""

        def prepare(raw: Raw) -> dict[str, tf.Tensor]:
            return {"inputs": inputs(raw)}

        tables = [self.folded.read("train", prepare, most_rows)]
        if self.folded.folds.count == 1 and self.problem.dataset.rows_in("validation"):
            tables.append(self.folded.read("validation", prepare, most_rows // 4 + 1))
        return tables

    def _coefficients(
        self, name: str, part: HeadPart, tables: Sequence[RowSample], squares: np.ndarray, is_late: Callable[[], bool]
    ) -> np.ndarray:
        """Returns one target's coefficients for all folds, with the one penalty that suits their held-out rows."""
        training, *validation = (_sample_of(table, part) for table in tables)
        held_out = next(iter(validation), None)
        if (folds := self.folded.folds.count) > 1:
            is_held_out = tables[0]["folds"][:, None] == np.arange(folds)
            held_out = replace(training, row_weights=training.row_weights * is_held_out)
            training = replace(training, row_weights=training.row_weights * ~is_held_out)
        curvature = _CURVATURE_OF_CLASSES if len(part.head.labels) > 1 else _CURVATURE_OF_NUMBERS

        def fit(penalty: float, start: np.ndarray | None) -> np.ndarray:
            curvatures = np.append(curvature * squares + penalty, curvature * len(training.targets))
            return training.fitted(penalty, curvatures**-0.5, start, is_late)

        choices, choice = self.problem.choices, f"penalty/{name}/{part.prefix}"
        if held_out is None:
            # By the same way as the judged model, since each search starts where the last one ended.
            last = float(choices.recall(choice) or _PENALTIES[name][0])
            first, *weaker = (penalty for penalty in _PENALTIES[name] if penalty >= last)
            return functools.reduce(lambda start, penalty: fit(penalty, start), weaker, fit(first, None))
        penalty, coefficients = best_penalty(_PENALTIES[name], fit, held_out)
        choices.note(choice, penalty)
        return coefficients


def _sample_of(table: RowSample, part: HeadPart) -> Sample:
    weights = (table["weights"] / (table["weights"].mean() or 1)).astype(np.float32)
    return Sample(part.head, table["inputs"], targets_in(table, part), weights[:, None])
