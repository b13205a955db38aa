"""What is scored on a schedule, and where the scores go."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.forecast import Forecast
from prefect_tensorflow.spec.paths import Patterns, Url
from prefect_tensorflow.spec.query import Database, Query
from prefect_tensorflow.spec.section import Section

MAX_NAME_BYTES = 63
"""PostgreSQL cuts a longer name of a table or a column short."""


class Into(Database):
    """A table in SQLite or PostgreSQL that gets the scores."""

    table: str
    """Its name, exactly as written. The first scoring creates it, and a table that another made is refused."""
    schema_: str | None = Field(None, alias="schema")
    """The schema that holds it, in PostgreSQL. By default the search path decides."""

    @field_validator("table", "schema_")
    @classmethod
    def _check_identifier(cls, name: str | None) -> str | None:
        if name is not None and not (name.isprintable() and 0 < len(name.encode()) <= MAX_NAME_BYTES):
            raise ValueError(f"needs a name of 1 to {MAX_NAME_BYTES} bytes, without control characters.")
        return name


class Score(Section):
    """What `predict` does when it is given neither an input nor an output."""

    input: Patterns | None = None
    """Files to score. Each is scored once, and again if its content changes. A forecaster reads them all each time."""
    query: Query | None = None
    """In place of `input`: a query that gives the rows. In its SQL, `:as_of` stands for the time of the scoring.
    Without either, the rows are the active entities of `data.cutoffs`, or the series of a forecast."""
    into: Into | None = None
    """The table that gets the scores."""
    output: Url | None = None
    """In place of `into`: a .csv, .jsonl or .parquet file, with `{date}` or `{time}` in its path."""
    keep: list[str] = []
    """Columns of the input to copy beside the scores."""
    explain: int = Field(0, ge=0)
    """How many reasons to give for each prediction."""
    cron: str | None = None
    """The schedule on which `serve` runs it, in UTC."""

    @property
    def is_daily(self) -> bool:
        """Whether a day has one scoring, which a second run replaces. Otherwise each time has its own."""
        fields = (self.cron or "@daily").lower().split()
        if "{time}" in (self.output or "") or fields == ["@hourly"]:
            return False
        minute_hour_and_second = [*fields[:2], *fields[5:6]]
        return all(field.isdecimal() or field.startswith("@") for field in minute_hour_and_second)

    def check_against(self, data: Data, forecast: Forecast | None) -> None:
        """Raises `ValueError` if the spec's kind of model cannot be scored in this way."""
        if not (self.input or self.query or data.cutoffs or forecast):
            raise ValueError("score: needs input or query. Only data.cutoffs and forecast can do without.")
        if forecast and (self.keep or self.explain):
            raise ValueError("score: the rows of a forecast are new, and have no reasons. Leave keep and explain out.")

    @field_validator("output")
    @classmethod
    def _check_output(cls, output: str | None) -> str | None:
        if output and "{date}" not in output and "{time}" not in output:
            raise ValueError('each scoring needs a file of its own. Put {date} in, as in "scores/{date}.parquet".')
        return output

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.input and self.query:
            raise ValueError("the rows come from either input or query. Leave one out.")
        if bool(self.into) == bool(self.output):
            raise ValueError("needs either into, for a table, or output, for dated files.")
        return self
