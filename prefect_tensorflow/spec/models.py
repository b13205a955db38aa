"""The settings of each model family, and the traits by which the rest of the package knows what it can do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, TypeAdapter, ValidationError, model_validator

from prefect_tensorflow.spec.features import MAX_VOCABULARY, Backbone
from prefect_tensorflow.spec.section import Custom, Section, type_defaults_to


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a model family needs and does. Code outside the family reads these, and never asks which family it is.

    The defaults describe a network that learns any kind of target from any features. tests/models/test_traits.py
    checks every family's traits against its behaviour.
    """

    task: Literal["embedding", "translation", "transcription"] | None = None
    """The task that the family brings with it. With None, the spec or the target's values decide."""
    needs_target: bool = True
    learns_from_one_column: bool = False
    """Whether its only input is one sequence or image, which it encodes itself. Other columns are not features."""
    required_feature: str | None = None
    """A type of feature that it cannot do without."""
    trains_networks: bool = True
    """Whether it learns by gradient descent, and so uses a GPU and `train.optimizer`, and can fine-tune an encoder."""
    is_blend: bool = False
    """Whether it mixes several models. A warm start takes a blend's weights only into another blend."""
    can_be_monotone: bool = False
    """Whether its predictions keep the order that a number's `monotone` asks for."""
    has_beam_search: bool = False
    """Whether `export.beam_width` applies."""
    backbone: Backbone | None = None
    """The pretrained network that its images pass through."""
    line_height: int | None = None
    """The height that it scales its input to, if that is an image of a line of text."""
    vocabulary_size: int | None = None
    """The most tokens that it knows, if the model's settings decide that and not the feature's."""
    vector_size: int = 0
    """The width of the vectors that it predicts, if it does."""


class ModelSpec(Section):
    """The base of each family's settings."""

    revision: ClassVar[int]
    """Raise it when the family's results or one of its defaults change, so that stored models are trained again."""

    @property
    def traits(self) -> Traits:
        return Traits()


class LinearModel(ModelSpec):
    """Linear or logistic regression."""

    revision = 1
    type: Literal["linear"] = "linear"

    @property
    def traits(self) -> Traits:
        return Traits(can_be_monotone=True)


class DenseLayers(Section):
    """The settings of the families that end in dense layers."""

    hidden_units: list[PositiveInt] = Field([128, 64], min_length=1)
    """The width of each hidden layer."""
    activation: Literal["relu", "gelu", "silu", "tanh"] = "relu"
    """The activation of the hidden layers."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The share of each hidden layer's outputs that is dropped in training."""


class DnnModel(DenseLayers, ModelSpec):
    """A stack of dense layers. Images first pass through the default convolutions of `cnn`."""

    revision = 1
    type: Literal["dnn"] = "dnn"

    @property
    def traits(self) -> Traits:
        return Traits(can_be_monotone=True)


class TreeSettings(Section):
    """How gradient-boosted trees are grown."""

    learning_rate: float = Field(0.05, gt=0, le=1)
    """The share of each tree's correction that is applied."""
    max_depth: int = Field(6, ge=1, le=16)
    """The most splits on the way to a leaf."""
    min_child_weight: float = Field(1.0, ge=0)
    """The least curvature of the loss in a leaf. In a regression, that is its number of rows."""
    row_share: float = Field(0.8, gt=0, le=1)
    """The share of the rows that each tree is grown on."""
    column_share: float = Field(0.5, gt=0, le=1)
    """The share of the columns that each split chooses from."""
    l2: float = Field(3.0, ge=0)
    """L2 regularisation of the leaves' values."""
    pairs: bool = True
    """Also split on the differences between numbers that are correlated."""
    one_hot: bool = False
    """Split a category into one value and all others. Otherwise a split takes any subset of its values."""


class TreesModel(TreeSettings, ModelSpec):
    """Gradient-boosted trees, for tables."""

    revision = 3
    type: Literal["trees"] = "trees"
    max_rows: int = Field(1_000_000, ge=100)
    """With more training rows, the trees learn from a random sample of about this many, or fewer in a wide table."""

    @property
    def traits(self) -> Traits:
        return Traits(trains_networks=False, can_be_monotone=True)


class BlendedTrees(TreeSettings):
    """The settings that all trees of a blend have."""

    learning_rate: float | None = Field(None, gt=0, le=1)  # type: ignore[assignment]
    """The share of each tree's correction that is applied. By default it follows `effort` and the number of rows."""


