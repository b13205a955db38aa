import csv
import datetime as dt
import os

import numpy as np
import pytest
from isal import isal_zlib
from support import customers, new_run, output_of, run_steps, spec_in, write_csv

from prefect_tensorflow import InvalidDataError, InvalidSpecError, load_split
from prefect_tensorflow.preprocessing import pieces
from prefect_tensorflow.reading.readers import base
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.entries import Attempt


def values_by_split(spec, column):
    output_of("preprocess", spec)
    return {split: [v for batch in load_split(spec, split) for v in batch[column].numpy().tolist()] for split in SPLITS}


def statistics_of(spec):
    return output_of("preprocess", spec).load_statistics(new_run(spec).workspace)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 1000)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2000)


def test_every_row_is_accounted_for_and_a_bad_one_touches_no_statistic(tmp_path):
    columns = customers()
    columns["age"][10], columns["visits"][10], columns["churned"][20] = "12 kg", 9999, ""
    with open(write_csv(tmp_path / "data.csv", columns), "a") as file:
        file.write("1,short\n")
    result = run_steps(spec_in(tmp_path), "preprocess")
    rows = result.rows
    assert rows.read == 401
    assert rows.rejected == 2
    assert rows.unlabelled == 1
    assert rows.train + rows.validation + rows.test == 398
    with open(result.rejects) as file:
        rejects = list(csv.DictReader(file))
    assert [(row["file"], row["line"]) for row in rejects] == [
        (f"{tmp_path}/data.csv", "12"),
        (f"{tmp_path}/data.csv", "402"),
    ]
    assert rejects[0]["reason"] == '"12 kg" in column "age" is not a number'
    assert max(part["visits"].numbers.maximum for part in statistics_of(spec_in(tmp_path)).parts.values()) < 100


def test_too_many_bad_rows_stop_the_run_with_examples(tmp_path):
    write_csv(tmp_path / "data.csv", customers(age=[f"{n} kg" if n % 3 == 0 else n + 0.5 for n in range(400)]))
    result = run_steps(spec_in(tmp_path))
    assert result.status == "invalid"
    assert result.steps["preprocess"] == "failed"
    assert all(
        part in result.reason
        for part in ('data.csv, line 2: the value in column "age"', "134 of 400", "type: category")
    )
    assert "0 kg" not in result.reason


def test_statistics_come_from_finite_values(tmp_path):
    odd = {"gaps": [10, "NaN", 30] * 2, "same": [5] * 6, "blank": [""] * 6, "wild": [1, "inf", 3] * 2}
    write_csv(tmp_path / "data.csv", customers(6, **odd))
    training = statistics_of(spec_in(tmp_path, data__split={"validation": 0, "test": 0}))["train"]
    found = {name: (training[name].missing, training[name].numbers and training[name].numbers.mean) for name in odd}
    assert found == {"gaps": (2, 20), "same": (0, 5), "blank": (6, None), "wild": (2, 2)}


@pytest.mark.slow
def test_splits_hold_whatever_the_dialect_the_pieces_and_later_data(folder, request):
    whole = values_by_split(spec_in(folder), "age")
    assert all(20 < len(whole[split]) < 60 for split in ("validation", "test"))
    request.getfixturevalue("small_pieces")
    more = {name: [*values, *customers(seed=1)[name]] for name, values in reversed(customers().items())}
    text = write_csv(folder / "other.csv", more).read_text()
    (folder / "other.csv").write_text("\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n"))
    other = values_by_split(spec_in(folder, name="other", data__train="other.csv"), "age")
    assert all(other[split][: len(whole[split])] == whole[split] for split in SPLITS)


def test_copies_stay_together_but_a_table_of_few_values_is_still_split(tmp_path):
    write_csv(tmp_path / "data.csv", {name: values * 3 for name, values in customers(age=np.arange(400) + 0.5).items()})
    ages = values_by_split(spec_in(tmp_path), "age")
    assert not set(ages["train"]) & set(ages["test"])
    write_csv(tmp_path / "data.csv", customers(age=None, visits=None))
    assert all(len(set(plans)) == 3 for plans in values_by_split(spec_in(tmp_path), "plan").values())


