"""Holds out an experiment's test rows: those of the model's runs, or else those of earlier experiments.

A split by rows hashes their values, so by itself it would hold out other rows after each edit of a column.
"""

from dataclasses import dataclass

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.runs import LatestEntry, latest_path
from prefect_tensorflow.experiments.results import UNRECOGNISED, HeldOut
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.splits import split_by
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.reading.summaries import counting_capacity
from prefect_tensorflow.steps.runs import Run, StoredStep
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.storage.records import CacheDocument, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

_HEAVY_HALF = ChildFunction("prefect_tensorflow.experiments.holding_out:hold_out")
_LATER_ROSTERS = 3


class HeldOutInputs(Inputs):
    """All that decides which rows an experiment leaves out."""

    part = "held-out rows"
    revision = 1

    data: str
    of_runs: str | None
    rosters: list[str]


class _Rosters(CacheDocument):
    """The rosters of the first experiment, and of the latest ones that brought new rows."""

    paths: list[str] = []
    origin: str = ""
    """The `_origin` of the first, unless it took its sides from a run."""


def held_out(run: Run, dataset: Dataset, home: Workspace, schema_of_runs: InferredSchema | None) -> HeldOut:
    """The rows to leave out, if the dataset's own test rows are the wrong ones. `home` is the runs' workspace."""
    if split_by(run.spec, dataset.schema) != "rows" or not dataset.split.test or not dataset.all_shards:
        return HeldOut()
    of_runs, workspace = _latest_dataset(home) if schema_of_runs else None, run.workspace
    if run.spec.key and (not of_runs or of_runs.split == dataset.split):
        return HeldOut()  # No edit of another column moves a row.
    if schema_of_runs and not of_runs and not dataset.inferred.first_to_split_like([schema_of_runs]):
        raise InvalidDataError(UNRECOGNISED)
    of_runs = of_runs if of_runs and of_runs.rows.test else None
    folder = f"splits/{fingerprint_of([run.spec.data.schema_revision, dataset.split.seed, dataset.split.test])}"
    rosters = _Rosters.read(workspace / f"{folder}/rosters.json") or _Rosters()
    if _origin(dataset) == (_origin(of_runs) if of_runs else rosters.origin):
        return HeldOut()
    result = run.reuse_or_run(_HoldingOut(run, dataset, of_runs, home, rosters.paths))
    if result.roster and (path := f"{folder}/{result.roster.digest[:24]}.npz") not in rosters.paths:
        # Outside the entry, so that it outlasts a cleaning.
        (workspace / path).write(result.roster.read(workspace))
        first, *later = [*rosters.paths, path]
        origin = rosters.origin if later or of_runs else _origin(dataset)
        workspace.commit(f"{folder}/rosters.json", _Rosters(paths=[first, *later[-_LATER_ROSTERS:]], origin=origin))
        for old in later[:-_LATER_ROSTERS]:
            (workspace / old).remove()
    return result


def _latest_dataset(workspace: Workspace) -> Dataset | None:
    latest = LatestEntry.read(workspace / latest_path("preprocess"))
    return Dataset.stored_in(latest.entry, workspace) if latest else None


def _origin(dataset: Dataset) -> str:
    """A fingerprint of the files and of the rule that splits them. Datasets that share it split a row alike."""
    return fingerprint_of([[[file.role, file.digest] for file in dataset.files], dataset.split])


@dataclass
class _HoldingOut(StoredStep[HeldOut]):
    name = "preprocess"
    kind, title = "sides", "test rows"
    is_one_of_several = True
    result_type = HeldOut

    run: Run
    dataset: Dataset
    of_runs: Dataset | None
    home: Workspace
    rosters: list[str]

    def inputs(self) -> HeldOutInputs:
        of_runs = self.of_runs.identity if self.of_runs else None
        return HeldOutInputs(data=self.dataset.identity, of_runs=of_runs, rosters=self.rosters)

    def produce(self, entry: Entry) -> None:
        self.run.call(
            _HEAVY_HALF,
            dataset=self.dataset,
            of_runs=self.of_runs,
            home=self.home,
            rosters=self.rosters,
            capacity=counting_capacity(self.run.spec),
            entry=entry,
        )
