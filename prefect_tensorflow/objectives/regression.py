"""Regression: each row has a number."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.features.schema import Schema
from prefect_tensorflow.features.statistics import Numbers, Statistics, StatisticsByPart
from prefect_tensorflow.objectives.base import Columns, Objective, Outputs
from prefect_tensorflow.objectives.charts.records import Answers, Chart
from prefect_tensorflow.objectives.head import Head
from prefect_tensorflow.objectives.metrics.base import Directions
from prefect_tensorflow.objectives.metrics.regression import RegressionResults
from prefect_tensorflow.objectives.regression_heads import DevianceHead, Loss, SquaredErrorHead, fitting_loss
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate

_REASONS = {"poisson": "holds counts", "tweedie": "is never negative and has a long tail"}


@dataclass(frozen=True)
class Regression(Objective):
    """The objective of a target that is a number."""

    distribution: Numbers | None = None
    """Of the targets that are about to be learned. The statistics that `head` is given may be an earlier model's."""

    target_type = "number"
    example_gate = "{metric: r2, min: 0.5}"
    own_settings = ("train.loss", "predictions.interval")

    @classmethod
    def for_data(cls, spec: Spec, schema: Schema, training: Statistics) -> Self:
        (target,) = schema.targets
        return cls(schema[target], interval=spec.predictions.interval, distribution=training[target].numbers)

    def check_targets(self, spec: Spec, statistics: StatisticsByPart) -> list[str]:
        name, loss, targets = quoted(self.target_name), self._loss(spec), self._numbers(statistics["train"])
        if loss == "squared_error":
            return []
        if targets.minimum < 0 or targets.maximum == 0:
            problem = f"{name} has negative values" if targets.minimum < 0 else f"{name} is always 0"
            raise InvalidSpecError(f"train.loss: {loss} is for targets from 0 upwards, and {problem}. Use auto.")
        advice = "To learn it by the squared error, set train.loss: squared_error."
        return [f"{name} {_REASONS[loss]}, so its loss is {loss}. {advice}"] if spec.train.loss == "auto" else []

    def head(self, spec: Spec, training: Statistics) -> Head:
        assert self.distribution
        if (loss := self._loss(spec)) != "squared_error":
            return DevianceHead(self.target_name, self.distribution, loss)
        return SquaredErrorHead(self.target_name, self._numbers(training), self.distribution.minimum >= 0)

    def is_postprocessed(self, spec: Spec, training: Statistics) -> bool:
        return self.interval is not None

    def metrics(self, settings: Evaluate) -> Directions:
        of_interval = {"coverage": False, "interval_width": True} if self.interval else {}
        return {"rmse": True, "mae": True, "r2": False, "mape": True, **of_interval}

    @property
    def judged_outputs(self) -> tuple[str, ...]:
        return ("prediction", "lower", "upper") if self.interval else ("prediction",)

    def results(self, columns: Columns, outputs: Outputs, settings: Evaluate) -> RegressionResults:
        bounds = np.stack([outputs["lower"], outputs["upper"]], axis=1) if "lower" in outputs else None
        return RegressionResults(columns[self.target_name].to_numpy(), outputs["prediction"], bounds)

    def trivial_outputs(self, training: Statistics, outputs: Outputs) -> Outputs:
        return {"prediction": np.full(len(outputs["prediction"]), self._numbers(training).mean)}

    def charts(self, rows: Answers) -> list[Chart]:
        from prefect_tensorflow.objectives.charts.regression import charts_of  # Matplotlib is slow to import.

        return charts_of(rows)

    @property
    def prediction_fields(self) -> list[pa.Field]:
        return [pa.field(name, pa.float64()) for name in self.judged_outputs]

    def prediction_columns(self, outputs: Outputs) -> Outputs:
        return {name: outputs[name] for name in self.judged_outputs}

    def _loss(self, spec: Spec) -> Loss:
        assert self.distribution
        return fitting_loss(self.distribution) if spec.train.loss == "auto" else spec.train.loss

    def _numbers(self, statistics: Statistics) -> Numbers:
        numbers = statistics[self.target_name].numbers
        assert numbers
        return numbers
