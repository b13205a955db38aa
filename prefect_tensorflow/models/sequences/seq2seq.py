"""The family `seq2seq`, and its beam search in TensorFlow operations. The id 0 starts and ends every output."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from prefect_tensorflow.export.fitted_model import OutputTensors
from prefect_tensorflow.features.encoders.text import TokenIds
from prefect_tensorflow.features.encoders.vocabulary import UNKNOWN
from prefect_tensorflow.features.noise import Noise
from prefect_tensorflow.features.records import Raw, in_chunks
from prefect_tensorflow.models.networks.base import NetworkFamily
from prefect_tensorflow.models.sequences.transformer import EncoderDecoder, Memory
from prefect_tensorflow.spec.models import Seq2SeqModel
from prefect_tensorflow.training.learner import Axes, TrainingBatch
from prefect_tensorflow.training.problem import Problem

_BEAM_WIDTH = 4
_BEAMS_AT_ONCE = 256
_IMPOSSIBLE_SCORE = -1e9
_LABEL_SMOOTHING = 0.1
_LEAST_KEPT_SHARE = 0.01
"""What is left at least of a probability when the smoothing is taken out, so that unlikely tokens keep their order."""

DecoderStep = Callable[[tf.Tensor, Any], tuple[tf.Tensor, Any]]
"""From each beam's last id and its state to the next id's log-probabilities and the next state."""


def beam_search(step: DecoderStep, state: Any, limits: tf.Tensor, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each row's likeliest ids, as [batch, length] padded with 0, and their log-probability.

    `state` holds `width` beams for each row, and may grow along its third axis. `limits` are the rows' greatest
    lengths. Scores only fall, so a row's result is final once its best beam has ended, however long others go on.
    """
    rows = tf.size(limits)

    def advance(ids: tf.Tensor, scores: tf.Tensor, has_ended: tf.Tensor, state: Any) -> tuple[Any, ...]:
        log_probabilities, state = step(tf.reshape(ids[:, :, -1], [-1]), state)
        choices = log_probabilities.shape[-1]
        only_end = tf.one_hot(0, choices, 0.0, _IMPOSSIBLE_SCORE)
        must_end = (has_ended | (tf.shape(ids)[2] > limits)[:, None])[:, :, None]
        log_probabilities = tf.reshape(log_probabilities, [rows, width, choices])
        totals = scores[:, :, None] + tf.where(must_end, only_end, log_probabilities)
        scores, chosen = tf.math.top_k(tf.reshape(totals, [rows, width * choices]), width)
        parents, last = chosen // choices, chosen % choices
        ids = tf.concat([tf.gather(ids, parents, batch_dims=1), last[:, :, None]], 2)
        beams = tf.reshape(parents + tf.range(rows)[:, None] * width, [-1])
        return ids, scores, last == 0, tf.nest.map_structure(lambda part: tf.gather(part, beams), state)

    first = (
        tf.zeros([rows, width, 1], tf.int32),
        tf.tile(tf.one_hot([0], width, 0.0, _IMPOSSIBLE_SCORE), [rows, 1]),
        tf.zeros([rows, width], tf.bool),
        state,
    )
    ids, scores, _, _ = tf.while_loop(
        lambda ids, scores, has_ended, state: ~tf.reduce_all(has_ended[:, 0]),
        advance,
        first,
        shape_invariants=tf.nest.map_structure(_shape_invariant, first),
    )
    return ids[:, 0], scores[:, 0]


def _shape_invariant(value: tf.Tensor) -> tf.TensorShape:
    """Returns a loop variable's shape, with the batch axis and the axis that grows left open."""
    return tf.TensorShape([None if axis in (0, 2) else size for axis, size in enumerate(value.shape)])


def unsmoothed(logits: tf.Tensor) -> tf.Tensor:
    """Returns the logits without the floor that label smoothing has taught, which would make every text look unsure."""
    log_probabilities, floor = tf.nn.log_softmax(logits), _LABEL_SMOOTHING / logits.shape[-1]
    return log_probabilities + tf.math.log(tf.maximum(1 - floor * tf.exp(-log_probabilities), _LEAST_KEPT_SHARE))


