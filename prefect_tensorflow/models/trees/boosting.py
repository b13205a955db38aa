"""Grows trees with XGBoost, a stage of rounds at a time.

Each stage is a new booster that starts from the margins of the stages before. A checkpoint holds those margins, so a
resumed training has all that an unbroken one had, and ends with the same trees.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xgboost

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.execution import progress as display
from prefect_tensorflow.execution.cores import usable_cores
from prefect_tensorflow.models.trees.features import BINS, MISSING_BIN
from prefect_tensorflow.models.trees.forest import Forest
from prefect_tensorflow.objectives.head import Head
from prefect_tensorflow.objectives.regression import TWEEDIE_POWER
from prefect_tensorflow.registry.card import HistoryPoint
from prefect_tensorflow.spec.models import TreeSettings
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.checkpoints import Checkpoint, Checkpoints, Progress
from prefect_tensorflow.training.loop import noting_termination
from prefect_tensorflow.training.problem import Watch

_ROUNDS_IN_A_STAGE = 25
_PATIENCE_ROUNDS = 50
_MOST_ROUNDS, _ROUNDS_WITHOUT_EARLY_STOPPING = 3000, 300
_SOLVED = 0.01
"""With this share of a guess's log loss left, the classes are as good as separated. The loss would fall for ever."""
_CELLS_FOR_A_THREAD = 250_000
"""With fewer, threads spend more time waiting for each other than they save."""
_MOST_CLASSES = 100
"""Each round grows a tree for each class."""
ALWAYS_OFFERED = 1e6
"""The weight, among columns of weight 1, of one that each split may choose."""
_LOSSES: dict[str | None, dict[str, Any]] = {
    "cross_entropy": {"objective": "binary:logistic"},
    "binary_cross_entropy": {"objective": "binary:logistic"},
    "squared_error": {"objective": "reg:squarederror"},
    "poisson": {"objective": "count:poisson"},
    "tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": TWEEDIE_POWER},
}
"""The heads' losses in XGBoost's terms."""
_Samples = dict[str, xgboost.DMatrix]

log = logging.getLogger(__name__)


def obstacle_to_trees(head: Head) -> str | None:
    """Returns why trees cannot learn what this head predicts, or None if they can."""
    for part in head.parts:
        if part.head.standard_loss not in _LOSSES:
            return "trees cannot learn this task"
        if len(part.head.labels) > _MOST_CLASSES:
            return f"trees take at most {_MOST_CLASSES} classes, not {len(part.head.labels):,}"
    return None


def trees_in_a_round(head: Head) -> int:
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


def matrix_of(bins: np.ndarray, is_category: np.ndarray, **columns: Any) -> xgboost.DMatrix:
    """Returns bins as XGBoost takes them. `columns` are its `label`, `weight`, `base_margin` and the like."""
    types = ["c" if is_one else "q" for is_one in is_category]
    return xgboost.DMatrix(bins, missing=MISSING_BIN, feature_types=types, enable_categorical=True, **columns)


def _column_share(share: float, matrix: xgboost.DMatrix) -> float:
    """Returns the share of all columns that holds those which are `ALWAYS_OFFERED`, and `share` of the others."""
    if not (always := np.count_nonzero(matrix.get_float_info("feature_weights") == ALWAYS_OFFERED)):
        return share
    others = max(int(share * (matrix.num_col() - always)), 1)
    return min((always + others + 0.5) / matrix.num_col(), 1)  # XGBoost rounds the number of columns down.


