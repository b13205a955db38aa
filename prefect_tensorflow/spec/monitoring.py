"""The log of what was scored, and how it is watched."""

from typing import Self

from pydantic import Field, model_validator

from prefect_tensorflow.spec.paths import Patterns
from prefect_tensorflow.spec.query import Query
from prefect_tensorflow.spec.section import Section


class Labels(Section):
    """Where the true targets of scored rows are found. Each row has the key and the target."""

    input: Patterns | None = None
    """Files with the labels."""
    query: Query | None = None
    """In place of `input`: a query that gives them."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.input) == bool(self.query):
            raise ValueError("needs either input or query.")
        return self


class Monitor(Section):
    """What is kept of the rows that were scored, and how it is watched."""

    log: bool = False
    """Keep what `predict` and `api` were sent and what they answered, under `root`. That holds your users' rows."""
    keep_days: int = Field(90, ge=1)
    """How many days the log is kept."""
    labels: Labels | None = None
    """The labels that `monitor` joins to the log, unless it is given files."""
    max_silence_days: int | None = Field(None, ge=1)
    """`monitor` stops if nothing was served for more than so many days. Without it, a silence only warns."""
    cron: str | None = None
    """The schedule on which `serve` runs `monitor`, in UTC."""
