"""Chooses a dataset's schema and its split from a sample, and corrects them where the whole data proves them wrong."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from prefect_tensorflow.features.plan import left_out_of
from prefect_tensorflow.preprocessing.assembly import ProcessedPieces
from prefect_tensorflow.preprocessing.entity_samples import lacks_possible_ids, with_possible_ids
from prefect_tensorflow.preprocessing.pieces import PieceConfig
from prefect_tensorflow.preprocessing.splits import SplitRule, as_numbers, hash_rows, period_for, split_by
from prefect_tensorflow.preprocessing.timeline import LatestTimes, Part, Timeline
from prefect_tensorflow.reading.inference import resolution
from prefect_tensorflow.reading.inference.inference import MAX_NUMBERED_CLASSES
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.sampling import Sampler
from prefect_tensorflow.reading.summaries import summarise
from prefect_tensorflow.schema.columns import Column, Derivation, Schema, align
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.related_features import table_of_feature
from prefect_tensorflow.storage.locations import StorageOptions
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.sources import Source


def infer_schema(
    spec: Spec, sources: list[Source], options: StorageOptions, known: InferredSchema | None, ids: Iterable[str] = ()
) -> InferredSchema:
    """`known`, completed with what the spec needs and it lacks. No file is read if it lacks nothing.

    `ids` are columns that are to play no part in a new split, besides those that look like ids in the sample.
    """
    named = resolution.named_columns(spec)
    inferred = known or InferredSchema()
    in_files = [name for name in resolution.named_file_columns(spec) if not table_of_feature(name, spec.data)]
    lacking = [name for name in in_files if name not in align(inferred.names, named)]
    if inferred.identifying is not None and not lacking and _is_complete(spec, inferred):
        return inferred
    sampler = Sampler(sources, spec.data, options, [*in_files, *align(inferred.names, named)])
    if not known:
        first_names = sampler.samples[0][1].raw
        inferred = sampler.add_columns(inferred).replace(added=[name for name in in_files if name not in first_names])
    elif lacking:
        inferred = sampler.add_columns(inferred, only=lacking).replace(added=[*inferred.added, *lacking])
    inferred = sampler.add_derived(inferred, Derivation.of(resolution.resolve_schema(spec, inferred)))
    inferred = sampler.add_separators(inferred, resolution.resolve_schema(spec, inferred))
    schema = resolution.resolve_schema(spec, inferred)
    if inferred.identifying is None:
        columns = _identifying_columns(spec, schema, sampler, ids)
        inferred = inferred.replace(identifying=columns, has_few_distinct_rows=_has_few_distinct_rows(sampler, columns))
    inferred = with_possible_ids(spec, inferred, schema, sampler)
    if schema.time and _lacks_period(schema, inferred):
        period = _period(sampler, schema[schema.time], Derivation.of(schema).before_joins)
        inferred = inferred.replace(periods={**inferred.periods, _period_key(schema.time, schema): period})
    return inferred


def _is_complete(spec: Spec, inferred: InferredSchema) -> bool:
    """Whether the schema's derived columns, its separators, its possible ids and its period have been inferred."""
    schema = resolution.resolve_schema(spec, inferred)
    has_derived = all(column.lineage in inferred.derived for column in schema.columns if column.formula)
    lacks_more = resolution.sets_to_infer(schema, inferred) or lacks_possible_ids(spec, inferred, schema)
    return has_derived and not lacks_more and not _lacks_period(schema, inferred)


def _lacks_period(schema: Schema, inferred: InferredSchema) -> bool:
    """Whether the rows may be split by time, and the length of the periods to store them by is not known yet."""
    if not schema.time or schema.is_of_series:
        return False
    return _period_key(schema.time, schema) not in inferred.periods


