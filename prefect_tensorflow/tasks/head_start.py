"""Begins a run's preprocessing while the temporary Prefect server comes up. The flow's first task takes it over."""

import atexit
import contextlib
import logging
import queue
import threading
from concurrent.futures import Future
from logging.handlers import QueueHandler

from prefect_tensorflow.errors import PrefectTensorFlowError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.spec import Spec, StepName
from prefect_tensorflow.steps import train
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.workspace import Workspace

_SECONDS_TO_STOP = 2
"""Enough to end a child process. The thread itself may take long to hash a file, which does no harm."""


class HeadStart:
    """A run that holds its lease, and whose first attempt at `preprocess` is under way in a thread."""

    def __init__(self, run: Run) -> None:
        self.run, self.lease = run, contextlib.ExitStack()
        self.lease.enter_context(run.writing())
        atexit.register(self.lease.close)  # In case the flow never begins.
        self._dataset: Future[Dataset] = Future()
        self._records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="head start", daemon=True)
        self._thread.start()
        self.lease.callback(self._stop)

    def dataset(self, run_log: logging.Handler) -> Dataset:
        """Waits for the attempt's result, or raises its error. Its log records, also earlier ones, go to `run_log`."""
        while not (self._dataset.done() and self._records.empty()):
            with contextlib.suppress(queue.Empty):
                run_log.handle(self._records.get(timeout=0.02))
        return self._dataset.result()

    def _stop(self) -> None:
        """Ends the attempt before the lease is released, if the flow has not waited for it."""
        if not self._dataset.done():
            self.run.cancelled.set()
            self._thread.join(_SECONDS_TO_STOP)

    def _work(self) -> None:
        keeper = QueueHandler(self._records)
        keeper.addFilter(lambda record: record.thread == self._thread.ident)
        progress.send_logs_to(keeper)
        try:
            self.run.start_clock("preprocess")
            self._dataset.set_result(preprocess(self.run))
        except BaseException as error:
            self._dataset.set_exception(error)
        finally:
            logging.getLogger("prefect_tensorflow").removeHandler(keeper)


_waiting: list[HeadStart] = []
"""The head start whose result no task has taken yet, if there is one."""


def begin(spec: Spec, until: StepName | None, force: StepName | None) -> None:
    """Begins the run of the training flow that this process calls next, unless it needs a block from the server."""
    queries = [spec.data.query, *(table.query for table in spec.data.related)]
    if spec.storage.credentials or any(query and query.block for query in queries):
        return
    with contextlib.suppress(PrefectTensorFlowError, OSError):  # The flow meets the error again, and records it.
        _waiting.append(HeadStart(Run(spec, Workspace.of(spec), force, warms_up=train.warm_up_for(spec, until))))


def waiting() -> HeadStart | None:
    return _waiting[0] if _waiting else None


def take() -> HeadStart | None:
    """Like `waiting`, but only once, so that a retry does the work anew."""
    return _waiting.pop() if _waiting else None
