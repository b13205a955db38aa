"""The step `preprocess`: finds the files, obtains their records, and judges the share of bad rows."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, quoted
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.features.pretrained.configs import pinned
from prefect_tensorflow.preprocessing.dataset import Dataset, SourceFile, retyped_columns
from prefect_tensorflow.preprocessing.pieces import FileIdentity, PieceInputs
from prefect_tensorflow.preprocessing.related.cutoffs import CutoffInputs
from prefect_tensorflow.preprocessing.related.history.features import History
from prefect_tensorflow.preprocessing.related.joins.buckets import JoinInputs
from prefect_tensorflow.preprocessing.related.joins.row_keys import KeysInputs
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles
from prefect_tensorflow.preprocessing.related.tables.units import TableInputs
from prefect_tensorflow.preprocessing.timeline import as_time
from prefect_tensorflow.reading.inference import resolution
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.inference.sequences import VocabularyFiles, read_vocabularies
from prefect_tensorflow.reading.parsers import parser_revisions
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.reading.readers import reader_revisions
from prefect_tensorflow.reading.summaries import counting_capacity
from prefect_tensorflow.registry import versions
from prefect_tensorflow.schema.columns import Formula
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import SPLITS, Data, SplitName
from prefect_tensorflow.spec.reading import ColumnType
from prefect_tensorflow.spec.related_features import without_sources
from prefect_tensorflow.steps.runs import Run, StoredStep
from prefect_tensorflow.steps.series import with_series
from prefect_tensorflow.steps.sources import find_tables, take_snapshot
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

HEAVY_HALF = ChildFunction("prefect_tensorflow.preprocessing.beam.pipeline:preprocess", uses_tensorflow=False)
_WITHOUT_SOURCES: dict[str, object] = {"train": "", "validation": None, "test": None, "exclude": [], "query": None}
_Digests = dict[str, list[str]]
"""The digests of a split's files, by their names."""


class PreprocessInputs(Inputs):
    """All that decides a dataset. The revision covers the inference of types and splits, and the joining of pieces."""

    part = "step preprocess"
    revision = 3

    train: _Digests
    validation: _Digests
    test: _Digests
    tables: dict[str, str] = {}
    """A fingerprint of each related table's content, and of its reader's code."""
    data: Data
    """Without the keys that name files: only the rows count, and not how the spec names them."""
    types: dict[str, ColumnType]
    """The types that the spec declares."""
    separators: dict[str, str]
    """Those that the spec gives its features."""
    target: str | list[str] | None
    key: str | None
    weight_column: str | None
    ignore: list[str]
    derived_features: list[str]
    reader_source: str | None
    """The fingerprint of a custom reader's code."""
    counted_values: int
    """How many of a column's commonest values are counted."""
    sequences: dict[str, object]
    """The settings that decide the records of sequence columns."""
    is_forecast: bool = False


def preprocess(
    run: Run,
    secrets: Mapping[str, str] | None = None,
    task_id: str | None = None,
    split_like: Sequence[InferredSchema] = (),
) -> Dataset:
    """Returns the dataset of the spec's files: TFRecord shards and statistics. Raises if too many rows are bad.

    `secrets` holds the values of the Prefect blocks that queries name. Attempts with the same `task_id`, or else of the
    same run, share the queries' rows. Without a stored schema, the rows are split as by the first of `split_like` that
    suits their columns.
    """
    spec, workspace = run.spec, run.workspace
    reader_source = inspect_plugins(run).sources.get("data.reader")
    pinned(spec, workspace)  # So that a pretrained model which cannot be used is refused before any work.
    files = find_files(spec, workspace)
    if query := spec.data.query:
        login = Login.of(query, (secrets or {}).get(query.block or ""))
        files = {"train": take_snapshot(run, query, login, task_id or run.id), **files}
    tables = find_tables(run, secrets or {}, task_id or run.id)
    stored_schema = _stored_schema(spec, workspace)
    vocabularies = read_vocabularies(spec, workspace.options)
    step = _Preprocessing(run, files, tables, stored_schema, reader_source, vocabularies, split_like)
    dataset = run.reuse_or_run(step)
    run.outputs.preprocess = dataset
    _check_bad_rows(dataset, spec, workspace, has_stored_schema=stored_schema is not None)
    _check_filter(dataset)
    if spec.forecast:
        dataset = run.outputs.preprocess = with_series(run, dataset)
    return dataset


