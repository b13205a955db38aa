"""Bootstrap intervals, the gates that rest on them, and the decision. No model is trained."""

import itertools

import numpy as np
import pytest
from scipy.special import expit
from scores import binary

from prefect_tensorflow.evaluation.comparison import Comparison
from prefect_tensorflow.evaluation.decision import Circumstances, decide
from prefect_tensorflow.evaluation.dependence import Dependence
from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.intervals import bootstrap_scores
from prefect_tensorflow.evaluation.results import Evidence, Period, TargetEvidence
from prefect_tensorflow.objectives.classification.objective import Classification
from prefect_tensorflow.objectives.metrics import skill_of
from prefect_tensorflow.objectives.regression import RegressionResults
from prefect_tensorflow.spec.evaluation import Evaluate

BINARY = Classification(None, classes=["no", "yes"]).metrics(Evaluate())


def noisy(rows, noise, seed=0, every=2):
    """A classifier of rows of which one in `every` is positive. The more noise, the worse it is."""
    truth = (np.arange(rows) % every == 1).astype(int)
    return binary(
        truth, expit((2 * truth - 1 + noise * np.random.default_rng(seed).normal(size=rows)) / max(noise / 2, 1))
    )


def evidence(candidate, current=None, baseline=1, **of_target):
    rows = np.arange(len(candidate.truth))
    weights, everywhere = np.ones(len(rows)), np.ones(len(rows), bool)
    guess = candidate.best_guess(weights)
    comparison = Comparison("", BINARY, weights, Dependence(rows), everywhere, candidate, guess, current, everywhere)
    scores = comparison.scores(rows, {})
    target = TargetEvidence(
        name=None,
        metrics=list(BINARY),
        guarded_metrics=Classification.guarded_metrics,
        lead=comparison.lead(scores),
        **of_target,
    )
    return Evidence(
        scores=scores,
        targets=[target],
        slices={"plan": {"pro": scores}},
        trivial=comparison.trivial_metrics(),
        baseline=baseline if current or of_target else None,
    )


def verdict(candidate, current=None, **settings):
    return decide(Evaluate(**settings), evidence(candidate, current), Circumstances())


@pytest.mark.parametrize("rows", [1000, 40_000])
def test_intervals_are_as_wide_as_theory_says(rows):
    accuracy = bootstrap_scores(BINARY, noisy(rows, 1), None, np.ones(rows)).candidate["accuracy"]
    assert accuracy.high - accuracy.low == pytest.approx(
        3.92 * (accuracy.value * (1 - accuracy.value) / rows) ** 0.5, rel=0.2
    )


@pytest.mark.parametrize(("groups", "copies"), [(200, 10), (400, 50), (40, 1000)])
def test_copies_of_a_row_in_one_group_make_no_interval_narrower(groups, copies):
    one, rows = noisy(groups, 1), np.repeat(np.arange(groups), copies)
    alone = bootstrap_scores(BINARY, one, None, np.ones(groups)).candidate["auc"]
    grouped = bootstrap_scores(BINARY, one.take(rows), None, np.ones(len(rows)), Dependence(rows)).candidate["auc"]
    assert grouped.high - grouped.low == pytest.approx(alone.high - alone.low, rel=0.3)
    guess = one.best_guess(np.ones(groups))
    expected = skill_of(one, guess, np.ones(groups))
    assert skill_of(one.take(rows), guess.take(rows), np.ones(len(rows)), rows) == pytest.approx(expected)


def test_a_metric_that_hangs_on_a_few_positive_rows_has_no_interval():
    scores = bootstrap_scores(BINARY, noisy(300, 1, every=100), None, np.ones(300)).candidate
    assert [name for name, estimate in scores.items() if estimate.low is not None] == ["accuracy"]


def test_the_best_guess_for_weighted_rows_is_their_weighted_mean():
    truth, weights = np.array([0.0, 10.0]), np.array([9.0, 1.0])
    assert RegressionResults(truth, truth).best_guess(weights).metrics(weights)["r2"] == pytest.approx(0)
    assert noisy(2, 1).best_guess(weights).metrics(weights)["accuracy"] == pytest.approx(0.9)


def test_an_undefined_metric_passes_no_gate():
    result = verdict(binary([1, 1], np.array([0.9, 0.8])), gates=[{"metric": "auc", "max": 1}])
    assert not result.passed
    assert result.reason.startswith("auc is undefined on its 2 rows.")


def test_limits_apply_without_a_current_model_and_by_slice():
    first = verdict(noisy(200, 1), gates=[{"metric": "auc", "min": 0.8, "max_regression": 0}])
    assert first.passed
    assert first.reason.startswith("max_regression of auc does not apply to a first model.")
    result = verdict(noisy(200, 1), gates=[{"metric": "log_loss", "max": 0.1, "slice": "plan"}])
    assert not result.passed
    assert 'where "plan" is "pro"' in result.reason


