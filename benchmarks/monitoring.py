"""Monitors a year of flights month by month, with and without labels, and then a month in other units."""

import logging

import pyarrow.compute as pc
from harness import run_cases, run_steps, spec_of
from pyarrow import csv

from prefect_tensorflow.objectives.metrics import format_metric
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.monitor import monitor
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.workspace import Workspace


def flights(data, root):
    """One model of the time in the air learns from January alone, and serves for the whole year."""
    logging.disable(logging.WARNING)
    months = sorted((data / "flights").glob("*.csv.gz"))
    spec = spec_of(
        root,
        "flights",
        data={"train": months[0], "entity": ["carrier", "flight"], "time": "time_hour"},
        target="air_time",
        ignore=["dep_time", "dep_delay", "arr_time", "arr_delay"],
        model={"type": "trees", "max_depth": 4, "learning_rate": 0.2},
        train={"max_steps": 60},
        monitor={"log": True},
    )
    trained, _ = run_steps(spec)
    print(f"January: {trained.status}, rmse {format_metric(trained.metrics['rmse'])}", flush=True)

    def replay(name, path):
        predict(Run(spec, Workspace.of(spec)), [str(path)], str(root / "scores.parquet"))
        plain, labelled = (monitor(Run(spec, Workspace.of(spec)), labels) for labels in (None, [str(path)]))
        column, distance = next(iter(plain.drift_without(plain.expected_to_drift).items()))
        remarks = [labelled.reason] if labelled.status == "rejected" else labelled.warnings
        print(
            f"{name}: {plain.status}, and with labels {labelled.status}. Drift of {column} {distance:.2f}, "
            f"rmse {format_metric(labelled.metrics['rmse'])} on {labelled.labelled:,} rows.",
            *remarks,
            flush=True,
        )
        return [plain.status == "rejected", labelled.status == "rejected"]

    without, with_labels = map(sum, zip(*(replay(path.name, path) for path in months), strict=True))
    print(f"Of {len(months)} sound months, {without} were stopped without labels and {with_labels} with them.")
    table = csv.read_csv(months[-1])
    in_metres = table.set_column(table.column_names.index("distance"), "distance", pc.multiply(table["distance"], 1609))
    csv.write_csv(in_metres, root / "metres.csv")
    replay("December in metres", root / "metres.csv")
    replay("December, mended", months[-1])


if __name__ == "__main__":
    run_cases(__doc__, [flights])
