"""Scores the current model on new rows, target by target. It runs in a child process."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from prefect_tensorflow.export.scoring import ScoredRows, Scorer
from prefect_tensorflow.features import records
from prefect_tensorflow.objectives.base import Objective
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.objectives.metrics import skill_of
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.registry.card import STATISTICS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.storage.entries import first_damage
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.new_row_checks import LabelScore, Renaming
from prefect_tensorflow.validation.new_rows import LEAST_CHECKED_ROWS, ShardRows
from prefect_tensorflow.validation.row_matching import records_of

_SCORED_ROWS = 20_000
_MOST_NUMBERED_PERIODS = 12


@tf.autograph.experimental.do_not_convert
def score_labels(
    dataset: Dataset,
    samples: list[list[ShardRows]],
    renamings: list[dict[str, Renaming]],
    label_columns: dict[str, str],
    current: Version,
    workspace: Workspace,
) -> list[dict[str, LabelScore]]:
    """For each sample, the score of each target that has one: that of all rows, unless only a period's is suspect.

    `label_columns` names the dataset's column for each of the model's targets that is to be scored. `renamings` and
    the result are keyed by those columns' names.
    """
    scorer = _LabelScorer(current, workspace)
    usual_skills = scorer.usual_skills()
    parts = [part for part in scorer.parts if part.target_name in label_columns.keys() & usual_skills.keys()]
    scores: list[dict[str, LabelScore]] = []
    for sample, renamed in zip(samples, renamings, strict=True):
        scores.append({})
        if not (scored := scorer.score(dataset, sample, label_columns)):
            continue
        for part in parts:
            column = label_columns[part.target_name]
            mapping = scorer.likeliest_mapping(part, scored, renamed[column]) if column in renamed else {}
            usual = usual_skills[part.target_name]
            found = [
                LabelScore(usual_skill=usual, skill=skill, error=error, mapping=mapping, period=period)
                for period, (skill, error) in scorer.skills(part, scored, mapping, dataset.schema).items()
            ]
            if found:
                scores[-1][column] = next((score for score in found if score.is_suspect), found[0])
    return scores


def _periods(scored: ScoredRows, schema: Schema) -> dict[str, Indices]:
    """The rows of each month or, if the times are a few numbers, of each. Sound ones would hide one that is not."""
    if not schema.time:
        return {}
    times = scored.columns[schema.time]
    has_months = schema[schema.time].type == "timestamp"
    names = pc.dictionary_encode(pc.utf8_slice_codeunits(times, 0, len("2025-01")) if has_months else times)
    if len(names.dictionary) < 2 or (not has_months and len(names.dictionary) > _MOST_NUMBERED_PERIODS):
        return {}
    codes = names.indices.to_numpy()
    periods = enumerate(names.dictionary.cast(pa.string()).to_pylist())
    return {name: rows for code, name in periods if len(rows := np.flatnonzero(codes == code)) >= LEAST_CHECKED_ROWS}


class _LabelScorer:
    """Measures the current model's skill on rows with labels."""

    def __init__(self, current: Version, workspace: Workspace) -> None:
        self._current, self._workspace = current, workspace
        self._training = current.files[STATISTICS].load(workspace, Statistics)
        self._scorer = Scorer(current.card, current.files, workspace)
        self.parts = self._scorer.objective.parts

    def usual_skills(self) -> dict[str, float]:
        """The model's skill on its own test rows, for each target of which it is known."""
        if len(self.parts) == 1:
            return {self.parts[0].target_name: self._current.skill or 0}
        if judged := self._current.judged:  # A refitted model has learned from its test rows.
            is_gone = first_damage(judged.files.values(), self._workspace)
            return {} if is_gone else _LabelScorer(self._current.as_judged(), self._workspace).usual_skills()
        # The recorded skill is that of all targets together, in which one good target can stand in for a bad one.
        own = self._current.dataset(self._workspace)
        if not own or first_damage((shard.file for shard in own.shards["test"]), self._workspace):
            return {}
        sample = [ShardRows(shard=shard) for shard in own.shards["test"]]
        if not (scored := self.score(own, sample, {name: name for name in own.schema.targets})):
            return {}
        return {part.target_name: skill[0] for part in self.parts if (skill := self.skills(part, scored, {}).get(""))}

    def score(self, dataset: Dataset, sample: list[ShardRows], label_columns: Mapping[str, str]) -> ScoredRows | None:
        """The model's outputs for the sample, or for a part of a large one, with each target's labels."""
        source, schema = Shards(dataset, self._workspace), dataset.schema
        stride = sum(rows.count for rows in sample) // (_SCORED_ROWS + 1) + 1
        chosen = records_of(source, sample).shard(stride, 0)
        batches = chosen.batch(source.scan_size([rows.shard for rows in sample]))
        with source.reading():
            raw = batches.map(lambda batch: records.parse(batch, schema.columns))
            scored = ScoredRows.of(raw, [self._scorer], schema, [*label_columns.values(), *filter(None, [schema.time])])
        if scored:
            scored.columns |= {target: scored.columns[column] for target, column in label_columns.items()}
        return scored

    def skills(
        self, part: Objective, scored: ScoredRows, mapping: Mapping[str, str], schema: Schema | None = None
    ) -> dict[str, tuple[float, float]]:
        """One target's skill with its standard error where it is defined: on all rows under "", and in each period.

        `mapping` renames the true labels. Periods come from the time of the `schema`.
        """
        columns, outputs = dict(scored.columns), self._scorer.objective.outputs_of(part, scored.outputs[0])
        if mapping:
            labels = columns[part.target_name]
            columns[part.target_name] = pa.array([mapping.get(one, one) for one in labels.to_pylist()], labels.type)
        alone = JointObjective([part])  # Its results leave out the rows that lack the target.
        model = alone.results(columns, outputs, Evaluate())
        trivial = alone.results(columns, alone.trivial_outputs(self._training, outputs), Evaluate())
        skills = {"": skill_of(model, trivial, scored.weights)}
        for period, rows in _periods(scored, schema).items() if schema else ():
            skills[period] = skill_of(model.take(rows), trivial.take(rows), scored.weights[rows])
        return {period: skill for period, skill in skills.items() if skill and all(map(math.isfinite, skill))}

    def likeliest_mapping(self, part: Objective, scored: ScoredRows, renaming: Renaming) -> dict[str, str]:
        """The pairing of new labels with old ones under which the model's answers are likeliest."""
        if evident := renaming.evident_mapping:
            return evident
        from scipy.optimize import linear_sum_assignment  # SciPy is slow to import.

        labels = scored.columns[part.target_name].to_numpy(zero_copy_only=False)
        old = [part.classes.index(label) for label in renaming.old]
        probabilities = self._scorer.objective.outputs_of(part, scored.outputs[0])["probabilities"]
        logs = np.log(probabilities[:, old] + 1e-30)
        pairs = linear_sum_assignment([logs[labels == label].sum(axis=0) for label in renaming.new], maximize=True)
        return {renaming.new[new]: renaming.old[paired] for new, paired in zip(*pairs, strict=True)}
