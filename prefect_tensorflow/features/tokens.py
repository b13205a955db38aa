"""Tokenisers. They follow Unicode's categories, and no locale."""

import tensorflow as tf

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_LETTER = rf"[^\P{{L}}{_UNSPACED}]"
_WORD_OR_SYMBOL = rf"{_LETTER}(?:{_LETTER}|[\p{{M}}\p{{N}}])*|\p{{N}}+|[^ ]\p{{M}}*"


def words_and_symbols(texts: tf.Tensor) -> tf.RaggedTensor:
    """Lower-cased words, runs of digits, and single marks such as `!` or an emoji. A Han or kana sign is a word."""
    texts = tf.strings.lower(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), encoding="utf-8")
    spaced = tf.strings.regex_replace(tf.strings.regex_replace(texts, r"[\p{Z}\p{C}]+", " "), _WORD_OR_SYMBOL, r" \0 ")
    return tf.strings.split(spaced)
