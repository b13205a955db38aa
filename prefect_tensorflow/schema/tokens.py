"""How a text splits into tokens: the rules, and their use in Arrow. `features.encoders.text` is TensorFlow's."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.schema.arrays import list_lengths, mask, null_if_empty, regroup

Tokens = Literal["characters", "words", "spaced", "terms"]
"""`terms` are the words of word2vec: in lower case, and without punctuation."""

SEPARATOR = "\n"
GLUE = "\u2060"
"""Marks the side of a punctuation token on which the text had no space, so that tokens can be joined again."""

_SYLLABLES = r"\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}"
_UNSPACED_LETTERS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Tham}\p{Tai_Le}\p{New_Tai_Lue}\p{Javanese}\p{Balinese}"
UNSPACED = rf"\p{{Han}}{_SYLLABLES}{_UNSPACED_LETTERS}"
"""The scripts that are written without spaces between words."""
SIGN = rf"[เ-ไເ-ໄ]?[{UNSPACED}]\p{{M}}*[ะาำະາຳ]?"
"""A character of those scripts with its marks, and in Thai and Lao with the vowels that stand before and after it."""
_AS_LONG_AS_A_WORD = rf"\p{{Han}}{{1,2}}|[{_SYLLABLES}\p{{Hangul}}ー]{{1,3}}|(?:[{_UNSPACED_LETTERS}]\p{{M}}*){{1,4}}"
_BETWEEN_WORDS = r"[\p{Zs}\x{0F0B}\x{1361}]"
"""A space of any kind, or the sign that Tibetan or Ethiopic has for one."""
_COUNTED_CHARACTERS = 60

# The pattern passes over a lone plain space, since each match is slow.
ONE_SPACE = [(rf"[\s\p{{Z}}{GLUE}]{{2,}}|[^\S ]|[^\P{{Z}} ]|{GLUE}", " "), ("^ | $", "")]
_LETTERS = r"\p{L}\p{M}\p{N}"
_SPLITS: dict[Tokens, list[tuple[str, str]]] = {
    "characters": [(".", "\\0\n")],
    "spaced": [(" ", "\n")],
    "words": [
        (rf"[^{_LETTERS} ]\p{{M}}*|{SIGN}", f"\n{GLUE}\\0{GLUE}\n"),
        (f"(^| )\n{GLUE}", "\\1"),
        (f"{GLUE}\n( |$)", "\\1"),
        (" ", "\n"),
    ],
    "terms": [(f"[^{_LETTERS}_]+", "\n"), (SIGN, "\n\\0\n")],
}


def word_counts(texts: pa.Array) -> np.ndarray:
    """About how many words each text has at least. In a script without spaces, that follows from its length."""
    counts = pc.count_substring(texts, " ").to_numpy() + 1
    is_other = ~mask(pc.string_is_ascii(texts))
    starts = pc.utf8_slice_codeunits(texts.filter(is_other), 0, _COUNTED_CHARACTERS)
    by_spaces = pc.count_substring_regex(starts, _BETWEEN_WORDS).to_numpy() + 1
    by_length = pc.count_substring_regex(starts, _AS_LONG_AS_A_WORD).to_numpy()
    counts[is_other] = np.max([counts[is_other], by_spaces, by_length], axis=0)
    return counts


def rewrites(tokens: Tokens) -> list[tuple[str, str]]:
    """Patterns and replacements, after which one separator stands between each two tokens."""
    return [*ONE_SPACE, *_SPLITS[tokens], ("\n\n+", "\n"), ("^\n|\n$", "")]


def split(texts: pa.Array, kind: Tokens) -> pa.Array:
    """Each text's tokens, the same as `features.encoders.text.split_tokens` gives. A text without any gives null."""
    lists = split_keeping_case(texts, kind)
    if kind != "terms":
        return lists
    # Python's lower case is TensorFlow's, and Arrow's is not.
    distinct = pc.dictionary_encode(lists.flatten())
    lowered = pa.array([token.lower() for token in distinct.dictionary.to_pylist()], pa.string())
    return regroup(lowered.take(distinct.indices), list_lengths(lists))


def rewritten(texts: pa.Array, rules: list[tuple[str, str]]) -> pa.Array:
    """The texts after each rule's pattern has been replaced, in order."""
    for pattern, replacement in rules:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def split_keeping_case(texts: pa.Array, kind: Tokens) -> pa.Array:
    """Each text's tokens as `split` finds them, but never in lower case."""
    return pc.split_pattern(null_if_empty(rewritten(texts, rewrites(kind))), SEPARATOR)
