"""A year of monthly retrainings on a shop that grows and drifts: sound months are published, and bad ones stopped."""

import pytest
from growing_shop import month_start, shuffled, tables_at, with_features
from shop_data import FROM_EVENTS, write_shop
from support import built_once, exhaustive, long, run_steps, spec_in

pytestmark = pytest.mark.slow

FIRST_MONTH = 16
RELATED = [
    {"name": "customers", "files": "customers.csv"},
    {"name": "visits", "files": "visits.csv", "time": "time"},
    {"name": "invoices", "files": "invoices.csv", "time": "time"},
]
_ROLES = {"entity": "customer", "time": "date", "label_horizon": "28d"}
FORMS = {
    "one table": {"train": "table.csv", **_ROLES},
    "a file each month": {"train": "months/*.csv", **_ROLES},
    "labels and related tables": {"train": "labels.csv", "related": RELATED, **_ROLES},
    "cutoffs": FROM_EVENTS | {"related": RELATED},
}
LONG_FORMS = ("a file each month", "labels and related tables")


def write_month(folder, form, month, seed=0, shuffled_month=None):
    """Writes the files as they are when this month begins, perhaps with the labels of an earlier one shuffled."""
    tables = tables_at(month, seed)
    if shuffled_month is not None:
        first, following = month_start(shuffled_month), month_start(shuffled_month + 1)
        labels, invoices = tables["labels"], tables["invoices"]
        if form == "cutoffs":  # The invoices of the month go to any customers.
            rows = invoices.time.between(first, following, "left")
            invoices.loc[rows, "customer"] = (
                tables["customers"].customer.sample(rows.sum(), replace=True, random_state=0).values
            )
        else:
            tables["labels"] = shuffled(labels, "buys", labels.date == first)
    if form == "one table":
        write_shop(folder, {"table": with_features(tables)})
    elif form == "a file each month":
        write_shop(folder / "months", {f"{date:%Y-%m}": rows for date, rows in with_features(tables).groupby("date")})
    else:
        write_shop(folder, tables)


def retrain(folder, form, **settings):
    return run_steps(spec_in(folder, data=FORMS[form], target="buys", model="trees", train={}, **settings))


@pytest.mark.parametrize("form", [exhaustive(form) for form in FORMS])
def test_at_least_11_of_12_monthly_retrainings_are_published(tmp_path, form):
    results = []
    for month in range(FIRST_MONTH, FIRST_MONTH + 13):
        write_month(tmp_path, form, month)
        results.append(retrain(tmp_path, form))
    refused = [result.reason for result in results if result.status != "published"]
    assert results[0].status == "published"
    assert len(refused) <= 1, refused


@built_once
def first_version(folder, form):
    write_month(folder, form, FIRST_MONTH)
    assert retrain(folder, form).version == 1


@pytest.mark.parametrize("form", [long(form) if form in LONG_FORMS else exhaustive(form) for form in FORMS])
def test_a_month_of_shuffled_labels_stops_the_run_although_sound_months_follow_it(tmp_path, form):
    # Without events, the latest time is that of the last rows, whose labels then count as incomplete for a month.
    month = FIRST_MONTH if "related" in FORMS[form] else FIRST_MONTH - 1
    write_month(first_version(tmp_path, form), form, FIRST_MONTH + 4, shuffled_month=month)
    result = retrain(tmp_path, form)
    assert result.status == "rejected"
    assert "are suspect" in result.reason
    assert f"{month_start(month):%Y-%m}" in result.reason


@pytest.mark.long
def test_a_first_model_is_stopped_by_a_shuffled_month_that_is_a_minority_of_its_test_rows(tmp_path):
    write_month(tmp_path, "one table", FIRST_MONTH + 1, shuffled_month=FIRST_MONTH - 1)
    result = retrain(tmp_path, "one table", data__split={"test": 0.3})
    assert result.metrics["auc"] > 0.65
    assert result.status == "rejected"
    assert f"no better than a guess on the rows of {month_start(FIRST_MONTH - 1):%Y-%m-%d}" in result.reason


@pytest.mark.long
def test_a_spec_that_loses_its_best_table_is_rejected(tmp_path):
    form = "labels and related tables"
    write_month(first_version(tmp_path, form), form, FIRST_MONTH + 1)
    result = retrain(tmp_path, form, data__related=RELATED[:2])
    assert result.status == "rejected"
    assert "auc on the test rows of version 1" in result.reason
