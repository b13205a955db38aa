"""The batches of training and validation. Which rows a step gets follows from the seed and the step alone."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import tensorflow as tf

from prefect_tensorflow.execution.cores import usable_cores
from prefect_tensorflow.features import records
from prefect_tensorflow.features.transform import padded
from prefect_tensorflow.preprocessing.dataset import Shard
from prefect_tensorflow.preprocessing.shards import Shards, record_bytes
from prefect_tensorflow.spec.training import Input, Train
from prefect_tensorflow.training.learner import Learner, Schedule, TrainingBatch

_SHUFFLED_BYTES = 64 << 20
_BUFFER_BYTES_OF_A_RECORD = 100
_BATCHES_IN_A_POOL = 32
_MOST_THREADS = 16


class TrainingRows:
    """The rows of one split, prepared by a learner and cached in memory if they fit.

    Rows are shuffled and batched as *handles*, and only then loaded. A handle is a row's position in the cache or,
    without a cache, its serialized record. Both pass through the same shuffles, so the cache changes no result.
    """

    def __init__(self, source: Shards, shards: list[Shard], learner: Learner, settings: Train) -> None:
        self.shards = shards
        self._source, self._learner = source, learner
        schema = source.dataset.schema
        needed = {*schema.targets, schema.weight, *(column.name for column in learner.inputs)}
        self._columns = [column for column in schema.columns if column.name in needed]
        records_spec = tf.TensorSpec([None], tf.string)
        self._traced_prepare = tf.function(self._prepare, input_signature=[records_spec], autograph=False)
        self._cache_limit = settings.input.cache_mb << 20
        self._cache = self._fill_cache()
        self._padding = 16 if settings.xla else 1  # XLA compiles anew for each shape.
        self.has_lengths = learner.has_lengths

    def of_shards(self, shards: list[Shard]) -> Self:
        """Returns the rows of another split. They share the traced encoders, which take long to build."""
        if shards == self.shards:  # A blend with folds validates on its training rows.
            return self
        rows = copy.copy(self)
        rows.shards = shards
        rows._cache = rows._fill_cache()
        return rows

    def handles(self, shards: tf.data.Dataset, order: Input, size: int) -> tf.data.Dataset:
        """Returns the handles of the rows of the shards with these numbers, `size` at a time.

        Blocks of rows are taken from several shards in turn. No step here handles a single cached row, which would
        cost more than a small network's training on it.
        """
        length = order.block_length
        # Not in parallel: a staged shard must be open before the next one can push it out.
        if self._cache is None:
            return shards.interleave(
                lambda shard: self._source.open(self.shards, shard).batch(length), order.cycle_length
            ).rebatch(size)
        bounds = tf.constant([0, *itertools.accumulate(shard.rows for shard in self.shards)], tf.int64)

        def starts_of_blocks(shard: tf.Tensor) -> tf.data.Dataset:
            return tf.data.Dataset.range(bounds[shard], bounds[shard + 1], length)

        def rows_of_blocks(starts: tf.Tensor) -> tf.Tensor:
            ends_of_shards = tf.gather(bounds, tf.searchsorted(bounds, starts, side="right"))
            return tf.ragged.range(starts, tf.minimum(starts + length, ends_of_shards)).values

        starts = shards.interleave(starts_of_blocks, order.cycle_length)
        return starts.batch(math.ceil(size / length)).map(rows_of_blocks).rebatch(size)

    def load(self, handles: tf.Tensor) -> TrainingBatch:
        """Returns the prepared and padded batch of these rows."""
        if self._cache is None:
            return padded(self._prepare(handles), self._padding)
        return padded(tf.nest.map_structure(lambda values: tf.gather(values, handles), self._cache), self._padding)

    def lengths(self, handles: tf.Tensor) -> tf.Tensor:
        """Returns the length of each of these rows, by which rows of similar length are batched together."""
        lengths = self._prepare(handles)["length"] if self._cache is None else tf.gather(self._cache["length"], handles)
        return tf.cast(lengths, tf.float32)

    def example(self) -> TrainingBatch:
        """Returns a small batch, from which a network takes its shapes."""
        return self.load(self._first_handles())

    def _first_handles(self) -> tf.Tensor:
        if self._cache is None:
            return next(iter(self._source.open(self.shards, tf.constant(0, tf.int64)).batch(2)))
        return tf.range(min(self.shards[0].rows, 2), dtype=tf.int64)

    def _prepare(self, serialized: tf.Tensor) -> TrainingBatch:
        raw = records.parse(serialized, self._columns)
        return self._learner.prepare(raw) | self._learner.row_weights(raw)

    def _fill_cache(self) -> TrainingBatch | None:
        """Returns all rows, prepared, or None if they would not fit in the cache."""
        if not (self._cache_limit and self.shards):
            return None
        rows, scan_size = sum(shard.rows for shard in self.shards), self._source.scan_size(self.shards)
        batches, size = [], 0
        for serialized in self._source.records(self.shards).batch(scan_size).prefetch(1):
            with tf.device("CPU"):
                batch = self._traced_prepare(serialized)
            batches.append(batch)
            size += sum(t.shape.num_elements() * t.dtype.size for t in tf.nest.flatten(batch, expand_composites=True))
            share_read = min(len(batches) * scan_size / rows, 1)
            if size / share_read > self._cache_limit:
                return None
        return tf.nest.map_structure(lambda *values: tf.concat(values, axis=0), *batches) if batches else None


def training_batches(
    rows: TrainingRows, settings: Train, schedule: Schedule, first_step: int, own: range = range(1), devices: int = 1
) -> tf.data.Dataset:
    """Returns the endless, shuffled batches from `first_step` on.

    A resumed run passes over its epoch's earlier batches without parsing them. Every machine finds the same batches,
    and loads only the shares of its own devices, whose numbers are `own`.
    """
    order = settings.input
    buffer = order.shuffle_records or _SHUFFLED_BYTES // (record_bytes(rows.shards) + _BUFFER_BYTES_OF_A_RECORD) + 1
    first_epoch, done = divmod(first_step, schedule.steps_per_epoch)

    def epoch(number: tf.Tensor) -> tf.data.Dataset:
        seed = (settings.seed << 32) + 2 * number + 1
        shards = tf.data.Dataset.range(len(rows.shards)).shuffle(order.shuffle_files, seed, False)
        if buffer > 1:
            batches = _shuffled(rows, shards, order, buffer, seed + 1).prefetch(1).rebatch(schedule.batch_size)
        else:
            batches = rows.handles(shards, order, schedule.batch_size)
        batches = batches.take(schedule.steps_per_epoch)
        skipped = tf.where(number == first_epoch, tf.constant(done, tf.int64), 0)
        if not rows.has_lengths:
            return batches.skip(skipped)
        return _bucketed(batches, rows, schedule.batch_size, order.bucket_boundaries, seed, skipped)

    return _loaded(
        tf.data.Dataset.range(first_epoch, 2**31).flat_map(epoch), rows.load, schedule.batch_size, own, devices
    )


def _shuffled(
    rows: TrainingRows, shards: tf.data.Dataset, order: Input, buffer: int, seed: tf.Tensor
) -> tf.data.Dataset:
    """Returns the handles as they leave a shuffle buffer, which gives up a random half whenever it is full."""
    count = sum(shard.rows for shard in rows.shards)
    size = count if count <= buffer else buffer // 2
    parts = rows.handles(shards, order, size)

    def mix(held: tf.Tensor, numbered: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        number, handles = numbered
        mixed = tf.random.experimental.stateless_shuffle(tf.concat([held, handles], 0), tf.stack([seed, number]))
        kept = tf.where((number + 1) * size < count, size, 0)
        return mixed[:kept], mixed[kept:]

    return parts.enumerate().scan(tf.zeros([0], parts.element_spec.dtype), mix)


class ValidationBatches(NamedTuple):
    """The validation rows, over and over. A new iterator for each pass would have TensorFlow rebuild its functions."""

    batches: Iterator[TrainingBatch]
    per_pass: int


def validation_batches(rows: TrainingRows, settings: Train, batch_size: int, most_rows: int = 0) -> ValidationBatches:
    """Returns the batches of the validation rows, which are the same in each pass. They may grow to `most_rows`."""
    count = sum(shard.rows for shard in rows.shards)
    if settings.validation.max_steps:
        count = min(count, batch_size * settings.validation.max_steps)
    if most_rows > batch_size:
        batch_size = math.ceil(count / math.ceil(count / most_rows))
    # Interleaved, so that a limit on the steps still sees many files.
    shards, order = tf.data.Dataset.range(len(rows.shards)), settings.input.model_copy(update={"block_length": 64})
    numbered = rows.handles(shards, order, batch_size).take(math.ceil(count / batch_size)).enumerate()
    batches = numbered.map(lambda number, handles: handles[: count - number * batch_size])
    if rows.has_lengths:
        batches = _bucketed(batches, rows, batch_size, None, 0, 0)
    # Repeated last, so that nothing is read ahead between two passes.
    passes = _loaded(batches, rows.load, batch_size, range(1), devices=1).repeat()
    return ValidationBatches(iter(passes), math.ceil(count / batch_size))


def _bucketed(
    batches: tf.data.Dataset,
    rows: TrainingRows,
    batch_size: int,
    boundaries: list[int] | None,
    seed: tf.Tensor | int,
    skipped: tf.Tensor | int,
) -> tf.data.Dataset:
    """Returns the handles in other batches, whose rows have similar lengths, without the first `skipped` batches.

    A pool of batches is sorted at a time. Unlike with a queue for each bucket, an epoch keeps its number of steps.
    """

    def batches_of(number: tf.Tensor, pool: tf.Tensor) -> tf.data.Dataset:
        buckets = rows.lengths(pool)
        if boundaries is not None:
            buckets = tf.reduce_sum(tf.cast(buckets[:, None] >= tf.constant(boundaries, tf.float32), tf.int32), 1)
        ordered = tf.gather(pool, tf.argsort(buckets, stable=True))
        starts = tf.range(0, tf.size(pool), batch_size)
        starts = tf.random.experimental.stateless_shuffle(starts, tf.stack([tf.cast(seed, tf.int64), number]))
        return tf.data.Dataset.from_tensor_slices(starts).map(lambda start: ordered[start : start + batch_size])

    pools = batches.rebatch(batch_size * _BATCHES_IN_A_POOL).enumerate().skip(skipped // _BATCHES_IN_A_POOL)
    return pools.flat_map(batches_of).skip(skipped % _BATCHES_IN_A_POOL)


def _loaded(
    batches: tf.data.Dataset, load: Callable[[tf.Tensor], TrainingBatch], batch_size: int, own: range, devices: int
) -> tf.data.Dataset:
    """Loads the batches of handles, each cut into an equal share for each device.

    A short share is filled up with rows whose "counts" is 0.
    """
    share = math.ceil(batch_size / devices)

    def load_share(handles: tf.Tensor, device: tf.Tensor | int = 0) -> TrainingBatch:
        positions = device * share + tf.range(share)
        batch = load(tf.gather(handles, positions % tf.size(handles)))
        return batch | {"counts": tf.cast(positions < tf.size(handles), tf.float32)}

    if devices > 1:
        numbers = tf.data.Dataset.range(own.start, own.stop, output_type=tf.int32)
        batches = batches.flat_map(lambda handles: numbers.map(lambda device: (handles, device)))
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False  # They take time, and find nothing here.
    threads = min(usable_cores(), _MOST_THREADS)
    return batches.map(load_share, num_parallel_calls=threads, deterministic=True).prefetch(4).with_options(options)
