"""Each feature through each interface, on a small and a large generated input, beside the fastest peer that installs.

It prints the rows of the table in docs/benchmarks.md. Commands run with no Prefect server. A peer that needs its own
environment runs if STATSFORECAST_PYTHON, EVIDENTLY_PYTHON or ONNXRUNTIME_PYTHON names one.
"""

import contextlib
import functools
import http.client
import json
import logging
import sqlite3
import statistics
import sys
import time

import numpy as np
import pandas as pd
from forecasts import write_series
from harness import PEERS, run_cases
from peers import by_hand
from PIL import Image
from processes import COMMAND, timed, without_server
from related_speed import FEATURES, write_shop
from serving import server
from table_runs import python_of

import prefect_tensorflow

SCRIPT = PEERS / "by_hand.py"


def show(feature, interface, size, ours, peer=None, theirs=None):
    def worded(seconds):
        return (
            f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
        )

    beside = f"{peer}, {worded(theirs)} | {theirs / ours:.2f}" if theirs else " | "
    print(f"| {feature} | {interface} | {size} | {worded(ours)} | {beside} |", flush=True)


def ours(root, *arguments):
    return timed(*COMMAND, *map(str, arguments), cwd=root, env=without_server(root.parent))[0]


def theirs(root, *arguments, needs=None):
    python = python_of(needs) if needs else sys.executable
    return python and timed(python, SCRIPT, *map(str, arguments), cwd=root)[0]


def median_seconds(function, *arguments, **options):
    """Over as many calls as fit in a second. The first one does not count, and at least one follows it."""
    times, end = [], time.perf_counter() + 1
    while time.perf_counter() < end or len(times) < 2:
        started = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def folder_with(root, name, **settings):
    """A new folder with a spec.yaml. The first one also has Prefect create its database."""
    (folder := root / name).mkdir(exist_ok=True)
    (folder / "spec.yaml").write_text(json.dumps({"name": "model", **settings}))
    if not (root / "prefect").exists():
        script = "from prefect import flow; flow(print)()"
        timed(sys.executable, "-c", script, env=without_server(root))
    return folder


