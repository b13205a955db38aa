"""Deployments on a real server: a worker, a schedule, a crash and a pool for training."""

import json
import sys

import psutil
import pytest
import yaml
from servers import kill_tree, running
from support import COMMAND, REPOSITORY, run_steps, spec_file, wait_for

from prefect_tensorflow import Spec
from prefect_tensorflow.tasks.interruptions import AUTOMATION, HEARTBEAT_SECONDS

DEPLOY = REPOSITORY / "deploy"
PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]


def ended(server, deployment, state):
    return [run for run in server.runs_of(deployment["id"]) if run["state_name"] == state]


def test_the_automation_file_is_the_one_that_serve_creates():
    assert yaml.safe_load((DEPLOY / "crash-detection.yaml").read_text()) == AUTOMATION


def test_the_automation_outwaits_a_lost_heartbeat():
    assert AUTOMATION["trigger"]["within"] > 2 * HEARTBEAT_SECONDS


@pytest.mark.slow
@pytest.mark.long
def test_a_worker_runs_the_deployment_on_its_schedule_and_surplus_runs_are_dropped(prefect_server, tmp_path):
    server = prefect_server
    template = json.loads((DEPLOY / "kubernetes-gpu-pool.json").read_text())
    server.api("work_pools/", name="training-gpu", type="kubernetes", base_job_template=template)
    env = server.env | {
        "TRAINING_ROOT": str(tmp_path),
        "TRAINING_DATA": str(REPOSITORY / "examples" / "penguins" / "penguins.csv"),
        "TRAINING_IMAGE": "prefect-tensorflow:gpu",
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "PREFECT_CLI_PROMPT": "false",
    }
    from prefect.workers.process import ProcessWorker

    server.api(
        "work_pools/",
        name="training-process",
        type="process",
        base_job_template=ProcessWorker.get_default_base_job_template(),
    )
    server.api("work_pools/", name="training-docker", type="docker")
    with running(
        [*PREFECT, "deploy", "--prefect-file", DEPLOY / "prefect.yaml", "--all"],
        tmp_path / "deploy.log",
        env,
        cwd=tmp_path,
    ) as deploy:
        assert deploy.wait(120) == 0, (tmp_path / "deploy.log").read_text()
    assert all(server.deployment("train-model", name) for name in ("docker", "kubernetes-gpu"))
    deployment = server.deployment("train-model", "process")
    schedule = f"deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}"
    server.api(schedule, "PATCH", schedule={"interval": 10})
    server.api(f"deployments/{deployment['id']}/schedule", min_runs=20)

    with running(
        [*PREFECT, "worker", "start", "--pool", "training-process"], tmp_path / "worker.log", env, cwd=tmp_path
    ):
        (run,) = wait_for(
            lambda: ended(server, deployment, "Published") or ended(server, deployment, "Failed"), 240, pause=1
        )
        server.api(schedule, "PATCH", active=False)
    assert run["state_name"] == "Published", run["state"]["message"]
    assert [path.name for path in (tmp_path / "penguins" / "models").iterdir()] == ["1"]
    assert ended(server, deployment, "Cancelled")
    tasks = wait_for(lambda: (found := server.of_run("task_runs", run["id"])) and len(found) == 5 and found, pause=1)
    assert "train penguins" in [task["name"] for task in tasks]


