"""How `predict` and `evaluate` read their input, and what they tell about it."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import SMALL_TREES, customers, new_run, run_steps, spec_file, spec_in, write_csv

from prefect_tensorflow import InvalidDataError, Spec, prediction_flow
from prefect_tensorflow.schema.statistics import ColumnStatistics, Counts
from prefect_tensorflow.serving.unknown_values import Unknown
from prefect_tensorflow.steps.file_scoring import evaluate_version, predict

ROW = {"store": "12", "zip": "02134", "member": "True", "rate": "1.6", "day": "2024-01-07", "tags": ["a"]}
ROW["extras"] = "bag; box"
SETTINGS = {
    "target": "spend",
    "features": [{"column": "store", "type": "category"}, {"column": "extras", "type": "set"}],
    "evaluate__default_gate": False,
    "model": "linear",
    "train__max_steps": 10,
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A folder with a model whose two training files differ in the order of day and month."""
    folder, random = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    for name, date in (("1", "{day}/0{month}/2024"), ("2", "0{month}/{day}/2024")):
        rows = 300 if name == "1" else 100
        columns = {
            "store": random.choice(["12", "47"], rows),
            "zip": random.choice(["02134", "10001"], rows),
            "member": random.choice(["True", "False"], rows),
            "rate": random.choice(["1.6", "1.7", "2.3"], rows),
            "day": [date.format(day=random.integers(1, 29), month=random.integers(1, 9)) for _ in range(rows)],
            "tags": [["a", "b"][: 1 + n % 2] for n in range(rows)],
            "extras": random.choice(["bag", "box|bag", ""], rows),
            "spend": random.normal(100, 10, rows),
        }
        (folder / "data").mkdir(exist_ok=True)
        pd.DataFrame(columns).to_json(folder / "data" / f"{name}.jsonl", orient="records", lines=True)
    result = run_steps(Spec.load(shop_spec(folder, data__format="jsonl", data__decimal=".")))
    assert result.version == 1, result.reason
    return folder


def shop_spec(folder, **settings):
    return spec_file(folder, data__train="data", **SETTINGS, **settings)


def scored(spec, given, folder):
    output = folder / "out.jsonl"
    result = predict(new_run(spec), given, str(output))
    return [json.loads(line)["prediction"] for line in output.read_text().splitlines()], result


def rows_file(folder, *changes):
    (folder / "new.jsonl").write_text("".join(f"{json.dumps(ROW | change)}\n" for change in changes))
    return [str(folder / "new.jsonl")]


@pytest.mark.slow
def test_other_spellings_of_a_value_score_alike_and_are_known(shop, tmp_path):
    spellings = [{}, {"store": "12.0"}, {"zip": "2134"}, {"member": "1"}, {"member": "t"}]
    values, result = scored(Spec.load(shop_spec(shop)), rows_file(tmp_path, *spellings, {"store": "47"}), tmp_path)
    assert values[:-1] == pytest.approx([values[0]] * len(spellings), rel=1e-6)
    assert values[-1] != pytest.approx(values[0], rel=1e-6)
    assert result.unknown == {}
    assert result.notes == []


@pytest.mark.slow
def test_32_bit_parquet_scores_alike_although_the_version_names_another_format(shop, tmp_path):
    spec = Spec.load(shop_spec(shop))
    parquet.write_table(pa.Table.from_pylist([ROW | {"rate": np.float32(1.6)}]), tmp_path / "new.parquet")
    values, _ = scored(spec, [*rows_file(tmp_path, {}), str(tmp_path / "new.parquet")], tmp_path)
    assert values[0] == values[1] is not None


@pytest.mark.slow
def test_unknown_values_are_counted_by_row_and_logged(shop, tmp_path, messages):
    changes = [
        {"store": "99"},
        {"store": "99", "tags": ["x", "a", "y"]},
        {"store": "", "extras": "bag,bow"},
        {"store": "5", "rate": "bad"},
    ]
    _, result = scored(Spec.load(shop_spec(shop)), rows_file(tmp_path, *changes), tmp_path)
    assert result.unknown == {"store": 2, "tags": 1, "extras": 1}
    assert result.rejected == 1
    assert 'Column "tags": 1 row has a value that the model never saw in training.' in result.notes
    assert set(result.notes) <= set(messages)


