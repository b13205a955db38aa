"""Starts TensorFlow for predictions on the CPU, within a user's own program."""

import contextlib
import sys

from prefect_tensorflow.execution.importing import quiet_tensorflow


def start_tensorflow() -> None:
    """Imports TensorFlow, and keeps it from taking nearly all the memory of every GPU, as it would by default.

    If the program has not imported TensorFlow itself, the GPUs are hidden from it. Otherwise they stay visible for the
    program's own work, and memory on them is taken only as that needs it.
    """
    if "tensorflow" not in sys.modules:
        with quiet_tensorflow():
            import tensorflow as tf

            tf.config.set_visible_devices([], "GPU")
        return
    import tensorflow as tf

    # It raises if TensorFlow has been started, or the program has divided the GPUs' memory. Those choices then stand.
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
