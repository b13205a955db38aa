"""Says which way each monotone number moves the prediction, and finds training rows that go the other way."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.objectives.base import Objective
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.validation.leakage import MISSING, StoredRow, numbers_of

CHECK = "monotone"
"""The name of the check in its findings."""
_CLEAR_DEVIATIONS = 4
"""By chance, a correlation is this many standard deviations on the wrong side once in 30,000 times."""
_LEAST_CORRELATION = 0.05
"""A weaker one costs the model next to nothing, however many rows show it."""


def notes(objective: JointObjective, plan: FeaturePlan, settings: Evaluate) -> Iterator[str]:
    """A sentence for each monotone number, on what rises or falls with it."""
    for name, direction in plan.monotone.items():
        answers = " and ".join(part.rising_answer(settings) for part in objective.parts)
        yield f"As {quoted(name)} alone rises, {answers} can only {'rise' if direction > 0 else 'fall'} or stay level."


def contradictions(
    rows: list[StoredRow], schema: Schema, objective: JointObjective, plan: FeaturePlan, settings: Evaluate
) -> Iterator[str]:
    """A warning for each monotone number and each target that clearly goes against it in these training rows.

    It is no reason to stop, since other features can explain the trend.
    """
    for part in objective.parts:
        labelled, truths = _truths(rows, part, settings)
        for name, direction in plan.monotone.items():
            numbers = numbers_of(labelled, schema[name])
            is_present = numbers != MISSING
            ranks = _standard_ranks(numbers[is_present])
            if not ranks.any():
                continue
            correlations = {what: np.mean(ranks * _standard_ranks(own[is_present])) for what, own in truths.items()}
            limit = max(_CLEAR_DEVIATIONS / np.sqrt(len(ranks) - 1), _LEAST_CORRELATION)
            if against := {what: found for what, found in correlations.items() if direction * found < -limit}:
                worst = max(against, key=lambda what: abs(against[what]))
                asked, seen = ("increasing", "falls") if direction > 0 else ("decreasing", "rises")
                yield (
                    f"{quoted(name)} is monotone {asked}, but in the training rows {worst} {seen} as it rises (rank "
                    f"correlation {against[worst]:.2f}). The model cannot follow that. Unless other features explain "
                    "it, turn monotone round or take it off."
                )


def _truths(
    rows: list[StoredRow], part: Objective, settings: Evaluate
) -> tuple[list[StoredRow], dict[str, np.ndarray]]:
    """The rows that have the part's target, and their `rising_truths`."""
    name = part.target_name
    if part.target_type == "set":  # An empty cell says that no label applies.
        return rows, part.rising_truths(pa.array([row.get(name, []) for row in rows], pa.list_(pa.binary())), settings)
    labelled = [row for row in rows if name in row]
    return labelled, part.rising_truths(pa.array([row[name][0] for row in labelled]), settings) if labelled else {}


def _standard_ranks(values: np.ndarray) -> np.ndarray:
    """The values' ranks, with a mean of 0 and a deviation of 1. Equal values share one, and a constant's are all 0."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return np.zeros(len(values))
    ranks = (np.cumsum(counts) - counts / 2)[codes]
    return (ranks - ranks.mean()) / ranks.std()