def test_a_group_is_in_one_split(tmp_path):
    write_csv(tmp_path / "data.csv", customers(user=[f"u{n % 60}" for n in range(400)]))
    users = values_by_split(spec_in(tmp_path, data__split={"by": "group", "column": "user"}), "user")
    assert sum(len(set(of_split)) for of_split in users.values()) == 60
    assert all(users.values())


def test_a_split_by_time_holds_back_the_latest_rows_and_a_new_file_costs_one(tmp_path):
    spec = spec_in(tmp_path, data={"train": "days", "split": {"by": "time", "column": "day"}})
    for part in range(2):
        days = [dt.date(2024, 1, 1) + dt.timedelta(40 * part + n % 40) for n in range(400)]
        write_csv(tmp_path / "days" / f"{part}.csv", customers(seed=part, day=days))
        result = run_steps(spec, "validate")
        assert result.files.processed == 1
        assert result.rows.test == 40 * (part + 1)
    days = values_by_split(spec, "day")
    assert max(days["train"]) < min(days["validation"]) <= max(days["validation"]) < min(days["test"])


def test_the_window_rolls_in_natural_order_and_old_files_are_not_read(tmp_path, monkeypatch):
    spec = spec_in(tmp_path, data={"train": "days/*.csv", "window": 2, "exclude": ["days/day-11.csv"]})
    for day in (8, 9, 11):
        write_csv(tmp_path / "days" / f"day-{day}.csv", customers(seed=day))
    run_steps(spec, "validate")
    write_csv(tmp_path / "days" / "day-10.csv", customers(seed=10))
    opened, guard = set(), sources._GuardedFile
    monkeypatch.setattr(
        sources, "_GuardedFile", lambda file, source: opened.add(source.name[-10:]) or guard(file, source)
    )
    assert [file.name.rpartition("/")[2] for file in output_of("preprocess", spec).files] == ["day-9.csv", "day-10.csv"]
    assert opened == {"day-10.csv"}


@pytest.mark.parametrize("late", ["007", "A17"])
def test_a_late_contradiction_widens_the_type_on_a_first_run(tmp_path, small_pieces, late):
    write_csv(tmp_path / "data.csv", customers(visits=[*range(350), *[late] * 50]))
    dataset = output_of("preprocess", spec_in(tmp_path))
    assert dataset.schema["visits"].type == "category"
    assert dataset.rows.rejected == 0
    assert "so it is a category" in dataset.notes[0]


