import logging
import os
import signal
import threading
import time

import pytest

from prefect_tensorflow.errors import StepFailedError, TrainingFailedError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.models.blend import lanes
from prefect_tensorflow.models.blend.member import FittedMembers, MemberFitter


class Scripted(MemberFitter):
    """Calls a function in place of fitting."""

    def __init__(self, name, work=lambda lane: None):
        self.name, self.work = name, work

    def fit(self, seconds):
        self.seconds = seconds
        self.work(self.lane)
        return FittedMembers({self.name: []})


def until_stopped(lane):
    is_late = lane.alarm(30)
    while not is_late():
        time.sleep(0.001)
    pytest.fail("The lane was never stopped.")


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(lanes, "usable_cores", lambda: 4)


def test_two_lanes_run_at_once_share_the_cores_and_each_have_all_the_time(four_cores):
    both, cores = threading.Barrier(2, timeout=30), []

    def meet(lane):
        cores.append(lane.cores)
        both.wait()

    fitters = [Scripted("a", meet), Scripted("b", meet), Scripted("c")]
    assert [name for fitted in lanes.fit_all(fitters, 10) for name in fitted.members] == ["a", "b", "c"]
    assert cores == [2, 2]
    assert [fitter.seconds for fitter in fitters] == [10, 5, 5]
    assert fitters[2].lane.cores == 4


def test_on_one_core_the_fitters_share_the_time(monkeypatch):
    monkeypatch.setattr(lanes, "usable_cores", lambda: 1)
    lanes.fit_all(fitters := [Scripted(name) for name in "abc"], 8)
    assert [fitter.seconds for fitter in fitters] == [4, 2, 2]


def test_progress_is_the_mean_of_both_lanes(four_cores, caplog):
    reported = threading.Event()

    def first(lane):
        progress.report(0.5, "first")
        reported.set()

    def second(lane):
        reported.wait(30)
        progress.report(1, "second")

    with caplog.at_level(logging.INFO, "prefect_tensorflow"), progress.part(0, 0.4):
        lanes.fit_all([Scripted("a", first), Scripted("b", second)], None)
    assert [progress.fraction_in(record) for record in caplog.records] == pytest.approx([0.1, 0.3])


def diverge(lane):
    raise TrainingFailedError("Diverged.")


@pytest.mark.parametrize("works", [(diverge, until_stopped), (lambda lane: None, diverge)])
def test_the_error_of_either_lane_ends_the_fit(four_cores, works):
    with pytest.raises(TrainingFailedError, match="Diverged"):
        lanes.fit_all([Scripted("a", works[0]), Scripted("b", works[1])], None)


@pytest.mark.parametrize("beside", [until_stopped, lambda lane: None])
def test_sigterm_stops_both_lanes_and_is_never_swallowed(four_cores, beside):
    fitters = [Scripted("a", lambda lane: os.kill(os.getpid(), signal.SIGTERM)), Scripted("b", beside)]
    with pytest.raises(StepFailedError, match="told to stop"):
        lanes.fit_all(fitters, None)
