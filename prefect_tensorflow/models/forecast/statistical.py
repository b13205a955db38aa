"""The statistical methods, which fit each window by itself. Their forecasts also start those of the learned members."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from prefect_tensorflow.models.forecast import masked

_SMOOTHED_PERIODS = 100
_GAINS, _TREND_SHARES = np.array(
    list(itertools.product([0.02, 0.06, 0.12, 0.22, 0.36, 0.55, 0.78, 1.0], [0, 0.05, 0.2])), np.float32
).T
"""The smoothers that are tried: the share of an error that moves the level, and the share of that for the trend."""
_DAMPING = 0.96
_COST_OF_A_TREND = 3.0
"""The evidence that a smoother with a trend must have over one without."""
_LONG_MEMORY, _SHORT_MEMORY = 0.88, 0.5
"""The weight of a season's cycle, as a share of that of the next: for a steady season, and for one that changes."""
_CYCLES_OF_A_MEDIAN, _LEAST_PERIODS_OF_A_MEDIAN = 5, 12
_PERIODS_OF_A_LEVEL, _RIDGE = 25, 4.0


class Statistics(NamedTuple):
    """What the methods have found in some windows, in the units of their scaled values."""

    forecasts: dict[str, tf.Tensor]
    """Each method's, as [windows, steps]."""
    parts: list[tf.Tensor]
    """What each season and the known columns add to the steps, likewise."""
    traits: list[tf.Tensor]
    """Figures that say what kind of series each window has, as [windows, 1]."""
    adjusted: tf.Tensor
    """The history without the seasons and the effects of known columns, as [windows, context]."""


def fit_windows(values: tf.Tensor, known: tf.Tensor, steps: tf.Tensor, seasons: list[int]) -> Statistics:
    """Fits all methods to [windows, context] values, of which each window has one at least.

    `known` is [windows, context + horizon, channels], and `steps` are the [windows, steps] that are wanted, from 1 on.
    """
    season, ahead = min(seasons, default=1), tf.cast(steps, tf.float32)
    first = tf.argmax(masked.present(values), axis=1, output_type=tf.int32)[:, None]
    past_effects, effects = _effects_of_known_columns(values, known, steps, first, seasons)
    plain = values - past_effects
    seasonal_changes = masked.changes(plain, season)
    drift = masked.filled(masked.mean(seasonal_changes))

    adjusted, parts, strengths = _without_seasons(plain, drift / season, first, steps, seasons, _LONG_MEMORY)
    freshly_adjusted, fresh_parts, _ = _without_seasons(plain, drift / season, first, steps, seasons, _SHORT_MEMORY)
    added = sum(parts, effects)

    smoothed, fresh, smoothed_changes = _smoothed(adjusted, freshly_adjusted, seasonal_changes)
    damped = _DAMPING * (1 - _DAMPING**ahead) / (1 - _DAMPING)
    slope, cycles_ahead = _slope(masked.latest(adjusted, _SMOOTHED_PERIODS)), tf.math.ceil(ahead / season)
    repeated = _repeated(plain, season, steps) + effects
    recent = masked.latest(masked.carried_forward(plain), max(season, _LEAST_PERIODS_OF_A_MEDIAN))
    forecasts = {
        "seasonal naive": _repeated(values, season, steps),
        "exponential smoothing": smoothed.level + smoothed.trend * damped + added,
        "theta": _theta(smoothed, slope, ahead) + added,
        "drift": repeated + drift * cycles_ahead,
        "recent drift": repeated + smoothed_changes.flat_level * cycles_ahead,
        "median": masked.median(recent)[:, None] + effects,
    }
    if seasons:
        forecasts["theta with the latest seasons"] = _theta(fresh, slope, ahead) + sum(fresh_parts, effects)
    for each in seasons:
        cycles = tf.transpose(masked.by_cycle(plain, each, _CYCLES_OF_A_MEDIAN), [0, 2, 1])
        forecasts[f"median of season {each}"] = masked.filled(
            _at_steps(masked.median(cycles), steps) + effects, repeated
        )
        growth = masked.filled(masked.mean(masked.changes(plain, each)[:, -season:]))
        forecasts[f"growth of season {each}"] = (
            _repeated(plain, each, steps) + growth * tf.math.ceil(ahead / each) + effects
        )
    traits = [drift, slope, *strengths, *smoothed, *smoothed_changes, fresh.error]
    return Statistics(forecasts, [*parts, effects], traits, adjusted)


