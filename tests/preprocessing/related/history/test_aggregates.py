"""The user's own aggregates give what DuckDB gives for the same events, and a faulty one says where it is."""

import duckdb
import pyarrow as pa
import pytest
from event_logs import DAY, START, log, requests_for, requests_of, schema_of, table_of

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.preprocessing.related.history.aggregates import aggregate_type
from prefect_tensorflow.preprocessing.related.history.features import History
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, RelatedFeature, TableSchema

EVENTS = log(0, sizes=(1, 2, 5, 40, 600), step=1)
PAIRS = requests_for(0, EVENTS)


def own(expression, where=None, history=None, pairs=PAIRS):
    wanted = RelatedFeature(name="own", statistic="custom", expression=expression, where=where, window="90d")
    history = history or History(schema_of(), table_of(EVENTS))
    return history.features([wanted], requests_of(pairs)).columns["own"].to_pylist()


@pytest.fixture(scope="module")
def reference():
    connection = duckdb.connect(config={"threads": 1})
    connection.register("events", table_of(EVENTS))
    connection.register("requests", requests_of(PAIRS).append_column("n", pa.array(range(len(PAIRS)))))
    connection.execute(f"""
        CREATE TABLE pairs AS SELECT n, r."{TIME}" AS now, make_timestamp((e."{TIME}" * 1e6)::BIGINT) AS time, e.*
        FROM requests r JOIN events e
        ON e."{KEY}" = r."{KEY}" AND e."{TIME}" < r."{TIME}" AND e."{TIME}" >= r."{TIME}" - {90 * DAY}
        WHERE quantity <> 2
    """)
    return connection


@pytest.mark.parametrize(
    ("expression", "in_duckdb"),
    [
        *(
            (expression, None)
            for expression in (
                *("count(*)", "count(kind)", "count(distinct kind)", "count(distinct round(amount))", "avg(amount)"),
                *("max(amount) - min(amount)", "min(kind)", "upper(max(kind))", "count(*) > 2", "bool_and(amount > 0)"),
                *("stddev(amount)", "var_pop(amount)", "covar_samp(amount, quantity)", "median(amount)"),
                *("quantile_cont(amount, 0.9)", "quantile_disc(kind, 0.4)", "quantile(quantity, 0)", "mad(amount)"),
                *("percentile_cont(0.25) within group (order by amount)", "arg_max(kind, amount)", "kurtosis(amount)"),
                *("min_by(quantity, time)", "avg(distinct quantity)", "avg(amount) filter (where kind = 'web')"),
                *("string_agg(kind, '|' order by time desc)", "avg(hour(time))", "wavg(amount, quantity + 1)"),
                *("geomean(quantity + 1)", "first(quantity order by time desc)", "first(quantity order by kind, time)"),
                *("string_agg(distinct kind, '' order by kind)", "skewness(amount)", "entropy(kind)", "sem(amount)"),
            )
        ),
        ("sum(quantity * amount)", "coalesce(sum(quantity * amount), 0)"),
        ("sum(1 / quantity)", "coalesce(sum(1 / nullif(quantity, 0)), 0)"),
        ("sum(distinct quantity)", "coalesce(sum(distinct quantity), 0)"),
        ("count_if(amount > 9)", "count(*) filter (amount > 9)"),
        ("bool_or(amount > 60)", "count(*) filter (amount > 60) > 0"),
        ("mode(kind)", "mode(kind order by kind desc)"),
        ("mode(round(amount))", "mode(round(amount) order by amount desc)"),
        ("last(kind)", "arg_max(kind, time)"),
        ("approx_count_distinct(amount)", "count(distinct amount)"),
        ("max(time)", f"(max(now) - epoch(max(time))) / {DAY}"),
        ("corr(amount, quantity)", "nullif(corr(amount, quantity), 'nan')"),
        ("regr_slope(amount, quantity)", "nullif(regr_slope(amount, quantity), 'nan')"),
    ],
)
def test_an_aggregate_gives_what_duckdb_gives(reference, expression, in_duckdb):
    of_groups = dict(reference.execute(f"SELECT n, {in_duckdb or expression} FROM pairs GROUP BY n").fetchall())
    [(of_none,)] = reference.execute(f"SELECT {in_duckdb or expression} FROM pairs WHERE false").fetchall()
    expected = [of_groups.get(number, of_none) for number in range(len(PAIRS))]

    assert len(set(expected)) > 1
    assert own(expression, "quantity <> 2") == pytest.approx([float(v) if v in (0, 1) else v for v in expected])
    is_text = any(isinstance(value, str) for value in expected)
    assert aggregate_type(schema_of(), expression, None, "here") == ("category" if is_text else "number")


