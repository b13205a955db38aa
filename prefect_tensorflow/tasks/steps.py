"""One Prefect task for each step. They add retries, logs and artifacts to plain functions."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run, task_run
from prefect.states import State
from prefect.utilities.annotations import opaque

from prefect_tensorflow.errors import PrefectTensorFlowError, StepFailedError
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.versions import Version, VersionChoice
from prefect_tensorflow.results import EvaluationResult, PredictionResult
from prefect_tensorflow.spec import Spec, paths
from prefect_tensorflow.spec.runtime import Attempts
from prefect_tensorflow.steps import backtests as backtests_step
from prefect_tensorflow.steps import evaluate as evaluate_step
from prefect_tensorflow.steps import export as export_step
from prefect_tensorflow.steps import file_scoring, registration
from prefect_tensorflow.steps import preprocess as preprocess_step
from prefect_tensorflow.steps import promote as promote_step
from prefect_tensorflow.steps import train as train_step
from prefect_tensorflow.steps import validate as validate_step
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.tasks import head_start, interruptions, outbox, own_flows, reporting, run_page, session
from prefect_tensorflow.tasks.placement import place_training
from prefect_tensorflow.validation.results import ValidationResult

P = ParamSpec("P")
R = TypeVar("R")
log = logging.getLogger(__name__)

_PARTS_OF_EXPORT = ("promote", "register")
"""The tasks that go by the settings under `steps.export`."""


def _is_retryable(task: Any, task_run: Any, state: State) -> bool:
    return isinstance(state.data, StepFailedError)


def step_task(function: Callable[P, R], name: str | None = None) -> Task[P, R]:
    """Makes a task with the default retries. Prefect stores no result, since results are kept under `root`."""
    name = name or function.__name__
    return task(
        name=name,
        task_run_name=lambda: f"{name} {task_run.parameters['spec'].name}",
        retries=Attempts().retries,
        retry_delay_seconds=Attempts().delays,
        retry_condition_fn=_is_retryable,
        cache_policy=NO_CACHE,
        persist_result=False,
    )(interruptions.catching_signal(function))


def with_retries(step: Task[..., R], spec: Spec) -> Callable[..., R]:
    """Returns the task as the package's flows call it, with the retries that the spec gives it."""
    attempts = spec.steps.of("export" if step.name in _PARTS_OF_EXPORT else step.name)
    retried = step.with_options(retries=attempts.retries, retry_delay_seconds=attempts.delays or 0)

    def call(*arguments: Any, **options: Any) -> R:
        # Prefect would search every column of a step's result for futures, which is slow for a wide table.
        return retried(*(opaque(each) if isinstance(each, Record) else each for each in arguments), **options)

    return interruptions.raising_signal(call)


@step_task
def preprocess(spec: Spec) -> Dataset:
    """Turns the source files into TFRecords and statistics."""
    # In a user's own flow, each attempt has a run of its own, and only the task's id tells that they are one.
    task_id = None if session.current_run() else task_run.id
    with attempt("preprocess", spec) as run:
        if begun := head_start.of_step("preprocess"):
            return begun.result_of("preprocess", reporting.RUN_LOG)
        return preprocess_step.preprocess(run, session.query_secrets(run.spec.data), task_id)


@step_task
def validate(spec: Spec, dataset: Dataset) -> ValidationResult:
    """Checks the data, and raises `RejectedError` if a check stops the run."""
    with attempt("validate", spec, preprocess=dataset) as run:
        if begun := head_start.of_step("validate"):
            return begun.result_of("validate", reporting.RUN_LOG)
        return validate_step.validate(run, dataset)


@step_task
def train(spec: Spec, dataset: Dataset) -> Candidate:
    """Trains a model, from a checkpoint if there is one."""
    with attempt("train", spec, preprocess=dataset) as run:
        return train_step.train(run, dataset, place_training)


@step_task
def backtests(spec: Spec, dataset: Dataset, candidate: Candidate) -> None:
    """Trains the models of the backtests. In a flow without this task, `evaluate` does so."""
    with attempt("backtests", spec) as run:
        backtests_step.backtests(run, dataset, candidate, place_training)


@step_task
def evaluate(spec: Spec, dataset: Dataset, candidate: Candidate) -> Evaluation:
    """Scores the candidate and the current model on the test rows, and gives a verdict."""
    with attempt("evaluate", spec, preprocess=dataset, train=candidate) as run:
        return evaluate_step.evaluate(run, dataset, candidate, place_training)


