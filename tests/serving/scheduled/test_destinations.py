"""Tables in real databases, and dated files, filled from made-up predictions."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from score_databases import KINDS, ScoreDatabase

from prefect_tensorflow import InvalidSpecError, StepFailedError
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.serving.scheduled.dated_files import DatedFile
from prefect_tensorflow.serving.scheduled.dialects import identifier
from prefect_tensorflow.serving.scheduled.scores import InputFile, Scores
from prefect_tensorflow.serving.scheduled.tables import ScoreTable
from prefect_tensorflow.spec.scoring import Into
from prefect_tensorflow.storage.workspace import Workspace

FORMATS = ["parquet", "csv", "jsonl", "csv.gz"]
TIME = datetime(2024, 6, 1, 4, 0, 0, 250, UTC)


@pytest.fixture(params=KINDS)
def database(request, tmp_path):
    return ScoreDatabase(request.param, request, tmp_path)


@pytest.fixture
def scores(tmp_path):
    """Makes the scores of these keys. `inputs` has the number of rows of each file."""

    def make(keys, columns=(), scoring="2024-06-01", model="churn", inputs=(), version=1):
        predictions = {"key": list(keys), "prediction": ["yes"] * len(keys), **dict(columns)}
        path = f"{uuid.uuid4().hex}.parquet"
        parquet.write_table(pa.table(predictions | {"error": pa.nulls(len(keys), pa.string())}), tmp_path / path)
        files = [InputFile(name=name, digest=f"of {name}", rows=rows) for name, rows in dict(inputs).items()]
        stamp = {"model": model, "version": version, "scoring": scoring, "as_of": TIME}
        return Scores(**stamp, inputs=files, workspace=Workspace(url=str(tmp_path)), path=path)

    return make


def table_in(database, **changes):
    into = Into(**database.into | changes)
    return ScoreTable(into=into, login=Login.of(into, key="score.into"))


def keys_in(database):
    return "".join(sorted(row["key"] for row in database.rows()))


def test_a_new_table_has_the_key_the_version_the_time_sensible_types_and_an_index(database, scores):
    columns = {
        "probability_yes": pa.array([0.25, None], pa.float32()),
        "count": [2**40, None],
        "day": [date(2024, 6, 2), None],
        "hour": pa.array([datetime(2024, 6, 2, 8), None], pa.timestamp("s")),
    }
    assert table_in(database).write(scores(["007", ""], columns, version=3)) == []
    first, second = database.rows(rest="order by key desc")
    times = {"as_of": "2024-06-01 04:00:00", "day": "2024-06-02", "hour": "2024-06-02 08:00:00"}
    if database.server:
        times = {"as_of": TIME.replace(microsecond=0), "day": date(2024, 6, 2), "hour": datetime(2024, 6, 2, 8)}
    stamp = {"model": "churn", "version": 3, "scoring": "2024-06-01", "prediction": "yes", "error": None}
    assert first == stamp | times | {"key": "007", "probability_yes": 0.25, "count": 2**40}
    assert second == stamp | dict.fromkeys(columns) | {"key": "", "as_of": times["as_of"]}
    sql = (
        "indexdef as sql from pg_indexes where tablename"
        if database.server
        else "sql from sqlite_master where tbl_name"
    )
    assert database.execute(f"select {sql} = '{database.table}'")[-1]["sql"].endswith("(scoring, model)")


def test_a_second_write_replaces_only_the_rows_of_its_model_and_its_day(database, scores):
    table = table_in(database)
    table.write(scores("ab"))
    table.write(scores("c", scoring="2024-06-02"))
    table.write(scores("d", model="other"))
    table.write(scores("e"))
    assert keys_in(database) == "cde"


def test_a_further_file_adds_its_rows_and_a_changed_one_replaces_its_own(database, scores):
    table = table_in(database)
    assert not table.holds("churn", "2024-06-01", ["of one"])
    table.write(scores("abc", inputs={"one": 2, "empty": 0, "it's 50%": 1}))
    table.write(scores("d", inputs={"three": 1}))
    table.write(scores("e", inputs={"it's 50%": 1}))
    origins = {row["key"]: row["input"] for row in database.rows()}
    assert origins == {"a": "one", "b": "one", "d": "three", "e": "it's 50%"}
    assert table.holds("churn", "2024-06-01", ["of one"])
    assert not table.holds("churn", "2024-06-01", ["of four"])


def test_writes_at_the_same_time_leave_one_set_of_rows(database, scores):
    writes = [scores([f"{n}-{row}" for row in range(500)]) for n in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(table_in(database).write, writes))
    assert len(database.rows()) == 500
    assert len({row["key"][0] for row in database.rows()}) == 1


def test_a_new_class_gets_a_column_and_another_type_is_refused_without_loss(database, scores):
    table = table_in(database)
    table.write(scores("a", {"probability_old": [0.5]}))
    table.write(scores("b", {"probability_new": [0.75]}, scoring="2024-06-02"))
    with pytest.raises(InvalidSpecError, match=r'"prediction" .* has the type text, and this model gives double'):
        table.write(scores("c", {"prediction": [1.5]}))
    found = [tuple(row.values()) for row in database.rows("key, probability_old, probability_new", "order by key")]
    assert found == [("a", 0.5, None), ("b", None, 0.75)]


def test_a_write_that_fails_half_way_changes_nothing(database, scores):
    table = table_in(database)
    table.write(scores("ab"))
    database.execute(f"create unique index {database.table}_key on {database.table} (key)")
    with pytest.raises(InvalidSpecError, match=r"(?i)score\.into: nothing was written: .*unique"):
        table.write(scores("cdd", {"probability_new": [0.1, 0.2, 0.3]}))
    assert keys_in(database) == "ab"
    assert "probability_new" not in database.rows()[0]


@pytest.mark.parametrize("kind", ["table", "view"])
def test_what_the_product_did_not_create_is_refused_even_with_the_same_columns(database, scores, kind):
    table_in(database).write(scores("a"))
    database.execute(f"create {kind} {database.table}_copy as select * from {database.table}")
    database.table += "_copy"
    for action in (table_in(database).check, lambda: table_in(database).write(scores("b"))):
        with pytest.raises(InvalidSpecError, match="exists, and no scoring created it"):
            action()
    assert keys_in(database) == "a"


def test_names_and_values_stay_data(database, scores):
    database.table = f"""{database.table}"; drop table x; -- %s %(a)s :b ?1 $1 '."""
    values = ["'); drop table x; --", 'a"b,c', "%s :x $1", "\\.", "\\N", "two\nlines\r", "é😀"]
    odd = ['p_"; --', "p_%s %(a)s :b", "p_A", "p_a", "p_" + "é" * 40, "p_" + "é" * 41, "p_\0", "xmin", "version"]
    table, columns = table_in(database), {name: [float(n)] * len(values) for n, name in enumerate(odd)}
    notes = table.write(scores(values, columns))
    assert table.write(scores(values, dict(reversed(columns.items())), scoring="2024-06-02")) == notes[::-1]
    rows = database.rows()
    assert [row["key"] for row in rows] == values * 2
    assert {tuple(row.values())[6:-1] for row in rows} == {tuple(range(len(odd)))}
    assert list(rows[0])[6:9] == odd[:3]
    assert list(rows[0])[-2] == "version (input)"
    assert len(notes) == 5