def test_columns_of_the_second_hop_and_truth_values_are_read():
    size, gift = Column(name="size", type="number"), Column(name="a gift", type="category", spellings=["No", "Yes"])
    products = TableSchema(name="products", columns=[size, gift], join={"product": "product"})
    columns = {"products.size": [1.0, 2.0, 4.0], "products.a gift": ["Yes", "No", "Yes"]}
    history = History(schema_of({}, facts=[products]), pa.table({KEY: ["a"] * 3, TIME: [START] * 3, **columns}))
    assert own("sum(products.size)", '"products.a gift"', history, [("a", START + 1)]) == [5]


@pytest.mark.parametrize(
    ("expression", "where", "message"),
    [
        ("amount * 2", None, r'expression, at character 1 .*"amount" has a value in each event'),
        ("1 + 1", None, "expression, .*it has no aggregate"),
        ("sum(amuont)", None, r'expression, at character 5 .*Did you mean "amount"'),
        ("sum(max(amount))", None, "expression, at character 5 .*inside another"),
        ("sum(amount), 1", None, "expression, .*more than one expression"),
        ("sum(amount); select 1", None, "expression, .*several statements"),
        ("sum((select 1))", None, "expression, .*subquery"),
        ("sum(amount) over ()", None, "expression, .*window function"),
        ("sum(random())", None, "expression, .*not deterministic"),
        ("count(*) filter (time < now())", None, "expression, .*not deterministic"),
        ("count(read_text('notes.txt'))", None, "expression, .*reads a file"),
        ("abs(distinct sum(amount))", None, "expression, .*only an aggregate can have distinct"),
        ("sum(kind)", None, r"expression, .*sum cannot take \(text\)"),
        ("count(customer)", None, 'expression: the table is joined on "customer"'),
        ("sum()", None, "expression, .*needs an argument"),
        ("regr_r2(amount, quantity)", None, "expression, .*Only these take two columns"),
        ("list(kind)", None, "expression, .*gives a single value"),
        ("quantile_cont(amount, 2)", None, "expression, .*constant from 0 to 1"),
        ("quantile_cont(amount)", None, "expression, .*a value and a fraction"),
        ("max(time) - min(time)", None, "expression, .*an interval"),
        ("count(*)", "amount", "where: .*Write a condition"),
        ("count(*)", "sum(amount) > 0", "where, .*combines several rows"),
        ("count(*)", "knid = 'web'", 'where, .*Did you mean "kind"'),
    ],
)
def test_a_faulty_aggregate_is_refused_with_its_place(expression, where, message):
    with pytest.raises(InvalidSpecError, match=rf"^data\.related\[0\]\.aggregates\[1\]\.{message}"):
        aggregate_type(schema_of(), expression, where, "data.related[0].aggregates[1]")


def test_a_failure_on_an_event_does_not_quote_its_value():
    with pytest.raises(InvalidDataError, match=r'"orders".*"own".* fails on a row') as error:
        own("count(strptime(kind, '%Y'))")
    assert not any(kind in str(error.value) for kind in ("web", "shop", "é"))
