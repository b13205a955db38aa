"""Regression: each row has a number."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, quoted
from prefect_tensorflow.features.privacy import MIN_ROWS, pooled
from prefect_tensorflow.objectives.base import AnswerLevel, Columns, Objective, Outputs
from prefect_tensorflow.objectives.charts import FAINT, NEW, OLD, Chart, TargetAnswers, as_chart, histogram, new_axes
from prefect_tensorflow.objectives.head import Head, Tensor, at_least_zero, precisely, tf
from prefect_tensorflow.objectives.intervals import ConformalInterval
from prefect_tensorflow.objectives.metrics import Directions, Metrics, Results, RuleResults, ratio, weighted_mean
from prefect_tensorflow.objectives.postprocessing import Postprocessor
from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.schema.statistics import ABSURD_DEVIATIONS, Numbers, Statistics, StatisticsByPart
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate

Loss = Literal["squared_error", "poisson", "tweedie"]

TWEEDIE_POWER = 1.5
"""The variance grows with this power of the mean: halfway between counts and errors that are a share of the value."""
_LONG_TAIL = 5
"""A tail is long if it reaches so many times as far above the median as below it, about as an exponential one does."""
_LARGEST_MEAN_COUNT = 10
"""Above it, counts that have no long tail are nearly symmetric, and the squared error suits them."""
_LARGEST_LOGIT = 30
_REASON_FOR_LOSS = {"poisson": "holds counts", "tweedie": "is never negative and has a long tail"}
_OUTLIER_SPREADS = 10
"""An outlier lies this many times the spread of the middle 80% of the targets beyond them."""
_MOST_GROUPS = 20
_ROWS_OF_A_GROUP = 2 * MIN_ROWS


@dataclass(frozen=True)
class Regression(Objective):
    """The objective of a target that is a number."""

    distribution: Numbers | None = None
    """That of the training targets. After a warm start, `head` is given the statistics of an earlier model."""

    revision = 1
    target_type = "number"
    example_gate = "{metric: r2, min: 0.5}"
    own_settings = ("train.loss", "predictions.interval")

    @classmethod
    def for_data(cls, target: Column | None, spec: Spec, schema: Schema, training: Statistics) -> Self:
        assert target
        return cls(target, interval=spec.predictions.interval, distribution=training[target.name].numbers)

    def check_targets(self, spec: Spec, statistics: StatisticsByPart) -> list[str]:
        name, loss, targets = quoted(self.target_name), self._loss(spec), self._numbers(statistics["train"])
        _refuse_marks(self.target_name, targets)
        if loss == "squared_error":
            return []
        if targets.minimum < 0 or targets.maximum == 0:
            problem = f"{name} has negative values" if targets.minimum < 0 else f"{name} is always 0"
            raise InvalidSpecError(f"train.loss: {loss} is for targets from 0 upwards, and {problem}. Use auto.")
        if spec.train.loss != "auto":
            return []
        advice = "To learn it by the squared error, set train.loss: squared_error."
        return [f"{name} {_REASON_FOR_LOSS[loss]}, so its loss is {loss}. {advice}"]

    def head(self, spec: Spec, training: Statistics) -> Head:
        assert self.distribution
        if (loss := self._loss(spec)) != "squared_error":
            return DevianceHead(self.target_name, self.distribution, loss)
        return SquaredErrorHead(self.target_name, self._numbers(training), self.distribution.minimum >= 0)

    def postprocessor(self, spec: Spec, training: Statistics) -> Postprocessor | None:
        if not self.interval:
            return None
        return ConformalInterval(self.target_name, self._numbers(training), self.interval, bool(spec.monotone_columns))

    def logit_signs(self, settings: Evaluate) -> list[int]:
        return [1]

    def rising_truths(self, truth: pa.Array, settings: Evaluate) -> dict[str, np.ndarray]:
        return {quoted(self.target_name): truth.to_numpy()}

    def metrics(self, settings: Evaluate) -> Directions:
        of_interval = {"coverage": False, "interval_width": True} if self.interval else {}
        return {"rmse": True, "mae": True, "r2": False, "mape": True, **of_interval}

    @property
    def judged_outputs(self) -> tuple[str, ...]:
        return ("prediction", "lower", "upper") if self.interval else ("prediction",)

    def results(self, columns: Columns, outputs: Outputs, settings: Evaluate) -> "RegressionResults":
        bounds = np.stack([outputs["lower"], outputs["upper"]], axis=1) if "lower" in outputs else None
        return RegressionResults(columns[self.target_name].to_numpy(), outputs["prediction"], bounds)

    def trivial_outputs(self, training: Statistics, outputs: Outputs) -> Outputs:
        return {"prediction": np.full(len(outputs["prediction"]), self._numbers(training).mean)}

    def obstacle_to_rule(self, rule: Column, statistics: Statistics) -> str | None:
        return None if rule.type == "number" else f"it is of type {rule.type}, and the target is a number"

    def rule_results(self, truth: pa.Array, answers: pa.Array, weights: Floats, settings: Evaluate) -> RuleResults:
        return RuleResults(RegressionResults(truth.to_numpy(), answers.to_numpy()), ("rmse", "mae", "r2", "mape"))

    def charts(self, answers: TargetAnswers) -> list[Chart]:
        """The charts show groups of rows, since a single row's target may be personal. So too few rows have none."""
        results, weights = answers.results.take(answers.weights > 0), answers.weights[answers.weights > 0]
        if len(weights) < _ROWS_OF_A_GROUP:
            return []
        return [_true_against_predicted(results, weights), _residuals(results, weights)]

    @property
    def prediction_fields(self) -> list[pa.Field]:
        return [pa.field(name, pa.float64()) for name in self.judged_outputs]

    def prediction_columns(self, outputs: Outputs) -> Outputs:
        return {name: outputs[name] for name in self.judged_outputs}

    def answer_level(self, training: Statistics, settings: Evaluate) -> AnswerLevel:
        return AnswerLevel.of_numbers(self.target_name, training)

    def _loss(self, spec: Spec) -> Loss:
        assert self.distribution
        return suitable_loss(self.distribution) if spec.train.loss == "auto" else spec.train.loss

    def _numbers(self, statistics: Statistics) -> Numbers:
        numbers = statistics[self.target_name].numbers
        assert numbers
        return numbers


