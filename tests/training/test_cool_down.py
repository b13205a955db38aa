"""How the loop ends a training that cools down. The trainer is a stand-in with a clock and losses of its own."""

from types import SimpleNamespace
from unittest import mock

import pytest

from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training import loop
from prefect_tensorflow.training.checkpoints import Progress
from prefect_tensorflow.training.learner import Schedule, Trainable

SECONDS_OF_A_STEP = 0.125


class Cooling(Trainable):
    build_network = losses = None
    decay_share, cools_down = 0.5, True


class Steps:
    """Notes the learning rate of each step, as a share of the full one."""

    def __init__(self, best_step, rates=(), seconds_to_start=0):
        self.best_step, self.rates, self.seconds_to_start = best_step, list(rates), seconds_to_start

    def advance(self, batches, steps, decay):
        for _ in range(steps):
            self.rates.append(min((decay.stop - len(self.rates)) / len(decay), 1) if decay else 1)
        return 1.0

    def validate(self, _):
        return 1 + abs(len(self.rates) - self.best_step) / 100

    def now(self):
        return len(self.rates) * SECONDS_OF_A_STEP + (self.seconds_to_start if self.rates else 0)

    reset_loss_sum = exported_weights = state = dict


def train(steps, progress=None, **settings):
    """Returns the finished loop, and the progress of each checkpoint."""
    settings = Train(batch_size=10, validation={"every_steps": 10}, checkpoint_every_steps=7, **settings)
    problem = mock.MagicMock(spec=["spec", "workspace", "watch"])
    problem.spec.train, checkpoints = settings, mock.MagicMock()
    schedule = Schedule.of(settings, 100, True, Cooling())
    with mock.patch.object(loop, "time", SimpleNamespace(monotonic=steps.now, time=steps.now)):
        training = loop.Loop(steps, problem, schedule, object(), checkpoints, progress or Progress(), {})
        training.run(iter(()))
    return training, [call.args[0].progress for call in checkpoints.save.call_args_list]


def test_when_patience_runs_out_the_rate_falls_over_a_fifth_more_steps():
    training, _ = train(steps := Steps(best_step=50))
    assert steps.rates == pytest.approx([1] * 100 + [left / 20 for left in range(20, 0, -1)])
    assert training.has_stopped_early
    assert training.progress.history[-1].step == 120


def test_a_training_that_is_resumed_in_its_cool_down_takes_the_same_steps():
    _, saved = train(unbroken := Steps(best_step=50))
    progress = next(progress for progress in saved if progress.step == 105)
    train(resumed := Steps(50, unbroken.rates[:105]), progress)
    assert resumed.rates == unbroken.rates


def test_the_rate_falls_over_the_second_half_of_a_limit_on_seconds():
    training, _ = train(steps := Steps(best_step=500), max_seconds=200 * SECONDS_OF_A_STEP)
    assert steps.rates == pytest.approx([1] * 100 + [left / 100 for left in range(100, 0, -1)])
    assert not training.has_stopped_early


@pytest.mark.parametrize("seconds_to_start", [10, 35])
def test_a_slow_start_does_not_end_the_training_before_its_time(seconds_to_start):
    train(steps := Steps(best_step=500, seconds_to_start=seconds_to_start), max_seconds=60)
    assert steps.now() == 60
    assert steps.rates[-1] < 0.01


def test_a_limit_on_seconds_does_not_put_off_the_end_that_patience_has_set():
    train(steps := Steps(best_step=50), max_seconds=210 * SECONDS_OF_A_STEP)
    assert len(steps.rates) == 120


def test_a_limit_on_steps_that_comes_first_is_kept():
    train(steps := Steps(best_step=500), max_steps=40, max_seconds=60 * SECONDS_OF_A_STEP)
    assert steps.rates == pytest.approx([1] * 20 + [left / 20 for left in range(20, 0, -1)])
