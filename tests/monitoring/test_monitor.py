"""`monitor` on logs that are written by hand, and on those that `predict` writes."""

import json
import shutil
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from series_data import forecast_spec, sales
from shop_data import FROM_EVENTS, write_shop
from sklearn import metrics
from support import (
    SMALL_TREES,
    built_once,
    chain,
    command,
    customers,
    derive,
    long,
    new_run,
    published,
    spec_file,
    write_csv,
)

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.evaluation.report.document import read_beside
from prefect_tensorflow.registry import versions
from prefect_tensorflow.serving.log.files import LogFile
from prefect_tensorflow.serving.log.layout import Layout, Request, Stamp
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.file_scoring import evaluate_version, predict
from prefect_tensorflow.steps.monitor import monitor
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.tasks.markdown import of_report

pytestmark = pytest.mark.slow

LOG = {"monitor": {"log": True}}


def people(rows=300, seed=1):
    frame = pd.DataFrame(customers(rows, seed)).assign(id=np.arange(rows) + 10_000 * seed)
    spend = frame.age * 2 + np.random.default_rng(seed + 100).normal(0, 5, rows)
    tags = np.where(frame.age > 40, "old|", "") + np.where(frame.plan == "pro", "keen", "calm")
    return frame.assign(spend=spend, tier=pd.cut(spend, [0, 70, 90, 999], labels=["a", "b", "c"]), tags=tags)


@built_once
def _root(folder, **settings):
    people(600, 0).to_csv(folder / "data.csv", index=False)
    targets = settings.get("target", "churned")
    sources = ["spend"] if targets == "big" else targets if isinstance(targets, list) else [targets]
    ignore = [name for name in ("churned", "spend", "tier", "tags") if name not in sources]
    chain(new_run(Spec.load(spec_file(folder, key="id", ignore=ignore, **SMALL_TREES | LOG | settings))))


@pytest.fixture
def spec(tmp_path):
    return Spec.load(_root(tmp_path) / "spec.yaml")


def chances(frame):
    """The true probability that each customer churns."""
    score = (frame.age - 40) / 5 + frame.plan.map({"basic": 2, "pro": -2}).fillna(0)
    return (1 / (1 + np.exp(-score.clip(-5, 5) / 0.7))).to_numpy(np.float32)


def log(spec, frame, days_ago=0, answers=None, status="served", source="http", version=1, request=None, days_ahead=0):
    """Writes the rows into the log, with these probabilities of churning."""
    workspace, time = Workspace.of(spec), datetime.now(UTC) - timedelta(days=days_ago)
    schema, yes = Layout(versions.read(workspace, 1).card).schema, chances(frame) if answers is None else answers
    columns = {f"input/{name}": frame[name] for name in ("age", "plan", "visits")} | {
        "key": frame.id.astype(str),
        "output/prediction": np.where(yes > 0.5, "yes", "no"),
        "output/probability_no": 1 - yes,
        "output/probability_yes": yes,
        "error": pa.nulls(len(frame)),
    }
    stamp = Stamp(status, source, version, "abc" if version else "def")
    scored_for = time + timedelta(days=days_ahead)
    asked = Request(request or uuid.uuid4().hex, time.timestamp(), scored_for.timestamp(), len(frame))
    entries = stamp.applied_to(pa.table(columns).select(schema.names).cast(schema), [asked])
    LogFile.new(workspace, stamp, uuid.uuid4().hex, time).write(entries.to_batches(), entries.schema)


def monitored(spec, folder=None, labels=None, **options):
    if labels is not None:
        labels.to_csv(folder / "truth.csv", index=False)
    return monitor(new_run(spec), None if labels is None else [str(folder / "truth.csv")], **options)


def scored(spec, folder, frame, **options):
    if frame is not None:
        frame.to_csv(folder / "new.csv", index=False)
    predict(new_run(spec), None if frame is None else [str(folder / "new.csv")], str(folder / "out.csv"), **options)
    return pd.read_csv(folder / "out.csv")


