"""The spec's top level, and the checks that span several of its sections."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import PrivateAttr, ValidationError, field_validator, model_validator

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.spec import loading, paths
from prefect_tensorflow.spec.data import SPLITS, Data
from prefect_tensorflow.spec.definitions import REPLACED, Definitions
from prefect_tensorflow.spec.evaluation import Checks, Evaluate, Export
from prefect_tensorflow.spec.features import Feature, Pretrained, SequenceFeature
from prefect_tensorflow.spec.forecast import Forecast
from prefect_tensorflow.spec.forecast_checks import check_forecast
from prefect_tensorflow.spec.models import AutoModel, DnnModel, Model
from prefect_tensorflow.spec.monitoring import Labels, Monitor
from prefect_tensorflow.spec.monotone_checks import check_monotone
from prefect_tensorflow.spec.predictions import Predictions
from prefect_tensorflow.spec.query import Database
from prefect_tensorflow.spec.reading import DataField
from prefect_tensorflow.spec.related import Related
from prefect_tensorflow.spec.related_checks import check_related
from prefect_tensorflow.spec.runtime import Beam, Steps, Storage
from prefect_tensorflow.spec.scoring import Score
from prefect_tensorflow.spec.section import Custom, Section
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.spec.tuning import TUNABLE_SECTIONS, Tune, check_space, set_tuned_keys

# One column is one tensor, so two features can share it only if one raw value serves both.
_SHARING_TYPES = ({"number", "category"}, {"category", "text"})
_TYPES_OUTSIDE_TABLES = {"image", "sequence"}
_PATH_FIELDS = {
    DataField: ["folder"],
    SequenceFeature: ["vocabulary"],
    Evaluate: ["similarity", "analogies"],
    Score: ["output"],
}
_PATTERN_FIELDS: dict[type, str] = {Related: "files", Score: "input", Labels: "input"}


@dataclass(frozen=True)
class _Origin:
    """A spec's `data` as `Spec.load` gave it, and the keys that overrides set. Comparisons of specs ignore it."""

    data: Data | None = field(default=None, compare=False)
    overridden: frozenset[str] = field(default=frozenset(), compare=False)


