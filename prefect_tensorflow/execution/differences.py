"""Says in a user's words why a step's stored result does not fit: what differs between two sets of its inputs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from prefect_tensorflow.errors import listed, quoted
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.storage.records import without_defaults
from prefect_tensorflow.storage.sources import without_queries

_Path = tuple[str, ...]

_IDENTITIES = {
    "data": "the data",
    "model": "the model",
    "source": "plug-in code",
    "reader_source": "the reader's code",
    "trials": "the trials",
}
"""What a user is told about each input that holds fingerprints and not settings."""
SECTIONS_WITHOUT_EFFECT = ("root", "storage", "beam", "steps", "score", "monitor")
"""The sections of a spec that play no part in its model."""
_MAX_NAMES = 5


class Basis(NamedTuple):
    """What a step's result was made from."""

    inputs: dict[str, Any]
    """The step's `Inputs`, as JSON data."""
    settings: dict[str, Any]
    """What `settings_with_effect` gave for the run's spec."""


def settings_with_effect(spec: Spec) -> dict[str, Any]:
    """Returns the settings that differ from their defaults, but none that names files or says where a run works."""
    settings = {key: value for key, value in without_defaults(spec).items() if key not in SECTIONS_WITHOUT_EFFECT}
    settings["data"] = {key: value for key, value in settings["data"].items() if key not in (*SPLITS, "exclude")}
    return without_queries(settings)


def what_changed(step: str, before: Basis, after: Basis) -> str:
    """Returns the differences that keep the step from reusing its result, in words, or "" if there is none.

    For example: `new file "march.csv"; changed: this release's reader csv, data.delimiter`.
    """
    revised = _revised_parts(before, after)
    if "stored format" in revised:
        return "an earlier release stored its result"
    file_lists = SPLITS if step == "preprocess" else ("files",)
    phrases = list(file_changes(_files_in(before, file_lists), _files_in(after, file_lists)))
    names, from_spec = [], []
    for path in changed_paths(before.inputs, after.inputs):
        if path[0] in file_lists:
            # If no file is new, changed or dropped, some have moved from one split to another.
            names += [] if phrases else ["the split of the files"]
        elif path[0] == "tables":
            names.append(f"the table {quoted(path[1])}")
        elif path[0] in _IDENTITIES and (len(path) == 1 or path[0] == "source"):
            names.append(_IDENTITIES[path[0]])
        elif path[0] != "revisions":
            from_spec.append(path)
    names = [*dict.fromkeys(names), *(f"this release's {part}" for part in revised)]
    names += _settings_behind(from_spec, before, after)
    if names:
        more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
        phrases.append(f"changed: {', '.join(names[:_MAX_NAMES])}{more}")
    return "; ".join(phrases)


def file_changes(before: dict[str, str], after: dict[str, str]) -> Iterator[str]:
    """Yields a phrase each for the new, the changed and the dropped files, given their digests by name."""
    groups = {
        "new": [name for name in after if name not in before],
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
        "dropped": [name for name in before if name not in after],
    }
    for kind, names in groups.items():
        if names:
            short = [name.rpartition("/")[2] for name in names]
            yield f"{kind} {'file' if len(names) == 1 else 'files'} {listed(short, limit=3)}"


def changed_paths(before: Any, after: Any, path: _Path = ()) -> Iterator[_Path]:
    """Yields the paths of keys at which two nested dicts differ."""
    if before == after:
        return
    if isinstance(before, dict) or isinstance(after, dict):
        before, after = (side if isinstance(side, dict) else {} for side in (before, after))
        for key in {**before, **after}:
            yield from changed_paths(before.get(key), after.get(key), (*path, key))
    else:
        yield path


def _files_in(basis: Basis, file_lists: Sequence[str]) -> dict[str, str]:
    """Returns the digests by file name that the inputs hold under these keys."""
    return {name: digest for key in file_lists for name, digest in basis.inputs.get(key, {}).items()}


def _revised_parts(before: Basis, after: Basis) -> list[str]:
    """Returns the parts whose revisions differ. One that only one side has came or went with a setting."""
    old, new = before.inputs.get("revisions", {}), after.inputs.get("revisions", {})
    return [part for part in new if part in old and old[part] != new[part]]


def _settings_behind(inputs: list[_Path], before: Basis, after: Basis) -> list[str]:
    """Returns the keys of the spec that have changed these inputs.

    An input may only follow from settings, as the default `tune.space` does, so its own name is never given. If no
    changed setting has an input's name, all changed settings are returned.
    """
    if not inputs:
        return []
    changed = list(changed_paths(before.settings, after.settings))
    matching = [key for key in changed if any(key[: len(path)] == path[: len(key)] for path in inputs)]
    return [".".join(key) for key in matching or changed]