@pytest.mark.slow
@pytest.mark.long
def test_a_run_whose_worker_died_ends_as_crashed_and_the_next_resumes_across_a_server_restart(prefect_server, folder):
    server = prefect_server
    path = spec_file(folder, name="zombie", train={"max_steps": 15_000, "xla": False, "checkpoint_every_steps": 500})
    serve = ([*COMMAND, "serve", path], folder / "log", server.env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"})
    run_steps(Spec.load(path), "validate")

    def set_patience(seconds):
        (automation,) = server.api("automations/filter", automations={"name": {"any_": [AUTOMATION["name"]]}})
        trigger = AUTOMATION["trigger"] | {"within": seconds}
        server.api(f"automations/{automation['id']}", "PUT", **AUTOMATION | {"trigger": trigger})

    with running(*serve) as worker:
        deployment = server.deployment("train-model", "zombie")
        set_patience(25)  # The run is killed sooner than that, so the test need not wait for the real 90 seconds.
        server.api(f"deployments/{deployment['id']}/create_flow_run")
        wait_for(lambda: list(folder.glob("runs/zombie/steps/checkpoints/latest.json")), 120)
        kill_tree(worker)
    assert not ended(server, deployment, "Crashed")
    with running(*serve):
        wait_for(lambda: ended(server, deployment, "Crashed"), 150, pause=1)
        set_patience(AUTOMATION["trigger"]["within"])
        server.api(f"deployments/{deployment['id']}/create_flow_run")
        wait_for(lambda: "Resuming from the checkpoint" in (folder / "log").read_text(), 120)
        server.stop()
        server.start()
        wait_for(lambda: ended(server, deployment, "Published"), 300, pause=1)
    assert [path.name for path in (folder / "runs" / "zombie" / "models").iterdir()] == ["1"]


@pytest.mark.slow
@pytest.mark.long
def test_the_crash_automation_leaves_a_finished_scheduled_run_alone(prefect_server, folder):
    server, path = prefect_server, spec_file(folder, name="punctual")

    def copy_of_the_automation(**changes):
        """A copy that does nothing when it fires, and waits less long."""
        trigger = AUTOMATION["trigger"] | {"within": 20, **changes}
        return server.api("automations/", name="copy", trigger=trigger, actions=[{"type": "do-nothing"}])["id"]

    def has_fired(automation):
        found = server.api("events/filter", filter={"resource": {"id": [f"prefect.automation.{automation}"]}})
        return any(run["id"] in json.dumps(event["payload"]) for event in found["events"])

    # The slower copy lacks the event for a run's end. Its false alarm shows that Prefect still needs that event.
    right, faulty = copy_of_the_automation(), copy_of_the_automation(expect=["prefect.flow-run.*"], within=25)
    with running([*COMMAND, "serve", path], folder / "log", server.env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}):
        address = f"deployments/{(deployment := server.deployment('train-model', 'punctual'))['id']}"
        server.api(address, "PATCH", schedules=[{"schedule": {"interval": 8}, "parameters": {"until": "preprocess"}}])
        server.api(f"{address}/schedule")
        run, *_ = wait_for(lambda: ended(server, deployment, "Stopped"), 240, pause=1)
        server.api(address, "PATCH", schedules=[])
        wait_for(lambda: has_fired(faulty), 120, pause=1)
    assert not has_fired(right)


