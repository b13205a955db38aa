import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from shop_data import shop
from support import SMALL_TREES, chain, derive, new_run, output_of, run_steps, spec_in

from prefect_tensorflow.cli import main
from prefect_tensorflow.features.privacy import holds_ids
from prefect_tensorflow.preprocessing import entity_samples, pieces
from prefect_tensorflow.preprocessing.label_overlap import as_duration, overlap_of
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.readers import base
from prefect_tensorflow.registry.leaks import leak_of
from prefect_tensorflow.storage.entries import MANIFEST

MONTHS = pd.date_range("2023-01-01", periods=12, freq="MS")


def churn_panel(times=MONTHS, horizon=3, customers=300, seed=0):
    """A row for each customer at each time until they leave, by pure chance. `churned` looks `horizon` rows ahead."""
    random = np.random.default_rng(seed)
    last_rows = random.geometric(0.8 / len(times), customers) - 1
    people = pd.DataFrame({"customer": [f"C{n}" for n in range(customers)], "last": last_rows})
    people["signup"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1000, customers), unit="D")
    people["limit"] = random.integers(500, 20_000, customers)
    rows = people.merge(pd.DataFrame({"cutoff": times, "row": range(len(times))}), how="cross").query("row <= last")
    rows = rows.assign(orders=random.poisson(5, len(rows)), churned=(rows["last"] < rows["row"] + horizon).astype(int))
    return rows.drop(columns=["last", "row"])