def test_nul_is_kept_or_else_noted(database, scores):
    notes = table_in(database).write(scores(["a\0b"]))
    assert keys_in(database) == ("a\ufffdb" if database.server else "a\0b")
    assert len(notes) == bool(database.server)


def test_a_check_creates_no_file_and_a_file_that_is_no_database_is_left_alone(request, tmp_path, scores):
    database = ScoreDatabase("sqlite", request, tmp_path)
    table_in(database).check()
    assert not database.path.exists()
    database.path.write_text("a letter, " * 100)
    with pytest.raises(InvalidSpecError, match="not a database"):
        table_in(database).write(scores("a"))
    assert database.path.read_text() == "a letter, " * 100


@pytest.mark.slow
def test_postgres_takes_a_schema_hides_the_password_and_has_a_lost_connection_retried(request, tmp_path, scores):
    database = ScoreDatabase("postgres", request, tmp_path)
    database.execute('create schema "My %s"')
    table_in(database, schema="My %s").write(scores("a"))
    assert database.execute(f'select key from "My %s".{database.table}') == [{"key": "a"}]

    table = table_in(database)
    with pytest.raises(InvalidSpecError, match=r"score\.into: the database refuses the connection") as refusal:
        table.replace(login=table.login.replace(password="shop")).check()
    assert "shop" not in str(refusal.value)
    assert database.server.PASSWORD not in repr(table) + table.name

    table.write(scores("a"))
    ending = "begin perform pg_terminate_backend(pg_backend_pid()); return new; end"
    database.execute(f"create function hang_up() returns trigger language plpgsql as '{ending}'")
    database.execute(f"create trigger t after insert on {identifier(database.table)} execute function hang_up()")
    with pytest.raises(StepFailedError, match=r"score\.into: the write broke off"):
        table.write(scores("b"))
    assert keys_in(database) == "a"


