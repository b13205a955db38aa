"""The charts of forecasts: their error and coverage by step, and single series with their history."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import dates
from matplotlib.ticker import MaxNLocator, PercentFormatter

from prefect_tensorflow.errors import printable
from prefect_tensorflow.evaluation.forecasts.judged_windows import JudgedWindows
from prefect_tensorflow.objectives.charts import FAINT, INK, NEW, OLD, Chart, as_chart, new_axes
from prefect_tensorflow.objectives.forecast import ForecastResults
from prefect_tensorflow.objectives.metrics import format_metric
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SERIES_OF_A_KIND = 3
_LEAST_DRAWN_PERIODS, _MOST_DRAWN_PERIODS = 24, 300
_MOST_MARKERS = 30
_LONGEST_CAPTION = 80


def error_by_step(own: ForecastResults, naive: ForecastResults, metric: str, judged: str) -> Chart:
    """`metric` is `mase` or `mae`, and `judged` is what to call the model."""
    axes = _axes_of_steps(metric)
    for results, label, color in ((naive, "Seasonal naive", OLD), (own, judged, NEW)):
        errors = results.errors / (results.scales[:, None] if metric == "mase" else 1)
        _plot_steps(axes, _means(errors, own.is_scored & ~np.isnan(errors)), label, color)
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    axes.legend(loc="upper center", ncols=2, borderaxespad=0)
    return as_chart(axes, "Error by step", "Step 1 is the period after the origin.")


def coverage_by_step(results: ForecastResults) -> Chart:
    axes, aim = _axes_of_steps("coverage"), results.ideals["coverage"]
    axes.axhline(aim, color=OLD, linewidth=1)
    _plot_steps(axes, _means(results.is_covered, results.is_scored), "", NEW)
    axes.set_ylim(0, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    note = (
        f"The share of the actual values in {_range_in_words(results)}. The grey line is the {aim:.0%} that it aims at."
    )
    return as_chart(axes, "Coverage by step", note)


def series_charts(judged: JudgedWindows, results: ForecastResults, metric: str) -> Iterator[tuple[str, list[Chart]]]:
    """Yields a heading and charts for the largest series, the worst, and typical ones. None is drawn twice."""
    series, of_window = np.unique(judged.windows.series, return_inverse=True)
    errors = results.losses() if metric == "mase" else _means(results.errors.T, results.is_scored.T)
    sizes, losses = sizes_of_series(judged), _means_by(of_window, errors)
    by_loss = np.argsort(-losses)[: np.count_nonzero(~np.isnan(losses))]
    from_the_middle = by_loss[np.argsort(np.abs(np.arange(len(by_loss)) - (len(by_loss) - 1) / 2), kind="stable")]
    left, count = np.ones(len(series), bool), int(np.clip(len(series) // 3, 1, _SERIES_OF_A_KIND))
    # The worst are chosen first, so that no other kind takes one of them.
    chosen = {}
    for kind, order in (("Worst", by_loss), ("Largest", np.argsort(-sizes)), ("Typical", from_the_middle)):
        chosen[kind] = order[left[order]][:count]
        left[chosen[kind]] = False
    for kind in ("Largest", "Typical", "Worst"):
        charts = []
        for place in chosen[kind]:
            windows = np.flatnonzero(of_window == place)
            last = np.nanargmax(errors[windows]) if kind == "Worst" and len(series) > 1 else len(windows) - 1
            loss = format_metric(None if np.isnan(losses[place]) else losses[place])
            note = f"Over all its windows, {metric} is {loss}."
            charts.append(_series_chart(judged, results, windows, int(last), note))
        if charts:
            yield kind if len(series) > 1 else "", charts


def legend_of_series(results: ForecastResults) -> str:
    band = f", and the band {_range_in_words(results)}" if len(results.levels) > 1 else ""
    return f"Black is the actual values, blue the median of the forecast{band}. A dotted line marks an origin."


def sizes_of_series(judged: JudgedWindows) -> Floats:
    """The mean absolute value of the scored steps, for each series that has a window."""
    of_window = np.unique(judged.windows.series, return_inverse=True)[1]
    return _means_by(of_window, _means(np.abs(judged.truth).T, judged.is_scored.T))


def _series_chart(judged: JudgedWindows, results: ForecastResults, windows: Indices, shown: int, note: str) -> Chart:
    """One series with some of its `windows`: the latest that fit, and among them the one at the place `shown`."""
    table, plan, series = judged.table, judged.plan, judged.windows.series[windows[:1]]
    fitting = max(_LEAST_DRAWN_PERIODS // plan.horizon, min(_MOST_DRAWN_PERIODS // 2 // plan.horizon, 3), 1)
    windows = windows[max(min(shown, len(windows) - fitting), 0) :][:fitting]
    drawn = judged.windows.take(windows)
    steps = drawn.steps(plan.horizon)
    before = np.clip(max(steps.size, 2 * plan.season), _LEAST_DRAWN_PERIODS, _MOST_DRAWN_PERIODS)
    periods = np.arange(max(drawn.origins[0] + 1 - before, table.first[series[0]]), steps.max() + 1)
    times = table.times_of(series, periods[None])[0]
    x = times.astype("datetime64[s]") if plan.frequency.is_of_dates else times
    actual = np.where(periods <= drawn.ends[0], table.values(series, periods[None])[0], np.nan)

    axes, marker = new_axes("", "", left=0.18), "." if len(periods) <= 2 * _MOST_MARKERS else ""
    for origin in drawn.origins if len(windows) <= _MOST_MARKERS // 3 else drawn.origins[:1]:
        axes.axvline(x[origin - periods[0]], color=OLD, linestyle=":", linewidth=1)
    # Only scored steps are drawn, since the others may have no forecast.
    is_drawn, places = results.is_scored[windows], steps - periods[0]

    def line_of(forecasts: Floats) -> Floats:
        line = np.full(len(periods), np.nan)
        line[places[is_drawn]] = forecasts[windows][is_drawn]
        return line

    if len(results.levels) > 1:
        low, high = line_of(results.quantiles[..., 0]), line_of(results.quantiles[..., -1])
        axes.fill_between(x, low, high, color=FAINT, linewidth=0)
        if is_drawn.sum() == 1:
            axes.vlines(x, low, high, color=FAINT, linewidth=6)
    axes.plot(x, actual, color=INK, linewidth=1, marker=marker, markersize=3, zorder=3)
    axes.plot(x, line_of(results.prediction), color=NEW, linewidth=1.5, marker=marker, markersize=3)
    axes.locator_params("y", nbins=5)
    if plan.frequency.is_of_dates:
        axes.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
    names = ", ".join(f"{column} {texts[series[0]].as_py()}" for column, texts in table.entities.items())
    return as_chart(axes, printable(names or plan.target.name)[:_LONGEST_CAPTION], note)


def _axes_of_steps(metric: str) -> "Axes":
    axes = new_axes("Step", metric, left=0.2)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return axes


def _plot_steps(axes: "Axes", values: Floats, label: str, color: str) -> None:
    marker = "o" if len(values) <= _MOST_MARKERS else ""
    axes.plot(np.arange(1, len(values) + 1), values, color=color, marker=marker, markersize=4, label=label)


def _range_in_words(results: ForecastResults) -> str:
    return f"the range from the quantile {results.levels[0]:g} to {results.levels[-1]:g}"


def _means(values: np.ndarray, counted: Mask) -> Floats:
    """The mean of each column's counted values, or NaN if it has none."""
    counts = counted.sum(axis=0)
    return np.sum(values, axis=0, where=counted) / np.where(counts, counts, np.nan)


def _means_by(groups: Indices, values: Floats) -> Floats:
    """The mean of each group's values that are not NaN, or NaN if it has none."""
    counts = np.bincount(groups, ~np.isnan(values))
    return np.bincount(groups, np.nan_to_num(values)) / np.where(counts, counts, np.nan)
