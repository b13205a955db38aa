"""The heavy half of an experiment: cross-validates unless that is stored, and measures the answers."""

import math
import tempfile
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError, listed, quoted
from prefect_tensorflow.evaluation import importance
from prefect_tensorflow.evaluation.judged_rows import dependence_columns
from prefect_tensorflow.evaluation.measurement import Measurer
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.experiments import answers as files
from prefect_tensorflow.experiments import fitting, pairing
from prefect_tensorflow.experiments.fitting import FoldAnswers, FoldTask, Workers
from prefect_tensorflow.experiments.folds import NO_FOLD, Fold, rolling_folds, rolling_starts, shuffled_folds
from prefect_tensorflow.experiments.results import Answers, FoldSummary, Measured
from prefect_tensorflow.experiments.rows import cells_of, read_rows
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.preprocessing.split_notes import moment
from prefect_tensorflow.preprocessing.splits import as_numbers, hash_rows, split_by
from prefect_tensorflow.preprocessing.timeline import coarse
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.durations import Times
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

_COPIED_SHARE = 0.02
"""Fewer rows with a copy in another fold hardly flatter a score."""


@tf.autograph.experimental.do_not_convert
def measure(
    spec: Spec,
    dataset: Dataset,
    plan: FeaturePlan,
    targets: Statistics,
    folds: int,
    stored: Answers | None,
    previous: Answers | None,
    answers_entry: Entry,
    entry: Entry,
    may_fork: bool,
) -> None:
    """Commits the `Answers` for the dataset's training rows unless they are `stored`, and then their `Measured`."""
    workspace, objective = entry.workspace, JointObjective.for_data(spec, dataset.schema, targets)
    if (answers := stored) is None:
        with fitting.workers(spec, folds, may_fork) as workers:
            validation = _CrossValidation(spec, dataset, plan, targets, objective, folds, previous, workspace)
            answers = validation.run(workers, answers_entry)
    table, places = files.read_predictions(answers, workspace)
    rows = files.judged_rows(table, files.read_outputs(answers, workspace), dataset, spec.evaluate)
    rows.dependence = replace(rows.dependence, folds=places)
    if count := rows.rows_not_finite:
        raise InvalidSpecError(f"model: its output is NaN or infinite for {count:,} rows. Lower its learning rate.")
    obstacle, changed, is_reordered = None, [], False
    if previous:
        earlier = files.read_predictions(previous, workspace)[0]
        pairs = pairing.pair(pairing.hashed(table), pairing.hashed(earlier), dataset.schema.targets)
        is_paired = pairs.others != pairing.NO_ROW
        changed = [name for name in pairs.changed if not (dataset.schema[name].formula or dataset.schema[name].related)]
        is_reordered = bool(len(table) == len(earlier) and is_paired.all() and (np.diff(pairs.others) < 0).any())
        if not (obstacle := _obstacle(answers, previous, pairs)):
            outputs = files.read_outputs(previous, workspace)
            rows.scored.outputs.append({name: array[pairs.others] for name, array in outputs.items()})
            rows.unseen = is_paired
    with plugins.explaining_errors():
        evidence = Measurer(objective, None, spec, {}, targets).measure(rows).evidence
    measured = Measured(
        answers=answers, evidence=evidence, obstacle=obstacle, changed_columns=changed, is_reordered=is_reordered
    )
    entry.attempt().commit(measured, needs=[answers.predictions, answers.outputs], uses=[answers.entry])


def _obstacle(answers: Answers, previous: Answers, pairs: pairing.Pairing) -> str | None:
    """Why the previous experiment's answers are of another kind, or None if they are not."""
    if set(answers.tasks) != set(previous.tasks):
        return f"it predicted {listed(previous.tasks)}"
    for target, task in previous.tasks.items():
        if task != answers.tasks[target]:
            return f"its task for {quoted(target)} was {task}"
        if previous.classes[target] != answers.classes[target]:
            return f"its labels of {quoted(target)} were {listed(previous.classes[target], limit=5)}"
    if previous.kind_of_folds not in ("", answers.kind_of_folds):
        return f"its folds were {previous.kind_of_folds}, and these are {answers.kind_of_folds}"
    if changed := [target for target in answers.tasks if target in pairs.changed]:
        return f"the values of the target {listed(changed)} have changed"
    if not pairs.rounds:
        return "too few of its rows can be found here. If they are the same, name their key"
    return None


