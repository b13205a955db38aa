"""Which of the two models is published after a refit. No model is trained."""

from types import SimpleNamespace

import numpy as np
import pytest
from test_gates import evidence, noisy

from prefect_tensorflow.evaluation.decision import Circumstances, decide
from prefect_tensorflow.evaluation.refit_check import agreement
from prefect_tensorflow.evaluation.results import RefitCheck
from prefect_tensorflow.objectives.classification.objective import Classification
from prefect_tensorflow.objectives.regression import Regression
from prefect_tensorflow.spec.evaluation import Evaluate

JUDGED = noisy(2000, 1.0)
AT_LEAST = {"gates": [{"metric": "auc", "min": 0.9}]}


def verdict_on(refitted, agreement=0.9, judged=JUDGED, unseen=False, objections=(), **settings):
    against_judged = evidence(refitted, judged).replace(objections=list(objections))
    check = RefitCheck.model_construct(
        model=SimpleNamespace(card=SimpleNamespace(thresholds={})),
        rows=1000,
        judged_rows=800,
        has_unseen_test_rows=unseen,
        evidence=against_judged,
        agreements=[agreement],
    )
    return decide(Evaluate(**settings), evidence(judged, baseline=None), Circumstances(), check)


def test_a_refit_that_is_as_good_is_published_and_has_scores_only_on_unseen_rows():
    for unseen in (False, True):
        verdict = verdict_on(noisy(2000, 0.9), unseen=unseen)
        assert verdict.action == "publish"
        assert verdict.refit.is_published
        assert bool(verdict.refit.metrics) == unseen


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"refitted": noisy(2000, 2.0)}, "auc fell from"),
        ({"refitted": noisy(2000, 2.0), "default_gate": False, "override": "why not"}, "auc fell from"),
        ({"refitted": noisy(2000, 0.5), "agreement": 0.1}, "rank correlation of their outputs is 0.10"),
        ({"refitted": JUDGED, "objections": ["The model's output is NaN"]}, "NaN"),
        ({"refitted": noisy(2000, 1.13), "judged": noisy(2000, 1.08), "unseen": True, **AT_LEAST}, "at least 0.9"),
    ],
)
def test_a_refit_that_fails_its_check_gives_way_to_the_judged_model(arguments, fault):
    verdict = verdict_on(**arguments)
    assert verdict.action == "publish"
    assert not verdict.refit.is_published
    assert verdict.reason.startswith("The refitted model failed its check")
    assert fault in verdict.reason


def test_a_refit_need_not_agree_with_a_model_that_knows_little():
    assert verdict_on(noisy(2000, 3.0), agreement=0.1, judged=noisy(2000, 6.0)).refit.is_published


def test_a_refit_does_not_save_a_rejected_candidate():
    verdict = verdict_on(noisy(2000, 0.1), judged=noisy(2000, 2.0), **AT_LEAST)
    assert verdict.action == "reject"
    assert verdict.refit is None


def test_agreement_is_the_rank_correlation_over_the_classes_that_both_models_know():
    scores = np.random.default_rng(0).random(500)
    two, three = Classification(None, classes=["no", "yes"]), Classification(None, classes=["maybe", "no", "yes"])
    judged = {"probabilities": np.stack([1 - scores, scores], axis=1)}
    alike = {"probabilities": np.stack([np.zeros(500), 1 - scores**2, scores**2], axis=1)}
    assert agreement(three, two, alike, judged) == pytest.approx(1)
    number = Regression(None)
    assert agreement(number, number, {"prediction": -scores}, {"prediction": scores}) == pytest.approx(-1)
    assert agreement(number, number, {"prediction": np.ones(500)}, {"prediction": scores}) == 0
    assert agreement(number, number, {"prediction": scores}, {"prediction": np.ones(500)}) is None
