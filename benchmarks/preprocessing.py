"""The CPU time of preprocessing, against pyarrow's bare parse of the same generated CSV file."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import spec_of
from pyarrow import csv

import prefect_tensorflow.preprocessing.pipeline  # noqa: F401  Imported ahead, since start-up is not measured.
from prefect_tensorflow.execution.runs import Run
from prefect_tensorflow.preprocessing.step import preprocess
from prefect_tensorflow.storage.workspace import Workspace


def census(rows, random):
    """Shaped like Adult: six columns of whole numbers, one of them nearly unique, and nine of categories."""
    ranges, sizes = (90, 1_500_000, 16, 120, 100, 99), (9, 16, 7, 15, 6, 5, 2, 42)
    numbers = {f"number_{n}": random.integers(0, top, rows) for n, top in enumerate(ranges)}
    words = {
        f"category_{n}": pa.array(f"value-{v}" for v in range(size)).take(random.integers(0, size, rows))
        for n, size in enumerate(sizes)
    }
    return numbers | words


def decimals(rows, random):
    """The worst case: no value repeats, and none fits a 32-bit float."""
    return {f"number_{n}": random.normal(size=rows).round(6) for n in range(14)}


def cpu_seconds(function):
    started = time.process_time()
    function()
    return time.process_time() - started


def measure(table, rows, repeats, folder):
    random, path = np.random.default_rng(0), folder / "data.csv"
    columns = table(rows, random) | {"label": pa.array(["no", "yes"]).take(random.integers(0, 2, rows))}
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))
    bare, ours = [], []
    for repeat in range(repeats):
        spec = spec_of(folder, f"run{repeat}", data={"train": path}, target="label", beam={"workers": 1})
        run = Run(spec, Workspace.of(spec), in_process=True)
        bare.append(cpu_seconds(lambda: csv.read_csv(path, csv.ReadOptions(use_threads=False))))
        bare.append(cpu_seconds(lambda: sum(map(len, csv.open_csv(path, csv.ReadOptions(use_threads=False))))))
        ours.append(cpu_seconds(lambda run=run: preprocess(run)))
        assert run.outputs["preprocess"].rows.read == rows
    # The best of each, and of pyarrow's two ways to read.
    bare, ours = min(bare), min(ours)
    print(
        f"{table.__name__}: pyarrow {bare:.2f} s, preprocess {ours:.2f} s, which is {ours / bare:.1f} times as long "
        f"and {rows / ours:,.0f} rows a second"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for table in (census, decimals):
        with tempfile.TemporaryDirectory() as folder:
            measure(table, arguments.rows, arguments.repeats, Path(folder))
