"""A model's card, the candidate that carries it until it is published, and whether the model suits new data."""

import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.objectives import objective_named
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.splits import SplitRule
from prefect_tensorflow.registry.subject import Subject
from prefect_tensorflow.results import Tuning
from prefect_tensorflow.schema.columns import Column, Derivation, Schema, folded_name, name_of_tasks
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.spec.reading import DecimalMark, Reading
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.records import Document, Record

GRAPH = "saved_model.pb"
ASSETS = "assets.extra"
"""The folder of a SavedModel that TensorFlow leaves to its users."""
CARD = f"{ASSETS}/card.json"
STATISTICS = f"{ASSETS}/statistics.json"
REPORT = f"{ASSETS}/report.html"


class TrainingFile(Record):
    """A file of the dataset that a model was made from, and the split that it was given for."""

    name: str
    digest: str
    role: SplitName
    incomplete: int = 0
    """How many of its rows were left out since their labels were not complete yet."""


class TaskCard(Record):
    """One of a model's tasks: the name of its objective, and the fields from which that is rebuilt."""

    name: str
    target: Column | None
    classes: list[str] = []
    interval: float | None = None
    """The share of the true values that the outputs `lower` and `upper` are to hold."""
    vector_size: int = 0


class ModelCard(Document):
    """How to call a model, and what it learned from."""

    tasks: list[TaskCard]
    """One for each target."""
    key: str | None
    columns: list[Column]
    """What the model takes, the key included."""
    input_names: dict[str, str]
    """The signature's name for each column."""
    plan: FeaturePlan
    decimal_marks: dict[str, DecimalMark]
    files: list[TrainingFile]
    split: SplitRule
    last_period: int | None
    """In a split by time, the latest period of the training files that was trained or validated on."""
    disputed_dates: list[str] = []
    """The columns that have the day first in some of the files, and the month first in others."""
    thresholds: dict[str, float] = {}
    """For each label that has one, the probability from which it is predicted."""
    derived: list[Column] = []
    """What the model computes from its `columns`, in order."""
    reading: Reading | None = None
    """The settings with which its files were read, but for a plug-in. If None, only its version has them."""
    legacy_encoding: str | None = None
    """The encoding that was detected in its files, unless that was Unicode."""
    namesakes: list[str] = []
    """Other columns of its files, which differ from one of its own only in letter case and must not pass for it."""
    related: list[TablePlan] = []
    """The related tables from which some of its `columns` are computed, with only those features."""
    subject: Subject = Subject()
    forecast: SeriesPlan | None = None
    """For a forecaster: how its series are made of rows, and what it gives."""

    @property
    def derivation(self) -> Derivation:
        """How its derived columns are computed from those that callers send."""
        return Derivation(self.columns, self.derived)

    @property
    def features(self) -> list[Column]:
        """The columns that callers send and the predictions depend on."""
        sources = self.derivation.sources
        return [column for column in self.columns if column.name != self.key or self.key in sources]

    @property
    def image_columns(self) -> list[str]:
        return [column.name for column in self.columns if column.type == "image"]

    @property
    def learned_columns(self) -> list[Column]:
        """The stored columns that the model learned from, derived or not, without those that are only sources."""
        only_sources = self.derivation.sources.difference(self.plan.columns)
        return [column for column in (*self.features, *self.derived) if column.stored_name not in only_sources]

    @property
    def task(self) -> str:
        """What users are told that the model does."""
        return name_of_tasks([task.name for task in self.tasks])

    @property
    def objective(self) -> JointObjective:
        """The model's objective, rebuilt from the card's fields."""
        parts = []
        for task in self.tasks:
            kind = objective_named(task.name)
            source = self.columns[0] if kind.source_type else None
            parts.append(kind(task.target, source, task.classes, task.vector_size, task.interval))
        return JointObjective(parts)


class HistoryPoint(Record):
    """The losses at one step of a training."""

    step: int
    loss: float
    validation_loss: float | None


class MemberSummary(Record):
    """One kind of model in a blend."""

    name: str
    count: int
    """How many of the kind are averaged."""
    loss: float | None
    """On rows that it did not learn from, if there are any."""
    weight: float

    @property
    def in_words(self) -> str:
        """Its name without the target's, with its weight and its loss if it has them."""
        facts = []
        if self.weight:
            facts.append(f"weight {self.weight:.2f}" if self.weight >= 0.01 else "weight under 0.01")
        if self.loss is not None:
            facts.append(f"held-out loss {self.loss:.4g}")
        name = self.name.rpartition("/")[2]
        return f"{name} ({', '.join(facts)})" if facts else name


