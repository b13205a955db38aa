"""The results of runs. It imports nothing of the package, so that errors can carry one."""

import json
import pkgutil
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel

StepName = Literal["preprocess", "validate", "train", "evaluate", "export"]
STEPS: tuple[StepName, ...] = get_args(StepName)
StepStatus = Literal["ran", "reused", "failed", "not_run"]
Status = Literal["published", "staged", "unchanged", "stopped", "skipped", "failed", "invalid", "rejected"]


class RowCounts(BaseModel, frozen=True):
    """How many rows went where. `read` is the sum of the others."""

    read: int = 0
    rejected: int = 0
    filtered: int = 0
    unlabelled: int = 0
    incomplete: int = 0
    """Their labels cannot have been complete when the data was taken."""
    gap: int = 0
    """Their labels are not complete when the next split begins, so only a refit learns from them."""
    train: int = 0
    validation: int = 0
    test: int = 0

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        counts = list(counts)
        return cls(**{name: sum(getattr(count, name) for count in counts) for name in cls.model_fields})


class FileCounts(BaseModel):
    """How many source files were preprocessed, and how many had stored records already."""

    processed: int = 0
    reused: int = 0


class Trial(BaseModel, frozen=True):
    """One training in a search for better settings."""

    number: int
    settings: dict[str, Any]
    """The value of each tuned key. The first trial has none, as it takes the spec's own."""
    state: Literal["finished", "pruned", "failed"]
    loss: float | None = None
    """Of a finished trial's model, on rows that it did not learn from."""
    member_losses: dict[str, float] = {}
    """The same for each member of a blend, by the name that its settings have under `model`."""
    curve: list[float] = []
    """The loss at each validation, by which trials are pruned."""
    reason: str | None = None
    """Why it failed."""
    seconds: float

    @property
    def outcome(self) -> str:
        """How it ended, in a few words."""
        if self.state == "finished":
            return f"loss {self.loss:.5g}"
        return f"pruned after {len(self.curve)} validations" if self.state == "pruned" else f"failed ({self.reason})"

    @property
    def settings_in_words(self) -> str:
        pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.settings.items())
        return ", ".join(pairs) or "the spec's own settings"

    def in_words(self, budget: int | None, is_best: bool) -> str:
        """A line for the log. `budget` is the most trials that there will be."""
        name = f"Trial {self.number} of {budget}" if budget else f"Trial {self.number}"
        outcome = f"{self.outcome}, the best so far," if is_best else self.outcome
        return f"{name}: {outcome} with {self.settings_in_words}"


def best_of(trials: Iterable[Trial]) -> Trial | None:
    """Returns the finished trial with the lowest loss, and of equal ones the earliest."""
    finished = (trial for trial in trials if trial.state == "finished")
    return min(finished, key=lambda trial: trial.loss or 0, default=None)


class Tuning(BaseModel, frozen=True):
    """The trials of a search for better settings."""

    trials: list[Trial]
    best: int
    """The number of the trial that became the candidate."""
    yaml: str
    """The sections of the spec that the best trial changed, to be pasted. Empty if it is the first."""

    @property
    def best_trial(self) -> Trial:
        return self.trials[self.best - 1]

    @property
    def best_first(self) -> list[Trial]:
        """The finished trials by their loss, and then the others."""
        return sorted(self.trials, key=lambda trial: (trial.loss is None, trial.loss or 0))

    @property
    def in_words(self) -> str:
        """A sentence on what the search gained."""
        best = f"Trial {self.best} of {len(self.trials)} is the best, with held-out {self.best_trial.outcome}."
        if self.best == 1:
            return f"{best} It has the spec's own settings."
        return f"{best} The spec's own settings: {self.trials[0].outcome}."


class Backtest(BaseModel, frozen=True):
    """The scores of a model that was trained on less history, on the rows that follow that."""

    start: float | datetime
    """The time of its first test row. It is a number if the time column holds numbers."""
    end: float | datetime
    """The time of its last test row."""
    training_rows: int
    test_rows: int
    metrics: dict[str, float | None]
    intervals: dict[str, tuple[float, float]]
    """The 95% interval of each metric that has one."""
    seasonal_naive: dict[str, float | None] = {}
    """For a forecast, whose backtests are the origins of its test: the metrics of seasonal naive."""


class Refit(BaseModel, frozen=True):
    """What came of training a model that had passed again on all rows."""

    is_published: bool
    """False if the refitted model failed its check, so that the judged one was published."""
    rows: int
    """How many rows it learned from."""
    metrics: dict[str, float | None] = {}
    """Its own, on the files of `data.test`. Without those it has learned from the test rows, and has none."""
    thresholds: dict[str, float] = {}
    """Its own, for each label that has one."""
    in_words: str