def test_the_note_admits_counts_that_were_cut_off():
    training = ColumnStatistics(counts=Counts.of({"a": 5, "b": 1}, total=6, capacity=1))
    assert "may have seen some" in Unknown(rows=2, examples=["b"]).note("shop", training)


@pytest.mark.slow
def test_a_file_proves_its_own_date_order_or_is_refused_since_the_training_files_disagreed(shop, tmp_path):
    spec = Spec.load(shop_spec(shop))
    values, result = scored(spec, rows_file(tmp_path, {}, {"day": "01/07/2024"}, {"day": "01/25/2024"}), tmp_path)
    assert values[1] == pytest.approx(values[0], rel=1e-6)
    assert result.rejected == 0
    unproved = rows_file(tmp_path, {}, {"day": "01/07/2024"})
    with pytest.raises(InvalidDataError, match="fit both orders"):
        scored(spec, unproved, tmp_path)
    values, result = scored(Spec.load(shop_spec(shop), ["data.date_order=month_first"]), unproved, tmp_path)
    assert values[1] == pytest.approx(values[0], rel=1e-6)
    assert result.notes == []


@pytest.mark.slow
def test_the_versions_settings_hold_against_the_spec_file_and_yield_to_overrides(shop, tmp_path):
    (usual,), _ = scored(Spec.load(shop_spec(shop)), rows_file(tmp_path, {}), tmp_path)
    edited = shop_spec(shop, data__decimal=",")
    values, result = scored(Spec.load(edited), rows_file(tmp_path, {"rate": "1.600"}), tmp_path)
    assert values == [usual]
    assert result.notes[0].startswith("data.decimal differs in the spec")
    values, result = scored(
        spec_in(shop, data__decimal=",", **SETTINGS), rows_file(tmp_path, {"rate": "1.600"}), tmp_path
    )
    assert values == [usual]
    assert "in a flow's overrides" in result.notes[0]
    plain = Spec.load(shop_spec(shop))
    for spec in (
        Spec.load(shop_spec(shop, data__decimal=","), ["data.decimal=,"]),
        plain.model_copy(update={"data": plain.data.model_copy(update={"decimal": ","})}),
        spec_in(shop, **SETTINGS).with_overrides(["data.decimal=,"]),
    ):
        values, result = scored(spec, rows_file(tmp_path, {"rate": "1,600"}), tmp_path)
        assert values == [usual]
        assert result.notes == []


@pytest.mark.slow
@pytest.mark.long
def test_the_flow_scores_a_table_and_keeps_its_rows_from_the_server(shop, tmp_path, prefect_server):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    spec = Spec.load(shop_spec(shop))
    (usual,), _ = scored(spec, rows_file(tmp_path, {}), tmp_path)
    assert scored(spec, pa.Table.from_pylist([ROW]), tmp_path)[0] == [usual]
    frame = pd.DataFrame([ROW | {"store": 12.0, "zip": 2134, "member": True, "remark": "x" * 600_000}])
    with temporary_settings({PREFECT_API_URL: prefect_server.env["PREFECT_API_URL"]}):
        assert prediction_flow(spec, frame, tmp_path / "frame.parquet").rows == 1
        with_comma = pl.DataFrame([ROW | {"rate": "1,600"}])
        prediction_flow(spec, with_comma, tmp_path / "polars.parquet", overrides=["data.decimal=,"])
    assert parquet.read_table(tmp_path / "frame.parquet")["prediction"].to_pylist() == pytest.approx([usual])
    assert parquet.read_table(tmp_path / "polars.parquet")["prediction"].to_pylist() == pytest.approx([usual])
    assert not list((shop / "runs").glob("*/predicting/*/*"))


