"""Published versions: `models/<N>/` for a model server, and `versions/<N>.json` to say where each came from.

A model that waits for approval has no number yet. It lies in `staged/<id>/`, and its record is `versions/staged.json`.
"""

import logging
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

from pydantic import Field

from prefect_tensorflow.errors import InvalidSpecError, UnreadableRecordError
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import GRAPH, REPORT, ModelCard, is_report_file
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.results import Refit
from prefect_tensorflow.storage.entries import MANIFEST, DamagedFileError, Manifest, StoredFile, first_damage
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import Document, Record
from prefect_tensorflow.storage.workspace import Workspace

MODELS = "models"
CANDIDATES = "candidates"
"""The folder with an empty mark `<identity>/<N>` for each version, by which a candidate's versions are found."""
RECORDS = "versions"
STAGED = "staged"
STAGED_RECORD = f"{RECORDS}/{STAGED}.json"
LARGE_SKILL = 0.05
"""With this skill, a model counts as clearly better than a trivial guess."""

VersionChoice: TypeAlias = int | Literal["staged"] | None
"""How a user names a model: by its version's number, as the one that is staged, or by default the current one."""

log = logging.getLogger(__name__)


class Shortfall(Record):
    """How far a version is behind the best earlier one in some metric, on test rows that are the same for both."""

    value: float
    best: float
    version: int
    """The number of the best version."""
    chance: float | None
    """How much of the distance chance can explain. None if the rows are too few to say."""


class StepEntries(Record):
    """The paths of the entries in which the steps stored the work that led to a model."""

    preprocess: str
    validate_: str | None = Field(None, alias="validate")
    """None if a flow of the user's own has left that step out."""
    train: str
    evaluate: str
    refit: str | None = None
    """That of the training of the published model, if that is a refitted one."""

    @property
    def paths(self) -> list[str]:
        return [path for _, path in self if path]


class JudgedModel(Record):
    """The model that passed the gates, before it was refitted. Its files stay under the root, and are not served."""

    card: ModelCard
    files: dict[str, StoredFile]


class Staging(Record):
    """When a model began to wait for approval, and what it was judged against."""

    id: str
    """The name of its folder, which no other staged model has."""
    time: datetime
    baseline: int | None
    """The version that was current then."""


class Approval(Record):
    """When and why a staged model was promoted."""

    time: datetime
    reason: str | None
    staging: Staging
    staged_by: str
    """The id of the run that staged it."""
    was_judged_again: bool
    """Whether the current version or the gates had changed since it was staged."""

    @property
    def in_words(self) -> str:
        return f"Approved at {self.time:%Y-%m-%d %H:%M} UTC" + (f": {self.reason}" if self.reason else ".")


