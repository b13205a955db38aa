import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import assert_same_weights, customers, interrupt, output_of, run_steps, serving, spec_in, write_csv

from prefect_tensorflow.models.trees.boosting import patience_at
from prefect_tensorflow.models.trees.features import MISSING_BIN, bin_edges, binned, binned_in_graph

slow = pytest.mark.slow
TREES = {"model": "trees", "train": {}}


@given(arrays(np.float64, st.tuples(st.integers(1, 30), st.just(2)), elements=st.floats() | st.floats(width=32)))
@example(np.array([[0, 0], [-(2.0**-126), 2.0**-126]]))
def test_training_and_the_exported_model_agree_on_every_bin(values):
    ids = np.resize(np.arange(MISSING_BIN), (len(values), 1))
    # As all features, they come out of a TensorFlow operation, which may round subnormal numbers to 0.
    matrix = tf.cast(np.hstack([values, ids]), tf.float32).numpy()
    edges = bin_edges(matrix.repeat(5, axis=0), np.array([False, False, True]))
    around_edges = [edges.T, np.nextafter(edges.T, np.inf), np.nextafter(edges.T, -np.inf)]
    probes = tf.cast(np.vstack([matrix, *around_edges], dtype=np.float64), tf.float32)
    np.testing.assert_array_equal(binned(probes.numpy(), edges), binned_in_graph(probes, edges))


def test_bins_keep_few_values_apart_share_many_evenly_and_leave_ids_alone():
    matrix = np.stack([np.arange(2550) % 3 / 10, np.arange(2550.0), np.arange(2550) % 255], axis=1).astype(np.float32)
    edges = bin_edges(matrix, np.array([False, False, True]))
    few, many, ids = binned(matrix, edges).T
    assert few[:4].tolist() == [0, 1, 2, 0]
    assert ids.tolist() == matrix[:, 2].tolist()
    assert np.ptp(np.bincount(many)) <= 2
    assert binned(matrix, bin_edges(matrix, np.array([False, False, True]), 64)).max(axis=0).tolist() == [2, 63, 254]
    assert binned(np.float32([[np.nan, np.inf, 0]]), edges).tolist() == [[MISSING_BIN, MISSING_BIN - 1, 0]]


@slow
def test_trees_learn_from_each_type_of_column_and_from_gaps(tmp_path):
    random = np.random.default_rng(0)
    a, b, c, d, e, f = random.integers(0, 2, (6, 1500))
    columns = {
        "amount": np.where(a, "", 1e12 + random.random(1500).round(2)),
        "shop": [f"s{2 * n + bit}" for n, bit in zip(random.integers(0, 10, 1500), b, strict=True)],
        "day": [f"2024-{6 + bit:02}-{1 + n % 28:02}" for n, bit in enumerate(c)],
        "remark": [f"it was {'very good' if bit else 'bad'} on day {n}" for n, bit in enumerate(d)],
        "tags": np.where(e, "x;y", "y"),
        "place": [f"[{bit}, 7]" for bit in f],
        "y": a + b + c + d + e + f,
    }
    write_csv(tmp_path / "data.csv", columns)
    features = [{"column": "tags", "type": "set"}, {"column": "place", "type": "vector"}]
    fields = [{"column": "place", "type": "vector", "length": 2}]
    model = {"type": "trees", "learning_rate": 0.3, "max_depth": 2}
    settings = {"target": "y", "task": "regression", "features": features, "data__fields": fields}
    result = run_steps(spec_in(tmp_path, **settings, model=model, train={"max_steps": 100}))
    assert result.metrics["r2"] > 0.97, result.reason
    row = {"amount": [np.nan], "shop": ["s1"], "day": ["2024-07-03"], "remark": ["very good"], "tags": ["x;y"]}
    assert serving(result.model)(**row, place=[[1, 7]])["prediction"] == pytest.approx([6], abs=0.4)


@slow
def test_a_resumed_training_of_three_classes_on_a_sample_ends_as_an_unbroken_one(tmp_path, messages):
    table = customers(1000)
    write_csv(
        tmp_path / "data.csv", table | {"churned": np.digitize(table["age"] + np.array(table["visits"]), [40, 50])}
    )
    settings = {
        "model": {"type": "trees", "max_rows": 500, "learning_rate": 0.2, "max_depth": 3},
        "train": {"checkpoint_every_steps": 25},
    }
    interrupt(spec := spec_in(tmp_path, **settings), 25)
    result = run_steps(spec)
    assert "Resuming from the checkpoint of step 25." in messages
    assert any("a sample of about 500" in message for message in messages)
    assert_same_weights(result.model, run_steps(spec_in(tmp_path, name="unbroken", **settings)).model)
    training = output_of("train", spec).training
    assert result.metrics["accuracy"] > 0.85
    assert training.stopped_early
    assert 25 < training.exported_step <= training.steps - patience_at(0.2)


@slow
def test_class_and_row_weights_steer_the_trees(tmp_path, messages):
    labels, trust = ["yes", "no", "no"] * 400, [1, 1, 0] * 400
    write_csv(tmp_path / "data.csv", {"x": np.arange(1200) // 3 % 100, "churned": labels, "trust": trust})
    train = {"class_weights": {"yes": 3}, "weight_column": "trust", "max_steps": 25, "warm_start": True}
    # The feature says nothing, so that only the weights decide, and the model is no better than a guess.
    result = run_steps(spec_in(tmp_path, model="trees", train=train, evaluate__default_gate=False))
    outputs = serving(result.model)(x=[5])
    assert outputs["prediction"] == ["yes"]
    assert outputs["probabilities"][0][1] == pytest.approx(0.5, abs=0.12)
    assert any("do without" in message and "train.warm_start" in message for message in messages)


@slow
def test_what_trees_cannot_learn_is_refused(folder):
    result = run_steps(spec_in(folder, **TREES, features=[{"column": "plan", "type": "sequence"}]))
    assert result.status == "invalid"
    assert 'trees cannot learn from the sequence "plan"' in result.reason
    many = run_steps(spec_in(folder, **TREES, name="many", target="age", task="classification"))
    assert "at most 100 classes" in many.reason


@slow
def test_classes_that_are_separated_end_the_boosting(tmp_path):
    table = customers(2000)
    write_csv(tmp_path / "data.csv", table | {"churned": [plan == "pro" for plan in table["plan"]]})
    training = output_of("train", spec_in(tmp_path, model="trees", train={}, checks__leakage="ignore")).training
    assert training.stopped_early
    assert training.steps < 300
    assert training.validation_loss < 0.007
