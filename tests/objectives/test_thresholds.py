"""Thresholds, calibration and conformal bounds, on made-up scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.objectives.intervals import conformal_reach
from prefect_tensorflow.objectives.thresholds import calibrate, choose_threshold, choose_thresholds
from prefect_tensorflow.spec.predictions import Threshold


@given(seed=st.integers(0, 1000), share=st.floats(0.05, 1), kind=st.sampled_from(["recall", "precision", "maximize"]))
def test_a_chosen_threshold_is_the_best_of_all_that_meet_the_requirement(seed, share, kind):
    random = np.random.default_rng(seed)
    scores, weights = random.integers(0, 40, 200).astype(np.float32) / 39, random.random(200) + 0.1
    truth = random.random(200) < scores

    def point(threshold):
        said = scores >= np.float32(threshold)
        precision, recall = (weights[said & truth].sum() / weights[rows].sum() for rows in (said, truth))
        return precision, recall, 2 * precision * recall / (precision + recall or 1), said.sum(), (said & ~truth).sum()

    points = [point(score) for score in np.unique(scores)]
    requirement = Threshold(**{kind: "f1" if kind == "maximize" else share})
    precise = [recall for precision, recall, _, rows, _ in points if precision >= share - 1e-9 and rows >= 5]
    if kind == "precision" and not precise:
        with pytest.raises(InvalidSpecError, match="The best is") as error:
            choose_threshold(requirement, scores, truth, weights, "it")
        offered = float(str(error.value).split("The best is ")[1].split(",")[0])
        assert choose_threshold(Threshold(precision=offered), scores, truth, weights, "it").precision >= offered - 1e-9
        return
    chosen = choose_threshold(requirement, scores, truth, weights, "it")
    precision, recall, f1, _, alarms = point(chosen.threshold)
    assert (chosen.precision, chosen.recall) == pytest.approx((precision, recall))
    if kind == "recall":
        assert (alarms, -recall) == min((wrong, -found) for _, found, _, _, wrong in points if found >= share - 1e-9)
    elif kind == "precision":
        assert precision >= share - 1e-9
        assert recall == pytest.approx(max(precise))
    else:
        assert f1 == pytest.approx(max(other for _, _, other, _, _ in points))


def test_the_precision_that_an_error_offers_is_one_that_every_label_reaches():
    rows = {label: (np.full(10, 0.5), np.arange(10) < hits, np.ones(10)) for label, hits in (("easy", 6), ("hard", 3))}
    with pytest.raises(InvalidSpecError, match=r"gives hard a precision of 0\.9 .* The best is 0\.3,"):
        choose_thresholds(Threshold(precision=0.9), rows)
    assert choose_thresholds(Threshold(precision=0.3), rows) == {"easy": 0.25, "hard": 0.25}


def test_calibration_undoes_a_distortion_and_few_rows_move_it_little():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (20_000, 3))
    truth, distorted = (logits + random.gumbel(size=logits.shape)).argmax(axis=1), 2 * logits + [1, 0, -2]
    scale, biases = calibrate(distorted, truth, np.ones(len(truth)))
    np.testing.assert_allclose(special.softmax(scale * distorted + biases, 1), special.softmax(logits, 1), atol=0.03)
    scale, _ = calibrate(logits[:10], logits[:10].argmax(axis=1), np.ones(10))
    assert 1 < scale < 2


@pytest.mark.parametrize("rows", [19, 200])
def test_conformal_bounds_hold_a_new_score_at_least_as_often_as_promised(rows):
    scores = np.random.default_rng(0).exponential(size=(1000, rows + 1)) - 1
    lower, upper = np.array([conformal_reach(of_run[1:], np.ones(rows), 0.9) for of_run in scores]).T
    assert 0.88 < np.mean((lower <= scores[:, 0]) & (scores[:, 0] <= upper)) < 0.93
