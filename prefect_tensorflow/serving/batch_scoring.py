"""The heavy part of `predict`: Beam scores pieces of files, and their outputs are joined in order."""

import functools
import tempfile
from collections.abc import Iterator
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
from prefect_tensorflow.registry.card import STATISTICS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.explanations import Extras
from prefect_tensorflow.serving.output_files import write_output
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


def predict_files(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    settings: InputSettings,
    extras: Extras,
    table_sources: TableSources,
    scratch: Workspace,
    files: list[Source] | None,
    parts: str,
    output: str,
    overwrite: bool,
) -> dict[str, Any]:
    """Writes the predictions for the files to `output`. Returns the counts and notes of a `PredictionResult`.

    Without `files`, it scores the entities that are active. `parts` is the folder in the workspace where the workers
    leave their outputs. If too many rows are bad, or none has a match, this raises and leaves `output` as it is.
    """
    card, related = version.card, TablesOnDisk(version.card, table_sources, spec.beam, scratch)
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
    score = functools.partial(_score_piece, version, settings, extras, workspace, scratch, parts)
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
    notes = [*settings.notes, *unusual.matches.notes(card.related, related.stoppages), *related.notes]
    notes += [*reports.notes(settings.sent_columns, card.disputed_dates), *unusual.notes(training)]
    predictions = _stored_predictions(workspace / parts, pieces)
    write_output(predictions, extras.output_schema(card), workspace.locate(output), overwrite)
    return {"rows": total.rows, "rejected": total.rejected, "unknown": unusual.unknown_rows, "notes": notes}


def _stored_predictions(folder: Location, pieces: list[_Piece]) -> Iterator[pa.RecordBatch]:
    for piece in pieces:
        part = folder / f"{piece.number}.arrow"
        with part.fs.open(part.path) as file:
            # The file format, and not the stream format, since only it can tell when it is cut short.
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))


def _score_piece(
    version: Version,
    settings: InputSettings,
    extras: Extras,
    workspace: Workspace,
    scratch: Workspace,
    parts: str,
    piece: _Piece,
) -> None:
    """Scores one piece, and stores its predictions as an Arrow file in the folder `parts`, beside its findings."""
    if version.candidate not in _loaded:
        _loaded.clear()
        _loaded[version.candidate] = Predictor.of(version, workspace, settings, extras)
    predictor, unusual = _loaded[version.candidate].with_settings(settings, extras), Unusual()
    wanted, marks = predictor.wanted, version.card.decimal_marks
    joiner = piece.features.joiner(scratch) if piece.features else None
    with tempfile.NamedTemporaryFile() as scored:
        with (
            read(piece.source, workspace.options, piece.reading, wanted, marks, settings.purpose) as file,
            pa.ipc.new_file(scored.name, predictor.schema) as writer,
        ):
            for rows in predictor.batches(file, piece.span, settings, joiner):
                unusual += predictor.unusual(rows, np.flatnonzero(~rows.rejected))
                for table in predictor.score(rows, file.place):
                    writer.write_table(table)
        (workspace / parts / f"{piece.number}.arrow").upload(Path(scored.name))
    findings = _Findings(unusual=unusual, report=file.report())
    (workspace / parts / f"{piece.number}.json").write(findings.model_dump_json().encode())
