"""The verdicts on forecasts, as a policy. No model is trained."""

import dataclasses

import numpy as np
import pytest
from judged_series import measurer_of, noise, plan_of, results_of, table_of, windows_of

from prefect_tensorflow.evaluation.decision import Circumstances, decide
from prefect_tensorflow.evaluation.estimates import Estimate
from prefect_tensorflow.evaluation.forecasts.changes import over_time
from prefect_tensorflow.evaluation.forecasts.current_model import obstacle_to_comparing
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.plan import Covariate
from prefect_tensorflow.spec.durations import Duration

REGIONS = np.where(np.arange(100) < 80, "north", "south")[:, None]
NOISE = windows_of(table_of(noise(100), region=REGIONS, planned=noise(100) + 0.1, guessed=noise(100, seed=1)), 3)


def verdict_on(judged, own, current=None, sliced=(), **evaluate):
    measurer = measurer_of(judged, own, current, **evaluate)
    return decide(measurer.spec.evaluate, measurer.evidence(sliced), Circumstances())


def flat(level, judged=NOISE, **quantiles):
    return results_of(judged, np.zeros(judged.truth.shape) + level, **quantiles)


def test_a_clear_lead_over_seasonal_naive_passes():
    verdict = verdict_on(NOISE, flat(10))
    assert verdict.action == "publish"
    assert verdict.unjudged == []
    assert verdict.reason.startswith("The model beats seasonal naive: mase is 0.7")


def test_a_clearly_worse_model_is_rejected_with_both_figures():
    own, naive = (each.metrics(np.ones(300))["mase"] for each in (flat(11.3), NOISE.naive))
    verdict = verdict_on(NOISE, flat(11.3))
    assert verdict.action == "reject"
    assert verdict.reason.startswith(f"The model is worse than seasonal naive: mase is {own:.3f} against {naive:#.4g}.")
    assert verdict_on(NOISE, flat(11.3), default_gate=False).action == "publish"


@pytest.mark.parametrize(("series", "backtests"), [(200, 1), (20, 3), (1, 8), (1, 2)])
def test_a_model_that_is_about_as_good_on_random_walks_is_seldom_rejected(series, backtests):
    verdicts = []
    for seed in range(25):
        random = np.random.default_rng(seed)
        judged = windows_of(table_of(random.normal(size=(series, 80)).cumsum(axis=1)), backtests, season=1)
        medians = judged.naive_forecasts + random.normal(0, 0.15, (len(judged), 1))
        verdicts.append(verdict_on(judged, results_of(judged, medians)))
    assert sum(verdict.action == "reject" for verdict in verdicts) <= 1
    assert sum(bool(verdict.unjudged) for verdict in verdicts) >= 22


def test_a_steady_lead_is_clear_although_one_holiday_makes_most_of_it():
    values = noise(20, 120)
    values[:, 100] -= 40
    judged = windows_of(table_of(values), 10)
    measurer = measurer_of(judged, flat(10, judged))
    assert not measurer.against_naive(judged.is_scored).change["mase"].is_clear
    assert verdict_on(judged, flat(10, judged)).reason.startswith("The model beats seasonal naive")


def test_one_forecast_that_explodes_is_not_put_down_to_chance():
    levels = np.full(NOISE.truth.shape, 10.0)
    levels[7] = 1e6
    failed = [gate.message for gate in verdict_on(NOISE, flat(levels), flat(10)).gates if gate.outcome == "failed"]
    assert failed[0].startswith("mase rose from 0.7")
    assert failed[-1].startswith("The model is worse than seasonal naive")


def test_seasonal_naive_itself_is_published_and_said_to_be_no_better():
    verdict = verdict_on(NOISE, results_of(NOISE, NOISE.naive_forecasts))
    assert verdict.action == "publish"
    assert verdict.reason.startswith("The model is as good as seasonal naive, and no better")


def test_one_window_leaves_a_lead_undecided_and_still_rejects_twice_the_error():
    judged = windows_of(table_of(noise(1)), horizon=6)
    errors = judged.naive_forecasts - judged.truth
    for factor in (0.2, 1.8):
        verdict = verdict_on(judged, results_of(judged, judged.truth + factor * errors))
        assert verdict.action == "publish"
        assert verdict.reason.startswith("It is undecided whether the model beats seasonal naive")
    assert verdict_on(judged, results_of(judged, judged.truth + 2.2 * errors)).action == "reject"
    good, worse = (results_of(judged, judged.truth + factor * errors) for factor in (0.2, 0.5))
    assert verdict_on(judged, worse, good).action == "reject"


@pytest.mark.parametrize("season", [[0.0] * 7, [0.1] * 7, [0.1, 5, 3, 90, 0, 2, 7.7]])
def test_series_that_repeat_exactly_pass_with_a_model_that_is_exact_but_for_rounding(season):
    judged = windows_of(table_of(np.tile(season, (8, 9))), 2)
    exact, rounded = (results_of(judged, judged.truth + error, 0) for error in (0, 1e-7 * max(season) + 1e-9))
    verdict = verdict_on(judged, rounded, exact)
    assert verdict.action == "publish"
    assert verdict.unjudged == []
    assert "The model makes no error on these series, and nor does seasonal naive" in verdict.reason
    assert "worse than seasonal naive: mae is 0.5" in verdict_on(judged, results_of(judged, judged.truth + 0.5)).reason


def test_a_retraining_is_rejected_for_a_clear_loss_in_the_median_or_in_the_quantiles():
    assert verdict_on(NOISE, flat(10.05), flat(10)).action == "publish"
    assert verdict_on(NOISE, flat(10.6), flat(10)).reason.startswith("mase rose from 0.7")
    assert verdict_on(NOISE, flat(10, width=4), flat(10)).reason.startswith("wql rose from 0.0")


