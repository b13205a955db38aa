"""Samples of whole entities, with the time and the labels of each of their rows.

The first rows of a file do not show whether an id recurs, since a file may be sorted by time. So each piece keeps the
rows whose ids have the lowest hashes. All pieces then keep the same entities, and their samples can be merged.
"""

import contextlib
import io
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from isal import isal_zlib

from prefect_tensorflow.features.plan import is_named_as_id
from prefect_tensorflow.preprocessing.splits import Hashes, as_numbers, as_shares, hash_rows
from prefect_tensorflow.reading import parsers
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.reading.inference import resolution
from prefect_tensorflow.reading.inference.inferred import InferredSchema, PossibleId
from prefect_tensorflow.reading.inference.sampling import Sampler
from prefect_tensorflow.reading.parsers.parsed import AmbiguousValueError, Notation
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.schema.arrays import Floats, Mask, matches, null_if_empty
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Schema, align
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.records import Record

MANY_VALUES = 50
"""A column with fewer values is a category such as a region, unless it has just one row at each time."""
_MOST_ROWS, _MOST_ENTITIES = 40_000, 4_000
_MOST_TIMES, _MOST_NAMED_IDS, _MOST_OTHER_IDS, _MOST_SECOND_COLUMNS = 6, 3, 2, 10
_WHOLE_NUMBER, _CODE = r"^\s*\d+(\.0)?\s*$", r"^\s*\S*\d\S*\s*$"
_MOSTLY, _NEARLY_ALL = 0.9, 0.999
_SEVERAL_ROWS = 1.5
_TIME_NAME = re.compile(r"(^|[\W_])(date|day|week|month|quarter|year|period|cutoff|step|cycle|wave)$|^(t|time)$", re.I)


class Watchlist(Record):
    """The columns that may be the entity and the time, and the targets whose labels are sampled with them."""

    ids: list[PossibleId]
    times: list[Column]
    targets: list[Column]

    @classmethod
    def of(cls, spec: Spec, inferred: InferredSchema, schema: Schema) -> Self | None:
        """None if the spec leaves nothing to be found."""
        if not (times := possible_times(spec, inferred, schema)):
            return None
        if spec.data.entity_columns:
            ids = [PossibleId(names=spec.data.entity_columns, is_certain=True)]
        else:
            named = resolution.named_columns(spec)
            found = (each.replace(names=align(each.names, named)) for each in inferred.possible_ids or ())
            ids = [PossibleId(names=[spec.key], is_certain=True)] if spec.key else []
            taken = {spec.key, schema.weight, *schema.targets, *spec.definitions.derived, spec.data.time_column}
            ids += [each for each in found if taken.isdisjoint(each.names)]
        targets = [schema[name] for name in schema.targets if schema[name].type in ("number", "category")]
        return cls(ids=ids, times=times, targets=targets) if ids else None


def possible_times(spec: Spec, inferred: InferredSchema, schema: Schema) -> list[Column]:
    """The columns that may be the rows' time. There are none unless a finding could change the split, or fault it."""
    data = spec.data
    if spec.forecast or spec.model.traits.learns_from_one_column or data.split.by in ("rows", "group"):
        return []
    if data.time_column:
        return [] if data.cutoffs else [schema[data.time_column]]
    if data.entity_columns or data.validation or data.test or not (data.split.validation or data.split.test):
        return []
    names = align(inferred.names, resolution.named_columns(spec))
    taken = {spec.key, schema.weight, *schema.targets, *spec.definitions.derived}
    taken.update(spec.definitions.giveaways(schema.targets))
    columns = [
        schema[name] if name in schema else resolution.with_declarations(column.replace(name=name), data)
        for name, column in zip(names, inferred.columns, strict=False)
        if name not in taken
    ]
    timestamps = [column for column in columns if column.type == "timestamp"]
    numbers = [column for column in columns if column.type == "number" and _TIME_NAME.search(column.name)]
    return [*timestamps, *numbers][:_MOST_TIMES]