class Version(Document):
    """The record of a published or staged model: where it came from, how it was judged, and its files."""

    number: int = 0
    """0 until it is published."""
    published: datetime | None = None
    run: str
    """The id of the run that published or staged it."""
    candidate: str
    """The identity of its model."""
    newest_candidate: str
    """The last candidate that a run published. A rollback keeps it, so that the same run again changes nothing."""
    restores: int | None = None
    """For a rollback, the version that it publishes anew."""
    card: ModelCard
    metrics: dict[str, float | None]
    shortfalls: dict[str, Shortfall]
    """The metrics in which it is not the best since the last override or rollback, so that small losses add up."""
    skill: float | None
    """The share of a trivial baseline's test loss that the model did away with."""
    moving_columns: list[str]
    """The columns that differed from file to file in the training data."""
    verdict: str
    override: str | None
    """The reason with which it was published although a gate had failed."""
    report: str
    """The path of the report that `evaluate` stored, before the version had a number."""
    spec: RecordedSpec
    settings: dict[str, Any]
    """Every setting that was in effect, with the defaults and the values that the run chose."""
    packages: dict[str, str]
    """The versions of this package and its main dependencies, in the process that fitted the model."""
    revisions: dict[str, int]
    """The revisions of the code that trained it."""
    entries: StepEntries
    files: dict[str, StoredFile]
    """By their paths in the model's folder."""
    refit: Refit | None = None
    """What came of its refit, if it had one."""
    judged: JudgedModel | None = None
    """If the published model is a refitted one: the model that `metrics`, `skill` and `verdict` are about."""
    staging: Staging | None = None
    """Only while it waits for approval."""
    approval: Approval | None = None
    """If it was promoted. A rollback keeps that of the version which it restores."""

    @property
    def title(self) -> str:
        """What a sentence calls it: "version 3", or "the staged model"."""
        return "the staged model" if self.staging else f"version {self.number}"

    def as_judged(self) -> Self:
        """Returns the version with the model that was judged, in place of a refitted one.

        A candidate is compared with that one, and starts from it. The refitted one has seen later rows than the
        candidate, and so would have an edge on it.
        """
        if self.judged is None:
            return self
        return self.replace(**dict(self.judged), judged=None, entries=self.entries.replace(refit=None))

    def folder(self, workspace: Workspace) -> Location:
        """Returns the folder of its SavedModel. A model server sees only that of a published one."""
        return workspace / STAGED / self.staging.id if self.staging else workspace / MODELS / str(self.number)

    def report_in(self, workspace: Workspace) -> Location:
        """Returns its report: the one in its folder, or else the one that `evaluate` stored."""
        return workspace / (self.files[REPORT].path if REPORT in self.files else self.report)

    def dataset(self, workspace: Workspace) -> Dataset | None:
        """Returns the dataset that it was trained and tested on, unless that is gone. Its files are not verified."""
        dataset = Dataset.stored_in(self.entries.preprocess, workspace)
        digests = [file.digest for file in self.card.files]
        return dataset if dataset and [file.digest for file in dataset.files] == digests else None

    def with_intact_files(self, workspace: Workspace) -> Self:
        """Returns the version with the copy that `train` stored in place of each damaged file of its model.

        Raises `DamagedFileError` if a damaged file has no intact copy.
        """
        # The report has no second copy.
        of_model = {path: file for path, file in self.files.items() if not is_report_file(path)}
        damaged = {path: file for path, file in of_model.items() if first_damage([file], workspace)}
        if not damaged:
            return self
        manifest = Manifest.read(workspace / (self.entries.refit or self.entries.train) / MANIFEST)
        copies = {file.digest: file for file in manifest.files} if manifest else {}
        for file in damaged.values():
            if file.digest not in copies or first_damage([copies[file.digest]], workspace):
                raise DamagedFileError(f"{(workspace / file.path).url} is damaged or missing")
        return self.replace(files=self.files | {path: copies[file.digest] for path, file in damaged.items()})


def served_numbers(workspace: Workspace) -> list[int]:
    """Returns the numbers of the versions that a model server can load, oldest first."""
    return [number for number in numbers_in(workspace / MODELS) if (workspace / MODELS / str(number) / GRAPH).exists()]


def current(workspace: Workspace) -> Version | None:
    """Returns the version that a model server would serve, if any. Raises `UnreadableRecordError` as `read` does."""
    numbers = served_numbers(workspace)
    return read(workspace, numbers[-1]) if numbers else None


def staged(workspace: Workspace) -> Version | None:
    """Returns the model that waits for approval, if there is one. Its `number` is 0.

    Raises `UnreadableRecordError` if its record is damaged.
    """
    file, advice = workspace / STAGED_RECORD, "The next run that passes replaces it."
    if (version := Version.read(file, advice)) is None:
        return None
    if version.staging is None:
        raise UnreadableRecordError(f"{file.url} is damaged: it describes no staged model. {advice}")
    # A promotion that was killed after it had published the model leaves this record behind.
    last = max(served_numbers(workspace), default=0)
    newer = _if_readable(workspace / record_path(last), last) if last > (version.staging.baseline or 0) else None
    return None if newer and newer.newest_candidate == version.candidate else version


def kept(workspace: Workspace, number: VersionChoice = None) -> Version:
    """Returns the version that a user has asked for, by default the current one. Raises if it is not kept."""
    if number == "staged":
        if version := staged(workspace):
            return version
        advice = "With export.approval, `prefect-tf run` stages a new model that passes."
        raise InvalidSpecError(f"{workspace.url} has no staged model. {advice}")
    if not (numbers := served_numbers(workspace)):
        if staged(workspace):
            advice = "Publish it with `prefect-tf promote`, or try it as the version `staged`."
            raise InvalidSpecError(f"{workspace.url} has no published model, and one that is staged. {advice}")
        raise InvalidSpecError(f"{workspace.url} has no published model. Train one with `prefect-tf run`.")
    if number is not None and number not in numbers:
        choices = ", ".join(map(str, numbers))
        raise InvalidSpecError(f"Version {number} is not kept in {workspace.url}. The versions there are {choices}.")
    return read(workspace, numbers[-1] if number is None else number)


