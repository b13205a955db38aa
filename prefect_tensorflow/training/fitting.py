"""Fits a Keras network by gradient descent, from a checkpoint or from the current model if there is one."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Generic, Self, TypeVar

import keras
import tensorflow as tf

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.export.fitted_model import FittedModel, OutputTensors
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.card import TrainingSummary
from prefect_tensorflow.training import cluster
from prefect_tensorflow.training.checkpoints import Checkpoint, Checkpoints, Progress, by_name, in_order
from prefect_tensorflow.training.devices import choose_devices
from prefect_tensorflow.training.inputs import TrainingRows, training_batches, validation_batches
from prefect_tensorflow.training.learner import Learner, Schedule
from prefect_tensorflow.training.loop import Loop
from prefect_tensorflow.training.problem import Problem
from prefect_tensorflow.training.trainer import Trainer, build_network
from prefect_tensorflow.training.warm_start import WEIGHT_LABELS, WarmStart, WeightLabels, obstacle_to_warm_start

L = TypeVar("L", bound=Learner)
log = logging.getLogger(__name__)


class FittedNetwork(FittedModel, Generic[L]):
    """A trained network, in full precision and on no GPU, with the learner that knows how to call it."""

    training: TrainingSummary

    def __init__(self, learner: L, network: keras.Model) -> None:
        self.learner, self.network, self.inputs = learner, network, learner.inputs
        # The bare variables: tracking the Keras objects would save much that serving never uses.
        self.weights = [variable.value for variable in network.weights]
        others = [variable.value for variable in network.variables if not any(variable is w for w in network.weights)]
        self.resources = [*learner.resources, *others]
        self.signatures = learner.signatures(network)

    def predict(self, raw: Raw) -> OutputTensors:
        return self.learner.predict(self.network, raw)

    @functools.cached_property  # A trial exports nothing, and word vectors are slow to write.
    def assets(self) -> Mapping[str, bytes]:  # type: ignore[override]
        labels = WeightLabels.of(self.network, self.learner.axes(self.network), self.learner.problem)
        return self.learner.assets(self.network) | {WEIGHT_LABELS: labels.model_dump_json().encode()}


class NetworkStart:
    """Where a training starts: at a checkpoint, from a published version's weights, or afresh."""

    def __init__(self, problem: Problem, checkpoint: Checkpoint | None, warm: WarmStart | None) -> None:
        self.checkpoint, self.warm = checkpoint, warm
        self.data = problem.data
        """What the encoders and the head are fitted on. After a warm start it has the earlier model's scales."""
        if warm:
            statistics = warm.with_earlier_scales(problem.data.statistics, problem.schema)
            self.data = dataclasses.replace(problem.data, statistics=statistics)

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Returns the start of the problem's training. It runs no TensorFlow operation."""
        workspace, checkpoints = problem.workspace, Checkpoints(problem.workspace, problem.fingerprint)
        checkpoint, version = checkpoints.newest(), None
        # A resumed training keeps its own version, and a refit starts where the judged model did.
        start = (checkpoint.progress.warm_start_version or 0) if checkpoint else problem.choices.recall("start")
        if (number := int(start or 0)) and number in versions.served_numbers(workspace):
            version = versions.read(workspace, number)
        elif start is None and problem.spec.train.warm_start:
            version = versions.current(workspace)
        if version and (obstacle := obstacle_to_warm_start(version, problem)):
            log.warning("Version %d %s, so training starts afresh.", version.number, obstacle)
            version = None
        if checkpoint and number and not version:
            # The checkpoint's weights suit that version's scales, which are gone with it.
            checkpoints.clear()
            checkpoint = None
        if checkpoint:
            log.info("Resuming from the checkpoint of step %d.", checkpoint.progress.step)
        return cls(problem, checkpoint, WarmStart(version, workspace) if version else None)


class _Setup(Generic[L]):
    """The learner, the trainer and the batches, which every machine of a training builds alike."""

    def __init__(self, make_learner: Callable[[Problem], L], problem: Problem, start: NetworkStart) -> None:
        dataset, settings, checkpoint, warm = problem.dataset, problem.spec.train, start.checkpoint, start.warm
        self.devices = choose_devices(settings)
        self.learner = make_learner(dataclasses.replace(problem, data=start.data))
        if warm:
            self.learner.match(warm.weights)
        self.schedule = _schedule(problem, self.learner, warm)
        self.rows = rows = TrainingRows(problem.shards, dataset.shards["train"], self.learner, settings)
        self.example = rows.example()
        self.trainer = Trainer(self.learner, settings, self.schedule, self.devices, self.example)
        if checkpoint:
            self.trainer.restore(checkpoint.state)
        elif warm:
            self.trainer.start_from(warm.weights_for(self.trainer.network, self.learner.axes(self.trainer.network)))
        step = checkpoint.progress.step if checkpoint else 0
        self.batches = self.devices.feed(
            lambda own: training_batches(rows, settings, self.schedule, step, own, self.devices.count)
        )

    def network_to_export(self) -> keras.Model:
        """Returns a network in full precision on the CPU, which is the trained one if that will do."""
        problem = self.learner.problem
        # In 32 bits, a row's place in its batch changes the rounding, by which a monotone prediction could fall.
        policy = "float64" if problem.plan.monotone else "float32"
        if self.devices.kind == "CPU" and self.devices.count == 1 and self.trainer.dtype_policy == policy:
            return self.trainer.network
        return build_network(self.learner, self.example, problem.spec.train.seed, tf.device("CPU"), policy)