class Spec(Section):
    """What to learn from, what to learn, and where to keep the result."""

    name: str
    """The model's name, and its folder under `root`."""
    data: Data
    target: str | list[str] | None = None
    """The column to predict, or a list of columns for one model to predict together. Only `word2vec` has none."""
    task: Literal["classification", "regression", "multilabel"] | None = None
    """Inferred from each target when absent. With `multilabel`, a row has any number of labels."""
    forecast: Forecast | None = None
    """Continue the target over `data.time`, as one series for each `data.entity`."""
    key: str | None = None
    """A column that is passed through to predictions, and is never a feature."""
    ignore: list[str] = []
    """Columns that are not features."""
    features: list[Feature] = []
    """Features of your own choice. Columns not listed are inferred."""
    model: Model = AutoModel()
    """The model family and its settings. For images or sequences, `auto` without settings is `dnn`. So is a model
    that has no `type` and a key of `dnn`, such as `hidden_units`."""
    train: Train = Train()
    tune: Tune = Tune()
    predictions: Predictions = Predictions()
    checks: Checks = Checks()
    evaluate: Evaluate = Evaluate()
    export: Export = Export()
    score: Score | None = None
    """The rows that are scored on a schedule, and where their scores go."""
    monitor: Monitor = Monitor()
    root: paths.Url = "runs"
    """The folder or fsspec URL under which everything is kept."""
    storage: Storage = Storage()
    beam: Beam = Beam()
    steps: Steps = Steps()
    version: int = 1
    """The version of the spec's format."""

    _origin: _Origin = PrivateAttr(_Origin())

    @classmethod
    def load(cls, path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Self:
        """Reads a YAML file, applies overrides such as `train.epochs=3`, and resolves paths from the file's folder."""
        settings = loading.read_yaml(Path(path))
        overridden = _apply_overrides(settings, overrides)
        spec = cls.parse(settings, origin=os.fspath(path)).resolved(Path(path).absolute().parent)
        spec._origin = _Origin(spec.data, overridden)
        return spec

    @classmethod
    def parse(cls, settings: Mapping[str, Any], origin: str = "spec") -> Self:
        """Returns the spec for the settings. Mistakes raise `InvalidSpecError`, whose lines start with `origin`."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise InvalidSpecError(loading.explain(error, settings, origin)) from None

    def resolved(self, folder: Path | None = None) -> Self:
        """Returns the spec with absolute paths. Relative ones start at `folder`, or else the working directory."""
        folder = folder or Path.cwd()
        files: dict[str, list[str]] = {
            name: paths.resolve_patterns(patterns, folder) for name in SPLITS if (patterns := getattr(self.data, name))
        }
        files["exclude"] = [paths.resolve_exclusion(pattern, folder) for pattern in self.data.exclude]
        spec = self.model_copy(
            update={"root": paths.resolve(self.root, folder), "data": self.data.model_copy(update=files)}
        )
        return _resolve_sections(spec, folder)

    def with_overrides(self, overrides: Sequence[str]) -> Self:
        """Returns the resolved spec with overrides such as `train.epochs=3`. Paths start at the working directory."""
        if not overrides:
            return self.resolved()
        # Without the defaults, so that an override of `type` is not refused for the keys of the present type.
        settings = loading.settings_of(self)
        overridden = _apply_overrides(settings, overrides)
        spec = self.parse(settings, origin="overrides").resolved()
        spec._origin = _Origin(spec.data, overridden | self.data_overrides)
        return spec

    def for_features(self, types: Iterable[str]) -> Self:
        """Returns the spec with `dnn` in place of the default model, if a feature is an image or a sequence."""
        if self.model == AutoModel() and not _TYPES_OUTSIDE_TABLES.isdisjoint(types):
            return self.model_copy(update={"model": DnnModel()})
        return self

    def with_settings(self, values: Mapping[str, Any]) -> Self:
        """Returns the spec of one trial, with these values for keys of `tune.space`, and no `tune`."""
        settings = self.model_dump(mode="json", exclude={"tune"})
        set_tuned_keys(settings, values)
        trial = self.parse(settings, origin="")
        return self.model_copy(update={name: getattr(trial, name) for name in (*TUNABLE_SECTIONS, "tune")})

    @property
    def data_overrides(self) -> set[str]:
        """The keys under `data` that overrides have set, or that were changed after the spec's file was loaded."""
        if (loaded := self._origin.data) is None:
            return set()
        return {name for name, value in self.data if name in self._origin.overridden or value != getattr(loaded, name)}

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target or []

    @property
    def calibrates(self) -> bool:
        """Whether probabilities are calibrated, by the setting or by its default."""
        if self.predictions.calibration is None:
            return bool(self.predictions.threshold or self.train.class_weights)
        return self.predictions.calibration == "auto"

    @property
    def asks_for_postprocessing(self) -> bool:
        """Whether a setting has the model's outputs adjusted on held-out rows."""
        return bool(self.calibrates or self.predictions.threshold or self.predictions.interval)

    @property
    def declared_task(self) -> str | None:
        """The task that the spec or its model family names. None if it is inferred from the target."""
        return "forecast" if self.forecast else self.model.traits.task or self.task

    @property
    def may_use_gpu(self) -> bool:
        """Whether the training gets to see the machine's GPUs. TensorFlow reserves memory on any that it sees."""
        return self.train.device != "cpu" and self.model.traits.trains_networks

    @property
    def fine_tunes_text(self) -> bool:
        return any(f.type == "text" and f.encoder and f.encoder.trainable for f in self.features)

    @property
    def monotone_columns(self) -> list[str]:
        return [feature.column for feature in self.features if feature.type == "number" and feature.monotone]

    @property
    def features_without_paths(self) -> list[Feature]:
        """The features without their vocabulary files' paths. After `preprocess` the schema holds those tokens."""
        return [f.model_copy(update={"vocabulary": None}) if f.type == "sequence" else f for f in self.features]

    @property
    def definitions(self) -> Definitions:
        """The parsed expressions of `data.where` and `data.derive`."""
        return Definitions.of(self.data)

    @property
    def outcome_columns(self) -> set[str]:
        """The columns of `data.outcomes`, and those that are derived from them. No row knows them at its time."""
        outcomes = {outcome.column for outcome in self.data.outcomes}
        stored = outcomes | {name + REPLACED for name in outcomes}
        derived = self.definitions.derived.items() if outcomes else ()
        return outcomes | {name for name, definition in derived if not stored.isdisjoint(definition.sources)}

    @property
    def derived_features(self) -> list[str]:
        """The derived columns that the exported model computes, unless their values leave them out of the features."""
        if self.model.traits.learns_from_one_column or self.forecast:
            return []
        definitions = self.definitions
        others = {*self.targets, *definitions.giveaways(self.targets), self.train.weight_column, *self.ignore}
        others.update([*self.data.entity_columns, self.data.group_column, *self.outcome_columns])
        listed = {feature.column for feature in self.features}
        return [name for name in definitions.derived if name in listed or name not in others]

    def sequence(self, column: str) -> SequenceFeature:
        """Returns the settings of a sequence column, which `features` need not list."""
        listed = (f for f in self.features if f.column == column and isinstance(f, SequenceFeature))
        return next(listed, None) or SequenceFeature(column=column)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not (0 < len(name) <= 100 and name[0].isalnum() and all(c.isalnum() or c in "._-" for c in name)):
            raise ValueError("names a folder, so use letters, digits and . _ - only, with a letter or digit first.")
        return name

    @field_validator("target")
    @classmethod
    def _check_targets(cls, target: str | list[str] | None) -> str | list[str] | None:
        if not isinstance(target, list):
            return target
        if twice := next((name for name in target if target.count(name) > 1), None):
            raise ValueError(f"lists {quoted(twice)} twice.")
        return target if len(target) > 1 else next(iter(target), None)

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version != 1:
            raise ValueError(f"this release reads version 1, not {version}. Upgrade prefect-tensorflow.")
        return version

    @model_validator(mode="after")
    def _check_forecast(self) -> Self:
        try:
            if self.forecast:
                check_forecast(self)
        except InvalidSpecError as error:
            raise ValueError(str(error)) from None
        return self

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        """Refuses a spec that has no source of training rows, or several."""
        source = "cutoffs" if self.data.cutoffs else "query" if self.data.query else None
        if not self.data.train and not source:
            raise ValueError("data.train: is required. Name the files to learn from, or give data.query.")
        if self.data.cutoffs and self.data.query:
            raise ValueError("data.query: data.cutoffs makes the rows. Give the query to a table in data.related.")
        for key in ("train", "window", "parallel") if source else ():
            if getattr(self.data, key):
                problem = f"is for training files, and data.{source} takes their place"
                raise ValueError(f"data.{key}: {problem}. Leave one out.")
        return self

    @model_validator(mode="after")
    def _check_score(self) -> Self:
        if self.score:
            self.score.check_against(self.data, self.forecast)
        return self

    @model_validator(mode="after")
    def _check_entity_and_time(self) -> Self:
        """Refuses a split or a horizon that lacks the role which it needs, and roles that contradict each other."""
        data, split = self.data, self.data.split
        if split.by == "group" and not data.entity_columns:
            raise ValueError("data.split: a split by group needs a column. Name it under data.entity.")
        if split.by == "time" and not data.time_column:
            raise ValueError("data.split: a split by time needs a column. Name it under data.time.")
        if split.by == "time" and split.column not in (None, data.time_column):
            raise ValueError(f"data.split.column: the rows' time is {quoted(data.time_column)}. Leave column out.")
        for key in ("label_horizon", "as_of"):
            if getattr(data, key) is not None and not data.time_column:
                raise ValueError(f"data.{key}: needs data.time, the column that says when a row's prediction is made.")
        entity = data.entity_columns if data.entity else []
        if twice := next((name for name in entity if entity.count(name) > 1), None):
            raise ValueError(f"data.entity: lists {quoted(twice)} twice.")
        if data.time_column in entity:
            raise ValueError(f"column {quoted(data.time_column)} cannot be both the entity and the time.")
        for role, columns in (("entity", entity), ("time", [data.time])):
            if target := next((name for name in columns if name in self.targets), None):
                raise ValueError(f"column {quoted(target)} cannot be both the target and the {role}.")
        return self

    @model_validator(mode="after")
    def _check_related(self) -> Self:
        if self.data.related and self.model.traits.learns_from_one_column:
            raise ValueError(f"data.related: {self.model.type} learns from one column alone. Leave the tables out.")
        try:
            check_related(self.data)
        except InvalidSpecError as error:
            raise ValueError(str(error)) from None
        return self

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        """Refuses settings that do not fit the model family."""
        family, traits = self.model.type, self.model.traits
        if not traits.needs_target and self.target is not None:
            raise ValueError(f"target: {family} learns from the text alone. Leave the target out.")
        if traits.needs_target and self.target is None:
            raise ValueError("target: is required. Name the column to predict.")
        if traits.task and len(self.targets) > 1:
            raise ValueError(f"target: {family} learns one target. Write a spec for each.")
        if traits.task and self.task:
            raise ValueError(f"task: {family} has a task of its own. Leave the task out.")
        if traits.task != "embedding" and (self.evaluate.similarity or self.evaluate.analogies):
            raise ValueError("evaluate: similarity and analogies are for word2vec.")
        if traits.vocabulary_size and any(f.type == "sequence" and f.limits_vocabulary for f in self.features):
            raise ValueError(f"features: {family} takes its limits from model.vocab_size and model.min_count.")
        if self.fine_tunes_text and not traits.trains_networks:
            raise ValueError(f"features: {family} cannot fine-tune an encoder. Leave out trainable, or use type: auto.")
        if self.export.beam_width and not traits.has_beam_search:
            raise ValueError("export.beam_width: is for seq2seq.")
        if self.data.parallel and self.data.parallel[1] != self.target:
            raise ValueError("data.parallel: give the source's name first, and then the target's.")
        return self

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        """Refuses a column with two roles, such as target and feature, or with types that one value cannot serve."""
        types = defaultdict(set)
        for feature in self.features:
            types[feature.column].add(feature.type)
        if self.model.traits.learns_from_one_column and isinstance(self.target, str):
            # Such a target may be listed under features for its settings, and is still no feature.
            target_types = types.pop(self.target, {"sequence"})
            if target_types != {"sequence"}:
                raise ValueError(f"features: the target of {self.model.type} must be of type sequence.")
        roles: list[tuple[str, str | None]] = [("the target", target) for target in self.targets]
        roles += [("the key", self.key), ("the weight", self.train.weight_column)]
        roles += [("a feature", column) for column in types]
        taken: dict[str, str] = {}
        for role, column in roles:
            if column is not None and taken.setdefault(column, role) != role:
                raise ValueError(f"column {quoted(column)} cannot be both {taken[column]} and {role}.")
        for column in self.ignore:
            if taken.get(column) in ("the target", "a feature"):
                raise ValueError(f"column {quoted(column)} is {taken[column]}. Take it out of ignore.")
        for column, used in types.items():
            if len(used) > 1 and used not in _SHARING_TYPES:
                raise ValueError(f"column {quoted(column)} cannot be read as {' and '.join(sorted(used))} at once.")
        return self

    @model_validator(mode="after")
    def _check_expressions(self) -> Self:
        try:
            self.definitions.check_features(self.derived_features, self.targets)
        except InvalidSpecError as error:
            raise ValueError(str(error)) from None
        if outcome := next((f.column for f in self.features if f.column in self.outcome_columns), None):
            raise ValueError(f"features: {quoted(outcome)} comes from data.outcomes, which lie after a row's time.")
        if self.key in self.definitions.derived:
            raise ValueError(f"key: {quoted(self.key)} is derived, and a key is passed through as callers send it.")
        return self

    @model_validator(mode="after")
    def _check_monotone(self) -> Self:
        for column in self.monotone_columns:
            if not self.model.traits.can_be_monotone:
                problem = f"{self.model.type} cannot keep {quoted(column)} monotone"
                raise ValueError(f"features: {problem}. Leave monotone out, or use type: auto.")
            check_monotone(column, self.features, self.derived_features, self.data)
        return self

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        if self.tune.space:
            check_space(self.tune.space, self.model_dump(mode="json"), self.with_settings)
        return self


def _apply_overrides(settings: dict[str, Any], overrides: Iterable[str]) -> frozenset[str]:
    """Changes the settings, and returns the keys under `data` that were set."""
    overridden: set[str] = set()
    for override in overrides:
        loading.apply_override(settings, override)
        section, *keys = override.partition("=")[0].split(".")
        if section == "data" and isinstance(settings["data"], dict):
            overridden.update(keys[:1] or settings["data"])
    return frozenset(overridden)


def _resolve_sections(value: Any, folder: Path) -> Any:
    """Returns a section or a list with absolute paths for its plug-ins, files and folders, at any depth."""
    if isinstance(value, Custom | Database | Pretrained):
        return value.resolved(folder)
    if (key := _PATTERN_FIELDS.get(type(value))) and (patterns := getattr(value, key)):
        value = value.model_copy(update={key: paths.resolve_patterns(patterns, folder)})
    if isinstance(value, Section):
        files = {name: path for name in _PATH_FIELDS.get(type(value), ()) if (path := getattr(value, name))}
        resolved = {name: paths.resolve(path, folder) for name, path in files.items()}
        return value.model_copy(update={name: _resolve_sections(setting, folder) for name, setting in value} | resolved)
    return [_resolve_sections(item, folder) for item in value] if isinstance(value, list) else value
