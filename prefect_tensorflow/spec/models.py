"""The model families."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from prefect_tensorflow.spec.custom import Custom
from prefect_tensorflow.spec.paths import Url
from prefect_tensorflow.spec.section import Section, type_defaults_to


class LinearModel(Section):
    """Linear or logistic regression."""

    type: Literal["linear"] = "linear"


class DenseLayers(Section):
    hidden_units: list[PositiveInt] = Field([128, 64], min_length=1)
    """The width of each hidden layer."""
    activation: Literal["relu", "gelu", "silu", "tanh"] = "relu"
    """The activation of the hidden layers."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The share of each hidden layer's outputs that is dropped in training."""


class DnnModel(DenseLayers):
    """A stack of dense layers. Images first pass through the default convolutions of `cnn`."""

    type: Literal["dnn"] = "dnn"


class Backbone(Section):
    """A pretrained network that turns an image into features."""

    source: Url
    """A timm ResNet on the Hugging Face Hub, such as `timm/resnet18.a1_in1k`, or the path or URL of a .keras file."""
    trainable: bool = False
    """Fine-tune it. Otherwise its weights are frozen."""

    @property
    def is_file(self) -> bool:
        return self.source.partition("?")[0].endswith(".keras")


class CnnModel(DenseLayers):
    """Convolutions for each image, and then dense layers over all features."""

    type: Literal["cnn"] = "cnn"
    hidden_units: list[PositiveInt] = [128]
    """The width of each hidden layer."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """The share of the convolutions' and each hidden layer's outputs that is dropped in training."""
    filters: list[PositiveInt] | None = Field(None, min_length=1)
    """The filters of each convolution, which halves the image. By default 32, 64, ... until it is 8 pixels wide."""
    backbone: Backbone | None = None
    """A pretrained network in place of the convolutions."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.filters and self.backbone:
            raise ValueError("a backbone takes the place of filters. Give only one of them.")
        return self


Model = Annotated[DnnModel | LinearModel | CnnModel | Custom, Field(discriminator="type"), type_defaults_to("dnn")]
