"""The data checks of related tables, and of rows over time."""

import numpy as np
import pandas as pd
import pytest
from pasting import pasted
from shop_data import FROM_EVENTS, FROM_LABELS, RELATED, labels_of, shop, write_shop
from support import SMALL_TREES, built_once, output_of, run_steps, spec_in

from prefect_tensorflow.errors import InvalidDataError, InvalidInputError, RejectedError

MONTHS, CUSTOMERS = 12, 300
SPENT = {"column": "spent", "expression": "sum(quantity * price)"}
WITH_SPENDING = FROM_LABELS | {"related": [*RELATED[:2], RELATED[2] | {"aggregates": [SPENT]}, RELATED[3]]}
NEW = pd.Timestamp("2024-01-01")


def spec_of(folder, data=WITH_SPENDING, **settings):
    return spec_in(folder, **SMALL_TREES | {"data": data, "target": "buys"} | settings)


def with_tenure(tables):
    labels = tables["labels"]
    return tables | {"labels": labels.assign(tenure=(labels.date - labels.date.min()).dt.days + labels.customer % 40)}


@built_once
def first_version(folder):
    write_shop(folder, with_tenure(shop(MONTHS, CUSTOMERS, drift=0.03)))
    assert run_steps(spec_of(folder, train={"max_steps": 20, "refit": False})).version == 1


def later_shop():
    return with_tenure(shop(MONTHS + 1, CUSTOMERS, drift=0.03))


def changed_when_new(table, **changes):
    new = table[table.time >= NEW]
    return pd.concat([table[table.time < NEW], new.assign(**changes)])


def stops_of(spec):
    with pytest.raises(RejectedError) as raised:
        output_of("validate", spec)
    return str(raised.value)


@pytest.mark.slow
@pytest.mark.long
def test_a_sound_month_passes_and_old_rows_are_recognised_after_late_events(tmp_path):
    tables = later_shop()
    late = tables["invoices"][::3].assign(invoice=lambda table: -table.invoice, cancellation=1)
    write_shop(first_version(tmp_path), tables | {"invoices": pd.concat([tables["invoices"], late])})
    validation = output_of("validate", spec_of(tmp_path))
    about_rows = [finding.message for finding in validation.findings if "labels.csv" in finding.message]
    new_rows = (tables["labels"].date == NEW).sum()
    assert about_rows
    assert [message for message in about_rows if f"({new_rows} added rows)" not in message] == []
    assert len(validation.findings) < 10


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("lines", lambda table: table[table.time < NEW], '"lines" has stopped getting events'),
        ("lines", lambda table: changed_when_new(table, price=lambda new: new.price * 100), '"price" has a drift'),
        ("lines", lambda table: changed_when_new(table, quantity=np.nan), 'values in "quantity" are missing'),
        ("lines", lambda table: changed_when_new(table, product="new"), '0% of the new rows of "lines" find a match'),
        ("lines", lambda table: changed_when_new(table, customer=lambda new: -new.customer), "0% of them have a key"),
        ("lines", lambda table: table.drop(columns="price"), 'lines.csv lacks "price"'),
        ("customers", lambda table: table[:100], "of the new rows find a match, against 100% for version 1"),
    ],
)
def test_a_fault_in_a_table_stops_and_the_printed_settings_accept_it(tmp_path, name, change, expected):
    tables = later_shop()
    write_shop(first_version(tmp_path), tables | {name: change(tables[name])})
    reason = stops_of(spec_of(tmp_path))
    assert expected in reason
    assert len(reason.splitlines()) <= 6
    output_of("validate", pasted(spec_of(tmp_path), reason))


@pytest.mark.parametrize(
    ("change", "expected"),
    [({"price": "dear"}, 'line 2: the value in column "price" is not a number'), ({"price": None}, 'lacks "price"')],
)
def test_a_new_file_of_a_table_must_fit_the_kept_schema(tmp_path, change, expected):
    tables = shop()
    write_shop(tmp_path, tables)
    spec = spec_of(tmp_path, FROM_LABELS | {"related": [RELATED[2] | {"files": "lines*.csv"}]})
    output_of("validate", spec)
    write_shop(tmp_path, {"lines-2": tables["lines"][:200].assign(**change).dropna(axis=1)})
    assert expected in stops_of(spec)


def test_the_checks_of_tables_do_not_hide_that_no_row_is_left(tmp_path):
    write_shop(tmp_path)
    with pytest.raises(InvalidInputError, match="complete"):
        output_of("validate", spec_of(tmp_path, FROM_LABELS | {"as_of": "2020-01-01"}))


def test_a_table_that_ended_long_before_the_rows_stops_the_first_run(tmp_path):
    tables = shop()
    write_shop(tmp_path, tables | {"lines": tables["lines"].query("time < '2023-07-01'")})
    assert '"lines" has stopped getting events. Its last is from 2023-06-30' in stops_of(spec_of(tmp_path, FROM_EVENTS))


@pytest.mark.parametrize(("table", "feature"), [("customers", "customers: orders"), ("labels", "orders")])
def test_a_count_as_of_today_stops_until_it_is_ignored(tmp_path, table, feature):
    tables = shop(customers=CUSTOMERS)
    orders = tables[table].customer.map(tables["invoices"].groupby("customer").size()).fillna(0)
    write_shop(tmp_path, tables | {table: tables[table].assign(orders=orders)})
    reason = stops_of(spec_of(tmp_path))
    assert reason.startswith(f'"{feature}" follows the number of all events in "invoices"')
    assert feature not in output_of("validate", pasted(spec_of(tmp_path), reason)).plan.columns


def test_rows_with_times_of_day_need_events_that_can_be_placed_in_the_day(tmp_path):
    invoices = shop()["invoices"]
    labels = labels_of(invoices).assign(date=lambda table: table.date + pd.Timedelta(hours=9))
    data = FROM_LABELS | {"related": RELATED[1:2]}
    write_shop(tmp_path, {"labels": labels, "invoices": invoices.assign(time=invoices.time.dt.date)})
    assert "its events have only dates" in stops_of(spec_of(tmp_path, data))
    output_of("validate", spec_of(tmp_path, data | {"related": [RELATED[1] | {"delay": "1d"}]}))
    write_shop(tmp_path, {"invoices": invoices.assign(time=invoices.time.dt.tz_localize("UTC"))})
    with pytest.raises(InvalidDataError, match='"time" is in UTC, and the rows\' "date" has local times'):
        output_of("validate", spec_of(tmp_path, data, name="other"))
