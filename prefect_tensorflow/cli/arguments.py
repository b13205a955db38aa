"""The commands and their flags."""

import argparse

# Not imported from the spec, since that would load pydantic for `--help`.
_STEPS = ("preprocess", "validate", "train", "evaluate", "export")
_FILES = "a file, folder or glob; any fsspec URL"
_MODULES = {
    **dict.fromkeys(["run", "predict", "evaluate", "serve"], "flow_commands"),
    **dict.fromkeys(["report", "rollback", "clean"], "version_commands"),
}
"""The module that has a command's function, unless it is named after the command."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="prefect-tf",
        description="Raw files to an evaluated, servable TensorFlow model.",
        epilog="Exit status: 0 done, 1 failed after retries, 2 bad spec or data, 3 stopped by a gate or a data check.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = _add_command(commands, "run", "train, evaluate and publish a model")
    run.add_argument("--until", choices=_STEPS, metavar="STEP", help=f"stop after this step: {', '.join(_STEPS)}")
    run.add_argument("--force", choices=_STEPS, metavar="STEP", help="do this step and the later ones again")

    experiment = _add_command(commands, "experiment", "cross-validate a spec, and compare it with the one before")
    experiment.add_argument("--folds", type=int, default=5, metavar="N", help="the number of folds (default: 5)")

    inspect = _add_command(commands, "inspect", "show how a file, or the data of a spec, is read", takes="file")
    inspect.add_argument("--rows", type=int, default=5, metavar="N", help="show the first N rows (default: 5)")

    init = _add_command(commands, "init", "print a spec to start from", takes="file", has_json=False)
    init.add_argument(
        "--target",
        metavar="COLUMN",
        action="append",
        help="the column to predict; repeat it for several; none with --set model=word2vec",
    )
    init.add_argument("--horizon", type=int, metavar="N", help="forecast the target so many periods ahead")

    predict = _add_command(commands, "predict", "score files with the current model, or forecast their series")
    _add_input(predict, "leave it out for the spec's score, the active entities of data.cutoffs, or a forecast's data")
    predict.add_argument("--output", metavar="URL", help="a .csv, .jsonl or .parquet file; by default as under score")
    predict.add_argument(
        "--as-of",
        metavar="TIME",
        help="the time of a scoring or of rows that have none, or the end of a history, as in 2024-06-01",
    )
    predict.add_argument("--version", type=_version, metavar="N", help="use this version, or the one that is staged")
    predict.add_argument(
        "--keep", action="append", default=[], metavar="COLUMNS", help="copy these columns of the input, as in id,name"
    )
    predict.add_argument("--explain", type=int, default=0, metavar="K", help="give K reasons for each prediction")
    predict.add_argument("--overwrite", action="store_true", help="replace the output even if predict did not write it")

    evaluate = _add_command(commands, "evaluate", "judge a published model on labelled files")
    _add_input(evaluate, "with data.cutoffs, leave it out for the cutoffs since its training")
    evaluate.add_argument("--version", type=_version, metavar="N", help="judge this version, or the one that is staged")

    promote = _add_command(commands, "promote", "publish the model that is staged")
    promote.add_argument("--reason", metavar="TEXT", help="why it is approved, which is recorded with the version")
    promote.add_argument("--model", metavar="FOLDER", help="promote only if the staged model is still this one")

    monitor = _add_command(commands, "monitor", "show drift and, with labels, the metrics of what was served")
    monitor.add_argument("--labels", metavar="FILES", help=f"rows with the key and the target: {_FILES}")
    monitor.add_argument("--days", type=int, metavar="N", help="look at the last N days of the log (default: all)")

    api = _add_command(commands, "api", "answer requests for predictions over HTTP", has_json=False)
    api.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    api.add_argument("--port", type=int, default=8000, help="the port to listen on (default: 8000)")
    api.add_argument("--token", help="ask callers for this bearer token; PREFECT_TF_API_TOKEN keeps it out of sight")
    api.add_argument("--allow-anonymous", action="store_true", help="serve other machines without a token")
    api.add_argument("--shadow", action="store_true", help="also score each request with the staged model, for the log")

    report = _add_command(commands, "report", "open a version's report, or say where it is")
    report.add_argument(
        "version", nargs="?", type=_version, metavar="VERSION", help="a number or staged; by default the current one"
    )

    serve = _add_command(commands, "serve", "serve the flows as deployments, for schedules and the UI", has_json=False)
    serve.add_argument("--cron", metavar="EXPR", help="retrain on this schedule, in UTC")
    serve.add_argument("--name", metavar="NAME", help="the name of the deployments (default: the model's)")
    serve.add_argument("--replace", action="store_true", help="take over deployments of that name from another model")

    history = _add_command(commands, "history", "list versions, runs and experiments")
    history.add_argument(
        "--runs",
        type=int,
        default=20,
        metavar="N",
        help="list the last N runs, evaluations and experiments (default: 20)",
    )

    rollback = _add_command(commands, "rollback", "make an earlier version current")
    rollback.add_argument(
        "version", nargs="?", type=int, metavar="VERSION", help="by default the one before the current"
    )
    rollback.add_argument("--to", type=int, metavar="VERSION", help="the same, as an option")

    clean = _add_command(commands, "clean", "free storage that no kept version needs")
    clean.add_argument("--dry-run", action="store_true", help="only list what would be removed")

    summary = "train each model family on the GPU and on the CPU, and compare them"
    check_gpu = _add_command(commands, "check-gpu", summary, takes=None)
    check_gpu.add_argument(
        "--only", action="append", default=[], metavar="FAMILY", help="check this family; repeatable"
    )
    check_gpu.add_argument("--device", choices=["gpu", "cpu"], default="gpu", help="cpu runs the check without a GPU")
    return parser


def _version(text: str) -> int | str:
    if text != "staged" and not text.isdecimal():
        raise argparse.ArgumentTypeError("give a version's number, or the word staged")
    return int(text) if text.isdecimal() else text


def _add_input(command: argparse.ArgumentParser, without: str) -> None:
    summary = f"{_FILES}; {without}"
    # With nargs="?", argparse would refuse an input that comes after an option.
    command.add_argument("input", metavar="[INPUT]", help=summary).required = False


def _add_command(
    commands: argparse._SubParsersAction, name: str, summary: str, *, takes: str | None = "spec", has_json: bool = True
) -> argparse.ArgumentParser:
    """Adds a command with the arguments that all share. Its first one, if it `takes` any, is a spec or a file."""
    command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    function = name.replace("-", "_")
    command.set_defaults(command=function, module=_MODULES.get(name, function), json=False)
    if takes:
        command.add_argument(takes, metavar=takes.upper(), help=_FILES if takes == "file" else "the spec's YAML file")
        example = "data.delimiter=';'" if takes == "file" else "train.epochs=3"
        command.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help=f"set a spec key, as in {example}"
        )
    if has_json:
        command.add_argument("--json", action="store_true", help="print the outcome as one JSON object")
    return command
