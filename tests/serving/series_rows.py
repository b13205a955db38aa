"""A forecaster that needs no training, for tests of what happens around the model."""

import numpy as np

from prefect_tensorflow.export.forecasting import Forecasts
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import ColumnStatistics, Statistics
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.plan import Covariate, SeriesPlan
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.series_predictor import SeriesPredictor
from prefect_tensorflow.spec.durations import Duration

NO_FEATURES = FeaturePlan.model_construct(features=[])
PRICE = Covariate(column=Column(name="price", type="number"), role="known")
HOLIDAY = Covariate(column=Column(name="holiday", type="category"), role="known", may_be_empty=True)


def card_with(step="1", entity="shop", time=None, **changes):
    """The card of a forecaster of `units` by `shop` and `day`, which looks two periods ahead."""
    frequency = step if isinstance(step, Frequency) else Frequency(step=Duration(step))
    kind = {"type": "timestamp", "has_local_times": True} if frequency.is_of_dates else {"type": "number"}
    plan = SeriesPlan(
        entity=[Column(name=entity, type="category")] if entity else [],
        time=Column(name="day", **kind | (time or {})),
        target=Column(name="units", type="number"),
        frequency=frequency,
        seasons=[],
        gaps="missing",
        horizon=2,
        quantiles=[0.1, 0.9],
        context=8,
    ).replace(**changes)
    plan = plan if plan.inputs else plan.replace(inputs=plan.columns)
    return ModelCard.model_construct(forecast=plan, columns=plan.columns, decimal_marks={}, key=None, plan=NO_FEATURES)


class RepeatingForecaster:
    """Repeats each series' value at its origin, or -1 if that is missing. The mean and the quantiles lie around it."""

    def __init__(self, card):
        self.card, self.plan = card, card.forecast

    def batches(self, table, windows):
        last = np.nan_to_num(table.values(windows.series, windows.origins[:, None]), nan=-1)
        median = np.repeat(last, self.plan.horizon, axis=1)
        yield np.arange(len(median)), Forecasts(median, median + 0.5, np.dstack([median - 1, median + 1]))


def predictor_with(**settings):
    card = card_with(**settings)
    training = Statistics.model_construct(columns={column.name: ColumnStatistics() for column in card.columns})
    return SeriesPredictor(RepeatingForecaster(card), training, InputSettings.of_model(card, None), None)


def rows_of(shop, days, units=5, **others):
    """Rows of one series. Without `units` they are its future."""
    return [{"shop": shop, "day": day, "units": units, **others} for day in days]
