"""The run that tasks belong to. A flow opens one for all its tasks; a task that finds none opens its own."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.preprocessing.related.tables.files import place_of
from prefect_tensorflow.reading import frames
from prefect_tensorflow.registry.versions import VersionChoice
from prefect_tensorflow.results import PredictionResult
from prefect_tensorflow.spec import Spec, StepName, paths
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.steps import file_scoring
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.tasks import head_start

_current_run: ContextVar[Run | None] = ContextVar("prefect_tensorflow_run", default=None)


def open_workspace(spec: Spec) -> Workspace:
    """The spec's workspace, with the credentials of the blocks that it names."""
    return Workspace.of(spec, dict(map(_credentials, spec.storage.credentials)))


def new_run(spec: Spec, force: StepName | None = None) -> Run:
    """A run of the spec that does not hold the lease yet."""
    spec = spec.resolved()
    return Run(spec, open_workspace(spec), force)


@contextlib.contextmanager
def writing(run: Run) -> Iterator[Run]:
    """Makes the run the one writer, and the run of every task inside."""
    token, begun = _current_run.set(run), head_start.of_step("preprocess")
    try:
        with begun.held if begun and begun.run is run else run.writing():
            yield run
    finally:
        _current_run.reset(token)


def current_run() -> Run | None:
    """The run that the flow has opened, which then holds the lease."""
    return _current_run.get()


def predict(
    run: Run,
    input: Any,
    output: str,
    version: VersionChoice,
    keep: list[str] | None,
    explain: int,
    overwrite: bool,
    as_of: str | None,
) -> PredictionResult:
    """Does the work of the task `predict`, whose paths start at the working directory."""
    given = input if input is None or frames.is_table(input) else paths.resolve_patterns(input, Path.cwd())
    output = paths.resolve(output, Path.cwd())
    return file_scoring.predict(run, given, output, version, keep or (), explain, overwrite, as_of, query_secrets)


def query_secrets(data: Data) -> dict[str, str]:
    """The password or URL in each `Secret` block that the spec's queries name, by the block's name."""
    queries = {"data.query": data.query} | {f"{place_of(t.name)}: query": t.query for t in data.related}
    return {query.block: secret(query.block, place) for place, query in queries.items() if query and query.block}


def secret(name: str, place: str) -> str:
    from prefect.blocks.system import Secret

    try:
        block: Any = Secret.load(name)
    except ValueError:
        advice = "Save one in the Prefect UI, or with Secret(value=...).save(name)."
        raise InvalidSpecError(f"{place}.block: Prefect has no Secret block {quoted(name)}. {advice}") from None
    # Not `block.get()`, which reads a password such as 1e5 as JSON.
    value = block.value.get_secret_value()
    if not isinstance(value, str | int):
        raise InvalidSpecError(f"{place}.block: {quoted(name)} must hold one text: the password, or the URL.")
    return str(value)


def _credentials(name: str) -> tuple[str, dict[str, Any]]:
    """The protocol and the fsspec options in the `StorageCredentials` block with this name."""
    # Imported here, so that commands which need no block need no Prefect.
    from prefect_tensorflow.blocks import StorageCredentials

    try:
        block: Any = StorageCredentials.load(name)
    except ValueError:
        advice = "Save one in the Prefect UI, or with StorageCredentials(...).save(name)."
        raise InvalidSpecError(f"storage.credentials: Prefect has no such block as {quoted(name)}. {advice}") from None
    return block.protocol, block.storage_options()
