"""The family `ctc`, which reads a line of text by connectionist temporal classification. The id 0 is the blank."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from prefect_tensorflow.export.fitted_model import OutputTensors
from prefect_tensorflow.features.encoders.text import TokenIds
from prefect_tensorflow.features.encoders.vocabulary import UNKNOWN
from prefect_tensorflow.features.images import decode
from prefect_tensorflow.features.noise import Noise, dropout
from prefect_tensorflow.features.records import Raw, in_chunks
from prefect_tensorflow.models.networks.base import NetworkFamily
from prefect_tensorflow.objectives import text
from prefect_tensorflow.spec.models import CtcModel
from prefect_tensorflow.training.learner import Axes, TrainingBatch
from prefect_tensorflow.training.problem import Problem

_STAGES = ((16, 2), (32, 2), (64, 1))
"""Each convolution's filters, and how much the pooling after it shortens the line. Each halves the height."""
_LINES_AT_ONCE = 32
_DISTORTIONS = (0.12, 0.05, 0.08, 0.2)
"""The most that training changes a line's letters, as shares of its height: their size, their place, the rise of the
line from end to end, and their slant."""
_COMPILED_FRAMES, _COMPILED_TOKENS = 128, 32
"""XLA compiles anew for each shape, so the loss on a GPU is padded to multiples of these."""


