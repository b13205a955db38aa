"""The verdict and the join of labels, without a model."""

from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from support import spec_in, write_csv

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.evaluation.estimates import Estimate, Scores
from prefect_tensorflow.evaluation.results import Evidence, GateResult, TargetEvidence
from prefect_tensorflow.monitoring.gates import apply_gates
from prefect_tensorflow.monitoring.labels import Carried, LabelFiles
from prefect_tensorflow.monitoring.shadows import in_pairs
from prefect_tensorflow.monitoring.traffic import Recent
from prefect_tensorflow.monitoring.verdict import Gated, decide
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Schema, Task
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage import sources
from prefect_tensorflow.validation.results import Finding
from prefect_tensorflow.validation.scored_rows import Judgement

TODAY, MIDNIGHT = date(2024, 6, 30), datetime(2024, 6, 30, tzinfo=UTC)
STOP, WARN = (Finding(check="drift", action=action, message="It has drifted.") for action in ("stop", "warn"))
SCHEMA = Schema(
    columns=[Column(name="id", type="category"), Column(name="on", type="timestamp"), Column(name="y", type="number")],
    tasks=[Task(name="regression", target="y")],
    key="id",
)


def recent(*findings, errors=0, kind="the requests"):
    return [Recent(kind, TODAY, TODAY, 1000, errors, Judgement(findings=list(findings), rows=1000 - errors))]


def gated(gate):
    return Gated(TODAY, TODAY, 500, [gate], [])


@pytest.mark.parametrize(
    ("case", "status", "said"),
    [
        ({}, "passed", "No check stops the requests of 2024-06-30 (1,000 rows)."),
        ({"recent": recent(WARN)}, "passed", "It has drifted."),
        ({"recent": recent(STOP)}, "rejected", "In the requests of 2024-06-30 (1,000 rows): It has drifted."),
        ({"recent": recent(errors=100)}, "passed", "100 got an error"),
        ({"recent": recent(errors=501)}, "rejected", "501 got an error"),
        ({"recent": []}, "unjudged", "Version 2 is current, and the log has no row that it served."),
        ({"recent": recent(kind="the rejected scoring")}, "unjudged", "was rejected and wrote nothing"),
        ({"recent": [Recent("the requests", TODAY, TODAY, 1000, 0, Judgement())]}, "unjudged", "drift is not known"),
        ({"log": False}, "unjudged", "monitor.log is off"),
        ({"log": False, "recent": recent(STOP)}, "rejected", "monitor.log is off"),
        ({"ages": [4, 3, 2]}, "passed", "No check stops"),
        ({"ages": [5, 4, 3]}, "unjudged", "no recent traffic: its last rows are from 2024-06-27"),
        ({"ages": [60, 30]}, "passed", "No check stops"),
        ({"ages": [60, 30], "max_silence_days": 29}, "rejected", "Nothing was served since 2024-05-31"),
        ({"ages": [7], "max_silence_days": 7}, "passed", "No check stops"),
        ({"gated": gated(GateResult.of(True, "Fine"))}, "passed", "No gate fails on the 500 labelled answers"),
        ({"gated": gated(GateResult.of(False, "auc is low"))}, "rejected", "answers of 2024-06-30: auc is low."),
        ({"gated": gated(GateResult.skipped("Too few"))}, "passed", "Too few."),
    ],
)
def test_the_verdict(tmp_path, case, status, said):
    spec = spec_in(tmp_path, monitor={"log": case.get("log", True), "max_silence_days": case.get("max_silence_days")})
    logged = [TODAY - timedelta(days=age) for age in case.get("ages", [0])]
    checked = decide(spec, 2, case.get("recent", recent()), case.get("gated"), logged, TODAY)
    assert checked.status == status
    assert said in " ".join([checked.reason, *checked.warnings])