class Series(BaseModel, frozen=True):
    """The series of a forecast, with all that the spec set or the run inferred about them."""

    count: int
    frequency: str
    """As `forecast.frequency` takes it."""
    period: str
    """The frequency in words, with the weekdays or the day of the month that periods have."""
    seasons: list[int]
    gaps: Literal["zero", "missing"]
    horizon: int
    roles: dict[str, Literal["static", "known", "past"]]
    """How each further column is used."""


class RunResult(BaseModel):
    """How a training run ended. `prefect-tf run --json` prints it."""

    status: Status
    reason: str | None = None
    steps: dict[StepName, StepStatus] = dict.fromkeys(STEPS, "not_run")
    files: FileCounts = FileCounts()
    rows: RowCounts = RowCounts()
    matches: dict[str, float] = {}
    """For each related table, the share of the rows that have found a fact in it, or an event before their time."""
    series: Series | None = None
    """Only for a forecast."""
    times: dict[str, tuple[float | datetime, float | datetime]] = {}
    """For each split, the first and the last time of its rows. They are numbers if the time column holds numbers."""
    metrics: dict[str, float | None] = {}
    """Of the candidate on the test split, and so of the judged model and not of a refit; None where undefined."""
    refit: Refit | None = None
    """None if the model was published as it was judged, or if none was."""
    version: int | None = None
    """The version that the run published, or found current and left so."""
    model: str | None = None
    report: str | None = None
    rejects: str | None = None
    """The file that lists the bad rows."""
    task: str | None = None
    features: dict[str, list[str]] = {}
    """The columns in use, by feature type."""
    related_features: dict[str, list[str]] = {}
    """For each related table, those of the `features` that it gives."""
    tuning: Tuning | None = None
    backtests: list[Backtest] = []
    """Oldest first."""
    notes: list[str] = []
    """What was guessed or left out, and the warnings of data checks."""
    warnings: list[str] = []
    """Those of the notes that put the model itself in doubt."""
    positive_labels: dict[str, str] = {}
    """For each metric that is about one label, such as recall, that label."""
    test_set: str | None = None
    """A fingerprint of the test rows. Metrics compare only where it is the same."""
    baseline: int | None = None
    """The version that was current when the run began."""
    baseline_model: str | None = None
    changes: list[str] = []
    """How the files and the settings differ from that version's."""

    def _repr_html_(self) -> str:
        return pkgutil.resolve_name("prefect_tensorflow.steps.overview:training_as_html")(self)


class ForecastExtent(BaseModel, frozen=True):
    """What a forecast covers."""

    series: int
    """How many were continued."""
    horizon: int
    """By how many periods each was."""
    first: str
    last: str
    """With `first`, the earliest and the latest time that is forecast of any series."""


class PredictionResult(BaseModel, frozen=True):
    """What a prediction run did: the version that it used, the rows that it scored, and the file that it wrote."""

    status: Literal["scored", "unchanged", "rejected"] = "scored"
    """Only a scoring by the spec's `score` can find nothing new to score, or be rejected. It then writes nothing."""
    reason: str | None = None
    """Why nothing was written."""
    version: int | None
    """None for the staged model."""
    rows: int
    """Those of the output. A forecast has one for each series and period."""
    rejected: int
    """Of `rows`, those that have a reason in place of a prediction."""
    output: str
    """The file, or the database and the table."""
    inputs: list[str] = []
    """The files that were scored. It is empty for a table from memory, and without an input."""
    input_rows: list[int] = []
    """How many rows of the output each of `inputs` gave. It is empty for a forecast."""
    active_at: str | None = None
    """Without an input: the time at which the scored entities were active."""
    forecast: ForecastExtent | None = None
    drift: dict[str, float] = {}
    """For each column and for `prediction`, how far these rows are from those of training, from 0 to 1. The furthest
    comes first."""
    unknown: dict[str, int] = {}
    """For each column that has any, the scored rows with a value that the model never saw, or no table knows."""
    notes: list[str] = []
    """What has drifted, what was guessed in reading the files, which values were unknown or far outside the training
    range, and which of two classes the effects are about."""


class EvaluationResult(BaseModel):
    """How a published version did on labelled files."""

    status: Literal["passed", "rejected"]
    reason: str
    version: int | None
    """None for the staged model."""
    files: list[str]
    rows: RowCounts
    """Those that were judged count as `test`."""
    metrics: dict[str, float | None]
    intervals: dict[str, tuple[float, float]]
    """The 95% interval of each metric that has one."""
    published_metrics: dict[str, float | None]
    """The version's metrics on its own test rows."""
    slices: dict[str, dict[str, dict[str, float | None]]]
    """The metrics by column and value."""
    drift: dict[str, float]
    """For each column, how far these rows are from the training rows, from 0 to 1. The furthest comes first."""
    notes: list[str]
    report: str
    positive_labels: dict[str, str] = {}
    """For each metric that is about one label, such as recall, that label."""
