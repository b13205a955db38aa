"""How long an ordinary caller of `prefect-tf api` waits while others strain each of its limits.

It trains a small model, serves it on loopback, and takes about a minute. It needs no data:

    python benchmarks/endpoint_load.py
"""

import argparse
import asyncio
import base64
import collections
import contextlib
import csv
import io
import json
import random
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import run_steps
from PIL import Image

from prefect_tensorflow import Spec

HOST = "127.0.0.1"
IDLE_CONNECTIONS = 1000
STALLED_UPLOADS = 60
RETURN_SECONDS = 10
"""How often an idle connection or a stalled upload comes back."""
MOST_ATTEMPTS = 10
MB = 1 << 20
MOST_SECONDS = 240
"""After this the scenario gives up."""
WORDS = ["late", "broken", "fine", "quick", "cheap", "refund", "thanks", "again"]
ROW = {"age": 41.5, "plan": "pro", "remark": "late again", "tags": ["late"], "since": "2024-03-02"}


def picture(side, shade=128):
    Image.new("RGB", (side, side), (shade, 0, 0)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def train(folder, with_images):
    """The spec's file of a published model with a number, a category, a text, a set, a date and perhaps an image."""
    draw, rows = random.Random(0), []
    for _ in range(400):
        row = {"age": round(draw.gauss(40, 10), 1), "plan": draw.choice(["basic", "plus", "pro"])}
        row |= {"remark": " ".join(draw.choices(WORDS, k=6)), "tags": "|".join(draw.sample(WORDS, 2))}
        row |= {"since": f"2024-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}"}
        row |= {"photo": picture(16, draw.randrange(256))} if with_images else {}
        rows.append(row | {"churned": "yes" if row["age"] + draw.gauss(0, 6) > 40 else "no"})
    with open(folder / "data.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    features = [{"column": "remark", "type": "text"}, {"column": "tags", "type": "set"}]
    settings = {"name": "load", "data": {"train": "data.csv"}, "target": "churned", "features": features}
    settings |= {"model": "dnn", "train": {"max_steps": 60, "xla": False}, "evaluate": {"default_gate": False}}
    (spec := folder / "spec.yaml").write_text(json.dumps(settings))
    result, _ = run_steps(Spec.load(spec))
    assert result.version, result.reason
    return spec


def body_of(*rows):
    return json.dumps({"rows": rows}, separators=(",", ":")).encode()


def at_the_limits(row):
    """The bodies that strain a limit, by name."""
    text = ("late " * MB)[:MB]
    unused = body_of(row | {"unused": []}).replace(b"[]", b"[" + b"{}," * 5_000_000 + b"{}]")
    nested = []
    for _ in range(14):
        nested = [nested]
    bodies = {
        "10,000 rows": body_of(*(row | {"age": 20 + n / 250, "plan": f"plan {n}"} for n in range(10_000))),
        "a body of 16 MB": body_of(row).ljust(16 * MB),
        "15 texts of 1 MB": body_of(*(row | {"remark": f"{n:02}{text[2:]}"} for n in range(15))),
        "2 million items in lists": body_of(*[row | {"tags": [0] * 500_000}] * 4),
        "20,000 columns": body_of(*[row | {f"c{n}": n for n in range(20_000 - len(row))}] * 50),
        "16 levels": body_of(*[row | {"unused": nested}] * 10_000),
        "5 million unused objects": unused,
        "a text of 15 MB (refused)": body_of(row | {"remark": text * 15}),
    }
    if "photo" in row:
        bodies["64 million pixels"] = body_of(row | {"photo": picture(8000)})
    return bodies


def head_of(method, path, length, connection="close"):
    lines = [f"{method} {path} HTTP/1.1", "Host: a", f"Connection: {connection}", f"Content-Length: {length}"]
    return "\r\n".join([*lines, "", ""]).encode()


async def call(port, path, body=None):
    """The status of a request on a new connection, and its seconds."""
    started = time.perf_counter()
    reader, writer = await asyncio.open_connection(HOST, port)
    writer.write(head_of("GET" if body is None else "POST", path, len(body or b"")) + (body or b""))
    status = int((await reader.readline()).split()[1])
    while await reader.read(MB):
        pass
    writer.close()
    return status, time.perf_counter() - started


async def call_until_admitted(port, body):
    """The status of a large request, its seconds and its attempts. It gets 503 while too many others are sending."""
    started, status, attempts = time.perf_counter(), 503, 0
    while status == 503 and attempts < MOST_ATTEMPTS:
        await asyncio.sleep(1 if attempts else 0)
        attempts += 1
        try:
            status, _ = await call(port, "/predict", body)
        except ConnectionError:  # The server has refused it and closed the connection, with the body half sent.
            status = 503
    return status, time.perf_counter() - started, attempts


async def keep_open(port, sent, opened):
    """Sends these parts and then nothing. Once the server has closed the connection, it does so again."""
    for _ in range(MOST_SECONDS // RETURN_SECONDS):
        returns = time.monotonic() + RETURN_SECONDS
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(HOST, port)
            with contextlib.closing(writer):
                for part in sent:
                    writer.write(part)
                    await writer.drain()
                opened.set()
                await reader.read()
        opened.set()
        await asyncio.sleep(returns - time.monotonic())


async def drip(port):
    """Sends a body a byte a second, so that only the deadline of the shutdown can end it."""
    _, writer = await asyncio.open_connection(HOST, port)
    with contextlib.closing(writer), contextlib.suppress(OSError):
        writer.write(head_of("POST", "/predict", MB))
        for _ in range(MOST_SECONDS):
            writer.write(b" ")
            await writer.drain()
            await asyncio.sleep(1)


async def keep_calling(port, path, body, outcomes):
    for _ in range(MOST_SECONDS * 20):
        outcomes.append(await call(port, path, body))
        await asyncio.sleep(0.05)


async def watch_memory(process, sizes):
    for _ in range(MOST_SECONDS * 50):
        sizes.append(psutil.Process(process.pid).memory_info().rss)
        await asyncio.sleep(0.02)


async def strain(process, port, row, bodies):
    """Runs the scenario, which ends with SIGTERM, and returns its figures."""
    upload = [head_of("POST", "/predict", 16 * MB, "keep-alive"), *[b" " * (MB // 4)] * 63]
    crowd = [([], asyncio.Event()) for _ in range(IDLE_CONNECTIONS)]
    crowd += [(upload, asyncio.Event()) for _ in range(STALLED_UPLOADS)]
    outcomes, sizes = collections.defaultdict(list), []
    async with asyncio.timeout(MOST_SECONDS), asyncio.TaskGroup() as group:
        watchers = [
            group.create_task(watch_memory(process, sizes)),
            group.create_task(keep_calling(port, "/predict", body_of(row), outcomes["ordinary"])),
            group.create_task(keep_calling(port, "/health", None, outcomes["health"])),
        ]
        others = [group.create_task(keep_open(port, sent, opened)) for sent, opened in crowd]
        for _, opened in crowd:
            await opened.wait()
        await asyncio.sleep(1)
        calls = await asyncio.gather(*(call_until_admitted(port, body) for body in bodies.values()))
        others.append(group.create_task(drip(port)))
        await asyncio.sleep(1)
        for task in watchers:
            task.cancel()
        started = time.perf_counter()
        process.send_signal(signal.SIGTERM)
        while process.poll() is None:
            await asyncio.sleep(0.05)
        seconds_to_stop = time.perf_counter() - started
        for task in others:
            task.cancel()
    callers = {
        name: {
            "calls": len(made),
            "failed": sum(status != 200 for status, _ in made),
            "median": statistics.median(seconds for _, seconds in made),
            "longest": max(seconds for _, seconds in made),
        }
        for name, made in outcomes.items()
    }
    limits = dict(zip(bodies, calls, strict=True))
    return {"callers": callers, "limits": limits, "peak_mb": max(sizes) // MB, "seconds_to_stop": seconds_to_stop}


def measure(folder, with_images):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * IDLE_CONNECTIONS), hard))
    spec = folder / "spec.yaml" if (folder / "runs").exists() else train(folder, with_images)
    row, log = ROW | ({"photo": picture(16)} if with_images else {}), folder / "log"
    bodies = at_the_limits(row)
    command = [sys.executable, "-m", "prefect_tensorflow", "api", str(spec), "--port", "0"]
    with open(log, "wb") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            deadline = time.monotonic() + MOST_SECONDS
            while not (address := re.search(rf"{re.escape(HOST)}:(\d+)", log.read_text())):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            figures = asyncio.run(strain(process, int(address[1]), row, bodies))
        finally:
            process.kill()
    return figures | {"log": log.read_text()}


def show(figures):
    print(f"Beside {IDLE_CONNECTIONS:,} idle connections and {STALLED_UPLOADS} stalled uploads of 16 MB:")
    for name, (status, seconds, attempts) in figures["limits"].items():
        print(f"  {name}: status {status} after {seconds:.1f} s, at attempt {attempts}")
    for name, caller in figures["callers"].items():
        waits = f"median {caller['median']:.3f} s, longest {caller['longest']:.3f} s"
        print(f"  {name} caller: {caller['calls']} calls, {caller['failed']} failed, {waits}")
    print(f"  peak memory: {figures['peak_mb']:,} MB")
    print(f"  stopped {figures['seconds_to_stop']:.1f} s after SIGTERM")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", action="store_true", help="give the model a column of images too")
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    parser.add_argument("--folder", type=Path, help="keep the model and the server's log there, or reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := arguments.folder or Path(temporary)).mkdir(exist_ok=True)
        figures = measure(folder.absolute(), arguments.images)
    print(json.dumps(figures)) if arguments.json else show(figures)
