"""Computes the features of a `TablePlan` with Featuretools, and prints the seconds without and with the trends.

Usage: python featuretools_features.py FOLDER, which holds events/, labels.csv and plan.json. It writes peer.parquet.
"""

import json
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path

import featuretools as ft
import pandas as pd

PRIMITIVES = {
    "count": "Count",
    "since_latest": "TimeSinceLast",
    "since_first": "TimeSinceFirst",
    "latest": "Last",
    "sum": "Sum",
    "mean": "Mean",
    "min": "Min",
    "max": "Max",
    "trend": "Trend",
    "share": "PercentTrue",
}


def feature_of(entities, feature):
    def column(name):
        return ft.Feature(entities["events"].ww[name])

    statistic = feature["statistic"]
    inputs = [column(feature["column"] or ("event" if statistic == "count" else "time"))]
    if statistic == "trend":
        inputs.append(column("time"))
    elif statistic == "share":
        inputs = [inputs[0] == feature["value"]]
    primitive = getattr(ft.primitives, PRIMITIVES[statistic])
    return ft.Feature(inputs, parent_dataframe_name="customers", primitive=primitive).rename(feature["name"])


warnings.simplefilter("ignore")
folder, started = Path(sys.argv[1]), time.perf_counter()
events = pd.concat([pd.read_csv(path, parse_dates=["time"]) for path in sorted(folder.glob("events/*"))])
rows = pd.read_csv(folder / "labels.csv", parse_dates=["date"])[["customer", "date"]].rename(columns={"date": "time"})
entities = ft.EntitySet()
entities.add_dataframe(events.reset_index(drop=True), "events", index="event", make_index=True, time_index="time")
entities.add_dataframe(pd.concat([rows, events])[["customer"]].drop_duplicates(), "customers", index="customer")
entities.add_relationship("customers", "customer", "events", "customer")
plan, matrices = json.loads((folder / "plan.json").read_text()), []
for are_trends in (False, True):
    by_window = defaultdict(list)
    for feature in (feature for feature in plan if (feature["statistic"] == "trend") == are_trends):
        by_window[feature["days"] and f"{feature['days']} days"].append(feature_of(entities, feature))
    for window, features in by_window.items():
        matrix = ft.calculate_feature_matrix(
            features, entities, rows, training_window=window, include_cutoff_time=False
        )
        matrices.append(matrix.reset_index(drop=True))
    print(time.perf_counter() - started)
pd.concat([rows, *matrices], axis=1).to_parquet(folder / "peer.parquet")
