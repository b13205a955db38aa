"""The command line, and how errors become exit statuses."""

import argparse
import contextlib
import json
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from prefect_tensorflow.errors import BusyError, InvalidInputError, PrefectTensorFlowError
from prefect_tensorflow.execution.importing import quick_imports

EXIT_STATUSES = {"failed": 1, "invalid": 2, "rejected": 3}
_STEPS = ("preprocess", "validate", "train", "evaluate", "export")
_INTERRUPTED = 130

Outcome = tuple[dict[str, Any], str]
"""What a command has to say, as JSON data and as text."""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    with quick_imports():
        command = pkgutil.resolve_name(f"prefect_tensorflow.cli.{arguments.command}")
    try:
        # Standard output is for the outcome alone.
        with contextlib.redirect_stdout(sys.stderr):
            data, text = command(arguments)
    except (PrefectTensorFlowError, OSError) as error:
        status = (
            "invalid"
            if isinstance(error, InvalidInputError)
            else "skipped"
            if isinstance(error, BusyError)
            else "failed"
        )
        data, text = {"status": status, "reason": str(error)}, str(error)
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept, and the same command goes on from there.", file=sys.stderr)
        return _INTERRUPTED
    exit_status = EXIT_STATUSES.get(data.get("status", ""), 0)
    if arguments.json:
        print(json.dumps(data))
    if text and (exit_status or not arguments.json):
        stream = sys.stderr if exit_status else sys.stdout
        print(
            text.encode(stream.encoding or "utf-8", "backslashreplace").decode(stream.encoding or "utf-8"), file=stream
        )
    return exit_status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="prefect-tf",
        description="Raw files to an evaluated, servable TensorFlow model.",
        epilog="Exit status: 0 done, 1 failed after retries, 2 bad spec or data, 3 stopped by a gate or a data check.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, module: str, summary: str, *, on_file: bool = False, has_json: bool = True
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        command.set_defaults(command=f"{module}:{name}", json=False)
        if on_file:
            command.add_argument("file", metavar="FILE", help="a file, folder or glob; any fsspec URL")
        else:
            command.add_argument("spec", metavar="SPEC", help="the spec's YAML file")
        example = "data.delimiter=';'" if on_file else "train.epochs=3"
        command.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help=f"set a spec key, as in {example}"
        )
        if has_json:
            command.add_argument("--json", action="store_true", help="print the outcome as one JSON object")
        return command

    run = add("run", "running", "train, evaluate and publish a model")
    run.add_argument("--until", choices=_STEPS, metavar="STEP", help=f"stop after this step: {', '.join(_STEPS)}")
    run.add_argument("--force", choices=_STEPS, metavar="STEP", help="do this step and the later ones again")
    inspect = add("inspect", "looking", "show how a file is read", on_file=True)
    inspect.add_argument("--rows", type=int, default=5, metavar="N", help="show the first N rows (default: 5)")
    init = add("init", "looking", "print a spec to start from", on_file=True, has_json=False)
    init.add_argument("--target", metavar="COLUMN", help="the column to predict; none with --set model=word2vec")
    predict = add("predict", "running", "score files with the current model")
    predict.add_argument("input", metavar="INPUT", help="a file, folder or glob; any fsspec URL")
    predict.add_argument("--output", required=True, metavar="URL", help="a .csv, .jsonl or .parquet file")
    serve = add("serve", "running", "serve the flows as deployments, for schedules and the UI", has_json=False)
    serve.add_argument("--cron", metavar="EXPR", help="retrain on this schedule, in UTC")
    history = add("history", "keeping", "list versions and runs")
    history.add_argument("--runs", type=int, default=20, metavar="N", help="list the last N runs (default: 20)")
    rollback = add("rollback", "keeping", "make an earlier version current")
    rollback.add_argument(
        "version", nargs="?", type=int, metavar="VERSION", help="by default the one before the current"
    )
    rollback.add_argument("--to", type=int, metavar="VERSION", help="the same, as an option")
    clean = add("clean", "keeping", "free storage that no kept version needs")
    clean.add_argument("--dry-run", action="store_true", help="only list what would be removed")
    return parser
