"""The time and the memory in which `preprocess` gives rows their features from a generated table of events.

A measurement covers the whole step as the flow runs it: reading CSV files, choosing the features, joining, and writing
the records. The spec names 100 features, so that none of them is dropped as useless.

It needs no data folder. For `featuretools`, set FEATURETOOLS_PYTHON to a Python that has it and pyarrow.
"""

import contextlib
import json
import multiprocessing
import os
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
from harness import PEERS, run_cases, spec_of
from pyarrow import csv, parquet

from prefect_tensorflow.preprocessing.dataset import sample_training_rows
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.workspace import Workspace

MONTHS, CUTOFFS, EVENTS_PER_ROW = 24, 10, 20
FIRST_MONTH, DAY = np.datetime64("2023-01"), 86_400
NUMBERS = ("amount", "quantity", "discount")
SUMMARIES = [
    "count",
    *(f"{summary} {number}" for summary in ("total", "mean", "lowest", "highest", "trend of") for number in NUMBERS),
    *(f"share with channel = {channel}" for channel in ("web", "app", "store")),
]
WINDOWS = ["all time", *(f"last {days} days" for days in (7, 28, 91, 182))]
FEATURES = [
    *(f"events: {summary}, {window}" for summary in SUMMARIES for window in WINDOWS),
    *(f"events: days since the {event}" for event in ("first", "latest")),
    *(f"events: latest {number}" for number in NUMBERS),
]


def start_of(month):
    return (FIRST_MONTH + month).astype("datetime64[s]").astype(np.int64)


def write_shop(folder, rows, months=MONTHS, days=1, largest_share=0.0):
    """Writes a file of events for each month, and a label for each customer at each of the last cutoffs.

    Further `months` add events and rows. A month's rows are spread over so many `days`. With a `largest_share`, one
    customer has that share of the events, and as large a share of the rows, each at a time of its own.
    """
    customers, random = rows // CUTOFFS, np.random.default_rng(0)
    rates, spending = random.gamma(1.5, size=customers), random.normal(3, 0.5, customers)
    rates[0] = max(rates[0], rates.sum() * largest_share / (1 - largest_share))
    (folder / "events").mkdir(parents=True, exist_ok=True)
    labels = []
    for month in range(months):
        random, count = np.random.default_rng([1, month]), rows * EVENTS_PER_ROW // MONTHS
        rates[1:] *= random.lognormal(-0.02, 0.2, customers - 1)
        who = random.choice(customers, count, p=rates / rates.sum())
        times = np.sort(random.integers(start_of(month), start_of(month + 1), count))
        amounts = random.lognormal(spending[who], 0.6).round(2)
        events = {"customer": who, "time": times.astype("datetime64[s]"), "amount": amounts}
        events |= {"quantity": random.geometric(0.3, count), "discount": random.beta(1, 9, count).round(3)}
        events["channel"] = pa.array(["web", "app", "store", "phone"]).take(random.choice(4, count))
        csv.write_csv(pa.table(events), folder / "events" / f"{FIRST_MONTH + month}.csv")
        if month >= MONTHS - CUTOFFS:
            ids = np.arange(customers)
            dates = start_of(month) - ids % days * DAY
            of_largest = slice(1, 1 + int(largest_share * customers))
            dates[of_largest] -= ids[of_largest]
            ids[of_largest] = 0
            is_early = times < start_of(month) + 27 * DAY
            buys = np.bincount(who[is_early], amounts[is_early], customers) > 20
            labels.append(pa.table({"customer": ids, "date": dates.astype("datetime64[s]"), "buys": buys}))
    csv.write_csv(pa.concat_tables(labels), folder / "labels.csv")