@step_task
def refit(spec: Spec, candidate: Candidate, evaluation: Evaluation) -> Evaluation:
    """Trains a candidate that has passed again on all rows. In a flow without this task, `export` does so."""
    with attempt("refit", spec) as run:
        return export_step.refit(run, candidate, evaluation, place_training)


@step_task
def export(spec: Spec, candidate: Candidate, evaluation: Evaluation) -> Version:
    """Publishes the candidate, refitted if the spec asks for that, or raises `RejectedError` if it did not pass.

    With `export.approval` it stages the candidate instead, and the version that it returns has `staging`.
    """
    with attempt("export", spec, train=candidate, evaluate=evaluation) as run:
        version = export_step.export(run, candidate, evaluation, place_training)
    if not session.current_run():  # The package's own flows do so themselves.
        register_or_warn(spec)
    return version


@step_task
def promote(spec: Spec, reason: str | None = None, model: str | None = None) -> Version:
    """Publishes the staged model, or raises `RejectedError` if it no longer passes."""
    with attempt("export", spec) as run:
        return promote_step.promote(run, reason, model)


@step_task
def register(spec: Spec) -> None:
    """Registers in MLflow each kept version that it lacks."""
    existing = session.current_run()
    opening = contextlib.nullcontext(existing) if existing else session.writing(session.new_run(spec))
    with _retryable("register"), opening as run:
        registration.register(run)


def register_or_warn(spec: Spec) -> None:
    """Calls `register` if the spec asks for MLflow. Its failure is only a warning, since the model is served anyway."""
    if spec.export.mlflow is None:
        return
    try:
        with_retries(register, spec)(spec)
    except PrefectTensorFlowError as error:
        warning = registration.warning_after(error)
        log.warning("%s", warning)
        if run := session.current_run():
            run.warnings.append(warning)


@step_task
def predict(
    spec: Spec,
    input: Any,
    output: str,
    version: VersionChoice = None,
    keep: list[str] | None = None,
    explain: int = 0,
    overwrite: bool = False,
    as_of: str | None = None,
) -> PredictionResult:
    """Scores files, a table in memory, or without an input the active entities or the spec's series."""
    with attempt("predict", spec, needs_lease=False) as run:
        if begun := head_start.of_step("predict"):
            return begun.result_of("predict", reporting.RUN_LOG)
        return session.predict(run, input, output, version, keep, explain, overwrite, as_of)


@functools.partial(step_task, name="evaluate")
def evaluate_version(spec: Spec, input: str | list[str] | None, version: VersionChoice = None) -> EvaluationResult:
    """Judges a published version on labelled files. It has the name of its command, and the settings of that step."""
    with attempt("evaluate", spec, needs_lease=False) as run:
        patterns = None if input is None else paths.resolve_patterns(input, Path.cwd())
        return file_scoring.evaluate_version(run, patterns, version, session.query_secrets)


@contextlib.contextmanager
def attempt(step: Any, spec: Spec, needs_lease: bool = True, **given: Any) -> Iterator[Run]:
    """Wraps one attempt at a step with its timeout, progress bar and artifacts. `given` are earlier steps' outputs."""
    with _retryable(step):
        if needs_lease:
            registration.require_mlflow(spec)  # At the first step, so that no training is spent before it.
        existing = session.current_run() if needs_lease else session.new_run(spec)
        opening = contextlib.nullcontext(existing) if existing else own_flows.run_of_task(step, spec)
        with opening as run, run.attempting(step):
            run.name = flow_run.name
            run.outputs = dataclasses.replace(run.outputs, **given)
            try:
                with reporting.progress_bar():
                    yield run
            finally:
                run_page.show_step(run, step)


@contextlib.contextmanager
def _retryable(step: str) -> Iterator[None]:
    """Takes any error that is not one of the package's own for a fault of the machine, and raises `StepFailedError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, PrefectTensorFlowError) and not isinstance(error, StepFailedError):
            raise
        problem = str(error) if isinstance(error, StepFailedError) else f"{type(error).__name__}: {error}"
        log.warning("%s: attempt %d failed. %s", step, task_run.run_count, problem)
        raise StepFailedError(f"{step} failed. {problem}") from error
    finally:
        # A task in the user's own flow may be its last. It has given up the lease by now.
        if not session.current_run():
            outbox.flush()
