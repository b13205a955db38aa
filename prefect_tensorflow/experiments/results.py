"""What an experiment gives, and what is stored of it."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel

from prefect_tensorflow.evaluation.estimates import Estimate
from prefect_tensorflow.evaluation.results import Evidence
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.history import HistoryRecord
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.storage.entries import MANIFEST, Manifest, StoredFile, first_damage
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

Verdict = Literal["better", "worse", "unclear", "same"]
UNRECOGNISED = (
    "The test rows of this model's runs cannot be recognised in this data, so an experiment might learn from them. "
    "Keep the columns as they are, list unwanted ones under ignore, and add changed ones under new names. Or set key, "
    "for runs too, to a column that names each row. If the data has nothing to do with the runs, use another name."
)


class Change(BaseModel, frozen=True):
    """A metric less its value in the previous experiment, on the rows that both have scored."""

    value: float
    interval: tuple[float, float] | None
    """The 95% interval. None if the rows are too few to give one."""
    verdict: Verdict
    """`better` or `worse` only if the interval leaves out zero."""

    @classmethod
    def of(cls, change: Estimate) -> Self:
        assert change.value is not None
        verdict: Verdict = "same" if change.interval == (0, 0) else "unclear"
        if change.is_clear:
            verdict = "worse" if change.worsening > 0 else "better"
        return cls(value=change.value, interval=change.interval, verdict=verdict)


class FoldSummary(BaseModel, frozen=True):
    """The rows that one model scored."""

    rows: int
    training_rows: int
    """How many rows the model learned from or was validated on."""
    times: tuple[float | datetime, float | datetime] | None = None
    """In a split by time: the first and the last time of its rows."""


class ExperimentSummary(BaseModel):
    """What an experiment found. `prefect-tf experiment --json` prints it."""

    status: Literal["measured", "unchanged"] = "measured"
    """`unchanged` if the latest experiment had the same rows and settings. The result is then that one's."""
    number: int
    task: str
    rows: int
    """How many rows were scored."""
    folds: list[FoldSummary]
    metrics: dict[str, float | None]
    """Of the out-of-fold answers for all those rows. None where undefined."""
    intervals: dict[str, tuple[float, float]]
    """The 95% interval of each metric that has one."""
    previous: int | None
    """The number of the experiment before."""
    differences: list[str]
    """How the data and the settings differ from that one's."""
    change: dict[str, Change] | None
    """For each metric that both have. None if there is no previous experiment, or if the two cannot be compared."""
    comparison: str
    """The change in each target's main metric in words, or why there is none."""
    importances: dict[str, float]
    """For each feature, the share by which shuffling it raises the loss. The largest comes first."""
    predictions: str
    """The Parquet file with the out-of-fold answers."""
    positive_labels: dict[str, str]
    warnings: list[str]
    """What puts the scores in doubt."""
    notes: list[str]


class HeldOut(Record):
    """The stored outcome of looking for earlier test rows in a dataset."""

    rows: Dataset | None = None
    """All other rows, as its training rows. None if the dataset's own test rows are the right ones."""
    rows_in_doubt: int = 0
    """How many rows are left out because they cannot be told from a test row."""
    roster: StoredFile | None = None
    """The side of each row, if some were never seen before."""


class Answers(Record):
    """The stored outcome of a cross-validation: each row's answer by a model that did not learn from it."""

    entry: str
    predictions: StoredFile
    names: dict[str, str]
    """For each column of the records that `predictions` has, its name there."""
    outputs: StoredFile
    """The outputs that the metrics need, in the order of `predictions`."""
    tasks: dict[str, str]
    """The task of each target."""
    classes: dict[str, list[str]]
    targets: Statistics
    """Those of the targets, over all rows but the test rows."""
    folds: list[FoldSummary]
    division: str
    """A fingerprint of the settings by which the rows were divided into folds."""
    kind_of_folds: str = ""
    """What the folds keep apart, in words. Scores from different kinds answer different questions."""
    importances: dict[str, float]
    thresholds: dict[str, float]
    """For each label that has one in some fold, their mean."""
    has_copies_across_folds: bool
    """Whether many rows have one in another fold that differs in nothing that the model sees."""
    notes: list[str]


class Measured(Record):
    """The stored scores of some `Answers`, beside those of the previous experiment if the two can be compared."""

    answers: Answers
    evidence: Evidence
    obstacle: str | None
    """Why they cannot be compared."""
    changed_columns: list[str] = []
    """The columns of the data in which rows that both have scored have other values."""
    is_reordered: bool = False
    """Whether both have scored the same rows, in another order."""


class Setup(Record):
    """What an experiment was made from, against which the next one names its differences."""

    settings: dict[str, Any]
    """Those that differ from their defaults."""
    files: dict[str, str]
    """The digest of each file by its name. A frame has none."""
    columns: list[str]
    rows: int
    """All but the test rows."""
    data: str
    """The identity of those rows."""
    folds: int


class ExperimentRecord(HistoryRecord):
    """An experiment that ended. It lies in the workspace of the experiments."""

    folder = "history"

    result: ExperimentSummary
    setup: Setup
    identity: str
    """A fingerprint of all that decides its scores."""
    entry: str
    """The path of the entry with its `Measured`."""

    def measured(self, workspace: Workspace) -> Measured | None:
        """Its stored scores and answers. None if those have been cleaned away, or are damaged."""
        manifest = Manifest.read(workspace / self.entry / MANIFEST)
        return manifest.result_as(Measured) if manifest and not first_damage(manifest.files, workspace) else None
