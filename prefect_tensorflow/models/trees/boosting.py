"""Grows trees with XGBoost, a stage of rounds at a time.

Each stage is a new booster that starts from the margins of the stages before. A checkpoint holds those margins, so a
resumed training has all that an unbroken one had, and ends with the same trees.
"""

import logging
import statistics
import threading
import time
from collections import ChainMap
from collections.abc import Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xgboost

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.execution import progress as display
from prefect_tensorflow.execution.cores import usable_cores
from prefect_tensorflow.models.trees.forest import Forest
from prefect_tensorflow.models.trees.parameters import Learned, least_loss, parameters_of, trees_in_a_round
from prefect_tensorflow.registry.card import HistoryPoint
from prefect_tensorflow.spec.models import TreeSettings
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.checkpoints import Checkpoint, Checkpoints, NamedArrays, Progress
from prefect_tensorflow.training.loop import noting_termination
from prefect_tensorflow.training.problem import Watch

_ROUNDS_IN_A_STAGE = 25
_PATIENCE, _VALIDATION_INTERVAL = 2.5, 0.25
"""Each is a number of rounds times the learning rate, since a larger rate gets as far in fewer rounds."""
_LEAST_PATIENCE_ROUNDS, _MOST_PATIENCE_ROUNDS, _MOST_ROUNDS_BETWEEN_VALIDATIONS = 10, 50, 5
_MOST_ROUNDS, _ROUNDS_WITHOUT_EARLY_STOPPING = 3000, 300
_CLEAR_GAIN = 0.001
"""The share by which the rounds of one patience must lower the validation loss for the training to go on.

It is a share of what can still be gained, since most of XGBoost's Poisson or Tweedie loss is a constant.
"""
_SOLVED = 0.01
"""With this share of a guess's log loss left, the classes are as good as separated. The loss would fall for ever."""
_CELLS_FOR_A_THREAD = 250_000
"""With fewer, threads spend more time waiting for each other than they save."""
Samples = dict[str, xgboost.DMatrix]
"""One fold's rows under "train" and maybe "validation", with the prior as their margins."""

log = logging.getLogger(__name__)


def patience_at(learning_rate: float) -> int:
    """Returns how many rounds without a better validation loss end a training."""
    return int(np.clip(round(_PATIENCE / learning_rate), _LEAST_PATIENCE_ROUNDS, _MOST_PATIENCE_ROUNDS))


