"""Weighs forecasts and calibrates their quantiles, by their errors in backtests."""

import numpy as np

from prefect_tensorflow.models.blend.weighing import likeliest_shares

_MOST_INDEPENDENT_WINDOWS = 300
"""Series share their surprises, so more windows of the same periods say little more about the next ones."""
_LEAST_ERRORS = 400
"""A step is calibrated together with its neighbours, until they have so many errors."""
_BACKTESTS_OF_THE_PRIOR = 2
"""The network's own spreads come from all earlier periods, and count as so many backtests."""
_LARGEST_MISS = 5.0
_LEAST_SPREAD, _LEAST_FACTOR = 0.05, 0.1


def shares_of(forecasts: np.ndarray, truths: np.ndarray, independent: float = _MOST_INDEPENDENT_WINDOWS) -> np.ndarray:
    """Returns the shares of [windows, steps, members] forecasts whose mixture has the least absolute error."""
    is_known = np.isfinite(truths)
    # A truth far beyond all forecasts favours the same ones when it is nearer, and would drown all other errors.
    truths = np.clip(truths, forecasts.min(axis=2) - _LARGEST_MISS, forecasts.max(axis=2) + _LARGEST_MISS)
    errors = (forecasts - truths[..., None])[is_known].astype(np.float64)

    def loss_of(shares: np.ndarray) -> tuple[float, np.ndarray]:
        mixed, rows = errors @ shares, max(len(errors), 1)
        return float(np.abs(mixed).sum() / rows + 1e-6), np.sign(mixed) @ errors / rows

    return likeliest_shares(loss_of, forecasts.shape[2], 2 * min(len(truths), independent)).astype(np.float32)


def usual_spreads(errors: np.ndarray, steps: np.ndarray, levels: np.ndarray, horizon: int) -> np.ndarray:
    """Returns how far each quantile of the errors lies from 0, as [horizon, levels], and always on its own side."""
    sides, spreads = np.sign(levels - 0.5), np.zeros((horizon, len(levels)))
    is_known = np.isfinite(errors)
    for step, pooled in enumerate(_pooled_by_step(steps[is_known], horizon) if is_known.any() else ()):
        spreads[step] = np.quantile(errors[is_known][pooled], levels)
    return (sides * np.maximum(sides * spreads, _LEAST_SPREAD)).astype(np.float32)


def calibration(errors: np.ndarray, spreads: np.ndarray, levels: np.ndarray, backtests: int) -> np.ndarray:
    """Returns the [horizon, levels] factors with which these spreads hold their share of [windows, horizon] errors.

    With few `backtests` they stay near 1, however many series there are, since a period is calm or rough for all.
    """
    (windows, horizon), is_known = errors.shape, np.isfinite(errors)
    factors, ratios = np.ones((horizon, len(levels))), errors[is_known][:, None] / spreads[is_known]
    for step, pooled in enumerate(_pooled_by_step(is_known.nonzero()[1] + 1, horizon) if windows else ()):
        factors[step] = [
            np.quantile(own, max(level, 1 - level)) for own, level in zip(ratios[pooled].T, levels, strict=True)
        ]
    return (np.maximum(factors, _LEAST_FACTOR) ** (backtests / (backtests + _BACKTESTS_OF_THE_PRIOR))).astype(
        np.float32
    )


def _pooled_by_step(steps: np.ndarray, horizon: int) -> list[np.ndarray]:
    """Returns for each step the positions of its own errors, and of those of as many neighbours as it needs."""
    order = np.argsort(steps, kind="stable")
    starts = np.searchsorted(steps[order], np.arange(1, horizon + 2))
    wanted, reaches, pools = min(_LEAST_ERRORS, len(steps)), np.arange(horizon), []
    for step in range(horizon):
        lows, highs = starts[np.maximum(step - reaches, 0)], starts[np.minimum(step + 1 + reaches, horizon)]
        reach = np.argmax(highs - lows >= wanted)
        pools.append(order[lows[reach] : highs[reach]])
    return pools
