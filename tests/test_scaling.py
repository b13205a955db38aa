"""Several workers and several devices give what one gives."""

import sys

import numpy as np
import pytest
from servers import running
from support import REPOSITORY, customers, output_of, run_steps, spec_file, spec_in, weights_of, write_csv

from prefect_tensorflow import Spec

pytestmark = pytest.mark.slow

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


def test_two_devices_match_one_at_the_same_batch(folder):
    spec = spec_file(folder, train={"max_steps": 40, "batch_size": 33, "optimizer": {"type": "sgd", "momentum": 0.5}})
    with running([sys.executable, "-c", ON_TWO_DEVICES, spec], folder / "log", cwd=REPOSITORY / "tests") as process:
        one = weights_of(run_steps(Spec.load(spec)).model)
        assert process.wait(200) == 0, (folder / "log").read_text()[-3000:]
    for alone, shared in zip(one, weights_of(folder / "runs" / "two" / "models" / "1"), strict=True):
        np.testing.assert_allclose(shared, alone, atol=1e-5)


def test_a_dask_cluster_writes_the_records_of_the_local_runner(tmp_path):
    from distributed import Client, LocalCluster

    for day in range(8):
        write_csv(tmp_path / "days" / f"{day}.csv", customers(seed=day))
    local = output_of("preprocess", spec_in(tmp_path, data__train="days"))
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        beam = {"runner": "dask", "address": cluster.scheduler_address}
        shared = output_of("preprocess", spec_in(tmp_path, name="shared", data__train="days", beam=beam))
        assert any(client.run(lambda: "prefect_tensorflow.preprocessing.pieces" in sys.modules).values())
    assert (shared.identity, shared.statistics.digest) == (local.identity, local.statistics.digest)
