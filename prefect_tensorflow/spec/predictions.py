"""What the exported model makes of its scores: decisions, calibrated probabilities and intervals."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from prefect_tensorflow.spec.section import Section


class Threshold(Section):
    """The probability from which a row counts as positive. Give one of the keys."""

    precision: float | None = Field(None, gt=0, le=1)
    """The lowest threshold at which this share of the positive answers is right."""
    recall: float | None = Field(None, gt=0, le=1)
    """The threshold that finds this share of the positive rows with the fewest false alarms."""
    maximize: Literal["f1"] | None = None
    """The threshold at which this metric is best."""
    value: float | None = Field(None, ge=0, le=1)
    """This very threshold."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(given is not None for _, given in self) != 1:
            raise ValueError("give one of precision, recall, maximize and value.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _take_a_number_as_value(cls, given: object) -> object:
        # As a number, true would be the threshold 1, at which no row is positive.
        if isinstance(given, bool | str):
            raise ValueError("should be a probability, or a requirement such as {recall: 0.8} or {maximize: f1}.")
        return {"value": given} if isinstance(given, int | float) else given


class Predictions(Section):
    """What is fitted on held-out rows after training, and built into the model. A change needs no new training."""

    revision: ClassVar[int] = 2
    """That of the code which fits calibration, thresholds and intervals."""
    threshold: Threshold | None = None
    """For two classes, and for each label of `multilabel`. By default the likelier of two classes is the answer. A
    label, and a rare class that is hardly ever the likelier, get the threshold with the best F1."""
    calibration: Literal["auto", "none"] | None = None
    """`auto` rescales the probabilities so that they match how often the classes occur. It is the default with a
    threshold or with class weights."""
    interval: float | None = Field(None, gt=0, lt=1)
    """For a regression: add `lower` and `upper`, between which this share of the true values lies."""
