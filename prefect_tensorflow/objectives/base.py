"""The interface of an objective, which owns all that follows from one kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.objectives.charts import Chart, LabelScores, TargetAnswers
from prefect_tensorflow.objectives.head import Head
from prefect_tensorflow.objectives.metrics import Directions, Metrics, Results, RuleResults
from prefect_tensorflow.objectives.postprocessing import Postprocessor
from prefect_tensorflow.schema.arrays import Floats, Indices, is_text
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.schema.statistics import Statistics, StatisticsByPart
from prefect_tensorflow.schema.tokens import Tokens
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.spec.reading import ColumnType
from prefect_tensorflow.storage.locations import StorageOptions

Columns = Mapping[str, pa.Array]
"""The stored values of some rows, by column name."""
Outputs = dict[str, np.ndarray]
"""What an exported model gives for some rows, by output name. Each array has the shape [rows, ...]."""
Benchmarks = dict[str, list[Any]]
"""Test cases from files of their own, such as word analogies, by the name of their metric."""
CallModel = Callable[[Mapping[str, Any], str], Outputs]
"""Calls the named signature of an exported model with raw columns."""


@dataclass
class SampleOutput:
    """An input and the model's output for it, as the report shows them. Bytes are an encoded image."""

    given: str | bytes
    output: str
    expected: str | None = None


@dataclass(frozen=True)
class AnswerLevel:
    """A number for each prediction, whose mean sums up a day's answers: the share flagged, or the mean prediction."""

    name: Literal["flagged", "mean"]
    meaning: str
    """What the mean is, in words."""
    of: Callable[[pa.Array], np.ndarray]
    """Takes the column `prediction`."""
    in_training: float | None
    """The same mean over the targets of the training rows."""

    @classmethod
    def of_numbers(cls, target: str, training: Statistics) -> Self:
        numbers = training[target].numbers
        return cls("mean", f"the mean prediction of {quoted(target)}", np.asarray, numbers.mean if numbers else None)


