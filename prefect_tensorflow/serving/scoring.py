"""Scores raw rows with a SavedModel, exactly as a model server would."""

import contextlib
import posixpath
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.records import raw_spec
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.serving.candidates import ASSETS, ModelCard
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.workspace import Workspace

_MAX_BATCH_VALUES = 4 << 20
"""The most values that one call of a model is to give."""
_MAX_BATCH_ROWS = 4096


class Scorer:
    """A loaded SavedModel. Calling it with raw columns, by their names, gives the outputs of a signature."""

    def __init__(
        self, card: ModelCard, files: Mapping[str, StoredFile], workspace: Workspace, on_cpu: bool = False
    ) -> None:
        """With `on_cpu` it leaves the GPUs alone, also where TensorFlow sees them."""
        self._on_cpu = on_cpu
        self.card, self.objective, self.files, self._workspace = card, card.objective, files, workspace
        self.batch_rows = max(min(_MAX_BATCH_ROWS, _MAX_BATCH_VALUES // len(self.objective.prediction_fields)), 1)
        """How many rows to score at once. They are few if each has many outputs."""
        self._passed_through = {column.name for column in card.columns} - {column.name for column in card.features}
        named = zip(card.columns, card.input_names.values(), strict=True)
        self._inputs = [(column.name, name, raw_spec(column).dtype) for column, name in named]
        with self._device():
            self.model = _load(files, workspace)

    def __call__(self, raw: Mapping[str, Any], signature: str = "serving_default") -> Outputs:
        with self._device():
            inputs = {name: tf.convert_to_tensor(raw[column], dtype) for column, name, dtype in self._inputs}
            return _arrays(self.model.signatures[signature](**inputs))

    def without_key(self, raw: Mapping[str, Any], signature: str = "serving_default") -> Outputs:
        """The outputs for rows that may lack the model's key, unless a feature is derived from it."""
        rows = len(next(iter(raw.values())))
        return self({**raw, **{name: tf.fill([rows], "") for name in self._passed_through}}, signature)

    def judged_outputs(self, raw: Mapping[str, Any]) -> Outputs:
        """Only the outputs that the objective's metrics need."""
        parts = list(self.judged_batches(raw))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def judged_batches(self, raw: Mapping[str, Any]) -> Iterator[Outputs]:
        """The `judged_outputs`, for `batch_rows` of the rows at a time."""
        rows, step = len(next(iter(raw.values()))), self.batch_rows
        for start in range(0, rows, step):
            batch = raw if rows <= step else {name: values[start : start + step] for name, values in raw.items()}
            outputs = self.without_key(batch, self.objective.judged_signature)
            yield {name: outputs[name] for name in self.objective.judged_outputs}

    def read_asset(self, name: str) -> bytes:
        """The content of a file in the model's `assets.extra`."""
        return self.files[f"{ASSETS}/{name}"].read(self._workspace)

    def on_examples(self, records: Any) -> Outputs:
        """The outputs for serialized `tf.Example`s."""
        return _arrays(self.model.signatures["examples"](examples_bytes=tf.convert_to_tensor(records)))

    def _device(self) -> contextlib.AbstractContextManager[Any]:
        return tf.device("CPU:0") if self._on_cpu else contextlib.nullcontext()


def _load(files: Mapping[str, StoredFile], workspace: Workspace) -> Any:
    """The SavedModel, from verified copies in memory, since TensorFlow cannot read through fsspec."""
    folder = f"ram://{uuid.uuid4().hex}"
    try:
        for path in (path for path in files if not path.startswith(ASSETS)):
            tf.io.gfile.makedirs(posixpath.dirname(f"{folder}/{path}"))
            with tf.io.gfile.GFile(f"{folder}/{path}", "wb") as copy:
                copy.write(files[path].read(workspace))
        return tf.saved_model.load(folder)
    finally:
        tf.io.gfile.rmtree(folder)


def _arrays(outputs: Mapping[str, tf.Tensor]) -> Outputs:
    # The card has the classes, and a Python string for each row and class would cost more than the scoring.
    return {name: tensor.numpy() for name, tensor in outputs.items() if name.rpartition("/")[2] != "classes"}
