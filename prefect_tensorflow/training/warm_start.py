"""Starts a network from the current model's weights, matched by what they stand for and not by position."""

import functools
import json
import logging
from typing import Self

import keras
import numpy as np

from prefect_tensorflow.export.scoring import Scorer
from prefect_tensorflow.features.privacy import with_pooled_numbers
from prefect_tensorflow.registry import upgrade
from prefect_tensorflow.registry.card import ASSETS, has_same_targets, is_blind_to_test_rows
from prefect_tensorflow.registry.leaks import leak_of
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.schema.statistics import Statistics, hash_of
from prefect_tensorflow.spec.models import traits_of
from prefect_tensorflow.storage.entries import first_damage
from prefect_tensorflow.storage.records import Document
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import NamedArrays
from prefect_tensorflow.training.learner import Axes
from prefect_tensorflow.training.problem import Problem

WEIGHT_LABELS = "weights.json"
"""The asset that holds a network's `WeightLabels`."""

log = logging.getLogger(__name__)


class WeightLabels(Document):
    """What a network's weights stand for. It is stored with a model, for the next one to start from."""

    paths: list[str]
    """The path of each weight, in the order of the SavedModel's `weights`."""
    axes: Axes
    """With hashes in place of the labels, which name every value of a vocabulary."""
    scales: Statistics
    """The statistics that scales and bins were fitted on."""

    @classmethod
    def of(cls, network: keras.Model, axes: Axes, problem: Problem) -> Self:
        fitted_on = problem.data.statistics
        scales = {c.name: fitted_on[c.name].replace(counts=None) for c in problem.learned_columns}
        paths = [weight.path for weight in network.weights]
        return cls(paths=paths, axes=_hashed(axes), scales=fitted_on.replace(columns=scales))


def obstacle_to_warm_start(version: Version, problem: Problem) -> str | None:
    """Returns why a training cannot start from the version, as the rest of a sentence about it, or None if it can."""
    if version.judged and first_damage(version.judged.files.values(), problem.workspace):
        return "no longer has the model that it was before its refit"
    version = version.as_judged()
    if not has_same_targets(version.card, problem.schema):
        return "predicts another target"
    if not is_blind_to_test_rows(version.card, problem.dataset):
        return "may have learned from the test rows, as the split has changed"
    if leak := leak_of(version, problem.dataset, problem.workspace):
        return leak
    if f"{ASSETS}/{WEIGHT_LABELS}" not in version.files:
        return "has no network"
    if traits_of(version.settings["model"]["type"]).is_blend != problem.spec.model.traits.is_blend:
        return "is of another model family"
    return None


class WarmStart:
    """A published version as the starting point of a training.

    Of a refitted version it takes the judged model, since the published one has learned from rows that are held out.
    """

    def __init__(self, version: Version, workspace: Workspace) -> None:
        self.version, self._workspace = version.as_judged(), workspace
        stored = json.loads(self.version.files[f"{ASSETS}/{WEIGHT_LABELS}"].read(workspace))
        self._labels = WeightLabels.model_validate(upgrade.weight_labels(stored))

    def with_earlier_scales(self, statistics: Statistics, schema: Schema) -> Statistics:
        """Returns the statistics with the version's own for numbers. Vocabularies stay new.

        The version's weights mean the same only if numbers are scaled and binned as before. Times get new scales
        all the same, since new rows lie beyond the old ones.
        """
        times = {column.name for column in schema.columns if column.type == "timestamp"}
        columns = {
            name: column.replace(numbers=self._labels.scales[name].numbers or column.numbers)
            for name, column in statistics.columns.items()
            if column.numbers and not column.counts and name not in times  # With counts, the numbers are only lengths.
        }
        return with_pooled_numbers(statistics.replace(columns=statistics.columns | columns))

    @functools.cached_property
    def weights(self) -> NamedArrays:
        """The weights of the version's network, by their paths."""
        saved = Scorer(self.version.card, self.version.files, self._workspace).model.weights
        # In a blend, the other members' weights follow those of the network.
        return {path: saved[index].numpy() for index, path in enumerate(self._labels.paths)}

    def weights_for(self, network: keras.Model, axes: Axes) -> list[np.ndarray]:
        """Returns the network's weights, with the version's values wherever they match."""
        earlier, old_axes, new_axes = self.weights, self._labels.axes, _hashed(axes)
        found = [
            _transfer(earlier.get(w.path), old_axes.get(w.path, {}), w.numpy(), new_axes.get(w.path, {}))
            for w in network.weights
        ]
        log.info("Starting from the weights of version %d.", self.version.number)
        if fresh := sum(values is None for values in found):
            log.warning("%d of %d weight tensors have no match in it, and start afresh.", fresh, len(found))
        return [new if old is None else old for old, new in zip(found, network.get_weights(), strict=True)]


def _hashed(axes: Axes) -> Axes:
    return {path: {axis: list(map(hash_of, labels)) for axis, labels in own.items()} for path, own in axes.items()}


def _transfer(
    old: np.ndarray | None, old_axes: dict[int, list[str]], new: np.ndarray, new_axes: dict[int, list[str]]
) -> np.ndarray | None:
    """Returns `new` with the values of `old` where their labels match, or None if their shapes do not match."""
    if old is None or old.ndim != new.ndim:
        return None
    sources, targets = [], []
    for axis, size in enumerate(new.shape):
        if axis in old_axes and axis in new_axes:
            old_position = {label: position for position, label in enumerate(old_axes[axis])}
            targets.append([position for position, label in enumerate(new_axes[axis]) if label in old_position])
            sources.append([old_position[new_axes[axis][position]] for position in targets[-1]])
        elif old.shape[axis] == size:
            sources.append(list(range(size)))
            targets.append(list(range(size)))
        else:
            return None
    transferred = new.copy()
    transferred[np.ix_(*targets)] = old[np.ix_(*sources)]
    return transferred
