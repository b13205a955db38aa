"""Fits a model for each fold and has it score that fold's rows, side by side where cores are free."""

import contextlib
import logging
import logging.handlers
import multiprocessing
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.evaluation import importance
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.cores import usable_cores
from prefect_tensorflow.experiments.folds import Fold
from prefect_tensorflow.experiments.rows import write_splits
from prefect_tensorflow.export.scoring import as_outputs
from prefect_tensorflow.features import records
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.models import blend, family_named
from prefect_tensorflow.models.fit import fitted
from prefect_tensorflow.objectives import OBJECTIVES, objective_named
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.reading.summaries import counting_capacity
from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.training.devices import choose_devices
from prefect_tensorflow.training.problem import Problem


def _import_ahead() -> None:
    """Imports what a quick experiment loads by name. The fork server then does so once, and not each fold's process."""
    family_named("auto")
    for name in blend.MEMBERS.keys() - {"networks"}:
        pkgutil.resolve_name(f"{blend.__name__}.{blend.MEMBERS[name]}")
    for task in OBJECTIVES:
        objective_named(task)


_import_ahead()


class FoldTask(NamedTuple):
    """All that it takes to fit and score one fold's model."""

    spec: Spec
    dataset: Dataset
    plan: FeaturePlan
    targets: Statistics
    table: pa.Table
    fold: Fold
    shuffled_rows: int
    """On how many of the scored rows the features' importance is measured."""
    entry: Entry
    """In a temporary workspace, which takes the fold's records and whatever its training stores."""


class FoldAnswers(NamedTuple):
    """What one fold's model has answered."""

    outputs: Outputs
    shuffled_losses: Floats
    thresholds: dict[str, float]
    notes: list[str]


Workers = Callable[[Sequence[FoldTask]], list[FoldAnswers]]
"""Returns the answers for the tasks, in their order."""


@contextlib.contextmanager
def workers(spec: Spec, folds: int, may_fork: bool) -> Iterator[Workers]:
    """Yields this process and a fork of it for each further core.

    Enter it before any use of TensorFlow or of storage, whose threads a fork would lose.
    """
    count = min(usable_cores(), folds) if may_fork and sys.platform == "linux" else 1
    forks = ProcessPoolExecutor(max(count - 1, 1), multiprocessing.get_context("fork"))

    def in_turn(tasks: Sequence[FoldTask]) -> list[FoldAnswers]:
        elsewhere = {place: forks.submit(answers_for, task) for place, task in enumerate(tasks) if place % count}
        own = range(0, len(tasks), count)
        found = {}
        for done, place in enumerate(own):
            with progress.part(done / len(own), (done + 1) / len(own), f"fold {place + 1} of {len(tasks)}"):
                found[place] = answers_for(tasks[place])
        return [found[place] if place in found else elsewhere[place].result() for place in range(len(tasks))]

    try:
        if count > 1:
            forks.submit(int)  # The first task forks them all.
        if spec.model.traits.trains_networks:
            choose_devices(spec.train)  # Reading the rows is an operation too.
        yield in_turn
    except BrokenProcessPool:
        raise StepFailedError("The process of a fold was killed, perhaps for lack of memory.") from None
    finally:
        forks.shutdown(wait=False, cancel_futures=True)  # Any that are still at work end with this process's group.


@tf.autograph.experimental.do_not_convert
def answers_for(task: FoldTask) -> FoldAnswers:
    """Fits a model as `train` would, but exports nothing, and scores the fold's rows with it."""
    spec, fold, entry = task.spec, task.fold, task.entry
    splits: dict[SplitName, Indices] = {"train": fold.train, "validation": fold.validation, "test": fold.scored}
    dataset = write_splits(task.table, splits, task.dataset, task.targets, counting_capacity(spec), entry.attempt())
    problem = Problem.of(spec, dataset, entry.workspace, entry.fingerprint, plan=task.plan)
    shards, scored, objective = problem.shards, dataset.shards["test"], problem.objective
    with _logged_warnings() as warnings, fitted(problem) as model:
        problem.data.encodings.close()

        def score(raw: Raw) -> Outputs:
            return as_outputs(model.predict(raw))

        batches, sample = list[Outputs](), list[np.ndarray]()
        chosen = np.zeros(len(fold.scored), bool)
        chosen[np.linspace(0, len(chosen) - 1, min(task.shuffled_rows, len(chosen)), dtype=int)] = True
        for batch in shards.records(scored).batch(size := shards.scan_size(scored)):
            sample.append(batch.numpy()[chosen[len(batches) * size :][:size]])
            batches.append(score(records.parse(batch, problem.learned_columns)))
        losses = np.zeros(0)
        if task.shuffled_rows:
            raw = records.parse(tf.constant(np.concatenate(sample)[:size]), problem.learned_columns)
            features = [problem.schema[name] for name in task.plan.columns]
            losses = importance.shuffled_losses(score, raw, features, objective, raw, problem.schema.weight)
    outputs = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return FoldAnswers(outputs, losses, dict(model.thresholds), [record.getMessage() for record in warnings])


@contextlib.contextmanager
def _logged_warnings() -> Iterator[list[logging.LogRecord]]:
    """Gathers the package's warnings, since those of a fork reach nobody."""
    package, handler = logging.getLogger("prefect_tensorflow"), logging.handlers.BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    package.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        package.removeHandler(handler)
