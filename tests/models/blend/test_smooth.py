import numpy as np
import pytest
import tensorflow as tf
from blends import UNIT, use_members
from sklearn.gaussian_process.kernels import Matern
from support import output_of, spec_in, write_csv

from prefect_tensorflow.models.blend.family import Auto
from prefect_tensorflow.models.blend.penalised import Sample, best_penalty
from prefect_tensorflow.models.blend.smooth import RandomFeatures
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.problem import Problem


def linear_rows(rows, columns, noise):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(rows, columns)).astype(np.float32)
    return matrix, (matrix.sum(axis=1) + 3 + random.normal(0, noise, rows)).astype(np.float32)


def fit_of(sample):
    units = np.full(sample.matrix.shape[1] + 1, len(sample.targets) ** -0.5)
    return lambda penalty, start: sample.fitted(penalty, units, start, lambda: False)


def test_models_that_are_fitted_together_are_each_the_ridge_regression_of_their_own_rows():
    matrix, targets = linear_rows(200, 4, 1)
    learns = np.arange(200)[:, None] % 3 != np.arange(3)
    found = fit_of(Sample(UNIT, matrix, targets, learns.astype(np.float32)))(50, None)
    for model, rows in enumerate(learns.T):
        design = np.c_[matrix[rows], np.ones(rows.sum())]
        expected = np.linalg.solve(design.T @ design + np.diag([25, 25, 25, 25, 0]), design.T @ targets[rows])
        assert found[:, model, 0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("noise", "is_strong"), [(30, True), (0.01, False)])
def test_noisy_targets_get_a_strong_penalty(noise, is_strong):
    whole = Sample(UNIT, *linear_rows(2060, 20, noise), np.ones((2060, 1), np.float32))
    penalty, _ = best_penalty([1000, 30, 1, 0.03], fit_of(whole.take(np.arange(60))), whole.take(np.arange(60, 2060)))
    assert (penalty == 1000) == is_strong
    assert (penalty == 0.03) != is_strong


def test_random_features_approach_the_matern_kernel_and_ignore_an_input_that_never_varied():
    inputs = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32) * np.float32([1, 2, 3, 0])
    expansion = RandomFeatures(inputs, 20_000, 0)
    cosines = expansion(tf.constant(inputs)).numpy()[:, :20_000]
    assert cosines @ cosines.T == pytest.approx(Matern(np.sqrt(inputs.var(axis=0).sum()), nu=1.5)(inputs), abs=0.03)
    assert np.array_equal(expansion(tf.constant(inputs + np.float32([0, 0, 0, 1]))).numpy()[:, :20_000], cosines)


def members_of(folder, table, **settings):
    write_csv(folder / "data.csv", table)
    spec = spec_in(folder, target="y", model={"type": "auto"}, **settings)
    model = Auto.fit(Problem.of(spec, output_of("preprocess", spec), Workspace.of(spec), "weights"))
    return {member.name: member for member in model.training.members}


@pytest.mark.slow
def test_the_kernel_learns_a_smooth_surface_that_trees_and_a_linear_model_miss(tmp_path, monkeypatch):
    use_members(monkeypatch, "linear", "kernel", "shallow_trees")
    a, b, c = np.random.default_rng(0).uniform(-1, 1, (3, 400))
    members = members_of(tmp_path, {"a": a, "b": b, "c": c, "y": a * b + b * c - a * c})
    assert members["kernel"].loss < members["shallow trees"].loss / 3
    assert members["linear"].loss > 0.9
    assert members["kernel"].weight > 0.9


@pytest.mark.slow
def test_smooth_members_show_no_skill_on_a_wide_table_of_noise(tmp_path, monkeypatch):
    use_members(monkeypatch, "linear", "kernel", "shallow_trees")
    random = np.random.default_rng(0)
    table = {f"x{n}": random.normal(size=200) for n in range(60)} | {"y": random.choice(["a", "b"], 200)}
    assert min(member.loss for member in members_of(tmp_path, table).values()) > 0.66
