"""Gathers the findings of the data checks, and checks each file against the stored schema."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.features.plan import FIXED_BY_FILTER, FeaturePlan
from prefect_tensorflow.preprocessing.dataset import Dataset, SourceFile, retyped_columns
from prefect_tensorflow.preprocessing.splits import split_by
from prefect_tensorflow.reading.inference.resolution import named_columns
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Derivation
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.validation.advice import how_to_correct
from prefect_tensorflow.validation.results import Drift, Finding, Remedy

_ROLE_PLACES = ("data.split.column", "data.entity", "data.time")
_LEAST_RETYPED_ROWS = 10
"""Fewer values that do not fit, among the rows that a file has gained, are only bad rows."""
INFER_ANEW = "To infer the columns anew, raise data.schema_revision."


class DataChecker:
    """Gathers findings, each with the action that the spec gives its check."""

    def __init__(self, spec: Spec, dataset: Dataset) -> None:
        self.spec, self.dataset = spec, dataset
        self.findings: list[Finding] = []
        self.drifts: list[Drift] = []

    @property
    def has_stopped(self) -> bool:
        return any(finding.action == "stop" for finding in self.findings)

    def warn(self, check: str, message: str) -> None:
        """Adds a warning, whatever the spec says."""
        self.findings.append(Finding(check=check, action="warn", message=message))

    def report(self, check: str, problem: str, remedy: Remedy | None = None, only_warn: bool = False) -> None:
        """Adds a finding with the action that `checks.<check>` names. With `only_warn` it never stops the run.

        `remedy` is the way to accept the data, if there is a narrower one than to relax the whole check.
        """
        action = getattr(self.spec.checks, check)
        if action == "stop" and not only_warn:
            remedy = remedy or Remedy(relax=[check])
            self.findings.append(Finding(check=check, action="stop", message=problem, remedy=remedy))
        elif action != "ignore":
            self.warn(check, problem)

    @contextlib.contextmanager
    def checking_new_rows(self) -> Iterator[None]:
        """A context whose findings are marked as being about new rows."""
        first = len(self.findings)
        yield
        self.findings[first:] = [finding.replace(is_about_new_rows=True) for finding in self.findings[first:]]

    def check_columns(self, has_stored_schema: bool, current: Version | None) -> None:
        """Finds columns that a file lacks, that are new, or whose values no longer have the stored type."""
        older = self._older_files(current)
        for name, indices in older.items():
            files = listed((self.dataset.files[index].name for index in indices), limit=2, width=300)
            self.warn("added_column", f"Column {quoted(name)} counts as missing in the files from before it: {files}.")
        for index, file in enumerate(self.dataset.files):
            if absent := [name for name in file.absent if index not in older.get(name, ())]:
                has = f" It has {listed(file.extra)} instead." if file.extra else ""
                noun = "columns" if len(absent) > 1 else "column"
                problem = f"{file.name} lacks the {noun} {listed(absent)}.{has}"
                if not has_stored_schema and self.spec.checks.missing_column == "stop":
                    correction = how_to_correct(self.spec)
                    raise InvalidDataError(f"{problem} {correction}, or add --set checks.missing_column=warn")
                self.report("missing_column", f"{problem} {INFER_ANEW}", self._remedy_of_ignoring(absent))
            elif file.extra:
                self.warn(
                    "new_column",
                    f"{file.name} has {listed(file.extra)}, new to the schema. To use one, list it under features.",
                )
            for name in retyped_columns(file) if has_stored_schema else []:
                counts = file.parse_failures[name]
                self._report_retyped(file, name, f"{counts.bad:,} of {counts.present:,}", current)

    def check_gained_rows(self, replaced: list[SourceFile], new: list[SourceFile], lost: int, current: Version) -> None:
        """Finds columns whose type has changed in the rows that files have gained, too few to show in a whole file.

        `lost` counts the rows of the replaced files that the new ones do not have.
        """
        gained = sum(file.rows.read for file in new) - sum(file.rows.read for file in replaced) + lost
        misfits: Counter[str] = Counter()
        for file in new:
            misfits.update({name: counts.bad for name, counts in file.parse_failures.items()})
        for file in replaced:
            misfits.subtract({name: counts.bad for name, counts in file.parse_failures.items()})
        reported = {name for file in new for name in retyped_columns(file)}
        for name, count in misfits.items():
            if name not in reported and count >= _LEAST_RETYPED_ROWS and 2 * count > gained:
                file = next(file for file in reversed(new) if name in file.parse_failures)
                self._report_retyped(file, name, f"{count:,} of {max(gained, count):,} new rows", current)

    def _report_retyped(self, file: SourceFile, name: str, how_many: str, current: Version | None) -> None:
        example, remedy = file.parse_failures[name].example, self._remedy_of_ignoring([name])
        assert example
        is_needed = current and any(column.name == name for column in current.card.features)
        if remedy and is_needed and self.spec.checks.suspect_labels == "stop" and not self.spec.forecast:
            # The rows stay rejected until the column is ignored, so their labels cannot be checked ahead of that.
            remedy = remedy.replace(relax=["suspect_labels"])
        problem = f"{file.name}, {file.unit} {example.line}: {example.without_value} ({how_many} are like it)."
        self.report("retyped_column", f"{problem} {INFER_ANEW}", remedy)

    def _older_files(self, current: Version | None) -> dict[str, list[int]]:
        """For each feature that the spec has added, the indices of the files that are too old to have it.

        Those are the current model's files, and the ones that come before the first file with the column.
        """
        files, places = self.dataset.files, named_columns(self.spec)
        known = {file.digest for file in current.card.files} if current else set()
        older = {}
        for name in self.dataset.inferred.added:
            if places.get(name) not in ("target", "key", "train.weight_column", *_ROLE_PLACES):
                first = next((i for i, file in enumerate(files) if file.rows.read and name not in file.absent), 0)
                older[name] = [i for i, f in enumerate(files) if name in f.absent and (i < first or f.digest in known)]
        return {name: indices for name, indices in older.items() if indices}

    def _remedy_of_ignoring(self, names: list[str]) -> Remedy | None:
        """The remedy of ignoring these columns. None if the spec names one of them, or no feature would be left."""
        spec, schema = self.spec, self.dataset.schema
        others = {column.name for column in schema.columns} - {*names, *spec.ignore, *schema.targets, schema.key}
        if not others or not named_columns(spec).keys().isdisjoint(names) or spec.model.traits.learns_from_one_column:
            return None
        return Remedy(ignore=names)


def split_warnings(spec: Spec, dataset: Dataset, plan: FeaturePlan) -> list[str]:
    """A warning if the stored split depends on columns that the model does not see, and so may separate copies."""
    split = dataset.split
    is_by_values = split_by(spec, dataset.schema) == "rows" and not (spec.key or split.counts_rows)
    if not is_by_values or not (split.test or split.validation):
        return []
    seen = {column.name for column in Derivation.of(dataset.schema).giving(plan.columns).inputs}
    left_out = {name for name, reason in plan.left_out.items() if reason != FIXED_BY_FILTER}
    unused = (c.name for c in split.columns if c.name in left_out or c.name in spec.ignore)
    if not (unseen := [name for name in unused if name not in seen]):
        return []
    return [
        f"The stored split depends on {listed(unseen)}, which the model does not see. Rows that differ only there can "
        "be in both the training and the test split, which flatters the scores. For a split without that, "
        f"set data.schema_revision: {spec.data.schema_revision + 1}."
    ]
