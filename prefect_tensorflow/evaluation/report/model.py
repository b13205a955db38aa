"""The sections on a model: how it was trained, and samples of its outputs."""

import base64
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf
from matplotlib.ticker import MaxNLocator, PercentFormatter

from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.export.scoring import Scorer, to_arrow
from prefect_tensorflow.features import records
from prefect_tensorflow.features.images import decode
from prefect_tensorflow.features.privacy import MIN_ROWS, may_show
from prefect_tensorflow.objectives import charts
from prefect_tensorflow.objectives.base import SampleOutput
from prefect_tensorflow.objectives.charts import NEW, OLD, Chart, as_chart, new_axes
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.registry.card import Candidate, TrainingSummary

_SAMPLE_LENGTH = 300
_SHOWN_IMPORTANCES = 12
_SAMPLES = 12


def model_sections(candidate: Candidate, importance: Mapping[str, float]) -> list[doc.ReportSection]:
    """How the candidate was trained, and which columns it relies on. There is no section if nothing is known."""
    blocks: list[doc.ReportBlock] = [doc.Paragraph(text=note) for note in candidate.notes]
    figures = []
    if training := candidate.training:
        if training.members:
            blocks.append(_members_table(training))
        if training.history:
            figures.append(_learning_curves(training))
    if importance:
        figures.append(importance_chart(importance))
    if figures:
        blocks.append(doc.Figures(figures=figures))
    return [doc.ReportSection(title="Model", blocks=blocks, is_key=True)] if blocks else []


def samples_sections(scorer: Scorer, shards: Shards) -> list[doc.ReportSection]:
    """Some inputs with the model's outputs. There is no section for a model without samples."""
    if not (samples := _samples(scorer, shards)):
        return []
    if samples[0].expected is None:
        table = doc.ReportTable.of(["Word", "Nearest words"], ((_given(sample), sample.output) for sample in samples))
        return [doc.ReportSection(title="Sample outputs", blocks=[table])]
    rows = (
        (
            _given(sample),
            doc.Cell(text=_shortened(sample.output), tone="good" if sample.output == sample.expected else "plain"),
            _shortened(sample.expected or ""),
        )
        for sample in samples
    )
    table = doc.ReportTable.of(["Input", "Output", "Expected"], rows)
    return [doc.ReportSection(title="Sample outputs", subtitle="on test rows", blocks=[table], is_private=True)]


def _training_in_words(training: TrainingSummary) -> str:
    ending = ", and stopped early" if training.stopped_early else ""
    start = f" It started from version {training.warm_start_version}." if training.warm_start_version else ""
    return (
        f"Training took {training.steps:,} steps of {training.batch_size:,} rows on {training.devices}{ending}. "
        f"The weights are those of step {training.exported_step:,}.{start}"
    )


def _members_table(training: TrainingSummary) -> doc.ReportTable:
    rows = [
        [member.name, str(member.count), "" if member.loss is None else f"{member.loss:.4g}", f"{member.weight:.2f}"]
        for member in training.members
    ]
    if training.blended_loss is not None:
        rows.append(["blend", "", f"{training.blended_loss:.4g}", ""])
    return doc.ReportTable.of(["Member", "Models", "Held-out loss", "Weight"], rows)


def _given(sample: SampleOutput) -> doc.Cell:
    if isinstance(sample.given, str):
        return doc.Cell(text=_shortened(sample.given))
    jpeg = base64.b64encode(_thumbnail(sample.given)).decode()
    return doc.Cell(text="an image", image=f"data:image/jpeg;base64,{jpeg}")


def _shortened(text: str) -> str:
    return text if len(text) <= _SAMPLE_LENGTH else f"{text[:_SAMPLE_LENGTH]}…"


def _learning_curves(training: TrainingSummary) -> Chart:
    """The training and validation loss by step."""
    axes = new_axes("Step", "Loss", left=0.2)
    history, marker = training.history, "." if len(training.history) < 30 else ""
    steps = [point.step for point in history]
    axes.plot(steps, [point.loss for point in history], color=OLD, marker=marker, label="training")
    if validated := [point for point in history if point.validation_loss is not None]:
        losses = np.array([point.validation_loss for point in validated])
        axes.plot([point.step for point in validated], losses, color=NEW, marker=marker, label="validation")
    axes.axvline(training.exported_step, color=NEW, linestyle=":", linewidth=1, label="exported")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend()
    return as_chart(axes, "Learning curves", _training_in_words(training))


def importance_chart(rises: Mapping[str, float], kind_of_rows: str = "test rows") -> Chart:
    """Bars for the most important columns."""
    names = list(rises)[:_SHOWN_IMPORTANCES]
    height = 0.6 + charts.INCHES_OF_A_BAR * len(names)
    label = "Rise in loss when the column is shuffled"
    axes = new_axes(label, "", (charts.WIDTH, height), left=0.04, bottom=0.5 / height)
    axes.barh(range(len(names)), [rises[name] for name in names], 0.35, align="edge", color=NEW)
    charts.named_bars(axes, charts.short_labels(names, 44))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params("x", nbins=4)
    note = f"On a sample of the {kind_of_rows}."
    if len(names) < len(rises):
        note += f" Only the {len(names)} most important of {len(rises):,} columns are shown."
    return as_chart(axes, "Feature importance", note)


def _samples(scorer: Scorer, shards: Shards) -> list[SampleOutput]:
    """The samples that the model's objective chooses. Only a model with a single input has any."""
    dataset, objective, test_rows = shards.dataset, scorer.objective.parts[0], {}
    if not objective.source:
        return []
    if dataset.rows.test:
        spread = shards.records(dataset.shards["test"]).shard(max(dataset.rows.test // _SAMPLES, 1), 0)
        raw = records.parse(next(iter(spread.batch(_SAMPLES))), dataset.schema.columns)
        test_rows = {name: values.numpy() for name, values in raw.items()}
    training = dataset.load_statistics(shards.workspace)["train"]
    samples = objective.samples(scorer.without_key, test_rows, training)
    if any(sample.expected is None for sample in samples):
        return _with_common_words(samples, objective.source_name, shards)
    return samples


def _with_common_words(samples: list[SampleOutput], column: str, shards: Shards) -> list[SampleOutput]:
    """Words with their nearest words, without those that are in the text of only a few training rows."""
    nearest = {str(sample.given): sample.output.split(", ") for sample in samples}
    rows = {word: 0 for given, others in nearest.items() for word in (given, *others)}
    for batch in shards.rows(shards.dataset.shards["train"], [shards.dataset.schema[column]]):
        if not (unsure := [word for word, count in rows.items() if count < MIN_ROWS]):
            break
        texts = to_arrow(batch[column])
        for word in unsure:
            rows[word] += pc.match_substring(texts, word, ignore_case=True).true_count
    shown = {word for word, count in rows.items() if may_show(word, count)}
    return [
        SampleOutput(given, ", ".join(word for word in others if word in shown))
        for given, others in nearest.items()
        if given in shown
    ]


def _thumbnail(encoded: bytes) -> bytes:
    """An image as a JPEG of one line's height. It is decoded as the model decodes it, so it shows what that saw."""
    image = tf.image.resize(decode(tf.constant(encoded)), [40, 1600], preserve_aspect_ratio=True, antialias=True)
    return tf.io.encode_jpeg(tf.saturate_cast(image, tf.uint8)).numpy()
