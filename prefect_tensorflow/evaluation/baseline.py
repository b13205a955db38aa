"""The current model as the baseline of a candidate: which of its targets are the candidate's, and what it scored."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np

from prefect_tensorflow.errors import listed
from prefect_tensorflow.evaluation.estimates import Estimate, Scores
from prefect_tensorflow.export.scoring import Scorer, to_arrow
from prefect_tensorflow.features import records
from prefect_tensorflow.objectives.base import Objective
from prefect_tensorflow.objectives.joint import JointObjective, under
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.registry.card import STATISTICS, obstacle_to_reading
from prefect_tensorflow.registry.leaks import leak_of
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.storage.entries import MANIFEST, DamagedFileError, Manifest, first_damage
from prefect_tensorflow.storage.records import Record, without_defaults
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.new_row_checks import replaced_labels

_LabelsByRow = dict[int, Counter[Hashable]]
"""For the hash of a row's inputs, how often each label comes with it."""

_SAMPLED_ROWS = 20_000


class Likeness(NamedTuple):
    """Whether two targets are the same. It is unknown if their datasets share no row."""

    kind: Literal["same", "other", "unknown"]
    old_names: Mapping[str, str] = {}
    """If the labels differ only in their names: the old name of each new label."""


class _Recorded(Record):
    """The part of a stored result of `evaluate` that later models are compared with."""

    scores: Scores
    slices: dict[str, dict[str, Scores]]


@dataclass(frozen=True)
class Counterpart:
    """The target of the current model that one of the candidate's targets is compared with."""

    objective: Objective
    prefix: str
    """What the names of its outputs and metrics start with."""
    is_same: bool = True
    """False for another target with the same classes, on which the current model may still be the better one."""
    old_names: Mapping[str, str] = field(default_factory=dict)
    """If the labels have been renamed, and the rows show how: its own name for each of the candidate's labels."""
    renaming: str | None = None
    """If they have been renamed and no row shows how: a clause that names them. The model cannot be scored then."""


