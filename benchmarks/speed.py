"""Whole runs beside TFX and Ludwig, which train a network as `dnn` does, their memory, and the speed of training."""

import collections
import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time

import httpx
import tables
from harness import PEERS, run_cases, spec_of
from processes import COMMAND, timed, timed_with_memory, without_server

from prefect_tensorflow import to_feature_spec
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.train import train
from prefect_tensorflow.storage.workspace import Workspace


@contextlib.contextmanager
def prefect_server(root):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = without_server(root) | {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--no-ui",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                time.sleep(1)
                with contextlib.suppress(httpx.HTTPError):
                    httpx.get(f"{env['PREFECT_API_URL']}/health").raise_for_status()
                    break
            yield env
        finally:
            server.terminate()


def adult(data, root):
    for split in ("train", "test"):
        (root / split).mkdir()
        shutil.copy(data / f"adult/{split}.csv", root / split)
    settings = {"name": "adult", "data": {"train": "train/*.csv", "test": "test/*.csv"}, "target": "income"}
    (root / "adult.yaml").write_text(json.dumps(settings | {"model": "dnn", "evaluate": {"slices": ["sex"]}}))

    def ours(name, env, *arguments):
        return timed(*COMMAND, "run", root / "adult.yaml", "--set", f"name={name}", *arguments, env=env)[0]

    def tfx(number):
        return timed(os.environ["TFX_PYTHON"], PEERS / "tfx_pipeline.py", root, root / f"tfx-{number}")[0]

    # In turns, so that a slow spell of the machine falls on all cases alike.
    seconds = collections.defaultdict(list)
    for n in range(3):
        (root / str(n)).mkdir()
        alone = without_server(root / str(n))
        seconds["no server, and no Prefect database yet"].append(ours(f"first-{n}", alone))
        seconds["no server"].append(ours(f"alone-{n}", alone))
        seconds["no server, the default model"].append(ours(f"auto-{n}", alone, "--set", "model=auto"))
        with prefect_server(root / str(n)) as env:
            seconds["with a server"].append(ours(f"served-{n}", env))
            seconds["with a server, again"].append(ours(f"served-{n}", env))
        if os.environ.get("TFX_PYTHON"):
            seconds["TFX"].append(tfx(n))
            seconds["TFX, again"].append(tfx(n))
    for case, runs in seconds.items():
        print(f"adult, {case}: {statistics.median(runs):.1f} s, from {min(runs):.1f} to {max(runs):.1f}", flush=True)
    if ludwig := os.environ.get("LUDWIG"):
        files = ["--training_set", "train/train.csv", "--test_set", "test/test.csv", "--eval_split", "test"]
        took, _ = timed(ludwig, "experiment", "--config", PEERS / "ludwig_adult.yaml", *files, cwd=root)
        print(f"adult, Ludwig: {took:.1f} s")


def commands(data, root):
    (root / "bad.yaml").write_text("name: a\ndata: {train: a.csv}\ntarget: y\ntrain: {epoch: 1}")
    cases = {
        "help": ["--help"],
        "spec error": ["run", root / "bad.yaml"],
        "inspect": ["inspect", data / "adult/train.csv"],
    }
    for name, arguments in cases.items():
        started = time.perf_counter()
        subprocess.run([*COMMAND, *arguments], capture_output=True)
        print(f"{name}: {time.perf_counter() - started:.2f} s")


def memory(data, root):
    for rows in (1_000_000, 10_000_000):
        files = {"train": str(tables.write(tables.census, rows, root / str(rows)))}
        settings = {"name": f"rows-{rows}", "data": files, "target": "label", "model": "dnn", "train": {"epochs": 1}}
        settings["evaluate"] = {"default_gate": False}  # The generated labels are random.
        (root / "spec.yaml").write_text(json.dumps(settings))
        _, peak = timed_with_memory(*COMMAND, "run", root / "spec.yaml", env=without_server(root))
        print(f"memory: {peak / 1e9:.2f} GB at {rows:,} rows", flush=True)


def training(data, root):
    """Adult with standardised numbers and embedded categories, 128 and 64 units, Adam, and batches of 256.

    Each rate is of further steps, so it leaves out what both pay once: tracing, compiling and exporting.
    """
    import keras
    import tensorflow as tf

    numbers = ["age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
    settings = {
        "data": {"train": data / "adult/train.csv", "split": {"validation": 0, "test": 0}},
        "target": "income",
        "model": "dnn",
        "features": [{"column": name, "type": "number", "encoding": "standard"} for name in numbers],
    }

    def ours(steps):
        spec = spec_of(root, f"steps-{steps}", train={"max_steps": steps, "batch_size": 256}, **settings)
        run = Run(spec, Workspace.of(spec), in_process=True)
        dataset, started = preprocess(run), time.perf_counter()
        train(run, dataset)
        return time.perf_counter() - started, spec, dataset

    ours(10)
    (short, spec, dataset), (long, _, _) = ours(1000), ours(21_000)
    features = to_feature_spec(spec)

    def parse(records):
        columns = {name: values[:, None] for name, values in tf.io.parse_example(records, features).items()}
        return columns, tf.cast(columns.pop("income")[:, 0] == ">50K", tf.int32)

    files = [(Workspace.of(spec) / shard.file.path).path for shard in dataset.shards["train"]]
    batches = tf.data.TFRecordDataset(files, "GZIP").shuffle(40_000).batch(256).map(parse).prefetch(tf.data.AUTOTUNE)
    inputs = {name: keras.Input([1], dtype=f.dtype, name=name) for name, f in features.items() if name != "income"}
    parts = []
    for name, given in inputs.items():
        layer = keras.layers.Normalization(axis=None) if name in numbers else keras.layers.StringLookup()
        layer.adapt(batches.take(8).map(lambda columns, _, name=name: columns[name]))
        embed = keras.layers.Identity() if name in numbers else keras.layers.Embedding(layer.vocabulary_size(), 16)
        parts.append(keras.layers.Flatten()(embed(layer(given))))
    values = keras.layers.concatenate(parts)
    for units in (128, 64):
        values = keras.layers.Dropout(0.1)(keras.layers.Dense(units, "relu")(values))
    model = keras.Model(inputs, keras.layers.Dense(2)(values))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(batches.repeat(), steps_per_epoch=10, shuffle=False, verbose=0)
    started = time.perf_counter()
    model.fit(batches.repeat(), steps_per_epoch=3000, shuffle=False, verbose=0)
    plain, rate = 3000 * 256 / (time.perf_counter() - started), 20_000 * 256 / (long - short)
    print(f"training: {rate:,.0f} rows a second, plain Keras {plain:,.0f}: {rate / plain:.1f}x as fast")


if __name__ == "__main__":
    run_cases(__doc__, [adult, commands, memory, training])
