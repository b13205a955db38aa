"""After which period each series is continued, and what its future must hold."""

import pytest
from series_rows import HOLIDAY, PRICE, predictor_with, rows_of

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.spec.durations import Duration


def forecast(rows, as_of=None, **settings):
    scored = predictor_with(**settings).in_memory(rows, as_of)
    return [(row["shop"], row["day"], row["prediction"]) for row in scored.rows()], scored.notes


def priced(shop, history, future=()):
    return [*rows_of(shop, history, price=2), *rows_of(shop, future, None, price=3)]


def test_each_series_is_continued_after_its_last_target_even_if_that_is_its_only_one():
    rows, notes = forecast([*rows_of("b", [3], 7), *rows_of("a", range(10)), *rows_of("a", [10, 11, 12], None)])
    assert rows == [("a", 10, 5), ("a", 11, 5), ("b", 4, 7), ("b", 5, 7)]
    assert notes == ["Series that end before 9 are continued from their own ends: 1 of 2."]


def test_with_gaps_as_zeros_all_series_are_continued_from_the_latest_target():
    rows, notes = forecast([*rows_of("a", range(10)), *rows_of("b", [3], 7)], gaps="zero")
    assert rows == [("a", 10, 5), ("a", 11, 5), ("b", 10, 0), ("b", 11, 0)]
    assert notes == []


def test_a_future_that_begins_after_a_gap_is_where_the_forecast_begins():
    rows, _ = forecast([*priced("a", range(10), [10, 11, 12]), *priced("b", range(6), [10, 11])], covariates=[PRICE])
    assert [row[:2] for row in rows] == [("a", 10), ("a", 11), ("b", 10), ("b", 11)]


def test_a_future_that_begins_too_late_lacks_its_first_period():
    with pytest.raises(InvalidDataError, match='shop "a" lacks "price" for 10: there is no row'):
        forecast(priced("a", range(10), [11, 12]), covariates=[PRICE])


def test_a_lacking_known_value_is_named_and_the_others_are_counted():
    rows = [*priced("a", range(4), [4, 5]), *priced("b", range(4), [4]), *rows_of("b", [5], None, price=None)]
    with pytest.raises(InvalidDataError) as caught:
        forecast([*rows, *priced("c", range(4))], covariates=[PRICE])
    assert str(caught.value) == (
        'The future of the series with shop "b" lacks "price" for 5: its cell is empty. In all, 3 periods of 2 series '
        'lack a value. Give each series a row for each of the 2 periods after its history, with "price" filled in and '
        '"units" empty. For this series they run from 4 to 5. If an empty cell means a value, give that as its default '
        "in data.fields."
    )


def test_a_known_column_that_is_usually_empty_needs_the_row_but_no_value():
    history, future = rows_of("a", range(4), holiday="Easter"), rows_of("a", [4, 5], None, holiday=None)
    assert len(forecast([*history, *future], covariates=[HOLIDAY])[0]) == 2
    with pytest.raises(InvalidDataError, match='lacks "holiday" for 5: there is no row'):
        forecast([*history, future[0]], covariates=[HOLIDAY])


@pytest.mark.parametrize("gaps", ["missing", "zero"])
def test_a_series_that_has_ended_is_left_out_if_others_have_futures(gaps):
    ended = priced("b", range(4))
    rows, notes = forecast([*priced("a", range(10), [10, 11]), *ended], covariates=[PRICE], gaps=gaps)
    assert rows == [("a", 10, 5), ("a", 11, 5)]
    assert notes == ["Series that end before 9 and have no future rows are left out: 1 of 2."]
    with pytest.raises(InvalidDataError, match="In all, 4 periods of 2 series"):
        forecast([*priced("a", range(10)), *ended], covariates=[PRICE], gaps=gaps)


def test_a_series_without_a_target_gets_errors_and_does_not_fail_the_others():
    scored = predictor_with(covariates=[PRICE]).in_memory([*priced("a", [], [4, 5, 6]), *priced("b", [3], [4, 5])])
    error = 'No forecast: the series has no value of "units" yet. Give it at least one.'
    assert [(row["shop"], row["day"], row["mean"], row["error"]) for row in scored.rows()] == [
        ("b", 4, 5.5, None),
        ("b", 5, 5.5, None),
        ("a", 4, None, error),
        ("a", 5, None, error),
    ]
    assert scored.notes == ['Series that have no value of "units" yet get an error in place of a forecast: 1 of 2.']


def test_as_of_hides_later_targets_and_keeps_their_known_values():
    rows = [{"shop": "a", "day": day, "units": 10 * day, "price": 1} for day in range(9)]
    assert forecast(rows, "4.5", covariates=[PRICE])[0] == [("a", 5, 40), ("a", 6, 40)]
    with pytest.raises(InvalidDataError, match='No row up to -1 has a value of "units"'):
        forecast(rows, "-1")
    with pytest.raises(InvalidSpecError, match='as_of: "May"'):
        forecast(rows, "May")


def test_with_gaps_as_zeros_the_forecast_begins_after_as_of_but_not_after_the_end_of_the_input():
    rows = rows_of("a", ["2024-05-01", "2024-05-02", "2024-05-08"])
    settings = {"step": Frequency(step=Duration("1d"), weekdays=5), "gaps": "zero"}
    assert forecast(rows, "2024-05-05", **settings)[0] == [("a", "2024-05-06", 0), ("a", "2024-05-07", 0)]
    assert forecast(rows, "2024-06-01", **settings)[0] == [("a", "2024-05-09", 5), ("a", "2024-05-10", 5)]


def test_with_gaps_as_zeros_a_late_row_of_one_series_moves_no_forecast():
    rows = [row for shop in range(60) for row in rows_of(f"{shop:02}", range(50))]
    steps, notes = forecast([*rows, *rows_of("07", [70])], gaps="zero")
    assert {step[1:] for step in steps} == {(50, 5), (51, 5)}
    assert notes == ["Series that go on after 49, where the others end, are forecast from then too: 1 of 60."]
    with pytest.raises(InvalidDataError, match="for 2070, and nearly all others end by 49"):
        forecast([*rows, *rows_of("07", [2070])], gaps="zero")


def test_a_history_that_ends_well_before_as_of_is_noted():
    _, notes = forecast(rows_of("a", range(10)), "30", gaps="zero")
    assert notes == ["No row has a target after 9, so the forecast begins there, and not at as_of."]


def test_an_item_that_has_not_sold_lately_is_forecast_from_its_future_rows():
    rows, _ = forecast(priced("a", range(6), [10, 11]), covariates=[PRICE], gaps="zero")
    assert rows == [("a", 10, 0), ("a", 11, 0)]


def test_a_planned_value_that_the_model_has_not_learned_is_noted():
    rows = [*rows_of("a", range(4), holiday=""), *rows_of("a", [4, 5], None, holiday="Closed")]
    _, notes = forecast(rows, covariates=[HOLIDAY])
    assert any(note.startswith('The model has not learned what "Closed" in "holiday" does') for note in notes)


def test_an_unreadable_row_is_named_where_it_leaves_the_future_incomplete():
    rows = [*priced("a", range(9), [10, 11]), *rows_of("a", [9], "12 pcs", price=2)]
    with pytest.raises(InvalidDataError, match=r'"units" is not a number.* lacks "price" for 9'):
        forecast(rows, covariates=[PRICE])
