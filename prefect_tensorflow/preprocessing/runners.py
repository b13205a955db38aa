"""Runs a function over elements as a Beam pipeline, on the runner that the spec names.

The pipeline is one chain that ends in storage, with no side outputs or metrics: Dask's runner gets anything else wrong
without a word. The function commits its own output, and must be harmless to repeat.
"""

import contextlib
import importlib.metadata
import json
import os
import re
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from unittest import mock

import apache_beam as beam
import grpc
import psutil
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from prefect_tensorflow.errors import InvalidSpecError, PrefectTensorFlowError, StepFailedError, error_named
from prefect_tensorflow.spec.runtime import Beam

T = TypeVar("T")

_BYTES_WORTH_A_WORKER = 48 << 20
"""A worker process takes about as long to start as this much CSV takes to preprocess."""
_CARRIED_ERROR = re.compile(r"prefect-tf-error:([0-9a-f]+)")


class Apply(beam.DoFn):
    """Runners turn exceptions into text in ways of their own, so ours travel in a form that survives them all."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        self.function = function
        self.version = _version()

    def process(self, element: Any) -> Iterator[None]:
        try:
            if self.version != _version():
                raise InvalidSpecError(
                    f"beam: the worker on {socket.gethostname()} has prefect-tensorflow {_version()}, and this run "
                    f"has {self.version}. Install the same version on both."
                )
            self.function(element)
        except Exception as error:
            known = isinstance(error, PrefectTensorFlowError)
            carried = [type(error).__name__, str(error) if known else f"{type(error).__name__}: {error}"]
            raise RuntimeError(f"prefect-tf-error:{json.dumps(carried).encode().hex()}") from error
        yield None


def run_pipeline(name: str, function: Callable[[T], None], elements: Sequence[T], settings: Beam, size: int) -> None:
    """`size` is the elements' bytes, by which the local runner chooses its number of workers."""
    workers = min(settings.workers or min(_cores(), 1 + size // _BYTES_WORTH_A_WORKER), len(elements))
    try:
        with _runner(settings, workers) as (runner, options):
            pipeline = beam.Pipeline(runner, PipelineOptions([], **options))
            pipeline | "Pieces" >> beam.Create(elements) | name >> beam.ParDo(Apply(function))
            state = pipeline.run().wait_until_finish()
    except Exception as error:
        if carried := _CARRIED_ERROR.search(str(error)):
            raise error_named(*json.loads(bytes.fromhex(carried[1]))) from error
        raise
    if state not in ("DONE", None):
        raise StepFailedError(f"The Beam job ended as {state}.")


@contextlib.contextmanager
def _runner(settings: Beam, workers: int) -> Iterator[tuple[Any, dict[str, Any]]]:
    if settings.runner == "dask":
        try:
            from apache_beam.runners.dask.dask_runner import DaskRunner
        except ImportError:
            raise InvalidSpecError("beam: the dask runner needs prefect-tensorflow[dask]. Install it.") from None
        # One piece to a task, which Dask then spreads over its workers.
        yield DaskRunner(), {"address": settings.address, "partition_size": 1}
        return
    if settings.runner != "local":
        with loopback_only():
            yield settings.runner, dict(settings.options)
        return
    # By name, because Beam's default runner downloads a binary.
    mode = "multi_processing" if workers > 1 else "in_memory"
    with loopback_only(), _dying_with_workers():
        yield FnApiRunner(), {"direct_running_mode": mode, "direct_num_workers": workers}


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Beam's servers take no password, and it binds them to all interfaces with no option to say otherwise."""
    make_server = grpc.server

    def server(*arguments: Any, **options: Any) -> Any:
        made = make_server(*arguments, **options)
        bind = made.add_insecure_port
        made.add_insecure_port = lambda address: bind(f"127.0.0.1:{address.rpartition(':')[2]}")
        return made

    with mock.patch.object(grpc, "server", server):
        yield


@contextlib.contextmanager
def _dying_with_workers() -> Iterator[None]:
    """Beam waits for ever for a worker that was killed. Dying too turns that into a failed attempt."""
    run_worker = local_job_service.SubprocessSdkWorker.run

    def run(worker: Any) -> None:
        try:
            run_worker(worker)
        except RuntimeError:
            os.kill(os.getpid(), signal.SIGKILL)

    with mock.patch.object(local_job_service.SubprocessSdkWorker, "run", run):
        yield


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def _version() -> str:
    return importlib.metadata.version("prefect-tensorflow")
