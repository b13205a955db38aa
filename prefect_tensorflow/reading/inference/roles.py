"""The entity, the time and the labels' horizon: as the spec gives them, and otherwise as the data has shown them."""

from datetime import datetime
from typing import NamedTuple, Self

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.schema.columns import Column, align
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.durations import Duration


class Roles(NamedTuple):
    """The fields of a `Schema` that say what its rows are about, and when."""

    entity: list[str]
    time: str | None
    label_horizon: Duration | None
    group: str | None

    @classmethod
    def of(cls, spec: Spec, inferred: InferredSchema, names: list[str]) -> Self:
        """`names` are those of the files' columns as the spec spells them."""
        data = spec.data
        group = data.group_column if data.entity_columns != [data.group_column] else None
        if not (panel := inferred.panel_for(spec)):
            return cls(data.entity_columns, data.time_column, data.label_horizon, group)
        time = data.time_column or (None if panel.has_lasting_labels else align([panel.time], names)[0])
        horizon = data.label_horizon or panel.horizon
        return cls(data.entity_columns or align(panel.entity, names), time, horizon, group)

    @property
    def columns(self) -> list[str]:
        return [name for name in (*self.entity, self.time, self.group) if name]


def check_time(column: Column, data: Data) -> None:
    """Raises `InvalidSpecError` unless the column holds times, of the kind that the horizon and `as_of` are for."""
    name, horizon = quoted(column.name), data.label_horizon
    if column.type not in ("timestamp", "number"):
        place = "data.time" if data.time else "data.split.column"
        problem = f"a split by time needs dates or numbers, and {name} is of type {column.type}"
        raise InvalidSpecError(f"{place}: {problem}. If it holds dates, give their date_format.")
    if column.type == "timestamp":
        if horizon and horizon.amount and not horizon.unit:
            raise InvalidSpecError(f"data.label_horizon: {name} holds dates, so give a unit, as in {horizon}d.")
        if isinstance(data.as_of, float):
            raise InvalidSpecError(f"data.as_of: {name} holds dates, so give a date, as in 2025-12-31.")
        return
    advice = "Give a plain number in the column's own unit. If it holds dates, give their date_format in data.fields."
    if horizon and horizon.unit:
        raise InvalidSpecError(f"data.label_horizon: {horizon} is for dates, and {name} holds numbers. {advice}")
    if isinstance(data.as_of, datetime | str):
        raise InvalidSpecError(f"data.as_of: {name} holds numbers, and not dates. {advice}")
