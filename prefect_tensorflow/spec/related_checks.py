"""Refuses settings of `data.related`, `data.cutoffs` and `data.outcomes` that cannot work, whatever the data."""

from collections.abc import Iterable
from typing import NoReturn

from prefect_tensorflow.errors import InvalidSpecError, quoted, suggestion
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.spec.related import CUTOFF, Aggregate, Outcome, Related
from prefect_tensorflow.sql.aggregation import Aggregation
from prefect_tensorflow.sql.expressions import Expression

_FOR_EVENTS = ("delay", "windows", "aggregates")
_FOR_FILES = [key for key in Reading.model_fields if key not in ("decimal", "date_order", "missing")]


def check_related(data: Data) -> None:
    """Raises `InvalidSpecError` at the first fault, with its place in the spec."""
    _refuse_repeats((f"data.related[{n}].name", table.name) for n, table in enumerate(data.related))
    for index, table in enumerate(data.related):
        place = f"data.related[{index}]"
        _check_source(table, place, data)
        _check_join(table, place, data)
        _check_events(table, place, data)
    _check_cutoffs(data)
    _check_outcomes(data)
    aggregates = [
        (f"data.related[{index}].aggregates[{n}].column", aggregate.column)
        for index, table in enumerate(data.related)
        for n, aggregate in enumerate(table.aggregates)
    ]
    outcomes = [(f"data.outcomes[{n}].column", outcome.column) for n, outcome in enumerate(data.outcomes)]
    roles = [("the rows' entity or time", name) for name in (*data.entity_columns, data.time_column) if name]
    _refuse_repeats([*roles, *outcomes, *aggregates])


def _check_source(table: Related, place: str, data: Data) -> None:
    if not (table.files or table.query):
        _refuse(place, f"{quoted(table.name)} needs files or a query.")
    if table.files and table.query:
        _refuse(place, f"{quoted(table.name)} has both files and a query. Leave one out.")
    if table.query and (key := next((key for key in _FOR_FILES if getattr(table, key) is not None), None)):
        _refuse(f"{place}.{key}", "is for files, and has no effect on a query. Leave it out.")
    if table.parallel:
        _refuse(f"{place}.parallel", "is for texts to translate, which have no key to join on. Leave it out.")
    for number, field in enumerate(table.fields):
        if field.type not in (None, "number", "category", "timestamp", "text") or field.length or field.labels:
            problem = "only numbers, categories, timestamps and text can be read from a related table, without labels"
            _refuse(f"{place}.fields[{number}]", f"{problem}. List {quoted(field.column)} under its ignore.")
        is_essential = field.column in (table.time, *table.join_columns(data.entity_columns).values())
        if is_essential and field.default is not None:
            _refuse(f"{place}.fields[{number}].default", "would make up an event's time or a key. Leave it out.")


def _check_join(table: Related, place: str, data: Data) -> None:
    if table.of is not None:
        parent = _table_named(table.of, f"{place}.of", [other for other in data.related if other is not table])
        if parent.of:
            hops = f"{quoted(parent.name)} is itself of {quoted(parent.of)}, and only one further hop is made"
            _refuse(f"{place}.of", f"{hops}. Join two of the tables in a query.")
        if not table.join:
            _refuse(f"{place}.join", f"is required with `of`. Name the column that links it to {quoted(parent.name)}.")
    elif not (table.join or data.entity_columns):
        _refuse(place, f"nothing says how {quoted(table.name)} is joined. Set data.entity, or give the table a join.")
    if isinstance(table.join, list | dict):
        theirs = list(table.join.values() if isinstance(table.join, dict) else table.join)
        if twice := next((name for name in theirs if theirs.count(name) > 1), None):
            _refuse(f"{place}.join", f"names {quoted(twice)} twice.")
    if table.time in table.join_columns(data.entity_columns).values():
        problem = f"{quoted(table.time)} is in the join too, but only events from before a row's time count"
        _refuse(f"{place}.time", f"{problem}. Take it out of the join, or leave out time to join facts by date.")


