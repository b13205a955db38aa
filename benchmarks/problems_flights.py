"""Late flights, learned from the raw monthly files with no script before or after."""

import json
from pathlib import Path

from harness import run_cases, run_steps, spec_of

from prefect_tensorflow.registry.card import CARD


def late_flights(data, root, model, related=()):
    spec = spec_of(
        root,
        "late",
        data={
            "train": data / "flights/*.csv.gz",
            "where": "dep_time is not null",
            "derive": [
                {"column": "late", "expression": "arr_delay > 15"},
                {"column": "route", "expression": "origin || '-' || dest"},
            ],
            "split": {"by": "time", "column": "time_hour"},
            "related": related,
        },
        target="late",
        ignore=["dep_time", "dep_delay", "arr_time", "air_time"],
        model=model,
    )
    result, seconds = run_steps(spec)
    print(f"flights, {model}: {result.status}, auc {result.metrics['auc']:.4f}, {seconds:.0f} s. {result.reason}")
    print(f"rows: {result.rows}\nfeatures: {result.features}", *result.notes, sep="\n")
    if result.model:
        print("callers send:", *json.loads(Path(result.model, CARD).read_text())["input_names"], flush=True)


def flights(data, root):
    late_flights(data, root, "auto")


def flights_related(data, root):
    folder = data / "related/nycflights13"
    weather = {"name": "weather", "files": folder / "weather.csv.gz", "join": "origin", "time": "time_hour"}
    planes = {"name": "planes", "files": folder / "planes.csv", "join": "tailnum"}
    late_flights(data, root, "auto", [weather, planes])


def flights_dnn(data, root):
    late_flights(data, root, "dnn")


if __name__ == "__main__":
    run_cases(__doc__, [flights, flights_related, flights_dnn])