def test_the_form_still_asks_for_paths():
    kinds = prediction_flow.parameters.properties["input"]["anyOf"]
    assert [kind["type"] for kind in kinds] == ["string", "array", "null"]


@pytest.mark.slow
def test_a_released_model_reports_what_it_never_saw_and_the_readers_notes(stored, tmp_path):
    rows = customers(3, churned=None, age=[40] * 3, plan=["pro", "pro", "gold"], visits=["5", "5.0", "5"])
    write_csv(tmp_path / "new.csv", rows)
    (tmp_path / "new.csv").write_bytes("Café\n".encode("cp1252") + (tmp_path / "new.csv").read_bytes())
    _, result = scored(stored, [str(tmp_path / "new.csv")], tmp_path)
    assert result.unknown == {"plan": 1}
    assert result.rejected == 0
    assert any("passing over" in note for note in result.notes)


@pytest.mark.slow
def test_a_released_model_scores_32_bit_numbers_as_the_ones_that_it_learned(stored, tmp_path):
    table = pa.Table.from_pandas(pd.read_csv(tmp_path / "data.csv").head(20))
    parquet.write_table(table.set_column(0, "age", table["age"].cast(pa.float32())), tmp_path / "narrow.parquet")
    outputs = [tmp_path / "wide.out.csv", tmp_path / "narrow.out.csv"]
    for given, output in zip((table, [str(tmp_path / "narrow.parquet")]), outputs, strict=True):
        predict(new_run(stored), given, str(output))
    wide, narrow = (pd.read_csv(output)["probability_yes"] for output in outputs)
    # A few of these rows were not among the training rows, so their ages stay rounded.
    assert (wide == narrow).sum() >= 16


@pytest.mark.slow
def test_evaluate_gives_the_notes_that_predict_gives(shop, tmp_path):
    spec = Spec.load(shop_spec(shop))
    changes = [{"day": "01/25/2024"}, {"store": "99"}, {"rate": "900"}, {}]
    files = rows_file(tmp_path, *(change | {"spend": 90 + n} for n, change in enumerate(changes)))
    _, predicted = scored(spec, files, tmp_path)
    for note, words in zip(predicted.notes, ["has the month first", "never saw", "far outside"], strict=True):
        assert words in note
    assert evaluate_version(new_run(spec), files).notes == predicted.notes


@pytest.mark.slow
def test_a_mostly_bad_file_stops_evaluate_among_many_good_rows(stored, tmp_path):
    good = write_csv(tmp_path / "good.csv", customers(1000, seed=1))
    bad = write_csv(tmp_path / "bad.csv", customers(4, age=["old", "old", "old", 40]))
    with pytest.raises(InvalidDataError, match="3 of 4 rows are bad") as refusal:
        evaluate_version(new_run(stored), [str(good), str(bad)])
    assert 'bad.csv, line 2 (and 2 more): the value in column "age" is not a number' in str(refusal.value)


@pytest.mark.slow
def test_a_file_with_few_accents_is_read_in_the_encoding_of_the_training_files(tmp_path):
    towns = ["Bodø", "Tromsø", "Ålesund", "Oslo", "Førde", "Gjøvik", "Tønsberg", "Lillestrøm", "Bærum", "Bergen"]
    rows = "".join(f"{towns[n % 10]},{n * 37 % 101},{n % 10 * 100 + n % 7}\n" for n in range(300))
    (tmp_path / "data.csv").write_bytes(f"town,x,y\n{rows}".encode("cp1252"))
    spec = spec_in(tmp_path, target="y", checks={"leakage": "ignore"}, **SMALL_TREES)
    assert run_steps(spec).status == "published"
    (tmp_path / "new.csv").write_bytes("town,x\nTromsø,4\nOslo,5\n".encode("cp1252"))
    assert predict(new_run(spec), [str(tmp_path / "new.csv")], str(tmp_path / "scored.csv")).unknown == {}
