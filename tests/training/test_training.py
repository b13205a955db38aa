import itertools
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from families import trained_model
from support import (
    assert_same_weights,
    chain,
    customers,
    interrupt,
    new_run,
    output_of,
    run_steps,
    serving,
    spec_in,
    weights_of,
    write_csv,
)

from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training import inputs
from prefect_tensorflow.training.learner import Learner, Schedule
from prefect_tensorflow.training.trainer import Trainer, build_network

pytestmark = pytest.mark.slow

ROW = {"age": [45.0], "plan": ["plus"], "visits": [5]}


@pytest.mark.parametrize(
    ("model", "task", "optimizer"),
    [
        ("linear", "binary", {"type": "ftrl", "l1": 0.001, "l2": 0.001}),
        ("linear", "classes", {"type": "sgd", "momentum": 0.9}),
        ("linear", "regression", {"type": "adam"}),
        ("dnn", "binary", {"type": "sgd", "momentum": 0.9}),
        ("dnn", "classes", {"type": "adamw"}),
        ("dnn", "regression", {"type": "adam", "epsilon": 1e-4}),
    ],
)
def test_every_model_learns_every_task(tmp_path, model, task, optimizer):
    table = customers(800)
    age = np.array(table["age"])
    targets = {"binary": table["churned"], "classes": np.digitize(age, [35, 45]), "regression": 1e6 + 1000 * age + 0.5}
    write_csv(tmp_path / "data.csv", table | {"churned": targets[task]})
    settings = {"train__max_steps": 400, "train__optimizer": optimizer, "checks__leakage": "ignore"}
    result = run_steps(spec_in(tmp_path, model=model, **settings))
    assert result.metrics["r2" if task == "regression" else "accuracy"] > 0.8


def test_a_resumed_training_equals_an_unbroken_one_whatever_is_cached(folder, messages):
    write_csv(folder / "more.csv", customers(seed=1))
    settings = {"epochs": 4, "checkpoint_every_steps": 9, "input": {"shuffle_records": 50}}
    unbroken = spec_in(folder, data__train="*.csv", train=settings)
    settings |= {"steps_per_execution": 4, "input": {"shuffle_records": 50, "cache_mb": 0}}
    spec = spec_in(folder, name="broken", data__train="*.csv", train=settings)
    interrupt(spec, 54)
    newest = next((folder / "runs" / "broken").rglob("54/*/state.npz"))
    newest.write_bytes(newest.read_bytes()[:-10])
    assert_same_weights(trained_model(spec), trained_model(unbroken))
    assert any("step 54 is damaged" in message for message in messages)
    assert "Resuming from the checkpoint of step 45." in messages
    assert output_of("train", spec).training.history == output_of("train", unbroken).training.history


