"""The spec's `score`, with real models, files and databases."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from databases import insert
from pictures import write_photos
from score_databases import KINDS, ScoreDatabase
from series_data import forecast_spec, sales
from shop_data import FROM_EVENTS, write_shop
from support import SMALL_TREES, PowerCut, built_once, customers, new_run, run_steps, spec_file, spec_in, write_csv

from prefect_tensorflow import InvalidDataError, InvalidSpecError, Spec
from prefect_tensorflow.registry import versions
from prefect_tensorflow.serving.log import files as log_files
from prefect_tensorflow.serving.scheduled import destinations
from prefect_tensorflow.serving.scheduled.times import ScoringTime, version_at
from prefect_tensorflow.spec.monitoring import Monitor
from prefect_tensorflow.spec.scoring import Score
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.monitor import monitor
from prefect_tensorflow.steps.scoring import score
from prefect_tensorflow.steps.scoring_overview import of_scoring

pytestmark = pytest.mark.slow
DAY, NEXT_DAY = "2024-06-01", "2024-06-02"


@built_once
def keyed_root(folder):
    write_csv(folder / "data.csv", customers(id=range(400)))
    assert run_steps(Spec.load(spec_file(folder, key="id", **SMALL_TREES))).status == "published"


@pytest.fixture
def spec(tmp_path):
    return Spec.load(keyed_root(tmp_path) / "spec.yaml")


@pytest.fixture(params=KINDS)
def database(request, tmp_path):
    return ScoreDatabase(request.param, request, tmp_path)


@pytest.fixture
def sqlite(request, tmp_path):
    return ScoreDatabase("sqlite", request, tmp_path)


def scored(spec, as_of=DAY, version=None, **settings):
    return score(new_run(spec.model_copy(update={"score": Score(**settings)}).resolved()), as_of, version)


def new_customers(first, rows=50, **changes):
    return customers(rows, seed=first, id=range(first, first + rows), churned=None, **changes)


def predicted(spec, given, folder, **options):
    predict(new_run(spec), given, str(folder / "plain.parquet"), **options)
    return pd.read_parquet(folder / "plain.parquet")


def test_a_query_as_of_its_time_gives_what_predict_gives_and_a_second_run_replaces_it(spec, database, tmp_path):
    rows, source = pd.DataFrame(new_customers(1000, 60)), f"{database.table}_source"
    rows["joined"] = ["2024-05-01 00:00:00"] * 50 + ["2024-06-01 12:00:00"] * 10
    database.execute(f"create table {source} (id int, age numeric, plan text, visits int, joined timestamp)")
    columns = rows[["id", "age", "plan", "visits", "joined"]].values.tolist()
    database.execute(f"insert into {source} values {', '.join(str(tuple(row)) for row in columns)}")
    query = database.place | {"sql": f"select * from {source} where joined < :as_of and plan like '%' order by id"}

    for day in (DAY, NEXT_DAY, DAY):
        result = scored(spec, day, query=query, into=database.into, keep=["plan"], explain=1)
    assert (result.status, result.rows, result.version, result.scoring) == ("scored", 50, 1, DAY)
    assert database.table in result.output
    assert set(result.drift) >= {"age", "prediction"}
    found = pd.DataFrame(database.rows(rest="order by scoring, key"))
    assert found.scoring.value_counts().to_dict() == {DAY: 50, NEXT_DAY: 60}
    expected = predicted(spec, rows, tmp_path, keep=["plan"], explain=1)
    found = found[found.scoring == NEXT_DAY].reset_index(drop=True)[expected.columns[:-1]]
    pd.testing.assert_frame_equal(found, expected.iloc[:, :-1], check_dtype=False, atol=1e-6)
    assert not list((tmp_path / "runs/model/scoring/work").iterdir())


def test_a_query_may_change_its_types_and_a_bad_row_is_named(spec, sqlite):
    insert(sqlite.path, new_customers(1000, 100))
    sqlite.execute("update customers set age = null where id < 1003")
    sqlite.execute("update customers set age = 'old' where id = 1050")
    result = scored(spec, query=sqlite.place | {"sql": "select * from customers"}, into=sqlite.into)
    assert (result.rows, result.rejected, result.inputs) == (100, 1, ["score.query"])
    assert "does not use :as_of" in result.notes[1]
    assert [row["key"] for row in sqlite.rows()] == [str(key) for key in range(1000, 1100)]
    [bad] = sqlite.rows(rest="where error is not null")
    assert (bad["key"], bad["prediction"]) == ("1050", None)
    assert bad["error"].startswith("score.query after row 21, row 30: ")


def test_a_scoring_replaces_in_the_log_only_what_it_replaces_in_its_table(spec, sqlite):
    insert(sqlite.path, new_customers(1000))
    spec = spec.with_overrides(["monitor.log=true"])
    for table, rows in [("scores", 50), ("scores", 40), ("trial", 30)]:
        query = sqlite.place | {"sql": f"select * from customers limit {rows}"}
        scored(spec, query=query, into=sqlite.into | {"table": table})
    assert [sum(map(len, file.batches())) for file in log_files.find(new_run(spec).workspace)] == [40, 30]


@pytest.fixture(params=["table", "files"])
def destination(request, sqlite, tmp_path):
    """The keys of `score` that name it, and a function that gives the scoring and the key of each of its rows."""

    def rows():
        if request.param == "table":
            found = pd.DataFrame(sqlite.rows())
        else:
            found = pd.concat(map(pd.read_csv, (tmp_path / "new").glob("scores-*.csv")))
        return sorted(zip(found.scoring, found.key.astype(int), strict=True))

    # Among the inputs, which must not take the dated files for new ones.
    settings = {"into": sqlite.into} if request.param == "table" else {"output": f"{tmp_path}/new/scores-{{date}}.csv"}
    return settings | {"input": f"{tmp_path}/new/*.csv"}, rows


def of_day(day, *firsts):
    return [(day, key) for first in firsts for key in range(first, first + 50)]


def test_each_file_is_scored_once_and_again_when_it_changes(spec, destination, tmp_path):
    settings, rows = destination
    first = write_csv(tmp_path / "new/a.csv", new_customers(1000))
    write_csv(tmp_path / "new/b.csv", new_customers(2000))
    assert scored(spec, **settings).rows == 100

    first.rename(tmp_path / "new/renamed.csv")
    unchanged = scored(spec, **settings)
    assert (unchanged.status, unchanged.rows) == ("unchanged", 0)
    assert "renamed.csv" in unchanged.notes[-1]
    assert of_scoring(unchanged).headline == "Unchanged: there is nothing new to score."

    (tmp_path / "new/renamed.csv").unlink()
    write_csv(tmp_path / "new/b.csv", new_customers(3000))
    write_csv(tmp_path / "new/c.csv", new_customers(4000))
    assert scored(spec, **settings).rows == 100
    assert rows() == of_day(DAY, 1000, 3000, 4000)

    write_csv(tmp_path / "new/c.csv", new_customers(5000))
    assert scored(spec, NEXT_DAY, **settings).inputs == [f"{tmp_path}/new/c.csv"]
    assert rows() == of_day(DAY, 1000, 3000, 4000) + of_day(NEXT_DAY, 5000)


@pytest.mark.parametrize("is_written", [False, True])
def test_the_next_day_learns_what_came_of_an_interrupted_write(spec, destination, tmp_path, is_written):
    def write_and_die(destination, scores):
        if is_written:
            destination.write(scores)
        raise PowerCut

    settings, rows = destination
    write_csv(tmp_path / "new/a.csv", new_customers(1000))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(PowerCut):  # noqa: PT012
        patch.setattr(destinations, "write", write_and_die)
        scored(spec, **settings)
    assert scored(spec, NEXT_DAY, **settings).status == ("unchanged" if is_written else "scored")
    assert rows() == of_day(DAY if is_written else NEXT_DAY, 1000)


def test_scorings_at_the_same_time_take_turns(spec, destination, tmp_path):
    settings, rows = destination
    write_csv(tmp_path / "new/a.csv", new_customers(1000))
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda day: scored(spec, day, **settings), [DAY, NEXT_DAY]))
    assert sorted(result.status for result in results) == ["scored", "unchanged"]
    assert len(rows()) == 50


def test_a_source_without_rows_is_an_error_and_the_days_rows_stay(spec, sqlite, tmp_path):
    insert(sqlite.path, new_customers(1000))
    scored(spec, query=sqlite.place | {"sql": "select * from customers"}, into=sqlite.into)
    with pytest.raises(InvalidDataError, match=r"score\.query\.sql: the result has no rows"):
        scored(spec, query=sqlite.place | {"sql": "select * from customers where 0"}, into=sqlite.into)
    with pytest.raises(InvalidDataError, match="no such file"):
        scored(spec, input=f"{tmp_path}/new/*.csv", into=sqlite.into)
    write_csv(tmp_path / "new/a.csv", new_customers(1000, 0))
    with pytest.raises(InvalidDataError, match="no row"):
        scored(spec, input=f"{tmp_path}/new/*.csv", into=sqlite.into)
    assert len(sqlite.rows()) == 50


def test_rows_in_other_units_are_rejected_and_are_scored_once_they_are_mended(spec, sqlite, tmp_path):
    rows, settings = new_customers(1000, 300), {"input": f"{tmp_path}/a.csv", "into": sqlite.into}
    write_csv(tmp_path / "a.csv", rows | {"age": [100 * age for age in rows["age"]]})
    for _ in range(2):
        result = scored(spec, **settings)
        assert result.status == "rejected"
    assert '"age"' in result.reason
    assert of_scoring(result).headline.startswith("Rejected. Version 1 wrote nothing")
    assert not sqlite.path.exists()
    write_csv(tmp_path / "a.csv", rows)
    assert scored(spec, **settings).rows == len(sqlite.rows()) == 300


@pytest.mark.parametrize("fault", [{"age": range(4000, 4060)}, {"age": [""] * 60}, {"plan": ["gold"] * 60}])
def test_sound_files_do_not_hide_a_faulty_one(spec, sqlite, tmp_path, fault):
    settings = {"input": f"{tmp_path}/new/*.csv", "into": sqlite.into}
    write_csv(tmp_path / "new/sound.csv", new_customers(1000, 600))
    write_csv(tmp_path / "new/one_plan.csv", new_customers(2000, 60, plan=["pro"] * 60))
    write_csv(tmp_path / "new/faulty.csv", new_customers(3000, 60, **fault))
    result = scored(spec, **settings)
    assert result.status == "rejected"
    assert result.reason.startswith(f'In {tmp_path}/new/faulty.csv: Column "{next(iter(fault))}"')
    (tmp_path / "new/faulty.csv").unlink()
    assert scored(spec, **settings).status == "scored"
    assert len(sqlite.rows()) == 660


def test_a_backfill_takes_the_version_of_its_time_or_says_that_it_cannot(stored):
    workspace = new_run(stored).workspace
    first, second = versions.recorded(workspace)

    def chosen(time):
        version, notes = version_at(ScoringTime(time, is_daily=True), workspace)
        return version.number, " ".join(notes)[:27]

    assert chosen(max(datetime.now(UTC), second.published)) == (2, "")
    assert chosen(first.published) == (1, "Version 1 was current at 20")
    assert chosen(first.published - timedelta(seconds=1)) == (2, "No version was current at 2")
    first.folder(workspace).remove()
    assert chosen(first.published) == (2, "Version 1 is no longer kept")


def test_a_scoring_for_the_future_says_so(spec, sqlite, tmp_path):
    write_csv(tmp_path / "new.csv", new_customers(1000))
    result = scored(spec, "2999-01-01", input=f"{tmp_path}/new.csv", into=sqlite.into)
    assert "2999-01-01, which is in the future" in result.notes[0]


def test_the_staged_model_writes_to_no_destination(spec, sqlite):
    with pytest.raises(InvalidSpecError, match="only a published model"):
        scored(spec, version="staged", input="a.csv", into=sqlite.into)


@pytest.mark.long
def test_a_backfill_of_active_entities_gives_what_that_day_would_have_given(sqlite, tmp_path):
    tables, day = write_shop(tmp_path, months=9), "2023-08-15"
    spec = spec_in(tmp_path, data=FROM_EVENTS, target="buys", **SMALL_TREES)
    assert run_steps(spec).status == "published"
    assert scored(spec, day, into=sqlite.into).status == "scored"
    backfilled = sqlite.rows()
    write_shop(tmp_path, tables | {name: tables[name][tables[name].time < day] for name in ("invoices", "lines")})
    assert scored(spec, day, into=sqlite.into).active_at == day
    assert sqlite.rows() == backfilled
    bought = tables["invoices"].query("cancellation == 0 and '2023-05-17' <= time < @day")
    assert {int(row["customer"]) for row in backfilled} == set(bought.customer)

    stale = scored(spec, "2023-09-15", into=sqlite.into)
    assert stale.status == "rejected"
    assert "has stopped getting events" in stale.reason
    assert sqlite.rows() == backfilled


@pytest.mark.long
def test_a_forecast_continues_the_series_from_the_time_of_the_scoring(database, tmp_path):
    spec = forecast_spec(tmp_path, sales(series=4))
    assert run_steps(spec).status == "published"
    insert(tmp_path / "sales.db", pd.read_csv(tmp_path / "data.csv").to_dict("list"))
    query = {"database": f"sqlite:///{tmp_path}/sales.db", "sql": "select * from customers"}
    expected = predicted(spec, None, tmp_path, as_of="2023-04-10")
    for source in ({}, {"input": f"{tmp_path}/data.csv"}, {"query": query}):
        assert scored(spec, "2023-04-10T04:00", into=database.into, **source).status == "scored"
        found = pd.DataFrame(database.rows(rest="order by store, date"))
        assert sorted(set(map(str, found.date))) == [f"2023-04-{day}" for day in range(11, 18)]
        assert list(found.prediction) == pytest.approx(list(expected.prediction))

    last_day = pd.read_csv(tmp_path / "data.csv", parse_dates=["date"]).date.max()
    just_in_time, too_late = (f"{last_day + pd.Timedelta(days=days):%Y-%m-%d}" for days in (8, 9))
    assert scored(spec, just_in_time, into=database.into).status == "scored"
    written, stale = database.rows(), scored(spec, too_late, into=database.into)
    assert stale.status == "rejected"
    assert "the forecast ends in the past" in stale.reason
    assert database.rows() == written
    assert scored(spec.with_overrides(["checks.stale_table=warn"]), too_late, into=database.into).status == "scored"


@pytest.mark.long
def test_of_a_folder_of_images_only_the_new_ones_are_scored(sqlite, tmp_path):
    write_photos(tmp_path)
    spec = spec_in(tmp_path, data={"train": "photos"}, target="label", evaluate__override="Any model will do.")
    assert run_steps(spec).status == "published"
    images, settings = sorted((tmp_path / "photos").rglob("*.*")), {"input": f"{tmp_path}/photos", "into": sqlite.into}
    assert scored(spec, **settings).rows == len(images)
    images[0].with_stem("new").write_bytes(images[1].read_bytes())
    assert scored(spec, **settings).rows == 1
    assert len(sqlite.rows()) == len(images) + 1
    assert all(row["input"].endswith(row["key"]) for row in sqlite.rows())
    with pytest.raises(InvalidSpecError, match="List the images in a table"):
        monitor(new_run(spec.model_copy(update={"monitor": Monitor(log=True)})), ["labels.csv"])
    # The folder that all images share moves up with the second year.
    for year in ("2024", "2025"):
        (folder := tmp_path / "new" / year / "01").mkdir(parents=True)
        (folder / f"{year}{images[0].suffix}").write_bytes(images[0].read_bytes())
        assert scored(spec, f"{year}-01-31", input=f"{tmp_path}/new", into=sqlite.into).rows == 1
