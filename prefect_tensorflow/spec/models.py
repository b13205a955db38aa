"""The model families."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from prefect_tensorflow.spec.section import Section, type_defaults_to


class LinearModel(Section):
    """Linear or logistic regression."""

    type: Literal["linear"] = "linear"


class DnnModel(Section):
    """A stack of dense layers."""

    type: Literal["dnn"] = "dnn"
    hidden_units: list[PositiveInt] = Field([128, 64], min_length=1)
    """The width of each hidden layer."""
    activation: Literal["relu", "gelu", "silu", "tanh"] = "relu"
    """The activation of the hidden layers."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The share of each hidden layer's outputs that is dropped in training."""


Model = Annotated[DnnModel | LinearModel, Field(discriminator="type"), type_defaults_to("dnn")]
