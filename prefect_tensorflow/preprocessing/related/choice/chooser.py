"""Chooses the features of related tables, once, on a sample of the training rows."""

from collections.abc import Callable, Collection, Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import listed, quoted
from prefect_tensorflow.preprocessing.related.choice import candidates, selection
from prefect_tensorflow.preprocessing.related.choice.candidates import choose_windows, round_windows
from prefect_tensorflow.preprocessing.related.history.aggregates import aggregate_type
from prefect_tensorflow.preprocessing.related.history.features import History
from prefect_tensorflow.preprocessing.related.history.values import Values
from prefect_tensorflow.schema.columns import folded_name
from prefect_tensorflow.schema.related import KEY, TIME, RelatedFeature, TablePlan, TableSchema
from prefect_tensorflow.spec.durations import DAY, Duration, Times
from prefect_tensorflow.spec.related import Related

SAMPLED_ROWS = 20_000
"""How many training rows the choice needs at most."""
MOST_FEATURES = 100
"""Of all tables together, since training, reasons and each request pay for every one."""
_MOST_CANDIDATES = 400
"""Of one table. With very many columns, each gives only its first few."""
_PLACES_FOR_A_TABLE = 10
"""What a new table may add although the others have reached the limit."""
_CHOOSE_ANEW = "Raise data.schema_revision to have the features chosen anew."

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class TrainingSample:
    """Training rows, drawn from all of their times."""

    targets: pa.Table
    """A column for each target: floats for a regression, texts for classes, and lists of texts for labels. Leave out
    targets of other kinds."""
    times: Times | None = None
    label_horizon: Duration | None = None


@dataclass(frozen=True)
class TableSample:
    """What a related table holds about the sampled rows."""

    schema: TableSchema
    content: pa.Table
    """All its events or facts for `keys`, as `History` takes them. Later events than the rows' do no harm."""
    keys: pa.Array
    """For each sampled row, its `KEY` for this table."""
    settings: Related | None = None
    """Its entry in the spec. The table of the rows' own labels has none."""
    named: Collection[str] = ()
    """The features that the spec names. They are always kept, whatever their window. Unknown names are passed over."""


@dataclass(frozen=True)
class FeatureChoice:
    """A plan for each table, in their order, and what users are told about it. A plan may have no features."""

    plans: list[TablePlan]
    notes: list[str] = field(default_factory=list)


class _Candidate(NamedTuple):
    feature: RelatedFeature
    ranks: np.ndarray


def choose_features(
    rows: TrainingSample, tables: Sequence[TableSample], settled: Sequence[TablePlan] = ()
) -> FeatureChoice:
    """Chooses the features of the `tables`, which take turns until the limit is reached.

    The features that other tables have `settled` on count towards the limit. Those that the spec asks for do not.
    """
    schemas = [*(table.schema for table in tables), *(plan.table for plan in settled)]
    keys = {name for schema in schemas for member in schema.members for pair in member.join.items() for name in pair}
    signals = selection.signals_of(rows.targets, rows.times)
    choosers = [_Chooser(table, rows, keys) for table in tables]
    if signals is not None:
        _drop_noise(choosers, signals)
    useful = _without_duplicates(candidates.in_turns(chooser.candidates for chooser in choosers))
    places = max(MOST_FEATURES - sum(len(plan.features) for plan in settled), _PLACES_FOR_A_TABLE * len(tables))
    chosen = {candidate.feature.name for candidate in useful[:places]}
    plans, notes = [], []
    for chooser in choosers:
        kept = [feature for feature in chooser.features if feature.name in chosen]
        features = _with_unique_names([*chooser.asked_for, *kept])
        plans.append(TablePlan(table=chooser.schema, features=features, sampled_rows=len(chooser.keys)))
        notes += chooser.notes
        if not features:
            notes.append(_note_on_useless(chooser.schema))
    if signals is None and tables and rows.targets.num_columns:
        notes.append(f"The training rows are too few to tell which related features are useless. {_CHOOSE_ANEW}")
    return FeatureChoice(plans, notes)


def _drop_noise(choosers: list["_Chooser"], signals: np.ndarray) -> None:
    """Tries each table by itself, but the rows' own labels only on what the other tables leave unexplained.

    A model that needlessly relies on earlier labels does badly wherever it scores rows without recent ones.
    """
    tried = [chooser for chooser in choosers if chooser.candidates]
    screenings = [chooser.drop_noise(signals) for chooser in tried if not chooser.schema.holds_labels]
    for chooser in tried:
        if chooser.schema.holds_labels:
            chooser.drop_noise(selection.unexplained(signals, screenings))


def _note_on_useless(table: TableSchema) -> str:
    if table.holds_labels:
        return "An entity's earlier labels give no features, as they added nothing on the training rows."
    finding = "on the training rows, all were constant, duplicates or no better than noise"
    return f"The related table {quoted(table.name)} gives no features: {finding}."


