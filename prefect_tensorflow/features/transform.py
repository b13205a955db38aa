"""The one transform from raw values to a network's inputs. Training and the exported model both call it."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from prefect_tensorflow.features.encoders import ENCODERS
from prefect_tensorflow.features.encoders.base import Dense, Ids, MakeEncoder, Part, Rising, Tower, TrainingData
from prefect_tensorflow.features.encoders.groups import ColumnBlock, Encoders
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec.features import Feature

NetworkInputs = dict[str, Any]
"""A network's inputs: "dense" [batch, width], "ids_16" [batch, features], and one for each bag and each tower.
Monotone numbers are in "rising" [batch, width], and in no other."""
Layout = dict[str, list[tuple[str, Part]]]
"""For each of a network's inputs, the parts that are stacked in it, each with the name of its feature."""


class Transform:
    """The fitted encoders of all features. Called with raw values, it gives a network's inputs by name.

    Parts of one kind are stacked, since a few large operations are much faster than one for each column.
    """

    def __init__(
        self,
        features: list[Feature],
        schema: Schema,
        data: TrainingData,
        encoders: Mapping[str, MakeEncoder] = ENCODERS,
    ) -> None:
        self.encoders = [encoders[feature.type](feature, schema[feature.column], data) for feature in features]
        self._encode = Encoders(self.encoders)
        self.columns, self.resources = self._encode.columns, self._encode.resources
        self.layout: Layout = defaultdict(list)
        self._destinations: list[str] = []
        seen: Counter[tuple[str, str]] = Counter()
        for feature, encoder in zip(features, self.encoders, strict=True):
            name = json.dumps([feature.column, feature.type, seen[feature.column, feature.type]])
            seen[feature.column, feature.type] += 1
            for part in encoder.parts:
                self._destinations.append(self._destination(part))
                self.layout[self._destinations[-1]].append((name, part))

    def __call__(self, raw: Raw) -> NetworkInputs:
        grouped = defaultdict(list)
        for block in self._encode(raw):
            grouped[self._destinations[block.places[0]]].append(block)
        return {name: self._joined(grouped[name], [part for _, part in parts]) for name, parts in self.layout.items()}

    @property
    def towers(self) -> dict[str, Tower]:
        """The inputs that bring a layer of their own, by name."""
        return {name: part for name, parts in self.layout.items() if isinstance(part := parts[0][1], Tower)}

    def _joined(self, blocks: list[ColumnBlock], parts: list[Part]) -> Any:
        """Returns the values of one input's parts, as one value."""
        if not isinstance(parts[0], Dense | Ids):
            return blocks[0].value
        joined = self._encode.joined(blocks)
        if isinstance(parts[0], Dense):
            return joined
        # The features share one embedding table, in which each has a range of rows.
        return joined + tf.math.cumsum([len(part.labels) for part in parts if isinstance(part, Ids)], exclusive=True)

    def _destination(self, part: Part) -> str:
        """Returns the name of the input that a part joins. Each bag and each tower gets a new one."""
        if isinstance(part, Dense):
            return "rising" if isinstance(part, Rising) else "dense"
        if isinstance(part, Ids):
            return f"ids_{part.dimension}"
        kind = part.kind if isinstance(part, Tower) else "bag"
        return f"{kind}_{sum(name.startswith(kind) for name in self.layout)}"


def padded(inputs: Any, multiple: int = 1) -> Any:
    """Pads the ragged tensors among the inputs with zeros, to their longest row rounded up to a `multiple`."""

    def pad(rows: tf.RaggedTensor) -> tf.Tensor:
        dense = rows.to_tensor()
        if multiple == 1:
            return dense
        paddings = [[0, -tf.shape(dense)[1] % multiple if axis == 1 else 0] for axis in range(dense.shape.rank)]
        return tf.pad(dense, paddings)

    return tf.nest.map_structure(lambda value: pad(value) if isinstance(value, tf.RaggedTensor) else value, inputs)
