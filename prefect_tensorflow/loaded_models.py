"""Predictions in the caller's own process."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution.importing import quiet_tensorflow
from prefect_tensorflow.reading import frames
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.card import CARD, GRAPH, STATISTICS, ModelCard
from prefect_tensorflow.registry.versions import Version, VersionChoice
from prefect_tensorflow.schema.arrays import is_numeric
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.explanations import Extras
from prefect_tensorflow.serving.forecast_rows import refuse_extras
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.related.in_memory import HeldTables, TableReader, plans_within
from prefect_tensorflow.serving.related.sources import TableSources, is_path
from prefect_tensorflow.spec import Spec, paths
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.tasks.session import open_workspace, query_secrets

if TYPE_CHECKING:
    from prefect_tensorflow.serving.series_predictor import SeriesPredictor

log = logging.getLogger(__name__)


class LoadedModel:
    """One published version, which `load_model` gives. Threads may share it."""

    def __init__(
        self,
        card: ModelCard,
        files: Mapping[str, StoredFile],
        workspace: Workspace,
        version: Version | None,
        tables: HeldTables,
    ) -> None:
        start_tensorflow()
        # These import TensorFlow, so they come after the choice of how it starts.
        from prefect_tensorflow.export.forecasting import Forecaster
        from prefect_tensorflow.export.scoring import Scorer
        from prefect_tensorflow.serving.predictor import Predictor
        from prefect_tensorflow.serving.series_predictor import SeriesPredictor

        self.version = (version.number or None) if version else None
        """The version's number. None for the staged model, and for a folder that was copied out of its root."""
        self._settings = InputSettings.of_model(card, version, [table.plan for table in tables.tables.values()])
        self.columns = [column.name for column in self._settings.sent_columns if not column.is_unused]
        """The columns that `predict` needs. Without the time, a row is scored as of now."""
        self._positive_label = version.spec.positive_label if version else None
        self._predictor: Predictor | SeriesPredictor
        training = files[STATISTICS].load(workspace, Statistics)
        if card.forecast:
            forecaster = Forecaster(card, files, workspace, on_cpu=True)
            self._predictor = SeriesPredictor(forecaster, training, self._settings, version)
        else:
            scorer = Scorer(card, files, workspace, on_cpu=True)
            self._predictor = Predictor(scorer, training, self._settings, Extras(), tables)

    def predict(self, data: Any, *, explain: int = 0, as_of: str | date | float | None = None) -> Any:
        """A prediction or an `error` for each row, with the fields of a file of predictions.

        Dicts give dicts, pandas and Polars get their own DataFrames, and any other table gives an Arrow table.
        `explain` adds that many reasons. Unusual values are logged as warnings, and a column that all rows lack raises.
        `as_of` is the time of the rows that have none.

        A forecaster takes the history of its series, up to `as_of`, and gives a row for each series and period.
        """
        from prefect_tensorflow.serving.series_predictor import SeriesPredictor

        time = None if as_of is None else str(as_of)
        data = data.compute() if hasattr(data, "to_delayed") else data  # Dask.
        is_one_dict = isinstance(data, Mapping) and not all(map(_is_column, data.values()))
        if isinstance(self._predictor, SeriesPredictor):
            refuse_extras((), explain)
            return _forecast(self._predictor, [data] if is_one_dict else data, time)
        if is_one_dict:
            return self.predict([data], explain=explain, as_of=as_of)[0]
        extras = Extras(explain=explain, positive_label=self._positive_label)
        predictor = self._predictor.with_settings(self._settings, extras) if explain else self._predictor
        rows = _as_rows(data, predictor.wanted)
        scored = predictor.in_memory(rows, as_of=time)
        _warn(scored.notes)
        if isinstance(rows, list):
            return scored.rows()
        table = _with_own_types(scored.table, rows, predictor.carried, predictor.card.subject.time)
        if frames.is_row(data, predictor.wanted):
            return type(data)(table.to_pylist()[0], name=data.name, dtype=object)
        return table.to_pandas().set_index(data.index) if hasattr(data, "iloc") else _like(table, data)


def load_model(
    source: Spec | str | os.PathLike[str], version: VersionChoice = None, *, tables: Mapping[str, Any] | None = None
) -> LoadedModel:
    """The current model of a spec, or another `version` of it: an earlier one by its number, or "staged".

    `source` is a spec, the path of its YAML file, or the path or URL of a model's folder, such as `runs/x/models/3`.

    Related tables are read now, from where the spec has them. `tables` gives some by name in place of that: as a path,
    as a table in memory, or as None if the rows will have its features as columns.
    """
    if not isinstance(source, Spec) and os.fspath(source).endswith((".yaml", ".yml", ".json")):
        source = Spec.load(os.fspath(source))
    spec = None
    if isinstance(source, Spec):
        workspace = open_workspace(spec := source.resolved())
        published = versions.kept(workspace, version)
    elif version is not None:
        raise InvalidSpecError("load_model: a model's folder is one version. Give the spec to choose among them.")
    else:
        folder = Location.of(paths.resolve(os.fspath(source), Path.cwd()).rstrip("/"))
        if not (found := versions.at(folder)):
            return _of_copied_folder(folder, tables or {})
        published, workspace = found
    held = _read_tables(published.card, TableSources.of(spec, published), tables or {}, workspace)
    return LoadedModel(published.card, published.files, workspace, published, held)


