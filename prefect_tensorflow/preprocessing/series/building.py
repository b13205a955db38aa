"""The heavy half of a forecast's preprocessing: reads the records as series, and commits the dataset that has them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.features import records
from prefect_tensorflow.features.plan import plan_features
from prefect_tensorflow.preprocessing.dataset import Dataset, SeriesSummary, SourceFile
from prefect_tensorflow.preprocessing.series.planning import plan_series
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.preprocessing.timeline import TimeRange
from prefect_tensorflow.reading.parsers import timestamps
from prefect_tensorflow.schema.arrays import Indices, null_if_empty
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.stored import StoredSeries
from prefect_tensorflow.series.table import SeriesRows, SeriesTable
from prefect_tensorflow.series.windows import HoldOut
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import SPLITS, SplitName
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

_ROWS_AT_ONCE = 65_536
_FILE = ""
"""The column that has the index of each row's file until the rows are counted. No other has an empty name."""
_PLACES = (*SPLITS, "gap", "unlabelled")


def build_series(spec: Spec, dataset: Dataset, entry: Entry) -> None:
    """Commits to `entry` the dataset that has these records, and their series besides."""
    schema, workspace = dataset.schema, entry.workspace
    assert schema.time
    features = plan_features(spec, schema, dataset.load_statistics(workspace)["train"], dataset.rows.read)
    if unfit := next(
        (c for c in map(schema.__getitem__, spec.evaluate.columns) if c.repeated or c.type == "image"), None
    ):
        raise InvalidSpecError(f"evaluate: {quoted(unfit.name)} is of type {unfit.type}, so it gives no slices.")
    names = dict.fromkeys([*schema.entity, schema.time, *schema.targets, *features.columns, *spec.evaluate.columns])
    batches = _batches(dataset, [schema[name] for name in names], workspace)
    rows = SeriesRows.collect(batches, schema.entity, schema.time, schema.targets[0])
    table, plan, hold_out, features, notes = plan_series(spec, schema, features, rows)
    places = _places(table, hold_out)
    kept = {name: each for name, each in table.columns.items() if name in (*features.columns, *spec.evaluate.columns)}
    attempt = entry.attempt()
    with_series = dataset.replace(
        entry=entry.path,
        identity=fingerprint_of([dataset.identity, plan, hold_out, list(kept)]),
        form=fingerprint_of([dataset.form, plan]),
        files=_with_counts(dataset.files, table, places),
        notes=[*notes, *dataset.notes],
        series=StoredSeries.write(attempt, replace(table, columns=kept), plan, hold_out),
        series_summary=SeriesSummary(features=features, times=_times(table, places)),
    )
    attempt.commit(with_series, uses=[dataset.entry])


@tf.autograph.experimental.do_not_convert
def _batches(dataset: Dataset, columns: list[Column], workspace: Workspace) -> Iterator[dict[str, Cells]]:
    """Yields these columns of all records as their parsers gave them, and `_FILE` if there are several files."""

    def parsed(serialized: tf.Tensor) -> dict[str, tuple[tf.Tensor, ...]]:
        # So that only the distinct texts become Python objects.
        raw = records.parse(serialized, columns).items()
        return {name: tuple(tf.unique(values)) if values.dtype == tf.string else (values,) for name, values in raw}

    source, shards = Shards(dataset, workspace), dataset.shards["train"]
    ends, files = np.cumsum([shard.rows for shard in shards]), np.array([shard.source for shard in shards])
    indices = pa.array(map(str, range(len(dataset.files))), pa.string())
    batches = source.records(shards).batch(_ROWS_AT_ONCE).map(parsed, num_parallel_calls=2).prefetch(1)
    with source.reading():
        for number, batch in enumerate(batches.as_numpy_iterator()):
            cells = {column.name: _as_cells(column, *batch[column.name]) for column in columns}
            if len(dataset.files) > 1:
                positions = number * _ROWS_AT_ONCE + np.arange(len(cells[columns[0].name].codes))
                cells[_FILE] = Cells(indices, files[np.searchsorted(ends, positions, "right")])
            yield cells


def _as_cells(column: Column, values: np.ndarray, codes: Indices | None = None) -> Cells:
    if codes is None:
        return Cells.of(pa.array(values))
    texts = null_if_empty(pa.array(values, pa.binary()).cast(pa.string()))
    return Cells(texts.cast(timestamps.TYPE) if column.type == "timestamp" else texts, codes)


def _places(table: SeriesTable, hold_out: HoldOut) -> np.ndarray:
    """Returns each row's index in `_PLACES`."""
    after_end = table.periods - hold_out.ends(table)[table.series]
    places = np.zeros(len(table), np.int8)
    for last in (-hold_out.test - hold_out.validation, -hold_out.test, 0):
        places += after_end > last
    places[np.isnan(table.targets)] = _PLACES.index("unlabelled")
    return places


def _with_counts(files: list[SourceFile], table: SeriesTable, places: np.ndarray) -> list[SourceFile]:
    """Returns the files with their rows counted by place. The second row of a repeated hour counts for training."""
    of_rows = table.columns[_FILE].cast(pa.int32()).to_numpy() if _FILE in table.columns else np.zeros(1, np.int32)
    counts = np.bincount(of_rows * len(_PLACES) + places, minlength=len(files) * len(_PLACES)).reshape(len(files), -1)
    counts[:, 0] = [file.rows.train for file in files] - counts[:, 1:].sum(axis=1)
    by_place = (dict(zip(_PLACES, of_file, strict=True)) for of_file in counts.tolist())
    return [file.replace(rows=file.rows.model_copy(update=own)) for file, own in zip(files, by_place, strict=True)]


def _times(table: SeriesTable, places: np.ndarray) -> dict[SplitName, TimeRange]:
    """Returns the first and the last time of each split that has rows."""
    extremes = {split: pc.min_max(table.times[places == index]).as_py() for index, split in enumerate(SPLITS)}
    return {split: TimeRange(own["min"], own["max"]) for split, own in extremes.items() if own["min"] is not None}
