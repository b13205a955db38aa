"""Scores the current model on new rows, target by target. It runs in a child process."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from prefect_tensorflow.export.scoring import ScoredRows, Scorer
from prefect_tensorflow.features import records
from prefect_tensorflow.objectives.base import Objective
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.objectives.metrics import skill_of
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.registry.card import STATISTICS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.storage.entries import first_damage
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.new_row_checks import LabelScore, Renaming
from prefect_tensorflow.validation.new_rows import ShardRows
from prefect_tensorflow.validation.row_matching import records_of

_SCORED_ROWS = 20_000


def score_labels(
    dataset: Dataset,
    samples: list[list[ShardRows]],
    renamings: list[dict[str, Renaming]],
    label_columns: dict[str, str],
    current: Version,
    workspace: Workspace,
) -> list[dict[str, LabelScore]]:
    """For each sample, the score of each target that has one.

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
            if skill := scorer.skill(part, scored, mapping):
                usual = usual_skills[part.target_name]
                scores[-1][column] = LabelScore(usual_skill=usual, skill=skill[0], error=skill[1], mapping=mapping)
    return scores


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
        return {part.target_name: skill[0] for part in self.parts if (skill := self.skill(part, scored, {}))}

    def score(self, dataset: Dataset, sample: list[ShardRows], label_columns: Mapping[str, str]) -> ScoredRows | None:
        """The model's outputs for the sample, or for a part of a large one, with each target's labels."""
        source, schema = Shards(dataset, self._workspace), dataset.schema
        stride = sum(rows.count for rows in sample) // (_SCORED_ROWS + 1) + 1
        chosen = records_of(source, sample).shard(stride, 0)
        batches = chosen.batch(source.scan_size([rows.shard for rows in sample]))
        with source.reading():
            raw = batches.map(lambda batch: records.parse(batch, schema.columns))
            scored = ScoredRows.of(raw, [self._scorer], schema, list(label_columns.values()))
        if scored:
            scored.columns |= {target: scored.columns[column] for target, column in label_columns.items()}
        return scored

    def skill(self, part: Objective, scored: ScoredRows, mapping: Mapping[str, str]) -> tuple[float, float] | None:
        """The skill for one target with its standard error, if it is defined. `mapping` renames the true labels."""
        columns, outputs = dict(scored.columns), self._scorer.objective.outputs_of(part, scored.outputs[0])
        if mapping:
            labels = columns[part.target_name]
            columns[part.target_name] = pa.array([mapping.get(one, one) for one in labels.to_pylist()], labels.type)
        alone = JointObjective([part])  # Its results leave out the rows that lack the target.
        model = alone.results(columns, outputs, Evaluate())
        trivial = alone.results(columns, alone.trivial_outputs(self._training, outputs), Evaluate())
        skill = skill_of(model, trivial, scored.weights)
        return skill if skill and all(map(math.isfinite, skill)) else None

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