class ShallowTrees(BlendedTrees):
    """The shallow trees of a blend, which suit noisy targets."""

    max_depth: int = Field(3, ge=1, le=16)
    """The most splits on the way to a leaf."""
    column_share: float = Field(0.3, gt=0, le=1)
    """The share of the columns that each split chooses from."""
    pairs: bool = False
    """Also split on the differences between numbers that are correlated."""
    one_hot: bool = True
    """Split a category into one value and all others. Otherwise a split takes any subset of its values."""


class MiddlingTrees(BlendedTrees):
    """The trees of a blend that every effort has."""

    max_depth: int = Field(5, ge=1, le=16)
    """The most splits on the way to a leaf."""


class DeepTrees(BlendedTrees):
    """The deep trees of a blend, which suit targets that depend on many columns at once."""

    max_depth: int = Field(10, ge=1, le=16)
    """The most splits on the way to a leaf."""
    column_share: float = Field(0.3, gt=0, le=1)
    """The share of the columns that each split chooses from."""
    l2: float = Field(8.0, ge=0)
    """L2 regularisation of the leaves' values."""


class BlendedNetworks(DenseLayers):
    """The networks of a blend."""

    hidden_units: list[PositiveInt] | None = Field(None, min_length=1)  # type: ignore[assignment]
    """The width of each hidden layer. By default three layers, whose width follows `effort` and the number of rows."""
    activation: Literal["relu", "gelu", "silu", "tanh"] = "silu"
    """The activation of the hidden layers."""
    dropout: float = Field(0.05, ge=0, lt=1)
    """The share of each hidden layer's outputs that is dropped in training."""


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a blend trains at one effort. The size of its networks follows the effort too."""

    members: tuple[str, ...]
    folds: Mapping[int, int]
    """The number of folds below each number of rows, which rise. With more rows, the validation split is enough."""
    learning_rate: float
    """That of the trees on a small table. Their cost is about its inverse."""
    tree_length: int = 50
    """The most rounds of trees, times their learning rate."""
    tree_cells: int = 25_000_000
    """Limits what a round of trees reads: the rows times the columns times the classes times the folds."""
    smooth_rows: int = 20_000
    """With more training rows, `linear` and `kernel` are left out, as the others then find all that they do."""
    random_features: int = 0
    """The most that the member `kernel` has."""

    def folds_for(self, rows: int) -> int:
        return next((folds for most_rows, folds in self.folds.items() if rows < most_rows), 1)


Effort = Literal["low", "medium", "high"]
BUDGETS: dict[Effort, Budget] = {
    "low": Budget(members=("linear", "ngrams", "trees"), folds={2000: 3}, learning_rate=0.15),
    "medium": Budget(
        members=("networks", "linear", "kernel", "ngrams", "shallow_trees", "trees", "deep_trees"),
        folds={20_000: 5},
        learning_rate=0.06,
        random_features=512,
    ),
    "high": Budget(
        members=("networks", "linear", "kernel", "ngrams", "shallow_trees", "trees", "deep_trees"),
        folds={20_000: 10, 100_000: 5},
        learning_rate=0.03,
        tree_length=90,
        tree_cells=100_000_000,
        smooth_rows=100_000,
        random_features=1024,
    ),
}


class AutoModel(ModelSpec):
    """A blend of networks and gradient-boosted trees, for tables. The settings under `train` apply to the networks."""

    revision = 3
    type: Literal["auto"] = "auto"
    effort: Effort = "medium"
    """Which members are trained, and for how long. `low` is for exploring, and `high` for the nightly run."""
    folds: int | None = Field(None, ge=1, le=20)
    """How many networks and forests are trained, each without one fold of the rows. With 1, they do without the
    validation rows. By default it follows `effort` and the number of rows."""
    networks: BlendedNetworks = BlendedNetworks()
    shallow_trees: ShallowTrees = ShallowTrees()
    trees: MiddlingTrees = MiddlingTrees()
    deep_trees: DeepTrees = DeepTrees()
    max_rows: int = Field(500_000, ge=100)
    """The trees learn from a random sample of at most about this many rows, divided by the number of folds."""

    @property
    def budget(self) -> Budget:
        return BUDGETS[self.effort]

    @property
    def traits(self) -> Traits:
        return Traits(is_blend=True, can_be_monotone=True, trains_networks="networks" in self.budget.members)


class CnnModel(DenseLayers, ModelSpec):
    """Convolutions for each image, and then dense layers over all features."""

    revision = 1
    type: Literal["cnn"] = "cnn"
    hidden_units: list[PositiveInt] = [128]
    """The width of each hidden layer."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """The share of the convolutions' and each hidden layer's outputs that is dropped in training."""
    filters: list[PositiveInt] | None = Field(None, min_length=1)
    """The filters of each convolution, which halves the image. By default 32, 64, ... until it is 8 pixels wide."""
    backbone: Backbone | None = None
    """A pretrained network in place of the convolutions."""

    @property
    def traits(self) -> Traits:
        return Traits(required_feature="image", can_be_monotone=True, backbone=self.backbone)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.filters and self.backbone:
            raise ValueError("a backbone takes the place of filters. Give only one of them.")
        return self


class Word2VecModel(ModelSpec):
    """Word vectors from plain text, by skip-gram with sampled negatives. It takes no target."""

    revision = 1
    type: Literal["word2vec"] = "word2vec"
    dimension: int = Field(100, ge=1, le=4096)
    """The width of a vector."""
    vocab_size: int = Field(50_000, ge=2, le=MAX_VOCABULARY)
    """Only this many of the commonest words get a vector."""
    min_count: int = Field(5, ge=1)
    """Rarer words get no vector."""
    skip_window: int = Field(5, ge=1, le=100)
    """How many words to each side are a word's context."""
    num_skips: int | None = Field(None, ge=1)
    """How many of those are drawn for each word. By default all count, the nearer the more."""
    subsample: float = Field(1e-3, ge=0, lt=1)
    """Words with more than this share of the text are left out at random; 0 keeps all."""
    negatives: int = Field(5, ge=1, le=1000)
    """Random words for each true pair, up to one less than the vocabulary."""

    @property
    def traits(self) -> Traits:
        return Traits(
            task="embedding",
            needs_target=False,
            learns_from_one_column=True,
            vocabulary_size=self.vocab_size,
            vector_size=self.dimension,
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.num_skips or 0) > 2 * self.skip_window:
            raise ValueError("num_skips can be at most twice skip_window.")
        return self


