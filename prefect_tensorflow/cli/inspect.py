"""`prefect-tf inspect`: shows how a file or a spec's data is read. It imports no Beam or TensorFlow."""

import argparse
import os
import re
from typing import Any

from prefect_tensorflow.cli import console
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.errors import quoted
from prefect_tensorflow.reading import inspection
from prefect_tensorflow.spec import Spec, loading

_ANY_TARGET = "?"
"""Stands in for the target when a file is only read, since a spec must name one."""
_QUOTED_SETTINGS = ("delimiter", "quote", "decimal", "sheet")


def inspect(arguments: argparse.Namespace) -> Outcome:
    console.show_messages()
    if _names_a_spec(arguments):
        spec = Spec.load(arguments.file, arguments.set)
    else:
        spec = spec_for_file(arguments, _ANY_TARGET).resolved()
    found = _inspect_data(spec, max(arguments.rows, 0))
    filtered = f", {found.filtered:,} filtered" if spec.data.where else ""
    lines = [
        _describe_dialect(found.dialect),
        f"{found.rows:,} rows, {found.rejected:,} rejected{filtered}",
        "",
        _columns_table(found),
    ]
    if found.notes or found.rejections:
        lines += ["", *found.notes, *found.rejections]
    return found.model_dump(), "\n".join(lines)


def _names_a_spec(arguments: argparse.Namespace) -> bool:
    """Whether the file is a spec. A YAML file is data only to a reader of the user's own, or as lines."""
    is_data = any(override.startswith(("data.reader", "data.format=lines")) for override in arguments.set)
    return arguments.file.endswith((".yaml", ".yml")) and os.path.isfile(arguments.file) and not is_data


def _inspect_data(spec: Spec, head_rows: int) -> inspection.Inspection:
    """Reads the spec's training files, or runs its query."""
    if not (query := spec.data.query):
        return inspection.inspect(spec.data, head_rows)[0]
    # Imported here, since SQLAlchemy and Prefect take longer to load than a file to inspect.
    from prefect_tensorflow.cli import startup
    from prefect_tensorflow.reading.query import snapshot
    from prefect_tensorflow.reading.query.login import Login
    from prefect_tensorflow.tasks.session import query_secrets

    if query.block:
        startup.start_prefect()
    with snapshot.temporary(
        query.sql, Login.of(query, query_secrets(spec).get(query.block or "")), spec.data.decimal
    ) as source:
        found, _ = inspection.inspect(spec.data, head_rows, source)
    # The file is gone, and so its name and its lines tell the user nothing.
    place = re.compile(rf"^{re.escape(source.name)}(, line \d+)?")
    return found.replace(
        dialect={"format": "query"},
        notes=[place.sub("data.query", note) for note in found.notes],
        rejections=[place.sub("data.query", rejection) for rejection in found.rejections],
    )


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