def _check_events(table: Related, place: str, data: Data) -> None:
    if not table.time:
        if key := next((key for key in _FOR_EVENTS if getattr(table, key) not in (None, [])), None):
            advice = "If its rows are events, name their column under time. Otherwise leave it out."
            _refuse(f"{place}.{key}", f"has no effect on a table of facts. {advice}")
        return
    if not data.time_column:
        problem = f"events count only before a row's time, so {quoted(table.name)} needs data.time"
        _refuse(f"{place}.time", f"{problem}. Name the column that says when a row's prediction is made.")
    for number, window in enumerate(table.windows or ()):
        _check_length(window, f"{place}.windows[{number}]")
        if (table.windows or []).index(window) < number:
            _refuse(f"{place}.windows", f"lists {window} twice.")
    for number, aggregate in enumerate(table.aggregates):
        _check_length(aggregate.within, f"{place}.aggregates[{number}].within")
        _check_sql(aggregate, f"{place}.aggregates[{number}]")


def _check_cutoffs(data: Data) -> None:
    if not (cutoffs := data.cutoffs):
        return
    if not data.entity:
        _refuse("data.cutoffs", "needs data.entity. Name the column that says whom a row is about.")
    if not data.label_horizon:
        _refuse("data.cutoffs", "needs data.label_horizon. Say how long after a cutoff its outcomes are counted.")
    if data.time not in (None, CUTOFF):
        _refuse("data.time", f"the rows of data.cutoffs have their time in {quoted(CUTOFF)}. Leave it out.")
    if not data.outcomes:
        _refuse("data.cutoffs", "makes rows without labels. Add data.outcomes, with the target as a column.")
    _check_entity_events(cutoffs.table, "data.cutoffs.table", data)
    _check_length(data.label_horizon, "data.label_horizon")
    _check_length(cutoffs.every, "data.cutoffs.every")
    _check_length(cutoffs.active_within, "data.cutoffs.active_within")
    if cutoffs.where is not None:
        Expression.parse(cutoffs.where, "data.cutoffs.where")
    columns = [*data.entity_columns, CUTOFF, *(entry.column for entry in data.derive)]
    for index, table in enumerate(data.related):
        for name in () if table.of else table.join_columns(data.entity_columns):
            if name not in columns:
                problem = f"the rows of data.cutoffs have no column {quoted(name)}. {suggestion(name, columns)}"
                _refuse(f"data.related[{index}].join", f"{problem} To join it to another table, name that under `of`.")


def _check_outcomes(data: Data) -> None:
    if data.outcomes and not data.cutoffs:
        _refuse("data.outcomes", "are for the rows that data.cutoffs makes. Add that in place of the training rows.")
    for index, outcome in enumerate(data.outcomes):
        _check_entity_events(outcome.table, f"data.outcomes[{index}].table", data)
        _check_sql(outcome, f"data.outcomes[{index}]")


def _check_entity_events(name: str, place: str, data: Data) -> None:
    """Raises unless the table with this name holds events of the entity."""
    table = _table_named(name, place, data.related)
    if not table.time:
        _refuse(place, f"{quoted(name)} holds facts. Name a table of events, or give this one a time.")
    joined = data.table(table.of) if table.of else table
    if set(joined.join_columns(data.entity_columns)) != set(data.entity_columns):
        _refuse(place, f"{quoted(joined.name)} is not joined on the columns of data.entity. Change its join.")


def _check_sql(entry: Aggregate | Outcome, place: str) -> None:
    Aggregation.parse(entry.expression, f"{place}.expression")
    if entry.where is not None:
        Expression.parse(entry.where, f"{place}.where")


def _check_length(duration: Duration | None, place: str) -> None:
    if duration and not duration.amount:
        _refuse(place, f"{duration} is no length of time. Give a longer one.")


def _table_named(name: str, place: str, tables: list[Related]) -> Related:
    by_name = {table.name: table for table in tables}
    if name not in by_name:
        advice = suggestion(name, by_name) if by_name else "Add it there."
        _refuse(place, f"{quoted(name)} is not among the tables of data.related that it can name. {advice}")
    return by_name[name]


def _refuse_repeats(names: Iterable[tuple[str, str]]) -> None:
    """Raises if two of these places have the same name."""
    first_places: dict[str, str] = {}
    for place, name in names:
        if (first := first_places.setdefault(name, place)) != place:
            _refuse(place, f"{quoted(name)} is taken by {first}. Choose another name.")


def _refuse(place: str, problem: str) -> NoReturn:
    raise InvalidSpecError(f"{place}: {problem}")
