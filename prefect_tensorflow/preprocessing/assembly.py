"""Joins the results of pieces, in file order, into a dataset."""

import csv
import io
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prefect_tensorflow.preprocessing import split_notes
from prefect_tensorflow.preprocessing.dataset import Dataset, Shard, SourceFile
from prefect_tensorflow.preprocessing.pieces import Piece, PieceConfig, PieceResult
from prefect_tensorflow.preprocessing.timeline import Part, Place, Timeline
from prefect_tensorflow.reading.inference.inferred import InferredSchema, Panel
from prefect_tensorflow.reading.report import ReportsByFile
from prefect_tensorflow.results import RowCounts
from prefect_tensorflow.schema.columns import align
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.schema.statistics import Statistics, StatisticsByPart, StatisticsMerger
from prefect_tensorflow.spec.data import SPLITS, Data, SplitName
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.storage.records import Record, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

_EXAMPLES_OF_A_FILE = 5


class ProcessedPiece(NamedTuple):
    """A piece with its stored result."""

    piece: Piece
    entry: Entry
    result: PieceResult

    def part_of(self, shard: Shard) -> Part:
        return Part(self.piece.role, shard.part, shard.rows, shard.times)

    @property
    def parts(self) -> list[Part]:
        return [self.part_of(shard) for shard in self.result.shards]


@dataclass(frozen=True)
class RelatedOutcome:
    """What a dataset records of its related tables and its cutoffs."""

    plans: Sequence[TablePlan] = ()
    tables: Record | None = None
    uses: Sequence[str] = ()
    """The paths of the entries that hold the tables, the rows' keys and the features."""
    notes: Sequence[str] = ()
    rejections: Sequence[tuple[str, int, str]] = ()
    """The file, the line and the reason of each of the tables' bad rows."""
    hop_matches: dict[str, float] = field(default_factory=dict)
    incomplete_rows: int = 0
    """Those of the cutoffs whose outcomes were not complete `as_of` then."""
    as_of: float | None = None
    expires: float | None = None


