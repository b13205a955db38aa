import datetime as dt

import numpy as np
import pandas as pd
import pytest
from support import new_run, output_of, run_steps, spec_in

from prefect_tensorflow import InvalidSpecError
from prefect_tensorflow.preprocessing import views
from prefect_tensorflow.preprocessing.timeline import LatestTimes, as_time
from prefect_tensorflow.reading.readers import tfrecord
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.spec.durations import Duration

ROLES = {"entity": "customer", "time": "at", "label_horizon": "90d", "record_compression": "none"}
DAY = pd.Timedelta(days=1)


def write(path, times, customers=20, seed=0):
    """A row for each customer at each time."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame([(f"c{n}", at) for at in times for n in range(customers)], columns=["customer", "at"])
    frame = frame.assign(x=random.normal(size=len(frame)), churned=random.choice(["yes", "no"], len(frame)))
    frame.to_csv(path, index=False)
    return frame


def months(count, start="2024-01-01"):
    return pd.date_range(start, periods=count, freq="MS")


def spec_of(folder, **data):
    return spec_in(folder, data={"train": "data.csv", **ROLES, **data})


def stored(dataset, shards, spec, column="at"):
    """The values that the records of these shards really hold."""
    values = []
    for shard in shards:
        with open((new_run(spec).workspace / shard.file.path).path, "rb") as file:
            values += [tfrecord.decode(record)[column][0] for record in tfrecord.records_in(file)]
    return pd.Series([value.decode() if isinstance(value, bytes) else value for value in values])


def times_by_split(dataset, spec):
    return {split: pd.to_datetime(stored(dataset, dataset.shards[split], spec)) for split in SPLITS}


def months_by_split(dataset, spec):
    return {split: sorted(set(times.dt.month)) for split, times in times_by_split(dataset, spec).items()}


def test_a_year_of_months_has_gaps_and_leaves_out_incomplete_labels(tmp_path):
    write(tmp_path / "data.csv", months(12))
    spec = spec_of(tmp_path)
    result = run_steps(spec, "validate")
    assert months_by_split(output_of("preprocess", spec), spec) == {"train": [1, 2, 3], "validation": [6], "test": [9]}
    assert dict(result.rows) == dict(result.rows) | {"read": 240, "incomplete": 60, "gap": 80, "train": 60}
    assert result.times["train"] == (dt.datetime(2024, 1, 1), dt.datetime(2024, 3, 1))
    assert (
        "60 rows are left out, since their labels take 90 days and cannot be complete by 2024-12-01" in result.notes[0]
    )
    assert "customer" not in result.features.get("category", [])


@pytest.mark.parametrize("seed", range(4))
def test_no_label_reaches_into_a_later_split_and_no_other_row_is_lost(tmp_path, seed):
    random = np.random.default_rng(seed)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1000 * 24, 500), unit="h")
    days = int(random.integers(3, 80))
    frame, horizon = write(tmp_path / "data.csv", times, customers=1), days * DAY
    spec = spec_of(tmp_path, label_horizon=f"{days}d")
    dataset = output_of("preprocess", spec)
    found, ends = times_by_split(dataset, spec), frame["at"] + horizon
    validation_start, test_start = found["validation"].min(), found["test"].min()
    is_complete = ends <= frame["at"].max()
    assert sorted(found["train"]) == sorted(frame["at"][ends <= validation_start])
    assert sorted(found["validation"]) == sorted(frame["at"][(frame["at"] >= validation_start) & (ends <= test_start)])
    assert sorted(found["test"]) == sorted(frame["at"][(frame["at"] >= test_start) & is_complete])
    assert dataset.rows.incomplete == (~is_complete).sum()
    assert sum(dict(dataset.rows).values()) == 2 * len(frame)
    assert dataset.rows.test == pytest.approx(50, abs=20)
    workspace = new_run(spec).workspace
    assert dataset.load_statistics(workspace)["train"].rows == len(found["train"])
    assert dataset.files[0].load_statistics(workspace).rows == is_complete.sum()
    for view in views.backtests(dataset, 2):
        earlier = times_by_split(view, spec)
        assert earlier["train"].max() + horizon <= earlier["validation"].min()
        assert earlier["validation"].max() + horizon <= earlier["test"].min()
        assert earlier["test"].max() < test_start


def test_short_history_does_without_validation_and_shorter_history_stops(tmp_path):
    write(tmp_path / "data.csv", months(9))
    spec = spec_of(tmp_path)
    assert months_by_split(output_of("preprocess", spec), spec) == {"train": [1, 2, 3], "validation": [], "test": [6]}
    assert any("too little history for validation" in note for note in run_steps(spec, "validate").notes)
    write(tmp_path / "data.csv", months(6))
    result = run_steps(spec, "validate")
    assert result.status == "invalid"
    assert "2024-01-01 to 2024-03-01, which is too short" in result.reason
    assert run_steps(spec_of(tmp_path, as_of="2025-01-01"), "validate").rows.test == 20
    write(tmp_path / "data.csv", months(2))
    assert "No training row's label is complete by 2024-02-01" in run_steps(spec, "validate").reason


def test_unlabelled_rows_show_how_late_the_data_is_and_a_mistyped_year_does_not(tmp_path):
    frame = write(tmp_path / "data.csv", months(15, "2020-01-01"))
    frame.loc[frame["at"] >= "2021-01-01", "churned"] = None
    frame.loc[frame["at"] == "2020-12-01", "at"] = pd.Timestamp("2020-12-02")
    frame.loc[0, "at"] = pd.Timestamp("2022-01-01")
    frame.to_csv(tmp_path / "data.csv", index=False)
    dataset = output_of("preprocess", spec_of(tmp_path))
    assert dataset.as_of == as_time(dt.datetime(2021, 3, 1))
    assert dataset.rows.incomplete == 21


def test_a_late_period_with_many_rows_is_no_typing_error():
    times = np.repeat([0.0, 10, 20, 500], 30)
    assert LatestTimes.merge([LatestTimes.of(times[:100]), LatestTimes.of(times[100:])]).latest(Duration("5")) == 500


def test_no_label_is_complete_before_the_clock_says_so(tmp_path):
    today = pd.Timestamp.now("UTC").tz_localize(None).normalize()
    write(tmp_path / "data.csv", [today + 10 * n * DAY for n in range(-20, 6)])
    dataset = output_of("preprocess", spec_of(tmp_path, label_horizon="15d"))
    assert dataset.rows.incomplete == 7 * 20
    assert dataset.expires == as_time((today + 5 * DAY).to_pydatetime())


def test_training_rows_that_overlap_named_files_are_not_learned_from(tmp_path):
    write(tmp_path / "data.csv", months(8))
    write(tmp_path / "validation.csv", months(2, "2024-08-01"))
    write(tmp_path / "test.csv", months(2, "2024-11-01"))
    spec = spec_of(tmp_path, validation="validation.csv", test="test.csv")
    dataset = output_of("preprocess", spec)
    assert months_by_split(dataset, spec) == {"train": [1, 2, 3, 4, 5], "validation": [8], "test": [11, 12]}
    assert months_by_split(views.for_refit(dataset), spec) == {
        "train": [1, 2, 3, 4, 5, 6, 7, 8],
        "validation": [],
        "test": [11, 12],
    }
    assert output_of("preprocess", spec_of(tmp_path, test="test.csv", as_of="2025-02-15")).rows.test == 20


def test_named_files_that_are_not_later_are_refused_unless_only_the_split_has_the_time(tmp_path):
    write(tmp_path / "data.csv", months(12))
    write(tmp_path / "test.csv", months(12), seed=1)
    reason = run_steps(spec_of(tmp_path, test="test.csv", label_horizon=None), "validate").reason
    assert reason.startswith("data.test: its rows are from 2024-01-01 to 2024-12-01, and must be later than")
    data = {"train": "data.csv", "test": "test.csv", "split": {"by": "time", "column": "at"}}
    rows = output_of("preprocess", spec_in(tmp_path, data=data)).rows
    assert (rows.train, rows.validation, rows.test) == (220, 20, 240)


def test_views_have_their_own_rows_statistics_and_identity(tmp_path):
    write(tmp_path / "data.csv", months(12))
    spec = spec_of(tmp_path, label_horizon="1mo")
    dataset, workspace = output_of("preprocess", spec), new_run(spec).workspace
    refit, (first, second) = views.for_refit(dataset), views.backtests(dataset, 2)
    assert months_by_split(refit, spec) == {"train": [*range(1, 12)], "validation": [], "test": []}
    assert months_by_split(first, spec) == {"train": [*range(1, 8)], "validation": [8], "test": [9]}
    assert months_by_split(second, spec) == {"train": [*range(1, 9)], "validation": [9], "test": [10]}
    assert len({view.identity for view in (dataset, refit, first, second)}) == 4
    for view in (refit, first, second):
        statistics = view.load_statistics(workspace)["train"]
        assert statistics.rows == view.rows.train == view.rows_in("train")
        assert statistics["at"].numbers.maximum == view.times("train").last
        assert sum(dict(view.rows).values()) == 2 * 240
    assert len(views.backtests(dataset, 50)) == 9


def test_an_entity_alone_keeps_its_rows_together_also_by_several_columns(tmp_path):
    frame = write(tmp_path / "data.csv", months(6), customers=100)
    frame.assign(shop=frame["at"].dt.month % 2).to_csv(tmp_path / "data.csv", index=False)
    spec = spec_of(tmp_path, entity=["customer", "shop"], time=None, label_horizon=None)
    dataset = output_of("preprocess", spec)
    customers, shops = ({s: stored(dataset, dataset.shards[s], spec, c) for s in SPLITS} for c in ("customer", "shop"))
    entities = {split: set(zip(customers[split], shops[split], strict=True)) for split in SPLITS}
    assert sum(map(len, entities.values())) == 200
    assert set(customers["train"]) & set(customers["test"])
    assert views.for_refit(dataset).rows.train == 600


def test_an_explicit_split_wins_over_the_roles_and_incomplete_labels_stay_out(tmp_path):
    write(tmp_path / "data.csv", months(12), customers=50)
    by_group = output_of("preprocess", spec_of(tmp_path, split={"by": "group"}))
    by_rows = output_of("preprocess", spec_of(tmp_path, split={"by": "rows"}))
    assert [column.name for column in by_group.split.columns] == ["customer"]
    assert by_group.rows.incomplete == by_rows.rows.incomplete == 150
    assert by_rows.leaks_under(by_rows.split)
    assert not by_rows.leaks_under(by_group.split)


def test_times_that_are_numbers_take_plain_numbers(tmp_path):
    write(tmp_path / "data.csv", range(1, 31))
    result = run_steps(spec_of(tmp_path, label_horizon=3), "preprocess")
    assert result.times == {"train": (1, 17), "validation": (20, 22), "test": (25, 27)}


@pytest.mark.parametrize(
    ("times", "data", "message"),
    [
        (range(30), {}, '90d is for dates, and "at" holds numbers'),
        (range(30), {"label_horizon": 2, "as_of": "now"}, 'data.as_of: "at" holds numbers'),
        (months(12), {"label_horizon": 90}, "give a unit, as in 90d"),
        (months(12), {"as_of": 2024}, "give a date"),
        (["spring", "summer"], {}, "data.time: a split by time needs dates or numbers"),
        (months(12), {"time": None}, "data.label_horizon: needs data.time"),
        (months(12), {"entity": "at"}, "both the entity and the time"),
        (months(12), {"entity": "churned"}, "both the target and the entity"),
        (months(12), {"split": {"by": "time", "column": "x"}}, 'the rows\' time is "at"'),
        (months(12), {"entity": "client"}, "data.entity"),
    ],
)
def test_roles_that_cannot_work_are_refused(tmp_path, times, data, message):
    write(tmp_path / "data.csv", times, customers=2)
    with pytest.raises(InvalidSpecError, match=message):
        output_of("preprocess", spec_of(tmp_path, **data))