@dataclass
class _Preprocessing(StoredStep[Dataset]):
    name = "preprocess"
    result_type = Dataset

    run: Run
    files: dict[SplitName, list[Source]]
    tables: dict[str, TableFiles]
    stored_schema: InferredSchema | None
    reader_source: str | None
    vocabularies: VocabularyFiles
    split_like: Sequence[InferredSchema]

    def inputs(self) -> PreprocessInputs:
        spec = self.run.spec
        declared = {name: resolution.declared_type(name, spec) for name in resolution.named_columns(spec)}
        return PreprocessInputs(
            train=_digests_by_name(self.files.get("train", [])),
            validation=_digests_by_name(self.files.get("validation", [])),
            test=_digests_by_name(self.files.get("test", [])),
            tables={name: _content_of(table) for name, table in self.tables.items()},
            data=spec.data.model_copy(update=_WITHOUT_SOURCES | {"related": without_sources(spec.data.related)}),
            types={name: column_type for name, column_type in declared.items() if column_type},
            separators={f.column: f.separator for f in spec.features if f.type == "set" and f.separator},
            target=spec.target,
            key=spec.key,
            weight_column=spec.train.weight_column,
            ignore=sorted(spec.ignore),
            derived_features=spec.derived_features,
            reader_source=self.reader_source,
            counted_values=counting_capacity(spec),
            sequences=_sequence_inputs(spec, self.vocabularies),
            is_forecast=spec.forecast is not None,
            revisions={
                PieceInputs.part: PieceInputs.revision,
                **reader_revisions(),
                **parser_revisions(),
                "statistics": Statistics.revision,
                "expressions": Formula.revision,
                **(_related_revisions() if self.tables else {}),
            },
        )

    def produce(self, entry: Entry) -> None:
        self.run.call(
            HEAVY_HALF,
            spec=self.run.spec,
            entry=entry,
            sources=self.files,
            tables=self.tables,
            stored_schema=self.stored_schema,
            split_like=list(self.split_like),
            reader_source=self.reader_source,
            vocabularies=self.vocabularies,
            # Also in a retry, which cannot tell the pieces of its first attempt from those that were to be dropped.
            afresh=self.run.is_forced("preprocess"),
            may_fork=not self.run.in_process,
        )

    def can_reuse(self, stored: Dataset) -> bool:
        """Whether a stored dataset agrees with the stored schema, and has the columns that the spec now needs.

        The stored schema cannot be part of the fingerprint, since it is the first run that makes it.
        """
        spec, schema = self.run.spec, stored.schema
        if self.stored_schema and not _schemas_agree(stored.inferred, self.stored_schema, spec):
            return False
        earlier = stored.inferred.first_to_split_like(self.split_like)
        if earlier and not _split_alike(stored.inferred, earlier, spec):
            return False
        if stored.expires is not None and stored.expires <= as_time("now"):
            return False
        known = {*stored.inferred.names, *(column.name for column in schema.columns), *spec.ignore}
        if not known.issuperset(resolution.named_file_columns(spec)):
            return False
        places = resolution.named_columns(spec)
        in_use = [name for name, place in places.items() if place in ("features", "evaluate", "forecast.known")]
        return all(name in schema and not schema[name].is_unused for name in in_use)


def find_files(spec: Spec, workspace: Workspace) -> dict[SplitName, list[Source]]:
    """Returns the files of each split that the spec names, with their digests. No file may belong to two splits."""
    found: dict[SplitName, list[Source]] = {}
    split_of_file: dict[str, SplitName] = {}
    exclude = list(sources.exclusions(spec.data.exclude, spec.data.input_patterns, workspace.options))
    for split in reversed(SPLITS):
        if not (patterns := getattr(spec.data, split)):
            continue
        files = sources.find(patterns, workspace.options, exclude, outside=workspace.home)
        if spec.data.parallel:
            files = sources.paired(files, spec.data.parallel, workspace.options)
        for source in files:
            if (other := split_of_file.setdefault(workspace.locate(source.url).identity, split)) != split:
                roles = f"both data.{split} and data.{other}"
                raise InvalidSpecError(f"{source.name} is named by {roles}. A file can belong to one split only.")
        if not files:
            raise InvalidDataError(f"data.{split}: data.exclude leaves none of its files.")
        found[split] = files[-spec.data.window :] if split == "train" and spec.data.window else files
    if not found:
        return {}
    all_files = [source for files in found.values() for source in files]
    identified = {source.url: source for source in sources.identify(all_files, workspace)}
    return {split: [identified[source.url] for source in found[split]] for split in SPLITS if split in found}


def _stored_schema(spec: Spec, workspace: Workspace) -> InferredSchema | None:
    """Returns the stored schema, if any. Raises if it is missing although a version was validated against it."""
    if schema := InferredSchema.stored(spec, workspace):
        return schema
    was_stored = any(
        version.spec.schema_revision == spec.data.schema_revision and version.entries.validate_
        for version in versions.newest_first(workspace)
    )
    return InferredSchema.stored(spec, workspace, must_exist=True) if was_stored else None


def _content_of(table: TableFiles) -> str:
    """Returns a fingerprint of a related table's files, wherever they lie."""
    return fingerprint_of([[FileIdentity.of(source) for source in table.sources], table.reader_source])


