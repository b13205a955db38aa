"""A training's checkpoints, each stored as an entry of its own.

Variables are stored by name, so a checkpoint does not depend on the order in which a network made them.
"""

import io
import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from prefect_tensorflow.errors import InvalidSpecError, listed
from prefect_tensorflow.execution.runs import LatestEntry, latest_path
from prefect_tensorflow.registry.card import HistoryPoint
from prefect_tensorflow.storage import entries
from prefect_tensorflow.storage.entries import Entry, StoredFile
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

NamedArrays = dict[str, np.ndarray]

KIND = "checkpoints"
_KEPT = 2

log = logging.getLogger(__name__)


class Progress(Record):
    """A training's state apart from its variables. The data's position follows from the step."""

    step: int = 0
    seconds: float = 0
    """Spent on training, over all attempts."""
    history: list[HistoryPoint] = []
    first_loss: float | None = None
    """The validation loss before any training."""
    best_step: int = 0
    best_loss: float | None = None
    misses: int = 0
    """Validations since the loss last fell clearly, which early stopping counts."""
    end_by_patience: int | None = None
    """The step at which a cool-down ends at the latest, once patience has run out."""
    cool_down: tuple[int, int] | None = None
    """The start and the end of the learning rate's fall, once patience or time has brought the end forward."""
    stopped_by_hook: bool = False
    warm_start_version: int | None = None

    def validation_loss_at(self, step: int) -> float | None:
        """Returns the validation loss at a step, or None if there was no validation then."""
        losses = {point.step: point.validation_loss for point in self.history} | {self.best_step: self.best_loss}
        return losses.get(step)


class Checkpoint(NamedTuple):
    """All that a training needs to resume."""

    progress: Progress
    state: NamedArrays
    best_weights: NamedArrays


class _Manifest(Record):
    """What a checkpoint's entry holds."""

    progress: Progress
    state: StoredFile
    best_weights: StoredFile


class Checkpoints:
    """The stored checkpoints of one training."""

    def __init__(self, workspace: Workspace, training: str, member: str | None = None) -> None:
        """`training` is the fingerprint of the weights' inputs. `member` keeps the parts of a blend apart."""
        self._workspace = workspace
        self._prefix = f"{member}-" if member else ""
        self._kind = f"{KIND}/{training}"
        self.logs = f"logs/{training}"
        """The folder of the training's TensorBoard logs, which grow with each checkpoint."""

    def save(self, checkpoint: Checkpoint) -> None:
        """Commits a checkpoint, and removes all but the latest few up to its step."""
        attempt = self.entry(checkpoint.progress.step).attempt()
        state = attempt.write("state.npz", pack(checkpoint.state))
        best_weights = attempt.write("best.npz", pack(checkpoint.best_weights))
        attempt.commit(_Manifest(progress=checkpoint.progress, state=state, best_weights=best_weights))
        # So that `clean` spares a training that has not finished.
        self._workspace.commit(latest_path(KIND), LatestEntry(entry=attempt.entry.path))
        earlier = [step for step in self._steps() if step <= checkpoint.progress.step]
        for step in earlier[_KEPT:]:
            (self._workspace / self.entry(step).path).remove()

    def newest(self) -> Checkpoint | None:
        """Returns the newest intact checkpoint, if any. Newer ones that are damaged are removed."""
        for step in self._steps():
            try:
                if checkpoint := self.load(step):
                    return checkpoint
            except entries.DamagedFileError as damage:
                log.warning("%s.", damage)
            log.warning("The checkpoint of step %d is damaged or unfinished. Falling back to the one before.", step)
            self._workspace.check_lease()
            (self._workspace / self.entry(step).path).remove()
        return None

    def load(self, step: int) -> Checkpoint | None:
        if not (stored := self.entry(step).load(_Manifest)):
            return None
        state, best = (unpack(file.read(self._workspace)) for file in (stored.state, stored.best_weights))
        return Checkpoint(stored.progress, state, best)

    def clear(self) -> None:
        """Removes the checkpoints of all members, and the logs, so that the training starts anew."""
        self._workspace.check_lease()
        (self._workspace / entries.FOLDER / self._kind).remove()
        (self._workspace / self.logs).remove()

    def paths(self) -> list[str]:
        """The entries of all members' checkpoints."""
        folder = f"{entries.FOLDER}/{self._kind}"
        return [f"{folder}/{child.name}" for child in (self._workspace / folder).children()]

    def entry(self, step: int) -> Entry:
        return Entry(workspace=self._workspace, kind=self._kind, inputs={"step": step}, name=f"{self._prefix}{step}")

    def _steps(self) -> list[int]:
        """The steps that have a folder, newest first."""
        names = (path.rpartition("/")[2] for path in self.paths())
        steps = (name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix))
        return sorted((int(step) for step in steps if step.isdecimal()), reverse=True)


def by_name(variables: Iterable[Any]) -> dict[str, Any]:
    """Returns Keras variables by their paths. If several share one, they become `path`, `path#2` and so on."""
    uses: Counter[str] = Counter()
    named = {}
    for variable in variables:
        uses[variable.path] += 1
        named[variable.path if uses[variable.path] == 1 else f"{variable.path}#{uses[variable.path]}"] = variable
    return named


def in_order(arrays: NamedArrays, variables: Mapping[str, Any]) -> list[np.ndarray]:
    """Returns the stored array for each variable. Raises if the names or the shapes differ."""
    stored = {(name, array.shape) for name, array in arrays.items()}
    wanted = {(name, tuple(variable.shape)) for name, variable in variables.items()}
    if unmatched := sorted({name for name, _ in stored ^ wanted}):
        raise InvalidSpecError(
            f"The stored checkpoint and the network differ in the weights {listed(unmatched, limit=3)}. "
            "Train anew with --force train."
        )
    return [arrays[name] for name in variables]


def pack(arrays: NamedArrays) -> bytes:
    """The arrays as the bytes of an .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(data: bytes) -> NamedArrays:
    """The arrays in the bytes of an .npz file."""
    return dict(np.load(io.BytesIO(data), allow_pickle=False))
