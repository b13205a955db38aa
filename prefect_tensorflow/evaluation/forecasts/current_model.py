"""The current version as a candidate's rival: whether it can forecast the same windows, and which it never saw."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.forecasts.history import matching_series, stored_series
from prefect_tensorflow.evaluation.forecasts.judged_windows import JudgedWindows
from prefect_tensorflow.export.forecasting import Forecaster
from prefect_tensorflow.objectives.forecast import ForecastResults
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.arrays import Mask
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import NEVER
from prefect_tensorflow.storage.entries import DamagedFileError
from prefect_tensorflow.storage.workspace import Workspace


@dataclass(frozen=True)
class CurrentModel:
    """The judged model of the current version, on a candidate's windows."""

    number: int
    name: str
    results: ForecastResults | None = None
    """Only the steps that it can fairly be judged on are scored."""
    obstacle: str | None = None
    """Why there are no results."""

    @classmethod
    def on(cls, judged: JudgedWindows, version: Version, workspace: Workspace) -> Self:
        name = Baseline(version, workspace).name
        if obstacle := obstacle_to_comparing(version.card.forecast, judged):
            return cls(version.number, name, obstacle=f"version {version.number} {obstacle}")
        try:
            forecaster = Forecaster(version.card, version.with_intact_files(workspace).files, workspace)
        except DamagedFileError as damage:
            return cls(version.number, name, obstacle=str(damage))
        if not (is_unseen := _unseen(judged, version, workspace)).any():
            return cls(version.number, name, obstacle=f"{name} may have learned from the test periods")
        results = judged.results_of(forecaster).only(is_unseen[:, None])
        if not results.is_scored.any():
            return cls(version.number, name, obstacle=f"{name} gives no forecast for the test periods")
        return cls(version.number, name, results)


def obstacle_to_comparing(theirs: SeriesPlan | None, judged: JudgedWindows) -> str | None:
    """Why a model with this plan cannot forecast the windows, as in "has another target", or None if it can."""
    ours, table = judged.plan, judged.table
    if theirs is None:
        return "is no forecaster"
    if theirs.target.name != ours.target.name or not theirs.target.is_defined_like(ours.target):
        return "has another target"
    if {column.name for column in theirs.entity} != set(table.entities):
        return "has other series"
    times = table.times[table.starts[:-1]]
    if theirs.frequency.step != ours.frequency.step or (theirs.frequency.periods_of(times) != table.first).any():
        return "has other periods"
    for column in (covariate.column for covariate in theirs.covariates):
        if column.name not in table.columns:
            return f"needs the column {quoted(column.name)}, which the series lack"
        if (column.type == "number") != pa.types.is_floating(table.columns[column.name].type):
            return f"reads the column {quoted(column.name)} as another type"
    return None


def _unseen(judged: JudgedWindows, version: Version, workspace: Workspace) -> Mask:
    """For each window, whether the version is known to have neither learned nor weighed on what follows its origin."""
    windows = judged.windows
    if version.card.last_period is not None:
        return windows.origins >= version.card.last_period
    if (stored := stored_series(version, workspace)) is None:
        return np.zeros(len(judged), bool)
    earlier, hold_out = stored
    theirs = matching_series(judged.table, earlier)[windows.series]
    return windows.origins >= np.where(theirs >= 0, hold_out.ends(earlier)[theirs] - hold_out.test, NEVER)
