"""The objective of a whole model, which has a part for each target.

With several targets, the names of each part's outputs and metrics get the prefix `<target>/`. With one they get none.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, listed, quoted, suggestion
from prefect_tensorflow.objectives import objective_named
from prefect_tensorflow.objectives.base import AnswerLevel, Benchmarks, Columns, Objective, Outputs
from prefect_tensorflow.objectives.head import Head, HeadPart, Tensor, tf
from prefect_tensorflow.objectives.labels import find_label
from prefect_tensorflow.objectives.metrics import Directions, Metrics, Results
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.schema.statistics import Statistics, StatisticsByPart
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import BaselineColumn, Evaluate
from prefect_tensorflow.storage.locations import StorageOptions

T = TypeVar("T")

_PURPOSES = {
    "train.class_weights": "classification",
    "export.top_n": "classification",
    "evaluate.positive_label": "classification",
    "predictions.threshold": "two classes or multilabel",
    "predictions.interval": "regression",
    "train.loss": "regression",
}
"""The task-specific settings, each with the tasks that it is for."""


@dataclass(frozen=True)
class JointObjective:
    """The objectives of all of a model's targets. A row teaches and judges those targets that it has a value for.

    A member without a docstring is that of `Objective`, gathered over the parts under prefixed names.
    """

    parts: Sequence[Objective]

    @classmethod
    def for_data(cls, spec: Spec, schema: Schema, training: Statistics) -> Self:
        parts = []
        for task in schema.tasks:
            target = schema[task.target] if task.target else None
            if target and len(schema.tasks) > 1 and training[target.name].missing == training.rows:
                problem = f"no training row has a value in {quoted(target.name)}"
                raise InvalidDataError(f"target: {problem}. Take it off the list.")
            parts.append(objective_named(task.name).for_data(target, spec, schema, training))
        return cls(parts)

    def prefix_of(self, part: Objective) -> str:
        """What the names of a part's outputs and metrics start with."""
        return f"{part.target_name}/" if len(self.parts) > 1 else ""

    @cached_property
    def by_prefix(self) -> dict[str, Objective]:
        return {self.prefix_of(part): part for part in self.parts}

    @property
    def targets(self) -> list[Column]:
        """The columns that the model predicts."""
        return [part.target for part in self.parts if part.target]

    @property
    def classes(self) -> list[str]:
        """The classes of the model's only target. With several targets there are none to show."""
        return self.parts[0].classes if len(self.parts) == 1 else []

    @property
    def source(self) -> Column | None:
        """The input of a model that learns from a single column. Such a model has a single part."""
        return self.parts[0].source

    def check_targets(self, spec: Spec, statistics: StatisticsByPart) -> list[str]:
        return [warning for part in self.parts for warning in part.check_targets(spec, statistics)]

    def check_settings(self, spec: Spec, task: str) -> None:
        """Raises if the spec has settings that apply to none of the targets, or that name a label which none has."""
        applicable = {key for part in self.parts for key in part.own_settings}
        classes = [label for part in self.parts for label in part.classes]
        for key, purpose in _PURPOSES.items():
            if key not in applicable and operator.attrgetter(key)(spec) not in (None, {}, "", "auto"):
                what = f"{task} of {len(classes):,} labels" if self.classes else task
                raise InvalidSpecError(f"{key} is for {purpose}, and the task is {what}.")
        weights = spec.train.class_weights
        key_of_label = dict.fromkeys(weights, "train.class_weights") if isinstance(weights, dict) else {}
        if spec.evaluate.positive_label:
            key_of_label[spec.evaluate.positive_label] = "evaluate.positive_label"
        for label, key in key_of_label.items():
            if find_label(label, classes) is None:
                advice = suggestion(label, classes)
                raise InvalidSpecError(f"{key}: no training row has the label {quoted(label)}. {advice}")

    def check_monotone(self, spec: Spec) -> None:
        """Raises if a feature is monotone, which holds for every target, and a target has no settled order."""
        unordered = next((part for part in self.parts if part.logit_signs(spec.evaluate) is None), None)
        if unordered and spec.monotone_columns:
            what = f"has {len(unordered.classes):,} classes" if unordered.classes else "is neither"
            raise InvalidSpecError(
                f"features: monotone is for a target that is a number or has two classes, and "
                f"{quoted(unordered.target_name)} {what}. If its values are ordered numbers, set task: regression. "
                f"Otherwise take monotone off {listed(spec.monotone_columns)}."
            )
        unsettled = next((part for part in self.parts if not part.has_settled_order(spec.evaluate)), None)
        if unsettled and spec.monotone_columns:
            advice = "Set evaluate.positive_label to the label that you mean."
            if spec.evaluate.positive_label:
                advice = (
                    "Since evaluate.positive_label names a label of another target, map these two to yes and no with "
                    "labels in data.fields."
                )
            first, second = map(quoted, unsettled.classes)
            raise InvalidSpecError(
                f"features: monotone on {listed(spec.monotone_columns)} could be about the probability of {first} or "
                f"of {second}, the labels of {quoted(unsettled.target_name)}. {advice}"
            )

    def part_for_rule(self, rule: BaselineColumn) -> Objective:
        """The part whose target the user's rule answers. Raises if the spec leaves that open."""
        names = [target.name for target in self.targets]
        if rule.target not in names and (rule.target or len(names) > 1):
            raise InvalidSpecError(f"evaluate.baseline.target: name the one of {listed(names)} that the rule answers.")
        return self.parts[names.index(rule.target) if rule.target else 0]

    def check_rule(self, rule: BaselineColumn, schema: Schema, statistics: Statistics) -> None:
        """Raises if the rule's column, in rows with these statistics, cannot hold answers for its target."""
        part, column = self.part_for_rule(rule), schema[rule.column]
        if column.name in schema.targets:
            obstacle: str | None = "it is a target itself"
        elif statistics[column.name].missing == statistics.rows:
            obstacle = "it has no values"
        else:
            obstacle = part.obstacle_to_rule(column, statistics)
        if obstacle:
            raise InvalidSpecError(f"evaluate.baseline: {quoted(column.name)} cannot be the baseline, as {obstacle}.")

    def head(self, spec: Spec, training: Statistics) -> Head:
        heads = {prefix: part.head(spec, training) for prefix, part in self.by_prefix.items()}
        return JointHead(heads) if len(heads) > 1 else heads[""]

    def metrics(self, settings: Evaluate) -> Directions:
        return self._gathered(lambda part: part.metrics(settings))

    def positive_labels(self, settings: Evaluate) -> dict[str, str]:
        return self._gathered(lambda part: part.positive_labels(settings))

    @property
    def judged_signature(self) -> str:
        return self.parts[0].judged_signature

    @property
    def judged_outputs(self) -> tuple[str, ...]:
        return tuple(prefix + name for prefix, part in self.by_prefix.items() for name in part.judged_outputs)

    @property
    def judged_columns(self) -> list[str]:
        return [name for part in self.parts for name in part.judged_columns]

    def results(self, columns: Columns, outputs: Outputs, settings: Evaluate) -> "JointResults":
        parts = {
            prefix: TargetResults.of(part, columns, under(prefix, outputs), settings)
            for prefix, part in self.by_prefix.items()
        }
        return JointResults(parts)

    def trivial_outputs(self, training: Statistics, outputs: Outputs) -> Outputs:
        return self._gathered(lambda part: part.trivial_outputs(training, self.outputs_of(part, outputs)))

    def outputs_for_plugins(self, outputs: Outputs) -> Outputs:
        return self._gathered(lambda part: part.outputs_for_plugins(self.outputs_of(part, outputs)))

    def read_benchmarks(self, settings: Evaluate, options: StorageOptions) -> Benchmarks:
        return self._gathered(lambda part: part.read_benchmarks(settings, options))

    def benchmark_metrics(self, benchmarks: Benchmarks, read_asset: Callable[[str], bytes]) -> Metrics:
        return self._gathered(lambda part: part.benchmark_metrics(benchmarks, read_asset))

    @property
    def prediction_fields(self) -> list[pa.Field]:
        fields = self._gathered(lambda part: {field.name: field for field in part.prediction_fields})
        return [field.with_name(name) for name, field in fields.items()]

    def prediction_columns(self, outputs: Outputs) -> Outputs:
        return self._gathered(lambda part: part.prediction_columns(self.outputs_of(part, outputs)))

    def outputs_in(self, predictions: Columns) -> Outputs:
        return self._gathered(lambda part: part.outputs_in(under(self.prefix_of(part), predictions)))

    def answer_levels(self, training: Statistics, settings: Evaluate) -> dict[str, AnswerLevel]:
        """The `answer_level` of each target that has one, by its prefix."""
        levels = {prefix: part.answer_level(training, settings) for prefix, part in self.by_prefix.items()}
        return {prefix: level for prefix, level in levels.items() if level}

    def outputs_of(self, part: Objective, outputs: Outputs) -> Outputs:
        """Those of the model's outputs that belong to one part, under their plain names."""
        return under(self.prefix_of(part), outputs)

    def _gathered(self, of_part: Callable[[Objective], Mapping[str, T]]) -> dict[str, T]:
        return {
            prefix + name: value for prefix, part in self.by_prefix.items() for name, value in of_part(part).items()
        }


