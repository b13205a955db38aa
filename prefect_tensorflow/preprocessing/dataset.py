"""The result of `preprocess`, on which all later steps work: shards of records, and what is known of their files."""

import io
import itertools
import math
from typing import Any, Literal, Self

from isal import igzip

from prefect_tensorflow.preprocessing.splits import SplitRule
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.readers import tfrecord
from prefect_tensorflow.reading.report import ParseCounts
from prefect_tensorflow.results import RowCounts
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.schema.statistics import Statistics, StatisticsByPart, StatisticsMerger
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.storage.entries import MANIFEST, Manifest, StoredFile
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

_SAMPLED_SHARDS = 3
_MAX_STRIDE = 20
"""The furthest apart that sampled records lie, which bounds how much of a shard is unpacked."""


class Shard(Record):
    """One TFRecord file of a dataset."""

    file: StoredFile
    part: str
    """The name of a split, or the number of a period."""
    digest: str
    """A hash of its records. Unlike the file's, it does not depend on the compressor, whose output may vary."""
    rows: int
    unpacked_bytes: int
    source: int = 0
    """The index of its file in `Dataset.files`."""


class SourceFile(Record):
    """What preprocessing found in one input file."""

    name: str
    digest: str
    role: SplitName
    """The key under `data` that names the file."""
    unit: str
    """What positions in the file count, such as "line" or "record"."""
    rows: RowCounts
    absent: list[str]
    """Columns of the schema that the file lacks."""
    extra: list[str]
    """Columns of the file that the inferred schema lacks."""
    parse_failures: dict[str, ParseCounts]
    """The counts of each column that caused rejections."""
    examples: list[str]
    """The first rejections, worded for the user."""
    statistics: list[StoredFile]

    def load_statistics(self, workspace: Workspace) -> Statistics:
        """The statistics of all of the file's rows, whatever their split."""
        pieces = (file.load(workspace, StatisticsByPart) for file in self.statistics)
        return StatisticsMerger(part for piece in pieces for part in piece.parts.values()).total()


class Dataset(Record):
    """The result of `preprocess`: the schema, each split's shards, and their statistics."""

    entry: str
    """The path of the entry in which it is stored."""
    identity: str
    """A fingerprint of the records, which does not depend on what their files are called."""
    inferred: InferredSchema
    schema: Schema  # type: ignore[assignment]
    split: SplitRule
    compression: Literal["gzip", "none"]
    files: list[SourceFile]
    shards: dict[SplitName, list[Shard]]
    statistics: StoredFile
    rejects: StoredFile | None
    notes: list[str]
    files_processed: int
    """How many files the run that made the dataset had to read. The records of the others were stored already."""
    disputed_dates: list[str] = []
    """The columns that have the day first in some of the files, and the month first in others."""
    related: list[TablePlan] = []
    """The tables whose features the records hold."""

    @classmethod
    def stored_in(cls, entry: str, workspace: Workspace) -> Self | None:
        """The dataset in the entry with this path, if there is one. Its files are not verified."""
        manifest = Manifest.read(workspace / entry / MANIFEST)
        return manifest.result_as(cls) if manifest else None

    @property
    def rows(self) -> RowCounts:
        return RowCounts.total(file.rows for file in self.files)

    @property
    def all_shards(self) -> list[Shard]:
        """The shards of every split."""
        return [shard for of_split in self.shards.values() for shard in of_split]

    def rows_in(self, split: SplitName) -> int:
        """How many rows the split's shards hold."""
        return sum(shard.rows for shard in self.shards[split])

    def load_statistics(self, workspace: Workspace) -> StatisticsByPart:
        return self.statistics.load(workspace, StatisticsByPart)


def retyped_columns(file: SourceFile) -> list[str]:
    """The columns in which most of the file's values do not suit the schema's type."""
    return [name for name, counts in file.parse_failures.items() if counts.bad * 2 > counts.present]


def sample_training_rows(dataset: Dataset, workspace: Workspace, size: int) -> list[dict[str, list[Any]]]:
    """At most `size` training rows, in which a missing value is an absent key.

    They are spread over a few shards, since files are often sorted.
    """
    shards = dataset.shards["train"]
    shards = shards[:: math.ceil(len(shards) / _SAMPLED_SHARDS)]
    stride = min(math.ceil(sum(shard.rows for shard in shards) / size), _MAX_STRIDE)
    rows = []
    for shard in shards:
        file = io.BytesIO(shard.file.read(workspace))
        records = tfrecord.records_in(io.BufferedReader(igzip.open(file)) if dataset.compression == "gzip" else file)
        rows += [tfrecord.decode(record) for record in itertools.islice(records, 0, size * _MAX_STRIDE, stride)]
    return rows[:: math.ceil(len(rows) / size)]
