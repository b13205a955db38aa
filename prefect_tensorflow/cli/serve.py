"""`prefect-tf serve`: serves the flows as deployments."""

import argparse
import os
from pathlib import Path

from prefect_tensorflow.cli import startup
from prefect_tensorflow.cli.outcome import Outcome
from prefect_tensorflow.errors import printable
from prefect_tensorflow.spec import Spec


def serve(arguments: argparse.Namespace) -> Outcome:
    spec = Spec.load(arguments.spec, arguments.set)
    if warning := spec.evaluate.override_warning:
        print(f"Warning: {printable(warning)}", flush=True)
    from prefect_tensorflow import deployments

    startup.require_server()
    os.chdir(Path(arguments.spec).absolute().parent)  # Runs start here, and so do relative paths in their forms.
    deployments.serve(spec, arguments.cron, arguments.name, arguments.replace)
    return {}, ""
