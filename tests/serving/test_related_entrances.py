"""A row gets the related features of its training record in every entrance, and never sees its future."""

import json
import logging
import shutil
import sqlite3

import numpy as np
import pandas as pd
import pytest
from endpoint import client_of
from shop_data import FROM_EVENTS, FROM_LABELS, shop, write_shop
from support import built_once, chain, customers, files_in, new_run, spec_file, spec_in, wait_for, write_csv

from prefect_tensorflow import load_model, load_split
from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.preprocessing import workers
from prefect_tensorflow.preprocessing.related.joins import joining
from prefect_tensorflow.registry import versions
from prefect_tensorflow.serving.http import current_model, current_tables
from prefect_tensorflow.serving.http.current_model import CurrentModel
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.file_scoring import evaluate_version, predict
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = [pytest.mark.slow, pytest.mark.long]

SCORE = "probability_1"
JULY = "2023-07-01"


@built_once
def _trained(folder, kind):
    write_shop(folder)
    settings = {"model": {"type": "linear"}, "train": {"max_steps": 20, "xla": False, "refit": False}}
    # A linear model answers to every feature, and naming one keeps its table.
    named = {"earlier labels: share with buys = 1, last 91 days": "number", "customers: kind": "category"}
    features = [{"column": column, "type": of_column} for column, of_column in named.items()]
    outcomes = [FROM_EVENTS["outcomes"][0] | {"expression": "least(count(*), 1)"}]  # As the labelled file has them.
    data = FROM_EVENTS | {"outcomes": outcomes} if kind == "events" else FROM_LABELS
    file = spec_file(folder, data=data, target="buys", features=features, evaluate={"default_gate": False}, **settings)
    chain(new_run(Spec.load(file)))


def trained(folder, kind="labels"):
    return Spec.load(_trained(folder, kind) / "spec.yaml")


def by_flow(spec, given, folder, **options):
    """The result and the predictions. A frame is given as a CSV file."""
    if given is not None:
        given.to_csv(folder / "in.csv", index=False)
    given = None if given is None else [str(folder / "in.csv")]
    result = predict(new_run(spec), given, str(folder / "out.jsonl"), **options)
    return result, pd.DataFrame(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))


def rows_at(date):
    labels = shop()["labels"]
    return labels[labels.date == date].drop(columns="buys").assign(date=date).reset_index(drop=True)


@pytest.mark.parametrize("kind", ["labels", "events"])
def test_a_row_gets_the_answer_of_its_training_record_in_every_entrance(tmp_path, kind):
    spec, time = trained(tmp_path, kind), "cutoff" if kind == "events" else "date"
    version = versions.kept(workspace := Workspace.of(spec))
    assert {plan.table.name for plan in version.card.related} >= {"invoices", "earlier labels"}
    records = pd.concat(pd.DataFrame({n: v.numpy() for n, v in b.items()}) for b in load_split(spec, "test"))
    records = records.map(lambda value: value.decode() if isinstance(value, bytes) else value)
    records = records.astype({"customer": int}).sort_values([time, "customer"], ignore_index=True)
    as_columns = load_model(shutil.copytree(version.folder(workspace).path, tmp_path / "copy"))
    expected = as_columns.predict(records)[SCORE].tolist()
    assert len(set(expected)) > 20
    rows, model, stored = records[["customer", time]], load_model(spec), files_in(tmp_path / "runs")
    assert set(model.columns) == {"customer", time}
    answers = {
        "file": by_flow(spec, rows, tmp_path)[1],
        "frame": model.predict(rows),
        "alone": pd.DataFrame(map(model.predict, rows.to_dict("records"))),
    }
    with client_of(spec) as client:
        answer = client.post("/predict", json={"rows": rows.to_dict("records")}).raise_for_status().json()
        answers["http"] = pd.DataFrame(answer["predictions"])
    [date] = rows[time].unique()
    answers["as_of"] = by_flow(spec, None if kind == "events" else rows[["customer"]], tmp_path, as_of=date)[1]
    for name, answer in answers.items():
        assert answer[SCORE].tolist() == pytest.approx(expected, abs=1e-6), name
        assert answer.customer.tolist() == [str(c) if name in ("file", "as_of") else c for c in rows.customer], name
        assert set(pd.to_datetime(answer[time])) == {pd.Timestamp(date)}, name
    assert files_in(tmp_path / "runs") == stored


