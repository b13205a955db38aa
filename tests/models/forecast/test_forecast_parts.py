"""The forecaster's arithmetic, beside plain computations."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from series_data import forecast_spec, sales
from series_tables import table_of
from support import output_of

from prefect_tensorflow.models.forecast import masked, weighing
from prefect_tensorflow.models.forecast.examples import ExampleMaker, some_steps, training_windows
from prefect_tensorflow.models.forecast.statistical import fit_windows
from prefect_tensorflow.series.windows import Windows
from prefect_tensorflow.storage.workspace import Workspace

LEVELS = np.array([0.1, 0.9], np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_missing_values_are_skipped_as_pandas_skips_them(seed):
    random = np.random.default_rng(seed)
    values = np.where(random.random((30, 9)) < random.random((30, 1)), np.nan, random.normal(size=(30, 9)))
    frame, tensor = pd.DataFrame(values), tf.constant(values)
    np.testing.assert_allclose(masked.mean(tensor)[:, 0], frame.mean(axis=1))
    np.testing.assert_allclose(masked.median(tensor), frame.median(axis=1))
    np.testing.assert_array_equal(masked.carried_forward(tensor), frame.ffill(axis=1))
    np.testing.assert_array_equal(masked.changes(tensor, 2), frame.diff(2, axis=1))
    averages = masked.moving_average(tensor, 3, tf.zeros([30, 1], tf.int32))
    np.testing.assert_allclose(averages[:, 1:-1], frame.T.rolling(3, 1, center=True).mean().T.iloc[:, 1:-1])


def forecasts_of(values, horizon, seasons, known=None):
    known = np.zeros((1, len(values) + horizon, 0)) if known is None else known[None, :, None]
    steps = tf.range(1, horizon + 1)[None]
    found = fit_windows(tf.constant([values], tf.float32), tf.constant(known, tf.float32), steps, seasons)
    return {name: forecast[0].numpy() for name, forecast in found.forecasts.items()}


def test_the_methods_continue_a_season_on_a_line_across_gaps():
    truth = 0.5 * np.arange(70) + np.tile([3, -1, 0, 4, -6], 14)
    history = truth[:63].copy()
    history[[0, 1, 2, 20, 60]] = np.nan
    forecasts = forecasts_of(history, 7, [5])
    np.testing.assert_array_equal(forecasts["seasonal naive"], truth[[58, 59, 55, 61, 62, 58, 59]])
    np.testing.assert_allclose(np.delete(forecasts["drift"], 2), np.delete(truth[63:], 2), atol=1e-3)
    np.testing.assert_allclose(forecasts["exponential smoothing"], truth[63:], atol=1.5)


def test_a_season_that_is_only_noise_is_mostly_dropped():
    noise = np.random.default_rng(0).normal(size=48)
    forecasts = forecasts_of(noise, 12, [12])
    assert forecasts["theta"].std() < 0.25 * forecasts["seasonal naive"].std()


def test_the_effect_of_a_known_column_is_found_beside_a_shared_trend():
    random = np.random.default_rng(0)
    price = random.normal(size=90) + 0.05 * np.arange(90)
    truth = -2 * price + 0.1 * np.arange(90)
    np.testing.assert_allclose(forecasts_of(truth[:86], 4, [], price)["exponential smoothing"], truth[86:], atol=0.4)


def test_many_windows_decide_the_shares_and_few_leave_them_near_equal():
    random = np.random.default_rng(0)
    truths = random.normal(size=(400, 4))
    forecasts = truths[..., None] + random.normal(size=(400, 4, 2)) * [1, 3]
    truths[0, 0] = 1e9
    np.testing.assert_allclose(weighing.shares_of(forecasts, truths), [0.9, 0.1], atol=0.03)
    assert 0.5 < weighing.shares_of(forecasts[1:2], truths[1:2])[0] < 0.8
    np.testing.assert_array_equal(weighing.shares_of(forecasts[:0], truths[:0]), [0.5, 0.5])


def test_each_step_is_calibrated_by_its_own_errors():
    deviations = np.array([1, 2, 4.0])
    errors = np.random.default_rng(0).normal(size=(5000, 3)) * deviations
    spreads = np.broadcast_to([-1, 2.0], (5000, 3, 2))
    expected = stats.norm.ppf(0.9) * deviations[:, None] / [1, 2]
    np.testing.assert_allclose(weighing.calibration(errors, spreads, LEVELS, 500, 1), expected, rtol=0.06)
    np.testing.assert_allclose(weighing.calibration(errors, spreads, LEVELS, 2, 1), expected**0.5, rtol=0.03)
    np.testing.assert_array_equal(weighing.calibration(errors[:0], spreads[:0], LEVELS, 0, 1), np.ones((3, 2)))


def test_a_few_errors_that_lean_to_one_side_widen_both():
    errors, spreads = np.linspace(1, 3, 12)[None], np.broadcast_to([-1, 1.0], (1, 12, 2))
    np.testing.assert_allclose(weighing.calibration(errors, spreads, LEVELS, 1, 0.01), 2.6, atol=0.15)
    usual = weighing.usual_spreads(errors, np.arange(1, 13)[None], LEVELS, 12)
    np.testing.assert_allclose(usual, np.broadcast_to([-0.89, 0.89], (12, 2)), atol=0.02)


def test_series_share_the_training_windows_evenly_and_none_reaches_past_its_end():
    table, random = table_of([np.ones(length) for length in (1, 12, 500, 900)]), np.random.default_rng(0)
    ends = np.minimum(table.last, 799)
    windows = training_windows(table, ends, 209, random)
    assert np.bincount(windows.series).tolist() == [0, 9, 100, 100]
    assert len(set(zip(windows.series, windows.origins, strict=True))) == 209
    np.testing.assert_array_equal(windows.ends, ends[windows.series])
    assert (windows.origins < windows.ends).all()
    assert np.median(windows.origins[windows.series == 3]) > 500
    assert set(some_steps(windows, 20, 4, random).ravel()) == set(range(1, 21))


def examples_of(folder, rows, **settings):
    """The examples of all series from their 100th period."""
    spec = forecast_spec(folder, rows, **settings)
    stored = output_of("preprocess", spec).series
    table = stored.load(Workspace.of(spec))
    maker = ExampleMaker(table, stored.plan)
    return maker.examples(Windows(np.arange(table.count), table.first + 99, table.last)), maker.method_names


@pytest.mark.parametrize("seconds", [[40], [-1, 0, 1]])
def test_the_graph_has_the_periods_of_the_table_whatever_the_seconds(tmp_path, seconds):
    rows = sales(1, 120, "min").assign(units=np.arange(120.0))
    rows["date"] += pd.to_timedelta(np.random.default_rng(0).choice(seconds, 120), unit="s")
    (features, truths), methods = examples_of(tmp_path, rows)
    naive = features.methods[..., methods.index("seasonal naive")]
    np.testing.assert_allclose(features.centre + features.scale * naive, 99, rtol=1e-6)
    np.testing.assert_allclose(features.centre + features.scale * truths, [np.arange(100, 107)], rtol=1e-6)


def test_the_price_of_a_cheap_item_counts_as_that_of_a_dear_one(tmp_path):
    rows = sales(4, columns=["price"])
    spread = rows.assign(price=rows["price"] * np.repeat([1, 5, 30, 200], 120))
    alike, apart = (examples_of(tmp_path / name, own)[0].features for name, own in (("a", rows), ("b", spread)))
    np.testing.assert_allclose(apart.methods, alike.methods, atol=0.01)