class JointHead(Head):
    """The logits of several heads side by side. Its loss is the sum of theirs."""

    def __init__(self, heads: dict[str, Head]) -> None:
        self.labels, self._parts = [], []
        for prefix, head in heads.items():
            self._parts.append(HeadPart(prefix, head, slice(len(self.labels), len(self.labels) + len(head.labels))))
            self.labels += [f"{prefix}{label}" for label in head.labels]

    @property
    def parts(self) -> list[HeadPart]:
        return self._parts

    def targets(self, raw: Mapping[str, Tensor]) -> Tensor:
        return tuple(part.head.targets(raw) for part in self.parts)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        pairs = zip(self.parts, targets, strict=True)
        return tf.add_n([part.head.losses(logits[:, part.logits], of_part) for part, of_part in pairs])

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = {}
        for part in self.parts:
            outputs |= prefixed(part.prefix, part.head.outputs(logits[:, part.logits]))
        return outputs


@dataclass(frozen=True)
class TargetResults:
    """One target's results, which are those of the rows that have it."""

    results: Results
    has_target: Mask
    loss_unit: float
    """What its losses are divided by, so that no target outweighs the others by its unit of measure."""

    @classmethod
    def of(cls, part: Objective, columns: Columns, outputs: Outputs, settings: Evaluate) -> Self:
        results, truth = part.results(columns, outputs, settings), columns[part.judged_columns[0]]
        has_target = has_value(truth) if part.target else np.ones(len(truth), bool)
        variance = truth.to_numpy()[has_target].var() if pa.types.is_floating(truth.type) and has_target.any() else 0
        return cls(results if has_target.all() else results.take(has_target), has_target, float(variance) or 1.0)

    def take(self, rows: np.ndarray) -> Self:
        places, has_target = (np.cumsum(self.has_target) - 1)[rows], self.has_target[rows]
        return replace(self, results=self.results.take(places[has_target]), has_target=has_target)


