"""The metrics of classification and regression, against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scores import binary
from sklearn import metrics as reference

from prefect_tensorflow.objectives.classification.metrics import ClassificationResults
from prefect_tensorflow.objectives.regression import RegressionResults
from prefect_tensorflow.spec.evaluation import TOP_METRICS, TOP_PERCENTS


@settings(max_examples=25)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([1, 0.005]), weighted=st.booleans())
def test_binary_metrics_are_exact_also_for_ties_and_tiny_scores(seed, scale, weighted):
    random = np.random.default_rng(seed)
    truth = np.append(random.random(300) < 0.1, [True, False]).astype(int)
    scores = np.round(random.uniform(0.01, 0.7, 302) + 0.2 * truth, 2) * scale
    weights = random.random(302) if weighted else np.ones(302)
    by = {"sample_weight": weights}
    measured = binary(truth, scores).metrics(weights)
    assert {name: measured[name] for name in measured.keys() - set(TOP_METRICS)} == pytest.approx(
        {
            "auc": reference.roc_auc_score(truth, scores, **by),
            "average_precision": reference.average_precision_score(truth, scores, **by),
            "log_loss": reference.log_loss(truth, scores, **by),
            "accuracy": reference.accuracy_score(truth, scores > 0.5, **by),
            "precision": reference.precision_score(truth, scores > 0.5, **by) if scale == 1 else None,
            "recall": reference.recall_score(truth, scores > 0.5, **by),
            "f1": reference.f1_score(truth, scores > 0.5, **by),
        }
    )


@pytest.mark.parametrize("percent", TOP_PERCENTS)
def test_the_top_precision_is_that_of_the_highest_rows_and_a_weight_counts_as_copies(percent):
    random = np.random.default_rng(percent)
    scores, copies = random.random(400), np.tile([0, 1, 2, 5], 100)
    truth = random.random(400) < scores
    top = np.repeat(truth, copies)[np.argsort(-np.repeat(scores, copies))][: 8 * percent]
    measured = binary(truth, scores).metrics(copies * 0.3)
    assert measured[f"precision_top_{percent}"] == pytest.approx(top.mean())
    assert measured[f"lift_top_{percent}"] == pytest.approx(top.mean() / np.average(truth, weights=copies))


def test_rows_that_tie_at_the_end_of_a_top_share_count_alike_in_any_order():
    truth, scores = np.array([1, 1] + [1, 0, 0, 0] * 5 + [0] * 78), np.array([0.9] * 2 + [0.5] * 20 + [0.1] * 78)
    for order in (np.arange(100), np.arange(100)[::-1]):
        assert binary(truth[order], scores[order]).metrics(np.ones(100))["precision_top_10"] == pytest.approx(0.4)
    assert binary(truth, np.full(100, 0.5)).metrics(np.ones(100))["lift_top_1"] == pytest.approx(1)
    assert binary(truth * 0, scores).metrics(np.ones(100))["lift_top_1"] is None


def test_multi_class_and_regression_metrics_are_exact():
    random = np.random.default_rng(0)
    truth, probabilities, weights = random.integers(0, 4, 200), random.dirichlet(np.ones(4), 200), random.random(200)
    by = {"sample_weight": weights}
    assert ClassificationResults(truth, probabilities, 3).metrics(weights) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, probabilities.argmax(1), **by),
            "log_loss": reference.log_loss(truth, probabilities, **by),
            "auc": reference.roc_auc_score(truth, probabilities, multi_class="ovr", **by),
            "f1": reference.f1_score(truth, probabilities.argmax(1), average="macro", **by),
        }
    )
    values, guesses = random.normal(size=(2, 200))
    assert RegressionResults(values, guesses).metrics(weights) == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(values, guesses, **by),
            "mae": reference.mean_absolute_error(values, guesses, **by),
            "r2": reference.r2_score(values, guesses, **by),
            "mape": reference.mean_absolute_percentage_error(values, guesses, **by),
        }
    )


def test_a_label_that_the_model_lacks_counts_as_wrong():
    assert binary([-1, 1], np.array([0.9, 0.9])).metrics(np.ones(2))["accuracy"] == 0.5
