"""The columns that a user may ask for beside each prediction: its reasons, and copies of the input."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidSpecError, listed
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.storage.records import Record

_MOST_REASONS = 100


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


def reason_columns(card: ModelCard, inputs: Mapping[str, np.ndarray], effects: Floats, count: int) -> dict[str, Any]:
    """The columns for the `count` largest of the `effects`, which have the shape (targets, rows, features)."""
    names = np.array([column.name for column in card.features], object)
    found: dict[str, Any] = {}
    for of_target, prefix in zip(effects, card.objective.by_prefix, strict=True):
        for rank, chosen in enumerate(np.argsort(-np.abs(of_target), axis=1, kind="stable").T[:count], 1):
            effect = of_target[np.arange(len(chosen)), chosen]
            found[f"{prefix}reason_{rank}"] = np.where(effect != 0, names[chosen], None)
            found[f"{prefix}effect_{rank}"] = pa.array(effect, mask=effect == 0)
            if card.related:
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

    def notes(self, card: ModelCard) -> list[str]:
        """A sentence for each target of two classes, on the label that its effects are about."""
        settings, objective = Evaluate(positive_label=self.positive_label), card.objective
        return [
            f"A positive {prefix}effect raises {part.rising_answer(settings)}, and a negative one lowers it, "
            "whichever label is predicted."
            for prefix, part in objective.by_prefix.items()
            if self.explain and part.positive_labels(settings)
        ]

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
