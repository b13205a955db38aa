"""The command `prefect-tf`. Each subcommand imports what it needs when it runs, so that help and errors are quick."""

from prefect_tensorflow.cli.arguments import main

__all__ = ["main"]
