"""The peak memory of steps as rows grow, mostly in small files that unpack or score to much more.

Each step runs in a process of its own.
"""

import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import tables
from harness import run_cases, spec_of
from pyarrow import csv, parquet

from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.steps.evaluate import evaluate
from prefect_tensorflow.steps.export import export
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.sources import take_snapshot
from prefect_tensorflow.steps.train import train
from prefect_tensorflow.storage.workspace import Workspace


def measured(function, *arguments):
    """The peak resident gigabytes and the CPU-seconds of a new process that calls the function."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_call_and_measure, function, *arguments).result()


def _call_and_measure(function, *arguments):
    function(*arguments)
    # Not `ru_maxrss`, which a new process inherits from its parent.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(peak[1]) * 1024 / 1e9, time.process_time()


def show(title, measurement):
    print("{}: {:.2f} GB, {:.0f} CPU-seconds".format(title, *measurement), flush=True)


def run_until(spec, last):
    """Runs the steps in this process. Those with a stored result cost nothing."""
    run = Run(spec, Workspace.of(spec), in_process=True)
    with run.writing():
        dataset = preprocess(run)
        if last != "preprocess":
            candidate = train(run, dataset)
            if last != "train":
                export(run, candidate, evaluate(run, dataset, candidate))


def score(spec, path, output):
    predict(Run(spec, Workspace.of(spec), in_process=True), [str(path)], str(output))


def shared_texts_spec(root, rows):
    """A Parquet file whose rows share 40 texts of 20 KB."""
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word:03}" for word in random.integers(0, 1000, 4000)) for _ in range(40)]
    codes = random.integers(0, 40, rows)
    table = pa.table({"text": pa.DictionaryArray.from_arrays(codes, texts), "x": random.random(rows), "y": codes % 2})
    # Without Arrow's schema, the texts are read back as plain ones.
    parquet.write_table(table, path := root / f"texts-{rows}.parquet", store_schema=False)
    return spec_of(root, path.stem, data={"train": path}, target="y", beam={"workers": 1})


def labelled(root, classes, rows):
    """A CSV file with one number and a label that follows from it, roughly."""
    labels = np.arange(rows) % classes
    x = (labels + np.random.default_rng(rows).normal(0, 20, rows)).round(1)
    csv.write_csv(pa.table({"x": x, "y": [f"c{n}" for n in labels]}), path := root / f"{classes}-{rows}.csv")
    return path


def classifier_spec(root, classes, test_rows):
    data = {"train": labelled(root, classes, 3 * classes), "test": labelled(root, classes, test_rows)}
    settings = {"target": "y", "task": "classification", "model": "dnn", "train": {"max_steps": 200, "xla": False}}
    return spec_of(root, f"classes-{classes}-{test_rows}", data=data, beam={"workers": 1}, **settings)


def census_spec(root, rows, **settings):
    """The default model, with one epoch for its networks, on a table that is shaped like Adult."""
    data = {"train": tables.write(tables.census, rows, root / f"data-{rows}")}
    return spec_of(root, f"census-{rows}", data=data, target="label", **{"train": {"epochs": 1}, **settings})


def shared_texts(data, root):
    for rows in (6_000, 60_000):
        show(f"preprocess, {rows:,} rows", measured(run_until, shared_texts_spec(root, rows), "preprocess"))


def wide_predictions(data, root):
    measured(run_until, spec := classifier_spec(root, 1000, 2000), "export")
    for rows in (60_000, 600_000):
        show(f"predict, {rows:,} rows", measured(score, spec, labelled(root, 1000, rows), root / "out.parquet"))


def wide_evaluation(data, root):
    for classes, rows in ((5000, 10_000), (5000, 100_000)):
        measured(run_until, spec := classifier_spec(root, classes, rows), "train")
        show(f"evaluate, {classes:,} classes, {rows:,} rows", measured(run_until, spec, "export"))


def auto(data, root):
    for rows in (1_000_000, 10_000_000):
        measured(run_until, spec := census_spec(root, rows), "preprocess")
        show(f"train, {rows:,} rows", measured(run_until, spec, "train"))
        show(f"evaluate, {rows:,} rows", measured(run_until, spec, "export"))


def query_spec(root, database, rows):
    """A query for which PostgreSQL makes up rows of eight columns, so that it needs no table."""
    sql = f"""
        select n as id, md5(n::text) as code, round((n % 9973) / 7.0, 2) as price, sin(n) as wave, n % 3 = 0 as is_new,
               timestamptz '2024-01-01 00:00Z' + n * interval '7 s' as ordered, 'shop ' || n % 50 as shop, n % 2 as y
        from generate_series(1, {rows}) as n"""
    data = {"query": {"sql": sql, "database": database}}
    return spec_of(root, f"query-{rows}", data=data, target="y", key="id", ignore=["code"], beam={"workers": 1})


def snapshot_of(spec):
    run, query = Run(spec, Workspace.of(spec), in_process=True), spec.data.query
    with run.writing():
        take_snapshot(run, query, Login.of(query), run.id)


def query(data, root):
    if not (database := os.environ.get("POSTGRES_URL")):
        print("query: set POSTGRES_URL, and PGPASSWORD if that needs one.")
        return
    for rows in (200_000, 2_000_000):
        spec = query_spec(root, database, rows)
        show(f"snapshot, {rows:,} rows", measured(snapshot_of, spec))
        show(f"preprocess, {rows:,} rows", measured(run_until, spec, "preprocess"))


def image_folder(data, root):
    from PIL import Image

    for count in (30_000, 300_000):
        for label in range(count // 3000):
            (folder := root / str(count) / f"class-{label}").mkdir(parents=True)
            Image.new("L", (4, 4), label).save(folder / "0.png")
            for number in range(1, 3000):
                os.link(folder / "0.png", folder / f"{number}.png")
        spec = spec_of(root, f"images-{count}", data={"train": folder.parent}, target="label", beam={"workers": 1})
        show(f"preprocess, {count:,} images", measured(run_until, spec, "preprocess"))


if __name__ == "__main__":
    run_cases(__doc__, [shared_texts, wide_predictions, wide_evaluation, auto, query, image_folder])
