"""Where the rows went. It stands apart from the dataset, so that a run's result needs no Arrow."""

from collections.abc import Iterable
from typing import Self

from prefect_tensorflow.storage.records import Record


class RowCounts(Record):
    """`read` is the sum of the others."""

    read: int = 0
    rejected: int = 0
    unlabelled: int = 0
    train: int = 0
    validation: int = 0
    test: int = 0

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        counts = list(counts)
        return cls(**{name: sum(getattr(count, name) for count in counts) for name in cls.model_fields})
