"""Forecasts series with a SavedModel, which is sent their raw rows as a model server would be."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from prefect_tensorflow.export.scoring import Scorer
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.series.windows import Windows, request_for
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.workspace import Workspace

_PERIODS_AT_ONCE, _STEPS_AT_ONCE = 400_000, 40_000
"""Bound the memory of one call: its windows times the context, and its windows times the horizon."""


class Forecasts(NamedTuple):
    """The forecasts of some windows, as [windows, horizon]. A step that lacks a known value has NaN."""

    prediction: Floats
    """The median."""
    mean: Floats
    quantiles: Floats
    """With a last axis for the plan's quantiles."""

    def take(self, windows: np.ndarray | slice) -> Self:
        return type(self)(*(field[windows] for field in self))


class Forecaster:
    """A loaded SavedModel of forecasts.

    Example:
        forecaster = Forecaster(version.card, version.files, workspace)
        forecasts = forecaster.forecast(table, hold_out.test_windows(table, forecaster.plan.horizon))
    """

    def __init__(
        self, card: ModelCard, files: Mapping[str, StoredFile], workspace: Workspace, on_cpu: bool = False
    ) -> None:
        assert card.forecast
        self.card, self.plan, self.scorer = card, card.forecast, Scorer(card, files, workspace, on_cpu)

    def forecast(self, table: SeriesTable, windows: Windows) -> Forecasts:
        """Returns the windows' forecasts, for which the model sees nothing after each origin but known columns.

        The table must have the plan's columns and frequency, and each series a row at or before its origin.
        """
        shape = (len(windows.series), self.plan.horizon)
        whole = Forecasts(np.empty(shape), np.empty(shape), np.empty((*shape, len(self.plan.quantiles))))
        for positions, part in self.batches(table, windows):
            for field, values in zip(whole, part, strict=True):
                field[positions] = values
        return whole

    def batches(self, table: SeriesTable, windows: Windows) -> Iterator[tuple[Indices, Forecasts]]:
        """Yields the positions of some windows with their forecasts, until all have had theirs."""
        plan = self.plan
        size = min(_PERIODS_AT_ONCE / plan.context, _STEPS_AT_ONCE / plan.horizon) / plan.breadth
        for positions in windows.in_batches(math.ceil(size)):
            outputs = self.scorer(request_for(table, windows.take(positions), plan))
            shape = (len(positions), plan.horizon)
            fields = (outputs[name].reshape(shape + outputs[name].shape[1:]) for name in Forecasts._fields)
            yield positions, Forecasts(*fields)