def dated_file(folder, suffix, **options):
    return DatedFile(url=str(folder / f"2024-06-01.{suffix}"), workspace=Workspace(url=str(folder)), **options)


def read(file):
    if file.url.endswith("parquet"):
        return pd.read_parquet(file.url)
    if file.url.endswith("jsonl"):
        return pd.read_json(file.url, lines=True, dtype=False)
    return pd.read_csv(file.url, dtype={"key": str})


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_dated_file_keeps_the_rows_that_are_not_replaced(tmp_path, scores, suffix):
    file = dated_file(tmp_path, suffix)
    assert not file.holds("churn", "2024-06-01", ["of one"])
    file.write(scores(["007", "1.0", "c"], {"probability_old": [0.5, None, 0.5]}, inputs={"one": 2, "two": 1}))
    for key in ("d", "e\nf"):
        file.write(scores([key], {"probability_new": [0.25]}, inputs={"two": 1}, version=2))
    found = read(file)
    assert found[["key", "input", "version"]].values.tolist() == [
        ["007", "one", 1],
        ["1.0", "one", 1],
        ["e\nf", "two", 2],
    ]
    assert found[["probability_old", "probability_new"]].fillna(-1).values.tolist() == [[0.5, -1], [-1, -1], [-1, 0.25]]
    assert set(pd.to_datetime(found.as_of)) == {TIME.replace(microsecond=0)}
    assert file.holds("churn", "2024-06-01", ["of one"])
    assert not file.holds("churn", "2024-06-01", ["of three"])

    file.write(scores("g", model="other"))
    file.write(scores("h"))
    assert list(read(file).key) == ["g", "h"]


def test_a_dated_file_keeps_the_rows_that_follow_many_replaced_ones(tmp_path, scores):
    file = dated_file(tmp_path, "parquet")
    file.write(scores("a" * 40_000 + "b", inputs={"one": 40_000, "two": 1}))
    file.write(scores("c", inputs={"one": 1}))
    assert list(read(file).key) == ["b", "c"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_dated_file_with_the_days_of_a_forecast_can_be_written_again(tmp_path, scores, suffix):
    file, days = dated_file(tmp_path, suffix), {"day": [date(2024, 6, 2)]}
    file.write(scores("a", days, scoring="2024-06-01T04:00:00"))
    for key in "bc":
        file.write(scores(key, days, scoring="2024-06-01T16:00:00"))
    assert read(file)[["key", "day"]].astype(str).values.tolist() == [["a", "2024-06-02"], ["c", "2024-06-02"]]


@pytest.mark.parametrize("suffix", FORMATS)
def test_rows_of_another_type_are_not_mixed_into_a_dated_file(tmp_path, scores, suffix):
    file = dated_file(tmp_path, suffix)
    file.write(scores("a", inputs={"one": 1}))
    with pytest.raises(InvalidSpecError, match="do not fit the new ones"):
        file.write(scores("b", {"prediction": [1.5]}, inputs={"two": 1}))
    assert list(read(file).key) == ["a"]


def test_a_file_of_the_users_is_replaced_only_on_request(tmp_path, scores):
    (tmp_path / "2024-06-01.csv").write_text("model,price\nA4,3\n")
    with pytest.raises(InvalidSpecError, match="is not an earlier output"):
        dated_file(tmp_path, "csv").write(scores("a"))
    assert (tmp_path / "2024-06-01.csv").read_text() == "model,price\nA4,3\n"
    dated_file(tmp_path, "csv", overwrite=True).write(scores("a"))
    assert list(read(dated_file(tmp_path, "csv")).key) == ["a"]
