"""`prefect-tf inspect`: shows how a file or a spec's data is read. It imports no Beam or TensorFlow."""

import argparse
import os
import re
from typing import Any

from prefect_tensorflow.cli import console
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.errors import listed, quoted
from prefect_tensorflow.preprocessing.related.tables.files import about_table, as_data, in_terms_of_table, place_of
from prefect_tensorflow.reading import inspection
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.spec import Spec, loading
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.related import Related

_ANY_TARGET = "?"
"""Stands in for the target when a file is only read, since a spec must name one."""
_QUOTED_SETTINGS = ("delimiter", "quote", "decimal", "sheet")


def inspect(arguments: argparse.Namespace) -> Outcome:
    console.show_messages()
    if _names_a_spec(arguments):
        spec = Spec.load(arguments.file, arguments.set)
    else:
        spec = spec_for_file(arguments, _ANY_TARGET).resolved()
    data, head_rows, secrets = spec.data, max(arguments.rows, 0), _secrets(spec)
    if data.cutoffs:
        result: dict[str, Any] = {}
        sections = [f"data.cutoffs makes the rows, from the events of {quoted(data.cutoffs.table)}."]
    else:
        found = _inspect_data(data, secrets, head_rows)
        result, sections = found.model_dump(), [_describe(found, data)]
    for table in data.related:
        settings = as_data(table, data)
        with about_table(table.name):
            found = _inspect_data(settings, secrets, head_rows)
        notes, rejections = (list(map(in_terms_of_table, lines)) for lines in (found.notes, found.rejections))
        found = found.replace(notes=notes, rejections=rejections)
        result.setdefault("related", {})[table.name] = found.model_dump()
        sections.append(f"{_describe_join(table, data)}\n{_describe(found, settings)}")
    return result, "\n\n".join(sections)


def _names_a_spec(arguments: argparse.Namespace) -> bool:
    """Whether the file is a spec. A YAML file is data only to a reader of the user's own, or as lines."""
    is_data = any(override.startswith(("data.reader", "data.format=lines")) for override in arguments.set)
    return arguments.file.endswith((".yaml", ".yml")) and os.path.isfile(arguments.file) and not is_data


def _secrets(spec: Spec) -> dict[str, str]:
    """The values of the blocks that the spec's queries name."""
    if not spec.data.names_secrets:
        return {}
    # Imported here, since Prefect takes longer to load than a file to inspect.
    from prefect_tensorflow.cli import startup
    from prefect_tensorflow.tasks.session import query_secrets

    startup.start_prefect()
    return query_secrets(spec.data)


def _inspect_data(data: Data, secrets: dict[str, str], head_rows: int) -> inspection.Inspection:
    """Reads the training files, or runs the query."""
    if not (query := data.query):
        return inspection.inspect(data, head_rows)[0]
    from prefect_tensorflow.reading.query import snapshot  # SQLAlchemy is slow to import.

    with snapshot.temporary(query.sql, Login.of(query, secrets.get(query.block or "")), data.decimal) as source:
        found, _ = inspection.inspect(data, head_rows, source)
    # The file is gone, and so its name and its lines tell the user nothing.
    place = re.compile(rf"^{re.escape(source.name)}(, line \d+)?")
    return found.replace(
        dialect={"format": "query"},
        notes=[place.sub("data.query", note) for note in found.notes],
        rejections=[place.sub("data.query", rejection) for rejection in found.rejections],
    )


def _describe(found: inspection.Inspection, data: Data) -> str:
    filtered = f", {found.filtered:,} filtered" if data.where else ""
    lines = [
        _describe_dialect(found.dialect),
        f"{found.rows:,} rows, {found.rejected:,} rejected{filtered}",
        "",
        _columns_table(found),
    ]
    if found.notes or found.rejections:
        lines += ["", *found.notes, *found.rejections]
    return "\n".join(lines)


def _describe_join(table: Related, data: Data) -> str:
    kind = f"events with their time in {quoted(table.time)}" if table.time else "facts"
    join = table.join_columns(data.entity_columns)
    columns = listed(join) if list(join) == list(join.values()) else f"{listed(join)} (here {listed(join.values())})"
    return f"{place_of(table.name)}: {kind}, joined to {quoted(table.of) if table.of else 'the rows'} on {columns}"


def _describe_dialect(dialect: dict[str, Any]) -> str:
    return ", ".join(
        f"{key} {quoted(value) if key in _QUOTED_SETTINGS else str(value).lower()}" for key, value in dialect.items()
    )


def _columns_table(found: inspection.Inspection) -> str:
    """A line for each of the file's columns: its type, its missing count, and its values in the first rows."""
    header = ["column", "type", "missing"]
    if found.head:
        header += ["first rows"] + [""] * (len(found.head) - 1)
    rows = []
    for column in found.columns:
        kind = f"{column.type}[{column.length}]" if column.length else column.type
        rows.append([column.name, kind, f"{column.missing:,}", *(row[column.name] for row in found.head)])
    return console.table(header, rows, cell_limit=24)


def spec_for_file(arguments: argparse.Namespace, target: str | list[str] | None) -> Spec:
    """Makes up a spec that trains on the command line's file, with its `--set` overrides."""
    settings: dict[str, Any] = {"name": "model", "data": {"train": arguments.file}, "target": target}
    for override in arguments.set:
        loading.apply_override(settings, override)
    parallel = settings["data"].get("parallel")
    if isinstance(parallel, list) and parallel and target in (None, _ANY_TARGET):
        settings["target"] = parallel[-1]
    if target == _ANY_TARGET:  # How a file is read does not depend on the model.
        settings.pop("model", None)
    return Spec.parse(settings, origin="--set")