class TrainingSummary(Record):
    """How the training went."""

    steps: int
    steps_per_epoch: int
    batch_size: int
    learning_rate: float
    exported_step: int
    validation_loss: float | None = None
    """At the exported step."""
    stopped_early: bool
    history: list[HistoryPoint]
    devices: str
    warm_start_version: int | None = None
    members: list[MemberSummary] = []
    """The members of a blend. The other fields then describe its networks."""
    blended_loss: float | None = None

    @property
    def held_out_loss(self) -> float | None:
        """The loss of the whole model on rows that it did not learn from, by which trials are compared."""
        return self.validation_loss if self.blended_loss is None else self.blended_loss

    @property
    def member_losses(self) -> dict[str, float]:
        """Each member's held-out loss, summed over the targets, by the name that its settings have under `model`."""
        losses: dict[str, float] = {}
        for member in self.members:
            if member.loss is not None:
                name = member.name.rpartition("/")[2].replace(" ", "_")
                losses[name] = losses.get(name, 0) + member.loss
        return losses

    @property
    def blend_in_words(self) -> list[str]:
        """A note for each target on the members that are served and those left out. A model of one kind has none."""
        by_target: dict[str, list[MemberSummary]] = {}
        for member in self.members:
            by_target.setdefault(member.name.rpartition("/")[0], []).append(member)
        notes = []
        for target, members in by_target.items():
            folds = f", from {members[0].count} folds" if members[0].count > 1 else ""
            note = f"The model is made of {' and '.join(each.in_words for each in members if each.weight)}{folds}."
            if left_out := [each.in_words for each in members if not each.weight]:
                note += f" The blend left out {' and '.join(left_out)}."
            notes.append(f"{target}: {note}" if target else note)
        return notes


class Candidate(Record):
    """The result of the step `train`: the files of a SavedModel, and what is known about it."""

    entry: str
    identity: str
    """A fingerprint that is equal for models with the same data, settings and weights."""
    files: dict[str, StoredFile]
    card: ModelCard
    training: TrainingSummary | None
    """How the training went. None for a family that does not train in steps."""
    probe: StoredFile
    """Some records, and the outputs that the fitted model gave for them before it was saved."""
    logs: str | None
    """The folder of TensorBoard's logs."""
    chosen_settings: dict[str, Any] = {}
    """The values that were chosen for settings which the spec left open, nested as in a spec."""
    packages: dict[str, str] = {}
    """The versions of this package and its main dependencies, in the process that fitted the model."""
    tuning: Tuning | None = None
    """The search whose best trial this is."""
    notes: list[str] = []
    """What was chosen in fitting it, such as a threshold."""
    choices: StoredFile | None = None
    """What was chosen on held-out rows, if the model is to be refitted."""


def is_report_file(name: str) -> bool:
    """Whether a file in a model's folder belongs to its report, which is no part of the model."""
    return name.startswith(f"{ASSETS}/report.")


def namesakes_of(own: Collection[str], others: Iterable[str]) -> list[str]:
    """Those of the other names that differ from one of a model's own only in letter case or spaces."""
    folded = set(map(folded_name, own))
    return sorted({name for name in others if name not in own and folded_name(name) in folded})


def has_same_targets(current: ModelCard, schema: Schema) -> bool:
    """Whether the model predicts the schema's targets, and those that are derived have the same expressions."""
    targets = current.objective.targets
    has_same_names = {target.name for target in targets} == set(schema.targets)
    return has_same_names and all(target.is_defined_like(schema[target.name]) for target in targets)


def is_blind_to_test_rows(current: ModelCard, dataset: Dataset) -> bool:
    """Whether the files and the split rules alone show that the current model learned from none of the test rows."""
    before, now = current.split, dataset.split
    if test_files := {file.digest for file in dataset.files if file.role == "test"}:
        return not any(file.digest in test_files for file in current.files if file.role != "test")
    if now.by == "time":
        if (before.by, before.columns) != ("time", now.columns) or current.last_period is None:
            return False
        learned_until = (current.last_period + 1) * before.period
        return all(int(shard.part) * now.period >= learned_until for shard in dataset.shards["test"])
    # Under the same hash, a smaller share of test rows is a part of the larger one.
    return before.replace(validation=0, test=0) == now.replace(validation=0, test=0) and now.test <= before.test


def obstacle_to_reading(model: ModelCard, schema: Schema, learned: Statistics | None = None) -> str | None:
    """Returns why a model cannot take its inputs from records with this schema, or None if it can.

    With the statistics of what it `learned`, a model is also caught that would not know its own values in them.
    """
    in_files = {column.name: column for column in schema.file_columns}
    for column in model.features:
        if column.name not in in_files:
            return f"it needs the column {quoted(column.name)}, which the records lack"
        now = in_files[column.name]
        if (column.type, column.repeated, column.length) != (now.type, now.repeated, now.length):
            return f"it reads the column {quoted(column.name)} as another type"
        counts = learned[column.name].counts if learned and now.is_composed and not column.is_composed else None
        if counts and not all(unicodedata.is_normalized("NFC", value) for value in counts.top):
            return f"it knows values of {quoted(column.name)} only with decomposed letters"
    return None
