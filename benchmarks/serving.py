"""The cost of a prediction from Python, over HTTP and with reasons, beside that of the bare signature."""

import asyncio
import contextlib
import json
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
from harness import run_cases, run_steps, spec_of
from processes import COMMAND, measured, without_server
from pyarrow import csv
from related_quality import tables_in

from prefect_tensorflow import load_model
from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.storage.workspace import Workspace

EMPTY_ROUTE = """
import fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/predict")
async def predict():
    return {}
uvicorn.run(app, port=0, access_log=False)
"""


@contextlib.contextmanager
def server(arguments):
    """The process, and the port that it has printed."""
    with subprocess.Popen(list(map(str, arguments)), stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(int(m[1]) for line in process.stderr if (m := re.search(r"127\.0\.0\.1:(\d+)", line)))
        finally:
            process.terminate()


async def ask(port, bodies, count):
    """The seconds of each request, or None if it failed. A plain socket leaves the two cores to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    seconds = []
    for number in range(count):
        body, started = bodies[number % len(bodies)], time.perf_counter()
        writer.write(b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        seconds.append(time.perf_counter() - started if head.startswith(b"HTTP/1.1 200") else None)
    writer.close()
    return seconds


def median_health(port):
    """The seconds of a request for /health, by the same plain socket as in `ask`."""
    seconds = []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for _ in range(500):
            started, answer = time.perf_counter(), b""
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n")
            while not answer.endswith(b"}"):
                answer += connection.recv(4096)
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


async def crowd(port, bodies, count, clients=16):
    """The requests a second, and how many failed."""
    started = time.perf_counter()
    seconds = await asyncio.gather(*(ask(port, bodies[n::clients], count // clients) for n in range(clients)))
    return count / (time.perf_counter() - started), sum(each.count(None) for each in seconds)


def bare_signature(model, table):
    """A function that gives the seconds of one call of the signature on the table's first rows."""
    import tensorflow as tf

    loaded = tf.saved_model.load(model)
    signature, columns = loaded.signatures["serving_default"], dict(zip(table.column_names, table.columns, strict=True))
    specs = signature.structured_input_signature[1]
    columns = {name.replace("-", "_"): values.to_numpy() for name, values in columns.items()}

    def seconds(rows, loaded=loaded):
        inputs = [
            {name: tf.cast(columns[name][start:rows][:4096], spec.dtype) for name, spec in specs.items()}
            for start in range(0, rows, 4096)
        ]
        started = time.perf_counter()
        for batch in inputs:
            signature(**batch)
        return time.perf_counter() - started

    return seconds


def http(spec, spec_file, table, signature):
    bodies = [json.dumps({"rows": [row]}).encode() for row in table[:1600].drop_columns("income").to_pylist()]
    one_call = statistics.median(signature(1) for _ in range(300))
    with server([sys.executable, "-c", EMPTY_ROUTE]) as (_, port):
        empty = statistics.median(asyncio.run(ask(port, bodies, 1000)))
    with server([*COMMAND, "api", spec_file, "--port", 0]) as (process, port):
        one = statistics.median(asyncio.run(ask(port, bodies, 500)))
        times = f"the signature {one_call * 1000:.1f} ms, an empty route {empty * 1000:.1f} ms"
        print(f"http: one row {one * 1000:.1f} ms, {times}: {one / (one_call + empty):.1f} times their sum")
        health = median_health(port)
        print(f"http: /health {health * 1000:.2f} ms: one row takes {one / health:.1f} times that")
        alone, together = (asyncio.run(crowd(port, bodies, count, n))[0] for count, n in ((500, 1), (4000, 16)))
        print(
            f"http: {alone:.0f} requests a second from one client, {together:.0f} from 16: {together / alone:.1f} times"
        )
        for changes in (0, 5, 5, 0):

            def roll_back(changes=changes):
                for _ in range(changes):
                    publishing.roll_back(Workspace.of(spec), 1, "benchmark", keep=20)
                    time.sleep(3)

            async def both():
                return (await asyncio.gather(crowd(port, bodies, 12_512), asyncio.to_thread(roll_back)))[0]

            (rate, failed), megabytes = asyncio.run(both()), psutil.Process(process.pid).memory_info().rss >> 20
            print(f"http: 12,512 requests, {changes} changes of version: {failed} failed, {rate:.0f}/s, {megabytes} MB")


def reasons(loaded, table):
    """What three reasons cost, and how they agree with trying every usual value, which 100 reasons do here."""
    scorer, asked = loaded._predictor.scorer, []
    predict = scorer.predict

    def counted(inputs):
        asked.append(len(next(iter(inputs.values()))))
        return predict(inputs)

    def top_three(count):
        """The columns, their effects, and the predictions a row that they cost."""
        asked.clear()
        answers = loaded.predict(table, explain=count)
        names, effects = (np.array([answers[f"{field}_{n}"] for n in (1, 2, 3)]).T for field in ("reason", "effect"))
        return names, effects, sum(asked) / len(table) - 1

    loaded.predict(table[:1], explain=3)  # This fits the surrogate, to 2,048 further predictions.
    with mock.patch.object(scorer, "predict", counted):
        (names, effects, cost), (true_names, true_effects, true_cost) = top_three(3), top_three(100)
    same = names[:, :, None] == true_names[:, None]
    found, true = effects[same.nonzero()[:2]], true_effects[same.nonzero()[::2]]
    print(f"reasons: {cost:.1f} predictions a row, against {true_cost:.1f} for every usual value")
    print(
        f"reasons: the same first in {same[:, 0, 0].mean():.1%} of rows, {same.any(axis=2).mean():.1%} of the top three"
    )
    print(f"reasons: their effects are off by {np.nansum(abs(found - true)) / np.nansum(abs(true)):.1%}", flush=True)


def adult(data, root, family="auto"):
    files = {split: str(data / f"adult/{split}.csv") for split in ("train", "test")}
    spec = spec_of(root, "adult", data=files, target="income", model=family)
    (spec_file := root / "adult.yaml").write_text(spec.model_dump_json(exclude_defaults=True))
    model, workspace = run_steps(spec)[0].model, Workspace.of(spec)
    publishing.publish(versions.kept(workspace), workspace, keep=20)  # So that there is one to roll back from.
    table = pa.concat_tables([csv.read_csv(files["test"])] * 7)[:100_000].combine_chunks()
    signature, loaded = bare_signature(model, table), load_model(spec)
    signature(4096), loaded.predict(table[:4096])
    bare = signature(len(table))
    for name, given in {"DataFrame": table.to_pandas(), "dicts": table.to_pylist()}.items():
        started = time.perf_counter()
        loaded.predict(given)
        seconds = time.perf_counter() - started
        print(
            f"load_model, {name}: {seconds:.2f} s, the signature {bare:.2f} s: {seconds / bare:.2f} times", flush=True
        )
    reasons(loaded, table[:1000])
    http(spec, spec_file, table, signature)
    for rows, options in ((1, []), (1, []), (10_000, []), (10_000, ["--explain", 3])):
        csv.write_csv(table[:rows], root / "rows.csv")
        arguments = ["predict", spec_file, root / "rows.csv", "--output", root / "scored.csv", *map(str, options)]
        finished = measured(*COMMAND, *arguments, env=without_server(root))
        print(f"predict {rows:,} rows {options}: {finished.seconds:.1f} s, {finished.cpu_seconds:.1f} CPU-s")


def adult_dnn(data, root):
    adult(data, root, "dnn")


def beside_xgboost(data, root):
    """The CPU time of the default model for 100,000 rows of a DataFrame, and that of 1,000 trees of depth 6."""
    import xgboost

    files = {split: str(data / f"adult/{split}.csv") for split in ("train", "test")}
    spec = spec_of(root, "adult", data=files, target="income")
    run_steps(spec)
    frame = pa.concat_tables([csv.read_csv(files["train"])] * 4)[:100_000].to_pandas()
    labels = frame.pop("income").str.contains(">")
    coded = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    training = xgboost.DMatrix(coded[:32_000], labels[:32_000], enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 6, "eta": 0.02}, training, 1000)

    def cpu_seconds(predict, rows):
        started = time.process_time()
        predict(rows)
        return time.process_time() - started

    loaded = load_model(spec)
    rounds = [(cpu_seconds(loaded.predict, frame), cpu_seconds(booster.inplace_predict, coded)) for _ in range(5)]
    ours, theirs = np.median(rounds, axis=0)
    print(f"load_model {ours:.2f} CPU-s, XGBoost {theirs:.2f} CPU-s: {ours / theirs:.2f} times")


