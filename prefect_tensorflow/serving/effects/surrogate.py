"""A small network that imitates a model, and so can guess what changing a column would do to a row's prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.serving.effects.levels import Levels

_UNITS = 32
_STEPS = 320
_BATCH_ROWS = 256
_LEARNING_RATE = 0.02
_WEIGHT_DECAY = 5e-4


@dataclass(frozen=True)
class Surrogate:
    """One hidden layer over the sum of an embedding for each column's level.

    If a column goes from level `a` to `b`, a row's score changes by about `slopes @ (embedding[b] - embedding[a])`.
    The slopes differ from row to row, which is how columns interact. It does without Keras, where tracing alone would
    take longer than all of this training.
    """

    embeddings: list[Floats]
    """For each column, of shape (levels + 1, units). The last row is the average, for a value that is near no level."""
    biases: Floats
    readout: Floats
    """Of shape (scores, units)."""
    moments: Floats
    """The mean outer product of a row's slopes with themselves, of shape (units, units)."""
    scale: float
    """The standard deviation of the scores, or 0 if it has seen none."""

    @classmethod
    def flat(cls, columns: Sequence[Levels], scores: int) -> Self:
        """The surrogate that guesses no change at all."""
        embeddings = [np.zeros((len(levels) + 1, 1)) for levels in columns]
        return cls(embeddings, np.zeros(1), np.zeros((scores, 1)), np.zeros((1, 1)), 0.0)

    @classmethod
    def fit(cls, columns: Sequence[Levels], codes: Sequence[Indices], scores: Floats) -> Self:
        """Learns the `scores`, of shape (rows, scores), of rows that have these `codes` in each column."""
        is_finite = np.isfinite(scores).all(axis=1)
        scale = float(scores[is_finite].std(axis=0).max()) if is_finite.any() else 0.0
        if not scale or all(len(levels) == 1 for levels in columns):
            return cls.flat(columns, scores.shape[1])
        # With sparse matrices, the cost follows the columns and not their levels, and no threads are kept waiting.
        levels_of_rows = [_one_hot(own[is_finite], len(levels)) for levels, own in zip(columns, codes, strict=True)]
        one_hot = sparse.hstack(levels_of_rows, "csr")
        basis = sparse.csr_array(sparse.block_diag([levels.basis() for levels in columns]), dtype=np.float32)
        targets = (scores[is_finite] - scores[is_finite].mean(axis=0)) / scale
        table, biases, readout = _trained(one_hot, basis, targets.astype(np.float32))
        of_columns = np.split(table, np.cumsum([len(levels) for levels in columns])[:-1])
        embeddings = [np.vstack([own, np.zeros(_UNITS)]) for own in of_columns]
        readout = scale * readout.T
        _, gates = _activation(one_hot[:_BATCH_ROWS] @ table + biases)
        moments = (gates.T @ gates / len(gates)) * (readout.T @ readout / len(readout))
        return cls(embeddings, biases, readout, moments, scale)

    def slopes(self, codes: Sequence[Indices], which: Indices) -> Floats:
        """For each row, the gradient of its score number `which` by the embeddings, of shape (rows, units)."""
        hidden = sum((embedding[own] for embedding, own in zip(self.embeddings, codes, strict=True)), self.biases)
        return _activation(hidden)[1] * self.readout[which]


def _activation(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A smooth ReLU (squareplus) and its derivative. At a kink, training would magnify the model's rounding."""
    root = np.sqrt(values * values + 0.25)
    activated = (values + root) / 2
    return activated, activated / root


def _one_hot(codes: Indices, levels: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)), (len(codes), levels))


def _trained(one_hot: sparse.csr_array, basis: sparse.csr_array, targets: np.ndarray) -> tuple[Floats, Floats, Floats]:
    """All levels' embeddings, the biases and the readout, from Adam on the squared error.

    An embedding is the level's row of the `basis` times the weights that are learned.
    """
    random, variance = np.random.default_rng(0), one_hot.mean(axis=0) @ basis.power(2).sum(axis=1)
    parameters = [
        random.normal(0, 0.3 / np.sqrt(variance), (basis.shape[1], _UNITS)).astype(np.float32),
        random.normal(0, 0.5, _UNITS).astype(np.float32),
        random.normal(0, 0.1, (_UNITS, targets.shape[1])).astype(np.float32),
        np.zeros(targets.shape[1], np.float32),
    ]
    weights, biases, readout, offsets = parameters
    means, squares = ([np.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    chunks = [slice(start, start + _BATCH_ROWS) for start in range(0, len(targets), _BATCH_ROWS)]
    batches = [(one_hot[chunk], targets[chunk]) for chunk in chunks]
    for step in range(1, _STEPS + 1):
        batch, wanted = batches[step % len(batches)]
        hidden, gates = _activation(batch @ (basis @ weights) + biases)
        errors = (hidden @ readout + offsets - wanted) / len(wanted)
        of_hidden = errors @ readout.T * gates
        gradients = (
            basis.T @ (batch.T @ of_hidden) + _WEIGHT_DECAY * weights,
            of_hidden.sum(axis=0),
            hidden.T @ errors + _WEIGHT_DECAY * readout,
            errors.sum(axis=0),
        )
        rate = _LEARNING_RATE * (1 - step / _STEPS) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for parameter, gradient, mean, square in zip(parameters, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-6)
    return (basis @ weights).astype(float), biases.astype(float), readout.astype(float)