class LineNetwork(keras.Model):
    """The network from a line's pixels to logits for each frame.

    It has convolutions alone, which run alike on every device. Padding is zeroed after each, so it changes no result.
    """

    def __init__(self, settings: CtcModel, ids: int) -> None:
        super().__init__(name="ctc")
        self.rate, self.augments = settings.dropout, settings.augment
        self.stages = [
            keras.layers.Conv2D(filters, 3, padding="same", kernel_initializer="he_uniform", name=f"stage_{n}")
            for n, (filters, _) in enumerate(_STAGES)
        ]
        self.projection = keras.layers.Dense(settings.dimension, name="projection")
        self.norms = [keras.layers.LayerNormalization(name=f"norm_{n}") for n in range(settings.layers + 1)]
        self.context = [
            keras.layers.Conv1D(settings.dimension, 5, padding="same", activation="relu", name=f"context_{n}")
            for n in range(settings.layers)
        ]
        self.logits = keras.layers.Dense(ids, name="logits")

    def call(self, pixels: tf.Tensor, widths: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        """Returns logits of shape [batch, frames, ids] for pixels of shape [batch, width, height]."""
        values = _standardised(tf.cast(pixels, tf.float32), widths)[..., None]
        values = tf.cast(distorted(values, widths, noise) if noise and self.augments else values, self.compute_dtype)
        for stage, (_, stride) in zip(self.stages, _STAGES, strict=True):
            values = _masked(stage(values), widths)
            values = tf.nn.relu(tf.nn.max_pool2d(values, [stride, 2], [stride, 2], "SAME"))
            widths = (widths + stride - 1) // stride
        values = self.projection(tf.reshape(values, [tf.shape(values)[0], -1, values.shape[2] * values.shape[3]]))
        for norm, convolution in zip(self.norms, self.context, strict=False):
            values += dropout(convolution(_masked(norm(values), widths)), self.rate, noise)
        return tf.cast(self.logits(self.norms[-1](values)), tf.float32)


class Ctc(NetworkFamily):
    """The family `ctc`. It predicts each frame's likeliest token, and drops repeats and blanks."""

    has_lengths = True
    has_fixed_shapes = False
    can_compile = False
    learning_rate = 0.002
    warmup_steps = 50
    decay_share, cools_down = 0.5, True
    largest_batch = 16

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        spec, schema = problem.spec, problem.schema
        (target,) = schema.targets
        self.settings, self.image = problem.model_settings(CtcModel), schema[problem.plan.columns[0]]
        self.label = TokenIds(spec.sequence(target), schema[target], problem.data)
        self.inputs, self.resources = [self.image], []
        lengths = problem.data.statistics[target].numbers
        assert lengths
        self._mean_length = lengths.mean
        self._is_on_gpu = spec.train.device != "cpu" and bool(tf.config.list_physical_devices("GPU"))

    def build_network(self) -> keras.Model:
        return LineNetwork(self.settings, len(self.label.labels))

    def prepare(self, raw: Raw) -> TrainingBatch:
        pixels, ids = self._pixels(raw[self.image.name]), self.label.encode(raw[self.label.column.name])
        known = tf.ragged.boolean_mask(ids, ids != UNKNOWN)
        # No label may be empty. One without a known token gets a stand-in, and has no loss.
        is_empty = known.row_lengths() == 0
        stand_ins = tf.RaggedTensor.from_row_lengths(
            tf.fill([tf.math.count_nonzero(is_empty)], tf.cast(UNKNOWN, ids.dtype)), tf.cast(is_empty, tf.int64)
        )
        label = tf.concat([known, stand_ins], axis=1)
        return {"pixels": pixels, "length": tf.cast(pixels.row_lengths(), tf.int32), "label": label}

    def losses(self, network: keras.Model, batch: TrainingBatch, noise: Noise | None) -> tf.Tensor:
        logits = network(batch["pixels"], batch["length"], noise=noise)
        ctc_losses = losses_on_gpu if self._is_on_gpu else losses_on_cpu
        losses = ctc_losses(logits, batch["label"], text.frames_in(batch["length"]))
        return losses * tf.cast(batch["label"][:, 0] != UNKNOWN, tf.float32) / self._mean_length

    def predict(self, network: keras.Model, raw: Raw) -> OutputTensors:
        def read(images: tf.Tensor) -> OutputTensors:
            pixels = self._pixels(images)
            widths = tf.cast(pixels.row_lengths(), tf.int32)
            frames = tf.where(images == "", 0, text.frames_in(widths))
            scores = tf.nn.log_softmax(network(pixels.to_tensor(), widths, noise=None))
            ids = _masked(tf.argmax(scores, 2, tf.int32), frames)
            is_repeat = ids == tf.pad(ids, [[0, 0], [1, 0]])[:, :-1]
            return {
                "prediction": tf.strings.strip(self.label.decode(tf.where(is_repeat, 0, ids))),
                "log_probability": tf.reduce_sum(_masked(tf.reduce_max(scores, 2), frames), 1),
            }

        return in_chunks(read, raw[self.image.name], _LINES_AT_ONCE)

    def axes(self, network: keras.Model) -> Axes:
        return {network.logits.kernel.path: {1: self.label.labels}, network.logits.bias.path: {0: self.label.labels}}

    def _pixels(self, images: tf.Tensor) -> tf.RaggedTensor:
        """Returns the images in grey, scaled to the model's height, as [batch, (width), height]."""
        height = self.settings.height

        def scaled(encoded: tf.Tensor) -> tf.Tensor:
            image = tf.cond(encoded == "", lambda: tf.zeros([1, 1, 3], tf.uint8), lambda: decode(encoded))
            width = text.scaled_width(tf.shape(image)[1], tf.shape(image)[0], height)
            grey = tf.image.resize(tf.image.rgb_to_grayscale(image), [height, width], antialias=True)[:, :, 0]
            return tf.cast(tf.clip_by_value(tf.round(tf.transpose(grey)), 0, 255), tf.uint8)

        return tf.map_fn(scaled, images, fn_output_signature=tf.RaggedTensorSpec([None, height], tf.uint8, 0))


def losses_on_cpu(logits: tf.Tensor, labels: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    """Returns each line's CTC loss, for logits [batch, frames, ids] and labels [batch, tokens] padded with 0."""
    sparse = tf.sparse.from_dense(labels)
    blank_last = tf.concat([logits[..., 1:], logits[..., :1]], 2)
    return tf.compat.v1.nn.ctc_loss(sparse.with_values(sparse.values - 1), blank_last, frames, time_major=False)


def losses_on_gpu(logits: tf.Tensor, labels: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    """Returns the same losses without a copy to the host. cuDNN would refuse labels of 256 tokens."""
    logits = tf.pad(logits, [[0, 0], [0, -tf.shape(logits)[1] % _COMPILED_FRAMES], [0, 0]])
    labels = tf.pad(labels, [[0, 0], [0, _COMPILED_TOKENS - tf.shape(labels)[1] % _COMPILED_TOKENS]])
    return _compiled_losses(logits, labels, frames)


@tf.custom_gradient
def _compiled_losses(logits: tf.Tensor, labels: tf.Tensor, frames: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    losses, slopes = _losses_and_slopes(tf.stop_gradient(logits), labels, frames)
    return losses, lambda weights: (weights[:, None, None] * slopes, None, None)


@tf.function(jit_compile=True, autograph=False, reduce_retracing=True)
def _losses_and_slopes(logits: tf.Tensor, labels: tf.Tensor, frames: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(logits)
        lengths = tf.math.count_nonzero(labels, 1, dtype=tf.int32)
        losses = tf.nn.ctc_loss(labels, logits, lengths, frames, logits_time_major=False, blank_index=0)
    return losses, tape.gradient(losses, logits)


def distorted(lines: tf.Tensor, widths: tf.Tensor, noise: Noise) -> tf.Tensor:
    """Returns lines of shape [batch, width, height, 1], each a little scaled, shifted, tilted and slanted at random.

    Their widths stay, so each label still fits its frames.
    """
    rows, height, length = tf.shape(lines)[0], lines.shape[2], tf.cast(widths, tf.float32)
    size, shift, rise, slant = tf.unstack((2 * noise.uniform([rows, 4]) - 1) * _DISTORTIONS, 4, axis=1)
    middle, zero = (height - 1) / 2, tf.zeros([rows])
    # For each pixel, where it is taken from: across the line, and along it.
    across = [1 + size, rise * height / length, (shift - rise / 2) * height - size * middle]
    along = [slant, zero + 1, -slant * middle]
    moved = tf.raw_ops.ImageProjectiveTransformV3(
        images=lines,
        transforms=tf.stack([*across, *along, zero, zero], 1),
        output_shape=tf.shape(lines)[1:3],
        fill_value=0.0,
        interpolation="BILINEAR",
    )
    return _masked(tf.ensure_shape(moved, lines.shape), widths)


def _masked(values: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    """Returns the values with zeros beyond each row's width."""
    mask = tf.sequence_mask(widths, tf.shape(values)[1], values.dtype)
    while mask.shape.rank < values.shape.rank:
        mask = mask[..., None]
    return values * mask


def _standardised(pixels: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    """Standardises the pixels of each line by itself, since paper and ink differ from scan to scan."""
    size = tf.cast(widths * pixels.shape[2], tf.float32)[:, None, None]
    centred = _masked(pixels - tf.reduce_sum(pixels, [1, 2], keepdims=True) / size, widths)
    return centred * tf.math.rsqrt(tf.reduce_sum(centred**2, [1, 2], keepdims=True) / size + 1)
