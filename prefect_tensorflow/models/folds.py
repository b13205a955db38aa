"""Divides a model's rows into folds, and reads samples of them into memory for what cannot be fitted on a stream."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features import records
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.objectives.head import Head, HeadPart
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.training.problem import Problem

RowSample = dict[str, np.ndarray]
"""Arrays by name, each with one entry for each row."""
Prepare = Callable[[Raw], dict[str, tf.Tensor]]
"""A function from a batch of raw values to its part of each array of a `RowSample`."""

_LEAST_GROUPS_IN_A_FOLD = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folds:
    """Assigns rows to folds by a hash of `columns`. With one fold, the validation split is held out instead."""

    count: int = 1
    columns: Sequence[Column] = ()
    seed: int = 0

    @classmethod
    def of(cls, problem: Problem, wanted: int | None, usual: int) -> Self:
        """Returns a blend's folds. Rows that the split keeps together share a fold, and so do equal features."""
        spec, schema, count = problem.spec, problem.schema, wanted or usual
        # Not the targets: a model would learn from a row's twins just where they contradict it, and seem worse for it.
        names = schema.groups or problem.plan.columns
        columns = [column for column in schema.columns if column.name in names and not column.is_unused]
        if count > 1 and (obstacle := _obstacle(problem, columns, count)):
            log.log(logging.WARNING if wanted else logging.INFO, "The blend uses no folds, as %s.", obstacle)
            count = 1
        return cls(count, columns, spec.train.seed) if count > 1 else cls()

    def __call__(self, raw: Raw) -> tf.Tensor:
        """Returns each row's fold, as int32. Missing values do not count, so a list's padding changes nothing."""
        total = tf.zeros(tf.shape(next(iter(raw.values())))[:1], tf.int64)
        for number, column in enumerate(self.columns):
            values = raw[column.name] if column.repeated else raw[column.name][:, None]
            is_text = values.dtype == tf.string
            texts = values if is_text else tf.strings.as_string(tf.bitcast(values, tf.int64))
            hashes = tf.strings.to_hash_bucket_strong(texts, self.count, [self.seed, number])
            is_present = values != "" if is_text else ~tf.math.is_nan(values)
            total += tf.reduce_sum(hashes * tf.cast(is_present, tf.int64), axis=1)
        return tf.cast(total % self.count, tf.int32)


class FoldedProblem:
    """A problem with its folds. With several, its training and validation splits both hold the rows of all folds."""

    def __init__(self, problem: Problem, folds: Folds) -> None:
        self.problem, self.folds = problem, folds
        if folds.count > 1:
            shards = problem.dataset.shards
            pool = [*shards["train"], *shards["validation"]]
            dataset = problem.dataset.replace(shards=shards | {"train": pool, "validation": pool})
            self.problem = dataclasses.replace(problem, shards=Shards(dataset, problem.workspace))

    @functools.cached_property
    def head(self) -> Head:
        """The head that all logits are for. It is made on first use, since that runs TensorFlow operations."""
        return self.problem.objective.head(self.problem.spec, self.problem.data.statistics)

    def read(self, split: SplitName, prepare: Prepare, most_rows: int, batch_rows: int = 1) -> RowSample:
        """Returns the labels of `batches` for all its rows, with the arrays that `prepare` makes of them."""
        return joined([labels | as_arrays(prepare(raw)) for raw, labels in self.batches(split, most_rows, batch_rows)])

    def batches(self, split: SplitName, most_rows: int, batch_rows: int = 1) -> Iterator[tuple[Raw, RowSample]]:
        """Yields the batches of `sampled_records` as raw values and labels: `folds`, `weights` and `targets_in`."""
        needed = (*self.problem.learned_columns, *self.folds.columns, *grouping_columns(self.problem))
        by_name = {column.name: column for column in needed}
        columns, weight = list(by_name.values()), self.problem.schema.weight
        for batch in sampled_records(self.problem, split, most_rows, batch_rows):
            raw = records.parse(batch, columns)
            labels = {f"{part.prefix}targets": part.head.targets(raw) for part in self.head.parts}
            labels |= {"folds": self.folds(raw), "weights": raw[weight] if weight else tf.ones(len(batch))}
            yield raw, as_arrays(labels)