@pytest.mark.parametrize(
    ("metric", "before", "now", "limit", "outcome"),
    [
        ("rmse", 10, 10.1, None, "passed"),
        ("rmse", 10, 16, None, "skipped"),
        ("rmse", 10, 21, None, "failed"),
        ("rmse", 10, 16, 5, "failed"),
        ("auc", 0.9, 0.85, None, "skipped"),
        ("auc", 0.9, 0.79, None, "failed"),
    ],
)
def test_a_worse_main_metric_warns_until_its_error_has_doubled(metric, before, now, limit, outcome):
    def estimates(value):
        return {metric: Estimate(value=value, low=value - 1e-3, high=value + 1e-3, lower_is_better=metric == "rmse")}

    scores = Scores(rows=5000, candidate=estimates(now)).against_recorded(estimates(before))
    evidence = Evidence(scores=scores, targets=[TargetEvidence(name=None, metrics=[metric], lead=None)], baseline=1)
    settings = Evaluate(gates=[{"metric": metric, "max_regression": limit}] if limit else [])
    assert apply_gates(settings, evidence)[0].outcome == outcome


def test_forecasts_with_another_horizon_are_paired_by_series_and_period():
    def forecast(horizon):
        pairs = [(shop, step) for shop in ("a", "b", None) for step in range(1, horizon + 1)]
        rows = [{"entity/shop": shop, "time": MIDNIGHT + timedelta(days=step), "step": step} for shop, step in pairs]
        return pa.Table.from_pylist([row | {"request": "1", "row": place} for place, row in enumerate(rows)])

    served, staged = in_pairs(forecast(2), forecast(4))
    assert served["row"].to_pylist() == [0, 1, 2, 3, 4, 5]
    assert staged["row"].to_pylist() == [0, 1, 4, 5, 8, 9]


def labels_from(folder, time=None, **columns):
    files = sources.find([str(write_csv(folder / "labels.csv", columns))], {})
    return LabelFiles(files, Reading(), SCHEMA, Carried("id", [], time), {}, {}).read([], 0.5)


def targets_of(labels, **columns):
    places = labels.find({name: Cells.of(pa.array(values)) for name, values in columns.items()})
    return [labels.columns["y"][place].as_py() if place >= 0 else None for place in places]


def test_keys_match_in_any_spelling(tmp_path):
    labels = labels_from(tmp_path, id=["12.0", "13", " a "], y=[1, 2, 3])
    assert targets_of(labels, id=["12", "13.0", "013", "a", "A", None]) == [1, 2, 2, 3, None, None]
    assert targets_of(labels, id=[12.0, 14.0]) == [1, None]


def test_keys_that_differ_only_in_zeros_stay_apart(tmp_path):
    assert targets_of(labels_from(tmp_path, id=["007", "7"], y=[1, 2]), id=["7", "007"]) == [2, 1]


def test_a_repeated_label_counts_once_and_a_disputed_one_not_at_all(tmp_path):
    labels = labels_from(tmp_path, id=[1, "1.0", 2, 2, 3, 3, 4, ""], y=[5, "5.0", 6, 7, "", 8, "x", 9])
    assert targets_of(labels, id=["1", "2", "3", "4"]) == [5, None, 8, None]
    assert dict(labels.counts) == {"read": 8, "rejected": 1, "filtered": 0, "disputed": 1, "usable": 2, "matched": 0}
    assert labels.notes[0] == 'Values of "id" with two different labels are left out, 1 in all.'


def test_labels_with_the_time_are_for_that_time(tmp_path):
    labels = labels_from(tmp_path, "on", id=[1, 1], on=["2024-06-01", "2024-06-02T00:00"], y=[5, 6])
    assert targets_of(labels, id=["1"] * 3, on=["2024-06-02", "2024-06-01", "2024-06-03"]) == [6, 5, None]


def test_labels_need_the_key_and_a_target(tmp_path):
    with pytest.raises(InvalidDataError, match=r'labels\.csv lacks "id"\. Each row needs "id", "y"'):
        labels_from(tmp_path, customer=[1], y=[5])
    with pytest.raises(InvalidDataError, match='none of the 2 rows has both "id" and "y"'):
        labels_from(tmp_path, id=[1, 2], y=["", ""])
