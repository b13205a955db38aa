"""What is measured of a model, and the verdict on it."""

from datetime import datetime
from typing import Literal, Self

from prefect_tensorflow.errors import RejectedError, quoted
from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.preprocessing.split_notes import in_words
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.versions import Shortfall, StepEntries
from prefect_tensorflow.results import Refit
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.records import Record

_CLEAR_MAJORITY = 0.55
_ROWS_TO_SHOW_A_GUESS = 50


class Period(Record):
    """A model's scores on the rows of a stretch of time."""

    start: float | datetime
    """The time of its first row, as a whole day, hour or minute. It is a number if the column holds numbers."""
    end: float | datetime
    """The same for its last row."""
    scores: Scores

    @property
    def name(self) -> str:
        return in_words(self.start, self.end)

    @property
    def metrics(self) -> dict[str, float | None]:
        return {name: estimate.value for name, estimate in self.scores.candidate.items()}


class RuleComparison(Record):
    """A model beside the user's own rule, on the rows that the rule answers."""

    column: str
    metric: str
    """The one that decides."""
    scores: Scores
    """The rule's stand in `current`."""
    unanswered: int
    """How many rows with the target have no value in the column, and are left out."""
    reading: str = ""
    """How the column's values were taken, if that is not evident."""

    @property
    def name(self) -> str:
        return f"the baseline {quoted(self.column)}" + (f" ({self.reading})" if self.reading else "")

    @property
    def rows_in_words(self) -> str:
        """The words that name its rows, if those are not all."""
        return f"on the {self.scores.rows:,} rows that have a value in it" if self.unanswered else ""


class Backtest(Period):
    """The scores of a model that was trained on less history, or of a forecast from one origin, on what follows."""

    training_rows: int
    rule: RuleComparison | None = None
    naive: Scores | None = None


class Lead(Record):
    """How far a model is ahead of a trivial guess, from 0 for the guess to 1 for a model that makes no mistake."""

    value: float
    margin: float | None
    """How far above the value its 95% interval reaches. None if the rows are too few to give one."""
    useful: float
    """The least lead that counts as useful. It depends on the metric that the lead is measured in."""
    is_clear: bool
    """Whether the model beats the guess by more than chance explains."""
    rows: int
    in_words: str
    """The figures behind it, such as "auc is 0.5120, where a guess has 0.5"."""

    def is_clearly_below(self, limit: float) -> bool:
        return self.margin is not None and self.value + self.margin < limit

    @property
    def is_a_guess(self) -> bool:
        """Whether enough rows show that the model has no clear lead, and rule out a useful one."""
        return not self.is_clear and self.rows >= _ROWS_TO_SHOW_A_GUESS and self.is_clearly_below(self.useful)


class TargetEvidence(Record):
    """What the default gate needs to know about one target."""

    name: str | None
    """None if the model has only one."""
    metrics: list[str]
    """The names of its metrics."""
    guarded_metrics: list[str] = []
    """Those that can collapse while the main one holds."""
    lead: Lead | None
    """None if no row can show it."""
    current_lead: float | None = None
    """The current model's lead for the same target, if it has a useful one."""
    current_was_tested: bool = False
    """Whether the current model had test rows: for the same target if it has that, and else for any."""
    current_has_leaked: bool = False
    """Whether the current model's split leaked, so that the candidate cannot be asked to show that it is no worse."""
    obstacle: str | None = None
    """Why the current model cannot be compared with, if there is one."""
    is_forecast: bool = False
    """Whether `Evidence.naive` takes the place of its `lead`."""

    @property
    def of_name(self) -> str:
        """The words that name one of several targets, as in "the model of …"."""
        return f" of {quoted(self.name)}" if self.name else ""

    def main_metric(self, scores: Scores) -> str | None:
        """The first of its metrics in which these scores compare the two models."""
        return next(filter(scores.has_change, self.metrics), None)


