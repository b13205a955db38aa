"""How the time grows with the number of columns, and with the size of a vocabulary."""

import json
import statistics
import time

import numpy as np
import pyarrow as pa
from harness import run_cases, spec_of
from processes import COMMAND, timed, without_server
from pyarrow import csv

from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.train import train
from prefect_tensorflow.storage.workspace import Workspace


def wide_table(columns, path, rows=3000):
    """Half numbers and half categories, of which two decide the label."""
    random = np.random.default_rng(0)
    table = {f"n{n}": random.normal(size=rows).round(3) for n in range(columns // 2)}
    table |= {f"c{n}": random.choice(list("abcdefgh"), rows) for n in range(columns // 2)}
    table["label"] = np.where(table["n0"] + (table["c0"] < "d") + random.normal(size=rows) > 0.4, "yes", "no")
    csv.write_csv(pa.table(table), path)
    return path


def columns(data, root):
    """Whole runs of `dnn` with 200 steps and no server, as medians of three."""

    def seconds(count, name):
        settings = {"name": name, "data": {"train": str(wide_table(count, root / f"{count}.csv"))}, "target": "label"}
        (root / "spec.yaml").write_text(json.dumps(settings | {"model": "dnn", "train": {"max_steps": 200}}))
        return timed(*COMMAND, "run", root / "spec.yaml", env=without_server(root))[0]

    seconds(40, "first")  # Prefect creates its database.
    few, many = (statistics.median(seconds(count, f"wide-{count}-{n}") for n in range(3)) for count in (40, 400))
    print(f"columns: 40 take {few:.1f} s, and 400 take {many:.1f} s: {many / few:.2f}x as long")


def vocabulary(data, root):
    """A step of `dnn` with batches of 256, on 20 columns and a hashed id, without the set-up."""
    from prefect_tensorflow.training.trainer import Trainer

    table = csv.read_csv(wide_table(20, root / "ids.csv", rows=100_000))
    ids = np.random.default_rng(1).integers(10**7, size=len(table))
    csv.write_csv(table.append_column("item", pa.array([f"i{n}" for n in ids])), root / "ids.csv")
    advance, spans = Trainer.advance, []

    def timed_advance(trainer, batches, steps, decay):
        started, loss = time.perf_counter(), advance(trainer, batches, steps, decay)
        spans.append((time.perf_counter() - started) / steps)
        return loss

    def milliseconds(size):
        features = [{"column": "item", "type": "category", "hash_buckets": size}]
        settings = {"data": {"train": root / "ids.csv"}, "target": "label", "model": "dnn", "features": features}
        spec = spec_of(root, f"ids-{size}", train={"max_steps": 2000, "batch_size": 256}, **settings)
        run = Run(spec, Workspace.of(spec), in_process=True)
        spans.clear()
        train(run, preprocess(run))
        return 1000 * statistics.median(spans[1:])

    Trainer.advance = timed_advance
    small, large = milliseconds(1000), milliseconds(1_000_000)
    print(f"vocabulary: {small:.2f} ms a step with 1,000 ids, {large:.2f} ms with a million: {large / small:.2f}x")


if __name__ == "__main__":
    run_cases(__doc__, [columns, vocabulary])
