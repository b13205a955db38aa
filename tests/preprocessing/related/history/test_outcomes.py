"""The rows at each cutoff, and their labels from the events that follow."""

import math

import numpy as np
import pytest
from event_logs import DAY, START, log, moved, requests_for, requests_of, schema_of, table_of

from prefect_tensorflow.preprocessing.related.history.outcomes import active_keys, outcomes_of
from prefect_tensorflow.schema.related import KEY, TIME
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.related import Cutoffs, Outcome

OUTCOMES = [
    Outcome(column="buys", table="orders", expression="count(*) > 0", where="kind = 'web'"),
    Outcome(column="calls", table="another", expression="count(topic)"),
    Outcome(column="orders", table="orders", expression="count(*)"),
    Outcome(column="spent", table="orders", expression="sum(amount)"),
    Outcome(column="most", table="orders", expression="max(amount)"),
    Outcome(column="wait", table="orders", expression="min(time)"),
]


@pytest.mark.parametrize(("seed", "horizon"), [(0, "7d"), (1, "1mo")])
def test_outcomes_cover_the_horizon_from_the_rows_time_on_whatever_the_delay(seed, horizon):
    events = log(seed)
    pairs = requests_for(seed, events, each=8)
    found = outcomes_of(schema_of(delay="3d"), table_of(events), OUTCOMES, Duration(horizon), requests_of(pairs))

    for (key, time), row in zip(pairs, found.to_pylist(), strict=True):
        end = moved(time, horizon, 1)
        later = [one for one in events if one[KEY] == key and time <= one[TIME] < end]
        amounts = [one["amount"] for one in later if one["amount"] is not None]
        assert row == {
            "buys": any(one["kind"] == "web" for one in later),
            "orders": len(later),
            "spent": pytest.approx(math.fsum(amounts)),
            "most": max(amounts, default=None),
            "wait": min(((one[TIME] - time) / DAY for one in later), default=None),
        }


@pytest.mark.parametrize(("within", "delay"), [(None, None), ("5d", None), ("1mo", "2d")])
def test_an_entity_is_active_if_an_event_that_counts_was_known_before_the_cutoff(within, delay):
    events, cutoffs = log(2), START + DAY * np.arange(-1.0, 170, 3)
    settings = Cutoffs(table="orders", every="3d", active_within=within, where="quantity > 1")

    expected = []
    for cutoff in cutoffs:
        end = moved(cutoff, delay, -1)
        start = moved(end, within, -1) if within else -math.inf
        keys = {one[KEY] for one in events if start <= one[TIME] < end and (one["quantity"] or 0) > 1}
        expected += [{KEY: key, TIME: cutoff} for key in sorted(keys)]
    assert active_keys(schema_of(delay=delay), table_of(events), settings, cutoffs).to_pylist() == expected


def test_a_bucket_without_events_gives_no_rows():
    rows = active_keys(schema_of(), table_of([]), Cutoffs(table="orders", every="1d"), np.array([START]))
    outcomes = outcomes_of(schema_of(), table_of([]), OUTCOMES, Duration("7d"), rows)
    assert outcomes.to_pydict() == {name: [] for name in ("buys", "orders", "spent", "most", "wait")}
