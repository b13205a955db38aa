"""The section `tune`: its budget and its space, whose keys are found, set and checked in a spec."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Self

from pydantic import Field, JsonValue, model_validator

from prefect_tensorflow.errors import InvalidSpecError, quoted, suggestion
from prefect_tensorflow.spec import loading
from prefect_tensorflow.spec.section import Section
from prefect_tensorflow.spec.training import OptimizerSpec

TUNABLE_SECTIONS = ("model", "train", "features")
_Apply = Callable[[dict[str, Any]], object]
"""Sets values of tuned keys in a spec, and raises `InvalidSpecError` if that is then invalid."""
_OTHER_LOSS = "changes what the validation loss means, so trials could not be compared"
_FIXED_KEYS = {
    _OTHER_LOSS: (
        *("model.type", "model.effort", "model.folds", "model.max_rows"),
        *("model.vocab_size", "model.min_count", "model.skip_window", "model.num_skips", "model.subsample"),
        *("model.negatives", "train.class_weights", "train.weight_column", "train.validation.max_steps"),
        "train.loss",
    ),
    "decides how the data is preprocessed, which is done once for all trials": (
        *("model.height", "features.*.column", "features.*.type", "features.*.separator", "features.*.tokens"),
        *("features.*.max_length", "features.*.vocabulary"),
    ),
    "names code or a file": (
        *("model.class", "model.backbone.source", "model.backbone.revision", "train.hooks"),
        *("features.*.encoder.source", "features.*.encoder.revision"),
    ),
    "is a promise about the model, which a trial must not drop": ("features.*.monotone",),
    "does not change the model": (
        *("train.device", "train.steps_per_execution", "train.input.cache_mb"),
        *("train.checkpoint_every_steps", "train.checkpoint_every_seconds"),
    ),
}
_MOST_COMBINATIONS = 100
"""How many combinations of the other keys are tried, to find one with which a value is valid."""


class Dimension(Section):
    """A setting that is tuned, with a range or a list of values."""

    key: str
    """A key under `model` or `train`, such as `model.dropout`, or `features.COLUMN.KEY` for a listed feature."""
    low: float | None = None
    """The least value. Only whole numbers are tried where the key takes no others."""
    high: float | None = None
    """The greatest value."""
    log: bool = False
    """Search the range by orders of magnitude."""
    values: list[JsonValue] = []
    """The values to try, in place of a range."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.values:
            if self.low is not None or self.high is not None or self.log:
                raise ValueError("values takes the place of low, high and log. Give a list or a range.")
        elif self.low is None or self.high is None:
            raise ValueError("give both low and high, or else values.")
        elif self.low >= self.high:
            raise ValueError("low must be below high.")
        elif self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0.")
        return self

    @property
    def extremes(self) -> list[Any]:
        """The listed values, or both ends of the range."""
        return self.values or [self.low, self.high]


