"""Beam on a cluster gives what the local runner gives."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import free_ports, kill_tree, running
from shop_data import FROM_EVENTS, RELATED, write_shop
from support import REPOSITORY, chain, customers, new_run, output_of, run_steps, spec_in, wait_for, write_csv

from prefect_tensorflow import InvalidSpecError, Spec, StepFailedError
from prefect_tensorflow.preprocessing.beam import runners, shipping
from prefect_tensorflow.preprocessing.beam.shipping import build_wheel
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.workspace import Workspace

slow = pytest.mark.slow
DAYS = 24


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    for day in range(DAYS):
        write_csv(folder / "days" / f"{day}.csv", customers(seed=day))
    return folder


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """A client, and the processes of two workers, which have a working directory of their own."""
    from distributed import Client

    folder, (port,) = tmp_path_factory.mktemp("dask"), free_ports(1)
    on_loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *on_loopback]
        return stack.enter_context(running(command, folder / "log", cwd=folder))

    with contextlib.ExitStack() as stack:
        start("scheduler", "--port", port)
        workers = [start("worker", f"tcp://127.0.0.1:{port}", "--nthreads", 1, "--no-nanny") for _ in range(2)]
        client = stack.enter_context(Client(f"tcp://127.0.0.1:{port}", timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client, workers


def on_dask(dask):
    return {"runner": "dask", "address": dask[0].scheduler.address}


def contents(dataset):
    return dataset.identity, dataset.statistics.digest, dataset.rows


@slow
def test_a_root_that_workers_do_not_share_is_an_error(days, dask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidSpecError, match="does not see what the run writes"):
        output_of("preprocess", spec_in(days, data__train="days", root="/proc/self/cwd", beam=on_dask(dask)))


@slow
def test_a_worker_of_another_version_is_an_error(days, dask, monkeypatch):
    monkeypatch.setattr(runners, "_version", lambda: "0.0.1")
    with pytest.raises(InvalidSpecError, match=r"this run has 0\.0\.1"):
        output_of("preprocess", spec_in(days, name="older", data__train="days", beam=on_dask(dask)))


@slow
@pytest.mark.long
def test_dask_joins_related_tables_on_s3_as_the_local_runner_does(dask, s3, tmp_path, monkeypatch):
    write_shop(tmp_path / "shop", customers=60)
    s3.fs.put(str(tmp_path / "shop"), "bucket/dask-shop", recursive=True)
    local = output_of("preprocess", spec_in(tmp_path / "shop", data=FROM_EVENTS, target="buys"))

    jobs, run_pipeline = set(), runners.run_pipeline
    monkeypatch.setattr(runners, "run_pipeline", lambda name, *rest: jobs.add(name) or run_pipeline(name, *rest))
    monkeypatch.setattr("prefect_tensorflow.preprocessing.workers.LEAST_SHARED_BYTES", 1)
    monkeypatch.setattr("prefect_tensorflow.preprocessing.related.tables.stored.BUCKET_ROWS", 600)
    related = [table | {"files": f"s3://bucket/dask-shop/{table['files']}"} for table in RELATED]
    settings = {"data": FROM_EVENTS | {"related": related}, "root": "s3://bucket/dask-joins", "beam": on_dask(dask)}
    spec = spec_in(tmp_path, target="buys", **settings)
    run = chain(Run(spec, Workspace.of(spec, {"s3": s3.options}), in_process=True), "preprocess")
    assert jobs >= {"Read related tables", "Make rows", "Read keys", "Join", "Preprocess"}
    assert any(column.related == "lines" for column in local.schema.columns)
    assert contents(run.outputs.preprocess) == contents(local)


@slow
@pytest.mark.long
def test_dask_preprocesses_and_predicts_on_s3_with_both_workers_and_outlives_one(days, dask, s3):
    (client, workers), local = dask, spec_in(days, data__train="days")
    s3.fs.put(str(days / "days"), "bucket/dask-days", recursive=True)

    def on_s3(name):
        spec = spec_in(
            days, name=name, root="s3://bucket/dask", data__train="s3://bucket/dask-days", beam=on_dask(dask)
        )
        return Run(spec, Workspace.of(spec, {"s3": s3.options}), in_process=True)

    def tasks_done():
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    before, run = tasks_done(), chain(on_s3("whole"))
    assert contents(run.outputs.preprocess) == contents(output_of("preprocess", local))
    assert all(done > before[worker] + 1 for worker, done in tasks_done().items())

    run_steps(local)
    predict(run, ["s3://bucket/dask-days"], "s3://bucket/dask/scores.csv")
    predict(new_run(local), [str(days / "days")], str(days / "scores.csv"))
    assert s3.fs.cat("bucket/dask/scores.csv") == (days / "scores.csv").read_bytes()

    def pieces_done():
        return len(s3.fs.glob("bucket/dask/wounded/steps/pieces/*/manifest.json"))

    def kill_in_mid_job():
        wait_for(pieces_done, pause=0.01)
        kill_tree(workers[0])
        return pieces_done()

    with ThreadPoolExecutor() as pool:
        done_at_kill = pool.submit(kill_in_mid_job)
        wounded = chain(on_s3("wounded"), "preprocess").outputs.preprocess
    assert done_at_kill.result() < DAYS
    assert contents(wounded) == contents(run.outputs.preprocess)


@slow
def test_the_portable_job_service_gets_the_package_and_writes_the_same_records(days, tmp_path):
    from apache_beam.runners.portability.local_job_service import LocalJobServicer

    service = LocalJobServicer(str(tmp_path))
    with runners.loopback_only():
        options = {"job_endpoint": f"127.0.0.1:{service.start_grpc_server(0)}", "environment_type": "LOOPBACK"}
    try:
        beam = {"runner": "PortableRunner", "options": options}
        portable = output_of("preprocess", spec_in(days, name="portable", data__train="days", beam=beam))
        assert list(tmp_path.rglob("*prefect_tensorflow-*.whl"))
    finally:
        service.stop()
    assert contents(portable) == contents(output_of("preprocess", spec_in(days, data__train="days")))


def test_an_unknown_runner_is_an_error(folder):
    with pytest.raises(InvalidSpecError, match=r"beam\.runner: .*Flnk"):
        output_of("preprocess", spec_in(folder, beam={"runner": "Flnk"}))


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("deploy/beam/*.yaml")), ids=lambda path: path.stem)
def test_an_example_names_only_options_that_beam_has(path):
    from apache_beam.options.pipeline_options import PipelineOptions

    assert set(Spec.load(path).beam.options) <= set(PipelineOptions([]).get_all_options())


@slow
def test_a_worker_can_load_the_job_without_the_package(tmp_path):
    from apache_beam.internal import pickler

    call = shipping.with_code(print, build_wheel(tmp_path), None)
    program = (
        "import sys; from apache_beam.internal import pickler; call = pickler.loads(sys.stdin.buffer.read()); "
        "print('prefect_tensorflow' in sys.modules); call(1); print(sys.modules['prefect_tensorflow'].__file__)"
    )
    finished = subprocess.run(
        [sys.executable, "-c", program], input=pickler.dumps(call), capture_output=True, check=True
    )
    was_imported, element, origin = finished.stdout.decode().splitlines()
    assert was_imported == "False"
    assert element == "1"
    assert "/prefect-tf-" in origin


def test_a_job_server_that_is_not_there_is_named(folder, monkeypatch):
    monkeypatch.setattr(runners, "_CONNECT_SECONDS", 0.1)
    with pytest.raises(StepFailedError, match="no job server answers"):
        output_of("preprocess", spec_in(folder, beam={"runner": "flink", "address": f"127.0.0.1:{free_ports(1)[0]}"}))


def test_the_port_of_another_service_is_named(folder):
    import grpc

    server = grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with pytest.raises(InvalidSpecError, match=f'beam.address: "{address}" is no job server'):
            output_of("preprocess", spec_in(folder, beam={"runner": "flink", "address": address}))
    finally:
        server.stop(0)