def _loss_of(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> float:
    return float(booster.eval(matrix).rpartition(":")[2])


class _Fold:
    """The training of one forest: its rows with their margins, and its trees so far."""

    def __init__(self, samples: Samples, outputs: int) -> None:
        self.training, self.validation = samples["train"], samples.get("validation")
        self._samples, self._outputs = samples, outputs
        self._forests: list[Forest] = []
        self._newer_models: list[bytearray] = []
        """The stages that are in no forest yet. Many are read at once in little more time than one."""
        self.training_loss, self.validation_losses = 0.0, list[float]()
        """The losses of the last stage: after its last round, and after each one that was validated."""

    def forest(self) -> Forest:
        if self._newer_models:
            self._forests.append(Forest.of_models(self._newer_models, self._outputs))
            self._newer_models = []
        return Forest.joined(self._forests)

    def grow(self, parameters: dict[str, Any], rounds: int, validated: Container[int]) -> None:
        """Adds so many rounds. `validated` has those, counted from 1, after which the validation loss is wanted."""
        # `xgboost.train` would end by dropping the booster's margins, and all trees would have to be walked again.
        booster, self.validation_losses = xgboost.Booster(parameters, list(self._samples.values())), []
        for number in range(rounds):
            booster.update(self.training, number)
            if self.validation and number + 1 in validated:
                self.validation_losses.append(_loss_of(booster, self.validation))
        self.training_loss = _loss_of(booster, self.training)
        self._newer_models.append(booster.save_raw("ubj"))
        for sample in self._samples.values():
            sample.set_base_margin(booster.predict(sample, output_margin=True))

    def state(self, prefix: str) -> NamedArrays:
        margins = {split: sample.get_base_margin() for split, sample in self._samples.items()}
        return {prefix + name: array for name, array in (self.forest()._asdict() | margins).items()}

    def restore(self, state: NamedArrays, prefix: str) -> None:
        self._forests = [Forest(*(state[prefix + name] for name in Forest._fields))]
        for split, sample in self._samples.items():
            sample.set_base_margin(state[prefix + split].reshape(-1, self._outputs))


class Boosting:
    """The training of one target's forests, one for each fold.

    All stop at the same round, by the loss over all their validation rows. One small fold's best round would be mostly
    noise, and would flatter the fold's held-out predictions.
    """

    def __init__(
        self,
        model: TreeSettings,
        settings: Train,
        head: Learned,
        folds: Sequence[Samples],
        checkpoints: Checkpoints,
        signs: Sequence[int] = (),
    ) -> None:
        """`signs` has 1 for each column with which the margins may only rise, -1 where they may only fall, or 0."""
        self.model, self._settings, self._checkpoints = model, settings, checkpoints
        self.folds = [_Fold(samples, trees_in_a_round(head)) for samples in folds]
        self._validations = [samples["validation"] for samples in folds if "validation" in samples]
        self.stops_early = settings.stops_early and bool(self._validations)
        self.last_round = settings.max_steps or (_MOST_ROUNDS if self.stops_early else _ROUNDS_WITHOUT_EARLY_STOPPING)
        self._patience = patience_at(model.learning_rate)
        self._parameters = parameters_of(model, head, self.folds[0].training, signs)
        self._least_loss = (
            self._pooled([least_loss(head, rows) for rows in self._validations]) if self.stops_early else 0
        )
        self._solved_loss = -np.inf
        if self.stops_early and self._parameters["objective"].startswith(("binary:", "multi:")):
            without_trees = xgboost.Booster(self._parameters, self._validations)
            self._solved_loss = _SOLVED * self._pooled([_loss_of(without_trees, rows) for rows in self._validations])
        self.progress = Progress()
        if checkpoint := checkpoints.newest():
            self.progress = checkpoint.progress
            for number, fold in enumerate(self.folds):
                fold.restore(checkpoint.state, f"{number}/")
        self._saved = self.progress

    @property
    def forests(self) -> list[Forest]:
        """Each fold's trees to export."""
        return [fold.forest().first(self.exported_round) for fold in self.folds]

    @property
    def last_checkpoint(self) -> str:
        return self._checkpoints.entry(self.progress.step).path

    @property
    def exported_round(self) -> int:
        """The best round, if the settings ask for it and validation has found one, and otherwise the last."""
        wants_best = self._settings.weights == "best"
        return self.progress.best_step if wants_best and self.progress.best_step else self.progress.step

    @property
    def has_stopped_early(self) -> bool:
        progress, patience_began = self.progress, self.progress.step - self._patience
        if not self.stops_early or (best := progress.best_loss) is None:
            return False
        earlier = (point.validation_loss for point in progress.history if point.step <= patience_began)
        clear_gain = _CLEAR_GAIN * (best - self._least_loss)
        has_stalled = any(loss is not None and loss - best < clear_gain for loss in earlier)
        return best < self._solved_loss or progress.best_step <= patience_began or has_stalled

    @property
    def share_done(self) -> float:
        """How near the training is to the first of its limits, from 0 to 1: of rounds, of time or of patience."""
        if self.has_stopped_early:
            return 1
        progress = self.progress
        of_patience = (progress.step - progress.best_step) / self._patience if self.stops_early else 0
        of_time = progress.seconds / (self._settings.max_seconds or np.inf)
        return min(max(progress.step / self.last_round, of_time, of_patience), 1)

    def grow_stage(self, fold: int, cores: int) -> None:
        """Grows the next stage of one fold, on at most so many cores. `end_stage` follows when all folds have."""
        training, validated = self.folds[fold].training, self._validated_rounds()
        threads = min(cores, 1 + training.num_row() * training.num_col() // _CELLS_FOR_A_THREAD)
        seed = (self._settings.seed + fold) % 2**31 * _MOST_ROUNDS + self.progress.step
        self.folds[fold].grow(self._parameters | {"seed": seed, "nthread": threads}, validated[-1], validated)

    def end_stage(self, seconds: float) -> None:
        """Advances the progress by the stage that the folds have grown in so many seconds."""
        progress, steps = self.progress, [self.progress.step + rounds for rounds in self._validated_rounds()]
        by_fold = [fold.validation_losses for fold in self.folds if fold.validation]
        losses = [self._pooled(of_round) for of_round in zip(*by_fold, strict=True)]
        for step, loss in zip(steps, losses, strict=bool(losses)):
            if progress.best_loss is None or loss < progress.best_loss:
                progress = progress.replace(best_step=step, best_loss=loss)
        training_loss = statistics.fmean(fold.training_loss for fold in self.folds)
        point = HistoryPoint(step=steps[-1], loss=training_loss, validation_loss=losses[-1] if losses else None)
        history = [*progress.history, point]
        self.progress = progress.replace(step=point.step, seconds=progress.seconds + seconds, history=history)

    def save_if_due(self, is_forced: bool) -> None:
        """Commits a checkpoint if it is forced, if one of the intervals has passed, or if the training has ended."""
        now, saved, every = self.progress, self._saved, self._settings.checkpoint_every_steps
        is_due_by_time = now.seconds - saved.seconds >= self._settings.checkpoint_every_seconds
        is_due_by_steps = every and now.step // every > saved.step // every
        if is_forced or is_due_by_time or is_due_by_steps or self.share_done == 1:
            states = (fold.state(f"{number}/") for number, fold in enumerate(self.folds))
            self._checkpoints.save(Checkpoint(now, dict(ChainMap(*states)), {}))
            self._saved = now

    def _validated_rounds(self) -> list[int]:
        """Returns the rounds of the next stage, counted from 1, that are followed by a validation. The last one is."""
        step, best_step = self.progress.step, self.progress.best_step
        rounds = min(_ROUNDS_IN_A_STAGE, self.last_round - step)
        if self.stops_early and best_step < step:
            rounds = min(rounds, best_step + self._patience - step)
        interval = int(np.clip(_VALIDATION_INTERVAL / self.model.learning_rate, 1, _MOST_ROUNDS_BETWEEN_VALIDATIONS))
        return [*range(interval, rounds, interval), rounds]

    def _pooled(self, losses: Sequence[float]) -> float:
        """Returns the mean of the folds' validation losses, in which each counts by its rows."""
        return statistics.fmean(losses, [rows.num_row() for rows in self._validations])


def grow(
    boostings: Sequence[Boosting],
    watch: Watch | None = None,
    stop: threading.Event | None = None,
    free_cores: Callable[[], int] = usable_cores,
) -> None:
    """Takes all trainings to their ends, a stage at a time and side by side, which uses cores best on small tables.

    It can run in any thread beside other work. Each stage takes as many cores as `free_cores` then gives. After `stop`
    is set or SIGTERM has come, the trainings finish their stage and save it, and `StepFailedError` is raised.
    """
    if step := max(boosting.progress.step for boosting in boostings):
        log.info("Resuming from the checkpoint of step %d.", step)
    with noting_termination() as terminated:
        while unfinished := [boosting for boosting in boostings if boosting.share_done < 1]:
            done = np.mean([boosting.share_done for boosting in boostings])
            display.report(float(done), f"trees, round {unfinished[0].progress.step:,}")
            started, cores = time.monotonic(), max(free_cores(), 1)
            folds = [(boosting, fold) for boosting in unfinished for fold in range(len(boosting.folds))]
            with ThreadPoolExecutor(cores) as pool:
                stages = [pool.submit(each.grow_stage, fold, max(cores // len(folds), 1)) for each, fold in folds]
            for stage in stages:
                stage.result()
            seconds, must_stop = time.monotonic() - started, terminated.is_set() or bool(stop and stop.is_set())
            for boosting in unfinished:
                boosting.end_stage(seconds)
                if watch:
                    watch(boosting.progress.history)
                boosting.save_if_due(must_stop)
            if must_stop:
                raise StepFailedError(f"Training was told to stop, and saved step {unfinished[0].progress.step:,}.")
