"""What the log and the shadow add to a request over HTTP, and what drift and the log add to scoring a file."""

import asyncio
import contextlib
import json
import statistics
import time

import psutil
import pyarrow as pa
from harness import run_cases, run_steps
from processes import COMMAND
from pyarrow import csv, parquet
from serving import ask, server

from prefect_tensorflow import Spec
from prefect_tensorflow.serving.log import files
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.workspace import Workspace

LOG = ["--set", "monitor.log=true"]
SERVERS = {"no log": [], "log": LOG, "log and shadow": [*LOG, "--shadow"]}


def one_row(spec, spec_file, rows, requests, rounds):
    """The servers take short turns, so that a change in the machine's speed affects all alike."""
    bodies = [json.dumps({"rows": [row]}).encode() for row in rows]
    seconds, cpu = {name: [] for name in SERVERS}, {}
    with contextlib.ExitStack() as stack:
        commands = {name: [*COMMAND, "api", spec_file, "--port", 0, *options] for name, options in SERVERS.items()}
        servers = {name: stack.enter_context(server(command)) for name, command in commands.items()}
        for name, (process, port) in servers.items():
            asyncio.run(ask(port, bodies, 100))
            cpu[name] = -sum(psutil.Process(process.pid).cpu_times()[:2])
        for _ in range(rounds):
            for name, (_, port) in servers.items():
                seconds[name] += asyncio.run(ask(port, bodies, requests))
                time.sleep(0.5)  # So that what is left to do falls into no other server's turn.
        for name, (process, _) in servers.items():
            cpu[name] += sum(psutil.Process(process.pid).cpu_times()[:2])
    for name, own in seconds.items():
        figures = (
            f"{title} {1000 * measure(own):.2f} ms ({measure(own) / measure(seconds['no log']) - 1:+.1%})"
            for title, measure in {"median": statistics.median, "mean": statistics.mean}.items()
        )
        print(f"one row, {name}: {', '.join(figures)}, {1000 * cpu[name] / len(own):.2f} ms of CPU")
    found = files.find(Workspace.of(spec))
    entries = sum(len(batch) for file in found for batch in file.batches(["row"]))
    print(f"one row: {entries:,} of {3 * (100 + rounds * requests):,} entries, in {len(found)} files", flush=True)


def one_file(spec, table, root, rows):
    parquet.write_table(pa.concat_tables([table] * (rows // len(table) + 1))[:rows], root / "rows.parquet")
    for is_logged in (False, True) * 2:
        own, started = spec.with_overrides([f"monitor.log={is_logged}"]), time.perf_counter()
        predict(Run(own, Workspace.of(own)), [str(root / "rows.parquet")], str(root / "scored.parquet"))
        print(f"{rows:,} rows, {'log' if is_logged else 'no log'}: {time.perf_counter() - started:.1f} s", flush=True)


def adult(data, root, family="auto", requests=500, rounds=16, rows=1_000_000):
    splits = {split: str(data / f"adult/{split}.csv") for split in ("train", "test")}
    settings = {"name": "adult", "data": splits, "target": "income", "model": family}
    (spec_file := root / "adult.yaml").write_text(json.dumps(settings))
    spec = Spec.load(spec_file)
    run_steps(spec)
    staged, _ = run_steps(spec.with_overrides(["ignore=[race]", "export.approval=true", "evaluate.override=shadow"]))
    assert staged.status == "staged", staged.reason
    table = csv.read_csv(splits["test"]).drop_columns("income")
    one_row(spec, spec_file, table[:1600].to_pylist(), requests, rounds)
    one_file(spec, table, root, rows)


def adult_trees(data, root):
    """The quickest model, beside which the log's share is largest."""
    adult(data, root, "trees")


if __name__ == "__main__":
    run_cases(__doc__, [adult, adult_trees])
