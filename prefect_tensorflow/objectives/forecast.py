"""Forecasts: the next values of many series."""

from prefect_tensorflow.objectives.regression import Regression


class Forecast(Regression):
    """A number that is continued over time."""

    revision = 1
