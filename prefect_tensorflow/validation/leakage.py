"""Finds features that alone give a target away, which usually means that they are not known in time.

Each feature predicts one half of a sample from the other, in a few simple ways that suit its type. It leaks if one of
them removes nearly all the error of a trivial guess.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.dataset import Dataset, sample_training_rows
from prefect_tensorflow.reading.parsers import lists, timestamps
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.storage.workspace import Workspace

_LEAKING_SKILL = 0.99
"""The share of a trivial guess's error that one column must remove."""
_EXACT_SKILL = 0.999
"""Below this a number may well be honest, as a quantity that follows one cause closely or a steady trend is."""
_LEAST_ROWS, _LEAST_TRIVIAL_MISTAKES = 100, 10
"""With less, an honest feature can be right every time by luck."""
_MOST_ROWS, _SAMPLED_BYTES = 20_000, 8 << 20
_MOST_TOKENS, _MOST_ELEMENTS = 300, 64
_WORDS_FOR_A_LABEL = 2
"""A text leaks if it names its label. If the label takes more words to tell, as praise does, it is a good feature."""
_CLIPPED_SHARE = 0.05
MISSING = -1e300
"""Stands for a missing number, far below all others."""
_WORD, _NUMBER = re.compile(r"\w+"), re.compile(rb"-?\d+(\.\d+)?")

StoredRow = dict[str, list[Any]]
"""A decoded record. A missing value has no key."""
_Predictor = Callable[["_Target", np.ndarray, np.ndarray], np.ndarray]
"""Given a target, the rows to learn from and the rows to predict, it returns a guess for each of the latter."""


