import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost
from support import spec_in

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.models.trees.boosting import Boosting, grow, patience_at
from prefect_tensorflow.models.trees.compiled import CompiledForest
from prefect_tensorflow.models.trees.parameters import least_loss, matrix_of, parameters_of
from prefect_tensorflow.registry.card import HistoryPoint
from prefect_tensorflow.spec.models import TreeSettings
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import Checkpoints, Progress

RANDOM = np.random.default_rng(0)
BINS, FOLDS = RANDOM.integers(0, 40, (300, 3)).astype(np.uint8), np.arange(300) % 3
LABELS = np.sin(BINS[:, 0] / 6) + BINS[:, 1] % 2 + RANDOM.normal(0, 0.5, 300)


def boosting_in(folder, name, labels=LABELS, loss="squared_error"):
    def matrix(rows):
        return matrix_of(BINS[rows], np.arange(3) == 1, label=labels[rows], base_margin=np.zeros(rows.sum()))

    folds = [{"train": matrix(fold != FOLDS), "validation": matrix(fold == FOLDS)} for fold in range(3)]
    head = SimpleNamespace(standard_loss=loss, labels=["y"])
    checkpoints = Checkpoints(Workspace.of(spec_in(folder)), name)
    return Boosting(TreeSettings(learning_rate=0.08, max_depth=3), Train(), head, folds, checkpoints)


def test_all_folds_end_at_the_round_with_their_best_pooled_loss(tmp_path):
    grow([boosting := boosting_in(tmp_path, "whole")])
    assert {len(forest.roots) for forest in boosting.forests} == {boosting.exported_round}
    assert boosting.exported_round < boosting.progress.step <= boosting.exported_round + patience_at(0.08)
    errors = CompiledForest(*boosting.forests).of_chosen_forests(BINS.astype(np.int32), FOLDS).numpy()[:, 0] - LABELS
    losses = [np.sqrt(np.mean(errors[fold == FOLDS] ** 2)) for fold in range(3)]
    assert boosting.progress.best_loss == pytest.approx(np.mean(losses), rel=1e-5)


def test_a_training_that_is_stopped_from_another_thread_at_each_stage_ends_with_the_same_trees(tmp_path):
    grow([unbroken := boosting_in(tmp_path, "whole")])
    (stop := threading.Event()).set()
    with ThreadPoolExecutor(1) as pool:
        while (resumed := boosting_in(tmp_path, "stopped")).share_done < 1:
            with pytest.raises(StepFailedError, match="told to stop"):
                pool.submit(grow, [resumed], stop=stop, free_cores=lambda: 1).result()
    assert resumed.progress.history == unbroken.progress.history
    assert len(resumed.progress.history) > 2
    compiled = [CompiledForest(*boosting.forests).variables for boosting in (resumed, unbroken)]
    for own, expected in zip(*compiled, strict=True):
        np.testing.assert_array_equal(own, expected)


@pytest.mark.parametrize(("last_loss", "stops"), [(0.9995, True), (0.998, False)])
def test_a_loss_that_hardly_falls_any_more_ends_the_training(tmp_path, last_loss, stops):
    boosting, losses = boosting_in(tmp_path, "slow"), {25: 2, 50: 1, 75: 0.9999, 100: last_loss}
    history = [HistoryPoint(step=step, loss=0, validation_loss=loss) for step, loss in losses.items()]
    boosting.progress = Progress(step=100, history=history, best_step=100, best_loss=last_loss)
    assert boosting.has_stopped_early == stops


@pytest.mark.parametrize(
    ("rounds_since_the_best", "stops"), [(patience_at(0.08) - 1, False), (patience_at(0.08), True)]
)
def test_a_training_ends_when_its_best_round_is_one_patience_ago(tmp_path, rounds_since_the_best, stops):
    boosting, step = boosting_in(tmp_path, "past"), 40 + rounds_since_the_best
    losses = {25: 2, 50: 1.1, step: 1.2}
    history = [HistoryPoint(step=step, loss=0, validation_loss=loss) for step, loss in losses.items()]
    boosting.progress = Progress(step=step, history=history, best_step=40, best_loss=1)
    assert boosting.has_stopped_early == stops


def test_a_training_that_overfits_goes_on_for_exactly_one_patience(tmp_path):
    grow([boosting := boosting_in(tmp_path, "noisy", LABELS + np.random.default_rng(1).normal(0, 1, 300))])
    assert boosting.progress.step == boosting.exported_round + patience_at(0.08)


@pytest.mark.parametrize(("share_of_a_guess", "stops"), [(0.009, True), (0.011, False)])
def test_a_training_ends_when_the_classes_are_as_good_as_separated(tmp_path, share_of_a_guess, stops):
    boosting = boosting_in(tmp_path, "solved", LABELS > 0, "binary_cross_entropy")
    boosting.progress = Progress(step=25, best_step=25, best_loss=share_of_a_guess * np.log(2))
    assert boosting.has_stopped_early == stops


def test_a_larger_learning_rate_has_less_patience():
    assert [patience_at(rate) for rate in (0.001, 0.05, 0.1, 1)] == [50, 50, 25, 10]


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_the_constant_in_a_deviance_does_not_end_a_training_that_still_gains(tmp_path, loss):
    labels, head = np.exp(LABELS / 5), SimpleNamespace(standard_loss=loss)
    least = least_loss(head, matrix_of(BINS, np.zeros(3, bool), label=labels))
    boosting, history = (
        boosting_in(tmp_path, loss, labels, loss),
        [HistoryPoint(step=25, loss=0, validation_loss=least + 0.1)],
    )
    boosting.progress = Progress(step=100, history=history, best_step=100, best_loss=least + 0.0995)
    assert not boosting.has_stopped_early
    boosting.progress = boosting.progress.replace(best_loss=least + 0.09995)
    assert boosting.has_stopped_early


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_the_least_loss_is_the_one_that_the_library_reports_for_perfect_predictions(loss):
    labels, head = np.maximum(LABELS, 0), SimpleNamespace(standard_loss=loss, labels=["y"])
    rows = matrix_of(BINS, np.zeros(3, bool), label=labels, weight=FOLDS + 1, base_margin=np.log(labels + 1e-20))
    reported = xgboost.Booster(parameters_of(TreeSettings(), head, rows, ()), [rows]).eval(rows).rpartition(":")[2]
    assert least_loss(head, rows) == pytest.approx(float(reported), rel=1e-5)
