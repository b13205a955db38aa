"""The result of `preprocess`, on which all later steps work: shards of records, and what is known of their files."""

import io
import itertools
import math
from collections import defaultdict
from typing import Any, Literal, Self

from isal import igzip

from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.preprocessing.splits import SplitRule
from prefect_tensorflow.preprocessing.timeline import Part, TimeRange
from prefect_tensorflow.reading.inference.inferred import InferredSchema, Panel
from prefect_tensorflow.reading.readers import tfrecord
from prefect_tensorflow.reading.report import ParseCounts
from prefect_tensorflow.results import RowCounts
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.schema.statistics import Statistics, StatisticsByPart, StatisticsMerger
from prefect_tensorflow.series.stored import StoredSeries
from prefect_tensorflow.spec.data import SPLITS, SplitName
from prefect_tensorflow.storage.entries import MANIFEST, Manifest, StoredFile
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

_SAMPLED_SHARDS, _MOST_SAMPLED_SHARDS = 3, 30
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
    piece: int = 0
    """The index of its piece among those of the file."""
    missed_deadlines: int = 0
    """For a piece that was cut at `Deadlines`: how many of them its labels miss."""
    times: TimeRange | None = None
    """Those of all rows of the piece that have its `label`."""
    matched: dict[str, int] = {}
    """For each related table, how many of its rows have found a fact, or an event before their time."""

    @property
    def label(self) -> str:
        """The name under which the piece's statistics have its rows."""
        return label_of(self.part, self.missed_deadlines)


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
    """Those of each piece."""
    incomplete: list[tuple[int, str]] = []
    """The `piece` and `label` of its shards with incomplete labels, which are no part of the dataset."""

    def load_statistics(self, workspace: Workspace) -> Statistics:
        """The statistics of all of the file's rows that have a complete label, whatever their split."""
        pieces = enumerate(file.load(workspace, StatisticsByPart).parts for file in self.statistics)
        parts = (part for n, parts in pieces for label, part in parts.items() if (n, label) not in self.incomplete)
        return StatisticsMerger(parts).total()


