"""What the default model costs: by the table's size, on the penguins, on Adult beside `dnn`, and in experiments."""

import json
import re
import time

import pandas as pd
import tables
from harness import run_cases
from processes import COMMAND, timed, without_server
from pyarrow import csv as arrow_csv
from table_runs import PENGUINS, megabytes_in, model_of, run_command

import prefect_tensorflow


def generated_spec(rows, folder, **settings):
    """Writes a table and its spec into a new folder, and returns the spec's path."""
    files = {"train": str(tables.write(tables.learnable, rows, folder) / "0.csv")}
    (folder / "spec.yaml").write_text(json.dumps({"name": "generated", "data": files, "target": "label", **settings}))
    return folder / "spec.yaml"


def print_costs(title, spec, folder):
    """Runs the command. A step's time counts from the end of the one before, so the first includes the start-up."""
    finished, steps, last_end = run_command(spec, folder), [], 0
    for second, line in finished.log:
        if done := re.search(r"(\w+): done in", line):
            steps.append(f"{done[1]} {second - last_end:.1f} s")
            last_end = second
    model = model_of(finished, folder)
    whole, extra = megabytes_in(model), megabytes_in(model / "assets.extra")
    metric, score = next(iter(json.loads(finished.output)["metrics"].items()))
    print(
        f"{title}: {metric} {score:.4f}, {finished.cpu_seconds:.1f} CPU-s, {finished.seconds:.1f} s "
        f"({', '.join(steps)}). The SavedModel has {whole - extra:.2f} MB, and its whole folder {whole:.2f} MB.",
        flush=True,
    )


def sizes(data, root):
    for rows in (300, 3000, 30_000, 300_000):
        print_costs(f"{rows:,} rows", generated_spec(rows, root / str(rows)), root / str(rows))


def penguins(data, root):
    print_costs("penguins", PENGUINS, root)


def experiments(data, root):
    """Wall times with `effort: low` on 2,000 rows. The changed column is a new one in the file, which is read again."""

    def in_session(spec, setting):
        started = time.perf_counter()
        prefect_tensorflow.experiment(prefect_tensorflow.Spec.load(spec, [setting]))
        return time.perf_counter() - started

    def as_command(spec, setting):
        return timed(*COMMAND, "experiment", spec, "--set", setting, env=without_server(root))[0]

    for place, seconds_of in (("as a command", as_command), ("in a session", in_session)):
        spec = generated_spec(2000, root / seconds_of.__name__, model={"type": "auto", "effort": "low"})
        first, changed_setting = (seconds_of(spec, f"model.trees.l2={l2}") for l2 in (3, 6))
        rows = pd.read_csv(spec.with_name("0.csv"))
        rows.assign(product=rows["number_4"] * rows["number_5"]).to_csv(spec.with_name("0.csv"), index=False)
        changed_column = seconds_of(spec, "model.trees.l2=6")
        print(
            f"experiments {place}: the first {first:.1f} s, with a changed setting {changed_setting:.1f} s, "
            f"with a changed column {changed_column:.1f} s",
            flush=True,
        )


def adult(data, root):
    """Whole runs of the command without a server, after one that creates Prefect's database."""
    files = {split: str(data / f"adult/{split}.csv") for split in ("train", "test")}
    (root / "adult.yaml").write_text(json.dumps({"name": "adult", "data": files, "target": "income"}))
    for number, model in enumerate(["linear", *["dnn", "auto"] * 3]):
        settings = ["--set", f"name=adult{number}", "--set", f"model={model}"]
        seconds, output = timed(*COMMAND, "run", root / "adult.yaml", "--json", *settings, env=without_server(root))
        result = json.loads(output)
        print(f"adult: {model} AUC {result['metrics']['auc']:.4f}, {seconds:.1f} s", flush=True)
    scoring(result["model"], arrow_csv.read_csv(files["test"]))


def scoring(model, table):
    import tensorflow as tf

    loaded = tf.saved_model.load(model)
    signature = loaded.signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    columns = {name.replace("-", "_"): table[name].to_numpy() for name in table.column_names}

    def seconds(rows, repeats, clock):
        inputs = {name: tf.cast(columns[name][:rows], spec.dtype) for name, spec in specs.items()}
        signature(**inputs)
        started = clock()
        for _ in range(repeats):
            signature(**inputs)
        return (clock() - started) / repeats

    one_row, batch = seconds(1, 200, time.perf_counter), seconds(4096, 10, time.process_time)
    print(f"scoring: one row {one_row * 1000:.1f} ms, {4096 / batch:,.0f} rows per CPU-second")


if __name__ == "__main__":
    run_cases(__doc__, [sizes, penguins, experiments, adult])
