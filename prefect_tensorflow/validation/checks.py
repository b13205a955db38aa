"""Gathers the findings of the data checks, and checks each file against the stored schema."""

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.features.derivation import Derivation
from prefect_tensorflow.features.plan import FIXED_BY_FILTER, FeaturePlan
from prefect_tensorflow.preprocessing.dataset import Dataset, retyped_columns
from prefect_tensorflow.preprocessing.schema.resolution import named_columns
from prefect_tensorflow.serving.versions import Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.validation.results import Drift, Finding


class DataChecker:
    """Gathers findings, each with the action that the spec gives its check."""

    def __init__(self, spec: Spec, dataset: Dataset) -> None:
        self.spec, self.dataset = spec, dataset
        self.findings: list[Finding] = []
        self.drifts: list[Drift] = []
        self._mending = (
            "Correct the rows or leave them out of data.query"
            if spec.data.query
            else "Correct the file or list it under data.exclude"
        )

    @property
    def has_stopped(self) -> bool:
        return any(finding.action == "stop" for finding in self.findings)

    def warn(self, check: str, message: str) -> None:
        """Adds a warning, whatever the spec says."""
        self.findings.append(Finding(check=check, action="warn", message=message))

    def report(self, check: str, problem: str, advice: str | None = None, only_warn: bool = False) -> None:
        """Adds a finding with the action that `checks.<check>` names. With `only_warn` it never stops the run.

        `advice` is the way to accept the data, if there is a narrower one than to relax the whole check.
        """
        action = getattr(self.spec.checks, check)
        if action == "stop" and not only_warn:
            advice = advice or f"if this is expected, set checks.{check}: warn"
            message = f"{problem} {self._mending}; {advice}."
            self.findings.append(Finding(check=check, action="stop", message=message))
        elif action != "ignore":
            self.warn(check, problem)

    def report_damaged_model(self, problem: str) -> None:
        """Adds a finding that is no fault of the data, and so has other advice."""
        if self.spec.checks.damaged_model == "stop":
            advice = "Restore the file, roll back to a sound version, or set checks.damaged_model: warn for one run."
            self.findings.append(Finding(check="damaged_model", action="stop", message=f"{problem} {advice}"))
        else:
            self.report("damaged_model", problem)

    def check_columns(self, has_stored_schema: bool, current: Version | None) -> None:
        """Finds columns that a file lacks, that are new, or whose values no longer have the stored type."""
        anew = "To infer the columns anew, raise data.schema_revision."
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
                    raise InvalidDataError(f"{problem} {self._mending}, or set checks.missing_column: warn.")
                self.report("missing_column", f"{problem} {anew}", self._advice_to_ignore("missing_column", absent))
            elif file.extra:
                self.warn(
                    "new_column",
                    f"{file.name} has {listed(file.extra)}, new to the schema. To use one, list it under features.",
                )
            for name in retyped_columns(file) if has_stored_schema else []:
                counts = file.parse_failures[name]
                assert counts.example
                where = f"{file.name}, {file.unit} {counts.example.line}"
                self.report(
                    "retyped_column",
                    f"{where}: {counts.example.without_value} ({counts.bad:,} of {counts.present:,} are like it). "
                    f"{anew}",
                    self._advice_to_ignore("retyped_column", [name]),
                )

    def _older_files(self, current: Version | None) -> dict[str, list[int]]:
        """For each feature that the spec has added, the indices of the files that are too old to have it.

        Those are the current model's files, and the ones that come before the first file with the column.
        """
        files, places = self.dataset.files, named_columns(self.spec)
        known = {file.digest for file in current.card.files} if current else set()
        older = {}
        for name in self.dataset.inferred.added:
            if places.get(name) not in ("target", "key", "train.weight_column", "data.split.column"):
                first = next((i for i, file in enumerate(files) if file.rows.read and name not in file.absent), 0)
                older[name] = [i for i, f in enumerate(files) if name in f.absent and (i < first or f.digest in known)]
        return {name: indices for name, indices in older.items() if indices}

    def _advice_to_ignore(self, check: str, names: list[str]) -> str | None:
        """The advice to do without these columns, or None if the spec has a use for one of them."""
        if not named_columns(self.spec).keys().isdisjoint(names) or self.spec.learns_from_one_column:
            return None
        return f"to do without {listed(names)}, add that to ignore, which takes it out of checks.{check}"


def split_warnings(spec: Spec, dataset: Dataset, plan: FeaturePlan) -> list[str]:
    """A warning if the stored split depends on columns that the model does not see, and so may part a row's copies."""
    split = dataset.split
    if spec.data.split.by != "rows" or spec.key or split.counts_rows or not (split.test or split.validation):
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
