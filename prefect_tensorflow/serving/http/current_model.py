"""The model that is served: its description for callers, and how it follows publishing and rollback."""

import base64
import contextlib
import gc
import io
import logging
import math
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.features.privacy import holds_ids, shareable
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Numbers
from prefect_tensorflow.serving.explanations import Extras
from prefect_tensorflow.serving.http import openapi
from prefect_tensorflow.serving.http.bodies import BodyParser
from prefect_tensorflow.serving.http.current_tables import CurrentTables
from prefect_tensorflow.serving.http.served_forecaster import ServedForecaster
from prefect_tensorflow.serving.predictor import Predictor, Scored
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.related.sources import SecretsOf, TableSources, no_secrets
from prefect_tensorflow.serving.series_predictor import SeriesPredictor
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import Split
from prefect_tensorflow.storage.workspace import Workspace

POLL_SECONDS = 1.0
RETRY_SECONDS = 30.0
_LISTED_VALUES = 50

log = logging.getLogger(__name__)


class Served:
    """A version that is ready to answer, and what the endpoint's pages tell of it: no key, id or rare value."""

    def __init__(self, version: Version, predictor: Predictor, tables: CurrentTables | None = None) -> None:
        self.version, self.predictor, self.parse = version, predictor, BodyParser(predictor)
        self.tables = tables
        self._card, self._fields, self._sent = version.card, predictor.schema, predictor.sent_columns
        as_of = predictor.settings.at(None).as_of
        self._now_column = as_of.column if as_of else None
        self.required = [c.name for c in self._sent if c.is_required and c.name != self._now_column]
        """The columns that some row of each request must have."""
        spec = _spec_with_roles(version)
        self._ids = {column.name for column in self._card.columns if holds_ids(column, spec)}
        # The statistics of a stored model may still hold rare values.
        self._statistics = shareable(predictor.training, self._card.columns, spec)

    @property
    def notes(self) -> list[str]:
        """What every answer says, whatever its rows."""
        return self.tables.notes if self.tables else []

    def refresh_tables(self) -> None:
        """Takes in the changes to its related tables. Rows that are being scored keep the old state."""
        if self.tables and self.tables.refresh():
            self.predictor = self.predictor.with_tables(self.tables.held)

    def may_share(self, rows: list[Any]) -> bool:
        """Whether the first row has every column. A request that lacks one is refused, which others would prevent."""
        return bool(rows) and isinstance(rows[0], dict) and all(name in rows[0] for name in self.required)

    def answer(self, requests: Sequence[Sequence[Any]]) -> list[Scored]:
        """The predictions for each request, from one pass."""
        return self.predictor.together(requests)

    def card(self) -> dict[str, Any]:
        """The answer to `GET /model`."""
        version, card = self.version, self._card
        return {
            "version": version.number,
            "published": version.published,
            "task": card.task,
            "targets": [target.name for target in card.objective.targets],
            "columns": {column.name: column.type for column in self._sent},
            "fields": self._fields.names,
            "classes": card.objective.classes,
            "thresholds": card.thresholds,
            "metrics": version.metrics,
            **({"related": self.tables.summary()} if self.tables else {}),
        }

    def example_row(self) -> dict[str, Any]:
        """A row that the model can score, of values that are usual in its training rows."""
        needed = (column for column in self._sent if not column.is_unused and column.name != self._now_column)
        return {column.name: self._example(column) for column in needed}

    def predict_operation(self) -> dict[str, Any]:
        """The body and the answer of `POST /predict`, in OpenAPI's terms."""
        columns = {column.name: self._schema_of(column) for column in self._sent}
        fields = {
            f.name: {"type": ["string" if pa.types.is_string(f.type) else "number", "null"]} for f in self._fields
        }
        fields |= {name: {"type": ["string", "number", "null"]} for name in self.predictor.carried.values()}
        answers = "A prediction or an error for each row"
        return openapi.predict_operation(columns, self.required, [self.example_row()], fields, answers)

    def _schema_of(self, column: Column) -> openapi.JsonSchema:
        schema = openapi.schema_of(column)
        if column.name == self._card.key:
            schema["description"] = "the key of the row"
        if column.name == self._now_column:
            schema["description"] += ". Without it, the row is scored as of now"
        if column.name not in self._card.input_names:
            role = "It is only copied into the prediction" if column.is_unused else "Related tables are joined on it"
            kinds = schema["type"] if column.type != "category" else ["string", "number", "null"]
            return {"type": kinds, "description": f"{schema['description']}. {role}"}
        counts = self._statistics[column.stored_name].counts
        if counts and (values := self._common_values(column)):
            # Not `enum`, since the model takes other values too.
            schema |= {"items": {"examples": values}} if column.type == "set" else {"examples": values}
            if counts.distinct > len(values) or counts.rest:
                schema["description"] += ", with further values that are not listed"
        return schema

    def _common_values(self, column: Column) -> list[str]:
        """The commonest categories or members that may be shown."""
        counts = self._statistics[column.stored_name].counts
        return list(counts.top)[:_LISTED_VALUES] if counts and column.type in ("category", "set") else []

    def _example(self, column: Column) -> Any:
        if column.name not in self._card.input_names:  # Nothing is known of its values.
            return {"timestamp": "2024-06-01", "number": 1}.get(column.type, "1")
        statistics = self._statistics[column.stored_name]
        if column.name == self._card.key:
            return "1"
        if column.name in self._ids and column.type in ("number", "timestamp"):
            return None
        if column.type == "image":
            file = io.BytesIO()
            Image.new("RGB", (32, 32), "grey").save(file, "PNG")
            return base64.b64encode(file.getvalue()).decode()
        if column.type == "set":
            return self._common_values(column)[:3]
        if column.type == "category":
            return next(iter(self._common_values(column)), None)
        if column.type in ("text", "sequence"):
            tokens = list(statistics.counts.top)[:3] if statistics.counts else []
            return ("" if column.tokens == "characters" else " ").join(tokens) or "some text"
        if not statistics.numbers:
            return None
        usual = _usual_number(statistics.numbers)
        if column.type == "timestamp":
            return str(np.datetime64(round(usual), "s").astype("datetime64[D]"))
        return [usual] * (column.length or 1) if column.type == "vector" else usual


