"""What can be shown of training on a GPU without one."""

import json

import families
import numpy as np
import pytest
import tensorflow as tf
from support import chain, command, exhaustive, long, output_of, spec_in, weights_of, write_csv
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from prefect_tensorflow import Spec
from prefect_tensorflow.features.encoders.image import cropped
from prefect_tensorflow.gpu_check import PROBLEMS, Trained, are_alike, comparison_of, train_and_predict, write_problem
from prefect_tensorflow.models.sequences import ctc
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.train import heavy_half
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.trainer import Trainer

NO_KERNELS = {
    "Placeholder",
    "PartitionedCall",
    "StatefulPartitionedCall",
    "If",
    "StatelessIf",
    "While",
    "StatelessWhile",
}


class Traced(Exception):
    pass


def lacking(operations, *devices):
    kinds = {name: {kernel.device_type for kernel in get_registered_kernels_for_op(name).kernel} for name in operations}
    return {name for name in operations if kinds[name].isdisjoint(devices)} - NO_KERNELS


@pytest.fixture(scope="module")
def registry():
    if not tf.test.is_built_with_cuda():
        pytest.skip("this build of TensorFlow has no GPU kernels")
    tf.function(tf.exp, jit_compile=True)(tf.ones(1))  # XLA registers its kernels when it first compiles.
    assert lacking({"CropAndResize", "MatMul"}, "XLA_GPU_JIT") == {"CropAndResize"}


@pytest.mark.slow
@pytest.mark.parametrize("family", PROBLEMS)
def test_each_familys_step_has_gpu_kernels_and_xla_kernels_where_a_gpu_compiles_it(
    registry, tmp_path, family, monkeypatch
):
    def trace(trainer, batches, *_):
        trainer._learner._is_on_gpu = True
        step = tf.function(trainer._gradients, autograph=False)
        graph = step.get_concrete_function(next(batches), tf.constant(0, tf.int64), tf.constant(0)).graph.as_graph_def()
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        functions = {function.signature.name for function in graph.library.function}
        raise Traced({node.op for node in nodes} - functions, trainer._learner.suits_xla("GPU"))

    monkeypatch.setattr(Trainer, "advance", trace)
    with pytest.raises(Traced) as traced:
        output_of("train", Spec.parse(write_problem(family, tmp_path) | {"name": "a", "train": {}}).resolved(tmp_path))
    operations, is_compiled = traced.value.args
    # word2vec cuts its lines into segments on the host.
    assert lacking(operations, "GPU", "DEFAULT") == ({"RaggedRange"} if family == "word2vec" else set())
    assert not [name for name in operations if name.startswith(("CTC", "Cudnn"))]
    assert not is_compiled or lacking(operations, "XLA_GPU_JIT") == set()