def _seen_by_model(spec: Spec, schema: Schema) -> list[Column]:
    """The columns of the files that may be features or sources of them. So no expression changes the split."""
    definitions, listed = spec.definitions, {feature.column for feature in spec.features}
    unseen = {*schema.targets, schema.weight, *spec.ignore, *definitions.giveaways(schema.targets).keys() - listed}
    unseen.update(spec.outcome_columns)
    sources = definitions.with_sources(spec.derived_features)
    return [
        column.replace(is_replaced=False)
        for column in schema.file_columns
        if not column.related and (column.stored_name in sources or not (column.is_replaced or column.name in unseen))
    ]


def _identifying_columns(spec: Spec, schema: Schema, sampler: Sampler, ids: Iterable[str]) -> list[Column]:
    """The columns whose values are to decide a row's split: those that the model will learn from."""
    columns = [column for column in _seen_by_model(spec, schema) if column.name not in ids]
    if spec.model.traits.learns_from_one_column:  # Rows with one source stay together, whatever else they hold.
        columns = [column for column in columns if column.tokens or column.line_height]
    possible_ids = [column for column in columns if column.type in ("category", "number")]
    cells, rows = sampler.largest_sample(possible_ids)
    sample = summarise(possible_ids, cells, capacity=rows) if possible_ids else Statistics()
    left_out = left_out_of(columns, spec, sample, sample.rows)
    # Without the limit on length, since a later run may admit longer rows.
    return [column.replace(max_length=None) for column in columns if column.name not in left_out]


def _has_few_distinct_rows(sampler: Sampler, columns: list[Column]) -> bool:
    """Whether rows repeat because few different ones are possible, and not because they were copied."""
    if any(column.type in ("image", "sequence") for column in columns):
        return False
    cells, rows = sampler.largest_sample(columns)
    distinct = len(np.unique(hash_rows(cells, rows)))
    possible = math.prod(len(column.values) for column in cells.values())
    return rows >= 2 * distinct and (distinct < 30 or possible <= 10 * distinct)


def _period(sampler: Sampler, column: Column, derivation: Derivation) -> float:
    """The length of a period for a split by this column, from its range in the first and the last file."""

    def bounds_in_first_of(files: Iterable[Source]) -> list[float]:
        for source in files:
            batches = (as_numbers(times) for times in sampler.values_in(source, column.name, derivation) if len(times))
            # Not the very ends, where one mistyped year would make all periods far too long.
            if bounds := [bound for times in batches for bound in np.quantile(times, [0.05, 0.95])]:
                return bounds
        return []

    # A filter may leave nothing of the files at either end.
    remaining = iter(sampler.sources if derivation.where else sampler.sampled_files)
    bounds = bounds_in_first_of(remaining) + bounds_in_first_of(reversed(list(remaining)))
    return period_for(column, max(bounds, default=0) - min(bounds, default=0))


def resolve_split(spec: Spec, inferred: InferredSchema, schema: Schema) -> SplitRule:
    """The rule that assigns rows to splits: by time, by the hash of an entity or a key, or by that of many columns."""
    if schema.is_of_series:  # Their latest periods are held out once the calendar is known.
        return SplitRule(by="hash", columns=[], validation=0, test=0)
    split, by = spec.data.split, split_by(spec, schema)
    shares = {"validation": spec.data.share("validation"), "test": spec.data.share("test")}
    if by == "time":
        assert schema.time
        period = inferred.periods[_period_key(schema.time, schema)]
        return SplitRule(by="time", columns=[schema[schema.time]], period=period, **shares)
    keys = [spec.key] if spec.key and not spec.model.traits.learns_from_one_column else []
    if groups := schema.groups if by == "group" else keys:
        columns = [_group_column(schema[name], inferred) for name in groups]
        return SplitRule(by="hash", columns=columns, seed=split.seed, **shares)
    identifying = inferred.identifying or []
    names = align((column.name for column in identifying), resolution.named_columns(spec))
    columns = [column.replace(name=name) for column, name in zip(identifying, names, strict=True)]
    return SplitRule(by="hash", columns=columns, seed=split.seed, counts_rows=inferred.has_few_distinct_rows, **shares)


