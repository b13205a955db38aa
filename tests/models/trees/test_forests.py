import numpy as np
import pytest
import tensorflow as tf
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

from prefect_tensorflow.models.trees.compiled import CompiledForest
from prefect_tensorflow.models.trees.features import BINS, MISSING_BIN
from prefect_tensorflow.models.trees.forest import Forest
from prefect_tensorflow.models.trees.parameters import matrix_of


def by_both_walks(function, *arrays):
    """Returns a forest's result in a graph, having checked that it is the same outside, where NumPy may walk."""
    in_graph = tf.function(function, autograph=False)(*arrays).numpy()
    np.testing.assert_array_equal(function(*arrays), in_graph)
    return in_graph


@pytest.mark.slow
@settings(max_examples=8)
@given(seed=st.integers(0, 1000), outputs=st.sampled_from([1, 3]), depth=st.integers(1, 10), rounds=st.integers(1, 100))
def test_compiled_trees_agree_with_the_library(seed, outputs, depth, rounds):
    random, is_category = np.random.default_rng(seed), np.array([False, False, True, True])
    bins = np.stack([random.integers(0, top, 600) for top in (MISSING_BIN, 5, MISSING_BIN, 3)], axis=1).astype(np.uint8)
    bins[:, :2][random.random((600, 2)) < 0.1] = MISSING_BIN
    labels = (bins.astype(int) // [60, 1, 7, 1]).sum(axis=1) % 3
    loss = {"objective": "multi:softprob", "num_class": 3} if outputs > 1 else {}
    # Half of the rows are new to the trees, and hold categories and bins that they never saw.
    training = matrix_of(bins[:300], is_category, label=labels[:300], weight=random.random(300))
    parameters = {"max_depth": depth, "max_cat_to_onehot": BINS if seed % 2 else 4, "nthread": 1}
    booster = xgboost.train(loss | parameters, training, rounds)
    kept, rows = (rounds + 1) // 2, matrix_of(bins, is_category, base_margin=np.zeros((600, outputs)))
    whole, bins, choices = Forest.of_booster(booster, outputs), tf.constant(bins, tf.int32), np.arange(600) % 2
    of_all, of_kept = (
        booster.predict(rows, output_margin=True, iteration_range=(0, end)).reshape(600, outputs)
        for end in (rounds, kept)
    )
    np.testing.assert_allclose(by_both_walks(CompiledForest(whole), bins), of_all, atol=1e-4)
    np.testing.assert_allclose(CompiledForest(whole.first(kept))(bins), of_kept, atol=1e-4)
    both = CompiledForest(whole, whole.first(kept))
    np.testing.assert_allclose(both(bins), (of_all + of_kept) / 2, atol=1e-4)
    np.testing.assert_allclose(
        by_both_walks(both.of_chosen_forests, bins, choices.astype(np.int32)),
        np.where(choices[:, None], of_kept, of_all),
        atol=1e-4,
    )


@pytest.fixture(scope="module")
def grown():
    """Bins, and a forest of deep trees that rises with the first column and falls with the second."""
    random = np.random.default_rng(0)
    bins = random.integers(0, [MISSING_BIN, MISSING_BIN, BINS, 9], (1100, 4)).astype(np.uint8)
    labels = np.sin(bins / [20, 30, 10, 1]).sum(axis=1) + bins[:, :2] @ [0.01, -0.01] + random.normal(size=1100)
    training = matrix_of(bins, np.arange(4) == 3, label=labels)
    booster = xgboost.train({"max_depth": 10, "monotone_constraints": (1, -1, 0, 0), "nthread": 1}, training, 20)
    return bins.astype(np.int32), Forest.joined([Forest.of_booster(booster, 1)] * 15)


def test_a_row_gets_the_same_answer_in_a_batch_of_any_size(grown):
    bins, forest = grown
    compiled = tf.function(
        CompiledForest(forest), input_signature=[tf.TensorSpec([None, 4], tf.int32)], autograph=False
    )
    whole = compiled(np.tile(bins, (2, 1))).numpy()
    np.testing.assert_array_equal(whole[1100:], CompiledForest(forest)(bins))
    assert whole.std() > 1
    for rows in (0, 1, 7, 8, 17, 63, 65, 200, 513):
        np.testing.assert_array_equal(compiled(bins[3 : 3 + rows]), whole[3 : 3 + rows])


def test_a_monotone_forest_is_so_exactly_once_compiled(grown):
    bins, forest = grown
    for column, sign in enumerate([1, -1]):
        sweeps = bins[:8].repeat(MISSING_BIN, axis=0)
        sweeps[:, column] = np.tile(np.arange(MISSING_BIN), 8)
        steps = sign * np.diff(CompiledForest(forest)(sweeps).numpy().reshape(8, -1))
        assert steps.min() == 0
        assert steps.max() > 0


def test_a_further_node_takes_four_bytes(grown):
    _, forest = grown
    once, twice = (sum(v.numpy().nbytes for v in CompiledForest(*[forest] * count).variables) for count in (1, 2))
    assert twice - once == 4 * len(forest.values) + 8 * len(forest.roots)


def test_trees_without_splits_give_their_leaves():
    training = matrix_of(np.zeros((10, 1), np.uint8), np.array([False]), label=np.full(10, 3), base_margin=np.zeros(10))
    booster = xgboost.train({"eta": 0.5, "lambda": 0, "nthread": 1}, training, 2)
    np.testing.assert_allclose(
        by_both_walks(CompiledForest(Forest.of_booster(booster, 1)), np.zeros((9, 1), np.int32)), 2.25
    )


def test_nodes_that_do_not_fit_32_bits_take_64():
    # One split on the last of many columns, with its children far behind it. The other splits are never reached.
    columns, offset = 1100, 2**16
    offsets, values = np.zeros(offset + 2, np.int32), np.zeros(offset + 2, np.float32)
    offsets[:columns], values[-2:] = offset - np.arange(columns), [-1, 2]
    conditions = np.resize(np.arange(columns)[::-1], offset + 2)
    goes_right = np.tile(np.packbits(np.arange(BINS) >= 5), (columns, 1))
    compiled = CompiledForest(
        Forest(np.zeros((1, 1), int), offsets, conditions, values, np.arange(columns), goes_right)
    )
    assert any(variable.dtype == tf.int64 for variable in compiled.variables)
    bins = np.zeros((10, columns), np.int32)
    bins[:, -1] = np.arange(10)
    np.testing.assert_allclose(by_both_walks(compiled, bins)[:, 0], [-1] * 5 + [2] * 5)
    np.testing.assert_allclose(by_both_walks(compiled, bins[4:6])[:, 0], [-1, 2])
