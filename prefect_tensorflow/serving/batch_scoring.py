"""Scores files: Beam scores their pieces, whose outputs are then read in order."""

import contextlib
import functools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.beam.jobs import run_each
from prefect_tensorflow.preprocessing.pieces import JOINED_PIECE_BYTES, divide
from prefect_tensorflow.preprocessing.stored_features import StoredFeatures
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.registry.card import STATISTICS, ModelCard
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.drift import Sample
from prefect_tensorflow.serving.explanations import Extras
from prefect_tensorflow.serving.log.batches import PartWriter, read_parts
from prefect_tensorflow.serving.predictor import Predictor
from prefect_tensorflow.serving.read_settings import TOLERATED_BAD_ROWS, InputSettings
from prefect_tensorflow.serving.related.on_disk import InputPiece, TablesOnDisk
from prefect_tensorflow.serving.related.sources import TableSources
from prefect_tensorflow.serving.unknown_values import Unusual
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

_BAD_ROWS_ADVICE = (
    "Nothing was written. Correct the input, or pass --set data.max_bad_fraction=1 to get the other rows' "
    "predictions and each bad row's reason."
)
_NO_MATCH_ADVICE = "Nothing was written. If they are all new, pass --set data.max_bad_fraction=1 to score them."

_loaded: dict[str, Predictor] = {}
"""The model that this worker used last."""


class _Piece(Record):
    """A part of an input file that one worker scores. `number` is its place in the output."""

    number: int
    source: Source
    span: Span
    reading: Reading
    features: StoredFeatures | None = None


class _Findings(Record):
    """What a worker has to tell about its piece, besides the predictions."""

    unusual: Unusual
    report: ReadReport
    log_problem: str | None


@dataclass(frozen=True)
class ScoredFiles:
    """The predictions for an input, which are not in its output yet, and what there is to tell about them."""

    predictions: Iterable[pa.RecordBatch]
    schema: pa.Schema
    counts: dict[str, Any]
    """Fields of a `PredictionResult`."""
    notes: list[str]
    statistics: Statistics
    """Those of a sample of the rows, as `summarise_entries` gives them."""
    log_problem: str | None
    """Why some entries for the log could not be stored."""
    stale: list[str]
    """A sentence for each related table, or for a forecast's history, that has stopped getting rows."""
    by_file: Iterable[tuple[str, Statistics]] = ()
    """The name and the statistics of each of the user's files, if there are several."""


def score_files(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    settings: InputSettings,
    extras: Extras,
    table_sources: TableSources,
    scratch: Workspace,
    files: list[Source] | None,
    parts: str,
) -> ScoredFiles:
    """Scores the files, or else the active entities. Raises if too many rows are bad, or none has a match.

    The workers leave their outputs in the workspace's folder `parts`, and any entries for the log in `scratch`.
    """
    card, related = version.card, TablesOnDisk(version.card, table_sources, spec.beam, scratch)
    named = files or []
    if files is None:
        assert settings.as_of
        files = related.active_entities(settings.as_of)
    pieces: list[_Piece] = []
    for source in files:
        reading = settings.reading_for(source, workspace)
        for span in divide(source, reading, settings.wanted, workspace, JOINED_PIECE_BYTES if card.related else None):
            part = source.part(span.start, span.stop)
            pieces.append(_Piece(number=len(pieces), source=part, span=span, reading=reading))
    if card.related:
        inputs = [InputPiece(piece.source, piece.span, piece.reading) for piece in pieces]
        joined = related.join(card.related, inputs, settings.keys, [*settings.wanted, *extras.keep], settings.purpose)
        pieces = [piece.replace(features=features) for piece, features in zip(pieces, joined, strict=True)]
    score = functools.partial(_score_piece, version, settings, extras, workspace, scratch, parts, spec.monitor.log)
    size = sum(source.size or 0 for source in files) + sum(piece.features.size for piece in pieces if piece.features)
    reader = next((piece.reading.reader for piece in pieces if piece.reading.reader), None)
    run_each("Predict", score, pieces, spec.beam, size, workspace, reader)
    findings = [_Findings.model_validate_json((workspace / parts / f"{p.number}.json").read()) for p in pieces]
    reports = ReportsByFile((piece.source.name, found.report) for piece, found in zip(pieces, findings, strict=True))
    reports.check_bad_rows(spec.data.max_bad_fraction, _BAD_ROWS_ADVICE, TOLERATED_BAD_ROWS)
    total = reports.total
    training = version.files[STATISTICS].load(workspace, Statistics)
    unusual = sum((found.unusual for found in findings), Unusual())
    if spec.data.max_bad_fraction < 1:
        unusual.matches.require_any(card.related, _NO_MATCH_ADVICE)
    notes = [*settings.notes, *unusual.matches.notes(card.related), *related.notes]
    notes += [*reports.notes(settings.sent_columns, card.disputed_dates), *unusual.notes(training)]
    rows_by_file = Counter[str]()
    for piece, found in zip(pieces, findings, strict=True):
        rows_by_file[piece.source.url] += found.report.rows
    counts = {"rows": total.rows, "rejected": total.rejected, "unknown": unusual.unknown_rows}
    return ScoredFiles(
        predictions=read_parts([workspace / parts / f"{piece.number}.arrow" for piece in pieces]),
        schema=extras.output_schema(card),
        counts=counts | {"input_rows": [rows_by_file[source.url] for source in named]},
        notes=notes,
        statistics=_statistics_of(pieces, card, scratch),
        log_problem=next((found.log_problem for found in findings if found.log_problem), None),
        stale=unusual.matches.stale_tables(related.stoppages),
        by_file=_statistics_by_file(pieces, card, scratch),
    )


