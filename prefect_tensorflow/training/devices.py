"""Chooses the devices to train on."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.training.cluster import Machine
from prefect_tensorflow.training.learner import TrainingBatch


@dataclass(frozen=True)
class Devices:
    """The devices that a training runs on, over all machines, with their distribution strategy."""

    strategy: tf.distribute.Strategy
    kind: str
    machines: int

    def __str__(self) -> str:
        devices = self.kind if self.count == 1 else f"{self.count} {self.kind}s"
        return devices if self.machines == 1 else f"{devices} of {self.machines} machines"

    @property
    def count(self) -> int:
        return self.strategy.num_replicas_in_sync

    def feed(self, batches_for: Callable[[range], tf.data.Dataset]) -> Iterator[TrainingBatch]:
        """Returns the batches, distributed over this machine's devices.

        `batches_for` takes the numbers of those devices. Its dataset gives one batch for the first of them, one for the
        second, and so on in rounds.
        """

        def on_machine(context: tf.distribute.InputContext) -> tf.data.Dataset:
            own = self.count // self.machines
            batches = batches_for(range(context.input_pipeline_id * own, (context.input_pipeline_id + 1) * own))
            # With several devices, the strategy does the prefetching.
            is_lone_gpu = self.kind == "GPU" and self.count == 1
            return batches.apply(tf.data.experimental.prefetch_to_device("GPU:0", 2)) if is_lone_gpu else batches

        return iter(self.strategy.distribute_datasets_from_function(on_machine))

    def broadcast(self, numbers: list[int]) -> list[int]:
        """Returns the numbers that the chief gives. Each machine gives as many, and waits here for all others."""
        if self.machines == 1:
            return numbers
        own = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant([numbers], tf.int64))
        return self.strategy.gather(own, axis=0).numpy()[0].tolist()


def keep_operations_whole() -> None:
    """Has each TensorFlow operation of this process run on one thread, since small ones cost more to share out.

    It does nothing once an operation has run, or if the user has set the number of threads.
    """
    if "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(1)


def choose_devices(settings: Train) -> Devices:
    """Returns the devices that the settings ask for. Call this before any other TensorFlow operation."""
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    gpus = [] if settings.device == "cpu" else tf.config.list_physical_devices("GPU")
    if settings.device == "gpu" and not gpus:
        raise InvalidSpecError(
            "train.device: TensorFlow sees no GPU. Install prefect-tensorflow[gpu] and check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or ask for the device cpu."
        )
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    kind = "GPU" if gpus else "CPU"
    if machine := Machine.here():
        return Devices(tf.distribute.MultiWorkerMirroredStrategy(), kind, machine.size)
    names = [device.name for device in tf.config.list_logical_devices(kind)]
    return Devices(tf.distribute.MirroredStrategy(names) if len(names) > 1 else tf.distribute.get_strategy(), kind, 1)
