"""The errors and CPU times of whole commands on twelve public tables, beside CatBoost's and AutoGluon's.

A peer runs if CATBOOST_PYTHON or AUTOGLUON_PYTHON names a Python that has it, or if this one does.
"""

import argparse
import json
import os
import queue
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import run_cases
from processes import CommandError
from table_runs import Outcome, python_of, run_ours, run_peer, tables_in

PEER_NAMES = {"catboost": "CatBoost", "autogluon": "AutoGluon"}
SEARCHED_TABLES = 6


class Suite:
    """The cases. They share their outcomes, so no command runs twice."""

    def __init__(self, tables, jobs, trials, record):
        self.names, self.jobs, self.trials, self.record = tables, jobs, trials, record
        lines = record.read_text().splitlines() if record and record.exists() else []
        self.outcomes = {(table, system): Outcome(**fields) for table, system, fields in map(json.loads, lines)}

    def peers(self, data, root):
        """The peers with their defaults, beside the errors that index.tsv lists."""

        def measure(table):
            listed = {f"{name} as listed": Outcome(table.listed_errors[peer]) for peer, name in PEER_NAMES.items()}
            return self._peers(table, root) | listed

        results = self._for_each(self._tables(data), measure)
        for name in PEER_NAMES.values():
            compare(results, name, f"{name} as listed")

    def default(self, data, root):
        def measure(table):
            return {"default": self._ours(table, root)} | self._peers(table, root)

        results = self._for_each(self._tables(data), measure)
        for system, other in (("default", "CatBoost"), ("default", "AutoGluon"), ("AutoGluon", "CatBoost")):
            compare(results, system, other)

    def efforts(self, data, root):
        """AutoGluon's best preset has the wall time that the whole command took with `high`."""
        has_autogluon = python_of("autogluon")

        def measure(table):
            outcomes = {"medium": self._ours(table, root)}
            outcomes |= {effort: self._ours(table, root, f"model.effort={effort}") for effort in ("low", "high")}
            if has_autogluon:
                settings = {"presets": "best_quality", "time_limit": round(outcomes["high"].seconds)}
                system = f"AutoGluon's best_quality in {settings['time_limit']} s"
                try:
                    outcomes["best_quality"] = self._once(table, root, system, run_peer, "autogluon", **settings)
                except CommandError as error:  # As it does if no model fits into the time.
                    print(f"{table.name}, {system}: it failed, so the table is not compared.\n{error}", flush=True)
            return outcomes

        results = self._for_each(self._tables(data), measure)
        compare(results, "low", "medium")
        compare(results, "high", "medium")
        if compared := {table: outcomes for table, outcomes in results.items() if "best_quality" in outcomes}:
            compare(compared, "high", "best_quality")
        elif not has_autogluon:
            print("AutoGluon is not installed, and no errors are listed for its best_quality.")

    def search(self, data, root):
        def measure(table):
            searched = self._ours(table, root, f"tune.trials={self.trials}")
            return {"search": searched, "no search": self._ours(table, root)}

        tables = self._tables(data)
        compare(self._for_each(tables if self.names else tables[-SEARCHED_TABLES:], measure), "search", "no search")

    def families(self, data, root):
        def measure(table):
            outcomes = {family: self._ours(table, root, f"model={family}") for family in ("trees", "dnn")}
            return outcomes | {"default": self._ours(table, root)}

        results = self._for_each(self._tables(data), measure)
        compare(results, "trees", "default")
        compare(results, "dnn", "default")

    def _tables(self, data):
        """Returns the chosen tables. Those with the most cells come first, so that the jobs end at about one time."""
        tables = {table.name: table for table in tables_in(data)}
        if unknown := set(self.names or ()) - set(tables):
            raise SystemExit(f"--tables: there is no {', '.join(sorted(unknown))}. Choose from {', '.join(tables)}.")
        return sorted((tables[name] for name in self.names or tables), key=lambda table: -table.cells)

    def _for_each(self, tables, measure):
        """Returns `measure` of each table, by its name. Each job has cores of its own, which its commands inherit."""
        shares = queue.SimpleQueue()
        for cores in np.array_split(sorted(os.sched_getaffinity(0)), self.jobs):
            shares.put(cores.tolist())
        with ThreadPoolExecutor(self.jobs, initializer=lambda: os.sched_setaffinity(0, shares.get())) as pool:
            return dict(zip((table.name for table in tables), pool.map(measure, tables), strict=True))

    def _ours(self, table, root, *settings):
        return self._once(table, root, " ".join(settings) or "default", run_ours, *settings)

    def _peers(self, table, root):
        outcomes = {}
        for peer, name in PEER_NAMES.items():
            if python_of(peer):
                outcomes[name] = self._once(table, root, name, run_peer, peer)
            else:
                outcomes[name] = Outcome(table.listed_errors[peer], remark="from index.tsv, as it is not installed")
                print(f"{table.name}, {name}: {outcomes[name]}", flush=True)
        return outcomes

    def _once(self, table, root, system, run, *arguments, **settings):
        """Prints and returns a system's outcome, which `run` measures unless it is known."""
        outcome = self.outcomes.get((table.name, system))
        if not outcome:
            folder = Path(tempfile.mkdtemp(prefix=f"{table.name}-", dir=root))
            outcome = self.outcomes[table.name, system] = run(table, folder, *arguments, **settings)
            if self.record:
                with self.record.open("a") as file:
                    file.write(json.dumps([table.name, system, outcome._asdict()]) + "\n")
        print(f"{table.name}, {system}: {outcome}", flush=True)
        return outcome


def compare(results, system, other):
    """Prints one system's errors and CPU times as multiples of another's. `results` is by table, and then by system."""
    pairs = {table: (outcomes[system], outcomes[other]) for table, outcomes in results.items()}
    errors = {table: own.error / theirs.error for table, (own, theirs) in pairs.items()}
    worst, no_higher = max(errors, key=errors.get), sum(ratio <= 1 for ratio in errors.values())
    print(f"{system} / {other}")
    print("  error:", ", ".join(f"{table} {ratio:.3f}" for table, ratio in errors.items()))
    print(
        f"  error: geometric mean {statistics.geometric_mean(errors.values()):.3f}, "
        f"worst {errors[worst]:.3f} ({worst}), at most 1 on {no_higher} of {len(errors)} tables",
        flush=True,
    )
    times = [(own.cpu_seconds, theirs.cpu_seconds) for own, theirs in pairs.values()]
    if all(map(all, times)):
        mean, (own, theirs) = statistics.geometric_mean(a / b for a, b in times), np.sum(times, axis=0)
        print(
            f"  CPU time: geometric mean {mean:.2f}, sums {own:.0f} s / {theirs:.0f} s = {own / theirs:.2f}", flush=True
        )


if __name__ == "__main__":
    options, cores = argparse.ArgumentParser(add_help=False), len(os.sched_getaffinity(0))
    options.add_argument("--tables", nargs="+", help="by default all, and for a search the six with the fewest cells")
    options.add_argument("--jobs", type=int, default=1, choices=range(1, cores + 1), help="tables that run at once")
    options.add_argument("--trials", type=int, default=30, help="the budget of a search")
    options.add_argument("--record", type=Path, help="a file that keeps the outcomes; those in it are not run again")
    suite = Suite(**vars(options.parse_known_args()[0]))
    run_cases(__doc__, [suite.peers, suite.default, suite.efforts, suite.search, suite.families], options)
