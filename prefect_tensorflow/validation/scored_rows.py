"""Judges rows that were scored, and so have no labels, by how far they and their predictions are from the usual."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from prefect_tensorflow.errors import listed, quoted
from prefect_tensorflow.export.prediction_statistics import PREDICTIONS, compared_outputs
from prefect_tensorflow.features import privacy
from prefect_tensorflow.objectives.joint import under
from prefect_tensorflow.objectives.metrics import format_metric
from prefect_tensorflow.registry.card import STATISTICS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import ColumnStatistics, Statistics
from prefect_tensorflow.serving.drift import compared_inputs
from prefect_tensorflow.serving.log.layout import INPUT, OUTPUT
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Checks
from prefect_tensorflow.storage.entries import DamagedFileError
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation import drift, expected_drift
from prefect_tensorflow.validation.new_rows import LEAST_CHECKED_ROWS
from prefect_tensorflow.validation.results import Finding, Remedy

_NOTED_WARNINGS = 10
_ROUNDING = 1e-4
"""Machines and sizes of batches differ in a prediction's last digits. That is no drift, however many rows share it."""


@dataclass(frozen=True)
class Usual:
    """What a version's inputs and predictions are compared with."""

    version: Version
    training: Statistics
    latest: Statistics
    """With a split by time, its test rows, which are nearer to new ones. Otherwise it is empty."""
    predictions: Statistics | None

    @classmethod
    def of(cls, version: Version, workspace: Workspace) -> Self:
        latest, predictions = Statistics(), version.files.get(PREDICTIONS)
        if version.card.split.by == "time" and not version.card.forecast:
            with contextlib.suppress(DamagedFileError):
                dataset = version.dataset(workspace)
                latest = dataset.load_statistics(workspace)["test"] if dataset else latest
        training = version.files[STATISTICS].load(workspace, Statistics)
        return cls(version, training, latest, predictions.load(workspace, Statistics) if predictions else None)


class Judgement(Record):
    """How far some scored rows have drifted, and what follows from that."""

    drift: dict[str, float] = {}
    """For each input column and each target's prediction, from 0 to 1. The furthest comes first."""
    findings: list[Finding] = []
    unjudged: list[str] = []
    """A sentence for each thing that could not be compared."""
    rows: int = 0

    @property
    def stops(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.action == "stop"]

    @property
    def notes(self) -> list[str]:
        """What was not judged, the stops, and the first warnings."""
        warnings = [finding.message for finding in self.findings if finding.action == "warn"]
        if more := warnings[_NOTED_WARNINGS:]:
            warnings[_NOTED_WARNINGS:] = [f"There are {len(more):,} more such warnings. See the result's drift."]
        return [*self.unjudged, *(finding.message for finding in self.stops), *warnings]

    @property
    def remark_on_few_rows(self) -> list[str]:
        """A sentence if the rows are so few that finding nothing says little."""
        is_few = 0 < self.rows < LEAST_CHECKED_ROWS
        return [f"The rows are too few ({self.rows}) for a check of any but the largest drift."] if is_few else []


def judge(usual: Usual, scored: Statistics, spec: Spec) -> Judgement:
    """Judges scored rows by the limits and actions under the spec's `checks`.

    Example:
        scored = StatisticsMerger(summarise_entries(version.card, batch) for batch in file.batches()).total()
        stops = judge(Usual.of(version, workspace), scored, spec).stops
    """
    version, judging = usual.version, _Judging(usual, scored, spec)
    if not scored.rows:
        return Judgement()
    findings = [finding for column in compared_inputs(version.card) for finding in judging.of_input(column)]
    unjudged = []
    if usual.predictions:
        findings += judging.of_predictions(usual.predictions)
    elif not version.card.forecast:
        unjudged.append(
            f"The drift of the predictions is not judged, since {version.title} has no record of its usual ones. "
            "The next model that is trained will have one."
        )
    furthest_first = dict(sorted(judging.distances.items(), key=lambda item: -item[1]))
    return Judgement(drift=furthest_first, findings=findings, unjudged=unjudged, rows=scored.rows)


