"""Fits linear models with an L2 penalty to rows in memory, for any head's loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import tensorflow as tf
from scipy import optimize, sparse

from prefect_tensorflow.objectives.head import Head

_ITERATIONS = 30
_CLEAR_GAIN = 0.001
"""The share by which the held-out loss must fall for a weaker penalty to be worth trying."""


def loss_and_slopes(
    head: Head, logits: np.ndarray, targets: np.ndarray, row_weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Returns the weighted sum of the rows' losses, and its derivative by each of their logits."""
    with tf.device("CPU"):  # These few operations would spend their time on the way to a GPU and back.
        watched = tf.constant(logits, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(watched)
            losses = head.losses(watched, targets) * row_weights
        return float(np.sum(losses, dtype=np.float64)), tape.gradient(losses, watched).numpy()


@dataclass(frozen=True)
class Sample:
    """Rows on which one or more linear models are fitted or judged together, which takes one pass for all.

    The models' coefficients have the shape [columns + 1, models, logits], with the bias last.
    """

    head: Head
    matrix: np.ndarray | sparse.csr_array
    """Of shape [rows, columns], in 32 bits."""
    targets: np.ndarray
    row_weights: np.ndarray
    """How much each row counts for each model, as [rows, models]."""

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, matrix=self.matrix[rows], targets=self.targets[rows], row_weights=self.row_weights[rows])

    def loss(self, coefficients: np.ndarray) -> float:
        """Returns the sum of the models' losses."""
        return self._loss_and_slopes(coefficients)[0]

    def fitted(
        self, penalty: float, units: np.ndarray, start: np.ndarray | None, is_late: Callable[[], bool]
    ) -> np.ndarray:
        """Returns the coefficients that minimise the penalised loss, or that were reached when it became too late.

        The search measures each column's coefficient, and the bias, in `units`. It is quickest if a step of one unit
        matters alike for all.
        """
        shape = (len(units), self.row_weights.shape[1], len(self.head.labels))
        units = units.astype(np.float32)[:, None, None]

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = flat.astype(np.float32).reshape(shape) * units
            loss, slopes = self._loss_and_slopes(coefficients)
            gradient = np.vstack([self.matrix.T @ slopes, slopes.sum(axis=0)]).reshape(shape)
            gradient[:-1] += penalty * coefficients[:-1]
            size = float(np.square(coefficients[:-1]).sum(dtype=np.float64))
            return loss + penalty / 2 * size, (gradient * units).ravel()

        def stop_if_late(_: np.ndarray) -> None:
            if is_late():
                raise StopIteration

        first = (np.zeros(shape, np.float32) if start is None else start / units).ravel()
        # L-BFGS needs fewer passes, but keeps twenty copies of the coefficients, and a sparse model has millions.
        method, tolerance = ("CG", None) if sparse.issparse(self.matrix) else ("L-BFGS-B", 1e-4)
        with np.errstate(over="ignore"):  # SciPy's upper limit of a step does not fit in 32 bits.
            found = optimize.minimize(
                objective,
                first,
                jac=True,
                method=method,
                tol=tolerance,
                callback=stop_if_late,
                options={"maxiter": _ITERATIONS},
            )
        return found.x.astype(np.float32).reshape(shape) * units

    def _loss_and_slopes(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the loss, and its derivatives by the logits as [rows, models * logits]."""
        _, models, outputs = coefficients.shape
        flat = coefficients.reshape(len(coefficients), -1)
        logits, targets = self.matrix @ flat[:-1] + flat[-1], np.repeat(self.targets, models, axis=0)
        loss, slopes = loss_and_slopes(self.head, logits.reshape(-1, outputs), targets, self.row_weights.ravel())
        return loss, slopes.reshape(logits.shape)


def best_penalty(
    penalties: Sequence[float], fit: Callable[[float, np.ndarray | None], np.ndarray], held_out: Sample
) -> tuple[float, np.ndarray]:
    """Returns the penalty that suits the held-out rows best, and its coefficients.

    It tries the penalties from the strongest on, until the loss no longer falls. `fit` is given each of them with the
    coefficients of the last to start from.
    """
    penalty, best = penalties[0], fit(penalties[0], None)
    least = held_out.loss(best)
    for weaker in penalties[1:]:
        coefficients = fit(weaker, best)
        if not (loss := held_out.loss(coefficients)) < least * (1 - _CLEAR_GAIN):
            break
        penalty, best, least = weaker, coefficients, loss
    return penalty, best
