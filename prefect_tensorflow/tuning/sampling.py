"""Proposes each trial's settings with Optuna.

The study is built anew from the finished trials, and its sampler is seeded by the trial's number. So a proposal follows
from what is stored, whether or not the search was interrupted.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.results import Trial, best_of
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.section import Section
from prefect_tensorflow.spec.tuning import Dimension, path_of_key
from prefect_tensorflow.tuning.members import TRIALS_PER_COMBINATION, Subsearch, subsearches

_RANDOM_TRIALS = 7
"""So many are drawn at random, before the sampler follows their losses."""
_MOST_DRAWS = 500
"""A space that gives no new, valid settings in so many draws counts as exhausted."""


def propose(
    spec: Spec, space: Sequence[Dimension], trials: Sequence[Trial], pending: Sequence[dict[str, Any]] = ()
) -> dict[str, Any] | None:
    """Returns valid values for keys of the space that no trial has had, or None if none are found.

    `pending` has the settings of later trials than `trials`, whose outcomes are not waited for.
    """
    tried = [spec.with_settings(settings) for settings in (*(trial.settings for trial in trials), *pending)]
    with _quiet():
        for parts in _candidates(spec, subsearches(space, trials), len(tried)):
            settings = {key: value for part in parts for key, value in part.items()}
            with contextlib.suppress(InvalidSpecError):  # Values that are each valid need not suit one another.
                if spec.with_settings(settings) not in tried:
                    return settings
    return None


def _candidates(spec: Spec, searches: list[Subsearch], done: int) -> Iterator[Sequence[dict[str, Any]]]:
    """Yields settings for each of the searches, the most promising first. `done` trials come before."""
    if (done + 1) % TRIALS_PER_COMBINATION == 0:
        yield [best.settings for search in searches if (best := best_of(search.trials))]
    seeds = np.random.SeedSequence([spec.train.seed, done]).generate_state(2 * len(searches)).reshape(-1, 2).tolist()
    yield from zip(*(_draws(spec, search, *own) for search, own in zip(searches, seeds, strict=True)), strict=True)


def _draws(spec: Spec, search: Subsearch, seed: int, random_seed: int) -> Iterator[dict[str, Any]]:
    """Yields the sampler's proposal, and then random ones, which take its place if it is invalid or was tried."""
    space, trials = search
    distributions = {dimension.key: _distribution(dimension, spec) for dimension in space}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed))
    # The spec's own settings may lie outside the space, so the sampler does without them.
    study.add_trials([_for_optuna(trial, space, distributions) for trial in trials if trial.settings])
    at_random = optuna.create_study(sampler=optuna.samplers.RandomSampler(random_seed))
    for source in itertools.chain([study], itertools.repeat(at_random, _MOST_DRAWS)):
        drawn = source.ask(distributions).params
        yield {dimension.key: _value(dimension, drawn[dimension.key]) for dimension in space}


def _distribution(dimension: Dimension, spec: Spec) -> BaseDistribution:
    """Returns a range of numbers, or the positions of the listed values, since those may be lists."""
    low, high = dimension.low, dimension.high
    if low is None or high is None:
        return CategoricalDistribution(range(len(dimension.values)))
    if low.is_integer() and high.is_integer() and not _takes_fractions(dimension.key, spec):
        return IntDistribution(int(low), int(high), dimension.log)
    return FloatDistribution(low, high, dimension.log)


def _takes_fractions(key: str, spec: Spec) -> bool:
    """Whether the spec's models declare the key as a float."""
    *parents, last = path_of_key(key, [feature.column for feature in spec.features])
    section: Any = spec
    for part in parents:
        section = section[int(part)] if isinstance(section, list) else getattr(section, part, None)
    fields = type(section).model_fields if isinstance(section, Section) else {}
    declared = next((field.annotation for name, field in fields.items() if last in (name, field.alias)), None)
    return float in (declared, *get_args(declared))


def _value(dimension: Dimension, drawn: Any) -> Any:
    """Returns the setting for what Optuna drew. A fraction keeps about three digits, as people will copy it."""
    if dimension.low is None or dimension.high is None:
        return dimension.values[drawn]
    if isinstance(drawn, int):
        return drawn
    scale = min(dimension.high - dimension.low, drawn if dimension.log else math.inf)
    return min(max(round(drawn, 2 - math.floor(math.log10(scale))), dimension.low), dimension.high)


def _for_optuna(trial: Trial, space: Sequence[Dimension], distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    """Returns Optuna's form of a trial. It ranks those that finished first, then the pruned, then the failed."""
    params = {d.key: d.values.index(trial.settings[d.key]) if d.values else trial.settings[d.key] for d in space}
    if trial.state == "finished":
        return create_trial(params=params, distributions=distributions, value=trial.loss)
    reached = dict(enumerate(trial.curve)) if trial.state == "pruned" else {}
    return create_trial(
        params=params, distributions=distributions, state=TrialState.PRUNED, intermediate_values=reached
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Keeps Optuna from announcing each study, and leaves its setting as the user's program had it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
