"""How rows are divided into folds, and found again in another experiment."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.evaluation.dependence import Dependence
from prefect_tensorflow.evaluation.intervals import bootstrap_scores
from prefect_tensorflow.experiments.folds import NO_FOLD, rolling_folds, rolling_starts, shuffled_folds
from prefect_tensorflow.experiments.pairing import NO_ROW, counterparts, hashed, pair
from prefect_tensorflow.experiments.sides import Roster, sides_by
from prefect_tensorflow.objectives.regression import RegressionResults
from prefect_tensorflow.preprocessing.splits import SplitRule
from prefect_tensorflow.schema.columns import Column, Schema, Task
from prefect_tensorflow.spec import Spec

COLUMNS = [Column(name="shop", type="category"), Column(name="x", type="number"), Column(name="y", type="category")]
SCHEMA = Schema(columns=COLUMNS, tasks=[Task(name="classification", target="y")])


def rows(count=300, seed=0, shops=30):
    random = np.random.default_rng(seed)
    return {
        "shop": random.integers(shops, size=count).astype(str),
        "x": random.normal(size=count),
        "z": random.normal(size=count),
        "y": random.choice(["no", "yes"], count, p=[0.9, 0.1]),
    }


def folds_of(columns, by, count=5, earlier=None):
    rule = SplitRule(by="hash", columns=[SCHEMA[name] for name in by], validation=0.2, test=0.1)
    earlier = np.full(len(columns["y"]), NO_FOLD) if earlier is None else earlier
    return shuffled_folds(pa.table(columns), SCHEMA, rule, count, earlier)


def horizon_of(length):
    data = {"train": "a.csv", "time": "t", "label_horizon": length}
    return Spec.parse({"name": "m", "data": data, "target": "y"}).data.label_horizon


@given(st.integers(0, 99), st.integers(2, 8), st.integers(8, 60))
def test_each_row_is_scored_once_and_no_group_is_on_two_sides(seed, count, shops):
    columns = rows(seed=seed, shops=shops)
    folds = folds_of(columns, ["shop"], count)
    assert sorted(np.concatenate([fold.scored for fold in folds])) == list(range(300))
    for fold in folds:
        assert len(fold.scored)
        assert sum(map(len, fold)) == 300
        assert sum(len(set(columns["shop"][part])) for part in fold) == len(set(columns["shop"]))


def test_a_rare_label_is_spread_evenly():
    columns = rows()
    positives = [np.count_nonzero(columns["y"][fold.scored] == "yes") for fold in folds_of(columns, ["x"])]
    assert max(positives) - min(positives) <= 1


def test_rows_keep_their_earlier_folds():
    earlier = np.where(np.arange(300) < 250, np.arange(300) % 5, NO_FOLD)
    for place, fold in enumerate(folds_of(rows(), ["x"], earlier=earlier)):
        assert set(earlier[fold.scored]) == {place, NO_FOLD}


def test_too_few_groups_are_refused():
    with pytest.raises(InvalidDataError, match="only 4 different rows or groups"):
        folds_of(rows(shops=4), ["shop"])


@given(st.integers(0, 99), st.integers(2, 6), st.integers(0, 12))
def test_a_rolling_fold_learns_only_from_labels_that_are_complete_at_its_start(seed, count, length):
    times = np.random.default_rng(seed).integers(100, size=500).astype(float)
    rule = SplitRule(by="time", columns=[], validation=0.1, test=0.1, period=4)
    folds = rolling_folds(times, rolling_starts(times, count, []), horizon_of(length), rule)
    assert len(folds) == count
    for fold in folds:
        assert times[fold.train].max() + max(length, 1) <= times[fold.validation].min()
        assert times[fold.validation].max() + max(length, 1) <= times[fold.scored].min()
    scored = np.concatenate([fold.scored for fold in folds])
    assert sorted(scored) == list(np.flatnonzero(times >= times[scored].min()))


def test_rolling_folds_stay_under_a_filter_and_move_on_with_the_data():
    times = np.arange(1000.0)
    starts = rolling_starts(times, 5, [])
    assert rolling_starts(times[times % 3 > 0][50:], 5, starts) == starts
    assert rolling_starts(np.arange(2000.0), 5, starts)[0] == 1000


def test_a_history_without_room_for_the_horizon_is_refused():
    times, rule = np.arange(10.0), SplitRule(by="time", columns=[], validation=0.1, test=0.1)
    with pytest.raises(InvalidDataError, match="history is too short"):
        rolling_folds(times, rolling_starts(times, 2, []), horizon_of(20), rule)


@pytest.mark.parametrize(
    "change",
    [
        lambda columns: columns,
        lambda columns: columns | {"new": columns["x"] * columns["z"]},
        lambda columns: {name: values for name, values in columns.items() if name != "x"},
        lambda columns: columns | {"x": np.exp(columns["x"])},
        lambda columns: columns | {"x": columns["x"].clip(-1, 1)},
        lambda columns: columns | {"shop": columns["shop"].astype(float), "z": columns["z"].round(1)},
    ],
    ids=["same", "added", "dropped", "transformed", "clipped", "retyped and rounded"],
)
def test_rows_are_found_again_in_any_order_after_columns_have_changed(change):
    columns, chosen = rows(), np.random.default_rng(1).permutation(300)[:200]
    changed = pa.table(change(columns)).take(chosen)
    assert list(counterparts(changed, pa.table(columns), ["y"])) == list(chosen)


def test_rows_that_change_places_among_those_with_the_same_target_are_found_again():
    table = pa.table(rows())
    by_x, by_z = (table.sort_by([("y", "ascending"), (name, "ascending")]) for name in "xz")
    assert by_z.take(counterparts(by_x, by_z, ["y"])) == by_x


@pytest.mark.parametrize("kept", [["shop", "x", "y"], ["shop", "y"]], ids=["distinct rows", "few distinct rows"])
def test_a_few_changed_targets_are_noticed(kept):
    columns = rows()
    relabelled = columns | {"y": np.where(np.arange(300) < 30, "yes", columns["y"])}
    assert pair(*(hashed(pa.table(each).select(kept)) for each in (relabelled, columns)), ["y"]).changed == ["y"]


def test_other_rows_are_not_paired_by_the_same_sequence_of_targets():
    one, other = (pa.table(rows(seed=seed) | {"y": ["no"] * 150 + ["yes"] * 150}) for seed in (1, 2))
    assert set(counterparts(one, other, ["y"])) == {NO_ROW}


def roster(columns, seed):
    is_test = np.random.default_rng(seed).random(len(columns["y"])) < 0.1
    return Roster(hashed(pa.table(columns)), is_test, [name for name in columns if name != "y"])


def test_edited_rows_and_their_copies_keep_their_sides_and_new_rows_take_their_own():
    columns, chosen = rows(400), np.r_[np.arange(400), np.arange(50)]
    earlier = roster({name: values[:300] for name, values in columns.items()}, 1)
    own = roster({name: values[chosen] for name, values in (columns | {"x": np.exp(columns["x"])}).items()}, 2)
    sides = sides_by(earlier, own, ["y"])
    assert list(sides.is_test) == [*earlier.is_test, *own.is_test[300:400], *earlier.is_test[:50]]


def test_no_test_row_is_let_in_after_an_edit_of_the_only_column_that_tells_rows_apart():
    columns = {name: values for name, values in rows().items() if name != "z"}
    earlier = roster(columns, 1)
    clipped = sides_by(earlier, roster(columns | {"x": columns["x"].clip(max=1)}, 2), ["y"])
    assert clipped.is_test[earlier.is_test].all()
    assert sides_by(earlier, roster(columns | {"x": np.exp(columns["x"])}, 2), ["y"]) is None


def test_other_rows_are_not_paired_by_the_few_values_that_they_share():
    assert set(counterparts(pa.table(rows(seed=1)), pa.table(rows(seed=2)), ["y"])) == {NO_ROW}


def test_the_luck_of_each_folds_training_is_seldom_taken_for_a_change():
    random, folds = np.random.default_rng(0), np.arange(500) % 5

    def lucky_model():
        return RegressionResults(np.zeros(500), random.normal(size=500) * random.uniform(0.7, 1.3, 5)[folds])

    def share_of_clear_changes(dependence):
        pairs = ((lucky_model(), lucky_model()) for _ in range(40))
        scores = (bootstrap_scores({"mae": True}, *pair, np.ones(500), dependence) for pair in pairs)
        return np.mean([each.change["mae"].is_clear for each in scores])

    assert share_of_clear_changes(Dependence.none(500)) > 0.25
    assert share_of_clear_changes(Dependence(np.arange(500), folds=folds)) <= 0.1
