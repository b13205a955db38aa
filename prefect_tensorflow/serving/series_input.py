"""The input of a forecaster: files or rows in memory, read into a table of series as its training files were."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.reading.loop import OpenFile, read, read_memory
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Derivation
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesRows, SeriesTable
from prefect_tensorflow.serving.as_of import NO_TIME
from prefect_tensorflow.serving.read_settings import TOLERATED_BAD_ROWS, InputSettings
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

_POSITION = "\0position"
"""The column that holds each row's place in the input while the rows are sorted."""
_COMPARED_ROWS = 1_000_000
_LEAST_DISTANCES = 3
"""Fewer distances between rows do not show a frequency."""


@dataclass(frozen=True)
class SeriesInput:
    """The series that an input holds, and what was found in reading it."""

    table: SeriesTable
    reports: ReportsByFile
    notes: list[str]
    """What was guessed in reading, and which rows were bad."""
    positions: Indices | None = None
    """For an input in memory: the index that each of the table's rows has in it."""


def read_series(
    files: Sequence[Source],
    card: ModelCard,
    settings: InputSettings,
    workspace: Workspace,
    max_bad_fraction: float,
    extra: Sequence[Column] = (),
) -> SeriesInput:
    """Reads files as the series of the forecaster that has this card.

    The rows pass its `where`, and get its derived columns. Those with an empty target are kept, and bad ones are left
    out with a note. `extra` are further numbers or categories for the table's `columns`, such as slices. A file may
    lack those, and a derived one must come after its sources.

    Raises `InvalidDataError` if a file lacks one of the model's columns, if too many rows are bad or none is left, if
    the rows have another frequency than the model, or if a series has two for one period.

    Example:
        settings = InputSettings.of(spec, version)
        region = Column(name="region", type="category")
        found = read_series(files, version.card, settings, workspace, spec.data.max_bad_fraction, [region])
        regions = found.table.columns["region"]
    """
    reader = _SeriesReader(card, settings, extra)
    # A row of empty cells is no row of a series, so it is passed over as in an evaluation.
    purpose = settings.purpose if settings.is_from_memory else "evaluation"

    def batches() -> Iterator[dict[str, Cells]]:
        for source in files:
            reading = settings.reading_for(source, workspace)
            with read(source, workspace.options, reading, reader.wanted, card.decimal_marks, purpose) as file:
                yield from reader.batches(file, source.name)

    return reader.collect(batches(), max_bad_fraction)


def read_series_in_memory(
    data: Sequence[Any] | pa.Table, card: ModelCard, settings: InputSettings, max_bad_fraction: float
) -> SeriesInput:
    """`read_series` for dicts or a table. The result has `positions`."""
    reader = _SeriesReader(card, settings, ())
    file = read_memory(data, settings.reading, reader.wanted, card.decimal_marks, opens_paths=False)
    found = reader.collect(reader.batches(file, file.reader.request.name, with_positions=True), max_bad_fraction)
    columns = dict(found.table.columns)
    positions = columns.pop(_POSITION).to_numpy().astype(np.intp)
    return replace(found, table=replace(found.table, columns=columns), positions=positions)