def _refuse_marks(name: str, targets: Numbers) -> None:
    """Raises if a target lies so far from the others that it must be a mark for "no data". It would be all the loss."""
    usual = targets.without_outliers()
    for extreme in (targets.minimum, targets.maximum):
        if usual is not targets and abs(extreme - usual.mean) > ABSURD_DEVIATIONS * usual.deviation:
            problem = f"has values near {extreme:.0e}, over a million standard deviations from the others"
            advice = 'If they mean "no data", list them under data.missing. Otherwise leave them out with data.where.'
            raise InvalidDataError(f"The target {quoted(name)} {problem}. {advice}")


# Losses


def suitable_loss(targets: Numbers) -> Loss:
    """The loss that suits targets of this distribution."""
    low, median, high = targets.quantiles([0.01, 0.5, 0.99])
    if targets.minimum < 0 or targets.mean <= 0:
        return "squared_error"
    is_small_count = targets.whole and targets.minimum == 0 and targets.mean <= _LARGEST_MEAN_COUNT
    # Counts of events lean to the right, and vary about as much as they are large. Ratings and other scales do not.
    if is_small_count and high - median > 1.5 * (median - low) and targets.deviation**2 >= 0.8 * targets.mean:
        return "poisson"
    return "tweedie" if high - median > _LONG_TAIL * (median - low) else "squared_error"