@pytest.mark.slow
@pytest.mark.long
def test_training_queues_for_a_slot_and_runs_on_a_pool_of_its_own(prefect_server, folder):
    from prefect.workers.process import ProcessWorker

    server, entrypoints = prefect_server, {"cpu": "training:training_flow", "gpu": "training_step:training_step_flow"}
    steps = {"train": {"deployment": "train-step/on-gpu", "concurrency_limit": "gpu"}}
    spec = Spec.load(spec_file(folder, name="pools", steps=steps, train__refit=True))
    deployments = []
    for pool, entrypoint in entrypoints.items():
        template = ProcessWorker.get_default_base_job_template()
        server.api("work_pools/", name=pool, type="process", base_job_template=template)
        entrypoint = f"prefect_tensorflow.flows.{entrypoint}"
        deployments.append({"name": f"on-{pool}", "entrypoint": entrypoint, "work_pool": {"name": pool}})
    (folder / "prefect.yaml").write_text(json.dumps({"pull": [], "deployments": deployments}))
    env = server.env | {"PREFECT_WORKER_QUERY_SECONDS": "1", "PREFECT_CLI_PROMPT": "false"}
    with running([*PREFECT, "deploy", "--all"], folder / "log", env, cwd=folder) as deploy:
        assert deploy.wait(120) == 0, (folder / "log").read_text()
    whole, step = server.deployment("train-model", "on-cpu"), server.deployment("train-step", "on-gpu")
    server.api("v2/concurrency_limits/", name="gpu", limit=1, active_slots=1)

    def messages(run):
        return "\n".join(line["message"] for line in server.of_run("logs", run["id"]))

    with (
        running([*PREFECT, "worker", "start", "--pool", "cpu"], folder / "log", env, cwd=folder),
        running([*PREFECT, "worker", "start", "--pool", "gpu"], folder / "log", env, cwd=folder),
    ):
        run = server.api(
            f"deployments/{whole['id']}/create_flow_run", parameters={"spec": spec.model_dump(mode="json")}
        )
        wait_for(lambda: "Waiting for a slot" in messages(run), 180, pause=1)
        assert not server.runs_of(step["id"])
        server.api("v2/concurrency_limits/gpu", "PATCH", active_slots=0)
        (run,) = wait_for(lambda: ended(server, whole, "Published") or ended(server, whole, "Failed"), 240, pause=1)
    assert run["state_name"] == "Published", run["state"]["message"]
    trainings = server.runs_of(step["id"])
    assert run["work_pool_name"] == "cpu"
    assert [training["work_pool_name"] for training in trainings] == ["gpu", "gpu"]  # The second is the refit.
    assert all("epoch 1" in messages(training) for training in trainings)
    assert "epoch 1" not in messages(run)
    assert "evaluate: running" in messages(run)


@pytest.mark.slow
@pytest.mark.long
def test_the_workers_of_a_pool_share_a_search_and_a_lost_one_costs_only_its_trial(prefect_server, folder):
    from prefect.workers.process import ProcessWorker

    server, template = prefect_server, ProcessWorker.get_default_base_job_template()
    server.api("work_pools/", name="searching", type="process", base_job_template=template)
    entrypoint = "prefect_tensorflow.flows.training_step:training_step_flow"
    deployments = [{"name": "searching", "entrypoint": entrypoint, "work_pool": {"name": "searching"}}]
    (folder / "prefect.yaml").write_text(json.dumps({"pull": [], "deployments": deployments}))
    env = server.env | {"PREFECT_WORKER_QUERY_SECONDS": "1", "PREFECT_CLI_PROMPT": "false"}
    with running([*PREFECT, "deploy", "--all"], folder / "log", env, cwd=folder) as deploy:
        assert deploy.wait(120) == 0, (folder / "log").read_text()
    tune = {"trials": 6, "space": [{"key": "model.learning_rate", "low": 0.02, "high": 0.3}]}
    path = spec_file(folder, model="trees", tune=tune, steps={"train": {"deployment": "train-step/searching"}})
    worker = [*PREFECT, "worker", "start", "--pool", "searching", "--limit", "1"]

    def holders():
        files = folder.glob("runs/model/lease/searches/*/*/*.json")
        return {holder["pid"] for holder in (json.loads(file.read_text()) for file in files) if not holder["released"]}

    with (
        running(worker, folder / "one.log", env, cwd=folder) as one,
        running(worker, folder / "two.log", env, cwd=folder),
    ):
        wait_for(lambda: len(server.api("work_pools/searching/workers/filter")) == 2, 120, pause=0.5)
        with running([*COMMAND, "run", path], folder / "run.log", env) as run:
            wait_for(lambda: holders() & {child.pid for child in psutil.Process(one.pid).children(True)}, 180, 0.05)
            kill_tree(one)
            assert run.wait(300) == 0, (folder / "run.log").read_text()
    assert "in 2 runs side by side" in (folder / "run.log").read_text()
    assert "attempt 1 failed" not in (folder / "run.log").read_text()
    assert len(list(folder.glob("runs/model/steps/trials/*/*/manifest.json"))) == 6
    assert (folder / "runs/model/models/1/saved_model.pb").exists()
