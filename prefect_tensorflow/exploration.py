"""The public function `experiment`, and its result as Python and notebooks see it."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet
from pydantic import PrivateAttr

from prefect_tensorflow.datasets import spec_for
from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.evaluation.report import document
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.experiments import summary
from prefect_tensorflow.experiments.results import ExperimentSummary
from prefect_tensorflow.objectives.metrics import format_metric
from prefect_tensorflow.spec import Spec, loading
from prefect_tensorflow.steps import experiment as step
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.tasks import session

_REPORT = ChildFunction("prefect_tensorflow.experiments.report:report_of")


class ExperimentResult(ExperimentSummary):
    """What an experiment found. A notebook shows it as tables and charts."""

    _run: Run = PrivateAttr()
    _experiment: step.Experiment = PrivateAttr()

    def to_arrow(self) -> pa.Table:
        """The out-of-fold predictions with their rows, the one with the highest loss first."""
        file = self._run.workspace.locate(self.predictions)
        if not file.exists():
            raise InvalidSpecError(f"{file.url} has been cleaned away. Make the experiment again.")
        return parquet.ParquetFile(pa.BufferReader(file.read())).read().sort_by([("loss", "descending")])

    def to_pandas(self) -> Any:
        """The same as a DataFrame of pandas."""
        return self.to_arrow().to_pandas()

    def joined_to(self, frame: Any) -> Any:
        """The pandas DataFrame with each row's answer, loss and fold, by the `key`. An unscored row has NaN."""
        schema, answers = self._experiment.rows.schema, self.to_pandas()
        if not schema.key or schema.key not in (*frame.columns, *frame.index.names):
            example = 'experiment(frame.rename_axis("row"), key="row", ...).joined_to(frame.rename_axis("row"))'
            raise InvalidSpecError(f"key: answers are joined by a key, which the frame must have too, as in {example}.")
        keys = frame[schema.key] if schema.key in frame.columns else frame.index.get_level_values(schema.key)
        if answers[schema.key].duplicated().any():
            raise InvalidSpecError("key: several rows have the same key. To join answers, name one for each row.")
        inputs = [f"{c.name} (input)" if f"{c.name} (input)" in answers else c.name for c in schema.columns]
        # The records hold a key as text.
        answers = answers.set_index(answers[schema.key].astype(keys.dtype)).drop(columns=inputs, errors="ignore")
        return frame.rename(columns={name: f"{name} (input)" for name in answers}).join(answers, on=schema.key)

    def __str__(self) -> str:
        metric, value = next(iter(self.metrics.items()))
        headline = f"Experiment {self.number}: {metric} {format_metric(value)} on {summary.folds_in_words(self)}."
        return "\n".join([headline, self.comparison, *(f"Warning: {warning}" for warning in self.warnings)])

    def _repr_html_(self) -> str:
        # In a child, since drawing sets the style of matplotlib for the whole process.
        record, spec, rows = self._experiment
        workspace = self._run.workspace.for_experiments()
        report = self._run.call(_REPORT, spec=spec, dataset=rows, record=record, workspace=workspace)
        return document.as_html(document.Report.model_validate(report), is_fragment=True)


def experiment(
    spec: Any, /, overrides: Sequence[str] = (), folds: int = step.USUAL_FOLDS, **settings: Any
) -> ExperimentResult:
    """Cross-validates a spec without its test rows, and compares it with the experiment before. It publishes nothing.

    Args:
        spec: A `Spec`, the path of one, data in memory as `spec_for` takes it, or the path of a data file.
        overrides: Settings for this experiment alone, each as after `--set`, such as `model.effort=low`.
        folds: How many models are trained, each of which scores rows that it did not learn from.
        **settings: For data in place of a spec: the spec's keys, as for `spec_for`.

    Example:
        experiment("churn.yaml", ["model.effort=low"]).metrics
        experiment(frame, name="churn", target="churned").to_pandas().head()
    """
    if isinstance(overrides, str):
        overrides = [overrides]
    has_target = "target" in settings or any(override.startswith("target=") for override in overrides)
    is_path = isinstance(spec, str | os.PathLike)
    if is_path and (settings or has_target) and not _is_a_spec(spec):
        data = {**settings.get("data", {}), "train": os.fspath(spec)}
        # If an override names the target, it replaces this one.
        spec = Spec.parse({"name": "experiment", "target": "y" if has_target else None, **settings, "data": data})
    elif not is_path and not isinstance(spec, Spec):
        if not has_target and not _may_have_column(spec, "y"):
            raise InvalidSpecError('target: name the column to predict, as in experiment(frame, target="price").')
        spec = spec_for(spec, **{"name": "experiment", **settings})
    elif settings:
        example = f'overrides=["{next(iter(settings))}=..."]'
        raise InvalidSpecError(
            f"Keyword settings are for data in memory or a data file. To change a spec, pass {example}."
        )
    spec = spec.with_overrides(overrides) if isinstance(spec, Spec) else Spec.load(spec, overrides)
    run = session.new_run(spec)
    made = step.experiment(run, folds, session.query_secrets(run.spec.data))
    result = ExperimentResult(**dict(made.record.result))
    result._run, result._experiment = run, made
    return result


def _is_a_spec(path: str | os.PathLike[str]) -> bool:
    """Whether the path is that of a spec, and not of data. A JSON file may be either."""
    file = Path(path)
    if file.suffix.lower() == ".json":
        with contextlib.suppress(InvalidSpecError):
            return loading.read_yaml(file).keys() >= {"name", "data"}
    return file.suffix.lower() in (".yaml", ".yml")


def _may_have_column(data: Any, name: str) -> bool:
    """False if the data lists its columns, and that one is not among them."""
    names = data if isinstance(data, Mapping) else getattr(data, "column_names", getattr(data, "columns", [name]))
    return name in names
