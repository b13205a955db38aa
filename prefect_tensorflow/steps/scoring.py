"""Scores what the spec's `score` names as of one time, and writes the rows to its table or its dated file.

The predictions are first a file under the root, so the source has been read to its end and has passed the checks
before the destination is touched. A model's scorings take turns under a lease of their own, and so run beside a
training.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from prefect_tensorflow.errors import BusyError, InvalidDataError, InvalidSpecError, StepFailedError, listed
from prefect_tensorflow.execution.children import OUT_OF_TIME, ChildFunction
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.versions import Version, VersionChoice
from prefect_tensorflow.results import PredictionResult
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.related.sources import SecretsOf, no_secrets
from prefect_tensorflow.serving.scheduled.dated_files import DatedFile
from prefect_tensorflow.serving.scheduled.destinations import Destination
from prefect_tensorflow.serving.scheduled.scored_files import NewFiles, PendingWrite, ScoredFiles, find_inputs
from prefect_tensorflow.serving.scheduled.scores import InputFile, Scores
from prefect_tensorflow.serving.scheduled.tables import ScoreTable
from prefect_tensorflow.serving.scheduled.times import ScoringTime, version_at
from prefect_tensorflow.spec.query import Database, Query
from prefect_tensorflow.spec.scoring import Score
from prefect_tensorflow.steps import file_scoring
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

FOLDER = "scoring"
_WORK = "work"
_MOST_SECONDS_BETWEEN_TRIES = 30
_STORE_QUERY = ChildFunction("prefect_tensorflow.reading.query.result_files:store", uses_tensorflow=False)
_CHECK, _HOLDS, _WRITE = (
    ChildFunction(f"prefect_tensorflow.serving.scheduled.destinations:{name}", uses_tensorflow=False)
    for name in ("check", "holds", "write")
)

log = logging.getLogger(__name__)

SecretOf = Callable[[str, str], str]
"""Gives the value of a Prefect block, for its name and the key of the spec that names it."""


class ScoringResult(PredictionResult, frozen=True):
    """What a scoring by the spec's `score` did."""

    scoring: str
    """The day, or the time, whose rows it replaced."""
    as_of: str
    """Its time, in ISO 8601."""


def score(
    run: Run,
    as_of: str | None = None,
    version: VersionChoice = None,
    overwrite: bool = False,
    secrets_of: SecretsOf = no_secrets,
    secret_of: SecretOf | None = None,
) -> ScoringResult:
    """Carries out the spec's `score` as of a time, by default now, and by default with the version of that time."""
    if (settings := run.spec.score) is None:
        raise InvalidSpecError("score: the spec has none. Add it, or name the file for the predictions with --output.")
    if version == "staged":
        raise InvalidSpecError("version: only a published model writes to the destination of score. Give --output.")
    when = ScoringTime.parse(as_of, settings.is_daily)
    chosen, notes = version_at(when, run.workspace) if version is None else (versions.kept(run.workspace, version), [])
    if when.is_far_ahead:
        notes.append(f"The scoring is for {when.name}, which is in the future. If that is not meant, check --as-of.")
    with _own_workspace(run) as workspace:
        return _Scoring(run, settings, when, chosen, workspace, overwrite, secrets_of, secret_of, notes).carry_out()


@contextlib.contextmanager
def _own_workspace(run: Run) -> Iterator[Workspace]:
    """Yields the workspace of the model's scorings once no other is under way, and removes the work done in it."""
    workspace = run.workspace.replace(url=(run.workspace / FOLDER).url, parent_url=run.workspace.url)
    with contextlib.ExitStack() as stack:
        number, pause = None, 1
        while number is None:
            try:
                number = stack.enter_context(lease.hold(workspace / lease.FOLDER))
            except BusyError as busy:
                if run.deadline and time.monotonic() > run.deadline:
                    raise StepFailedError(f"{busy} {OUT_OF_TIME}") from None
                log.info("predict: waiting for another scoring of this model to end")
                time.sleep(pause)
                pause = min(2 * pause, _MOST_SECONDS_BETWEEN_TRIES)
        (workspace / _WORK).remove()  # What a run that was killed has left.
        stack.callback((workspace / _WORK / run.id).remove)
        yield workspace.replace(lease_number=number)


