"""Puts a target, its rows and the trees' settings into XGBoost's terms."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import xgboost
from scipy import special

from prefect_tensorflow.models.trees.features import BINS, MISSING_BIN
from prefect_tensorflow.objectives.head import Head
from prefect_tensorflow.objectives.regression import TWEEDIE_POWER
from prefect_tensorflow.spec.models import TreeSettings

_MOST_CLASSES = 100
"""Each round grows a tree for each class."""
ALWAYS_OFFERED = 1e6
"""The weight, among columns of weight 1, of one that each split may choose."""
_LOSSES: dict[str | None, dict[str, Any]] = {
    "cross_entropy": {"objective": "binary:logistic"},
    "binary_cross_entropy": {"objective": "binary:logistic"},
    "squared_error": {"objective": "reg:squarederror"},
    "absolute_error": {"objective": "reg:absoluteerror"},
    "poisson": {"objective": "count:poisson"},
    "tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": TWEEDIE_POWER},
}
"""The heads' losses in XGBoost's terms."""


class Learned(Protocol):
    """What growing trees needs to know of a `Head`."""

    @property
    def labels(self) -> list[str]: ...

    @property
    def standard_loss(self) -> str | None: ...


def obstacle_to_trees(head: Head) -> str | None:
    """Returns why trees cannot learn what this head predicts, or None if they can."""
    for part in head.parts:
        if part.head.standard_loss not in _LOSSES:
            return "trees cannot learn this task"
        if len(part.head.labels) > _MOST_CLASSES:
            return f"trees take at most {_MOST_CLASSES} classes, not {len(part.head.labels):,}"
    return None


def trees_in_a_round(head: Learned) -> int:
    """Returns one for each logit, except that two classes share one."""
    return 1 if head.standard_loss == "cross_entropy" and len(head.labels) == 2 else len(head.labels)


def prior_of(head: Head, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the margins of the best constant guess, from which the trees start. The weights have a mean of 1."""
    if head.standard_loss == "cross_entropy":
        logits = np.log(np.bincount(targets, weights, len(head.labels)) + 1).astype(np.float32)
        return logits[1:] - logits[0] if len(logits) == 2 else logits
    totals, rows = np.atleast_1d(weights @ targets), len(targets)
    if head.standard_loss == "binary_cross_entropy":
        return np.log((totals + 1) / (rows - totals + 1)).astype(np.float32)
    return (totals / rows if head.standard_loss == "squared_error" else np.log((totals + 1) / rows)).astype(np.float32)


def least_loss(head: Learned, rows: xgboost.DMatrix) -> float:
    """Returns the loss that XGBoost reports for predictions that equal the labels. Only a deviance's is not 0."""
    labels, weights = rows.get_label().astype(np.float64), rows.get_weight()
    if head.standard_loss == "poisson":
        losses = labels - special.xlogy(labels, labels) + special.gammaln(labels + 1)
    elif head.standard_loss == "tweedie":
        losses = labels ** (2 - TWEEDIE_POWER) / ((2 - TWEEDIE_POWER) * (TWEEDIE_POWER - 1))
    else:
        return 0.0
    return float(np.average(losses, weights=weights if len(weights) else None))


def matrix_of(bins: np.ndarray, is_category: np.ndarray, **columns: Any) -> xgboost.DMatrix:
    """Returns bins as XGBoost takes them. `columns` are its `label`, `weight`, `base_margin` and the like."""
    # Each round compares the types in Python, so they are given only where they are needed.
    types = ["c" if is_one else "q" for is_one in is_category] if is_category.any() else None
    return xgboost.DMatrix(
        bins, missing=MISSING_BIN, feature_types=types, enable_categorical=True, nthread=1, **columns
    )


def parameters_of(
    model: TreeSettings, head: Learned, training: xgboost.DMatrix, signs: Sequence[int]
) -> dict[str, Any]:
    """Returns XGBoost's parameters for these settings. `signs` has the direction of each monotone column, or 0."""
    loss = _LOSSES[head.standard_loss]
    if head.standard_loss == "cross_entropy" and len(head.labels) > 2:
        loss = {"objective": "multi:softprob", "num_class": len(head.labels)}
    return loss | {
        "eta": model.learning_rate,
        "max_depth": model.max_depth,
        "min_child_weight": model.min_child_weight,
        "subsample": model.row_share,
        "colsample_bynode": _column_share(model.column_share, training),
        "lambda": model.l2,
        "monotone_constraints": tuple(signs) if any(signs) else None,
        "max_cat_to_onehot": BINS if model.one_hot else None,
        "max_bin": BINS,
        "base_score": 0.5,  # Unused beside margins, but otherwise estimated anew in each stage.
        "nthread": 1,
    }


def _column_share(share: float, matrix: xgboost.DMatrix) -> float:
    """Returns the share of all columns that holds those which are `ALWAYS_OFFERED`, and `share` of the others."""
    if not (always := np.count_nonzero(matrix.get_float_info("feature_weights") == ALWAYS_OFFERED)):
        return share
    others = max(int(share * (matrix.num_col() - always)), 1)
    return min((always + others + 0.5) / matrix.num_col(), 1)  # XGBoost rounds the number of columns down.