def _related_revisions() -> dict[str, int]:
    parts = (TableInputs, CutoffInputs, KeysInputs, JoinInputs)
    return {"history": History.revision} | {inputs.part: inputs.revision for inputs in parts}


def _sequence_inputs(spec: Spec, vocabularies: VocabularyFiles) -> dict[str, object]:
    """Returns the settings that decide the records of sequence columns, for the step's fingerprint."""
    return {
        "task": spec.model.traits.task,
        "height": spec.model.traits.line_height,
        "features": {f.column: [f.tokens, f.max_length] for f in spec.features if f.type == "sequence"},
        "vocabularies": {name: fingerprint_of(tokens) for name, tokens in vocabularies.items()},
    }


def _digests_by_name(files: list[Source]) -> dict[str, list[str]]:
    """Returns the files' digests by name. A name has several where web addresses differ only in their queries."""
    return {name: [s.digest for s in group] for name, group in itertools.groupby(files, lambda source: source.name)}


def _schemas_agree(one: InferredSchema, other: InferredSchema, spec: Spec) -> bool:
    """Whether the two split and join rows alike, and have the same columns but for any at the end of one."""
    shared = min(len(one.columns), len(other.columns))
    # A plan only ever gains features, at its end.
    plans = ((plan.features, other.related[key].features) for key, plan in one.related.items() if key in other.related)
    join_alike = all(first == second for ours, theirs in plans for first, second in zip(ours, theirs, strict=False))
    return _split_alike(one, other, spec) and join_alike and one.columns[:shared] == other.columns[:shared]


def _split_alike(one: InferredSchema, other: InferredSchema, spec: Spec) -> bool:
    return one.identifying == other.identifying and one.panel_for(spec) == other.panel_for(spec)


def _check_filter(dataset: Dataset) -> None:
    """Raises `InvalidDataError` if `data.where` has left no row."""
    rows, where = dataset.rows, dataset.schema.where
    if where and rows.filtered and rows.filtered + rows.rejected == rows.read:
        advice = "A comparison with a missing value is never true. `prefect-tf inspect` shows how the values are read."
        raise InvalidDataError(f"data.where: none of the {rows.read:,} rows meets {quoted(where.text, 200)}. {advice}")


def _check_bad_rows(dataset: Dataset, spec: Spec, workspace: Workspace, has_stored_schema: bool) -> None:
    """Raises `InvalidDataError`, with examples and advice, if more rows are bad than `data.max_bad_fraction` allows."""
    # A column that no longer fits the stored schema is for `validate` to judge.
    files = [file for file in dataset.files if not (has_stored_schema and retyped_columns(file))]
    limit = spec.data.max_bad_fraction
    # Among many good files, one that is mostly bad would stay below the limit.
    mostly_bad = [file for file in files if file.rows.rejected > max(limit, 0.5) * file.rows.read]
    judged = mostly_bad or files
    rejected = sum(file.rows.rejected for file in judged)
    read = sum(file.rows.read - file.rows.filtered for file in judged)
    if rejected <= limit * read:
        return
    worst = max(judged, key=lambda file: file.rows.rejected)
    assert dataset.rejects
    lines = [
        *worst.examples[:3],
        f"{rejected:,} of {read:,} rows are bad, and data.max_bad_fraction is {limit:g}.",
        _advice_on_bad_rows(worst, dataset, spec),
        f"All bad rows: {(workspace / dataset.rejects.path).url}",
    ]
    raise InvalidDataError("\n".join(lines))


def _advice_on_bad_rows(file: SourceFile, dataset: Dataset, spec: Spec) -> str:
    """Returns what to do about a file's bad rows. If one column's type causes most of them, it names the setting."""
    source = "query" if spec.data.query and file.role == "train" else "file"
    name, counts = max(file.parse_failures.items(), key=lambda item: item[1].bad, default=("", None))
    types = {column.name: column.type for column in dataset.schema.file_columns}
    if counts and counts.bad * 2 > file.rows.rejected and types[name] in ("number", "timestamp"):
        if spec.forecast and name == spec.data.time:
            return f"Correct the {source}, or give the date_format of {quoted(name)} in data.fields."
        if spec.forecast and name in spec.targets:
            return f"Correct the {source}, or list such values in data.missing."
        if name in spec.definitions.file_columns:
            retype = f"data.fields: [{{column: {quoted(name)}, type: category}}]"
        elif name in spec.targets:
            retype = "task: classification"
        else:
            retype = f"features: [{{column: {quoted(name)}, type: category}}]"
        return f"Correct the {source}, list such values in data.missing, or set {retype}."
    if source == "query":
        return "Correct the query, or raise the limit."
    return "Correct the file, list it under data.exclude, or raise the limit."
