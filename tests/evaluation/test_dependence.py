"""Intervals for rows that depend on each other, by entity, by period, or by both."""

import numpy as np
import pytest
from scipy.special import expit
from scores import binary
from support import long

from prefect_tensorflow.evaluation.dependence import Dependence, periods_of
from prefect_tensorflow.evaluation.intervals import bootstrap_scores, skill_with_error
from prefect_tensorflow.objectives.regression import RegressionResults
from prefect_tensorflow.preprocessing.timeline import coarse

DAY = 86_400


def panel(entities, times, rows_of_a_cell=1):
    """The entity and the time of each row, with every entity at every time."""
    return np.repeat(np.indices((entities, times)).reshape(2, -1), rows_of_a_cell, axis=1)


def erring(random, entities, times, of_entities, of_times):
    """A model whose error is 10 on average, and varies by so much between entities and times, and by 1 between rows."""
    errors = 10 + random.normal(size=len(times))
    errors += random.normal(0, of_entities, entities.max() + 1)[entities]
    errors += random.normal(0, of_times, times.max() + 1)[times]
    return RegressionResults(np.zeros(len(errors)), errors)


def coverage(shape, of_entities, of_times, dependence_of, trials):
    """The share of the trials in which the interval of the mean error holds 10."""
    (entities, times), held = panel(*shape), 0
    for seed in range(trials):
        model = erring(np.random.default_rng(seed), entities, times, of_entities, of_times)
        scores = bootstrap_scores({"mae": True}, model, None, np.ones(len(times)), dependence_of(entities, times))
        held += scores.candidate["mae"].low <= 10 <= scores.candidate["mae"].high
    return held / trials


def with_roles(entities, times):
    return Dependence(entities, times.astype(float), is_split_by_time=True)


def with_time(entities, times):
    return Dependence(np.arange(len(times)), times.astype(float), is_split_by_time=True)


def without_roles(entities, times):
    return None


@pytest.mark.parametrize(
    ("shape", "of_entities", "of_times", "dependence_of"),
    [
        long((80, 3), 1.5, 0, with_roles),
        long((1, 24, 15), 0, 1, with_time),
        long((1, 6, 60), 0, 1, with_time),
        long((30, 12), 1, 0.6, with_roles),
        long((30, 12), 0, 0, with_roles),
        long((3, 120), 0, 1.5, with_roles),
        long((300, 1), 0, 0, with_roles),
    ],
    ids=["entities", "periods", "six periods", "both", "neither", "three entities", "one period"],
)
def test_the_intervals_hold_the_true_value_about_19_times_in_20(shape, of_entities, of_times, dependence_of):
    assert 0.9 <= coverage(shape, of_entities, of_times, dependence_of, trials=100) <= 0.995


def ranking(random, entities, times):
    """Two classifiers of labels that last for an entity's life. The first ranks better at some times than at others."""
    truth = random.random(entities.max() + 1)[entities] < 0.3
    strength = random.normal(1, 0.4, times.max() + 1)[times]
    lasting = random.normal(size=(2, entities.max() + 1))[:, entities]
    scores = np.stack([strength * truth, 0.8 * truth]) + 0.6 * lasting + 0.8 * random.normal(size=lasting.shape)
    return [binary(truth, expit(own)) for own in scores]


@pytest.mark.long
def test_the_intervals_of_an_auc_and_of_its_change_hold_the_true_values():
    many = np.arange(400_000)
    first, second = (m.metrics(np.ones(len(many)))["auc"] for m in ranking(np.random.default_rng(0), many, many))
    (entities, times), held = panel(100, 8), []
    for seed in range(1, 101):
        models = ranking(np.random.default_rng(seed), entities, times)
        scores = bootstrap_scores({"auc": False}, *models, np.ones(len(times)), with_roles(entities, times))
        own, change = scores.candidate["auc"], scores.change["auc"]
        held.append([own.low <= first <= own.high, change.low <= first - second <= change.high])
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.045)


def test_intervals_over_rows_miss_the_true_value_where_those_over_both_roles_hold_it():
    assert coverage((25, 8), 1, 0.6, without_roles, trials=12) < 0.7
    assert coverage((25, 8), 1, 0.6, with_roles, trials=12) > 0.8


def test_the_error_of_a_skill_allows_for_both_roles():
    entities, times = panel(40, 12)
    weights, guess = np.ones(len(times)), RegressionResults(np.zeros(len(times)), np.full(len(times), 20.0))
    models = (erring(np.random.default_rng(seed), entities, times, 1, 0.6) for seed in range(200))
    skills, errors = np.transpose([skill_with_error(m, guess, weights, with_roles(entities, times)) for m in models])
    assert errors.mean() == pytest.approx(skills.std(), rel=0.15)


@pytest.mark.parametrize(
    ("shape", "is_split_by_time", "words"),
    [
        ((100, 24), True, "Chance is measured over 100 entities and 12 periods."),
        ((3, 24), True, "Chance is measured over 12 periods."),
        ((3, 24), False, "Chance is measured over 3 entities and 12 periods."),
        ((8, 2), True, "Chance is measured over 8 entities. The rows are from too few times"),
        ((3, 1, 50), True, "The rows are from too few times"),
    ],
)
def test_a_few_entities_or_periods_are_no_sample_of_many(shape, is_split_by_time, words):
    entities, times = panel(*shape)
    assert Dependence(entities, times.astype(float), is_split_by_time=is_split_by_time).in_words.startswith(words)


def test_a_period_is_no_shorter_than_the_horizon_while_five_remain():
    days = np.arange(180.0)
    counts = [Dependence(np.arange(180), days, horizon).periods.max() + 1 for horizon in (0, 28, 90)]
    assert counts == [12, 6, 5]


def test_periods_hold_whole_days_in_order_and_about_equally_many_rows():
    times = np.sort(np.random.default_rng(0).uniform(0, 60 * DAY, 6000))
    periods = periods_of(coarse(times), 12)
    assert (np.diff(periods) >= 0).all()
    assert np.bincount(periods) == pytest.approx(np.full(12, 500), abs=120)
    assert len(set(zip(times // DAY, periods, strict=True))) == 60
