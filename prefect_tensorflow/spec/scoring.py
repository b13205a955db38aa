"""What is scored on a schedule, and where the scores go."""

from prefect_tensorflow.spec.section import Section


class Score(Section):
    """What `predict` does when it is given neither an input nor an output."""

    cron: str | None = None
    """The schedule on which `serve` runs it, in UTC."""
