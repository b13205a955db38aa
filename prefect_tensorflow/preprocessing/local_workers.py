"""The worker processes of Beam's local runner."""

import contextlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import psutil
from apache_beam.runners.portability.local_job_service import SubprocessSdkWorker
from apache_beam.runners.worker.sdk_worker import SdkHarness

from prefect_tensorflow.spec.runtime import Beam

_BYTES_WORTH_A_WORKER = 48 << 20
"""A new process takes about as long to import Beam as this much CSV takes to preprocess."""

_forks: ProcessPoolExecutor | None = None


def count_for(settings: Beam, size: int) -> int:
    """How many workers share `size` bytes."""
    return settings.workers or min(_cores(), 1 + size // _BYTES_WORTH_A_WORKER)


def fork_ahead(settings: Beam, size: int) -> None:
    """Copies of this process save the workers their imports. They serve its later jobs of up to `size` bytes.

    Call it before the process has used gRPC, TensorFlow or remote storage, whose threads a fork would lose.
    """
    global _forks
    if sys.platform == "linux" and settings.runner == "local" and (count := count_for(settings, size)) > 1:
        _forks = ProcessPoolExecutor(count, multiprocessing.get_context("fork"))
        _forks.submit(int)  # The pool forks when it is first used.


@contextlib.contextmanager
def supervised() -> Iterator[None]:
    """Beam waits for ever for a worker that was killed. Dying too turns that into a failed attempt."""
    run_in_new_process = SubprocessSdkWorker.run

    def run(worker: SubprocessSdkWorker) -> None:
        try:
            if _forks:
                _forks.submit(_serve, worker._control_address, worker._worker_id).result()
            else:
                run_in_new_process(worker)
        except Exception:
            os.kill(os.getpid(), signal.SIGKILL)

    with mock.patch.object(SubprocessSdkWorker, "run", run):
        yield


def _serve(control_address: str, worker_id: str) -> None:
    SdkHarness(control_address, worker_id=worker_id).run()


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
