"""Which rows depend on each other, and so count as one when chance is measured.

The rows of one entity share its traits and have overlapping labels. The rows of one period share what happened then.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.spec.durations import Times

LEAST_GROUPS = 5
"""Fewer entities, periods or rows do not show how much they vary."""
MOST_PERIODS = 12
"""Few long periods are nearer to being independent than many short ones, and Student's t allows for their number."""
_MANY_ENTITIES = 20


@dataclass(frozen=True)
class Dependence:
    """The entities and the times of some rows.

    Example:
        dependence = Dependence(entities=np.array([0, 0, 1]), times=np.array([1.0, 2.0, 2.0]))
        of_a_slice = dependence.take(np.array([0, 2]))
    """

    entities: Indices
    """A number for each row. A row without an entity has a number of its own."""
    times: Times | None = None
    horizon: float = 0
    """How long a row's label reaches into the future."""
    is_split_by_time: bool = False
    """Whether the rows stand for later ones of the same entities, and not for other entities."""
    folds: Indices | None = None
    """Each row's fold, if a model of its own has answered each fold. Its rows then share the luck of that training."""

    @classmethod
    def none(cls, rows: int) -> Self:
        """That of so many independent rows."""
        return cls(np.arange(rows))

    def take(self, rows: Indices) -> Self:
        times = None if self.times is None else self.times[rows]
        folds = None if self.folds is None else self.folds[rows]
        return replace(self, entities=self.entities[rows], times=times, folds=folds)

    @cached_property
    def periods(self) -> Indices | None:
        """Each row's period, counted from 0. None if the times give too few periods to measure chance by."""
        if self.times is None or not len(self.times):
            return None
        # Labels overlap within the horizon, so a period is to be no shorter.
        fitting = np.ptp(self.times) // self.horizon if self.horizon else MOST_PERIODS
        periods = periods_of(self.times, int(np.clip(fitting, LEAST_GROUPS, MOST_PERIODS)))
        return periods if periods.max() + 1 >= LEAST_GROUPS else None

    @cached_property
    def groups(self) -> Indices:
        """A number from 0 for each row, which is the same for the rows that a bootstrap draws together.

        A few entities that are also those of the future, such as three airports, are no sample of many.
        """
        distinct, groups = np.unique(self.entities, return_inverse=True)
        enough = LEAST_GROUPS if self.periods is None else _MANY_ENTITIES
        return np.arange(len(groups)) if self.is_split_by_time and len(distinct) < enough else groups

    @cached_property
    def cells(self) -> Indices:
        """A number from 0 for each row, which is the same for the rows that share both their group and their period."""
        periods = 0 if self.periods is None else self.periods
        return np.unique(self.groups * MOST_PERIODS + periods, return_inverse=True)[1]

    @property
    def in_words(self) -> str:
        """A sentence or two on what the intervals allow for. Empty for independent rows."""
        groups = int(self.groups.max(initial=-1)) + 1
        units = [f"{groups:,} entities"] if 1 < groups < len(self.groups) else []
        if self.periods is not None:
            units.append(f"{self.periods.max() + 1} periods")
        sentences = [f"Chance is measured over {' and '.join(units)}."] if units else []
        if self.times is not None and self.periods is None:
            sentences.append("The rows are from too few times for the intervals to cover a change between periods.")
        return " ".join(sentences)


def periods_of(times: Times, most: int) -> Indices:
    """Each row's period, counted from 0: up to `most` stretches of time with about equally many rows."""
    distinct, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(distinct) <= most:
        return places
    middles = (np.cumsum(sizes) - sizes / 2) / len(times)
    return np.unique(np.floor(middles * most), return_inverse=True)[1][places]


def added_by_periods(over_periods: float, over_cells: float) -> float:
    """The margin that periods add, in squares, to the one over groups, given the margins over periods and cells.

    Those over groups and over periods both hold the one over cells, which must count only once. This is the two-way
    clustering of Cameron, Gelbach and Miller, except that periods never make an interval narrower.
    """
    excess = over_periods**2 - over_cells**2
    return 0.0 if math.isnan(excess) else math.sqrt(max(excess, 0))
