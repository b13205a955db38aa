"""A seeded shop that grows and drifts, as its data looks at the start of each month."""

import functools

import numpy as np
import pandas as pd
from shop_data import START, labels_of

MONTHS = 32


def month_start(month):
    return START + pd.DateOffset(months=month)


@functools.cache
def _history(seed, customers):
    """All months' customers, invoices and visits.

    More customers join each month, and some stop for good. Rates rise and follow the seasons, prices rise, and the web
    gains on the stores. Visits tell far less of a customer than invoices do.
    """
    random, months = np.random.default_rng(seed), np.arange(MONTHS)
    joined = np.repeat(months, [customers, *(customers * 0.06 * 1.04 ** months[1:]).astype(int)])
    ids, is_trade = 1000 + np.arange(len(joined)), random.random(len(joined)) < 0.2 + 0.01 * joined
    rates = random.gamma(1.2, 0.7, len(ids)) * np.where(is_trade, 1.6, 1)
    is_active = (joined[:, None] <= months) & (months < (joined + random.exponential(30, len(ids)))[:, None])
    climate = 1.015**months * (1 + 0.2 * np.sin(months * np.pi / 6)) * random.lognormal(0, 0.05, MONTHS)

    def events(rate):
        customer, month = np.indices(is_active.shape).reshape(2, -1).repeat(random.poisson(rate).ravel(), axis=1)
        first, following = (np.datetime64(START, "M") + np.stack([month, month + 1])).astype("datetime64[s]")
        time = first + (following - first) * random.random(len(month))
        return pd.DataFrame({"customer": ids[customer], "time": time}), month

    invoices, month = events(rates[:, None] * climate * is_active)
    invoices["amount"] = (random.lognormal(3, 0.6, len(month)) * 1.02**month).round(2)
    invoices["channel"] = np.where(random.random(len(month)) < 0.3 + 0.015 * month, "web", "store")
    invoices["cancellation"] = (random.random(len(month)) < 0.05) * 1
    visits, _ = events((0.6 + 0.12 * rates[:, None] * is_active) * (joined[:, None] <= months))
    people = pd.DataFrame({"customer": ids, "kind": np.where(is_trade, "trade", "home"), "joined": joined})
    return people, invoices.sort_values("time"), visits.sort_values("time")


def tables_at(month, seed=0, customers=500):
    """The tables `customers`, `invoices`, `visits` and `labels`, with all that was known when this month began."""
    people, *events = _history(seed, customers)
    invoices, visits = (table[table.time < month_start(month)].reset_index(drop=True) for table in events)
    known = people[people.joined < month].drop(columns="joined")
    labels = labels_of(events[0])
    labels = labels[labels.date < month_start(month)].reset_index(drop=True)
    return {"customers": known, "invoices": invoices, "visits": visits, "labels": labels}


def with_features(tables):
    """The labels with features from before each date, as a user's own SQL gives them. Several grow by nature."""
    invoices, months = tables["invoices"], []
    for date, rows in tables["labels"].groupby("date"):
        before = invoices[invoices.time < date].assign(age=lambda known, date=date: (date - known.time).dt.days)
        features = before.assign(is_recent=before.age < 90).groupby("customer")
        features = features.agg(
            tenure=("age", "max"),
            recency=("age", "min"),
            orders=("amount", "size"),
            spent=("amount", "sum"),
            mean_amount=("amount", "mean"),
            recent_orders=("is_recent", "sum"),
        )
        months.append(rows.join(features.round(2), on="customer"))
    return pd.concat(months).merge(tables["customers"])


def shuffled(table, column, rows):
    """The table with a column's values shuffled among these rows."""
    table = table.copy()
    table.loc[rows, column] = np.random.default_rng(0).permutation(table.loc[rows, column])
    return table
