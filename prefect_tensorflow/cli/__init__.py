"""The command `prefect-tf`.

`arguments.py` declares each command, and names the function that carries it out. That function's module is imported
only when the command runs, so that help and errors are quick.
"""

import argparse
import contextlib
import pkgutil
import sys
from collections.abc import Sequence

from prefect_tensorflow.cli.arguments import build_parser
from prefect_tensorflow.errors import PrefectTensorFlowError
from prefect_tensorflow.execution import server_processes
from prefect_tensorflow.execution.importing import quick_imports, uninterrupted

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, prints its outcome, and returns its exit status."""
    arguments = build_parser().parse_args(argv)
    if argv is None:  # Otherwise another program has called this.
        server_processes.allow_forks()
    try:
        return _carry_out(arguments)
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept, and the same command goes on from there.", file=sys.stderr)
        return _INTERRUPTED


def _carry_out(arguments: argparse.Namespace) -> int:
    with uninterrupted(), quick_imports():
        command = pkgutil.resolve_name(f"{__name__}.{arguments.module}:{arguments.command}")
        from prefect_tensorflow.cli import console
    try:
        # Standard output is for the outcome alone.
        with contextlib.redirect_stdout(sys.stderr), console.removing_bar():
            outcome = command(arguments)
    except (PrefectTensorFlowError, OSError) as error:
        outcome = console.outcome_of(error)
    return console.show(outcome, arguments.json, sys.stdout)