def orders(rows=1500, seed=0):
    """Independent rows, with a date and with categories that recur across it."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "order_id": np.arange(rows),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 90, rows), unit="D"),
            "country": random.choice([f"Land {a}{b}" for a in "ABCDEFGHIJ" for b in "abcdefghij"], rows),
            "region_id": random.integers(0, 8, rows),
            "age": random.integers(18, 90, rows),
            "churned": random.integers(0, 2, rows),
        }
    )


def purchases(rows=1500):
    """Orders, of which each buyer has several."""
    return orders(rows).assign(buyer_id=np.arange(rows) % 301)


def weekly_series():
    """One series, in which each week of the year has one row in each year."""
    year, week = np.indices((20, 52)).reshape(2, -1)
    return pd.DataFrame({"year": 2000 + year, "week": 1 + week, "churned": orders(len(week))["churned"]})


def panels_of_branches():
    """Each branch numbers its customers from the start."""
    return pd.concat(churn_panel(seed=seed).assign(branch=name) for seed, name in enumerate(["Bonn", "Ulm", "Trier"]))


def spec_of(folder, frame, **settings):
    frame.to_csv(folder / "data.csv", index=False)
    return spec_in(folder, **settings)


def roles_in(folder, frame, **settings):
    dataset = output_of("preprocess", spec_of(folder, frame, **settings))
    return dataset.split.by, dataset.schema.entity, dataset.schema.time, dataset.schema.label_horizon


def test_a_new_root_splits_entities_over_time_by_time_and_remembers_it(tmp_path):
    spec = spec_of(tmp_path, churn_panel())
    result = run_steps(spec, "validate")
    assert '"customer" recurs across the values of "cutoff", so the split is by time' in result.notes[0]
    assert "overlap until its rows are 3 months apart" in result.notes[1]
    assert [times[0].month for times in result.times.values()] == [1, 6, 9]
    assert "customer" not in result.features.get("category", [])
    assert not result.warnings
    # These labels would show no overlap.
    assert roles_in(tmp_path, churn_panel(horizon=1)) == ("time", ["customer"], "cutoff", "3mo")
    assert roles_in(tmp_path, churn_panel(horizon=1), data__schema_revision=2)[3] is None


def test_a_file_that_is_sorted_by_time_shows_its_entities_across_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 5000)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 30_000)
    monkeypatch.setattr(entity_samples, "_MOST_ENTITIES", 200)
    assert roles_in(tmp_path, churn_panel().sort_values("cutoff")) == ("time", ["customer"], "cutoff", "3mo")


def numbered(frame):
    return frame.assign(customer=frame["customer"].str[1:].astype(int) + 1000)


@pytest.mark.parametrize(
    ("frame", "settings", "roles"),
    [
        (numbered(churn_panel()), {}, ("time", ["customer"], "cutoff", "3mo")),
        (churn_panel(), {"ignore": ["customer", "cutoff"]}, ("time", ["customer"], "cutoff", "3mo")),
        (churn_panel(), {"key": "customer"}, ("time", ["customer"], "cutoff", "3mo")),
        (churn_panel(), {"data__time": "cutoff"}, ("time", ["customer"], "cutoff", "3mo")),
        (churn_panel(), {"data__split": {"by": "time", "column": "cutoff"}}, ("time", ["customer"], "cutoff", "3mo")),
        (
            churn_panel(pd.date_range("2023-01-01", periods=30, freq="W"), 4),
            {},
            ("time", ["customer"], "cutoff", "28d"),
        ),
        (churn_panel(range(1, 13)).rename(columns={"cutoff": "month"}), {}, ("time", ["customer"], "month", "3")),
        (churn_panel(horizon=12), {}, ("hash", ["customer"], None, None)),
        (churn_panel(MONTHS[:4]), {}, ("hash", ["customer"], None, None)),
        (churn_panel(), {"data__split": {"by": "rows"}}, ("hash", [], None, None)),
        (churn_panel(MONTHS[:1]), {}, ("hash", [], None, None)),
        (orders(), {}, ("hash", [], None, None)),
        (purchases(), {}, ("time", ["buyer_id"], "day", None)),
        (purchases().rename(columns={"day": "date_of_birth"}), {}, ("hash", [], None, None)),
        (purchases().rename(columns={"day": "lastLogin"}), {}, ("hash", [], None, None)),
        (churn_panel().rename(columns={"cutoff": "last_day"}), {}, ("time", ["customer"], "last_day", "3mo")),
        (panels_of_branches(), {}, ("time", ["branch", "customer"], "cutoff", "3mo")),
        (weekly_series(), {}, ("hash", [], None, None)),
    ],
)
def test_which_roles_are_found(tmp_path, frame, settings, roles):
    assert roles_in(tmp_path, frame, **settings) == roles


def test_an_id_whose_labels_do_not_overlap_stays_a_feature(tmp_path):
    result = run_steps(spec_of(tmp_path, churn_panel(horizon=1)), "validate")
    assert "customer" in result.features["category"]
    assert result.rows.gap == result.rows.incomplete == 0


def test_what_is_derived_from_a_found_id_is_an_id_too(tmp_path):
    spec = spec_of(tmp_path, churn_panel(), data__derive=derive(who="lower(customer)", twice="2 * orders"))
    columns = output_of("preprocess", spec).schema.columns
    assert [column.name for column in columns if holds_ids(column, spec)] == ["customer", "who"]


def test_an_earlier_root_keeps_its_split_and_is_warned(tmp_path):
    before = run_steps(spec_of(tmp_path, churn_panel(), data__split={"by": "rows"}), "validate")
    spec = spec_in(tmp_path)
    result = run_steps(spec, "validate")
    assert result.rows == before.rows
    assert "this root's split by rows tests the model on entities that it has learned from" in result.warnings[0]
    dataset = output_of("preprocess", spec)
    assert dataset.leaks_under(dataset.split)
    assert not InferredSchema.stored(spec, new_run(spec).workspace).panels
    with_roles = spec_in(tmp_path, data__entity="customer", data__time="cutoff")
    assert output_of("preprocess", with_roles).schema.label_horizon == "3mo"


def test_a_split_by_time_gets_its_gap_once_the_history_shows_the_overlap(tmp_path):
    frame, settings = churn_panel(), {"data__entity": "customer", "data__time": "cutoff"}
    assert run_steps(spec_of(tmp_path, frame[frame["cutoff"] <= MONTHS[1]], **settings), "validate").status == "stopped"
    result = run_steps(spec_of(tmp_path, frame[frame["cutoff"] <= MONTHS[3]], **settings), "validate")
    assert result.status == "invalid"
    assert result.reason.startswith('data.label_horizon: the labels of one "customer" stay alike')
    assert roles_in(tmp_path, frame, **settings)[3] == "3mo"


@pytest.mark.parametrize("entity", ["customer", None])
@pytest.mark.parametrize(("horizon", "is_too_short"), [("28d", True), ("90d", False)])
def test_a_horizon_that_is_far_shorter_than_the_overlap_is_warned_of(tmp_path, entity, horizon, is_too_short):
    spec = spec_of(tmp_path, churn_panel(), data__entity=entity, data__time="cutoff", data__label_horizon=horizon)
    warnings = run_steps(spec, "validate").warnings
    assert any("overlap until its rows are 3 months apart" in warning for warning in warnings) == is_too_short
    assert output_of("preprocess", spec).schema.label_horizon == horizon


@pytest.mark.parametrize("seed", range(3))
def test_customers_who_buy_at_their_own_rates_do_not_fault_the_horizon(tmp_path, seed):
    roles = {"data__entity": "customer", "data__time": "date", "data__label_horizon": "28d"}
    spec = spec_of(tmp_path, shop(months=18, seed=seed)["labels"], **roles, target="buys")
    dataset = output_of("preprocess", spec)
    assert dataset.panel
    assert not dataset.warnings


def test_init_writes_the_roles(tmp_path, capsys):
    spec_of(tmp_path, churn_panel().sort_values("cutoff"))
    assert main(["init", str(tmp_path / "data.csv"), "--target", "churned"]) == 0
    data = yaml.safe_load(capsys.readouterr().out)["data"]
    assert data == data | {"entity": "customer", "time": "cutoff", "label_horizon": "3mo"}


def overlap_in(labels, are_classes=False):
    """`labels` has a row for each entity, and a column for each time."""
    entities, steps = np.indices(labels.shape).reshape(2, -1).astype(float)
    return overlap_of(entities, steps, labels.ravel().astype(float), are_classes)


@pytest.mark.parametrize("seed", range(3))
def test_the_overlap_is_the_length_of_the_window_that_a_label_sums_up(seed):
    random = np.random.default_rng(seed)
    events = random.poisson(random.gamma(1.2, 0.3, (400, 1)), (400, 40))
    for window in (2, 3, 6):
        sums = np.lib.stride_tricks.sliding_window_view(events, window, axis=1).sum(axis=2)
        assert overlap_in(sums) == window
        assert overlap_in(sums > 0, are_classes=True) in (window, max(window - 1, 3))
    assert overlap_in(events) == overlap_in(events > 0, are_classes=True) == "none"
    assert overlap_in(np.repeat(events[:, :1] > 0, 12, axis=1), are_classes=True) == "lasting"


@pytest.mark.parametrize("seed", range(3))
def test_levels_that_wander_and_seasons_are_no_overlap(seed):
    random = np.random.default_rng(seed)
    assert overlap_in(random.normal(size=(200, 60)).cumsum(axis=1)) == "none"
    seasons = random.gamma(2, 1, (100, 1)) * np.sin(np.arange(104) / 52 * 2 * np.pi)
    assert overlap_in(seasons + random.normal(0, 0.1, seasons.shape)) == "none"
    shares = 0.5 + 0.45 * np.sin(np.arange(104) / 52 * 2 * np.pi)
    assert overlap_in(random.random((100, 104)) < shares, are_classes=True) == "none"


@pytest.mark.parametrize(("seconds", "written"), [(7 * 86_400, "7d"), (5400, "90min"), (40.3 * 86_400, "40d")])
def test_a_found_horizon_is_written_in_a_round_unit(seconds, written):
    assert as_duration(seconds, is_timestamp=True) == written


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("horizon", [1, 3])
def test_chance_scores_as_chance_and_the_model_holds_no_id(tmp_path, horizon):
    settings = SMALL_TREES | {"model": "trees", "evaluate": {"default_gate": False}}
    result = run_steps(spec_of(tmp_path, churn_panel(horizon=horizon, customers=2000), **settings))
    assert result.metrics["auc"] == pytest.approx(0.5, abs=0.12)
    files = [file for file in Path(result.model).rglob("*") if file.is_file()]
    assert files
    assert not [file.name for file in files if re.search(rb"\bC1\d\d\d\b", file.read_bytes())]


@pytest.mark.slow
@pytest.mark.long
def test_the_slices_of_a_found_id_are_not_named(tmp_path):
    frame = orders(6000).assign(buyer=[f"B{1000 + n % 60}" for n in range(6000)])
    spec = spec_of(tmp_path, frame, **SMALL_TREES, evaluate={"slices": ["buyer"], "default_gate": False})
    slices = output_of("evaluate", spec).slices["buyer"]
    assert slices
    assert not [name for name in slices if "B1" in name]


@pytest.mark.slow
@pytest.mark.long
def test_a_root_that_keeps_its_split_by_rows_still_stops_at_shuffled_labels(tmp_path):
    def write(name, seed, are_shuffled):
        frame = orders(seed=seed).assign(buyer_id=np.arange(1500) % 301)
        (frame if are_shuffled else frame.assign(churned=(frame["age"] > 50) * 1)).to_csv(tmp_path / name, index=False)

    settings = SMALL_TREES | {"data__train": "*.csv", "checks": {"leakage": "ignore"}}
    write("1.csv", seed=1, are_shuffled=False)
    assert run_steps(spec_in(tmp_path, **settings, data__split={"by": "rows"})).version == 1
    write("2.csv", seed=2, are_shuffled=True)
    result = run_steps(spec_in(tmp_path, **settings), "validate")
    assert any("which flatters its scores" in warning for warning in result.warnings)
    assert "2.csv: its labels are suspect" in result.reason


@pytest.mark.slow
@pytest.mark.long
def test_a_found_gap_is_remembered_without_the_records(tmp_path):
    spec = spec_of(tmp_path, churn_panel(), **SMALL_TREES, train__refit=False, evaluate={"default_gate": False})
    run = chain(new_run(spec))
    version = run.outputs.export
    (run.workspace / version.entries.preprocess / MANIFEST).remove()
    assert version.dataset(run.workspace) is None
    assert leak_of(version, run.outputs.preprocess, run.workspace) is None
