"""How a sequence splits into tokens, as RE2 rewrites. Arrow and TensorFlow both have RE2, and so cannot disagree."""

from typing import Literal

Tokens = Literal["characters", "words", "spaced", "terms"]
"""`terms` are the words of word2vec: in lower case, and without punctuation."""

SEPARATOR = "\n"
GLUE = "\u2060"
"""Marks the side of a punctuation token on which the text had no space, so that tokens can be joined again."""
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"

ONE_SPACE = [(rf"[\s\p{{Z}}{GLUE}]+", " "), ("^ | $", "")]
_LETTERS = r"\p{L}\p{M}\p{N}"
_SPLITS: dict[Tokens, list[tuple[str, str]]] = {
    "characters": [(".", "\\0\n")],
    "spaced": [(" ", "\n")],
    "words": [
        (rf"[^{_LETTERS} ]\p{{M}}*|[{UNSPACED}]", f"\n{GLUE}\\0{GLUE}\n"),
        (f"(^| )\n{GLUE}", "\\1"),
        (f"{GLUE}\n( |$)", "\\1"),
        (" ", "\n"),
    ],
    "terms": [(f"[^{_LETTERS}_]+", "\n"), (f"[{UNSPACED}]", "\n\\0\n")],
}


def rewrites(tokens: Tokens) -> list[tuple[str, str]]:
    """Patterns and replacements, after which one separator stands between each two tokens."""
    return [*ONE_SPACE, *_SPLITS[tokens], ("\n\n+", "\n"), ("^\n|\n$", "")]
