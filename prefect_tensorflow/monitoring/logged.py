"""The log as `monitor` looks at it: the files of each day and version, and the columns of their entries."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, RejectedError, UnreadableRecordError
from prefect_tensorflow.objectives.joint import under
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.serving.log import files
from prefect_tensorflow.serving.log.files import LogFile
from prefect_tensorflow.serving.log.layout import ENTITY, INPUT, OUTPUT
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.entries import DamagedFileError
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.scored_rows import Usual

STEP = "step"


@dataclass(frozen=True)
class LoggedDay:
    """The files with what one version served for one day, oldest first."""

    day: date
    version: Version
    files: list[LogFile]

    def answered(self) -> Iterator[pa.Table]:
        """Yields the entries that have no error, some thousands at a time."""
        batches = (batch for file in self.files for batch in file.batches())
        return filter(len, (without_errors(pa.table(batch)) for batch in batches))


@dataclass(frozen=True)
class Log:
    """The part of the log that a run looks at."""

    days: list[LoggedDay]
    """Oldest first."""
    usual: dict[int, Usual | None]
    """For each version in `days`, what its rows are compared with. None if that has been removed."""
    shadows: list[LogFile]
    rejected: LogFile | None
    """The latest scoring of files, if a check stopped it."""
    warnings: list[str]
    notes: list[str]

    @classmethod
    def of(cls, logged: Sequence[LogFile], workspace: Workspace) -> Self:
        served, known, warnings = [file for file in logged if file.stamp.status == "served"], {}, []
        for number in sorted({file.stamp.version for file in served if file.stamp.version}):
            try:
                known[number] = versions.read(workspace, number)
            except UnreadableRecordError as error:
                warnings.append(f"What version {number} served is left out. {error}")
        by_day = defaultdict(list)
        for file in served:
            if file.stamp.version in known:
                by_day[day_of(file), file.stamp.version].append(file)
        usual = {number: _usual_of(version, workspace) for number, version in known.items()}
        notes = [
            f"Version {number} is no longer kept, and without its training statistics it has no drift and no metrics."
            for number, found in usual.items()
            if found is None
        ]
        if any(file.stamp.version is None for file in served):
            notes.append("Files that were scored with a staged model are left out.")
        if not by_day:
            raise UnreadableRecordError(" ".join(warnings))
        scorings = [file for file in logged if file.stamp.source == "batch" and file.stamp.version]
        return cls(
            days=[LoggedDay(day, known[number], own) for (day, number), own in sorted(by_day.items())],
            usual=usual,
            shadows=[file for file in logged if file.stamp.status == "shadow"],
            rejected=scorings[-1] if scorings and scorings[-1].stamp.status == "rejected" else None,
            warnings=warnings,
            notes=notes,
        )

    @property
    def versions(self) -> dict[int, Version]:
        return dict(sorted({day.version.number: day.version for day in self.days}.items()))


def files_since(spec: Spec, workspace: Workspace, days: int | None, today: date) -> list[LogFile]:
    """The files that were logged on the last days, or on any. Raises if none has an answer that a version served."""
    found = files.find(workspace)
    chosen = [file for file in found if days is None or (today - file.day).days < days]
    if any(file.stamp.status == "served" and file.stamp.version for file in chosen):
        return chosen
    if any(file.stamp.status == "rejected" for file in chosen):
        raise RejectedError("The log has only scorings that a check rejected, so nothing was served. See their runs.")
    if len(chosen) < len(found):
        period = "today" if days == 1 else f"in the last {days} days"
        raise InvalidDataError(f"Nothing was served {period}. The log ends on {found[-1].day}. Look at more days.")
    if not spec.monitor.log:
        raise InvalidSpecError("monitor.log: it is off, so there is no log. Set it to true, and score some rows.")
    raise InvalidDataError(
        f"The log in {(workspace / files.FOLDER).url} has no served row. Score some with `prefect-tf predict` or "
        "`prefect-tf api`. A server that started while monitor.log was off must be restarted."
    )


def day_of(file: LogFile) -> date:
    """The day that a file's rows were scored for. That of a backfill is earlier than the one on which it ran.

    It is never later, or a scoring for the future would stay the latest traffic and hide all that follows it.
    """
    if file.stamp.source == "http":
        return file.day
    first = next(filter(len, file.batches(["scored_for"])), None)
    return file.day if first is None else min(first["scored_for"][0].as_py().date(), file.day)


def without_errors(entries: pa.Table) -> pa.Table:
    return entries.filter(pc.is_null(entries["error"]))


def columns_in(entries: pa.Table, card: ModelCard) -> dict[str, Cells]:
    """The entries' inputs, entity, time and key, by the names that the model's records have for them."""
    named = dict(zip(entries.column_names, entries.columns, strict=True))
    columns = under(INPUT, named) | under(ENTITY, named)
    if time := card.forecast.time.name if card.forecast else card.subject.time:
        columns[time] = named["time"]
    if card.key:
        columns[card.key] = named["key"]
    return {name: Cells.of(values) for name, values in columns.items()}


def predictions_in(entries: pa.Table) -> pa.Table:
    """The entries' outputs under the names that a prediction has for them, and for a forecast its `STEP`."""
    names = [name for name in entries.column_names if name.startswith(OUTPUT) or name == STEP]
    return entries.select(names).rename_columns([name.removeprefix(OUTPUT) for name in names])


def _usual_of(version: Version, workspace: Workspace) -> Usual | None:
    with contextlib.suppress(DamagedFileError):
        return Usual.of(version, workspace)
    with contextlib.suppress(DamagedFileError):  # Until a cleaning, `train` has a copy of a model that is not kept.
        return Usual.of(version.with_intact_files(workspace), workspace)
    return None