class SeriesSummary(Record):
    """What a run tells of a forecast's series without loading them."""

    features: FeaturePlan
    """The columns of the covariates, and those that were left out."""
    times: dict[SplitName, TimeRange]
    """Those of the rows that the `HoldOut` gives to each split."""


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
    statistics: StoredFile | None
    """None in a view, whose statistics are added up from those of the pieces."""
    rejects: StoredFile | None
    notes: list[str]
    files_processed: int
    """How many files the run that made the dataset had to read. The records of the others were stored already."""
    disputed_dates: list[str] = []
    """The columns that have the day first in some of the files, and the month first in others."""
    related: list[TablePlan] = []
    """The tables whose features the records hold. A table that gives none has a plan too."""
    tables: StoredFile | None = None
    """Their `StoredTables`."""
    hop_matches: dict[str, float] = {}
    """The share of matches in the join of each table that is `of` another."""
    rows_of_incomplete_cutoffs: int = 0
    """They are in no file, since their outcomes are not known yet."""
    gap: list[Shard] = []
    """The shards that have complete labels and are in no split."""
    form: str = ""
    """A fingerprint of all that its `identity` depends on besides the records and their split."""
    as_of: float | None = None
    """The time by which the labels of its training files are complete, if any were left out for missing it."""
    expires: float | None = None
    """The time on the clock at which the first label is complete that was left out for lying in the future."""
    warnings: list[str] = []
    """Why its split flatters the scores, if it does."""
    panel: Panel | None = None
    """What its rows show of entities over time, whether or not the split follows that."""
    series: StoredSeries | None = None
    """For a forecast: its rows as series. Their `HoldOut` then takes the place of the shards' splits."""
    series_summary: SeriesSummary | None = None

    @classmethod
    def stored_in(cls, entry: str, workspace: Workspace) -> Self | None:
        """The dataset in the entry with this path, if there is one. Its files are not verified."""
        manifest = Manifest.read(workspace / entry / MANIFEST)
        return manifest.result_as(cls) if manifest else None

    @property
    def rows(self) -> RowCounts:
        unmade = RowCounts(read=self.rows_of_incomplete_cutoffs, incomplete=self.rows_of_incomplete_cutoffs)
        return RowCounts.total([*(file.rows for file in self.files), unmade])

    @property
    def matches(self) -> dict[str, float]:
        """For each related table, the share of the rows that have found a match in it."""
        shards = self.all_shards
        rows = max(sum(shard.rows for shard in shards), 1)
        names = (plan.table.name for plan in self.related)
        return self.hop_matches | {name: sum(shard.matched.get(name, 0) for shard in shards) / rows for name in names}

    @property
    def all_shards(self) -> list[Shard]:
        """The shards of every split, and those of the gaps."""
        return [shard for of_split in (*self.shards.values(), self.gap) for shard in of_split]

    @property
    def is_split_by_time(self) -> bool:
        """Whether the latest rows are held out, as they always are of series."""
        return self.split.by == "time" or self.series is not None

    @property
    def has_overlapping_labels(self) -> bool:
        """Whether the spec says, or the rows have shown, that a label partly gives away its entity's next ones."""
        if horizon := self.schema.label_horizon:
            return horizon.amount > 0
        return bool(self.panel and (self.panel.horizon or self.panel.has_lasting_labels))

    def rows_in(self, split: SplitName) -> int:
        """How many rows the split's shards hold."""
        return sum(shard.rows for shard in self.shards[split])

    def times(self, split: SplitName) -> TimeRange | None:
        """The first and the last time of the split's rows. None without a time column, or without rows."""
        return TimeRange.around(shard.times for shard in self.shards[split])

    def part_of(self, shard: Shard) -> Part:
        return Part(self.files[shard.source].role, shard.part, shard.rows, shard.times)

    def leaks_under(self, rule: SplitRule) -> bool:
        """Whether a split by this rule flatters a model of such rows, by testing it on entities or times that it knows.

        The rule may be the dataset's own, or that of an earlier model. A rule by time never counts, although its gap
        may have been too short.
        """
        if rule.by == "time" or not (rule.test or rule.validation):
            return False
        if entity := self.schema.entity or (self.panel.entity if self.panel else []):
            return not {column.name for column in rule.columns} <= {*entity, self.schema.group}
        return self.split.by == "time"

    def load_statistics(self, workspace: Workspace) -> StatisticsByPart:
        """The statistics of each split."""
        if self.statistics:
            return self.statistics.load(workspace, StatisticsByPart)
        splits_by_piece: dict[tuple[int, int], dict[str, SplitName]] = defaultdict(dict)
        for split, shards in self.shards.items():
            for shard in shards:
                splits_by_piece[shard.source, shard.piece][shard.label] = split
        mergers = {split: StatisticsMerger() for split in SPLITS}
        for (source, piece), splits in sorted(splits_by_piece.items()):
            stored = self.files[source].statistics[piece].load(workspace, StatisticsByPart)
            for label, split in splits.items():
                mergers[split].add(stored[label])
        return StatisticsByPart(parts={split: merger.total() for split, merger in mergers.items()})


def label_of(part: str, missed_deadlines: int) -> str:
    """The name under which a piece stores those rows of a part whose labels miss so many deadlines."""
    return f"{part}_{missed_deadlines}" if missed_deadlines else part


def retyped_columns(file: SourceFile) -> list[str]:
    """The columns in which most of the file's values do not suit the schema's type."""
    return [name for name, counts in file.parse_failures.items() if counts.bad * 2 > counts.present]


def sample_training_rows(dataset: Dataset, workspace: Workspace, size: int) -> list[dict[str, list[Any]]]:
    """At most `size` training rows, in which a missing value is an absent key.

    They are spread over a few shards, since files are often sorted. A split by time has small ones, and needs more.
    """
    shards = dataset.shards["train"]
    needed = (
        min(size * len(shards) / dataset.rows_in("train"), _MOST_SAMPLED_SHARDS) if dataset.split.by == "time" else 0
    )
    shards = shards[:: math.ceil(len(shards) / max(needed, _SAMPLED_SHARDS))]
    stride = min(math.ceil(sum(shard.rows for shard in shards) / size), _MAX_STRIDE)
    sampled: list[bytes] = []
    for shard in shards:
        file = io.BytesIO(shard.file.read(workspace))
        records = tfrecord.records_in(io.BufferedReader(igzip.open(file)) if dataset.compression == "gzip" else file)
        sampled += itertools.islice(records, 0, size * _MAX_STRIDE, stride)
    return tfrecord.decode_stored(sampled[:: math.ceil(len(sampled) / size)], dataset.schema.columns)
