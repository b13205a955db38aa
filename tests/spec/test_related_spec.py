import re

import pytest
from shop_data import FROM_EVENTS, FROM_LABELS
from support import settings_with

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.spec import Spec, loading

QUERY = "{database: 'sqlite:///shop.db', sql: select 1}"


def parse(data, *overrides):
    settings = Spec.parse(settings_with(target="buys") | {"data": data}).model_dump(mode="json", exclude_unset=True)
    for override in overrides:
        loading.apply_override(settings, override if override.startswith("model") else f"data.{override}")
    return Spec.parse(settings, origin="")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["related.1.name=customers"], 'data.related[1].name: "customers" is taken by data.related[0].name'),
        (["related.0.files=null"], '"customers" needs files or a query'),
        ([f"related.0.query={QUERY}"], "both files and a query"),
        (["related.0.files=null", f"related.0.query={QUERY}", "related.0.sheet=a"], "[0].sheet: is for files"),
        (["related.0.query={database: 'postgresql://a:b@host/c', sql: x}"], "[0].query.database: a password in"),
        (["entity=null"], 'nothing says how "customers" is joined'),
        (["time=null", "label_horizon=null"], '"invoices" needs data.time'),
        (["related.3.of=line"], 'Did you mean "lines"?'),
        (["related.3.of=products"], 'data.related[3].of: "products" is not among'),
        (["related.2.of=invoices", "related.2.join=invoice"], "only one further hop"),
        (["related.3.join=null"], "data.related[3].join: is required"),
        (["related.1.join={a: x, b: x}"], 'names "x" twice'),
        (["related.1.join=[customer, time]"], '"time" is in the join too'),
        (["related.0.delay=1d"], "data.related[0].delay: has no effect on a table of facts"),
        (["related.0.aggregates=[{column: n, expression: count(*)}]"], "[0].aggregates: has no effect"),
        (["related.1.windows=[7d, 0d]"], "windows[1]: 0d is no length"),
        (["related.1.windows=[7d, 7 days]"], "lists 7d twice"),
        (["related.1.aggregates=[{column: n, expression: 'sum(a'}]"], "data.related[1].aggregates[0].expression"),
        (["related.1.aggregates=[{column: date, expression: count(*)}]"], '"date" is taken by the rows\' entity or'),
        (["related.1.fields=[{column: tags, type: set}]"], 'List "tags" under its ignore'),
        (["related.1.fields=[{column: time, default: '2024-01-01'}]"], "would make up an event's time"),
        (["outcomes=[{column: n, table: lines, expression: count(*)}]"], "data.outcomes: are for the rows that"),
        (["model=seq2seq"], "seq2seq learns from one column"),
    ],
)
def test_related_tables_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(InvalidSpecError, match=re.escape(message)):
        parse(FROM_LABELS, *overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["label_horizon=null"], "data.cutoffs: needs data.label_horizon"),
        (["label_horizon=0d"], "data.label_horizon: 0d is no length"),
        (["entity=null", "related=[{name: invoices, files: a.csv, time: t, join: c}]"], "needs data.entity"),
        (["time=date"], 'have their time in "cutoff"'),
        (["outcomes=[]"], "Add data.outcomes"),
        (["cutoffs.table=invoice"], 'Did you mean "invoices"?'),
        (["cutoffs.table=customers"], '"customers" holds facts'),
        (["cutoffs.every=0mo"], "data.cutoffs.every: 0mo is no length"),
        (["cutoffs.where='a >'"], "data.cutoffs.where"),
        (["outcomes.0.table=orders"], "data.outcomes[0].table"),
        (["outcomes.0.column=customer"], '"customer" is taken'),
        (["related.1.join=invoice"], '"invoices" is not joined on the columns of data.entity'),
        (["related.2.join=product"], 'the rows of data.cutoffs have no column "product"'),
    ],
)
def test_cutoffs_and_outcomes_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(InvalidSpecError, match=re.escape(message)):
        parse(FROM_EVENTS, *overrides)


def test_facts_need_no_time_and_events_of_another_table_can_make_the_rows():
    assert parse({"train": "a.csv", "related": [{"name": "planes", "files": "b.csv", "join": "tailnum"}]})
    lines = "related.3={name: returns, files: r.csv, time: time, of: invoices, join: invoice}"
    assert parse(FROM_EVENTS, lines, "cutoffs.table=returns", "related.1.delay=0d")
