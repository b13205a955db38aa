"""Scheduled scores with a real Prefect server: the command, the deployments, and kills."""

import json
import random
import shutil

import pytest
from databases import insert
from score_databases import ScoreDatabase
from servers import running
from support import (
    COMMAND,
    REPOSITORY,
    SMALL_TREES,
    command,
    customers,
    exhaustive,
    long,
    new_run,
    published,
    spec_file,
    spec_in,
    wait_for,
    write_csv,
)

from prefect_tensorflow import InvalidSpecError, Spec
from prefect_tensorflow.deployments import deployments_of
from prefect_tensorflow.steps import file_scoring

pytestmark = pytest.mark.slow
FILES = {"input": "new/*.csv", "output": "scores/{date}.csv"}
ROWS = 100_000
"""Several batches, and more than SQLite holds in memory before it changes its file."""


def scoring_spec(folder, **settings):
    """Gives the folder a published model, and returns the path of a spec with these further settings."""
    published(folder, **SMALL_TREES)
    return spec_file(folder, **SMALL_TREES, steps__predict__retry_delay_seconds=0, **settings)


def events_of(server, name, kind="scoring"):
    resource = {"id": [f"prefect-tensorflow.model.{name}"]}
    found = server.api(
        "events/filter", filter={"event": {"prefix": [f"prefect-tensorflow.{kind}"]}, "resource": resource}
    )
    return found["events"]


def test_a_spec_is_served_with_the_deployments_that_it_has_a_use_for(tmp_path):
    assert len(deployments_of(spec_in(tmp_path), None)) == 3
    monitor = {"log": True, "cron": "0 6 * * *"}
    spec = spec_in(tmp_path, export__approval=True, score=FILES | {"cron": "0 4 * * *"}, monitor=monitor)
    *_, promotion, scoring, monitoring = deployments_of(spec, "0 3 * * 0")
    assert (promotion.full_name, scoring.full_name) == ("promote-model/model", "score/model")
    assert not promotion.schedules
    assert [each.schedules[0].schedule.cron for each in (scoring, monitoring)] == ["0 4 * * *", "0 6 * * *"]
    assert scoring.concurrency_options.collision_strategy == "ENQUEUE"
    with pytest.raises(InvalidSpecError, match=r'score\.cron: "nightly" is no cron expression'):
        deployments_of(spec_in(tmp_path, score=FILES | {"cron": "nightly"}), None)


def test_predict_alone_does_what_the_spec_says(prefect_server, tmp_path):
    path, rows = scoring_spec(tmp_path, score=FILES), customers(300, seed=1)

    def predict(*arguments):
        return command("predict", path, *arguments, env=prefect_server.env)

    write_csv(tmp_path / "new/a.csv", rows | {"age": [100 * age for age in rows["age"]]})
    rejected = predict()
    assert rejected.returncode == 3, rejected.stderr
    assert not (tmp_path / "scores").exists()

    write_csv(tmp_path / "new/a.csv", rows)
    result = json.loads(predict("--as-of", "2024-06-01", "--keep", "plan", "--json").stdout)
    assert (result["status"], result["rows"], result["output"]) == ("scored", 300, f"{tmp_path}/scores/2024-06-01.csv")
    assert '"plan","prediction"' in (tmp_path / "scores/2024-06-01.csv").read_text()

    unchanged = predict()
    assert unchanged.returncode == 0
    assert "nothing new to score" in unchanged.stdout

    without_output = predict(tmp_path / "new/a.csv")
    assert without_output.returncode == 2
    assert "output: name the file for the predictions" in without_output.stderr


def test_a_stop_by_monitor_is_recorded_and_emits_an_event(prefect_server, tmp_path):
    path, rows = scoring_spec(tmp_path, monitor={"log": True}), customers(300, seed=1)
    write_csv(tmp_path / "new.csv", rows | {"age": [100 * age for age in rows["age"]]})
    file_scoring.predict(new_run(Spec.load(path)), [str(tmp_path / "new.csv")], str(tmp_path / "scored.csv"))
    stopped = command("monitor", path, env=prefect_server.env)
    assert stopped.returncode == 3, stopped.stderr
    (event,) = wait_for(lambda: events_of(prefect_server, "model", "monitoring.rejected"), pause=0.5)
    assert event["payload"]["drift"]["age"] == pytest.approx(0.89, abs=0.01)  # 1, less what chance gives 300 rows.
    (run,) = prefect_server.api("flow_runs/filter", flows={"name": {"any_": ["monitor-model"]}})
    assert run["state_name"] == "Rejected"


