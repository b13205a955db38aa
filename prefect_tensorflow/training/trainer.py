"""A network, its optimizer, and the compiled functions that change them. One loop serves every strategy."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state

from prefect_tensorflow.features.noise import Noise
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.checkpoints import NamedArrays, by_name, in_order
from prefect_tensorflow.training.devices import Devices
from prefect_tensorflow.training.inputs import ValidationBatches
from prefect_tensorflow.training.learner import Schedule, Trainable, TrainingBatch
from prefect_tensorflow.training.optimizers import LearningRate, build_optimizer
from prefect_tensorflow.training.row_updates import RowUpdates

_SLOWEST_DECAY = 0.999
_ROWS_UPDATED_AT_ONCE = 4096
_STEPS_THAT_REPAY_XLA = 1000
"""On a CPU, compiling takes seconds and saves about a millisecond in each step."""


def build_network(
    learner: Trainable,
    example: TrainingBatch,
    seed: int,
    scope: AbstractContextManager[Any],
    dtype_policy: str = "float32",
) -> keras.Model:
    """Returns a new network with its weights, which follow from the seed alone. `scope` says where they live."""
    # Names and first weights must not depend on what this process built before. Keras' own `clear_session` and
    # `set_random_seed` would also empty TensorFlow's caches, under the operations that other threads are running.
    global_state.GLOBAL_STATE_TRACKER.__dict__.clear()  # Its attributes belong to this thread alone.
    random.seed(seed)
    np.random.seed(seed)
    keras.config.set_dtype_policy(dtype_policy)
    # Keras seeds each layer from Python's shared generator, from which other threads may draw at any moment. It has
    # no public way around either, so pyproject.toml admits only the versions on which these lines are tested.
    with scope, mock.patch("keras.src.random.seed_generator.python_random", random.Random(seed)):
        network = learner.build_network()
        learner.losses(network, example, None)
    return network


class Trainer:
    """Takes the steps of gradient descent on a network, and keeps a moving average of its weights."""

    def __init__(
        self, learner: Trainable, settings: Train, schedule: Schedule, devices: Devices, example: TrainingBatch
    ) -> None:
        self._learner, self._settings, self._schedule = learner, settings, schedule
        self._devices, self._strategy = devices, devices.strategy
        self.dtype_policy = f"mixed_{settings.mixed_precision}" if settings.mixed_precision else "float32"
        self.network = build_network(learner, example, settings.seed, self._strategy.scope(), self.dtype_policy)
        with self._strategy.scope():
            self._rate = LearningRate(schedule)
            self._optimizer = build_optimizer(settings, self._rate)
            # Not with several devices, which exchange dense gradients, nor with loss scaling, which skips whole steps.
            may_update_rows = devices.count == 1 and settings.mixed_precision != "float16"
            at_once = schedule.batch_size if learner.has_fixed_shapes else _ROWS_UPDATED_AT_ONCE
            self._by_rows = [
                RowUpdates(table, build_optimizer(settings, self._rate), at_once)
                for table in (learner.large_tables(self.network) if may_update_rows else ())
            ]
            tables = {id(updates.table) for updates in self._by_rows}
            self._dense = [variable for variable in self.network.trainable_variables if id(variable) not in tables]
            self._optimizer.build(self._dense)
            self._trained = [variable.value for variable in self._dense]
            self._averages: list[tf.Variable] = []
            if settings.average_weights:
                self._averages = [tf.Variable(value, trainable=False) for value in self._trained]
            self._step = tf.Variable(0, trainable=False, dtype=tf.int64)
            self._loss_sum = tf.Variable(0, trainable=False, dtype=tf.float64)
        self._state = {
            **{f"network/{name}": variable.value for name, variable in by_name(self.network.variables).items()},
            **{f"optimizer/{name}": variable.value for name, variable in by_name(self._optimizer.variables).items()},
            **{f"average/{name}": average for name, average in zip(by_name(self._dense), self._averages, strict=False)},
            **{name: slot for updates in self._by_rows for name, slot in updates.state.items()},
            "step": self._step,
            "loss_sum": self._loss_sum,
        }

        may_compile = (
            (devices.kind == "GPU" or schedule.likely_steps > _STEPS_THAT_REPAY_XLA)
            if settings.xla is None
            else settings.xla
        )
        xla = may_compile and learner.can_compile and (settings.xla or learner.suits_xla(devices.kind))
        # XLA cannot compile the exchange between devices, so with several it gets the gradients only.
        is_alone = devices.count == 1
        compiled = tf.function(jit_compile=True, autograph=False)
        self._compiled_gradients = compiled(self._gradients) if xla and not is_alone else self._gradients
        self._compiled_step = compiled(self._one_step) if xla and is_alone else self._one_step
        # The optimizer can always be compiled: the weights' shapes are fixed even where a batch's are not.
        compiles_update = may_compile and is_alone and not xla
        self._compiled_update = compiled(self._update) if compiles_update else self._update
        self._compiled_average = compiled(self._average) if compiles_update else self._average

    def advance(self, batches: Iterator[TrainingBatch], steps: int, decay: range) -> float:
        """Takes so many steps, and returns the sum of all steps' losses since `reset_loss_sum`.

        The learning rate falls over the steps of `decay`.
        """
        self._devices.broadcast([steps, decay.start, decay.stop])
        self._rate.fall_over(decay)
        return float(self._advance(batches, tf.constant(steps)))

    def assist(self, batches: Iterator[TrainingBatch]) -> None:
        """Takes each step that the chief takes, until it calls `release_workers`."""
        while True:
            steps, *decay = self._devices.broadcast([0, 0, 0])
            if not steps:
                return
            self._rate.fall_over(range(*decay))
            self._advance(batches, tf.constant(steps))

    def release_workers(self) -> None:
        """Tells the cluster's other machines that training is over, which ends their `assist`."""
        self._devices.broadcast([0, 0, 0])

    def reset_loss_sum(self) -> None:
        self._loss_sum.assign(0)

    def validate(self, validation: ValidationBatches) -> float:
        """Returns the mean loss of the weights that would be exported."""
        self._swap_averages()
        loss = float(self._mean_loss(validation.batches, validation.per_pass))
        self._swap_averages()
        return loss

    def exported_weights(self) -> NamedArrays:
        """Returns the network's weights, with the moving average in place of each that has one."""
        averages = {id(value): average for value, average in zip(self._trained, self._averages, strict=False)}
        weights = by_name(self.network.weights)
        return {name: averages.get(id(weight.value), weight.value).numpy() for name, weight in weights.items()}

    def start_from(self, weights: list[np.ndarray]) -> None:
        """Sets the network's weights and their moving averages, for a warm start."""
        self.network.set_weights(weights)
        for average, value in zip(self._averages, self._trained, strict=False):
            average.assign(value.numpy())

    def state(self) -> NamedArrays:
        """Returns every variable that a checkpoint must hold, by name."""
        return {name: variable.numpy() for name, variable in self._state.items()}

    def restore(self, state: NamedArrays) -> None:
        for variable, value in zip(self._state.values(), in_order(state, self._state), strict=True):
            variable.assign(value)

    @tf.function(autograph=False)
    def _advance(self, batches: Iterator[TrainingBatch], steps: tf.Tensor) -> tf.Tensor:
        def body(done: tf.Tensor) -> list[tf.Tensor]:
            self._compiled_step(next(batches))
            return [done + 1]

        tf.while_loop(lambda done: done < steps, body, [0])
        return self._loss_sum.read_value()

    def _one_step(self, batch: TrainingBatch) -> None:
        loss = self._strategy.reduce("SUM", self._strategy.run(self._step_on_device, (batch,)), axis=None)
        self._loss_sum.assign_add(tf.cast(loss, tf.float64))
        self._compiled_average()

    def _average(self) -> None:
        """Counts the step, and updates the moving averages of the weights."""
        step = tf.cast(self._step.assign_add(1), tf.float32)
        # Over about the last tenth of the steps, so that the average keeps up with a short training.
        decay = tf.minimum(step / (step + 9), _SLOWEST_DECAY)
        for average, value in zip(self._averages, self._trained, strict=False):
            average.assign_add((1 - decay) * (value - average))

    def _step_on_device(self, batch: TrainingBatch) -> tf.Tensor:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        loss, gradients = self._compiled_gradients(batch, self._step.read_value(), replica)
        self._compiled_update(gradients[: len(self._dense)])
        # Apart from the others, since the number of ids may differ from step to step.
        for updates, (ids, rows) in zip(self._by_rows, gradients[len(self._dense) :], strict=True):
            updates.apply(ids, rows, self._step)
        return loss

    def _update(self, gradients: list[Any]) -> None:
        self._optimizer.apply(gradients, self._dense)

    def _losses(self, batch: TrainingBatch, noise: Noise | None) -> tf.Tensor:
        """Returns each row's weighted loss, and 0 for the rows that only fill the batch up."""
        return self._learner.losses(self.network, batch, noise) * batch["counts"] * batch.get("weights", 1.0)

    def _gradients(self, batch: TrainingBatch, step: tf.Tensor, replica: tf.Tensor) -> tuple[tf.Tensor, list[Any]]:
        """Returns one device's share of the loss, and the gradients: dense ones, then (ids, rows) for each table."""
        replicas = self._devices.count
        noise = Noise(self._settings.seed, step, replica)
        with tf.GradientTape() as tape:
            losses = self._losses(batch, noise)
            penalty = sum(tf.cast(loss, tf.float32) for loss in self.network.losses) / replicas
            loss = tf.reduce_sum(losses) / self._schedule.batch_size + penalty
            scaled = self._optimizer.scale_loss(loss)
        weights = [self._dense, [updates.table for updates in self._by_rows]]
        dense, by_rows = tape.gradient(scaled, weights, unconnected_gradients="zero")
        return loss, [*map(tf.convert_to_tensor, dense), *((rows.indices, rows.values) for rows in by_rows)]

    @tf.function(autograph=False)
    def _mean_loss(self, batches: Iterator[TrainingBatch], count: int) -> tf.Tensor:
        def add_batch(done: tf.Tensor, total: tf.Tensor) -> list[tf.Tensor]:
            batch = next(batches)
            loss_and_rows = [tf.reduce_sum(self._losses(batch, None)), tf.reduce_sum(batch["counts"])]
            return [done + 1, total + tf.cast(loss_and_rows, tf.float64)]

        start = [0, tf.zeros([2], tf.float64)]
        _, total = tf.while_loop(lambda done, _: done < count, add_batch, start, parallel_iterations=1)
        return total[0] / total[1]

    @tf.function(autograph=False)
    def _swap_averages(self) -> None:
        """Exchanges the weights with their moving averages. A second call undoes it."""
        for average, value in zip(self._averages, self._trained, strict=False):
            held = value.read_value()
            value.assign(average.read_value())
            average.assign(held)
