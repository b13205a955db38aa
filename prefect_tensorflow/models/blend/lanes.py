"""Runs the fitters of a blend, side by side if there are cores for that."""

import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import tensorflow as tf

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.cores import usable_cores
from prefect_tensorflow.models.blend.member import FittedMembers, Lane, MemberFitter
from prefect_tensorflow.training.cluster import Machine
from prefect_tensorflow.training.loop import noting_termination

T = TypeVar("T")
U = TypeVar("U")


def fit_all(fitters: list[MemberFitter], max_seconds: float | None) -> list[FittedMembers]:
    """Returns the results of the fitters, which do not depend on how many cores there are unless time is limited.

    The first has the main thread, and the others follow each other in a second one. Much of the networks' time goes
    to tracing and compiling on one core, or is spent on a GPU, and the others' libraries do without Python's lock.
    """
    first, *others = fitters
    for fitter in fitters:
        fitter.prepare()
    # In a cluster, no TensorFlow operation may run before the networks' job has begun on all machines.
    if usable_cores() == 1 or not others or Machine.here():
        return _fit_in_turn(fitters, max_seconds, Lane(usable_cores()))
    fitted, later = side_by_side(*(functools.partial(_fit_in_turn, own, max_seconds) for own in ([first], others)))
    return fitted + later


def side_by_side(first: Callable[[Lane], T], second: Callable[[Lane], U]) -> tuple[T, U]:
    """Runs the first on the main thread and the second beside it. Whichever ends leaves its cores to the other."""
    cores = usable_cores()
    main, side = Lane(max(cores // 2, 1)), Lane(cores - cores // 2)
    with noting_termination() as terminated, ThreadPoolExecutor(1) as pool:
        main_part, side_part = progress.side_by_side(2)

        @tf.autograph.experimental.do_not_convert  # It holds for one thread.
        def run_second() -> U:
            with side_part:
                result = second(side)
            main.cores = cores
            return result

        later = pool.submit(contextvars.copy_context().run, run_second)
        try:
            with main_part:
                result = first(main)
            side.cores = cores
            results = result, later.result()
        finally:
            side.stop.set()
        if terminated.is_set():
            raise StepFailedError("Training was told to stop.")
    return results


def _fit_in_turn(fitters: list[MemberFitter], max_seconds: float | None, lane: Lane) -> list[FittedMembers]:
    """Runs each fitter with its share of the time and of the progress. One that fits nothing passes its share on."""
    fitted, used = [], 0.0
    for fitter in fitters:
        share = (1 - used) * (1 if fitter is fitters[-1] else fitter.time_share)
        fitter.lane = lane
        with progress.part(used, used + share):
            fitted.append(fitter.fit(max_seconds * share if max_seconds else None))
        if fitted[-1].members:
            used += share
    return fitted
