"""Gives the tasks in a user's own flow the history, events and page that the training flow has.

No code of ours runs when such a flow ends, so its record is written anew after every task.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from prefect.runtime import flow_run

from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.spec import STEPS, Spec, StepName
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.summary import summarise
from prefect_tensorflow.tasks import ending, session


@dataclass
class _Journal:
    """What the tasks of one flow run have done for one model so far."""

    run: Run | None = None
    posted: tuple[str, str | None] | None = None
    """The status and the reason of the verdict that was posted last."""

    def add(self, step: StepName, run: Run, error: Exception | None) -> None:
        """Adds a task's run to those before it, and records the whole."""
        if self.run:
            run.outputs.continue_from(self.run.outputs, step)
            run.statuses |= {earlier: self.run.statuses[earlier] for earlier in STEPS[: STEPS.index(step)]}
        self.run = run
        result = summarise(run, error)
        ending.add_to_history(run, result)
        has_verdict = result.status in ("published", "staged", "unchanged", "rejected")
        if has_verdict and self.posted != (result.status, result.reason):
            self.posted = (result.status, result.reason)
            ending.post_verdict(run.spec.name, run, result)


@functools.lru_cache(maxsize=32)
def _journal_of(flow_run_id: str | None, workspace_url: str) -> _Journal:
    return _Journal()


@contextlib.contextmanager
def run_of_task(step: StepName, spec: Spec) -> Iterator[Run]:
    """A run for one task, which holds the lease while it lasts and is then added to its flow run's record."""
    run = session.new_run(spec)
    journal = _journal_of(flow_run.id, run.workspace.url)
    if journal.run and step != "preprocess" and not journal.run.outputs.export:
        run.id = journal.run.id
    else:
        journal.run = journal.posted = None
    try:
        with session.writing(run):
            yield run
    except Exception as error:
        journal.add(step, run, error)
        raise
    try:
        # A flow that sees a rejection may never call `export`, which would raise it.
        if step == "evaluate" and run.outputs.evaluate:
            run.outputs.evaluate.require_pass()
    except RejectedError as rejection:
        journal.add(step, run, rejection)
    else:
        journal.add(step, run, None)
