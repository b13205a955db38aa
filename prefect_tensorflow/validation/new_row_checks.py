"""Compares new rows with the data that the current model learned from: their drift, missing values and labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prefect_tensorflow.errors import listed, quoted
from prefect_tensorflow.features import privacy
from prefect_tensorflow.objectives.metrics import format_metric
from prefect_tensorflow.preprocessing.dataset import retyped_columns
from prefect_tensorflow.registry.versions import LARGE_SKILL, Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import folded
from prefect_tensorflow.schema.statistics import ColumnStatistics, Counts, Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.validation import drift
from prefect_tensorflow.validation.checks import DataChecker
from prefect_tensorflow.validation.new_rows import LEAST_CHECKED_ROWS, Delivery, Reference, related_table_of
from prefect_tensorflow.validation.results import Drift, Remedy

_LEAST_ROWS_OF_A_LABEL = 5
"""So many rows must have a new label, or be expected to have an old one, for that to be more than chance."""
_SUSPECT_SHARE_OF_SKILL = 0.1
"""Labels are suspect if the model keeps at most this share of its skill on them. Shuffled labels leave a little."""


class Renaming(Record):
    """Labels that the current model's data lacks, and the old ones whose place they seem to take."""

    new: list[str]
    old: list[str]
    """Empty if the new labels look like further classes."""

    @property
    def evident_mapping(self) -> dict[str, str]:
        """The old label of each new one, if there is only one or the spellings show it. Otherwise it is empty."""
        if len(self.new) == len(self.old) == 1:
            return {self.new[0]: self.old[0]}
        by_spelling = {folded(label): label for label in self.old}
        if sorted(map(folded, self.new)) != sorted(by_spelling):
            return {}
        return {label: by_spelling[folded(label)] for label in self.new}


class LabelScore(Record):
    """How well the current model predicts one target in some new rows. A skill is its lead over a trivial guess."""

    usual_skill: float
    """Its skill on its own test rows."""
    skill: float
    error: float
    """The standard error of `skill`."""
    mapping: dict[str, str] = {}
    """For each renamed label, the old one that it was taken for."""
    period: str = ""
    """If the score is that of only the rows of one month, or at one time: its name."""

    @property
    def is_informative(self) -> bool:
        """Whether the model had enough skill for a loss of it to mean something."""
        return self.usual_skill >= LARGE_SKILL

    @property
    def is_suspect(self) -> bool:
        """Whether the model has lost nearly all of its skill, and by more than chance explains."""
        errors = 3 if self.period else 2  # One of many periods is unlucky more often.
        has_lost_it = self.skill <= _SUSPECT_SHARE_OF_SKILL * self.usual_skill
        return self.is_informative and has_lost_it and self.skill + errors * self.error < self.usual_skill


def replaced_labels(unseen: list[str], before: Counts, now: Counts) -> list[str]:
    """The old labels whose place the unseen ones seem to take. Empty if those look like further classes."""
    rows = sum(now.top[label] for label in unseen)
    if rows < _LEAST_ROWS_OF_A_LABEL:
        return []
    expected = {label: count / before.total * now.total for label, count in sorted(before.top.items())}
    gone = [label for label, count in expected.items() if count >= _LEAST_ROWS_OF_A_LABEL and label not in now.top]
    if gone and 2 * rows >= min(expected[label] for label in gone):
        return gone
    return list(expected) if 2 * rows > now.total else []


@dataclass
class _ComparedColumn:
    """One column of a delivery, with its statistics in the old rows and in the new ones."""

    delivery: Delivery
    column: Column
    before: Statistics
    now: Statistics

    @property
    def place(self) -> str:
        return f"{self.delivery.name}, column {quoted(self.column.name)}"