class Evidence(Record):
    """All that was measured for a verdict."""

    scores: Scores
    targets: list[TargetEvidence]
    slices: dict[str, dict[str, Scores]] = {}
    periods: list[Period] = []
    """The model's scores over time, if the rows have times."""
    rule: RuleComparison | None = None
    naive: Scores | None = None
    """For a forecast: the model beside seasonal naive, whose scores stand in `current`."""
    leads: list[bool] = []
    """For a forecast: whether the model is ahead of seasonal naive in each backtest."""
    dependence: str = ""
    """The sentences that say over what chance was measured, if that is not rows."""
    other_rows: dict[str, Scores] = {}
    """Further comparisons of the two models, by the words that name their rows."""
    trivial: dict[str, float | None] = {}
    """The metrics of a guess that ignores its input."""
    positive_labels: dict[str, str] = {}
    objections: list[str] = []
    """Reasons to reject the model whatever its scores, such as those of hooks."""
    gaps: list[str] = []
    """What differs from the current model and no gate can judge, such as a target that was dropped."""
    baseline: int | None = None
    """The version that the model was compared with."""
    is_of_baseline: bool = False
    """Whether the model is that version itself, on later rows."""
    comparison: str = ""
    """The sentence that says how it was compared."""

    @property
    def metrics(self) -> dict[str, float | None]:
        return {name: estimate.value for name, estimate in self.scores.candidate.items()}

    @property
    def majority_hints(self) -> list[str]:
        """A sentence for each of the positive labels that most test rows have, which makes its metrics look good."""
        # The average precision of a guess is the label's share of the rows.
        labels = self.positive_labels.items()
        shares = {label: self.trivial.get(name) or 0 for name, label in labels if "average_precision" in name}
        return [
            f"Precision and recall are for {quoted(label)}, which {share:.0%} of the test rows have. "
            "If the other label is the one that you look for, set evaluate.positive_label to it."
            for label, share in shares.items()
            if share > _CLEAR_MAJORITY
        ]


class Assessment(Evidence):
    """The stored result of the step `evaluate`. It has no verdict, since that is reached anew by every run."""

    entries: StepEntries
    """This result's entry, and those that led to it."""
    candidate: str
    baseline_candidate: str | None
    skill: float | None
    """The share of the trivial guess's test loss that the model removes, over all targets."""
    importance: dict[str, float]
    """How much the test loss rises when a column is shuffled, as a share of it."""
    moving_columns: list[str]
    backtests: list[Backtest] = []
    """Oldest first."""
    report_body: StoredFile | None = None
    """The `Report` without its verdict. It is set last, as it is made from the rest."""


class RefitCheck(Record):
    """A refitted model, and how it compares with the judged one on the test rows."""

    model: Candidate
    rows: int
    """How many rows it learned from."""
    judged_rows: int
    """How many the judged model learned from."""
    has_unseen_test_rows: bool
    """Whether `data.test` names the test rows. Otherwise it has learned from them, which flatters its scores."""
    evidence: Evidence
    """With the judged model in the place of the current one."""
    agreements: list[float | None]
    """For each target, the rank correlation of the two models' outputs, if they have one."""


class GateResult(Record):
    """How one limit of one gate came out. It is `skipped` if the rows or the models at hand cannot tell."""

    outcome: Literal["passed", "failed", "skipped"]
    message: str

    @classmethod
    def of(cls, passed: bool, message: str) -> Self:
        return cls(outcome="passed" if passed else "failed", message=message)

    @classmethod
    def skipped(cls, message: str) -> Self:
        return cls(outcome="skipped", message=message)


class Verdict(Record):
    """Whether a candidate is published, rejected, or leaves the current version as it is, and why."""

    passed: bool
    reason: str
    gates: list[GateResult] = []
    keeps_current: bool = False
    """Whether there is nothing to publish, which is no rejection."""
    override: str | None = None
    """The user's reason, if a gate failed and the model is published all the same."""
    advice: str = ""
    """For a rejection: how to publish the candidate all the same, if there is a way."""
    shortfalls: dict[str, Shortfall] = {}
    """How far the model is behind the best version, which its record passes on to the next verdict."""
    refit: Refit | None = None
    """Once the model is refitted: whether the refitted one is published in its place."""

    @property
    def action(self) -> Literal["publish", "keep", "reject"]:
        if self.keeps_current:
            return "keep"
        return "publish" if self.passed else "reject"

    @property
    def unjudged(self) -> list[str]:
        """What could not be judged."""
        return [gate.message for gate in self.gates if gate.outcome == "skipped"]


class Evaluation(Assessment):
    """A candidate's scores on the test rows, beside the current model's, and the verdict on it."""

    verdict: Verdict
    report: StoredFile | None
    """The page of the report. None if the candidate is the current model, which has its own."""
    refit: RefitCheck | None = None
    """The refitted model, once there is one."""

    def require_pass(self) -> None:
        """Raises `RejectedError` if the candidate was rejected."""
        if self.verdict.action == "reject":
            raise RejectedError(f"{self.verdict.reason} {self.verdict.advice}".rstrip())
