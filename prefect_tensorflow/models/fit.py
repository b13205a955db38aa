"""What the step `train` runs in a child process: it has the spec's family fit a model, and stores a candidate."""

import contextlib
import dataclasses
import functools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError, TrainingFailedError
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.export.fitted_model import FittedModel
from prefect_tensorflow.export.prediction_statistics import PREDICTIONS
from prefect_tensorflow.export.scoring import Probe, as_sent
from prefect_tensorflow.export.signatures import save_model, with_derived_columns
from prefect_tensorflow.features import records
from prefect_tensorflow.features.privacy import shareable, without_hashes
from prefect_tensorflow.models import family_of, installation
from prefect_tensorflow.models.postprocessing import postprocessed
from prefect_tensorflow.models.usual_predictions import usual_predictions
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import (
    ASSETS,
    CARD,
    STATISTICS,
    Candidate,
    ModelCard,
    TaskCard,
    TrainingFile,
    namesakes_of,
)
from prefect_tensorflow.registry.subject import Subject
from prefect_tensorflow.schema.columns import Derivation, input_names
from prefect_tensorflow.schema.related import plans_giving
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.storage.records import digest_of, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import pack
from prefect_tensorflow.training.choices import Judged
from prefect_tensorflow.training.cluster import Job
from prefect_tensorflow.training.problem import Problem
from prefect_tensorflow.tuning.search import Pruned, curve_of, prune_if_hopeless

_PROBED_ROWS = 16


# AutoGraph would spend seconds on rewriting functions in which it has nothing to do.
@tf.autograph.experimental.do_not_convert
def fit(spec: Spec, dataset: Dataset, entry: Entry, fingerprint: str, judged: Judged | None = None) -> None:
    """Commits a candidate to `entry`, or a refit of the `judged` one. `fingerprint` is that of the weights' inputs."""
    problem = Problem.of(spec, dataset, entry.workspace, fingerprint, judged)
    with fitted(problem) as model:
        commit_candidate(entry, model, problem)


@contextlib.contextmanager
def fitted(problem: Problem) -> Iterator[FittedModel]:
    """Yields the problem's model, postprocessed. Errors in using it are explained as those in fitting it are."""
    with _explaining_errors(problem):
        yield postprocessed(family_of(problem.spec).fit(problem), problem)


@tf.autograph.experimental.do_not_convert
def try_out(
    spec: Spec, dataset: Dataset, workspace: Workspace, fingerprint: str, finished: list[list[float]]
) -> dict[str, Any]:
    """Trains as `fit` does but exports nothing, and returns the outcome as fields of a `Trial`.

    `finished` has the validation losses of each finished trial, against which this one may be pruned.
    """
    watch = functools.partial(prune_if_hopeless, finished)
    problem = dataclasses.replace(Problem.of(spec, dataset, workspace, fingerprint), watch=watch)
    try:
        with _explaining_errors(problem):
            training = family_of(spec).fit(problem).training
    except Pruned as pruned:
        return {"state": "pruned", "curve": pruned.args[0]}
    except TrainingFailedError as error:
        return {"state": "failed", "reason": str(error)}
    if training is None or training.held_out_loss is None:
        raise InvalidSpecError(f"tune: {spec.model.type} gave no validation loss to compare trials by. Leave tune out.")
    if not math.isfinite(training.held_out_loss):
        return {"state": "failed", "reason": "Training diverged: the validation loss is not finite."}
    losses = {"loss": training.held_out_loss, "member_losses": training.member_losses}
    return {"state": "finished", **losses, "curve": curve_of(training.history)}


@tf.autograph.experimental.do_not_convert
def assist(spec: Spec, dataset: Dataset, workspace: Workspace, job: Job, judged: Judged | None = None) -> None:
    """Runs on a cluster's other machines while the chief runs `fit`."""
    problem = Problem.of(spec, dataset, workspace, job.fingerprint, judged, is_chief=False)
    with _explaining_errors(problem):
        family_of(spec).assist(problem, job)


@contextlib.contextmanager
def _explaining_errors(problem: Problem) -> Iterator[None]:
    """Turns the errors of damaged records, of plug-ins and of a full device into the package's own."""
    try:
        with problem.shards.reading(), plugins.explaining_errors(), installation.explaining_errors():
            yield
    except tf.errors.ResourceExhaustedError:
        raise TrainingFailedError(
            "Training ran out of device memory. Lower train.batch_size, set train.mixed_precision, or make the model "
            "smaller. If other runs share the GPU, have them queue with steps.train.concurrency_limit."
        ) from None
    except tf.errors.UnimplementedError as error:
        if not (problem.spec.train.deterministic and "determinis" in error.message.lower()):
            raise
        raise TrainingFailedError(
            "train.deterministic: this device has no deterministic form of an operation that the model needs. "
            "Leave the setting out, or set train.xla: false or train.device: cpu."
        ) from None


