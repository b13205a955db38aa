"""Divides a blend's search into one for each member, which all share the same trials.

Members learn independently, so a trial is an experiment on each of them. The blend's loss would mix their effects, and
thirty trials cannot tell apart those of a dozen keys. A member's own held-out loss depends only on its own keys.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from prefect_tensorflow.results import Trial
from prefect_tensorflow.spec.tuning import Dimension

TRIALS_PER_COMBINATION = 5
"""One trial in so many combines the best settings of each member. Were it the last, trials would follow the budget."""
_NETWORKS = "networks"
_NETWORKS_TRAIN_KEYS = ("optimizer", "batch_size")
"""The keys under `train` that surely concern no other member."""


class Subsearch(NamedTuple):
    """Keys that are searched together, and the trials with only those settings and the loss that judges them."""

    space: Sequence[Dimension]
    trials: Sequence[Trial]


def subsearches(space: Sequence[Dimension], trials: Sequence[Trial]) -> list[Subsearch]:
    """Returns a search for each member that has keys. If a key is not one member's alone, there is one search."""
    members = {name for trial in trials for name in trial.member_losses}
    by_member = defaultdict(list)
    for dimension in space:
        by_member[_member_of(dimension.key)].append(dimension)
    if len(by_member) == 1 or not members.issuperset(by_member):
        return [Subsearch(space, trials)]
    return [Subsearch(own, _trials_of(member, own, trials)) for member, own in by_member.items()]


def _member_of(key: str) -> str:
    """Returns the name of the member that a key concerns, if it concerns only one."""
    section, name, *_ = key.split(".")
    if section == "train" and name in _NETWORKS_TRAIN_KEYS:
        return _NETWORKS
    return name if section == "model" else ""


def _trials_of(member: str, space: Sequence[Dimension], trials: Sequence[Trial]) -> list[Trial]:
    """Returns the trials as one member had them. A failed one counts only against the networks, which can diverge."""
    keys, own = {dimension.key for dimension in space}, []
    for trial in trials:
        if member in trial.member_losses or (member == _NETWORKS and trial.state == "failed"):
            settings = {key: value for key, value in trial.settings.items() if key in keys}
            own.append(trial.model_copy(update={"settings": settings, "loss": trial.member_losses.get(member)}))
    return own