class ProcessedPieces:
    """All pieces of a dataset, in file order, with their statistics added up for each split."""

    def __init__(
        self, config: PieceConfig, pieces: list[ProcessedPiece], workspace: Workspace, timeline: Timeline
    ) -> None:
        self.config, self.pieces, self.timeline, self._workspace = config, pieces, timeline, workspace
        self.reports = _reports_of(pieces)
        mergers: dict[str, StatisticsMerger] = {split: StatisticsMerger() for split in SPLITS}
        for done in pieces:
            places = {shard.label: place for shard, place in self._placed([done])}
            for label, summary in done.result.statistics.load(workspace, StatisticsByPart).parts.items():
                if places[label] in mergers:
                    mergers[places[label]].add(summary)
        self.statistics = StatisticsByPart(parts={split: merger.total() for split, merger in mergers.items()})

    def commit(
        self,
        entry: Entry,
        data: Data,
        inferred: InferredSchema,
        notes: list[str],
        files_processed: int,
        uses: list[str],
        related: RelatedOutcome,
        panel: Panel | None = None,
    ) -> None:
        """Commits the `Dataset` to the entry. `uses` are the paths of further entries to keep for as long as it."""
        config, attempt = self.config, entry.attempt()
        files: list[SourceFile] = []
        placed: dict[Place, list[Shard]] = defaultdict(list)
        for _, group in itertools.groupby(self.pieces, lambda done: (done.piece.source.url, done.piece.role)):
            of_file = list(group)
            for shard, place in self._placed(of_file):
                placed[place].append(shard.replace(source=len(files)))
            files.append(self._source_file(of_file, inferred))
        shards: dict[SplitName, list[Shard]] = {split: placed[split] for split in SPLITS}
        # The digests show what other readers or parsers have changed, so equal records keep their identity.
        digests = {split: [shard.digest for shard in of_split] for split, of_split in placed.items() if of_split}
        digests.pop("incomplete", None)
        form = fingerprint_of([config.schema, config.capacity, Statistics.revision])
        has_bad_rows = self.reports.total.rejected or related.rejections
        dataset = Dataset(
            entry=entry.path,
            identity=fingerprint_of([form, config.split, digests]),
            inferred=inferred,
            schema=config.schema,
            split=config.split,
            compression=config.compression,
            files=files,
            shards=shards,
            statistics=attempt.write("statistics.json", self.statistics),
            rejects=attempt.write("rejects.csv", self._rejects_csv(related.rejections)) if has_bad_rows else None,
            notes=[*notes, *self.reports.notes(config.schema.file_columns), *related.notes],
            files_processed=files_processed,
            disputed_dates=self.reports.disputed_dates(),
            gap=placed["gap"],
            form=form,
            as_of=self.timeline.as_of if placed["incomplete"] else related.as_of,
            expires=min(filter(None, [self._expiry(placed["incomplete"]), related.expires]), default=None),
            related=list(related.plans),
            tables=attempt.write("tables.json", related.tables) if related.tables else None,
            hop_matches=related.hop_matches,
            rows_of_incomplete_cutoffs=related.incomplete_rows,
            panel=panel,
        )
        dataset = dataset.replace(
            notes=[*split_notes.notes(data, dataset), *dataset.notes], warnings=[*split_notes.warnings(data, dataset)]
        )
        needs = [*(shard.file for shard in dataset.all_shards), *(done.result.statistics for done in self.pieces)]
        uses = [*uses, *related.uses, *(done.entry.path for done in self.pieces)]
        attempt.commit(dataset, needs=needs, outside=self.reports.total.images, uses=uses)

    def _placed(self, of_file: Sequence[ProcessedPiece]) -> list[tuple[Shard, Place]]:
        """The shards of one file's pieces, each with its place."""
        return [
            (shard.replace(piece=number), self.timeline.place(done.part_of(shard)))
            for number, done in enumerate(of_file)
            for shard in done.result.shards
        ]

    def _expiry(self, incomplete: list[Shard]) -> float | None:
        """When the first of these labels that wait for the clock will be complete."""
        ends = (self.timeline.completion(shard.times.first) for shard in incomplete if shard.times)
        return min((end for end in ends if end >= self.timeline.clock), default=None)

    def _rejects_csv(self, of_tables: Sequence[tuple[str, int, str]]) -> bytes:
        """The list of all rejected rows. No cell of it can start a spreadsheet formula."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["file", "line", "reason"])
        for piece, _, result in self.pieces:
            rejections = json.loads(result.rejects.read(self._workspace)) if result.rejects else []
            writer.writerows([piece.source.name, line, reason] for line, reason in rejections)
        writer.writerows(of_tables)
        return text.getvalue().encode()

    def _source_file(self, of_file: list[ProcessedPiece], inferred: InferredSchema) -> SourceFile:
        """The summary of one file, from its pieces."""
        piece, results, reports = of_file[0].piece, [done.result for done in of_file], _reports_of(of_file)
        report = reports.total
        counts: Counter[str] = Counter(rejected=report.rejected, filtered=report.filtered)
        counts["unlabelled"] = sum(result.unlabelled for result in results)
        placed = self._placed(of_file)
        for shard, place in placed:
            counts[place] += shard.rows
        required = (c.name for c in self.config.schema.file_columns if c.is_required and not c.related)
        absent = [name for name in required if name not in report.columns]
        extra = [name for name in align(report.columns, inferred.names) if name not in inferred.names]
        # A file is new also if an image that it names is.
        images = [result.report.images for result in results if result.report.images]
        return SourceFile(
            name=piece.source.name,
            digest=fingerprint_of([piece.source.digest, images]) if images else piece.source.digest,
            role=piece.role,
            unit=report.unit,
            rows=RowCounts(read=report.rows, **counts),
            absent=absent if report.rows else [],
            extra=extra if report.rows else [],
            parse_failures={name: of_column for name, of_column in report.parse_counts.items() if of_column.bad},
            examples=reports.examples(_EXAMPLES_OF_A_FILE),
            statistics=[result.statistics for result in results],
            incomplete=sorted({(shard.piece, shard.label) for shard, place in placed if place == "incomplete"}),
        )


def _reports_of(pieces: list[ProcessedPiece]) -> ReportsByFile:
    return ReportsByFile((done.piece.source.name, done.result.report) for done in pieces)
