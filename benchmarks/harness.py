"""Runs the steps as the flow does, in child processes, but without Prefect."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from prefect_tensorflow import Spec
from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.results import RunResult
from prefect_tensorflow.steps.evaluate import evaluate
from prefect_tensorflow.steps.export import export
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.summary import summarise
from prefect_tensorflow.steps.train import train
from prefect_tensorflow.steps.validate import validate
from prefect_tensorflow.storage.workspace import Workspace

PEERS = Path(__file__).parent / "peers"


def spec_of(root: Path, name: str, **settings) -> Spec:
    return Spec.parse({"name": name, "root": root, **settings}).resolved()


def run_steps(spec: Spec) -> tuple[RunResult, float]:
    """The result, and the seconds that it took."""
    run, started, rejection = Run(spec, Workspace.of(spec)), time.perf_counter(), None
    try:
        with run.writing():
            dataset = preprocess(run)
            validate(run, dataset)
            candidate = train(run, dataset)
            export(run, candidate, evaluate(run, dataset, candidate))
    except RejectedError as error:
        rejection = error
    return summarise(run, rejection), time.perf_counter() - started


def run_cases(description: str, cases: list[Callable[[Path, Path], None]], *options: argparse.ArgumentParser) -> None:
    """The command line of a benchmark, with any further options. A case is given the data folder and an empty one."""
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description, parents=options)
    parser.add_argument("data", type=Path, help="the folder of data sets that docs/benchmarks.md describes")
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--keep", action="store_true", help="leave each case's folder, with its model and report")
    arguments = parser.parse_args()
    for name in arguments.only:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-"))
        try:
            by_name[name](arguments.data.absolute(), folder)
        finally:
            print(f"Kept {folder}") if arguments.keep else shutil.rmtree(folder)