def timeline_of(
    spec: Spec, config: PieceConfig, parts: list[Part], rows: Sequence[LatestTimes], events: Sequence[LatestTimes]
) -> Timeline:
    """The times that place these parts in the splits, given the latest times of each piece and each related table."""
    timeline = Timeline.of(config.schema, spec.data, [LatestTimes.merge(rows), *events])
    # `split: {by: time}` alone says how the training files are split, and takes named files as they are.
    orders_named_files = bool(spec.data.time or config.schema.label_horizon)
    return timeline.split(parts, config.split, orders_named_files)


def _period_key(name: str, schema: Schema) -> str:
    """Where the inferred schema has a column's period. Another filter or expression may give another range of times."""
    lineages = [schema[name].lineage, schema.where and schema.where.lineage]
    return f"{name} {fingerprint_of(lineages)}" if any(lineages) else name


def _group_column(column: Column, inferred: InferredSchema) -> Column:
    """The column by whose text the rows are split, in which 12 and 12.0 are one group."""
    name = column.name
    if column.formula:
        return Column(name=name, type="category", formula=column.formula)
    widths = dict(zip(align(inferred.names, [name]), (column.code_width for column in inferred.columns), strict=False))
    return Column(name=name, type="category", code_width=widths.get(name))


def contradicted_types(spec: Spec, done: ProcessedPieces, stored: InferredSchema | None) -> dict[str, str]:
    """The columns whose newly inferred types the whole data contradicts, each with the reason."""
    contradicted = {}
    for column in done.config.schema.columns:
        is_new = not stored or (column.formula and column.lineage not in stored.derived)
        if not is_new or resolution.declared_type(column.name, spec):
            continue
        counts = None if column.formula else done.reports.total.parse_counts.get(column.in_file.name)
        if column.type == "number" and counts and not counts.suits_numbers(spec.data.max_bad_fraction):
            why = "codes such as 007" if counts.example is None else f"text (line {counts.example.line})"
            contradicted[column.name] = f"starts with numbers or blanks and goes on with {why}"
        elif column.name in spec.targets and column.spellings and column.spellings[0][-1].isdecimal():
            by_split = (statistics[column.name].counts for statistics in done.statistics.parts.values())
            if len({label for labels in by_split if labels for label in labels.top}) > MAX_NUMBERED_CLASSES:
                contradicted[column.name] = "has too many different numbers for labels"
    return contradicted


def ids_in_split(spec: Spec, done: ProcessedPieces) -> set[str]:
    """The columns that a split by rows hashes, although the whole data shows that the model will leave them out."""
    if split_by(spec, done.config.schema) != "rows" or spec.key or spec.model.traits.learns_from_one_column:
        return set()
    config, training = done.config, done.statistics["train"]
    training = training.replace(columns=config.schema.as_sent(training.columns))
    return left_out_of(config.split.columns, spec, training, sum(piece.result.report.rows for piece in done.pieces))


def with_wider_types(
    spec: Spec, inferred: InferredSchema, schema: Schema, names: set[str], files: list[Source], options: StorageOptions
) -> InferredSchema:
    """`inferred` with wider types for these columns: numbers become another type, and numbered labels numbers.

    The split's columns are dropped, to be chosen again, unless only derived columns change.
    """
    lineages = {column.lineage for column in schema.columns if column.name in names}
    derived = {key: c.replace(spellings=[]) if key in lineages else c for key, c in inferred.derived.items()}
    in_files = {column.name: column for column in schema.file_columns if column.stored_name in names}
    if names and not in_files:
        return inferred.replace(derived=derived)
    sampler = functools.cache(lambda: Sampler(files, spec.data, options, inferred.names))

    def widened(column: Column) -> Column:
        if in_files[column.name].type == "number":
            return sampler().widened(column)
        return column.replace(type="number", spellings=[])

    columns = [widened(column) if column.name in in_files else column for column in inferred.columns]
    return inferred.replace(columns=columns, derived=derived, identifying=None)