def with_possible_ids(spec: Spec, inferred: InferredSchema, schema: Schema, sampler: Sampler) -> InferredSchema:
    """`inferred` with its `possible_ids`, if it `lacks_possible_ids`."""
    if not lacks_possible_ids(spec, inferred, schema):
        return inferred
    names = align(inferred.names, resolution.named_columns(spec))
    renamed = (column.replace(name=name) for name, column in zip(names, inferred.columns, strict=False))
    times = possible_times(spec, inferred, schema)
    taken = {*schema.targets, *(time.name for time in times)}
    columns = [column for column in renamed if column.name not in taken]
    rows = max((rows for _, rows in sampler.samples), key=lambda rows: len(rows.lines))
    return inferred.replace(possible_ids=_likeliest_ids(columns, times, rows))


def lacks_possible_ids(spec: Spec, inferred: InferredSchema, schema: Schema) -> bool:
    """Whether an entity is to be looked for, among columns that have not been chosen yet."""
    is_open = inferred.possible_ids is None and not spec.data.entity_columns
    return is_open and bool(possible_times(spec, inferred, schema))


def _likeliest_ids(columns: list[Column], times: list[Column], rows: ConvertedRows) -> list[PossibleId]:
    """The likeliest ids by a raw batch.

    Apart from those that are named as ids, they have many values, which least often repeat at one time.
    """
    count = len(rows.lines)
    at_times = [hash_rows({"": _texts(column.name, rows)}, count) for column in times]
    discrete: dict[str, Cells] = {}
    named: list[PossibleId] = []
    others: dict[str, list[tuple[int, bool, str]]] = {"category": [], "number": []}
    for column in (column for column in columns if column.type in others and not column.spellings):
        name, cells = column.name, _texts(column.name, rows)
        values = cells.values.drop_null()
        if not len(values) or (column.type == "number" and matches(values, _WHOLE_NUMBER).mean() < _MOSTLY):
            continue
        discrete[name] = cells
        if is_named_as_id(name):
            named.append(PossibleId(names=[name], looks_like_id=True))
        elif len(values) >= MANY_VALUES and _distinct(hashes := hash_rows({name: cells}, count)) >= MANY_VALUES:
            are_codes = column.type == "category" and matches(values, _CODE).mean() >= _MOSTLY
            repeats = min(count - _distinct(hashes + at_time) for at_time in at_times)
            others[column.type].append((repeats, not are_codes, name))
    unnamed = (other for of_type in others.values() for other in sorted(of_type)[:_MOST_OTHER_IDS])
    ids = named[:_MOST_NAMED_IDS] + [PossibleId(names=[name], looks_like_id=not plain) for _, plain, name in unnamed]
    for place, single in enumerate(ids):
        if pair := _with_second_column(single.names[0], discrete, at_times):
            return [*ids[:place], pair, *ids[place:]]
    return ids


def _with_second_column(name: str, columns: dict[str, Cells], at_times: list[Hashes]) -> PossibleId | None:
    """For an id with several rows at a time, such as an item: it and the column that tells them apart, such as a shop.

    None if it needs no such column, or if there is none.
    """
    count = len(at_times[0])
    own = hash_rows({name: columns[name]}, count)
    with_time = max((own + at_time for at_time in at_times), key=_distinct)
    if (rows_at_a_time := count / _distinct(with_time)) < _SEVERAL_ROWS:
        return None
    sizes = {other: len(cells.values) for other, cells in columns.items() if other != name}
    large_enough = sorted((other for other in sizes if sizes[other] >= rows_at_a_time), key=lambda other: sizes[other])
    for other in large_enough[:_MOST_SECOND_COLUMNS]:
        if _distinct(with_time + hash_rows({other: columns[other]}, count)) >= _NEARLY_ALL * count:
            return PossibleId(names=[other, name])
    return None


def _distinct(hashes: Hashes) -> int:
    """How many different hashes there are. Sorting is several times as fast as `np.unique`."""
    return 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))


