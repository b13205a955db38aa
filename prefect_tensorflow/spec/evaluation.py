"""What data and models must pass before a model is published."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from prefect_tensorflow.errors import quoted, suggestion
from prefect_tensorflow.spec.paths import Url
from prefect_tensorflow.spec.section import Custom, Section

Action = Literal["stop", "warn", "ignore"]
TOP_PERCENTS = (1, 5, 10)
TOP_METRICS = tuple(f"{name}_top_{percent}" for name in ("precision", "lift") for percent in TOP_PERCENTS)
"""For two classes: the metrics of the rows to which a model gives the highest scores."""
METRICS = (
    *("accuracy", "auc", "log_loss", "average_precision", "precision", "recall", "f1", "rmse", "mae", "r2"),
    *("f1_micro", "mape", "coverage", "interval_width", "mase", "wql", "bias"),
    *("exact_match", "token_error_rate", "bleu", "cer", "wer", "loss", "similarity", "analogies"),
    *TOP_METRICS,
)


class Checks(Section):
    """What happens when a data check finds a problem. New rows are those that the current model's data lacked."""

    missing_column: Action = "stop"
    """A file lacks a column of the kept schema."""
    retyped_column: Action = "stop"
    """A file's values do not fit a column's kept type. Unless this stops the run, those rows are rejected."""
    unseen_label: Action = "warn"
    """New rows have labels that the current model does not know."""
    renamed_label: Action = "stop"
    """New rows have such labels in place of known ones. `labels` in `data.fields` maps them to the old."""
    missing_values: Action = "stop"
    """A column's share of missing values rose by more than `max_missing_rise`."""
    max_missing_rise: float = Field(0.25, ge=0, le=1)
    """The rise that `missing_values` allows."""
    drift: Action = "stop"
    """A column's distribution moved further than `max_drift` from the current model's training data."""
    max_drift: float = Field(0.5, ge=0, le=1)
    """The distance that `drift` allows: Kolmogorov-Smirnov for numbers, total variation for categories."""
    warn_drift: float = Field(0.2, ge=0, le=1)
    """A smaller distance, which only warns."""
    may_drift: list[str] = []
    """Columns whose drift only warns."""
    suspect_labels: Action = "stop"
    """The current model beat a trivial baseline on its own test rows, and does not on the new rows."""
    stale_table: Action = "stop"
    """A related table has stopped getting events, or gets far fewer than it did. A scheduled scoring meets it too, also
    if a forecast's history is so old that the forecast lies in the past."""
    lost_matches: Action = "stop"
    """The share of rows that find a match in a related table fell by more than `max_missing_rise`."""
    damaged_model: Action = "stop"
    """New rows cannot be checked, because the current model is damaged and no intact copy of it is stored."""
    leakage: Action = "stop"
    """One feature alone gives the target away, or knows the entity's later events. It only warns if the feature is
    listed under `features`, if the current model uses it, or if the model has no other."""