def test_the_best_weights_and_the_patience_survive_an_interruption(folder, monkeypatch):
    by_epoch = [1.0, 0.6, 0.3, 0.4, 0.5, 0.6, 0.1]
    monkeypatch.setattr(Trainer, "validate", lambda trainer, _: by_epoch[int(trainer._step) // 10])
    settings = {"xla": False, "validation": {"every_steps": 10}, "checkpoint_every_steps": 10, "patience": 3}
    spec = spec_in(folder, train=settings)
    interrupt(spec, 40)
    training = output_of("train", spec).training
    assert training.exported_step == 20
    assert training.steps == 50
    assert training.stopped_early is True
    stopped_at_best = trained_model(spec_in(folder, name="short", train__max_steps=20, train__weights="latest"))
    assert_same_weights(trained_model(spec), stopped_at_best)


@pytest.mark.parametrize("optimizer", [{"type": "sgd", "learning_rate": 1e9}, {"type": "adam", "learning_rate": 1e5}])
def test_an_absurd_learning_rate_fails_clearly_and_publishes_nothing(folder, optimizer):
    result = run_steps(spec_in(folder, target="age", train__optimizer=optimizer))
    assert result.status == "invalid"
    assert result.steps["train"] == "failed"
    assert "diverged" in result.reason
    assert not (folder / "runs" / "model" / "models").exists()


def test_five_rows_train_for_all_their_epochs_but_pass_no_gate(tmp_path):
    write_csv(tmp_path / "data.csv", customers(5, churned=["no", "yes", "no", "yes", "no"]))
    assert "no test rows" in run_steps(spec_in(tmp_path, data__split={"test": 0.001})).reason
    settings = {"data__split": {"validation": 0, "test": 0}, "train": {"epochs": 3, "batch_size": 32, "xla": False}}
    result = run_steps(spec_in(tmp_path, **settings))
    assert result.status == "published"
    assert result.metrics["auc"] is None
    assert output_of("train", spec_in(tmp_path, **settings)).training.steps == 3
    assert (
        run_steps(spec_in(tmp_path, **settings, evaluate__gates=[{"metric": "accuracy", "min": 0}])).status
        == "rejected"
    )


def test_class_weights_and_row_weights_steer_the_model(tmp_path):
    table = customers(600)
    flipped = [{"yes": "no", "no": "yes"}[label] for label in table["churned"]]
    write_csv(
        tmp_path / "data.csv",
        {name: values * 2 for name, values in table.items()}
        | {"churned": table["churned"] + flipped, "trust": [5] * 600 + [0] * 600},
    )
    assert run_steps(spec_in(tmp_path, train__weight_column="trust", train__max_steps=150)).metrics["auc"] > 0.9
    # Without the row weights each row has both labels.
    skewed = {"train__class_weights": {"yes": 9}, "train__max_steps": 150}
    answer = serving(trained_model(spec_in(tmp_path, name="skewed", ignore=["trust"], **skewed)))(**ROW)
    assert answer["prediction"][0] == "yes"
    assert answer["probabilities"][0][1] == pytest.approx(0.5, abs=0.08)


def test_a_time_limit_ends_the_training_with_a_validation(folder):
    train = {"max_seconds": 0.3, "epochs": 0, "early_stopping": False, "xla": False}
    training = output_of("train", spec_in(folder, train=train)).training
    assert training.history[-1].step == training.steps
    assert training.history[-1].validation_loss is not None


def test_strong_l1_sets_weights_to_zero(folder):
    model = trained_model(spec_in(folder, model="linear", train__optimizer={"type": "ftrl", "l1": 1000}))
    assert not any(weights.any() for weights in weights_of(model))


def test_validation_follows_its_settings_and_reaches_tensorboard(folder):
    validation = {"every_steps": 10, "delay_steps": 15, "min_seconds_between": 3600, "max_steps": 1}
    candidate = output_of("train", spec_in(folder, train__max_steps=45, train__validation=validation))
    validated = [point.step for point in candidate.training.history if point.validation_loss is not None]
    assert validated == [20, 45]
    files = map(str, sorted((folder / "runs" / "model" / candidate.logs).iterdir()))
    events = [event for file in files for event in tf.compat.v1.train.summary_iterator(file)]
    assert [e.step for e in events for value in e.summary.value if value.tag == "loss/validation"] == validated


@pytest.mark.parametrize("by_length", [False, True])
def test_each_validation_has_every_row_once_and_each_epoch_in_an_order_of_its_own(tmp_path, by_length):
    for part in range(3):
        write_csv(tmp_path / f"{part}.csv", customers(10, age=np.arange(10) + 10.0 * part, churned=["no", "yes"] * 5))
    run = chain(
        new_run(spec_in(tmp_path, data={"train": "*.csv", "split": {"validation": 0, "test": 0}})), "preprocess"
    )
    dataset = run.outputs.preprocess

    class Ages(Learner):
        inputs, has_lengths = dataset.schema.columns, by_length
        build_network = losses = predict = None

        def __init__(self):
            pass

        def row_weights(self, raw):
            return {}

        def prepare(self, raw):
            return {"age": raw["age"], "length": raw["age"]}

    def validated(passes, **validation):
        settings = Train(validation=validation)
        rows = inputs.TrainingRows(Shards(dataset, run.workspace), dataset.shards["train"], Ages(), settings)
        batches, per_pass = inputs.validation_batches(rows, settings, batch_size=8)
        taken = itertools.islice(batches, passes * per_pass)
        return np.concatenate([batch["age"][batch["counts"] > 0] for batch in taken]).reshape(passes, -1).tolist()

    first, second = validated(2)
    assert sorted(first) == list(range(30))
    assert first == second
    assert len(validated(1, max_steps=2)[0]) == 16

    def epochs(**order):
        settings = Train(batch_size=8, input=order)
        rows = inputs.TrainingRows(Shards(dataset, run.workspace), dataset.shards["train"], Ages(), settings)
        schedule = Schedule.of(settings, 30, False, Ages())
        batches = inputs.training_batches(rows, settings, schedule, 0).take(2 * schedule.steps_per_epoch)
        return np.concatenate([batch["age"][batch["counts"] > 0] for batch in batches]).reshape(2, -1).tolist()

    first, second = epochs()
    assert sorted(first) == sorted(second) == list(range(30))
    assert first != second
    assert len(epochs(drop_remainder=True)[0]) == 24
    if by_length:
        assert sorted(np.diff(first) == 1)[3:] == [True] * 26  # Four batches, each of neighbours.
        assert np.count_nonzero(np.diff(np.array(epochs(bucket_boundaries=[16])[0]) < 16)) <= 3
    else:
        assert epochs(shuffle_files=1, shuffle_records=1, cycle_length=2, block_length=2)[0][:6] == [0, 1, 10, 11, 2, 3]
        in_order = {"shuffle_files": 1, "cycle_length": 1, "shuffle_records": 8}
        first, second = epochs(**in_order)
        assert [first, second] == epochs(**in_order, cache_mb=0)
        assert sorted(first) == sorted(second) == list(range(30))
        assert set(first[8:16]) != set(second[8:16])  # A buffer as small as a batch still changes each batch's rows.


def test_only_what_a_change_touches_is_done_again(folder, messages):
    def ran(force=None, **settings):
        return [
            step
            for step, status in run_steps(spec_in(folder, **settings), force=force).steps.items()
            if status == "ran"
        ]

    assert len(ran()) == 5
    assert ran(beam__workers=2, steps__train__retries=9, train__checkpoint_every_steps=7) == []
    assert ran(train__optimizer={"learning_rate": 0.003}) == ["train", "evaluate", "export"]
    assert "train: running (changed: train.optimizer.learning_rate, train.optimizer.type)" in messages
    assert ran(features=[{"column": "plan", "type": "category", "max_vocabulary": 9}])[-3:] == [
        "train",
        "evaluate",
        "export",
    ]
    assert ran(export__top_n=1)[-3:] == ["train", "evaluate", "export"]
    assert "Resuming from the checkpoint of step 60." in messages
    assert ran("evaluate", export__top_n=1) == ["evaluate", "export"]


def test_a_warm_start_follows_values_and_classes_to_their_new_places(tmp_path):
    write_csv(tmp_path / "days" / "1.csv", customers())
    settings = {
        "data": {"train": "days", "window": 1},
        "checks": {"drift": "ignore", "suspect_labels": "ignore"},
        "evaluate__default_gate": False,
    }
    before = serving(run_steps(spec_in(tmp_path, **settings)).model)
    table = customers(seed=1, age=np.linspace(30, 70, 400).round(3))
    table["plan"][:250], table["churned"][:9] = ["new"] * 100 + ["pro"] * 150, ["maybe"] * 9
    write_csv(tmp_path / "days" / "2.csv", table)
    still = {"max_steps": 1, "warm_start": True, "xla": False, "optimizer": {"learning_rate": 1e-9}}
    after = serving(trained_model(spec_in(tmp_path, **settings, train=still)))
    rows = {"age": [30, 45, 50], "plan": ["basic", "plus", "pro"], "visits": [1, 5, 9]}
    old, new = np.array(before(**rows)["probabilities"]), np.array(after(**rows)["probabilities"])
    assert after(**rows)["classes"][0] == ["maybe", "no", "yes"]
    np.testing.assert_allclose(new[:, 1] / new[:, 2], old[:, 0] / old[:, 1], rtol=1e-3)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.long
def test_mixed_precision_learns_and_exports_32_bits(folder, precision):
    result = run_steps(spec_in(folder, train__mixed_precision=precision, train__xla=precision == "bfloat16"))
    assert result.metrics["auc"] > 0.85
    assert {weights.dtype.name for weights in weights_of(result.model)} == {"float32"}


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="this machine has a GPU")
def test_asking_for_a_gpu_without_one_is_an_error(folder):
    result = run_steps(spec_in(folder, train__device="gpu"))
    assert result.status == "invalid"
    assert "sees no GPU" in result.reason


def test_first_weights_do_not_depend_on_what_else_draws_random_numbers():
    class Disturbed:
        def __init__(self, draws):
            self.draws = draws

        def build_network(self):
            random.randbytes(self.draws)
            return keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])

        def losses(self, *_):
            pass

    one, other = (build_network(Disturbed(draws), {}, 0, tf.device("CPU")).get_weights()[0] for draws in (0, 40))
    np.testing.assert_array_equal(one, other)