def test_a_sorted_target_of_whole_numbers_is_still_a_regression(tmp_path, small_pieces):
    write_csv(tmp_path / "data.csv", customers(churned=[n // 10 for n in range(400)]))
    assert output_of("preprocess", spec_in(tmp_path)).schema.task == "regression"


def test_labels_that_differ_by_a_thousand_stay_apart(tmp_path):
    write_csv(tmp_path / "data.csv", customers(churned=["10", "100", "1,000", "10,000"] * 100))
    assert len(output_of("validate", spec_in(tmp_path, task="classification")).classes) == 4


def test_one_mistyped_year_does_not_spoil_a_split_by_time(tmp_path):
    days = ["2204-03-01", *(f"2024-{1 + n % 10:02}-01" for n in range(399))]
    write_csv(tmp_path / "data.csv", customers(day=days))
    rows = run_steps(spec_in(tmp_path, data__split={"by": "time", "column": "day"}), "preprocess").rows
    assert rows.validation == 40
    assert rows.test == 40


def test_headers_match_whatever_their_case_and_spaces(folder):
    write_csv(folder / "more.csv", {f" {name.upper()}": values for name, values in customers(seed=1).items()})
    result = run_steps(spec_in(folder, data__train="*.csv"), "validate")
    assert result.status == "stopped"
    assert result.rows.read == 800
    assert result.rows.unlabelled == 0
    assert result.notes == []


def test_an_edit_that_keeps_size_and_time_is_noticed(folder, messages):
    path, spec = folder / "data.csv", spec_in(folder)
    run_steps(spec, "preprocess")
    assert run_steps(spec, "preprocess").steps["preprocess"] == "reused"
    before = path.stat()
    path.write_text(path.read_text().replace("plus", "plum", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run_steps(spec, "preprocess").steps["preprocess"] == "ran"
    assert any("changed" in message and "data.csv" in message for message in messages)


@pytest.mark.parametrize("damage", ["cut", "flip", "delete"])
@pytest.mark.slow
def test_a_damaged_shard_is_named_and_rebuilt(folder, messages, damage):
    write_csv(folder / "more.csv", customers(seed=1))
    spec = spec_in(folder, data__train="*.csv")
    shard = folder / "runs" / "model" / output_of("preprocess", spec).shards["train"][0].file.path
    data = shard.read_bytes()
    shard.unlink()
    if damage != "delete":
        shard.write_bytes(data[:-10] if damage == "cut" else data[:50] + bytes([data[50] ^ 1]) + data[51:])
    result = run_steps(spec, "preprocess")
    assert result.files.processed == 1
    assert result.files.reused == 1
    assert any(str(shard) in message for message in messages)
    assert sum(map(len, values_by_split(spec, "age").values())) == 800


@pytest.mark.slow
def test_after_an_interruption_only_finished_work_is_seen_and_none_is_repeated(tmp_path, monkeypatch):
    for day in range(40):
        write_csv(tmp_path / "days" / f"{day}.csv", customers(40, seed=day))
    spec, commit, commits = spec_in(tmp_path, data__train="days", beam={"workers": 1}), Attempt.commit, []

    def failing(attempt, result, **options):
        if len(commits) == 30:
            raise OSError("the disk is full")
        commits.append(commit(attempt, result, **options))

    with monkeypatch.context() as patch:
        patch.setattr(Attempt, "commit", failing)
        assert run_steps(spec, "preprocess").reason == "OSError: the disk is full"
    assert run_steps(spec, "preprocess").files.model_dump() == {"processed": 10, "reused": 30}
    assert sum(map(len, values_by_split(spec, "age").values())) == 1600
    assert sum(map(len, output_of("preprocess", spec).shards.values())) > 100


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"target": "churn"}, 'target: the data has no column "churn". Did you mean "churned"?'),
        ({"ignore": ["agee"]}, 'ignore: the data has no column "agee"'),
        ({"data__train": "none/*.csv"}, "none/*.csv: no such file"),
        ({"data__test": "data.csv"}, "both data.train and data.test"),
        ({"task": "regression"}, 'in column "churned" is not a number'),
        ({"root": "nosuch://x"}, "not a protocol"),
    ],
)
def test_a_spec_that_does_not_fit_the_data_is_invalid(folder, settings, expected):
    with pytest.raises((InvalidSpecError, InvalidDataError)) as refusal:
        output_of("preprocess", spec_in(folder, **settings))
    assert expected in str(refusal.value)


def test_equal_records_keep_their_identity_whatever_the_compressor_writes(folder, monkeypatch):
    usual, compressor = output_of("preprocess", spec_in(folder)), isal_zlib.compressobj
    monkeypatch.setattr(isal_zlib, "compressobj", lambda level, wbits: compressor(0, wbits=wbits))
    other = output_of("preprocess", spec_in(folder, name="other"))
    assert other.shards["train"][0].file.digest != usual.shards["train"][0].file.digest
    assert other.identity == usual.identity
    (folder / "data.csv").write_text((folder / "data.csv").read_text().replace("yes", "no", 1))
    assert output_of("preprocess", spec_in(folder)).identity != usual.identity
