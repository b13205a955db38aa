"""Reads labelled files as a published version's own training files were read."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, listed
from prefect_tensorflow.evaluation.judged_rows import dependence_columns
from prefect_tensorflow.features.records import Raw, raw_spec
from prefect_tensorflow.preprocessing.pieces import labelled, reject_unusable
from prefect_tensorflow.preprocessing.split_notes import in_words, moment
from prefect_tensorflow.preprocessing.splits import as_numbers
from prefect_tensorflow.preprocessing.timeline import Timeline, is_complete
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.reading.inference.resolution import as_declared, field_of
from prefect_tensorflow.reading.loop import Joiner, read
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.reading.summaries import counting_capacity, summarise
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import RowCounts
from prefect_tensorflow.schema.columns import Column, Derivation, Schema, Task
from prefect_tensorflow.schema.related import plans_giving
from prefect_tensorflow.schema.statistics import StatisticsMerger
from prefect_tensorflow.serving.as_of import NO_TIME
from prefect_tensorflow.serving.predictor import Predictor, as_input, row_sizes, scoring_batches
from prefect_tensorflow.serving.related.matches import Matches
from prefect_tensorflow.serving.related.on_disk import InputPiece, TablesOnDisk
from prefect_tensorflow.serving.related.sources import plans_of
from prefect_tensorflow.serving.unknown_values import Unusual
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


class LabelledFiles:
    """The rows that pass the version's filter and have its target, with what was found in reading them."""

    def __init__(
        self, spec: Spec, version: Version, predictor: Predictor, related: TablesOnDisk, workspace: Workspace
    ) -> None:
        self._spec, self._predictor, self._related, self._workspace = spec, predictor, related, workspace
        trained, split = schema_of(version, workspace), version.spec.split
        if split.by == "group" and split.column:
            trained = trained.replace(group=split.column)
        of_model = {column.stored_name: column for column in predictor.columns}
        taken = [column.stored_name for column in version.card.columns]

        def as_read(column: Column) -> Column:
            if column.name in of_model:
                return of_model[column.name].replace(name=column.name, is_unused=column.is_unused)
            return column if column.formula or column.related else predictor.as_learned(column)

        columns = [as_read(column) for column in trained.columns]
        sliced = spec.evaluate.sliced_columns
        rule = [spec.evaluate.baseline.column] if spec.evaluate.baseline else []
        columns += [Column(name=name, type="category") for name in sliced if name not in trained and name not in rule]
        columns += [rule_column(name, spec, version, workspace) for name in rule if name not in trained]
        whole = Derivation.of(trained.replace(columns=columns))
        gated = [gate.slice for gate in spec.evaluate.gates if gate.slice]
        needed = [*taken, *trained.targets, *filter(None, [trained.weight]), *gated, *rule]
        if trained.where:
            needed += trained.where.sources
        optional = [*sliced, *dependence_columns(trained), *(column.name for column in version.card.derived)]
        read_names = {column.name for column in whole.giving([*needed, *optional]).inputs}
        self._settings = predictor.settings.replace(joined=plans_giving(read_names, plans_of(version, workspace)))
        needed += [column.stored_name for column in (*self._settings.keys.inputs, *self._settings.keys.derived)]
        self._required = whole.giving(needed).inputs
        used = whole.giving([*needed, *optional])
        self._derivation = Derivation(used.inputs, used.derived, trained.where)
        names = {column.stored_name for column in (*used.inputs, *used.derived)}
        self.schema = trained.replace(columns=[column for column in columns if column.name in names])
        self.statistics = StatisticsMerger()
        self._reports, self._unusual, self._labelled_rows = ReportsByFile([]), Unusual(), 0
        self._incomplete_rows, self._known_until = 0, math.inf

    @property
    def counts(self) -> RowCounts:
        """How many rows went where. Those that judge the model count as `test`."""
        total, test, incomplete = self._reports.total, self._labelled_rows, self._incomplete_rows
        left_out = {"rejected": total.rejected, "filtered": total.filtered, "incomplete": incomplete}
        return RowCounts(read=total.rows, test=test, unlabelled=total.accepted - test - incomplete, **left_out)

    @property
    def examples(self) -> list[str]:
        """The first bad rows."""
        return self._reports.examples(3)

    @property
    def notes(self) -> list[str]:
        """The notes that `predict` would give: what was guessed in reading, and which values are unusual."""
        guesses = self._reports.notes(self._derivation.inputs, self._predictor.card.disputed_dates)
        matches, related = self._unusual.matches, self._related
        of_joins = [*matches.notes(self._settings.joined), *matches.stale_tables(related.stoppages), *related.notes]
        incomplete = [f"Some rows are left out. {self._on_incomplete_rows()}"] if self._incomplete_rows else []
        return [*incomplete, *of_joins, *guesses, *self._unusual.notes(self._predictor.training)]

    def batches(self, files: list[Source]) -> Iterator[Raw]:
        """The rows as tensors, by their stored names. The other attributes are complete once these are exhausted."""
        wanted = [*self._settings.wanted, *(column.name for column in self._derivation.inputs)]
        options, marks = self._workspace.options, self._predictor.card.decimal_marks
        sliced = self._derivation.giving(self._spec.evaluate.sliced_columns).inputs
        parts: list[tuple[str, ReadReport]] = []
        pieces = [InputPiece(source, Span(), self._settings.reading_for(source, self._workspace)) for source in files]
        joiners = self._joiners(pieces, wanted)
        self._known_until = self._end_of_complete_labels()
        for (source, _, reading), joiner in zip(pieces, joiners, strict=True):
            with read(source, options, reading, wanted, marks, "evaluation") as file:
                for rows in file.batches(self._derivation, joiner=joiner):
                    yield from self._usable(rows)
            file.require(self._required, "judging the model takes")
            if lacking := file.lacking(sliced):
                file.reader.notes.append(f"it lacks {listed(lacking)}, so its rows have no slice of that.")
            parts.append((source.name, file.report()))
        self._reports = ReportsByFile(parts)

    def _joiners(self, pieces: list[InputPiece], wanted: list[str]) -> Iterable[Joiner | None]:
        settings, related = self._settings, self._related
        if not settings.joined:
            return [None] * len(pieces)
        features = related.join(settings.joined, pieces, settings.keys, wanted, "evaluation")
        return (of_piece.joiner(related.scratch) for of_piece in features)

    def _end_of_complete_labels(self) -> float:
        """When a label must be complete: by `data.as_of`, or by the tables' latest event, or else by now."""
        if not (self.schema.time and self.schema.time in self.schema):
            return math.inf
        tables = (table for table in self._related.stored.values() if not table.schema.holds_labels)
        events = [table.activity.latest_times for table in tables if table.schema.time]
        timeline = Timeline.of(self.schema, self._spec.data, events)
        return timeline.as_of if events else timeline.named_as_of

    def _on_incomplete_rows(self) -> str:
        by = in_words(moment(self._known_until, self.schema))
        advice = "If they were taken later, set data.as_of to that time."
        return f"The labels of {self._incomplete_rows:,} rows cannot be complete by {by}. {advice}"

    def _usable(self, rows: ConvertedRows) -> Iterator[Raw]:
        """The good rows that have a label, in batches of a size that the model can score."""
        columns, time, plans = self.schema.columns, self.schema.time, self._settings.joined
        reject_unusable(rows, self.schema)
        if time and plans:
            rows.reject(rows.cells[time].missing(), time, NO_TIME)
        kept = np.flatnonzero(labelled(rows, self.schema) & ~rows.rejected)
        if time and self._known_until < math.inf:
            times = as_numbers(rows.cells[time].take(kept).to_arrow())
            is_kept = np.isnan(times) | is_complete(times, self.schema.label_horizon, self._known_until)
            self._incomplete_rows += int(np.count_nonzero(~is_kept))
            kept = kept[is_kept]
        if not len(kept):
            return
        self._labelled_rows += len(kept)
        unusual = self._predictor.usual.compare(rows.cells, kept)
        self._unusual += unusual.replace(matches=Matches.of(plans, time, rows, kept))
        cells = {name: of_column.take(kept) for name, of_column in rows.cells.items()}
        self.statistics.add(summarise(columns, cells, counting_capacity(self._spec)))
        all_rows = np.arange(len(kept))
        for batch in scoring_batches(all_rows, row_sizes(cells, all_rows), self._predictor.scorer.batch_rows):
            yield {c.name: tf.constant(as_input(cells[c.name].take(batch), c), raw_spec(c).dtype) for c in columns}

    def require_enough(self) -> None:
        """Raises if too many rows were bad, if one file was mostly bad, or if no row had a label or a match."""
        counts, limit = self.counts, self._spec.data.max_bad_fraction
        # Among many good files, one that is mostly bad would stay below the limit.
        mostly_bad = [(name, r) for name, r in self._reports.files.items() if r.rejected > max(limit, 0.5) * r.rows]
        judged = ReportsByFile(mostly_bad) if mostly_bad else self._reports
        judged.check_bad_rows(limit, "Correct the files, or raise the limit.")
        self._unusual.matches.require_any(self._settings.joined, "Such rows cannot judge the model.")
        if counts.incomplete and not counts.test:
            raise InvalidDataError(f"No row can judge the model. {self._on_incomplete_rows()}")
        if not counts.test:
            raise InvalidDataError(
                f"None of the {counts.read:,} rows can judge the model: {counts.unlabelled:,} have no value in "
                f"{listed(self.schema.targets)}, and data.where leaves out {counts.filtered:,}. Give files with labels."
            )


