"""The command `monitor`."""

import argparse

from prefect_tensorflow.cli import console
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.cli.flow_commands import call_flow
from prefect_tensorflow.execution import children, fork_servers
from prefect_tensorflow.monitoring import tables
from prefect_tensorflow.monitoring.results import MonitoringResult
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.monitor import heavy_half, overview_of

_SHOWN_DAYS = 14


def monitor(arguments: argparse.Namespace) -> Outcome:
    """Judges the log of what was served."""
    fork_servers.start_as_forks()
    spec = Spec.load(arguments.spec, arguments.set)
    children.warm_up(heavy_half(bool(arguments.labels or spec.monitor.labels or spec.data.outcomes)))
    return call_flow("monitoring_flow", [spec, arguments.labels, arguments.days], _describe, arguments.json)


def _describe(result: MonitoringResult) -> Outcome:
    shown = [tables.by_day(result, _SHOWN_DAYS)]
    if result.metrics:
        shown.append(tables.metrics(result))
    shown += map(tables.of_shadow, result.shadows)
    parts = [console.overview(overview_of(result))]
    for table in shown:
        rows = ([f"{cell.text} ({cell.detail})" if cell.detail else cell.text for cell in row] for row in table.rows)
        parts.append(console.table(table.header, rows, cell_limit=60))
    return result.model_dump(mode="json"), "\n\n".join(parts)