def commit_candidate(entry: Entry, model: FittedModel, problem: Problem) -> None:
    """Writes the SavedModel, its assets and its probe into the entry."""
    encodings = problem.data.encodings.close()
    attempt, card = entry.attempt(), _card(model, problem)
    statistics = _statistics(card, problem)
    with tempfile.TemporaryDirectory() as folder:
        save_model(model, card, statistics, Path(folder))
        files = attempt.write_folder("model", Path(folder))
    assets = {f"{ASSETS}/{name}": content for name, content in model.assets.items()}
    assets |= {CARD: card.encoded(), STATISTICS: statistics.model_dump_json().encode()}
    if not card.forecast:
        assets[PREDICTIONS] = usual_predictions(model, problem).model_dump_json().encode()
    files |= {path: attempt.write(f"model/{path}", content) for path, content in assets.items()}
    is_refitted = problem.spec.train.refits(problem.dataset.is_split_by_time)
    candidate = Candidate(
        entry=entry.path,
        identity=fingerprint_of([entry.fingerprint, [digest_of(weight.numpy().tobytes()) for weight in model.weights]]),
        files=files,
        card=card,
        training=model.training,
        probe=attempt.write("probe.json", _probe(model, card, statistics, problem)),
        logs=model.logs,
        notes=[*model.notes, *installation.clash_notes()],
        chosen_settings=_chosen_settings(model, problem),
        packages=installation.package_versions(),
        choices=attempt.write("choices.npz", pack(problem.choices.own)) if is_refitted else None,
    )
    attempt.commit(candidate, uses=[*model.stored_work, *encodings])


def _card(model: FittedModel, problem: Problem) -> ModelCard:
    dataset, schema, objective = problem.dataset, problem.schema, problem.objective
    if dataset.series:  # Its target may be derived, and must yet be empty in the future. So it computes no column.
        derivation = Derivation(model.inputs)
    else:
        derivation = Derivation.of(schema).giving(column.name for column in model.inputs)
    given = (column for column in model.inputs if column not in derivation.derived)
    sent = {column.name: column for column in (*given, *derivation.inputs)}
    columns = [column for name, column in sent.items() if name != schema.key]
    if schema.key:
        columns.append(schema[schema.key])
    return ModelCard(
        tasks=[
            TaskCard(
                name=task.name,
                target=part.target,
                classes=part.classes,
                interval=part.interval,
                vector_size=part.vector_size,
            )
            for task, part in zip(schema.tasks, objective.parts, strict=True)
        ],
        key=schema.key,
        columns=columns,
        derived=derivation.derived,
        input_names=input_names([c.name for c in columns], as_bytes=[c.name for c in columns if c.type == "image"]),
        thresholds=dict(model.thresholds),
        plan=problem.plan,
        decimal_marks=dataset.inferred.decimal_marks,
        reading=problem.spec.data.reading.model_copy(update={"reader": None}),
        legacy_encoding=dataset.inferred.legacy_encoding,
        namesakes=namesakes_of([column.name for column in columns], dataset.inferred.names),
        files=[
            TrainingFile(name=f.name, digest=f.digest, role=f.role, incomplete=f.rows.incomplete) for f in dataset.files
        ],
        split=dataset.split,
        disputed_dates=dataset.disputed_dates,
        related=plans_giving(sent, dataset.related),
        subject=Subject.of(problem.spec.data, schema, dataset.related),
        last_period=_last_period(dataset),
        forecast=dataset.series.plan if dataset.series else None,
    )


def _last_period(dataset: Dataset) -> int | None:
    """Returns the latest period that is trained or validated on, if the rows are split by time or by the calendar."""
    if dataset.series:
        hold_out = dataset.series.hold_out
        return None if hold_out.end is None else hold_out.end - hold_out.test
    # In a split by time, a shard's part is the number of its period.
    learned = (dataset.part_of(shard) for split in ("train", "validation") for shard in dataset.shards[split])
    parts = {part.name for part in learned if part.role == "train"}
    return max((int(part) for part in parts.difference(SPLITS)), default=None)


def _statistics(card: ModelCard, problem: Problem) -> Statistics:
    """Returns the statistics for the model's folder: only what may be shown, of the columns that it needs."""
    learned = {column.stored_name for column in problem.learned_columns}
    columns = [*card.columns, *card.derived, *problem.learned_columns]
    shared = shareable(problem.data.statistics, columns, problem.spec)
    # Hashes tell known values from unknown ones, which nobody asks of a column that only feeds an expression.
    kept = {name: own if name in learned else without_hashes(own) for name, own in shared.columns.items()}
    return shared.replace(columns=kept)


def _probe(model: FittedModel, card: ModelCard, statistics: Statistics, problem: Problem) -> Probe:
    """Returns a few records with the model's outputs for them, which the exported model must reproduce."""
    shards = problem.dataset.shards["test"] or problem.dataset.shards["train"]
    if model.probed_records:
        probed = tf.constant(model.probed_records)
    else:
        # Without `take`, tf.data would fetch the shards of the next batch in the background.
        probed = as_sent(next(iter(problem.shards.records(shards).take(_PROBED_ROWS).batch(_PROBED_ROWS))), card)
    with tf.device("CPU"):  # As in `evaluate`: a GPU's rounding could lead a beam search elsewhere.
        sent = records.parse(probed, card.columns)
        raw = with_derived_columns(sent, card.derivation, statistics, card.key)
        outputs = {name: t.numpy().ravel().tolist() for name, t in model.predict(raw).items() if t.dtype.is_floating}
    return Probe(records=probed.numpy().tolist(), outputs=outputs)


def _chosen_settings(model: FittedModel, problem: Problem) -> dict[str, Any]:
    """Returns the settings that training chose where the spec left them open, nested as in a spec."""
    # The family decides the task, and the card has its tokens or its series.
    if problem.spec.model.traits.learns_from_one_column or problem.spec.forecast:
        return dict(model.chosen_settings)
    features = [feature.model_dump(mode="json") for feature in problem.plan.features]
    task = problem.spec.task if len(problem.schema.tasks) > 1 else problem.schema.task
    return {"task": task, "features": features, **model.chosen_settings}
