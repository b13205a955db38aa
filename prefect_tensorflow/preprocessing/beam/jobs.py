"""Decides whether work becomes a Beam job. Beam itself is imported only if it does."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from prefect_tensorflow.preprocessing import workers
from prefect_tensorflow.spec.runtime import Beam
from prefect_tensorflow.spec.section import Custom
from prefect_tensorflow.storage.workspace import Workspace

T = TypeVar("T")


def needs_beam(settings: Beam, size: int) -> bool:
    """Whether `size` bytes of work are worth a Beam job, or the spec asks for one."""
    return size >= workers.LEAST_SHARED_BYTES or settings != Beam()


def run_each(
    name: str,
    function: Callable[[T], None],
    elements: Sequence[T],
    settings: Beam,
    size: int,
    workspace: Workspace,
    *readers: Custom | None,
) -> None:
    """Does what `run_pipeline` does, but in this process if the work needs no Beam."""
    if needs_beam(settings, size):
        from prefect_tensorflow.preprocessing.beam.runners import run_pipeline

        run_pipeline(name, function, elements, settings, size, workspace, *readers)
    else:
        for element in elements:
            function(element)