def schema_of(version: Version, workspace: Workspace) -> Schema:
    """The columns of the version's records. If those are gone, its card has all that a plain model needs."""
    if dataset := version.dataset(workspace):
        return dataset.schema
    card, recorded = version.card, version.spec
    if recorded.where or recorded.has_derived_columns or recorded.weight_column:
        raise InvalidSpecError(
            f"The records of {version.title} are gone, and with them how its rows were filtered, derived or "
            "weighed. Run `prefect-tf run --until preprocess` with its spec and files, or judge a newer version."
        )
    tasks = [Task(name=task.name, target=task.target.name if task.target else None) for task in card.tasks]
    subject = card.subject
    columns = {column.name: column for column in (*subject.inputs, *card.columns, *card.objective.targets)}
    roles = subject.model_dump(include={"entity", "time", "label_horizon"})
    return Schema(columns=list(columns.values()), tasks=tasks, key=card.key, **roles)


def rule_column(name: str, spec: Spec, version: Version, workspace: Workspace) -> Column:
    """The column of a baseline that the version's records lack, with the type that its training files gave it."""
    dataset = version.dataset(workspace)
    known = (column for column in (as_declared(dataset.inferred, spec.data) if dataset else ()) if column.name == name)
    return next(known, None) or Column(name=name, type=field_of(name, spec.data).type or "number")
