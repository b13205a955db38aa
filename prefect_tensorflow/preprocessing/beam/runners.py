"""Runs a function over elements as a Beam pipeline, on the runner that the spec names.

The pipeline is one chain that ends in storage, with no side outputs or metrics: Dask's runner gets anything else wrong
without a word. The function commits its own output, and must be harmless to repeat.
"""

import contextlib
import functools
import importlib.metadata
import json
import logging
import pickle
import re
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from prefect_tensorflow.errors import InvalidSpecError, PrefectTensorFlowError, StepFailedError, error_named, quoted
from prefect_tensorflow.execution import shutdown_hooks
from prefect_tensorflow.preprocessing.beam import local_workers
from prefect_tensorflow.preprocessing.beam.shipping import build_wheel, with_code
from prefect_tensorflow.spec.runtime import Beam
from prefect_tensorflow.spec.section import Custom
from prefect_tensorflow.storage.workspace import Workspace

T = TypeVar("T")

_ENCODED_ERROR = re.compile(r"prefect-tf-error:([0-9a-f]+)")
_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
_CONNECT_SECONDS = 10
# A pool of Python workers beside each task manager or executor, with a process for each core. It has Beam already.
_WORKER_POOL = {
    "environment_type": "EXTERNAL",
    "environment_config": "localhost:50000",
    "sdk_worker_parallelism": 0,
    "sdk_location": "container",
}

log = logging.getLogger(__name__)


class Apply:
    """Calls a function with an element, on a worker.

    Each runner turns exceptions into text in its own way, so an error is sent as hexadecimal digits, which survive them
    all. The function and the elements come pickled, so that a worker that has already loaded another version of the
    package can report the mismatch before it fails to load them.
    """

    def __init__(self, function: Callable[[Any], None]) -> None:
        self.pickled = pickle.dumps(function)
        self.version = _version()

    def __call__(self, element: bytes) -> None:
        try:
            if self.version != _version():
                raise InvalidSpecError(
                    f"beam: the worker on {socket.gethostname()} has loaded prefect-tensorflow {_version()}, and this "
                    f"run has {self.version}. Restart the workers."
                )
            _unpickled(self.pickled)(pickle.loads(element))
        except Exception as error:
            known = isinstance(error, PrefectTensorFlowError)
            name_and_message = [type(error).__name__, str(error) if known else f"{type(error).__name__}: {error}"]
            raise RuntimeError(f"prefect-tf-error:{json.dumps(name_and_message).encode().hex()}") from error


@functools.lru_cache(maxsize=1)
def _unpickled(function: bytes) -> Callable[[Any], None]:
    """The function, loaded once in each process."""
    return pickle.loads(function)


def run_pipeline(
    name: str,
    function: Callable[[T], None],
    elements: Sequence[T],
    settings: Beam,
    size: int,
    workspace: Workspace,
    *readers: Custom | None,
) -> None:
    """Calls `function` with each element on Beam's workers, and raises the error of any that fails.

    `size` is the elements' bytes, by which the local runner chooses its number of workers. `readers` are the
    plug-ins that the function needs.
    """

    def start(runner: Any, options: dict[str, Any], apply: Callable[[bytes], None]) -> Any:
        pipeline = beam.Pipeline(runner, PipelineOptions([], **options))
        pipeline | "Pieces" >> beam.Create(map(pickle.dumps, elements)) | name >> beam.Map(apply)
        return pipeline.run()

    try:
        if settings.runner == "local":
            workers = min(local_workers.count_for(settings, size), len(elements))
            mode = "multi_processing" if workers > 1 else "in_memory"
            options: dict[str, Any] = {"direct_running_mode": mode, "direct_num_workers": workers}
            with loopback_only(), local_workers.supervised():  # Not Beam's default runner, which downloads a binary.
                state = start(FnApiRunner(), options, Apply(function)).wait_until_finish()
        else:
            with tempfile.TemporaryDirectory() as folder, _with_marker(workspace, function) as checked:
                wheel = build_wheel(Path(folder))
                with _cluster_runner(settings, wheel) as (runner, options):
                    state = _outcome_of(start(runner, options, with_code(Apply(checked), wheel, *readers)))
    except Exception as error:
        if encoded := _ENCODED_ERROR.search(str(error)):
            raise error_named(*json.loads(bytes.fromhex(encoded[1]))) from error
        if settings.runner != "local" and (missing := _MISSING_MODULE.search(str(error))):
            advice = "Install prefect-tensorflow on every worker, for its dependencies."
            raise InvalidSpecError(f"beam: a worker lacks the module {missing[1]}. {advice}") from error
        raise
    if state not in ("DONE", None):
        raise StepFailedError(f"The Beam job ended as {state}.")