@pytest.mark.parametrize(("kind", "seed"), [("labels", 0), ("events", 1), ("events", 2)])
def test_events_at_or_after_a_rows_time_change_no_prediction(tmp_path, kind, seed):
    spec, random = trained(tmp_path, kind), np.random.default_rng(seed)
    # With the first, the labels of June are complete at the very time of the rows.
    time = pd.Timestamp("2023-06-29") + pd.Timedelta(minutes=int(random.integers(50_000)) * (seed % 2 == 0))
    rows = rows_at(JULY).assign(date=str(time)).rename(columns={"date": "cutoff" if kind == "events" else "date"})

    def scores():
        return [load_model(spec).predict(rows)[SCORE].tolist(), by_flow(spec, rows, tmp_path)[1][SCORE].tolist()]

    before, tables = scores(), shop()
    for name in ("invoices", "lines"):
        is_past = tables[name].time < time
        later = tables[name][~is_past].sample(frac=0.6, random_state=seed)
        later = later.assign(customer=random.permutation(later.customer))
        added = later[:40].assign(time=time)
        tables[name] = pd.concat([tables[name][is_past], *([] if seed == 1 else [later, added])])
    labels = tables["labels"]
    labels.loc[labels.date + pd.Timedelta(days=28) > time, "buys"] ^= 1
    write_shop(tmp_path, tables)
    assert scores() == before
    invoices = tables["invoices"]
    earlier = invoices[:1].assign(customer=rows.customer[0], time=time - pd.Timedelta(seconds=1))
    write_shop(tmp_path, {"invoices": pd.concat([invoices, earlier])})
    assert [after[0] != old[0] for after, old in zip(scores(), before, strict=True)] == [True, True]


def test_buckets_on_beam_give_the_answers_of_tables_in_memory(tmp_path, monkeypatch):
    spec, rows = trained(tmp_path), pd.concat([rows_at("2023-06-01"), rows_at(JULY)]).sample(frac=1, random_state=0)
    monkeypatch.setattr(workers, "LEAST_SHARED_BYTES", 0)
    monkeypatch.setattr(joining, "bucket_count", lambda table, pieces: 3)
    _, scored = by_flow(spec.with_overrides(["beam.workers=1"]), rows, tmp_path)
    assert scored[SCORE].tolist() == pytest.approx(load_model(spec).predict(rows)[SCORE].tolist(), abs=1e-6)


def test_a_row_without_an_entity_is_told_from_one_of_a_new_entity(tmp_path):
    spec, rows = trained(tmp_path), rows_at(JULY)[:4].astype({"customer": object})
    rows.loc[0, "customer"], rows.loc[1, "customer"] = None, 7
    with client_of(spec) as client:
        answer = client.post("/predict", json={"rows": rows.to_dict("records")}).raise_for_status().json()
    for notes in (" ".join(answer["notes"]), " ".join(by_flow(spec, rows, tmp_path)[0].notes)):
        assert 'Column "customer": 1 row has no value' in notes
        assert 'Column "customer": 1 row has no fact and no earlier event' in notes


def test_rows_without_a_time_or_a_match_are_told_of(tmp_path, caplog):
    spec, rows = trained(tmp_path), rows_at(JULY)[:8]
    result, scored = by_flow(spec, rows[["customer"]], tmp_path)
    assert abs(pd.Timestamp(scored.date[0]) - pd.Timestamp.now()) < pd.Timedelta(minutes=5)
    assert any("scored as of now" in note for note in result.notes)
    assert any('"invoices" has stopped getting events' in note for note in result.notes)

    rows.loc[0, "date"], rows.loc[1, "date"], rows.loc[2, "customer"] = "soon", "", 7
    result, scored = by_flow(spec, rows, tmp_path, keep=["customer"])
    assert scored.error[0].endswith('"soon" in column "date" is not a date')
    assert scored.error[1].endswith("so the row has no time")
    assert scored[SCORE][2:].notna().all()
    assert result.unknown == {"customer": 1}
    assert not any("stopped" in note for note in result.notes)
    _, scored = by_flow(spec, rows, tmp_path, as_of="2023-08-01")
    assert scored.date[:3].tolist() == ["soon", "2023-08-01", JULY]

    with pytest.raises(InvalidDataError, match="None of the 8 rows has a fact or an earlier event"):
        by_flow(spec, rows_at(JULY)[:8].assign(customer=lambda rows: "C" + rows.customer.astype(str)), tmp_path)
    with pytest.raises(InvalidDataError, match='lacks "customer", by which its related tables are joined'):
        by_flow(spec, rows.rename(columns={"customer": "client"}), tmp_path)
    with pytest.raises(InvalidSpecError, match='as_of: "July" is not a date'):
        by_flow(spec, rows, tmp_path, as_of="July")
    with pytest.raises(InvalidSpecError, match="input: name the files to score"):
        by_flow(spec, None, tmp_path, as_of=JULY)

    with caplog.at_level(logging.WARNING):
        caplog.clear()
        known, unknown = load_model(spec).predict([{"customer": 1001}, {"customer": 7, "date": JULY}])
    assert (known["error"], unknown["error"], unknown["date"]) == (None, None, JULY)
    assert 'Column "customer": 1 row has no fact' in caplog.text
    assert "has stopped getting events" in caplog.text