@pytest.mark.parametrize("backtests", [1, 3, 6])
def test_luck_that_all_series_share_in_a_period_is_no_clear_loss(backtests):
    rejections = 0
    for seed in range(40):
        random = np.random.default_rng(100 + seed)
        values = 10 + 0.1 * noise(20, 120, seed) + random.normal(size=120)
        judged = windows_of(table_of(values), backtests, horizon=14)
        own, current = (results_of(judged, random.normal(11, 0.3, (6, 14))[judged.backtests]) for _ in range(2))
        gates = verdict_on(judged, own, current).gates
        rejections += any(gate.outcome == "failed" and "rose" in gate.message for gate in gates)
    assert rejections <= 1


@pytest.mark.parametrize(
    ("metric", "current", "better", "worse"),
    [
        ("bias", {"level": 10.3}, {"level": 9.9}, {"level": 9.4}),
        ("bias", {"level": 9.7}, {"level": 10.1}, {"level": 10.6}),
        ("coverage", {"level": 10, "width": 0.8}, {"level": 10}, {"level": 10, "width": 2}),
        ("coverage", {"level": 10, "width": 1.4}, {"level": 10}, {"level": 10, "width": 0.6}),
    ],
)
def test_bias_and_coverage_are_better_the_nearer_they_are_to_their_aim(metric, current, better, worse):
    settings = {"gates": [{"metric": metric, "max_regression": 0.01}], "default_gate": False}
    assert verdict_on(NOISE, flat(**better), flat(**current), **settings).action == "publish"
    verdict = verdict_on(NOISE, flat(**worse), flat(**current), **settings)
    assert verdict.action == "reject"
    assert f"to {flat(**worse).metrics(np.ones(300))[metric]:.4f}," in verdict.reason


def test_a_limit_applies_to_each_slice():
    own = flat(np.where(NOISE.windows.series[:, None] < 80, 10, 11))
    gate, region = {"metric": "mase", "max": 0.9}, [Column(name="region", type="category")]
    assert verdict_on(NOISE, own, gates=[gate]).action == "publish"
    verdict = verdict_on(NOISE, own, sliced=region, gates=[gate | {"slice": "region"}])
    assert verdict.action == "reject"
    assert verdict.reason.startswith('mase where "region" is "south" is 1.1')


def test_the_model_must_beat_a_forecast_in_a_column():
    assert 'The model beats the baseline "guessed": mase' in verdict_on(NOISE, flat(10), baseline="guessed").reason
    verdict = verdict_on(NOISE, flat(10), baseline="planned")
    assert verdict.action == "reject"
    assert verdict.reason.startswith('The model does not beat the baseline "planned"')


def test_other_quantiles_and_a_shorter_horizon_compare_what_both_models_give():
    shorter = flat(np.array([10, 10, np.nan, np.nan]), levels=[0.2, 0.5, 0.8])
    evidence = measurer_of(NOISE, flat(np.array([10, 10, 10.5, 10.5])), shorter).evidence([])
    assert {name: change.value for name, change in evidence.scores.change.items()} == dict.fromkeys(
        ["mase", "mae", "rmse", "bias"], 0
    )
    assert evidence.scores.rows == 1200
    assert "on 600 steps that both forecast" in evidence.comparison
    assert "It has other quantiles" in evidence.comparison


@pytest.mark.parametrize(
    ("plan", "obstacle"),
    [
        (plan_of(horizon=9, season=1, quantiles=[]), None),
        (None, "is no forecaster"),
        (plan_of(target=Column(name="price", type="number")), "has another target"),
        (plan_of(entity=[]), "has other series"),
        (plan_of(frequency=Frequency(step=Duration("7"))), "has other periods"),
        (
            plan_of(covariates=[Covariate(column=Column(name="price", type="number"), role="past")]),
            'needs the column "price", which the series lack',
        ),
        (
            plan_of(covariates=[Covariate(column=Column(name="region", type="number"), role="static")]),
            'reads the column "region" as another type',
        ),
    ],
)
def test_which_current_models_can_be_compared(plan, obstacle):
    assert obstacle_to_comparing(plan, NOISE) == obstacle


def test_a_change_from_a_recorded_score_allows_for_how_its_backtests_differed():
    change = Estimate(value=0.3, lower_is_better=True, low=0.25, high=0.35)
    assert over_time(change, [0.80, 0.81, 0.79, 0.80], origins=1).is_clear
    assert not over_time(change, [0.6, 0.9, 1.1, 0.6], origins=1).is_clear
    assert over_time(change, [0.8], origins=1).interval is None


def test_a_doubled_error_on_one_value_is_put_down_to_chance():
    judged = windows_of(table_of(noise(1)), horizon=1)
    errors = judged.naive_forecasts - judged.truth
    assert verdict_on(judged, results_of(judged, judged.truth + 3 * errors)).action == "publish"


@pytest.mark.parametrize(("width", "is_in_doubt"), [(0.01, True), (1.3, False)])
def test_a_range_that_holds_far_too_few_values_is_said_first(width, is_in_doubt):
    judged = windows_of(table_of(noise(40)))
    errors = np.random.default_rng(0).normal(0, 0.01, judged.truth.shape)
    results = results_of(judged, judged.truth + errors)
    quantiles = results.prediction[..., None] + 0.01 * width * np.sign(np.array(results.levels) - 0.5)
    verdict = verdict_on(judged, dataclasses.replace(results, quantiles=quantiles))
    assert verdict.action == "publish"
    assert verdict.reason.startswith("The range between the quantiles is in doubt") == is_in_doubt
