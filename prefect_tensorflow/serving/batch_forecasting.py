"""Forecasts the series of files, all of which it reads into memory."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import ForecastExtent
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.serving.as_of import AsOf
from prefect_tensorflow.serving.batch_scoring import ScoredFiles
from prefect_tensorflow.serving.drift import Sample
from prefect_tensorflow.serving.forecast_rows import ForecastRows
from prefect_tensorflow.serving.log.batches import PartWriter
from prefect_tensorflow.serving.origins import Origins
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.series_input import read_series
from prefect_tensorflow.serving.series_predictor import SeriesPredictor
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.durations import time_in_words
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


def forecast_series(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    settings: InputSettings,
    scratch: Workspace,
    files: list[Source],
    login: Login | None,
    as_of: AsOf | None,
) -> tuple[ScoredFiles, Origins]:
    """Returns the forecast of the files' series, and where it starts from.

    With a `login`, the rows of the spec's query are read too. Any entries for the log are left in `scratch`.
    """
    predictor = SeriesPredictor.of(version, workspace, settings)
    plan, limit = predictor.plan, spec.data.max_bad_fraction
    with rows_of_query(spec, login) as queried:
        found = read_series([*files, *queried], version.card, predictor.settings, workspace, limit)
    origins = Origins.of_input(found, plan, as_of.time if as_of else None)
    columns, sample, forecast = ForecastRows(plan, found.table), Sample(version.card), []
    unusual = predictor.unusual(origins)
    notes = [*found.notes, *origins.notes, *unusual.notes(predictor.training)]
    with contextlib.closing(PartWriter(version.card, scratch, 0, spec.monitor.log)) as entries:
        for _, batch, parsed in predictor.batches(origins, columns):
            forecast.append(batch)
            sample.add(pa.table(batch), parsed)
            entries.add(pa.table(batch), parsed)
    counts = {
        "rows": sum(map(len, forecast)),
        "rejected": sum(len(batch) - batch["error"].null_count for batch in forecast),
        "forecast": _extent(origins, plan).model_dump(),
        "unknown": unusual.unknown_rows,
    }
    stale = origins.stale_history(as_of.time) if as_of else []
    return ScoredFiles(forecast, columns.schema, counts, notes, sample.statistics(), entries.problem, stale), origins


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