def orders(rows, seed):
    """Twelve numbers, some with gaps or long tails, and six categories with up to 300 values."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(rows, 12))
    codes = [random.zipf(1.4, rows) % size for size in (3, 5, 12, 30, 80, 300)]
    logits = numbers[:, 0] * numbers[:, 1] + np.abs(numbers[:, 2]) - 0.8 + np.sin(codes[2]) + 0.5 * numbers[:, 9]
    numbers[:, 8:] = np.exp(numbers[:, 8:] + 3)
    numbers[:, 4:6][random.random((rows, 2)) < 0.1] = np.nan
    table = pd.DataFrame(numbers.round(2)).add_prefix("measure_")
    table = table.assign(**{f"kind_{n}": np.char.add("k", column.astype(str)) for n, column in enumerate(codes)})
    return table.assign(id=np.arange(rows), label=np.where(logits > random.logistic(size=rows), "yes", "no"))


def rows_of(count):
    return "1 row" if count == 1 else f"{count:,} rows"


def training(data, root):
    for count in (2_000, 100_000):
        folder = folder_with(root, str(count), data={"train": "orders.csv"}, target="label", key="id")
        (table := orders(count, 0)).to_csv(folder / "orders.csv", index=False)
        size, command = rows_of(count), functools.partial(ours, folder)
        show(
            "`inspect`",
            "Command",
            size,
            command("inspect", "orders.csv"),
            "DuckDB",
            theirs(folder, "inspect", "orders.csv"),
        )
        peer = theirs(folder, "train", "orders.csv", "trees.ubj")
        show("`run`", "Command", size, command("run", "spec.yaml"), "XGBoost", peer)
        show("`run`, unchanged", "Command", size, command("run", "spec.yaml"))
        low = ["experiment", "spec.yaml", "--folds", 3, "--set", "model.effort=low"]
        show("`experiment`", "Command", size, command(*low), "XGBoost", theirs(folder, "experiment", "orders.csv"))
        settings = {"root": folder / "runs", "target": "label", "key": "id", "model": {"effort": "low"}, "folds": 3}
        by_hand.cross_validate(table[:500])
        prefect_tensorflow.experiment(table[:500], name="first", **settings)
        started = time.perf_counter()
        prefect_tensorflow.experiment(table, name="second", **settings)
        own, started = time.perf_counter() - started, time.perf_counter()
        by_hand.cross_validate(table)
        show("`experiment`", "Python", size, own, "XGBoost", time.perf_counter() - started)


def scoring(data, root):
    settings = {"data": {"train": "orders.csv"}, "target": "label", "key": "id", "monitor": {"log": True}}
    folder, table = folder_with(root, "scoring", **settings), orders(300_000, 1)
    orders(30_000, 0).to_csv(folder / "orders.csv", index=False)
    command, script = functools.partial(ours, folder), functools.partial(theirs, folder)
    command("run", "spec.yaml"), script("train", "orders.csv", "trees.ubj")
    unlogged = ["--set", "monitor.log=false"]
    for count in (1_000, len(table)):
        table[:count].to_csv(folder / "new.csv", index=False)
        size, files = rows_of(count), ["spec.yaml", "new.csv", "--output", "scores.csv"]
        peer = script("predict", "trees.ubj", "new.csv", "theirs.csv")
        show("`predict`", "Command", size, command("predict", *files, *unlogged), "XGBoost", peer)
        peer = script("evaluate", "trees.ubj", "new.csv")
        show(
            "`evaluate`", "Command", size, command("evaluate", "spec.yaml", "new.csv"), "XGBoost and scikit-learn", peer
        )
        with sqlite3.connect(folder / "shop.db") as connection:
            table[:count].drop(columns="label").to_sql("orders", connection, if_exists="replace", index=False)
        database = {"database": f"sqlite:///{folder / 'shop.db'}"}
        score = {"query": database | {"sql": "select * from orders"}, "into": database | {"table": f"scores_{count}"}}
        own = command("predict", "spec.yaml", "--set", f"score={json.dumps(score)}")
        show(
            "A query into a table", "Command", size, own, "pandas and XGBoost", script("score", "trees.ubj", "shop.db")
        )
        peer = script("monitor", "orders.csv", "new.csv", needs="evidently")
        show("`monitor`", "Command", size, command("monitor", "spec.yaml"), "Evidently", peer)
    for count in (1, 3_000):
        table[:count].to_csv(folder / "new.csv", index=False)
        own = command("predict", "spec.yaml", "new.csv", "--output", "reasons.csv", "--explain", 3, *unlogged)
        show(
            "Reasons",
            "Command",
            rows_of(count),
            own,
            "XGBoost",
            script("explain", "trees.ubj", "new.csv", "theirs.csv"),
        )
    in_python(folder, table.drop(columns="label"))
    over_http(folder, table.drop(columns="label").dropna(), unlogged)


def in_python(folder, table):
    model, booster = prefect_tensorflow.load_model(folder / "spec.yaml"), by_hand.load(folder / "trees.ubj")
    row, many = table.dropna()[:1].to_dict("records"), table[:100_000]
    peer = median_seconds(by_hand.scorer_of_dicts(folder / "trees.ubj"), row)
    show("`predict`", "Python", "1 row", median_seconds(model.predict, row), "XGBoost", peer)
    peer = median_seconds(lambda: booster.inplace_predict(by_hand.features(many)))
    show("`predict`", "Python", rows_of(len(many)), median_seconds(model.predict, many), "XGBoost", peer)
    for rows in (table[:1], table[:1_000]):
        peer = median_seconds(
            lambda rows: booster.predict(by_hand.matrix(rows), pred_contribs=True, approx_contribs=True), rows
        )
        show("Reasons", "Python", rows_of(len(rows)), median_seconds(model.predict, rows, explain=3), "XGBoost", peer)


def median_request(port, rows):
    body = json.dumps({"rows": rows.to_dict("records")}).encode()

    def ask():
        connection.request("POST", "/predict", body)
        answer = connection.getresponse()
        assert answer.status == 200, answer.read()
        answer.read()

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        return median_seconds(ask)


def over_http(folder, table, options):
    with (
        server([*COMMAND, "api", folder / "spec.yaml", "--port", 0, *options]) as (_, own_port),
        server([sys.executable, SCRIPT, "api", folder / "trees.ubj"]) as (_, their_port),
    ):
        for count in (1, 1_000):
            own, peer = (median_request(port, table[:count]) for port in (own_port, their_port))
            show("`predict`", "HTTP", rows_of(count), own, "XGBoost in FastAPI", peer)


def related_tables(data, root):
    for count in (2_000, 100_000):
        roles = {"train": "labels.csv", "entity": "customer", "time": "date", "label_horizon": "27d"}
        roles["related"] = [{"name": "events", "files": "events", "time": "time"}]
        features = [{"column": name, "type": "number"} for name in FEATURES]
        folder = folder_with(root, str(count), data=roles, target="buys", features=features, model={"effort": "low"})
        write_shop(folder, count)
        own = ours(folder, "run", "spec.yaml", "--until", "preprocess")
        peer = theirs(folder, "related", "labels.csv", "events", "theirs.parquet")
        show("Related tables, until the records", "Command", rows_of(count), own, "DuckDB", peer)
    ours(small := root / "2000", "run", "spec.yaml", "--set", "evaluate.default_gate=false")
    asked, model = (
        pd.read_csv(small / "labels.csv")[["customer", "date"]],
        prefect_tensorflow.load_model(small / "spec.yaml"),
    )
    with server([*COMMAND, "api", small / "spec.yaml", "--port", 0]) as (_, port):
        for rows in (asked[-1:], asked):
            show("Related tables, `predict`", "Python", rows_of(len(rows)), median_seconds(model.predict, rows))
            show("Related tables, `predict`", "HTTP", rows_of(len(rows)), median_request(port, rows))


def forecasts(data, root):
    write_series(10_000, 72, root / "series.csv")
    for count in (20, 2_000):
        roles = {"train": "history.csv", "entity": "series", "time": "time"}
        folder = folder_with(root, str(count), data=roles, target="value", forecast={"horizon": 12})
        (history := pd.read_csv(root / "series.csv", nrows=72 * count)).to_csv(folder / "history.csv", index=False)
        size, peer = (
            f"{count:,} series",
            theirs(folder, "fit_forecasts", "history.csv", "theirs.pkl", needs="statsforecast"),
        )
        show("Forecasts, `run`", "Command", size, ours(folder, "run", "spec.yaml"), "StatsForecast", peer)
        own = ours(folder, "predict", "spec.yaml", "--output", "forecasts.csv")
        peer = theirs(folder, "forecast", "theirs.pkl", "theirs.csv", needs="statsforecast")
        show("Forecasts, `predict`", "Command", size, own, "StatsForecast", peer)
        model = prefect_tensorflow.load_model(folder / "spec.yaml")
        show("Forecasts, `predict`", "Python", size, median_seconds(model.predict, history))


def images(data, root):
    random, epochs = np.random.default_rng(0), 2
    for count in (400, 10_000):
        features = [{"column": "image", "type": "image", "size": [32, 32]}]
        settings = {"model": "cnn", "features": features, "train": {"epochs": epochs, "batch_size": 128}}
        settings |= {"evaluate": {"default_gate": False}, "data": {"train": "pictures"}, "target": "label"}
        folder, size = folder_with(root, str(count), **settings), f"{count:,} images"
        for number in range(count):
            pixels = random.integers(0, 200, (12, 12, 3), np.uint8)
            pixels[3 * (number % 4)] += 55
            (path := folder / f"pictures/stripe_{number % 4}/{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).resize((96, 96)).save(path)
        peer = theirs(folder, "train_on_images", "pictures", epochs, "network.keras")
        show("Images, `run`", "Command", size, ours(folder, "run", "spec.yaml"), "Keras", peer)
        peer = theirs(folder, "predict_images", "network.keras", "pictures", "theirs.txt")
        show(
            "Images, `predict`",
            "Command",
            size,
            ours(folder, "predict", "spec.yaml", "pictures", "--output", "scores.csv"),
            "Keras",
            peer,
        )


def encoders(data, root):
    random = np.random.default_rng(0)
    words = np.array("the my card was is not late lost new order refund please when why broken bill twice help".split())  # noqa: SIM905
    texts = pd.DataFrame({"text": [" ".join(random.choice(words, random.integers(4, 30))) for _ in range(3_000)]})
    feature = {"column": "text", "type": "text", "encoder": {"source": "sentence-transformers/all-MiniLM-L6-v2"}}
    folder = folder_with(root, "texts", data={"train": "texts.csv"}, target="label", features=[feature], model="dnn")
    texts[:500].assign(label=texts["text"].str.contains("refund")).to_csv(folder / "texts.csv", index=False)
    ours(folder, "run", "spec.yaml", "--set", "evaluate.default_gate=false")
    theirs(folder, "encode", "texts.csv", "theirs.npy", needs="onnxruntime")  # It downloads its model.
    for count in (1, len(texts)):
        texts[:count].to_csv(folder / "new.csv", index=False)
        own = ours(folder, "predict", "spec.yaml", "new.csv", "--output", "scores.csv")
        peer = theirs(folder, "encode", "new.csv", "theirs.npy", needs="onnxruntime")
        show("A text encoder, `predict`", "Command", rows_of(count), own, "ONNX Runtime", peer)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    run_cases(__doc__, [training, scoring, related_tables, forecasts, images, encoders])