def test_the_default_gate_rejects_only_a_clear_loss():
    assert not verdict(noisy(2000, 2), noisy(2000, 1, seed=1)).passed
    assert verdict(noisy(2000, 1), noisy(2000, 2, seed=1)).passed
    assert verdict(noisy(2000, 2), noisy(2000, 1, seed=1), gates=[{"metric": "auc", "max_regression": 0.5}]).passed
    by_chance = verdict(noisy(20, 2.5), noisy(20, 2, seed=1))
    assert by_chance.passed
    assert "too few to tell that from chance" in by_chance.unjudged[0]
    assert by_chance.reason.startswith(by_chance.unjudged[0])


def test_a_default_gate_that_is_off_says_so_first():
    result = verdict(noisy(2000, 2), noisy(2000, 1, seed=1), default_gate=False)
    assert result.passed
    assert result.reason.startswith("No gate judges the model, as evaluate.default_gate is false.")


def test_a_wide_limit_on_another_metric_leaves_the_main_one_guarded():
    result = verdict(noisy(2000, 2), noisy(2000, 1, seed=1), gates=[{"metric": "recall", "max_regression": 1}])
    assert not result.passed
    assert result.reason.startswith("auc fell from")


def test_a_limit_on_the_main_metric_leaves_the_decisions_guarded():
    good = noisy(2000, 1)
    never_positive = binary(good.truth, good.probabilities[:, 1] / 2)
    result = verdict(never_positive, good, gates=[{"metric": "auc", "max_regression": 0.01}])
    assert not result.passed
    assert result.reason.startswith("accuracy fell from")


def test_a_max_regression_that_cannot_be_applied_fails_and_names_the_override():
    measured = evidence(noisy(500, 1), obstacle="version 1 has another target or task")
    result = decide(Evaluate(gates=[{"metric": "auc", "max_regression": 0.5}]), measured, Circumstances())
    assert result.action == "reject"
    assert result.reason.startswith("max_regression of auc cannot be applied, as version 1 has another target")
    assert "evaluate.override=" in result.advice
    without_it = decide(Evaluate(), measured, Circumstances())
    assert without_it.action == "publish"
    assert without_it.reason.startswith("The model has nothing to be compared with")


def test_a_current_model_whose_split_leaked_stands_in_no_candidates_way():
    measured = evidence(noisy(500, 1), obstacle="version 1 was not split by time", current_has_leaked=True)
    settings = Evaluate(gates=[{"metric": "auc", "max_regression": 0}])
    for candidate in ("new", "replaced"):
        result = decide(settings, measured, Circumstances(candidate=candidate))
        assert result.action == "publish"
        assert result.reason.startswith("max_regression of auc cannot be applied, as version 1 was not split by time")


def test_a_gate_can_limit_the_lift_in_a_top_share():
    gates = [{"metric": "lift_top_5", "min": 4}]
    assert verdict(noisy(2000, 1, every=10), gates=gates).passed
    assert verdict(noisy(2000, 3, every=10), gates=gates).reason.startswith("lift_top_5 is")


@pytest.mark.parametrize(
    ("noises", "passed"),
    [
        ([1.5] * 6, True),
        ([1.5] * 5 + [1000], False),
        ([1.5, 1000, 1.5], False),
        ([1.5, 1000] + [1.5] * 4, True),
        ([12] * 6, True),
        ([3, 20, 2, 8, 4, 1000], True),
    ],
    ids=["sound", "the latest", "a large one", "a small earlier one", "a weak model", "periods that differ anyway"],
)
def test_a_period_in_which_the_model_only_guesses_rejects_it(noises, passed):
    models = [noisy(400, noise, seed) for seed, noise in enumerate(noises)]
    scores = (bootstrap_scores({"auc": False}, model, None, np.ones(400)) for model in models)
    periods = [Period(start=number, end=number, scores=own) for number, own in enumerate(scores)]
    measured = evidence(noisy(400 * len(noises), 1.5)).replace(periods=periods)
    result = decide(Evaluate(), measured, Circumstances())
    assert result.passed == passed
    assert passed or f"no better than a guess on the rows of {noises.index(1000)}:" in result.reason


@pytest.mark.parametrize(
    ("model", "action", "start"),
    [
        (binary(np.arange(300) % 2, np.full(300, 0.5)), "reject", "The model is no better than a guess: auc is 0.5000"),
        (noisy(1000, 1000), "reject", "The model is no better than a guess"),
        (binary(np.arange(300) % 2, 1 - noisy(300, 1).probabilities[:, 1]), "reject", "The model is no better than"),
        (noisy(30, 1000), "publish", "The 30 test rows are too few to tell whether the model beats a guess"),
        (noisy(1000, 1000, every=400), "publish", "The 1,000 test rows are too few to tell"),
        (noisy(5000, 8), "publish", "The model beats a guess"),
        (noisy(30, 1), "publish", "The model beats a guess"),
    ],
)
def test_a_first_model_must_beat_a_guess_if_the_rows_can_tell(model, action, start):
    result = verdict(model)
    assert result.action == action
    assert result.reason.startswith(start)


def test_of_useless_first_models_hardly_any_passes_as_better_than_a_guess():
    reasons = [verdict(noisy(300, 1000, seed)).reason for seed in range(40)]
    assert sum(reason.startswith("The model is no better") for reason in reasons) >= 37


