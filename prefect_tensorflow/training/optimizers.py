"""The optimizer that a spec asks for, and the course of its learning rate."""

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


class _Trapezoid(keras.optimizers.schedules.LearningRateSchedule):
    """A learning rate that rises over the first steps, stays level, and falls over the last ones."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        schedule, done, share = self._schedule, tf.cast(step, tf.float32), tf.constant(1.0)
        if schedule.warmup_steps:
            share = tf.minimum(share, (done + 1) / schedule.warmup_steps)
        if schedule.decay:
            share = tf.minimum(share, (schedule.decay.stop - done) / len(schedule.decay))
        return schedule.learning_rate * share


def build_optimizer(settings: Train, schedule: Schedule) -> keras.Optimizer:
    """Returns a new optimizer, which has no variables yet."""
    is_level = not (schedule.warmup_steps or schedule.decay)
    config = settings.optimizer.model_dump(by_alias=False)
    config["learning_rate"] = schedule.learning_rate if is_level else _Trapezoid(schedule)
    name = config.pop("type")
    classes = {"adam": FusedAdam, "adamw": FusedAdam, "sgd": keras.optimizers.SGD, "ftrl": keras.optimizers.Ftrl}
    optimizer = classes[name](**config)
    return keras.optimizers.LossScaleOptimizer(optimizer) if settings.mixed_precision == "float16" else optimizer
