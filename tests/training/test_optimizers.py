import keras
import numpy as np
import pytest
import tensorflow as tf

from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.learner import Learner, Schedule
from prefect_tensorflow.training.optimizers import LearningRate, build_optimizer, ending_at


class Plain(Learner):
    build_network = prepare = losses = predict = None


def positions(optimizer, gradients):
    variable = keras.Variable(np.ones(gradients.shape[1], np.float32))
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient, tf.float32)], [variable])
        yield variable.numpy()


@pytest.mark.parametrize("chosen", [{"type": "adam", "beta_2": 0.9, "epsilon": 0.01}, {"type": "adamw"}])
def test_the_fused_update_is_that_of_keras(chosen):
    settings = Train(optimizer=chosen | {"learning_rate": 0.1, "global_clipnorm": 2})
    config = settings.optimizer.model_dump(exclude={"type"})
    theirs = keras.optimizers.get({"class_name": chosen["type"], "config": config})
    ours = build_optimizer(settings, LearningRate(Schedule.of(settings, 100, True, Plain(None))))
    gradients = np.random.default_rng(0).normal(size=(6, 4))
    np.testing.assert_allclose(list(positions(ours, gradients)), list(positions(theirs, gradients)), atol=1e-5)


def test_the_rate_rises_stays_level_and_falls_until_the_last_step():
    settings, learner = Train(max_steps=8, optimizer={"type": "sgd", "learning_rate": 1}), Plain(None)
    learner.warmup_steps, learner.decay_share = 2, 0.5
    optimizer = build_optimizer(settings, LearningRate(Schedule.of(settings, 100, True, learner)))
    rates = -np.diff(np.concatenate([[1], *positions(optimizer, np.ones((8, 1)))]))
    assert rates.tolist() == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_the_rate_stays_level_without_a_limit_on_steps():
    learner = Plain(None)
    learner.decay_share = 0.5
    assert not Schedule.of(Train(max_seconds=5), 100, True, learner).decay


@pytest.mark.parametrize(
    ("planned", "expected"), [(range(0), [1, 0.75, 0.5, 0.25]), (range(2, 18), [0.5, 0.375, 0.25, 0.125])]
)
def test_a_cool_down_goes_on_from_the_present_rate(planned, expected):
    settings, learner = Train(max_seconds=5, optimizer={"type": "sgd", "learning_rate": 1}), Plain(None)
    learner.cools_down = True
    rate = LearningRate(Schedule.of(settings, 100, True, learner))
    assert rate(1000) == 1
    rate.fall_over(ending_at(planned, step=10, end=14))
    assert [float(rate(step)) for step in range(10, 14)] == expected