class EntitySample(NamedTuple):
    """The rows of some entities."""

    table: Floats
    """[rows, 1 + times + targets]: a hash of the id between 0 and 1, the times, and the labels. Classes are hashed."""
    share: float = 1.0
    """The highest hash that it admits, which is about the share of all entities that it holds."""

    @property
    def entities(self) -> Floats:
        return self.table[:, 0]

    def joined(self, other: "EntitySample") -> "EntitySample":
        """The entities with the lowest hashes in the two samples. Only the last of them may lack some of its rows."""
        share = min(self.share, other.share)
        if len(other.table) > _MOST_ROWS:  # So that the rows which cannot stay need not be sorted.
            share = min(share, np.partition(other.entities, _MOST_ROWS)[_MOST_ROWS])
        table = np.vstack([part.table[part.entities <= share] for part in (self, other)])
        order = np.argsort(table[:, 0], kind="stable")
        firsts = np.flatnonzero(np.diff(table[order, 0], prepend=-1))
        count = min(firsts[_MOST_ENTITIES] if len(firsts) > _MOST_ENTITIES else len(table), _MOST_ROWS)
        return EntitySample(table[order[:count]], table[order[count - 1], 0] if count < len(table) else share)


class EntitySamples:
    """A sample for each id of a watchlist."""

    def __init__(self, watchlist: Watchlist, stored: Iterable[bytes] = ()) -> None:
        """`stored` are samples of the same watchlist as `encoded` gave them, which are merged."""
        self.watchlist = watchlist
        width = 1 + len(watchlist.times) + len(watchlist.targets)
        self.samples = [EntitySample(np.empty((0, width))) for _ in watchlist.ids]
        for data in stored:
            arrays = np.load(io.BytesIO(isal_zlib.decompress(data)))
            self._join(EntitySample(arrays[f"table{n}"], share) for n, share in enumerate(arrays["shares"]))

    def add(self, rows: ConvertedRows, chosen: Mask, notation: Notation) -> None:
        """Adds the chosen rows of a converted batch. The columns that the spec ignores are taken from its raw cells."""
        count, watchlist = len(rows.lines), self.watchlist
        values = [_times(column, rows, notation) for column in watchlist.times]
        for target in watchlist.targets:
            cells = rows.cells[target.name]
            is_number = target.type == "number"
            labels = as_numbers(cells.values)[cells.codes] if is_number else as_shares(hash_rows({"": cells}, count))
            values.append(np.where(cells.missing(), np.nan, labels))

        def sample_of(names: list[str], share: float) -> EntitySample:
            ids = {name: rows.cells.get(name) or _texts(name, rows) for name in names}
            hashes = as_shares(hash_rows(ids, count))
            kept = chosen & (hashes <= share) & ~np.all([cells.missing() for cells in ids.values()], axis=0)
            return EntitySample(np.column_stack([column[kept] for column in (hashes, *values)]))

        self._join([sample_of(id_.names, own.share) for id_, own in zip(watchlist.ids, self.samples, strict=True)])

    def encoded(self) -> bytes:
        file, tables = io.BytesIO(), {f"table{n}": sample.table for n, sample in enumerate(self.samples)}
        np.savez(file, allow_pickle=False, shares=[sample.share for sample in self.samples], **tables)
        return isal_zlib.compress(file.getvalue(), 1)

    def _join(self, others: Iterable[EntitySample]) -> None:
        self.samples = [own.joined(other) for own, other in zip(self.samples, others, strict=True)]


def _texts(name: str, rows: ConvertedRows) -> Cells:
    """A raw column as text. Unlike a conversion, this cannot fail on a column that the user has ignored."""
    raw = rows.raw.get(name) or Cells.constant(None, len(rows.lines))
    return Cells(null_if_empty(as_text(raw.values).values), raw.codes)


def _times(column: Column, rows: ConvertedRows, notation: Notation) -> Floats:
    """Each row's time in a column. All are missing if the column is ignored and cannot be read."""
    if cells := rows.cells.get(column.name):
        return as_numbers(cells.values)[cells.codes]
    if raw := rows.raw.get(column.name):
        with contextlib.suppress(AmbiguousValueError):
            return as_numbers(parsers.parse(raw.values, column, notation).values)[raw.codes]
    return np.full(len(rows.lines), np.nan)