def test_on_few_rows_a_model_must_still_keep_half_of_the_current_lead():
    measured = evidence(noisy(30, 1000), current_lead=0.8)
    assert "lost over half of the lead" in decide(Evaluate(), measured, Circumstances()).reason


@pytest.mark.parametrize("gates", [[], [{"metric": "auc", "max_regression": 0.01}]])
def test_losses_within_the_tolerance_add_up_on_the_same_rows_and_only_there(gates):
    models, shortfalls, actions = [noisy(5000, noise) for noise in (1, 1.03, 1.06)], {}, []
    for number, (current, candidate) in enumerate(itertools.pairwise(models), start=1):
        result = decide(
            Evaluate(gates=gates), evidence(candidate, current, number), Circumstances(shortfalls=shortfalls)
        )
        actions.append(result.action)
        shortfalls = result.shortfalls or shortfalls
    assert actions == ["publish", "reject"]
    assert "in version 1 to" in result.reason
    other_rows = evidence(noisy(5000, 1.06, seed=1), noisy(5000, 1.03, seed=1), 2)
    assert decide(Evaluate(gates=gates), other_rows, Circumstances(shortfalls=shortfalls)).action == "publish"
    better = decide(Evaluate(), evidence(noisy(5000, 0.9), models[1], 2), Circumstances(shortfalls=shortfalls))
    assert "auc" not in better.shortfalls


@pytest.fixture(scope="module")
def measured():
    good = noisy(2000, 1)
    return {
        "better": evidence(noisy(2000, 0.8), good),
        "a little worse": evidence(noisy(2000, 1.02), good),
        "much worse": evidence(noisy(2000, 2), good),
        "a guess": evidence(noisy(2000, 1000), good),
    }


USED = {"used_overrides": {"why": 1}}


@pytest.mark.parametrize(
    ("model", "override", "circumstances", "action", "words"),
    [
        ("better", None, {}, "publish", "auc rose from"),
        ("a little worse", None, {}, "publish", "within the 0.01 that is allowed"),
        ("much worse", None, {}, "reject", "more than the 0.01 that is allowed"),
        ("much worse", None, {"is_forced": True}, "reject", "auc fell"),
        ("much worse", "why", {}, "publish", "Overridden: why"),
        ("much worse", "why", USED, "reject", 'The override "why" was used up by version 1'),
        ("much worse", "why now", USED, "publish", "Overridden: why now"),
        ("better", "why", USED, "publish", "auc rose from"),
        ("better", "why", {"data_stops": "Drift."}, "reject", "Drift."),
        ("better", None, {"candidate": "current"}, "keep", "give the current model"),
        ("better", None, {"candidate": "current", "is_judged_anew": True}, "keep", "beats a guess"),
        ("better", None, {"candidate": "current", "data_stops": "Drift."}, "reject", "Drift."),
        ("much worse", None, {"candidate": "current"}, "keep", "give the current model"),
        ("a guess", None, {"candidate": "current"}, "reject", "no better than a guess"),
        ("a guess", "why", {"candidate": "current"}, "publish", "Overridden: why"),
        ("a guess", "why", {"candidate": "current", "published_by_override": "why", **USED}, "keep", '("why")'),
        ("better", None, {"candidate": "current", "is_forced": True}, "publish", "beats a guess"),
        ("better", None, {"candidate": "current", "damage": "It is damaged"}, "publish", "beats a guess"),
        ("better", "why", {"candidate": "rolled back"}, "keep", "--force export undoes that"),
        ("better", None, {"candidate": "rolled back", "is_forced": True}, "publish", "auc rose"),
        ("much worse", None, {"candidate": "rolled back", "is_forced": True}, "reject", "auc fell"),
        ("better", None, {"candidate": "rolled back", "damage": "It is damaged"}, "reject", "Roll back to an intact"),
        ("better", None, {"candidate": "replaced"}, "publish", "auc rose"),
        ("a little worse", None, {"candidate": "replaced"}, "keep", "comes back only if it is no worse"),
        ("much worse", None, {"candidate": "replaced"}, "keep", "comes back only if it is no worse"),
        ("much worse", "why", {"candidate": "replaced"}, "publish", "Overridden"),
        ("much worse", "why", {"candidate": "replaced", **USED}, "keep", "comes back only"),
    ],
)
def test_the_decision(measured, model, override, circumstances, action, words):
    result = decide(Evaluate(override=override), measured[model], Circumstances(**circumstances))
    assert result.action == action
    assert words in f"{result.reason} {result.advice}"


def test_an_override_starts_the_count_of_losses_anew(measured):
    assert decide(Evaluate(), measured["a little worse"], Circumstances()).shortfalls["auc"].version == 1
    assert decide(Evaluate(override="why"), measured["much worse"], Circumstances()).shortfalls == {}


def test_the_scores_of_several_targets_keep_their_own_rows():
    parts = [bootstrap_scores({name: False}, None, None, np.zeros(rows)) for name, rows in (("a/auc", 9), ("b/auc", 4))]
    assert [Scores.merged(parts, 9).rows_of(name) for name in ("a/auc", "b/auc")] == [9, 4]
