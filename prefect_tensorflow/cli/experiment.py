"""`prefect-tf experiment`: cross-validates a spec, and compares it with the experiment before."""

import argparse

from prefect_tensorflow.cli import console, startup
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.execution import fork_servers
from prefect_tensorflow.experiments import summary
from prefect_tensorflow.steps import experiment as step
from prefect_tensorflow.steps import overview
from prefect_tensorflow.tasks.session import query_secrets


def experiment(arguments: argparse.Namespace) -> Outcome:
    fork_servers.start_as_forks()
    run = startup.open_run(arguments)
    result = step.experiment(run, arguments.folds, query_secrets(run.spec.data)).record.result
    header, *rows = summary.metric_rows(result)
    text = f"{console.overview(overview.of_experiment(result))}\n\n{console.table(header, rows, cell_limit=60)}"
    return result.model_dump(mode="json"), text