class Seq2Seq(NetworkFamily):
    """The family `seq2seq`: a Transformer that learns by teacher forcing and predicts by beam search."""

    has_lengths = True
    has_fixed_shapes = False
    learning_rate = 0.002
    warmup_steps = 200
    decay_share, cools_down = 0.5, True
    largest_batch = 128

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        (target,) = problem.schema.targets
        self.source, self.target = (
            TokenIds(problem.spec.sequence(name), problem.schema[name], problem.data)
            for name in (problem.plan.columns[0], target)
        )
        self.inputs, self.resources = [self.source.column], self.source.vocabulary.resources
        lengths = problem.data.statistics[target].numbers
        assert lengths
        self._mean_length, self._max_length = lengths.mean, int(lengths.maximum)
        self._beam_width = problem.spec.export.beam_width or _BEAM_WIDTH

    def build_network(self) -> keras.Model:
        settings = self.problem.model_settings(Seq2SeqModel)
        return EncoderDecoder(settings, len(self.source.labels), len(self.target.labels))

    def prepare(self, raw: Raw) -> TrainingBatch:
        source, target = (ids.encode(raw[ids.column.name]) for ids in (self.source, self.target))
        # The fraction puts rows with sources of one length in the order of their targets' lengths.
        length = tf.cast(source.row_lengths(), tf.float32) + 1 - 1 / tf.cast(target.row_lengths() + 1, tf.float32)
        return {"source": source, "target": target, "length": length}

    def losses(self, network: keras.Model, batch: TrainingBatch, noise: Noise | None) -> tf.Tensor:
        given = tf.pad(batch["target"], [[0, 0], [1, 0]])  # The start mark, then the target.
        wanted = tf.pad(batch["target"], [[0, 0], [0, 1]])  # The target, then the end mark.
        logits, _ = network.decode(given, network.encode(batch["source"], noise), noise, None)
        is_token = (given != 0) | (tf.range(tf.shape(given)[1]) == 0)
        floor = _LABEL_SMOOTHING / logits.shape[2]
        smoothed = tf.one_hot(wanted, logits.shape[2], 1 - _LABEL_SMOOTHING + floor, floor)
        losses = tf.nn.softmax_cross_entropy_with_logits(smoothed, logits) * tf.cast(is_token, tf.float32)
        return tf.reduce_sum(losses, axis=1) / (self._mean_length + 1)

    def chosen_settings(self) -> dict[str, Any]:
        return {"export": {"beam_width": self._beam_width}}

    def predict(self, network: keras.Model, raw: Raw) -> OutputTensors:
        return self._search(network, self._beam_width, raw)

    def signatures(self, network: keras.Model) -> dict[str, Callable[[Raw], OutputTensors]]:
        return {"greedy": functools.partial(self._search, network, 1)}

    def axes(self, network: keras.Model) -> Axes:
        return {network.source_table.path: {0: self.source.labels}, network.target_table.path: {0: self.target.labels}}

    def _search(self, network: keras.Model, width: int, raw: Raw) -> OutputTensors:
        """Returns each row's likeliest output and its log-probability, by a beam search of this width."""

        def search(texts: tf.Tensor) -> OutputTensors:
            source = self.source.encode(texts)
            lengths = tf.cast(source.row_lengths(), tf.int32)
            # One more position, so that a chunk of empty texts has a shape.
            encoded = network.encode(tf.pad(source.to_tensor(), [[0, 0], [0, 1]]), None)
            sources = tf.nest.map_structure(lambda part: tf.repeat(part, width, axis=0), encoded)

            def step(ids: tf.Tensor, past: list[Memory]) -> tuple[tf.Tensor, list[Memory]]:
                logits, past = network.decode(ids[:, None], sources, None, past)
                never_unknown = tf.one_hot(UNKNOWN, len(self.target.labels), _IMPOSSIBLE_SCORE, 0.0)
                return tf.nn.log_softmax(unsmoothed(logits[:, 0]) + never_unknown), past

            limits = tf.where(lengths > 0, self._max_length + lengths, 0)
            ids, scores = beam_search(step, network.empty_past(tf.size(texts) * width), limits, width)
            return {"prediction": self.target.decode(ids), "log_probability": scores}

        return in_chunks(search, raw[self.source.column.name], _BEAMS_AT_ONCE // width)
