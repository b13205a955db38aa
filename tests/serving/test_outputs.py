"""What `predict` may replace, and when it leaves the old output."""

import gzip

import pyarrow as pa
import pytest
from support import customers, new_run, write_csv

from prefect_tensorflow import InvalidDataError, InvalidSpecError, Spec
from prefect_tensorflow.reading.report import ReportsByFile
from prefect_tensorflow.registry import versions
from prefect_tensorflow.serving.output_files import check_replaceable, writer_for
from prefect_tensorflow.steps.file_scoring import predict
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.workspace import Workspace

SCHEMA = pa.schema([("prediction", pa.string()), ("error", pa.string())])
SUFFIXES = ["csv", "jsonl", "parquet", "csv.gz", "jsonl.gz", "parquet.gz"]


def written(path, columns):
    table = pa.table(columns)
    writer_for(str(path))(table.to_batches(), table.schema, path)
    return Location.of(str(path))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_earlier_output_of_any_model_may_be_replaced(tmp_path, suffix):
    error = [None, 'in.csv, line 3: "x" in column "age" is not a number']
    for columns in [
        {"prediction": ["yes", None], "probability_yes": [0.9, None], "error": error},
        {"key": ["1", "2"], "remark": ["two\nlines", ""], "prediction": [1.5, None], "upper": [2, 3], "error": error},
        {"a/prediction": ["x", None], "a/reason_1": ["age", None], "b/prediction": [1.0, None], "error": error},
        SCHEMA.empty_table(),
    ]:
        check_replaceable(written(tmp_path / f"out.{suffix}", columns), SCHEMA)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_table_of_the_users_own_may_not_be_replaced(tmp_path, suffix):
    for columns in [
        {"age": [41], "churned": ["no"]},
        {"truth": [2.0], "prediction": [1.5], "error": [0.5]},
        {"prediction": ["yes"], "error": [""], "checked": ["by phone"]},
        {"prediction": ["yes"], "checked": ["by phone"], "error": [""]},
    ]:
        with pytest.raises(InvalidSpecError, match=r"is not an earlier output.*--overwrite"):
            check_replaceable(written(tmp_path / f"out.{suffix}", columns), SCHEMA)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_is_no_table_may_not_be_replaced_unless_it_is_empty(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    for content in (b"\xff\xfe\0 not text", b"[1, 2]\n", b"5\n", b"{}\n", gzip.compress(b"a,b\n1,2\n" * 50)[:-12]):
        path.write_bytes(content)
        with pytest.raises(InvalidSpecError, match="is not an earlier output"):
            check_replaceable(Location.of(str(path)), SCHEMA)
    path.write_bytes(b"")
    check_replaceable(Location.of(str(path)), SCHEMA)


def new_rows(folder, rows=20, bad=0):
    ages = ["old"] * bad + [40] * (rows - bad)
    return [str(write_csv(folder / "new.csv", customers(rows, churned=None, age=ages)))]


@pytest.mark.slow
def test_a_training_file_stays_unless_overwrite_is_given(stored, tmp_path):
    data = tmp_path / "data.csv"
    before = data.read_bytes()
    with pytest.raises(InvalidSpecError, match=r"data\.csv"):
        predict(new_run(stored), new_rows(tmp_path), str(data))
    assert data.read_bytes() == before
    predict(new_run(stored), new_rows(tmp_path), str(data), overwrite=True)
    assert data.read_text().startswith('"prediction"')


@pytest.mark.slow
def test_an_earlier_output_that_the_model_was_trained_on_stays(stored, tmp_path, monkeypatch):
    output, run = str(tmp_path / "out.csv"), new_run(stored)
    predict(run, new_rows(tmp_path), output)
    version = versions.kept(run.workspace)
    card = version.card.replace(files=[version.card.files[0].replace(name=output)])
    monkeypatch.setattr(versions, "kept", lambda *_: version.replace(card=card))
    with pytest.raises(InvalidSpecError, match="is a training file of version 2"):
        predict(run, new_rows(tmp_path), output)


@pytest.mark.slow
def test_neither_an_input_nor_a_folder_is_ever_replaced(stored, tmp_path):
    (tmp_path / "parts.parquet").mkdir()
    with pytest.raises(InvalidSpecError, match="is a folder"):
        predict(new_run(stored), new_rows(tmp_path), str(tmp_path / "parts.parquet"), overwrite=True)
    with pytest.raises(InvalidDataError, match="among the input files"):
        predict(new_run(stored), new_rows(tmp_path), str(tmp_path / "new.csv"), overwrite=True)


@pytest.mark.slow
def test_a_file_that_appears_during_the_scoring_stays(stored, tmp_path, monkeypatch):
    output = tmp_path / "out.csv"
    monkeypatch.setattr(ReportsByFile, "check_bad_rows", lambda *_: output.write_text("mine\n"))
    with pytest.raises(InvalidSpecError, match="is not an earlier output"):
        predict(new_run(stored), new_rows(tmp_path), str(output))
    assert output.read_text() == "mine\n"


@pytest.mark.slow
def test_a_note_names_the_label_that_effects_are_about(stored, tmp_path):
    note = (
        'A positive effect raises the probability that "churned" is "yes", and a negative one lowers it, '
        "whichever label is predicted."
    )
    rows, output = new_rows(tmp_path), str(tmp_path / "out.csv")
    assert note in predict(new_run(stored), rows, output, explain=3).notes
    assert note not in predict(new_run(stored), rows, output).notes


@pytest.mark.slow
def test_a_repeated_prediction_replaces_its_output_also_with_other_options(stored, tmp_path):
    output = tmp_path / "out.csv"
    predict(new_run(stored), new_rows(tmp_path, bad=2), str(output), keep=["plan"], explain=1)
    result = predict(new_run(stored), new_rows(tmp_path, rows=30), str(output), version=1)
    assert len(output.read_text().splitlines()) == 31
    assert result.inputs == [str(tmp_path / "new.csv")]


@pytest.mark.slow
def test_too_many_bad_rows_fail_with_their_column_and_leave_the_old_output(stored, tmp_path):
    output = tmp_path / "out.csv"
    assert predict(new_run(stored), new_rows(tmp_path, bad=5), str(output)).rejected == 5
    assert predict(new_run(stored), new_rows(tmp_path, rows=1000, bad=10), str(output)).rejected == 10
    before = output.read_bytes()
    with pytest.raises(InvalidDataError, match="11 of 1,000 rows are bad") as refusal:
        predict(new_run(stored), new_rows(tmp_path, rows=1000, bad=11), str(output), overwrite=True)
    assert 'new.csv, line 2 (and 10 more): the value in column "age" is not a number' in str(refusal.value)
    assert output.read_bytes() == before
    lenient = Spec.load(tmp_path / "spec.yaml", ["data.max_bad_fraction=1"])
    assert predict(new_run(lenient), new_rows(tmp_path, bad=20), str(output)).rejected == 20


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("suffix", ["csv", "jsonl.gz", "parquet"])
def test_in_a_bucket_too_only_an_earlier_output_is_replaced(stored, tmp_path, s3, suffix):
    run = Run(stored, Workspace.of(stored, {"s3": s3.options}), in_process=True)
    output = f"s3://bucket/outputs/scored.{suffix}"
    assert [predict(run, new_rows(tmp_path, rows), output).rows for rows in (20, 30)] == [20, 30]
    s3.fs.pipe_file(output, b"a,b\n1,2\n")
    with pytest.raises(InvalidSpecError, match="is not an earlier output"):
        predict(run, new_rows(tmp_path), output)
    assert s3.fs.cat_file(output) == b"a,b\n1,2\n"
