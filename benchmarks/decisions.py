"""Thresholds, intervals, several labels and several targets on public data, with the default model."""

import numpy as np
from harness import run_cases, run_steps, spec_of
from pyarrow import csv, parquet
from table_runs import divide

from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.workspace import Workspace


def metrics_of(spec, *names):
    result, seconds = run_steps(spec)
    scores = ", ".join(f"{name} {result.metrics[name]:.4f}" for name in names)
    print(f"{spec.name}: {scores} on {result.rows.test:,} test rows, {seconds:.0f} s", flush=True)
    return [result.metrics[name] for name in names]


def mammography(data, root):
    settings = {"target": "class", "task": "classification", "predictions": {"threshold": {"recall": 0.8}}}
    files = ({"train": data / "mammography/mammography.csv", "split": {"seed": seed}} for seed in range(5))
    specs = (spec_of(root, f"mammography-{n}", data=of_seed, **settings) for n, of_seed in enumerate(files))
    recall, precision = np.mean([metrics_of(spec, "recall", "precision") for spec in specs], axis=0)
    print(f"mammography: mean recall {recall:.3f}, mean precision {precision:.3f}")


def diamonds(data, root):
    files = divide(data / "tables/diamonds.csv.gz", root)
    spec = spec_of(root, "diamonds", data=files, target="price", predictions={"interval": 0.9})
    metrics_of(spec, "rmse", "mape", "coverage")
    predict(Run(spec, Workspace.of(spec)), [str(files["test"])], str(root / "scored.parquet"))
    scored, prices = parquet.read_table(root / "scored.parquet"), csv.read_csv(files["test"])["price"].to_numpy()
    lower, upper = scored["lower"].to_numpy(), scored["upper"].to_numpy()
    for rows in np.array_split(np.argsort(scored["prediction"].to_numpy()), 3):
        coverage = np.mean((lower <= prices)[rows] & (prices <= upper)[rows])
        print(f"diamonds, a third by prediction: coverage {coverage:.3f}, width {np.mean((upper - lower)[rows]):.0f}")


def goemotions(data, root):
    names = {"train": "train", "validation": "dev", "test": "test"}
    files = {split: data / f"goemotions/{name}.csv.gz" for split, name in names.items()}
    metrics_of(spec_of(root, "goemotions", data=files, target="labels", task="multilabel", key="id"), "f1", "f1_micro")


def parkinsons(data, root):
    targets = ["motor_UPDRS", "total_UPDRS"]
    files = {"train": data / "parkinsons/telemonitoring.csv", "split": {"by": "group", "column": "subject#"}}
    together = metrics_of(spec_of(root, "both", data=files, target=targets), *(f"{name}/rmse" for name in targets))
    for name, other, error in zip(targets, reversed(targets), together, strict=True):
        (alone,) = metrics_of(spec_of(root, name, data=files, target=name, ignore=[other]), "rmse")
        print(f"parkinsons: {name} has {error / alone:.3f} times the error of a model of its own")


if __name__ == "__main__":
    run_cases(__doc__, [mammography, diamonds, goemotions, parkinsons])
