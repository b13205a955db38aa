"""The whole flow on a real S3 server, and on a filesystem of another kind."""

import json
import subprocess
import sys
import uuid

import fsspec
import psutil
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from servers import beam_workers, running
from support import (
    COMMAND,
    assert_same_weights,
    chain,
    customers,
    new_run,
    run_steps,
    spec_file,
    spec_in,
    wait_for,
    write_csv,
)

from prefect_tensorflow import Spec
from prefect_tensorflow.preprocessing import shards
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(s3, folder):
    url = f"s3://bucket/{uuid.uuid4().hex}"
    for day in range(2):
        s3.fs.put_file(str(write_csv(folder / "days" / f"{day}.csv", customers(seed=day))), f"{url}/days/{day}.csv")
    return url


@pytest.mark.long
def test_only_one_can_create_a_file_and_others_writes_are_seen(s3, bucket, folder):
    file = Location.of(f"{bucket}/lock", {"s3": s3.options})
    assert file.create(b"1") is True
    assert file.create(b"2") is False
    assert file.read() == b"1"
    spec = spec_in(folder, root=bucket, data__train=f"{bucket}/days/*.csv")

    def rows():
        return chain(
            Run(spec, Workspace.of(spec, {"s3": s3.options}), in_process=True), "validate"
        ).outputs.preprocess.rows.read

    assert rows() == 800
    upload = "import s3fs, sys; s3fs.S3FileSystem().put_file(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", upload, folder / "data.csv", f"{bucket}/days/2.csv"], env=s3.env, check=True)
    assert rows() == 1200


@pytest.mark.long
def test_a_run_survives_a_restart_of_the_store_and_keeps_its_credentials_secret(s3, bucket, folder, prefect_server):
    save = "import json, prefect_tensorflow as p; p.StorageCredentials(secrets=json.loads(input())).save('lake')"
    subprocess.run(
        [sys.executable, "-c", save],
        input=json.dumps(s3.options),
        text=True,
        env=prefect_server.env | {"PREFECT_HOME": str(folder)},
        check=True,
    )
    train = {"max_steps": 3000, "checkpoint_every_steps": 100}
    settings = {"root": bucket, "data__train": f"{bucket}/days", "storage__credentials": ["lake"], "beam__workers": 2}
    spec, seen = (
        spec_file(folder, name="remote", train=train, steps__train={"retries": 8, "backoff": 1.5}, **settings),
        set(),
    )
    with running([*COMMAND, "run", spec], folder / "log", prefect_server.env) as flow:
        workers = set()

        def has_checkpoint():
            assert flow.poll() is None, (folder / "log").read_text()
            workers.update(beam_workers(flow))
            seen.update(" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
            return s3.fs.exists(f"{bucket}/remote/steps/checkpoints/latest.json")

        wait_for(has_checkpoint, 200)
        s3.stop()
        s3.start()
        assert flow.wait(300) == 0, (folder / "log").read_text()

    assert [path.rpartition("/")[2] for path in s3.fs.ls(f"{bucket}/remote/models")] == ["1"]
    s3.fs.get(f"{bucket}/remote/models/1", str(folder / "fetched"), recursive=True)
    assert_same_weights(folder / "fetched", run_steps(spec_in(folder, data__train="days", train=train)).model)
    (run,) = prefect_server.runs_named("remote")
    shown = [
        run,
        prefect_server.of_run("logs", run["id"]),
        prefect_server.of_run("artifacts", run["id"]),
        seen,
        (folder / "log").read_text(),
    ]
    assert workers
    assert any(str(spec) in line for line in seen)  # Each step runs in a fork of the command.
    assert s3.SECRET not in str([shown, s3.fs.cat(f"{bucket}/remote", recursive=True, on_error="omit")])
    remote = Run(Spec.load(spec), Workspace.of(Spec.load(spec), {"s3": s3.options}), in_process=True)
    clean(remote, dry_run=False)
    assert predict(remote, [f"{bucket}/days"], f"{bucket}/scored.parquet").rows == 800


class FarFileSystem(MemoryFileSystem):
    protocol = "far"
    store, pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("far://"))


def test_another_filesystem_works_with_less_local_disk_than_data(tmp_path, monkeypatch):
    fsspec.register_implementation("far", FarFileSystem, clobber=True)
    for day in range(12):
        FarFileSystem().put_file(
            str(write_csv(tmp_path / "day.csv", customers(2500, seed=day))), f"far://lake/days/{day}.csv"
        )
    sizes, path = [], shards.Staging.path

    def measured(self, file):
        copy = path(self, file)
        sizes.append(sum(other.stat().st_size for other in copy.parent.iterdir()))
        return copy

    monkeypatch.setattr(shards.Staging, "path", measured)
    data = {"train": "far://lake/days", "record_compression": "none"}
    spec = spec_in(tmp_path, root="far://lake/runs", data=data, storage__staging_mb=1, train__input={"cache_mb": 0})
    run = chain(new_run(spec))
    assert sum(shard.file.size for shard in run.outputs.preprocess.shards["train"]) > 2e6
    assert 0.5e6 < max(sizes) <= 1e6
    assert run.outputs.export.metrics["auc"] > 0.9
    assert run_steps(spec).status == "unchanged"
