"""Gives each related table a plan: the stored one, or one that is chosen on a sample of the training rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.choice.chooser import (
    SAMPLED_ROWS,
    FeatureChoice,
    TableSample,
    TrainingSample,
    choose_features,
)
from prefect_tensorflow.preprocessing.related.joins.buckets import fingerprint_rows
from prefect_tensorflow.preprocessing.related.joins.labels import LabelsBucket
from prefect_tensorflow.preprocessing.related.joins.row_keys import SPLIT, RowKeys, key_column
from prefect_tensorflow.preprocessing.related.tables.stored import StoredTable
from prefect_tensorflow.preprocessing.stored_features import POSITION
from prefect_tensorflow.preprocessing.timeline import Timeline, is_complete
from prefect_tensorflow.schema.related import KEY, TIME, TablePlan, TableSchema
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.storage.workspace import Workspace

_SAMPLED_BUCKETS = 2
"""The sample comes from so many buckets of the largest table, so that few of its events are needed."""
_LEAST_SAMPLED_ROWS = SAMPLED_ROWS // 4
"""Further buckets are read until it has this many rows."""


@dataclass(frozen=True)
class Planner:
    """Makes the plans for rows whose keys are stored."""

    data: Data
    tables: Mapping[str, StoredTable]
    row_keys: RowKeys
    timeline: Timeline
    workspace: Workspace

    def plans(self, stored: Mapping[str, TablePlan], named: Mapping[str, Collection[str]]) -> FeatureChoice:
        """A plan for each table. A `stored` one only gains those features that the spec has `named` since.

        But a table that seemed useless on few rows is tried again whenever they have doubled.
        """
        schemas = {table.name: table for table in self.row_keys.config.tables}
        plans = {name: stored[name].replace(table=table) for name, table in schemas.items() if name in stored}
        lacking = {name: set(named.get(name, ())) - {f.name for f in plan.features} for name, plan in plans.items()}
        open_names = [name for name in schemas if name not in plans or lacking[name]]
        in_doubt = [name for name, plan in plans.items() if _seemed_useless_on_few_rows(plan)]
        if not (open_names or in_doubt):
            return FeatureChoice(list(plans.values()))
        schema, rows = self.row_keys.config.schema, self._training_rows()
        if retried := [name for name in in_doubt if len(rows) >= 2 * plans[name].sampled_rows]:
            open_names = list(schemas)  # A table is of use only if it does not repeat the others.
        targets = [name for name in schema.targets if schema[name].type in ("number", "category", "set")]
        sample = TrainingSample(
            rows.select(targets), rows[TIME].to_numpy() if schema.time else None, schema.label_horizon
        )
        samples = [self._sample_of(schemas[name], rows, named.get(name, ())) for name in open_names]
        settled = [plan for name, plan in plans.items() if name not in open_names]
        choice = choose_features(sample, samples, settled)
        for name, plan in zip(open_names, choice.plans, strict=True):
            if name in plans and name not in retried:
                gained = [feature for feature in plan.features if feature.name in lacking[name]]
                plan = plan.replace(features=[*plans[name].features, *gained])
            plans[name] = plan
        return FeatureChoice([plans[name] for name in schemas], choice.notes if set(open_names) - set(stored) else [])

    def _training_rows(self) -> pa.Table:
        """At most `SAMPLED_ROWS`, as `keyed_rows` gives them, in the order of time."""
        buckets, timeline = self.row_keys.config.buckets, self.timeline
        largest = max(self.tables, key=lambda name: self.tables[name].buckets)
        share = _SAMPLED_BUCKETS / self.tables[largest].buckets
        deadline = min([timeline.as_of, *timeline.starts.values()])
        sample = None
        for bucket in self.row_keys.buckets_of(largest):
            for block in self.row_keys.blocks_in(largest, bucket):
                rows = block.read(self.workspace)
                times = rows[TIME].to_numpy()
                is_known = is_complete(times, timeline.horizon, deadline) | np.isnan(times)
                rows = rows.filter(pc.and_(pc.equal(rows[SPLIT], "train"), is_known))
                sample = _thinned(rows if sample is None else pa.concat_tables([sample, rows]))
            assert sample is not None
            if bucket + 1 >= share * buckets[largest] and len(sample) >= _LEAST_SAMPLED_ROWS:
                break
        assert sample is not None
        order = [TIME, *map(key_column, buckets), POSITION]
        return sample.sort_by([(name, "ascending") for name in order])

    def _sample_of(self, table: TableSchema, rows: pa.Table, named: Collection[str]) -> TableSample:
        wanted = rows[key_column(table.name)].combine_chunks()
        if not table.holds_labels:
            content = self.tables[table.name].of_keys(self.workspace, wanted)
            return TableSample(table, content, wanted, self.data.table(table.name), named)
        buckets = np.unique(keys.bucket_of(wanted, self.row_keys.config.buckets[table.name])).tolist() or [0]
        loaded = (LabelsBucket.of(table, self.row_keys, bucket).load(self.workspace) for bucket in buckets)
        content = pa.concat_tables(labels.filter(pc.is_in(labels[KEY], wanted)) for labels in loaded)
        return TableSample(table, content, wanted, named=named)


def _seemed_useless_on_few_rows(plan: TablePlan) -> bool:
    return not plan.features and 2 * plan.sampled_rows <= _LEAST_SAMPLED_ROWS


def _thinned(rows: pa.Table) -> pa.Table:
    """The `SAMPLED_ROWS` rows with the lowest hashes, which are a fair sample of all that were ever among them."""
    if len(rows) <= SAMPLED_ROWS:
        return rows
    hashes = fingerprint_rows(
        rows[POSITION], rows[TIME], *(rows[name] for name in rows.column_names if name.startswith(KEY))
    )
    return rows.take(np.argpartition(hashes, SAMPLED_ROWS)[:SAMPLED_ROWS])
