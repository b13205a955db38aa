"""What a fit chooses on held-out rows. A refit has no such rows, and takes over the choices of the judged model."""

from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import NamedArrays, unpack


class Judged(Record):
    """The candidate that a refit trains again, and the dataset on which it was trained and judged."""

    candidate: Candidate
    dataset: Dataset

    def choices(self, workspace: Workspace) -> "Choices":
        """Returns the choices of a refit of this model."""
        assert self.candidate.choices
        return Choices(unpack(self.candidate.choices.read(workspace)))


@dataclass(frozen=True)
class Choices:
    """The choices of one fit and, in a refit, those of the judged model. Each is an array under a name.

    Whatever chooses on validation rows notes its choice, and recalls it where it finds none. For example:

        if problem.dataset.rows_in("validation"):
            depth = best_depth(problem)
            problem.choices.note("depth", depth)
        else:
            depth = int(problem.choices.recall("depth") or USUAL_DEPTH)
    """

    of_judged: NamedArrays = field(default_factory=dict)
    own: NamedArrays = field(default_factory=dict)

    def note(self, name: str, value: npt.ArrayLike) -> None:
        """Keeps a choice for the refit. It stays under the root, and does not go into the model's folder."""
        self.own[name] = np.asarray(value)

    def recall(self, name: str) -> np.ndarray | None:
        """Returns what the judged model chose. None if it made no such choice, or if this fit is no refit."""
        return self.of_judged.get(name)
