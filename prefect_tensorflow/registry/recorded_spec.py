"""The spec with which a version was trained, as its record holds it."""

from typing import Any

from pydantic import RootModel

from prefect_tensorflow.spec.data import Data, Split
from prefect_tensorflow.spec.predictions import Predictions
from prefect_tensorflow.spec.reading import Reading


class RecordedSpec(RootModel[dict[str, Any]]):
    """The settings that differed from their defaults, without the queries of URLs and the options for Beam.

    It is not parsed as a `Spec`, since a version must stay readable if a later release refuses one of its settings.
    """

    def as_dict(self) -> dict[str, Any]:
        """Returns the settings, nested as in a spec's file."""
        return self.root

    @property
    def reading(self) -> Reading:
        """The settings under `data` with which its files were read."""
        data = self._section("data")
        return Reading(**{name: data[name] for name in Reading.model_fields if name in data})

    @property
    def data(self) -> Data:
        """All settings under `data`. Only a model with related tables needs them, to find those."""
        return Data.model_validate(self._section("data"))

    @property
    def ignores_stale_tables(self) -> bool:
        return self._section("checks").get("stale_table") == "ignore"

    @property
    def split(self) -> Split:
        return Split(**self._section("data").get("split", {}))

    @property
    def ignored(self) -> list[str]:
        return self.root.get("ignore", [])

    @property
    def schema_revision(self) -> int:
        return self._section("data").get("schema_revision", Data.model_fields["schema_revision"].default)

    @property
    def max_bad_fraction(self) -> float:
        return self._section("data").get("max_bad_fraction", Data.model_fields["max_bad_fraction"].default)

    @property
    def has_query(self) -> bool:
        return "query" in self._section("data")

    @property
    def where(self) -> str | None:
        return self._section("data").get("where")

    @property
    def has_derived_columns(self) -> bool:
        return "derive" in self._section("data")

    @property
    def model(self) -> dict[str, Any]:
        """The model's settings, which differ by its family."""
        return self._section("model")

    @property
    def weight_column(self) -> str | None:
        return self._section("train").get("weight_column")

    @property
    def has_class_weights(self) -> bool:
        return bool(self._section("train").get("class_weights"))

    @property
    def predictions(self) -> Predictions:
        return Predictions(**self._section("predictions"))

    @property
    def positive_label(self) -> str | None:
        return self._section("evaluate").get("positive_label")

    @property
    def judging(self) -> dict[str, Any]:
        """The settings under `evaluate`, without the override, which is for one run."""
        return {key: value for key, value in self._section("evaluate").items() if key != "override"}

    @property
    def override(self) -> str | None:
        """`evaluate.override`, whether or not a gate had failed."""
        return self._section("evaluate").get("override")

    def _section(self, name: str) -> dict[str, Any]:
        return self.root.get(name, {})
