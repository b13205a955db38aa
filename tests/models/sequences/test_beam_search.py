"""Beam search over a small table of probabilities."""

import numpy as np
import pytest
import tensorflow as tf

from prefect_tensorflow.models.sequences.seq2seq import beam_search, unsmoothed


def test_a_beam_finds_the_likelier_output_that_greedy_search_misses():
    following = np.log([[1e-9, 0.6, 0.4], [0.4, 0.3, 0.3], [0.9, 0.05, 0.05]], dtype=np.float32)

    def best(width):
        ids, scores = beam_search(lambda ids, state: (tf.gather(following, ids), state), [], tf.constant([5, 0]), width)
        return ids.numpy().tolist(), np.exp(scores).tolist()

    assert best(1) == ([[0, 1, 0], [0, 0, 0]], pytest.approx([0.24, 1]))
    assert best(2) == ([[0, 2, 0], [0, 0, 0]], pytest.approx([0.36, 1]))


def test_the_probabilities_that_smoothed_labels_teach_are_turned_back_into_the_true_ones():
    true = np.array([[0.7, 0.3, 0, 0], [0, 0, 0, 1], [0.25] * 4], np.float32)
    learned = np.log(0.9 * true + 0.1 / 4) + 3
    np.testing.assert_allclose(tf.nn.softmax(unsmoothed(tf.constant(learned))), true, atol=1e-3)