class NumberHead(Head):
    """One logit for a number. A row without the number has NaN as its target, and no loss."""

    def target_weights(self, targets: np.ndarray) -> np.ndarray:
        return np.isfinite(targets).astype(np.float64)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        # A NaN would spoil the gradients even in the branch that is not taken.
        is_known = ~tf.math.is_nan(targets)
        return tf.where(is_known, self._known_losses(logits[:, 0], tf.where(is_known, targets, 0)), 0)

    @abstractmethod
    def _known_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss of each row, given its one logit."""


class SquaredErrorHead(NumberHead):
    """The logit is the standardised target, so that one learning rate suits every unit."""

    labels = ["value"]
    standard_loss = "squared_error"

    def __init__(self, target: str, numbers: Numbers, is_never_negative: bool = False) -> None:
        self.target, self.mean, self.scale = target, np.float64(numbers.mean), np.float64(numbers.deviation or 1.0)
        self.is_never_negative = is_never_negative

    def targets(self, raw: Mapping[str, Tensor]) -> Tensor:
        return tf.cast((raw[self.target] - self.mean) / self.scale, tf.float32)

    def _known_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return tf.square(logits - targets)

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        values = tf.cast(logits[:, 0], tf.float64) * self.scale + self.mean
        return {"prediction": at_least_zero(values) if self.is_never_negative else values}


class DevianceHead(NumberHead):
    """The logit is the logarithm of the target's expected value, in units of its overall mean.

    Unlike the squared error of the target's logarithm, a deviance takes zeros, and its predictions add up to the total.
    """

    labels = ["log of value"]

    def __init__(self, target: str, numbers: Numbers, loss: Literal["poisson", "tweedie"]) -> None:
        numbers = pooled(numbers)  # The ceiling would otherwise give the largest target away.
        self.target, self.mean, self.standard_loss = target, np.float64(numbers.mean), loss
        # An exponential would turn a row unlike all others into an absurd number.
        self._ceiling = float(np.log(2 * numbers.maximum / numbers.mean))

    def targets(self, raw: Mapping[str, Tensor]) -> Tensor:
        return tf.cast(at_least_zero(raw[self.target]) / self.mean, tf.float32)

    def _known_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = tf.clip_by_value(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)
        if self.standard_loss == "poisson":
            return 2 * (tf.math.xlogy(targets, targets) - targets * logits - targets + tf.exp(logits))
        root_of_mean = tf.exp(logits / 2)  # The deviance has this short form at a `TWEEDIE_POWER` of 1.5.
        return 4 * tf.square(tf.sqrt(targets) - root_of_mean) / root_of_mean

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        logits = tf.where(logits > self._ceiling, self._ceiling, logits)
        return {"prediction": tf.cast(precisely(tf.exp, logits[:, 0]), tf.float64) * self.mean}


# Metrics and charts


@dataclass
class RegressionResults(Results):
    """Predicted numbers and the true ones."""

    truth: Floats
    predicted: Floats
    bounds: Floats | None = None
    """The lower and the upper end of each row's interval, of shape [rows, 2]."""

    def metrics(self, weights: Floats) -> Metrics:
        squared = weighted_mean(self.losses(), weights)
        varies = np.ptp(self.truth[weights > 0]) > 0
        variance = weighted_mean((self.truth - weighted_mean(self.truth, weights)) ** 2, weights)
        errors, is_nonzero = np.abs(self.predicted - self.truth), self.truth != 0
        relative_errors = errors[is_nonzero] / np.abs(self.truth[is_nonzero])
        metrics = {
            "rmse": squared**0.5,
            "mae": weighted_mean(errors, weights),
            "r2": 1 - squared / variance if varies else None,
            "mape": ratio(relative_errors @ weights[is_nonzero], weights[is_nonzero].sum()),
        }
        if self.bounds is not None:
            lower, upper = self.bounds.T
            metrics["coverage"] = weighted_mean((lower <= self.truth) & (self.truth <= upper), weights)
            metrics["interval_width"] = weighted_mean(upper - lower, weights)
        return metrics

    def losses(self) -> Floats:
        return (self.predicted - self.truth) ** 2

    def outliers(self) -> Indices:
        low, high = np.quantile(self.truth, 0.1, method="higher"), np.quantile(self.truth, 0.9, method="lower")
        if high <= low:
            # Nearly all targets are equal, so the few others are what matters. Only the most extreme may be outliers.
            low, high = np.sort(self.truth)[[min(1, len(self.truth) - 1), max(len(self.truth) - 2, 0)]]
        reach = _OUTLIER_SPREADS * (high - low) if high > low else np.inf
        return np.flatnonzero((self.truth < low - reach) | (self.truth > high + reach))

    def best_guess(self, weights: Floats) -> Self:
        is_known = ~np.isnan(self.truth)
        mean = ratio(self.truth[is_known] @ weights[is_known], weights[is_known].sum())
        return type(self)(self.truth, np.full(len(self.truth), mean or 0.0))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.truth[rows], self.predicted[rows], None if self.bounds is None else self.bounds[rows])


def _true_against_predicted(results: RegressionResults, weights: Floats) -> Chart:
    """The mean and the spread of the true values, in groups of rows with similar predictions."""
    groups = np.array_split(np.argsort(results.predicted), min(len(weights) // _ROWS_OF_A_GROUP, _MOST_GROUPS))

    def means(values: Floats) -> Floats:
        return np.array([np.average(values[group], weights=weights[group]) for group in groups])

    predicted, truth = means(results.predicted), means(results.truth)
    spreads = [np.cov(results.truth[group], aweights=weights[group], ddof=0) ** 0.5 for group in groups]
    axes = new_axes("Predicted", "True", left=0.24)
    note = f"Each point is the mean of about {len(groups[-1]):,} rows, and its bar their standard deviation."
    if results.bounds is not None:
        lower, upper = map(means, results.bounds.T)
        axes.fill_between(predicted, lower, upper, color=FAINT, alpha=0.5, linewidth=0)
        note += " The band is the predicted interval."
    ends = [predicted.min(), predicted.max()]
    axes.plot(ends, ends, color=OLD, linewidth=1)
    axes.errorbar(predicted, truth, spreads, fmt="o", color=NEW, markersize=4, elinewidth=1)
    axes.locator_params(nbins=4)
    return as_chart(axes, "True against predicted", note)


def _residuals(results: RegressionResults, weights: Floats) -> Chart:
    """A histogram of the errors. It ends at a round number, beyond which lie at most a few of them."""
    errors = results.predicted - results.truth
    reach = float(f"{np.quantile(np.abs(errors), 0.99) * 1.5:.0e}")
    bins = int(np.clip(2 * len(errors) ** 0.5, 8, 40))
    axes = new_axes("Predicted less true", "Share of the rows", left=0.18)
    axes.stairs(*histogram(errors, weights / weights.sum(), -reach, reach, bins), fill=True, color=NEW)
    axes.axvline(0, color=OLD, linewidth=1)
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.locator_params("x", nbins=4)
    axes.locator_params("y", nbins=5, steps=[1, 2, 5, 10])
    beyond = np.count_nonzero(np.abs(errors) > reach)
    note = f"Rows whose error lies beyond the chart: {beyond:,}." if beyond else ""
    return as_chart(axes, "Residuals", note)
