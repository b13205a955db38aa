"""The further work of `preprocess` for a forecast: its records become series, with a plan and periods to hold out."""

from dataclasses import dataclass
from typing import Any

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.spec.features import Feature
from prefect_tensorflow.spec.forecast import Forecast
from prefect_tensorflow.steps.runs import Run, StoredStep
from prefect_tensorflow.storage.entries import Entry, Inputs

_BUILD = ChildFunction("prefect_tensorflow.preprocessing.series.building:build_series")


class SeriesInputs(Inputs):
    """All that decides the series of a dataset. The revision covers all that is inferred about them."""

    part = "series"
    revision = 1

    data: str
    """The identity of the records."""
    records: str
    """Their entry, which covers the names of their files."""
    forecast: Forecast
    features: list[Feature]
    evaluate: dict[str, Any]


def with_series(run: Run, records: Dataset) -> Dataset:
    """Returns the dataset that has these records and their series. Raises if they give none to learn from."""
    _require_series(run, records)
    return run.reuse_or_run(_Series(run, records))


@dataclass
class _Series(StoredStep[Dataset]):
    name = "preprocess"
    kind = title = "series"
    result_type = Dataset

    run: Run
    records: Dataset

    def inputs(self) -> SeriesInputs:
        spec = self.run.spec
        assert spec.forecast
        return SeriesInputs(
            data=self.records.identity,
            records=self.records.entry,
            forecast=spec.forecast,
            features=spec.features,
            evaluate={"columns": spec.evaluate.columns, "backtests": spec.evaluate.backtests},
        )

    def produce(self, entry: Entry) -> None:
        self.run.call(_BUILD, spec=self.run.spec, dataset=self.records, entry=entry)

    def can_reuse(self, stored: Dataset) -> bool:
        """Whether it names the records' present files. Records that were made again are the same in other files."""
        return (stored.shards, stored.statistics) == (self.records.shards, self.records.statistics)


def _require_series(run: Run, records: Dataset) -> None:
    """Raises `InvalidDataError` if a file's rows cannot be told apart, or if no row has a target."""
    schema = records.schema
    for file in records.files:
        if lacking := [name for name in schema.entity if name in file.absent]:
            has = f" It has {listed(file.extra)} instead." if file.extra else ""
            problem = f"{file.name} lacks {listed(lacking)}, which says to which series a row belongs.{has}"
            raise InvalidDataError(f"{problem} Correct the file, or leave it out with data.exclude.")
    training, target = records.load_statistics(run.workspace)["train"], schema.targets[0]
    if not training.rows or training[target].missing == training.rows:
        examples = [example for file in records.files for example in file.examples]
        problem = f"target: none of the {records.rows.read:,} rows gives a number in {quoted(target)} to learn from."
        raise InvalidDataError("\n".join([*examples[:3], f"{problem} Add the history of the series."]))
