"""The heavy part of `preprocess`: works out the schema, and has Beam process the pieces that are not stored yet."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from prefect_tensorflow.errors import StepFailedError, listed, quoted
from prefect_tensorflow.execution.cores import usable_cores
from prefect_tensorflow.preprocessing import panels, pieces, planning
from prefect_tensorflow.preprocessing.assembly import ProcessedPiece, ProcessedPieces, RelatedOutcome
from prefect_tensorflow.preprocessing.beam.jobs import needs_beam, run_each
from prefect_tensorflow.preprocessing.entity_samples import Watchlist
from prefect_tensorflow.preprocessing.pieces import Piece, PieceConfig, PieceResult
from prefect_tensorflow.preprocessing.related.step import RelatedTables
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles
from prefect_tensorflow.preprocessing.workers import Workers
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.resolution import resolve_schema
from prefect_tensorflow.reading.inference.sequences import VocabularyFiles, with_vocabularies
from prefect_tensorflow.reading.query import parts as snapshot_parts
from prefect_tensorflow.reading.summaries import counting_capacity
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.spec.definitions import REPLACED
from prefect_tensorflow.spec.related_features import before_joins
from prefect_tensorflow.storage.entries import Entry, in_parallel
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

T = TypeVar("T")
log = logging.getLogger(__name__)


def preprocess(
    spec: Spec,
    entry: Entry,
    sources: dict[SplitName, list[Source]],
    tables: dict[str, TableFiles],
    stored_schema: InferredSchema | None,
    split_like: list[InferredSchema],
    reader_source: str | None,
    vocabularies: VocabularyFiles,
    afresh: bool,
    may_fork: bool,
) -> None:
    """Turns the sources into records, and commits the dataset to `entry`.

    On a first run, which has no `stored_schema`, the types are inferred from a sample. The files are read again if
    the whole data contradicts a type, shows that the split depends on an id, or shows entities over time. `afresh`
    discards the stored pieces. The first of `split_like` that suits the inferred columns lends them its split.
    """
    all_files = [*sources.values(), *(table.sources for table in tables.values())]
    size = sum(source.size or 0 for files in all_files for source in files)
    if may_fork and needs_beam(spec.beam, size):
        from prefect_tensorflow.preprocessing.beam import local_workers  # Beam is slow to import.

        local_workers.fork_ahead(spec.beam, size)
    workspace = entry.workspace
    workers = Workers(workspace, functools.partial(_run_each, spec, workspace), afresh)
    with_plans = stored_schema or next(iter(split_like), None)
    related_tables = RelatedTables(spec, tables, with_plans, workers) if tables else None
    if related_tables and related_tables.cutoffs:
        sources = {"train": related_tables.cutoffs.sources, **sources}
    # The rows' keys must be read before the features are known, which the spec's expressions may name.
    unjoined, training_files = before_joins(spec) if related_tables else spec, sources["train"]
    notes: list[str] = []
    processed_urls: set[str] = set()
    ids: set[str] = set()

    def infer(known: InferredSchema | None) -> InferredSchema:
        inferred = planning.infer_schema(unjoined, training_files, workspace.options, known, ids)
        if earlier := inferred.first_to_split_like(split_like):
            return planning.infer_schema(unjoined, training_files, workspace.options, inferred.split_like(earlier))
        return inferred

    def config_of(spec: Spec, inferred: InferredSchema) -> PieceConfig:
        schema = resolve_schema(spec, inferred)
        return PieceConfig(
            schema=with_vocabularies(schema, spec, vocabularies),
            split=planning.resolve_split(spec, inferred, schema),
            reading=spec.data.reading,
            decimal_marks=inferred.decimal_marks,
            compression=spec.data.record_compression,
            reader_source=reader_source,
            capacity=counting_capacity(spec),
            watchlist=Watchlist.of(spec, inferred, schema),
        )

    inferred = infer(stored_schema)
    while True:
        config, timeline = config_of(unjoined, inferred), None
        planned, uses = _plan_pieces(config, sources, workspace, pieces.JOINED_PIECE_BYTES if related_tables else None)
        if joined := related_tables and related_tables.join(planned, config):
            planned, plans, timeline = joined
            inferred = inferred.replace(related=inferred.related | plans)
            inferred = planning.infer_schema(spec, training_files, workspace.options, inferred, ids)
            config = config_of(spec, inferred)
        processed = _process_pieces(spec, config, planned, workers, processed_urls)
        parts, latest = [part for each in processed for part in each.parts], [each.result.latest for each in processed]
        timeline = timeline or planning.timeline_of(
            spec, config, parts, latest, related_tables.latest_events if related_tables else []
        )
        done = ProcessedPieces(config, processed, workspace, timeline)
        contradicted = planning.contradicted_types(spec, done, stored_schema)
        settled = stored_schema or inferred.first_to_split_like(split_like)
        new_ids = set() if settled or contradicted else planning.ids_in_split(spec, done)
        panel = None if contradicted else panels.panel_of(done, spec, inferred, workspace)
        if contradicted or new_ids:
            ids |= new_ids
            inferred, reasons = _corrected(spec, inferred, config.schema, contradicted, training_files, workspace)
            notes += reasons
            reason = " ".join(reasons) or f"The split must not depend on {listed(new_ids)}."
            log.info("%s Reading the files again.", reason)
        if panel and panels.is_to_be_followed(panel, spec, inferred, settled):
            log.info("%s recurs across the values of %s.", listed(panel.entity), quoted(panel.time))
            inferred = inferred.with_panel(spec, panel)
        elif not contradicted and not new_ids:
            break
        inferred = infer(inferred)
    # A gap mostly begins in the midst of a period. The pieces with such a period are cut there, to lose no other row.
    cut = [
        whole.piece.replace(deadlines=whole.piece.deadlines or timeline.deadlines_in(whole.parts))
        for whole in processed
    ]
    if cut != planned:
        uses += [whole.entry.path for whole in processed]
        processed = _process_pieces(spec, config, cut, workers, processed_urls)
        done = ProcessedPieces(config, processed, workspace, timeline)
    uses += [snapshot_parts.entry_of(s.digest, workspace).path for s in training_files if s.is_snapshot]
    related = related_tables.outcome if related_tables else RelatedOutcome()
    done.commit(entry, spec.data, inferred, notes, len(processed_urls), uses, related, panel)


def _corrected(
    spec: Spec,
    inferred: InferredSchema,
    schema: Schema,
    contradicted: dict[str, str],
    files: list[Source],
    workspace: Workspace,
) -> tuple[InferredSchema, list[str]]:
    """`inferred` with wider types for the contradicted columns, and a note on each. Its split is to be chosen again."""
    wider = planning.with_wider_types(spec, inferred, schema, set(contradicted), files, workspace.options)
    return wider, [f"Column {quoted(name)} {why}, so {_outcome(name, wider)}." for name, why in contradicted.items()]


def _run_each(
    spec: Spec, workspace: Workspace, name: str, work: Callable[[T], None], units: Sequence[T], size: int
) -> None:
    """Does the work with each unit. Beam's workers get the spec's custom readers."""
    readers = [spec.data.reader, *(table.reader for table in spec.data.related)]
    run_each(name, work, units, spec.beam, size, workspace, *filter(None, readers))


def _outcome(name: str, wider: InferredSchema) -> str:
    """What has become of a column whose type was widened, as the end of a sentence."""
    types = {column.name: column.type for column in (*wider.derived.values(), *wider.columns)}
    kind = types.get(name.removesuffix(REPLACED), "category")
    return "the task is regression" if kind == "number" else f"it is a {kind}"


def _plan_pieces(
    config: PieceConfig, sources: dict[SplitName, list[Source]], workspace: Workspace, size: int | None
) -> tuple[list[Piece], list[str]]:
    """Returns the pieces of all files, and the paths of the entries that hold the files' spans."""
    planned, uses = [], []
    for role, files in sources.items():
        for source in files:
            spans, span_entries = pieces.spans_of(source, config.reading, config.wanted, workspace, size)
            planned += [Piece(source=source.part(span.start, span.stop), role=role, span=span) for span in spans]
            uses += span_entries
    return planned, uses


