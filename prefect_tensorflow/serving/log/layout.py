"""The columns of the log, which has an entry for each row of an answer. docs/drift-and-log.md describes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from prefect_tensorflow.reading.parsers import timestamps
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.serving.forecast_rows import ForecastRows
from prefect_tensorflow.serving.parsed_rows import ParsedRows, gathered

ENTITY, INPUT, OUTPUT = "entity/", "input/", "output/"
"""What the names of a model's own columns start with, so that none can take the name of another."""
ORIGIN, STEP = "\0origin", "\0step"
"""The names under which a forecast's `ParsedRows` have those two. No column of a file can have them."""

Source = Literal["batch", "http"]
Status = Literal["served", "shadow", "rejected"]

_MOMENT = pa.timestamp("us", "UTC")
STAMP = pa.schema(
    [
        ("logged_at", _MOMENT),
        ("scored_for", _MOMENT),
        ("source", pa.string()),
        ("status", pa.string()),
        ("version", pa.int64()),
        ("candidate", pa.string()),
        ("request", pa.string()),
        ("row", pa.int64()),
    ]
)
"""The columns that every file of the log starts with."""


class Layout:
    """The columns that a model's entries have after the `STAMP`.

    Example:
        entries = Layout(version.card).entries(scored.table, scored.parsed)
        incomes, labels = entries["input/income"], entries["output/prediction"]
    """

    def __init__(self, card: ModelCard) -> None:
        time: Column | None
        if plan := card.forecast:
            entity, time = plan.entity, plan.time
            self.inputs = [covariate.column for covariate in plan.covariates]
            outputs = [pa.field(name, pa.float64()) for name in ForecastRows(plan).numbers]
        else:
            known = {column.stored_name: column for column in (*card.subject.inputs, *card.subject.derived)}
            entity, time = [known[name] for name in card.subject.entity], known.get(card.subject.time or "")
            self.inputs = [column for column in (*card.features, *card.derived) if column.type != "image"]
            outputs = card.objective.prediction_fields
        self._parsed = {ENTITY + column.stored_name: (column.stored_name, type_of(column)) for column in entity}
        if time:
            self._parsed["time"] = time.stored_name, type_of(time)
        if plan and time:
            self._parsed |= {"origin": (ORIGIN, type_of(time)), "step": (STEP, pa.int64())}
        self._parsed |= {INPUT + column.stored_name: (column.stored_name, type_of(column)) for column in self.inputs}
        self._key = ["key"] if card.key or card.image_columns else []
        self._outputs = [field.name for field in outputs]
        self.parsed_names = list(dict.fromkeys(name for name, _ in self._parsed.values()))
        """The stored names of the parsed columns that it needs."""
        self.answer_names = [*self._key, *self._outputs, "error"]
        """The columns of an answer that it needs."""
        self.schema = pa.schema(
            [
                *((name, pa.string()) for name in self._key),
                *((name, kind) for name, (_, kind) in self._parsed.items()),
                *(field.with_name(OUTPUT + field.name) for field in outputs),
                ("error", pa.string()),
            ]
        )

    def entries(self, answers: pa.Table, parsed: Sequence[ParsedRows]) -> pa.Table:
        """Returns an entry for each of the answers, of which there is at least one, without its stamp."""
        inputs = gathered(parsed, dict(self._parsed.values()))
        columns = [
            *(answers[name] for name in self._key),
            *(inputs[name] for name, _ in self._parsed.values()),
            *(answers[name] for name in (*self._outputs, "error")),
        ]
        return pa.table(columns, schema=self.schema)


def type_of(column: Column) -> pa.DataType:
    """Returns the type in which the log has a column's parsed values."""
    if column.type == "vector":
        return pa.large_list(pa.float32())
    if column.repeated:
        return pa.large_list(pa.string())
    return {"number": pa.float64(), "timestamp": timestamps.TYPE}.get(column.type, pa.string())


class Request(NamedTuple):
    """A request over HTTP or a scoring of files, to which some consecutive entries belong. Times are Unix times."""

    id: str
    logged_at: float
    scored_for: float
    rows: int
    first_row: int = 0


@dataclass(frozen=True)
class Stamp:
    """What all entries of one file have in common."""

    status: Status
    source: Source
    version: int | None
    """None for a staged model."""
    candidate: str
    """The model's identity, which stays the same when it is promoted or restored."""

    def applied_to(self, entries: pa.Table, requests: Sequence[Request]) -> pa.Table:
        """Returns the entries of these requests with the columns of the `STAMP` before their own."""
        ids, logged_at, scored_for, counts, first_rows = map(np.array, zip(*requests, strict=True))
        owners = np.repeat(np.arange(len(requests)), counts)
        columns = {name: pa.repeat(pa.scalar(v, STAMP.field(name).type), len(owners)) for name, v in vars(self).items()}
        for name, times in {"logged_at": logged_at, "scored_for": scored_for}.items():
            columns[name] = pa.array(np.round(times * 1e6).astype(np.int64)[owners], _MOMENT)
        columns["request"] = pa.array(ids.tolist(), pa.string()).take(owners)
        columns["row"] = pa.array(np.arange(len(owners)) + (first_rows + counts - np.cumsum(counts))[owners])
        arrays = [*(columns[name] for name in STAMP.names), *entries.columns]
        return pa.table(arrays, schema=pa.schema([*STAMP, *entries.schema]))
