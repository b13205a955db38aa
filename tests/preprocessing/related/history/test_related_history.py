"""A row's features are those of a plain loop over its earlier events, and nothing else has a bearing on them."""

import math
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pyarrow as pa
import pytest
from event_logs import DAY, START, event, log, moved, random_time, requests_for, requests_of, schema_of, table_of

from prefect_tensorflow.preprocessing.related.history import segments
from prefect_tensorflow.preprocessing.related.history.features import History, Question, answer_all
from prefect_tensorflow.preprocessing.related.joins.buckets import RowFingerprints
from prefect_tensorflow.schema.related import KEY, TIME, RelatedFeature
from prefect_tensorflow.sql import database


def feature(statistic, column=None, **settings):
    name = f"{statistic} {column} {settings}"
    return RelatedFeature(name=name, statistic=statistic, column=column, **settings)


def features_over(*windows):
    return [
        one
        for window in windows
        for one in (
            *(feature(statistic, window=window) for statistic in ("count", "since_latest", "since_first", "gap")),
            feature("active_days", window=window),
            *([] if window else [feature("day_gap")]),
            *(feature(name, "amount", window=window) for name in ("latest", "sum", "mean", "min", "max", "trend")),
            feature("latest", "kind", type="category", window=window),
            *(feature("share", "kind", value=value, window=window) for value in ("web", "é'", "unseen", None)),
            *(feature("share", "quantity", value=value, window=window) for value in ("3", None)),
        )
    ]


FEATURES = features_over(None, "7d", "1mo")
OWN = [
    feature("custom", expression=expression, where="quantity > 0", window="2mo")
    for expression in (
        *("sum(amount * quantity)", "count(distinct kind)", "median(amount)"),
        *("skewness(amount)", "mode(kind)", "sem(amount)"),
    )
]