class Tune(Section):
    """A search for the settings with the lowest validation loss. It takes place if it has a budget."""

    trials: int | None = Field(None, ge=1)
    """The most trainings. The first has the spec's own settings."""
    max_seconds: float | None = Field(None, gt=0)
    """No trial starts after the finished ones have taken this long. The result then depends on the machine's speed."""
    space: list[Dimension] = []
    """The settings to search. By default those that matter most to the model family."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.space and not self.has_budget:
            raise ValueError("a space needs a budget. Set trials, max_seconds or both.")
        return self

    @property
    def has_budget(self) -> bool:
        return bool(self.trials or self.max_seconds)


def path_of_key(key: str, columns: Sequence[str]) -> list[str]:
    """Returns the path of a tuned key, in which a feature is named by its position among these columns.

    With the columns `age` and `city`, the key `features.city.dimension` gives `["features", "1", "dimension"]`.
    """
    section, _, rest = key.partition(".")
    if section not in TUNABLE_SECTIONS or not rest:
        raise InvalidSpecError("write a key under model, train or features, such as train.batch_size.")
    if section != "features":
        return key.split(".")
    # A column's name may hold dots.
    if column := max((column for column in columns if rest.startswith(f"{column}.")), key=len, default=None):
        first, *others = (position for position, name in enumerate(columns) if name == column)
        if others:
            raise InvalidSpecError(f"several features use that column. Name one by its position, as features.{first}.")
        return [section, str(first), *rest.removeprefix(f"{column}.").split(".")]
    position, *keys = rest.split(".")
    if keys and position in map(str, range(len(columns))):
        return [section, position, *keys]
    advice = suggestion(position, columns) if columns and position not in columns else ""
    raise InvalidSpecError(f"write features.COLUMN.KEY, and list the column under features with its type. {advice}")


def set_tuned_keys(settings: dict[str, Any], values: Mapping[str, Any]) -> None:
    """Sets tuned keys in the dump of a spec."""
    if "train.optimizer.type" in values:
        optimizer = settings["train"]["optimizer"]  # Another type takes over only the settings that all have.
        if optimizer["type"] != values["train.optimizer.type"]:
            settings["train"]["optimizer"] = {key: optimizer[key] for key in OptimizerSpec.model_fields}
    for key, value in values.items():
        path = ".".join(path_of_key(key, _columns(settings)))
        try:
            loading.apply_override(settings, f"{path}={json.dumps(value, ensure_ascii=False)}")
        except InvalidSpecError:
            raise InvalidSpecError("the spec has no such place. Tune the whole of its parent, with values.") from None


def check_space(space: Sequence[Dimension], settings: dict[str, Any], apply: _Apply) -> None:
    """Raises `ValueError` unless each key can be tuned in the spec with this dump, over all of its range."""
    paths: list[list[str]] = []
    for number, dimension in enumerate(space):
        with _naming_in_errors(number, dimension):
            path = path_of_key(dimension.key, _columns(settings))
            if reason := _why_fixed(path, settings):
                raise InvalidSpecError(f"it {reason}. Take it out of the space.")
            if any(_overlaps(path, earlier) for earlier in paths):
                raise InvalidSpecError("an earlier key sets it, or a part of it. Keep one of the two.")
            paths.append(path)
    for number, dimension in enumerate(space):
        with _naming_in_errors(number, dimension):
            for value in dimension.extremes:
                _check_value({dimension.key: value}, [*space[:number], *space[number + 1 :]], apply)


@contextlib.contextmanager
def _naming_in_errors(number: int, dimension: Dimension) -> Iterator[None]:
    try:
        yield
    except InvalidSpecError as error:
        raise ValueError(f"tune.space[{number}]: {quoted(dimension.key)}: {error}".rstrip()) from None


def _check_value(own: dict[str, Any], others: list[Dimension], apply: _Apply) -> None:
    """Raises unless the value is valid alone, beside one other key's value, or beside a combination of those."""
    try:
        apply(own)
    except InvalidSpecError:
        choices = [[{other.key: value} for value in other.extremes] for other in others]
        singles = ([choice] for choice in itertools.chain(*choices))
        combinations = itertools.product(*([{}, *of_key] for of_key in choices))  # A key may also keep its value.
        for parts in itertools.chain(singles, itertools.islice(combinations, _MOST_COMBINATIONS)):
            with contextlib.suppress(InvalidSpecError):
                apply({key: value for part in (*parts, own) for key, value in part.items()})
                return
        raise


def _why_fixed(path: list[str], settings: dict[str, Any]) -> str | None:
    """Returns why a key must be the same in all trials, or None if it need not."""
    if path[0] == "features" and _columns(settings)[int(path[1])] == settings["target"]:
        return _OTHER_LOSS
    if path == ["train", "batch_size"] and settings["train"]["validation"]["max_steps"]:
        return "decides which rows are validated on, as train.validation.max_steps is set"
    for reason, keys in _FIXED_KEYS.items():
        for fixed in (key.split(".") for key in keys):
            if _overlaps(path, fixed):
                return reason if len(path) >= len(fixed) else f"holds {'.'.join(fixed)}, which {reason}"
    return None


def _overlaps(path: list[str], pattern: list[str]) -> bool:
    """Whether the two lead to the same key, or one to a section that holds the other."""
    return all(map(fnmatchcase, path, pattern))


def _columns(settings: dict[str, Any]) -> list[str]:
    return [feature["column"] for feature in settings["features"]]
