"""What `monitor` is given as labels, and what it returns."""

from datetime import date
from typing import Literal, Self

from prefect_tensorflow.evaluation.estimates import Estimate, Scores
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.serving.related.sources import TableSources
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


class LabelSource(Record):
    """Files, a query, or the tables whose events give the outcomes. It holds secrets, so it is never stored."""

    files: list[Source] = []
    must_match: bool = False
    """Whether it is an error if no label matches. Those that the spec names may take weeks to arrive."""
    sql: str | None = None
    login: Login | None = None
    tables: TableSources | None = None
    scratch: Workspace | None = None
    """Where the tables are stored meanwhile."""


class LabelCounts(Record):
    """Where the rows with labels went."""

    read: int = 0
    rejected: int = 0
    filtered: int = 0
    disputed: int = 0
    """The keys that are left out because they have two different labels."""
    usable: int = 0
    """The keys that have one label."""
    matched: int = 0
    """Of `usable`, those with an answer in the log."""


class Served(Record):
    """Some of the answers that were served, and the rows that they were given for."""

    rows: int = 0
    errors: int = 0
    """Of `rows`, those that got a reason in place of a prediction."""
    drift: dict[str, float] = {}
    """For each column and for `prediction`, the distance from training, from 0 to 1. The furthest comes first."""
    unknown: dict[str, int] = {}
    """For each column that has any, the rows with a value that the model never saw."""
    answers: dict[str, float] = {}
    """The share `flagged`, or the `mean` prediction. With several targets, the names start with `TARGET/`."""
    labelled: int = 0
    """How many answers the metrics rest on."""
    metrics: dict[str, float | None] = {}
    intervals: dict[str, tuple[float, float]] = {}
    """The 95% interval of each metric that has one."""

    def drift_without(self, columns: list[str]) -> dict[str, float]:
        return {name: distance for name, distance in self.drift.items() if name not in columns}

    def with_scores(self, scores: Scores | None) -> Self:
        if scores is None:
            return self
        return self.replace(
            labelled=scores.rows,
            metrics={name: estimate.value for name, estimate in scores.candidate.items()},
            intervals={name: estimate.interval for name, estimate in scores.candidate.items() if estimate.interval},
        )


class ServedDay(Served):
    """What one version served on one day, in UTC."""

    day: date
    version: int


class ServedVersion(Served):
    """What one version served on all days."""

    version: int
    meanings: dict[str, str] = {}
    """What each of `answers` is, in words."""
    in_training: dict[str, float] = {}
    """Each of `answers`, for the targets of the training rows."""
    published_metrics: dict[str, float | None] = {}


class Shadow(Record):
    """A staged model beside the version that was served, on the rows that both answered."""

    version: int
    """The one that was served."""
    candidate: str
    """The identity of the staged model."""
    is_staged: bool
    """Whether that model still waits for approval."""
    rows: int
    agreement: dict[str, float] = {}
    """For each prediction that is a label or a text, the share of the rows in which it is the same."""
    difference: dict[str, float] = {}
    """For each prediction that is a number, the mean absolute difference."""
    served: dict[str, float] = {}
    staged: dict[str, float] = {}
    """With `served`, each model's share `flagged` or `mean` prediction."""
    labelled: int = 0
    served_metrics: dict[str, float | None] = {}
    staged_metrics: dict[str, float | None] = {}
    change: dict[str, Estimate] = {}
    """The staged model's metrics less the served one's, with paired 95% intervals."""


class MonitoringResult(Served):
    """What the log shows. `drift` is that of the latest traffic, and all else is about all days."""

    status: Literal["passed", "unjudged", "rejected"]
    """It is `unjudged` if nothing stops the run, and yet the log does not show how the current version does now."""
    reason: str
    version: int
    """The current one."""
    labels: LabelCounts | None = None
    positive_labels: dict[str, str] = {}
    days: list[ServedDay]
    """Oldest first."""
    versions: list[ServedVersion]
    shadows: list[Shadow] = []
    warnings: list[str] = []
    """What was not judged, and the findings that do not stop the run."""
    notes: list[str] = []
    expected_to_drift: list[str] = []
    """The columns that say when a row is or whom it is about, in which new rows are meant to differ."""
    report: str