class Seq2SeqModel(ModelSpec):
    """A Transformer that turns one sequence into another."""

    revision = 2
    type: Literal["seq2seq"] = "seq2seq"
    dimension: int = Field(128, ge=2, le=4096)
    """The width of the embeddings and of each layer."""
    layers: int = Field(3, ge=1, le=48)
    """The layers of the encoder, and of the decoder."""
    heads: int = Field(4, ge=1)
    """The heads of each attention."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The share of each layer's outputs that is dropped in training."""

    @property
    def traits(self) -> Traits:
        return Traits(task="translation", learns_from_one_column=True, has_beam_search=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dimension % self.heads:
            raise ValueError("dimension must be a multiple of heads.")
        return self


class CtcModel(ModelSpec):
    """Reads a line of text from an image of any width."""

    revision = 2
    type: Literal["ctc"] = "ctc"
    height: int = Field(32, ge=8, le=256)
    """Images are scaled to this height. Each token then needs 4 pixels of width."""
    dimension: int = Field(128, ge=1, le=4096)
    """The width of the layers along the line."""
    layers: int = Field(3, ge=0, le=48)
    """The convolutions along the line. Each lets a token see 8 pixels further to each side."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The share of each such layer's outputs that is dropped in training."""
    augment: bool = True
    """Scale, shift, tilt and slant each line a little at random, in training only."""

    @property
    def traits(self) -> Traits:
        return Traits(task="transcription", learns_from_one_column=True, line_height=self.height)


class PluginModel(Custom, ModelSpec):
    """A network of your own: a `CustomModel`."""

    revision = 1


def _type_implied_by(settings: dict[str, Any]) -> str:
    """The family of settings that name none: the default, unless they are those of a single network."""
    return "dnn" if settings and settings.keys().isdisjoint(AutoModel.model_fields) else "auto"


Model = Annotated[
    AutoModel | DnnModel | LinearModel | TreesModel | CnnModel | Word2VecModel | Seq2SeqModel | CtcModel | PluginModel,
    Field(discriminator="type"),
    type_defaults_to(_type_implied_by),
]


def traits_of(model: object) -> Traits:
    """Returns the traits of a value for the key `model`, such as "trees". An invalid one has the default traits."""
    try:
        return TypeAdapter[Model](Model).validate_python(model).traits
    except ValidationError:
        return Traits()
