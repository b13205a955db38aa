"""The keys under `score`."""

import pytest
from shop_data import FROM_EVENTS
from support import spec_in

from prefect_tensorflow import InvalidSpecError, Spec
from prefect_tensorflow.spec.form import form_values
from prefect_tensorflow.spec.scoring import Score

INTO = {"database": "sqlite:///app.db", "table": "scores"}
QUERY = {"database": "sqlite:///app.db", "sql": "select 1"}


def test_paths_start_at_the_specs_folder_and_survive_the_form(tmp_path):
    score = {"input": "new/*.csv", "output": "scores/{date}.parquet"}
    spec = spec_in(tmp_path, score=score, monitor={"labels": {"input": "labels.csv"}})
    assert spec.score.input == [f"{tmp_path}/new/*.csv"]
    assert spec.score.output == f"{tmp_path}/scores/{{date}}.parquet"
    assert spec.monitor.labels.input == [f"{tmp_path}/labels.csv"]
    assert Spec.parse(form_values(spec)) == spec

    spec = spec_in(tmp_path, score={"query": QUERY, "into": INTO | {"schema": "ml"}})
    assert spec.score.query.database == spec.score.into.database == f"sqlite:///{tmp_path}/app.db"
    assert Spec.parse(form_values(spec)) == spec


def test_cutoffs_need_no_source(tmp_path):
    assert spec_in(tmp_path, data=FROM_EVENTS, target="buys", score={"into": INTO}).score.input is None


@pytest.mark.parametrize(
    ("score", "message"),
    [
        ({"into": INTO}, "score: needs input or query"),
        ({"input": "a.csv"}, "score: needs either into"),
        ({"input": "a.csv", "into": INTO, "output": "{date}.csv"}, "score: needs either into"),
        ({"input": "a.csv", "query": QUERY, "into": INTO}, "either input or query"),
        ({"input": "a.csv", "output": "scores.csv"}, "score.output: each scoring needs a file of its own"),
        ({"input": "a.csv", "into": "scores"}, "score.into: should be a mapping, with table and either"),
        ({"input": "a.csv", "into": INTO | {"table": "é" * 32}}, "score.into.table: needs a name of 1 to 63 bytes"),
        ({"input": "a.csv", "into": INTO | {"table": "a\0b"}}, "without control characters"),
        ({"input": "a.csv", "into": INTO | {"password": "hunter2"}}, "would show in Prefect's UI"),
        ({"input": "a.csv", "into": INTO | {"database": "postgresql://a:hunter2@db/x"}}, "would show in Prefect's UI"),
    ],
)
def test_a_mistake_is_named(tmp_path, score, message):
    with pytest.raises(InvalidSpecError, match=message) as refusal:
        spec_in(tmp_path, score=score)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("cron", "output", "is_daily"),
    [
        (None, "{date}.csv", True),
        ("0 4 * * *", "{date}.csv", True),
        ("30 4 1,15 * *", "{date}.csv", True),
        ("@weekly", "{date}.csv", True),
        ("0 4,16 * * *", "{date}.csv", False),
        ("*/5 4 * * *", "{date}.csv", False),
        ("@hourly", "{date}.csv", False),
        (None, "{time}.csv", False),
    ],
)
def test_a_day_has_one_scoring_unless_the_schedule_or_the_output_asks_for_more(cron, output, is_daily):
    assert Score(cron=cron, output=output).is_daily == is_daily
