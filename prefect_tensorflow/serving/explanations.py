"""Says which columns made a prediction what it is, by giving one column at a time the values that it usually has.

A column's effect is the row's prediction, less the mean of its predictions with those other values. That takes only
the exported model and its statistics, so it holds for every family and for derived features.
"""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidSpecError, listed
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.objectives.joint import under
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.storage.records import Record

_MOST_REASONS = 100
_USUAL_VALUES = 8
_ROUNDING = 1e-5
"""A change of less than this share of the prediction is the rounding of 32 bits, and no effect."""


def _reason_fields(card: ModelCard, count: int) -> list[pa.Field]:
    """The output columns for `count` reasons of each target. Raises for a model with a single input."""
    objective = card.objective
    if count and objective.source:
        raise InvalidSpecError(f"explain: a model for {card.task} has one input, and so no reasons. Leave it out.")
    # The values of related features are nowhere in the input.
    values = [("value", pa.string())] if card.related else []
    return [
        pa.field(f"{objective.prefix_of(part)}{name}_{rank}", kind)
        for part in objective.parts
        for rank in range(1, count + 1)
        for name, kind in (("reason", pa.string()), *values, ("effect", pa.float64()))
    ]


def usual_values(column: Column, training: Statistics) -> dict[Any, float]:
    """Evenly spaced values of a column's training rows, each with its share, in the form that the signature takes.

    Only numbers, timestamps and common categories are recorded. Any other column is compared with an empty value.
    """
    statistics = training[column.stored_name]
    missing = np.nan if column.type in ("number", "vector") else ""
    present = round(_USUAL_VALUES * (1 - training.missing_share(column.stored_name)))
    places = (np.arange(present) + 0.5) / max(present, 1)
    if column.type == "category" and statistics.counts and statistics.counts.top:
        running = np.cumsum(list(statistics.counts.top.values()))
        values = np.array(list(statistics.counts.top), object)[np.searchsorted(running, places * running[-1])].tolist()
    elif column.type == "number" and statistics.numbers:
        quantiles = statistics.numbers.quantiles(places)
        values = (quantiles.round() if statistics.numbers.whole else quantiles).tolist()
    elif column.type == "timestamp" and statistics.numbers:
        values = np.datetime_as_string(statistics.numbers.quantiles(places).astype("datetime64[s]")).tolist()
    else:
        values = []
    counts = Counter(values + [missing] * (_USUAL_VALUES - len(values)))
    return {value: count / _USUAL_VALUES for value, count in counts.items()}


def explain(
    model: Any, training: Statistics, inputs: Mapping[str, np.ndarray], outputs: Outputs, count: int, settings: Evaluate
) -> dict[str, Any]:
    """The `reason_N` and `effect_N` columns for a batch of `inputs`, for which `model`, a `Scorer`, gave `outputs`."""
    objective, columns = model.objective, model.card.features
    prefixes = [objective.prefix_of(part) for part in objective.parts]

    def explained(given: Outputs, rows: np.ndarray | slice) -> np.ndarray:
        """The number that is explained, such as a probability, in the shape (targets, rows)."""
        own = {name: values[rows] for name, values in outputs.items()}
        pairs = zip(objective.parts, prefixes, strict=True)
        return np.array([part.explained(under(p, given), under(p, own), settings) for part, p in pairs], np.float64)

    actual = explained(outputs, slice(None))
    effects = np.zeros((len(columns), *actual.shape))  # (columns, targets, rows)
    for of_column, column in zip(effects, columns, strict=True):
        values = inputs[column.name]
        for usual, share in usual_values(column, training).items():
            both_nan = (values != values) & (usual != usual)
            differs = (values != usual) & ~both_nan
            if len(rows := np.flatnonzero(differs.reshape(len(values), -1).any(axis=1))):
                changed = {name: each[rows] for name, each in inputs.items()}
                changed[column.name] = np.full_like(changed[column.name], usual)
                of_column[:, rows] += share * (actual[:, rows] - explained(model(changed), rows))
    effects[~(np.abs(effects) > _ROUNDING * np.abs(actual))] = 0
    names = np.array([column.name for column in columns], object)
    found: dict[str, Any] = {}
    for of_target, prefix in zip(effects.transpose(1, 0, 2), prefixes, strict=True):
        for rank, chosen in enumerate(np.argsort(-np.abs(of_target), axis=0, kind="stable")[:count], 1):
            effect = of_target[chosen, np.arange(len(chosen))]
            found[f"{prefix}reason_{rank}"] = np.where(effect != 0, names[chosen], None)
            found[f"{prefix}effect_{rank}"] = pa.array(effect, mask=effect == 0)
            if model.card.related:
                given = (inputs[name][row] if effect[row] else None for row, name in enumerate(names[chosen]))
                found[f"{prefix}value_{rank}"] = np.array(list(map(_in_words, given)), object)
    return found


def _in_words(value: Any) -> str | None:
    """A number to six digits, or a text. None for a missing value, a list or an image."""
    if isinstance(value, float) and not np.isnan(value):
        return f"{value:.0f}" if abs(value) >= 1e6 else f"{value:.6g}"
    return value if isinstance(value, str) and value else None


class Extras(Record):
    """What the user has asked to see beside each prediction."""

    keep: list[str] = []
    """Columns of the input, which are copied as text."""
    explain: int = 0
    """How many reasons each prediction gets."""
    positive_label: str | None = None
    """Of two classes, the one whose probability the reasons are about."""

    def output_schema(self, card: ModelCard) -> pa.Schema:
        """The columns of the predictions. Raises if the model has no reasons, or a kept column's name is taken."""
        if not 0 <= self.explain <= _MOST_REASONS:
            raise InvalidSpecError(f"explain: {self.explain} is no number of reasons. Give one up to {_MOST_REASONS}.")
        key, own = self._own_fields(card)
        if taken := [field.name for field in (*key, *own) if field.name in self.keep]:
            raise InvalidSpecError(f"keep: the predictions have a column {listed(taken)} of their own. Leave it out.")
        copied = dict.fromkeys([*self.carried(card).values(), *self.keep])
        return pa.schema([*key, *((name, pa.string()) for name in copied), *own])

    def carried(self, card: ModelCard) -> dict[str, str]:
        """The name in a prediction of each column of the entity, and of the time: its own, unless that is taken."""
        if not card.subject.names:
            return {}
        taken = {field.name for fields in self._own_fields(card) for field in fields}
        return {name: f"{name} (input)" if name in taken else name for name in card.subject.names}

    def _own_fields(self, card: ModelCard) -> tuple[list[pa.Field], list[pa.Field]]:
        """The columns that come before the copied ones, and those that come after them."""
        key = [pa.field("key", pa.string())] if card.key or card.image_columns else []
        own = [*card.objective.prediction_fields, *_reason_fields(card, self.explain), pa.field("error", pa.string())]
        return key, own


def kept_text(cells: Cells) -> pa.Array:
    """A raw column as text. A list is written as JSON."""
    if cells.by_kind is not None:
        of_kinds = cells.by_kind.take(cells.codes).flatten()
        return pc.coalesce(*(kept_text(Cells(values, np.arange(len(values)))) for values in of_kinds))
    values = cells.compacted().to_arrow()
    if not (parsed := as_text(values)).bad.any():
        return parsed.values
    texts = (None if cell is None else json.dumps(cell, ensure_ascii=False, default=str) for cell in values.to_pylist())
    return pa.array(texts, pa.string())
