"""Turns windows into what the learned members see. Shifting or scaling a series changes none of it."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from prefect_tensorflow.models.forecast import masked
from prefect_tensorflow.models.forecast.grid import Contexts
from prefect_tensorflow.models.forecast.statistical import Statistics, fit_windows
from prefect_tensorflow.series.plan import SHARE_OF_RETURNS, SeriesPlan
from prefect_tensorflow.spec.durations import DAY
from prefect_tensorflow.sql.calendar import date_from_days, days_from_date

_LAGS, _LAGS_OF_PAST_COLUMNS, _CYCLES = 4, 6, 3
_YEAR = 365.2425
_LEAST_DEVIATION, _MOST_DEVIATIONS = 1e-4, 12.0


class Features(NamedTuple):
    """Some steps of some windows, as tensors or arrays. Values are *scaled*: less the `centre`, over the `scale`."""

    centre: Any
    """[windows, 1] in 64 bits: the mean of the latest values."""
    scale: Any
    """Likewise: the mean change over a season. It is 0 for a constant series."""
    floor: Any
    """Likewise: the least that a forecast may be, in the target's units."""
    methods: Any
    """[windows, steps, methods]: the statistical forecasts."""
    of_window: Any
    """[windows, features]"""
    of_steps: Any
    """[windows, steps, features]"""
    steps: Any
    """[windows, steps], counted from 1."""


def features_of(contexts: Contexts, steps: tf.Tensor, plan: SeriesPlan) -> tuple[Features, list[str]]:
    """Returns the features of these [windows, steps], and the names of the statistical methods."""
    targets, season = contexts.targets, plan.season
    carried = masked.carried_forward(targets)
    # Counted from the last value, so that a constant series has a centre without any rounding.
    centre = carried[:, -1:] + masked.mean(carried[:, -max(season, 3) :] - carried[:, -1:])
    scale = _scale(targets, carried, season)
    values = tf.cast((targets - centre) / tf.where(scale > 0, scale, 1), tf.float32)
    known, past = (
        masked.channels_carried_forward(tf.cast(each, tf.float32)) for each in (contexts.known, contexts.past)
    )
    own_known = _on_own_scale(known, plan.context)
    found = fit_windows(values, own_known, steps, plan.seasons)

    of_window = [
        *_of_history(values, found, season),
        *_of_past_columns(past, season),
        tf.cast(contexts.static, tf.float32),
    ]
    of_steps = [*_of_steps(values, found, steps, plan), *_calendar(contexts.times, steps, plan)]
    features = Features(
        centre=centre,
        scale=scale,
        floor=_floor(targets, plan),
        methods=tf.stack(list(found.forecasts.values()), axis=2),
        of_window=tf.concat(of_window, axis=1),
        of_steps=tf.concat([tf.stack(of_steps, axis=2), *_of_known_columns(known, own_known, steps, plan)], axis=2),
        steps=steps,
    )
    return features, list(found.forecasts)


def _scale(targets: tf.Tensor, carried: tf.Tensor, season: int) -> tf.Tensor:
    """Returns the mean change over a season. That over a period counts as one more, for short or periodic series."""
    over_periods = masked.filled(masked.mean(tf.abs(masked.changes(carried, 1))))
    over_seasons = tf.abs(masked.changes(targets, season))
    return (masked.total(over_seasons) + over_periods) / (masked.count(over_seasons) + 1)


