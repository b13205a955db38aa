"""The time of a scoring, and what follows from it: its name, its version, and the time that the rows are scored at."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.storage.workspace import Workspace

_SQL_TOKEN = re.compile(
    r"""
      (?<!\w)[eE]'(?:[^'\\]|\\.|'')*'               # PostgreSQL's text with escapes,
    | (?<![\w$])(?P<tag>\$(?!\d)\w*\$).*?(?P=tag)   # and its text between dollar signs
    | '[^']*' | "[^"]*" | `[^`]*`                   # Text and names
    | --[^\n]* | /\*.*?\*/                          # Comments
    | (?<![:\w])(?P<parameter>:as_of)\b
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class ScoringTime:
    """The time as of which rows are scored.

    Example:
        time = ScoringTime.parse("2024-06-01T04:00Z", is_daily=True)
        assert time.name == "2024-06-01"
        assert time.in_path("scores/{date}.csv") == "scores/2024-06-01.csv"
    """

    given: datetime
    """Without a zone, it is in UTC, and for the model on the clock of its own times."""
    is_daily: bool

    @classmethod
    def parse(cls, written: str | None, is_daily: bool) -> Self:
        """Returns the time that is written in ISO 8601, or else the present."""
        try:
            return cls(datetime.now(UTC) if written in (None, "now") else datetime.fromisoformat(written), is_daily)
        except ValueError:
            advice = "Give a time such as 2024-06-01 or 2024-06-01T08:00. Any other kind needs --output."
            raise InvalidSpecError(f"as_of: {quoted(written)} cannot date a scoring. {advice}") from None

    @property
    def utc(self) -> datetime:
        return self.given.astimezone(UTC) if self.given.tzinfo else self.given.replace(tzinfo=UTC)

    @property
    def name(self) -> str:
        """What identifies the scoring: a run of the same name replaces its rows."""
        return f"{self.utc:%Y-%m-%d}" if self.is_daily else f"{self.utc:%Y-%m-%dT%H:%M:%S}"

    @property
    def is_backfill(self) -> bool:
        return datetime.now(UTC) - self.utc > timedelta(days=1)

    @property
    def is_far_ahead(self) -> bool:
        return self.utc - datetime.now(UTC) > timedelta(days=1)

    def in_path(self, path: str) -> str:
        """Returns the path with `{date}` and `{time}` filled in. Some filesystems take no colon."""
        return path.replace("{date}", f"{self.utc:%Y-%m-%d}").replace("{time}", f"{self.utc:%Y-%m-%dT%H-%M-%S}")

    def in_sql(self, sql: str, is_postgres: bool) -> str:
        """Returns the SQL with this time in place of each `:as_of` that is outside text, names and comments.

        With a driver's parameters, a % or a colon elsewhere in the SQL would gain a meaning.
        """
        text = f"{self.utc:%Y-%m-%d %H:%M:%S}"
        literal = f"(timestamptz '{text}+00')" if is_postgres else f"('{text}')"
        return _SQL_TOKEN.sub(lambda token: literal if token["parameter"] else token[0], sql)

    def on_clock_of(self, column: Column) -> str:
        """Returns the time as a column of timestamps would hold it. Local times of no known zone go by this machine."""
        zone = ZoneInfo(column.timezone) if column.timezone else None if column.has_local_times else UTC
        return f"{self.given.astimezone(zone) if self.given.tzinfo else self.given:%Y-%m-%dT%H:%M:%S}"


def version_at(time: ScoringTime, workspace: Workspace) -> tuple[Version, list[str]]:
    """Returns the version that was current at that time, or else the current one. A note tells of either."""
    current, when = versions.kept(workspace), f"{time.utc:%Y-%m-%d %H:%M} UTC"
    kept = versions.served_numbers(workspace)
    then = next((v for v in versions.newest_first(workspace) if v.published and v.published <= time.utc), None)
    if then and then.number >= current.number:
        return current, []
    if then and then.number in kept:
        return then, [f"Version {then.number} was current at {when}. For the current one, pass version {kept[-1]}."]
    problem = f"Version {then.number} is no longer kept, but" if then else "No version"
    return current, [
        f"{problem} was current at {when}. Version {current.number} takes its place, and may have learned from what "
        "happened later."
    ]