def test_an_incident_stops_the_run_until_it_is_mended(spec):
    sound, in_days = people(), people().assign(age=people().age * 365)
    log(spec, sound.assign(plan=["gold"] * 7 + list(sound.plan[7:])), days_ago=2)
    log(spec, in_days, days_ago=1)
    log(spec, sound[:5])
    stopped = monitored(spec)
    assert stopped.status == "rejected"
    assert '(305 rows): Column "age" has drifted' in stopped.reason
    log(spec, sound)
    result = monitored(spec)
    assert result.status == "passed"
    assert [(day.rows, day.drift["age"] > 0.5) for day in result.days] == [(300, False), (300, True), (305, False)]
    assert (result.rows, result.unknown) == (905, {"plan": 7})
    assert result.drift["age"] < 0.1
    assert result.days[1].answers == {"flagged": 1}
    assert result.versions[0].in_training["flagged"] == pytest.approx(0.5, abs=0.06)
    assert monitored(spec, days=1).rows == 305
    report = read_beside(Workspace.of(spec).locate(result.report))
    assert [section.title for section in report.sections if section.is_key] == ["By day", "Drift"]
    assert "drift by day" in of_report(report)


def test_sound_rows_of_the_same_day_do_not_hide_the_last_scoring(spec):
    log(spec, people(2000))
    log(spec, people(2000), source="batch")
    log(spec, people().assign(visits=people().visits + 1000.5), source="batch")
    result = monitored(spec)
    assert result.status == "rejected"
    assert result.drift["visits"] > 0.8


def test_a_scoring_for_the_future_does_not_hide_later_ones(spec):
    log(spec, people(), days_ago=1, source="batch", days_ahead=365)
    log(spec, people().assign(age=people().age * 365), source="batch")
    assert monitored(spec).status == "rejected"


def test_the_metrics_of_a_backfill_with_a_later_version_get_a_warning(spec, tmp_path):
    log(spec, people(), source="batch")
    assert "too good" not in str(monitored(spec, tmp_path, people()).warnings)
    log(spec, people(), source="batch", days_ahead=-400)
    assert "too good" in str(monitored(spec, tmp_path, people()).warnings)


def test_no_log_is_no_pass(spec, tmp_path):
    with pytest.raises(InvalidSpecError, match=r"monitor\.log: it is off"):
        monitored(spec.with_overrides(["monitor.log=false"]))
    with pytest.raises(InvalidDataError, match="has no served row"):
        monitored(spec)
    log(spec, people(), days_ago=9)
    with pytest.raises(InvalidDataError, match="Nothing was served in the last 7 days"):
        monitored(spec, days=7)
    assert monitored(spec).status == "unjudged"


def test_the_last_answer_to_a_key_counts_and_each_day_has_its_own(spec, tmp_path):
    frame = people(1200)
    truth, good = frame.churned == "yes", chances(frame)
    log(spec, frame, days_ago=1, answers=1 - good)
    labels = pd.concat([frame, people(10, 2)])[["id", "churned"]].astype({"id": float})
    stopped = monitored(spec, tmp_path, labels)
    assert stopped.status == "rejected"
    assert "no better than a guess" in stopped.reason
    log(spec, frame[:1100], answers=good[:1100])
    result = monitored(spec, tmp_path, labels)
    assert result.status == "passed"
    assert (result.labels.read, result.labels.matched, result.labelled) == (1210, 1200, 1200)
    assert result.metrics["auc"] == pytest.approx(metrics.roc_auc_score(truth, [*good[:1100], *1 - good[1100:]]))
    by_day = [metrics.roc_auc_score(truth, 1 - good), metrics.roc_auc_score(truth[:1100], good[:1100])]
    assert [day.metrics["auc"] for day in result.days] == pytest.approx(by_day)
    with pytest.raises(InvalidDataError, match='No value of "id" is in both'):
        monitored(spec, tmp_path, people(10, 3))


def test_gates_take_their_slices_from_the_log_or_the_labels(spec, tmp_path):
    log(spec, frame := people())
    gates = "[{metric: auc, min: 0.9999, slice: plan}, {metric: auc, min: 0.9999, slice: shop}]"
    gated, labels = spec.with_overrides([f"evaluate.gates={gates}"]), frame[["id", "churned"]]
    result = monitored(gated, tmp_path, labels)
    assert result.status == "rejected"
    assert 'auc where "plan" is' in result.reason
    assert 'The gate on "shop" is not applied' in " ".join(result.warnings)
    assert "shop" not in " ".join(monitored(gated, tmp_path, labels.assign(shop="north")).warnings)