def _at_steps(pattern: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Returns what one cycle, which begins with step 1, has at the steps."""
    return tf.gather(pattern, (steps - 1) % pattern.shape[1], batch_dims=1)


def _repeated(values: tf.Tensor, season: int, steps: tf.Tensor) -> tf.Tensor:
    """Returns for each step the last value at its place in the season, or else the last value of all."""
    cycles = masked.by_cycle(values, season, math.ceil(values.shape[1] / season))
    last_cycle = masked.channels_carried_forward(cycles)[:, -1]
    return _at_steps(masked.filled(last_cycle, masked.carried_forward(values)[:, -1:]), steps)


def _slope(values: tf.Tensor) -> tf.Tensor:
    """Returns the slope of the least-squares line."""
    times = values * 0 + np.arange(values.shape[1])
    times -= masked.mean(times)
    return tf.math.divide_no_nan(masked.total(times * values), masked.total(times**2))


def _without_seasons(
    values: tf.Tensor, slope: tf.Tensor, first: tf.Tensor, steps: tf.Tensor, seasons: list[int], memory: float
) -> tuple[tf.Tensor, list[tf.Tensor], list[tf.Tensor]]:
    """Returns the values without their seasons, what each season adds to the steps, and the strength of each."""
    periods, parts, strengths = np.arange(-values.shape[1], 0), [], []
    for season in seasons:
        pattern, strength = _seasonal_pattern(values - slope * periods, season, first, memory)
        values -= tf.gather(pattern, periods % season, axis=1)
        parts.append(_at_steps(pattern, steps))
        strengths.append(strength)
    return values, parts, strengths


def _seasonal_pattern(values: tf.Tensor, season: int, first: tf.Tensor, memory: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one cycle of a season, and the share of it that is kept. The rest could be noise."""
    count = math.ceil(values.shape[1] / season)
    cycles = masked.by_cycle(values - masked.moving_average(values, season, first), season, count)
    weights = cycles * 0 + (memory ** np.arange(count)[::-1])[:, None]
    weights /= masked.total(weights)
    pattern = masked.total(cycles * weights)
    freedom = tf.reduce_sum(tf.maximum(masked.count(cycles) - 1, 0), axis=2)
    noise = tf.reduce_sum(masked.total((cycles - pattern) ** 2), axis=2) / tf.maximum(freedom, 1)
    noise_in_pattern = noise * tf.reduce_sum(masked.total(weights**2), axis=2)
    pattern = pattern[:, 0] - tf.reduce_mean(pattern, axis=2)
    signal = tf.reduce_sum(pattern**2, axis=1, keepdims=True)
    strength = tf.nn.relu(tf.math.divide_no_nan(signal - noise_in_pattern, signal + 1e-6)) * freedom / (freedom + 1)
    return pattern * strength, strength


def _effects_of_known_columns(
    values: tf.Tensor, known: tf.Tensor, steps: tf.Tensor, first: tf.Tensor, seasons: list[int]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns what the known columns add to the history and to the steps, by a ridge regression in each window.

    It compares deviations from the local level, so a column gets no credit for a trend that it happens to share.
    """
    periods, channels = values.shape[1], known.shape[2]
    if not channels:
        return tf.zeros_like(values), tf.zeros(tf.shape(steps))
    history = known[:, :periods] + values[..., None] * 0
    both = tf.concat([values[..., None], history], axis=2)
    season = min(seasons, default=1)
    deviations = masked.filled(
        both - masked.moving_average(both, season * math.ceil(_PERIODS_OF_A_LEVEL / season), first)
    )
    products = tf.cast(tf.matmul(deviations[..., 1:], deviations, transpose_a=True), tf.float64)
    slopes = tf.linalg.solve(products[..., 1:] + _RIDGE * np.eye(channels), products[..., :1])
    effects = tf.matmul(masked.filled(known - masked.mean(history)), tf.cast(slopes, tf.float32))[..., 0]
    return effects[:, :periods], tf.gather(effects, periods - 1 + steps, batch_dims=1)


class _Smoothed(NamedTuple):
    """The mean of the smoothers' last states, each weighed by how well it has forecast one period ahead."""

    level: tf.Tensor
    trend: tf.Tensor
    flat_level: tf.Tensor
    """The level by just those smoothers that have no trend."""
    gain: tf.Tensor
    """Their mean gain."""
    error: tf.Tensor
    """The least mean absolute error."""


def _smoothed(*all_values: tf.Tensor) -> list[_Smoothed]:
    """Runs all smoothers, with a damped trend, over the latest periods of each of these [windows, periods] tensors."""
    values = tf.transpose(tf.concat(all_values, axis=0)[:, -_SMOOTHED_PERIODS:])[..., None]
    is_present, seen = masked.present(values), tf.cumsum(masked.present(values))
    values, is_later = masked.filled(values), is_present * tf.cast(seen > 1, tf.float32)
    # While a smoother has seen few values, its level is their mean.
    least_gains = tf.math.divide_no_nan(is_present, seen)

    def step(period: tf.Tensor, level: tf.Tensor, trend: tf.Tensor, errors: tf.Tensor) -> list[tf.Tensor]:
        value, counts, least_gain = (tf.gather(each, period) for each in (values, is_later, least_gains))
        trend *= _DAMPING
        error = value - level - trend
        level += trend + error * tf.maximum(counts * _GAINS, least_gain)
        error *= counts
        return [period + 1, level, trend + error * (_GAINS * _TREND_SHARES), errors + tf.abs(error)]

    zeros = tf.zeros([tf.shape(values)[1], len(_GAINS)])
    _, level, trend, errors = tf.while_loop(
        lambda period, *_: period < values.shape[0], step, [0, zeros, zeros, zeros], parallel_iterations=1
    )
    errors /= tf.maximum(seen[-1] - 1, 1)
    # Half the log likelihood of Laplace errors, which keeps several smoothers in play.
    evidence = -seen[-1] / 2 * tf.math.log(errors + 1e-3) - _COST_OF_A_TREND * (_TREND_SHARES > 0).astype(np.float32)
    weights, flat_weights = tf.nn.softmax(evidence), tf.nn.softmax(tf.where(_TREND_SHARES > 0, -np.inf, evidence))
    means = [weights * level, weights * trend, flat_weights * level, flat_weights * _GAINS]
    fields = [*(tf.reduce_sum(each, axis=1, keepdims=True) for each in means), tf.reduce_min(errors, 1, keepdims=True)]
    return [_Smoothed(*own) for own in zip(*(tf.split(field, len(all_values)) for field in fields), strict=True)]


def _theta(smoothed: _Smoothed, slope: tf.Tensor, ahead: tf.Tensor) -> tf.Tensor:
    """Returns the Theta method's forecast: a smoothed level, which lags behind, with half of the long-run slope."""
    return smoothed.flat_level + slope / 2 * (ahead - 1 + 1 / tf.maximum(smoothed.gain, 0.1))