def shop(folder, rows, **settings):
    """The spec of a shop that a process of its own has written, so that this one stays small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(write_shop, folder, rows, **settings).result()
    roles = {"entity": "customer", "time": "date", "label_horizon": "27d"}
    related = [{"name": "events", "files": folder / "events", "time": "time"}]
    data = {"train": folder / "labels.csv", "related": related, **roles}
    return spec_of(
        folder, "shop", data=data, target="buys", features=[{"column": n, "type": "number"} for n in FEATURES]
    )


class Meter(threading.Thread):
    """Samples this process and all below it: the sum of their resident memory, and their CPU time."""

    def __init__(self):
        super().__init__(daemon=True)
        self.peak_bytes, self.done = 0, threading.Event()
        self._before, self._cpu = self._sample(), {}

    @property
    def cpu_seconds(self):
        return sum(seconds - self._before.get(pid, 0) for pid, seconds in self._cpu.items())

    def run(self):
        while not self.done.wait(0.1):
            self._cpu |= self._sample()

    def _sample(self):
        resident, cpu = 0, {}
        for process in (own := psutil.Process(), *own.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                resident += process.memory_info().rss
                cpu[process.pid] = sum(process.cpu_times()[:2])
        self.peak_bytes = max(self.peak_bytes, resident)
        return cpu


def measured(title, spec):
    """Runs the step, prints what it took, and returns the dataset and the seconds."""
    run, meter, started = Run(spec, Workspace.of(spec)), Meter(), time.perf_counter()
    meter.start()
    with run.writing():
        dataset = preprocess(run)
        dataset.inferred.store(spec, run.workspace)  # As `validate` does, so that the next run keeps the features.
    seconds = time.perf_counter() - started
    meter.done.set()
    meter.join()
    features = sum(len(plan.features) for plan in dataset.related)
    print(
        f"{title}: {features} features for {dataset.rows.read:,} rows in {seconds:.1f} s, "
        f"{meter.cpu_seconds:.0f} CPU-seconds, {meter.peak_bytes / 1e9:.2f} GB",
        flush=True,
    )
    return dataset, seconds


def _first_run_and_next_month(root, rows):
    measured(f"{rows * EVENTS_PER_ROW:,} events", shop(root, rows))
    measured("a month later", shop(root, rows, months=MONTHS + 1))


def million(data, root):
    _first_run_and_next_month(root, 1_000_000)


def tenth(data, root):
    _first_run_and_next_month(root, 100_000)


def one_large_entity(data, root):
    """Quadratic work would take sixteen times as long for four times the size."""
    for rows in (50_000, 200_000):
        title = f"one entity with half of the rows and of {rows * EVENTS_PER_ROW:,} events"
        measured(title, shop(root / str(rows), rows, largest_share=0.5))


def featuretools(data, root):
    """Rows on every day, as those of orders or visits are."""
    _against_featuretools(root, 60_000, days=28)


def featuretools_by_month(data, root):
    """Few different times suit Featuretools best, since it computes all rows of one time together."""
    _against_featuretools(root, 60_000, days=1)


def _against_featuretools(root, rows, days):
    """Featuretools computes the named features, and writes no records."""
    if not (python := os.environ.get("FEATURETOOLS_PYTHON")):
        print("featuretools: set FEATURETOOLS_PYTHON.")
        return
    spec = shop(root, rows, days=days)
    dataset, seconds = measured(f"{rows * EVENTS_PER_ROW:,} events, {days * CUTOFFS} times", spec)
    features = [feature for plan in dataset.related for feature in plan.features if feature.name in FEATURES]
    plan = [{**dict(feature), "days": feature.window and round(feature.window.length / DAY)} for feature in features]
    (root / "plan.json").write_text(json.dumps(plan))
    printed = subprocess.check_output([python, PEERS / "featuretools_features.py", root])
    without_trends, whole = map(float, printed.split())
    print(f"Featuretools: {len(plan)} features in {whole:.0f} s, or {whole / seconds:.1f} times as long")
    print(f"Featuretools without the trends: {without_trends:.0f} s, or {without_trends / seconds:.1f} times as long")
    plain = [feature.name for feature in features if feature.statistic in ("count", "sum", "mean", "min", "max")]
    print("{:,} of {:,} sampled counts, sums, means and extremes agree".format(*_agreement(dataset, spec, root, plain)))


def _agreement(dataset, spec, root, names):
    peer = parquet.read_table(root / "peer.parquet").to_pandas().set_index(["customer", "time"])[names].astype(float)
    rows = sample_training_rows(dataset, Workspace.of(spec), 1000)
    theirs = peer.loc[[(int(row["customer"][0]), np.datetime64(row["date"][0].decode())) for row in rows]].to_numpy()
    ours = np.array([[row.get(name, [np.nan])[0] for name in names] for row in rows])
    return np.isclose(ours, theirs, rtol=1e-5, equal_nan=True).sum(), ours.size


if __name__ == "__main__":
    run_cases(__doc__, [million, tenth, one_large_entity, featuretools, featuretools_by_month])