@dataclass
class _CrossValidation:
    spec: Spec
    dataset: Dataset
    plan: FeaturePlan
    targets: Statistics
    objective: JointObjective
    count: int
    previous: Answers | None
    workspace: Workspace

    def run(self, workers: Workers, entry: Entry) -> Answers:
        """Fits a model for each fold, and commits their answers to the entry."""
        schema, table = self.dataset.schema, read_rows(Shards(self.dataset, self.workspace))
        folds = self._folds(table)
        by_fold = self._answers(table, folds, workers)
        # In the order of the records, so that the same rows stand in the same order whatever their folds.
        numbers, order = np.unique(np.concatenate([fold.scored for fold in folds]), return_index=True)
        places = np.repeat(np.arange(len(folds)), [len(fold.scored) for fold in folds])[order]
        outputs = {n: np.concatenate([each.outputs[n] for each in by_fold])[order] for n in by_fold[0].outputs}
        scored, attempt = table.take(numbers), entry.attempt()
        predictions, names = files.write_predictions(scored, outputs, places, schema, self.objective, attempt)
        losses = np.sum([each.shuffled_losses for each in by_fold], axis=0)
        notes = list(dict.fromkeys(note for each in by_fold for note in each.notes))
        if len(folds) < self.count:
            notes.append(f"The history is long enough for only {len(folds)} of the {self.count} folds.")
        answers = Answers(
            entry=entry.path,
            predictions=predictions,
            names=names,
            outputs=files.write_outputs(outputs, self.objective, attempt),
            tasks={task.target: task.name for task in schema.tasks},
            classes={part.target_name: part.classes for part in self.objective.parts},
            targets=self.targets,
            folds=[self._summary(fold, table) for fold in folds],
            division=self._division,
            kind_of_folds=self._kind_of_folds(table),
            importances=importance.rises(self._features, losses) if len(losses) else {},
            thresholds={
                label: float(np.mean([each.thresholds.get(label, 0.5) for each in by_fold]))
                for fold in by_fold
                for label in fold.thresholds
            },
            has_copies_across_folds=self._has_copies(scored, places),
            notes=notes,
        )
        return attempt.commit(answers)

    @property
    def _features(self) -> list[Column]:
        return [self.dataset.schema[name] for name in self.plan.columns]

    @property
    def _division(self) -> str:
        schema, rule = self.dataset.schema, self.dataset.split
        return fingerprint_of([self.count, rule.by, rule.seed, schema.groups, schema.time, schema.targets])

    def _kind_of_folds(self, table: pa.Table) -> str:
        schema, key = self.dataset.schema, self.dataset.schema.key
        if (by := split_by(self.spec, schema)) == "time":
            horizon = schema.label_horizon
            gap = f" with a gap of {horizon.in_words}" if horizon and horizon.amount else ""
            return f"by the time {quoted(schema.time)}{gap}"
        if by == "group":
            return f"by the entity {listed(schema.groups)}"
        return f"by the entity {quoted(key)}" if key and len(table[key].unique()) < len(table) else "by rows"

    def _folds(self, table: pa.Table) -> list[Fold]:
        """Divides the rows, as far as it can in the way of the previous experiment."""
        schema, rule, earlier = self.dataset.schema, self.dataset.split, None
        places: Indices = np.zeros(0, np.int64)
        if self.previous and self.previous.division == self._division:
            earlier, places = files.read_predictions(self.previous, self.workspace)
        if rule.by == "time":
            times = self._times(table)
            starts = [self._times(earlier)[places == place].min() for place in np.unique(places)] if earlier else []
            return rolling_folds(times, rolling_starts(times, self.count, starts), schema.label_horizon, rule)
        kept = np.full(len(table), NO_FOLD)
        if earlier:
            others = pairing.counterparts(table, earlier, schema.targets)
            kept = np.where(others == pairing.NO_ROW, NO_FOLD, places[others])
        return shuffled_folds(table, schema, rule, self.count, kept)

    def _answers(self, table: pa.Table, folds: list[Fold], workers: Workers) -> list[FoldAnswers]:
        schema, shuffled = self.dataset.schema, math.ceil(importance.sample_size(self._features) / len(folds))
        needed = {*self.plan.columns, *schema.targets, schema.weight, *dependence_columns(schema)}
        table = table.select([name for name in table.column_names if name in needed])
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            scratch = self.workspace.replace(url=folder, lease_number=None)
            entries = (Entry(workspace=scratch, kind="folds", inputs={"fold": place}) for place in range(len(folds)))
            shared = (self.spec, self.dataset, self.plan, self.targets, table)
            tasks = [FoldTask(*shared, fold, shuffled, entry) for fold, entry in zip(folds, entries, strict=True)]
            return workers(tasks)

    def _times(self, table: pa.Table) -> Times:
        return as_numbers(table[self.dataset.schema.time].combine_chunks())

    def _summary(self, fold: Fold, table: pa.Table) -> FoldSummary:
        schema, span = self.dataset.schema, None
        if self.dataset.split.by == "time" and schema.time:
            times = self._times(table)[fold.scored]
            times = coarse(times) if schema[schema.time].type == "timestamp" else times
            span = (moment(times.min(), schema), moment(times.max(), schema))
        return FoldSummary(rows=len(fold.scored), training_rows=len(fold.train) + len(fold.validation), times=span)

    def _has_copies(self, scored: pa.Table, places: Indices) -> bool:
        hashes = hash_rows(cells_of(scored, [*self.plan.columns, *self.dataset.schema.targets]), len(scored))
        _, firsts, originals = np.unique(hashes, return_index=True, return_inverse=True)
        return bool(np.mean(places != places[firsts][originals]) > _COPIED_SHARE)
