"""Whether a published version's split leaked, by the standard of a later dataset's split.

Such a version was tested on rows that those it learned from give away, so its recorded scores are too good.
"""

import numpy as np

from prefect_tensorflow.errors import listed
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.timeline import is_complete
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.storage.entries import DamagedFileError
from prefect_tensorflow.storage.workspace import Workspace

_ROWS_OF_A_RECURRING_GROUP = 1.2


def leak_of(version: Version, dataset: Dataset, workspace: Workspace) -> str | None:
    """What the dataset's split keeps apart and the version's did not, if anything, as in "was not split by time"."""
    if _tests_on_later_rows(dataset, workspace):
        return _leak_in_time(version, dataset.schema, workspace)
    groups, has_test_files = dataset.schema.groups, any(file.role == "test" for file in dataset.files)
    now, before = ({column.name for column in rule.columns} for rule in (dataset.split, version.card.split))
    # A split by some of the entity's columns keeps its rows together too.
    if has_test_files or now != set(groups) or before <= now or not _groups_recur(dataset, workspace):
        return None
    return f"was not split by {listed(groups)}"


def learned_until(version: Version, dataset: Dataset, workspace: Workspace) -> float | None:
    """The time of the latest row that the version learned from, if that is known and the dataset is split by time."""
    earlier = version.dataset(workspace) if _tests_on_later_rows(dataset, workspace) else None
    return max(_times(earlier, ("train", "validation"), dataset.schema, workspace), default=None) if earlier else None


def _leak_in_time(version: Version, schema: Schema, workspace: Workspace) -> str | None:
    earlier, horizon, rule = version.dataset(workspace), schema.label_horizon, version.card.split
    is_in_order = _is_in_order(earlier, schema, workspace) if earlier else None
    if is_in_order:
        return None
    if rule.by != "time" or rule.columns[0].name != schema.time:
        return "was not split by time" if rule.by != "time" else f"was not split by {listed([schema.time])}"
    # Without its records, only its card tells how long its gap was.
    gap = version.card.subject.label_horizon or Duration("0")
    if horizon and (is_in_order is False or gap.length < horizon.length):
        return f"was split without a gap of {horizon.in_words}"
    return None


def _tests_on_later_rows(dataset: Dataset, workspace: Workspace) -> bool:
    """Whether it is split by time, and no file that is named for a split upsets that order."""
    return dataset.split.by == "time" and bool(_is_in_order(dataset, dataset.schema, workspace))


def _is_in_order(dataset: Dataset, schema: Schema, workspace: Workspace) -> bool | None:
    """Whether, by the schema's time and horizon, all labels that are learned are complete before the first test row.

    None if the dataset does not tell.
    """
    learned, tested = (_times(dataset, splits, schema, workspace) for splits in (("train", "validation"), ("test",)))
    if not learned or not tested:
        return None
    return bool(is_complete(np.array(learned), schema.label_horizon, min(tested)).all())


def _times(dataset: Dataset, splits: tuple[SplitName, ...], schema: Schema, workspace: Workspace) -> list[float]:
    """The first and the last value of the schema's time in each of these splits. Empty if the dataset lacks them."""
    time = schema[schema.time] if schema.time else None
    stored = dataset.schema[time.name] if time and time.name in dataset.schema else None
    if not (time and stored and stored.type == time.type and stored.is_defined_like(time)):
        return []
    try:
        statistics = dataset.load_statistics(workspace)
    except DamagedFileError:
        return []
    ranges = (statistics[split][time.name].numbers for split in splits)
    return [end for numbers in ranges if numbers for end in (numbers.minimum, numbers.maximum)]


def _groups_recur(dataset: Dataset, workspace: Workspace) -> bool:
    """Whether the groups have several rows each. A key with one row for each value changes nothing about a split."""
    training = dataset.load_statistics(workspace)["train"]
    counted = (counts.top for name in dataset.schema.groups if (counts := training[name].counts))
    return all(sum(top.values()) >= _ROWS_OF_A_RECURRING_GROUP * len(top) for top in counted)
