"""`prefect-tf init`: prints a spec to start from. It imports no Prefect, Beam or TensorFlow."""

import argparse
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from prefect_tensorflow.cli import console
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.cli.inspect import spec_for_file
from prefect_tensorflow.errors import InvalidSpecError, printable
from prefect_tensorflow.features.plan import with_family
from prefect_tensorflow.objectives.joint import example_gate
from prefect_tensorflow.objectives.labels import made_of_others
from prefect_tensorflow.preprocessing import panels
from prefect_tensorflow.reading import inspection
from prefect_tensorflow.reading.inference.inferred import InferredSchema, Panel
from prefect_tensorflow.reading.inference.resolution import resolve_schema
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.spec import Spec, loading
from prefect_tensorflow.spec.paths import without_query
from prefect_tensorflow.storage.records import without_defaults

_NAMES_OF_TIMES = ("year", "quarter", "month", "week", "day", "period", "time")
_SAMPLED_ROWS, _TRIED_COLUMNS = 2000, 12
_ADVICE = """\
# key: id                  # passed through to predictions, never a feature
# ignore: []               # columns that are not known when predictions are made
# train: {epochs: 10}      # by default it stops when the validation loss no longer falls
# evaluate:
#   gates: [%s]
# root: runs               # where everything is kept: a folder, or a URL such as s3://bucket/ml

# The features as they are inferred. List one to change it.
# features:"""
_ADVICE_ON_FORECASTS = """\
  # quantiles: [0.1, 0.5, 0.9]
  # A run infers and states the next three.
  # frequency: 1d
  # season: 7
  # gaps: zero  # or missing: what a period without a row has"""


def init(arguments: argparse.Namespace) -> Outcome:
    console.show_messages()
    spec = spec_for_file(arguments, arguments.target)
    found, survey = inspection.inspect(spec.resolved().data, _SAMPLED_ROWS)
    spec = _with_suitable_model(spec, {column.name: column.type for column in survey.columns})
    if spec.forecast or arguments.horizon is not None:
        return {}, _of_forecast(spec, survey, found.head, arguments)
    panel = panels.survey(spec.resolved(), survey)
    has_found_horizon = panel and panel.horizon and not spec.data.label_horizon
    if panel:
        spec = _with_roles(spec, panel)
    schema = resolve_schema(spec, survey)
    data = without_defaults(spec.data)
    lines = [
        *_opening(spec, arguments.file),
        *(f"  # {hint}" for hint in _data_hints(schema) if hint.partition(":")[0] not in data),
    ]
    if has_found_horizon:
        lines.append("  # label_horizon is how far the labels of one entity overlap. Correct it if you know better.")
    if spec.target:
        lines.append(f"target: {_as_yaml(spec.target)}")
    if not spec.model.traits.learns_from_one_column and len(schema.tasks) == 1:
        lines.append(f"task: {schema.task}")
    model = without_defaults(with_family(spec, schema).model)
    lines.append(f"model: {model['type'] if len(model) == 1 else _as_yaml(model)}")
    lines += ["", "# All that follows is optional.", *(f"# {hint}" for hint in _target_hints(schema, found.head))]
    lines.append(_ADVICE % example_gate(schema))
    # Once it is listed, a column is a feature even if it gives the target away.
    not_features = {*spec.targets, *schema.entity, *spec.definitions.giveaways(spec.targets)}
    for column in schema.columns:
        if column.name not in not_features and not (column.is_unused or column.is_replaced):
            lines.append(f"#   - {{column: {_as_yaml(column.name)}, type: {column.type}}}")
    return {}, "\n".join(lines)


def _opening(spec: Spec, file: str) -> list[str]:
    """The first lines of a spec, up to the last setting under `data`."""
    return [
        "# Relative paths start at this file's folder. Train with: prefect-tf run THIS_FILE",
        f"name: {_as_yaml(_model_name(file))}",
        "data:",
        *(f"  {key}: {_as_yaml(value)}" for key, value in without_defaults(spec.data).items()),
    ]


def _of_forecast(spec: Spec, survey: InferredSchema, rows: list[dict[str, Any]], arguments: argparse.Namespace) -> str:
    """The spec of a forecast, with the time and the entity that the first `rows` show unless the command names them."""
    settings = loading.settings_of(spec)
    times = [column.name for column in survey.columns if column.type == "timestamp"]
    times += [column.name for column in survey.columns if column.name.lower() in _NAMES_OF_TIMES]
    if not (time := spec.data.time or next(iter(times), None)):
        raise InvalidSpecError("No column holds dates. Name that of the periods, as in --set data.time=period.")
    entity = spec.data.entity_columns or _likely_entity(
        [c for c in survey.columns if c.name != spec.target], time, rows
    )
    settings["data"] |= {"entity": entity[0] if len(entity) == 1 else entity or None, "time": time}
    if arguments.horizon is not None:
        settings["forecast"] = {**(settings.get("forecast") or {}), "horizon": arguments.horizon}
    spec = Spec.parse(settings, origin="--set")
    assert spec.forecast
    schema = resolve_schema(spec, survey)
    roles = {*schema.entity, schema.time, *schema.targets}
    others = [c.name for c in schema.columns if c.name not in roles and c.type in ("number", "category")]
    lines = _opening(spec, arguments.file)
    if not schema.entity:
        lines.append("  # entity: [store, item]  # the columns that tell the series apart, if there are several")
    lines += [f"target: {_as_yaml(spec.target)}", "forecast:"]
    lines += [f"  {key}: {_as_yaml(value)}" for key, value in without_defaults(spec.forecast).items()]
    if others and not spec.forecast.known:
        lines.append(f"  # known: {_as_yaml(others)}  # keep only those whose future values are known")
    return "\n".join([*lines, _ADVICE_ON_FORECASTS])


