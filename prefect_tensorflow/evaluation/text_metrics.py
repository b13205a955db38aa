"""Metrics of models that write text."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU

from prefect_tensorflow.evaluation.metrics import Floats, Metrics, Outcomes, ratio
from prefect_tensorflow.features.token_rules import ONE_SPACE, Tokens
from prefect_tensorflow.preprocessing.values.sequences import rewritten, split

_BLEU_TOKENISERS = {"words": "13a", "spaced": "none", "characters": "char"}
_BLEU_ORDER = 4


@dataclass
class Written(Outcomes):
    """Every metric is a function of sums over the rows, so each row's terms are worked out once."""

    shares: Floats
    """Rows with one source count as one together."""
    ratios: dict[str, Floats]
    """For each metric, the rows' numerators and denominators. The first is an error rate."""
    bleu_terms: Floats | None = None

    @classmethod
    def of_translations(cls, sources: pa.Array, truth: pa.Array, predicted: pa.Array, kind: Tokens) -> Self:
        """All targets of a source are its references, of which the nearest counts."""
        rows_with = defaultdict(list)
        for row, source in enumerate(keys := _plain(sources)):
            rows_with[source].append(row)
        references = [rows_with[source] for source in keys]
        edits = _edits(truth, predicted, kind, references)
        bleu, wanted = BLEU(tokenize=_BLEU_TOKENISERS[kind], effective_order=True), _plain(truth)
        scores = (
            bleu.sentence_score(text, [wanted[row] for row in rows])
            for text, rows in zip(_plain(predicted), references, strict=True)
        )
        return cls(
            np.array([1 / len(rows) for rows in references]),
            {"token_error_rate": edits, "exact_match": _matches(edits)},
            np.array([[*score.counts, *score.totals, score.sys_len, score.ref_len] for score in scores], np.float64),
        )

    @classmethod
    def of_transcriptions(cls, truth: pa.Array, predicted: pa.Array, kind: Tokens) -> Self:
        """`cer` counts the target's tokens, which are characters unless the spec says otherwise."""
        references = [[row] for row in range(len(truth))]
        tokens, words = (_edits(truth, predicted, unit, references) for unit in (kind, "spaced"))
        return cls(np.ones(len(truth)), {"cer": tokens, "wer": words, "exact_match": _matches(tokens)})

    def metrics(self, weights: Floats) -> Metrics:
        total, weights = weights.sum(), weights * self.shares
        metrics: Metrics = {name: ratio(*(weights @ terms)) for name, terms in self.ratios.items()}
        if self.bleu_terms is not None:
            *counts, written, wanted = (weights @ self.bleu_terms * (len(weights) / total)).tolist()
            matched, possible = counts[:_BLEU_ORDER], counts[_BLEU_ORDER:]
            metrics["bleu"] = BLEU.compute_bleu(matched, possible, round(written), round(wanted), "exp").score
        return metrics

    def losses(self) -> Floats:
        edits, lengths = next(iter(self.ratios.values())).T
        return np.minimum(edits / np.maximum(lengths, 1), 1)

    def take(self, rows: npt.NDArray[Any]) -> Self:
        ratios = {name: terms[rows] for name, terms in self.ratios.items()}
        return type(self)(self.shares[rows], ratios, None if self.bleu_terms is None else self.bleu_terms[rows])


def _plain(texts: pa.Array) -> list[str]:
    return rewritten(texts, ONE_SPACE).to_pylist()


def _edits(truth: pa.Array, predicted: pa.Array, kind: Tokens, references: list[list[int]]) -> Floats:
    """For each row, the edits to its nearest reference, and that reference's length."""
    wanted, written = ([tokens or [] for tokens in split(texts, kind).to_pylist()] for texts in (truth, predicted))
    nearest = (
        min((Levenshtein.distance(tokens, wanted[row]), len(wanted[row])) for row in rows)
        for tokens, rows in zip(written, references, strict=True)
    )
    return np.array(list(nearest), np.float64)


def _matches(edits: Floats) -> Floats:
    return np.stack([edits[:, 0] == 0, np.ones(len(edits))], axis=1)
