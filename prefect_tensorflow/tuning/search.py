"""Runs trials until the budget is spent. Each trains in a process of its own, and commits an entry of its own."""

import itertools
import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.runs import LatestEntry, RunContext, latest_path
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import HistoryPoint
from prefect_tensorflow.results import Trial, Tuning, best_of
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.loading import as_yaml, settings_of
from prefect_tensorflow.spec.tuning import TUNABLE_SECTIONS, Dimension, Tune, path_of_key
from prefect_tensorflow.storage import entries
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.sources import without_queries
from prefect_tensorflow.training.checkpoints import Checkpoints
from prefect_tensorflow.training.cluster import Machine
from prefect_tensorflow.tuning.spaces import space_of

KIND = "trials"
_TRIALS_GUESSED = 10
"""How many trials a budget of seconds is taken to allow, until the first has shown how long one takes."""
_LEAST_FINISHED_TRIALS = 3
_RECENT_VALIDATIONS = 3
"""A trial's pace is its gain over so many validations."""

log = logging.getLogger(__name__)


class SearchInputs(Inputs):
    """All that decides a search's trials. The revision covers how trials are proposed and pruned."""

    part = "tuning"
    revision = 2

    weights: str
    """The fingerprint of all that the weights depend on, with the spec's own settings."""
    space: list[Dimension]


class _Stored(Record):
    """The manifest of a trial's entry."""

    trial: Trial
    training: str
    """The fingerprint under which its checkpoints are stored."""


class Search:
    """The trials of one spec on one dataset. The budget is no part of their names, so a larger one goes on."""

    def __init__(self, run: RunContext, spec: Spec, dataset: Dataset, training_of: Callable[[Spec], str]) -> None:
        """`training_of` gives the fingerprint of all that a spec's weights depend on."""
        self._run, self._spec, self._dataset, self._training_of = run, spec, dataset, training_of
        self._workspace, self._space = run.workspace, space_of(spec)
        self.inputs = SearchInputs(weights=training_of(spec), space=self._space)
        self._kind = f"{KIND}/{self.inputs.fingerprint}"
        self._begun_here: set[str] = set()
        """The trainings whose checkpoints this search has made, and may therefore remove."""

    def run(self) -> Tuning:
        """Goes on from the stored trials to the end of the budget, and returns all trials."""
        self._check_that_it_can_run()
        trials: list[Trial] = []
        if stored := list(self._stored()):
            log.info("Tuning goes on from %d stored trials.", len(stored))
        while not self._is_spent(trials):
            if len(trials) < len(stored):
                trials.append(stored[len(trials)].trial)
            elif (settings := self._next_settings(trials)) is not None:
                trials.append(self._try(settings, trials))
                self._remove_beaten_checkpoints(trials)
            else:
                log.info("Tuning ends, as the space has no untried settings left.")
                break
        if not (best := best_of(trials)):
            cause = f"The first had the spec's settings. {trials[0].reason}"
            raise InvalidSpecError(f"tune: no trial gave a model. {cause}")
        return Tuning(trials=trials, best=best.number, yaml=sections_to_paste(self._spec, best.settings))

    def entry(self, number: int) -> Entry:
        return Entry(workspace=self._workspace, kind=self._kind, inputs={"number": number}, name=str(number))

    def clear(self) -> None:
        """Removes the trials and their checkpoints, so that the search starts anew."""
        Checkpoints(self._workspace, self._training_of(self._spec)).clear()
        for stored in self._stored():
            Checkpoints(self._workspace, stored.training).clear()
        (self._workspace / entries.FOLDER / self._kind).remove()

    def _stored(self) -> Iterator[_Stored]:
        """Yields the stored trials in their order, up to the first that is missing."""
        for number in itertools.count(1):
            if not (stored := self.entry(number).load(_Stored)):
                return
            yield stored

    def _check_that_it_can_run(self) -> None:
        if not self._dataset.rows_in("validation"):
            advice = "Raise data.split.validation, or leave tune out."
            raise InvalidSpecError(f"tune: trials are compared on validation rows, and there are none. {advice}")
        if Machine.here():
            advice = "Tune on one machine, and paste the best settings into the spec."
            raise InvalidSpecError(f"tune: trials do not run on a TF_CONFIG cluster. {advice}")

    def _is_spent(self, trials: list[Trial]) -> bool:
        budget = self._spec.tune
        is_late = budget.max_seconds is not None and sum(trial.seconds for trial in trials) >= budget.max_seconds
        return is_late or len(trials) == budget.trials

    def _next_settings(self, trials: list[Trial]) -> dict[str, Any] | None:
        """Returns the next trial's settings. The first has none, so tuning never does worse than the spec's own."""
        from prefect_tensorflow.tuning.sampling import propose  # Optuna is slow to import.

        return propose(self._spec, self._space, trials) if trials else {}

    def _try(self, settings: dict[str, Any], earlier: list[Trial]) -> Trial:
        """Trains with these settings, from their checkpoint if there is one, and commits the trial."""
        spec, started = self._spec.with_settings(settings), time.monotonic()
        training = self._training_of(spec)
        checkpoints = Checkpoints(self._workspace, training)
        if not checkpoints.paths():
            self._begun_here.add(training)
        finished = curves_to_beat(earlier)
        arguments = {"dataset": self._dataset, "workspace": self._workspace, "fingerprint": training}
        number, share = len(earlier) + 1, share_of_next_trial(self._spec.tune, [trial.seconds for trial in earlier])
        try_out = ChildFunction("prefect_tensorflow.models.fit:try_out", uses_gpu=spec.may_use_gpu)
        with progress.part(*share, title=f"trial {number}"):
            outcome = self._run.call(try_out, spec=spec, finished=finished, **arguments)
        trial = Trial(number=number, settings=settings, seconds=time.monotonic() - started, **outcome)
        entry = self.entry(trial.number)
        is_best = best_of([*earlier, trial]) is trial
        uses = [*checkpoints.paths(), checkpoints.logs] if is_best else []
        entry.attempt().commit(_Stored(trial=trial, training=training), uses=uses)
        # So that `clean` spares a search that has not finished.
        self._workspace.commit(latest_path(KIND), LatestEntry(entry=entry.path))
        log.info("%s", trial.in_words(self._spec.tune.trials, is_best))
        return trial

    def _remove_beaten_checkpoints(self, trials: list[Trial]) -> None:
        """Keeps only the best trial's, from which it is exported without a second training."""
        best = best_of(trials)
        kept = {self._training_of(self._spec.with_settings(best.settings))} if best else set()
        for training in self._begun_here - kept:
            Checkpoints(self._workspace, training).clear()
        self._begun_here &= kept


