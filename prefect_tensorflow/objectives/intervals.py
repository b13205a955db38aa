"""Prediction intervals for a regression, by conformal prediction."""

import math

import numpy as np

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.objectives.head import Tensor, at_least_zero, precisely, tf
from prefect_tensorflow.objectives.postprocessing import NO_ROWS_ADVICE, HeldOutRows, Postprocessor, Tensors
from prefect_tensorflow.schema.statistics import Numbers

_LEVELS = np.geomspace(1, 0.01, 21)
"""What a spread may be at a prediction of 0, as a share of that at the mean prediction."""


class ConformalInterval(Postprocessor):
    """Adds the outputs `lower` and `upper`, which hold the share `coverage` of the true values.

    A second model learns each row's spread from the held-out errors. The interval reaches as many spreads below and
    above the prediction as it takes to cover that share of the held-out rows.

    If the model `is_monotone`, so must the ends be. The second model then sees neither the monotone numbers nor the
    prediction. The errors of a target that is never negative often grow with it, so its spread also has the factor
    `level + growth * prediction`. Both ends are then straight lines in the prediction, and one that falls lies below 0.
    """

    def __init__(self, target: str, numbers: Numbers, coverage: float, is_monotone: bool) -> None:
        self._target, self._numbers, self._coverage, self._is_monotone = target, numbers, coverage, is_monotone
        self._level, self._growth = 1.0, 0.0

    def fit(self, rows: HeldOutRows) -> None:
        def select(raw: Tensors, outputs: Tensors) -> Tensors:
            truth, predicted = raw[self._target], outputs["prediction"]
            selected = {"inputs": self._inputs(raw, outputs), "truth": truth, "scores": predicted[:, None]}
            return selected | {"is_labelled": tf.math.is_finite(truth - predicted)}

        self._spread_model = rows.spread_model()
        sample = rows.read(select, self._spread_model.width)
        _require_rows(len(sample["truth"]) if sample else 0, self._coverage)
        assert sample
        predicted = sample["scores"][:, 0]
        sample["inputs"][:, 0] = self._as_input(predicted)
        errors = sample["truth"] - predicted
        if self._is_monotone and self._numbers.minimum >= 0:
            self._level, self._growth = _line_of_errors(predicted, np.abs(errors))
            errors /= self._level + self._growth * predicted
        sizes = np.abs(errors)
        spreads = self._spread_model.fit(sample["inputs"], sizes / (sizes.mean() or 1.0))
        self._reach = tf.Variable(conformal_reach(errors / spreads, sample["weights"], self._coverage), trainable=False)
        self.variables, self.resources = [self._reach, *self._spread_model.variables], self._spread_model.resources
        self.notes = [f"The {self._coverage * 100:g}% intervals are fitted on {len(errors):,} held-out rows."]

    def __call__(self, raw: Tensors, outputs: Tensors) -> Tensors:
        spreads = precisely(tf.exp, self._spread_model.log_spreads(self._inputs(raw, outputs)))
        reaches = self._reach * tf.cast(spreads, tf.float64)
        # The prediction occurs once, so that rounding keeps its order.
        bounds = outputs["prediction"][:, None] * (1 + reaches * self._growth) + reaches * self._level
        lower = at_least_zero(bounds[:, 0]) if self._numbers.minimum >= 0 else bounds[:, 0]
        return outputs | {"lower": lower, "upper": bounds[:, 1]}

    def _inputs(self, raw: Tensors, outputs: Tensors) -> Tensor:
        return self._spread_model.inputs(raw, self._as_input(outputs["prediction"]))

    def _as_input(self, predicted: Tensor) -> Tensor:
        """What the model of the spread sees of the prediction: its standardised value, or a constant."""
        if self._is_monotone:
            return tf.zeros_like(predicted)
        return (predicted - self._numbers.mean) / (self._numbers.deviation or 1.0)


def _line_of_errors(predicted: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    """The level and the growth of the line in the predictions to which the errors' sizes are likeliest proportional."""
    growths = (1 - _LEVELS) / (predicted.mean() or 1.0)
    lines = _LEVELS[:, None] + growths[:, None] * predicted
    # Each line's geometric mean, once it is scaled to the errors. That ranks them as a Laplace likelihood does.
    best = np.argmin(np.exp(np.log(lines).mean(axis=1)) * (sizes / lines).mean(axis=1))
    return float(_LEVELS[best]), float(growths[best])


def conformal_reach(scores: np.ndarray, weights: np.ndarray, coverage: float) -> np.ndarray:
    """The bounds between which a new score lies with this probability, with as much left out below as above.

    They always hold 0, so that an interval holds its prediction.
    """
    # A new row is one more among these, and so may be the largest of all.
    share = min((1 + coverage) / 2 * (len(scores) + 1) / len(scores), 1)
    below, above = (np.quantile(side, share, weights=weights, method="inverted_cdf") for side in (-scores, scores))
    return np.array([-max(below, 0), max(above, 0)], np.float64)


def _require_rows(rows: int, coverage: float) -> None:
    """Raises if so few rows cannot give this coverage, even with their most extreme errors as the bounds."""
    if rows >= (needed := math.ceil((1 + coverage) / (1 - coverage) - 1e-9)):
        return
    possible = f" They allow at most {math.floor(100 * (rows - 1) / (rows + 1)) / 100:g}." if rows > 1 else ""
    problem = f"{coverage:g} takes {needed:,} held-out rows, and there are {rows:,}.{possible}"
    raise InvalidSpecError(f"predictions.interval: {problem} {NO_ROWS_ADVICE}")
