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
_WINDOWS_FOR_A_SHAPE = 300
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


def trust_in(windows: int) -> float:
    """Returns how far the shape of the errors in so many overlapping windows can be believed, from 0 to 1."""
    return windows / (windows + _WINDOWS_FOR_A_SHAPE)


def usual_spreads(errors: np.ndarray, steps: np.ndarray, levels: np.ndarray, horizon: int) -> np.ndarray:
    """Returns how far each quantile of the errors lies from their median, as [horizon, levels]. None is 0."""
    sides, sizes, is_known = np.sign(levels - 0.5), np.zeros((horizon, len(levels))), np.isfinite(errors)
    for step, pooled in enumerate(_pooled_by_step(steps[is_known], horizon) if is_known.any() else ()):
        own = errors[is_known][pooled]
        sizes[step] = _reaches((own - np.median(own))[:, None] * sides, levels, trust_in(len(errors)))
    return (sides * np.maximum(sizes, _LEAST_SPREAD)).astype(np.float32)


def calibration(
    errors: np.ndarray, spreads: np.ndarray, levels: np.ndarray, backtests: int, trust: float
) -> np.ndarray:
    """Returns the [horizon, levels] factors with which these spreads hold their share of [windows, horizon] errors.

    With few `backtests` they stay near 1, however many series there are, since a period is calm or rough for all. That
    holds as far as there is `trust` in the training, whose own errors are too small if it has few windows.
    """
    (windows, horizon), is_known = errors.shape, np.isfinite(errors)
    factors, ratios = np.ones((horizon, len(levels))), errors[is_known][:, None] / spreads[is_known]
    for step, pooled in enumerate(_pooled_by_step(is_known.nonzero()[1] + 1, horizon) if windows else ()):
        factors[step] = _reaches(ratios[pooled], levels, trust_in(windows * horizon))
    share = backtests / (backtests + _BACKTESTS_OF_THE_PRIOR * trust)
    return (np.maximum(factors, _LEAST_FACTOR) ** share).astype(np.float32)


def _reaches(outward: np.ndarray, levels: np.ndarray, trust: float) -> np.ndarray:
    """Returns how far each level's quantile lies out, given [errors, levels] that are positive on the level's side.

    A few errors often lean to one side by chance. So without `trust`, each counts for both sides.
    """
    outer, reaches = np.maximum(levels, 1 - levels), []
    for own, level in zip(outward.T, outer, strict=True):
        on_one_side, on_both = np.quantile(own, level), np.quantile(np.abs(own), 2 * level - 1, method="weibull")
        reaches.append(trust * on_one_side + (1 - trust) * on_both)
    return np.array(reaches)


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
