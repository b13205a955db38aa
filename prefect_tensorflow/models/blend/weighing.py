"""Finds each member's share in a blend, from its logits for rows that it did not learn from."""

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from prefect_tensorflow.models.blend.penalised import loss_and_slopes
from prefect_tensorflow.objectives.head import Head

_LEAST_SHARE = 0.1
"""A member with less is left out, since it would cost more time in serving than it gains."""
_CONCENTRATION = 2.0
"""That of the prior, over all members. It draws the shares together about as much as a few rows would."""
_ITERATIONS = 30


class Weighing(NamedTuple):
    """Each member's share in one target's logits, and the held-out losses if any rows were held out."""

    shares: dict[str, float]
    losses: dict[str, float]
    blended_loss: float | None = None


def weigh(
    logits: Mapping[str, np.ndarray], targets: np.ndarray, weights: np.ndarray, head: Head, always_kept: Container[str]
) -> Weighing:
    """Weighs members by their held-out logits, each of shape [rows, len(head.labels)]."""
    names, stacked = list(logits), np.stack(list(logits.values()), dtype=np.float32)
    weights = (weights / weights.sum()).astype(np.float32)
    effective_rows = 1 / np.square(weights, dtype=np.float64).sum()

    def loss_of(shares: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the mixture's mean loss, and its derivative by each share."""
        loss, slopes = loss_and_slopes(head, np.tensordot(shares.astype(np.float32), stacked, 1), targets, weights)
        return loss + float(np.finfo(np.float32).tiny), np.tensordot(stacked, slopes, 2).astype(np.float64)

    shares = likeliest_shares(loss_of, len(names), effective_rows).round(4)
    # One at a time, since what the least give up can lift a member like them over the limit.
    for index in np.argsort(shares, kind="stable"):
        if shares[index] < _LEAST_SHARE * shares.sum() and names[index] not in always_kept:
            shares[index] = 0
    shares /= shares.sum()
    own_losses = {name: loss_of(alone)[0] for name, alone in zip(names, np.eye(len(names)), strict=True)}
    return Weighing(dict(zip(names, shares.tolist(), strict=True)), own_losses, loss_of(shares)[0])


def likeliest_shares(
    loss_of: Callable[[np.ndarray], tuple[float, np.ndarray]], members: int, effective_rows: float
) -> np.ndarray:
    """Returns the members' shares, given a function for a mixture's mean loss and its derivative by each share.

    The shares are the likeliest under a Dirichlet prior. With many rows that is the best mixture, and with few it stays
    near equal shares, where the best one would follow the noise.
    """

    def surprise(scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the negative log posterior of the shares that are the softmax of these scores, and its gradient."""
        shares = special.softmax(scores)
        loss, slopes = loss_of(shares)
        value = effective_rows / 2 * np.log(loss) - _CONCENTRATION * special.log_softmax(scores).mean()
        from_rows = effective_rows / 2 / loss * shares * (slopes - shares @ slopes)
        return value, from_rows + _CONCENTRATION * (shares - 1 / members)

    found = optimize.minimize(
        surprise, np.zeros(members), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}
    )
    return special.softmax(found.x)
