"""Small series in memory, and the evidence on made-up forecasts of them. No model is trained."""

import numpy as np
import pyarrow as pa

from prefect_tensorflow.evaluation.forecasts.current_model import CurrentModel
from prefect_tensorflow.evaluation.forecasts.judged_windows import JudgedWindows
from prefect_tensorflow.evaluation.forecasts.measurement import ForecastMeasurer
from prefect_tensorflow.export.forecasting import Forecasts
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesRows, SeriesTable
from prefect_tensorflow.series.windows import HoldOut
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.durations import Duration

LEVELS = [0.1, 0.5, 0.9]
STEPS = Frequency(step=Duration("1"))


def table_of(values, gaps="missing", has_row=None, names=None, **columns):
    """The table of [series, periods] values and further columns. NaN has no row, unless `has_row` says so."""
    series, periods = np.nonzero(~np.isnan(values) if has_row is None else has_row)
    entities = {"shop": pa.array(names or [f"shop {number:05}" for number in range(len(values))])}
    cells = {name: pa.array(np.broadcast_to(grid, values.shape)[series, periods]) for name, grid in columns.items()}
    cells = {name: each.dictionary_encode() if each.type == pa.string() else each for name, each in cells.items()}
    rows = SeriesRows(entities, series, periods.astype(float), values[series, periods], cells)
    return SeriesTable.of(rows, STEPS, gaps)


def plan_of(horizon=4, season=7, gaps="missing", **changes):
    plan = SeriesPlan(
        entity=[Column(name="shop", type="category")],
        time=Column(name="day", type="number"),
        target=Column(name="units", type="number"),
        frequency=STEPS,
        seasons=[season] if season > 1 else [],
        gaps=gaps,
        horizon=horizon,
        quantiles=LEVELS,
        context=100,
    )
    return plan.replace(**changes)


def windows_of(table, backtests=1, **plan):
    plan = plan_of(gaps=table.gaps, **plan)
    hold_out = HoldOut(end=int(table.last.max()), validation=0, test=backtests * plan.horizon)
    return JudgedWindows.of(table, plan, hold_out.test_windows(table, plan.horizon))


def results_of(judged, medians, width=1.0, levels=LEVELS):
    """The results of these medians, with the quantiles of normal errors whose deviation is `width`."""
    quantiles = medians[..., None] + width * np.array([-1.2816, 0, 1.2816])
    return judged.results(Forecasts(medians, medians, quantiles), levels)


def spec_with(**evaluate):
    data = {"train": "sales.csv", "entity": "shop", "time": "day"}
    return Spec.parse(
        {"name": "sales", "data": data, "target": "units", "forecast": {"horizon": 4}, "evaluate": evaluate}
    )


def measurer_of(judged, own, current=None, **evaluate):
    rival = CurrentModel(1, "version 1", current) if current else None
    return ForecastMeasurer(judged, own, spec_with(**evaluate), rival)


def noise(series, periods=60, seed=0):
    """Series around 10, whose best forecast is that."""
    return 10 + np.random.default_rng(seed).normal(size=(series, periods))
