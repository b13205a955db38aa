"""The settings of each type of feature, and of the pretrained networks that a feature can pass through.

Raise a feature's `revision` when its encoder or one of its defaults changes, so that stored models are trained again.
"""

import os
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import Field, model_validator

from prefect_tensorflow.spec import paths
from prefect_tensorflow.spec.paths import Url
from prefect_tensorflow.spec.section import Section

HUB_SCHEME = "hf://"
MAX_VOCABULARY = 1_000_000
LARGE_VOCABULARY = 30_000
"""In an embedding table with more rows, a training step updates only those that its batch uses."""
Side = Annotated[int, Field(ge=1, le=4096)]
CalendarPart = Literal["time", "year", "month", "day", "weekday", "hour", "minute"]


class Pretrained(Section):
    """The settings that text encoders and image backbones share."""

    code_revision: ClassVar[int] = 1
    """The revision of this package's architectures and its tokeniser. `revision` is that of the weights."""
    source: paths.Url
    """A name on the Hugging Face Hub, or the path or URL of a folder with a model's files."""
    trainable: bool = False
    """Fine-tune it. Otherwise its weights are frozen."""
    revision: str | None = Field(None, min_length=1)
    """A commit, tag or branch on the Hub, by default `main`. For a folder, the revision that a version has recorded."""

    @property
    def is_file(self) -> bool:
        """Whether the source is a .keras file, and not a folder or a name on the Hub."""
        return paths.without_query(self.source).endswith(".keras")

    @property
    def is_on_hub(self) -> bool:
        """Whether the source is a name on the Hub. In a resolved spec, any other is absolute."""
        is_absolute = os.path.isabs(self.source) or paths.is_url(self.source)
        return self.source.startswith(HUB_SCHEME) or not (is_absolute or self.is_file)

    def resolved(self, folder: Path) -> Self:
        """Returns the settings with an absolute `source`, if that is written as a path or names an existing folder."""
        path = paths.resolve(self.source, folder)
        is_path = self.is_file or self.source.startswith((".", "~")) or os.path.isdir(paths.unescape_bytes(path))
        return self.model_copy(update={"source": path}) if is_path else self


class TextEncoderSpec(Pretrained):
    """A pretrained BERT or DistilBERT that turns text into features."""


class Backbone(Pretrained):
    """A pretrained network that turns an image into features."""

    source: paths.Url
    """A timm ResNet, a ViT or a DINOv2, by its name on the Hugging Face Hub or as the path or URL of a folder. Or any
    network as a .keras file."""


class FeatureSpec(Section):
    """The settings that every feature has."""

    column: str
    """The column's name. Two features may use one column."""


class NumberFeature(FeatureSpec):
    """A number."""

    revision: ClassVar[int] = 2
    type: Literal["number"] = "number"
    encoding: Literal["auto", "none", "standard", "min_max", "bins", "piecewise"] = "auto"
    """`none` takes the number as it is; `bins` is one-hot; `piecewise` is a ramp for each bin. `auto` standardises
    without outliers, and adds ramps and an embedding of the exact value where there are rows enough."""
    range: tuple[float, float] = (0.0, 1.0)
    """What `min_max` maps the ends of the training range to. An end that few rows have is rounded outwards."""
    bins: int | None = Field(None, ge=2, le=1000)
    """The number of equally full bins, for `bins` and `piecewise`."""
    boundaries: list[float] | None = Field(None, min_length=1, max_length=1000)
    """Bin boundaries of your own, rising."""
    monotone: Literal["increasing", "decreasing"] | None = None
    """The prediction never falls, or never rises, when this number alone grows. Of two classes, that is the
    probability of the positive label."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("range must be [low, high].")
        if self.range != (0, 1) and self.encoding != "min_max":
            raise ValueError("range needs encoding: min_max.")
        if (self.bins or self.boundaries) and self.encoding not in ("bins", "piecewise"):
            raise ValueError("bins and boundaries need encoding: bins or piecewise.")
        if self.boundaries and (self.bins or self.boundaries != sorted(set(self.boundaries))):
            raise ValueError("boundaries must rise, and take the place of bins.")
        return self


class VocabularySpec(FeatureSpec):
    """The settings of a feature whose values or tokens are looked up in a vocabulary."""

    max_vocabulary: int = Field(10_000, ge=1, le=MAX_VOCABULARY)
    """Only this many of the commonest training values are known; the others share the id "unknown"."""
    min_count: int | None = Field(None, ge=1)
    """Rarer training values count as unknown. By default 2 in a large vocabulary, else 1."""
    hash_buckets: int | None = Field(None, ge=2, le=MAX_VOCABULARY)
    """Hash the values into this many buckets, in place of a vocabulary."""
    dimension: int = Field(16, ge=1, le=4096)
    """The width of the embedding."""


class CategoryFeature(VocabularySpec):
    """One of a set of values."""

    revision: ClassVar[int] = 2
    type: Literal["category"] = "category"
    encoding: Literal["embedding", "one_hot", "hashed"] = "embedding"
    """`hashed` is an embedding of `hash_buckets` buckets, or of `max_vocabulary` if that is absent."""


class TimestampFeature(FeatureSpec):
    """A date or a time."""

    revision: ClassVar[int] = 2
    type: Literal["timestamp"] = "timestamp"
    parts: list[CalendarPart] | None = Field(None, min_length=1)
    """What to learn from. By default the running `time`, and each of `month`, `day`, `weekday` and `hour` whose cycle
    the training rows cover twice. Times with an offset are taken in UTC, or in the `timezone`."""


class TextFeature(VocabularySpec):
    """Free text, as its lower-cased words and symbols."""

    revision: ClassVar[int] = 2
    type: Literal["text"] = "text"
    encoding: Literal["tfidf", "bag_of_words", "embedding"] = "tfidf"
    """How the tokens' embeddings add up: weighted by TF-IDF, summed, or averaged."""
    max_tokens: int = Field(1000, ge=1)
    """Only this many tokens of a text are used."""
    encoder: TextEncoderSpec | None = None
    """A pretrained network in place of the tokens' embeddings."""


