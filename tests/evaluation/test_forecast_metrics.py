"""The metrics of forecasts and seasonal naive, against plain loops."""

import numpy as np
import pytest
from judged_series import LEVELS, measurer_of, noise, results_of, table_of, windows_of

from prefect_tensorflow.evaluation.forecasts import judged_windows, naive
from prefect_tensorflow.evaluation.forecasts.history import with_history
from prefect_tensorflow.evaluation.forecasts.sections import ForecastBoard
from prefect_tensorflow.evaluation.report.document import Report, as_html
from prefect_tensorflow.export.forecasting import Forecasts
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.plan import Covariate
from prefect_tensorflow.tasks.markdown import of_report

SEASON, HORIZON = 5, 7


def untidy_series():
    """Series of very different sizes, with gaps and late starts. One is constant, and one shorter than a season."""
    random = np.random.default_rng(1)
    values = random.normal(1, 2, (30, 50)) * 10.0 ** random.integers(-6, 10, (30, 1))
    values[random.random(values.shape) < 0.25] = np.nan
    values[np.arange(50) < random.integers(0, 40, (30, 1))] = np.nan
    values[0], values[1, :33], values[1, 33:] = 3, np.nan, random.normal(size=17)
    return values


def plain_scale(history):
    for lag in (SEASON, 1):
        changes = [abs(a - b) for a, b in zip(history[lag:], history, strict=False) if not np.isnan(a - b)]
        if changes:
            return np.mean(changes) or np.nan
    return np.nan


def plain_naive(history, step):
    known = [period for period, value in enumerate(history) if not np.isnan(value)]
    in_season = [period for period in known if (len(history) + step - period) % SEASON == 0]
    return history[(in_season or known)[-1]]


@pytest.mark.parametrize("gaps", ["missing", "zero"])
@pytest.mark.parametrize("periods_at_once", [100, 10**6])
def test_the_metrics_and_seasonal_naive_equal_plain_loops(gaps, periods_at_once, monkeypatch):
    monkeypatch.setattr(naive, "_PERIODS_AT_ONCE", periods_at_once)
    values = untidy_series()
    judged = windows_of(table_of(values, gaps), backtests=2, horizon=HORIZON, season=SEASON)
    if gaps == "zero":
        values = np.where(np.cumsum(~np.isnan(values), axis=1) > 0, np.nan_to_num(values), np.nan)
    random = np.random.default_rng(2)
    size = np.nanmax(np.abs(values), axis=1)[judged.windows.series, None]
    median, mean = random.normal(size=(2, *judged.truth.shape)) * size
    quantiles = np.sort(random.normal(size=(*median.shape, 3))) * size[..., None]

    mases, steps = [], []
    for window, (series, origin, _) in enumerate(zip(*judged.windows, strict=True)):
        history, truth = values[series, : origin + 1], values[series, origin + 1 :][:HORIZON]
        assert judged.naive_forecasts[window].tolist() == [plain_naive(history, step) for step in range(HORIZON)]
        mases.append(np.nanmean(abs(median[window] - truth)) / plain_scale(history))
        steps += [(y, median[window, s], mean[window, s], *quantiles[window, s]) for s, y in enumerate(truth) if y == y]
    y, medians, means, *bounds = np.transpose(steps)
    losses = [
        np.where(y > q, level * (y - q), (1 - level) * (q - y)).sum() for level, q in zip(LEVELS, bounds, strict=True)
    ]
    expected = {
        "mase": np.nanmean(mases),
        "wql": 2 * np.mean(losses) / abs(y).sum(),
        "mae": abs(medians - y).mean(),
        "rmse": np.mean((means - y) ** 2) ** 0.5,
        "bias": (means - y).sum() / abs(y).sum(),
        "coverage": np.mean((bounds[0] <= y) & (y <= bounds[-1])),
    }
    evidence = measurer_of(judged, judged.results(Forecasts(median, mean, quantiles), LEVELS)).evidence([])
    assert 2 <= np.isnan(mases).sum() < 10
    assert evidence.scores.rows == len(y)
    assert evidence.metrics == pytest.approx(expected, rel=1e-9)


def test_a_change_that_comes_from_rounding_is_none():
    values = np.sin(np.arange(70)[None] * 2 * np.pi / 7)
    assert values[0, 8] != values[0, 1]
    assert np.isnan(windows_of(table_of(values)).scales).all()


