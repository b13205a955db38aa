"""Which drift of scored rows stops, which warns, and which is only time going by."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from series_rows import PRICE, card_with, predictor_with, rows_of
from support import settings_with

from prefect_tensorflow.export.prediction_statistics import summarise_columns
from prefect_tensorflow.features.privacy import shareable
from prefect_tensorflow.preprocessing.splits import SplitRule
from prefect_tensorflow.registry.card import ModelCard, TaskCard
from prefect_tensorflow.schema.columns import Column, Formula
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.origins import Origins
from prefect_tensorflow.serving.series_input import read_series_in_memory
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.validation.expected_drift import is_part_of_training
from prefect_tensorflow.validation.scored_rows import Judgement, Usual, judge
from prefect_tensorflow.validation.scored_series import with_latest_periods

RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.lognormal(10, 0.5, 1000).round()
LONG_TAIL = RANDOM.lognormal(6, 1.8, 5000) * (RANDOM.random(5000) > 0.3)
A_YEAR = 12 - 11 * np.cos(np.linspace(0, 2 * np.pi, 5000)) + RANDOM.normal(0, 4, 5000)
HOURS = np.sin(np.linspace(0, 2 * np.pi, 200))
TASK = TaskCard(name="regression", target=Column(name="y", type="number"))
SPLIT = SplitRule(by="hash", columns=[], validation=0.1, test=0.1)


def statistics_of(columns):
    arrays = {name: pa.array(values, pa.float64()) for name, values in columns.items()}
    return summarise_columns([Column(name=name, type="number") for name in columns], arrays)


def actions(name, before, now, moving=(), latest=None, predictions=None, usual=AMOUNTS, card=None, **checks):
    """The actions of the findings on a model of one column, whose predictions are by default as `usual`."""
    spec, column = Spec.parse(settings_with(checks=checks)), Column(name=name, type="number")
    plan = SimpleNamespace(columns=[name])
    card = card or ModelCard.model_construct(tasks=[TASK], key=None, columns=[column], plan=plan, split=SPLIT)
    reference = Usual(
        SimpleNamespace(card=card, moving_columns=moving),
        shareable(statistics_of({name: before}), [column], spec),
        Statistics() if latest is None else statistics_of({name: latest}),
        None if card.forecast else statistics_of({"prediction": usual}),
    )
    predictions = np.resize(usual, len(now)) if predictions is None else predictions
    scored = statistics_of({f"input/{name}": now, "output/prediction": predictions})
    return [finding.action for finding in judge(reference, scored, spec).findings]


@pytest.mark.parametrize(
    ("now", "settings", "expected"),
    [
        (AMOUNTS[:500], {}, []),
        (AMOUNTS * 1.5, {}, ["warn"]),
        (AMOUNTS * 100, {}, ["stop"]),
        (AMOUNTS / 100, {}, ["stop"]),
        (AMOUNTS[:2] * 100, {}, []),
        (AMOUNTS[:12] * 100, {}, ["stop"]),
        ([99_999_999] * 100, {}, ["stop"]),
        (AMOUNTS * 100, {"may_drift": ["income"]}, ["warn"]),
        (AMOUNTS * 100, {"drift": "warn"}, ["warn"]),
        (AMOUNTS * 100, {"drift": "ignore"}, []),
        (AMOUNTS * 100, {"max_drift": 1}, ["warn"]),
        (AMOUNTS * 3, {"moving": ["income"]}, ["warn"]),
        (AMOUNTS * 100, {"moving": ["income"]}, ["stop"]),
        (AMOUNTS * 5, {"latest": AMOUNTS * 1.5}, ["warn"]),
        (AMOUNTS * 5, {"latest": AMOUNTS}, ["stop"]),
        ([None] * 100, {}, ["stop"]),
        ([None] * 100, {"missing_values": "warn"}, ["warn"]),
        ([None], {}, []),
    ],
)
def test_the_limits_and_actions_of_the_checks_apply(now, settings, expected):
    assert actions("income", AMOUNTS, now, **settings) == expected


@pytest.mark.parametrize(
    ("name", "before", "now", "expected"),
    [
        ("month", [1, 2] * 500, [11] * 200, []),
        ("year", [2021, 2022, 2023] * 300, [2021] * 200, []),
        ("hour", list(range(24)) * 40, [600, 660] * 100, ["stop"]),
        ("order_id", range(1000), range(50_000, 50_200), []),
        ("serial", range(1000), range(50_000, 50_200), ["warn"]),
        ("weeks_open", list(range(50)) * 20, [70] * 200, ["warn"]),
        ("weeks_open", list(range(50)) * 20, [60, 70] * 100, ["warn"]),
        ("is_member", [0, 0, 0, 1] * 250, [1] * 200, ["stop"]),
        ("age", list(range(18, 68)) * 20, list(range(1960, 2000)) * 5, ["stop"]),
        ("rating", list(range(1, 11)) * 100, list(range(10, 101, 10)) * 20, ["stop"]),
    ],
)
def test_the_calendar_ids_and_counters_stop_nothing(name, before, now, expected):
    assert actions(name, before, now) == expected


def test_what_is_derived_from_a_date_moves_with_it():
    def card_of(kind):
        derived = Column(name="dow", type="number", formula=Formula.model_construct(sources=["at"]))
        columns, plan = [Column(name="at", type=kind)], SimpleNamespace(columns=["dow"])
        return ModelCard.model_construct(
            tasks=[TASK], key=None, columns=columns, derived=[derived], plan=plan, split=SPLIT
        )

    assert actions("dow", list(range(7)) * 100, [6] * 200, card=card_of("timestamp")) == []
    assert actions("dow", list(range(7)) * 100, [6] * 200, card=card_of("number")) == ["stop"]


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        (A_YEAR, 24 + 4 * HOURS, ["warn"]),
        (A_YEAR, 3 * HOURS, ["warn"]),
        (A_YEAR, 1.8 * (24 + 4 * HOURS) + 32, ["stop"]),
        (A_YEAR, (24 + 4 * HOURS) / 100, ["stop"]),
        (A_YEAR, A_YEAR / 10, ["stop"]),
        (A_YEAR, 0 * HOURS, ["stop"]),
        ([*A_YEAR, *[9999] * 50], 75 + 7 * HOURS, ["stop"]),
        (AMOUNTS, AMOUNTS * 3, ["stop"]),
        (LONG_TAIL, LONG_TAIL / 1000, ["stop"]),
        (LONG_TAIL, LONG_TAIL * 100, ["stop"]),
    ],
)
def test_a_day_within_the_range_of_a_year_only_warns_and_another_unit_stops(before, now, expected):
    assert actions("level", before, now) == expected


@pytest.mark.parametrize(("median", "expected"), [(0, True), (25, True), (32, False)])
def test_one_file_may_hold_any_part_of_the_training_range(median, expected):
    degrees, column = np.linspace(-5, 30.5, 3000), Column(name="degrees", type="number")
    before = shareable(statistics_of({"degrees": degrees}), [column], Spec.parse(settings_with()))
    now = statistics_of({"degrees": np.linspace(median - 3, median + 3, 100)})
    assert is_part_of_training(before["degrees"], now["degrees"]) is expected


def test_a_long_tail_that_moves_does_not_hide_another_unit():
    assert actions("spent", LONG_TAIL, LONG_TAIL * 10, moving=["spent"]) == ["warn"]
    assert actions("spent", LONG_TAIL, LONG_TAIL * 100, moving=["spent"]) == ["stop"]


def test_the_rounding_of_a_common_prediction_is_no_drift():
    usual = np.float32([0.3] * 900 + [0.8] * 100)
    assert actions("income", AMOUNTS, AMOUNTS, usual=usual, predictions=np.nextafter(usual, 1)) == []
    assert actions("income", AMOUNTS, AMOUNTS, usual=usual, predictions=usual + 0.1) == ["stop"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_predictions_that_are_not_finite_count_as_drift(value):
    assert actions("income", AMOUNTS, AMOUNTS, predictions=[*AMOUNTS[1:] * 1.5, value]) == ["warn"]
    assert actions("income", AMOUNTS, AMOUNTS, predictions=[value] * 1000) == ["stop"]


def test_a_drift_of_the_predictions_stops_only_if_it_is_large_and_unexplained():
    assert actions("income", AMOUNTS, AMOUNTS, predictions=AMOUNTS * 1.5) == ["warn"]
    assert actions("income", AMOUNTS, AMOUNTS, predictions=AMOUNTS * 5) == ["stop"]
    assert actions("income", AMOUNTS, AMOUNTS, predictions=AMOUNTS * 5, may_drift=["prediction"]) == ["warn"]
    assert actions("month", [1, 2] * 500, [7] * 1000, predictions=AMOUNTS * 5) == ["warn"]


@pytest.mark.parametrize(("price", "expected"), [(2.9, []), (3.5, ["warn"]), (290.5, ["stop"]), (0.029, ["stop"])])
def test_a_covariate_may_be_at_any_level_of_its_seasons(price, expected):
    card = card_with(covariates=[PRICE]).replace(split=SPLIT)
    assert actions("price", np.linspace(2, 3, 500), [price] * 100, card=card) == expected


@pytest.mark.parametrize(("periods", "expected"), [(0, []), (1, ["stop"]), (3, ["stop"])])
def test_the_latest_level_of_a_target_is_compared_with_its_own_history(periods, expected):
    predictor, rows = predictor_with(), []
    for shop, day in np.ndindex(8, 60):
        rows += rows_of(str(shop), [day], (50 + day + shop) * (100 if day >= 60 - periods else 1))
    table = read_series_in_memory(rows, predictor.card, predictor.settings, 0).table
    checks = Spec.parse(settings_with()).checks
    judgement = with_latest_periods(Judgement(), Origins.of(table, predictor.plan), predictor.plan, checks)
    assert [finding.action for finding in judgement.findings] == expected
    assert list(judgement.drift) == ["units"]
