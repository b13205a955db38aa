"""The commands that run a Prefect flow: `run`, `predict`, `evaluate` and `serve`.

Flows are imported late. Importing Prefect is slow, and other processes are started first so that they overlap it.
"""

import argparse
import contextlib
import csv
import functools
import logging
import os
import pkgutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from prefect_tensorflow.cli import console, startup
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.errors import PrefectTensorFlowError, printable
from prefect_tensorflow.execution import children, fork_servers
from prefect_tensorflow.execution.importing import quick_imports, uninterrupted
from prefect_tensorflow.results import EvaluationResult, PredictionResult, RunResult
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.paths import Url, is_url
from prefect_tensorflow.steps import file_scoring, other_machines, overview, preprocess, train
from prefect_tensorflow.steps.scoring import ScoringResult
from prefect_tensorflow.steps.scoring_overview import of_scoring
from prefect_tensorflow.steps.summary import summarise
from prefect_tensorflow.tasks import head_start, session
from prefect_tensorflow.training.cluster import Machine

GRACE_SECONDS = 30
"""How long a command whose work is done waits for the Prefect server."""

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> Outcome:
    """Runs the training flow, and sums up its result."""
    fork_servers.start_as_forks()
    try:
        spec = Spec.load(arguments.spec, arguments.set)
        machine = Machine.here()
        if machine and machine.rank > 0:
            return _run_as_worker(spec, machine)
        until, force = arguments.until, arguments.force
        if force or _is_first_run(spec):  # Any other run may turn out to have nothing to do.
            for function in filter(None, [preprocess.HEAVY_HALF, train.warm_up_for(spec, until)]):
                children.warm_up(function)
        begin = functools.partial(head_start.begin_training, spec, until, force)
        return call_flow("training_flow", [spec, until, force], _describe_run, arguments.json, begin)
    except PrefectTensorFlowError as error:
        return _describe_run(error.result or summarise(None, error))


def predict(arguments: argparse.Namespace) -> Outcome:
    """Scores files with a published model, or else what the spec's `score` names."""
    fork_servers.start_as_forks()
    spec = Spec.load(arguments.spec, arguments.set)
    children.warm_up(file_scoring._FORECAST_FILES if spec.forecast else file_scoring._PREDICT_FILES)
    keep = [name.strip() for names in csv.reader(arguments.keep) for name in names if name.strip()]
    given, as_of = (arguments.input, arguments.output), arguments.as_of
    options = (arguments.version, keep, arguments.explain, arguments.overwrite)

    def begin() -> None:
        with contextlib.suppress(ValidationError):  # The flow says what is wrong, or carries out the spec's `score`.
            input, output = TypeAdapter(tuple[Url | None, Url]).validate_python(given)
            head_start.begin_prediction(spec, lambda run: session.predict(run, input, output, *options, as_of))

    parameters = [spec, *given, *options, None, as_of]
    return call_flow("prediction_flow", parameters, _describe_prediction, arguments.json, begin)


def evaluate(arguments: argparse.Namespace) -> Outcome:
    """Judges a published model on labelled files."""
    fork_servers.start_as_forks()
    spec = Spec.load(arguments.spec, arguments.set)
    children.warm_up(file_scoring._EVALUATE_FILES)
    given = [spec, arguments.input, arguments.version]
    return call_flow("evaluation_flow", given, _describe_evaluation, arguments.json)


def serve(arguments: argparse.Namespace) -> Outcome:
    """Serves the flows as deployments, until it is interrupted."""
    spec = Spec.load(arguments.spec, arguments.set)
    if warning := spec.evaluate.override_warning:
        console.write_line(f"Warning: {printable(warning)}", sys.stderr)
    from prefect_tensorflow import deployments

    startup.require_server()
    os.chdir(Path(arguments.spec).absolute().parent)  # Runs start here, and so do relative paths in their forms.
    deployments.serve(spec, arguments.cron, arguments.name, arguments.replace)
    return {}, ""


def _is_first_run(spec: Spec) -> bool:
    """Whether the model has no folder yet. A store is not asked, since its client's threads would prevent any fork."""
    return not is_url(spec.root) and not Path(spec.root, spec.name).exists()


def _run_as_worker(spec: Spec, machine: Machine) -> Outcome:
    """Joins the training on a cluster's machine other than the chief. Only the chief runs the flow."""
    console.show_messages()
    part = "took part in the training" if other_machines.follow(session.new_run(spec), machine) else "was not needed"
    reason = f"Machine {machine.rank} {part}. The chief has the run's result."
    return RunResult(status="skipped", reason=reason).model_dump(mode="json"), reason


def _describe_run(result: RunResult) -> Outcome:
    data = result.model_dump(mode="json")
    if result.status in ("failed", "invalid"):
        return data, result.reason or ""
    text = console.overview(overview.of_training(result))
    if result.tuning and result.tuning.yaml:
        advice = "# The best settings. To keep them, put these sections in place of the spec's, and remove tune."
        text = f"{text}\n\n{advice}\n{result.tuning.yaml}"
    return data, text.rstrip()


def _describe_prediction(result: PredictionResult) -> Outcome:
    summary = of_scoring(result) if isinstance(result, ScoringResult) else overview.of_prediction(result)
    return result.model_dump(), console.overview(summary)


def _describe_evaluation(result: EvaluationResult) -> Outcome:
    header = ["metric", "now", "95% interval", "when published"]
    table = console.table(header, overview.metric_rows(result), cell_limit=60)
    return result.model_dump(mode="json"), f"{console.overview(overview.of_evaluation(result))}\n\n{table}"


def call_flow(
    name: str,
    given: list[Any],
    describe: Callable[[Any], Outcome],
    as_json: bool,
    meanwhile: Callable[[], None] | None = None,
) -> Outcome:
    """Calls the flow with the given arguments and describes its result, even if the Prefect server goes away.

    Prefect's client tries for minutes to deliver a run's last state, logs and events, and nothing can interrupt it. So
    `GRACE_SECONDS` after the work has ended, the outcome is printed and the process exits. `meanwhile` is as for
    `start_prefect`.
    """
    with uninterrupted(), quick_imports():
        startup.start_prefect(meanwhile)
        flow = pkgutil.resolve_name(f"prefect_tensorflow:{name}")
    import httpx
    from prefect.events.worker import EventsWorker
    from prefect.exceptions import CancelledRun
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import get_current_settings

    from prefect_tensorflow.tasks.ending import on_result

    if not (url := get_current_settings().api.url):
        return describe(flow(*given))
    results: list[Any] = []

    def warn() -> None:
        log.warning("The Prefect server at %s does not answer, so it may go on showing this run as Running.", url)

    def outcome() -> Outcome:
        return console.outcome_of(results[0]) if isinstance(results[0], Exception) else describe(results[0])

    def give_up() -> None:
        warn()
        os._exit(console.show(outcome(), as_json, sys.__stdout__))

    timer = threading.Timer(GRACE_SECONDS, give_up)
    timer.daemon = True

    def start_timer(result: Any) -> None:
        if not results:
            results.append(result)
            timer.start()

    try:
        with on_result(start_timer):
            return describe(flow(*given))
    except CancelledRun:  # The flow has turned Ctrl-C into its final state.
        raise KeyboardInterrupt from None
    except (httpx.HTTPError, OSError):
        if not results:
            raise
        warn()
        return outcome()
    finally:
        if results:  # Prefect would otherwise do this at exit, with no limit.
            APILogWorker.drain_all()
            EventsWorker.drain_all()
        timer.cancel()
