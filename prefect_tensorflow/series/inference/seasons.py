"""Infers the seasons: those of the calendar that the series cover, and others only where the values show them."""

import numpy as np

from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.inference.samples import some_of, with_targets
from prefect_tensorflow.series.plan import MOST_CONTEXT
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.spec.durations import DAY

_WEEK, _WHOLE_WEEKS_OF_A_YEAR = 7 * DAY, 364 * DAY
_LEAST_CYCLES, _LEAST_YEARS_OF_MONTHS = 1.9, 1.25
_SAMPLED_SERIES, _MOST_PERIODS, _LONGEST_SOUGHT = 200, 2000, 400
_LEAST_CORRELATION = 0.15
"""Series move together, so a weaker correlation may be chance however many they are."""
_NEARLY_AS_STRONG = 0.7


def infer_seasons(table: SeriesTable, length: int) -> list[int]:
    """Returns after how many periods the series repeat, shortest first. A typical series has `length` periods."""
    frequency = table.frequency
    if not frequency.is_of_dates:
        return _strongest_season(_recent_values(table), min(int(length / _LEAST_CYCLES), _LONGEST_SOUGHT))
    cycles = _LEAST_YEARS_OF_MONTHS if frequency.months else _LEAST_CYCLES
    seasons = [season for season in _of_calendar(frequency) if cycles * season <= length and season < MOST_CONTEXT]
    # A season of 52 weeks takes years to learn, and becomes the yardstick of the scores. So it must show.
    if not frequency.months and frequency.step.length >= _WEEK:
        return [season for season in seasons if _strength(_correlations(_recent_values(table), season), season, 1)]
    return seasons


def _of_calendar(frequency: Frequency) -> list[int]:
    if frequency.weekdays < 7:
        cycles = [float(frequency.weekdays)]
    elif frequency.months:
        cycles = [12 / frequency.months]
    else:
        lengths = (DAY, _WEEK) if frequency.is_within_days else (_WEEK, _WHOLE_WEEKS_OF_A_YEAR)
        cycles = [length / frequency.step.length for length in lengths]
    return [int(cycle) for cycle in cycles if cycle > 1 and cycle.is_integer()]


def _recent_values(table: SeriesTable) -> Floats:
    """Returns the latest values of some series without their linear trends, as [series, periods]."""
    series = some_of(with_targets(table), _SAMPLED_SERIES)
    width = min(int((table.last - table.first)[series].max()) + 1, _MOST_PERIODS)
    values = table.values(series, table.last[series, None] + np.arange(1 - width, 1))
    places = np.where(np.isnan(values), np.nan, np.arange(width))
    values, places = (each - np.nanmean(each, axis=1, keepdims=True) for each in (values, places))
    slopes = np.nansum(values * places, axis=1) / np.maximum(np.nansum(places**2, axis=1), 1)
    remainders = values - slopes[:, None] * places
    # What remains of a straight line is only rounding, which may well repeat.
    is_straight = np.nansum(remainders**2, axis=1) <= 1e-18 * np.nansum(values**2, axis=1)
    return np.where(is_straight[:, None], np.nan, remainders)


def _correlations(values: Floats, width: int) -> tuple[Floats, Floats]:
    """Returns the pooled autocorrelation at each lag, and how many pairs of values it rests on.

    The values first lose their moving average over `width` periods, so that a wandering level passes for no season.
    """
    is_present, periods = ~np.isnan(values), values.shape[1]
    lows, highs = (np.clip(np.arange(periods) - width // 2 + shift, 0, periods) for shift in (0, width))
    sums, counts = (np.pad(np.nancumsum(each, axis=1), [(0, 0), (1, 0)]) for each in (values, is_present))
    averages = (sums[:, highs] - sums[:, lows]) / np.maximum(counts[:, highs] - counts[:, lows], 1)
    remainders = np.nan_to_num(values - averages)
    deviations = np.sqrt((remainders**2).sum(axis=1, keepdims=True) / np.maximum(counts[:, -1:], 1))
    size = 2 * max(periods, 2 * width)
    products, pairs = (
        np.fft.irfft((np.abs(np.fft.rfft(each, size)) ** 2).sum(axis=0), size)
        for each in (remainders / np.where(deviations > 0, deviations, 1), is_present & (deviations > 0))
    )
    pairs = np.maximum(pairs.round(), 1)
    return products / pairs, pairs


def _strength(correlations: tuple[Floats, Floats], season: int, tried: int) -> float:
    """Returns how strongly values repeat after a season, or 0 if chance may do that for one of so many `tried`."""
    by_lag, pairs = correlations
    # Bartlett's formula: neighbours that resemble each other are fewer independent values.
    variance = (1 + 2 * np.sum(by_lag[1 : season // 4 + 1] ** 2)) / pairs[season]
    by_chance = np.sqrt(2 * np.log(20 * tried) * variance)
    strength = float(by_lag[season] - max(by_lag[1:season].min(), 0))
    return strength if strength > max(_LEAST_CORRELATION, by_chance) else 0


def _strongest_season(values: Floats, longest: int) -> list[int]:
    """Returns the shortest season that is nearly as strong as any, or none. Its multiples are strong too."""
    strengths = {}
    for low in (2**power for power in range(1, longest.bit_length())):
        by_lag, _ = _correlations(values, 2 * low)
        season = low + int(by_lag[low : min(2 * low, longest + 1)].argmax())
        own, reach = _correlations(values, season), max(season // 4, 1)
        if by_lag[season] >= by_lag[season - reach : season + reach + 1].max():
            strengths[season] = _strength(own, season, longest)
    enough = _NEARLY_AS_STRONG * max(strengths.values(), default=0)
    return [season for season, strength in strengths.items() if strength and strength >= enough][:1]
