"""The encoder of numbers in a blend, which neither a long tail nor an outlier can throw off."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.encoders.base import Dense, TrainingData
from prefect_tensorflow.features.encoders.groups import Group
from prefect_tensorflow.features.encoders.number import NumberEncoder, NumberGroup
from prefect_tensorflow.features.encoders.vocabulary import places_among
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.features import NumberFeature

_KNOTS = 33
"""A rank is interpolated between so many quantiles."""
_RANGE_OF_RANKS = 3.0
_ROWS_FOR_EXACT_VALUES = 10_000
"""With fewer, an embedding of each exact value would mostly learn noise."""
_SOFT_LIMIT = 3.0


class RankedNumberEncoder(NumberEncoder):
    """With `encoding: auto`, gives a number's distance from the median in interquartile ranges, and its rank.

    The rank spreads out the small values of a long-tailed column, which any scale would leave in a heap.
    """

    def __init__(self, feature: NumberFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        self.is_auto = feature.encoding == "auto"
        if self.is_auto:
            self.edges, self.exact = np.zeros(0), None
            low, self.shift, high = self.numbers.quantiles([0.25, 0.5, 0.75])
            # Where most values are alike, the quartiles say little about the others.
            self.scale = np.maximum(high - low, self.scale / 2)
            self.parts = [Dense([*self.flags, "value", "rank"])]
            points = self.numbers.quantiles(np.linspace(0, 1, _KNOTS))
            self.knots, first = np.unique(np.float32((points - self.shift) / self.scale), return_index=True)
            # Rows with equal values share the middle one of their ranks.
            below = self.numbers.share_up_to(np.nextafter(points[first], -np.inf))
            up_to = self.numbers.share_up_to(points[first])
            self.ranks = (((below + up_to) / 2 - 0.5) * _RANGE_OF_RANKS).astype(np.float32)
            if self.numbers.count >= _ROWS_FOR_EXACT_VALUES:
                self.embed_exact_values()

    @property
    def kind(self) -> Hashable:
        return super().kind, self.is_auto

    @classmethod
    def group(cls, encoders: Sequence[Any]) -> Group:
        return _RankedNumbers(encoders) if encoders[0].is_auto else NumberGroup(encoders)


class _RankedNumbers(NumberGroup):
    encoders: Sequence[RankedNumberEncoder]

    def from_scaled(self, scaled: tf.Tensor) -> list[tf.Tensor]:
        """Returns the values and their ranks, which are interpolated linearly between the knots."""

        def table(rows: Iterable[np.ndarray], filler: float) -> np.ndarray:
            return np.array([np.pad(row, (0, _KNOTS - len(row)), constant_values=filler) for row in rows], np.float32)

        knots, ranks = table((e.knots for e in self.encoders), np.inf), table((e.ranks for e in self.encoders), 0)
        widths = table((np.diff(e.knots) for e in self.encoders), 1)
        rises = table((np.diff(e.ranks) for e in self.encoders), 0)
        places = places_among(knots, tf.maximum(scaled, knots[:, 0]), "right") - 1
        knot, rank, width, rise = (tf.gather(values.ravel(), places) for values in (knots, ranks, widths, rises))
        return [scaled, rank + rise * tf.clip_by_value((scaled - knot) / width, 0, 1)]


def softly_clipped(dense: tf.Tensor) -> tf.Tensor:
    """Returns inputs that are much the same near 0, and that approach a limit where they are large."""
    return dense * tf.math.rsqrt(1 + tf.square(dense / _SOFT_LIMIT))
