"""The Transformer of `seq2seq`: an encoder-decoder that normalises before each layer. The id 0 is padding."""

import math

import keras
import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.noise import Noise, dropout
from prefect_tensorflow.spec.models import Seq2SeqModel

_MASKED_SCORE = -1e4
"""Added to the scores of what must not be attended to. It fits a 16-bit float."""
_NEIGHBOURS = 5
"""The width of the convolution over the source. Attention alone takes many steps to learn which tokens are adjacent."""

Memory = tuple[tf.Tensor, tf.Tensor]
"""An attention's keys and values, each [batch, heads, time, width]."""


class Attention(keras.layers.Layer):
    """Multi-head attention, whose keys and values are computed apart so that a decoder can cache them."""

    def __init__(self, settings: Seq2SeqModel, name: str) -> None:
        super().__init__(name=name)
        self.heads, self.width = settings.heads, settings.dimension // settings.heads
        self.query, self.key, self.value, self.out = (
            keras.layers.Dense(settings.dimension, use_bias=False, name=f"{name}_{part}")
            for part in ("query", "key", "value", "out")
        )

    def keys_and_values(self, values: tf.Tensor) -> Memory:
        return self._by_head(self.key(values)), self._by_head(self.value(values))

    def attend(self, values: tf.Tensor, memory: Memory, is_visible: tf.Tensor) -> tf.Tensor:
        """Returns the attention of `values` over those positions of `memory` that `is_visible` allows."""
        scores = tf.matmul(self._by_head(self.query(values)), memory[0], transpose_b=True) * self.width**-0.5
        weights = tf.nn.softmax(scores + tf.cast(~is_visible, scores.dtype) * _MASKED_SCORE)
        seen = tf.transpose(tf.matmul(weights, memory[1]), [0, 2, 1, 3])
        return self.out(tf.reshape(seen, [tf.shape(values)[0], -1, self.heads * self.width]))

    def _by_head(self, values: tf.Tensor) -> tf.Tensor:
        """Reshapes [batch, time, heads * width] to [batch, heads, time, width]."""
        return tf.transpose(tf.reshape(values, [tf.shape(values)[0], -1, self.heads, self.width]), [0, 2, 1, 3])


class TransformerBlock(keras.layers.Layer):
    """A Transformer layer: self-attention, attention over the source in a decoder, and a feed-forward network."""

    def __init__(self, settings: Seq2SeqModel, name: str, reads_source: bool) -> None:
        super().__init__(name=name)
        self.rate = settings.dropout
        self.norms = [keras.layers.RMSNormalization(name=f"{name}_norm_{n}") for n in range(3 if reads_source else 2)]
        self.own = Attention(settings, f"{name}_own")
        self.source = Attention(settings, f"{name}_source") if reads_source else None
        self.widen = keras.layers.Dense(3 * settings.dimension, "relu", name=f"{name}_widen")
        self.narrow = keras.layers.Dense(settings.dimension, name=f"{name}_narrow")

    def apply(
        self,
        values: tf.Tensor,
        is_visible: tf.Tensor,
        noise: Noise | None,
        source: tuple[Memory, tf.Tensor] | None = None,
        past: Memory | None = None,
    ) -> tuple[tf.Tensor, Memory]:
        """Returns the layer's output, and the keys and values of all positions so far as the next call's `past`."""
        normed = self.norms[0](values)
        memory = self.own.keys_and_values(normed)
        if past:
            memory = tf.concat([past[0], memory[0]], 2), tf.concat([past[1], memory[1]], 2)
        values += dropout(self.own.attend(normed, memory, is_visible), self.rate, noise)
        if self.source and source:
            values += dropout(self.source.attend(self.norms[2](values), *source), self.rate, noise)
        return values + dropout(self.narrow(self.widen(self.norms[1](values))), self.rate, noise), memory


class EncoderDecoder(keras.Model):
    """An encoder that begins with a convolution, and a decoder whose output layer shares the target's embeddings."""

    def __init__(self, settings: Seq2SeqModel, source_ids: int, target_ids: int) -> None:
        super().__init__(name="seq2seq")
        self.settings = settings
        self.source_table, self.target_table = (
            self.add_weight(
                shape=(ids, settings.dimension),
                initializer=keras.initializers.RandomNormal(stddev=settings.dimension**-0.5),
                name=name,
            )
            for name, ids in (("source_table", source_ids), ("target_table", target_ids))
        )
        self.neighbours = keras.layers.Conv1D(
            settings.dimension, _NEIGHBOURS, padding="same", activation="relu", name="neighbours"
        )
        self.encoder = [TransformerBlock(settings, f"encoder_{n}", reads_source=False) for n in range(settings.layers)]
        self.decoder = [TransformerBlock(settings, f"decoder_{n}", reads_source=True) for n in range(settings.layers)]
        self.encoder_norm, self.decoder_norm = (
            keras.layers.RMSNormalization(name=f"{name}_norm") for name in ("encoder", "decoder")
        )

    def encode(self, ids: tf.Tensor, noise: Noise | None) -> list[tuple[Memory, tf.Tensor]]:
        """Returns for each layer of the decoder the source's keys and values, and the mask of its padding."""
        values, is_visible = self._embed(self.source_table, ids, 0), (ids != 0)[:, None, None]
        values += self.neighbours(values * tf.cast(ids != 0, values.dtype)[..., None])
        for block in self.encoder:
            values, _ = block.apply(values, is_visible, noise)
        values = self.encoder_norm(values)
        return [(block.source.keys_and_values(values), is_visible) for block in self.decoder if block.source]

    def decode(
        self, ids: tf.Tensor, sources: list[tuple[Memory, tf.Tensor]], noise: Noise | None, past: list[Memory] | None
    ) -> tuple[tf.Tensor, list[Memory]]:
        """Returns logits of shape [batch, time, ids] for the id that follows each, and the next call's `past`."""
        start = tf.shape(past[0][0])[2] if past else 0
        times = tf.range(start + tf.shape(ids)[1])
        is_visible = times <= times[start:, None]  # A position sees itself and those before it.
        values, memories = self._embed(self.target_table, ids, start), []
        for index, (block, source) in enumerate(zip(self.decoder, sources, strict=True)):
            values, memory = block.apply(values, is_visible, noise, source, past[index] if past else None)
            memories.append(memory)
        values = tf.reshape(self.decoder_norm(values), [-1, self.settings.dimension])
        logits = tf.matmul(values, tf.cast(self.target_table, values.dtype), transpose_b=True)
        return tf.reshape(tf.cast(logits, tf.float32), [tf.shape(ids)[0], -1, self.target_table.shape[0]]), memories

    def empty_past(self, rows: tf.Tensor) -> list[Memory]:
        """Returns the `past` of a decoder that has seen no position yet."""
        heads = self.settings.heads
        nothing = tf.zeros([rows, heads, 0, self.settings.dimension // heads])
        return [(nothing, nothing) for _ in self.decoder]

    def _embed(self, table: keras.Variable, ids: tf.Tensor, start: tf.Tensor | int) -> tf.Tensor:
        """Returns the ids' embeddings plus sines and cosines of their positions, which allow any length."""
        width = self.settings.dimension
        axes = np.arange(width, dtype=np.float32)
        positions = tf.cast(start + tf.range(tf.shape(ids)[1]), tf.float32)[:, None]
        waves = tf.sin(positions * 1e-3 ** (axes // 2 * 2 / width) + axes % 2 * (math.pi / 2))
        return tf.cast(tf.gather(tf.convert_to_tensor(table), ids) * width**0.5 + waves, self.compute_dtype)