def test_a_step_without_its_known_value_is_left_out_and_any_other_nan_is_an_objection():
    price = np.ones((6, 60))
    price[2, -3:] = np.nan
    known = Covariate(column=Column(name="price", type="number"), role="known")
    judged = windows_of(table_of(noise(6), price=price), covariates=[known])
    medians = np.where(np.isnan(price[:, -4:]), np.nan, 10)
    evidence = measurer_of(judged, results_of(judged, medians)).evidence([])
    assert evidence.scores.rows == 21
    assert evidence.objections == []
    assert "lacks a known value are not scored, 3 in all" in evidence.comparison

    medians[0, :2] = np.nan, np.inf
    evidence = measurer_of(judged, results_of(judged, medians)).evidence([])
    assert evidence.objections == ["The model's forecast is NaN or infinite for 2 steps"]


def test_very_many_windows_are_sampled_by_whole_series(monkeypatch):
    monkeypatch.setattr(judged_windows, "MOST_WINDOWS", 100)
    judged, again = (windows_of(table_of(noise(200)), backtests=3) for _ in range(2))
    assert set(np.bincount(judged.windows.series)) == {0, 3}
    assert judged.notes == ["The scores are those of a sample: 99 of 600 windows, from 33 series."]
    assert judged.windows.series.tolist() == again.windows.series.tolist()


@pytest.mark.parametrize(("series", "backtests"), [(40, 1), (8, 3), (1, 12)])
def test_an_interval_holds_the_true_error_nine_times_in_ten(series, backtests):
    held = []
    for seed in range(50):
        judged = windows_of(table_of(noise(series, 80, seed)), backtests)
        measurer = measurer_of(judged, results_of(judged, np.full(judged.truth.shape, 10.0)))
        low, high = measurer.own_scores(judged.is_scored).candidate["mae"].interval
        assert high - low < 0.8
        held.append(low <= (2 / np.pi) ** 0.5 <= high)
    assert np.mean(held) >= 0.88


def test_new_values_continue_the_stored_history():
    values, price = noise(3, 10), np.arange(10.0)
    earlier = table_of(np.where(price < 8, values, np.nan), price=price, kind=np.array("old"))
    new = np.where(price >= [[7], [8], [8]], values + 100, np.nan)
    given = table_of(new, names=["shop 00001", "shop 00002", "shop 9"], price=price, kind=np.array("new"), more=price)
    table = with_history(given, earlier)
    expected = [[*values[1, :7], *new[0, 7:]], [*values[2, :8], *new[1, 8:]], new[2]]
    np.testing.assert_array_equal(table.values(np.arange(3), np.tile(np.arange(10), (3, 1))), expected)
    assert table.columns["price"].to_pylist() == table.times.tolist()
    assert table.columns["kind"].to_pylist()[:10] == ["old"] * 7 + ["new"] * 3
    assert np.isnan(table.columns["more"].to_numpy()).sum() == 15


def test_the_report_names_series_only_in_its_private_sections():
    names = [f"<b>*shop{number:02}*" for number in range(24)]
    values = noise(24)
    values[5, -8:] += 30
    values[9] *= 100
    judged = windows_of(table_of(values, names=names, deal=np.arange(60) % 2 * 1.0), backtests=2)
    sliced = [Column(name="shop", type="category"), Column(name="deal", type="number")]
    levels = np.where(judged.windows.series == 9, 1000.0, 10)[:, None] + np.zeros(4)
    measurer = measurer_of(judged, results_of(judged, levels), slices=["shop", "deal"])
    board = ForecastBoard(measurer, measurer.evidence(sliced), measurer.backtests(0), sliced, "Candidate", "Version 1")
    report = Report(title="sales", sections=board.sections())
    sections = {section.title: section.blocks for section in report.sections}

    _, _, largest, _, typical, _, worst = sections["Forecasts"]
    assert largest.figures[0].caption == "shop <b>*shop09*"
    assert worst.figures[0].caption == "shop <b>*shop05*"
    assert len({figure.caption for block in (largest, typical, worst) for figure in block.figures}) == 9
    assert [row[0].text for row in sections["Backtests"][0].rows] == ["52 to 55", "56 to 59"]
    assert [[cell.text for cell in row[:2]] for row in sections["Slices"][-1].rows] == [["0", "96"], ["1", "96"]]
    assert "<b>*shop00*" in {row[0].text for row in sections["Slices by id"][-1].rows}
    assert "<b>*shop" not in as_html(report)
    assert "` <b>*shop05* `" in of_report(report)
    assert "*shop" not in report.shareable("report.html").model_dump_json()