def at(folder: Location) -> tuple[Version, Workspace] | None:
    """Returns the version whose model lies in this folder, and its workspace. None if the folder is in no root."""
    workspace = Workspace(url=folder.parent.parent.url)
    if folder.parent.name == MODELS and folder.name.isdecimal() and is_ours(workspace, int(folder.name)):
        return kept(workspace, int(folder.name)), workspace
    if folder.parent.name == STAGED and (version := staged(workspace)) and version.folder(workspace) == folder:
        return version, workspace
    return None


def read(workspace: Workspace, number: int) -> Version:
    """Returns a version's record. Raises `UnreadableRecordError` if it is missing, damaged or from a newer release."""
    file = workspace / record_path(number)
    try:
        return _read_record(file, number)
    except UnreadableRecordError as error:
        raise UnreadableRecordError(f"{error} {_advice(workspace, number)}") from None


def read_all(workspace: Workspace) -> tuple[list[Version], dict[int, str]]:
    """Returns all versions that were ever published, oldest first, and by number the error of each unreadable one."""
    found, problems = [], {}
    for number in _published_numbers(workspace):
        try:
            found.append(read(workspace, number))
        except UnreadableRecordError as error:
            problems[number] = str(error)
    return found, problems


def recorded(workspace: Workspace) -> list[Version]:
    """Returns all versions that were ever published, oldest first. An unreadable one is skipped with a warning."""
    return list(newest_first(workspace))[::-1]


def newest_first(workspace: Workspace) -> Iterator[Version]:
    """Yields the versions of `recorded` in reverse, and reads no more records than are asked for."""
    for number in reversed(_published_numbers(workspace)):
        try:
            yield read(workspace, number)
        except UnreadableRecordError as error:
            log.warning("%s", error)


def last_number_of(candidate: str, workspace: Workspace, below: int) -> int | None:
    """Returns the highest number below `below` under which the candidate with this identity was published, if any."""
    marked = [number for number in numbers_in(workspace / CANDIDATES / candidate) if number < below]
    # An export that was killed may have left a mark without a record.
    records = (_if_readable(workspace / record_path(number), number) for number in reversed(marked))
    return next((version.number for version in records if version and version.candidate == candidate), None)


def _published_numbers(workspace: Workspace) -> list[int]:
    return sorted({*numbers_in(workspace / RECORDS), *served_numbers(workspace)})


def is_ours(workspace: Workspace, number: int) -> bool:
    """Whether a run claimed this number. A user may have put other folders into `models/`."""
    return (workspace / record_path(number)).exists() or workspace.copy_of(record_path(number)).exists()


def _read_record(file: Location, number: int) -> Version:
    if (version := Version.read(file)) is None:
        raise UnreadableRecordError(f"{file.url} is missing, so nothing is known about version {number}.")
    if version.number != number or version.published is None or GRAPH not in version.files:
        raise UnreadableRecordError(f"{file.url} is damaged: it does not describe version {number}.")
    return version


def _if_readable(file: Location, number: int) -> Version | None:
    try:
        return _read_record(file, number)
    except UnreadableRecordError:
        return None


def second_copy(workspace: Workspace, number: int) -> Version | None:
    """Returns the second copy of a version's record, if that can be read."""
    return _if_readable(workspace.copy_of(record_path(number)), number)


def _advice(workspace: Workspace, number: int) -> str:
    """Returns how to go on when a version's record cannot be read."""
    if second_copy(workspace, number):
        return f"To restore it, copy {workspace.copy_of(record_path(number)).url} in its place."
    served, folder = served_numbers(workspace), (workspace / MODELS / str(number)).url
    if number not in served:
        return "That version is no longer kept, so only the history lacks it."
    if number == served[-1] and any(_if_readable(workspace / record_path(n), n) for n in served[:-1]):
        return "Restore it from a backup, or make an earlier version current with `prefect-tf rollback`."
    advice = f"Restore it from a backup, or give that model up by moving {folder} out of {MODELS}/."
    return f"{advice} The next model is then judged as a first one." if served == [number] else advice


def record_path(number: int) -> str:
    return f"{RECORDS}/{number}.json"


def numbers_in(folder: Location) -> list[int]:
    """Returns the numbers that name a folder's subfolders or JSON files, in ascending order."""
    stems = (child.name.removesuffix(".json") for child in folder.children())
    return sorted(int(stem) for stem in stems if stem.isascii() and stem.isdecimal())
