"""All that a model family is given to fit a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import tensorflow as tf

from prefect_tensorflow.features.encoders.base import TrainingData
from prefect_tensorflow.features.plan import FeaturePlan, plan_features
from prefect_tensorflow.features.privacy import holds_ids, with_pooled_numbers
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.registry.card import HistoryPoint
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.choices import Choices, Judged
from prefect_tensorflow.training.encodings import StoredEncodings

Settings = TypeVar("Settings")
Watch = Callable[[list[HistoryPoint]], None]


@dataclass(frozen=True)
class Problem:
    """What a family fits a model to: the spec, the records, the features and the objective."""

    spec: Spec
    shards: Shards
    """The records of every split. Only those for training and validation may decide anything about the model."""
    plan: FeaturePlan
    objective: JointObjective
    data: TrainingData
    """What encoders are fitted on."""
    fingerprint: str
    """The fingerprint of the weights' inputs, under which checkpoints are stored."""
    watch: Watch = lambda history: None
    """To be called with the losses so far after each validation, before a checkpoint. It raises to prune a trial."""
    choices: Choices = field(default_factory=Choices)
    """What is chosen on held-out rows. A refit has none, and finds the judged model's choices here."""
    judged_shards: Shards | None = None
    """In a refit: the same records, in the splits that the judged model had."""

    @classmethod
    def of(
        cls,
        spec: Spec,
        dataset: Dataset,
        workspace: Workspace,
        fingerprint: str,
        judged: Judged | None = None,
        is_chief: bool = True,
        plan: FeaturePlan | None = None,
    ) -> Self:
        """Returns the problem of a spec and its dataset, which is a refit if the `judged` model is given.

        Without a `plan`, the training rows decide the features. It runs no TensorFlow operation, so devices can still
        be set.
        """
        schema, shards = dataset.schema, Shards(dataset, workspace)
        statistics = dataset.load_statistics(workspace)["train"]

        def scan(column: Column) -> tf.data.Dataset:
            return shards.rows(dataset.shards["train"], [column]).map(lambda raw: raw[column.name])

        # A column that only the latest rows would make a feature has been neither checked nor judged.
        plan = judged.candidate.card.plan if judged else plan
        plan = plan or (dataset.series_summary.features if dataset.series_summary else None)
        plan = plan or plan_features(spec, schema, statistics, dataset.rows.read)
        objective = JointObjective.for_data(spec, schema, statistics)
        encodings = StoredEncodings(shards, may_write=is_chief)
        categories = {feature.column for feature in plan.features if feature.type == "category"}
        # The values of a numeric id are hidden, unless it is a category, which needs them and keeps only their hashes.
        numbers = {column.name for column in schema.columns if column.type == "number"}
        ids = {name for name in numbers - categories if holds_ids(schema[name], spec)}
        data = TrainingData(with_pooled_numbers(statistics, ids), scan, workspace, encodings)
        problem = cls(spec, shards, plan, objective, data, fingerprint)
        if judged is None:
            return problem
        return replace(problem, choices=judged.choices(workspace), judged_shards=Shards(judged.dataset, workspace))

    def model_settings(self, kind: type[Settings]) -> Settings:
        """Returns the spec's `model`, as the class of settings that the family knows it to have."""
        assert isinstance(self.spec.model, kind)
        return self.spec.model

    @property
    def dataset(self) -> Dataset:
        return self.shards.dataset

    @property
    def schema(self) -> Schema:
        return self.dataset.schema

    @property
    def learned_columns(self) -> list[Column]:
        """The columns of the features, the targets and the rows' weights."""
        names = {*self.plan.columns, *self.schema.targets, self.schema.weight}
        return [column for column in self.schema.columns if column.name in names]

    @property
    def monotone_signs(self) -> dict[str, list[int]]:
        """For each monotone column, 1 for each logit that may only rise with it, and -1 for each that may only fall.

        The logits are those of all targets, as in the head. Two classes have opposite signs, so a margin that they
        share, which is the second's logit less the first's, has the second's sign.
        """
        signs = [sign for part in self.objective.parts for sign in part.logit_signs(self.spec.evaluate) or ()]
        return {column: [direction * sign for sign in signs] for column, direction in self.plan.monotone.items()}

    @property
    def workspace(self) -> Workspace:
        return self.shards.workspace
