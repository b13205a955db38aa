"""The time of a search with one worker and with two. Each worker has a core of its own, in place of a machine."""

import contextlib
import json
import os
import subprocess
import sys
import time

import httpx
from harness import run_cases
from processes import COMMAND, timed
from speed import prefect_server

PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]
TRIALS = 16


@contextlib.contextmanager
def worker(pool, core, root, env):
    command = ["taskset", "--cpu-list", str(core), *PREFECT, "worker", "start", "--pool", pool, "--limit", "1"]
    with subprocess.Popen(command, cwd=root, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def search(data, root, workers, env):
    """Returns the seconds of a run that ends with its search, and whose records are stored already."""
    pool, quiet = f"pool-{workers}", {"cwd": root, "env": env, "check": True, "capture_output": True}
    subprocess.run([*PREFECT, "work-pool", "create", pool, "--type", "process"], **quiet)
    entrypoint = "prefect_tensorflow.flows.training_step:training_step_flow"
    deployments = [{"name": pool, "entrypoint": entrypoint, "work_pool": {"name": pool}}]
    (root / "prefect.yaml").write_text(json.dumps({"pull": [], "deployments": deployments}))
    subprocess.run([*PREFECT, "deploy", "--all"], **quiet)
    settings = {"name": pool, "data": {"train": str(data / "adult/train.csv")}, "target": "income"}
    settings |= {"tune": {"trials": TRIALS}, "steps": {"train": {"deployment": f"train-step/{pool}"}}}
    (spec := root / "spec.yaml").write_text(json.dumps(settings))
    with contextlib.ExitStack() as stack:
        for core in sorted(os.sched_getaffinity(0))[:workers]:
            stack.enter_context(worker(pool, core, root, env))
        timed(*COMMAND, "run", spec, "--until", "validate", env=env)
        while len(httpx.post(f"{env['PREFECT_API_URL']}/work_pools/{pool}/workers/filter").json()) < workers:
            time.sleep(0.5)
        return timed(*COMMAND, "run", spec, "--until", "train", env=env)[0]


def adult(data, root):
    with prefect_server(root) as env:
        one, two = (search(data, root, count, env | {"PREFECT_WORKER_QUERY_SECONDS": "1"}) for count in (1, 2))
    print(f"{TRIALS} trials: one worker {one:.0f} s, two {two:.0f} s: {one / two:.2f} times as fast")


if __name__ == "__main__":
    run_cases(__doc__, [adult])
