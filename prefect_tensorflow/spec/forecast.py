"""What a forecast is to give, and how its series are read."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveInt, field_validator

from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.section import Section

Gaps = Literal["zero", "missing"]
MAX_HORIZON = 1000
_NAMED_FREQUENCIES = {
    "hourly": "1h",
    "daily": "1d",
    "weekly": "1w",
    "monthly": "1mo",
    "quarterly": "3mo",
    "yearly": "1y",
}


class Forecast(Section):
    """How far each series is continued, and what is known of that time."""

    revision: ClassVar[int] = 1
    """Raise it when the forecaster's results change, so that stored models are trained again."""

    horizon: int = Field(ge=1, le=MAX_HORIZON)
    """How many periods are forecast."""
    known: list[str] = []
    """Columns whose values are known in advance, such as planned prices. Other columns are used only from the past."""
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = Field([0.1, 0.5, 0.9], max_length=99)
    """The quantiles that are given besides the median and the mean."""
    frequency: Duration | None = None
    """The length of a period, such as `1h`, `1d`, `1w`, `1mo`, `3mo` or `1y`, or a plain number if the times are
    numbers. By default it is inferred."""
    season: PositiveInt | Annotated[list[PositiveInt], Field(min_length=1, max_length=3)] | None = None
    """After how many periods the series repeat, such as 7 for days, or a list such as `[24, 168]`. With 1 they do not.
    By default it is inferred."""
    gaps: Gaps | None = None
    """Whether a period without a row has the value zero or a missing one. By default it is inferred."""

    @field_validator("frequency", mode="before")
    @classmethod
    def _accept_names(cls, given: Any) -> Any:
        return _NAMED_FREQUENCIES.get(given, given) if isinstance(given, str) else given

    @field_validator("quantiles")
    @classmethod
    def _sort(cls, quantiles: list[float]) -> list[float]:
        return sorted(set(quantiles))
