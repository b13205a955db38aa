"""The result of the step `evaluate`."""

from collections.abc import Mapping
from typing import Literal, Self

from prefect_tensorflow.errors import RejectedError, quoted
from prefect_tensorflow.serving.versions import Version
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.records import Record

NO_BETTER_THAN_GUESS = "On the test rows, the model is no better than a guess that ignores its input."
_CLEAR_MAJORITY = 0.55


class Estimate(Record):
    """The value of one metric, which is None where it is undefined."""

    value: float | None
    lower_is_better: bool = False
    low: float | None = None
    high: float | None = None
    """With `low`, the 95% bootstrap interval."""

    @property
    def margins(self) -> tuple[float, float] | None:
        """How far the interval reaches below and above the value."""
        if self.value is None or self.low is None or self.high is None:
            return None
        return self.value - self.low, self.high - self.value

    @property
    def worsening(self) -> float:
        """For a change: by how much the metric became worse. It is negative for a gain."""
        assert self.value is not None
        return self.value if self.lower_is_better else -self.value


class Scores(Record):
    """The estimates on one set of test rows, by metric."""

    rows: int
    candidate: dict[str, Estimate]
    current: dict[str, Estimate] = {}
    change: dict[str, Estimate] = {}
    """The candidate's value less the current model's."""
    paired_rows: int = 0
    """On how many of the rows `current` and `change` were measured. With none, `current` is a recorded score."""

    def has_change(self, metric: str) -> bool:
        return metric in self.change and self.change[metric].value is not None

    @property
    def main_metric(self) -> str | None:
        """The first metric on which the two models can be compared."""
        return self.main_metric_under("")

    def main_metric_under(self, prefix: str) -> str | None:
        """The same among the metrics of one target."""
        return next((name for name in self.change if name.startswith(prefix) and self.has_change(name)), None)


class GateResult(Record):
    """How one limit of one gate came out."""

    outcome: Literal["passed", "failed", "skipped"]
    message: str

    @classmethod
    def of(cls, passed: bool, message: str) -> Self:
        return cls(outcome="passed" if passed else "failed", message=message)


class Verdict(Record):
    """Whether the candidate may be published, and why."""

    passed: bool
    reason: str
    gates: list[GateResult]
    override: str | None = None
    """The user's reason, if a gate failed and the model is to be published all the same."""
    keeps_current: bool = False
    """Whether the candidate was published before and the current version stays, which is no rejection."""
    unjudged: list[str] = []
    """A sentence on each thing that could not be judged. `reason` starts with them."""


class Evaluation(Record):
    """A candidate's scores on the test rows, beside the current model's, and the verdict on it."""

    entries: list[str]
    """The paths of this result's entry, and of those that led to it."""
    candidate: str
    scores: Scores
    trivial: dict[str, float | None]
    """The metrics of a model that ignores its input."""
    skill: float | None
    """The share of the trivial guess's test loss that the model does away with."""
    beats_guess: bool = False
    """Whether the candidate beats that guess by more than chance explains."""
    slices: dict[str, dict[str, Scores]]
    importance: dict[str, float]
    """How much the test loss rises when a column is shuffled, as a share of it."""
    baseline: int | None
    """The version that was current when the candidate was judged."""
    baseline_candidate: str | None
    comparison: str
    """A sentence that says whether the candidate was compared with that version."""
    moving_columns: list[str]
    verdict: Verdict
    learning_curves: str | None
    """A chart as a data URL, for the report and the Prefect UI."""
    report_body: StoredFile | None = None
    """The `Report` without its verdict, as JSON. Only the results of releases before 0.3 lack it."""
    report: StoredFile | None = None
    """The page of the whole report, which is set once the verdict is known."""

    @property
    def metrics(self) -> dict[str, float | None]:
        return {name: estimate.value for name, estimate in self.scores.candidate.items()}

    @property
    def is_no_better_than_guess(self) -> bool:
        return self.skill is not None and self.skill <= 0 and not self.beats_guess

    def majority_hints(self, labels: Mapping[str, str]) -> list[str]:
        """A sentence for each of the positive labels that most test rows have, which makes its metrics look good."""
        # The average precision of a guess is the label's share of the rows.
        shares = {label: self.trivial.get(name) or 0 for name, label in labels.items() if "average_precision" in name}
        return [
            f"Precision and recall are for {quoted(label)}, which {share:.0%} of the test rows have. "
            "If the other label is the one that you look for, set evaluate.positive_label to it."
            for label, share in shares.items()
            if share > _CLEAR_MAJORITY
        ]

    def applies_to(self, current: Version | None, is_forced: bool) -> bool:
        """Whether the verdict was reached against the model that publishing the candidate would replace."""
        if current is None:
            return not self.verdict.keeps_current
        if current.candidate in (self.baseline_candidate, self.candidate):
            return True
        return current.stands_for(self.candidate) and not is_forced  # After a rollback, it replaces nothing.

    def require_pass(self) -> None:
        """Raises `RejectedError` if a gate rejected the candidate."""
        if not self.verdict.passed and not self.verdict.keeps_current:
            advice = 'To publish it all the same, run once with --set "evaluate.override=YOUR REASON".'
            raise RejectedError(f"{self.verdict.reason} {advice}")
