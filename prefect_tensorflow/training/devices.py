"""Chooses the devices to train on."""

from dataclasses import dataclass

import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    kind: str

    def __str__(self) -> str:
        count = self.strategy.num_replicas_in_sync
        return self.kind if count == 1 else f"{count} {self.kind}s"


def choose_devices(wanted: str) -> Devices:
    """Call this before any other TensorFlow operation."""
    gpus = [] if wanted == "cpu" else tf.config.list_physical_devices("GPU")
    if wanted == "gpu" and not gpus:
        raise InvalidSpecError(
            "train.device: TensorFlow sees no GPU. Install prefect-tensorflow[gpu] and check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or set train.device: auto."
        )
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    kind = "GPU" if gpus else "CPU"
    names = [device.name for device in tf.config.list_logical_devices(kind)]
    return Devices(tf.distribute.MirroredStrategy(names) if len(names) > 1 else tf.distribute.get_strategy(), kind)
