"""Queries to a real PostgreSQL, which asks for a password."""

import contextlib
import json
import os
import subprocess
import uuid
from urllib.parse import quote

import psutil
import pytest
from databases import inspected, query_spec
from servers import running
from support import COMMAND, command, inspect, new_run, run_steps, spec_file, wait_for

from prefect_tensorflow import InvalidSpecError, StepFailedError
from prefect_tensorflow.reading.query import database
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.steps.file_scoring import predict

pytestmark = pytest.mark.slow

LINEAR = {"model__type": "linear", "checks__leakage": "ignore", "train__optimizer__learning_rate": 0.1}
ORDERS = """
    create table orders as select
        n::bigint + 9007199254740992 as id,
        (n * 37 % 1000 / 8.0)::numeric(8, 3) as price,
        (n % 3 / 2.0)::numeric(3, 2) as rate,
        (n % 4 + 1e20)::numeric(21) as account,
        case n % 50 when 0 then 'NaN' else n / 7.0 end::real as weight,
        nullif(n % 3, 2) = 0 as is_gift,
        date '2023-01-01' + n as day,
        timestamptz '2024-03-30 12:00:00.25+05:30' + n * interval '7 hours' as ordered,
        time '08:00' + n % 5 * interval '1 hour' as slot,
        md5((n % 6)::text)::uuid as shop,
        lpad((n % 9)::text, 5, '0')::char(8) as zip,
        (array['a', 'b c', 'd,e'])[1 : n % 4] as tags,
        array[n % 5 / 2.0, n % 7]::numeric(4, 1)[] as position,
        jsonb_build_object('size', n % 3) as details,
        case when n > 380 then n / 4.0 end as refund,
        n * 37 % 1000 > 500 as returned
    from generate_series(1, 400) as n
"""


@pytest.fixture(scope="module")
def server(postgres):
    postgres.execute(ORDERS)
    postgres.execute("create sequence tickets")
    return postgres


@pytest.fixture
def orders(server, tmp_path, monkeypatch):
    """Makes specs for queries, whose password is in the environment."""
    monkeypatch.setenv("SHOP_PASSWORD", server.PASSWORD)

    def spec(sql="select * from orders", url=server.url, **settings):
        query = {"password_env": "SHOP_PASSWORD"}
        return query_spec(tmp_path, sql, url, query, target="returned", key="id", **settings)

    return spec


def exported(server, path):
    """The table as the server itself writes it to a CSV file."""
    with server.connect() as connection, connection.cursor().copy("copy orders to stdout (format csv, header)") as copy:
        path.write_bytes(b"".join(copy))
    return path


def test_every_type_means_what_it_does_in_the_servers_own_csv(server, orders, tmp_path):
    queried, read = inspected(orders()), inspect(exported(server, tmp_path / "orders.csv"))
    assert queried.rows == read.rows == 400
    assert queried.rejected == read.rejected == 0
    assert [(c.name, c.type, c.length) for c in queried.columns] == [(c.name, c.type, c.length) for c in read.columns]
    truths = {"t": "true", "f": "false"}
    for row, expected in zip(sorted(queried.head, key=lambda row: row["id"]), read.head, strict=True):
        del row["tags"], expected["tags"]  # A file's set is shown as the text that it is written as.
        assert row == {name: truths.get(str(value), value) for name, value in expected.items()}
    assert {tuple(row["tags"] or ()) for row in inspected(orders()).head} == {
        (),
        ("a",),
        ("a", "b c"),
        ("a", "b c", "d,e"),
    }


@pytest.mark.long
def test_a_model_trains_from_postgresql_and_scores_a_file_as_it_does_the_rows(server, orders, tmp_path):
    result = run_steps(spec := orders(**LINEAR))
    assert result.status == "published", result.reason
    assert result.rows.read == 400, result.reason
    assert result.rows.rejected == 0, result.reason
    assert result.metrics["auc"] > 0.9
    elsewhere = f"{server.url}?options=-c%20timezone%3DAsia/Tokyo".replace("postgresql:", "postgres:")
    reordered = orders("select * from orders order by random()", elsewhere, **LINEAR)
    assert run_steps(reordered).status == "unchanged"

    scored = []
    for path in (exported(server, tmp_path / "orders.csv"), *tmp_path.glob("runs/model/steps/snapshots/*/*/*.gz")):
        prediction = predict(new_run(spec), [str(path)], str(tmp_path / "scored.jsonl"))
        assert prediction.rows == 400
        assert prediction.rejected == 0
        assert prediction.unknown == {}
        scored.append(
            {row["key"]: row for row in map(json.loads, (tmp_path / "scored.jsonl").read_text().splitlines())}
        )
    from_file, from_snapshot = scored
    for key, row in from_file.items():
        assert row == pytest.approx(from_snapshot[key], abs=1e-6)


