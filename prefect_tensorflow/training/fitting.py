"""The heavy part of `train`: fits the transform and the network, from a checkpoint if there is one."""

import contextlib
import logging
from collections.abc import Iterator

import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.features.encoders.base import TrainingData
from prefect_tensorflow.features.plan import plan_features
from prefect_tensorflow.features.schema import Column
from prefect_tensorflow.features.statistics import Statistics
from prefect_tensorflow.models import learner_for
from prefect_tensorflow.models.base import Learner, Problem
from prefect_tensorflow.plugins import TrainingHook
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.serving import versions
from prefect_tensorflow.serving.candidates import Training
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training import tensorboard
from prefect_tensorflow.training.checkpoints import Checkpoint, Checkpoints, Progress
from prefect_tensorflow.training.devices import choose_devices
from prefect_tensorflow.training.inputs import Rows, training_batches, validation_batches
from prefect_tensorflow.training.loop import Loop
from prefect_tensorflow.training.packaging import commit_candidate
from prefect_tensorflow.training.schedule import Schedule
from prefect_tensorflow.training.shards import Shards
from prefect_tensorflow.training.trainer import Trainer, build_network
from prefect_tensorflow.training.warm_start import WarmStart

log = logging.getLogger(__name__)


# AutoGraph would spend seconds on rewriting functions in which it has nothing to do.
@tf.autograph.experimental.do_not_convert
def fit(spec: Spec, dataset: Dataset, entry: Entry, fingerprint: str, afresh: bool) -> None:
    """`fingerprint` is of all that the weights depend on."""
    workspace, settings = entry.workspace, spec.train
    devices = choose_devices(settings.device)
    checkpoints, logs = Checkpoints(workspace, fingerprint), f"{tensorboard.FOLDER}/{fingerprint}"
    if afresh:
        checkpoints.clear()
        (workspace / logs).remove()
    checkpoint = checkpoints.newest()
    warm = _warm_start(spec, workspace, checkpoint)
    if checkpoint and checkpoint.progress.warm_start_version and not warm:
        checkpoints.clear()
        checkpoint = None
    statistics = dataset.load_statistics(workspace)["train"]
    shards = Shards(dataset, workspace)

    with shards.reading(), _explaining_lack_of_memory(), plugins.blaming():
        learner = _learner(spec, shards, statistics, warm)
        validates = bool(dataset.rows.validation)
        schedule = Schedule.of(settings, dataset.rows.train, validates, learner)
        training_rows, validation_rows = (
            Rows(shards, dataset.shards[split], learner, settings) for split in ("train", "validation")
        )
        example = training_rows.example()
        trainer = Trainer(learner, settings, schedule, devices, example)

        log_points = tensorboard.Logs(workspace / logs, checkpoint.progress.step if checkpoint else 0)

        def save(checkpoint: Checkpoint) -> None:
            log_points.catch_up(checkpoint.progress.history)
            checkpoints.save(checkpoint)

        hooks = [plugins.load(hook, TrainingHook, "train.hooks") for hook in settings.hooks]
        validation = validation_batches(validation_rows, settings, schedule.batch_size) if validates else None
        loop = Loop(trainer, settings, schedule, validation, save, hooks)
        if checkpoint:
            log.info("Resuming from the checkpoint of step %d.", checkpoint.progress.step)
            trainer.restore(checkpoint.state)
            loop.progress, loop.best_weights = checkpoint.progress, checkpoint.best_weights
        elif warm:
            trainer.start_from(warm.weights_for(trainer.network, learner.axes(trainer.network)))
            loop.progress = Progress(warm_start_version=warm.version.number)
        batches = devices.strategy.distribute_datasets_from_function(
            lambda context: training_batches(
                training_rows, settings, schedule, loop.progress.step, context.num_replicas_in_sync
            )
        )
        loop.run(iter(batches))

        exported_step, weights = loop.result()
        # A network of its own, in 32 bits and tied to no device.
        network = build_network(learner, example, settings.seed, tf.device("CPU"))
        network.set_weights(weights)
        training = Training(
            steps=loop.progress.step,
            steps_per_epoch=schedule.steps_per_epoch,
            batch_size=schedule.batch_size,
            learning_rate=schedule.learning_rate,
            exported_step=exported_step,
            stopped_early=loop.has_stopped_early,
            history=loop.progress.history,
            devices=str(devices),
            warm_start_version=loop.progress.warm_start_version,
        )
        last_checkpoint = checkpoints.entry(loop.progress.step).path
        commit_candidate(entry, learner, network, shards, statistics, training, logs, last_checkpoint)


def _learner(spec: Spec, shards: Shards, statistics: Statistics, warm: WarmStart | None) -> Learner:
    dataset = shards.dataset

    def scan(column: Column) -> tf.data.Dataset:
        return shards.rows(dataset.shards["train"], [column]).map(lambda raw: raw[column.name])

    plan = plan_features(spec, dataset.layout, statistics, dataset.rows.read)
    data = TrainingData(warm.with_earlier_scales(statistics) if warm else statistics, scan)
    return learner_for(Problem(spec, dataset.layout, plan, data, shards.workspace))


def _warm_start(spec: Spec, workspace: Workspace, checkpoint: Checkpoint | None) -> WarmStart | None:
    """A resumed training keeps the version that it started from, whatever has become current since."""
    if not spec.train.warm_start:
        return None
    if checkpoint:
        number = checkpoint.progress.warm_start_version
        version = versions.read(workspace, number) if number in versions.served_numbers(workspace) else None
    else:
        version = versions.current(workspace)
    if version and (version.card.target and version.card.target.name) != spec.target:
        log.warning("Version %d predicts another target, so training starts afresh.", version.number)
        return None
    return WarmStart(version, workspace) if version else None


@contextlib.contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise InvalidSpecError(
            "Training ran out of device memory. Lower train.batch_size, set train.mixed_precision, or make the model "
            "smaller. If other runs share the GPU, have them queue for it."
        ) from None
