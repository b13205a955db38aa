"""Compares the answers of a staged model with those that were served for the same requests."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.monitoring.logged import STEP, Log, columns_in, predictions_in, without_errors
from prefect_tensorflow.monitoring.results import Shadow
from prefect_tensorflow.monitoring.traffic import Levels
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.arrays import is_text
from prefect_tensorflow.serving.log.files import LogFile
from prefect_tensorflow.serving.log.layout import ENTITY
from prefect_tensorflow.spec import Spec

if TYPE_CHECKING:
    from prefect_tensorflow.monitoring.judges import Judge

_SLACK = timedelta(minutes=5)
"""How much later than the served answer that of a shadow may be logged."""


class _Span(NamedTuple):
    file: LogFile
    first: datetime
    last: datetime


def compare(log: Log, staged: Version | None, judges: Mapping[int, "Judge"], spec: Spec) -> list[Shadow]:
    """A comparison for each pair of a served version and a staged model, with metrics if the version has a judge."""
    comparisons: dict[tuple[int, str], _Comparison] = {}
    for number, candidate, served, shadow in _pairs(log):
        if (number, candidate) not in comparisons:
            version = log.versions[number]
            comparisons[number, candidate] = _Comparison(
                version, Levels(version, log.usual[number], spec), judges.get(number)
            )
        comparisons[number, candidate].add(served, shadow)
    waiting = staged.candidate if staged else None
    return [each.result(candidate, candidate == waiting) for (_, candidate), each in comparisons.items()]


def _pairs(log: Log) -> Iterator[tuple[int, str, pa.Table, pa.Table]]:
    """Yields a version, a staged model's identity, and their entries for the same rows. A server's files are small."""
    requests = (file for day in log.days for file in day.files if file.stamp.source == "http")
    served = list(_spans(requests)) if log.shadows else []
    for shadow in _spans(log.shadows):
        theirs = _answered(shadow.file)
        for span in served:
            if span.first - _SLACK <= shadow.last and shadow.first <= span.last + _SLACK:
                if (ours := _answered(span.file)) is None or theirs is None:
                    continue
                ours, paired = in_pairs(ours, theirs)
                if len(ours) and span.file.stamp.version:
                    yield span.file.stamp.version, shadow.file.stamp.candidate, ours, paired


def in_pairs(served: pa.Table, shadow: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The entries of two models that answer the same row of a request, in the same order.

    Forecasts are paired by series and period, since with another horizon the same row is about another of those.
    """
    entity = [name for name in served.column_names if name.startswith(ENTITY)]
    names = ["request", *entity, "time"] if STEP in served.column_names else ["request", "row"]
    if not set(names) <= set(shadow.column_names):
        return served[:0], shadow[:0]
    places = pc.index_in(_row_ids(served, names), _row_ids(shadow, names))
    return served.filter(places.is_valid()), shadow.take(places.drop_null())


def _spans(files: Iterable[LogFile]) -> Iterator[_Span]:
    for file in files:
        if times := [batch["logged_at"] for batch in file.batches(["logged_at"]) if len(batch)]:
            ends = pc.min_max(pa.chunked_array(times)).as_py()
            yield _Span(file, ends["min"], ends["max"])


def _answered(file: LogFile) -> pa.Table | None:
    """The file's entries without an error, or None if it has been removed meanwhile."""
    batches = list(file.batches())
    return without_errors(pa.Table.from_batches(batches)) if batches else None


def _row_ids(entries: pa.Table, names: list[str]) -> pa.Array:
    texts = (as_text(entries[name].combine_chunks()).values.fill_null("") for name in names)
    return pc.binary_join_element_wise(*texts, "\0")


class _Comparison:
    """What the pairs of two models add up to."""

    def __init__(self, version: Version, levels: Levels, judge: "Judge | None") -> None:
        self._version, self._levels, self._judge, self._rows = version, levels, judge, 0
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)
        """By the field of `Shadow` whose means they give."""
        self._labelled: list[tuple[pa.Table, pa.Table]] = []

    def add(self, served: pa.Table, shadow: pa.Table) -> None:
        self._rows += len(served)
        ours, theirs = predictions_in(served), predictions_in(shadow)
        for name in (f"{prefix}prediction" for prefix in self._version.card.objective.by_prefix):
            if name not in theirs.column_names or ours[name].type != theirs[name].type:
                continue
            if is_text(ours[name].type):
                self._totals["agreement"][name] += int(
                    np.count_nonzero(np.asarray(ours[name]) == np.asarray(theirs[name]))
                )
            else:
                self._totals["difference"][name] += pc.sum(pc.abs(pc.subtract(ours[name], theirs[name]))).as_py()
        if ours.schema != theirs.schema:
            return
        self._totals["served"].update(self._levels.totals(served))
        self._totals["staged"].update(self._levels.totals(shadow))
        if self._judge:
            matched = self._judge.matched(columns_in(served, self._version.card), ours)
            has_label = self._judge.has_label(matched)
            self._labelled.append((matched.filter(has_label), theirs.filter(has_label)))

    def result(self, candidate: str, is_staged: bool) -> Shadow:
        means = {
            field: {name: total / self._rows for name, total in own.items()} for field, own in self._totals.items()
        }
        shadow = Shadow(
            version=self._version.number, candidate=candidate, is_staged=is_staged, rows=self._rows, **means
        )
        if not (self._judge and any(len(matched) for matched, _ in self._labelled)):
            return shadow
        matched, theirs = map(pa.concat_tables, zip(*self._labelled, strict=True))
        last = self._judge.latest_rows(matched)
        scores = self._judge.change(matched.take(last), theirs.take(last))
        return shadow.replace(
            labelled=scores.rows,
            served_metrics={name: estimate.value for name, estimate in scores.current.items()},
            staged_metrics={name: estimate.value for name, estimate in scores.compared.items()},
            change=scores.change,
        )