def test_labels_come_from_the_specs_query(spec, tmp_path):
    log(spec, frame := people())
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        frame.to_sql("customers", database)
    query = {"database": f"sqlite:///{tmp_path}/app.db", "sql": "select id, churned from customers"}
    result = monitored(spec.with_overrides([f"monitor.labels.query={json.dumps(query)}"]))
    assert result.metrics["auc"] == pytest.approx(metrics.roc_auc_score(frame.churned == "yes", chances(frame)))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("select 1 as id, 'yes' as churned", 'No value of "id" is in both'),
        ("select 10000 as id, null as churned", 'none of the 1 rows has both "id" and "churned"'),
        ("select 1 as id, 'yes' as churned where 0", "the result has no rows"),
    ],
)
def test_until_the_specs_labels_arrive_the_drift_is_judged(spec, tmp_path, sql, cause):
    log(spec, people())
    (tmp_path / "app.db").touch()
    query = {"database": f"sqlite:///{tmp_path}/app.db", "sql": sql}
    result = monitored(spec.with_overrides([f"monitor.labels.query={json.dumps(query)}"]))
    assert (result.status, result.rows, result.metrics) == ("passed", 300, {})
    assert result.warnings[0].startswith("No label has matched yet")
    assert cause in result.warnings[0]


def test_a_shadow_is_compared_on_the_requests_that_both_answered(spec, tmp_path):
    frame = people(400)
    served, staged = chances(frame.assign(plan="plus")), chances(frame)
    log(spec, frame, answers=served, request="a")
    log(spec, people(50, 2), request="b")
    log(spec, frame, answers=staged, status="shadow", version=None, request="a")
    result = monitored(spec, tmp_path, frame[:300])
    (shadow,), truth = result.shadows, frame.churned[:300] == "yes"
    assert (result.rows, shadow.rows, shadow.labelled) == (450, 400, 300)
    assert shadow.agreement == {"prediction": pytest.approx(np.mean((served > 0.5) == (staged > 0.5)))}
    assert shadow.staged == {"flagged": pytest.approx(np.mean(staged > 0.5))}
    gain = metrics.roc_auc_score(truth, staged[:300]) - metrics.roc_auc_score(truth, served[:300])
    assert shadow.change["auc"].value == pytest.approx(gain)
    assert 0 < shadow.change["auc"].low < gain < shadow.change["auc"].high


def test_versions_that_are_no_longer_kept_keep_their_own_answers(spec, tmp_path):
    log(spec, first := people(), days_ago=1)
    later = spec.with_overrides(["export.keep=1", "train.max_steps=30", "evaluate.default_gate=false"])
    chain(new_run(later))
    assert versions.served_numbers(Workspace.of(spec)) == [2]
    assert monitored(spec).status == "unjudged"
    log(spec, second := people(seed=2), version=2)
    both = pd.concat([first, second])
    result = monitored(spec, tmp_path, both)
    assert [(each.version, each.labelled, "age" in each.drift) for each in result.versions] == [
        (1, 300, True),
        (2, 300, True),
    ]
    assert result.metrics["auc"] == pytest.approx(metrics.roc_auc_score(both.churned == "yes", chances(both)))
    shutil.rmtree(tmp_path / "runs/model" / versions.read(Workspace.of(spec), 1).entries.train)
    result = monitored(spec, tmp_path, both)
    assert (result.versions[0].rows, result.versions[0].drift, result.labelled) == (300, {}, 300)
    assert "Version 1 is no longer kept" in result.notes[0]


def test_a_model_without_a_key_takes_no_labels(tmp_path):
    with pytest.raises(InvalidSpecError, match="has neither a key nor an entity"):
        monitor(new_run(published(tmp_path)), [str(tmp_path / "data.csv")])


def _of_two_classes(truth, out):
    is_yes, flagged = truth.churned == "yes", out.prediction == "yes"
    return {
        "auc": metrics.roc_auc_score(is_yes, out.probability_yes),
        "log_loss": metrics.log_loss(is_yes, out.probability_yes),
        "average_precision": metrics.average_precision_score(is_yes, out.probability_yes),
        "recall": metrics.recall_score(is_yes, flagged),
        "f1": metrics.f1_score(is_yes, flagged),
    }


def _of_three_classes(truth, out):
    probabilities = out.filter(like="probability_").to_numpy(np.float32)
    return {
        "accuracy": metrics.accuracy_score(truth.tier, out.prediction),
        "log_loss": metrics.log_loss(truth.tier, probabilities),
        "auc": metrics.roc_auc_score(truth.tier, probabilities, multi_class="ovr"),
        "f1": metrics.f1_score(truth.tier, out.prediction, average="macro"),
    }


def _of_a_number(truth, out):
    return {
        "rmse": metrics.root_mean_squared_error(truth.spend, out.prediction),
        "mae": metrics.mean_absolute_error(truth.spend, out.prediction),
        "r2": metrics.r2_score(truth.spend, out.prediction),
    }