def one_entity(data, root):
    """One driver over HTTP, with the default model and three tables of races. Aggregates add to the chosen features."""
    folder = shutil.copytree(data / "related/f1", root / "f1", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    related = tables_in(folder, "date", ["results", "driver_standings", "qualifying"], ["drivers"])
    expressions = (
        "sum(points * laps)",
        "avg(grid - positionOrder)",
        "max(laps - grid)",
        "stddev_samp(points)",
    )
    related[0]["aggregates"] = [
        {"column": f"{expression} in {days} days", "expression": expression, "within": f"{days}d"}
        for expression in expressions
        for days in range(60, 1260, 60)
    ]
    task = folder / "task_driver_dnf.csv"
    rows = {"train": task, "entity": "driverId", "time": "date", "label_horizon": "30d", "related": related}
    spec = spec_of(root, "dnf", data=rows, target="did_not_finish", ignore=["split"])
    (spec_file := root / "dnf.yaml").write_text(spec.model_dump_json(exclude_defaults=True))
    run_steps(spec)
    features = sum(len(plan.features) for plan in versions.kept(Workspace.of(spec)).card.related)
    asked = csv.read_csv(task).select(["driverId", "date"])[-300:].to_pylist()
    print(f"one entity: {features} related features")
    ask_entities(spec_file, asked, folder / "results.csv.gz")


def ask_entities(spec_file, asked, table):
    """Times one request at a time: with a time, without, and while the server reads the table again and again."""
    with server([*COMMAND, "api", spec_file, "--port", 0]) as (process, port):

        def measure(name, columns):
            bodies = [
                json.dumps({"rows": [{column: str(row[column]) for column in columns}]}).encode() for row in asked
            ]
            before = sum(psutil.Process(process.pid).cpu_times()[:2])
            times = sorted(1000 * seconds for seconds in asyncio.run(ask(port, bodies, len(bodies))))
            cpu = 1000 * (sum(psutil.Process(process.pid).cpu_times()[:2]) - before) / len(times)
            spread = f"least {times[0]:.1f}, median {statistics.median(times):.1f}, 99% {np.quantile(times, 0.99):.1f}"
            print(f"one entity {name}: {spread} ms; {cpu:.1f} ms of CPU", flush=True)

        measure("at a time", ["driverId", "date"])
        measure("as of now", ["driverId"])
        with ThreadPoolExecutor(1) as pool:
            measuring = pool.submit(measure, "while a table changes", ["driverId"])
            while not wait([measuring], timeout=0.5).done:
                table.touch()
            measuring.result()


if __name__ == "__main__":
    run_cases(__doc__, [adult, adult_dnn, beside_xgboost, one_entity])
