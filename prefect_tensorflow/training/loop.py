"""The training loop, which decides when to step, validate, save and stop, and the logs for TensorBoard."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from prefect_tensorflow.errors import StepFailedError, TrainingFailedError
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.execution import progress as display
from prefect_tensorflow.plugins import TrainingHook
from prefect_tensorflow.registry.card import HistoryPoint, TrainingSummary
from prefect_tensorflow.storage import framing
from prefect_tensorflow.training.checkpoints import Checkpoint, Checkpoints, NamedArrays, Progress
from prefect_tensorflow.training.inputs import ValidationBatches
from prefect_tensorflow.training.learner import Schedule, TrainingBatch
from prefect_tensorflow.training.optimizers import ending_at
from prefect_tensorflow.training.problem import Problem
from prefect_tensorflow.training.trainer import Trainer

_CLEAR_GAIN = 0.001
"""The share by which the validation loss must fall to reset the count of `patience`."""
_NEGLIGIBLE_GAIN = 1e-4
"""It must also fall by this share of the untrained loss, since on easy data the loss falls for ever."""
_DIVERGENCE_FACTOR = 10
"""A training has diverged if its validation loss ends this many times above the untrained one."""
_COOL_DOWN_SHARE = 0.2
"""The steps of the cool-down that follows an early stop, as a share of those so far."""
_SECONDS_PER_EXECUTION = 1.0
"""Keeps progress and the answer to a signal prompt when steps are slow."""
_TERMINATED = threading.Event()


@dataclass
class Loop:
    """The training loop: runs the trainer's steps, and between them validates, calls hooks and saves."""

    trainer: Trainer
    problem: Problem
    schedule: Schedule
    validation: ValidationBatches | None
    checkpoints: Checkpoints
    progress: Progress
    best_weights: NamedArrays

    def __post_init__(self) -> None:
        self.settings = self.problem.spec.train
        self._hooks = [plugins.load(hook, TrainingHook, "train.hooks") for hook in self.settings.hooks]
        self._started_at = self._saved_at = time.monotonic()
        self._validated_at, self._saved_step = -math.inf, self.progress.step
        self._after_first_steps: Progress | None = None

    def run(self, batches: Iterator[TrainingBatch]) -> None:
        """Trains to the end, and saves a last checkpoint."""
        if self.validation is not None and self.progress.first_loss is None:
            self.progress = self.progress.replace(first_loss=self.trainer.validate(self.validation))
        execution_steps, earlier_seconds = 1, self.progress.seconds
        with noting_termination() as terminated:
            while not self.is_finished:
                began, steps = time.monotonic(), min(execution_steps, self._steps_to_next_event())
                loss_sum = self.trainer.advance(batches, steps, self.decay)
                affordable = math.ceil(steps / (time.monotonic() - began) * _SECONDS_PER_EXECUTION)
                execution_steps = min(affordable, self.settings.steps_per_execution)
                seconds = earlier_seconds + time.monotonic() - self._started_at
                self.progress = self.progress.replace(step=self.progress.step + steps, seconds=seconds)
                self._after_execution(loss_sum)
                self._cool_down_in_time()
                if terminated.is_set() or self.is_finished or self._is_time_to_save():
                    self._save()
                if terminated.is_set():
                    raise StepFailedError(f"Training was told to stop, and saved step {self.progress.step:,}.")
        first, history = self.progress.first_loss, self.progress.history
        last = self.progress.best_loss if self.settings.weights == "best" else history[-1].validation_loss
        if first and last and last > _DIVERGENCE_FACTOR * first:
            raise self._diverged(f"the validation loss rose from {first:.3g} to {last:.3g}")

    def _save(self) -> None:
        """Commits a checkpoint. TensorBoard's new points get a file of their own, as an object store cannot append."""
        if points := [point for point in self.progress.history if point.step > self._saved_step]:
            logs = self.problem.workspace / self.checkpoints.logs
            (logs / f"events.out.tfevents.{points[0].step:010}").write(_event_file(points))
        self.checkpoints.save(Checkpoint(self.progress, self.trainer.state(), self.best_weights))
        self._saved_at, self._saved_step = time.monotonic(), self.progress.step

    def result(self) -> tuple[int, NamedArrays]:
        """Returns the step whose weights are exported, and those weights."""
        if self.settings.weights == "best" and self.best_weights:
            return self.progress.best_step, self.best_weights
        return self.progress.step, self.trainer.exported_weights()

    def summary(self, exported_step: int, devices: str) -> TrainingSummary:
        progress, schedule = self.progress, self.schedule
        return TrainingSummary(
            steps=progress.step,
            steps_per_epoch=schedule.steps_per_epoch,
            batch_size=schedule.batch_size,
            learning_rate=schedule.learning_rate,
            exported_step=exported_step,
            validation_loss=progress.validation_loss_at(exported_step),
            stopped_early=self.has_stopped_early,
            history=progress.history,
            devices=devices,
            warm_start_version=progress.warm_start_version,
        )

    @property
    def is_finished(self) -> bool:
        has_lost_patience = self._is_out_of_patience and not self.schedule.cools_down
        return self._share_of_limit >= 1 or has_lost_patience or self.progress.stopped_by_hook

    @property
    def decay(self) -> range:
        """The steps over which the learning rate falls to zero, as far as they are known."""
        return range(*self.progress.cool_down) if self.progress.cool_down else self.schedule.decay

    @property
    def _last_step(self) -> int | None:
        return self.decay.stop if self.progress.cool_down else self.schedule.last_step

    @property
    def _share_of_limit(self) -> float:
        """How much of the limit on steps or on seconds is used up, whichever is more."""
        steps, seconds = self._last_step or math.inf, self.settings.max_seconds or math.inf
        return max(self.progress.step / steps, self.progress.seconds / seconds)

    @property
    def has_stopped_early(self) -> bool:
        return self._is_out_of_patience or self.progress.stopped_by_hook

    @property
    def _is_out_of_patience(self) -> bool:
        return self.schedule.stops_early and self.progress.misses >= self.schedule.patience

    def _cool_down_in_time(self) -> None:
        """Once the last part of a limit on seconds has begun, has the learning rate reach zero by its end."""
        now, limit, since = self.progress, self.settings.max_seconds, self._after_first_steps
        if since is None:  # The first steps trace and compile, and so say nothing of the pace.
            self._after_first_steps = now
        elif limit and now.seconds >= limit * (1 - self.schedule.decay_share):
            pace = (now.step - since.step) / (now.seconds - since.seconds)
            self._cool_down_until(now.step + math.ceil((limit - now.seconds) * pace))

    def _cool_down_until(self, end: int) -> None:
        """Has the learning rate reach zero at this step, or at an earlier limit. That step ends the training."""
        if self.schedule.cools_down and not self.is_finished:
            end = min(filter(None, [end, self.schedule.last_step, self.progress.end_by_patience]))
            decay = ending_at(self.decay, self.progress.step, end)
            self.progress = self.progress.replace(cool_down=(decay.start, decay.stop))

    def _steps_to_next_event(self) -> int:
        """Returns the steps until the next validation, checkpoint or end."""
        periods = (self.schedule.validation_steps, self.settings.checkpoint_every_steps, self._last_step)
        return min(period - self.progress.step % period for period in periods if period)

    def _is_time_to_save(self) -> bool:
        every = self.settings.checkpoint_every_steps
        is_due = time.monotonic() - self._saved_at >= self.settings.checkpoint_every_seconds
        return is_due or bool(every and self.progress.step % every == 0)

    def _after_execution(self, loss_sum: float) -> None:
        """Follows up a run of steps: checks the loss, validates if it is time, and reports progress."""
        step, history = self.progress.step, self.progress.history
        if not math.isfinite(loss_sum):
            raise self._diverged(f"the loss is no longer finite at step {step:,}")
        loss = loss_sum / (step - (history[-1].step if history else 0))
        is_last = self._share_of_limit >= 1
        if is_last or step % self.schedule.validation_steps == 0:
            validation_loss = self._validate() if is_last or self._is_validation_due() else None
            point = HistoryPoint(step=step, loss=loss, validation_loss=validation_loss)
            self.progress = self.progress.replace(history=[*history, point])
            self.trainer.reset_loss_sum()
            self.problem.watch(self.progress.history)
            answers = [hook.after_validation(step, loss, validation_loss) for hook in self._hooks]
            self.progress = self.progress.replace(stopped_by_hook=any(answers))
        self._report(loss)

    def _report(self, loss: float) -> None:
        step, best = self.progress.step, self.progress.best_loss
        total = f" of {self._last_step:,}" if self._last_step else ""
        text = f"epoch {math.ceil(step / self.schedule.steps_per_epoch)}, step {step:,}{total}, loss {loss:.4g}"
        done = self._share_of_limit
        if self.schedule.stops_early and not self.schedule.cools_down:
            done = max(done, self.progress.misses / self.schedule.patience)
        display.report(done, text if best is None else f"{text}, best validation loss {best:.4g}")

    def _is_validation_due(self) -> bool:
        """Whether the spec's delays allow a validation now."""
        wanted, now = self.settings.validation, time.monotonic()
        has_waited = self.progress.step >= wanted.delay_steps and now - self._started_at >= wanted.delay_seconds
        return has_waited and now - self._validated_at >= wanted.min_seconds_between

    def _validate(self) -> float | None:
        """Returns the validation loss, or None without validation rows. Keeps the best weights, and counts misses."""
        if self.validation is None:
            return None
        loss, best = self.trainer.validate(self.validation), self.progress.best_loss
        self._validated_at = time.monotonic()
        if not math.isfinite(loss):
            raise self._diverged(f"the validation loss is no longer finite at step {self.progress.step:,}")
        negligible = _NEGLIGIBLE_GAIN * (self.progress.first_loss or 0)
        is_gain = best is None or best - loss > max(_CLEAR_GAIN * best, negligible)
        if not self._is_out_of_patience:
            self.progress = self.progress.replace(misses=0 if is_gain else self.progress.misses + 1)
            if self._is_out_of_patience:
                end = math.ceil(self.progress.step * (1 + _COOL_DOWN_SHARE))
                self.progress = self.progress.replace(end_by_patience=end)
                self._cool_down_until(end)
        if best is None or loss < best:
            self.progress = self.progress.replace(best_step=self.progress.step, best_loss=loss)
            self.best_weights = self.trainer.exported_weights()
        return loss

    def _diverged(self, symptom: str) -> TrainingFailedError:
        advice = f"Lower train.optimizer.learning_rate, which is {self.schedule.learning_rate:g}"
        return TrainingFailedError(f"Training diverged: {symptom}. {advice}, or scale the features.")


@contextlib.contextmanager
def noting_termination() -> Iterator[threading.Event]:
    """Gives an event that SIGTERM sets in place of ending the process, so that a checkpoint can be saved first.

    All callers share the event. Only the main thread can catch a signal, so others see it while that is in here too.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) is _note_termination:
        yield _TERMINATED
        return
    before = signal.signal(signal.SIGTERM, _note_termination)
    try:
        yield _TERMINATED
    finally:
        signal.signal(signal.SIGTERM, before)
        _TERMINATED.clear()


def _note_termination(*_: object) -> None:
    _TERMINATED.set()


def _event_file(points: list[HistoryPoint]) -> bytes:
    events = [tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2")]
    for point in points:
        event = tf.compat.v1.Event(wall_time=time.time(), step=point.step)
        event.summary.value.add(tag="loss/train", simple_value=point.loss)
        if point.validation_loss is not None:
            event.summary.value.add(tag="loss/validation", simple_value=point.validation_loss)
        events.append(event)
    records = (event.SerializeToString() for event in events)
    return b"".join(framing.header(len(record)) + record + framing.checksum(record) for record in records)