def _lowest(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_min(masked.filled(values, np.inf), axis=1, keepdims=True)


def _floor(targets: tf.Tensor, plan: SeriesPlan) -> tf.Tensor:
    """Returns the lowest value of a series that often rests there, and zero for one of amounts."""
    lowest, none = _lowest(targets), tf.constant(-np.inf, tf.float64)

    def count(truths: tf.Tensor) -> tf.Tensor:
        return masked.total(tf.cast(truths, tf.float64))

    rests = count(targets == lowest) >= tf.maximum(masked.count(targets) / 2, 3)
    # Several negative values at the end are no returns, but a series that has crossed zero.
    is_amount = (count(targets < 0) <= SHARE_OF_RETURNS * masked.count(targets)) & (count(targets[:, -3:] < 0) < 2)
    return tf.where(rests, lowest, tf.where(is_amount & plan.is_seldom_negative, tf.zeros_like(lowest), none))


def _of_history(values: tf.Tensor, found: Statistics, season: int) -> list[tf.Tensor]:
    """Returns the level at several ranges, the spread, and how often the series is at its lowest."""
    lowest, span = _lowest(values), max(season, 6)
    is_lowest = tf.cast(values == lowest, tf.float32) + values * 0
    ages = tf.range(values.shape[1], 0, -1, tf.float32)
    changes = masked.changes(values, season)
    return [
        *found.traits,
        masked.latest(found.adjusted, _LAGS),
        masked.latest(changes, 2),
        *(masked.mean(found.adjusted[:, -periods:]) for periods in (3, span, 2 * span, 4 * span, values.shape[1])),
        *(masked.mean(tf.abs(changes[:, -periods:])) for periods in (span, 3 * span)),
        *(masked.mean(is_lowest[:, -periods:]) for periods in (span, values.shape[1])),
        masked.mean(changes[:, -span:]),
        masked.mean(tf.abs(values - masked.mean(values))),
        lowest,
        -_lowest(-values),
        tf.math.log(tf.minimum(_lowest(tf.where(is_lowest == 0, ages, np.nan)), values.shape[1])),
        tf.math.log(_lowest(ages + values * 0)),
        tf.math.log(masked.count(values)),
    ]


def _of_past_columns(past: tf.Tensor, season: int) -> list[tf.Tensor]:
    """Returns each channel's mean, and how its latest values differ from that."""
    usual, own = masked.mean(past), _on_own_scale(past, past.shape[1])
    figures = [usual, masked.mean(own[:, -max(season, 12) :]), masked.latest(own, _LAGS_OF_PAST_COLUMNS)]
    return tf.unstack(tf.concat(figures, axis=1), axis=2)


def _of_steps(values: tf.Tensor, found: Statistics, steps: tf.Tensor, plan: SeriesPlan) -> list[tf.Tensor]:
    """Returns how far each step is ahead, and what earlier cycles had at and beside its place."""
    ahead = tf.cast(steps, tf.float32)
    features = [ahead / plan.horizon, tf.math.log(ahead), *found.parts]
    for season in plan.seasons:
        count = min(_CYCLES, -(-plan.context // season))
        cycles, places = masked.by_cycle(values, season, count), (steps - 1) % season
        cycles -= tf.reduce_sum(masked.filled(cycles), 2, True) / tf.reduce_sum(masked.present(cycles), 2, True)
        features += [tf.gather(cycle, places, batch_dims=1) for cycle in tf.unstack(cycles, axis=1)]
        last = masked.latest(found.adjusted, season)
        features += [tf.gather(last - masked.mean(last), (places + by) % season, batch_dims=1) for by in (-1, 0, 1)]
    return features


def _calendar(origins: tf.Tensor, steps: tf.Tensor, plan: SeriesPlan) -> list[tf.Tensor]:
    """Returns each step's place in the day, week, month and year, as far as its period and the seasons have one."""
    frequency = plan.frequency
    if not frequency.is_of_dates:
        return []
    times = frequency.later(origins[:, None], tf.cast(steps, tf.float64))
    days, period = frequency.days_of(times), frequency.step.length / DAY * 7 / frequency.weekdays
    date = date_from_days(days)
    places = {
        1: times % DAY / DAY,
        7: frequency.weekdays_of(times) / 7,
        _YEAR / 12: date["day"] / 32,
        _YEAR: (days - days_from_date(date["year"], 1, 1)) / _YEAR,
    }
    # A cycle that the history has not covered twice cannot be told from a trend.
    shares = [share for length, share in places.items() if 2 * period <= length <= plan.context * period / 1.8]
    features = [each for share in shares for each in (share, tf.sin(2 * np.pi * share), tf.cos(2 * np.pi * share))]
    if frequency.months:
        features.append((frequency.days_of(frequency.later(times, 1)) - days) - period)
    return [tf.cast(each, tf.float32) for each in features]


def _of_known_columns(known: tf.Tensor, own: tf.Tensor, steps: tf.Tensor, plan: SeriesPlan) -> list[tf.Tensor]:
    """Returns each channel's value at each step and, on the series' `own` scale, how it and earlier ones stand out."""
    places, recent = plan.context - 1 + steps, slice(max(plan.context - max(plan.season, 12), 0), plan.context)
    now, before, season_before = (
        tf.gather(own, tf.maximum(places - lag, 0), batch_dims=1) for lag in (0, 1, max(plan.season, 2))
    )
    usual, value = masked.mean(own[:, recent]), tf.gather(known, places, batch_dims=1)
    return [value, value - masked.mean(known[:, recent]), now, now - usual, before - usual, season_before - usual]


def _on_own_scale(channels: tf.Tensor, context: int) -> tf.Tensor:
    """Returns channels standardised by their window's history, so that a cheap item's price counts as a dear one's."""
    centred = channels - masked.mean(channels[:, :context])
    deviation = tf.sqrt(masked.mean(centred[:, :context] ** 2))
    scaled = centred / tf.where(deviation > _LEAST_DEVIATION, deviation, 1)
    return tf.where(tf.abs(scaled) > _MOST_DEVIATIONS, tf.sign(scaled) * _MOST_DEVIATIONS, scaled)