@dataclass
class Baseline:
    """What is known of the current model's quality."""

    version: Version
    workspace: Workspace
    counterparts: dict[str, Counterpart] = field(default_factory=dict)
    """Its targets, each under the prefix of the candidate's target that it is compared with."""
    scorer: Scorer | None = None
    """The loaded model, or None if its files are damaged."""
    obstacle: str | None = None
    """Why it cannot be scored on the new test rows."""
    mismatch: str | None = None
    """Why a target has no counterpart, if there is more to say than that it is another target."""
    leak: str | None = None
    """How its split leaked where the candidate's does not, as in "was not split by time". No score of then counts."""

    @classmethod
    def for_candidate(cls, version: Version, candidate: JointObjective, spec: Spec, shards: Shards) -> Self:
        """The version as the baseline of a candidate that was trained with the spec on these shards."""
        leak = leak_of(version, shards.dataset, shards.workspace)
        baseline, statistics = cls(version, shards.workspace, leak=leak), None
        try:
            files = version.with_intact_files(shards.workspace).files
            baseline.scorer = Scorer(version.card, files, shards.workspace)
            statistics, schema = files[STATISTICS].load(shards.workspace, Statistics), shards.dataset.schema
            baseline.obstacle = obstacle_to_reading(version.card, schema, statistics)
        except DamagedFileError as damage:
            baseline.obstacle = str(damage)
        models = version.spec.model, without_defaults(spec.model)
        baseline.mismatch = version.card.objective.parts[0].obstacle_to_comparing(*models)
        if not baseline.mismatch:
            baseline._match_targets(candidate, shards, statistics)
        return baseline

    @classmethod
    def for_itself(cls, version: Version, workspace: Workspace) -> Self:
        """The version as it was when it was published, to be compared with its scores on later rows."""
        parts = version.card.objective.by_prefix
        return cls(version, workspace, {prefix: Counterpart(part, prefix) for prefix, part in parts.items()})

    @property
    def name(self) -> str:
        version = self.version
        is_before_refit = version.refit is not None and version.refit.is_published and version.judged is None
        return f"{version.title} before its refit" if is_before_refit else version.title

    def was_tested(self, prefix: str | None = None) -> bool:
        """Whether it had test rows for the candidate's target with this prefix or, if it lacks that, for any."""
        theirs = self.counterparts[prefix].prefix if prefix is not None and self.has_target(prefix) else ""
        return any(value is not None for value in under(theirs, self.version.metrics).values())

    def has_target(self, prefix: str) -> bool:
        """Whether it predicts the candidate's target whose metrics have this prefix."""
        return prefix in self.counterparts and self.counterparts[prefix].is_same

    @functools.cached_property
    def records(self) -> Shards | None:
        """The records that it was trained and tested on, unless they are gone."""
        dataset = self.version.dataset(self.workspace)
        if dataset is None or first_damage((shard.file for shard in dataset.all_shards), self.workspace):
            return None
        return Shards(dataset, self.workspace)

    @functools.cached_property
    def recorded(self) -> _Recorded:
        """Its scores when it was published. The intervals and slices are in a cache entry, and so may be gone."""
        if self.leak:
            return _Recorded(scores=Scores(rows=0, candidate={}), slices={})
        manifest = Manifest.read(self.workspace / self.version.entries.evaluate / MANIFEST)
        if manifest and (recorded := manifest.result_as(_Recorded)):
            return recorded
        values = {name: Estimate(value=value) for name, value in self.version.metrics.items()}
        return _Recorded(scores=Scores(rows=0, candidate=values), slices={})

    @property
    def dropped_targets(self) -> list[str]:
        """Its targets that the candidate does not predict."""
        kept = {counterpart.prefix for counterpart in self.counterparts.values() if counterpart.is_same}
        parts = self.version.card.objective.by_prefix
        return [part.target_name for prefix, part in parts.items() if part.target and prefix not in kept]

    def recorded_for(self, own: Objective, prefix: str, settings: Evaluate, scores: Scores) -> dict[str, Estimate]:
        """Those of its recorded `scores` that a candidate's target can be compared with, under plain names."""
        counterpart = self.counterparts.get(prefix)
        if not counterpart or not counterpart.is_same or _tokens_of(counterpart.objective) != _tokens_of(own):
            return {}
        # Precision and recall are comparable only if they are about the same label.
        then = counterpart.objective.positive_labels(Evaluate(positive_label=self.version.spec.positive_label))
        now = {name: counterpart.old_names.get(label, label) for name, label in own.positive_labels(settings).items()}
        recorded = under(counterpart.prefix, scores.candidate)
        return {
            name: estimate.replace(rows=estimate.rows or scores.rows)
            for name, estimate in recorded.items()
            if then.get(name) == now.get(name)
        }

    def _match_targets(self, candidate: JointObjective, shards: Shards, statistics: Statistics | None) -> None:
        """Pairs the targets: first those with the same definition, and then those that give the same labels."""
        own, unmatched = dict(candidate.by_prefix), dict(self.version.card.objective.by_prefix)

        def open_pairs() -> Iterator[tuple[str, Objective, str, Objective]]:
            """Each pair of a new and an old target with the same task, as long as neither has been matched."""
            for (prefix, new), (their_prefix, old) in itertools.product(list(own.items()), list(unmatched.items())):
                if prefix in own and their_prefix in unmatched and type(new) is type(old):
                    yield prefix, new, their_prefix, old

        def pair(prefix: str, their_prefix: str, found: Likeness, renaming: str | None = None) -> None:
            del own[prefix]
            old, unexplained = unmatched.pop(their_prefix), None if found.old_names else renaming
            self.counterparts[prefix] = Counterpart(old, their_prefix, old_names=found.old_names, renaming=unexplained)

        for prefix, new, their_prefix, old in open_pairs():
            if _have_one_definition(old, new):
                renaming = _renaming(old, new, statistics, shards) if statistics else None
                # Another mapping of labels may merge or swap classes, which only the rows can show.
                is_remapped = old.target and new.target and old.target.labels != new.target.labels
                found = self._likeness(old, new, shards) if is_remapped or renaming else Likeness("same")
                if found.kind != "other" or not is_remapped:
                    pair(prefix, their_prefix, found, renaming)
        for prefix, new, their_prefix, old in open_pairs():
            if (found := self._likeness(old, new, shards)).kind == "same":
                pair(prefix, their_prefix, found)
        for prefix, new, their_prefix, old in open_pairs():
            if old.classes == new.classes:
                self.counterparts.setdefault(prefix, Counterpart(old, their_prefix, is_same=False))

    def _likeness(self, old: Objective, new: Objective, shards: Shards) -> Likeness:
        if not (self.records and old.target and new.target):
            return Likeness("unknown")
        with self.records.reading():
            return _likeness_of_labels(self.records, old.target, shards, new.target)


