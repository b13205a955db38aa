"""Runs the steps as the flow does, in child processes, but without Prefect."""

import time
from pathlib import Path

from prefect_tensorflow import Spec
from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.evaluation.evaluate_step import evaluate
from prefect_tensorflow.evaluation.export_step import export
from prefect_tensorflow.evaluation.validate_step import validate
from prefect_tensorflow.execution.runs import Run
from prefect_tensorflow.flows.result import RunResult
from prefect_tensorflow.preprocessing.step import preprocess
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.step import train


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
    return RunResult.of(run, rejection), time.perf_counter() - started