@dataclass
class _Scoring:
    """One run of `score`, which holds the lease of `workspace`."""

    run: Run
    settings: Score
    time: ScoringTime
    version: Version
    workspace: Workspace
    overwrite: bool
    secrets_of: SecretsOf
    secret_of: SecretOf | None
    notes: list[str]
    destination: Destination = field(init=False)

    def carry_out(self) -> ScoringResult:
        self.destination = self._destination_at(self.time)
        # Before the query too, since only a writer can repair an SQLite file that a killed write has left.
        self.run.call(_CHECK, destination=self.destination)
        if self.settings.input and not self.version.card.forecast:
            return self._score_new_files()
        if query := self.settings.query:
            predicted = self._predict(self._rows_of(query), self.time.name, self._write)
            return self._result(
                predicted.model_copy(update={"inputs": ["score.query"], "input_rows": [predicted.rows]})
            )
        files = find_inputs(self.settings, self.workspace) if self.settings.input else None
        return self._result(self._predict(files, self.time.name, self._write))

    def _score_new_files(self) -> ScoringResult:
        record = self._settled_record()
        new = NewFiles.among(find_inputs(self.settings, self.workspace), record, self.workspace)
        if new.copies:
            self.notes.append(f"These files are copies of others, and are not scored: {listed(new.copies, 3, 200)}.")
        if not new.files:
            reason = (
                f"Every file of score.input has been scored. {(self.workspace / self._record_path).url} lists them."
            )
            nothing: dict[str, Any] = {"version": self.version.number, "rows": 0, "rejected": 0, "output": ""}
            return self._result(PredictionResult(status="unchanged", reason=reason, **nothing))
        names = [file.name for file in new.files]

        def write_and_record(predicted: PredictionResult) -> None:
            files = new.with_rows(predicted.input_rows)
            pending = PendingWrite(scoring=self.time.name, time=self.time.utc.isoformat(), files=files)
            self.workspace.commit(self._record_path, begun := record.replace(pending=pending))
            self._write(predicted, files)
            self.workspace.commit(self._record_path, begun.settled(is_written=True))
            if changed := [name for name in names if name in record.by_scoring.get(self.time.name, {})]:
                self.notes.append(f"These files have changed, and their rows are replaced: {listed(changed, 3, 200)}.")

        return self._result(self._predict(new.sources, f"{self.time.name}-{fingerprint_of(names)}", write_and_record))

    def _settled_record(self) -> ScoredFiles:
        """Returns the record of the scored files, once it is known what came of a write that was interrupted."""
        advice = "Restore it, or delete it to have all files scored again."
        record = ScoredFiles.read(self.workspace / self._record_path, advice) or ScoredFiles()
        if pending := record.pending:
            is_written = self.run.call(
                _HOLDS,
                destination=self._destination_at(ScoringTime.parse(pending.time, self.time.is_daily)),
                model=self.run.spec.name,
                scoring=pending.scoring,
                digests=[file.digest for file in pending.files],
            )
            record = record.settled(is_written)
            self.workspace.commit(self._record_path, record)
        return record

    @property
    def _record_path(self) -> str:
        return f"files/{self._destination_id}.json"

    @property
    def _destination_id(self) -> str:
        """Keeps the scored files and the log of each destination apart, so that a trial with another changes none."""
        into = self.settings.into
        place = (into.database or into.block if into else self.settings.output) or ""
        # Without the folder around the root, so that a project keeps its record when it is moved.
        place = place.replace(os.path.dirname(self.run.spec.root), "", 1)
        return fingerprint_of([place, into.schema_, into.table] if into else place)

    def _destination_at(self, when: ScoringTime) -> Destination:
        if into := self.settings.into:
            return ScoreTable(into=into, login=self._login(into, "score.into"))
        assert self.settings.output
        return DatedFile(url=when.in_path(self.settings.output), workspace=self.workspace, overwrite=self.overwrite)

    def _login(self, place: Database, key: str) -> Login:
        return Login.of(place, self.secret_of(place.block, key) if place.block and self.secret_of else None, key)

    def _rows_of(self, query: Query) -> list[Source]:
        login = self._login(query, "score.query")
        sql = self.time.in_sql(query.sql, is_postgres=login.url.startswith("postgres"))
        if self.time.is_backfill and sql == query.sql and not self.version.card.forecast:
            self.notes.append("score.query does not use :as_of, so it gave the rows as they are now.")
        log.info("predict: running the query")
        decimal, folder = InputSettings.of(self.run.spec, self.version).reading.decimal, f"{_WORK}/{self.run.id}/query"
        files = self.run.call(
            _STORE_QUERY, sql=sql, login=login, decimal=decimal, workspace=self.workspace, folder=folder
        )
        return [Source.model_validate(file) for file in files]

    def _predict(
        self, files: list[Source] | None, name_in_log: str, deliver: Callable[[PredictionResult], None]
    ) -> PredictionResult:
        """Scores the files, or else the active entities or the spec's series, and delivers them if they pass."""
        return file_scoring.predict(
            self.run,
            files,
            (self.workspace / self._predictions_path).url,
            self.version.number,
            self.settings.keep,
            self.settings.explain,
            as_of=self._time_of_rows(has_input=files is not None),
            secrets_of=self.secrets_of,
            scheduled=file_scoring.Scheduled(f"{self._destination_id}-{name_in_log}", self.time.utc, deliver),
        )

    def _time_of_rows(self, has_input: bool) -> str | None:
        """Returns the scoring's time as the model takes it. None if its rows need no time, or have no dates."""
        card = self.version.card
        column = card.forecast.time if card.forecast else InputSettings.of(self.run.spec, self.version).time_column
        if column and column.type == "timestamp":
            is_needed = card.forecast or not has_input or not column.is_unused
            return self.time.on_clock_of(column) if is_needed else None
        if card.forecast and self.time.is_backfill:
            self.notes.append("The series' times are numbers, so they are continued from where they end now.")
        if column and not card.forecast and not has_input:
            problem = "the model's times are numbers, so no entity is active at a date"
            raise InvalidSpecError(f"score: {problem}. Give score.input or score.query, whose rows have their times.")
        return None

    @property
    def _predictions_path(self) -> str:
        return f"{_WORK}/{self.run.id}/predictions.parquet"

    def _write(self, predicted: PredictionResult, inputs: Sequence[InputFile] = ()) -> None:
        if not predicted.rows:
            raise InvalidDataError(
                f"score.input: there is no row in {listed(predicted.inputs, 3, 200)}. Check the export."
            )
        scores = Scores(
            model=self.run.spec.name,
            version=self.version.number,
            scoring=self.time.name,
            as_of=self.time.utc,
            inputs=list(inputs),
            workspace=self.workspace,
            path=self._predictions_path,
        )
        self.workspace.check_lease()
        self.notes += self.run.call(_WRITE, destination=self.destination, scores=scores)
        card = self.version.card
        if not (card.key or card.subject.entity or card.image_columns or card.forecast or self.settings.keep):
            self.notes.append("No column says which row a score is for. Train with key, or name one under score.keep.")

    def _result(self, predicted: PredictionResult) -> ScoringResult:
        for note in self.notes:
            log.warning("%s", note)
        own = {"output": self.destination.name, "notes": [*self.notes, *predicted.notes]}
        as_of = self.time.utc.isoformat(timespec="seconds")
        return ScoringResult(**dict(predicted) | own, scoring=self.time.name, as_of=as_of)
