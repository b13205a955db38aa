"""Where a run's labels come from: files, a query, or the events after each logged row."""

import contextlib
import math
from collections.abc import Iterator

import pyarrow as pa

from prefect_tensorflow.evaluation.judged_rows import dependence_columns
from prefect_tensorflow.evaluation.labelled_files import rule_column, schema_of
from prefect_tensorflow.monitoring.labels import Carried, LabelFiles, Labels
from prefect_tensorflow.monitoring.logged import Log
from prefect_tensorflow.monitoring.outcomes import outcome_files
from prefect_tensorflow.monitoring.results import LabelSource
from prefect_tensorflow.preprocessing.timeline import Timeline
from prefect_tensorflow.reading.readers.base import NoRowsError
from prefect_tensorflow.registry.card import STATISTICS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column, Schema, Task
from prefect_tensorflow.schema.spellings import as_learned
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.log.layout import ENTITY
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.related.on_disk import TablesOnDisk
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.related import CUTOFF
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


def schema_for_labels(spec: Spec, version: Version, workspace: Workspace) -> Schema:
    """The version's columns as it reads later files, with any further ones that the spec's slices and rule name."""
    if plan := version.card.forecast:
        columns = [*(column.replace(name=column.stored_name) for column in plan.inputs), *plan.derived]
        tasks, (_, entity, time) = [Task(name="forecast", target=plan.target.name)], Carried.of(version.card)
        schema = Schema(columns=columns, tasks=tasks, where=plan.where, entity=entity, time=time)
    else:
        schema, split = schema_of(version, workspace), version.spec.split
        training = version.files[STATISTICS].load(workspace, Statistics)
        is_kept = {column.name for column in schema.columns if column.formula or column.name == schema.key}
        columns = [c if c.name in is_kept else as_learned(c, training[c.name]) for c in schema.columns]
        schema = schema.replace(group=split.column if split.by == "group" and split.column else schema.group)
    rule = spec.evaluate.baseline.column if spec.evaluate.baseline else None
    for name in (name for name in spec.evaluate.columns if name not in schema):
        columns.append(
            rule_column(name, spec, version, workspace) if name == rule else Column(name=name, type="category")
        )
    return schema.replace(columns=columns)


def read_labels(
    source: LabelSource, schema: Schema, log: Log, spec: Spec, version: Version, workspace: Workspace
) -> Labels:
    """The labels, read as the version reads them. Raises `NoRowsError` if there are none yet."""
    card, reading = version.card, InputSettings.of(spec, version).reading
    wanted = [*spec.evaluate.columns, *dependence_columns(schema), *filter(None, [schema.weight])]
    known_until = math.inf if source.tables else Timeline.of(schema, spec.data, []).named_as_of
    with _files(source, log, spec, version) as files:
        if not files:
            raise NoRowsError("The events cover the label horizon of no logged row.")
        given = LabelFiles(files, reading, schema, Carried.of(card), card.decimal_marks, workspace.options, known_until)
        return given.read(wanted, spec.data.max_bad_fraction)


@contextlib.contextmanager
def _files(source: LabelSource, log: Log, spec: Spec, version: Version) -> Iterator[list[Source]]:
    if source.sql and source.login:
        from prefect_tensorflow.reading.query import snapshot  # SQLAlchemy is slow to import.

        with snapshot.temporary(source.sql, source.login, spec.data.decimal) as result:
            yield [result.replace(title=source.login.key)]
    elif source.tables and source.scratch:
        related = TablesOnDisk(version.card, source.tables, spec.beam, source.scratch)
        yield outcome_files(_scored_entities(log, version), version.card.subject, spec.data, related)
    else:
        yield source.files


def _scored_entities(log: Log, version: Version) -> Iterator[pa.Table]:
    """Yields the entity and the time of each day's answers."""
    carried = Carried.of(version.card)
    names = {ENTITY + name: name for name in carried.entity} | {"time": CUTOFF}
    for day in log.days:
        answered = day.answered() if Carried.of(day.version.card) == carried else ()
        if tables := [entries.select(list(names)) for entries in answered]:
            yield pa.concat_tables(tables).rename_columns(list(names.values()))