class SetFeature(VocabularySpec):
    """Any number of categories: a list, or text with separators."""

    revision: ClassVar[int] = 2
    type: Literal["set"] = "set"
    encoding: Literal["embedding", "multi_hot", "hashed"] = "embedding"
    """`hashed` is an embedding of `hash_buckets` buckets, or of `max_vocabulary` if that is absent."""
    pooling: Literal["sum", "mean", "sqrtn"] = "sqrtn"
    """How the members' embeddings become one."""
    separator: str | None = Field(None, min_length=1)
    """What stands between the members in text. By default the first of `|` `;` `,` that the data has."""


class VectorFeature(FeatureSpec):
    """A list of numbers of fixed length."""

    revision: ClassVar[int] = 2
    type: Literal["vector"] = "vector"
    encoding: Literal["standard", "none"] = "standard"
    """`standard` standardises each position."""


class ImageFeature(FeatureSpec):
    """A picture as a viewer shows it: upright, and with a ground behind what is transparent."""

    revision: ClassVar[int] = 2
    type: Literal["image"] = "image"
    size: tuple[Side, Side] | None = None
    """The [height, width] that images are resized to. By default the backbone's, or else their usual size up to 64."""
    channels: Literal[1, 3] | None = None
    """1 for grey, 3 for colour. By default as the training images are."""
    range: tuple[Literal[0, -1], Literal[1]] = (0, 1)
    """What pixels are scaled to: [0, 1] or [-1, 1]."""
    flip: Literal["horizontal", "vertical", "both"] | None = None
    """Mirror half of the images at random, in training only."""
    crop: float = Field(1.0, gt=0, le=1)
    """Zoom into a random part with at least this share of each side, in training only."""


class SequenceFeature(FeatureSpec):
    """Tokens in their order. The target of `seq2seq` and `ctc` is one too, and is listed here to be changed."""

    revision: ClassVar[int] = 2
    type: Literal["sequence"] = "sequence"
    tokens: Literal["characters", "words", "spaced"] | None = None
    """`words` sets punctuation apart; `spaced` splits at white space alone. By default `words` where most values
    hold a space, and `characters` otherwise and for `ctc`."""
    vocabulary: Url | None = None
    """A file with one token a line, in place of the training rows' tokens. Lists of integers count its lines from 0."""
    max_vocabulary: int = Field(20_000, ge=1, le=MAX_VOCABULARY)
    """Only this many of the commonest training tokens are known."""
    min_count: int | None = Field(None, ge=1)
    """Rarer training tokens count as unknown. By default 2 among more than 2,000 tokens, else 1."""
    max_length: int | None = Field(None, ge=1)
    """A row with more tokens is rejected. By default 512, and for `word2vec` 10,000."""

    @property
    def limits_vocabulary(self) -> bool:
        """Whether `max_vocabulary` or `min_count` differs from its default."""
        return bool(self.min_count) or self.max_vocabulary != SequenceFeature(column=self.column).max_vocabulary


Feature = Annotated[
    NumberFeature
    | CategoryFeature
    | TimestampFeature
    | TextFeature
    | SetFeature
    | VectorFeature
    | ImageFeature
    | SequenceFeature,
    Field(discriminator="type"),
]
FEATURE_CLASSES = {kind.model_fields["type"].default: kind for kind in get_args(get_args(Feature)[0])}
"""The class of each feature type's settings, by the type's name."""
