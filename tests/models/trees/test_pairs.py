import numpy as np
import pytest
import tensorflow as tf
from support import run_steps, serving, spec_in, write_csv

from prefect_tensorflow.models.trees.features import MISSING_BIN
from prefect_tensorflow.models.trees.pairs import Pairs


def measurements(rows=1000):
    """Returns a size, two columns that rise and fall with it, and one that does not."""
    size, *noise = np.random.default_rng(0).normal(size=(4, rows))
    return np.stack([size, 40 + 9 * size + noise[0], noise[1] - size, noise[2]], axis=1).astype(np.float32)


def test_correlated_candidates_are_paired_in_the_order_of_their_strength():
    matrix, everything = measurements(), np.ones(4, bool)
    assert Pairs(matrix, everything).columns.tolist()[0] == [0, 1]
    assert sorted(Pairs(matrix, everything).columns.tolist()) == [[0, 1], [0, 2], [1, 2]]
    assert Pairs(matrix, everything, most=1).columns.tolist() == [[0, 1]]
    assert Pairs(matrix, np.arange(4) != 0).columns.tolist() == [[1, 2]]
    assert Pairs(matrix, ~everything).bins(matrix).shape == (1000, 0)


def test_a_pair_has_what_its_columns_do_not_share():
    matrix = measurements()
    pairs = Pairs(matrix, np.ones(4, bool))
    for columns, bins in zip(pairs.columns, pairs.bins(matrix).T, strict=True):
        assert bins.max() == 62
        assert np.abs(np.corrcoef(bins, matrix[:, columns].T)[0, 1:]).max() < 0.5


def test_many_alike_columns_share_a_limited_number_of_pairs():
    matrix = measurements()[:, :1] + np.random.default_rng(1).normal(size=(1000, 40)).astype(np.float32)
    pairs = Pairs(matrix, np.ones(40, bool))
    assert pairs.width == 24
    assert np.bincount(pairs.columns.ravel()).max() == 3


def test_training_and_the_exported_model_agree_on_every_bin_of_a_pair():
    matrix = np.hstack([measurements().round(1), np.full((1000, 1), np.nan), np.ones((1000, 1))], dtype=np.float32)
    matrix[:2, 0] = np.nan, np.inf
    pairs = Pairs(matrix, np.ones(6, bool))
    bins, in_graph = pairs.bins(matrix), tf.function(pairs.bins_in_graph, autograph=False)
    assert bins[0, 0] == MISSING_BIN
    np.testing.assert_array_equal(np.vstack([in_graph(part) for part in np.split(matrix, 200)]), bins)


@pytest.mark.slow
@pytest.mark.long
def test_trees_follow_a_diagonal_by_its_pair_beside_a_large_category(tmp_path):
    size, weight, *_ = measurements(1500).T
    columns = {"size": size, "shop": [f"s{n % 300}" for n in range(1500)], "weight": weight, "y": weight - 9 * size}
    write_csv(tmp_path / "data.csv", columns)
    settings = {"target": "y", "task": "regression", "train": {"max_steps": 30}, "evaluate__default_gate": False}
    model = {"type": "trees", "learning_rate": 0.3, "max_depth": 2, "column_share": 1, "one_hot": True}
    paired = run_steps(spec_in(tmp_path, **settings, model=model))
    plain = run_steps(spec_in(tmp_path, **settings, name="plain", model=model | {"pairs": False}))
    assert paired.metrics["r2"] > 0.9, paired.reason
    assert plain.metrics["r2"] < 0.6
    assert serving(paired.model)(size=[0], weight=[41], shop=["s1"])["prediction"] == pytest.approx([41], abs=0.3)
