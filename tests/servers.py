"""Real servers on loopback."""

import contextlib
import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest
from support import wait_for

BUSY = 503
"""Prefect answers so while its SQLite database is locked, and expects to be asked again."""


def program(name, folders=()):
    """The path of a program that tests may do without, except in CI. It may be on the PATH or in `folders`."""
    if not (path := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *folders]))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def beam_workers(flow):
    """The forks of a flow's child. Above them are that child, its supervisor, the fork server and the flow."""
    try:
        tree = psutil.Process(flow.pid).children(recursive=True)
        deepest = [process for process in tree if flow.pid in [parent.pid for parent in process.parents()[3:4]]]
        return [process for process in deepest if process.cmdline() == process.parent().cmdline()]
    except psutil.NoSuchProcess:
        return []


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_tree(process):
    """Kills a process that a test started, and all that it started."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextlib.contextmanager
def running(arguments, log, env=None, **options):
    with open(log, "ab") as output:
        process = subprocess.Popen(
            list(map(str, arguments)), stdout=output, stderr=output, env=os.environ | (env or {}), **options
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process)


class Server:
    process_options = {}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._running = contextlib.ExitStack()
        started = running(self.arguments, self.folder / "log", self.server_env, **self.process_options)
        self.process = process = self._running.enter_context(started)

        def is_up():
            assert process.poll() is None, (self.folder / "log").read_text()[-2000:]
            with contextlib.suppress(httpx.HTTPError, OSError):
                return self.answers()
            return False

        try:
            wait_for(is_up, 180, pause=0.3)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self._running.close()


class PrefectServer(Server):
    def __init__(self, folder, port=None):
        """With the `port` of a server that runs already, it only asks that one."""
        port = port or free_ports(1)[0]
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        self.env = {"PREFECT_API_URL": f"{self.url}/api"}
        self.server_env = self.env | {
            "PREFECT_HOME": str(folder),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        }
        self.arguments = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port]

    def answers(self):
        return httpx.get(f"{self.url}/api/health").is_success

    def api(self, path, method="POST", **body):
        def answer():
            response = httpx.request(
                method, f"{self.url}/api/{path}", json=None if method == "GET" else body, timeout=60
            )
            return response.status_code != BUSY and response

        response = wait_for(answer, pause=1)
        response.raise_for_status()
        return response.json() if response.content else None

    def deployment(self, flow, name):
        """The deployment of this flow with this name, once it exists."""
        names = {"flows": {"name": {"any_": [flow]}}, "deployments": {"name": {"any_": [name]}}}
        return wait_for(lambda: self.api("deployments/filter", **names), 120, pause=0.5)[0]

    def finished(self, run):
        """The flow run, once it has ended."""
        address = f"flow_runs/{run['id']}"
        wait_for(lambda: self.api(address, "GET")["end_time"], 240, pause=0.3)
        return self.api(address, "GET")

    def runs_named(self, name):
        return self.api("flow_runs/filter", flow_runs={"name": {"like_": f"{name} "}}, sort="START_TIME_ASC")

    def runs_of(self, deployment):
        return self.api("flow_runs/filter", deployments={"id": {"any_": [deployment]}}, sort="EXPECTED_START_TIME_ASC")

    def of_run(self, kind, run):
        by_run = (
            {"flow_runs": {"id": {"any_": [run]}}} if kind != "logs" else {"logs": {"flow_run_id": {"any_": [run]}}}
        )
        return self.api(f"{kind}/filter", **by_run)


class S3Server(Server):
    KEY, SECRET = "test-key", "test-secret-6c1f9a"

    def __init__(self, folder):
        import s3fs

        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        identity = {
            "name": "test",
            "credentials": [{"accessKey": self.KEY, "secretKey": self.SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
        self.folder, self.server_env = folder, {}
        self.options = {"key": self.KEY, "secret": self.SECRET, "endpoint_url": f"http://127.0.0.1:{ports['s3.port']}"}
        self.env = {
            "AWS_ACCESS_KEY_ID": self.KEY,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_ENDPOINT_URL": self.options["endpoint_url"],
        }
        self.fs = s3fs.S3FileSystem(**self.options, use_listings_cache=False)
        self.arguments = [
            *(
                program("weed"),
                "server",
                f"-dir={folder}",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-master.telemetry=false",
                "-master.peers=none",  # Or it first waits to elect itself.
            ),
            *("-master.volumeSizeLimitMB=256", "-volume.max=100", "-s3", "-s3.port.iceberg=0"),
            f"-s3.config={folder / 'identities.json'}",
            *(f"-{name}={port}" for name, port in ports.items()),
        ]

    def answers(self):
        httpx.get(self.options["endpoint_url"])
        if not self.fs.exists("bucket"):
            self.fs.mkdir("bucket")
        self.fs.pipe_file("bucket/ready", b"yes")
        return True


class PostgresServer(Server):
    """A new cluster that only takes a password, over TCP. It has the user `shop` and the database `postgres`."""

    PASSWORD = "s3cret/@:%pw6c1f9a"

    def __init__(self):
        initdb = Path(program("initdb", sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True))).resolve()
        # Not under pytest's temporary folder, which only its owner may enter.
        self.folder, self.server_env = Path(tempfile.mkdtemp(prefix="postgres-")), {}
        self.process_options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self.folder, "nobody")
            self.process_options |= {"user": "nobody", "group": 65534, "extra_groups": []}
        (self.folder / "password").write_text(self.PASSWORD)
        (self.folder / "password").chmod(0o644)
        login = ["--username=shop", "--pwfile=password", "--auth=scram-sha-256"]
        creation = [initdb, "data", *login, "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(creation, check=True, stdout=subprocess.DEVNULL, **self.process_options)
        (port,) = free_ports(1)
        self.url = f"postgresql://shop@127.0.0.1:{port}/postgres"
        self.arguments = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def stop(self):
        self.process.send_signal(signal.SIGINT)  # A kill would leave its shared memory behind.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        super().stop()

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, password=self.PASSWORD, autocommit=True)

    def execute(self, sql):
        with self.connect() as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def answers(self):
        import psycopg

        with contextlib.suppress(psycopg.OperationalError):
            return self.execute("select 1")
        return False


class AzureServer(Server):
    """Azurite, with the account `test` and the container `box`."""

    KEY = "ZHVtbXkta2V5LTZjMWY5YQ=="

    def __init__(self, folder):
        (port,) = free_ports(1)
        self.folder, self.url = folder, f"http://127.0.0.1:{port}/test"
        self.server_env = {"AZURITE_ACCOUNTS": f"test:{self.KEY}"}
        connection = f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={self.KEY};BlobEndpoint={self.url};"
        self.options = {"connection_string": connection}
        self.arguments = [
            *(program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port, "--silent"),
            *("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"),
        ]

    def answers(self):
        from azure.storage.blob import BlobServiceClient

        httpx.get(self.url)
        service = BlobServiceClient.from_connection_string(self.options["connection_string"])
        self.box = service.create_container("box")
        return True
