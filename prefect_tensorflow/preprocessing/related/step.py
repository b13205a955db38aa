"""What the step `preprocess` does for a spec with related tables, before it writes the records."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from prefect_tensorflow.execution.runs import LatestEntry, latest_path
from prefect_tensorflow.preprocessing import planning
from prefect_tensorflow.preprocessing.assembly import RelatedOutcome
from prefect_tensorflow.preprocessing.pieces import Piece, PieceConfig
from prefect_tensorflow.preprocessing.related import cutoffs
from prefect_tensorflow.preprocessing.related.choice.chooser import FeatureChoice
from prefect_tensorflow.preprocessing.related.choice.planner import Planner
from prefect_tensorflow.preprocessing.related.joins import joining
from prefect_tensorflow.preprocessing.related.joins.buckets import KIND, BucketFeatures
from prefect_tensorflow.preprocessing.related.joins.labels import labels_table
from prefect_tensorflow.preprocessing.related.joins.row_keys import KeysConfig, narrowed
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles
from prefect_tensorflow.preprocessing.related.tables.stored import StoredTable, StoredTables
from prefect_tensorflow.preprocessing.related.tables.storing import TableStore
from prefect_tensorflow.preprocessing.timeline import LatestTimes, Timeline
from prefect_tensorflow.preprocessing.workers import Workers
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.joined_columns import plan_keys, plans_for
from prefect_tensorflow.reading.inference.resolution import named_columns
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import TablePlan
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.related_features import before_joins, has_own_labels, join_columns, table_of_feature
from prefect_tensorflow.storage.entries import FOLDER, MANIFEST, Entry, Manifest, in_parallel

log = logging.getLogger(__name__)


class JoinedPieces(NamedTuple):
    """What the records are written from."""

    pieces: list[Piece]
    """With their stored features."""
    plans: dict[str, TablePlan]
    """As `InferredSchema.related` has them."""
    timeline: Timeline | None
    """That of the split, unless the features decide which rows are learned from."""


class RelatedTables:
    """The related tables of one run, and what they have given its rows."""

    def __init__(
        self, spec: Spec, files: Mapping[str, TableFiles], stored_schema: InferredSchema | None, workers: Workers
    ) -> None:
        self.spec, self._files, self._workers = spec, files, workers
        self._stored_plans = {plan.table.name: plan for plan in plans_for(spec, stored_schema or InferredSchema())}
        self.tables = StoredTables()
        self.cutoffs: cutoffs.CutoffFiles | None = None
        self._choice = FeatureChoice([])
        if spec.data.cutoffs:
            self.cutoffs = cutoffs.store_cutoffs(spec.data, self._stored_tables(None), workers)

    @property
    def latest_events(self) -> list[LatestTimes]:
        return [table.activity.latest_times for table in self.tables.tables.values()]

    @property
    def outcome(self) -> RelatedOutcome:
        """What a dataset records of the tables."""
        tables, workspace, made = self.tables, self._workers.workspace, self.cutoffs
        return RelatedOutcome(
            plans=self._choice.plans,
            tables=tables,
            uses=[*tables.entries, *sorted(self._workers.entries)],
            notes=[*tables.notes, *self._choice.notes],
            rejections=list(tables.rejections(workspace)),
            hop_matches={each.schema.name: each.matches.share for each in tables.summaries if each.matches},
            incomplete_rows=made.incomplete_rows if made else 0,
            as_of=made.schedule.known_until if made and made.incomplete_rows else None,
            expires=made.schedule.expires if made else None,
        )

    def join(self, pieces: list[Piece], config: PieceConfig) -> JoinedPieces | None:
        """Stores the features of the pieces' rows. Returns None if no row can be learned from.

        `config` is that of the spec `before_joins`. Raises `InvalidDataError` if no row has a match in some table.
        """
        spec, schema, workers = self.spec, config.schema, self._workers
        tables = self._stored_tables(schema[schema.time] if schema.time else None)
        row_keys = joining.read_keys(pieces, self._keys_config(pieces, config), workers)
        if not row_keys.parts:
            return None
        latest = [piece.latest for piece in row_keys.pieces]
        timeline = planning.timeline_of(spec, config, row_keys.parts, latest, self.latest_events)
        planner = Planner(spec.data, tables, row_keys, timeline, workers.workspace)
        choice = self._choice = planner.plans(self._stored_plans, self._named_features())
        contents: joining.Contents = {
            table.name: joining.label_buckets(table, row_keys)
            if table.holds_labels
            else joining.table_buckets(tables[table.name], row_keys.config)
            for table in row_keys.config.tables
        }
        earlier = [] if workers.afresh else self._earlier_joins()
        joined = joining.join_rows(choice.plans, contents, row_keys, workers, earlier)
        for name in contents:
            # The events of an outcome may all be later than the rows, as cancellations are.
            found = joined.known if any(outcome.table == name for outcome in spec.data.outcomes) else joined.matched
            if name in tables and not found[name]:
                raise joining.no_match(tables[name], row_keys, workers.workspace)
            reused = joined.reused[name]
            saved = f", and reused the features of {reused:,}" if reused else ""
            log.info("preprocess: %s: joined %s rows%s", name, f"{row_keys.rows - reused:,}", saved)
        keys, before = plan_keys(spec), before_joins(spec)
        plans = {keys[plan.table.name]: plan for plan in choice.plans}
        pieces = [piece.replace(features=features) for piece, features in zip(pieces, joined.features, strict=True)]
        if (before.data.where, before.targets) != (spec.data.where, spec.targets):
            return JoinedPieces(pieces, plans, None)
        # With the split known already, no piece has to be written a second time for a gap that begins in its midst.
        deadlines = (timeline.deadlines_in(of_piece.parts) for of_piece in row_keys.pieces)
        return JoinedPieces([piece.replace(deadlines=next(deadlines)) for piece in pieces], plans, timeline)

    def _stored_tables(self, row_time: Column | None) -> dict[str, StoredTable]:
        if not self.tables.tables:
            known = {name: plan.table for name, plan in self._stored_plans.items()}
            self.tables = TableStore(self.spec.data, self._files, self._workers).prepare(row_time, known)
        return self.tables.tables

    def _keys_config(self, pieces: list[Piece], config: PieceConfig) -> KeysConfig:
        spec, stored = self.spec, self.tables.tables
        tables = [table.schema for table in stored.values()]
        buckets = {name: joining.bucket_count(table, pieces) for name, table in stored.items()}
        if has_own_labels(spec) and (labels := labels_table(config.schema, tables, spec.data.outcome_delay)):
            tables.append(labels)
            buckets[labels.name] = joining.buckets_for_rows(pieces)
        derived_splitters = (column.name for column in config.split.columns if column.formula)
        return KeysConfig(
            schema=narrowed(config.schema, [*join_columns(spec.data), *config.schema.entity, *derived_splitters]),
            tables=tables,
            buckets=buckets,
            split=config.split,
            reader_source=config.reader_source,
            reading=config.reading,
            decimal_marks=config.decimal_marks,
            wanted=config.wanted,
        )

    def _named_features(self) -> dict[str, list[str]]:
        """The related features that the spec names, by their table."""
        named = defaultdict(list)
        for name in named_columns(self.spec):
            if table := table_of_feature(name, self.spec.data):
                named[table].append(name)
        return named

    def _earlier_joins(self) -> list[BucketFeatures]:
        """The features that the latest dataset was made of, as far as they are intact."""
        workspace = self._workers.workspace
        latest = LatestEntry.read(workspace / latest_path("preprocess"))
        manifest = Manifest.read(workspace / latest.entry / MANIFEST) if latest else None
        used = (path.rpartition("/") for path in (manifest.uses if manifest else ()))
        names = [name for folder, _, name in used if folder == f"{FOLDER}/{KIND}"]
        entries = [Entry(workspace=workspace, kind=KIND, inputs={}, name=name) for name in names]
        return list(filter(None, in_parallel(workspace.folder, lambda entry: entry.load(BucketFeatures), entries)))
