"""A forecaster as the endpoint serves and describes it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from prefect_tensorflow.errors import listed, quoted
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.plan import Role
from prefect_tensorflow.serving.http import openapi
from prefect_tensorflow.serving.http.bodies import MAX_ANSWER_VALUES, BodyParser
from prefect_tensorflow.serving.predictor import Scored
from prefect_tensorflow.serving.series_predictor import SeriesPredictor
from prefect_tensorflow.spec.durations import DAY, time_in_words

MAX_HISTORY_ROWS = 100_000
"""A series must come whole in one request, so that may have more rows than one for a model of tables."""
_EXAMPLE_TARGETS = (12, 15, 11, 14, 13, 16)
_EXAMPLE_START = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
"""A Monday."""
_LISTED_VALUES = 50
_ROLES: dict[Role, str] = {
    "static": "It is constant for a series",
    "known": "It is known in advance, so the future's rows need it too",
    "past": "It is used only from the history",
}


class ServedForecaster:
    """What `Served` is for a model of tables. Its pages show no series' name and no value of the training rows."""

    def __init__(self, version: Version, predictor: SeriesPredictor) -> None:
        self.version, self.predictor, self._plan = version, predictor, predictor.plan
        self.parse = BodyParser(predictor, MAX_HISTORY_ROWS)
        self.notes: list[str] = []
        self._covariates = {covariate.column.name: covariate for covariate in self._plan.covariates}
        self._known = [covariate.column.name for covariate in self._plan.with_role("known")]

    def refresh_tables(self) -> None:
        """A forecaster has no related tables."""

    def may_share(self, rows: list[Any]) -> bool:
        """Never, since the rows of two callers could pass for one series."""
        return False

    def answer(self, requests: Sequence[Sequence[Any]]) -> list[Scored]:
        """The forecast for each request, from its own rows alone."""
        most = MAX_ANSWER_VALUES // len(self.predictor.schema)
        return [self.predictor.in_memory(rows, max_rows=most) for rows in requests]

    def card(self) -> dict[str, Any]:
        """The answer to `GET /model`."""
        version, plan = self.version, self._plan
        return {
            "version": version.number,
            "published": version.published,
            "task": version.card.task,
            "targets": [plan.target.name],
            "columns": {column.name: column.type for column in self.predictor.sent_columns},
            "fields": self.predictor.schema.names,
            "classes": [],
            "thresholds": {},
            "metrics": version.metrics,
            "forecast": {
                "entity": [column.name for column in plan.entity],
                "time": plan.time.name,
                "frequency": plan.frequency.step,
                **plan.model_dump(include={"horizon", "context", "seasons", "gaps", "quantiles"}),
                **{role: [covariate.column.name for covariate in plan.with_role(role)] for role in _ROLES},
            },
        }

    def example_rows(self) -> list[dict[str, Any]]:
        """A short history of an invented series and, if there are known columns, its future."""
        plan, columns = self._plan, [column for column in self.predictor.sent_columns if not column.is_unused]
        targets = [*_EXAMPLE_TARGETS, *([None] * plan.horizon if self._known else [])]
        rows = []
        for time, target in zip(self._example_times(len(targets)), targets, strict=True):
            own = {plan.time.name: time, plan.target.name: target}
            rows.append({column.name: own.get(column.name, self._example(column)) for column in columns})
        return rows

    def predict_operation(self) -> dict[str, Any]:
        """The body and the answer of `POST /predict`, in OpenAPI's terms."""
        plan, sent, carried = self._plan, self.predictor.sent_columns, self.predictor.carried
        fields = {name: {"type": ["number", "null"]} for name in self.predictor.schema.names}
        fields |= {name: {"type": ["string", "number", "null"]} for name in carried.values()}
        fields |= {"error": {"type": ["string", "null"]}}
        if not plan.frequency.is_of_dates:
            fields[carried[plan.time.name]] = {"type": ["number", "string"]}
        columns = {column.name: self._schema_of(column) for column in sent}
        required = [column.name for column in sent if column.is_required]
        answers = "A row for each series and period of the forecast"
        description = (
            f"Continues each series by {plan.horizon:,} periods of {plan.frequency.step.in_words}. Send its history in "
            f"one request, in any order. The model looks at the last {plan.context:,} periods."
        )
        if self._known:
            description += (
                f" Add a row for each period of the future, with {listed(self._known)} and without "
                f"{quoted(plan.target.name)}."
            )
        operation = openapi.predict_operation(columns, required, self.example_rows(), fields, answers)
        return operation | {"description": description}

    def _schema_of(self, column: Column) -> openapi.JsonSchema:
        plan, schema = self._plan, openapi.schema_of(column)
        roles = {plan.time.name: "It is the time", plan.target.name: "It is what is forecast"}
        roles |= {name: _ROLES[covariate.role] for name, covariate in self._covariates.items()}
        roles |= {of_entity.name: "It names the series" for of_entity in plan.entity}
        schema["description"] += f". {roles.get(column.name, 'An expression reads it')}"
        if column.type == "category":
            schema["type"] = ["string", "number", "null"]
        if (covariate := self._covariates.get(column.name)) and covariate.values:
            schema["examples"] = covariate.values[:_LISTED_VALUES]
        return schema

    def _example(self, column: Column) -> Any:
        if covariate := self._covariates.get(column.name):
            return float(f"{covariate.mean:.2g}") if column.type == "number" else next(iter(covariate.values), "1")
        return {"timestamp": "2024-01-01", "number": 1}.get(column.type, "1")

    def _example_times(self, count: int) -> list[Any]:
        frequency, date_format = self._plan.frequency, self._plan.time.date_format
        if frequency.months or frequency.weekdays < 7:
            days = 30 if frequency.at_month_end else frequency.first_weekday
            first = _EXAMPLE_START + days * DAY + frequency.offset
        else:
            near = _EXAMPLE_START if frequency.is_of_dates else frequency.step.length
            first = frequency.periods_of(near) * frequency.step.length + frequency.offset
        times = frequency.later(np.full(count, first, np.float64), np.arange(count)).tolist()
        if not frequency.is_of_dates:
            return [int(time) if time.is_integer() else time for time in times]
        if date_format:
            return [datetime.fromtimestamp(time, UTC).strftime(date_format) for time in times]
        return [time_in_words(time, is_timestamp=True) for time in times]