def _of_copied_folder(folder: Location, places: Mapping[str, Any]) -> LoadedModel:
    if not (folder / GRAPH).exists() or not (card := ModelCard.read(folder / CARD)):
        raise InvalidSpecError(f"{folder.url} is no spec file and no model's folder, such as runs/NAME/models/1.")
    files = {
        path: StoredFile(path=path, size=info["size"], digest=(folder / path).digest(info["size"]))
        for path, info in folder.files().items()
    }
    workspace = Workspace(url=folder.url)
    return LoadedModel(card, files, workspace, None, _read_tables(card, TableSources(), places, workspace))


def _read_tables(card: ModelCard, sources: TableSources, places: Mapping[str, Any], workspace: Workspace) -> HeldTables:
    """Reads those of the model's tables that have a source, or a place that the caller has given."""
    sources = sources.moved(places, card)
    given = {name: frames.as_table(place) for name, place in places.items() if not (place is None or is_path(place))}
    plans = plans_within(card, [*sources.names, *given])
    sources = sources.for_tables((plan.table for plan in plans), card, query_secrets)
    with TableReader(card, sources, workspace.options, given) as reader:
        tables = HeldTables.read(plans, reader)
    _warn(note for table in tables.tables.values() for note in table.notes)
    return tables


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        log.warning("%s", note)


def _as_rows(data: Any, wanted: list[str]) -> pa.Table | list[Any]:
    """A caller's data as a table, or as a list of dicts."""
    if frames.is_table(data) and not _is_series_of_dicts(data):
        return frames.as_table(data, wanted)
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise InvalidSpecError("predict takes a list of dicts, a DataFrame or an Arrow table. For files, use the flow.")
    return list(data)


def _like(table: pa.Table, data: Any) -> Any:
    """The table as a DataFrame of Polars, if the caller's data is of Polars."""
    return sys.modules["polars"].from_arrow(table) if type(data).__module__.startswith("polars.") else table


def _forecast(predictor: "SeriesPredictor", history: Any, as_of: str | None) -> Any:
    """The forecast, in the same kind of container as the history."""
    rows = _as_rows(history, predictor.wanted)
    scored = predictor.in_memory(rows, as_of)
    _warn(scored.notes)
    if isinstance(rows, list):
        return scored.rows()
    if not hasattr(history, "iloc"):
        return _like(scored.table, history)
    # Arrow has no periods, which it reads as the times at which they start.
    frame, index = scored.table.to_pandas(), history.index
    types = {name: index.get_level_values(name).dtype for name in index.names if name}
    types |= dict(history.dtypes) if history.ndim > 1 else {}
    periods = {name: kind for name, kind in types.items() if name in predictor.carried and hasattr(kind, "freq")}
    return frame.astype({predictor.carried[name]: kind for name, kind in periods.items()})


def _with_own_types(predictions: pa.Table, rows: Any, carried: Mapping[str, str], time: str | None) -> pa.Table:
    """The predictions with the entity and the time as the caller's table has them, so that the two can be joined."""
    for name in set(carried).intersection(rows.column_names):
        given = rows[name]
        is_filled_in = name == time and given.null_count
        if (is_numeric(given.type) or pa.types.is_temporal(given.type)) and not is_filled_in:
            predictions = predictions.set_column(predictions.column_names.index(carried[name]), carried[name], given)
    return predictions


def _is_column(values: Any) -> bool:
    return isinstance(values, list | tuple | pa.Array | pa.ChunkedArray) or getattr(values, "ndim", 0) > 0


def _is_series_of_dicts(data: Any) -> bool:
    return hasattr(data, "iloc") and data.ndim == 1 and all(isinstance(row, Mapping) for row in data)


def start_tensorflow() -> None:
    """Imports TensorFlow, and keeps it from taking nearly all the memory of every GPU, as it would by default.

    If the program has not imported TensorFlow itself, the GPUs are hidden from it. Otherwise they stay visible for the
    program's own work, and memory on them is taken only as that needs it.
    """
    if "tensorflow" not in sys.modules:
        with quiet_tensorflow():
            import tensorflow as tf

            tf.config.set_visible_devices([], "GPU")
        return
    import tensorflow as tf

    # It raises if TensorFlow has been started, or the program has divided the GPUs' memory. Those choices then stand.
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
