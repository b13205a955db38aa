"""The rule for gaps, the seasons and the periods that are held out."""

import numpy as np
import pytest
from series_tables import COUNTING, table_of

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.inference.gaps import infer_gaps
from prefect_tensorflow.series.inference.hold_out import choose_hold_out
from prefect_tensorflow.series.inference.seasons import infer_seasons
from prefect_tensorflow.spec.durations import Duration

SHAPE = (40, 150)


def without(values, is_absent):
    return np.where(is_absent, np.nan, values)


def by_chance(random, share):
    return random.random(SHAPE) < share


def sold(random, low, high):
    counts = random.poisson(np.geomspace(low, high, SHAPE[0])[:, None], SHAPE)
    return without(counts, counts == 0)


@pytest.mark.parametrize(
    ("values", "gaps", "reason"),
    [
        (lambda r: sold(r, 0.2, 20), "zero", "small counts"),
        (lambda r: sold(r, 0.2, 20) * ~by_chance(r, 0.001), "zero", "small counts"),
        (lambda r: sold(r, 1, 40) * 2.99, "zero", "among small values"),
        (lambda r: sold(r, 0.2, 20) * np.where(by_chance(r, 0.02), -1, 1), "zero", "small counts"),
        (lambda r: without(r.normal(0, 1, SHAPE), by_chance(r, 0.6)), "missing", "negative"),
        (lambda r: without(r.lognormal(4, 1, SHAPE), by_chance(r, 0.6)), "zero", "so many"),
        (lambda r: without(r.lognormal(4, 1, SHAPE), by_chance(r, 0.05)), "missing", "far from zero"),
        (lambda r: without(r.normal(290, 5, SHAPE), by_chance(r, 0.6)), "missing", "far from zero"),
        (lambda r: without(r.poisson(2, SHAPE), by_chance(r, 0.4)), "missing", "hold zeros"),
        (lambda r: 1 + r.poisson(1, SHAPE).astype(float), "missing", "no series has a gap"),
    ],
)
def test_gaps_are_zeros_only_among_records_of_what_happened(values, gaps, reason):
    rule = infer_gaps(table_of(values(np.random.default_rng(0))))
    assert rule.gaps == gaps
    assert reason in rule.reason


@pytest.mark.parametrize(
    ("step", "length", "seasons"),
    [
        ("1min", 30_000, [1440]),
        ("15min", 1500, [96, 672]),
        ("1h", 400, [24, 168]),
        ("1h", 200, [24]),
        ("1d", 730, [7, 364]),
        ("1d", 400, [7]),
        ("1d", 10, []),
        ("1mo", 15, [12]),
        ("1mo", 12, []),
        ("3mo", 8, [4]),
        ("1y", 50, []),
    ],
)
def test_the_calendars_seasons_count_once_the_series_cover_them(step, length, seasons):
    assert infer_seasons(table_of([np.ones(length)], Frequency(step=Duration(step))), length) == seasons


def test_working_days_repeat_after_five():
    assert infer_seasons(table_of([np.ones(50)], Frequency(step=Duration("1d"), weekdays=5)), 50) == [5]


def wandering(seed, series, length, season=None):
    """Random walks with a trend and noise, and with a wave if there is a season."""
    random, steps = np.random.default_rng(seed), np.arange(length)
    walks = np.cumsum(random.normal(0.1, 0.3, (series, length)), axis=1) + random.normal(0, 1, (series, length))
    return walks + (3 * np.sin(2 * np.pi * steps / season + random.uniform(0, 6, (series, 1))) if season else 0)


@pytest.mark.parametrize(("series", "length"), [(1, 260), (30, 120)])
@pytest.mark.parametrize("seed", range(5))
def test_weeks_have_a_season_only_if_it_shows(series, length, seed):
    weekly = Frequency(step=Duration("1w"))
    assert infer_seasons(table_of(wandering(seed, series, length, 52.18), weekly), length) == [52]
    assert infer_seasons(table_of(wandering(seed, series, length), weekly), length) == []


@pytest.mark.parametrize("season", [None, 4, 7, 12, 24])
@pytest.mark.parametrize("seed", range(4))
def test_the_season_of_numbered_periods_is_found(season, seed):
    assert infer_seasons(table_of(wandering(seed, 10, 200, season)), 200) == ([season] if season else [])


def test_lines_curves_and_constants_have_no_season():
    steps = np.arange(100.0)
    for values in (0.1 * steps, steps**2, np.exp(steps / 20), np.ones(100)):
        assert infer_seasons(table_of([values], COUNTING), 100) == []


@pytest.mark.parametrize(
    ("series", "length", "horizon", "backtests", "validation", "test"),
    [
        (100, 400, 10, 0, 30, 30),
        (20, 2000, 10, 0, 100, 100),
        (1, 2000, 10, 0, 120, 120),
        (100, 400, 10, 5, 30, 50),
        (100, 120, 10, 0, 10, 20),
        (100, 51, 12, 0, 7, 12),
        (100, 8, 12, 0, 1, 2),
    ],
)
def test_whole_horizons_are_held_out_as_far_as_the_history_allows(series, length, horizon, backtests, validation, test):
    hold_out = choose_hold_out(table_of(np.ones((series, length))), horizon, backtests)
    assert dict(hold_out) == {"end": length - 1, "validation": validation, "test": test}


@pytest.mark.parametrize(
    ("starts", "gaps", "end"),
    [
        ([0] * 19 + [5], "missing", 99),
        ([0] * 6 + [-50] * 14, "missing", 99),
        (list(range(0, -400, -20)), "missing", None),
        ([0, -1, -2, -3] * 5, "missing", None),
        ([0, -1, -2, -3] * 5, "zero", 99),
    ],
)
def test_series_that_end_together_are_cut_by_the_calendar(starts, gaps, end):
    assert choose_hold_out(table_of(np.ones((20, 100)), gaps=gaps, starts=starts), 4).end == end


def test_too_little_history_and_a_mistyped_time_are_refused():
    with pytest.raises(InvalidDataError, match="A typical series has 7 of the 8 periods"):
        choose_hold_out(table_of(np.ones((5, 7))), 2)
    with pytest.raises(InvalidDataError, match='id "0001" for 2030, and nearly all others end by 29'):
        choose_hold_out(table_of([np.ones(30), [*np.ones(30), *[np.nan] * 2000, 1]]), 2)
