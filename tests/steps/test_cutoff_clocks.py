"""The zone of the rows that `cutoffs` makes, and when their outcomes are known."""

import pandas as pd
import pytest
from shop_data import FROM_EVENTS, shop, write_shop
from support import chain, new_run, output_of, spec_in

from prefect_tensorflow.serving.as_of import AsOf
from prefect_tensorflow.spec.durations import Duration


def spec_of(folder, table, **data):
    related = [{"name": "invoices", "files": "invoices.csv", "time": "time", **table}]
    return spec_in(folder, data={**FROM_EVENTS, "related": related, **data}, target="buys")


@pytest.mark.parametrize(
    ("fields", "noon_in_tokyo"), [([], "03:00"), ([{"column": "time", "timezone": "Asia/Tokyo"}], "12:00")]
)
def test_cutoffs_are_on_the_clock_of_their_events(tmp_path, fields, noon_in_tokyo):
    invoices = shop(months=6, customers=15)["invoices"]
    write_shop(tmp_path, {"invoices": invoices.assign(time=invoices.time.dt.tz_localize("Asia/Tokyo"))})
    cutoffs = {"table": "invoices", "every": "300h"}
    spec = spec_of(tmp_path, {"fields": fields}, cutoffs=cutoffs, label_horizon="300h")
    schema = chain(new_run(spec), "validate").outputs.preprocess.schema
    assert AsOf.parse("2023-06-01T12:00+09:00", schema["cutoff"]).text == f"2023-06-01T{noon_in_tokyo}:00"


def test_an_outcome_is_known_only_once_its_delayed_events_are(tmp_path):
    write_shop(tmp_path, months=12, customers=30)
    dataset = output_of("preprocess", spec_of(tmp_path, {"delay": "7d"}, as_of="2023-12-01"))
    assert dataset.times("test").last == pd.Timestamp("2023-10-01").timestamp()
    assert [plan.table.delay for plan in dataset.related if plan.table.holds_labels] == ["35d"]


@pytest.mark.parametrize(
    ("first", "second", "total"),
    [("2w", "12h", "348h"), ("1y", "1mo", "13mo"), ("1mo", "7d", "2mo"), ("1mo", "0d", "1mo"), ("4", "0.5", "4.5")],
)
def test_a_sum_of_durations_is_never_too_short(first, second, total):
    assert Duration(first).plus(Duration(second)) == Duration(second).plus(Duration(first)) == total