def with_faulty_files(
    judgement: Judgement, usual: Usual, files: Iterable[tuple[str, Statistics]], spec: Spec
) -> Judgement:
    """Puts the stops of single files before the findings on all rows, among which sound files could hide them."""
    faults: dict[tuple[str, str], dict[str, Finding]] = defaultdict(dict)
    for name, scored in files:
        if scored.rows >= LEAST_CHECKED_ROWS:
            for column, stop in _Judging(usual, scored, spec).stops_of_one_file():
                faults[column, stop.check][name] = stop
    stops = []
    for by_file in faults.values():
        (name, stop), *others = by_file.items()
        likewise = f" Likewise in {listed([other for other, _ in others], 3, 200)}." if others else ""
        # What accepts the worst file accepts them all.
        remedy = max((each.remedy for each in by_file.values()), key=lambda each: each.max_missing_rise)
        stops.append(stop.replace(message=f"In {name}: {stop.message}{likewise}", remedy=remedy))
    return judgement.replace(findings=[*stops, *judgement.findings])


def finding_of(checks: Checks, check: str, message: str, remedy: Remedy, only_warn: bool) -> list[Finding]:
    """Returns the finding with the action that the spec gives its check, or none if that is ignored."""
    if (action := getattr(checks, check)) == "ignore":
        return []
    return [Finding(check=check, action="warn" if only_warn else action, message=message, remedy=remedy)]


