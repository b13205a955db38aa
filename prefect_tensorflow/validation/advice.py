"""The message of a run that a data check stops, with the `--set` arguments under which the same data passes."""

import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from prefect_tensorflow.errors import printable
from prefect_tensorflow.preprocessing.related.tables.files import is_about_table
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.validation.results import Finding

_SHOWN_STOPS = 3
_NOT_ABOUT_A_FILE = ("leakage", "damaged_model")


def rejection(stops: Sequence[Finding], spec: Spec) -> str:
    """The reason of a run that these findings stop. Its last line holds the arguments alone."""
    # Besides the first few stops, each check gets to show one.
    first_of_check = {stop.check: stop for stop in reversed(stops)}
    shown = [stop for index, stop in enumerate(stops) if index < _SHOWN_STOPS or first_of_check[stop.check] is stop]
    more = [f"The report lists {len(stops) - len(shown):,} more."] if len(shown) < len(stops) else []
    return "\n".join([*(stop.message for stop in shown), *more, next_step(stops, spec), arguments(stops, spec)])


def next_step(stops: Sequence[Finding], spec: Spec) -> str:
    """The sentences that lead up to the `arguments`."""
    accepting = "To go on with the data as it is, add this to the command:"
    if all(stop.check in _NOT_ABOUT_A_FILE for stop in stops):
        return accepting
    if all(stop.check in _NOT_ABOUT_A_FILE or is_about_table(stop.message) for stop in stops):
        return f"Correct the table. {accepting}"
    return f"{how_to_correct(spec)}. {accepting}"


def how_to_correct(spec: Spec) -> str:
    """The start of a sentence on how to keep bad rows out."""
    if spec.data.cutoffs:
        return "Correct the related tables"
    if spec.data.query:
        return "Correct the rows or leave them out of data.query"
    return "Correct the file, or leave it out with data.exclude or its bad rows with data.where"


def arguments(stops: Sequence[Finding], spec: Spec) -> str:
    """The settings that accept all the stops, quoted for a shell. A list keeps the spec's own entries.

    For example: --set 'checks.may_drift=["fee"]' --set checks.suspect_labels=warn
    """
    return " ".join(f"--set {shlex.quote(f'{key}={_as_yaml(value)}')}" for key, value in _settings(stops, spec))


def _settings(stops: Sequence[Finding], spec: Spec) -> Iterator[tuple[str, Any]]:
    remedies = [stop.remedy for stop in stops]
    if ignored := [name for remedy in remedies for name in remedy.ignore]:
        yield "ignore", list(dict.fromkeys([*spec.ignore, *ignored]))
    yield from _label_settings(stops, spec)
    if drifting := [name for remedy in remedies for name in remedy.may_drift]:
        yield "checks.may_drift", list(dict.fromkeys([*spec.checks.may_drift, *drifting]))
    if rise := max(remedy.max_missing_rise for remedy in remedies):
        yield "checks.max_missing_rise", rise
    for check in dict.fromkeys(check for remedy in remedies for check in remedy.relax):
        yield f"checks.{check}", "warn"


def _label_settings(stops: Sequence[Finding], spec: Spec) -> Iterator[tuple[str, Any]]:
    """The settings under `data.fields` that map renamed labels, and leave the spec's other fields as they are."""
    mappings: dict[str, dict[str, str]] = {}
    for stop in stops:
        for target, labels in stop.remedy.labels.items():
            mappings[target] = mappings.get(target, {}) | labels
    if mappings and not spec.data.fields:
        yield "data.fields", [{"column": target, "labels": labels} for target, labels in mappings.items()]
        return
    columns = [field.column for field in spec.data.fields]
    for target, labels in mappings.items():
        if target in columns:
            index = columns.index(target)
            yield f"data.fields.{index}.labels", spec.data.fields[index].labels | labels
        else:
            yield f"data.fields.{len(columns)}", {"column": target, "labels": labels}
            columns.append(target)


def _as_yaml(value: Any) -> str:
    return value if isinstance(value, str) else printable(json.dumps(value, ensure_ascii=False))