def by_loop(wanted, events, time):
    """A feature from the events that count."""
    times = sorted({one[TIME] for one in events})
    values = [one[wanted.column] for one in events] if wanted.column else []
    pairs = [(one[TIME], value) for one, value in zip(events, values, strict=False) if value is not None]
    present = [value for _, value in pairs]
    match wanted.statistic:
        case "count":
            return len(events)
        case "sum":
            return math.fsum(present)
        case "since_latest" | "since_first" if events:
            return (time - times[-1 if wanted.statistic == "since_latest" else 0]) / DAY
        case "gap" if len(times) > 1:
            return (times[-1] - times[0]) / (len(times) - 1) / DAY
        case "active_days":
            return len({moment // DAY for moment in times})
        case "day_gap" if len(firsts := {moment // DAY: moment for moment in reversed(times)}) > 1:
            return (max(firsts.values()) - times[0]) / (len(firsts) - 1) / DAY
        case "share" if events:
            sought = float(wanted.value) if wanted.value and wanted.column == "quantity" else wanted.value
            return values.count(sought) / len(events)
        case "latest" if present:
            return max(pairs)[1]
        case "mean" | "min" | "max" if present:
            return {"mean": statistics.fmean, "min": min, "max": max}[wanted.statistic](present)
        case "trend" if len({moment for moment, _ in pairs}) > 1:
            return statistics.linear_regression([moment - START for moment, _ in pairs], present).slope * DAY
    return None


def nearly(value):
    return pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value


def computed(events, pairs, features=FEATURES, **settings):
    history = History(schema_of(**settings), table_of(events))
    return history.features(features, requests_of(pairs)).columns.to_pylist()


@pytest.mark.parametrize(
    ("seed", "step", "delay", "holds_labels"),
    [(0, DAY, None, False), (1, 3600, "5h", False), (2, DAY, "2d", True), (3, 1, None, False), (4, DAY, "2d", False)],
)
def test_the_features_equal_a_plain_loop(seed, step, delay, holds_labels):
    events = log(seed, sizes=(1, 2, 15, 16, 17, 40, 256, 700, *[4500] * (seed == 0)), step=step)
    pairs = requests_for(seed, events, step=step)
    history = History(schema_of(delay=delay, holds_labels=holds_labels), table_of(events))
    answer, fingerprints = history.features(FEATURES, requests_of(pairs)), RowFingerprints(table_of(events))

    for number, ((key, time), row) in enumerate(zip(pairs, answer.columns.to_pylist(), strict=True)):
        end = moved(time, delay, -1)
        own = [one for one in events if one[KEY] == key]
        known = [one for one in own if one[TIME] < end or (holds_labels and one[TIME] == end)]
        starts = {window: moved(end, window, -1) if window else -math.inf for window in (None, "7d", "1mo")}
        within = {window: [one for one in known if one[TIME] >= start] for window, start in starts.items()}
        expected = {one.name: by_loop(one, within[one.window], time) for one in FEATURES}
        assert row == {name: nearly(value) for name, value in expected.items()}
        assert answer.matched[number] == bool(known)
        assert fingerprints.count_known(requests_of([(key, time)])) == bool(own)


@pytest.mark.parametrize(("seed", "delay"), [(0, None), (1, "3d"), (2, "1mo")])
def test_no_bit_of_a_feature_changes_with_the_events_at_or_after_the_rows_time(seed, delay):
    draw, events = random.Random(seed), log(seed, sizes=(3, 20, 60, 300, 600))
    times = {key: random_time(draw) for key in sorted({one[KEY] for one in events})}
    changed = [one for one in events if moved(one[TIME], delay, 1) < times[one[KEY]]]
    for one in events:
        if moved(one[TIME], delay, 1) >= times[one[KEY]]:
            changed += draw.choice([[], [one], [event(draw, one[KEY], one[TIME])], [one | {"amount": 1e300}] * 9])
    for key, time in times.items():
        changed += [event(draw, key, time + days * DAY) | {"kind": f"new {days}"} for days in (0, 0, 1, 900)]
    draw.shuffle(changed)

    before = computed(events, times.items(), FEATURES + OWN, delay=delay)
    assert computed(changed, times.items(), FEATURES + OWN, delay=delay) == before
    later = [(key, time + 40 * DAY) for key, time in times.items()]
    assert computed(changed, later, delay=delay) != computed(events, later, delay=delay)


def test_no_bit_depends_on_other_entities_other_requests_or_threads():
    events = log(5, sizes=(7, 33, 290, 4200))
    pairs = requests_for(5, events, each=2)
    together = computed(events, pairs * 160, FEATURES + OWN)[-len(pairs) :]
    alone = {key: History(schema_of(), table_of([one for one in events[::-1] if one[KEY] == key])) for key, _ in pairs}

    def ask(pair):
        return alone[pair[0]].features((FEATURES + OWN)[::-1], requests_of([pair])).columns.to_pylist()[0]

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(ask, pairs)) == together


def test_a_huge_or_infinite_value_spoils_only_the_windows_that_hold_it():
    amounts = [1e308, 1e308, math.inf, math.nan, *[0.5] * 40]
    events = [{KEY: "a", TIME: START + day * DAY, "amount": amount} for day, amount in enumerate(amounts)]
    wanted = [feature(name, "amount", window=window) for window in ("42d", None) for name in ("sum", "max", "trend")]
    [row] = computed(events, [("a", START + 44 * DAY)], wanted)
    assert list(row.values())[:5] == [20, 0.5, 0, None, 1e308]


def test_a_trend_keeps_its_precision_among_events_that_are_seconds_apart():
    events = [{KEY: "a", TIME: time, "amount": 1e9 + time - START} for time in (0.0, *(START + n for n in range(50)))]
    [row] = computed(events, [("a", START + 60)], [feature("trend", "amount", window="1h")])
    assert list(row.values()) == [pytest.approx(DAY, rel=1e-9)]


def test_a_label_at_the_end_of_a_month_is_known_at_the_end_of_the_next():
    ends = [datetime.fromisoformat(f"2023-{day}T00:00Z").timestamp() for day in ("01-31", "02-28", "03-31", "04-30")]
    events, pairs = [{KEY: "a", TIME: time} for time in ends], [("a", time) for time in ends]

    def counts(**settings):
        return [next(iter(row.values())) for row in computed(events, pairs, [feature("count")], **settings)]

    assert counts(delay="1mo", holds_labels=True) == [0, 1, 2, 3]
    assert counts(delay="1mo") == [0, 0, 2, 2]
    assert counts(delay="0d", holds_labels=True) == [0, 1, 2, 3]


@pytest.mark.parametrize("step", [DAY, 5 * 3600])
def test_a_delay_in_months_moves_neither_a_windows_start_nor_its_days(step):
    times = [START + n * step for n in range(150 * DAY // step)]
    rows = [START + day * DAY for day in range(60, 150)]
    wanted = [feature(statistic, window="30d") for statistic in ("count", "active_days")]
    found = computed([{KEY: "a", TIME: time} for time in times], [("a", row) for row in rows], wanted, delay="1mo")
    for row, features in zip(rows, found, strict=True):
        start = moved(row, "1mo", -1) - 30 * DAY
        within = [time for time in times if time >= start and moved(time, "1mo", 1) < row]
        assert list(features.values()) == [len(within), len({time // DAY for time in within})]


def test_times_that_are_numbers_keep_their_unit():
    events = [{KEY: "a", TIME: week, "amount": 2.0 * week} for week in (-3, 1, 4, 5, 6)]
    wanted = [feature("count", window="4"), feature("since_first"), feature("gap"), feature("trend", "amount")]
    [row] = computed(events, [("a", 6)], wanted, time_type="number", delay="1")
    assert list(row.values()) == pytest.approx([2, 9, 3.5, 2])


@pytest.mark.parametrize("events", [[], [{KEY: None, TIME: START}, {KEY: "a", TIME: None}], log(0)])
def test_a_request_without_a_key_or_a_time_finds_nothing(events):
    pairs = [(None, START + 99 * DAY), ("c6", None), ("c6", math.nan), ("a", START + DAY), ("", START)]
    nothing = {one.name: by_loop(one, [], START) for one in FEATURES}
    nothing |= dict(zip((one.name for one in OWN), [0, 0, *[None] * 4], strict=True))
    assert computed(events, pairs, FEATURES + OWN) == [nothing] * len(pairs)
    assert computed(events, [], FEATURES + OWN) == []


def test_facts_are_joined_by_key_and_a_time_among_them_must_be_past():
    columns = {"plan": "category", "region": "number", "joined": "timestamp"}
    rows = [
        {KEY: "b", "plan": "gold", "region": 12, "joined": datetime(2023, 11, 29)},
        {KEY: None, "plan": "none"},
        {KEY: "a", "region": 1.5, "joined": datetime(2023, 12, 1)},
    ]
    history = History(schema_of(columns, time=None), table_of(rows, columns).drop_columns(TIME))
    wanted = [feature("fact", name, type="category") for name in ("plan", "region")] + [feature("fact", "joined")]
    answer = history.features(wanted, requests_of((key, START) for key in ("a", "c", "b", None)))

    found = [column.to_pylist() for column in answer.columns.columns]
    assert found == [[None, None, "gold", None], ["1.5", None, "12", None], [None, None, 2, None]]
    assert answer.matched.tolist() == [True, False, True, False]
    timeless = history.features([feature("fact", "joined", type="timestamp")], pa.table({KEY: ["a"]}))
    assert timeless.columns.column(0).to_pylist() == [datetime(2023, 12, 1)]


def test_tables_that_are_joined_at_once_stay_apart():
    questions = [
        Question(
            History(schema_of(), table_of(log(seed))), features_over(window), requests_of(requests_for(seed, log(0)))
        )
        for seed, window in enumerate([None, "7d", "1mo"])
    ]
    for question, answer in zip(questions, answer_all(questions), strict=True):
        assert answer.columns == question.history.features(question.features, question.requests).columns


def test_matches_are_told_also_without_features():
    answer = History(schema_of(), table_of(log(0))).features([], requests_of([("z", START), ("c6", START + 99 * DAY)]))
    assert answer.matched.tolist() == [False, True]


def test_the_work_for_a_row_does_not_grow_with_its_entity(monkeypatch):
    events = pa.table({KEY: ["a"] * 100_000, TIME: [START + 60.0 * n for n in range(100_000)]})
    history, query, ranges, sizes = History(schema_of({}), events), database.query, segments.ranges, []
    wanted, requests = [feature("since_first", window="60d")], requests_of([("a", START + 65 * DAY)])
    history.features(wanted, requests)
    monkeypatch.setattr(database, "query", lambda sql, **of: sizes.append(len(of["moments"])) or query(sql, **of))
    monkeypatch.setattr(segments, "ranges", lambda starts, counts: sizes.append(counts.sum()) or ranges(starts, counts))

    assert history.features(wanted, requests).columns.column(0).to_pylist() == [60]
    assert len(sizes) == 2
    assert max(sizes) < 200