class _Judging:
    """One comparison. The inputs come first, since their drift may explain that of the predictions."""

    def __init__(self, usual: Usual, scored: Statistics, spec: Spec) -> None:
        self._usual, self._spec, self._checks, self._card = usual, spec, spec.checks, usual.version.card
        self._inputs, self._outputs = _under(INPUT, scored), _under(OUTPUT, scored)
        # A handful of rows is often chosen by hand, and so is no sample. Only a large drift in it means anything.
        slight = spec.checks.warn_drift if scored.rows >= LEAST_CHECKED_ROWS else 1
        self._warning_limit = min(slight, spec.checks.max_drift)
        self._predicted = {} if self._card.forecast else compared_outputs(self._card.objective)
        self._has_expected_drift = False
        self.distances: dict[str, float] = {}

    def of_input(self, column: Column) -> Iterator[Finding]:
        name, training, now = column.name, self._usual.training, self._inputs
        of_values = drift.distance(training[name], now[name])
        # A few rows, or the periods of one forecast, may well be all empty. Other checks judge their missing values.
        is_sample = not self._card.forecast and now.rows >= LEAST_CHECKED_ROWS
        distance = drift.of_column(name, training, now) if is_sample else of_values
        if column.type != "timestamp":
            self.distances[f"{name} (input)" if name in self._predicted else name] = distance
        too_many_missing = [] if self._card.forecast else self._missing_values(column)
        yield from too_many_missing
        if (of_values if too_many_missing else distance) <= self._warning_limit:
            return
        is_time = expected_drift.is_time_or_id(column, self._card, training[name], now[name])
        is_expected = is_time or name in self._checks.may_drift or self._is_expected(column)
        self._has_expected_drift |= is_expected and of_values > self._checks.max_drift
        is_seasonal = self._card.forecast and expected_drift.is_within_range(training[name], now[name])
        if is_seasonal or (is_time and distance <= of_values):
            return
        if distance > of_values:
            change = f" (missing now {now.missing_share(name):.0%}, before {training.missing_share(name):.0%})"
        else:
            change = self._change_of(column, training, now)
        message = f"Column {quoted(name)} has drifted by {distance:.2f} from the training rows{change}."
        if factor := change and expected_drift.change_of_unit(training[name], now[name]):
            size = f"{float(f'{max(factor, 1 / factor):.2g}'):,.0f} times as {'large' if factor > 1 else 'small'}"
            message += f" Its values are about {size}, so its unit may have changed."
        only_warn = is_expected or of_values <= self._checks.max_drift
        yield from finding_of(self._checks, "drift", message, Remedy(may_drift=[name]), only_warn)

    def stops_of_one_file(self) -> Iterator[tuple[str, Finding]]:
        """Yields each stop with its column. A file may hold one branch or one kind of row, and that is no fault."""
        for column in compared_inputs(self._card):
            is_part = expected_drift.is_part_of_training(self._usual.training[column.name], self._inputs[column.name])
            for finding in self.of_input(column):
                if finding.action == "stop" and not (is_part and finding.check == "drift"):
                    yield column.name, finding

    def of_predictions(self, usual: Statistics) -> Iterator[Finding]:
        for name, columns in self._predicted.items():
            distances = [drift.distance(usual[c.name], self._outputs[c.name], _ROUNDING) for c in columns]
            not_finite = [self._outputs.missing_share(column.name) for column in columns]
            self.distances[name] = distance = max(*distances, *not_finite)
            if distance <= self._warning_limit:
                continue
            which = f" of {quoted(name.removesuffix('/prediction'))}" if len(self._predicted) > 1 else ""
            change = self._change_of(columns[0], usual, self._outputs)
            message = f"The predictions{which} have drifted by {distance:.2f} from the model's usual ones{change}."
            is_expected = self._has_expected_drift or name in self._checks.may_drift
            only_warn = is_expected or distance <= self._checks.max_drift
            yield from finding_of(self._checks, "drift", message, Remedy(may_drift=[name]), only_warn)

    def _missing_values(self, column: Column) -> list[Finding]:
        name, rows = column.name, self._inputs.rows
        earlier, later = self._usual.training.missing_share(name), self._inputs.missing_share(name)
        if later - earlier <= self._checks.max_missing_rise + (rows**-0.5 if rows < LEAST_CHECKED_ROWS else 0):
            return []
        message = f"Column {quoted(name)}: {later:.0%} of the values are missing, against {earlier:.0%} in training."
        remedy = Remedy(max_missing_rise=min(int(100 * (later - earlier) + 1) / 100, 1))
        only_warn = expected_drift.follows_events(column, self._card)
        return finding_of(self._checks, "missing_values", message, remedy, only_warn)

    def _is_expected(self, column: Column) -> bool:
        """Whether time going by explains the column's drift."""
        name, usual = column.name, self._usual
        before, latest, now = usual.training[name], usual.latest[name], self._inputs[name]
        moves_with_files = name in usual.version.moving_columns
        if expected_drift.is_counter(before, now, moves_with_files):
            return True
        if column.type == "number" and expected_drift.is_like_one_season(before, now):
            return True
        if (latest.numbers or latest.counts) and drift.distance(latest, now) <= self._checks.max_drift:
            return True
        moves = (
            moves_with_files
            or self._card.forecast is not None
            or expected_drift.follows_events(column, self._card)
            or expected_drift.keeps_growing(before, latest, now, self._warning_limit)
        )
        return moves and not expected_drift.is_on_another_scale(before, now)

    def _change_of(self, column: Column, before: Statistics, now: Statistics) -> str:
        """A remark in brackets on the median, or on the value whose share has changed most. It names no rare value."""
        if now.rows - now[column.name].missing < privacy.MIN_ROWS or privacy.holds_ids(column, self._spec):
            return ""
        column = column.replace(is_replaced=False)
        earlier, later = (privacy.shareable(each, [column], self._spec)[column.name] for each in (before, now))
        if earlier.counts and later.counts:
            return _change_of_shares(earlier, later)
        if not (earlier.numbers and later.numbers):
            return ""
        medians = [format_metric(float(each.quantiles(0.5))) for each in (later.numbers, earlier.numbers)]
        what = "median" if column.type in ("number", "vector") else "median length"
        return f" ({what} now {medians[0]}, before {medians[1]})"


def _change_of_shares(earlier: ColumnStatistics, later: ColumnStatistics) -> str:
    assert earlier.counts
    assert later.counts
    sides = (later.counts, earlier.counts)
    shares = {value: [side.count(value) / max(side.total, 1) for side in sides] for each in sides for value in each.top}
    if not shares:
        return ""
    # Of two labels, both change alike. The rarer one is usually that which is looked for.
    value = max(shares, key=lambda value: (round(abs(shares[value][0] - shares[value][1]), 6), -shares[value][1]))
    return f" ({listed([value])} now {shares[value][0]:.0%}, before {shares[value][1]:.0%})"


def _under(prefix: str, statistics: Statistics) -> Statistics:
    """Returns the statistics of the columns whose names start with the prefix, without that."""
    return statistics.replace(columns=under(prefix, statistics.columns))
