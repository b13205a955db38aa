"""Proof, on every export, that the saved model computes what the trained network does."""

import base64
from collections.abc import Mapping
from typing import Self

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.features import records
from prefect_tensorflow.serving.scoring import Scorer
from prefect_tensorflow.storage.records import Record

_TOLERANCE = 0.01
"""Of an output's largest value. It allows for a GPU's rounding, and is far below what another transform causes."""


class Probe(Record):
    records: list[str]
    """In base64."""
    outputs: dict[str, list[float]]

    @classmethod
    def of(cls, serialized: tf.Tensor, outputs: Mapping[str, tf.Tensor]) -> Self:
        return cls(
            records=[base64.b64encode(record).decode() for record in serialized.numpy()],
            outputs={name: t.numpy().ravel().tolist() for name, t in outputs.items() if t.dtype.is_floating},
        )

    def check(self, scorer: Scorer) -> None:
        serialized = tf.constant([base64.b64decode(record) for record in self.records])
        by_signature = {
            "serving_default": scorer(records.parse(serialized, scorer.card.columns)),
            "examples": scorer.on_examples(serialized),
        }
        for signature, outputs in by_signature.items():
            for name, expected in self.outputs.items():
                if not np.allclose(outputs[name].ravel(), expected, 0, _TOLERANCE * np.abs(expected).max()):
                    raise StepFailedError(f"The export's {signature} signature gives another {name} than training did.")
