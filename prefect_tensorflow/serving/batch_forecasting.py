"""The heavy part of `predict` for a forecaster: it reads all series into memory, and writes their forecast."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import ForecastExtent
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.serving.as_of import AsOf
from prefect_tensorflow.serving.forecast_rows import ForecastRows
from prefect_tensorflow.serving.origins import Origins
from prefect_tensorflow.serving.output_files import write_output
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.series_input import read_series
from prefect_tensorflow.serving.series_predictor import SeriesPredictor
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.durations import time_in_words
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


def forecast_files(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    settings: InputSettings,
    files: list[Source],
    login: Login | None,
    as_of: AsOf | None,
    output: str,
    overwrite: bool,
) -> dict[str, Any]:
    """Writes the forecast of the files' series to `output`. Returns the counts and notes of a `PredictionResult`.

    With a `login`, the rows of the spec's query are read too. If this raises, `output` is left as it is.
    """
    predictor = SeriesPredictor.of(version, workspace, settings)
    plan, limit = predictor.plan, spec.data.max_bad_fraction
    with rows_of_query(spec, login) as queried:
        found = read_series([*files, *queried], version.card, predictor.settings, workspace, limit)
    origins = Origins.of_input(found, plan, as_of.time if as_of else None)
    columns, counts = ForecastRows(plan, found.table), {"rows": 0, "rejected": 0}
    unusual = predictor.unusual(origins)
    notes = [*found.notes, *origins.notes, *unusual.notes(predictor.training)]

    def counted() -> Iterator[pa.RecordBatch]:
        for _, batch in predictor.batches(origins, columns):
            counts["rows"] += len(batch)
            counts["rejected"] += len(batch) - batch["error"].null_count
            yield batch

    write_output(counted(), columns.schema, workspace.locate(output), overwrite)
    return {**counts, "forecast": _extent(origins, plan).model_dump(), "unknown": unusual.unknown_rows, "notes": notes}


@contextlib.contextmanager
def rows_of_query(spec: Spec, login: Login | None) -> Iterator[list[Source]]:
    """Yields the query's result as a temporary file, so that nothing is stored under the root."""
    if not (login and spec.data.query):
        yield []
        return
    from prefect_tensorflow.reading.query import snapshot  # SQLAlchemy is slow to import.

    with snapshot.temporary(spec.data.query.sql, login, spec.data.decimal) as source:
        yield [source]


def _extent(origins: Origins, plan: SeriesPlan) -> ForecastExtent:
    windows = origins.windows
    times = origins.table.times_of(windows.series, np.stack([windows.origins + 1, windows.ends], axis=1))
    first, last = (time_in_words(time, plan.frequency.is_of_dates) for time in (times.min(), times.max()))
    return ForecastExtent(series=len(windows.series), horizon=plan.horizon, first=first, last=last)
