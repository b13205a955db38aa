"""`predict` tells of drift, rejects a scheduled scoring that meets a stop, and logs what it has scored."""

import contextlib
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from logged_rows import logged
from pyarrow import parquet
from series_rows import PRICE, predictor_with, rows_of
from support import (
    SHARED,
    SMALL_TREES,
    customers,
    files_in,
    needs_shared,
    new_run,
    published,
    run_steps,
    spec_in,
    write_csv,
)

from prefect_tensorflow import load_model
from prefect_tensorflow.registry import cleaning, versions
from prefect_tensorflow.serving.drift import Sample
from prefect_tensorflow.serving.log import files
from prefect_tensorflow.serving.log.batches import PartWriter
from prefect_tensorflow.serving.log.layout import Request
from prefect_tensorflow.serving.log.writer import Answer, LogWriter
from prefect_tensorflow.serving.parsed_rows import ParsedRows
from prefect_tensorflow.steps.file_scoring import Scheduled, evaluate_version, predict
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow

NIGHT = datetime(2024, 6, 1, 4, tzinfo=UTC)
SOUND = customers(200, seed=1, churned=None)
IN_MONTHS = SOUND | {"age": [12 * age for age in SOUND["age"]]}


@pytest.fixture
def spec(tmp_path):
    return published(tmp_path, **SMALL_TREES).with_overrides(["monitor.log=true"])


@pytest.fixture
def score(spec, tmp_path):
    def score(columns, **options):
        given = [str(write_csv(tmp_path / "new.csv", columns))]
        return predict(new_run(spec), given, str(tmp_path / "out.parquet"), **options)

    return score


def test_a_plain_prediction_only_warns_of_another_unit(score):
    sound = score(SOUND)
    assert set(sound.drift) == {"age", "plan", "visits", "prediction"}
    assert max(sound.drift.values()) < 0.1
    assert sound.notes == []
    result = score(IN_MONTHS)
    assert result.status == "scored"
    assert list(result.drift)[:2] == ["age", "prediction"]
    assert result.notes[0].startswith('Column "age" has drifted by 0.8')
    assert result.notes[0].endswith("about 12 times as large, so its unit may have changed.")
    assert result.notes[1].startswith("The predictions have drifted")


def test_a_version_without_usual_predictions_says_so(stored, tmp_path):
    result = predict(new_run(stored), [str(write_csv(tmp_path / "new.csv", SOUND))], str(tmp_path / "out.csv"))
    assert set(result.drift) == {"age", "plan", "visits"}
    assert result.notes[0].startswith("The drift of the predictions is not judged, since version 2")
    assert logged(stored) == []


def test_an_entry_has_the_parsed_inputs_and_the_answer_of_its_row(spec, tmp_path):
    (tmp_path / "new.csv").write_text("age,plan,visits\n41.5, pro ,3\nold,basic,2\n1,2,3,4\n,plus,7\n")
    predict(new_run(spec), [str(tmp_path / "new.csv")], str(tmp_path / "out.parquet"))
    entries, answers = logged(spec), parquet.read_table(tmp_path / "out.parquet").to_pylist()
    inputs = [(entry["row"], entry["input/age"], entry["input/plan"]) for entry in entries]
    assert inputs == [(0, 41.5, "pro"), (1, None, "basic"), (2, None, None), (3, None, "plus")]
    for name in ("prediction", "probability_yes"):
        assert [entry[f"output/{name}"] for entry in entries] == [answer[name] for answer in answers]
    assert [entry["error"] for entry in entries] == [answer["error"] for answer in answers]
    stamps = {(entry["source"], entry["status"], entry["version"], entry["candidate"]) for entry in entries}
    assert stamps == {("batch", "served", 1, versions.kept(Workspace.of(spec)).candidate)}
    load_model(spec).predict({"age": 3, "plan": "pro", "visits": 1})
    assert logged(spec) == entries


def test_a_rejected_scoring_writes_nothing_and_a_second_one_of_the_night_replaces_the_first(spec, score, tmp_path):
    delivered = []
    night = Scheduled("the night", NIGHT, delivered.append)
    result = score(IN_MONTHS, scheduled=night)
    assert result.status == "rejected"
    assert '--set \'checks.may_drift=["age"' in result.reason
    assert not (tmp_path / "out.parquet").exists()
    assert delivered == []
    assert {(entry["status"], entry["scored_for"]) for entry in logged(spec)} == {("rejected", NIGHT)}
    results = [score(SOUND, scheduled=night) for _ in range(2)]
    assert delivered == results
    assert [entry["status"] for entry in logged(spec)] == ["served"] * 200
    assert len(files_in(tmp_path / "runs/model/scored")) == 1
    score(IN_MONTHS, scheduled=night)
    assert [entry["status"] for entry in logged(spec)] == ["served"] * 200 + ["rejected"] * 200


def test_rows_that_were_not_delivered_are_not_logged(spec, score):
    def deliver(result):
        raise OSError("the database is down")

    with pytest.raises(OSError, match="is down"):
        score(SOUND, scheduled=Scheduled("the night", NIGHT, deliver))
    assert logged(spec) == []


