"""The optimizer that a spec asks for, and the course of its learning rate."""

from typing import Self

import keras
import tensorflow as tf

from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.learner import Schedule


class FusedAdam(keras.optimizers.Adam):
    """Adam, and with a weight decay AdamW, as one TensorFlow operation for each variable.

    Keras spells the same update out in some thirty, which a small network takes longer to trace than to train with.
    """

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        index, step = self._get_variable_index(variable), tf.cast(self._iterations.value + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class LearningRate(keras.optimizers.schedules.LearningRateSchedule):
    """A learning rate that rises over the first steps, stays level, and falls over the last ones."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._decay = tf.Variable(tf.zeros(2), trainable=False)
        self.fall_over(schedule.decay)

    def fall_over(self, steps: range) -> None:
        """Sets the steps over which the rate falls to zero. With none, it stays level."""
        self._decay.assign([steps.stop, len(steps)])

    def for_keras(self) -> Self | float:
        """Returns the schedule, or a plain number if the rate never changes."""
        schedule = self._schedule
        return self if schedule.warmup_steps or schedule.decay or schedule.cools_down else schedule.learning_rate

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        schedule, done, share = self._schedule, tf.cast(step, tf.float32), tf.constant(1.0)
        if schedule.warmup_steps:
            share = tf.minimum(share, (done + 1) / schedule.warmup_steps)
        if schedule.decay or schedule.cools_down:
            end, length = tf.unstack(self._decay.read_value())
            share = tf.where(length > 0, tf.minimum(share, (end - done) / length), share)
        return schedule.learning_rate * share


def ending_at(decay: range, step: int, end: int) -> range:
    """Returns the decay that goes on from this one's rate at `step`, and reaches zero at `end`."""
    share = min((decay.stop - step) / len(decay), 1) if decay else 1
    return range(end - round((end - step) / share), end)


def build_optimizer(settings: Train, rate: LearningRate) -> keras.Optimizer:
    """Returns a new optimizer, which has no variables yet."""
    config = settings.optimizer.model_dump(by_alias=False)
    config["learning_rate"] = rate.for_keras()
    name = config.pop("type")
    classes = {"adam": FusedAdam, "adamw": FusedAdam, "sgd": keras.optimizers.SGD, "ftrl": keras.optimizers.Ftrl}
    optimizer = classes[name](**config)
    return keras.optimizers.LossScaleOptimizer(optimizer) if settings.mixed_precision == "float16" else optimizer