def _likely_entity(columns: list[Column], time: str | None, rows: list[dict[str, Any]]) -> list[str]:
    """The columns that give the fewest series in which no time comes twice. Categories go before numbers."""

    def distinct(*names: str) -> int:
        return len({tuple(row.get(name) for name in names) for row in rows})

    types = {c.name: c.type for c in columns[:_TRIED_COLUMNS] if c.type in ("category", "number") and c.name != time}
    if not time or distinct(time) == len(rows):  # The rows may all be of the first series.
        return [name for name, kind in types.items() if kind == "category" and distinct(name) == 1][:1]
    choices = (list(names) for size in (1, 2, 3) for names in itertools.combinations(types, size))
    unique = (names for names in choices if distinct(time, *names) == len(rows))
    return min(unique, key=lambda names: (distinct(*names), [types[n] for n in names].count("number")), default=[])


def _with_suitable_model(spec: Spec, column_types: Mapping[str, str | None]) -> Spec:
    """The spec with a sequence model, if its target is free text and the user has chosen no model or task."""
    has_text_target = spec.data.parallel or [column_types.get(name) for name in spec.targets] == ["text"]
    if not has_text_target or spec.task or "model" in spec.model_fields_set:
        return spec
    return Spec.parse(spec.model_dump() | {"model": "ctc" if "image" in column_types.values() else "seq2seq"})


def _with_roles(spec: Spec, panel: Panel) -> Spec:
    """The spec with the roles that a run would find by itself."""
    data = spec.data
    roles = {
        "entity": data.entity or (panel.entity[0] if len(panel.entity) == 1 else panel.entity),
        "time": data.time or (None if panel.has_lasting_labels else panel.time),
        "label_horizon": data.label_horizon or panel.horizon,
    }
    return spec.model_copy(update={"data": data.model_copy(update=roles)})


def _model_name(file: str) -> str:
    """A valid model name, made from the file's name."""
    stem = Path(without_query(file)).name.partition(".")[0]
    return re.sub(r"[^A-Za-z0-9]+", "-", stem).strip("-")[:100] or "model"


def _data_hints(schema: Schema) -> Iterator[str]:
    """Yields optional keys under `data` that suit the columns, as lines of YAML."""
    columns = [column for column in schema.columns if column.name not in schema.targets and not column.is_unused]
    if number := next((column.name for column in columns if column.type == "number"), None):
        in_sql = '"{}"'.format(number.replace('"', '""')) if not number.isidentifier() else number
        yield f"where: {_as_yaml(f'{in_sql} is not null')}  # SQL: the rows to learn from"
        yield f"derive: [{{column: is_positive, expression: {_as_yaml(f'{in_sql} > 0')}}}]  # a feature, or the target"
    if schema.time:
        # No example, since one that is too short flatters the scores.
        unit = "d" if schema[schema.time].type == "timestamp" else ""
        yield f"label_horizon: N{unit}  # how long after its time a row's label is complete"
    elif time := next((column.name for column in columns if column.type == "timestamp"), None):
        yield f"time: {_as_yaml(time)}  # test on the latest rows"


def _target_hints(schema: Schema, rows: list[dict[str, Any]]) -> Iterator[str]:
    """Yields optional keys that suit the targets, as lines of YAML. `rows` are a sample of the file."""
    predictions = {}
    for task in schema.tasks:
        labels = {str(value) for row in rows if (value := row.get(task.target or "")) is not None}
        if task.name == "regression":
            predictions["interval"] = "0.9  # adds lower and upper"
        elif task.name == "multilabel" or (task.name == "classification" and len(labels) == 2):
            predictions["threshold"] = "{recall: 0.8}  # or {precision: 0.6}, {maximize: f1} or {value: 0.3}"
        elif task.name == "classification" and len(schema.tasks) == 1 and made_of_others(labels):
            yield "task: multilabel  # in place of the task above, if a row can have several labels"
    if predictions:
        yield "predictions:"
        yield from (f"  {key}: {value}" for key, value in predictions.items())


def _as_yaml(value: Any) -> str:
    """The value as YAML on one line: a plain word as it is, and anything else as JSON, which is YAML too."""
    is_plain = isinstance(value, str) and re.fullmatch(r"(?!(?i:null|true|false)$)[A-Za-z_/][\w./-]*", value, re.ASCII)
    return value if is_plain else printable(json.dumps(value, ensure_ascii=False))