def _process_pieces(
    spec: Spec, config: PieceConfig, planned: list[Piece], workers: Workers, processed_urls: set[str]
) -> list[ProcessedPiece]:
    """Returns every piece with its result, and processes those that are not stored yet.

    The files that needed work are added to `processed_urls`.
    """
    workspace = workers.workspace
    entries = [pieces.entry_of(piece, config, workspace) for piece in planned]
    if workers.afresh:
        in_parallel(workspace.folder, Entry.discard, entries)

    def load(entry: Entry) -> PieceResult | None:
        return entry.load(PieceResult)

    results = in_parallel(workspace.folder, load, entries)
    # By entry, so that two files with the same content are worked on once.
    pending = {entries[index].path: planned[index] for index, result in enumerate(results) if result is None}
    processed_urls.update(piece.source.url for piece, result in zip(planned, results, strict=True) if result is None)
    if pending:
        size = sum(source.size or 0 for source in {p.source.url: p.source for p in pending.values()}.values())
        size += sum(piece.features.size for piece in pending.values() if piece.features)
        work = functools.partial(pieces.process, config=config, workspace=workspace)
        bundles = pieces.bundles_of(list(pending.values()), spec.beam.workers or usable_cores())
        workers.run_each("Preprocess", work, bundles, size)
    results = in_parallel(workspace.folder, lambda index: results[index] or load(entries[index]), range(len(entries)))
    done = [
        ProcessedPiece(piece, entry, result)
        for piece, entry, result in zip(planned, entries, results, strict=True)
        if result
    ]
    if len(done) < len(planned):
        raise StepFailedError(f"The Beam job ended with {len(planned) - len(done)} of {len(planned)} pieces undone.")
    return done