class Pruned(Exception):
    """Ends the training of a hopeless trial. Its argument is the trial's curve so far."""


def curve_of(history: list[HistoryPoint]) -> list[float]:
    """Returns a training's finite validation losses."""
    losses = (point.validation_loss for point in history)
    return [loss for loss in losses if loss is not None and math.isfinite(loss)]


def curves_to_beat(trials: Sequence[Trial]) -> list[list[float]]:
    """Returns the curves against which the next trial may be pruned.

    A blend has none. Its curve is one member's, and pruning would lose what the trial shows about all the others.
    """
    return [trial.curve for trial in trials if trial.state == "finished" and not trial.member_losses]


def prune_if_hopeless(finished: Sequence[Sequence[float]], history: list[HistoryPoint]) -> None:
    if is_hopeless(curve := curve_of(history), finished):
        raise Pruned(curve)


def is_hopeless(curve: Sequence[float], finished: Sequence[Sequence[float]]) -> bool:
    """Whether to prune a trial with these validation losses, given those of the finished trials.

    It must be behind their median, as for Optuna's `MedianPruner`. That rule alone prunes every small learning rate,
    so the trial must also be too slow to catch up with the best of them, within the length of the longest.
    """
    done, finished = len(curve), [other for other in finished if other]
    if done <= _RECENT_VALIDATIONS or len(finished) < _LEAST_FINISHED_TRIALS:
        return False
    best = min(curve)
    pace = (min(curve[:-_RECENT_VALIDATIONS]) - best) / _RECENT_VALIDATIONS
    remaining = max(max(map(len, finished)) - done, done)
    is_behind = best > statistics.median(min(other[:done]) for other in finished)
    return is_behind and best - pace * remaining > min(map(min, finished))


def share_of_next_trial(budget: Tune, seconds: list[float]) -> tuple[float, float]:
    """Returns the fractions of the search at which the next trial starts and ends, after trials of these lengths.

    Each trial divides what is left among the trials that are still expected, so progress never goes back.
    """
    start = end = 0.0
    for done in range(len(seconds) + 1):
        expected = budget.trials - done if budget.trials else math.inf
        if budget.max_seconds and (spent := sum(seconds[:done])):
            expected = min(expected, math.ceil((budget.max_seconds - spent) / (spent / done)))
        elif not budget.trials:
            expected = _TRIALS_GUESSED
        start, end = end, end + (1 - end) / max(expected, 1)
    return start, end


def sections_to_paste(spec: Spec, tuned: dict[str, Any]) -> str:
    """Returns the YAML of each section that has a tuned key. A tuned value is written even if it is the default."""
    best, columns = spec.with_settings(tuned), [feature.column for feature in spec.features]
    paths = [path_of_key(key, columns) for key in tuned]
    names = [name for name in TUNABLE_SECTIONS if any(path[0] == name for path in paths)]
    sections = {name: settings_of(getattr(best, name)) for name in names}
    for path in paths:
        _copy_value(path, best.model_dump(mode="json"), sections)
    return as_yaml(without_queries(sections))


def _copy_value(path: list[str], source: Any, destination: Any) -> None:
    """Copies the value at a path to nested settings that may lack it, and may lack its parents."""
    key: Any = int(path[0]) if isinstance(source, list) else path[0]
    if isinstance(destination, dict) and key not in destination:
        destination[key] = {} if path[1:] and isinstance(source[key], dict) else source[key]
    if path[1:]:
        _copy_value(path[1:], source[key], destination[key])