@pytest.mark.slow
def test_the_ctc_loss_of_a_gpu_and_its_gradient_are_those_of_the_cpu():
    logits = tf.constant(np.random.default_rng(0).normal(size=(3, 40, 6)), tf.float32)
    labels, frames = tf.constant([[1, 1, 2, 0], [3, 0, 0, 0], [5, 4, 4, 1]]), tf.constant([40, 1, 5])

    def losses_and_gradient(function):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            losses = function(logits, labels, frames)
            total = tf.reduce_sum(losses * [1.0, 2.0, 3.0])
        return losses, tape.gradient(total, logits)

    for ours, theirs in zip(*map(losses_and_gradient, (ctc.losses_on_gpu, ctc.losses_on_cpu)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_crop_under_xla_is_what_tensorflows_own_operation_gives():
    random = np.random.default_rng(0)
    images, sides = random.random((5, 9, 14, 3), np.float32), random.uniform(0.3, 1, (5, 1)).astype(np.float32)
    corners = (1 - sides) * random.random((5, 2), np.float32)
    expected = tf.image.crop_and_resize(images, np.hstack([corners, corners + sides]), range(5), (9, 14))
    np.testing.assert_allclose(tf.function(cropped, jit_compile=True)(images, corners, sides), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.long
def test_ctc_trains_on_labels_of_300_tokens(folder):
    from PIL import Image

    labels = ["".join(np.random.default_rng(row).choice(list("abc"), 300)) for row in range(12)]
    for row, label in enumerate(labels):
        Image.fromarray(families.line_image(label)).save(folder / f"{row}.png")
    write_csv(folder / "lines.csv", {"image": [f"{row}.png" for row in range(12)], "label": labels})
    settings = {"model": {"type": "ctc", "height": 8, "dimension": 8, "layers": 1}, "train": {"max_steps": 2}}
    features = [{"column": "label", "type": "sequence", "max_length": 400}]
    spec = spec_in(
        folder,
        target="label",
        data__train="lines.csv",
        features=features,
        data__split={"validation": 0, "test": 0},
        **settings,
    )
    assert np.isfinite(output_of("train", spec).training.history[-1].loss)


@pytest.mark.slow
@pytest.mark.long
def test_the_deterministic_setting_changes_no_weight_on_a_cpu(folder):
    for name in ("plain", "strict"):
        spec = spec_in(folder, name=name, train__deterministic=name == "strict")
        chain(Run(spec, Workspace.of(spec), in_process=name == "plain"))  # The setting lasts as long as its process.
    for plain, strict in zip(
        *(weights_of(folder / f"runs/{name}/models/1") for name in ("plain", "strict")), strict=True
    ):
        np.testing.assert_array_equal(plain, strict)


@pytest.mark.slow
@pytest.mark.long
def test_convolutions_train_with_the_deterministic_setting_also_where_xla_is_asked_for(tmp_path):
    settings = write_problem("cnn", tmp_path) | {"train": {"max_steps": 2, "deterministic": True, "xla": True}}
    spec = spec_in(tmp_path, **settings)
    run = chain(Run(spec, Workspace.of(spec), in_process=False), "train")  # The setting lasts as long as its process.
    assert run.outputs.train.training.steps == 2


def test_predictions_are_alike_if_texts_are_equal_and_numbers_close():
    row = {"label": "a", "scores": [0.5, 100.0]}
    assert are_alike(row, {"label": "a", "scores": [0.51, 101.0]})
    for change in ({"label": "b"}, {"scores": [0.55, 100.0]}, {"scores": [0.5]}, {"scores": [None, 100.0]}):
        assert not are_alike(row, row | change)


@pytest.mark.slow
@pytest.mark.parametrize("family", [long(name) if name == "linear" else exhaustive(name) for name in PROBLEMS])
def test_the_check_of_a_machine_finds_the_cpu_like_itself(family):
    finished = command("check-gpu", "--device", "cpu", "--only", family, "--json")
    assert finished.returncode == 0, finished.stderr
    (result,) = json.loads(finished.stdout)["families"]
    assert result["devices"] == "CPU"
    assert result["agreement"] == 1
    assert result["steps_per_second"] > 0
    assert result["loss"] == result["cpu_loss"]


@pytest.mark.slow
@pytest.mark.parametrize("family", [exhaustive(name) for name in PROBLEMS])
def test_the_check_of_a_machine_notices_steps_of_half_the_size_but_not_rounding(family, tmp_path):
    settings = write_problem(family, tmp_path)
    rate = settings.get("train", {}).get("optimizer", {}).get("learning_rate", 0.02)

    def trained(name, factor):
        train = {"optimizer": {"type": "sgd", "learning_rate": rate * factor}}
        return train_and_predict(name, "cpu", settings | {"train": train}, tmp_path)

    reference = trained("reference", 1)
    assert not comparison_of(family, trained("half", 0.5), reference).passed
    assert comparison_of(family, trained("near", 1.0001), reference).passed


def test_the_same_predictions_with_another_loss_fail_the_check():
    reference = Trained("CPU", 100, 1.87, [{"prediction": ""}])
    assert comparison_of("seq2seq", reference._replace(loss=1.871), reference).passed
    assert not comparison_of("seq2seq", reference._replace(loss=2.01), reference).passed


@pytest.mark.parametrize(
    ("model", "device", "expected"), [("dnn", "auto", True), ("dnn", "cpu", False), ("trees", "gpu", False)]
)
def test_only_a_training_that_may_use_a_gpu_sees_one(tmp_path, model, device, expected):
    assert heavy_half(spec_in(tmp_path, model=model, train={"device": device})).uses_gpu == expected
