"""Finds out whether the rows are entities over time, and whether the split is to follow that finding."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from prefect_tensorflow.preprocessing import label_overlap
from prefect_tensorflow.preprocessing.assembly import ProcessedPieces
from prefect_tensorflow.preprocessing.entity_samples import (
    MANY_VALUES,
    EntitySamples,
    Watchlist,
    possible_times,
    with_possible_ids,
)
from prefect_tensorflow.reading import inspection
from prefect_tensorflow.reading.inference import resolution
from prefect_tensorflow.reading.inference.inferred import InferredSchema, Panel
from prefect_tensorflow.reading.inference.sampling import Sampler
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.schema.columns import Derivation
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace

_RECURRING_ROWS = 0.25
"""An id recurs if this share of the rows belong to entities that have rows at several times."""
_LEAST_EXPECTED_CLASHES = 10
_CLASHES_OF_A_PANEL, _CLASHES_OF_NUMBERED_PERIODS = 0.25, 0.02
"""As shares of those that chance would give. Months of the year look like periods too, until they come again."""
_NAME_OF_A_FACT = re.compile(r"birth|expir|(^|[\W_])(dob|born|last|latest|prev|previous)($|[\W_]|(?-i:[A-Z]))", re.I)
"""A date of birth or of a last visit is a fact in a row, and not its time, even if a postcode recurs across it."""


class _Recurrence(NamedTuple):
    """How an id recurs across a time column. Of two, the greater is the likelier pair of entity and time."""

    is_regular: bool
    """Whether an entity has one row at a time, although many entities share each time."""
    is_timestamp: bool
    rank_of_id: int
    """0 for the watchlist's likeliest id, and less for each that follows."""
    uniqueness: float
    """The share of the rows that no other has both the entity and the time of."""
    rows_at_a_time: float


def panel_of(done: ProcessedPieces, spec: Spec, inferred: InferredSchema, workspace: Workspace) -> Panel | None:
    """What the pieces show of entities over time, unless an earlier finding has settled the split.

    A split by time is not settled until the labels are found to overlap, which a longer history may yet show.
    """
    known, watchlist = inferred.panel_for(spec), done.config.watchlist
    if not watchlist or (known and (known.horizon or done.config.split.by != "time")):
        return known
    files = (piece.result.entity_samples for piece in done.pieces)
    found = _find_panel(EntitySamples(watchlist, (file.read(workspace) for file in files if file)), spec)
    return found if not known or (found and (found.entity, found.time) == (known.entity, known.time)) else known


def is_to_be_followed(panel: Panel, spec: Spec, inferred: InferredSchema, stored: InferredSchema | None) -> bool:
    """Whether the finding is to change the schema. A root that has been split without any keeps its split."""
    known = inferred.panel_for(spec)
    if spec.data.label_horizon and (known or spec.data.entity_columns):
        return False  # It has nothing to add.
    if known:
        return bool(panel.horizon and not known.horizon)
    return not stored or bool(stored.panels or spec.data.time) or len(inferred.periods) > len(stored.periods)


def survey(spec: Spec, inferred: InferredSchema) -> Panel | None:
    """What a first run would find in the training files of a resolved spec. It reads them in this process."""
    schema = resolution.resolve_schema(spec, inferred)
    if not possible_times(spec, inferred, schema):
        return None
    sampler = Sampler(inspection.training_files(spec.data), spec.data, {}, inferred.names)
    if not (watchlist := Watchlist.of(spec, with_possible_ids(spec, inferred, schema, sampler), schema)):
        return None
    samples = EntitySamples(watchlist)
    derivation = Derivation.of(schema)
    for source in sampler.sources:
        with read(source, {}, spec.data.reading, sampler.wanted, inferred.decimal_marks) as file:
            for rows in file.batches(derivation):
                samples.add(rows, ~rows.rejected, file.converter.notation)
    return _find_panel(samples, spec)