def _statistics_by_file(pieces: list[_Piece], card: ModelCard, scratch: Workspace) -> Iterator[tuple[str, Statistics]]:
    by_url = defaultdict(list)
    for piece in pieces:
        if not piece.source.is_snapshot:  # The parts of a query's result are one delivery.
            by_url[piece.source.url].append(piece)
    if len(by_url) > 1:
        yield from ((own[0].source.name, _statistics_of(own, card, scratch)) for own in by_url.values())


def _statistics_of(pieces: list[_Piece], card: ModelCard, scratch: Workspace) -> Statistics:
    sample = Sample(card)
    for batch in read_parts([_sample_of(piece, scratch) for piece in pieces]):
        sample.merge(pa.table(batch))
    return sample.statistics()


def _sample_of(piece: _Piece, scratch: Workspace) -> Location:
    return scratch / "samples" / f"{piece.number}.arrow"


def _score_piece(
    version: Version,
    settings: InputSettings,
    extras: Extras,
    workspace: Workspace,
    scratch: Workspace,
    parts: str,
    is_logged: bool,
    piece: _Piece,
) -> None:
    """Scores one piece, and stores its predictions as an Arrow file in the folder `parts`, beside its findings."""
    if version.candidate not in _loaded:
        _loaded.clear()
        _loaded[version.candidate] = Predictor.of(version, workspace, settings, extras)
    predictor, unusual = _loaded[version.candidate].with_settings(settings, extras), Unusual()
    wanted, marks = predictor.wanted, version.card.decimal_marks
    joiner = piece.features.joiner(scratch) if piece.features else None
    sample, entries = (
        Sample(version.card, seed=piece.number),
        PartWriter(version.card, scratch, piece.number, is_logged),
    )
    with contextlib.closing(entries), tempfile.NamedTemporaryFile() as scored:
        with (
            read(piece.source, workspace.options, piece.reading, wanted, marks, settings.purpose) as file,
            pa.ipc.new_file(scored.name, predictor.schema) as writer,
        ):
            for rows in predictor.batches(file, piece.span, settings, joiner):
                unusual += predictor.unusual(rows, np.flatnonzero(~rows.rejected))
                for table, parsed in predictor.score_with_inputs(rows, file.place):
                    writer.write_table(table)
                    sample.add(table, parsed)
                    entries.add(table, parsed)
        (workspace / parts / f"{piece.number}.arrow").upload(Path(scored.name))
        _sample_of(piece, scratch).write(sample.encoded(), durable=False)
    findings = _Findings(unusual=unusual, report=file.report(), log_problem=entries.problem)
    (workspace / parts / f"{piece.number}.json").write(findings.model_dump_json().encode())
