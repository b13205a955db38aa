"""The Prefect server that lasts as long as a command."""

import os
import subprocess
import sys

import pytest

START = """
from prefect_tensorflow.execution import server_processes
server_processes.allow_forks()
from prefect_tensorflow.cli import startup
startup.start_prefect()
from prefect import automations, events, get_client
from prefect.blocks.system import Secret
client = get_client(sync_client=True)
"""
FIRST_COMMAND = """
trigger = automations.EventTrigger(expect={"rang"})
client.create_automation(automations.AutomationCore(name="bell", trigger=trigger, actions=[automations.DoNothing()]))
Secret(value="sesame").save("door")
"""
SECOND_COMMAND = """
import time
assert Secret.load("door").get() == "sesame"
events.emit_event("rang", {"prefect.resource.id": "bell"})
executed = {"filter": {"event": {"name": ["prefect.automation.action.executed"]}}}
while not client.request("POST", "/events/filter", json=executed).json()["events"]:
    time.sleep(0.2)
"""


@pytest.mark.slow
@pytest.mark.long
def test_it_builds_a_new_database_and_serves_its_blocks_and_automations(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= {"PREFECT_HOME": str(tmp_path), "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.2"}
    for script in (FIRST_COMMAND, SECOND_COMMAND):
        finished = subprocess.run(
            [sys.executable, "-c", START + script], env=environment, capture_output=True, text=True, timeout=120
        )
        assert finished.returncode == 0, finished.stderr
