"""Refuses a spec for a forecast that lacks a role, or that has a setting which a forecast would ignore."""

import operator
from collections.abc import Iterator
from typing import Any

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.spec.definitions import REPLACED
from prefect_tensorflow.spec.section import Section

_HOLDS_OUT = "a forecast is validated and tested on the latest periods of the training files"
_CONTINUES = "a forecast continues the series of the training files"
_ONLY_TABLES = "has no effect on a forecast"
_REASONS = {
    "key": "a forecast's rows are named by data.entity and data.time",
    "data.validation": _HOLDS_OUT,
    "data.test": _HOLDS_OUT,
    "data.split": f"{_HOLDS_OUT}, and evaluate.backtests says on how many",
    "data.cutoffs": _CONTINUES,
    "data.outcomes": _CONTINUES,
    "data.related": "a forecast takes all of its columns from the training files, or from data.query",
    "data.label_horizon": "forecast.horizon says how far ahead a forecast looks",
    "data.as_of": "a forecast starts after the last target, and data.where can leave out later rows",
    "tune": "a forecaster weighs its members on backtests, and model.effort says how much it tries",
    "predictions": "a forecast gives its ranges by forecast.quantiles",
    "evaluate.positive_label": _ONLY_TABLES,
    "export.top_n": _ONLY_TABLES,
}
_APPLYING = {
    "model": {"type", "effort"},
    "train": {
        *("seed", "refit", "max_steps", "max_seconds", "batch_size", "optimizer", "average_weights", "hooks"),
        *("device", "deterministic", "xla", "mixed_precision", "steps_per_execution"),
        *("checkpoint_every_steps", "checkpoint_every_seconds"),
    },
}
"""For these sections, the only keys that apply."""


def check_forecast(spec: Any) -> None:
    """Raises `ValueError` at the first fault of a `Spec` that has `forecast`, with its place in the spec."""
    for faults in (_missing_roles, _ignored_settings, _unfit_columns, _unfit_known_columns):
        if fault := next(faults(spec), None):
            raise ValueError(fault)


def _missing_roles(spec: Any) -> Iterator[str]:
    if not spec.data.time:
        yield "data.time: is required for a forecast. Name the column that says which period a row is for."
    if spec.model.type != "auto":
        yield f"model: a forecast has a blend of its own, and cannot use {spec.model.type}. Leave the type out."
    if len(spec.targets) > 1:
        yield "target: a forecast continues one column. Write a spec for each, or give each target rows of its own."
    if spec.task not in (None, "regression"):
        yield f"task: a forecast continues a number, so it cannot be {spec.task}. Leave the task out."
    if spec.forecast.frequency and not spec.forecast.frequency.amount:
        yield "forecast.frequency: must be longer than 0."


def _ignored_settings(spec: Any) -> Iterator[str]:
    for key, reason in _REASONS.items():
        parent, _, name = key.rpartition(".")
        if name in _changed(operator.attrgetter(parent)(spec) if parent else spec):
            yield f"{key}: {reason}. Leave it out."
    for section, applying in _APPLYING.items():
        for name in _changed(getattr(spec, section)):
            if name not in applying:
                yield f"{section}.{name}: {_ONLY_TABLES}. Leave it out."


def _unfit_columns(spec: Any) -> Iterator[str]:
    entity, time = spec.data.entity_columns, spec.data.time
    for index, feature in enumerate(spec.features):
        place, name = f"features[{index}]", quoted(feature.column)
        if feature.type not in ("number", "category"):
            yield f"{place}: a forecast learns from numbers and categories, and {name} is of type {feature.type}."
        if feature.column in (*entity, time):
            yield f"{place}: {name} places a row in its series, and is no feature of a forecast. Take it out."
        for key in _changed(feature):
            if key != "column":
                yield f"{place}.{key}: {_ONLY_TABLES}. Leave it out."
    for index, field in enumerate(spec.data.fields):
        place, name = f"data.fields[{index}]", quoted(field.column)
        if field.column in entity and (field.type not in (None, "category") or field.date_format or field.length):
            yield f"{place}: {name} names the series, and so is read as a category. Leave its type out."
        if field.column in (time, *spec.targets) and field.default is not None:
            made_up = "a row's time" if field.column == time else "the future, whose rows have an empty target"
            yield f"{place}.default: would make up {made_up}. Leave it out."


def _unfit_known_columns(spec: Any) -> Iterator[str]:
    roles = dict.fromkeys(spec.ignore, "is listed under ignore")
    roles |= dict.fromkeys(spec.data.entity_columns, "names the series")
    roles[spec.data.time] = "is the time, whose calendar a forecast knows by itself"
    for target in spec.targets:
        for name, definition in spec.definitions.derived.items():
            if not {target, target + REPLACED}.isdisjoint(definition.sources):
                roles[name] = f"is computed from the target {quoted(target)}, which is not known in advance"
        roles[target] = "is the target"
    for name in spec.forecast.known:
        if name in roles:
            yield f"forecast.known: {quoted(name)} {roles[name]}. Take it off the list."
        if spec.forecast.known.count(name) > 1:
            yield f"forecast.known: lists {quoted(name)} twice."


def _changed(section: Section) -> list[str]:
    """Returns the keys of a section that differ from their defaults."""
    return [name for name, value in section if value != type(section).model_fields[name].default]
