"""The revision of each part of the code that decides a stored result.

A stored result is found by the fingerprint of its inputs, which cannot show that the code has changed. So raise a
part's revision when a new default, rule or network changes what it gives, and run `make golden`. The tests in
tests/golden fail if a result changes and its revisions do not.
"""

from collections.abc import Iterable

REVISIONS = {
    # What a step does apart from the parts below, such as splitting rows, the training loop or the gates.
    "step preprocess": 1,
    "step validate": 3,
    "step train": 2,
    "step evaluate": 3,
    # In no fingerprint. Data that a published model knows needs no new verdict, and a root keeps its split's columns.
    "data checks": 3,
    "split columns": 2,
    # By format.
    "reader csv": 2,
    "reader parquet": 2,
    "reader jsonl": 3,
    "reader json": 3,
    "reader xlsx": 2,
    "reader lines": 2,
    "reader tfrecord": 1,
    "reader images": 1,
    "reader custom": 2,
    # By a column's type.
    "parser number": 2,
    "parser category": 2,
    "parser timestamp": 2,
    "parser text": 1,
    "parser set": 2,
    "parser vector": 3,
    "parser image": 1,
    "parser sequence": 1,
    "statistics": 2,
    # What `data.where` and `data.derive` give for a row.
    "expressions": 1,
    # By a feature's type.
    "encoder number": 1,
    "encoder category": 1,
    "encoder timestamp": 1,
    "encoder text": 1,
    "encoder set": 2,
    "encoder vector": 1,
    "encoder image": 1,
    "encoder sequence": 1,
    # The networks and the tokeniser in features/networks.
    "pretrained networks": 1,
    # By task.
    "objective classification": 1,
    "objective regression": 2,
    "objective multilabel": 1,
    "objective multi_target": 1,
    "objective embedding": 1,
    "objective translation": 1,
    "objective transcription": 1,
    # By a model's type.
    "family auto": 2,
    "family linear": 1,
    "family dnn": 1,
    "family cnn": 1,
    "family trees": 2,
    "family custom": 1,
    "family word2vec": 1,
    "family seq2seq": 1,
    "family ctc": 1,
    # Training with a vocabulary above `LARGE_VOCABULARY`.
    "row updates": 2,
    # Calibration, thresholds and intervals.
    "postprocessing": 2,
    # How a search proposes and prunes trials. A default space needs no revision, as it is in the fingerprint.
    "tuning": 1,
    # The exported model, apart from its weights.
    "signatures": 3,
}


def raised(*parts: str) -> dict[str, int]:
    """The revisions of these parts, to be added to the inputs of a fingerprint.

    A revision of 1 is left out, so that what was stored before a part had a revision stays valid. A part that the
    table lacks has revision 1.
    """
    return {f"revision of {part}": REVISIONS[part] for part in parts if REVISIONS.get(part, 1) != 1}


def parts(kind: str, names: Iterable[str] | None = None) -> list[str]:
    """The parts of one kind, such as "parser": those with the given names, or else all."""
    if names is None:
        return [part for part in REVISIONS if part.startswith(f"{kind} ")]
    return [f"{kind} {name}" for name in sorted(set(names))]