def _of_a_derived_target(truth, out):
    return {"auc": metrics.roc_auc_score(truth.spend > 80, out.filter(like="probability_").iloc[:, 1])}


def _of_several_labels(truth, out):
    sets = (column.fillna("").str.get_dummies("|") for column in (truth.tags, out.prediction))
    return {"f1_micro": metrics.f1_score(*sets, average="micro")}


def _of_two_targets(truth, out):
    return {
        "churned/auc": metrics.roc_auc_score(truth.churned == "yes", out["churned/probability_yes"]),
        "spend/mae": metrics.mean_absolute_error(truth.spend, out["spend/prediction"]),
    }


@pytest.mark.parametrize(
    ("settings", "expected_of"),
    [
        ({}, _of_two_classes),
        ({"target": "tier"}, _of_three_classes),
        ({"target": "spend"}, _of_a_number),
        long({"target": "big", "data__derive": derive(big="spend > 80")}, _of_a_derived_target),
        long({"target": "tags", "task": "multilabel"}, _of_several_labels),
        long({"target": ["churned", "spend"]}, _of_two_targets),
    ],
)
def test_the_metrics_are_scikit_learns_on_what_predict_wrote(tmp_path, settings, expected_of):
    spec, frame = Spec.load(_root(tmp_path, **settings) / "spec.yaml"), people(500)
    out = scored(spec, tmp_path, frame[["id", "age", "plan", "visits"]])
    result = monitored(spec, tmp_path, frame[100:].drop(columns=["age", "plan", "visits"]).iloc[::-1])
    expected = expected_of(frame[100:], out[100:])
    assert (result.rows, result.labelled) == (500, 400)
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.long
def test_outcomes_give_the_labels_once_their_horizon_is_complete(tmp_path):
    invoices = write_shop(tmp_path)["invoices"]
    spec = Spec.load(spec_file(tmp_path, data=FROM_EVENTS, target="buys", **SMALL_TREES | LOG))
    chain(new_run(spec))
    end = invoices.time.max().normalize()
    scored(spec, tmp_path, None, as_of=str((end - pd.Timedelta(days=10)).date()))
    assert "The events cover the label horizon of no logged row" in monitored(spec).warnings[0]
    start = end - pd.Timedelta(days=40)
    out, bought = scored(spec, tmp_path, None, as_of=str(start.date())), invoices[invoices.cancellation == 0]
    buyers = bought.customer[bought.time.between(start, start + pd.Timedelta(days=28), "left")]
    result = monitored(spec)
    assert result.labelled == len(out)
    expected = metrics.roc_auc_score(out.customer.isin(buyers), out.filter(like="probability_").iloc[:, 1])
    assert result.metrics["auc"] == pytest.approx(expected)


@pytest.mark.long
def test_forecasts_are_joined_by_series_and_period(tmp_path):
    frame = sales(periods=127)
    history, later = frame[frame.date < "2023-05-02"], frame[frame.date >= "2023-05-02"]
    chain(new_run(spec := forecast_spec(tmp_path, history, **LOG)))
    out = scored(spec, tmp_path, None)
    assert monitored(spec).warnings[0].startswith("The forecasts themselves are not judged")
    result = monitored(spec, tmp_path, later)
    assert (result.status, result.labelled, result.labels.matched) == ("passed", 84, 84)
    assert result.metrics["mae"] == pytest.approx(metrics.mean_absolute_error(later.units, out.prediction))
    assert result.metrics == pytest.approx(evaluate_version(new_run(spec), [str(tmp_path / "truth.csv")]).metrics)
    assert monitored(spec, tmp_path, later[later.date < "2023-05-04"]).labelled == 24
    assert monitored(spec, tmp_path, later.assign(units=later.units * 3)).status == "rejected"


def test_the_command_prints_a_table_and_exits_with_3_on_a_stop(spec, tmp_path):
    log(spec, frame := people(), days_ago=1)
    labels = write_csv(tmp_path / "truth.csv", frame[["id", "churned"]].to_dict("list"))
    passed = command("monitor", tmp_path / "spec.yaml", "--labels", labels)
    assert passed.returncode == 0, passed.stderr
    assert "300 read: 300 matched an answer, 0 matched none" in passed.stdout
    assert "Largest drift" in passed.stdout
    log(spec, frame.assign(age=frame.age * 365))
    stopped = command("monitor", tmp_path / "spec.yaml", "--json")
    result = json.loads(stopped.stdout)
    assert (stopped.returncode, result["status"], result["rows"], result["metrics"]) == (3, "rejected", 600, {})
    assert result["drift"]["age"] > 0.8
