"""Several devices and machines give what one gives, and so do mixed precision and XLA."""

import json
import shutil
import subprocess
import sys

import families
import numpy as np
import pytest
import tensorflow as tf
import yaml
from servers import running
from support import REPOSITORY, chain, exhaustive, long, output_of, run_steps, spec_file, spec_in, weights_of

from prefect_tensorflow import InvalidSpecError, Spec
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.summary import summarise
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.cluster import Machine
from prefect_tensorflow.training.trainer import Trainer

slow = pytest.mark.slow
SGD = {"batch_size": 33, "optimizer": {"type": "sgd", "momentum": 0.5}, "xla": False}
ON_TWO_DEVICES = """
import sys
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from support import Spec, output_of, run_steps
spec = Spec.load(sys.argv[1], ["name=two", "train.device=cpu"])
assert run_steps(spec).version == 1
assert output_of("train", spec).training.devices == "2 CPUs"
"""


def table(folder):
    return {}


def blend(folder):
    return {"model": {"folds": 2, "networks": {"hidden_units": [8]}, "trees": {"learning_rate": 0.5}}}


def sgd_for(family):
    """Adam would blow rounding errors up. Word vectors start so small that the usual rate leaves them there."""
    return {"type": "sgd", "momentum": 0.5, "learning_rate": 1 if family is families.word2vec else None}


def assert_alike(one, other):
    for alone, shared in zip(weights_of(one), weights_of(other), strict=True):
        np.testing.assert_allclose(shared, alone, atol=2e-5)


@slow
@pytest.mark.parametrize("family", [long(table), exhaustive(blend), exhaustive(families.word2vec)])
def test_two_devices_match_one_at_the_same_batch(folder, family):
    train = {"max_steps": 40, **SGD, "xla": None, "optimizer": sgd_for(family)}
    spec = spec_file(folder, train=train, **family(folder))
    with running([sys.executable, "-c", ON_TWO_DEVICES, spec], folder / "log", cwd=REPOSITORY / "tests") as process:
        one = families.trained_model(Spec.load(spec))
        assert process.wait(200) == 0, (folder / "log").read_text()[-3000:]
    assert_alike(one, folder / "runs/two/models/1")


@slow
@pytest.mark.long
@pytest.mark.parametrize(("is_blend", "refits"), [(False, False), exhaustive(True, False), exhaustive(False, True)])
def test_two_machines_match_one_although_one_is_lost_on_the_way(folder, is_blend, refits):
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("this system grants no network namespace, which keeps TensorFlow's server on loopback")
    train = {"max_steps": 300, "checkpoint_every_steps": 20, "weights": "latest", "refit": refits, **SGD}
    layers = {"hidden_units": [8], "activation": "tanh"}
    spec = spec_file(folder, train=train, model={"folds": 2, "networks": layers} if is_blend else layers)
    with running([*isolated, sys.executable, REPOSITORY / "tests/two_machines.py", spec], folder / "log") as process:
        one = run_steps(Spec.load(spec)).model if refits else families.trained_model(Spec.load(spec))
        assert process.wait(400) == 0, "".join(log.read_text()[-3000:] for log in folder.glob("*log"))
    assert "Resuming from the checkpoint" in (folder / "0.log").read_text()
    assert "took part in the training" in (folder / "1.log").read_text()
    assert output_of("train", Spec.load(spec, ["name=two"])).training.devices == "2 CPUs of 2 machines"
    assert [path.name for path in (folder / "runs/two/models").iterdir()] == ["1"]
    assert_alike(one, folder / "runs/two/models/1")


def test_tf_config_gives_each_machine_its_rank(monkeypatch):
    def member(config):
        monkeypatch.setenv("TF_CONFIG", config if isinstance(config, str) else json.dumps(config))
        return Machine.here()

    *_, job = yaml.safe_load_all((REPOSITORY / "deploy/kubernetes-cluster.yaml").read_text())
    example = job["spec"]["template"]["spec"]["containers"][0]["env"][-1]["value"]
    assert member(example.replace("$(RANK)", "1")) == Machine(1, job["spec"]["completions"])
    worker = {"type": "worker", "index": 0}
    assert member({"cluster": {"chief": ["a:1"], "worker": ["b:1"]}, "task": worker}) == Machine(1, 2)
    assert member({"cluster": {"worker": ["b:1"]}, "task": worker}) is None
    for wrong in ("{", {"cluster": {"ps": ["a:1"], "worker": ["b:1"]}, "task": worker}):
        with pytest.raises(InvalidSpecError, match="TF_CONFIG must name"):
            member(wrong)


@slow
@pytest.mark.parametrize(
    ("family", "precision"),
    [
        (families.word2vec, "float16"),
        exhaustive(families.seq2seq, "bfloat16"),
        exhaustive(families.ctc, "float16"),
        long(blend, "float16"),
        exhaustive(blend, "bfloat16"),
    ],
)
@pytest.mark.long
def test_models_train_with_xla_in_16_bits_as_in_32(folder, family, precision):
    train = {"max_steps": 12, "validation": {"every_steps": 6}, "batch_size": 8, "optimizer": sgd_for(family)}
    plain, fast = (
        [
            point.validation_loss
            for point in output_of("train", spec_in(folder, **family(folder), train=train | how)).training.history
        ]
        for how in ({"xla": False}, {"xla": True, "mixed_precision": precision})
    )
    assert fast != plain
    assert fast == pytest.approx(plain, rel=0.05)
    assert fast[1] < fast[0]


@slow
def test_lack_of_device_memory_says_what_to_change_and_is_not_retried(folder, monkeypatch):
    def exhaust(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(Trainer, "advance", exhaust)
    result = run_steps(spec_in(folder))
    assert result.status == "invalid"
    assert "Lower train.batch_size" in result.reason


def on_gpu(folder, **settings):
    """In child processes, as a flow does it."""
    if not shutil.which("nvidia-smi") or not tf.config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow sees no GPU")
    spec = spec_in(folder, train={"max_steps": 30, "device": "gpu", "mixed_precision": "float16"}, **settings)
    return chain(Run(spec, Workspace.of(spec)))


@slow
@pytest.mark.gpu
@pytest.mark.parametrize("family", [table, blend, *families.FAMILIES])
def test_a_model_from_a_gpu_runs_with_the_gpu_hidden(folder, family):
    run = on_gpu(folder, **family(folder))
    assert "GPU" in run.outputs.train.training.devices
    assert summarise(run).status == "published"  # `evaluate` has scored it in a process that sees no GPU.
    assert b"Cudnn" not in (folder / "runs/model/models/1/saved_model.pb").read_bytes()


@slow
@pytest.mark.gpu
def test_gpu_memory_is_free_after_each_training(folder):
    def users():
        query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
        return subprocess.check_output(query) if shutil.which(query[0]) else None

    before = users()
    for name in ("first", "second"):
        on_gpu(folder, name=name)
        assert users() == before
