"""Measures columns' effects on a loaded model, within a budget of predictions for each row.

A column's effect is the row's prediction, less the mean of its predictions with the column's usual values. That takes
only the exported model and its statistics, so it holds for every family and for derived features.
"""

import functools
from collections.abc import Mapping

import numpy as np

from prefect_tensorflow.export.scoring import Scorer
from prefect_tensorflow.objectives.base import Objective, Outputs
from prefect_tensorflow.objectives.joint import under
from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.effects.levels import USUAL_VALUES, Levels
from prefect_tensorflow.serving.effects.search import Link, Logit, Prior, Search, Trials
from prefect_tensorflow.serving.effects.surrogate import Surrogate
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.spec.features import TextFeature

_BUDGET = 9
"""The predictions that a row's reasons may cost, unless more are asked for than that is enough for."""
_TRIALS_A_REASON = 3
_SYNTHETIC_ROWS = 2048
_COSTLY_SYNTHETIC_ROWS = 256
"""For a model of images or with a pretrained encoder of text, where a row costs a hundred times as much."""
_MOST_BELIEFS = 8 << 20
"""The most numbers that the searches hold at once."""

Inputs = Mapping[str, np.ndarray]


class Explainer:
    """Finds the largest effects on a model's predictions. A row's effects depend on no other row.

    When it is first needed, it fits a surrogate to the model's predictions for seeded, synthetic rows. The surrogate
    only says where to look: each effect that is found rests on predictions of the model for the row itself.
    """

    def __init__(self, scorer: Scorer, training: Statistics) -> None:
        self._scorer, self._training, self._parts = scorer, training, scorer.objective.by_prefix

    def effects(self, inputs: Inputs, outputs: Outputs, count: int, settings: Evaluate) -> Floats:
        """The effects on the `outputs` for these `inputs`, of shape (targets, rows, features).

        It looks for the `count` largest of each target and row. Most others are left at 0.
        """
        turns = max(_BUDGET // len(self._parts), _TRIALS_A_REASON * count)
        reasons = turns // _TRIALS_A_REASON
        # Nothing can be guessed about a text or the like, so each needs a turn.
        turns = max(turns, sum(len(levels) == 1 for levels in self._columns) + reasons)
        columns, rows = len(self._columns), len(next(iter(inputs.values())))
        beliefs = len(self._parts) * USUAL_VALUES * (2 * columns + USUAL_VALUES * min(columns, turns))
        step = max(_MOST_BELIEFS // beliefs, 1)
        chunks = (slice(start, start + step) for start in range(0, rows, step))
        found = [self._search(_take(inputs, c), _take(outputs, c), reasons, turns, settings) for c in chunks]
        return np.concatenate(found, axis=1)

    def _search(self, inputs: Inputs, outputs: Outputs, reasons: int, turns: int, settings: Evaluate) -> Floats:
        """The targets take turns to choose a trial for each row, and each of them learns from all trials."""
        usual_values = sum(np.count_nonzero(levels.usual_shares) for levels in self._columns)
        priors = self._flat_priors if usual_values <= turns else self._fitted_priors
        located = [levels.locate(inputs[levels.column.name]) for levels in self._columns]
        which = {prefix: part.explained_index(under(prefix, outputs), settings) for prefix, part in self._parts.items()}

        def explained(prefix: str, given: Outputs, rows: np.ndarray | slice) -> Floats:
            return np.take_along_axis(self._explainable(prefix, given), which[prefix][rows, None], axis=1)[:, 0]

        searches = {
            p: Search(priors[p], _link_of(part), located, explained(p, outputs, slice(None)), which[p], reasons, turns)
            for p, part in self._parts.items()
        }
        for turns_left in range(min(turns, usual_values), 0, -1):
            for prefix, chooser in searches.items():
                if len((trials := chooser.next_trials(turns_left)).rows):
                    answers = self._scorer.predict(self._changed(inputs, trials, priors[prefix]))
                    for target, search in searches.items():
                        search.observe(trials, explained(target, answers, trials.rows))
        return np.array([search.effects() for search in searches.values()])

    def _changed(self, inputs: Inputs, trials: Trials, prior: Prior) -> Inputs:
        """The trials' rows, each with a usual value in one column."""
        changed = _take(inputs, trials.rows)
        for column in np.unique(trials.columns):
            levels, rows = self._columns[column], np.flatnonzero(trials.columns == column)
            values = levels.values[prior.usual_codes[column, trials.slots[rows]]]
            changed[levels.column.name][rows] = values[:, None] if levels.column.repeated else values
        return changed

    def _explainable(self, prefix: str, outputs: Outputs) -> Floats:
        """The numbers that a target's reasons can be about, of shape (rows, numbers)."""
        values = outputs[prefix + self._parts[prefix].explained_output]
        return values.reshape(len(values), -1).astype(np.float64)

    @functools.cached_property
    def _columns(self) -> list[Levels]:
        return [Levels.of(column, self._training) for column in self._scorer.card.features]

    @functools.cached_property
    def _flat_priors(self) -> dict[str, Prior]:
        """They cost no prediction, and are enough where every usual value can be tried."""
        flat = {prefix: Surrogate.flat(self._columns, len(part.classes) or 1) for prefix, part in self._parts.items()}
        return {prefix: Prior.of(self._columns, surrogate) for prefix, surrogate in flat.items()}

    @functools.cached_property
    def _fitted_priors(self) -> dict[str, Prior]:
        card, random = self._scorer.card, np.random.default_rng(0)
        is_costly = card.image_columns or any(isinstance(f, TextFeature) and f.encoder for f in card.plan.features)
        rows = _COSTLY_SYNTHETIC_ROWS if is_costly else _SYNTHETIC_ROWS
        codes = [random.choice(len(levels), rows, p=levels.shares) for levels in self._columns]
        inputs = {card.key: np.full(rows, "", object)} if card.key else {}
        inputs |= {levels.column.name: levels.as_input(own) for levels, own in zip(self._columns, codes, strict=True)}
        step = self._scorer.batch_rows
        batches = [self._scorer.predict(_take(inputs, slice(start, start + step))) for start in range(0, rows, step)]
        priors = {}
        for prefix, part in self._parts.items():
            scores = _link_of(part).score(np.concatenate([self._explainable(prefix, batch) for batch in batches]))
            priors[prefix] = Prior.of(self._columns, Surrogate.fit(self._columns, codes, scores))
        return priors


def _link_of(part: Objective) -> Link:
    return Logit() if part.explained_output == "probabilities" else Link()


def _take(arrays: Inputs, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
    return {name: values[rows] for name, values in arrays.items()}