def sampled_records(problem: Problem, split: SplitName, most_rows: int, batch_rows: int = 1) -> Iterator[tf.Tensor]:
    """Yields a split's records, or a seeded sample of about `most_rows`.

    Each batch but the last has at least `batch_rows`, and at least as many as a scan of the shards reads at once.
    """
    shards, share = problem.dataset.shards[split], most_rows / problem.dataset.rows_in(split)
    random, scan_size = np.random.default_rng(problem.spec.train.seed), problem.shards.scan_size(shards)
    chosen, rows = [], 0
    for batch in problem.shards.records(shards).batch(scan_size).prefetch(1):
        chosen.append(batch if share >= 1 else tf.boolean_mask(batch, random.random(len(batch)) < share))
        rows += len(chosen[-1])
        if rows >= max(batch_rows, scan_size):
            yield tf.concat(chosen, axis=0)
            chosen, rows = [], 0
    if rows:
        yield tf.concat(chosen, axis=0)


def as_arrays(tensors: dict[str, tf.Tensor]) -> RowSample:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def joined(tables: list[RowSample]) -> RowSample:
    """Returns the rows of all tables. It empties them as it goes, so that no row is in memory twice."""
    return {name: np.concatenate([table.pop(name) for table in tables]) for name in list(tables[0])}


def rows_where(table: RowSample, chosen: np.ndarray) -> RowSample:
    """Returns the rows that the mask chooses."""
    return {name: values[chosen] for name, values in table.items()}


def targets_in(table: RowSample, part: HeadPart) -> np.ndarray:
    """Returns one target's values in rows that a `FoldedProblem` has read, in the form that its head's loss takes."""
    return table[f"{part.prefix}targets"]


def labels_and_weights(table: RowSample, part: HeadPart) -> tuple[np.ndarray, np.ndarray]:
    """Returns a target's labels, and the weight of each row times that of its class, with a mean of 1.

    A row whose target is missing or unknown has the label 0 and no weight.
    """
    labels = targets_in(table, part).copy()
    target_weights = part.head.target_weights(labels)
    labels[target_weights == 0] = 0
    weights = table["weights"] * target_weights
    return labels, weights / weights.mean() if weights.any() else weights


def grouping_columns(problem: Problem) -> list[Column]:
    """Returns the columns whose equal values make one row's label tell another's, beyond what later rows can know.

    In a split by time the model meets its entities again, and may learn from their past unless their labels overlap.
    """
    schema = problem.schema
    is_by_period = problem.dataset.split.by == "time" and not (schema.label_horizon and schema.groups)
    names = [schema.time] if is_by_period else schema.groups
    return [column for column in schema.columns if column.name in names and not column.is_unused]


def _obstacle(problem: Problem, columns: list[Column], count: int) -> str | None:
    """Returns why folds by these columns would mislead, or None if they would not."""
    if problem.dataset.split.by == "time":
        return "it must be validated on later rows than it learns from"
    if problem.spec.data.validation:
        return "data.validation names the rows to validate on"
    if problem.spec.fine_tunes_text:
        return "each would need a fine-tuned encoder of its own"
    if not columns:
        return "the column that groups the split is ignored"
    possible = math.prod(_distinct(column, problem.data.statistics) for column in columns)
    if problem.dataset.split.counts_rows or possible < _LEAST_GROUPS_IN_A_FOLD * count:
        return "there are too few groups or different rows"
    return None


def _distinct(column: Column, training: Statistics) -> int:
    """Returns about how many different values a column has, or at most has."""
    values = training[column.name]
    if column.type == "category" and values.counts:
        return len(values.counts.top) + values.counts.rest
    return values.numbers.distinct if column.type in ("number", "timestamp") and values.numbers else training.rows
