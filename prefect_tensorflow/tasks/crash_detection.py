"""Ends the runs whose process has died. Such a run cannot say so itself, and would hold its deployment's one slot."""

from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.events import emit_event
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.logging.loggers import flow_run_logger

from prefect_tensorflow.steps.overview import RUN_AGAIN
from prefect_tensorflow.tasks import outbox

TAG = "prefect-tensorflow"
"""The automation watches the runs that have this tag."""
HEARTBEAT_SECONDS = 30
RUN_ENDED = "prefect-tensorflow.run.ended"

_MESSAGE = f"The run's process or machine has died: it gave no sign of life for 90 seconds. Next: {RUN_AGAIN}"
AUTOMATION: dict[str, Any] = {
    "name": "prefect-tensorflow: mark silent runs as crashed",
    "trigger": {
        "type": "event",
        "posture": "Proactive",
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "match_related": {"prefect.resource.id": f"prefect.tag.{TAG}"},
        "after": ["prefect.flow-run.heartbeat"],
        "expect": ["prefect.flow-run.*", RUN_ENDED],
        "for_each": ["prefect.resource.id"],
        "threshold": 1,
        "within": 90,
    },
    "actions": [{"type": "change-flow-run-state", "state": "CRASHED", "message": _MESSAGE}],
}


def install(client: SyncPrefectClient) -> None:
    """Creates the automation, or mends one that does not expect `RUN_ENDED`. What a user has added to it stays."""
    existing = client.read_automations_by_name(AUTOMATION["name"])
    if not existing:
        client.create_automation(AutomationCore(**AUTOMATION))
    for automation in existing:
        if isinstance(automation.trigger, EventTrigger) and RUN_ENDED not in automation.trigger.expect:
            automation.trigger.expect.add(RUN_ENDED)
            for action in automation.actions:
                if isinstance(action, ChangeFlowRunState):
                    action.message = _MESSAGE
            settings = automation.model_dump(exclude={"id", "owner_resource"})  # The server refuses these.
            client.update_automation(automation.id, AutomationCore(**settings))


def note_end_of_run(flow: object, flow_run: FlowRun, state: State) -> None:
    """A state hook that tells the automation to expect no more heartbeats from this run.

    Prefect's own event for the final state is not enough. The server gives automations a run's states in order, and
    its scheduler emits no event for the first. So the others can be held back for a quarter of an hour.
    """
    if TAG in flow_run.tags:
        with outbox.best_effort("end of the run"):
            emit_event(
                RUN_ENDED,
                {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}", "prefect.resource.name": flow_run.name},
                related=[{"prefect.resource.id": f"prefect.tag.{TAG}", "prefect.resource.role": "tag"}],
            )


def advise_after_crash(flow: Any, flow_run: FlowRun, state: State) -> None:
    """A state hook that logs the cause and the next step. If the run's process was killed, its runner calls it."""
    flow_run_logger(flow_run, flow).error("%s Next: %s", state.message, RUN_AGAIN)