def _loss_of(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> float:
    return float(booster.eval(matrix).rpartition(":")[2])


class Boosting:
    """The training of one forest. `samples` has "train" and maybe "validation", with the prior as their margins."""

    def __init__(
        self,
        model: TreeSettings,
        settings: Train,
        head: Head,
        samples: _Samples,
        checkpoints: Checkpoints,
        signs: Sequence[int] = (),
    ) -> None:
        """`signs` has 1 for each column with which the margins may only rise, -1 where they may only fall, or 0."""
        self.model, self.settings, self.samples, self._checkpoints = model, settings, samples, checkpoints
        self.stops_early = settings.stops_early and "validation" in samples
        self.last_round = settings.max_steps or (_MOST_ROUNDS if self.stops_early else _ROUNDS_WITHOUT_EARLY_STOPPING)
        self.progress, self._forests = Progress(), list[Forest]()
        self._outputs, loss = trees_in_a_round(head), _LOSSES[head.standard_loss]
        if head.standard_loss == "cross_entropy" and len(head.labels) > 2:
            loss = {"objective": "multi:softprob", "num_class": len(head.labels)}
        self._parameters = loss | {
            "eta": model.learning_rate,
            "max_depth": model.max_depth,
            "min_child_weight": model.min_child_weight,
            "subsample": model.row_share,
            "colsample_bynode": _column_share(model.column_share, samples["train"]),
            "lambda": model.l2,
            "max_bin": BINS,
            "base_score": 0.5,  # Unused beside margins, but otherwise estimated anew in each stage.
        }
        if any(signs):
            self._parameters["monotone_constraints"] = tuple(signs)
        self._solved_loss = -np.inf
        if self.stops_early and loss["objective"].startswith(("binary:", "multi:")):
            without_trees = xgboost.train(self._parameters, samples["train"], 0)
            self._solved_loss = _SOLVED * _loss_of(without_trees, samples["validation"])
        if checkpoint := checkpoints.newest():
            self._restore(checkpoint)
        self._saved = self.progress

    @property
    def forest(self) -> Forest:
        """The trees to export."""
        return Forest.joined(self._forests).first(self.exported_round)

    @property
    def last_checkpoint(self) -> str:
        return self._checkpoints.entry(self.progress.step).path

    @property
    def exported_round(self) -> int:
        """The best round, if the settings ask for it and validation has found one, and otherwise the last."""
        wants_best = self.settings.weights == "best"
        return self.progress.best_step if wants_best and self.progress.best_step else self.progress.step

    @property
    def has_stopped_early(self) -> bool:
        progress = self.progress
        is_solved = progress.best_loss is not None and progress.best_loss < self._solved_loss
        return self.stops_early and (is_solved or progress.step - progress.best_step >= _PATIENCE_ROUNDS)

    @property
    def share_done(self) -> float:
        """How near the training is to the first of its limits, from 0 to 1: of rounds, of time or of patience."""
        if self.has_stopped_early:
            return 1
        progress = self.progress
        of_patience = (progress.step - progress.best_step) / _PATIENCE_ROUNDS if self.stops_early else 0
        of_time = progress.seconds / (self.settings.max_seconds or np.inf)
        return min(max(progress.step / self.last_round, of_time, of_patience), 1)

    def grow_stage(self, cores: int) -> None:
        """Adds a stage of rounds, on at most so many cores."""
        first, training = self.progress.step, self.samples["train"]
        threads = min(cores, 1 + training.num_row() * training.num_col() // _CELLS_FOR_A_THREAD)
        losses: dict[str, Any] = {}
        booster = xgboost.train(
            self._parameters | {"seed": self.settings.seed * _MOST_ROUNDS + first, "nthread": threads},
            training,
            min(_ROUNDS_IN_A_STAGE, self.last_round - first),
            evals=[(sample, split) for split, sample in self.samples.items() if split != "train"],
            evals_result=losses,
            verbose_eval=False,
        )
        self._forests.append(Forest.of_booster(booster, self._outputs))
        validation_losses = next(iter(losses["validation"].values())) if losses else []
        self._note_losses(booster.num_boosted_rounds(), _loss_of(booster, training), validation_losses)
        for sample in self.samples.values():
            sample.set_base_margin(booster.predict(sample, output_margin=True))

    def save_if_due(self, is_forced: bool) -> None:
        """Commits a checkpoint if it is forced, if one of the intervals has passed, or if the training has ended."""
        now, saved, every = self.progress, self._saved, self.settings.checkpoint_every_steps
        is_due_by_time = now.seconds - saved.seconds >= self.settings.checkpoint_every_seconds
        is_due_by_steps = every and now.step // every > saved.step // every
        if is_forced or is_due_by_time or is_due_by_steps or self.share_done == 1:
            margins = {f"margins/{split}": sample.get_base_margin() for split, sample in self.samples.items()}
            self._checkpoints.save(Checkpoint(now, Forest.joined(self._forests)._asdict() | margins, {}))
            self._saved = now

    def _note_losses(self, rounds: int, training: float, validation: list[float]) -> None:
        """Advances the progress by a stage, given its last training loss and each round's validation loss."""
        progress = self.progress
        for step, loss in enumerate(validation, progress.step + 1):
            if progress.best_loss is None or loss < progress.best_loss:
                progress = progress.replace(best_step=step, best_loss=loss)
        step = progress.step + rounds
        point = HistoryPoint(step=step, loss=training, validation_loss=validation[-1] if validation else None)
        self.progress = progress.replace(step=step, history=[*progress.history, point])

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.progress = checkpoint.progress
        self._forests = [Forest(*(checkpoint.state[name] for name in Forest._fields))]
        for split, sample in self.samples.items():
            sample.set_base_margin(checkpoint.state[f"margins/{split}"].reshape(-1, self._outputs))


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
            with ThreadPoolExecutor(cores) as pool:
                list(pool.map(Boosting.grow_stage, unfinished, [max(cores // len(unfinished), 1)] * len(unfinished)))
            seconds, must_stop = time.monotonic() - started, terminated.is_set() or bool(stop and stop.is_set())
            for boosting in unfinished:
                boosting.progress = boosting.progress.replace(seconds=boosting.progress.seconds + seconds)
                if watch:
                    watch(boosting.progress.history)
                boosting.save_if_due(must_stop)
            if must_stop:
                raise StepFailedError(f"Training was told to stop, and saved step {unfinished[0].progress.step:,}.")
