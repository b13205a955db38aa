"""Scores raw rows with a SavedModel as a model server would, and probes that it computes what the fitted model did."""

import functools
import posixpath
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf
from pydantic import ConfigDict

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.features import records
from prefect_tensorflow.features.records import Raw, raw_spec
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.registry.card import ASSETS, ModelCard
from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.schema.columns import Column, Schema, exact_key
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.spooling import Spool
from prefect_tensorflow.storage.workspace import Workspace

_MAX_BATCH_VALUES = 4 << 20
"""The most values that one call of a model is to give."""
_MAX_BATCH_ROWS = 4096
_PROBE_TOLERANCE = 0.01
"""The allowed difference, as a share of an output's largest value. It is enough for a GPU's rounding."""


class Scorer:
    """A loaded SavedModel. Calling it with raw columns, by their names, gives the outputs of a signature."""

    def __init__(
        self, card: ModelCard, files: Mapping[str, StoredFile], workspace: Workspace, on_cpu: bool = False
    ) -> None:
        """With `on_cpu` it leaves the GPUs alone, also where TensorFlow sees them."""
        self._device = "CPU:0" if on_cpu else None
        self.card, self.objective, self.files, self._workspace = card, card.objective, files, workspace
        self.batch_rows = max(min(_MAX_BATCH_ROWS, _MAX_BATCH_VALUES // len(self.objective.prediction_fields)), 1)
        """How many rows to score at once. They are few if each has many outputs."""
        self._key_only = {column.name for column in card.columns} - {column.name for column in card.features}
        named = zip(card.columns, card.input_names.values(), strict=True)
        self._inputs = [(column.name, name, raw_spec(column).dtype) for column, name in named]
        self._stacks = _stacks_of(card.columns)
        with tf.device(self._device):
            self.model = _load(files, workspace)

    def __call__(self, raw: Mapping[str, Any], signature: str = "serving_default") -> Outputs:
        with tf.device(self._device):
            inputs = {name: tf.convert_to_tensor(raw[column], dtype) for column, name, dtype in self._inputs}
            return as_outputs(self.model.signatures[signature](**inputs))

    def predict(self, arrays: Mapping[str, np.ndarray]) -> Outputs:
        """Like a call, for NumPy arrays. For few rows it is far quicker."""
        with tf.device(self._device):
            stacks = [
                tf.convert_to_tensor(np.stack([arrays[column] for column in columns]), spec.dtype)
                for spec, columns in self._stacks
            ]
            return as_outputs(self._with_stacked_columns(*stacks))

    @functools.cached_property
    def _with_stacked_columns(self) -> Any:
        """The default signature with one tensor for all columns of a type, since each input costs Python 20 µs."""

        def unstacked(*stacks: tf.Tensor) -> Any:
            columns = (column for _, columns in self._stacks for column in columns)
            raw = dict(zip(columns, (values for stack in stacks for values in tf.unstack(stack)), strict=True))
            return self.model.signatures["serving_default"](**{name: raw[column] for column, name, _ in self._inputs})

        specs = (tf.TensorSpec([len(columns), *spec.shape], spec.dtype) for spec, columns in self._stacks)
        return tf.function(unstacked, autograph=False).get_concrete_function(*specs)

    def without_key(self, raw: Mapping[str, Any], signature: str = "serving_default") -> Outputs:
        """Returns the outputs for rows that may lack the model's key, unless a feature is derived from it."""
        rows = len(next(iter(raw.values())))
        return self({**raw, **{name: tf.fill([rows], "") for name in self._key_only}}, signature)

    def judged_outputs(self, raw: Mapping[str, Any]) -> Outputs:
        """Returns only the outputs that the objective's metrics need."""
        parts = list(self.judged_batches(raw))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def judged_batches(self, raw: Mapping[str, Any]) -> Iterator[Outputs]:
        """Yields the `judged_outputs` for `batch_rows` of the rows at a time."""
        rows, step = len(next(iter(raw.values()))), self.batch_rows
        for start in range(0, rows, step):
            batch = raw if rows <= step else {name: values[start : start + step] for name, values in raw.items()}
            outputs = self.without_key(batch, self.objective.judged_signature)
            yield {name: outputs[name] for name in self.objective.judged_outputs}

    def read_asset(self, name: str) -> bytes:
        """Returns the content of a file in the model's `assets.extra`."""
        return self.files[f"{ASSETS}/{name}"].read(self._workspace)


def _stacks_of(columns: list[Column]) -> list[tuple[tf.TensorSpec, list[str]]]:
    """Returns the columns' names in groups whose inputs have one type and shape. Lists differ in their lengths."""
    groups = defaultdict(list)
    for column in columns:
        groups[raw_spec(column).dtype, column.name if column.repeated else None].append(column)
    return [(raw_spec(group[0]), [column.name for column in group]) for group in groups.values()]


def _load(files: Mapping[str, StoredFile], workspace: Workspace) -> Any:
    """Loads the SavedModel from verified copies in memory, since TensorFlow cannot read through fsspec."""
    folder = f"ram://{uuid.uuid4().hex}"
    try:
        for path in (path for path in files if not path.startswith(ASSETS)):
            tf.io.gfile.makedirs(posixpath.dirname(f"{folder}/{path}"))
            with tf.io.gfile.GFile(f"{folder}/{path}", "wb") as copy:
                copy.write(files[path].read(workspace))
        return tf.saved_model.load(folder)
    finally:
        tf.io.gfile.rmtree(folder)


def as_outputs(outputs: Mapping[str, tf.Tensor]) -> Outputs:
    """Returns a model's output tensors as arrays."""
    # The card has the classes, and a Python string for each row and class would cost more than the scoring.
    return {name: tensor.numpy() for name, tensor in outputs.items() if name.rpartition("/")[2] != "classes"}


@dataclass
class ScoredRows:
    """All rows' outputs, and the few columns that judging them needs."""

    columns: dict[str, pa.Array]
    outputs: list[Outputs]
    """The outputs of each scorer, in their order. A wide one lies in a file: see `storage.spooling`."""
    weights: Floats

    @classmethod
    def of(cls, batches: Iterable[Raw], scorers: list[Scorer], schema: Schema, extra_columns: list[str]) -> Self | None:
        """Runs each scorer over the batches, and keeps `extra_columns` too. None if there are no rows."""
        judged = (name for scorer in scorers for name in scorer.objective.judged_columns if name in schema)
        kept: dict[str, list[pa.Array]] = {name: [] for name in (*judged, schema.weight, *extra_columns) if name}
        outputs = [{name: Spool() for name in scorer.objective.judged_outputs} for scorer in scorers]
        rows = 0
        for raw in batches:
            for name, chunks in kept.items():
                chunks.append(to_arrow(raw[name]))
            for scorer, spools in zip(scorers, outputs, strict=True):
                for batch in scorer.judged_batches(schema.as_sent(raw)):
                    for name, values in batch.items():
                        spools[name].append(values)
            rows += len(next(iter(raw.values())))
        if not rows:
            return None
        columns = {name: pa.concat_arrays(chunks) for name, chunks in kept.items()}
        joined = [{name: spool.joined() for name, spool in spools.items()} for spools in outputs]
        return cls(columns, joined, columns[schema.weight].to_numpy() if schema.weight else np.ones(rows))


def to_arrow(values: Any) -> pa.Array:
    """Returns a tensor with a value for each row, or a padded list of texts, as an Arrow array."""
    if values.shape.rank == 2:
        lists = tf.ragged.boolean_mask(values, values != "")
        return pa.LargeListArray.from_arrays(lists.row_splits.numpy(), to_arrow(lists.values))
    if values.dtype == tf.string:
        return pa.array(values.numpy(), pa.binary()).cast(pa.large_string())
    return pa.array(values.numpy())


class Probe(Record):
    """A few records with the fitted model's outputs for them, against which every export is checked."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    records: list[bytes]
    """Serialized `tf.Example`s."""
    outputs: dict[str, list[float]]

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(values).all() for values in self.outputs.values())

    def check(self, scorer: Scorer) -> None:
        """Raises `StepFailedError` if a signature of the saved model gives other outputs."""
        serialized = tf.constant(self.records)
        # Side by side, since TensorFlow optimises a signature's graph in its first call, on one core.
        with ThreadPoolExecutor(1) as pool:
            of_examples = pool.submit(scorer.model.signatures["examples"], examples_bytes=serialized)
            by_signature = {"serving_default": scorer(records.parse(serialized, scorer.card.columns))}
            by_signature["examples"] = as_outputs(of_examples.result())
        for signature, outputs in by_signature.items():
            for name, expected in self.outputs.items():
                allowed = _PROBE_TOLERANCE * np.abs(expected).max(initial=0)
                if not np.allclose(outputs[name].ravel(), expected, 0, allowed):
                    raise StepFailedError(f"The export's {signature} signature gives another {name} than training did.")


def as_sent(stored: tf.Tensor, card: ModelCard) -> tf.Tensor:
    """Returns stored records as a caller would send them: a column that a derived one replaced has its name back."""
    replaced = [column for column in card.columns if column.is_replaced]
    keys = {column.name: column.stored_name for column in replaced}
    keys |= {exact_key(name): exact_key(stored_name) for name, stored_name in keys.items()}

    def renamed(record: bytes) -> bytes:
        features = tf.train.Example.FromString(record).features.feature
        sent = {key: features[keys.get(key, key)] for key in {*features, *keys} if keys.get(key, key) in features}
        return tf.train.Example(features=tf.train.Features(feature=sent)).SerializeToString(deterministic=True)

    return tf.constant([renamed(record) for record in stored.numpy()]) if replaced else stored