def _outcome_of(job: Any) -> str | None:
    """Waits for a job on a cluster, and cancels it if this process is interrupted."""
    # Dataflow's result has a method for the id, and a job server's only this attribute. Dask's has none.
    if job_id := job.job_id() if hasattr(job, "job_id") else getattr(job, "_job_id", None):
        log.info("The Beam job has the id %s.", job_id)
    with shutdown_hooks.if_interrupted(job.cancel):
        return job.wait_until_finish()


@contextlib.contextmanager
def _with_marker(workspace: Workspace, function: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """Yields `function`, wrapped so that a worker first looks for a file that lies under the root while we wait.

    So a worker does not write into a folder of the same name on its own disk. And a job that the run has given up ends
    with its next element, which matters because not every job server passes a cancellation on to its engine.
    """
    marker = f"probes/{uuid.uuid4().hex}"
    (workspace / marker).write(b"")
    try:
        with shutdown_hooks.if_interrupted((workspace / marker).remove):
            yield functools.partial(_call_if_shared, workspace, marker, function)
    finally:
        (workspace / marker).remove()


def _call_if_shared(workspace: Workspace, marker: str, function: Callable[[T], None], element: T) -> None:
    if not (workspace / marker).exists():
        raise InvalidSpecError(
            f"root: the worker on {socket.gethostname()} does not see what the run writes to {workspace.url}. "
            "Use a bucket, or a folder that is mounted on all workers."
        )
    function(element)


@contextlib.contextmanager
def _cluster_runner(settings: Beam, wheel: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yields the Beam runner that the settings name, and its pipeline options."""
    if settings.runner == "dask":
        try:
            from apache_beam.runners.dask.dask_runner import DaskRunner
            from distributed import default_client
        except ImportError:
            raise InvalidSpecError("beam: the dask runner needs prefect-tensorflow[dask]. Install it.") from None
        try:
            # One piece to a task, which Dask then spreads over its workers.
            yield DaskRunner(), {"address": settings.address, "partition_size": 1}
        finally:
            # Beam leaves its client open, and all later use of Dask in this process would go to that cluster.
            with contextlib.suppress(ValueError):
                default_client().close()
        return
    if settings.address:
        _require_job_server(settings.address)
        name, options = "PortableRunner", {**_WORKER_POOL, "job_endpoint": settings.address, **settings.options}
    else:
        # With the wheel, Beam's stock image installs the dependencies.
        others = settings.options.get("extra_packages", [])
        packages = [str(wheel), *(others if isinstance(others, list) else [others])]
        name, options = settings.runner, {**settings.options, "extra_packages": packages}
    try:
        runner = beam.runners.create_runner(name)
    except (ValueError, ImportError) as error:
        raise InvalidSpecError(f"beam.runner: it must be local, dask, flink, spark or one of Beam's. {error}") from None
    with loopback_only():
        yield runner, options


def _require_job_server(address: str) -> None:
    """Raises unless a job server answers. Beam's own errors for that name neither the address nor the cause."""
    with grpc.insecure_channel(address) as channel:
        server = beam_job_api_pb2_grpc.JobServiceStub(channel)
        try:
            grpc.channel_ready_future(channel).result(_CONNECT_SECONDS)
            server.GetJobs(beam_job_api_pb2.GetJobsRequest(), timeout=_CONNECT_SECONDS)
        except grpc.FutureTimeoutError:
            advice = "Start it, or correct the address, which is written as host:port."
            raise StepFailedError(f"beam.address: no job server answers at {quoted(address)}. {advice}") from None
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:  # A busy server is left to Beam, which waits longer.
                advice = "Give the port of the job service, which is 8099 by default."
                raise InvalidSpecError(f"beam.address: {quoted(address)} is no job server. {advice}") from None


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Patches `grpc.server`, so that the servers that Beam starts listen on the loopback interface only.

    They take no password, and Beam binds them to all interfaces with no option to say otherwise.
    """
    make_server = grpc.server

    def server_on_loopback(*args: Any, **kwargs: Any) -> grpc.Server:
        server = make_server(*args, **kwargs)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda address: add_port(f"127.0.0.1:{address.rpartition(':')[2]}")
        return server

    with mock.patch.object(grpc, "server", server_on_loopback):
        yield


@functools.cache
def _version() -> str:
    return importlib.metadata.version("prefect-tensorflow")