def test_the_sql_is_sent_as_it_is_written(orders):
    sql = "select '5'::int % 3 as rest, '%s %(a)s :b $1' as text, (array[4, 5])[2:2]::text as slice -- 100%\n;"
    assert inspected(orders(sql)).head == [{"rest": 2, "text": "%s %(a)s :b $1", "slice": "{5}"}]


def test_a_declared_decimal_comma_changes_no_number(orders):
    sql = "select 1.234::numeric as exact, 1.234::float as rough, '1.234,5' as written, interval '1 day 2 s' as wait"
    found = inspected(orders(sql, data__decimal=","))
    assert found.head == [{"exact": 1.234, "rough": 1.234, "written": 1234.5, "wait": 86_402}]


def test_a_column_may_be_null_in_the_first_batches(orders):
    sql = "select n, case n when 30000 then array['a', 'b'] end as tags from generate_series(1, 30000) as n"
    found = inspected(orders(sql))
    assert found.rows == 30_000
    assert found.rejected == 0
    assert found.columns[1].missing == 29_999


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select prize from orders", 'column "prize" does not exist. Perhaps you meant .*price'),
        ("select 1 / (400 - n) from generate_series(1, 400) as n", "division by zero"),
        ("select 'infinity'::date", "too large"),
        ("delete from orders returning *", "syntax error"),
        ("with gone as (delete from orders returning *) select * from gone", "data-modifying"),
        ("select 1; commit; delete from orders", "multiple commands"),
        ("select nextval('tickets')", "read-only transaction"),
    ],
)
def test_a_bad_query_is_a_clear_error_and_changes_nothing(server, orders, sql, expected):
    with pytest.raises(InvalidSpecError, match=f"data.query.sql: .*{expected}"):
        inspected(orders(sql))
    assert server.execute("select count(*), (select is_called from tickets) from orders") == [(400, False)]


@pytest.mark.parametrize("password", ["wrong-pw6c1f9a", None])
def test_a_refused_password_is_not_tried_again(server, password):
    with pytest.raises(InvalidSpecError, match=r"refuses the connection: .*password") as refusal:
        list(database.fetch("select 1", Login(url=server.url, password=password), None))
    assert "6c1f9a" not in str(refusal.value)


def test_a_refused_password_of_a_related_table_names_the_table(server, orders, monkeypatch):
    monkeypatch.setenv("OTHER_PASSWORD", "wrong-pw6c1f9a")
    query = {"sql": "select id from orders", "database": server.url, "password_env": "OTHER_PASSWORD"}
    result = run_steps(orders(data__related=[{"name": "prices", "join": "id", "query": query}]), "preprocess")
    assert result.reason.startswith('data.related "prices": query: the database refuses the connection')
    assert "pw6c1f9a" not in result.reason


def test_rows_come_from_a_cursor_on_the_server_and_a_lost_connection_is_a_fault_to_retry(server):
    rows = database.fetch("select * from orders", Login(url=server.url, password=server.PASSWORD), None)
    next(rows)
    ended = server.execute("select pg_terminate_backend(pid, 5000) from pg_stat_activity where query like 'FETCH %'")
    assert ended == [(True,)]
    with pytest.raises(StepFailedError, match="the query broke off"):
        list(rows)


