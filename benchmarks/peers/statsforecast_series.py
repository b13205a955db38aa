"""Forecasts a CSV file of series with StatsForecast's AutoARIMA, AutoETS and AutoTheta, on all cores."""

import sys

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoARIMA, AutoETS, AutoTheta

if __name__ == "__main__":
    history, horizon, season, output = sys.argv[1:]
    rows = pd.read_csv(history).dropna(subset="value").rename(columns={"series": "unique_id", "value": "y"})
    rows["ds"] = rows.groupby("unique_id").cumcount()
    models = [model(season_length=int(season)) for model in (AutoARIMA, AutoETS, AutoTheta)]
    forecasts = StatsForecast(models, freq=1, n_jobs=-1).forecast(
        int(horizon), rows[["unique_id", "ds", "y"]], level=[80]
    )
    forecasts.to_csv(output, index=False)
