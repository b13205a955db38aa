"""The rows that the current model's data did not have, and the old data that they are compared with.

New rows are checked in deliveries: a whole file, or the rows that a file has gained or that have changed in it.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.preprocessing.dataset import Dataset, Shard
from prefect_tensorflow.registry.card import STATISTICS, ModelCard
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.schema.statistics import ColumnStatistics, Statistics, StatisticsMerger
from prefect_tensorflow.storage.entries import DamagedFileError
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation import drift

LEAST_CHECKED_ROWS = 30
"""Fewer rows show only gross changes, and nothing about their labels."""
_LEAST_FAR_VALUES = 5


class ShardRows(Record):
    """Some rows of a shard, by their positions in it. Without positions, it stands for all."""

    shard: Shard
    positions: list[int] | None = None

    @property
    def count(self) -> int:
        return self.shard.rows if self.positions is None else len(self.positions)


class Delivery(Record):
    """Rows that are checked together."""

    kind: Literal["file", "added rows", "changed rows"]
    files: list[int]
    """The indices in the dataset of the files that the rows come from."""
    name: str
    rows: int
    sample: list[ShardRows]
    """All of the rows, or a random sample of them."""
    statistics: Statistics
    """Those of the sample."""


class Rewriting(Record):
    """How the rows of a new file relate to those of the files that it has replaced."""

    file: int
    relabelled: int
    """How many of its rows differ from old ones in their labels alone."""
    deliveries: list[Delivery]
    """Its added rows and its changed rows, if it has any."""
    known_statistics: Statistics
    """Those of a sample of its unchanged rows."""


class Matching(Record):
    """The result of looking for the current model's rows in the new files."""

    rewritings: list[Rewriting] = []
    """One for each new file in which enough of them were found."""
    lost: int = 0
    """How many rows of the replaced files are gone or have changed."""
    obstacle: str | None = None
    """Why old and new rows cannot be told apart, if they cannot."""


def new_files(dataset: Dataset, current: Version) -> list[int]:
    """The indices of the dataset's files that the current model's data lacked, or had fewer complete labels of."""
    left_out = {file.digest: file.incomplete for file in current.card.files}
    return [n for n, file in enumerate(dataset.files) if file.rows.incomplete < left_out.get(file.digest, math.inf)]


def replaced_files(earlier: Dataset, dataset: Dataset) -> list[int]:
    """The indices of the earlier dataset's files that have since changed, gone, or had further labels completed."""
    left_out = {file.digest: file.rows.incomplete for file in dataset.files}
    return [n for n, file in enumerate(earlier.files) if left_out.get(file.digest, -1) < file.rows.incomplete]


def shards_of(dataset: Dataset, files: list[int]) -> list[Shard]:
    """The shards of these files, in all splits."""
    wanted = set(files)
    return [shard for shard in dataset.all_shards if shard.source in wanted]


def is_read_alike(one: Column, other: Column) -> bool:
    """Whether two columns, of any names, have the same type and, if they are derived, the same expression."""
    forms = [(column.type, column.repeated, column.length, column.tokens) for column in (one, other)]
    return forms[0] == forms[1] and one.is_defined_like(other)


def related_table_of(column: Column, schema: Schema) -> str | None:
    """The related table that a column is a feature of, or is derived from."""
    sources = (schema[name] for name in (column.formula.sources if column.formula else ()) if name in schema)
    return next(filter(None, (each.related for each in (column, *sources))), None)


def deliveries_of(
    dataset: Dataset, files: list[int], matching: Matching, old: Mapping[str, Statistics], workspace: Workspace
) -> list[Delivery]:
    """The deliveries of these new files. `old` has the statistics that each column is compared with.

    Those that are too small to be checked alone become one. But those with a column in other units are kept apart,
    since sound files would hide them.

    A file that has only gained rows is checked by those. If old rows have changed or gone, it is also checked whole.
    One that has no complete label yet is checked once it has.
    """
    rewritings = {rewriting.file: rewriting for rewriting in matching.rewritings}
    deliveries = []
    for index in files:
        if dataset.files[index].rows.incomplete and not shards_of(dataset, [index]):
            continue
        if index in rewritings:
            deliveries += rewritings[index].deliveries
        if index not in rewritings or matching.lost:
            deliveries.append(_whole_file(dataset, index, workspace))
    large = [delivery for delivery in deliveries if delivery.rows >= LEAST_CHECKED_ROWS]
    small = [
        delivery
        for delivery in deliveries
        if delivery.rows < LEAST_CHECKED_ROWS and (delivery.kind == "added rows" or delivery.files[0] not in rewritings)
    ]
    pools = defaultdict(list)
    for delivery in small:
        far = tuple(name for name, before in old.items() if _is_far(delivery.statistics[name], before[name]))
        pools[far].append(delivery)
    return [*large, *map(_joined, pools.values())]


