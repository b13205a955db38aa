"""A run of the steps: what each has given so far, and the reuse of stored results."""

import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from prefect_tensorflow.errors import RejectedError, StepFailedError
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.differences import Basis, settings_with_effect, what_changed
from prefect_tensorflow.execution.runs import LatestEntry, RunContext, latest_path
from prefect_tensorflow.objectives import objective_named
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import StepStatus
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec import STEPS, StepName
from prefect_tensorflow.storage.entries import MANIFEST, Entry, Inputs, Manifest
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.validation.results import ValidationResult

R = TypeVar("R", bound=Record)
log = logging.getLogger(__name__)


class StoredStep(ABC, Generic[R]):
    """The work of a step whose result is stored under the fingerprint of its inputs. See `Run.reuse_or_run`."""

    name: ClassVar[StepName]
    kind: ClassVar[str] = ""
    """For further work, such as the refit: the kind of its entries. It is forced with the step that `name` names, and
    has no status of its own."""
    title: str = ""
    """What the log calls such work."""
    is_one_of_several: ClassVar[bool] = False
    """Whether a run does such work more than once. The log then leaves it to the whole to say what has changed."""
    result_type: type[R]

    @abstractmethod
    def inputs(self) -> Inputs:
        """Returns all that decides the result."""

    @abstractmethod
    def produce(self, entry: Entry) -> None:
        """Does the work, and commits its result to the entry."""

    def can_reuse(self, stored: R) -> bool:
        """Whether a result of the same inputs also fits what no fingerprint holds, such as the current version."""
        return True

    def drop_progress(self) -> None:
        """Removes what `produce` would resume from, such as checkpoints. It is called when the step is forced."""


@dataclass(frozen=True)
class Backtests:
    """A run's backtests, each as its rows and its model. The oldest comes first."""

    models: list[tuple[Dataset, Candidate]]
    notes: list[str]
    """Why there are fewer than the spec asks for."""


@dataclass
class Outputs:
    """What each step of a run has given, or None if the run has not got that far."""

    preprocess: Dataset | None = None
    validate: ValidationResult | None = None
    train: Candidate | None = None
    evaluate: Evaluation | None = None
    export: Version | None = None
    backtests: Backtests | None = None
    baseline: Version | None = None
    """The version that was current when the data or the candidate was last judged, if there was one."""

    def continue_from(self, earlier: "Outputs", step: StepName) -> None:
        """Fills the gaps up to `step` from an earlier run. What its later steps gave belongs to another candidate."""
        for name in ("baseline", *STEPS[: STEPS.index(step) + 1], *(["backtests"] if step == "export" else [])):
            setattr(self, name, getattr(self, name) or getattr(earlier, name))


@dataclass
class Run(RunContext):
    """One run of the steps, with the status and the output of each."""

    force: StepName | None = None
    """This step and those after it are done again, even if their results are stored."""
    statuses: dict[StepName, StepStatus] = field(default_factory=lambda: dict.fromkeys(STEPS, "not_run"))
    outputs: Outputs = field(default_factory=Outputs)
    notes: list[str] = field(default_factory=list)
    """What the run has done besides its steps' work, such as withdrawing a staged model."""
    warnings: list[str] = field(default_factory=list)
    """What has failed without failing the run."""
    _dropped: set[str] = field(default_factory=set)
    """The titles of the forced steps whose stored work is gone."""

    @contextlib.contextmanager
    def attempting(self, step: str) -> Iterator[None]:
        """Wraps one attempt at a step: starts its timeout, and marks it as failed on any error but a rejection."""
        self.start_clock(step)
        try:
            yield
        except Exception as error:
            if step in self.statuses and not isinstance(error, RejectedError):
                self.statuses[step] = "failed"
            raise

    def is_forced(self, step: StepName) -> bool:
        """Whether `force` asks for the step to be done again."""
        return self.force is not None and STEPS.index(step) >= STEPS.index(self.force)

    def reuse_or_run(self, step: StoredStep[R]) -> R:
        """Returns the step's stored result, which is produced first unless there is one that can be reused."""
        kind, title = step.kind or step.name, step.title or step.name
        entry = step.inputs().entry(self.workspace, kind)
        latest = LatestEntry.read(self.workspace / latest_path(kind))
        # Only once, so that the retry of a forced step goes on from where it got.
        if self.is_forced(step.name) and title not in self._dropped:
            step.drop_progress()
            entry.discard()
            self._dropped.add(title)
        result = entry.load(step.result_type)
        is_reused = result is not None and step.can_reuse(result)
        if is_reused:
            log.info("%s: reused", title)
        else:
            reason = None if step.is_one_of_several else self._why_not_reused(step.name, entry, latest)
            with progress.running(title, reason):
                step.produce(entry)
            result = entry.load(step.result_type)
        if result is None:
            raise StepFailedError(f"What {title} wrote to {self.workspace.url} could not be read back.")
        if not step.kind:
            self.statuses[step.name] = "reused" if is_reused else "ran"
        used = LatestEntry(entry=entry.path, settings=settings_with_effect(self.spec))
        if used != latest:
            self.workspace.commit(latest_path(kind), used)
        return result

    def _why_not_reused(self, step: StepName, entry: Entry, latest: LatestEntry | None) -> str:
        if self.is_forced(step):
            return "forced"
        if latest is None:
            return "first run"
        changes = ""
        if before := Manifest.read(self.workspace / latest.entry / MANIFEST):
            now = Basis(entry.inputs, settings_with_effect(self.spec))
            changes = what_changed(step, Basis(before.inputs, latest.settings), now)
        return changes or "its stored result is out of date"


def objective_revisions(schema: Schema) -> dict[str, int]:
    """Returns the revisions of the objectives that have a part in learning the schema's targets."""
    return {f"objective {task}": objective_named(task).revision for task in schema.objectives}