@dataclass(frozen=True)
class Objective(ABC):
    """A kind of target: how its column is read, how it is learned and measured, and what a prediction holds.

    The class attributes and class methods apply before any data is read. An instance belongs to one model, and its
    fields are stored on that model's card. It sees its outputs and metrics under their plain names, also in a model
    with several targets.

    Example:
        class Median(Objective):
            revision = 1
            target_type = "number"
            example_gate = "{metric: mae, max: 1}"
            prediction_fields = [pa.field("prediction", pa.float64())]

            def head(self, spec, training):
                return AbsoluteErrorHead(self.target_name)  # See `Head`.

            def metrics(self, settings):
                return {"mae": True}

            def results(self, columns, outputs, settings):
                return AbsoluteErrors(abs(columns[self.target_name].to_numpy() - outputs["prediction"]))

            def trivial_outputs(self, training, outputs):
                median = training[self.target_name].numbers.quantiles(0.5)
                return {"prediction": np.full_like(outputs["prediction"], median)}
    """

    target: Column | None
    """None for an objective that learns from its input alone."""
    source: Column | None = None
    """The one input, for an objective that has a `source_type`."""
    classes: list[str] = field(default_factory=list)
    vector_size: int = 0
    interval: float | None = None
    """The share of the true values that `lower` and `upper` are to hold, if the model gives them."""

    revision: ClassVar[int]
    """Raise it when the same rows give other losses, outputs or metrics, so that stored work is done again."""
    target_type: ClassVar[ColumnType | None] = None
    """The type that the target's column is read as."""
    explained_output: ClassVar[str] = "prediction"
    """The output in which the effects of reasons are measured."""
    source_type: ClassVar[ColumnType | None] = None
    """The type of the input, for an objective whose models learn from a single column."""
    source_advice: ClassVar[str] = ""
    """What to try when the data has no such column."""
    max_tokens: ClassVar[int] = 512
    """The default limit on the length of a sequence."""
    example_gate: ClassVar[str]
    """A gate in YAML, which `prefect-tf init` suggests."""
    guarded_metrics: ClassVar[tuple[str, ...]] = ()
    """Metrics that can collapse while the main one holds. The default gate watches them too."""
    judged_signature: ClassVar[str] = "serving_default"

    # Reading the data

    @classmethod
    def tokens(cls, chosen: Tokens | None, has_spaces: bool) -> Tokens:
        """How the text of a sequence is split, given the spec's choice and whether most values hold a space."""
        return chosen or ("words" if has_spaces else "characters")

    @classmethod
    def row_problems(cls, schema: Schema, column: Callable[[str], pa.Array], rows: Iterable[int]) -> dict[int, str]:
        """Of the given rows of a batch, those whose target cannot be learned, each with the reason."""
        return {}

    @classmethod
    def for_data(cls, target: Column | None, spec: Spec, schema: Schema, training: Statistics) -> Self:
        """The objective for one of the schema's targets, given the statistics of the training rows."""
        return cls(target, schema.source if cls.source_type else None)

    @property
    def target_name(self) -> str:
        assert self.target
        return self.target.name

    @property
    def source_name(self) -> str:
        assert self.source
        return self.source.name

    # Validating

    def check_targets(self, spec: Spec, statistics: StatisticsByPart) -> list[str]:
        """Returns warnings about the target's values. Raises if they cannot be learned at all."""
        return []

    @property
    def own_settings(self) -> tuple[str, ...]:
        """The task-specific settings that apply to this objective, such as `train.class_weights`."""
        return ()

    def unseen_labels(self, statistics: Statistics) -> list[str]:
        """The labels in these statistics that no training row had, and so the model cannot predict."""
        return []

    # Training

    def head(self, spec: Spec, training: Statistics) -> Head:
        """The head, for the families that compute logits. An objective whose family has its own loss needs none."""
        raise InvalidSpecError(f"model: {spec.model.type} cannot learn this task.")

    def postprocessor(self, spec: Spec, training: Statistics) -> Postprocessor | None:
        """What is to adjust the trained model's outputs, not yet fitted. None if they are served as they are."""
        return None

    def logit_signs(self, settings: Evaluate) -> list[int] | None:
        """For each logit, 1 if the prediction rises with it and -1 if it falls. None if predictions have no order."""
        return None

    def has_settled_order(self, settings: Evaluate) -> bool:
        """Whether the settings or the target's values say which way is up, so that `logit_signs` is no guess."""
        return True

    def rising_answer(self, settings: Evaluate) -> str:
        """What rises with an increasing monotone number, in words."""
        return f"the predicted {quoted(self.target_name)}"

    def rising_truths(self, truth: pa.Array, settings: Evaluate) -> dict[str, np.ndarray]:
        """The rows' numbers that should rise with an increasing monotone number, by what they are in words.

        `truth` has the target's stored values, of which none is missing.
        """
        return {}

    # Evaluating

    @abstractmethod
    def metrics(self, settings: Evaluate) -> Directions:
        """The names of the metrics, and whether lower is better. The first is the main one."""

    def positive_labels(self, settings: Evaluate) -> dict[str, str]:
        """For each metric that is about one label, such as recall, that label."""
        return {}

    @property
    def judged_outputs(self) -> tuple[str, ...]:
        """The outputs of `judged_signature` that the metrics need."""
        return ("prediction",)

    @property
    def judged_columns(self) -> list[str]:
        """The columns that `results` needs. The first is the truth that a custom metric is given."""
        return [self.target_name]

    @abstractmethod
    def results(self, columns: Columns, outputs: Outputs, settings: Evaluate) -> Results:
        """Pairs a model's `judged_outputs` with the `judged_columns` of the same rows."""

    @abstractmethod
    def trivial_outputs(self, training: Statistics, outputs: Outputs) -> Outputs:
        """The `judged_outputs` of a guess that ignores its input, for the rows on which the model gave `outputs`."""

    def obstacle_to_rule(self, rule: Column, statistics: Statistics) -> str | None:
        """Why a column cannot hold the answers of a rule for this target, or None if it can."""
        return "a rule can stand only for a target that is a class or a number"

    def rule_results(self, truth: pa.Array, answers: pa.Array, weights: Floats, settings: Evaluate) -> RuleResults:
        """Pairs a rule's answers with the targets of the same rows. No value of either is missing."""
        raise NotImplementedError

    def outputs_for_plugins(self, outputs: Outputs) -> Outputs:
        """The `judged_outputs` as a `CustomMetric` is given them."""
        return outputs

    @classmethod
    def read_benchmarks(cls, settings: Evaluate, options: StorageOptions) -> Benchmarks:
        """Reads the files of test cases that the settings name."""
        return {}

    def benchmark_metrics(self, benchmarks: Benchmarks, read_asset: Callable[[str], bytes]) -> Metrics:
        """The metrics that need no test rows. `read_asset` reads a file of the model's `assets.extra`."""
        return {}

    def obstacle_to_comparing(self, model_before: Mapping[str, Any], model_now: Mapping[str, Any]) -> str | None:
        """Why the metrics of two models with these settings cannot be compared, or None if they can."""
        return None

    def charts(self, answers: TargetAnswers) -> list[Chart]:
        """The charts that the report shows of a model's answers."""
        return []

    def scores_by_label(self, answers: TargetAnswers) -> list[LabelScores]:
        """The precision and the recall of each label, for a target whose metrics are averages over its labels."""
        return []

    def samples(
        self, model: CallModel, test_rows: Mapping[str, np.ndarray], training: Statistics
    ) -> list[SampleOutput]:
        """Outputs that the report shows one by one. `test_rows` are a few rows from all over the test split."""
        return []

    # Predicting

    @property
    def prediction_fields(self) -> list[pa.Field]:
        """The columns of a file of predictions, besides `key` and `error`."""
        return [pa.field("prediction", pa.string())]

    def prediction_columns(self, outputs: Outputs) -> Outputs:
        """The values of `prediction_fields`, from the outputs of the default signature."""
        return {"prediction": outputs["prediction"]}

    def outputs_in(self, predictions: Columns) -> Outputs:
        """The `judged_outputs` from which these `prediction_fields` were made. Texts are bytes, as a model's are."""
        columns = {name: predictions[name] for name in self.judged_outputs}
        return {name: np.asarray(c.cast(pa.binary()) if is_text(c.type) else c) for name, c in columns.items()}

    def answer_level(self, training: Statistics, settings: Evaluate) -> AnswerLevel | None:
        """What `monitor` shows of each day's answers. None if no number sums them up."""
        return None

    def explained_index(self, outputs: Outputs, settings: Evaluate) -> Indices:
        """For each row, which of its numbers in the `explained_output` its reasons are about."""
        return np.zeros(len(outputs[self.explained_output]), np.intp)