def sample(dataset: Dataset, workspace: Workspace) -> list[StoredRow]:
    """Enough training rows to show a leak of a rare class, and fewer if they are large."""
    shards = dataset.shards["train"]
    row_bytes = sum(shard.unpacked_bytes for shard in shards) // dataset.rows_in("train") + 1
    return sample_training_rows(dataset, workspace, min(max(_SAMPLED_BYTES // row_bytes, 4 * _LEAST_ROWS), _MOST_ROWS))


def leaking_columns(
    rows: list[StoredRow], features: Iterable[Column], target: Column, skill: float = _LEAKING_SKILL
) -> list[str]:
    """The names of the features that alone predict the target almost perfectly."""
    # In a multilabel target, an empty cell says that no label applies.
    rows = rows if target.type == "set" else [row for row in rows if target.name in row]
    if len(rows) < _LEAST_ROWS:
        return []
    forms = [form for form in _forms_of(rows, target) if form.can_show_a_leak]
    return [
        column.name
        for column in features
        if any(form.is_given_by(predictor, skill) for predictor in _predictors(rows, column, target) for form in forms)
    ]


def may_be_honest(rows: list[StoredRow], feature: Column, target: Column) -> bool:
    """Whether a leaking feature leaves enough error in a numeric target to be its cause, and not a copy of it."""
    return target.type == "number" and not leaking_columns(rows, [feature], target, _EXACT_SKILL)


class _Target:
    """A target's values as numbers, or as the codes of its classes or of its sets of labels."""

    def __init__(self, values: np.ndarray, labels: np.ndarray | None = None) -> None:
        self.values = values
        self.labels = labels
        """For classes and sets: for each code, which of the commonest labels it has."""
        self._halves = np.array_split(np.random.default_rng(0).permutation(len(values)), 2)
        trivial = values.mean() if labels is None else np.bincount(values).argmax()
        self._trivial_errors = self._errors(np.array(trivial), np.arange(len(values)))

    @property
    def can_show_a_leak(self) -> bool:
        commonest = np.unique(self.values, return_counts=True)[1].max()
        return bool(len(self.values) - commonest >= _LEAST_TRIVIAL_MISTAKES)

    def is_given_by(self, predictor: _Predictor, skill: float) -> bool:
        """Whether the predictor, tried on each half after learning from the other, is hardly ever wrong."""
        allowed = (1 - skill) * self._trivial_errors.sum()
        for learn, test in (self._halves, self._halves[::-1]):
            allowed -= self._errors(predictor(self, learn, test), test).sum()
            if not allowed > 0:
                return False
        return True

    def _errors(self, guesses: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (guesses - self.values[rows]) ** 2 if self.labels is None else guesses != self.values[rows]


def _forms_of(rows: list[StoredRow], target: Column) -> list[_Target]:
    """The forms in which the target is predicted."""
    if target.type == "number":
        values = numbers_of(rows, target)
        # Under a long tail a few outliers are nearly all of the error. They would hide a copy of the target, and
        # accuse any column with outliers in the same rows. So the extremes are clipped, and ranks are tried as well.
        clipped = _clipped(values)
        ranks = np.searchsorted(np.sort(values), values).astype(float)
        return [_Target(clipped / (np.abs(clipped).max() or 1)), _Target(ranks)]
    sets = _token_sets(rows, target)
    return [_Target(_codes(sets), _indicators(list(dict.fromkeys(sets)), _commonest(sets)))]


def _predictors(rows: list[StoredRow], column: Column, target: Column) -> Iterator[_Predictor]:
    """The ways in which a column of this type can give a target away."""
    cells = [row.get(column.name, ()) for row in rows]
    if not all(cells):
        yield _by_nearest(np.array([bool(cell) for cell in cells], float))
    if column.type == "number":
        numbers = numbers_of(rows, column)
        yield _by_nearest(numbers)
        if target.type == "number":  # In few rows the nearest value is too far away to show that a copy is exact.
            yield _by_line(np.searchsorted(np.sort(numbers), numbers)[:, None] / len(numbers))
    elif column.type == "timestamp":
        seconds = numbers_of(rows, column)
        # A series that changes slowly is well predicted by its neighbours in time, and that is no leak.
        yield _by_line(_centred(seconds)[:, None]) if target.type == "number" else _by_nearest(seconds)
    elif column.type == "vector":
        for index in range(min(column.length or 0, _MOST_ELEMENTS)):
            yield _by_nearest(np.nan_to_num([cell[index] if cell else MISSING for cell in cells], nan=MISSING))
    else:
        yield _by_nearest(_codes(map(tuple, cells)))
    if column.type in ("text", "set", "sequence"):
        sets = _token_sets(rows, column)
        has_tokens = _indicators(sets, _commonest(sets))
        yield _by_line(has_tokens) if column.type == "set" else _by_telling_words(has_tokens)
    if column.type in ("text", "category") and target.type == "number":
        found = (_NUMBER.search(cell[0]) if cell else None for cell in cells)
        yield _by_nearest(np.nan_to_num([float(match[0]) if match else MISSING for match in found]))


def _by_nearest(values: np.ndarray) -> _Predictor:
    """Guesses the target of the learned row with the nearest value."""

    def predict(target: _Target, learn: np.ndarray, test: np.ndarray) -> np.ndarray:
        known = learn[np.argsort(values[learn], kind="stable")]
        halfway = values[known][:-1] / 2 + values[known][1:] / 2
        return target.values[known[np.searchsorted(halfway, values[test])]]

    return predict


def _by_line(inputs: np.ndarray) -> _Predictor:
    """Guesses by least squares: the number itself, or the class or set whose labels are nearest to the fitted ones."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])

    def predict(target: _Target, learn: np.ndarray, test: np.ndarray) -> np.ndarray:
        known, labels = inputs[learn], target.labels
        wanted = target.values[learn] if labels is None else labels[target.values[learn]]
        fitted = inputs[test] @ np.linalg.solve(known.T @ known + 1e-6 * np.eye(known.shape[1]), known.T @ wanted)
        if labels is None:
            return fitted
        code_of = {of_code.tobytes(): code for code, of_code in enumerate(labels)}
        return np.array([code_of.get(of_row.tobytes(), -1) for of_row in fitted > 0.5])

    return predict


def _by_telling_words(has_words: np.ndarray) -> _Predictor:
    """Guesses like `_by_line`: a number from all words, and labels from the few that go best with each of them."""

    def predict(target: _Target, learn: np.ndarray, test: np.ndarray) -> np.ndarray:
        if target.labels is None:
            return _by_line(has_words)(target, learn, test)
        words = has_words[learn] - has_words[learn].mean(axis=0)
        correlations = (words / (words.std(axis=0) + 1e-9)).T @ target.labels[target.values[learn]]
        telling = np.unique(np.argsort(-correlations, axis=0)[:_WORDS_FOR_A_LABEL])
        return _by_line(has_words[:, telling])(target, learn, test)

    return predict


def numbers_of(rows: list[StoredRow], column: Column) -> np.ndarray:
    """A column's numbers, or its timestamps as seconds. A missing value lies far below all others."""
    values = [row.get(column.name, [None])[0] for row in rows]
    if column.type == "timestamp":
        values = timestamps.to_seconds(pa.array(values, pa.string()).cast(timestamps.TYPE)).to_pylist()
    return np.array([MISSING if value is None else value for value in values], float)


def _clipped(values: np.ndarray) -> np.ndarray:
    """The values, with the extremes at each end moved in to the others."""
    return np.clip(values, *np.quantile(values, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE], method="nearest"))


def _centred(values: np.ndarray) -> np.ndarray:
    """The clipped values in deviations from their mean, which also stands in for a missing one."""
    is_present = values != MISSING
    centred = np.zeros(len(values))
    if is_present.any():
        present = _clipped(values[is_present])
        centred[is_present] = (present - present.mean()) / (present.std() or 1)
    return centred


def _token_sets(rows: list[StoredRow], column: Column) -> list[frozenset[bytes]]:
    """For each row, the words of a text, the members of a set, the tokens of a list, or the category alone."""
    cells = [row.get(column.name, []) for row in rows]
    if column.type == "set" and not column.repeated:
        texts = pa.array([cell[0] if cell else None for cell in cells], pa.string())
        cells = [[member.encode() for member in own or ()] for own in lists.members(texts, column).to_pylist()]
    elif column.type in ("text", "sequence") and not column.repeated:
        cells = [[word.encode() for text in cell for word in _WORD.findall(text.decode().lower())] for cell in cells]
    return [frozenset(cell) for cell in cells]


def _commonest(sets: list[frozenset[bytes]]) -> list[bytes]:
    counts = Counter(token for tokens in sets for token in tokens)
    return sorted(counts, key=lambda token: (-counts[token], token))[:_MOST_TOKENS]


def _indicators(sets: list[frozenset[bytes]], tokens: list[bytes]) -> np.ndarray:
    """For each set, which of the tokens it has."""
    places, has = {token: place for place, token in enumerate(tokens)}, np.zeros((len(sets), len(tokens)), bool)
    for row, own in enumerate(sets):
        has[row, [places[token] for token in own if token in places]] = True
    return has


def _codes(values: Iterable[Hashable]) -> np.ndarray:
    """A number for each value, counting the distinct ones in the order in which they first appear."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values])