class Gate(Section):
    """A limit on a test metric."""

    metric: str
    """For classes: accuracy, auc, log_loss, f1, and for two also average_precision, precision, recall, and
    precision_top_N and lift_top_N, where N is 1, 5 or 10 percent of the rows. For numbers: rmse, mae, r2, mape, and
    with an interval coverage, interval_width. For multilabel: f1, f1_micro, auc, log_loss. For seq2seq:
    token_error_rate, exact_match, bleu. For ctc: cer, wer, exact_match. For word2vec: loss, similarity, analogies.
    For forecasts: mase, wql, mae, rmse, bias, coverage. With several targets, write TARGET/METRIC. Or the name of a
    custom metric."""
    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""
    max_regression: float | None = Field(None, ge=0)
    """How much worse than the current model the candidate may be, in the metric's units. If the two cannot be
    compared, the gate fails. A forecast's bias is worse the further it is from 0, and its coverage the further it is
    from the share that its quantiles should hold."""
    slice: str | None = None
    """Apply the gate to each value of this column, in place of all rows together."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None and self.max_regression is None:
            raise ValueError("a gate needs min, max or max_regression.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so no model could pass.")
        return self


class BaselineColumn(Section):
    """A rule of your own that the model must beat."""

    column: str
    """The column with the rule's answer: a number, a label, or for two classes a score by which it ranks the rows."""
    target: str | None = None
    """With several targets: the one that the rule answers."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given


class Evaluate(Section):
    """How the candidate is judged."""

    slices: list[str] = []
    """Columns for whose values the metrics are also given."""
    gates: list[Gate] = []
    """Limits that the candidate must keep."""
    baseline: BaselineColumn | None = None
    """A rule of your own that the model must beat."""
    backtests: int = Field(0, ge=0, le=50)
    """With a split by time: also train this many models on less history, and test each on the rows that follow.
    For a forecast: from how many origins the one model is tested, which by default follows from the history."""
    metrics: list[Custom] = []
    """`CustomMetric`s, besides the task's own metrics."""
    hooks: list[Custom] = []
    """`EvaluationHook`s, each of which may reject the candidate."""
    default_gate: bool = True
    """Reject a model that is no better than a guess, or clearly worse than the current one. A gate that sets
    `max_regression` for the main metric takes the place of the second part. For a forecast, the first part rejects a
    model that is clearly worse than seasonal naive."""
    positive_label: str | None = None
    """The label that precision and recall are about, when there are two. By default the last in order."""
    similarity: Url | None = None
    """For `word2vec`: a file with two words and a score on each line, such as WordSim-353."""
    analogies: Url | None = None
    """For `word2vec`: a file with four words on each line, as in "Athens Greece Oslo Norway"."""
    override: str | None = Field(None, min_length=1)
    """Publish one model even if it fails a gate. The text is the reason, and is recorded with the version. The same
    reason does nothing for a later model."""

    @model_validator(mode="after")
    def _check_metric_names(self) -> Self:
        # The names of custom metrics are known only once their classes are loaded.
        for gate in self.gates:
            if gate.metric.rpartition("/")[2] not in METRICS and not self.metrics:
                raise ValueError(
                    f"a gate names {quoted(gate.metric)}, which is no metric. {suggestion(gate.metric, METRICS)}"
                )
        return self

    @property
    def override_warning(self) -> str | None:
        """The warning for every run with an override, since one that stays in a deployed spec is easily forgotten."""
        if self.override is None:
            return None
        return (
            f"evaluate.override is set ({quoted(self.override)}). It publishes one model, however bad, and is then "
            "used up. Remove it from the spec once it has served."
        )

    @property
    def sliced_columns(self) -> list[str]:
        """The columns that `slices` or a gate names, each once."""
        return list(dict.fromkeys([*self.slices, *(gate.slice for gate in self.gates if gate.slice)]))

    @property
    def columns(self) -> list[str]:
        """The columns that judging a model takes besides its own: those of the slices, and that of the baseline."""
        return list(dict.fromkeys([*self.sliced_columns, *([self.baseline.column] if self.baseline else [])]))


class Mlflow(Section):
    """The MLflow server in which each published version is registered. It needs the extra `mlflow`."""

    uri: str
    """Its address, such as `http://127.0.0.1:5000`. MLflow's own environment variables give a password or a token."""
    name: str | None = Field(None, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")
    """The name of the registered model and of the experiment. By default the spec's `name`."""

    @field_validator("uri")
    @classmethod
    def _check_uri(cls, uri: str) -> str:
        # No message repeats what was given, since that may hold a password.
        if "@" in uri or "?" in uri:
            raise ValueError(
                "a password or a token in the spec would show in Prefect's UI. Give only the address, and set "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            )
        if not re.fullmatch(r"https?://[^\s/]\S*", uri):
            raise ValueError("should be the address of an MLflow server, such as http://127.0.0.1:5000.")
        return uri


class Export(Section):
    """What is published."""

    keep: int = Field(5, ge=1)
    """How many of the newest versions stay in `models/`."""
    top_n: int | None = Field(None, ge=1)
    """Add the outputs `top_classes` and `top_probabilities`, for this many classes."""
    beam_width: int | None = Field(None, ge=1, le=64)
    """For `seq2seq`: how many outputs the search keeps open. By default 4."""
    approval: bool = False
    """Stage a model that passes, in place of publishing it. `prefect-tf promote` then publishes it."""
    mlflow: Mlflow | None = None
    """Register each published version in MLflow."""

    @property
    def of_the_model(self) -> "Export":
        """The settings that shape the exported model. Those that only say what becomes of it have their defaults."""
        return Export(top_n=self.top_n, beam_width=self.beam_width)