def _find_panel(samples: EntitySamples, spec: Spec) -> Panel | None:
    """The entity and the time that the samples show, with how far the labels overlap. None if no id recurs."""
    watchlist = samples.watchlist
    pairs = itertools.product(range(len(watchlist.ids)), range(len(watchlist.times)))
    found = {pair: recurrence for pair in pairs if (recurrence := _recurrence(samples, *pair, spec))}
    if not found:
        return None
    id_index, time_index = max(found, key=lambda pair: found[pair])
    panel = Panel(entity=watchlist.ids[id_index].names, time=watchlist.times[time_index].name)
    return _with_overlap(panel, samples, id_index, time_index, spec)


def _recurrence(samples: EntitySamples, id_index: int, time_index: int, spec: Spec) -> _Recurrence | None:
    """How one of the watchlist's ids recurs across one of its times. None if it does not, or is only a category."""
    possible, time = samples.watchlist.ids[id_index], samples.watchlist.times[time_index]
    sample, is_given = samples.samples[id_index], bool(spec.data.time_column)
    times = sample.table[:, 1 + time_index]
    is_dated = np.isfinite(times)
    # As the time, a column makes bad rows of those that lack it.
    if not is_dated.any() or (not is_given and 1 - is_dated.mean() > spec.data.max_bad_fraction / 2):
        return None
    _, entities, rows_of_entities = np.unique(sample.entities[is_dated], return_inverse=True, return_counts=True)
    _, moments, rows_at_moments = np.unique(times[is_dated], return_inverse=True, return_counts=True)
    cells, rows_in_cells = np.unique(entities * len(rows_at_moments) + moments, return_counts=True)
    recurs = np.bincount(cells // len(rows_at_moments)) > 1
    if recurs[entities].mean() < _RECURRING_ROWS:
        return None
    # A clash is a pair of one entity's rows at the same time.
    expected = _pairs(rows_of_entities) * _pairs(rows_at_moments) / _pairs(np.array([len(entities)]))
    is_timestamp = time.type == "timestamp"
    tolerated = _CLASHES_OF_A_PANEL if is_timestamp or is_given else _CLASHES_OF_NUMBERED_PERIODS
    is_regular = expected >= _LEAST_EXPECTED_CLASHES and _pairs(rows_in_cells) <= tolerated * expected
    has_many_values = len(rows_of_entities) / sample.share >= MANY_VALUES
    is_entity = possible.is_certain or is_regular or (possible.looks_like_id and has_many_values)
    is_time = is_given or is_regular or (is_timestamp and not _NAME_OF_A_FACT.search(time.name))
    if not (is_entity and is_time):
        return None
    uniqueness = round(len(cells) / len(entities), 2)
    return _Recurrence(is_regular, is_timestamp, -id_index, uniqueness, rows_at_moments.mean())


def _pairs(sizes: np.ndarray) -> float:
    """How many pairs there are within groups of these sizes."""
    return float(np.sum(sizes * (sizes - 1.0)) / 2)


def _with_overlap(panel: Panel, samples: EntitySamples, id_index: int, time_index: int, spec: Spec) -> Panel:
    """The panel with the longest overlap among its targets."""
    watchlist, table = samples.watchlist, samples.samples[id_index].table
    table = table[np.isfinite(table[:, 1 + time_index])]
    table = table[np.lexsort((table[:, 1 + time_index], table[:, 0]))]
    entities, times = table[:, 0], table[:, 1 + time_index]
    is_timestamp = watchlist.times[time_index].type == "timestamp"
    step = label_overlap.usual_step(entities, times, is_timestamp)
    overlaps = [
        label_overlap.overlap_of(entities, times / step, labels, are_classes=target.type == "category")
        for target, labels in zip(watchlist.targets, table[:, 1 + len(watchlist.times) :].T, strict=True)
    ]
    steps = max((overlap for overlap in overlaps if isinstance(overlap, int)), default=0)
    # The split needs the horizon twice: before the test rows, and after them for their labels to be complete.
    has_room = spec.data.label_horizon or round(np.ptp(times) / step) >= 2 * steps
    if "lasting" in overlaps or not has_room or ("unknown" in overlaps and not spec.data.time_column):
        return panel.replace(has_lasting_labels=True)
    return panel.replace(horizon=label_overlap.as_duration(steps * step, is_timestamp)) if steps else panel