@pytest.mark.long
def test_backfills_queue_and_each_scores_as_of_its_scheduled_time(prefect_server, request, tmp_path):
    server, database = prefect_server, ScoreDatabase("postgres", request, tmp_path)
    rows = customers(300, seed=1, id=range(300))
    insert(tmp_path / "app.db", rows)
    columns = "id, plan, visits, age * iif(date(:as_of) = '2024-06-03', 100, 1) as age"
    query = {"database": "sqlite:///app.db", "sql": f"select {columns} from customers"}
    block = server.api("block_types/slug/secret", "GET")["id"]
    [schema, *_] = server.api("block_schemas/filter", block_schemas={"block_type_id": {"any_": [block]}})
    secret = {"name": "scores", "data": {"value": database.server.PASSWORD}}
    server.api("block_documents/", block_type_id=block, block_schema_id=schema["id"], **secret)
    into = {"database": database.server.url, "block": "scores", "table": database.table}
    path = scoring_spec(tmp_path, score={"query": query, "into": into, "keep": ["id"], "cron": "0 4 29 2 *"})

    serving = [*COMMAND, "serve", path, "--name", "nightly"]
    with running(serving, tmp_path / "serve.log", server.env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}):
        deployment = server.deployment("score", "nightly")
        states = ({"type": "SCHEDULED", "state_details": {"scheduled_time": f"2024-06-0{n}T04:00:00Z"}} for n in "123")
        ids = [server.api(f"deployments/{deployment['id']}/create_flow_run", state=state)["id"] for state in states]

        def final_states():
            runs = [server.api(f"flow_runs/{run}", "GET") for run in ids]
            return all(run["end_time"] for run in runs) and [(run["state_type"], run["state_name"]) for run in runs]

        assert wait_for(final_states, 400, pause=1) == [*[("COMPLETED", "Scored")] * 2, ("FAILED", "Rejected")]
        wait_for(lambda: sum(event["payload"]["scoring"] == "2024-06-03" for event in events_of(server, "model")))

    found = database.rows("scoring, extract(hour from as_of at time zone 'UTC') as hour, count(*)", "group by 1, 2")
    assert sorted(tuple(row.values()) for row in found) == [("2024-06-01", 4, 300), ("2024-06-02", 4, 300)]
    events = {event["payload"]["scoring"]: event["event"] for event in events_of(server, "model")}
    assert events["2024-06-02"] == "prefect-tensorflow.scoring.scored"
    assert events["2024-06-03"] == "prefect-tensorflow.scoring.rejected"
    [page] = (each["data"] for each in server.of_run("artifacts", ids[0]) if each["key"] == "model-scoring")
    for words in ("Version 1 scored 300 of 300 rows", database.table, "| Column | Drift |", "| age | 0."):
        assert words in page
    told = [(tmp_path / "serve.log").read_text(), page, deployment, *(server.of_run("logs", run) for run in ids)]
    assert database.server.PASSWORD not in str(told)


def kills():
    """Seeded: between two batches of a transaction, some time after the write begins, and before its record."""
    chance = random.Random(0)
    for kind in ("sqlite", "postgres"):
        for turn in range(3):
            mark = exhaustive if turn else long
            for victim in ("kill flow", "kill child"):
                # The first report beyond so many rows, since the flow's process repeats each of its child's.
                yield mark(kind, victim, "log", rf"^[{chance.randint(1, 8)}-9]\d,\d+ rows sent", 1, 0)
            yield mark(kind, "kill flow", "write", "/scoring/files/", 1, round(chance.uniform(0.02, 0.8), 3))
        yield long(kind, "kill flow", "write", "/scoring/files/", 2, 0)


@pytest.mark.parametrize(("kind", "victim", "operation", "path", "count", "delay"), list(kills()))
def test_after_a_kill_the_table_has_all_of_a_days_rows_or_none(
    prefect_server, request, tmp_path, kind, victim, operation, path, count, delay
):
    database = ScoreDatabase(kind, request, tmp_path)
    spec = scoring_spec(tmp_path, score={"input": "new/*.csv", "into": database.into, "keep": ["id"]})
    folder = prefect_server.folder / "fault"  # The same for all tests, so that their commands share a warm process.
    injection = {"FAULT": str(folder), "PYTHONPATH": f"{REPOSITORY / 'tests' / 'injection'}:{REPOSITORY}"}

    def predict(day, **fault):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "fault.json").write_text(json.dumps({"operation": None, **fault}))
        return command("predict", spec, "--as-of", day, env=prefect_server.env | database.env | injection)

    def rows_by_day():
        found = database.rows("scoring, count(*) as total, count(distinct id) as ids", "group by scoring")
        assert all(row["total"] == row["ids"] for row in found)
        return {row["scoring"]: row["total"] for row in found}

    write_csv(tmp_path / "new/a.csv", customers(100, seed=1, id=range(100)))
    assert predict("2024-06-01").returncode == 0
    write_csv(tmp_path / "new/a.csv", customers(ROWS, seed=2, id=range(ROWS)))
    struck = predict("2024-06-01", kind=victim, operation=operation, path=path, count=count, delay=delay)
    assert (folder / "counter").stat().st_size >= count
    if victim == "kill child":
        assert struck.returncode == 0, struck.stderr
        assert "attempt 1 failed" in struck.stderr
    else:  # A run may be over before a delayed kill comes.
        assert struck.returncode == -9 or (delay and struck.returncode == 0), struck.stderr
    assert rows_by_day() in ({"2024-06-01": 100}, {"2024-06-01": ROWS})

    assert predict("2024-06-02").returncode == 0
    assert rows_by_day() in ({"2024-06-01": ROWS}, {"2024-06-01": 100, "2024-06-02": ROWS})
