"""A year of monthly retrainings on a shop that grows and drifts: sound months are published, and bad ones stopped."""


import pytest
from growing_shop import month_start, shuffled, tables_at, with_features
from shop_data import FROM_EVENTS, write_shop
from support import run_steps, spec_in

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
