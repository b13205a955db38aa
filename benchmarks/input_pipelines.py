"""How many rows a second each network family's input pipeline gives by itself, beside those that the CPU trains on."""

import contextlib
import time
from unittest import mock

import tables
import tensorflow as tf
from harness import run_cases, spec_of

from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.train import train
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.trainer import Trainer

SECONDS = 1.5
UNCACHED = {"input": {"cache_mb": 0}}


class Measured(Exception):
    """Ends a training whose speeds are known."""


def steps_per_second(take):
    """`take` takes a number of steps. Its first calls trace and compile."""
    take(2)
    steps = 4
    while True:
        started = time.perf_counter()
        take(steps)
        if (seconds := time.perf_counter() - started) > SECONDS:
            return steps / seconds
        steps = int(steps * min(1.2 * SECONDS / seconds, 10)) + 1


@tf.function(autograph=False)
def drain(batches, steps):
    def take_one(done, rows):
        return [done + 1, rows + tf.reduce_sum(next(batches)["counts"])]

    return tf.while_loop(lambda done, _: done < steps, take_one, [0, 0.0], parallel_iterations=1)[1]


def compare(root, name, **settings):
    """Stops at the first steps of the family's training, and measures them and their input."""
    advance = Trainer.advance

    def measure(trainer, batches, _, decay):
        rows = float(drain(batches, tf.constant(1)))
        trained = rows * steps_per_second(lambda steps: advance(trainer, batches, steps, decay))
        given = rows * steps_per_second(lambda steps: float(drain(batches, tf.constant(steps))))
        print(
            f"{name}: the pipeline gives {given:,.0f} rows, the CPU takes {trained:,.0f}: {given / trained:.1f} times"
        )
        raise Measured

    spec = spec_of(root, name, **settings)
    run = Run(spec, Workspace.of(spec), in_process=True)
    with mock.patch.object(Trainer, "advance", measure), contextlib.suppress(Measured):
        train(run, preprocess(run))


def table_families(data, root):
    files = {"train": tables.write(tables.learnable, 200_000, root / "data")}
    for family in ("linear", "dnn"):
        compare(root, family, data=files, target="label", model=family)
    compare(root, "dnn-uncached", data=files, target="label", model="dnn", train=UNCACHED)
    compare(root, "auto", data=files, target="label", model="auto")


def cnn(data, root):
    compare(root, "cnn", data={"train": data / "flowers"}, target="label", model="cnn")
    compare(root, "cnn-uncached", data={"train": data / "flowers"}, target="label", model="cnn", train=UNCACHED)


def sequence_families(data, root):
    compare(root, "word2vec", data={"train": data / "wordnet-glosses/glosses.txt.gz"}, model="word2vec")
    compare(root, "seq2seq", data={"train": data / "cmudict/train.tsv"}, target="phones", model="seq2seq")
    compare(root, "ctc", data={"train": data / "ocr-lines/lines.tsv"}, target="text", model="ctc")


if __name__ == "__main__":
    run_cases(__doc__, [table_families, cnn, sequence_families])
