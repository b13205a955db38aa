"""The labels that `data.outcomes` gives for logged rows, each from the events in the horizon after its own time."""

from collections.abc import Iterable

import pyarrow as pa

from prefect_tensorflow.preprocessing.related import cutoffs
from prefect_tensorflow.preprocessing.splits import as_numbers
from prefect_tensorflow.preprocessing.timeline import is_complete
from prefect_tensorflow.reading import frames
from prefect_tensorflow.registry.subject import Subject
from prefect_tensorflow.serving.related.on_disk import TablesOnDisk
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.related import CUTOFF
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.sources import Source


def outcome_files(scored: Iterable[pa.Table], subject: Subject, data: Data, related: TablesOnDisk) -> list[Source]:
    """Stores the outcomes of the scored rows whose horizon is complete, and returns those files.

    Each of the `scored` tables has the entity's columns and `CUTOFF`, which need not be one of training's cutoffs.
    """
    horizon, scratch, tables = subject.label_horizon, related.scratch, related.store(subject.tables)
    assert horizon
    settings = subject.as_data.model_copy(update={"as_of": data.as_of, "related": data.related})
    schedule = cutoffs.CutoffSchedule.of(settings, {name: table.activity for name, table in tables.items()})
    schemas, urls = {name: table.schema for name, table in tables.items()}, []

    def events_of(name: str, wanted: pa.Array) -> pa.Table:
        return tables[name].of_keys(scratch, wanted, with_keys=True)

    for rows in scored:
        rows = rows.drop_null().group_by(rows.column_names, use_threads=False).aggregate([])
        rows = rows.filter(is_complete(as_numbers(rows[CUTOFF].combine_chunks()), horizon, schedule.known_until))
        if len(rows):
            urls += frames.store(
                cutoffs.with_outcomes(rows, subject.outcomes, horizon, schemas, events_of), [], scratch
            )
    return sources.find(list(dict.fromkeys(urls)), scratch.options) if urls else []
