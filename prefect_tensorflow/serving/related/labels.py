"""The entities' own earlier labels as they are now: those of the labelled rows, or the outcomes at each cutoff."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.related import cutoffs
from prefect_tensorflow.preprocessing.related.joins.labels import read_labels
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.preprocessing.related.tables.files import about_table
from prefect_tensorflow.preprocessing.related.tables.reading import LoadedTable, TableInput, open_files
from prefect_tensorflow.preprocessing.timeline import as_time, is_complete
from prefect_tensorflow.reading.report import ReportsByFile
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.registry.subject import Subject
from prefect_tensorflow.schema.related import TIME, TableSchema
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.storage.locations import StorageOptions


def labels_in(
    given: TableInput, table: TableSchema, card: ModelCard, data: Data, options: StorageOptions
) -> Iterator[pa.Table]:
    """The labels of each file of these rows, as `History` takes them. Raises at the end if too many rows were bad.

    Labels that were not complete when the files were taken, which `data.as_of` says, never count.
    """
    assert table.rows
    as_read, reports = table.replace(columns=table.rows.file_columns, decimal_marks=card.decimal_marks), []
    taken = math.inf if data.as_of in (None, "now") or card.subject.cutoffs else as_time(data.as_of)
    with about_table(table.name):
        for name, file in open_files(as_read, given, options):
            labels = read_labels(table, file)
            yield labels.filter(is_complete(labels[TIME].to_numpy(), table.delay, taken))
            reports.append((name, file.report()))
        ReportsByFile(reports).check_bad_rows(data.max_bad_fraction, "Correct the labelled rows, or raise the limit.")


def outcome_settings(subject: Subject, activities: Mapping[str, Activity]) -> Data:
    """The settings that give all the outcomes which a row may see. `History` hides those that are later than it.

    The cutoffs go on past the last event, or else a later event would decide whether an earlier outcome is there.
    """
    horizon = subject.label_horizon
    assert horizon
    last = np.array([max(activities[table.name].latest_times.latest(horizon) for table in subject.tables)])
    return subject.as_data.model_copy(update={"as_of": float(horizon.after(horizon.after(last))[0])})


def outcomes_in(tables: Mapping[str, LoadedTable], subject: Subject) -> pa.Table:
    """The rows and outcomes of all cutoffs, from whole tables in memory."""
    settings, horizon, schemas = subject.cutoffs, subject.label_horizon, {table.name: table for table in subject.tables}
    assert settings
    assert horizon
    activities = {name: table.activity for name, table in tables.items()}
    times = cutoffs.CutoffSchedule.of(outcome_settings(subject, activities), activities).complete
    rows = cutoffs.active_rows(schemas[settings.table], tables[settings.table].rows, settings, times)
    return cutoffs.with_outcomes(rows, subject.outcomes, horizon, schemas, lambda name, _: tables[name].rows)