def test_tables_come_from_other_places_frames_and_queries(tmp_path):
    spec, tables, rows = trained(tmp_path), shop(), rows_at(JULY)[:10]
    folder = versions.kept(Workspace.of(spec)).folder(Workspace.of(spec)).path
    model = load_model(spec)
    expected = model.predict(rows)[SCORE].tolist()
    explained = model.predict(rows.iloc[0].to_dict(), explain=100)
    values = {explained[f"reason_{n}"]: explained[f"value_{n}"] for n in range(1, 101)}
    invoices = tables["invoices"]
    assert values["invoices: count, all time"] == str(
        sum((invoices.customer == rows.customer[0]) & (invoices.time < JULY))
    )

    copy = shutil.copytree(folder, tmp_path / "copy")
    with pytest.raises(InvalidDataError, match=r'takes from the related tables .*"invoices".*tables=\{'):
        load_model(copy).predict(rows)
    places = tables | {"lines": tmp_path / "lines.csv"}
    places["earlier labels"] = places.pop("labels")
    assert load_model(copy, tables=places).predict(rows)[SCORE].tolist() == expected
    with pytest.raises(InvalidSpecError, match='Did you mean "invoices"'):
        load_model(copy, tables={"invoice": invoices})

    with sqlite3.connect(tmp_path / "shop.db") as database:
        for name in ("invoices", "labels"):
            tables[name].to_sql(name, database, index=False)
    database.close()
    settings = json.loads((tmp_path / "spec.yaml").read_text())
    url = f"sqlite:///{tmp_path}/shop.db"
    settings["data"] |= {"train": None, "query": {"database": url, "sql": "select * from labels"}}
    # The spec has also dropped two tables, which the version still finds.
    settings["data"]["related"][1:] = [
        {"name": "invoices", "time": "time", "query": {"database": url, "sql": "select * from invoices"}}
    ]
    (tmp_path / "invoices.csv").unlink()
    (tmp_path / "labels.csv").unlink()
    queried = Spec.parse(settings).resolved(tmp_path)
    assert load_model(queried).predict(rows)[SCORE].tolist() == expected
    assert by_flow(queried, rows, tmp_path)[1][SCORE].tolist() == pytest.approx(expected, abs=1e-6)


def test_evaluate_joins_the_rows_and_leaves_out_incomplete_labels(tmp_path):
    spec, longer = trained(tmp_path, "events"), shop(months=11)
    with pytest.raises(InvalidDataError, match="no further cutoff has become complete"):
        evaluate_version(new_run(spec), None)
    labels = longer["labels"].rename(columns={"date": "cutoff"})
    later = labels[labels.cutoff >= "2023-10-01"]
    later.to_csv(tmp_path / "later.csv", index=False)
    with pytest.raises(InvalidDataError, match=f"The labels of {len(later)} rows cannot be complete by 2023-09-30"):
        evaluate_version(new_run(spec), [str(tmp_path / "later.csv")])
    write_shop(tmp_path, longer)
    pd.concat([later, later[:5].assign(cutoff=pd.Timestamp("2023-11-20"))]).to_csv(tmp_path / "later.csv", index=False)
    of_file, of_events = (evaluate_version(new_run(spec), given) for given in ([str(tmp_path / "later.csv")], None))
    assert (of_file.rows.test, of_file.rows.incomplete) == (len(later), 5)
    assert of_events.files == ["cutoff 2023-10-01", "cutoff 2023-11-01"]
    assert of_events.notes == []
    assert of_events.metrics == pytest.approx(of_file.metrics)
    scores = load_model(spec).predict(later)[SCORE]
    pairs = scores[later.buys == 1].to_numpy()[:, None] - scores[later.buys == 0].to_numpy()
    assert of_file.metrics["auc"] == pytest.approx(np.mean(pairs > 0), abs=1e-3)
    assert not files_in(tmp_path / "runs" / "model" / "predicting")


