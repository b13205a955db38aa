"""Begins a command's work while the temporary Prefect server comes up. The flow's tasks take it over."""

import atexit
import contextlib
import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from logging.handlers import QueueHandler
from typing import Any

from prefect_tensorflow.errors import PrefectTensorFlowError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.spec import Spec, StepName
from prefect_tensorflow.steps import train
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.validate import validate
from prefect_tensorflow.storage.workspace import Workspace

Steps = dict[str, Callable[[Run], Any]]
"""The work of a flow's first tasks, by their names and in their order."""

_SECONDS_TO_STOP = 2
"""Enough to end a child process. The thread itself may take long to hash a file, which does no harm."""


@dataclass
class _Attempt:
    outcome: Future[Any] = field(default_factory=Future)
    records: queue.SimpleQueue[logging.LogRecord] = field(default_factory=queue.SimpleQueue)


class HeadStart:
    """A run whose first attempts at its first steps are made in a thread, until the flow has begun."""

    def __init__(self, run: Run, steps: Steps, needs_lease: bool) -> None:
        self.run, self.held = run, contextlib.ExitStack()
        if needs_lease:
            self.held.enter_context(run.writing())
        atexit.register(self.held.close)  # In case the flow never begins.
        first = _Attempt()
        self._steps, self._attempts = steps, {next(iter(steps)): first}
        self._lock, self._has_flow_begun = threading.Lock(), False
        self._thread = threading.Thread(target=self._work, args=[first], name="head start", daemon=True)
        self._thread.start()
        self.held.callback(self._stop)

    def hand_over(self) -> Run:
        """Returns the run, and begins no further step. If one after the first has begun, it waits for that."""
        with self._lock:
            self._has_flow_begun = True
        if len(self._attempts) > 1:
            self._thread.join()
        return self.run

    def has_begun(self, step: str) -> bool:
        return step in self._attempts

    def result_of(self, step: str, run_log: logging.Handler) -> Any:
        """Waits for the attempt's result, or raises its error. Its log records, also earlier ones, go to `run_log`.

        It does so only once, so that a retry does the work anew.
        """
        attempt = self._attempts.pop(step)
        try:
            while not (attempt.outcome.done() and attempt.records.empty()):
                with contextlib.suppress(queue.Empty):
                    run_log.handle(attempt.records.get(timeout=0.02))
        except BaseException:
            self._stop()
            raise
        self._thread.join()
        return attempt.outcome.result()

    def _stop(self) -> None:
        """Ends an attempt that nobody waits for any more."""
        if self._thread.is_alive():
            self.run.cancelled.set()
            self._thread.join(_SECONDS_TO_STOP)

    def _work(self, attempt: _Attempt) -> None:
        first, *later = self._steps
        self._make(first, attempt)
        for step in later:
            with self._lock:
                if self._has_flow_begun or attempt.outcome.exception():
                    return
                attempt = self._attempts[step] = _Attempt()
            self._make(step, attempt)

    def _make(self, step: str, attempt: _Attempt) -> None:
        keeper = QueueHandler(attempt.records)
        keeper.addFilter(lambda record: record.thread == self._thread.ident)
        progress.send_logs_to(keeper)
        try:
            self.run.start_clock(step)
            attempt.outcome.set_result(self._steps[step](self.run))
        except BaseException as error:
            attempt.outcome.set_exception(error)
        finally:
            logging.getLogger("prefect_tensorflow").removeHandler(keeper)


current: HeadStart | None = None
"""The command's head start, if it has one. A command calls one flow, and that once."""


def begin_training(spec: Spec, until: StepName | None, force: StepName | None) -> None:
    """Begins the run of the training flow that this process calls next."""

    def check(run: Run) -> object:
        assert run.outputs.preprocess
        return validate(run, run.outputs.preprocess)

    def new_run() -> Run:
        return Run(spec, Workspace.of(spec), force, warms_up=train.warm_up_for(spec, until))

    steps: Steps = {"preprocess": preprocess}
    if until != "preprocess":
        steps["validate"] = check
    _begin(spec, new_run, steps, needs_lease=True)


def begin_prediction(spec: Spec, predict: Callable[[Run], object]) -> None:
    """Begins the work of the prediction flow that this process calls next."""
    _begin(spec, lambda: Run(spec, Workspace.of(spec)), {"predict": predict}, needs_lease=False)


def _begin(spec: Spec, new_run: Callable[[], Run], steps: Steps, needs_lease: bool) -> None:
    """Begins the steps, unless they need a block from the server."""
    global current
    if not (spec.storage.credentials or spec.data.names_secrets):
        with contextlib.suppress(PrefectTensorFlowError, OSError):  # The flow meets the error again, and records it.
            current = HeadStart(new_run(), steps, needs_lease)


def of_step(step: str) -> HeadStart | None:
    """Returns the head start, if it has an attempt at this step that no task has taken over yet."""
    return current if current and current.has_begun(step) else None
