"""Decides which column of each row to try next, and estimates the effects from what was tried.

An effect is a mean over a column's usual values. It is estimated by Bayesian quadrature: the changes that those values
make to a row's score are jointly Gaussian, at first around the surrogate's guess. Each prediction of the real model
settles one of them, and corrects the others as far as they go together. With all of them settled, the effect is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.serving.effects.levels import USUAL_VALUES, Levels, Located
from prefect_tensorflow.serving.effects.surrogate import Surrogate

_DOUBT = 0.7
"""The variance of the surrogate's error, as a share of the square of its guess and of a typical row's guess."""
_NUGGET = 0.05
"""The share of a column's variance that each value has by itself, as between the steps of a tree."""
_LEAST_DOUBT = 0.015
"""The standard deviation of a column's changes is at least this share of the scores'."""
_BLIND_DOUBT = 1e3
"""The same, for a column that the surrogate never saw change, such as a text. It is therefore tried first."""
_SPARE_COLUMNS = 3
"""So many more columns are kept in view than can be tried."""
_ROUNDING = 1e-5
"""A change of less than this share of the prediction is the rounding of 32 bits, and no effect."""
_MARGIN = 1e-6
_TINY = 1e-300


class Link:
    """The scale on which columns' contributions come nearest to adding up. For a number that is its own."""

    def score(self, values: Floats) -> Floats:
        return values

    def value(self, scores: Floats) -> tuple[Floats, Floats | float]:
        """The inverse of `score`, and its derivative."""
        return scores, 1.0


class Logit(Link):
    """The log odds of a probability, with a margin that keeps those of 0 and 1 finite."""

    def score(self, values: Floats) -> Floats:
        return np.log((values + _MARGIN) / (1 - values + _MARGIN))

    def value(self, scores: Floats) -> tuple[Floats, Floats]:
        shares = _sigmoid(scores)
        return shares * (1 + 2 * _MARGIN) - _MARGIN, shares * (1 - shares)