def test_a_log_that_cannot_be_written_fails_no_scoring(spec, score, tmp_path):
    (tmp_path / "runs/model/scored").write_text("not a folder")
    result = score(SOUND)
    assert result.notes[0].startswith("The log lacks these 200 rows")
    assert len(parquet.read_table(result.output)) == 200
    card, scratch = versions.kept(Workspace.of(spec)).card, Workspace(url=str(tmp_path / "runs/model/scored"))
    with contextlib.closing(PartWriter(card, scratch, 0, is_logged=True)) as part:
        assert part.problem is None
    assert "scored" in part.problem


def test_a_writer_removes_old_days_and_cleaning_removes_none(spec, score, tmp_path):
    folder, today = tmp_path / "runs/model" / files.FOLDER, datetime.now(UTC).date()
    days = [str(today - timedelta(days=age)) for age in (91, 90, 0)]
    for day in days[:2]:
        score(SOUND)
        (folder / days[2]).rename(tmp_path / day)
    for day in days[:2]:
        (tmp_path / day).rename(folder / day)
    cleaning.clean(new_run(spec), dry_run=False)
    assert len(logged(spec)) == 400
    score(SOUND)
    assert sorted(day.name for day in folder.iterdir()) == days[1:]


def test_a_sample_is_bounded_and_even(spec):
    card = versions.kept(Workspace.of(spec)).card
    whole, row = Sample(card), load_model(spec)._predictor.in_memory([{"age": 1, "plan": "pro", "visits": 1}])
    for seed, (age, rows) in enumerate([(20.0, 90_000), (60.0, 10_000)]):
        part, places = Sample(card, seed), np.zeros(rows // 10, np.intp)
        columns = {"age": np.array([age]), "plan": np.array(["pro"], object), "visits": np.ones(1)}
        for _ in range(10):
            part.add(row.table.take(places), ParsedRows(columns, places))
        whole.merge(part.table())
    assert whole.statistics().rows == 10_000
    assert whole.statistics()["input/age"].numbers.mean == pytest.approx(24, abs=0.4)


def test_an_entry_of_a_forecast_has_its_series_period_origin_and_covariates(tmp_path):
    predictor = predictor_with(covariates=[PRICE])
    rows = [*rows_of("a", [1, 2], price=1), *rows_of("a", [3], None, price=2), *rows_of("a", [4], None, price=3)]
    scored = predictor.in_memory([*rows, *rows_of("new", [3], None, price=9)])
    workspace, now = Workspace(url=str(tmp_path)), time.time()
    version = versions.Version.model_construct(number=1, candidate="0f", card=predictor.card)
    writer = LogWriter(workspace, keep_days=1)
    writer.start()
    writer.add(Answer(version, "served", Request("1", now, now, rows=3), scored.table, scored.parsed), request_bytes=0)
    writer.close()
    (entries,) = files.find(workspace)[0].batches()
    assert entries["entity/shop"].to_pylist() == ["a", "a", "new"]
    assert entries.select(["time", "origin", "step", "input/price", "output/prediction"]).to_pydict() == {
        "time": [3, 4, 3],
        "origin": [2, 2, 2],
        "step": [1, 2, 1],
        "input/price": [2, 3, 9],
        "output/prediction": [5, 5, None],
    }


def test_the_staged_model_predicts_is_evaluated_and_loads(spec, score, tmp_path):
    write_csv(tmp_path / "data.csv", customers(600))
    staged = run_steps(spec.with_overrides(["export.approval=true", "evaluate.override=wanted"]))
    assert staged.status == "staged"
    assert score(SOUND, version="staged").version is None
    assert {entry["version"] for entry in logged(spec)} == {None}
    labelled = [str(write_csv(tmp_path / "labelled.csv", customers(200, seed=2)))]
    assert evaluate_version(new_run(spec), labelled, "staged").version is None
    for model in (load_model(spec, "staged"), load_model(staged.model)):
        assert model.version is None
        answers = model.predict(pa.table(SOUND))
        assert answers["probability_yes"].equals(parquet.read_table(tmp_path / "out.parquet")["probability_yes"])


@pytest.mark.long
@needs_shared
def test_twelve_sound_months_of_flights_pass_and_one_in_other_units_stops(tmp_path):
    from pyarrow import compute, csv

    months = sorted(map(str, (SHARED / "flights").glob("*.csv.gz")))
    data = {"train": months[:2], "derive": [{"column": "late", "expression": "arr_delay > 15"}], "time": "time_hour"}
    spec = spec_in(tmp_path, data=data, target="late", ignore=["dep_time", "arr_time", "air_time"], **SMALL_TREES)
    assert run_steps(spec).status == "published"

    def score(given):
        return predict(new_run(spec), given, str(tmp_path / "out.parquet"), scheduled=Scheduled("night", NIGHT))

    assert [score([month]).reason for month in months] == [None] * 12
    june = csv.read_csv(months[5])
    assert score(june.filter(compute.equal(june["day"], 13))).reason is None
    in_metres = june.drop_columns("distance").append_column("distance", compute.multiply(june["distance"], 1609))
    assert score(in_metres).reason.startswith('Column "distance" has drifted by 0.99')