class NewRowChecks:
    """The checks of deliveries of new rows. Each finding goes to the checker."""

    def __init__(
        self, checker: DataChecker, deliveries: list[Delivery], references: Mapping[str, Reference], current: Version
    ) -> None:
        self._checker, self._deliveries, self._references, self._current = checker, deliveries, references, current
        self._dataset, self._limits = checker.dataset, checker.spec.checks
        self._reported: set[tuple[str, str, int]] = set()
        self._held: dict[tuple[str, str, bool], list[tuple[str, Remedy]]] = defaultdict(list)
        """A delivery's findings on related features, by their check, their table and whether they only warn."""

    def mappable_renamings(self, delivery: Delivery) -> dict[str, Renaming]:
        """The renamings that `labels` in `data.fields` can undo one for one."""
        return {
            target: renaming
            for target, renaming in self._new_labels(delivery).items()
            if len(renaming.new) == len(renaming.old) and self._dataset.schema[target].type == "category"
        }

    def check(self, delivery: Delivery, scores: Mapping[str, LabelScore]) -> None:
        """Reports all that is wrong with a delivery, given the current model's scores on its labels.

        It goes on after a stop, so that the first rejection can name every setting that the data needs.
        """
        new_labels = self._new_labels(delivery)
        mappings = {
            target: mapping
            for target, renaming in self.mappable_renamings(delivery).items()
            if (mapping := _trusted_mapping(renaming, scores.get(target)))
        }
        # Labels that stay unknown explain the target's drift and the model's loss of skill, so those are no stop.
        unmapped = {target for target, renaming in new_labels.items() if renaming.old}
        if self._limits.renamed_label == "stop":  # Only a stop has the user map them.
            unmapped -= mappings.keys()
        for target, renaming in new_labels.items():
            self._report_new_labels(delivery, target, renaming, mappings.get(target, {}))
        for pair in self._compared_columns(delivery):
            name = pair.column.name
            if name in mappings and name not in unmapped:
                pair.now = _with_mapped_labels(pair.now, name, mappings[name])
            has_too_many_missing = self._check_missing_values(pair)
            self._check_drift(pair, has_too_many_missing, is_explained=name in unmapped)
        self._report_held(delivery)
        for target, score in scores.items():
            if score.is_suspect and target not in unmapped:
                self._report_suspect_labels(delivery, target, score)
        if delivery.rows < LEAST_CHECKED_ROWS:
            problem = f"has too few usable rows ({delivery.rows}) for a check of its labels, or of slight drift"
            self._checker.report("drift", f"{delivery.name} {problem}.", only_warn=True)

    def _report_new_labels(self, delivery: Delivery, target: str, renaming: Renaming, mapping: dict[str, str]) -> None:
        problem = f"{delivery.name} has the labels {listed(renaming.new)}, which version {self._current.number} lacks"
        hint = "If they are new names for old labels, map them with labels in data.fields."
        if not renaming.old:
            self._report("unseen_label", delivery, target, f"{problem}. {hint}")
            return
        problem += f", in place of {listed(renaming.old)}."
        if mapping:
            pairs = ", ".join(f"{quoted(new)} for {quoted(old)}" for new, old in list(mapping.items())[:3])
            problem += f" They seem to be new names, such as {pairs}."
            self._report("renamed_label", delivery, target, problem, Remedy(labels={target: mapping}))
        else:
            self._report("renamed_label", delivery, target, f"{problem} {hint} Otherwise they become further classes.")

    def _check_missing_values(self, pair: _ComparedColumn) -> bool:
        """Reports a share of missing values that has risen too far, and returns whether it has."""
        name, rows = pair.column.name, pair.delivery.rows
        earlier, later = pair.before.missing_share(name), pair.now.missing_share(name)
        chance = rows**-0.5 if rows < LEAST_CHECKED_ROWS else 0
        if later - earlier <= self._limits.max_missing_rise + chance:
            return False
        problem = f"{pair.place}: {later:.0%} of the values are missing, against {earlier:.0%} before."
        remedy = Remedy(max_missing_rise=min(math.floor(100 * (later - earlier) + 1) / 100, 1))
        self._report_column("missing_values", pair, problem, remedy, only_warn=self._follows_events(pair.column))
        return True

    def _check_drift(self, pair: _ComparedColumn, has_too_many_missing: bool, is_explained: bool) -> None:
        """Records the column's drift, and reports it if it is large.

        Missing values count, but only the values that are present can stop the run. `missing_values` judges the others.
        """
        delivery, name = pair.delivery, pair.column.name
        distance = drift.of_column(name, pair.before, pair.now)
        of_values = drift.distance(pair.before[name], pair.now[name])
        own = None if delivery.kind == "file" else pair.now.replace(columns={name: pair.now[name]})
        self._checker.drifts += [Drift(file=file, column=name, distance=distance, rows=own) for file in delivery.files]
        unreported = of_values if has_too_many_missing else distance
        if unreported <= min(self._limits.warn_drift, self._limits.max_drift):
            return
        change = _describe_missing(pair) if distance > of_values else _describe_values(pair, self._checker.spec)
        problem = f"{pair.place}: drift of {distance:.2f} from the data of version {self._current.number}{change}."
        only_warn = is_explained or of_values <= self._limits.max_drift or self._is_expected(pair)
        if only_warn and name == self._dataset.schema.time and distance <= of_values:
            return  # New rows are meant to be later.
        self._report_column("drift", pair, problem, Remedy(may_drift=[name]), only_warn)

    def _is_expected(self, pair: _ComparedColumn) -> bool:
        """Whether the column's drift is allowed by the spec, or is that of time going by."""
        name = pair.column.name
        if name in self._limits.may_drift or self._follows_events(pair.column) or self._is_age(pair.column):
            return True
        earlier, later, latest = pair.before[name], pair.now[name], self._references[name].latest
        if latest and (latest.numbers or latest.counts) and drift.distance(latest, later) <= self._limits.max_drift:
            return True
        has_collapsed = drift.has_collapsed(earlier, later, len(self._current.card.files))
        if pair.column.type == "timestamp":
            return not (has_collapsed and drift.lies_below(later, earlier))
        new_files = len({file for delivery in self._deliveries for file in delivery.files})
        return (
            (self._references[name].moves_with_files and not has_collapsed)
            or any(drift.counts_on(before, later) for before in filter(None, [earlier, latest]))
            or drift.has_advanced(name, earlier, later, new_files)
        )

    def _follows_events(self, column: Column) -> bool:
        """Whether a column sums up events. It then grows or follows the seasons, and its table is checked instead."""
        name = related_table_of(column, self._dataset.schema)
        return any(plan.table.name == name and plan.table.time for plan in self._dataset.related)

    def _is_age(self, column: Column) -> bool:
        """Whether a column is the time since a date among facts."""
        for plan in self._dataset.related:
            dates = {source.name for source in plan.table.value_columns if source.type == "timestamp"}
            if any(feature.name == column.name and feature.column in dates for feature in plan.features):
                return True
        return False

    def _report_column(self, check: str, pair: _ComparedColumn, problem: str, remedy: Remedy, only_warn: bool) -> None:
        """Adds a finding on a column, or holds it back if it is on a related feature. Those have common causes."""
        if table := related_table_of(pair.column, self._dataset.schema):
            self._held[check, table, only_warn].append((problem, remedy))
        else:
            self._report(check, pair.delivery, pair.column.name, problem, remedy, only_warn)

    def _report_held(self, delivery: Delivery) -> None:
        """Adds one finding for all those of one kind on the features of a table."""
        for (check, table, only_warn), findings in self._held.items():
            (problem, *others), remedies = zip(*findings, strict=True)
            remedy = Remedy(
                may_drift=[name for each in remedies for name in each.may_drift],
                max_missing_rise=max(each.max_missing_rise for each in remedies),
            )
            more = f" {len(others):,} more of the features of {quoted(table)} are like it." if others else ""
            self._report(check, delivery, table, problem + more, remedy, only_warn)
        self._held.clear()

    def _report_suspect_labels(self, delivery: Delivery, target: str, score: LabelScore) -> None:
        schema = self._dataset.schema
        which = "its labels" if schema.targets == [target] else f"its labels in {quoted(target)}"
        which += f" for {score.period}" if score.period else ""
        problem = (
            f"{delivery.name}: {which} are suspect. Version {self._current.number} had {score.usual_skill:.0%} less "
            "loss than a trivial guess on its test rows, and is hardly better here."
        )
        if schema[target].labels:
            problem += " See that the labels in data.fields are mapped the right way round."
        self._report("suspect_labels", delivery, target, problem)

    def _report(
        self,
        check: str,
        delivery: Delivery,
        column: str,
        problem: str,
        remedy: Remedy | None = None,
        only_warn: bool = False,
    ) -> None:
        """Adds a finding. A warning on a whole file is left out if some of its rows have the same one already."""
        subjects = {(check, column, file) for file in delivery.files}
        is_warning = only_warn or getattr(self._limits, check) != "stop"
        if not (is_warning and delivery.kind == "file" and subjects <= self._reported):
            self._checker.report(check, problem, remedy, only_warn)
        self._reported |= subjects

    def _compared_columns(self, delivery: Delivery) -> Iterator[_ComparedColumn]:
        """The delivery's columns that have a reference, apart from those that its files lack or cannot give."""
        files = (self._dataset.files[index] for index in delivery.files)
        skipped = {name for file in files for name in (*file.absent, *retyped_columns(file))}
        if delivery.kind == "changed rows":
            # A row often changes because its outcome has come, so these rows are no fair sample of the labels.
            skipped.update(self._dataset.schema.targets)
        for name, reference in self._references.items():
            if delivery.rows and name not in skipped:
                yield _ComparedColumn(delivery, self._dataset.schema[name], reference.statistics, delivery.statistics)

    def _new_labels(self, delivery: Delivery) -> dict[str, Renaming]:
        """For each target in which the delivery has labels that the current model's data lacks, those labels."""
        found = {}
        for pair in self._compared_columns(delivery):
            name = pair.column.name
            before, now = pair.before[name].counts, pair.now[name].counts
            has_labels = name in self._dataset.schema.targets and pair.column.type in ("category", "set")
            if has_labels and before and now and (unseen := [label for label in now.top if not before.count(label)]):
                found[name] = Renaming(new=unseen, old=replaced_labels(unseen, before, now))
        return found