class _Chooser:
    """The candidates of one table, and what is told about it."""

    def __init__(self, table: TableSample, rows: TrainingSample, keys: Container[str]) -> None:
        self.schema, self.keys, self.notes = table.schema, table.keys, list[str]()
        self._table, self._rows = table, rows
        self._requests = pa.table({KEY: table.keys} | ({} if rows.times is None else {TIME: rows.times}))
        self._content = _known_by(table, rows.times)
        self._history = History(self.schema, self._content)
        if self.schema.time_column:
            offered = candidates.event_candidates(self.schema, self._content, self._windows(), keys)
            possible = self._nameable(keys) if table.named else []
        else:
            offered = possible = self._of_facts(keys)
        self.features = _with_unique_names(offered[:_MOST_CANDIDATES])
        self.asked_for = [*self._aggregates(), *(feature for feature in possible if feature.name in table.named)]
        found = map(_Candidate, self.features, map(selection.ranks_of, self._values(self.features)))
        steady = [each for each in found if not (_is_constant(each) or self._counts_up(each))]
        self.candidates = _without_duplicates(steady)
        """Those of the `features` that are worth keeping, the best first."""
        if self.candidates:
            self.candidates = [self.candidates[n] for n in selection.distinct_columns(*_matrix(self.candidates))]

    def drop_noise(self, signals: np.ndarray) -> selection.Screening:
        """Keeps only the candidates that help to predict the signals."""
        found = self.candidates
        screening = selection.screen_columns(*_matrix(found), signals, self.keys, self._rows.times)
        # Counts and recency are what changes first when behaviour does, so a useful table always gives them.
        basic = [n for n, each in enumerate(found) if each.feature.statistic in ("count", "since_latest")]
        self.candidates = [found[n] for n in dict.fromkeys([*basic, *screening.useful])] if screening.useful else []
        return screening

    def _counts_up(self, candidate: _Candidate) -> bool:
        """Whether a feature merely counts up with the calendar, as a total does if all entities start at once."""
        feature, times = candidate.feature, self._rows.times
        accumulates = not feature.window and feature.statistic not in ("latest", "since_latest")
        return accumulates and times is not None and selection.follows_calendar(candidate.ranks, times)

    def _values(self, features: list[RelatedFeature]) -> list[pa.ChunkedArray]:
        return self._history.features(features, self._requests).columns.columns if features else []

    def _aggregates(self) -> list[RelatedFeature]:
        features = []
        for own in self._table.settings.aggregates if self._table.settings else ():
            place = f"data.related: the aggregate {quoted(own.column)}"
            kind = aggregate_type(self.schema, own.expression, own.where, place)
            feature = RelatedFeature(name=own.column, statistic="custom", type=kind, window=own.within)
            features.append(feature.replace(expression=own.expression, where=own.where))
        return features

    def _windows(self) -> list[Duration]:
        if (settings := self._table.settings) and settings.windows is not None:
            return settings.windows
        are_timestamps = self.schema.has_timestamps
        waits = [candidates.event_feature(self.schema, statistic) for statistic in ("since_latest", "since_first")]
        latest, first = (days.drop_null().to_numpy() * (DAY if are_timestamps else 1) for days in self._values(waits))
        windows = round_windows(self._content[TIME].to_numpy(), are_timestamps)
        return choose_windows(windows, latest, first, self._rows.label_horizon)

    def _nameable(self, keys: Container[str]) -> list[RelatedFeature]:
        """The features that the spec may name. They include those of which no training row has an event yet."""
        windows = [w for w in candidates.windows_in(self._table.named) if bool(w.unit) == self.schema.has_timestamps]
        contents = (self._content, self._table.content)
        return [f for events in contents for f in candidates.event_candidates(self.schema, events, windows, keys)]

    def _of_facts(self, keys: Container[str]) -> list[RelatedFeature]:
        features, identifying = candidates.fact_candidates(self.schema, self._content, keys)
        times = self._rows.times
        ages = [] if times is None else candidates.age_candidates(self.schema)
        late = [] if times is None else [age for age in ages if self._is_often_to_come(age, times)]
        start = f"Of the related table {quoted(self.schema.name)}, these columns give no features"
        if identifying:
            self.notes.append(f"{start}, as they are names, ids or free texts: {listed(identifying)}.")
        if late:
            reason = "their dates lie after the times of training rows, and so were not known then"
            self.notes.append(f"{start}, as {reason}: {listed(age.column for age in late)}.")
        return [*features, *(age for age in ages if age not in late)]

    def _is_often_to_come(self, age: RelatedFeature, times: Times) -> bool:
        """Whether a date is after the day of its row in more than a few rows, as that of the last login is."""
        dates = self._content[age.column].take(pc.index_in(self.keys, self._content[KEY]))
        lead = Values.of(dates).numbers - times
        return bool(np.sum(lead >= DAY) > 0.01 * np.sum(~np.isnan(lead)))


def _known_by(table: TableSample, times: Times | None) -> pa.Table:
    """The table without the events that no training row knows of, which must not sway the choice."""
    schema, content = table.schema, table.content
    if not schema.time_column or times is None:
        return content
    last = np.fmax.reduce(schema.known_until(times), initial=-np.inf)
    return content.filter(pc.field(TIME) <= last if schema.holds_labels else pc.field(TIME) < last)


def _is_constant(candidate: _Candidate) -> bool:
    """Whether a feature has one value. A recency may also be missing, which only repeats that the count is 0.

    Such a recency is the step between regular times, and would have unseen values at any time between two of them.
    """
    ranks = candidate.ranks
    return selection.is_constant(ranks[~np.isnan(ranks)] if candidate.feature.statistic == "since_latest" else ranks)


def _matrix(found: list[_Candidate]) -> tuple[np.ndarray, list[bool]]:
    """The ranks side by side, and which of them are those of categories."""
    return np.column_stack([each.ranks for each in found]), [each.feature.type == "category" for each in found]


def _with_unique_names(features: list[RelatedFeature]) -> list[RelatedFeature]:
    return _first_of_each(features, lambda feature: folded_name(feature.name))


def _without_duplicates(found: list[_Candidate]) -> list[_Candidate]:
    return _first_of_each(found, lambda candidate: candidate.ranks.tobytes())


def _first_of_each(items: list[_Item], key: Callable[[_Item], Hashable]) -> list[_Item]:
    first: dict[Hashable, _Item] = {}
    for item in items:
        first.setdefault(key(item), item)
    return list(first.values())
