"""Runs trials until the budget is spent. Each trains in a process of its own, and commits an entry of its own.

Several workers can run one search. A trial's settings then follow from all but the few trials just before it, so
they do not depend on which worker was quicker.
"""

import itertools
import logging
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.runs import LatestEntry, RunContext, latest_path
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import HistoryPoint
from prefect_tensorflow.results import Trial, Tuning, best_of
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.loading import as_yaml, settings_of
from prefect_tensorflow.spec.models import AutoModel
from prefect_tensorflow.spec.tuning import TUNABLE_SECTIONS, Dimension, Tune, path_of_key
from prefect_tensorflow.storage import entries
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.sources import without_queries
from prefect_tensorflow.training.checkpoints import Checkpoints
from prefect_tensorflow.training.cluster import Machine
from prefect_tensorflow.tuning.claims import Claims
from prefect_tensorflow.tuning.members import TRIALS_PER_COMBINATION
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


class _OpenTrial(NamedTuple):
    """A trial that may begin, or that another worker is at."""

    number: int
    settings: dict[str, Any]
    known: list[Trial]
    """The first trials, from which it was proposed and against which it may be pruned."""


class Search:
    """The trials of one spec on one dataset. The budget is no part of their names, so a larger one goes on."""

    def __init__(self, run: RunContext, spec: Spec, dataset: Dataset, training_of: Callable[[Spec], str]) -> None:
        """`training_of` gives the fingerprint of all that a spec's weights depend on."""
        self._run, self._spec, self._dataset, self._training_of = run, spec, dataset, training_of
        self._workspace, self._space = run.workspace, space_of(spec)
        self.inputs = SearchInputs(weights=training_of(spec), space=self._space)
        self._kind = f"{KIND}/{self.inputs.fingerprint}"
        self._workers = spec.steps.train.parallel_trials or 1
        self.claims = Claims(self._workspace, self.inputs.fingerprint, self._workers)
        self._ended: dict[int, Trial] = {}
        self._proposed: dict[int, dict[str, Any] | None] = {}
        self._begun_here: set[str] = set()
        """The trainings whose checkpoints this search has made, and may therefore remove."""

    def run(self) -> Tuning:
        """Goes on from the stored trials to the end of the budget, and returns all trials."""
        self._check_that_it_can_run()
        trials, open_trials = self._state()
        if trials:
            log.info("Tuning goes on from %d stored trials.", len(trials))
        while open_trials:
            by_name = {str(each.number): each for each in open_trials}
            with self.claims.first_free(by_name) as name:
                if name and not self._ended_trial(by_name[name].number):
                    self._try(by_name[name])
            trials, open_trials = self._state()
            self._remove_beaten_checkpoints(trials)
        if not (best := best_of(trials)):
            cause = f"The first had the spec's settings. {trials[0].reason}"
            raise InvalidSpecError(f"tune: no trial gave a model. {cause}")
        return Tuning(trials=trials, best=best.number, yaml=sections_to_paste(self._spec, best.settings))

    def entry(self, number: int) -> Entry:
        return Entry(workspace=self._workspace, kind=self._kind, inputs={"number": number}, name=str(number))

    def clear(self) -> None:
        """Removes the trials and their checkpoints, so that the search starts anew."""
        Checkpoints(self._workspace, self._training_of(self._spec)).clear()
        folder = self._workspace / entries.FOLDER / self._kind
        for number in (int(child.name) for child in folder.children() if child.name.isdecimal()):
            if stored := self.entry(number).load(_Stored):
                Checkpoints(self._workspace, stored.training).clear()
        folder.remove()

    def _state(self) -> tuple[list[Trial], list[_OpenTrial]]:
        """Returns the trials that have ended and those that are open, each in order. With none open, all is done."""
        ended: list[Trial] = []
        open_trials: list[_OpenTrial] = []
        all_settings: list[dict[str, Any]] = []
        for number in itertools.count(1):
            seen = self._trials_seen_by(number)
            if (open_trials and open_trials[0].number <= seen) or self._is_spent(number, ended[:seen]):
                break
            if trial := self._ended_trial(number):
                ended.append(trial)
                all_settings.append(trial.settings)
            elif (settings := self._proposal(number, ended[:seen], all_settings[seen:])) is not None:
                open_trials.append(_OpenTrial(number, settings, ended[:seen]))
                all_settings.append(settings)
            else:
                break
        return ended, open_trials

    def _trials_seen_by(self, number: int) -> int:
        """Returns how many of the first trials must have ended before this one is proposed."""
        budget, is_blend = self._spec.tune, isinstance(self._spec.model, AutoModel)
        if is_blend and budget.trials and number == budget.trials - budget.trials % TRIALS_PER_COMBINATION:
            return number - 1  # The last combination of the members' best settings is to draw on all trials.
        # More trials are open than there are workers, so that a slow one does not keep the others waiting.
        seen = number - 1 - 2 * (self._workers - 1)
        needs_a_time = budget.max_seconds is not None and number > self._workers
        return max(seen, 1 if needs_a_time else 0)

    def _ended_trial(self, number: int) -> Trial | None:
        if number not in self._ended and (stored := self.entry(number).load(_Stored)):
            self._ended[number] = stored.trial
        return self._ended.get(number)

    def _check_that_it_can_run(self) -> None:
        if not self._dataset.rows_in("validation"):
            advice = "Raise data.split.validation, or leave tune out."
            raise InvalidSpecError(f"tune: trials are compared on validation rows, and there are none. {advice}")
        if Machine.here():
            advice = "Tune on one machine, and paste the best settings into the spec."
            raise InvalidSpecError(f"tune: trials do not run on a TF_CONFIG cluster. {advice}")

    def _is_spent(self, number: int, known: list[Trial]) -> bool:
        """Whether the budget leaves no room for the trial with this number."""
        budget = self._spec.tune
        is_late = budget.max_seconds is not None and sum(self._seconds_before(number, known)) >= budget.max_seconds
        return is_late or number - 1 == budget.trials

    def _seconds_before(self, number: int, known: list[Trial]) -> list[float]:
        """Returns what each earlier trial adds to the search's time. One that is not known counts as a usual one."""
        seconds = [trial.seconds / self._workers for trial in known]
        return seconds + [statistics.fmean(seconds or [0])] * (number - 1 - len(known))

    def _proposal(self, number: int, known: list[Trial], pending: list[dict[str, Any]]) -> dict[str, Any] | None:
        """Returns a trial's settings. The first has none, so tuning never does worse than the spec's own."""
        from prefect_tensorflow.tuning.sampling import propose  # Optuna is slow to import.

        if number not in self._proposed:
            self._proposed[number] = propose(self._spec, self._space, known, pending) if number > 1 else {}
            if self._proposed[number] is None:
                log.info("Tuning ends, as the space has no untried settings left.")
        return self._proposed[number]

    def _try(self, planned: _OpenTrial) -> None:
        """Trains with a trial's settings, from their checkpoint if there is one, and commits the trial."""
        number, settings, known = planned
        spec, started = self._spec.with_settings(settings), time.monotonic()
        training = self._training_of(spec)
        checkpoints = Checkpoints(self._workspace, training)
        if not checkpoints.paths():
            self._begun_here.add(training)
        finished = curves_to_beat(known)
        arguments = {"dataset": self._dataset, "workspace": self._workspace, "fingerprint": training}
        share = share_of_next_trial(self._spec.tune, self._seconds_before(number, known))
        try_out = ChildFunction("prefect_tensorflow.models.fit:try_out", uses_gpu=spec.may_use_gpu)
        with progress.part(*share, title=f"trial {number}"):
            outcome = self._run.call(try_out, spec=spec, finished=finished, **arguments)
        if not self.claims.still_holds(str(number)):
            self._begun_here.discard(training)
            log.warning("Another worker has taken trial %d over while this one was out of reach.", number)
            return
        trial = Trial(number=number, settings=settings, seconds=time.monotonic() - started, **outcome)
        entry = self.entry(trial.number)
        is_best = best_of(sorted([*self._state()[0], trial], key=lambda each: each.number)) is trial
        uses = [*checkpoints.paths(), checkpoints.logs] if is_best else []
        entry.attempt().commit(_Stored(trial=trial, training=training), uses=uses)
        # So that `clean` spares a search that has not finished.
        self._workspace.commit(latest_path(KIND), LatestEntry(entry=entry.path))
        log.info("%s", trial.in_words(self._spec.tune.trials, is_best))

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
