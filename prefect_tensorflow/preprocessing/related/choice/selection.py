"""Finds the useless ones among a table's candidates: constant, duplicate, or no better than noise.

Small boosted trees learn the targets from half of the entities, and a feature counts by how much it improves their
answers for the other half. So a feature that only tells entities apart counts for nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.spec.durations import Times

_Floats = npt.NDArray[np.float32]

_LEAST_ROWS = 100
"""With fewer rows that differ from the commonest target, a useful feature cannot be told from noise."""
_MOST_SIGNALS = 3
_MOST_CATEGORIES = 32
_PERIODS = 8
_LEAST_GROUPS = 40
_FEATURE_ERRORS, _TABLE_ERRORS = 1.5, 2.0
"""By how many standard errors a feature, and a table as a whole, must improve the answers."""
_DUPLICATE_CORRELATION = 0.99
_CALENDAR_CORRELATION = 0.7
"""At this correlation, a row's time explains half of a feature's variance."""
_ROUNDS = 60
_TREES = {"eta": 0.1, "max_depth": 3, "min_child_weight": 10, "max_bin": 32, "base_score": 0, "nthread": 1}
_COLUMNS_OF_A_TREE = 50


def ranks_of(values: pa.ChunkedArray) -> _Floats:
    """Each value's rank among the distinct ones, or NaN. Categories are ranked by how common they are.

    Two features with the same ranks are duplicates, since either one follows from the other.
    """
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        ranks = np.unique(numbers, return_inverse=True)[1]
        return np.where(np.isnan(numbers), np.nan, ranks).astype(np.float32)
    counts = pc.value_counts(values.drop_null())
    by_count = counts.field("values").take(np.argsort(-counts.field("counts").to_numpy(), kind="stable"))
    return pc.index_in(values, by_count).to_numpy().astype(np.float32)


def is_constant(ranks: _Floats) -> bool:
    return len(np.unique(ranks)) <= 1


def distinct_columns(ranks: _Floats, is_category: list[bool]) -> list[int]:
    """The columns of `ranks` that do not order the rows almost exactly as an earlier one does."""
    centred = np.zeros_like(ranks)
    for column in np.flatnonzero(np.logical_not(is_category)).tolist():
        known = ~np.isnan(ranks[:, column])
        centred[known, column] = _quantiles(ranks[known, column]) - 0.5
    centred /= np.linalg.norm(centred, axis=0) + np.finfo(np.float32).tiny
    kept: list[int] = []
    for column, correlations in enumerate(np.abs(centred.T @ centred)):
        if not np.any(correlations[kept] > _DUPLICATE_CORRELATION):
            kept.append(column)
    return kept


def follows_calendar(ranks: _Floats, times: Times) -> bool:
    """Whether a feature mostly rises or falls with the rows' time, so that later rows would lie beyond its range."""
    known = ~np.isnan(ranks)
    if is_constant(ranks[known]) or np.ptp(times[known]) == 0:
        return False
    return bool(abs(np.corrcoef(_quantiles(ranks[known]), _quantiles(times[known]))[0, 1]) > _CALENDAR_CORRELATION)


def signals_of(targets: pa.Table, times: Times | None) -> _Floats | None:
    """What features should predict, of shape [rows, signals], or None if the rows are too few to tell.

    Numbers count by their ranks, and each class or label is a column of its own. Many columns are mixed into a few.
    Each period's mean is taken off, so that a feature gains nothing by telling early rows from late ones.
    """
    columns = [signal for target in targets.columns for signal in _target_signals(target)]
    if not columns or len(targets) < _LEAST_ROWS:
        return None
    signals = np.column_stack(columns)
    if len(signals) - np.unique(signals, axis=0, return_counts=True)[1].max() < _LEAST_ROWS:
        return None
    periods = np.zeros(len(signals), int) if times is None else _periods(times, _PERIODS)
    for period in np.unique(periods):
        signals[periods == period] -= signals[periods == period].mean(axis=0)
    if len(columns) > _MOST_SIGNALS:
        signals = signals @ np.random.default_rng(0).normal(size=(len(columns), _MOST_SIGNALS))
    return signals.astype(np.float32)


class Screening(NamedTuple):
    """How a table's candidates did on held-out rows."""

    useful: list[int]
    """The columns that are better than noise, the best first."""
    answers: _Floats
    """[rows, signals]: what trees that did not learn from a row answer for it."""