@pytest.mark.long
def test_a_password_from_a_block_or_the_environment_shows_nowhere(server, prefect_server, tmp_path):
    env = prefect_server.env | {"PREFECT_LOGGING_LEVEL": "DEBUG"}
    url = server.url.replace("@", f":{quote(server.PASSWORD, safe='')}@")
    blocks = {"shop-password": server.PASSWORD, "shop-url": url, "shop-wrong": "wrong-pw6c1f9a"}
    saving = "import json\nfrom prefect.blocks.system import Secret\nfor name, value in json.loads(input()).items():"
    arguments = [COMMAND[0], "-c", f"{saving} Secret(value=value).save(name)"]
    subprocess.run(arguments, input=json.dumps(blocks), text=True, env=os.environ | env, check=True)
    name, query = uuid.uuid4().hex, {"sql": "select * from orders", "database": server.url, "block": "shop-password"}
    prices = {"name": "prices", "join": "id", "query": {"sql": "select id, price from orders", "block": "shop-url"}}
    path = spec_file(
        tmp_path, name=name, data={"query": query, "related": [prices]}, target="returned", key="id", **LINEAR
    )

    command_lines, generations = set(), set()
    with running([*COMMAND, "run", path], tmp_path / "log", env) as flow:

        def has_ended():
            with contextlib.suppress(psutil.Error):
                for process in psutil.Process(flow.pid).children(recursive=True):
                    command_lines.add(" ".join(process.cmdline()))
                    generations.add(len(process.parents()) - len(psutil.Process(flow.pid).parents()))
            return flow.poll() is not None

        wait_for(has_ended, 400, pause=0.1)
    assert flow.returncode == 0, (tmp_path / "log").read_text()[-3000:]
    assert 3 in generations  # The query runs in a child, below its fork server and its supervisor.
    by_url = ["--set", "data.query.block=shop-url", "--set", "data.query.database=null"]
    others = [
        command("run", path, "--json", "--set", "data.query.block=null", env=env | {"PGPASSWORD": server.PASSWORD}),
        command("run", path, "--json", "--set", "data.query.block=shop-wrong", env=env),
        command("run", path, "--json", "--set", f"data.query.database={url}", env=env),
    ]
    assert [json.loads(other.stdout)["status"] for other in others] == ["unchanged", "invalid", "invalid"]
    others += [command("inspect", path, *by_url, env=env), command("history", path, "--json", env=env)]
    assert [other.returncode for other in others[-2:]] == [0, 0]

    assert len(prefect_server.runs_named(name)) == 3
    files = [*tmp_path.rglob("*"), *prefect_server.folder.glob("prefect.db*"), prefect_server.folder / "log"]
    seen = {str(file): file.read_bytes() for file in files if file.is_file()}
    assert any(name.encode() in content for file, content in seen.items() if "prefect.db" in file)
    seen |= {text: text.encode() for text in (*command_lines, *(other.stdout + other.stderr for other in others))}
    assert not [place for place, content in seen.items() if b"pw6c1f9a" in content]


def fetched(server, sql, database_and_options):
    url = server.url.removesuffix("postgres") + database_and_options
    return [json.loads(line) for line in database.fetch(sql, Login(url=url, password=server.PASSWORD), None)]


@pytest.mark.parametrize(
    ("dates", "intervals"),
    [("German,DMY", "iso_8601"), ("SQL,DMY", "sql_standard"), ("Postgres,DMY", "postgres_verbose")],
)
def test_the_servers_styles_of_dates_and_intervals_change_nothing(server, dates, intervals):
    sql = "select date '01/02/2024' as day, timestamptz '2024-02-01 10:00+01' as at, interval '-1 day +2 hours' as span"
    options = quote(f"-c datestyle={dates} -c intervalstyle={intervals}")
    (row,) = fetched(server, sql, f"postgres?options={options}")
    assert row == {"day": "2024-02-01", "at": "2024-02-01T09:00:00+00:00", "span": -22 * 3600}


def test_a_database_without_an_encoding_is_read_as_utf8_or_as_the_url_says(server):
    server.execute("create database legacy encoding 'SQL_ASCII' template template0")
    assert fetched(server, "select 'Köln' as città", "legacy") == [{"città": "Köln"}]
    in_latin = r"select E'K\366ln' as town"
    with pytest.raises(InvalidSpecError, match="client_encoding=win1252"):
        fetched(server, in_latin, "legacy")
    assert fetched(server, in_latin, "legacy?client_encoding=win1252") == [{"town": "Köln"}]
