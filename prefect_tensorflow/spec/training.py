"""How the model is trained."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from prefect_tensorflow.spec.section import Custom, Section, type_defaults_to


class OptimizerSpec(Section):
    """Apart from `type`, the keys are those of the Keras optimizer."""

    learning_rate: float | None = Field(None, gt=0)
    """The step size; by default one that suits the optimizer and the model."""
    global_clipnorm: float | None = Field(None, gt=0)
    """Gradients with a larger norm are scaled down to this."""


class AdamFamily(OptimizerSpec):
    """The settings that Adam and AdamW share."""

    beta_1: float = Field(0.9, ge=0, lt=1)
    """The decay of the gradients' mean."""
    beta_2: float = Field(0.999, ge=0, lt=1)
    """The decay of the squared gradients' mean."""
    epsilon: float = Field(1e-7, gt=0)
    """Keeps the divisor above zero."""


class Adam(AdamFamily):
    """Adam."""

    type: Literal["adam"] = "adam"


class AdamW(AdamFamily):
    """Adam with decoupled weight decay."""

    type: Literal["adamw"] = "adamw"
    weight_decay: float = Field(0.01, ge=0)
    """How fast weights shrink."""


class Sgd(OptimizerSpec):
    """Stochastic gradient descent."""

    type: Literal["sgd"] = "sgd"
    momentum: float = Field(0.0, ge=0, lt=1)
    """The share of the last update that carries over."""


class Ftrl(OptimizerSpec):
    """Follow the regularised leader, for wide linear models."""

    type: Literal["ftrl"] = "ftrl"
    l1_regularization_strength: float = Field(0.0, ge=0, alias="l1")
    """L1 regularisation, which sets weights to zero."""
    l2_regularization_strength: float = Field(0.0, ge=0, alias="l2")
    """L2 regularisation."""


Optimizer = Annotated[Adam | AdamW | Sgd | Ftrl, Field(discriminator="type"), type_defaults_to("adam")]


class Input(Section):
    """The order in which training rows arrive."""

    shuffle_files: int = Field(10_000, ge=1)
    """The shuffle buffer for shards; 1 keeps their order."""
    shuffle_records: int | None = Field(None, ge=1)
    """The shuffle buffer for records; 1 keeps their order. By default as many as fit in 64 MB."""
    cycle_length: int = Field(16, ge=1)
    """How many shards are read in turn."""
    block_length: int = Field(16, ge=1)
    """How many records are taken from a shard in one turn."""
    drop_remainder: bool = False
    """Leave out an epoch's smaller last batch. Validation and the test never do."""
    bucket_boundaries: list[PositiveInt] | None = None
    """For sequence models, which batch rows of like length: the lengths, in tokens or scaled pixels of the input, at
    which a new bucket starts. By default at every length; `[]` mixes all."""
    cache_mb: int = Field(256, ge=0)
    """Transformed rows stay in memory if they fit in this. It changes no result."""


class Validation(Section):
    """When the model is scored on the validation split."""

    every_steps: int | None = Field(None, ge=1)
    """Steps between two validations. By default an epoch, but at least 25 and at most 2,000."""
    delay_steps: int = Field(0, ge=0)
    """No validation before this step."""
    delay_seconds: float = Field(0, ge=0)
    """No validation before training has run this long. The result then depends on the machine's speed."""
    min_seconds_between: float = Field(0, ge=0)
    """Skip a validation that comes sooner after the last. The result then depends on the machine's speed."""
    max_steps: int | None = Field(None, ge=1)
    """Score at most this many batches."""


class Train(Section):
    """How the model is trained."""

    epochs: int | None = Field(None, ge=0)
    """Passes over the training rows; 0 for no limit. By default enough for early stopping to decide."""
    max_steps: int | None = Field(None, ge=1)
    """Stop after this many batches."""
    max_seconds: float | None = Field(None, gt=0)
    """Stop after training this long, over all attempts. The result then depends on the machine's speed."""
    batch_size: int | None = Field(None, ge=1)
    """Rows in a step, over all devices. By default it grows with the data."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides the first weights, the order of rows, and dropout."""
    optimizer: Optimizer = Adam()
    """The optimizer and its settings."""
    early_stopping: bool | None = None
    """Stop when the validation loss no longer falls. By default on, unless `epochs` or `max_steps` sets a length."""
    patience: int | None = Field(None, ge=1)
    """How many validations without a gain end the training. By default 5, and for `word2vec` 2."""
    weights: Literal["best", "latest"] = "best"
    """Export the weights of the best validation, or of the last step."""
    average_weights: bool = True
    """Validate and export a moving average of the weights, which is steadier than the weights themselves."""
    loss: Literal["auto", "squared_error", "poisson", "tweedie"] = "auto"
    """For a regression. `poisson` and `tweedie` learn the logarithm of the mean, and `auto` takes them for counts and
    for long-tailed targets that are never negative."""
    class_weights: Literal["balanced"] | dict[str, NonNegativeFloat] | None = None
    """`balanced`, or a weight for each label. They shift the decisions, and not the probabilities."""
    weight_column: str | None = None
    """A column that weighs each row, in the loss and in the metrics."""
    warm_start: bool = False
    """Start from the current model's weights."""
    refit: bool | None = None
    """Once the model has passed, train it again with the latest rows too, and publish that one. By default on with a
    split by time."""
    hooks: list[Custom] = []
    """`TrainingHook`s, called after each validation."""
    input: Input = Input()
    validation: Validation = Validation()
    steps_per_execution: int = Field(256, ge=1)
    """The most steps taken without returning to Python. It changes no result."""
    checkpoint_every_steps: int | None = Field(None, ge=1)
    """Save a checkpoint at every multiple of this step."""
    checkpoint_every_seconds: float = Field(30, gt=0)
    """Save a checkpoint when the last is this old."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` uses the GPUs if there are any; `gpu` insists on them."""
    deterministic: bool = False
    """Use only a GPU's deterministic operations, so that a training repeats bit for bit there as it does on a CPU."""
    xla: bool | None = None
    """Compile the training step with XLA. By default all of it or the optimizer, where that is faster."""
    mixed_precision: Literal["float16", "bfloat16"] | None = None
    """Compute in 16 bits. The exported model always computes in 32."""

    @model_validator(mode="after")
    def _check_that_it_ends(self) -> Self:
        if self.epochs == 0 and not (self.max_steps or self.max_seconds) and self.early_stopping is False:
            raise ValueError("with epochs: 0 and no early stopping, training never ends. Set max_steps.")
        return self

    def refits(self, is_split_by_time: bool) -> bool:
        """Whether a model that has passed is refitted, by the setting or by its default for this kind of split."""
        return is_split_by_time if self.refit is None else self.refit

    @property
    def stops_early(self) -> bool:
        """Whether early stopping is on, by the setting or by its default."""
        if self.early_stopping is None:
            return not (self.epochs or self.max_steps)
        return self.early_stopping