def _trusted_mapping(renaming: Renaming, score: LabelScore | None) -> dict[str, str]:
    """The mapping that the names show, or else the one under which the current model keeps its skill, if any."""
    is_confirmed = score and score.is_informative and not score.is_suspect
    return renaming.evident_mapping or (score.mapping if score and is_confirmed else {})


def _with_mapped_labels(statistics: Statistics, target: str, mapping: Mapping[str, str]) -> Statistics:
    counts, mapped = statistics[target].counts, Counter[str]()
    assert counts
    for label, count in counts.top.items():
        mapped[mapping.get(label, label)] += count
    column = statistics[target].replace(counts=Counts.of(mapped, counts.total, counts.capacity))
    return statistics.replace(columns=statistics.columns | {target: column})


def _describe_missing(pair: _ComparedColumn) -> str:
    name = pair.column.name
    return f" (missing now {pair.now.missing_share(name):.0%}, before {pair.before.missing_share(name):.0%})"


def _describe_values(pair: _ComparedColumn, spec: Spec) -> str:
    """A remark in brackets on how the commonest values or the median have changed. It names no rare value."""
    if pair.column.type == "timestamp" or privacy.holds_ids(pair.column, spec):
        return ""

    def shown(statistics: Statistics) -> ColumnStatistics:
        return privacy.shareable(statistics, [pair.column], spec)[pair.column.name]

    before, now = shown(pair.before), shown(pair.now)
    if before.counts and now.counts:
        earlier, later = (listed(list(counts.top)[:2]) for counts in (before.counts, now.counts))
        return f" (commonest now {later}, before {earlier})" if earlier and later else ""
    if before.numbers and now.numbers:
        earlier, later = (format_metric(float(numbers.quantiles(0.5))) for numbers in (before.numbers, now.numbers))
        return f" (median now {later}, before {earlier})"
    return ""