def _sigmoid(values: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(values / 2)


@dataclass(frozen=True)
class Prior:
    """What is believed of each column's changes before a row is tried. A column's usual values lie in eight slots."""

    surrogate: Surrogate
    usual_codes: Indices
    """The level in each slot, of shape (columns, slots)."""
    shares: Floats
    """Of the same shape. A slot that is not needed has a share of 0."""
    spreads: Floats
    """For each column, the variance of the change between two random levels."""
    first_levels: Indices
    """Where each column's levels start in `covariances`."""
    covariances: Floats
    """Of the changes from a level to the slots, of shape (levels of all columns, slots, slots)."""

    @classmethod
    def of(cls, columns: Sequence[Levels], surrogate: Surrogate) -> Self:
        codes, shares = np.zeros((len(columns), USUAL_VALUES), np.intp), np.zeros((len(columns), USUAL_VALUES))
        spreads, covariances = [], []
        for column, (levels, embedding) in enumerate(zip(columns, surrogate.embeddings, strict=True)):
            usual = np.flatnonzero(levels.usual_shares)
            codes[column, : len(usual)], shares[column, : len(usual)] = usual, levels.usual_shares[usual]
            least = ((surrogate.scale or 1.0) * (_LEAST_DOUBT if len(levels) > 1 else _BLIND_DOUBT)) ** 2
            steps = embedding[codes[column]] - embedding[:, None]
            typical = steps @ surrogate.moments @ steps.transpose(0, 2, 1)
            variances = np.einsum("lss,s->l", typical, shares[column])
            nuggets = (_NUGGET * variances + least)[:, None, None] * (np.eye(USUAL_VALUES) + 1)
            covariances.append(_DOUBT * (typical + nuggets))
            spreads.append(levels.shares @ variances[:-1] + least)
        first_levels = np.cumsum([0, *map(len, covariances[:-1])])
        return cls(surrogate, codes, shares, np.array(spreads), first_levels, np.concatenate(covariances))

    def guesses(self, located: Sequence[Located], which: Indices) -> Floats:
        """The surrogate's changes to each row's score number `which`, of shape (rows, columns, slots)."""
        slopes = self.surrogate.slopes([own.codes for own in located], which)
        changes = [
            np.einsum("ru,su->rs", slopes, embedding[usual]) - (slopes * embedding[own.codes]).sum(axis=1)[:, None]
            for embedding, usual, own in zip(self.surrogate.embeddings, self.usual_codes, located, strict=True)
        ]
        return np.stack(changes, axis=1)


class Trials(NamedTuple):
    """For each of some rows, a column and the slot of the usual value that it is given."""

    rows: Indices
    columns: Indices
    slots: Indices


class Search:
    """The beliefs about some rows' effects on one target. Each row is searched by itself, on a shortlist of columns.

    Example:
        search = Search(prior, Logit(), located, actual, which, reasons=3, turns=9)
        for turns_left in range(9, 0, -1):
            trials = search.next_trials(turns_left)
            search.observe(trials, predictions_for(trials))
        search.effects()
    """

    def __init__(
        self,
        prior: Prior,
        link: Link,
        located: Sequence[Located],
        actual: Floats,
        which: Indices,
        reasons: int,
        turns: int,
    ) -> None:
        """`actual` has the rows' own predictions, and `which` the surrogate's score that stands for each."""
        is_finite = np.isfinite(actual)
        actual = np.where(is_finite, actual, 0.0)
        self._link, self._actual, self._scores, self._reasons = link, actual, link.score(actual), reasons
        self._scale, self._columns = prior.surrogate.scale, len(located)
        codes, is_level, novelty = (np.stack(parts, axis=1) for parts in zip(*located, strict=True))
        shares = np.where(is_level[..., None] & (codes[..., None] == prior.usual_codes), 0.0, prior.shares)
        shares[~is_finite] = 0  # Such a row has nothing to try.
        changes, levels = prior.guesses(located, which), prior.first_levels + codes
        of_novelty = novelty**2 * prior.spreads

        sizes = np.abs((shares * changes).sum(axis=2))
        sizes += np.sqrt(np.einsum("lss->l", prior.covariances)[levels] / USUAL_VALUES + of_novelty)
        by_size = np.argsort(np.where(shares.any(axis=2), -sizes, 1.0), axis=1, kind="stable")
        self._shortlist = by_size[:, : turns + _SPARE_COLUMNS]
        listed = np.arange(len(actual))[:, None], self._shortlist

        self._shares, self._changes = shares[listed], changes[listed]
        self._covariances = prior.covariances[levels[listed]] + of_novelty[listed][..., None, None]
        self._covariances += _DOUBT * self._changes[..., None] * self._changes[..., None, :]
        self._is_open = self._shares > 0
        self._is_tried, self._has_moved = np.zeros((2, *self._shortlist.shape), bool)
        self._effects, self._deviations, self._gains, self._best_slots = self._summary(np.s_[:, :], actual[:, None])

    def next_trials(self, turns_left: int) -> Trials:
        """For each row with a value left to try, the one that tells most about an effect that may be a reason."""
        sizes = np.abs(self._effects)
        descending = -np.sort(-np.pad(sizes, ((0, 0), (0, self._reasons + 1))), axis=1)
        bar = descending[:, self._reasons - 1 : self._reasons + 1].mean(axis=1, keepdims=True)
        # The sigmoid is close to the normal distribution's chance that the effect is above the bar.
        worth = self._gains * _sigmoid(1.7 * (sizes - bar) / self._deviations)
        # Only a column that was tried can be a reason, so the last turns go to those that are still guesses.
        is_guess = (sizes > bar) & ~self._is_tried
        is_urgent = is_guess.sum(axis=1, keepdims=True) >= turns_left
        worth = np.where(is_urgent, sizes * is_guess, worth)
        is_open = np.any(self._is_open, axis=2)
        rows = np.flatnonzero(is_open.any(axis=1))
        places = np.where(is_open, worth, -1.0)[rows].argmax(axis=1)
        return Trials(rows, self._shortlist[rows, places], self._best_slots[rows, places])

    def observe(self, trials: Trials, predictions: Floats) -> None:
        """Takes in the model's predictions for some trials, which another target's search may have chosen."""
        is_listed = self._shortlist[trials.rows] == trials.columns[:, None]
        news, places = np.nonzero(is_listed & self._is_open[trials.rows, :, trials.slots])
        rows, slots = trials.rows[news], trials.slots[news]
        actual, tried, each = self._actual[rows], (rows, places), np.arange(len(rows))
        predictions = np.where(np.isfinite(predictions[news]), predictions[news], actual)
        changes = self._link.score(predictions) - self._scores[rows]

        together = self._covariances[rows, places, slots]
        regression = together / np.maximum(together[each, slots], _TINY)[:, None]
        self._changes[tried] += regression * (changes - self._changes[rows, places, slots])[:, None]
        self._covariances[tried] -= regression[:, :, None] * together[:, None, :]
        self._is_open[rows, places, slots] = False
        self._is_tried[tried] = True
        is_change = np.abs(predictions - actual) > _ROUNDING * np.abs(actual)
        self._has_moved[tried] |= is_change & (np.abs(changes) > _ROUNDING * self._scale)
        summary = self._summary(tried, actual)
        self._effects[tried], self._deviations[tried], self._gains[tried], self._best_slots[tried] = summary

    def effects(self) -> Floats:
        """Of shape (rows, columns). A column has 0 unless the real model's prediction was seen to change with it."""
        is_effect = self._has_moved & (np.abs(self._effects) > _ROUNDING * np.abs(self._actual[:, None]))
        effects = np.zeros((len(self._actual), self._columns))
        np.put_along_axis(effects, self._shortlist, np.where(is_effect, self._effects, 0.0), axis=1)
        return effects

    def _summary(self, where: tuple[Indices | slice, ...], actual: Floats) -> tuple[Floats, Floats, Floats, Indices]:
        """Some effects, their standard deviations, how much of those one trial would settle, and that trial's slot."""
        shares, covariances = self._shares[where], self._covariances[where]
        values, slopes = self._link.value(self._link.score(actual)[..., None] + self._changes[where])
        weights = shares * slopes
        with_effect = np.einsum("...st,...t->...s", covariances, weights)
        deviations = np.sqrt(np.maximum((with_effect * weights).sum(axis=-1), _TINY))
        gains = np.abs(with_effect) / np.sqrt(np.maximum(np.einsum("...ss->...s", covariances), _TINY))
        gains = np.where(self._is_open[where], gains, -1.0)
        effects = (shares * (actual[..., None] - values)).sum(axis=-1)
        return effects, deviations, gains.max(axis=-1), gains.argmax(axis=-1)