def test_the_server_follows_a_changed_table(tmp_path, monkeypatch):
    monkeypatch.setattr(current_model, "POLL_SECONDS", 0.05)
    spec, invoices, row = trained(tmp_path), shop()["invoices"], {"customer": 1001, "date": JULY}
    with client_of(spec) as client:

        def score():
            return client.post("/predict", json={"rows": [row]}).raise_for_status().json()["predictions"][0][SCORE]

        body = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]["content"]
        assert body["application/json"]["example"] == {"rows": [{"customer": "1"}]}
        assert set(client.get("/model").json()["columns"]) == {"customer", "date"}
        misnamed = client.post("/predict", json={"rows": [{"customer": 1001, "time": JULY}]}).json()
        assert misnamed["notes"][0] == 'A row has no "date", so it is scored as of now. Its "time" is not read.'
        before, added = score(), invoices[:3].assign(customer=1001, time=pd.Timestamp("2023-06-30"))
        write_shop(tmp_path, {"invoices": pd.concat([invoices, added])})
        wait_for(lambda: score() != before)
        assert score() == pytest.approx(load_model(spec).predict(row)[SCORE], abs=1e-6)
        assert client.get("/model").json()["related"]["invoices"]["rows"] == len(invoices) + 3

        before = score()
        (tmp_path / "invoices.csv").unlink()
        wait_for(lambda: client.get("/health").json()["status"] == "stale")
        answer = client.post("/predict", json={"rows": [row]}).json()
        assert answer["predictions"][0][SCORE] == before
        assert answer["notes"][0].startswith('The table "invoices" is as it was at')


def test_a_table_that_may_be_half_written_is_not_taken_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(current_tables, "REREAD_SECONDS", 0)
    monkeypatch.setattr(current_tables, "_REST", 0)
    model, invoices = CurrentModel(Workspace.of(spec := trained(tmp_path)), spec), shop()["invoices"]

    def rows_after(table):
        write_shop(tmp_path, {"invoices": table})
        for _ in range(2):
            model.served.refresh_tables()
        return model.served.predictor.tables.tables["invoices"].rows, model.is_stale

    assert rows_after(invoices[:500]) == (len(invoices), True)
    assert rows_after(invoices.drop(columns="time")) == (len(invoices), True)
    assert rows_after(invoices[:-1]) == (len(invoices) - 1, False)
    monkeypatch.setattr(current_tables, "SHRUNK_SECONDS", 0)
    assert rows_after(invoices[:500]) == (500, False)
    assert rows_after(invoices[:0]) == (500, True)


def test_without_related_tables_the_entity_and_the_time_are_carried_if_they_are_sent(tmp_path):
    days = [str(day) for day in np.datetime64("2024-01-01") + np.arange(400) // 4]
    write_csv(tmp_path / "data.csv", customers(error=np.arange(400) % 97, day=days))
    settings = {"data__entity": "error", "data__time": "day", "ignore": ["day"], "train__refit": False}
    spec = spec_in(tmp_path, model={"type": "linear"}, evaluate__default_gate=False, **settings)
    chain(new_run(spec))
    model, row = load_model(spec), {"age": 40, "plan": "pro", "visits": 3}
    assert model.columns == list(row)
    bare, named = model.predict([row, row | {"error": "007", "day": "2024-05-01"}])
    assert (bare["error (input)"], bare["day"], bare["error"]) == (None, None, None)
    assert named == bare | {"error (input)": "007", "day": "2024-05-01"}
    for _ in range(2):  # The second replaces the first.
        _, scored = by_flow(spec, pd.DataFrame([row | {"error": "007"}]), tmp_path, as_of="2024-05-01")
    assert scored.to_dict("records") == [pytest.approx(named)]
