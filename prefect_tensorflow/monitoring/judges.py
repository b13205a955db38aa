"""Pairs logged answers with their labels, and measures them as `evaluate` would. No model is loaded or called."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pyarrow as pa
import tensorflow as tf

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.judged_rows import JudgedRows, dependence_columns
from prefect_tensorflow.evaluation.measurement import Measurer
from prefect_tensorflow.evaluation.report.document import ReportSection
from prefect_tensorflow.evaluation.report.scores import version_sections
from prefect_tensorflow.evaluation.results import Evidence
from prefect_tensorflow.export.scoring import ScoredRows, to_arrow
from prefect_tensorflow.features.records import raw_spec
from prefect_tensorflow.monitoring.labels import Labels
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.arrays import Indices, Mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.predictor import as_input
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace

LABEL = "\0label"
"""The column of matched answers that has the place of each one's label."""
_INPUT = "\0input/"


class Judge(ABC):
    """Measures the answers of one version, or of models with the same targets.

    Matched answers are a table, so that those of several days can be joined.

    Example:
        matched = judge.matched(columns, predictions)
        matched = matched.filter(judge.has_label(matched))
        auc = judge.scores(judge.latest(matched)).candidate["auc"].value
    """

    subject: ClassVar[list[str]] = [LABEL]
    """The columns of matched answers that are equal when one question was answered several times."""

    def __init__(self, spec: Spec, version: Version, workspace: Workspace, known: set[str]) -> None:
        """`known` are the columns that the labels or the log have. A slice or a rule without its column is left out."""
        self._version, self._workspace, settings = version, workspace, spec.evaluate
        lacking = [name for name in settings.columns if name not in known]
        needed = {gate.slice for gate in settings.gates} | {settings.baseline.column if settings.baseline else None}
        self._gaps = [
            f"The gate on {quoted(name)} is not applied, as the labels lack that column"
            for name in lacking
            if name in needed
        ]
        usable = {
            "slices": [name for name in settings.slices if name not in lacking],
            "gates": [gate for gate in settings.gates if gate.slice not in lacking],
            "baseline": None if settings.baseline and settings.baseline.column in lacking else settings.baseline,
        }
        self.spec = spec.model_copy(update={"evaluate": settings.model_copy(update=usable)})

    @abstractmethod
    def matched(self, columns: Mapping[str, Cells], predictions: pa.Table) -> pa.Table:
        """A row for each of these answers, whose `LABEL` is -1 if it has none."""

    @abstractmethod
    def scores(self, matched: pa.Table, other: pa.Table | None = None) -> Scores:
        """The scores of matched answers. With `other` predictions for the same rows, also the change from those."""

    def change(self, matched: pa.Table, other: pa.Table) -> Scores:
        """The scores of another model's predictions for the same rows, with their change from the matched answers."""
        columns = dict(zip(matched.column_names, matched.columns, strict=True))
        return self.scores(pa.table(columns | {name: other[name] for name in other.column_names}), matched)

    @abstractmethod
    def assess(self, matched: pa.Table) -> tuple[Evidence, list[ReportSection]]:
        """All that the gates need, against the version's scores when it was published, and its part of a report."""

    @staticmethod
    def has_label(matched: pa.Table) -> Mask:
        return matched[LABEL].to_numpy() >= 0

    def latest_rows(self, matched: pa.Table) -> Indices:
        """Of answers in the order in which they were given, the place of the last one to each question."""
        numbered = matched.select(self.subject).append_column("row", pa.array(np.arange(len(matched))))
        return np.sort(numbered.group_by(self.subject).aggregate([("row", "max")])["row_max"].to_numpy())

    def latest(self, matched: pa.Table) -> pa.Table:
        return matched.take(self.latest_rows(matched))


class RowJudge(Judge):
    """The judge of a model that answers each row by itself."""

    def __init__(
        self, spec: Spec, version: Version, workspace: Workspace, training: Statistics, labels: Labels, schema: Schema
    ) -> None:
        """`schema` is the one by which the labels were read."""
        card = version.card
        logged = {column.stored_name: column for column in (*card.columns, *card.derived) if column.type != "image"}
        super().__init__(spec, version, workspace, {*labels.columns, *logged})
        self._objective, self._training, self._labels = card.objective, training, labels
        wanted = [*self._objective.judged_columns, *self.spec.evaluate.columns, *dependence_columns(schema)]
        self._logged = {name: logged[name] for name in wanted if name in logged and name not in labels.columns}
        columns = [*(schema[name] for name in labels.columns), *(c.replace(name=n) for n, c in self._logged.items())]
        self._schema = schema.replace(
            columns=columns, weight=schema.weight if schema.weight in labels.columns else None
        )

    def matched(self, columns: Mapping[str, Cells], predictions: pa.Table) -> pa.Table:
        answers = {field.name: predictions[field.name] for field in self._objective.prediction_fields}
        inputs = {_INPUT + name: columns[name].to_arrow() for name in self._logged}
        return pa.table({LABEL: self._labels.find(columns), **answers, **inputs})

    def scores(self, matched: pa.Table, other: pa.Table | None = None) -> Scores:
        return self._measurer(None).own_scores(self._rows(matched, other))

    def assess(self, matched: pa.Table) -> tuple[Evidence, list[ReportSection]]:
        measured = self._measurer(Baseline.for_itself(self._version, self._workspace)).measure(self._rows(matched))
        evidence = measured.evidence.replace(gaps=[*measured.evidence.gaps, *self._gaps])
        return evidence, version_sections(measured, self._version)

    def _measurer(self, baseline: Baseline | None) -> Measurer:
        return Measurer(self._objective, baseline, self.spec, {}, self._training)

    def _rows(self, matched: pa.Table, other: pa.Table | None = None) -> JudgedRows:
        places, schema = matched[LABEL].to_numpy(), self._schema
        values = {name: column.take(places) for name, column in self._labels.columns.items()}
        values |= {name: matched[_INPUT + name].combine_chunks() for name in self._logged}
        columns = {name: _as_stored(column, schema[name]) for name, column in values.items()}
        fields = [field.name for field in self._objective.prediction_fields]
        outputs = [
            self._objective.outputs_in({name: table[name].combine_chunks() for name in fields})
            for table in (matched, other)
            if table is not None
        ]
        weights = columns[schema.weight].to_numpy() if schema.weight else np.ones(len(places))
        is_paired = None if other is None else np.ones(len(places), bool)
        return JudgedRows(
            ScoredRows(columns, outputs, weights), schema, self._version.card.split.by == "time", is_paired
        )


def _as_stored(values: pa.Array, column: Column) -> pa.Array:
    """A typed column as the records give it to an objective, with NaN or an empty text for a missing value."""
    return to_arrow(tf.constant(as_input(Cells.of(values), column), raw_spec(column).dtype))