@dataclass
class JointResults(Results):
    """The results of each target, by the prefix of its metrics."""

    parts: dict[str, TargetResults]

    def metrics(self, weights: Floats) -> Metrics:
        metrics: Metrics = {}
        for prefix, part in self.parts.items():
            if weights[part.has_target].any():
                metrics |= prefixed(prefix, part.results.metrics(weights[part.has_target]))
        return metrics

    def losses(self) -> Floats:
        total = np.zeros(len(next(iter(self.parts.values())).has_target))
        for part in self._measured():
            total[part.has_target] += part.results.losses() / part.loss_unit
        return total

    def outliers(self) -> Indices:
        of_parts = (np.flatnonzero(part.has_target)[part.results.outliers()] for part in self._measured())
        return np.unique(np.concatenate([np.zeros(0, np.intp), *of_parts]))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)({prefix: part.take(rows) for prefix, part in self.parts.items()})

    def best_guess(self, weights: Floats) -> Self:
        parts = dict(self.parts)
        for prefix, part in self.parts.items():
            if weights[part.has_target].any():
                parts[prefix] = replace(part, results=part.results.best_guess(weights[part.has_target]))
        return type(self)(parts)

    def _measured(self) -> list[TargetResults]:
        return [part for part in self.parts.values() if part.has_target.any()]


def has_value(column: pa.Array) -> Mask:
    """For each row, whether a column of raw values has one. An empty list is a value: it says that no label applies."""
    if pa.types.is_floating(column.type):
        return ~np.isnan(column.to_numpy())
    if pa.types.is_nested(column.type):
        return np.ones(len(column), bool)
    return column.to_numpy(zero_copy_only=False) != ""


def example_gate(schema: Schema) -> str:
    """A gate in YAML that suits the schema's targets, which `prefect-tf init` suggests."""
    return "{metric: TARGET/rmse, max: 1}" if len(schema.tasks) > 1 else objective_named(schema.task).example_gate


def prefixed(prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}{name}": value for name, value in values.items()}


def under(prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    """The values whose names have the prefix, by their names without it."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