def screen_columns(
    ranks: _Floats, is_category: list[bool], signals: _Floats, keys: pa.Array, times: Times | None
) -> Screening:
    """Tries the columns of `ranks`, of shape [rows, candidates], on each half of the rows' `keys` in turn."""
    groups = _groups(keys, times)
    matrix = np.where(is_category, np.minimum(ranks, _MOST_CATEGORIES - 1), ranks)
    # For each group and column, how well that column's part of the answer agrees with what the other parts leave.
    # The rise in the error without that part would be the plainer measure, but overfitting hides weak features in it.
    gains, answers = np.zeros((groups.max() + 1, matrix.shape[1])), np.zeros_like(signals)
    for signal, answer in zip(signals.T, answers.T, strict=True):
        for is_held_out in (groups % 2 == 0, groups % 2 == 1):
            parts = _contributions(matrix, is_category, signal, is_held_out)
            answer[is_held_out] = parts.sum(axis=1)
            errors = (signal - answer)[is_held_out, None]
            np.add.at(gains, groups[is_held_out], parts * (errors + parts))
    if not _is_clearly_positive(np.bincount(groups, (signals * answers).sum(axis=1)), _TABLE_ERRORS):
        return Screening([], answers)
    best, *others = np.argsort(-gains.sum(axis=0), kind="stable").tolist()
    is_useful = _is_clearly_positive(gains, _FEATURE_ERRORS)
    return Screening([best, *(column for column in others if is_useful[column])], answers)


def unexplained(signals: _Floats, screenings: Sequence[Screening]) -> _Floats:
    """What is left of the signals after the best linear mix of these screenings' answers."""
    if not screenings:
        return signals
    answers = np.hstack([screening.answers for screening in screenings])
    return signals - answers @ np.linalg.lstsq(answers, signals)[0]


def _contributions(matrix: _Floats, is_category: list[bool], signal: _Floats, is_held_out: np.ndarray) -> _Floats:
    """Fits trees to the other rows, and returns each column's part of their answer for each held-out row."""
    import xgboost  # It takes over a second, which only the first run with a table should pay.

    types = {"feature_types": ["c" if is_one else "q" for is_one in is_category], "enable_categorical": True}
    training = xgboost.DMatrix(matrix[~is_held_out], signal[~is_held_out], nthread=1, **types)
    settings = _TREES | {"colsample_bytree": min(0.5, _COLUMNS_OF_A_TREE / matrix.shape[1])}
    held_out = xgboost.DMatrix(matrix[is_held_out], nthread=1, **types)
    trees = xgboost.train(settings, training, _ROUNDS)
    return trees.predict(held_out, pred_contribs=True, approx_contribs=True)[:, :-1]


def _is_clearly_positive(by_group: np.ndarray, standard_errors: float) -> np.ndarray:
    return by_group.mean(axis=0) > standard_errors * by_group.std(axis=0) / np.sqrt(len(by_group))


def _groups(keys: pa.Array, times: Times | None) -> np.ndarray:
    """Numbers the sets of rows that are taken as independent: by key or, with few keys, by period or else by row."""
    by_key = pc.rank(keys, tiebreaker="dense").to_numpy().astype(int) - 1
    if by_key.max() + 1 >= _LEAST_GROUPS:
        # Neighbouring keys can differ by design, as odd and even house numbers do.
        return np.random.default_rng(0).permutation(by_key.max() + 1)[by_key]
    if times is not None and (periods := _periods(times, 2 * _LEAST_GROUPS)).max() + 1 >= _LEAST_GROUPS:
        return periods
    return np.random.default_rng(0).permutation(len(keys))


def _periods(times: Times, count: int) -> np.ndarray:
    """Numbers at most so many periods, which have about as many rows each."""
    return np.unique((_quantiles(times) * count).astype(int), return_inverse=True)[1]


def _quantiles(values: np.ndarray) -> np.ndarray:
    return pc.rank_quantile(pa.array(values)).to_numpy()


def _target_signals(target: pa.ChunkedArray) -> list[np.ndarray]:
    """A target as columns of numbers. A row without a value has the mean."""
    values = target.combine_chunks()
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        known, signal = ~np.isnan(numbers), np.zeros(len(numbers))
        signal[known] = 2 * _quantiles(numbers[known]) - 1
        return [signal]
    is_list = pa.types.is_list(values.type)
    rows = values.value_parent_indices().to_numpy() if is_list else np.arange(len(values))
    classes = ranks_of(pa.chunked_array([values.flatten() if is_list else values]))
    common = [rank for rank in range(_MOST_CATEGORIES) if rank in classes]
    if not is_list and len(common) == 2:
        common = [1]  # One of two classes says it all.
    signals = [np.isin(np.arange(len(values)), rows[classes == rank]).astype(float) for rank in common]
    known = values.is_valid().to_numpy(zero_copy_only=False)
    return [np.where(known, signal, signal[known].mean()) for signal in signals]
