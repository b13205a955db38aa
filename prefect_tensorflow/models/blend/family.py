"""A blend: the weighted mean of its members' logits, with shares that are fitted on rows that none learned from."""

import functools
import itertools
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.export.fitted_model import FittedModel, OutputTensors
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.models.base import Family
from prefect_tensorflow.models.blend import MEMBERS
from prefect_tensorflow.models.blend.lanes import fit_all
from prefect_tensorflow.models.blend.member import FittedMembers, Member, MemberFitter
from prefect_tensorflow.models.blend.weighing import Weighing, weigh
from prefect_tensorflow.models.folds import FoldedProblem, Folds, targets_in
from prefect_tensorflow.models.trees.features import require_tabular
from prefect_tensorflow.registry.card import MemberSummary, TrainingSummary
from prefect_tensorflow.spec.models import AutoModel
from prefect_tensorflow.training.choices import Choices
from prefect_tensorflow.training.cluster import Job
from prefect_tensorflow.training.problem import Problem

_MOST_LOGITS = 1_000_000
"""Limits the held-out rows on which the members are weighed: their number times the logits of a row."""


class Auto(Family):
    """The family `auto`: it fits the members of its effort, and blends them."""

    @classmethod
    def fit(cls, problem: Problem) -> FittedModel:
        require_tabular(problem.plan.features, "auto")
        folded = _folded(problem)
        with folded.problem.shards.reading():
            fitted = fit_all(_fitters(folded), problem.spec.train.max_seconds)
            if not any(each.members for each in fitted):
                reasons = " ".join(note for each in fitted for note in each.notes)
                raise InvalidSpecError(f"model.effort: no member of this effort suits the table. {reasons} Use medium.")
            progress.report(1, "blending")
            return Blend(fitted, folded)

    @classmethod
    def assist(cls, problem: Problem, job: Job) -> None:
        folded = _folded(problem)
        with folded.problem.shards.reading():
            for fitter in _fitters(folded):
                fitter.assist(job)


def _folded(problem: Problem) -> FoldedProblem:
    judged_folds, model = problem.choices.recall("folds"), problem.model_settings(AutoModel)
    usual = model.budget.folds_for(problem.dataset.rows.train + problem.dataset.rows.validation)
    folds = Folds.of(problem, int(judged_folds) if judged_folds else model.folds, usual)
    problem.choices.note("folds", folds.count)
    return FoldedProblem(problem, folds)


def _fitters(folded: FoldedProblem) -> list[MemberFitter]:
    """Returns the fitters that apply. Members that are registered with the same one are fitted together."""
    names_by_path = defaultdict(list)
    for name in folded.problem.model_settings(AutoModel).budget.members:
        names_by_path[f"{__package__}.{MEMBERS[name]}"].append(name)
    fitters = [pkgutil.resolve_name(path)(folded, names) for path, names in names_by_path.items()]
    return [fitter for fitter in fitters if fitter.applies()]


