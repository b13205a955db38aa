"""The charts of a regression. They show groups of rows, since a single row's target may be personal."""

import numpy as np
from matplotlib.ticker import PercentFormatter

from prefect_tensorflow.features.privacy import MIN_ROWS
from prefect_tensorflow.objectives.charts.canvas import FAINT, NEW, OLD, as_data_url, histogram, new_axes
from prefect_tensorflow.objectives.charts.records import Answers, Chart
from prefect_tensorflow.objectives.metrics.base import Floats
from prefect_tensorflow.objectives.metrics.regression import RegressionResults

_MOST_GROUPS = 20
_ROWS_OF_A_GROUP = 2 * MIN_ROWS


def charts_of(rows: Answers) -> list[Chart]:
    """All charts of a regression. Too few rows have none."""
    results, weights = rows.results.take(rows.weights > 0), rows.weights[rows.weights > 0]
    if len(weights) < _ROWS_OF_A_GROUP:
        return []
    return [_true_against_predicted(results, weights), _residuals(results, weights)]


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
    return Chart("True against predicted", as_data_url(axes), note)


def _residuals(results: RegressionResults, weights: Floats) -> Chart:
    """A histogram of the errors. It ends at a round number, beyond which lie at most a few of them."""
    errors = results.predicted - results.truth
    reach = float(f"{np.quantile(np.abs(errors), 0.99) * 1.5:.0e}")
    bins = int(np.clip(2 * len(errors) ** 0.5, 8, 40))
    axes = new_axes("Predicted less true", "Share of the rows", left=0.18)
    axes.stairs(*histogram(errors, weights / weights.sum(), -reach, reach, bins), fill=True, color=NEW)
    axes.axvline(0, color=OLD, linewidth=1)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params("x", nbins=4)
    axes.locator_params("y", nbins=5, steps=[1, 2, 5, 10])
    beyond = np.count_nonzero(np.abs(errors) > reach)
    return Chart(
        "Residuals", as_data_url(axes), f"Rows whose error lies beyond the chart: {beyond:,}." if beyond else ""
    )