def _spec_with_roles(version: Version) -> Spec:
    """A spec with only the version's key, entity and group, which say what its ids are."""
    split, card = version.spec.split, version.card
    groups = split if split.by == "group" else Split()
    data = {"train": "unused", "entity": card.subject.entity or None, "split": groups}
    return Spec.parse({"name": "served", "target": "(target)", "key": card.key, "data": data})


def _usual_number(numbers: Numbers) -> float:
    """The median if many rows have it, and else a round number near it."""
    median = float(numbers.quantiles([0.5])[0])
    if median not in numbers.values:
        spread = numbers.deviation or abs(median) or 1
        median = round(median, -math.floor(math.log10(spread)))
    return int(median) if median.is_integer() and abs(median) < 2**53 else median


class CurrentModel:
    """The newest version that loads. A request that has begun ends on the model that it began with."""

    def __init__(self, workspace: Workspace, spec: Spec | None = None, secrets_of: SecretsOf = no_secrets) -> None:
        """Raises if there is no current version, or if it does not load. The spec says where related tables are."""
        self._workspace, self._spec, self._secrets_of = workspace, spec, secrets_of
        self._serve(versions.kept(workspace))
        self.problem: str | None = None
        """Why the model that is served may not be the current version."""
        self._failed, self._retry_at = 0, 0.0

    def follow(self, stop: threading.Event) -> None:
        """Looks for another current version until `stop` is set."""
        while not stop.wait(POLL_SECONDS):
            self.refresh()

    def follow_tables(self, stop: threading.Event) -> None:
        """Looks for changes to the related tables until `stop` is set. A slow query does not hold up a rollback."""
        while not stop.wait(POLL_SECONDS):
            self.served.refresh_tables()

    @property
    def is_stale(self) -> bool:
        """Whether the current version, or the present state of a table, does not load."""
        return bool(self.problem or self.served.notes)

    def refresh(self) -> None:
        """Loads the current version if it is a new one. On any fault, the old one stays."""
        number = 0
        try:
            number = max(versions.served_numbers(self._workspace), default=0)
            if number == self._failed and time.monotonic() < self._retry_at:
                return
            if number != self.served.version.number:
                self._serve(versions.kept(self._workspace, number or None))
                gc.collect()  # A loaded model is full of reference cycles.
            self.problem = None
        except Exception as error:
            self._failed, self._retry_at = number, time.monotonic() + RETRY_SECONDS
            problem = f"Version {self.served.version.number} stays, since the current one does not load: {error}"
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem

    def load(self, version: Version) -> Served | ServedForecaster:
        """Returns any version ready to answer. Raises if it does not run."""
        return self._load_forecaster(version) if version.card.forecast else self._load_predictor(version)

    def _serve(self, version: Version) -> None:
        self.served: Served | ServedForecaster = self.load(version)
        log.info("Serving version %d.", version.number)

    def _load_forecaster(self, version: Version) -> ServedForecaster:
        predictor = SeriesPredictor.of(version, self._workspace, InputSettings.of_model(version.card, version))
        served = ServedForecaster(version, predictor)
        # A first call takes long, and shows whether the model runs. Invented rows may not suit its expressions.
        with contextlib.suppress(InvalidDataError):
            served.answer([served.example_rows()])
        return served

    def _load_predictor(self, version: Version) -> Served:
        card, tables = version.card, None
        predictor = Predictor.of(version, self._workspace, InputSettings.of_model(card, version), Extras())
        if card.related:
            sources = TableSources.of(self._spec, version)
            sources = sources.for_tables((plan.table for plan in card.related), card, self._secrets_of)
            tables = CurrentTables(card, sources, self._workspace.options)
            predictor = predictor.with_tables(tables.held)
        served = Served(version, predictor, tables)
        # A first call takes long, and shows whether the model runs at all.
        predictor.in_memory([served.example_row()], opens_paths=False)
        return served
