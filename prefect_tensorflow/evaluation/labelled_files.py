"""Reads labelled files as a published version's own training files were read."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, listed
from prefect_tensorflow.evaluation.judged_rows import dependence_columns
from prefect_tensorflow.features.records import Raw, raw_spec
from prefect_tensorflow.preprocessing.pieces import labelled, reject_unusable
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.reading.inference.resolution import as_declared, field_of
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.reading.summaries import counting_capacity, summarise
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import RowCounts
from prefect_tensorflow.schema.columns import Column, Derivation, Schema, Task
from prefect_tensorflow.schema.statistics import StatisticsMerger
from prefect_tensorflow.serving.predictor import Predictor, as_input, row_sizes, scoring_batches
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.unknown_values import Unusual
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


class LabelledFiles:
    """The rows that pass the version's filter and have its target, with what was found in reading them."""

    def __init__(
        self, spec: Spec, version: Version, predictor: Predictor, settings: InputSettings, workspace: Workspace
    ) -> None:
        self._spec, self._predictor, self._settings, self._workspace = spec, predictor, settings, workspace
        trained, split = _schema_of(version, workspace), version.spec.split
        if split.by == "group" and split.column:
            trained = trained.replace(group=split.column)
        of_model = {column.stored_name: column for column in predictor.columns}

        def as_read(column: Column) -> Column:
            if column.name in of_model:
                return of_model[column.name].replace(name=column.name)
            return column if column.formula else predictor.as_learned(column)

        columns = [as_read(column) for column in trained.columns]
        sliced = spec.evaluate.sliced_columns
        rule = [spec.evaluate.baseline.column] if spec.evaluate.baseline else []
        columns += [Column(name=name, type="category") for name in sliced if name not in trained and name not in rule]
        columns += [_rule_column(name, spec, version, workspace) for name in rule if name not in trained]
        whole = Derivation.of(trained.replace(columns=columns))
        gated = [gate.slice for gate in spec.evaluate.gates if gate.slice]
        needed = [*of_model, *trained.targets, *filter(None, [trained.weight]), *gated, *rule]
        if trained.where:
            needed += trained.where.sources
        self._required = whole.giving(needed).inputs
        optional = [*sliced, *dependence_columns(trained), *(column.name for column in version.card.derived)]
        used = whole.giving([*needed, *optional])
        self._derivation = Derivation(used.inputs, used.derived, trained.where)
        names = {column.stored_name for column in (*used.inputs, *used.derived)}
        self.schema = trained.replace(columns=[column for column in columns if column.name in names])
        self.statistics = StatisticsMerger()
        self._reports, self._unusual, self._labelled_rows = ReportsByFile([]), Unusual(), 0

    @property
    def counts(self) -> RowCounts:
        """How many rows went where. Those that judge the model count as `test`."""
        total, test = self._reports.total, self._labelled_rows
        left_out = {"rejected": total.rejected, "filtered": total.filtered, "unlabelled": total.accepted - test}
        return RowCounts(read=total.rows, test=test, **left_out)

    @property
    def examples(self) -> list[str]:
        """The first bad rows."""
        return self._reports.examples(3)

    @property
    def notes(self) -> list[str]:
        """The notes that `predict` would give: what was guessed in reading, and which values are unusual."""
        guesses = self._reports.notes(self._derivation.inputs, self._predictor.card.disputed_dates)
        return [*guesses, *self._unusual.notes(self._predictor.training)]

    def batches(self, files: list[Source]) -> Iterator[Raw]:
        """The rows as tensors, by their stored names. The other attributes are complete once these are exhausted."""
        wanted = [*self._settings.wanted, *(column.name for column in self._derivation.inputs)]
        options, marks = self._workspace.options, self._predictor.card.decimal_marks
        sliced = self._derivation.giving(self._spec.evaluate.sliced_columns).inputs
        parts: list[tuple[str, ReadReport]] = []
        for source in files:
            reading = self._settings.reading_for(source, self._workspace)
            with read(source, options, reading, wanted, marks, "evaluation") as file:
                for rows in file.batches(self._derivation):
                    yield from self._usable(rows)
            file.require(self._required, "judging the model takes")
            if lacking := file.lacking(sliced):
                file.reader.notes.append(f"it lacks {listed(lacking)}, so its rows have no slice of that.")
            parts.append((source.name, file.report()))
        self._reports = ReportsByFile(parts)

    def _usable(self, rows: ConvertedRows) -> Iterator[Raw]:
        """The good rows that have a label, in batches of a size that the model can score."""
        columns = self.schema.columns
        reject_unusable(rows, self.schema)
        kept = np.flatnonzero(labelled(rows, self.schema) & ~rows.rejected)
        if not len(kept):
            return
        self._labelled_rows += len(kept)
        self._unusual += self._predictor.usual.compare(rows.cells, kept)
        cells = {name: of_column.take(kept) for name, of_column in rows.cells.items()}
        self.statistics.add(summarise(columns, cells, counting_capacity(self._spec)))
        all_rows = np.arange(len(kept))
        for batch in scoring_batches(all_rows, row_sizes(cells, all_rows), self._predictor.scorer.batch_rows):
            yield {c.name: tf.constant(as_input(cells[c.name].take(batch), c), raw_spec(c).dtype) for c in columns}

    def require_enough(self) -> None:
        """Raises if too many rows were bad, if one file was mostly bad, or if no row had a label."""
        counts, limit = self.counts, self._spec.data.max_bad_fraction
        # Among many good files, one that is mostly bad would stay below the limit.
        mostly_bad = [(name, r) for name, r in self._reports.files.items() if r.rejected > max(limit, 0.5) * r.rows]
        judged = ReportsByFile(mostly_bad) if mostly_bad else self._reports
        judged.check_bad_rows(limit, "Correct the files, or raise the limit.")
        if not counts.test:
            raise InvalidDataError(
                f"None of the {counts.read:,} rows can judge the model: {counts.unlabelled:,} have no value in "
                f"{listed(self.schema.targets)}, and data.where leaves out {counts.filtered:,}. Give files with labels."
            )


def _schema_of(version: Version, workspace: Workspace) -> Schema:
    """The columns of the version's records. If those are gone, its card has all that a plain model needs."""
    if dataset := version.dataset(workspace):
        return dataset.schema
    card, recorded = version.card, version.spec
    if recorded.where or recorded.has_derived_columns or recorded.weight_column:
        raise InvalidSpecError(
            f"The records of version {version.number} are gone, and with them how its rows were filtered, derived or "
            "weighed. Run `prefect-tf run --until preprocess` with its spec and files, or judge a newer version."
        )
    tasks = [Task(name=task.name, target=task.target.name if task.target else None) for task in card.tasks]
    return Schema(columns=[*card.columns, *card.objective.targets], tasks=tasks, key=card.key)


def _rule_column(name: str, spec: Spec, version: Version, workspace: Workspace) -> Column:
    """The column of a baseline that the version's records lack, with the type that its training files gave it."""
    dataset = version.dataset(workspace)
    known = (column for column in (as_declared(dataset.inferred, spec.data) if dataset else ()) if column.name == name)
    return next(known, None) or Column(name=name, type=field_of(name, spec.data).type or "number")