def fit_network(
    make_learner: Callable[[Problem], L], problem: Problem, start: NetworkStart | None = None
) -> FittedNetwork[L]:
    """Trains to the end. The learner is made here, because devices must be chosen before any TensorFlow operation."""
    workspace, dataset, settings = problem.workspace, problem.dataset, problem.spec.train
    checkpoints = Checkpoints(workspace, problem.fingerprint)
    start = start or NetworkStart.of(problem)
    checkpoint, warm = start.checkpoint, start.warm
    progress = checkpoint.progress if checkpoint else Progress(warm_start_version=warm.version.number if warm else None)

    with cluster.leading(workspace, dataset.entry, problem.fingerprint, progress.step, progress.warm_start_version):
        setup = _Setup(make_learner, problem, start)
        learner, schedule, validation = setup.learner, setup.schedule, None
        if dataset.rows_in("validation"):
            rows = setup.rows.of_shards(dataset.shards["validation"])
            validation = validation_batches(rows, settings, schedule.batch_size, learner.validation_batch)
        best_weights = checkpoint.best_weights if checkpoint else {}
        loop = Loop(setup.trainer, problem, schedule, validation, checkpoints, progress, best_weights)
        loop.run(setup.batches)
        setup.trainer.release_workers()

    exported_step, weights = loop.result()
    problem.choices.note("start", warm.version.number if warm else 0)
    problem.choices.note("batch size", schedule.batch_size)
    problem.choices.note("steps for each row", exported_step / schedule.rows)
    problem.choices.note("decay for each row", [end / schedule.rows for end in (loop.decay.start, loop.decay.stop)])
    network = setup.network_to_export()
    network.set_weights(in_order(weights, by_name(network.weights)))
    model = FittedNetwork(learner, network)
    model.training = loop.summary(exported_step, str(setup.devices))
    model.chosen_settings = {"train": schedule.as_settings(), **learner.chosen_settings()}
    model.logs = checkpoints.logs
    # With the last checkpoint kept, other export settings need no new training.
    model.stored_work = [checkpoints.entry(loop.progress.step).path, checkpoints.logs]
    return model


def assist_network(make_learner: Callable[[Problem], Learner], problem: Problem, job: cluster.Job) -> None:
    """Runs on a cluster's other machines while the chief runs `fit_network`, and takes the same steps."""
    workspace = problem.workspace
    checkpoint = Checkpoints(workspace, job.fingerprint).load(job.first_step)
    if job.first_step and not checkpoint:
        raise StepFailedError(f"The chief's checkpoint of step {job.first_step} cannot be read here.")
    version = versions.read(workspace, job.warm_start_version) if job.warm_start_version else None
    with job.watched(workspace):
        start = NetworkStart(problem, checkpoint, WarmStart(version, workspace) if version else None)
        setup = _Setup(make_learner, problem, start)
        setup.trainer.assist(setup.batches)


def _schedule(problem: Problem, learner: Learner, warm: WarmStart | None) -> Schedule:
    """Returns the schedule. A refit makes as many passes as the judged model's weights had, at the same rates."""
    settings, choices, rows = problem.spec.train, problem.choices, problem.dataset.rows_in("train")
    validates = bool(problem.dataset.rows_in("validation"))
    steps, batch_size, decay = map(choices.recall, ("steps for each row", "batch size", "decay for each row"))
    # The few steps that sufficed after a warm start would not do without it.
    has_same_start = choices.recall("start") == (warm.version.number if warm else 0)
    if validates or steps is None or batch_size is None or decay is None or not has_same_start:
        return Schedule.of(settings, rows, validates, learner)
    wanted = round(float(steps) * rows)
    length = {"epochs": None, "max_steps": min(wanted, settings.max_steps or wanted), "batch_size": int(batch_size)}
    schedule = Schedule.of(settings.model_copy(update=length), rows, validates, learner)
    return dataclasses.replace(schedule, decay=range(*(round(float(end) * rows) for end in decay)))
