"""The twelve public tables, and whole commands of ours and of the peers on them."""

import csv
import functools
import gzip
import importlib.util
import json
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import PEERS
from processes import COMMAND, Finished, measured, without_server
from scipy import stats

PENGUINS = Path(__file__).parents[1] / "examples/penguins/penguins.yaml"
_METRICS = {"binary": "auc", "multiclass": "log_loss", "regression": "rmse"}
_REJECTED = 3
"""The exit status of a run whose model fails a gate. It has been measured all the same."""
_FIRST_RUN = threading.Lock()
_ENVIRONMENT = {
    "OMP_WAIT_POLICY": "passive",  # A thread that spins while it waits would count as work.
    "PYTHONDONTWRITEBYTECODE": "",  # So would compiling the same modules in every run.
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}


class Table(NamedTuple):
    """A row of tables/index.tsv."""

    name: str
    path: Path
    task: str
    target: str
    ignore: list[str]
    cells: int
    listed_errors: dict[str, float]
    """Those of the peers with their defaults."""


class Outcome(NamedTuple):
    """What one command gave on one table. A peer that is not installed has only its listed error."""

    error: float
    """1 - AUC, the log loss or the RMSE on the test rows."""
    seconds: float | None = None
    cpu_seconds: float | None = None
    megabytes: float | None = None
    remark: str = ""

    def __str__(self):
        if self.seconds is None:
            return f"error {self.error:.5g} ({self.remark})"
        costs = f"{self.cpu_seconds:.1f} CPU-s, {self.seconds:.1f} s, {self.megabytes:.2f} MB"
        return f"error {self.error:.5g}, {costs}. {self.remark}".strip()


def tables_in(data: Path) -> list[Table]:
    tables = []
    for row in pd.read_csv(data / "tables/index.tsv", sep="\t", keep_default_na=False).to_dict("records"):
        path = data / f"tables/{row['name']}.csv.gz"
        cells = row["rows"] * len(pd.read_csv(path, nrows=0).columns)
        errors = {peer: row[peer] for peer in ("catboost", "autogluon")}
        tables.append(Table(row["name"], path, row["task"], row["target"], row["ignore"].split(), cells, errors))
    return tables


def divide(source, folder):
    """Writes the table's training and test rows, which are those of the listed errors. Returns the spec's `data`."""
    with gzip.open(source, "rt", newline="") as file:
        header, *rows = csv.reader(file)
    is_test = np.random.default_rng(0).random(len(rows)) < 0.3
    data = {}
    for split, chosen in (("train", ~is_test), ("test", is_test)):
        data[split] = folder / f"{source.name.removesuffix('.csv.gz')}-{split}.csv"
        with data[split].open("w", newline="") as file:
            csv.writer(file).writerows([header, *(rows[index] for index in np.flatnonzero(chosen))])
    return data


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


@functools.cache
def _after_a_first_run() -> tempfile.TemporaryDirectory:
    """Returns a folder with the Prefect database that the first run after installing creates."""
    folder = tempfile.TemporaryDirectory(prefix="first-run-")
    settings = ["--set", f"root={folder.name}/runs", "--set", "model=linear"]
    measured(*COMMAND, "run", PENGUINS, *settings, env=without_server(Path(folder.name)) | _ENVIRONMENT)
    return folder


def run_command(spec: Path, folder: Path, *settings: str) -> Finished:
    """Runs `prefect-tf run --json` with its root in an empty folder, with Prefect's database but no server."""
    with _FIRST_RUN:
        shutil.copytree(Path(_after_a_first_run().name, "prefect"), folder / "prefect")
    overrides = [argument for setting in (f"root={folder}/runs", *settings) for argument in ("--set", setting)]
    environment = without_server(folder) | _ENVIRONMENT
    return measured(*COMMAND, "run", spec, "--json", *overrides, env=environment, statuses=(0, _REJECTED))


def model_of(finished: Finished, folder: Path) -> Path:
    """Returns the folder of the model that `run_command` published, or else that of the rejected candidate."""
    published = json.loads(finished.output)["model"]
    return Path(published) if published else next(folder.rglob("saved_model.pb")).parent


def run_ours(table: Table, folder: Path, *settings: str) -> Outcome:
    """Runs our command in an empty folder. The settings are written as for `--set`."""
    task = "regression" if table.task == "regression" else "classification"
    spec = {"name": table.name, "data": divide(table.path, folder), "target": table.target, "task": task}
    (folder / "spec.yaml").write_text(json.dumps(spec | {"ignore": table.ignore}, default=str))
    finished = run_command(folder / "spec.yaml", folder, *settings)
    result = json.loads(finished.output)
    score = result["metrics"][_METRICS[table.task]]
    remarks = ["A gate rejected it."] if result["status"] == "rejected" else []
    if tuning := result["tuning"]:
        trials, best = tuning["trials"], tuning["best"]
        pruned = sum(trial["state"] == "pruned" for trial in trials)
        ratio = trials[best - 1]["loss"] / trials[0]["loss"]
        remarks.append(f"Trial {best} won with {ratio:.3f} of the first's held-out loss, and {pruned} were pruned.")
    error, size = 1 - score if table.task == "binary" else score, megabytes_in(model_of(finished, folder))
    return Outcome(error, finished.seconds, finished.cpu_seconds, size, " ".join(remarks))


def python_of(peer: str) -> str | None:
    """Returns the Python that CATBOOST_PYTHON or AUTOGLUON_PYTHON names, or else this one if it has the peer."""
    return os.environ.get(f"{peer.upper()}_PYTHON") or (sys.executable if importlib.util.find_spec(peer) else None)


def run_peer(table: Table, folder: Path, peer: str, **settings) -> Outcome:
    """Runs an installed peer's script in an empty folder. The settings are those of AutoGluon's `fit`."""
    job = divide(table.path, folder) | {"target": table.target, "task": table.task, "ignore": table.ignore}
    job |= {"settings": settings, "model": folder / "model", "predictions": folder / "predictions.csv"}
    job["model"].mkdir()
    script = PEERS / f"{peer}_table.py"
    finished = measured(python_of(peer), script, json.dumps(job, default=str), env=os.environ | _ENVIRONMENT)
    error = _error_of(pd.read_csv(job["predictions"]), pd.read_csv(job["test"])[table.target], table.task)
    return Outcome(error, finished.seconds, finished.cpu_seconds, megabytes_in(job["model"]))


def _error_of(predictions: pd.DataFrame, targets: pd.Series, task: str) -> float:
    """`predictions` has a single column for a regression, and otherwise the probabilities under their classes."""
    values = predictions.to_numpy()
    if task == "regression":
        return float(np.sqrt(np.mean(np.square(values[:, 0] - targets))))
    classes = np.array([predictions.columns.get_loc(str(target)) for target in targets])
    if task == "multiclass":
        return float(-np.mean(np.log(values[np.arange(len(classes)), classes].clip(1e-15))))
    positives, negatives = values[classes == 1, 1], values[classes == 0, 1]
    return float(1 - stats.mannwhitneyu(positives, negatives).statistic / (len(positives) * len(negatives)))