class Blend(FittedModel):
    """The weighted mean of its members' logits. Each target has its own shares, and members with none are left out."""

    def __init__(self, members: Sequence[FittedMembers], folded: FoldedProblem) -> None:
        self._head, self._folds = folded.head, folded.folds
        by_name = {name: by_target for fitted in members for name, by_target in fitted.members.items()}
        always_kept = [name for fitted in members for name in fitted.always_kept]
        weighings = _weigh_by_target(by_name, folded, always_kept)
        self._kept = [
            [
                (by_name[name][target], tf.Variable(share, trainable=False))
                for name, share in weighing.shares.items()
                if share or name in always_kept
            ]
            for target, weighing in enumerate(weighings)
        ]
        """For each target, the members that are exported and their shares."""
        # The columns of all members, so that the signature does not depend on the shares.
        columns = (column for by_target in by_name.values() for each in by_target for column in each.features.columns)
        self.inputs = list({column.name: column for column in columns}.values())
        exported, shares = zip(*itertools.chain(*self._kept), strict=True)
        self.weights = [*_once_each(weight for member in exported for weight in member.weights), *shares]
        self.resources = _once_each(resource for member in exported for resource in member.features.resources)

        self.training = next((self._summary(each.training, weighings) for each in members if each.training), None)
        self.logs = next((fitted.logs for fitted in members if fitted.logs), None)
        self.stored_work = [path for fitted in members for path in fitted.stored_work]
        self.notes = [note for fitted in members for note in fitted.notes]
        self.chosen_settings = {key: value for fitted in members for key, value in fitted.chosen_settings.items()}
        self.chosen_settings |= {"model": {"folds": self._folds.count}}
        self.assets = {name: content for fitted in members for name, content in fitted.assets.items()}
        if self._folds.count > 1:
            self.held_out_splits = ("train", "validation")

    def predict(self, raw: Raw) -> OutputTensors:
        return self._outputs(raw, lambda member, inputs: member.logits(inputs))

    def predict_held_out(self, raw: Raw) -> OutputTensors:
        folds = self._folds(raw)
        return self._outputs(raw, lambda member, inputs: member.held_out_logits(inputs, folds))

    def _outputs(self, raw: Raw, logits_of: Callable[[Member, Any], tf.Tensor]) -> OutputTensors:
        inputs = _inputs_of(raw)
        by_target = [
            sum(share * logits_of(member, inputs(member.features)) for member, share in kept) for kept in self._kept
        ]
        return self._head.outputs(tf.concat(by_target, axis=1))

    def _summary(self, training: TrainingSummary, weighings: list[Weighing]) -> TrainingSummary:
        members = [
            MemberSummary(
                name=part.prefix + name.replace("_", " "),
                count=self._folds.count,
                loss=weighing.losses.get(name),
                weight=share,
            )
            for part, weighing in zip(self._head.parts, weighings, strict=True)
            for name, share in weighing.shares.items()
        ]
        losses = [weighing.blended_loss for weighing in weighings if weighing.blended_loss is not None]
        return training.replace(members=members, blended_loss=sum(losses) if losses else None)


def _inputs_of(raw: Raw) -> Callable[[Any], Any]:
    """Returns a function that applies a member's `features` to the batch, once however many members share them."""
    return functools.cache(lambda features: features(raw))


def _once_each(items: Iterable[Any]) -> list[Any]:
    """Returns the items without repeats. They are told apart by identity, since variables have no hash."""
    return list({id(item): item for item in items}.values())


def _weigh_by_target(
    members: Mapping[str, Sequence[Member]], folded: FoldedProblem, always_kept: Container[str]
) -> list[Weighing]:
    """Scores a sample of the held-out rows with all members, and weighs them for each target."""
    problem, head = folded.problem, folded.head
    if not problem.dataset.rows_in("validation"):  # With several folds, that split has the rows of all.
        return [_without_held_out_rows(members, problem.choices, part.prefix) for part in head.parts]

    def held_out_logits(raw: Raw) -> dict[str, tf.Tensor]:
        inputs, folds = _inputs_of(raw), folded.folds(raw)
        return {
            name: tf.concat([member.held_out_logits(inputs(member.features), folds) for member in by_target], axis=1)
            for name, by_target in members.items()
        }

    most_rows = min(problem.model_settings(AutoModel).max_rows // 4, _MOST_LOGITS // len(head.labels))
    table, weighings = folded.read("validation", held_out_logits, most_rows), []
    for part in head.parts:
        is_labelled = part.head.target_weights(targets_in(table, part)) > 0
        logits = {name: table[name][is_labelled, part.logits] for name in members}
        targets, weights = targets_in(table, part)[is_labelled], table["weights"][is_labelled]
        if weights.any():
            weighings.append(weigh(logits, targets, weights, part.head, always_kept))
        else:
            weighings.append(_without_held_out_rows(members, problem.choices, part.prefix))
        for name, share in weighings[-1].shares.items():
            problem.choices.note(f"share/{name}/{part.prefix}", share)
    return weighings


def _without_held_out_rows(names: Collection[str], choices: Choices, prefix: str) -> Weighing:
    """Returns the shares that the members had in the judged model, for the target with this prefix, or equal ones."""
    shares = {name: float(choices.recall(f"share/{name}/{prefix}") or 0) for name in names}
    total = sum(shares.values())
    return Weighing({name: share / total if total else 1 / len(names) for name, share in shares.items()}, {})