class _SeriesReader:
    """Takes the good rows from one open file after another, and keeps the files' reports."""

    def __init__(self, card: ModelCard, settings: InputSettings, extra: Sequence[Column]) -> None:
        assert card.forecast
        self._card, self._plan, self._settings = card, card.forecast, settings
        own = {column.stored_name for column in (*settings.columns, *self._plan.derived)}
        added = [column for column in extra if column.stored_name not in own]
        self._optional = [column.in_file for column in added if not column.formula]
        derived = [*self._plan.derived, *(column for column in added if column.formula)]
        self._derivation = Derivation([*settings.columns, *self._optional], derived, self._plan.where)
        self._kept = [column.stored_name for column in (*self._plan.columns, *extra)]
        self._parts: list[tuple[str, ReadReport]] = []
        self.wanted = [*settings.wanted, *(column.name for column in self._optional)]

    def batches(self, file: OpenFile, name: str, with_positions: bool = False) -> Iterator[dict[str, Cells]]:
        """Yields the columns of the file's good rows. Raises at the end if it lacks one that the model takes."""
        time = self._plan.time.name
        for rows in file.batches(self._derivation):
            rows.reject(rows.cells[time].missing(), time, NO_TIME)
            good = np.flatnonzero(~rows.rejected)
            batch = {column: rows.cells[column].take(good) for column in self._kept}
            if with_positions:
                batch[_POSITION] = Cells.of(pa.array(rows.lines[good] - 1.0))
            yield batch
        file.require(self._settings.columns, "the model takes")
        if lacking := file.lacking(self._optional):
            file.reader.notes.append(f"it lacks {listed(lacking)}, which its rows then have empty.")
        self._parts.append((name, file.report()))

    def collect(self, batches: Iterable[dict[str, Cells]], max_bad_fraction: float) -> SeriesInput:
        plan = self._plan
        entity = [column.name for column in plan.entity]
        rows = SeriesRows.collect(self._judged(batches, max_bad_fraction), entity, plan.time.name, plan.target.name)
        _check_frequency(rows, plan)
        reports = ReportsByFile(self._parts)
        notes = [*self._settings.notes, *reports.notes(self._derivation.inputs, self._card.disputed_dates)]
        if bad := reports.total.rejected:
            effect = "as zeros" if plan.gaps == "zero" else "as missing"
            notes.append(
                f"Bad rows are left out, so their periods count {effect}. There {'is' if bad == 1 else 'are'} {bad:,}: "
                f"{'; '.join(reports.examples(3))}."
            )
        return SeriesInput(SeriesTable.of(rows, plan.frequency, plan.gaps), reports, notes)

    def _judged(self, batches: Iterable[dict[str, Cells]], max_bad_fraction: float) -> Iterator[dict[str, Cells]]:
        """Yields the batches, and then raises if too many rows were bad or none was good."""
        yield from batches
        reports = ReportsByFile(self._parts)
        tolerated = TOLERATED_BAD_ROWS if reports.total.accepted else 0
        reports.check_bad_rows(max_bad_fraction, "Correct the input, or raise the limit.", tolerated)
        if not reports.total.accepted:
            filtered = reports.total.filtered
            why = f", since the model's data.where leaves out {filtered:,}" if filtered else ""
            raise InvalidDataError(f"The input has no row of a series{why}. Give the history that is to be continued.")


def _check_frequency(rows: SeriesRows, plan: SeriesPlan) -> None:
    """Raises if the rows are evidently closer together than the model's periods, or evenly and further apart."""
    step, frequency = plan.frequency.step, plan.frequency
    distances = np.diff(rows.times[:_COMPARED_ROWS])[np.diff(rows.series[:_COMPARED_ROWS]) == 0]
    periods = distances[distances > 0] / step.length
    if len(periods) < _LEAST_DISTANCES:
        return
    usual = float(np.quantile(periods, 0.5, method="lower"))
    is_even = np.mean(np.abs(periods - usual) <= 0.15 * usual) > 0.5
    has_neighbours = np.mean(periods < 1.5) > 0.01
    if usual < 0.75:
        advice = "Add them up for each period"
    elif is_even and not has_neighbours and plan.gaps != "zero":
        advice = "Give a row for each period"
    else:
        return
    distance = _distance_in_words(usual * step.length, frequency.is_of_dates)
    raise InvalidDataError(
        f"The input's rows are about {distance} apart in {quoted(plan.time.name)}, and the model's periods are "
        f"{step.in_words} apart. {advice}, or train a model on rows like these."
    )


def _distance_in_words(distance: float, is_of_dates: bool) -> str:
    if not is_of_dates:
        return f"{distance:.6g}"
    units = [Duration(f"1{unit}") for unit in ("d", "h", "min", "s")]
    unit = next((unit for unit in units if unit.length <= distance), units[-1])
    return Duration(f"{round(distance / unit.length)}{unit.unit}").in_words
