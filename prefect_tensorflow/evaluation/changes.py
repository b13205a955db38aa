"""How a run's files and settings differ from those of a published version."""

import json
from dataclasses import dataclass
from typing import Any

from prefect_tensorflow.execution.differences import SECTIONS_WITHOUT_EFFECT, changed_paths, file_changes
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.records import fingerprint_of, without_defaults
from prefect_tensorflow.storage.sources import without_queries

# These say where and how a run works or what becomes of its model, or name the files, which are compared by content.
_WITHOUT_EFFECT = {
    *((section,) for section in SECTIONS_WITHOUT_EFFECT),
    *(("export", key) for key in ("keep", "approval", "mlflow")),
    *(("data", key) for key in ("train", "validation", "test", "exclude")),
}
_VALUE_LENGTH = 80


def recorded_settings(spec: Spec) -> dict[str, Any]:
    """The settings that differ from their defaults, as a version records them."""
    return without_queries(without_defaults(without_beam_options(spec)))


def without_beam_options(spec: Spec) -> Spec:
    """The spec without `beam.options`, which may hold a token and so are not stored."""
    return spec.model_copy(update={"beam": spec.beam.model_copy(update={"options": {}})})


def changes_since(version: Version, spec: Spec, dataset: Dataset) -> list[str]:
    """A line for each kind of change to the files, and one for each setting that differs."""
    files = [{file.name: file.digest for file in side} for side in (version.card.files, dataset.files)]
    before, after = version.spec.as_dict(), recorded_settings(spec)
    return [*file_changes(*files), *(_in_words(path, before, after) for path in _changed_settings(version, spec))]


def setting_changes(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """A line for each setting in which two `recorded_settings` differ."""
    return [_in_words(path, before, after) for path in _changed_paths(before, after)]


def has_same_files_and_settings(version: Version, spec: Spec, dataset: Dataset) -> bool:
    """Whether the version was made from these files, with settings that differ at most in how a model is judged."""
    files = [sorted((file.role, file.digest) for file in side) for side in (version.card.files, dataset.files)]
    # A query only names the rows, which the digests compare.
    changed = [path for path in _changed_settings(version, spec) if path[:2] != ("data", "query")]
    return files[0] == files[1] and all(path[0] in ("checks", "evaluate") for path in changed)


@dataclass(frozen=True)
class RowChoice:
    """What decides a model's test rows and their labels: its files, its split and its settings."""

    card: ModelCard
    spec: RecordedSpec

    @property
    def name(self) -> str:
        """A fingerprint that is equal for models whose scores are on the same test rows."""
        test_files = [file for file in self.card.files if file.role == "test"]
        digests = sorted(file.digest for file in test_files or self.card.files)
        data = self._data_without("train", "validation", "test", "exclude")  # The digests stand for these.
        target = self.spec.as_dict().get("target")
        return fingerprint_of([digests, None if test_files else self.card.split, data, target])

    def may_hide_rows_of(self, earlier: "RowChoice") -> bool:
        """Whether rows are chosen or weighed in another way than for an earlier model, which could hide a loss.

        New files in place of old ones hide nothing, since the data is meant to move on.
        """
        now, before = ({file.digest for file in choice.card.files} for choice in (self, earlier))
        return now < before or self._rules != earlier._rules

    @property
    def _rules(self) -> tuple[Any, ...]:
        return self._data_without("train", "validation", "max_bad_fraction"), self.card.key, self.spec.weight_column

    def _data_without(self, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in self.spec.as_dict().get("data", {}).items() if key not in keys}


def _changed_settings(version: Version, spec: Spec) -> list[tuple[str, ...]]:
    paths = _changed_paths(version.spec.as_dict(), recorded_settings(spec))
    # A setting that now names the value which the version had chosen by itself is no change.
    effective = without_queries(spec.model_dump(mode="json"))
    return [path for path in paths if _value_at(path, version.settings) != _value_at(path, effective)]


def _changed_paths(before: dict[str, Any], after: dict[str, Any]) -> list[tuple[str, ...]]:
    return [path for path in changed_paths(before, after) if _WITHOUT_EFFECT.isdisjoint({path[:1], path[:2]})]


def _in_words(path: tuple[str, ...], before: dict[str, Any], after: dict[str, Any]) -> str:
    return f"{'.'.join(path)} is {_shown(path, after)}, and was {_shown(path, before)}"


def _value_at(path: tuple[str, ...], settings: Any) -> str:
    for key in path:
        if not isinstance(settings, dict) or key not in settings:
            return "the default"
        settings = settings[key]
    return json.dumps(settings, ensure_ascii=False)


def _shown(path: tuple[str, ...], settings: Any) -> str:
    text = _value_at(path, settings)
    return text if len(text) <= _VALUE_LENGTH else f"{text[: _VALUE_LENGTH - 1]}…"
