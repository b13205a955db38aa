"""The plan of a forecaster: how its series are made of rows, what it learns from, and what it gives."""

from typing import Literal

from prefect_tensorflow.schema.columns import Column, Derivation, Formula
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.spec.forecast import Gaps
from prefect_tensorflow.storage.records import Record

Role = Literal["static", "known", "past"]
ROLES_IN_WORDS = {"known": "known in advance", "past": "from the past only", "static": "constant for a series"}
SHARE_OF_RETURNS = 0.05
"""In records of sales, so many values may be negative."""

_LEAST_CONTEXT, MOST_CONTEXT = 120, 2200


class Covariate(Record):
    """A number or a category that a forecaster learns from besides the target."""

    column: Column
    role: Role
    """`static` is constant for a series, `known` is given for the future too, and `past` only up to the origin."""
    mean: float = 0
    deviation: float = 1
    """With `mean`, what a number is standardised by."""
    values: list[str] = []
    """The values of a category that the model tells apart. They are common ones, which say nothing of a single row."""
    may_be_empty: bool = False
    """Whether an empty value is usual, as for the name of a holiday. A future may then leave it empty too."""


class SeriesPlan(Record):
    """All that is settled about the series before a forecaster is trained. It is part of the model's card."""

    entity: list[Column]
    """Categories whose values name a series. With none, all rows are one series."""
    time: Column
    target: Column
    frequency: Frequency
    seasons: list[int]
    """After how many periods the series repeat, shortest first. It is empty if they do not."""
    gaps: Gaps
    """What a period has that lies after a series' first row and has no row. An empty target is always missing."""
    horizon: int
    quantiles: list[float]
    context: int
    """How many periods up to the origin the model looks at."""
    is_seldom_negative: bool = False
    """Whether the target is an amount, which at most a few returns make negative."""
    covariates: list[Covariate] = []
    inputs: list[Column] = []
    derived: list[Column] = []
    where: Formula | None = None
    """With `inputs` and `derived`, how files give the rows. The exported model takes the derived columns as such."""

    @property
    def season(self) -> int:
        """The season of MASE and of seasonal naive, which is 1 if there is none."""
        return self.seasons[0] if self.seasons else 1

    @property
    def columns(self) -> list[Column]:
        """The columns that the exported model takes."""
        return [*self.entity, self.time, self.target, *(covariate.column for covariate in self.covariates)]

    @property
    def derivation(self) -> Derivation:
        return Derivation(self.inputs, self.derived, self.where)

    @property
    def breadth(self) -> float:
        """About how many times the memory of a window without covariates one takes."""
        return 1 + sum(1 + len(each.values) for each in self.covariates if each.role != "static") / 12

    def with_role(self, role: Role) -> list[Covariate]:
        return [covariate for covariate in self.covariates if covariate.role == role]


def context_for(horizon: int, seasons: list[int], longest: int) -> int:
    """Returns how many periods a model is to look at, if the `longest` series has so many."""
    shortest_season, longest_season = min(seasons, default=1), max(seasons, default=1)
    wanted = max(_LEAST_CONTEXT, 4 * horizon, 4 * shortest_season, 2 * longest_season + 2 * shortest_season)
    return max(min(wanted, longest, MOST_CONTEXT), longest_season + 1, 4)
