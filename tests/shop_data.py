"""A small seeded shop, in which a customer's history tells whether they will buy again."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2023-01-01")
PRODUCTS = 12
RELATED = [
    {"name": "customers", "files": "customers.csv"},
    {"name": "invoices", "files": "invoices.csv", "time": "time"},
    {"name": "lines", "files": "lines.csv", "time": "time"},
    {"name": "products", "files": "products.csv", "of": "lines", "join": "product"},
]
_ROLES = {"entity": "customer", "label_horizon": "28d", "related": RELATED}
FROM_LABELS = {"train": "labels.csv", "time": "date", **_ROLES}
"""A spec's `data` for the files of `write_shop`. The target is `buys`."""
FROM_EVENTS = {
    "cutoffs": {"table": "invoices", "every": "1mo", "active_within": "90d", "where": "cancellation = 0"},
    "outcomes": [{"column": "buys", "table": "invoices", "expression": "count(*) > 0", "where": "cancellation = 0"}],
    **_ROLES,
}
"""The same rows and labels, from the events alone."""


def shop(months=9, customers=150, seed=0, drift=0.0):
    """The tables `customers`, `products`, `invoices`, `lines` and `labels`, as data frames by name.

    Each customer buys at a rate of their own, and some stop for good. More `months` add rows and change none. With a
    `drift` of 0.03, prices and rates grow by 3% a month.
    """
    random = np.random.default_rng(seed)
    ids, kinds = 1000 + np.arange(customers), random.choice(["home", "trade"], customers, p=[0.7, 0.3])
    rates = random.gamma(1.2, 0.8, customers) * np.where(kinds == "trade", 1.5, 1)
    last_months = random.exponential(40, customers)
    prices = random.uniform(2, 30, PRODUCTS).round(2)
    invoices, lines = [], []
    for month in range(months):
        growth, of_month = (1 + drift) ** month, np.random.default_rng([seed, month])
        buyers = np.repeat(ids, of_month.poisson(rates * growth * (month < last_months)))
        invoices.append(_invoices(month, buyers, of_month))
        lines.append(_lines(invoices[-1], prices * growth, of_month))
    tables = {
        "customers": pd.DataFrame({"customer": ids, "kind": kinds, "age": random.integers(18, 80, customers)}),
        "products": pd.DataFrame(
            {"product": [f"P{n}" for n in range(PRODUCTS)], "group": random.choice(["tools", "toys", "food"], PRODUCTS)}
        ),
        "invoices": pd.concat(invoices, ignore_index=True),
        "lines": pd.concat(lines, ignore_index=True),
    }
    return tables | {"labels": labels_of(tables["invoices"])}


def _invoices(month, buyers, random):
    first, last = START + pd.DateOffset(months=month), START + pd.DateOffset(months=month + 1)
    minutes = np.sort(random.integers(0, (last - first) // pd.Timedelta(minutes=1), len(buyers)))
    columns = {
        "invoice": 100_000 * (month + 1) + np.arange(len(buyers)),
        "customer": random.permutation(buyers),
        "time": first + pd.to_timedelta(minutes, "min"),
        "channel": random.choice(["web", "phone", "store"], len(buyers), p=[0.6, 0.1, 0.3]),
        "cancellation": (random.random(len(buyers)) < 0.1).astype(int),
    }
    return pd.DataFrame(columns)


def _lines(invoices, prices, random):
    lines = invoices.loc[invoices.index.repeat(random.integers(1, 4, len(invoices))), ["invoice", "customer", "time"]]
    products = random.integers(0, PRODUCTS, len(lines))
    quantities = random.geometric(0.4, len(lines))
    return lines.assign(product=[f"P{n}" for n in products], quantity=quantities, price=prices[products].round(2))


def labels_of(invoices):
    """For the first of each month, whether each customer who bought in the 90 days before buys in the next 28."""
    bought, before, after = invoices[invoices.cancellation == 0], pd.Timedelta(days=90), pd.Timedelta(days=28)
    rows = []
    for date in pd.date_range(START + before, invoices.time.max() - after, freq="MS"):
        active = set(bought.customer[bought.time.between(date - before, date, "left")])
        buyers = set(bought.customer[bought.time.between(date, date + after, "left")])
        rows += [(date, customer, int(customer in buyers)) for customer in sorted(active)]
    return pd.DataFrame(rows, columns=["date", "customer", "buys"])


def write_shop(folder, tables=None, **settings):
    """Writes these tables, or else `shop(**settings)`, as CSV files, and returns them.

    write_shop(tmp_path, months=9)
    spec = spec_in(tmp_path, data=FROM_LABELS, target="buys", **SMALL_TREES)
    """
    tables = tables or shop(**settings)
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return tables