def _is_far(new: ColumnStatistics, old: ColumnStatistics) -> bool:
    """Whether several new numbers all lie far outside the range of the old ones, on one side."""
    if not new.numbers or not old.numbers or new.numbers.count < _LEAST_FAR_VALUES:
        return False
    low, high = old.numbers.minimum, old.numbers.maximum
    is_shrunk = 0 <= 10 * new.numbers.maximum < low
    return is_shrunk or new.numbers.minimum > high + (high - low) or new.numbers.maximum < low - (high - low)


def _whole_file(dataset: Dataset, index: int, workspace: Workspace) -> Delivery:
    file, sample = dataset.files[index], [ShardRows(shard=shard) for shard in shards_of(dataset, [index])]
    statistics = file.load_statistics(workspace)
    return Delivery(
        kind="file", files=[index], name=file.name, rows=statistics.rows, sample=sample, statistics=statistics
    )


def _joined(deliveries: list[Delivery]) -> Delivery:
    first, *others = deliveries
    if not others:
        return first
    return Delivery(
        kind="added rows",
        files=[index for delivery in deliveries for index in delivery.files],
        name=f"{first.name} (with {len(others)} more small)",
        rows=sum(delivery.rows for delivery in deliveries),
        sample=[rows for delivery in deliveries for rows in delivery.sample],
        statistics=StatisticsMerger(delivery.statistics for delivery in deliveries).total(),
    )


class Reference(NamedTuple):
    """A column as it was in the current model's data."""

    statistics: Statistics
    """The statistics, which hold the column under its present name."""
    moves_with_files: bool
    """Whether it differed from each file to the next, so that drift is to be expected."""
    latest: ColumnStatistics | None = None
    """With a split by time: the column in the latest old rows, which are nearer to new ones than the training rows."""


def counterpart(column: Column, among: Iterable[Column]) -> Column | None:
    """The column among these that holds the same values. A derived one may have another name."""
    alike = [other for other in among if is_read_alike(column, other)]
    named = next((other for other in alike if other.name == column.name), None)
    return named or (alike[0] if alike and column.formula else None)


def judged_targets(card: ModelCard, schema: Schema) -> dict[str, str]:
    """For each of a model's targets that still matters, the schema's column with its labels.

    A target matters if it is still one, or if a target is computed from it.
    """
    targets = [schema[name] for name in schema.targets]
    formulas = [target.formula for target in targets if target.formula]
    sources = [schema[name] for formula in formulas for name in formula.sources if name in schema]
    found = {target.name: counterpart(target, [*targets, *sources]) for target in card.objective.targets}
    return {name: column.name for name, column in found.items() if column}


def _latest_rows(current: Version, workspace: Workspace) -> dict[str, ColumnStatistics]:
    """The statistics of the current model's test rows, if those are its latest and are still stored."""
    earlier = current.dataset(workspace) if current.card.split.by == "time" else None
    with contextlib.suppress(DamagedFileError):
        return earlier.load_statistics(workspace)["test"].columns if earlier else {}
    return {}


def references(
    dataset: Dataset, plan: FeaturePlan, current: Version, matching: Matching, max_drift: float, workspace: Workspace
) -> dict[str, Reference | None]:
    """The reference of each feature and target, and of each column that the current model used and is still read.

    It is the current model's training data. For a column that this lacks, such as a further target or one of another
    type, it is the old rows as they are read today. It is None if none of those is left.
    """
    schema, card = dataset.schema, current.card
    training = current.files[STATISTICS].load(workspace, Statistics)
    learned = [*card.learned_columns, *card.objective.targets]
    found: dict[str, Reference | None] = {}
    latest = _latest_rows(current, workspace)
    for column in (column for column in schema.columns if not column.is_unused):
        if old := counterpart(column, learned):
            statistics = Statistics(rows=training.rows, columns={column.name: training[old.name]})
            found[column.name] = Reference(statistics, old.name in current.moving_columns, latest.get(old.name))
    if lacking := [name for name in (*plan.columns, *schema.targets) if name not in found]:
        new = set(new_files(dataset, current))
        statistics_by_file = (file.load_statistics(workspace) for n, file in enumerate(dataset.files) if n not in new)
        by_file = [own.replace(columns={name: own[name] for name in lacking}) for own in statistics_by_file]
        old_rows = StatisticsMerger([*by_file, *(each.known_statistics for each in matching.rewritings)]).total()
        for name in lacking:
            moves = bool(by_file) and drift.moves_with_files([s[name] for s in by_file if s.rows], max_drift)
            found[name] = Reference(old_rows, moves) if old_rows[name].missing < old_rows.rows else None
    return found
