"""The values of metrics with their intervals, for one model or for two side by side."""

import math
from collections.abc import Mapping
from typing import Self

from pydantic import Field

from prefect_tensorflow.storage.records import Record

SIDES = ("candidate", "compared", "current", "change")
"""The fields of `Scores` that hold estimates."""


class Estimate(Record):
    """The value of one metric, which is None where it is undefined."""

    value: float | None
    lower_is_better: bool = False
    low: float | None = None
    high: float | None = None
    """With `low`, the 95% interval. There is none if the rows are too few to give one."""
    rows: int = 0
    """How many rows it was measured on."""
    ideal: float | None = Field(None, exclude_if=lambda ideal: ideal is None)
    """The best value of a metric that can be too high as well as too low. A change is that of the distance from it."""

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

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

    @property
    def chance(self) -> float | None:
        """For a change: how much of a worsening chance can explain. None if there is no interval."""
        if self.margins is None:
            return None
        below, above = self.margins
        return below if self.lower_is_better else above

    @property
    def is_clear(self) -> bool:
        """For a change: whether its interval leaves out zero."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)

    def change_from(self, recorded: "Estimate") -> "Estimate":
        """This estimate less one from other rows, whose error is therefore independent."""
        if self.value is None or recorded.value is None:
            return Estimate(value=None, lower_is_better=self.lower_is_better)
        change = self.value - recorded.value
        if self.margins is None:
            return self.replace(value=change)
        # A lucky record has a narrow interval too, so it gets at least this one's, scaled to its number of rows.
        scale = (self.rows / recorded.rows) ** 0.5 if recorded.rows else 1
        below, above = self.margins
        recorded_below, recorded_above = recorded.margins or (0, 0)
        low = change - math.hypot(below, max(recorded_above, below * scale))
        high = change + math.hypot(above, max(recorded_below, above * scale))
        return self.replace(value=change, low=low, high=high)


class AnswerCounts(Record):
    """For a target of two classes: how often the positive one occurs, and how often the model answers with it."""

    positives: int
    """The number of rows that have it."""
    flagged: float
    """The weighted share of the rows that are given it."""


class Scores(Record):
    """The estimates on one set of rows, by metric. A metric that cannot be compared stands in `candidate` alone."""

    rows: int
    candidate: dict[str, Estimate]
    current: dict[str, Estimate] = {}
    """The current model's, on the same rows as `compared`. For a metric that `compared` lacks, its recorded score."""
    compared: dict[str, Estimate] = {}
    """The candidate's on just the rows that both models were scored on."""
    change: dict[str, Estimate] = {}
    """The candidate's value less the current model's."""
    counts: dict[str, AnswerCounts] = {}
    """For each target of two classes, by the prefix of its metrics."""

    @classmethod
    def merged(cls, parts: list[Self], rows: int) -> Self:
        """The scores of several targets as one."""
        names = [name for name in cls.model_fields if name != "rows"]
        fields = {name: {key: value for part in parts for key, value in getattr(part, name).items()} for name in names}
        return cls(rows=rows, **fields)

    def against_recorded(self, recorded: Mapping[str, Estimate]) -> Self:
        """The candidate's scores, with the change from those that another model had on other rows."""
        current = {name: recorded.get(name, Estimate(value=None)) for name in self.candidate}
        change = {name: own.change_from(current[name]) for name, own in self.candidate.items()}
        if all(estimate.value is None for estimate in change.values()):
            return self
        return self.replace(current=current, change=change)

    def rows_of(self, metric: str) -> int:
        """How many of the rows have the metric's target."""
        return self.candidate[metric].rows

    def has_change(self, metric: str) -> bool:
        return metric in self.change and self.change[metric].value is not None