def _tokens_of(objective: Objective) -> str | None:
    return objective.target.tokens if objective.target else None


def _have_one_definition(old: Objective, new: Objective) -> bool:
    """Whether both targets are the same column of the files, or the same expression under any name."""
    if not (old.target and new.target):
        return old.target is new.target
    return old.target.is_defined_like(new.target) and bool(old.target.formula or old.target.name == new.target.name)


def _renaming(old: Objective, new: Objective, statistics: Statistics, shards: Shards) -> str | None:
    """A clause on the old target's labels that have other names in the new training rows, or None."""
    if not (unseen := [label for label in new.classes if label not in old.classes]):
        return None
    before = statistics[old.target_name].counts
    now = shards.dataset.load_statistics(shards.workspace)["train"][new.target_name].counts
    assert before
    assert now
    gone = [label for label in replaced_labels(unseen, before, now) if label not in now.top]
    return f"the data has {listed(unseen)} in place of its labels {listed(gone)}" if gone else None


def _likeness_of_labels(before: Shards, old: Column, now: Shards, new: Column) -> Likeness:
    """How the labels of the two targets relate on the rows that both datasets hold.

    Rows are recognised by their other values, so their order, their files and their splits may have changed.
    """
    shared = _shared_columns(before, now, without={old.name, new.name})
    stride = max(before.dataset.rows.read // _SAMPLED_ROWS, 1)
    if not shared or old.type != new.type:
        return Likeness("unknown")
    earlier, later = _labels_by_row(before, old, shared, stride), _labels_by_row(now, new, shared, stride)
    if not (pairs := [(labels, later[row]) for row, labels in earlier.items() if row in later]):
        return Likeness("unknown")
    if all(then <= labels for then, labels in pairs):
        return Likeness("same")
    old_names = _old_names(pairs) if old.type == "category" else None
    return Likeness("same", old_names) if old_names else Likeness("other")


def _shared_columns(before: Shards, now: Shards, without: set[str]) -> list[str]:
    """The names of the files' columns that both datasets store as single values of one type."""
    one, other = (
        {(column.name, column.type) for column in shards.dataset.schema.file_columns if not column.repeated}
        for shards in (before, now)
    )
    return sorted(name for name, _ in one & other if name not in without)


def _labels_by_row(shards: Shards, target: Column, shared: list[str], stride: int) -> _LabelsByRow:
    """The labels of about one in `stride` of the rows. Equal rows are chosen alike in any dataset."""
    dataset, labels = shards.dataset, defaultdict[int, Counter[Hashable]](Counter)
    for raw in shards.rows(dataset.all_shards, dataset.schema.columns):
        sent = dataset.schema.as_sent(raw)
        hashes = records.row_hashes(sent[name] for name in shared).numpy()
        chosen = np.flatnonzero(hashes % stride == 0)
        values = to_arrow(raw[target.name]).take(chosen).to_pylist()
        for row, label in zip(hashes[chosen].tolist(), values, strict=True):
            if label != "" and label == label:  # A missing number is NaN, which differs from itself.
                labels[row][frozenset(label) if isinstance(label, list) else label] += 1
    return labels


def _old_names(pairs: list[tuple[Counter[Hashable], Counter[Hashable]]]) -> dict[str, str] | None:
    """The old name of each new label, if each old label has become one new label of its own."""
    votes = defaultdict[Hashable, Counter[Hashable]](Counter)
    for then, now in pairs:
        for old in then:
            votes[old].update({new: min(then[old], count) for new, count in now.items()})
    names = {old: counts.most_common(1)[0][0] for old, counts in votes.items()}
    old_names = {str(new): str(old) for old, new in names.items()}
    fits_every_row = all(now[names[old]] >= count for then, now in pairs for old, count in then.items())
    return old_names if fits_every_row and len(old_names) == len(names) else None
